"""A list of chunks in the order of service, and the FIFO recurrence that runs down it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from gpuvec.fabric.model.network import PS_PER_NS
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Ports
from gpuvec.fabric.packet.engine.support.layout import FarEnd
from gpuvec.runtime import serial
from gpuvec.runtime.arrays import Change, changed, fence, pin, take, walk
from gpuvec.runtime.words import Words


class Sums(NamedTuple):
    work_ps: Any
    dropped: Any
    accepted: Any
    trimmed: Any
    idle_ps: Any  # in which a link had nothing to send before them


class PortChanges(NamedTuple):
    """[link] What a tick's chunks change in `Ports`, packed, since each array costs a scatter."""

    queue: Array  # when the link will be free, and its next slot; rows leave it to the sums
    peak_ps: Array
    sums: tuple[Array, ...]

    @classmethod
    def of(cls, shape: Shape, ports: Ports) -> "PortChanges":
        nothing = tuple(jnp.zeros(len(ports.dropped), dtype) for dtype in _sums_words(shape).dtypes)
        queue = pin(_pair(shape, ports.free_ps, ports.next_slot))
        return cls(queue, ports.backlog_peak_ps, nothing)

    def into(self, shape: Shape, ports: Ports) -> Ports:
        sums = _sums_words(shape).unpack(self.sums)
        if serial.active():
            free_ps, next_slot = _unpair(shape, self.queue)
        else:
            free_ps = (
                ports.free_ps + sums.idle_ps.astype(shape.clock) + sums.work_ps.astype(shape.clock)
            )
            next_slot = lax.rem(ports.next_slot + sums.accepted, shape.layout.slots)
        kept = {k: x for k, x in sums._asdict().items() if getattr(ports, k, None) is not None}
        totals = {k: getattr(ports, k) + x.astype(jnp.int64) for k, x in kept.items()}
        return ports._replace(
            free_ps=free_ps, next_slot=next_slot, backlog_peak_ps=self.peak_ps, **totals
        )


def _sums_words(shape: Shape) -> Words[Sums]:
    chunks, idle_ps = shape.layout.widest + 1, 1 if serial.active() else shape.tick_ps
    return Words(Sums(shape.horizon_ps + 1, chunks, chunks, chunks if shape.trims else 1, idle_ps))


def _pair(shape: Shape, free_ps: Array, slot: Array) -> Array:
    return free_ps << shape.slot_bits | slot.astype(shape.clock)


def _unpair(shape: Shape, queue: Array) -> tuple[Array, Array]:
    return queue >> shape.slot_bits, (queue & 2**shape.slot_bits - 1).astype(jnp.int32)


class Queued(NamedTuple):
    """[chunk] What became of it at its link."""

    free_ps: Array  # when the link would have been free without it
    departure_ps: Array  # the same, if it did not fit
    column: Array  # of its slot, in a row of the calendar


class Arrivals:
    """Chunks at switches, as `Rows` or as a tile. Each link's lie in the order of service."""

    def __init__(self, shape: Shape, changes: PortChanges, words: Array, first_link: Any) -> None:
        self._shape, self._changes, self._words = shape, changes, words
        self._first_link = first_link
        self._found: Array | None = None  # the queue that each found, once that is known
        words = words if serial.active() else shape.chunk_word.without_tie(words)
        self.chunks = shape.chunk_word.unpack(words)
        self.present = words < shape.chunk_word.empty
        self.link = pin(jnp.where(self.present, self.chunks.port, 0) + first_link)
        word = shape.layout.far_end_word
        self.far_end: FarEnd = word.unpack(take(word.pack(shape.layout.far_ends), self.link))

    def at_links(self, columns: Any, alike: ArrayLike) -> Any:
        """A tree of columns by link, for each chunk. They may be `alike` at all switches' links."""

        def gathered(_: Any = None) -> Any:
            return jax.tree.map(lambda column: take(column, self.link), columns)

        if not serial.active():
            return gathered()
        same = jax.tree.map(lambda column: jnp.full(self.link.shape, column[-1]), columns)
        return serial.when(~jnp.asarray(alike), gathered, same)

    def enqueue(self, arrival_ps: Array, wire_ps: Array, latest_ps: Array) -> Queued:
        """A chunk fits if its link will be free by `latest_ps`, which is below 0 for never.

        `arrival_ps` is its `offset_ns`, on the links' clock.
        """
        shape, link = self._shape, self.link
        fewer = [] if shape.layout.even else [self.far_end.fewer_slots]
        own = [pin(x) for x in (arrival_ps, wire_ps, latest_ps, *fewer)]
        if serial.active():
            self._changes, self._found = _in_turn(shape, self._changes, link, own)
        elif self._found is None:
            self._found = _along_rows(shape, self._changes.queue, link, self.chunks.offset_ns, own)
        after = pin(_arrive(shape, self._found, *own))
        free_ps, slot = _unpair(shape, self._found)
        return Queued(free_ps, _unpair(shape, after)[0], self.far_end.first_cell + slot)

    def repeated(self) -> Iterator["Arrivals"]:
        """After `enqueue`: the same, any number of times, which XLA cannot tell to be the same."""
        words, found = self._words, self._found
        while True:
            words, found = fence((words, found))
            again = Arrivals(self._shape, self._changes, words, self._first_link)
            again._found = found
            yield again

    def with_changes(self, backlog_ps: Array, sums: Sums) -> PortChanges:
        """After `enqueue`. Both are 0 for an empty slot."""
        changes, link = self._changes, self.link
        pairs = zip(changes.sums, _sums_words(self._shape).pack(sums), strict=True)
        peak = Change("max", changes.peak_ps, link, backlog_ps)
        added = (Change("add", old, link, new) for old, new in pairs)
        if serial.active():
            peak_ps, *new = changed([peak, *added])
        else:
            peak_ps, *new = changed([peak]) + changed([*added], self.present)
        return changes._replace(peak_ps=peak_ps, sums=tuple(new))


def _in_turn(
    shape: Shape, changes: PortChanges, link: Array, own: Sequence[Array]
) -> tuple[PortChanges, Array]:
    """Also gives the queue that each chunk found."""
    at = serial.entries((link, *own), link.shape)

    def arrive(place: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
        (queues, found), (link, *own) = so_far, at(place)
        found = serial.write(found, place, serial.peek(queues, link))
        return serial.write(queues, link, _arrive(shape, serial.peek(found, place), *own)), found

    start = changes.queue, jnp.zeros(link.shape, shape.clock)
    queues, found = serial.for_all(len(link), arrive, start)
    return changes._replace(queue=queues), found


class _Step(NamedTuple):
    """All that the walk reads of a chunk."""

    first: Any  # 1 if it is its link's first, whose fate is known beforehand
    offset_ns: Any
    wire_ps: Any  # 0 if it is the first and does not fit
    bound: Any  # the queue that it finds if it is the first, or else `latest_ps` + 1
    fewer_slots: Any


def _along_rows(
    shape: Shape, queues: Array, link: Array, offset_ns: Array, own: Sequence[Array]
) -> Array:
    """The queue that each chunk found. The walk's input is packed, to be one kernel's output."""
    (_, wire, latest, *fewer), horizon, layout = own, shape.horizon_ps, shape.layout
    slots = int(layout.far_ends.fewer_slots.max()) + 1
    words = Words(_Step(2, shape.tick_ns + 1, horizon + 1, horizon + 2 << shape.slot_bits, slots))

    def follow(previous: Array, packed: Sequence[Array]) -> tuple[Array, Array]:
        first, offset_ns, wire, bound, fewer = words.unpack(packed)
        offset_ns, wire, bound = (x.astype(shape.clock) for x in (offset_ns, wire, bound))
        before = jnp.where(first > 0, bound, previous)
        latest = jnp.where(first > 0, jnp.where(wire > 0, horizon, -1), bound - 1)
        return _arrive(shape, before, offset_ns * PS_PER_NS, wire, latest, fewer), before

    first, queue = link != pin(lax.pad(link, np.int32(-1), [(1, -1, 0)])), take(queues, link)
    wire = jnp.where(first & (_unpair(shape, queue)[0] > latest), 0, jnp.minimum(wire, horizon))
    bound = jnp.where(first, queue, jnp.clip(latest, -1, horizon) + 1)
    steps = words.pack(_Step(first, offset_ns, wire, bound, fewer[0] if fewer else None))
    rows = [x.reshape(-1, layout.widest) for x in steps]
    return walk(follow, rows, shape.clock, shape.unroll).ravel()


def _arrive(
    shape: Shape, queue: Array, arrival: Array, wire: Array, latest: Array, *fewer: Array
) -> Array:
    """The queue after a chunk. A link's slots rotate."""
    free, slot = _unpair(shape, queue)
    slot = jnp.where(slot + 1 < shape.layout.most_slots - sum(fewer), slot + 1, 0)
    return jnp.where(free <= latest, _pair(shape, jnp.maximum(free, arrival) + wire, slot), queue)

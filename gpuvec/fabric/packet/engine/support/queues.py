"""A list of chunks in the order of service, and the FIFO recurrence that runs down it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Ports
from gpuvec.fabric.packet.engine.support.layout import FarEnd
from gpuvec.runtime import serial
from gpuvec.runtime.arrays import add_at, max_at, pin, take, walk
from gpuvec.runtime.words import Word


class Sums(NamedTuple):
    work_ps: Any
    dropped: Any
    accepted: Any
    trimmed: Any


class PortChanges(NamedTuple):
    """[link] What a tick's chunks change in `Ports`, packed, since each array costs a scatter."""

    queue: Array  # when the link will be free, and its next slot; it only rises within a tick
    peak_ps: Array
    sums: tuple[Array, ...]

    @classmethod
    def of(cls, shape: Shape, ports: Ports) -> "PortChanges":
        nothing = _pack_sums(shape, Sums(*jnp.zeros((4, len(ports.dropped)), jnp.int32)))
        queue = pin(_pair(shape, ports.free_ps, ports.next_slot))
        return cls(queue, ports.backlog_peak_ps, nothing)

    def into(self, shape: Shape, ports: Ports) -> Ports:
        free_ps, next_slot = _unpair(shape, self.queue)
        sums = Sums(*self.sums) if self.sums[1:] else _sums_word(shape).unpack(self.sums[0])
        kept = {k: x for k, x in sums._asdict().items() if getattr(ports, k) is not None}
        totals = {k: getattr(ports, k) + x.astype(jnp.int64) for k, x in kept.items()}
        return ports._replace(
            free_ps=free_ps, next_slot=next_slot, backlog_peak_ps=self.peak_ps, **totals
        )


def _sums_word(shape: Shape) -> Word[Sums]:
    chunks = shape.layout.widest + 1
    return Word(Sums(shape.horizon_ps + 1, chunks, chunks, chunks if shape.trims else 1))


def _pack_sums(shape: Shape, sums: Sums) -> tuple[Array, ...]:
    word = _sums_word(shape)
    return (word.pack(sums),) if word.bits < 64 else tuple(x.astype(jnp.int64) for x in sums)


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
    """Chunks at switches, as `Places` or as a tile. Each link's lie in the order of service."""

    def __init__(self, shape: Shape, changes: PortChanges, words: Array, first_link: Array) -> None:
        self._shape, self._changes, self.chunks = shape, changes, shape.chunk_word.unpack(words)
        self.present = words < shape.chunk_word.empty
        self.link = pin(jnp.where(self.present, self.chunks.port, 0) + first_link)
        word = shape.layout.far_end_word
        self.far_end: FarEnd = word.unpack(take(word.pack(shape.layout.far_ends), self.link))

    def enqueue(self, arrival_ps: Array, wire_ps: Array, latest_ps: Array) -> Queued:
        """A chunk fits if its link will be free by `latest_ps`, which is below 0 for never."""
        shape, link = self._shape, self.link
        fewer = [] if shape.layout.even else [self.far_end.fewer_slots]
        own = [pin(x) for x in (arrival_ps, wire_ps, latest_ps, *fewer)]
        if serial.active():
            self._changes, before = _in_turn(shape, self._changes, link, own)
            after = pin(_arrive(shape, before, *own))
        else:
            stride, queue = shape.layout.places.rows, take(self._changes.queue, link)
            first = pin(jnp.where(link == _shifted(link, stride), -1, queue))
            steps = [x.reshape(-1, stride) for x in (first, *own)]
            after = walk(partial(_follow, shape), steps, shape.unroll).ravel()
            before = pin(jnp.where(first < 0, _shifted(after, stride), first))
            self._changes = self._changes._replace(queue=max_at(self._changes.queue, link, after))
        free_ps, slot = _unpair(shape, before)
        return Queued(free_ps, _unpair(shape, after)[0], self.far_end.first_cell + slot)

    def with_changes(self, backlog_ps: Array, sums: Sums) -> PortChanges:
        """After `enqueue`. Both are 0 for an empty slot."""
        changes, link = self._changes, self.link
        pairs = zip(changes.sums, _pack_sums(self._shape, sums), strict=True)
        where = serial.active() or self.present
        return changes._replace(
            peak_ps=max_at(changes.peak_ps, link, backlog_ps),
            sums=tuple(add_at(old, link, new, where) for old, new in pairs),
        )


def _in_turn(
    shape: Shape, changes: PortChanges, link: Array, own: Sequence[Array]
) -> tuple[PortChanges, Array]:
    """Also gives the queue that each chunk found."""
    at = serial.entries((link, *own), link.shape)

    def arrive(place: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
        (queues, found), (link, *own) = so_far, at(place)
        before = serial.read(queues, link)
        after = _arrive(shape, before, *own)
        return serial.write(queues, link, after), serial.write(found, place, before)

    start = changes.queue, jnp.zeros(link.shape, shape.clock)
    queues, found = serial.for_all(len(link), arrive, start)
    return changes._replace(queue=queues), found


def _follow(shape: Shape, previous: Array, chunk: Sequence[Array]) -> Array:
    """The first chunk for a link brings its queue along, and any other has -1 for that."""
    first, *rest = chunk
    return _arrive(shape, jnp.where(first < 0, previous, first), *rest)


def _arrive(
    shape: Shape, queue: Array, arrival: Array, wire: Array, latest: Array, *fewer: Array
) -> Array:
    """The queue after a chunk. A link's slots rotate."""
    free, slot = _unpair(shape, queue)
    slot = jnp.where(slot + 1 < shape.layout.most_slots - sum(fewer), slot + 1, 0)
    return jnp.where(free <= latest, _pair(shape, jnp.maximum(free, arrival) + wire, slot), queue)


def _shifted(x: Array, places: int) -> Array:
    return pin(lax.pad(x, x.dtype.type(-1), [(places, -places, 0)]))

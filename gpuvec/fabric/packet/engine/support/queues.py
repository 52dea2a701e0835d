"""A list of chunks in the order of service, and the FIFO recurrence that runs down it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Ports
from gpuvec.fabric.packet.engine.support.layout import FarEnd
from gpuvec.runtime.arrays import add_at, max_at, pin, take, walk
from gpuvec.runtime.words import Word

_PASSES = 4  # between tests of whether the queues have settled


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
    queue: Array  # as `PortChanges` holds it, after the chunk


class Arrivals:
    """Chunks at switches, sorted by the link that they want and then by the order of service.

    They are those of one seed, or else `owner` says to which seed of a block each belongs. A
    table may then have a leading axis of seeds, and each chunk reads its own part.
    """

    def __init__(
        self,
        shape: Shape,
        changes: PortChanges,
        words: Array,
        first_link: Array,
        owner: Array | None,
    ) -> None:
        self._shape, self._changes, self._owner = shape, changes, owner
        self.chunks, self.present = shape.chunk_word.unpack(words), words < shape.chunk_word.empty
        self.link = pin(jnp.where(self.present, self.chunks.port, 0) + first_link)
        self._port = pin(self.find(changes.queue, self.link))
        word = shape.layout.far_end_word
        self.far_end: FarEnd = word.unpack(take(word.pack(shape.layout.far_ends), self.link))

    def find(self, table: Any, index: Array) -> Array:
        """An index into each chunk's own part of a table, as one into all of it."""
        if self._owner is None or table.ndim == 1:
            return index
        owner = self._owner if table.size < 2**31 else self._owner.astype(jnp.int64)
        return owner * int(table.shape[1]) + index.astype(owner.dtype)

    def look_up(self, table: Any, index: Array) -> Array:
        return take(table, self.find(table, index))

    def at_link(self, table: Any) -> Array:
        return self.look_up(table, self.link)

    def own(self, scalar: Any) -> Any:
        return scalar if self._owner is None or scalar.ndim == 0 else take(scalar, self._owner)

    def enqueue(self, arrival_ps: Array, wire_ps: Array, latest_ps: Array) -> Queued:
        """A chunk fits if its link will be free by `latest_ps`, which is below 0 for never."""
        shape, queue = self._shape, take(self._changes.queue, self._port)
        stride, link = shape.layout.places.rows, self._port
        if self._owner is not None:  # or else the empty end of the list would be one long queue
            link = jnp.where(self.present, link, -2 - jnp.arange(len(link), dtype=link.dtype))
        first = jnp.where(link == _shifted(link, stride), -1, queue)
        fewer = [] if shape.layout.even else [self.far_end.fewer_slots]
        inputs = [pin(x) for x in (first, arrival_ps, wire_ps, latest_ps, *fewer)]
        if self._owner is None:
            steps = [x.reshape(-1, stride) for x in inputs]
            after = walk(partial(_arrive, shape), steps, shape.unroll).ravel()
        else:
            after = _by_passes(shape, queue, inputs)
        before = pin(jnp.where(inputs[0] < 0, _shifted(after, stride), inputs[0]))
        free_ps, slot = _unpair(shape, before)
        return Queued(free_ps, _unpair(shape, after)[0], self.far_end.first_cell + slot, after)

    def with_changes(self, queued: Queued, backlog_ps: Array, sums: Sums) -> PortChanges:
        changes, port = self._changes, self._port
        pairs = zip(changes.sums, _pack_sums(self._shape, sums), strict=True)
        return PortChanges(
            queue=max_at(changes.queue, port, queued.queue),
            peak_ps=max_at(changes.peak_ps, port, backlog_ps),
            sums=tuple(add_at(old, port, new, self.present) for old, new in pairs),
        )


def _arrive(shape: Shape, previous: Array, chunk: Sequence[Array]) -> Array:
    """The queue after a chunk, given that after the previous one. A link's slots rotate."""
    first, arrival, wire, latest, *fewer = chunk
    queue = jnp.where(first < 0, previous, first)
    free, slot = _unpair(shape, queue)
    slot = jnp.where(slot + 1 < shape.layout.most_slots - sum(fewer), slot + 1, 0)
    return jnp.where(free <= latest, _pair(shape, jnp.maximum(free, arrival) + wire, slot), queue)


def _shifted(x: Array, places: int) -> Array:
    return pin(lax.pad(x, x.dtype.type(-1), [(places, -places, 0)]))


def _by_passes(shape: Shape, queue: Array, inputs: Sequence[Array]) -> Array:
    """Each pass over the whole list settles one more chunk of every link."""

    def passes(carried: tuple[Array, Array]) -> tuple[Array, Array]:
        after = carried[0]
        for _ in range(_PASSES):
            last, after = after, pin(_arrive(shape, _shifted(after, 1), inputs))
        return after, (after != last).any()

    start = _arrive(shape, queue, inputs), jnp.bool_(True)
    return lax.while_loop(lambda carried: carried[1], passes, start)[0]

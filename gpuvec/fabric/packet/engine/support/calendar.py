"""A ring with a row for each coming tick, where chunks and feedback wait for their time.

A FIFO link knows a chunk's departure as soon as it accepts it. So the chunk is written at once into
the row of the tick in which it will arrive, and reading a tick is one slice. A row has some slots
for each link, and then counts for each lane: of acknowledgements, of drop notices, and perhaps of
trims or of go-back-N's progress. Every write is an addition to a cell that began as 0, so chunks
and feedback share one scatter.

If a policy listens to single acknowledgements, a row goes on with a receipt for each. Under PFC it
ends with each link's pause frame. What travels with a chunk or a receipt is in the same cell of
another ring.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Cells, State
from gpuvec.fabric.packet.engine.support.packing import Chunk
from gpuvec.runtime import serial
from gpuvec.runtime.arrays import (
    add_at,
    fence,
    joined,
    masked_additions,
    pin,
    quotient,
    set_at,
    set_rows,
)

_MARK_SHIFT = 16  # a cell counts acknowledgements below this bit, and marks or NAKs above it


class Entries(NamedTuple):
    ahead: Array  # ticks from this one
    column: Array
    value: Array


class Receipts(NamedTuple):
    """[slot, host, lane] Single acknowledgements, in the order of their arrival."""

    present: Array
    early_ns: Array  # how long before the boundary it came
    marked: Array
    echo: Array


class Row(NamedTuple):
    at_switches: Cells  # [cell] the chunks that arrive in the tick
    at_hosts: Cells  # [slot, host]
    acks: Array  # [host, lane] due at its first boundary
    marks: Array  # [host, lane]
    drops: Array  # [host, lane] see `full_and_short`
    trims: Array | None  # likewise
    accepted: Array | None  # [host, lane] of the `acks`, under go-back-N
    naks: Array | None
    receipts: Receipts | None
    frames: Array | None  # [link] 1 where one arrives


def empty(shape: Shape) -> Cells:
    return Cells.filled(shape, (shape.depth, shape.cells), jnp.zeros((), shape.chunk_word.dtype))


def no_arrivals(shape: Shape) -> tuple[Cells, Cells]:
    """A state's `at_switches` and `at_hosts` before the first tick."""
    layout, word = shape.layout, jnp.asarray(shape.chunk_word.empty, shape.chunk_word.dtype)
    at_hosts = Cells.filled(shape, (layout.received_slots, shape.graph.hosts), word)
    if shape.presorted:
        word = shape.chunk_word.with_tie(word, jnp.int32(0))
        return Cells.filled(shape, (layout.rows.cell.size,), word), at_hosts
    return Cells.filled(shape, (layout.switch_cells,), word), at_hosts


def chunk_entries(shape: Shape, column: Array, chunks: Chunk) -> Entries:
    """Here the chunks' offsets count from the start of this tick."""
    word, ahead = shape.chunk_word, quotient(chunks.offset_ns, shape.tick_ns)
    words = word.pack(chunks._replace(offset_ns=chunks.offset_ns - ahead * shape.tick_ns))
    return Entries(ahead.astype(jnp.int32), column, word.empty - words)


def ack_entries(shape: Shape, lane: Array, due_ns: Array, marked: Array) -> Entries:
    return _feedback(shape, lane, due_ns, 1 + (marked << _MARK_SHIFT))


def drop_entries(
    shape: Shape, lane: Array, due_ns: Array, short: Array, trimmed: Array | None = None
) -> Entries:
    count = 1 if trimmed is None else 1 + trimmed.astype(jnp.int32)
    value = 2 - short.astype(jnp.int32) * int(not shape.goes_back)
    return _feedback(shape, count * shape.all_lanes + lane, due_ns, value)


def full_and_short(drops: Array) -> tuple[Array, Array]:
    """Only go-back-N has copies of a flow's short chunk in flight, and it counts them as full."""
    return drops >> 1, drops & 1


def progress_entries(shape: Shape, lane: Array, due_ns: Array, nak: Array) -> Entries:
    """For a chunk that its target accepts or, with `nak`, answers with one."""
    value = 1 << nak.astype(jnp.int32) * _MARK_SHIFT
    return _feedback(shape, 2 * shape.all_lanes + lane, due_ns, value)


def frame_entries(shape: Shape, ahead: Array) -> Entries:
    """[port] A frame pauses the link that comes back, or resumes it if it is paused."""
    column = shape.cells - shape.graph.link_count + shape.graph.links.back.astype(np.int32)
    return Entries(ahead, jnp.asarray(column), jnp.ones((), shape.chunk_word.dtype))


def receipt_entries(shape: Shape, lane: Array, due_ns: Array, marked: Array) -> Entries:
    """For chunks [slot, host]. A receipt keeps its chunk's slot, which no other has in a tick."""
    slot = lax.broadcasted_iota(jnp.int32, lane.shape, 0)
    early_ns = -due_ns % shape.tick_ns
    cell = (shape.counts + slot) * shape.all_lanes + lane
    return _feedback(shape, cell, due_ns, 2 * early_ns + 2 + marked)


def unless(lost: Array, onward: Entries, back: Entries) -> Entries:
    return Entries(*(jnp.where(lost, *pair) for pair in zip(back, onward, strict=True)))


def _feedback(shape: Shape, cell: Array, due_ns: Array, value: Array) -> Entries:
    ahead = quotient(due_ns - 1, shape.tick_ns) + 1
    return Entries(ahead, shape.layout.cells + cell, value.astype(shape.chunk_word.dtype))


def book(
    shape: Shape,
    state: State,
    valid: Array | bool,
    entries: Entries,
    echo: Array | None = None,
    number: Array | None = None,
    *,
    at_once: bool = False,
) -> State:
    """Entries wait for `write_bookings`, since on a GPU each scatter is a launch.

    Those that are dear to work out go `at_once`, or XLA would store them for that joint scatter.
    """
    row = state.row + entries.ahead
    row = jnp.where(row < shape.depth, row, row - shape.depth)
    if state.booked is not None:
        used = valid & (entries.value != 0)
        state = state._replace(booked=set_at(state.booked, row, jnp.bool_(True), used))
    (words, echoes, numbers), cell = state.calendar, row * shape.cells + entries.column
    if echo is not None:
        echoes = add_at(echoes, cell, echo, valid)
    if number is not None:
        numbers = add_at(numbers, cell, number, valid)
    if serial.active() or at_once:
        words = add_at(words, cell, entries.value, valid)
        return state._replace(calendar=Cells(words, echoes, numbers))
    booking = masked_additions(words, cell, entries.value, valid)
    rings = Cells(words, echoes, numbers)
    return state._replace(calendar=rings, bookings=(*state.bookings, booking))


def write_bookings(shape: Shape, state: State, ran: Array) -> State:
    """Also clears the row of this tick, which was read before it began."""
    rings, booked = jax.tree.map(
        lambda ring: set_rows(ring, state.row, ring.dtype.type(0), ran),
        (state.calendar, state.booked),
    )
    if state.bookings:
        cells, values = map(joined, zip(*state.bookings, strict=True))
        rings = rings._replace(words=add_at(rings.words, cells, values))
    return state._replace(calendar=rings, booked=booked, bookings=())


def read_row(shape: Shape, state: State, ran: Array, running: Array) -> Row:
    """Feedback comes if the last tick `ran`, and chunks arrive if the seed is still `running`.

    Call it after all of a tick's writes, so that XLA updates the calendar in place.
    """
    row = jax.tree.map(
        lambda ring: pin(ring.at[state.row].get(mode="promise_in_bounds")), state.calendar
    )
    words, echoes, numbers = (_Parts() if x is None else _parts(shape, x) for x in row)
    empty = shape.chunk_word.empty
    at_switches, at_hosts = (jnp.where(running, empty - x, empty) for x in words[:2])
    at_hosts = fence(pin(at_hosts).ravel()).reshape(at_hosts.shape)  # or a GPU transposes it twice
    counts, receipts, frames = (jnp.where(ran, x, 0) for x in words[2:])
    acks, drops, *third = (x.astype(jnp.int64) for x in counts)
    acks, marks = _low_and_high(acks, shape.marks)
    accepted, naks = _low_and_high(third[0], True) if shape.goes_back else (None, None)
    return Row(
        Cells(at_switches, echoes.at_switches, numbers.at_switches),
        Cells(at_hosts, echoes.at_hosts, numbers.at_hosts),
        acks=acks,
        marks=marks,
        drops=drops,
        trims=third[0] if shape.trims else None,
        accepted=accepted,
        naks=naks,
        receipts=_in_order(receipts, echoes.receipts) if shape.echoes else None,
        frames=frames if shape.pfc else None,
    )


class _Parts(NamedTuple):
    at_switches: Any = None  # [cell]
    at_hosts: Any = None  # [slot, host]
    counts: Any = None  # [count, host, lane]
    receipts: Any = None  # [slot, host, lane]
    frames: Any = None  # [link]


def _parts(shape: Shape, row: Array) -> _Parts:
    layout, hosts = shape.layout, shape.graph.hosts
    ends = layout.switch_cells, layout.cells, shape.cells - shape.pfc * shape.graph.link_count
    at_switches, at_hosts, feedback, frames = jnp.split(row, ends)
    counts, receipts = jnp.split(feedback.reshape(-1, hosts, shape.lanes), [shape.counts])
    return _Parts(at_switches, at_hosts.reshape(hosts, -1).T, counts, receipts, frames)


def _low_and_high(counts: Array, has_high: bool) -> tuple[Array, Array]:
    high = counts >> _MARK_SHIFT if has_high else jnp.zeros_like(counts)
    return counts - (high << _MARK_SHIFT), high


def _in_order(receipts: Array, echoes: Array) -> Receipts:
    """The earliest has the highest value. They are few, so all pairs are compared."""
    rank = (receipts[:, None] > receipts).sum(axis=0, dtype=jnp.int32)
    is_next = rank[:, None] == lax.broadcasted_iota(jnp.int32, rank.shape, 0)
    value, echo = (jnp.where(is_next, x[:, None], 0).sum(axis=0) for x in (receipts, echoes))
    return Receipts(value > 0, (value >> 1) - 1, value & 1 > 0, echo)


def chunks_held(shape: Shape, state: State) -> Array:
    """Those on links, and those whose senders have yet to hear of them.

    Row by row, since a sum over all of a deep calendar would first copy it.
    """

    count: Any = np.int32(shape.depth)
    if state.booked is not None:
        rows, count = (
            jnp.flatnonzero(state.booked, size=shape.depth),
            state.booked.sum(dtype=jnp.int32),
        )

    def add_row(place: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
        number = place if state.booked is None else rows[place].astype(jnp.int32)
        row = pin(lax.dynamic_index_in_dim(state.calendar.words, number, keepdims=False))
        acks, *losses = _parts(shape, row).counts[: 2 + shape.trims]
        chunks = _low_and_high(acks, shape.marks)[0] + sum(x + 1 >> 1 for x in losses)
        unheard = jnp.where(number != state.row, chunks, 0)
        on_links = row[: shape.layout.cells] != 0
        return so_far[0] + on_links.astype(jnp.int32), so_far[1] + unheard.astype(jnp.int64)

    none = jnp.zeros(shape.layout.cells, jnp.int32), jnp.zeros_like(state.lanes.in_flight)
    on_links, unheard = lax.fori_loop(np.int32(0), count, add_row, none)
    total: Array = on_links.sum(dtype=jnp.int64) + unheard.sum()
    return total

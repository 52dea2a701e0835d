"""A ring with a row for each coming tick, where chunks and feedback wait for their time.

A FIFO link knows a chunk's departure as soon as it accepts it. So the chunk is written at once into
the row of the tick in which it will arrive, and reading a tick is one slice. A row has some slots
for each link, and then counts for each lane: of acknowledgements, of drop notices, and perhaps of
trims or of go-back-N's progress. Every write is an addition to a cell that began as 0, so chunks
and feedback share one scatter. Where lanes are many and their counts small, several share a cell.

If a policy listens to single acknowledgements, a row goes on with a receipt for each. Under PFC it
ends with each link's pause frame. What travels with a chunk or a receipt is in the same cell of
another ring.
"""

from collections.abc import Iterable
from functools import reduce
from operator import or_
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
    take,
)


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


class News(NamedTuple):
    """[host, lane] The feedback that is due at a boundary."""

    acks: Array
    marks: Array
    drops: Array  # see `full_and_short`
    trims: Array | None  # likewise
    accepted: Array | None  # of the `acks`, under go-back-N
    naks: Array | None
    receipts: Receipts | None


class Row(NamedTuple):
    at_switches: Cells  # [cell] the chunks that arrive in the tick
    at_hosts: Cells  # [slot, host]
    news: News  # at its first boundary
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
    return _count(shape, 0, lane, due_ns, 1 + (marked << _high_half(shape)))


def drop_entries(
    shape: Shape, lane: Array, due_ns: Array, short: Array, trimmed: Array | None = None
) -> Entries:
    count = 1 if trimmed is None else 1 + trimmed.astype(jnp.int32)
    value = 2 - short.astype(jnp.int32) * int(not shape.goes_back)
    return _count(shape, count, lane, due_ns, value)


def full_and_short(drops: Array) -> tuple[Array, Array]:
    """Only go-back-N has copies of a flow's short chunk in flight, and it counts them as full."""
    return drops >> 1, drops & 1


def progress_entries(shape: Shape, lane: Array, due_ns: Array, nak: Array) -> Entries:
    """For a chunk that its target accepts or, with `nak`, answers with one."""
    value = 1 << nak.astype(jnp.int32) * _high_half(shape)
    return _count(shape, 2, lane, due_ns, value)


def frame_entries(shape: Shape, ahead: Array) -> Entries:
    """[port] A frame pauses the link that comes back, or resumes it if it is paused."""
    column = shape.cells - shape.graph.link_count + shape.graph.links.back.astype(np.int32)
    return Entries(ahead, jnp.asarray(column), jnp.ones((), shape.chunk_word.dtype))


def receipt_entries(shape: Shape, lane: Array, due_ns: Array, marked: Array) -> Entries:
    """For chunks [slot, host]. A receipt keeps its chunk's slot, which no other has in a tick."""
    slot = lax.broadcasted_iota(jnp.int32, lane.shape, 0)
    early_ns = -due_ns % shape.tick_ns
    cell = _receipt_cell(shape, slot, lane)
    return _feedback(shape, cell, due_ns, 2 * early_ns + 2 + marked)


def unless(lost: Array, onward: Entries, back: Entries) -> Entries:
    return Entries(*(jnp.where(lost, *pair) for pair in zip(back, onward, strict=True)))


def _high_half(shape: Shape) -> int:
    """A count has acknowledgements below this bit, and marks or NAKs from it on."""
    return shape.count_width // 2


def _count_cell(shape: Shape, count: Array | int, lane: Array) -> tuple[Array, Array | None]:
    """Among a row's feedback; and the count's lowest bit, if it shares the cell."""
    first, cells = count * shape.count_cells, shape.count_cells
    if cells == shape.all_lanes:
        return first + lane, None
    field = quotient(lane, cells)
    return first + lane - field * cells, (field * shape.count_width).astype(shape.chunk_word.dtype)


def _receipt_cell(shape: Shape, slot: Array, lane: Array) -> Array:
    return shape.counts * shape.count_cells + slot * shape.all_lanes + lane


def _count(shape: Shape, count: Array | int, lane: Array, due_ns: Array, value: Array) -> Entries:
    cell, shift = _count_cell(shape, count, lane)
    value = value if shift is None else value.astype(shift.dtype) << shift
    return _feedback(shape, cell, due_ns, value)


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
        lambda ring: ring.at[state.row].get(mode="promise_in_bounds"), state.calendar
    )
    if not (shape.sparse and serial.active()):  # where most of it goes unread
        row = jax.tree.map(pin, row)
    words, echoes, numbers = (_Parts() if x is None else _parts(shape, x) for x in row)
    empty = shape.chunk_word.empty
    at_switches, at_hosts = (jnp.where(running, empty - x, empty) for x in words[:2])
    at_hosts = fence(pin(at_hosts).ravel()).reshape(at_hosts.shape)  # or a GPU transposes it twice
    counts, receipts, frames = jax.tree.map(lambda x: jnp.where(ran, x, 0), words[2:])
    return Row(
        Cells(at_switches, echoes.at_switches, numbers.at_switches),
        Cells(at_hosts, echoes.at_hosts, numbers.at_hosts),
        _news(shape, counts, receipts, echoes.receipts),
        frames if shape.pfc else None,
    )


def lanes_with_news(shape: Shape, state: State) -> Array:
    """[host * lane] In a sprint, at the boundary that it has reached."""
    row, counts = serial.peek(state.calendar.words, state.row), shape.counts * shape.count_cells
    cells = pin(reduce(or_, jnp.split(row[shape.layout.cells :][:counts], shape.counts)))
    return pin(_fields(shape, cells) != 0).ravel()[: shape.all_lanes]


def read_news(shape: Shape, state: State, lane: Array, there: Array) -> News:
    """As `read_row` gives it after a tick that ran, for those of these lanes that are `there`."""
    first, (words, echoes, _) = state.row * shape.cells + shape.layout.cells, state.calendar

    def read(ring: Array, cell: Array) -> Array:
        return jnp.where(there, take(ring, first + cell), 0)

    def count(number: int) -> Array:
        cell, shift = _count_cell(shape, number, lane)
        return read(words, cell) if shift is None else _field(shape, read(words, cell), shift)

    slots = jnp.arange(shape.layout.received_slots, dtype=jnp.int32)[:, None, None]
    cells = _receipt_cell(shape, slots, lane)
    receipts = (None, None) if echoes is None else (read(words, cells), read(echoes, cells))
    return _news(shape, map(count, range(shape.counts)), *receipts)


def _news(shape: Shape, counts: Iterable[Array], receipts: Any, echoes: Any) -> News:
    acks, drops, *third = (x.astype(jnp.int64) for x in counts)
    acks, marks = _low_and_high(shape, acks, shape.marks)
    accepted, naks = _low_and_high(shape, third[0], True) if shape.goes_back else (None, None)
    return News(
        acks=acks,
        marks=marks,
        drops=drops,
        trims=third[0] if shape.trims else None,
        accepted=accepted,
        naks=naks,
        receipts=_in_order(receipts, echoes) if shape.echoes else None,
    )


class _Parts(NamedTuple):
    at_switches: Any = None  # [cell]
    at_hosts: Any = None  # [slot, host]
    counts: Any = None  # each [host, lane]
    receipts: Any = None  # [slot, host, lane]
    frames: Any = None  # [link]


def _parts(shape: Shape, row: Array) -> _Parts:
    layout, hosts = shape.layout, shape.graph.hosts
    ends = layout.switch_cells, layout.cells, shape.cells - shape.pfc * shape.graph.link_count
    at_switches, at_hosts, feedback, frames = jnp.split(row, ends)
    counts, receipts = jnp.split(feedback, [shape.counts * shape.count_cells])
    by_lane = [
        _fields(shape, x).ravel()[: shape.all_lanes].reshape(hosts, -1)
        for x in jnp.split(counts, shape.counts)
    ]
    receipts = receipts.reshape(-1, hosts, shape.lanes)
    return _Parts(at_switches, at_hosts.reshape(hosts, -1).T, by_lane, receipts, frames)


def _fields(shape: Shape, cells: Array) -> Array:
    """From the cells of one count, an array whose entries begin with each lane's."""
    if len(cells) == shape.all_lanes:
        return cells
    shifts = jnp.arange(-(-shape.all_lanes // len(cells)), dtype=cells.dtype) * shape.count_width
    return _field(shape, cells, shifts[:, None])


def _field(shape: Shape, cells: Array, shift: Array) -> Array:
    return cells >> shift & (1 << shape.count_width) - 1


def _low_and_high(shape: Shape, counts: Array, has_high: bool) -> tuple[Array, Array]:
    high = counts >> _high_half(shape) if has_high else jnp.zeros_like(counts)
    return counts - (high << _high_half(shape)), high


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
        chunks = _low_and_high(shape, acks, shape.marks)[0] + sum(x + 1 >> 1 for x in losses)
        unheard = jnp.where(number != state.row, chunks, 0)
        on_links = row[: shape.layout.cells] != 0
        return so_far[0] + on_links.astype(jnp.int32), so_far[1] + unheard.astype(jnp.int64)

    none = jnp.zeros(shape.layout.cells, jnp.int32), jnp.zeros_like(state.lanes.in_flight)
    on_links, unheard = lax.fori_loop(np.int32(0), count, add_row, none)
    total: Array = on_links.sum(dtype=jnp.int64) + unheard.sum()
    return total

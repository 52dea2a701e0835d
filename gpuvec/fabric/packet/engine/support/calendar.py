"""A ring with a row for each coming tick, where chunks and feedback wait for their time.

A FIFO link knows a chunk's departure as soon as it accepts it. So the chunk is written at once into
the row of the tick in which it will arrive, and reading a tick is one slice. A row has some slots
for each link, then a count of acknowledgements for each lane, and then one of drop notices. Every
write is an addition to a cell that began as 0, so chunks and feedback share one scatter.

If a policy listens to single acknowledgements, a row ends with a receipt for each, and a second
ring holds the echo of each chunk and each receipt, in the same cell.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Cells, State
from gpuvec.fabric.packet.engine.support.packing import Chunk
from gpuvec.runtime.arrays import add_at, joined, masked_additions, pin, quotient

_MARK_SHIFT = 16  # a cell counts acknowledgements below this bit, and their marks above it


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
    full_drops: Array  # [host, lane]
    short_drops: Array  # [host, lane]
    receipts: Receipts | None


def empty(shape: Shape) -> Cells:
    size = shape.depth, shape.cells
    echoes = jnp.zeros(size, jnp.int64) if shape.echoes else None
    return Cells(jnp.zeros(size, shape.chunk_word.dtype), echoes)


def chunk_entries(shape: Shape, column: Array, chunks: Chunk) -> Entries:
    """Here the chunks' offsets count from the start of this tick."""
    word, ahead = shape.chunk_word, quotient(chunks.offset_ns, shape.tick_ns)
    words = word.pack(chunks._replace(offset_ns=chunks.offset_ns - ahead * shape.tick_ns))
    return Entries(ahead.astype(jnp.int32), column, word.empty - words)


def ack_entries(shape: Shape, lane: Array, due_ns: Array, marked: Array) -> Entries:
    return _feedback(shape, lane, due_ns, 1 + (marked << _MARK_SHIFT))


def drop_entries(shape: Shape, lane: Array, due_ns: Array, short: Array) -> Entries:
    # A flow has one short chunk at most, so a sum of these still tells the two kinds apart.
    return _feedback(shape, shape.all_lanes + lane, due_ns, 2 - short.astype(jnp.int32))


def receipt_entries(shape: Shape, lane: Array, due_ns: Array, marked: Array) -> Entries:
    """For chunks [slot, host]. A receipt keeps its chunk's slot, which no other has in a tick."""
    slot = lax.broadcasted_iota(jnp.int32, lane.shape, 0)
    early_ns = -due_ns % shape.tick_ns
    return _feedback(shape, (2 + slot) * shape.all_lanes + lane, due_ns, 2 * early_ns + 2 + marked)


def unless(lost: Array, onward: Entries, back: Entries) -> Entries:
    return Entries(*(jnp.where(lost, *pair) for pair in zip(back, onward, strict=True)))


def _feedback(shape: Shape, cell: Array, due_ns: Array, value: Array) -> Entries:
    ahead = quotient(due_ns - 1, shape.tick_ns) + 1
    return Entries(ahead, shape.layout.cells + cell, value.astype(shape.chunk_word.dtype))


def cells(shape: Shape, row_now: Array, entries: Entries) -> Array:
    row = row_now + entries.ahead
    return jnp.where(row < shape.depth, row, row - shape.depth) * shape.cells + entries.column


def book(
    shape: Shape, state: State, valid: Array, entries: Entries, echo: Array | None = None
) -> State:
    """Entries wait for `write_bookings`, since on a GPU each scatter is a launch."""
    (words, echoes), cell = state.calendar, cells(shape, state.row, entries)
    if echoes is not None and echo is not None:
        echoes = add_at(echoes, cell, echo, valid)
    booking = masked_additions(words, cell, entries.value, valid)
    return state._replace(calendar=Cells(words, echoes), bookings=(*state.bookings, booking))


def write_bookings(shape: Shape, state: State, ran: Array) -> State:
    """Also clears the row of this tick, which was read before it began."""
    row = jnp.where(ran, state.row, shape.depth)
    words, echoes = jax.tree.map(lambda ring: ring.at[row].set(0, mode="drop"), state.calendar)
    words = add_at(words, *map(joined, zip(*state.bookings, strict=True)))
    return state._replace(calendar=Cells(words, echoes), bookings=())


def read_row(shape: Shape, state: State, ran: Array, running: Array) -> Row:
    """Feedback comes if the last tick `ran`, and chunks arrive if the seed is still `running`.

    Call it after all of a tick's writes, so that XLA updates the calendar in place.
    """
    words, echoes = jax.tree.map(
        lambda ring: _parts(shape, pin(ring.at[state.row].get(mode="promise_in_bounds"))),
        state.calendar,
    )
    echoes, empty = echoes or [None] * 5, shape.chunk_word.empty
    at_switches, at_hosts = (jnp.where(running, empty - x, empty) for x in words[:2])
    acks, drops, receipts = (jnp.where(ran, x, 0) for x in words[2:])
    chunks = Cells(at_switches, echoes[0]), Cells(pin(at_hosts), echoes[1])
    acks, marks, full, short = (x.astype(jnp.int64) for x in _counts(shape, acks, drops))
    singly = _in_order(receipts, echoes[4]) if shape.echoes else None
    return Row(*chunks, acks, marks, full, short, singly)


def _parts(shape: Shape, row: Array) -> list[Array]:
    """Chunks at switches and at hosts, acknowledgements, drop notices, and receipts."""
    layout, hosts = shape.layout, shape.graph.hosts
    at_switches, at_hosts, feedback = jnp.split(row, [layout.switch_cells, layout.cells])
    feedback = feedback.reshape(-1, hosts, shape.lanes)
    return [at_switches, at_hosts.reshape(hosts, -1).T, feedback[0], feedback[1], feedback[2:]]


def _counts(shape: Shape, acks: Array, drops: Array) -> tuple[Array, ...]:
    marks = acks >> _MARK_SHIFT if shape.marks else jnp.zeros_like(acks)
    return acks - (marks << _MARK_SHIFT), marks, drops >> 1, drops & 1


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

    def add_row(number: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
        row = pin(lax.dynamic_index_in_dim(state.calendar.words, number, keepdims=False))
        acks, _, full, short = _counts(shape, *_parts(shape, row)[2:4])
        unheard = jnp.where(number != state.row, acks + full + short, 0)
        on_links = row[: shape.layout.cells] != 0
        return so_far[0] + on_links.astype(jnp.int32), so_far[1] + unheard.astype(jnp.int64)

    none = jnp.zeros(shape.layout.cells, jnp.int32), jnp.zeros_like(state.lanes.in_flight)
    on_links, unheard = lax.fori_loop(np.int32(0), np.int32(shape.depth), add_row, none)
    total: Array = on_links.sum(dtype=jnp.int64) + unheard.sum()
    return total

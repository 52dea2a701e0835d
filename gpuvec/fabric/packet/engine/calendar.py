"""A ring with a row for each coming tick, where chunks and feedback wait for their time.

A FIFO link knows a chunk's departure as soon as it accepts it. So the chunk is written at once into
the row of the tick in which it will arrive, and reading a tick is one slice. A row has some slots
for each link, then a count of acknowledgements for each lane, and then one of drop notices. Every
write is an addition to a cell that began as 0, so chunks and feedback share one scatter.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.fabric.model.topology import PS_PER_NS
from gpuvec.fabric.packet.engine.chunks import Chunks, Packing
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import State
from gpuvec.runtime.arrays import add_at, joined, masked_additions, pin, quotient

_MARK_SHIFT = 16  # a cell counts acknowledgements below this bit, and their marks above it


class Entries(NamedTuple):
    ahead: Array  # ticks from this one
    column: Array
    value: Array


class Row(NamedTuple):
    words: Array  # [link, slot] the chunks that arrive in the tick
    acks: Array  # [host, lane] due at its first boundary
    marks: Array  # [host, lane]
    full_drops: Array  # [host, lane]
    short_drops: Array  # [host, lane]


def empty(shape: Shape) -> Array:
    return jnp.zeros((shape.depth, shape.cells), Packing(shape).dtype)


def far_end_ns(departure_ps: Array, delay_ns: Array) -> Array:
    return quotient(departure_ps + (PS_PER_NS - 1), PS_PER_NS) + delay_ns


def chunk_entries(shape: Shape, link: Array, slot: Array, chunks: Chunks) -> Entries:
    """Here the chunks' offsets count from the start of this tick."""
    packing, ahead = Packing(shape), quotient(chunks.offset_ns, shape.tick_ns)
    words = packing.pack(chunks._replace(offset_ns=chunks.offset_ns - ahead * shape.tick_ns))
    column = link * shape.slots + slot
    return Entries(ahead.astype(jnp.int32), column, packing.empty - words)


def ack_entries(shape: Shape, lane: Array, due_ns: Array, marked: Array | None) -> Entries:
    value = jnp.ones_like(lane) if marked is None else 1 + (marked << _MARK_SHIFT)
    return _feedback(shape, lane, due_ns, value)


def drop_entries(shape: Shape, lane: Array, due_ns: Array, short: Array) -> Entries:
    # A flow has one short chunk at most, so a sum of these still tells the two kinds apart.
    return _feedback(shape, lane + shape.clos.hosts * shape.lanes, due_ns, 2 - short)


def unless(lost: Array, onward: Entries, back: Entries) -> Entries:
    return Entries(*(jnp.where(lost, *pair) for pair in zip(back, onward, strict=True)))


def _feedback(shape: Shape, cell: Array, due_ns: Array, value: Array) -> Entries:
    ahead = quotient(due_ns - 1, shape.tick_ns) + 1
    return Entries(ahead, shape.clos.links * shape.slots + cell, value.astype(Packing(shape).dtype))


def cells(shape: Shape, row_now: Array, entries: Entries) -> Array:
    row = row_now + entries.ahead
    return jnp.where(row < shape.depth, row, row - shape.depth) * shape.cells + entries.column


def book(shape: Shape, state: State, valid: Array, entries: Entries) -> State:
    return book_cells(state, valid, cells(shape, state.row, entries), entries.value)


def book_cells(state: State, valid: Array, cell: Array, value: Array) -> State:
    booking = masked_additions(state.calendar, cell, value, valid)
    return state._replace(bookings=(*state.bookings, booking))


def write_bookings(shape: Shape, params: Params, state: State) -> tuple[State, None]:
    """Also clears the row of this tick, which was read before it began."""
    row = jnp.where(state.running, state.row, shape.depth)
    where, what = map(joined, zip(*state.bookings, strict=True))
    calendar = add_at(state.calendar.at[row].set(0, mode="drop"), where, what)
    return state._replace(calendar=calendar, bookings=()), None


def read_row(shape: Shape, state: State) -> Row:
    return _split(shape, pin(state.calendar.at[state.row].get(mode="promise_in_bounds")))


def _split(shape: Shape, row: Array) -> Row:
    chunks, feedback = jnp.split(row, [shape.clos.links * shape.slots])
    acks, drops = feedback.reshape(2, shape.clos.hosts, shape.lanes)
    words = Packing(shape).empty - chunks.reshape(-1, shape.slots)
    marks = acks >> _MARK_SHIFT if shape.ecn else jnp.zeros_like(acks)
    return Row(words, acks - (marks << _MARK_SHIFT), marks, drops >> 1, drops & 1)


def chunks_held(shape: Shape, state: State) -> Array:
    """Those on links, and those whose senders have yet to hear of them.

    Row by row, since a sum over all of a deep calendar would first copy it.
    """

    def add_row(number: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
        row = _split(shape, pin(lax.dynamic_index_in_dim(state.calendar, number, keepdims=False)))
        unheard = jnp.where(number != state.row, row.acks + row.full_drops + row.short_drops, 0)
        on_links = (row.words != Packing(shape).empty).ravel()
        return so_far[0] + on_links.astype(jnp.int32), so_far[1] + unheard.astype(jnp.int64)

    chunks = jnp.zeros(shape.clos.links * shape.slots, jnp.int32)
    none = chunks, jnp.zeros_like(state.lanes.in_flight)
    on_links, unheard = lax.fori_loop(np.int32(0), np.int32(shape.depth), add_row, none)
    total: Array = on_links.sum(dtype=jnp.int64) + unheard.sum()
    return total

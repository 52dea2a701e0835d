"""Gathers a few of very many lanes into a narrow `Lanes`, within a sprint, and writes them back.

Lanes are given as host * lanes + lane. A line is an array [row, place] of those, or -1 for none.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from gpuvec.fabric.model.faults import NEVER
from gpuvec.fabric.packet.engine.state import Lanes, State
from gpuvec.runtime import serial
from gpuvec.runtime.arrays import pin, quotient, stored, take
from gpuvec.runtime.serial import Carry

_TILE = 64  # lanes, which stay in the cache from their gather to their writing


def for_each(chosen: Array, act: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
    """Calls `act` with lines [1, place] that hold the chosen lanes, in rising order."""
    words = serial.as_bits(chosen)

    def next_lane(own: tuple[Array, ...]) -> tuple[Array, ...]:
        """With no bit left in its word, it goes on to the next word instead."""
        place, number, word, tile = own
        bit = lax.population_count(~word & word - 1).astype(jnp.int32)
        tile = serial.write(tile, (0, place), jnp.where(word > 0, number * serial.BITS + bit, -1))
        found = (word > 0).astype(jnp.int32)
        rest = jnp.where(word > 0, word & word - 1, serial.peek(words, number + 1))
        return place + found, number + 1 - found, rest, tile

    def has_room(own: tuple[Array, ...]) -> Array:
        return (own[0] < _TILE) & (own[1] < len(words))

    def one_tile(_: Array, so_far: tuple[Array, Array, Carry]) -> tuple[Array, Array, Carry]:
        start: tuple[Array, ...] = jnp.int32(0), *so_far[:2], jnp.full((1, _TILE), -1, jnp.int32)
        _, number, word, tile = lax.while_loop(has_room, next_lane, start)
        return number, word, act(tile, so_far[2])

    count = lax.population_count(words).astype(jnp.int32).sum(dtype=jnp.int32)
    tiles = quotient(count + _TILE - 1, _TILE)
    return serial.count_to(tiles, one_tile, (jnp.int32(0), words[0], carry))[2]


@stored
def lanes_of(line: Array) -> tuple[Array, Array]:
    """Any lane where the line has -1, and where it has not."""
    return jnp.maximum(line, 0), line >= 0


def on_line(line: Array, act: Callable[[State], State], state: State) -> State:
    """`act` sees only the line's lanes, and a free one for each -1. What it changes is kept."""
    (lane, there), few = lanes_of(line), _gathered(state.lanes, line)
    columns, structure = jax.tree.flatten(state.lanes)
    state = act(state._replace(lanes=few._replace(lane=lane)))
    both = zip(*map(jax.tree.leaves, (few, state.lanes._replace(lane=None))), strict=True)
    # Each depends on its column's gather. XLA would otherwise copy a column to read it later.
    changed = {
        i: _flat(pin(_where(there, new, old)))
        for i, (old, new) in enumerate(both)
        if new is not old
    }

    def write(place: Array, own: dict[int, Array]) -> dict[int, Array]:
        at = serial.read(_flat(lane), place)
        return {i: serial.write(x, at, serial.peek(changed[i], place)) for i, x in own.items()}

    written = serial.for_each(there, write, {i: _flat(columns[i]) for i in changed})
    columns = [written[i].reshape(x.shape) if i in written else x for i, x in enumerate(columns)]
    return state._replace(lanes=jax.tree.unflatten(structure, columns))


def with_run(state: State, host: Array, first: Array, count: int) -> State:
    """With only so many of one host's lanes, to be read."""
    corner = [x.astype(jnp.uint32) for x in (host, first)]

    def run(column: Array) -> Array:
        """Not from a flattened column, whose slice XLA would read an entry at a time."""
        rest = column.shape[2:]
        return lax.dynamic_slice(column, corner + [jnp.uint32(0)] * len(rest), (1, count, *rest))

    lane = host * state.lanes.flow.shape[1] + first + jnp.arange(count, dtype=jnp.int32)[None]
    return state._replace(lanes=jax.tree.map(run, state.lanes)._replace(lane=lane))


def _gathered(lanes: Lanes, line: Array) -> Lanes:
    """XLA leaves out the columns that nothing goes on to read."""
    lane, there = lanes_of(line)

    def gathered(column: Array, free: int = 0) -> Array:
        own = take(column, lane) if column.ndim == 2 else _flat(column)[lane]
        return _where(there, own, own.dtype.type(free))

    few: Lanes = jax.tree.map(gathered, lanes)
    return few._replace(
        flow=gathered(lanes.flow, -1),
        record=few.record._replace(start_ns=gathered(lanes.record.start_ns, -1)),
        due=None if lanes.due is None else gathered(lanes.due, NEVER),
    )


def _where(there: Array, column: Array, other: ArrayLike) -> Array:
    return jnp.where(jnp.expand_dims(there, range(2, column.ndim)), column, other)


def _flat(column: Array) -> Array:
    return column.reshape(-1, *column.shape[2:])

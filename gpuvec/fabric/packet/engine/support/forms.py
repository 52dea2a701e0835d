"""The two forms in which a tick's arrivals at switches are sorted and served. They agree exactly.

`step` serves every slot at once, in rows of one length, which suits a GPU. Most slots are empty, so
a CPU's sprint lines up only the chunks that are there, and serves them a tile at a time.
"""

from collections.abc import Callable
from itertools import islice
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Cells, Events, State
from gpuvec.fabric.packet.engine.support import calendar
from gpuvec.fabric.packet.engine.support.lining import in_one_line
from gpuvec.fabric.packet.engine.support.queues import Arrivals, PortChanges
from gpuvec.fabric.packet.engine.support.ranking import MOST_PAIRWISE, ranks
from gpuvec.runtime import serial
from gpuvec.runtime.arrays import pin, quotient, set_at, take

_TILE = 32  # chunks

Rule: TypeAlias = Callable[[Arrivals], tuple[PortChanges, calendar.Entries, Events]]


def serve(shape: Shape, state: State, tie: Array, rule: Rule) -> tuple[State, Events | None]:
    """Applies the rule to each switch's arrivals by time, and then by ingress port's `tie`."""
    changes, events = PortChanges.of(shape, state.ports), None
    if serial.active():
        state, changes = _serve_in_tiles(shape, state, tie, rule, changes)
    else:
        state, changes, events = _serve_in_rows(shape, state, tie, rule, changes)
    return state._replace(ports=changes.into(shape, state.ports)), events


def _serve_in_rows(
    shape: Shape, state: State, tie: Array, rule: Rule, changes: PortChanges
) -> tuple[State, PortChanges, Events]:
    cells, rows = state.at_switches, shape.layout.rows
    words, *carried = cells if shape.presorted else in_rows(shape, cells, tie)
    arrivals = Arrivals(shape, changes, words, np.repeat(rows.first_link, rows.cell.shape[1]))
    changes, entries, events = rule(arrivals)
    present = arrivals.present
    if shape.backend == "gpu":
        # Four kernels take in these results. Each works out its own from the chunks and the queues
        # that they found, since XLA would store all that they have in common, and read it back.
        summed, peaked, booked, hashed = map(rule, islice(arrivals.repeated(), 4))
        changes, events = summed[0]._replace(peak_ps=peaked[0].peak_ps), hashed[2]
        entries, present = booked[1], booked[2].happened
    return calendar.book(shape, state, present, entries, *carried, at_once=True), changes, events


def _serve_in_tiles(
    shape: Shape, state: State, tie: Array, rule: Rule, changes: PortChanges
) -> tuple[State, PortChanges]:
    """Each tile's events go into the digest at once."""
    cells, tick = state.at_switches, state.tick
    line, count = in_one_line(shape, cells.words, tie, _TILE)

    def tile(number: Array, so_far: tuple[State, PortChanges]) -> tuple[State, PortChanges]:
        (state, changes), cell = so_far, serial.window(line, number * _TILE, _TILE)
        there = jnp.arange(_TILE, dtype=jnp.int32) < count - number * _TILE
        words, *carried = jax.tree.map(lambda x: take(x, cell), cells)
        words = pin(jnp.where(there, words, shape.chunk_word.empty))
        first_link = take(shape.layout.owners.first_link, cell)
        changes, entries, events = rule(Arrivals(shape, changes, words, first_link))
        # The empty end of the line adds nothing, which is quicker than to skip it.
        value, *carried = jax.tree.map(lambda x: jnp.where(there, x, 0), (entries.value, *carried))
        state = calendar.book(shape, state, True, entries._replace(value=value), *carried)
        return state.digested(shape, [events], tick), changes

    return serial.count_to(quotient(count + _TILE - 1, _TILE), tile, (state, changes))


def in_rows(shape: Shape, cells: Cells, tie: Array) -> Cells:
    """Each row's arrivals in turn, sorted by the port that they want and then by their time.

    Their words are `with_tie`, and their ports count from the row's first link.
    """
    rows, word = shape.layout.rows, shape.chunk_word
    own: Cells = jax.tree.map(lambda x: take(x, np.maximum(rows.cell, 0)), cells)
    present = own.words < np.where(rows.cell < 0, 0, word.empty).astype(word.dtype)
    renumbered = own.words + (rows.ports_before.astype(word.dtype) << word.shifts.port)
    words, tie = jnp.where(present, renumbered, word.empty), take(tie, rows.ingress)
    arrays, tree = jax.tree.flatten(own._replace(words=word.with_tie(words, tie)))
    if shape.backend == "gpu" or rows.cell.shape[1] > MOST_PAIRWISE:
        return Cells(*jax.tree.unflatten(tree, map(jnp.ravel, lax.sort(arrays, is_stable=False))))
    row, i = np.indices(rows.cell.shape, np.int32)
    keys = word.sort_key(words, jnp.where(present, tie, 0)) + jnp.where(present, 0, i)
    places = row * i.shape[1] + ranks(keys)
    placed = (set_at(jnp.zeros(x.size, x.dtype), places, x) for x in arrays)
    return Cells(*jax.tree.unflatten(tree, placed))

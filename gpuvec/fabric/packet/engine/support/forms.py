"""The two forms in which a tick's arrivals at switches are sorted and served. They agree exactly.

`step` serves every slot at once, in rows of one length, which suits a GPU. Most slots are empty, so
a CPU's sprint lines up only the chunks that are there, and serves them a tile at a time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Cells, Events, State
from gpuvec.fabric.packet.engine.support import calendar
from gpuvec.fabric.packet.engine.support.layout import Bank
from gpuvec.fabric.packet.engine.support.queues import Arrivals, PortChanges
from gpuvec.fabric.packet.engine.support.ranking import MOST_PAIRWISE, SHORT_SUM, ranks
from gpuvec.runtime import serial
from gpuvec.runtime.arrays import joined, pin, quotient, set_at, take
from gpuvec.runtime.words import Word

_TILE = 32  # chunks

Rule: TypeAlias = Callable[[Arrivals], tuple[PortChanges, calendar.Entries, Events]]


def serve(shape: Shape, state: State, tie: Array, rule: Rule) -> tuple[State, Events | None]:
    """Applies the rule to each switch's arrivals by time, and then by ingress port's `tie`."""
    changes, events = PortChanges.of(shape, state.ports), None
    if serial.active():
        state, changes = _serve_in_tiles(shape, state, tie, rule, changes)
    else:
        words, *carried = _in_rows(shape, state.at_switches, tie)
        arrivals = Arrivals(shape, changes, words, shape.layout.places.first_link)
        changes, entries, events = rule(arrivals)
        state = calendar.book(shape, state, events.happened, entries, *carried)
    return state._replace(ports=changes.into(shape, state.ports)), events


def _serve_in_tiles(
    shape: Shape, state: State, tie: Array, rule: Rule, changes: PortChanges
) -> tuple[State, PortChanges]:
    """Each tile's events go into the digest at once."""
    cells, tick = state.at_switches, state.tick
    line, count = _in_one_line(shape, cells.words, tie)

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


class _Key(NamedTuple):
    switch: Any
    offset_ns: Any
    tie: Any


def _in_one_line(shape: Shape, words: Array, tie: Array) -> tuple[Array, Array]:
    """The cells that hold chunks, in the order of service, and how many they are.

    Keys rise from switch to switch. So a chunk's place is the number of lesser keys in a stretch
    of cells that covers its switch, and of the chunks before that stretch.
    """
    layout, word, bits = shape.layout, shape.chunk_word, serial.BITS
    key_word = Word(_Key(layout.owners.number[-1] + 2, shape.tick_ns, shape.graph.most_ports))
    last, (begins, length) = np.iinfo(key_word.dtype).max, layout.stretches(bits)

    def keys_of(bank: Bank) -> Array:
        own = words[bank.cells].reshape(-1, bank.width)
        switch = layout.owners.number[bank.first_cell] + jnp.arange(len(own), dtype=jnp.int32)
        key = _Key(switch[:, None], word.unpack(own).offset_ns, _ties(shape, bank, tie))
        return jnp.where(own < word.empty, key_word.pack(key), last)

    keys = pin(joined([*map(keys_of, layout.banks), jnp.full(length, last, key_word.dtype)]))
    held = serial.as_bits(words < word.empty)

    def place_all(number: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
        (line, earlier), own = so_far, serial.read(held, number)
        count = serial.read(earlier, number) + lax.population_count(own).astype(jnp.int32)
        earlier, begin = serial.write(earlier, number + 1, count), serial.read(begins, number)
        first = number * bits

        def count_lesser(part: Array, places: Array) -> Array:
            others = serial.window(keys, begin * bits + part * SHORT_SUM, SHORT_SUM)
            lesser = others[:, None] < serial.window(keys, first, bits)
            return places + lesser.sum(axis=0, dtype=jnp.int32)

        places = jnp.full(bits, serial.read(earlier, begin))
        places = serial.count_to(jnp.where(own > 0, length // SHORT_SUM, 0), count_lesser, places)

        def place(bit: Array, line: Array) -> Array:
            return serial.write(line, serial.peek(places, bit), first + bit)

        return serial.for_bits(own, 0, place, line), earlier

    none = jnp.zeros(len(words) + _TILE, jnp.int32), jnp.zeros(len(held) + 1, jnp.int32)
    line, earlier = serial.count_to(len(held), place_all, none)
    return line, earlier[-1]


def _ties(shape: Shape, bank: Bank, tie: Array) -> Array:
    return take(tie, shape.layout.ingress_ports(bank))


def _in_rows(shape: Shape, cells: Cells, tie: Array) -> Cells:
    """[place] Each switch's arrivals, sorted by the port that they want and then by their turn."""
    layout, word = shape.layout, shape.chunk_word
    arrivals, turns = zip(*(_ranked(shape, bank, cells, tie) for bank in layout.banks), strict=True)
    in_line = jax.tree.map(lambda *parts: joined(parts), *arrivals)
    rows, firsts, first_link = layout.places
    places = joined([rank * rows + first for rank, first in zip(turns, firsts, strict=True)])
    vacant = Cells.filled(shape, first_link.shape, jnp.asarray(word.empty, word.dtype))
    return jax.tree.map(lambda old, new: set_at(old, places, new), vacant, in_line)  # type: ignore[no-any-return]


def _ranked(shape: Shape, bank: Bank, cells: Cells, tie: Array) -> tuple[Cells, Array]:
    """[switch, i] A bank's arrivals, and the rank of each. Empty slots have the last ranks."""
    word = shape.chunk_word
    own: Cells = jax.tree.map(lambda x: pin(x[bank.cells].reshape(-1, bank.width)), cells)
    words, keys = own.words, word.sort_key(own.words, _ties(shape, bank, tie))
    place = lax.broadcasted_iota(jnp.int32, words.shape, 1)
    if bank.width > MOST_PAIRWISE:
        arrays, tree = jax.tree.flatten(own)
        return jax.tree.unflatten(tree, lax.sort([keys, *arrays], is_stable=False)[1:]), place
    last = word.empty >> word.shifts.offset_ns << word.tie_bits
    return own, ranks(jnp.where(words < word.empty, keys, last + place))

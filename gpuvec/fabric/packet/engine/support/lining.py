"""Lines up a tick's arrivals at switches in the order of service, within a sprint.

Keys rise from switch to switch. So a chunk's place is the number of lesser keys in a stretch that
covers its switch, and of the chunks before that stretch.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.support.layout import Bank
from gpuvec.fabric.packet.engine.support.ranking import SHORT_SUM
from gpuvec.runtime import serial
from gpuvec.runtime.arrays import pin, quotient, take
from gpuvec.runtime.words import Word

_RUN = serial.BITS  # keys that get their places together
_NARROW = 64  # cells of a switch, up to which it is quicker to compare the empty ones too


class _Key(NamedTuple):
    switch: Any
    offset_ns: Any
    tie: Any


def in_one_line(shape: Shape, words: Array, tie: Array, spare: int) -> tuple[Array, Array]:
    """The cells that hold chunks, and how many they are. At least `spare` entries follow them."""
    line = jnp.zeros(len(words) + max(spare, _RUN), jnp.int32)
    order = _by_cells if shape.layout.widest <= _NARROW else _by_chunks
    return order(
        shape, _keys(shape, words, tie), serial.as_bits(words < shape.chunk_word.empty), line
    )


def _keys(shape: Shape, words: Array, tie: Array) -> Array:
    """[cell] An empty cell has the highest, and so have those that a last run reaches beyond."""
    layout, word = shape.layout, shape.chunk_word
    key_word = Word(_Key(layout.owners.number[-1] + 2, shape.tick_ns, shape.graph.most_ports))
    last = np.iinfo(key_word.dtype).max

    def of_bank(bank: Bank) -> Array:
        own = words[bank.cells].reshape(-1, bank.width)
        switch = layout.owners.number[bank.first_cell] + jnp.arange(len(own), dtype=jnp.int32)
        ties = take(tie, layout.ingress_ports(bank))
        key = key_word.pack(_Key(switch[:, None], word.unpack(own).offset_ns, ties))
        return pin(pin(jnp.where(own < word.empty, key, last)).ravel())

    beyond = np.full(-len(words) % _RUN, last, key_word.dtype)
    return pin(jnp.concatenate([*map(of_bank, layout.banks), beyond]))


def _places(keys: Array, first: Array, begin: Array, length: Array, before: Array) -> Array:
    """Of the run of keys from `first`, in a stretch of that length with `before` chunks before."""

    def count_lesser(part: Array, places: Array) -> Array:
        others = serial.window(keys, begin + part * SHORT_SUM, SHORT_SUM)
        lesser = others[:, None] < serial.window(keys, first, _RUN)
        return places + lesser.sum(axis=0, dtype=jnp.int32)

    parts = quotient(length + (SHORT_SUM - 1), SHORT_SUM)
    return serial.count_to(parts, count_lesser, jnp.full(_RUN, before))


def _by_cells(shape: Shape, keys: Array, held: Array, line: Array) -> tuple[Array, Array]:
    begins, ends = shape.layout.stretches(_RUN)

    def place_all(run: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
        (line, earlier), own = so_far, serial.read(held, run)
        count = serial.read(earlier, run) + lax.population_count(own).astype(jnp.int32)
        earlier, begin = serial.write(earlier, run + 1, count), serial.read(begins, run)
        length = jnp.where(own > 0, serial.peek((ends - begins) * _RUN, run), 0)
        places = _places(keys, run * _RUN, begin * _RUN, length, serial.read(earlier, begin))

        def place(bit: Array, line: Array) -> Array:
            return serial.write(line, serial.peek(places, bit), run * _RUN + bit)

        return serial.for_bits(own, 0, place, line), earlier

    earlier = jnp.zeros(len(held) + 1, jnp.int32)  # [run] the chunks before it
    line, earlier = serial.count_to(len(held), place_all, (line, earlier))
    return line, earlier[-1]


def _by_chunks(shape: Shape, keys: Array, held: Array, line: Array) -> tuple[Array, Array]:
    """First lists the cells that hold chunks, so that only those are compared."""
    begins, ends = shape.layout.stretches(_RUN)

    def add_cell(cell: Array, so_far: tuple[Array, ...]) -> tuple[Array, ...]:
        count, cells, listed = so_far
        listed = serial.write(listed, count, serial.peek(keys, cell))
        return count + 1, serial.write(cells, count, cell), listed

    def add_run(run: Array, so_far: tuple[Array, ...]) -> tuple[Array, ...]:
        earlier, *lists = so_far
        own = serial.for_bits(serial.read(held, run), run * _RUN, add_cell, tuple(lists))
        return serial.write(earlier, run + 1, own[0]), *own

    last = jnp.full(len(line), np.iinfo(keys.dtype).max, keys.dtype)
    none: tuple[Array, ...] = jnp.zeros(len(held) + 1, jnp.int32), jnp.int32(0), line, last
    earlier, count, cells, listed = serial.count_to(len(held), add_run, none)

    def bound(runs: Any, chunk: Array) -> Array:
        return serial.read(earlier, serial.peek(runs, quotient(serial.peek(cells, chunk), _RUN)))

    def place_all(run: Array, line: Array) -> Array:
        first = run * _RUN
        begin, end = bound(begins, first), bound(ends, jnp.minimum(first + _RUN, count) - 1)
        places = _places(listed, first, begin, end - begin, begin)
        own = serial.entries((places, serial.window(cells, first, _RUN)), (_RUN,))
        return serial.for_all(_RUN, lambda i, line: serial.write(line, *own(i)), line)

    return serial.count_to(quotient(count + (_RUN - 1), _RUN), place_all, line), count

"""The two forms in which a tick's arrivals at switches are sorted and served. They agree exactly.

A GPU serves every slot of one seed at once, in rows of one length. A CPU serves only the chunks
that are there: those of a whole block in one list, a tile at a time. Most slots are empty, so a
loop whose length follows the traffic suits it, but on a GPU each pass is a round trip to the host.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Cells, Events, Order, State
from gpuvec.fabric.packet.engine.support import calendar
from gpuvec.fabric.packet.engine.support.layout import Bank
from gpuvec.fabric.packet.engine.support.queues import Arrivals, PortChanges
from gpuvec.fabric.packet.engine.support.ranking import MOST_PAIRWISE, ranks
from gpuvec.runtime.arrays import add_at, joined, pin, quotient, set_at, take

_TILE = 1024  # chunks; its arrays stay in a core's first cache
_TERMS = 4  # of each half of a digest, so that an addition need not wait for the last

# What switches do with a list. It is given tables, of which `now` and `row` are read here too.
Rule: TypeAlias = Callable[[Any, Arrivals], tuple[PortChanges, calendar.Entries, Events]]


def no_arrivals(shape: Shape) -> tuple[Cells, Order | None, Cells]:
    """A state's `at_switches`, `order` and `at_hosts` before the first tick."""
    word, layout = shape.chunk_word, shape.layout
    places = layout.switch_cells if shape.pfc else len(layout.places.first_link)

    def vacant(*size: int) -> Cells:
        return Cells.filled(shape, size, jnp.asarray(word.empty, word.dtype))

    in_tiles = shape.backend == "cpu" and not shape.pfc
    order = Order(jnp.full(places, -1, jnp.int32), jnp.int32(0)) if in_tiles else None
    return vacant(places), order, vacant(shape.layout.received_slots, shape.graph.hosts)


def line_up(shape: Shape, state: State, cells: Cells, tie: Array) -> State:
    """Sorts each switch's arrivals by port and time, and then by their ingress port's `tie`."""
    layout = shape.layout
    arrivals, turns = zip(*(_ranked(shape, bank, cells, tie) for bank in layout.banks), strict=True)
    in_line = jax.tree.map(lambda *parts: joined(parts), *arrivals)
    if shape.backend == "gpu":
        rows, firsts, _ = layout.places
        places = joined([rank * rows + first for rank, first in zip(turns, firsts, strict=True)])
        placed = jax.tree.map(lambda old, new: set_at(old, places, new), state.at_switches, in_line)
        return state._replace(at_switches=placed)
    present = [x.words < shape.chunk_word.empty for x in arrivals]
    counts = joined([x.sum(axis=1, dtype=jnp.int32) for x in present])
    sums = pin(jnp.cumsum(counts, dtype=jnp.int32))
    ends = np.cumsum([len(bank.nodes) for bank in layout.banks])
    earlier = jnp.split(pin(sums - counts)[:, None], ends[:-1])
    order = [jnp.where(p, r + e, -1) for p, r, e in zip(present, turns, earlier, strict=True)]
    return state._replace(at_switches=in_line, order=Order(joined(order), sums[-1]))


def _ranked(shape: Shape, bank: Bank, cells: Cells, tie: Array) -> tuple[Cells, Array]:
    """[switch, i] A bank's arrivals, and the rank of each. Empty slots have the last ranks."""
    word = shape.chunk_word
    own: Cells = jax.tree.map(lambda x: pin(x[bank.cells].reshape(-1, bank.width)), cells)
    words = own.words
    tied = words | take(tie, shape.layout.ingress_ports(bank)).astype(word.dtype) << word.shifts.tie
    place = lax.broadcasted_iota(jnp.int32, words.shape, 1)
    if bank.width > MOST_PAIRWISE:
        arrays, tree = jax.tree.flatten(own._replace(words=tied))
        tied, *rest = lax.sort(arrays, is_stable=False)
        return jax.tree.unflatten(tree, [jnp.minimum(tied, word.empty), *rest]), place
    keys, last = (tied >> word.shifts.tie).astype(jnp.int32), word.empty >> word.shifts.tie
    return own, ranks(jnp.where(words < word.empty, keys, last + place))


def serve(shape: Shape, state: State, rule: Rule, tables: Any) -> tuple[State, Events]:
    """Applies the rule to the arrivals that are lined up, and books their next steps."""
    changes, (words, *carried) = PortChanges.of(shape, state.ports), state.at_switches
    if shape.backend == "gpu":
        first_link = shape.layout.places.first_link
        changes, entries, events = rule(tables, Arrivals(shape, changes, words, first_link, None))
        state = calendar.book(shape, state, events.happened, entries, *carried)
    else:
        changes, flat, terms, events = _serve_in_tiles(shape, rule, tables, changes, state)
        events = events._replace(hash_sums=terms.reshape(2, -1).sum(axis=1, dtype=jnp.uint32))
        state = state._replace(calendar=jax.tree.map(lambda x: x.reshape(shape.depth, -1), flat))
    return state._replace(ports=changes.into(shape, state.ports)), events


class _Served(NamedTuple):
    changes: PortChanges
    calendar: Cells  # flat
    hash_terms: Array  # [half * term]
    events: Events  # [place]


def _serve_in_tiles(
    shape: Shape, rule: Rule, tables: Any, changes: PortChanges, state: State
) -> _Served:
    """For one seed. Under `vmap` it serves all of them in one list."""
    numbers = jnp.zeros(state.at_switches.words.shape, jnp.int32)
    blank = Events(numbers > 0, numbers, numbers, numbers, numbers, numbers.astype(shape.clock))
    flat = jax.tree.map(jnp.ravel, state.calendar)
    start = _Served(changes, flat, jnp.zeros(2 * _TERMS, jnp.uint32), blank)

    @custom_vmap
    def one_seed(tables: Any, *own: Any) -> Any:
        served = _serve_block(shape, rule, tables, *jax.tree.map(lambda x: x[None], own))
        return jax.tree.map(lambda x: x[0], served)

    @one_seed.def_vmap
    def block(seeds: int, batched: Any, tables: Any, *own: Any) -> Any:
        def for_each(has_seeds: bool, x: Array) -> Array:
            return x if has_seeds else jnp.broadcast_to(x, (seeds, *x.shape))

        served = _serve_block(shape, rule, tables, *jax.tree.map(for_each, tuple(batched[1:]), own))
        return served, jax.tree.map(lambda _: True, served)

    served: _Served = one_seed(tables, start, state.at_switches, state.order)
    return served


def _serve_block(
    shape: Shape, rule: Rule, tables: Any, start: _Served, cells: Cells, order: Order
) -> Any:
    """All but `tables` have an axis of seeds."""
    words, (turn, counts) = cells.words, order
    places, width = words.shape[1], min(_TILE, words.size)
    ends = pin(jnp.cumsum(counts, dtype=jnp.int32))
    spare = words.size + width  # where all empty slots go, which is quicker than skipping them
    position = jnp.where(turn < 0, spare, turn + (ends - counts)[:, None])
    source = jnp.arange(words.size, dtype=jnp.int32).reshape(words.shape)
    line = set_at(jnp.zeros(spare + 1, jnp.int32), position, source)
    within = jnp.arange(width, dtype=jnp.int32)

    def tile(number: Array, so_far: _Served) -> _Served:
        source = pin(lax.dynamic_slice_in_dim(line, number * width, width))
        there, owner = number * width + within < ends[-1], pin(quotient(source, places))
        first_link = take(shape.layout.places.first_link, source - owner * places)
        chunks = pin(jnp.where(there, take(words, source), shape.chunk_word.empty))
        arrivals = Arrivals(shape, so_far.changes, chunks, first_link, owner)
        changes, entries, events = rule(tables, arrivals)

        terms = so_far.hash_terms
        for half, hashes in enumerate(events.hashes(arrivals.own(tables.now))):
            terms = add_at(terms, arrivals.find(terms, half * _TERMS + within % _TERMS), hashes)
        cell = calendar.cells(shape, arrivals.own(tables.row), entries)
        cell = arrivals.find(so_far.calendar.words, cell)
        values = Cells(entries.value, *jax.tree.map(lambda x: take(x, source), cells[1:]))
        return _Served(
            changes=changes,
            calendar=jax.tree.map(lambda a, b: add_at(a, cell, b, there), so_far.calendar, values),
            hash_terms=terms,
            events=jax.tree.map(lambda a, b: set_at(a, source, b, there), so_far.events, events),
        )

    return lax.fori_loop(np.int32(0), quotient(ends[-1] + (width - 1), width), tile, start)

"""Serves only the chunks that are there: those of a whole block in one list, a strip at a time.

Most slots of most ticks are empty. A loop whose length follows the traffic suits a CPU, but on a
GPU each pass would be a round trip to the host.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from gpuvec.fabric.packet.engine import queues
from gpuvec.fabric.packet.engine.chunks import Packing
from gpuvec.fabric.packet.engine.service import Seats, Tables, Tally, serve
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Events, Turns
from gpuvec.fabric.packet.engine.wiring import Places, wire_up
from gpuvec.runtime.arrays import add_at, pin, quotient, set_at, take

_STRIP = 1024  # chunks; its arrays stay in a core's first cache
_TERMS = 4  # of each half of a digest, so that an addition need not wait for the last


class Changed(NamedTuple):
    tally: Tally
    calendar: Array  # flat
    digest: Array  # [half * term], of these events alone
    events: Events  # [place]


def serve_in_strips(
    shape: Shape, tables: Tables, tally: Tally, calendar: Array, words: Array, turns: Turns
) -> Changed:
    """For one seed, whose chunks `words[place]` are served in the order of their `turns`."""
    numbers = jnp.zeros(words.shape, jnp.int32)
    blank = Events(numbers > 0, numbers, numbers, numbers, numbers, numbers.astype(shape.clock))
    start = Changed(tally, calendar, jnp.zeros(2 * _TERMS, jnp.uint32), blank)

    @custom_vmap
    def one_seed(tables: Tables, *own: Any) -> Any:
        changed = _serve_block(shape, tables, *jax.tree.map(lambda x: x[None], own))
        return jax.tree.map(lambda x: x[0], changed)

    @one_seed.def_vmap
    def block(seeds: int, batched: Any, tables: Tables, *own: Any) -> Any:
        def for_each(has_seeds: bool, x: Array) -> Array:
            return x if has_seeds else jnp.broadcast_to(x, (seeds, *x.shape))

        changed = _serve_block(shape, tables, *jax.tree.map(for_each, tuple(batched[1:]), own))
        return changed, jax.tree.map(lambda _: True, changed)

    changed: Changed = one_seed(tables, start, words, turns)
    return changed._replace(digest=changed.digest.reshape(2, -1).sum(axis=1, dtype=jnp.uint32))


def _serve_block(shape: Shape, tables: Tables, start: Changed, words: Array, turns: Turns) -> Any:
    """All but `tables` have an axis of seeds."""
    places, width = words.shape[1], min(_STRIP, words.size)
    turn, counts = turns
    ends = pin(jnp.cumsum(counts, dtype=jnp.int32))
    spare = words.size + width  # where all empty slots go, which is quicker than skipping them
    position = jnp.where(turn < 0, spare, turn + (ends - counts)[:, None])
    source = jnp.arange(words.size, dtype=jnp.int32).reshape(words.shape)
    line = set_at(jnp.zeros(spare + 1, jnp.int32), position, source)
    within = jnp.arange(width, dtype=jnp.int32)

    def strip(number: Array, so_far: Changed) -> Changed:
        source = pin(lax.dynamic_slice_in_dim(line, number * width, width))
        there = number * width + within < ends[-1]
        seats = Seats(seat := pin(quotient(source, places)))
        about = Places(*(take(x, source - seat * places) for x in wire_up(shape).places))
        chunks = pin(jnp.where(there, take(words, source), Packing(shape).empty))

        def run_queues(offer: queues.Offer) -> tuple[Array, Array]:
            """Links that all differ keep the empty end of a strip from being one long queue."""
            link = jnp.where(there, offer.link, -2 - within)
            return queues.by_passes(shape, offer._replace(link=link))

        tally, cell, value, events = serve(
            shape, tables, so_far.tally, seats, about, chunks, run_queues
        )
        digest = so_far.digest
        for half, terms in enumerate(events.hashes(seats.own(tables.now))):
            digest = add_at(digest, seats.find(digest, half * _TERMS + within % _TERMS), terms)
        return Changed(
            tally=tally,
            calendar=add_at(so_far.calendar, seats.find(so_far.calendar, cell), value, there),
            digest=digest,
            events=jax.tree.map(lambda a, b: set_at(a, source, b, there), so_far.events, events),
        )

    return lax.fori_loop(np.int32(0), quotient(ends[-1] + (width - 1), width), strip, start)

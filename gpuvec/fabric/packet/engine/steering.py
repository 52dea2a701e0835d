"""Switches that pick each climbing chunk's port themselves, by their own queues."""

from functools import lru_cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.fabric.model.network import Graph
from gpuvec.fabric.model.purposes import PORT
from gpuvec.fabric.packet.engine import links, routes, switches
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Cells, State
from gpuvec.fabric.packet.engine.support.layout import Layout
from gpuvec.fabric.packet.engine.support.ranking import ranks
from gpuvec.runtime.arrays import bits, quotient, remainder, set_at, take

_PORT_BITS = 10
_DEAD = 2**61


class _Tier(NamedTuple):
    """Its switches, with what comes to them from below."""

    nodes: Any  # [switch, 1]
    ups: Any  # [switch, choice] links
    prefixes: Any  # [switch, choice]
    first_up: Any  # [switch, 1] port
    cells: Any  # [switch, i] in a row of the calendar, and then -1
    ports: Any  # [switch, i] by which each is filled


@lru_cache(maxsize=16)
def _tier(graph: Graph, layout: Layout, tier: int) -> _Tier:
    ascents, fanout = graph.ascents[tier], graph.fanouts[tier]
    ups, prefixes = ascents.reshape(-1, fanout), np.indices(ascents.shape)[1].reshape(-1, fanout)
    nodes = graph.links.src[ups[:, :1]]
    first_link = graph.first_link[nodes]
    first_up = ups[:, :1] - first_link
    first, end = (layout.far_ends.first_cell[graph.links.back[x]] for x in (first_link, ups[:, :1]))
    cells = first + np.arange((end - first).max())
    cells = np.where(cells < end, cells, -1)
    tables = nodes, ups, prefixes, first_up, cells, layout.ports[cells] - first_link
    return _Tier(*(np.asarray(x, np.int32) for x in (*tables[:-1], tables[-1] * (cells >= 0))))


def steer(shape: Shape, params: Params, state: State, arrivals: Cells) -> Cells:
    """This tick's arrivals, with the port of each that climbs."""
    for tier in range(1, shape.graph.tiers) if shape.in_switches else ():
        own = _tier(shape.graph, shape.layout, tier)
        arrivals = arrivals._replace(words=_steer(shape, params, state, arrivals.words, tier, own))
    return arrivals


def _steer(
    shape: Shape, params: Params, state: State, words: Array, tier: int, own: _Tier
) -> Array:
    graph, word, (count, width) = shape.graph, shape.chunk_word, own.cells.shape
    there = take(words, np.maximum(own.cells, 0))
    chunks, place = word.unpack(there), np.arange(width, dtype=np.int32)
    climbs = (own.cells >= 0) & (there < word.empty) & (chunks.port >= own.first_up)
    when = chunks.offset_ns * graph.most_ports + take(switches.ties(shape, state), own.ports)
    rank = ranks(jnp.where(climbs, when, shape.tick_ns * graph.most_ports + place))
    turn = rank * count + np.arange(count, dtype=np.int32)[:, None]
    fanout, tables = graph.fanouts[tier], routes.RouteTables.of(params, state)
    lane, now = jnp.where(climbs, chunks.lane, 0), bits(state.tick * shape.tick_ns)
    which = jnp.asarray(own.ups[:, :1]), chunks.offset_ns, take(state.lanes.flow, lane)
    first = (links.chunk_draw(state.seed, now, PORT, *which) * fanout >> 32).astype(jnp.int32)
    in_turn = (set_at(jnp.zeros((width, count), jnp.int32), turn, x) for x in (lane, first))
    targets, choices = state.lanes.look_up(params.flows.dst), np.arange(fanout, dtype=np.int32)

    def choose(lengths: Array, chunk: tuple[Array, ...]) -> tuple[Array, Array]:
        """Of the shortest queues, the next from the one that the chunk has drawn."""
        lane, first = (x[:, None] for x in chunk)
        ends = routes.Ends(quotient(lane, shape.lanes), take(targets, lane))
        live = routes.leads_on(graph, tables, ends, tier, jnp.asarray(own.prefixes))
        after = jnp.where(choices < first, choices + fanout, choices) - first
        keys = (lengths << _PORT_BITS | after.astype(jnp.int64)) + jnp.where(live, 0, _DEAD)
        least = keys.min(axis=1)
        return lengths + (keys == least[:, None]).astype(jnp.int64), least & 2**_PORT_BITS - 1

    lengths = take(_lengths(shape, params, state), own.ups)
    after = take(lax.scan(choose, lengths, tuple(in_turn), unroll=shape.unroll)[1], turn)
    port = own.first_up + remainder(first + after.astype(jnp.int32), fanout)
    return set_at(words, jnp.asarray(own.cells), word.pack(chunks._replace(port=port)), climbs)


def _lengths(shape: Shape, params: Params, state: State) -> Array:
    """[link] Its queue at this boundary, in full chunks."""
    size = jnp.asarray(params.chunk + params.header, jnp.int64)
    if state.queues is not None:
        return lax.div(state.queues.waiting, size)
    wire = links.wire_ps(shape, size, links.links_now(params, state).byte_cost)
    return lax.div(state.ports.free_ps, wire).astype(jnp.int64)

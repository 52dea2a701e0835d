"""What a trace reads from a tick's events: the links that flows come to, and what faults lose.

A flow can come to only a few links, so it has a flag for each place on its routes: a tier, a
prefix of a route there, and a direction.
"""

from collections.abc import Iterable, Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.fabric.model.network import Graph, Ints
from gpuvec.fabric.model.purposes import LOSS
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.engine import links
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Events, State
from gpuvec.fabric.packet.engine.support.rings import Arriving
from gpuvec.fabric.results.link_flows import Crossed, grouped
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.arrays import bits, quotient, remainder, take

MOST_FLAGS = 2**28  # of a byte each. Beyond that, every 2nd, 3rd, 4th... flow is followed
_AT_A_LINK = (Kind.SEND, Kind.FORWARD, Kind.MARK, Kind.TRIM, Kind.DROP)


def _places(graph: Graph) -> list[tuple[int, int]]:
    """The tier and prefix of each pair of places, of which the first is the way up."""
    return [(tier, x) for tier, own in enumerate(graph.ascents) for x in range(own.shape[1])]


def _place_of_links(graph: Graph) -> Ints:
    places, first = np.empty(graph.link_count, np.int64), 0
    for ascents in graph.ascents:
        places[ascents] = 2 * (first + np.arange(ascents.shape[1]))
        places[graph.links.back[ascents]] = places[ascents] + 1
        first += ascents.shape[1]
    return places


def _stride(shape: Shape) -> int:
    return -(-shape.flows * 2 * len(_places(shape.graph)) // MOST_FLAGS)


def no_flags(shape: Shape) -> Array:
    """[flow that is followed, place]"""
    return jnp.zeros((-(-shape.flows // _stride(shape)), 2 * len(_places(shape.graph))), bool)


def _flattened(log: Iterable[Events]) -> Events:
    """Those that may be of a chunk at a link, as one list."""
    own = [
        [jnp.ravel(x) for x in jnp.broadcast_arrays(*map(jnp.asarray, events[:5]))]
        for events in log
        if not isinstance(events.kind, Kind) or events.kind in _AT_A_LINK
        if not isinstance(events.link, int)
    ]
    happened, *fields = zip(*own, strict=True)
    numbers = (jnp.concatenate([x.astype(jnp.int32) for x in field]) for field in fields)
    return Events(jnp.concatenate(happened), *numbers)


def flag(shape: Shape, flags: Array, before: State, log: Iterable[Events]) -> Array:
    """Adds the links that chunks came to in the tick after `before`."""
    events, stride = _flattened(log), _stride(shape)
    came = events.happened & jnp.isin(events.kind, np.array(_AT_A_LINK, np.int32))
    parts = [(came, events.flow, jnp.asarray(events.link))]
    if shape.pfc:  # where a chunk has no event until it leaves, which it may never do
        chunks, present, link, _ = Arriving.of(shape, before.at_switches)
        parts.append((present, take(before.lanes.flow, jnp.where(present, chunks.lane, 0)), link))
    places = _place_of_links(shape.graph).astype(np.int32)
    for came, flow, link in parts:
        row = jnp.where(came & (remainder(flow, stride) == 0), quotient(flow, stride), len(flags))
        flags = flags.at[row, take(places, jnp.where(came, link, 0))].set(True, mode="drop")
    return flags


def lost(shape: Shape, params: Params, before: State, log: Iterable[Events]) -> Array:
    """[link] The drops that faults caused in the tick after `before`, found by the same draws."""
    counts, loss = (
        jnp.zeros(shape.graph.link_count, jnp.int64),
        links.links_now(params, before).loss,
    )
    if loss is None:
        return counts
    events = _flattened(log)
    dropped = events.happened & (events.kind == int(Kind.DROP))
    link, now = jnp.where(dropped, events.link, 0), bits(before.tick * shape.tick_ns)
    offset_ns = jnp.asarray(events.offset_ns)
    drawn = links.chunk_draw(before.seed, now, LOSS, link, offset_ns, events.flow)
    by_fault = (drawn < take(loss, link)) | (link < shape.graph.hosts)  # a NIC has no buffer
    return counts.at[link].add((dropped & by_fault).astype(jnp.int64))


def crossed(scenario: Scenario, shape: Shape, flags: Ints, listed: Ints) -> Iterator[Crossed]:
    graph, tasks, stride = shape.graph, scenario.tasks, _stride(shape)
    ends = scenario.network.servers.nic(tasks.src, tasks.dst), tasks.dst
    for pair, (tier, prefix) in enumerate(_places(graph)):
        for down, hosts in enumerate(ends):
            flows = np.flatnonzero(flags[:, 2 * pair + down]) * stride
            up = graph.ascents[tier][graph.groups[tier][hosts[flows]], prefix]
            for link, own in grouped(graph.links.back[up] if down else up, flows):
                yield link, len(own) if stride == 1 else None, own[listed[own] > 0]

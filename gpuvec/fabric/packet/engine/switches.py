"""What switches do with a tick's chunks: queue, mark, trim or drop each, and send it on."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.fabric.model.network import PS_PER_NS
from gpuvec.fabric.model.purposes import LOSS, MARK, TIE
from gpuvec.fabric.packet.engine import links, routes
from gpuvec.fabric.packet.engine.params import LinkParams, Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Events, State
from gpuvec.fabric.packet.engine.support import calendar, forms
from gpuvec.fabric.packet.engine.support.packing import way_word
from gpuvec.fabric.packet.engine.support.queues import Arrivals, PortChanges, Sums
from gpuvec.fabric.packet.engine.support.ranking import ranks
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.arrays import bits, stored, take
from gpuvec.runtime.draws import draw


def ties(shape: Shape, state: State) -> Array:
    """[port] Chunks that reach a switch at one instant go in an order that each tick draws."""
    ports = jnp.arange(shape.graph.most_ports, dtype=jnp.uint32)
    return ranks(draw(state.seed, TIE, ports, bits(state.tick))[None])[0]


def forward(shape: Shape, params: Params, state: State) -> tuple[State, Events | None]:
    """Serves this tick's arrivals at the switches of all tiers."""
    if shape.pfc:
        return state, None
    rule = partial(_serve, shape, params, state, links.links_now(params, state))
    return forms.serve(shape, state, ties(shape, state), rule)


def _serve(
    shape: Shape, params: Params, state: State, link: LinkParams, arrivals: Arrivals
) -> tuple[PortChanges, calendar.Entries, Events]:
    graph, chunks, specs = shape.graph, arrivals.chunks, params.flows
    flow = take(state.lanes.flow, chunks.lane)

    def at_link(column: Any) -> Array:
        return take(column, arrivals.link)

    def spec(column: Any) -> Array:
        return take(column, jnp.maximum(flow, 0))

    def drawn(purpose: int) -> Array:
        now = bits(state.tick * shape.tick_ns)
        return links.chunk_draw(state.seed, now, purpose, arrivals.link, chunks.offset_ns, flow)

    # A chunk that no fault loses is accepted if it can leave before a full buffer would drain.
    payload = _payload(chunks.short, spec(specs.short), params.chunk)
    columns = link.byte_cost, link.capacity_ps, link.delay_ns, link.marking
    byte_cost, capacity_ps, delay_ns, marking = arrivals.at_links(columns, params.alike)
    wire = links.wire_ps(shape, payload + params.header, byte_cost)
    arrival, sound = chunks.offset_ns.astype(shape.clock) * PS_PER_NS, arrivals.present
    if link.loss is not None:
        sound &= drawn(LOSS) >= at_link(link.loss)
    latest = jnp.where(sound, arrival + capacity_ps - wire, -1)
    queued = arrivals.enqueue(arrival, wire, latest)
    fits = queued.departure_ps > queued.free_ps

    kind = jnp.where(fits, np.int32(Kind.FORWARD), np.int32(Kind.DROP))
    if marking is not None:
        waits_ps, stretch = queued.free_ps - arrival, params.marking_stretch
        marks = fits & links.marks(waits_ps, drawn(MARK), stretch, *marking)
        chunks = chunks._replace(marked=chunks.marked | marks.astype(jnp.int32))
        kind = jnp.where(marks, np.int32(Kind.MARK), kind)

    far_end_ns = links.far_end_ns(queued.departure_ps, delay_ns)
    way = way_word(graph).unpack(spec(specs.way))
    port = routes.next_port(graph, arrivals.far_end, way, chunks.route, range(2, graph.tiers))
    onward = chunks._replace(port=port, offset_ns=far_end_ns)
    notice_ns, trimmed, dropped = spec(specs.retry_ns), None, ~fits
    if shape.trims:  # the header goes on to the target, which answers it
        rest_ns, trimmed, dropped = at_link(params.trim_ns), sound & ~fits, ~sound
        header_ns = rest_ns + spec(specs.path_ns) * (1 + (rest_ns < 0).astype(jnp.int32))
        notice_ns = jnp.where(trimmed, header_ns, notice_ns)
        kind = jnp.where(trimmed, np.int32(Kind.TRIM), kind)
    entries = calendar.unless(
        ~fits,
        calendar.chunk_entries(shape, queued.column, onward),
        calendar.drop_entries(
            shape, chunks.lane, chunks.offset_ns + notice_ns, chunks.short, trimmed
        ),
    )

    speed = None if link.speed is None else at_link(link.speed)
    backlog = links.at_full_speed(jnp.where(fits, queued.departure_ps - arrival, 0), speed)
    sums = Sums(
        work_ps=jnp.where(fits, wire, 0),
        dropped=dropped & arrivals.present,
        accepted=fits,
        trimmed=trimmed,
        idle_ps=jnp.where(fits, jnp.maximum(arrival - queued.free_ps, 0), 0),
    )
    changes = arrivals.with_changes(backlog, sums)
    transit_ns = far_end_ns - chunks.offset_ns.astype(shape.clock)
    value = jnp.where(fits, transit_ns, payload.astype(shape.clock))
    events = Events(arrivals.present, chunks.offset_ns, kind, flow, arrivals.link, value)
    return changes, entries, events


@stored
def _payload(is_short: Array, short: Array, full: Array) -> Array:
    return jnp.where(is_short > 0, short, full)

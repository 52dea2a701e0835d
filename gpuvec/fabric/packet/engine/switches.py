"""What switches do with a tick's chunks: queue, mark, trim or drop each, and send it on."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.fabric.model.network import PS_PER_NS
from gpuvec.fabric.model.purposes import LOSS, MARK, TIE
from gpuvec.fabric.packet.engine import links, routes
from gpuvec.fabric.packet.engine.params import LinkParams, Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Cells, Events, State
from gpuvec.fabric.packet.engine.support import calendar, forms
from gpuvec.fabric.packet.engine.support.packing import way_word
from gpuvec.fabric.packet.engine.support.queues import Arrivals, PortChanges, Sums
from gpuvec.fabric.packet.engine.support.ranking import ranks
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.arrays import bits, stored
from gpuvec.runtime.draws import draw


class _Tables(NamedTuple):
    """What chunks read. Each is flat or a scalar, after any axis of seeds."""

    links: LinkParams
    flow: Any  # [lane]
    way: Any  # [flow]
    short: Any  # [flow]
    retry_ns: Any  # [flow]
    path_ns: Any  # [flow]
    trim_ns: Any  # [link]
    marking_stretch: Any
    chunk: Any
    header: Any
    seed: Any
    now: Any  # the low bits of the tick's start, in ns
    row: Any  # of the calendar


def ties(shape: Shape, state: State) -> Array:
    """[port] Chunks that reach a switch at one instant go in an order that each tick draws."""
    ports = jnp.arange(shape.graph.most_ports, dtype=jnp.uint32)
    return ranks(draw(state.seed, TIE, ports, bits(state.tick))[None])[0]


def line_up(shape: Shape, state: State, arrivals: Cells) -> State:
    if shape.pfc:
        return state._replace(at_switches=arrivals)
    return forms.line_up(shape, state, arrivals, ties(shape, state))


def forward(shape: Shape, params: Params, state: State) -> tuple[State, Events | None]:
    """Serves the chunks that are lined up at the switches of all tiers."""
    if shape.pfc:
        return state, None
    tables = _Tables(
        links=links.links_now(params, state),
        flow=state.lanes.flow.ravel(),
        way=params.flows.way,
        short=params.flows.short,
        retry_ns=params.flows.retry_ns,
        path_ns=params.flows.path_ns if shape.trims else None,
        trim_ns=params.trim_ns,
        marking_stretch=params.marking_stretch,
        chunk=params.chunk,
        header=params.header,
        seed=state.seed,
        now=bits(state.tick * shape.tick_ns),
        row=state.row,
    )
    return forms.serve(shape, state, partial(_serve, shape), tables)


def _serve(
    shape: Shape, tables: _Tables, arrivals: Arrivals
) -> tuple[PortChanges, calendar.Entries, Events]:
    graph, chunks, link, at_link = shape.graph, arrivals.chunks, tables.links, arrivals.at_link
    flow = arrivals.look_up(tables.flow, chunks.lane)

    def spec(column: Any) -> Array:
        return arrivals.look_up(column, jnp.maximum(flow, 0))

    def drawn(purpose: int) -> Array:
        seed, now = arrivals.own(tables.seed), arrivals.own(tables.now)
        return links.chunk_draw(seed, now, purpose, arrivals.link, chunks.offset_ns, flow)

    # A chunk that no fault loses is accepted if it can leave before a full buffer would drain.
    payload = _payload(chunks.short, spec(tables.short), arrivals.own(tables.chunk))
    wire = links.wire_ps(shape, payload + arrivals.own(tables.header), at_link(link.byte_cost))
    arrival, sound = chunks.offset_ns.astype(shape.clock) * PS_PER_NS, arrivals.present
    if link.loss is not None:
        sound &= drawn(LOSS) >= at_link(link.loss)
    latest = jnp.where(sound, arrival + at_link(link.capacity_ps) - wire, -1)
    queued = arrivals.enqueue(arrival, wire, latest)
    fits = queued.departure_ps > queued.free_ps

    kind = jnp.where(fits, np.int32(Kind.FORWARD), np.int32(Kind.DROP))
    if link.marking is not None:
        thresholds = map(at_link, link.marking)
        stretch = jax.tree.map(arrivals.own, tables.marking_stretch)
        marks = fits & links.marks(queued.free_ps - arrival, drawn(MARK), stretch, *thresholds)
        chunks = chunks._replace(marked=chunks.marked | marks.astype(jnp.int32))
        kind = jnp.where(marks, np.int32(Kind.MARK), kind)

    far_end_ns = links.far_end_ns(queued.departure_ps, at_link(link.delay_ns))
    way = way_word(graph).unpack(spec(tables.way))
    port = routes.next_port(graph, arrivals.far_end, way, chunks.route, range(2, graph.tiers))
    onward = chunks._replace(port=port, offset_ns=far_end_ns, tie=None)
    notice_ns, trimmed, dropped = spec(tables.retry_ns), None, ~fits
    if shape.trims:  # the header goes on to the target, which answers it
        rest_ns, trimmed, dropped = at_link(tables.trim_ns), sound & ~fits, ~sound
        header_ns = rest_ns + spec(tables.path_ns) * (1 + (rest_ns < 0).astype(jnp.int32))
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
        jnp.where(fits, wire, 0), dropped, fits, fits & False if trimmed is None else trimmed
    )
    changes = arrivals.with_changes(queued, backlog, sums)
    transit_ns = far_end_ns - chunks.offset_ns.astype(shape.clock)
    value = jnp.where(fits, transit_ns, payload.astype(shape.clock))
    events = Events(arrivals.present, chunks.offset_ns, kind, flow, arrivals.link, value)
    return changes, entries, events


@stored
def _payload(is_short: Array, short: Array, full: Array) -> Array:
    return jnp.where(is_short > 0, short, full)

"""Switches under PFC. A pause hides when a chunk will leave, so each link has a queue to wait in.

A chunk is written into the calendar only when it begins to leave.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gpuvec.fabric.model.network import PS_PER_NS
from gpuvec.fabric.model.purposes import LOSS, MARK
from gpuvec.fabric.packet.engine import links, routes, switches
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Events, Queues, State, Trouble
from gpuvec.fabric.packet.engine.support import calendar, rings
from gpuvec.fabric.packet.engine.support.packing import Chunk, way_word
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.arrays import add_at, bits, quotient, stored, take


def forward(shape: Shape, params: Params, state: State) -> tuple[State, list[Events]]:
    """Queues this tick's arrivals, and sends on what can begin to leave within it."""
    if (before := state.queues) is None:
        return state, []
    arriving, log = rings.Arriving.of(shape, state.at_switches), []
    kept, payload = arriving.present, _payload(params, state, arriving.chunks)
    if shape.lossy:
        state, drops = _drop(shape, params, state, arriving, payload)
        kept, log = kept & ~drops.happened, [drops]
    size, ties = payload + params.header, switches.ties(shape, state)
    queues = rings.append(shape, before, state.at_switches, kept, size, ties)
    state = state.flagged(Trouble.OUT_OF_QUEUE, queues.length > shape.ring)
    state, departures = _transmit(shape, params, state, before, queues)
    return state, [*log, departures]


@stored
def _payload(params: Params, state: State, chunks: Chunk) -> Array:
    short = take(state.lanes.look_up(params.flows.short), chunks.lane)
    return jnp.where(chunks.short > 0, short, params.chunk)


def _drop(
    shape: Shape, params: Params, state: State, arriving: rings.Arriving, payload: Array
) -> tuple[State, Events]:
    """Those that come in by a port whose headroom is full, or that a fault loses."""
    queues, lanes, loss = state.queues, state.lanes, links.links_now(params, state).loss
    assert queues is not None and params.pfc is not None
    chunks, present, link, came_by = arriving
    full = queues.asking & (queues.use - queues.pooled >= params.pfc.headroom)
    lost, flow = take(full, came_by) & present, take(lanes.flow, chunks.lane)
    if loss is not None:
        now = bits(state.tick * shape.tick_ns)
        drawn = links.chunk_draw(state.seed, now, LOSS, link, chunks.offset_ns, flow)
        lost |= (drawn < take(loss, link)) & present
    notice_ns = chunks.offset_ns + take(lanes.look_up(params.flows.retry_ns), chunks.lane)
    notices = calendar.drop_entries(shape, chunks.lane, notice_ns, chunks.short)
    ports = state.ports._replace(dropped=add_at(state.ports.dropped, link, lost.astype(jnp.int64)))
    events = Events(lost, chunks.offset_ns, Kind.DROP, flow, link, payload)
    return calendar.book(shape, state, lost, notices)._replace(ports=ports), events


def _transmit(
    shape: Shape, params: Params, state: State, before: Queues, queues: Queues
) -> tuple[State, Events]:
    """Arrays are [slot, link of a switch]. `before` is as of the tick's first boundary."""
    graph, lanes, ports, heads = shape.graph, state.lanes, state.ports, rings.Heads(shape, queues)
    chunks, number, paused = heads.chunks, jnp.asarray(heads.link), links.paused(params, state)
    link, port = heads.own((links.links_now(params, state), ports))
    far_end = heads.own(jax.tree.map(lambda x: x.astype(np.int32), shape.layout.far_ends))
    slots = shape.slots.counts.astype(np.int32)

    size = _payload(params, state, chunks) + params.header
    wire = links.wire_ps(shape, size, link.byte_cost)
    ready = heads.own(jnp.where(paused | ~state.running(params), 0, queues.length))
    earliest = jnp.where(heads.own(before.length) > heads.slot, 0, chunks.offset_ns)
    earliest = jnp.where(jnp.minimum(ready, heads.own(slots)) > heads.slot, earliest, shape.tick_ns)
    free_ps, begins = heads.begin(port.free_ps, earliest.astype(shape.clock) * PS_PER_NS, wire)
    goes, offset_ns = begins < shape.tick_ps, quotient(begins, PS_PER_NS)
    crowded = (ready > heads.own(slots)) & (free_ps < shape.tick_ps)

    flow, kind = take(lanes.flow, chunks.lane), jnp.int32(Kind.FORWARD)
    if link.marking is not None:
        now, backlog = bits(state.tick * shape.tick_ns), heads.own(before.waiting)
        drawn = links.chunk_draw(state.seed, now, MARK, number, offset_ns, flow)
        marks = links.marks(backlog, drawn, params.marking_stretch, *link.marking)
        chunks = chunks._replace(marked=chunks.marked | marks.astype(jnp.int32))
        kind = jnp.where(marks, np.int32(Kind.MARK), kind)

    far_end_ns = links.far_end_ns(begins + wire, link.delay_ns)
    way = way_word(graph).unpack(take(lanes.look_up(params.flows.way), chunks.lane))
    next_port = routes.next_port(graph, far_end, way, chunks.route, range(2, graph.tiers))
    onward = chunks._replace(port=next_port, offset_ns=far_end_ns)
    column = far_end.first_cell + _rotated(port.next_slot + heads.slot, heads.own(slots))
    entries = calendar.chunk_entries(shape, column, onward)
    state = calendar.book(shape, state, goes, entries, *heads.carried)

    sent = heads.summed(goes, jnp.int32(1))
    counted = paused & state.running(params) & (state.finished < params.flow_count)
    paused_ticks = queues.paused_ticks + counted.astype(jnp.int64)
    ports = ports._replace(
        free_ps=ports.free_ps + heads.by_link(free_ps - port.free_ps),
        next_slot=_rotated(ports.next_slot + sent, slots),
        accepted=ports.accepted + sent.astype(jnp.int64),
        work_ps=ports.work_ps + heads.summed(goes, wire).astype(jnp.int64),
    )
    queues = heads.without(goes, sent, size)._replace(paused_ticks=paused_ticks)
    state = state.flagged(Trouble.OUT_OF_SLOTS, crowded)._replace(ports=ports, queues=queues)
    return state, Events(goes, offset_ns, kind, flow, number, far_end_ns - offset_ns)


def _rotated(slot: Array, slots: ArrayLike) -> Array:
    return jnp.where(slot < slots, slot, slot - slots)

"""What hosts do with chunks: send them round-robin, receive them, and learn of their fate."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.fabric.model.network import PS_PER_NS, Ints
from gpuvec.fabric.model.purposes import LOSS
from gpuvec.fabric.packet.engine import links, pacing, policies, recovery, routes, servers
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Events, Lanes, Ports, State, Trouble
from gpuvec.fabric.packet.engine.support import calendar
from gpuvec.fabric.packet.engine.support.packing import ECHO, Chunk, Echo, raised, way_word
from gpuvec.fabric.packet.engine.support.turns import Turns
from gpuvec.fabric.policies.base import TAGS, Feedback
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime import serial
from gpuvec.runtime.arrays import Change, bits, changed, fence, quotient, remainder, stored, take


def send(
    shape: Shape, params: Params, state: State, first: Array | None = None
) -> tuple[State, list[Events]]:
    """Each host sends the chunks that can begin within this tick. Arrays are [slot, host].

    With `first`, the state and the links are those of a group of hosts from that one on.
    """
    graph, lanes, specs, slots = shape.graph, state.lanes, params.flows, shape.layout.sent_slots
    by_link, count = (links.links_now(params, state), state.ports), len(lanes.flow)
    link, nic = jax.tree.map(lambda column: column[:count], by_link)
    far_ends = shape.layout.far_ends, np.arange(graph.hosts)
    far_end, host = jax.tree.map(lambda column: _of_hosts(shape, column, first, count), far_ends)
    pace, credit = paced_credits(shape, params, state)
    # This changes no result, and lets a GPU slice the ports in the kernel that finds the credits.
    credit = jnp.where(nic.free_ps[:, None] < shape.tick_ps, credit, 0)
    turns = Turns(shape, lanes.flow, state.last_served, credit)
    lane = turns.lane if lanes.lane is None else turns.of_lane(lanes.lane)

    def spec(column: Array) -> Array:
        return turns.of_lane(lanes.look_up(column))

    short = turns.round == turns.of_lane(lanes.unsent)
    payload = jnp.where(short, spec(specs.short), params.chunk)
    wire = jnp.where(turns.taken, links.wire_ps(shape, payload + params.header, link.byte_cost), 0)
    within_tick = jnp.minimum(wire, shape.tick_ps)  # so that the sum cannot overflow
    begins = nic.free_ps + jnp.cumsum(within_tick, axis=0, dtype=shape.clock) - within_tick
    goes = _in_time(shape, turns.taken, begins)

    way = way_word(graph).unpack(spec(specs.way))
    chosen = policies.routes_and_tags(shape, params, state, turns)
    route, tag = (jnp.where(way.turning_tier > 1, x, 0) for x in chosen)
    route = fence(jnp.clip(route, -1, graph.routes).astype(jnp.int32))
    trouble = _flag(Trouble.NO_SUCH_TAG, (goes & ((tag < 0) | (tag >= TAGS))).any(axis=0))
    strays = goes & ((route < 0) | (route >= graph.routes))
    trouble |= _flag(Trouble.NO_SUCH_ROUTE, strays.any(axis=0))
    route = jnp.clip(route, 0, graph.routes - 1)
    chunks = Chunk(
        port=routes.next_port(graph, far_end, way, route, tiers=[1]),
        offset_ns=links.far_end_ns(begins + wire, link.delay_ns),
        lane=lane,
        route=remainder(route, graph.stride(1)),
        marked=None,
        short=short,
    )
    slot = nic.next_slot + jnp.arange(slots, dtype=jnp.int32)[:, None]
    column = far_end.first_cell + jnp.where(slot < slots, slot, slot - slots)
    entries, flow = calendar.chunk_entries(shape, column, chunks), turns.of_lane(lanes.flow)
    log, ports = [Events(goes, 0, Kind.SEND, flow, host, chunks.offset_ns)], state.ports
    if link.loss is not None and shape.lossy:
        now = bits(state.tick * shape.tick_ns)
        drawn = links.chunk_draw(state.seed, now, LOSS, host, chunks.offset_ns, flow)
        lost = goes & (drawn < link.loss)
        notices = calendar.drop_entries(shape, lane, spec(specs.retry_ns), short)
        entries = calendar.unless(lost, entries, notices)
        ports = ports._replace(dropped=raised(ports.dropped, lost.sum(axis=0, dtype=jnp.int32)))
        log.append(Events(lost, 0, Kind.DROP, flow, host, payload))

    work = jnp.where(goes, wire, 0).sum(axis=0, dtype=shape.clock)
    crowded = _flag(Trouble.OUT_OF_SLOTS, turns.more & ((begins + wire)[-1] < shape.tick_ps))
    sent, last_served = turns.used(goes)
    left_ns = state.tick * shape.tick_ns + quotient(begins, PS_PER_NS).astype(jnp.int64)
    echo = ECHO.pack(Echo(left_ns, tag)) if shape.echoes else None
    state = pacing.charge(shape, params, state, pace, sent)
    return calendar.book(
        shape, state, goes, entries, echo, recovery.numbers(lanes, turns)
    )._replace(
        ports=_after_sending(shape, ports, goes.sum(axis=0, dtype=jnp.int32), work),
        lanes=_count_sent(params, lanes, sent),
        last_served=last_served,
        trouble=state.trouble | crowded | trouble,
    ), log


def _of_hosts(shape: Shape, column: Ints, first: Array | None, count: int) -> Any:
    own = column[: shape.graph.hosts].astype(np.int32)
    if first is None or (own == own[0]).all():
        return own[:count]
    return serial.window(jnp.asarray(own), first, count)


def credits(shape: Shape, params: Params, state: State, window: Any = None) -> Array:
    """[host, lane] The chunks that a flow may send, by its control's window or by that one."""
    lanes, ends = state.lanes, routes.lane_ends(shape, params, state)
    tables = routes.RouteTables.of(params, state)
    able = state.running(params) & routes.connected(shape.graph, tables, ends)
    able &= state.has_turn(params)
    if shape.pfc:
        able &= ~links.paused(params, state)[: shape.graph.hosts, None]
    window = policies.windows(shape, params, state) if window is None else window
    room = window - (lanes.in_flight if lanes.go_back is None else lanes.go_back.outstanding)
    unsent = lanes.unsent + lanes.unsent_short - servers.held_back(params, lanes)
    return jnp.where(able, jnp.minimum(unsent, room), 0)


def paced_credits(shape: Shape, params: Params, state: State) -> tuple[pacing.Pace | None, Array]:
    pace, credit = pacing.paces(shape, params, state), credits(shape, params, state)
    return pace, credit if pace is None else jnp.minimum(credit, pace.chunks)


@stored
def _in_time(shape: Shape, taken: Array, begins_ps: Array) -> Array:
    return taken & (begins_ps < shape.tick_ps)


def _flag(trouble: Trouble, where: Array) -> Array:
    return where.astype(jnp.int32) * int(trouble)


def _after_sending(shape: Shape, ports: Ports, count: Array, work_ps: Array) -> Ports:
    next_slot, slots = raised(ports.next_slot, count), shape.layout.slots[: len(ports.next_slot)]
    return ports._replace(
        free_ps=raised(ports.free_ps, work_ps),
        next_slot=jnp.where(next_slot < slots, next_slot, next_slot - slots),
        accepted=raised(ports.accepted, count),
        work_ps=raised(ports.work_ps, work_ps),
    )


def _count_sent(params: Params, lanes: Lanes, sent: Array) -> Lanes:
    """A flow's short chunk goes after its full ones."""
    full, connection = jnp.minimum(sent, lanes.unsent), lanes.connection
    if connection.sent_bytes is not None:
        sent_bytes = connection.sent_bytes + lanes.payload(params, full, sent - full)
        connection = connection._replace(sent_bytes=sent_bytes)
    go_back = lanes.go_back and lanes.go_back._replace(outstanding=lanes.go_back.outstanding + sent)
    return lanes._replace(
        unsent=lanes.unsent - full,
        unsent_short=lanes.unsent_short - (sent - full),
        in_flight=lanes.in_flight + sent,
        sent=lanes.sent + bits(sent),
        connection=connection,
        go_back=go_back,
    )


def receive(
    shape: Shape, params: Params, state: State, first: Array | None = None
) -> tuple[State, Events]:
    """Each host takes in this tick's chunks, and acknowledges them.

    With `first`, `at_hosts` is of a group of hosts from that one on.
    """
    (words, echoes, _), record = state.at_hosts, state.lanes.record
    chunks, present = shape.chunk_word.unpack(words), words < shape.chunk_word.empty
    flow = take(state.lanes.flow, chunks.lane)

    def spec(column: Any) -> Array:
        if shape.sparse or first is not None:
            return take(column, jnp.maximum(flow, 0))
        return take(state.lanes.look_up(column), chunks.lane)

    ack_ns = chunks.offset_ns + spec(params.flows.path_ns)
    accepted, kind = present, jnp.int32(Kind.DELIVER)
    if shape.goes_back:
        state, accepted = recovery.check_order(shape, state, chunks, present, ack_ns)
        kind = jnp.where(accepted, kind, np.int32(Kind.DISCARD))
    lanes, short = state.lanes, spec(params.flows.short)
    payload = jnp.where(chunks.short > 0, short, params.chunk).astype(jnp.int64)
    now = state.tick * shape.tick_ns + chunks.offset_ns.astype(jnp.int64)
    deliveries = (
        Change("add", record.delivered_bytes, chunks.lane, payload),
        Change("max", record.last_delivery_ns, chunks.lane, now),
    )
    delivered, last = changed(deliveries, accepted)
    record = record._replace(delivered_bytes=delivered, last_delivery_ns=last)
    ack = shape, chunks.lane, ack_ns, chunks.marked
    state = calendar.book(shape, state, present, calendar.ack_entries(*ack))
    if shape.echoes:
        state = calendar.book(shape, state, present, calendar.receipt_entries(*ack), echoes)
    link = _of_hosts(shape, shape.graph.down, first, words.shape[1])
    events = Events(present, chunks.offset_ns, kind, flow, link, payload)
    return state._replace(lanes=lanes._replace(record=record)), events


def take_feedback(shape: Shape, params: Params, state: State, news: calendar.News) -> State:
    """Senders learn of a boundary's acknowledgements and drops, and tell their policies."""
    state, drops = recovery.learn(shape, params, state, news)
    state = state._replace(marks=None if state.marks is None else state.marks + news.marks.sum())
    if news.receipts is not None:  # two that were given one slot became one
        merged = (news.receipts.present.sum(axis=0, dtype=jnp.int64) != news.acks).any(axis=1)
        state = state._replace(trouble=state.trouble | _flag(Trouble.OUT_OF_SLOTS, merged))
    feedback = Feedback(news.acks, news.marks, drops)
    return policies.hear(shape, params, state, feedback, news.receipts)

"""What hosts do with chunks: send them round-robin, receive them, and learn of their fate."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.fabric.model.purposes import LOSS
from gpuvec.fabric.packet.engine import calendar, congestion, faults, paths, routing
from gpuvec.fabric.packet.engine.chunks import Chunks, Packing, wire_ps
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Events, Lanes, State
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.arrays import add_at, bits, max_at, pin, quotient, remainder, take

# A turn to send is one sortable number: the round, the flow's place in a round, and its lane.
_FIELD = 2**24  # above any number of flows
_ROUND = _FIELD**2
_NO_TURN = 2**62


def send(shape: Shape, params: Params, state: State) -> tuple[State, list[Events]]:
    clos, lanes, ports = shape.clos, state.lanes, state.ports
    links, nic = jax.tree.map(
        lambda column: column[: clos.hosts], (faults.links_now(params, state), state.ports)
    )
    credit = jnp.minimum(
        lanes.unsent + lanes.unsent_short, congestion.window(params, lanes) - lanes.in_flight
    )
    able = state.running & paths.connected(
        shape, params, state, paths.lane_ends(shape, params, state)
    )
    quota = pin(jnp.where(able, jnp.clip(credit, 0, shape.slots + 1), 0))
    place = ((lanes.flow - state.last_served[:, None] - 1) & (_FIELD - 1)).astype(jnp.int64)
    first_turn = pin(place * _FIELD + jnp.arange(shape.lanes, dtype=jnp.int64))
    turns = _turns(shape, first_turn, quota)
    turn, one_too_many = turns[:-1], turns[-1]

    # [slot, host] What each turn would send, and whether the link is free for it in this tick.
    host = jnp.arange(clos.hosts, dtype=jnp.int32)[None]
    lane = host * shape.lanes + remainder(turn, _FIELD).astype(jnp.int32)

    def of_lane(column: Array) -> Array:
        return column.T if shape.lanes == 1 else take(column, lane)

    round_ = quotient(turn, _ROUND)
    short = round_ == of_lane(lanes.unsent)
    payload = jnp.where(short, of_lane(lanes.look_up(params.flows.short)), params.chunk)
    wire = wire_ps(shape, payload + params.header, links.byte_cost)
    wire = pin(jnp.where(turn < _NO_TURN, wire, 0))
    within_tick = jnp.minimum(wire, shape.tick_ps)  # so that the sum cannot overflow
    begins = nic.free_ps + jnp.cumsum(within_tick, axis=0, dtype=shape.clock) - within_tick
    goes = pin((turn < _NO_TURN) & (begins < shape.tick_ps))

    dst = of_lane(lanes.look_up(params.flows.dst))
    local = quotient(dst, clos.hosts_per_leaf) == quotient(host, clos.hosts_per_leaf)
    route = routing.choose_routes(
        shape, params, state, paths.Ends(host, dst), of_lane, bits(round_)
    )
    spine, core = paths.split_route(shape, route)
    chunks = Chunks(
        port=jnp.where(local, remainder(dst, clos.hosts_per_leaf), clos.hosts_per_leaf + spine),
        offset_ns=pin(calendar.far_end_ns(begins + wire, links.delay_ns)),
        lane=lane,
        short=short,
        marked=None,
        core=core,
    )
    slot = nic.next_slot + jnp.arange(shape.slots, dtype=jnp.int32)[:, None]
    slot = jnp.where(slot < shape.slots, slot, slot - shape.slots)
    entries, flow = calendar.chunk_entries(shape, host, slot, chunks), of_lane(lanes.flow)
    log = [Events(goes, 0, Kind.SEND, flow, host, chunks.offset_ns)]
    if links.loss is not None:
        now = bits(state.tick * shape.tick_ns)
        luck = faults.chunk_luck(state.seed, now, LOSS, host, chunks.offset_ns, flow)
        lost = goes & (luck < links.loss)
        retry_ns = of_lane(lanes.look_up(params.flows.retry_ns))
        notices = calendar.drop_entries(shape, lane, retry_ns, short.astype(jnp.int32))
        entries = calendar.unless(lost, entries, notices)
        ports = ports._replace(dropped=_raised(ports.dropped, lost.sum(axis=0, dtype=jnp.int32)))
        log.append(Events(lost, 0, Kind.DROP, flow, host, payload))

    count = goes.sum(axis=0, dtype=jnp.int32)
    work = jnp.where(goes, wire, 0).sum(axis=0, dtype=shape.clock)
    last_turn = jnp.where(goes, turn, -1).max(axis=0)
    sent = pin(jnp.minimum(quota, quotient(last_turn[:, None] - first_turn + _ROUND, _ROUND)))
    full = jnp.minimum(sent, lanes.unsent)
    places_on = remainder(quotient(last_turn, _FIELD), _FIELD).astype(jnp.int32) + 1
    slots_on = remainder(nic.next_slot + count, shape.slots) - nic.next_slot
    ports = ports._replace(
        free_ps=_raised(ports.free_ps, work),
        next_slot=_raised(ports.next_slot, slots_on),
        accepted=_raised(ports.accepted, count),
        work_ps=_raised(ports.work_ps, work),
    )
    state = calendar.book(shape, state, goes, entries)._replace(
        ports=ports,
        lanes=lanes._replace(
            unsent=lanes.unsent - full,
            unsent_short=lanes.unsent_short - (sent - full),
            in_flight=lanes.in_flight + sent,
            sent=lanes.sent + bits(sent),
        ),
        last_served=(state.last_served + jnp.where(count > 0, places_on, 0)) & (_FIELD - 1),
        crowded=state.crowded | (one_too_many < _NO_TURN) & (nic.free_ps + work < shape.tick_ps),
    )
    state = routing.count_flowlet_bytes(state, _payload(params, lanes, full, sent - full))
    return state, log


def _raised(column: Array, by_host: Array) -> Array:
    """Hosts' links come first. Unlike a splice, a sum lets a GPU update the column in place."""
    return column + pin(jnp.pad(by_host, (0, len(column) - len(by_host)))).astype(column.dtype)


def _turns(shape: Shape, first_turn: Array, quota: Array) -> Array:
    """[slots + 1, host] Each host's next turns, where a lane has one in each of `quota` rounds."""

    def following(turn: Array, _: None) -> tuple[Array, Array]:
        this_round = (turn[:, None] & -_ROUND) + first_turn
        coming = jnp.where(this_round > turn[:, None], this_round, this_round + _ROUND)
        turn = jnp.where(coming < quota * _ROUND, coming, _NO_TURN).min(axis=1)
        return turn, turn

    if shape.lanes == 1:
        round_ = jnp.arange(shape.slots + 1, dtype=jnp.int64)[:, None]
        return jnp.where(round_ < quota.T, first_turn.T + round_ * _ROUND, _NO_TURN)
    start = jnp.full(shape.clos.hosts, -1, jnp.int64)
    return lax.scan(following, start, length=shape.slots + 1, unroll=shape.unroll)[1]


def _payload(params: Params, lanes: Lanes, full: Array, short: Array) -> Array:
    rest = lanes.look_up(params.flows.short).astype(jnp.int64)
    return full * jnp.asarray(params.chunk, jnp.int64) + short * rest


def receive(shape: Shape, params: Params, state: State) -> tuple[State, Events]:
    packing, lanes, record = Packing(shape), state.lanes, state.lanes.record
    chunks, present = packing.unpack(state.at_hosts), state.at_hosts < packing.empty
    short = take(lanes.look_up(params.flows.short), chunks.lane)
    payload = jnp.where(chunks.short > 0, short, params.chunk).astype(jnp.int64)
    now = state.tick * shape.tick_ns + chunks.offset_ns.astype(jnp.int64)
    record = record._replace(
        delivered_bytes=add_at(record.delivered_bytes, chunks.lane, payload, present),
        last_delivery_ns=max_at(record.last_delivery_ns, chunks.lane, now, present),
    )
    ack_ns = chunks.offset_ns + take(lanes.look_up(params.flows.path_ns), chunks.lane)
    acks = calendar.ack_entries(shape, chunks.lane, ack_ns, chunks.marked)
    state = calendar.book(shape, state, present, acks)._replace(lanes=lanes._replace(record=record))
    link = shape.clos.leaf_to_host(np.arange(shape.clos.hosts, dtype=np.int32))
    flow = take(lanes.flow, chunks.lane)
    return state, Events(present, chunks.offset_ns, Kind.DELIVER, flow, link, payload)


def take_feedback(
    params: Params, lanes: Lanes, acks: Array, marks: Array, full: Array, short: Array
) -> Lanes:
    """`full` and `short` count the chunks of each kind that were dropped."""
    retried = lanes.record.retried_bytes + _payload(params, lanes, full, short)
    lanes = lanes._replace(
        unsent=lanes.unsent + full,
        unsent_short=lanes.unsent_short + short,
        in_flight=lanes.in_flight - acks - full - short,
        record=lanes.record._replace(retried_bytes=retried),
    )
    return congestion.react(params, lanes, acks, marks, full + short)

"""How a sender comes to send chunks again: each lost one, or all from the first that is missing."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.fabric.model.faults import NEVER
from gpuvec.fabric.packet.engine import links
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Events, GoBack, Lanes, Notices, State, Trouble
from gpuvec.fabric.packet.engine.support import calendar
from gpuvec.fabric.packet.engine.support.packing import Chunk
from gpuvec.fabric.packet.engine.support.turns import Turns, in_turn
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.arrays import add_at, max_at, set_at, stored, take


def blank_go_back(shape: Shape) -> GoBack:
    zero = jnp.zeros((shape.graph.hosts, shape.lanes), jnp.int64)
    return GoBack(zero, zero, zero, zero > 0, zero, zero)


def no_notices(shape: Shape) -> Notices:
    zero = jnp.zeros((shape.graph.hosts, shape.lanes), jnp.int64)
    due, drops = (jnp.zeros((*zero.shape, shape.notices), x) for x in (jnp.int64, jnp.int32))
    return Notices(due, drops, zero, zero, zero + NEVER, zero)


def start(lanes: Lanes, starts: Array) -> Lanes:
    if (own := lanes.go_back) is None:
        return lanes
    expected, acked = (jnp.where(starts, 0, x) for x in (own.expected, own.acked))
    return lanes._replace(go_back=own._replace(expected=expected, acked=acked))


def numbers(lanes: Lanes, turns: Turns) -> Array | None:
    """[slot, host] The place of each turn's chunk in its flow."""
    if (own := lanes.go_back) is None:
        return None
    return (turns.of_lane(own.acked + own.outstanding) + turns.round).astype(jnp.int32)


def check_order(
    shape: Shape, state: State, chunks: Chunk, present: Array, ack_ns: Array
) -> tuple[State, Array]:
    """Targets accept only the chunk that they expect. Arrays are [slot, host]."""
    own, number = state.lanes.go_back, state.at_hosts.numbers
    assert own is not None and number is not None and state.recovery_events is not None
    expected, lane = take(own.expected, chunks.lane), chunks.lane
    first, naked = expected >> 1, (expected & 1).astype(jnp.int32)

    def arrive(before: Array, early: Array) -> Array:
        """From `expected` to the next, both less twice `first`."""
        gap = early - (before >> 1)
        return jnp.where(gap == 0, (before | 1) + 1, before | (gap > 0).astype(jnp.int32))

    before, after = in_turn(shape, chunks, present, arrive, naked, number - first.astype(jnp.int32))
    accepted, moved = after >> 1 > before >> 1, after > before
    entries = calendar.progress_entries(shape, lane, ack_ns, ~accepted)
    expected = max_at(own.expected, lane, 2 * first + after.astype(jnp.int64), moved)
    return calendar.book(shape, state, moved, entries)._replace(
        lanes=state.lanes._replace(go_back=own._replace(expected=expected)),
        recovery_events=state.recovery_events + (present & ~accepted).sum(dtype=jnp.int64),
    ), accepted


def learn(shape: Shape, params: Params, state: State, news: calendar.News) -> tuple[State, Array]:
    """Takes a boundary's feedback off the chunks in flight. Also gives each lane's drops."""
    state, drops = _defer(shape, params, state, news.drops)
    if news.trims is not None:
        drops += news.trims
    lanes, (full, short) = state.lanes, calendar.full_and_short(drops)
    heard = news.acks + full + short
    lanes = lanes._replace(in_flight=lanes.in_flight - heard)
    if (own := lanes.go_back) is None:
        return state._replace(lanes=_retry(params, lanes, full, short)), full + short
    assert news.accepted is not None and news.naks is not None
    outstanding, progress = own.outstanding - news.accepted, news.accepted > 0
    own = own._replace(
        acked=own.acked + news.accepted,
        outstanding=jnp.maximum(outstanding, 0),
        nak=news.naks > 0,
        timer=jnp.where(progress, state.tick, own.timer),
        owed=jnp.where(progress, lanes.in_flight + 1, own.owed - heard),
    )
    # What was sent before the sender went back can still be accepted, and need not be sent again.
    full_left = lanes.unsent + jnp.minimum(outstanding, 0)
    short_left = lanes.unsent_short + jnp.minimum(full_left, 0)
    lanes = lanes._replace(unsent=jnp.maximum(full_left, 0), unsent_short=short_left, go_back=own)
    return state._replace(lanes=lanes), full


def _retry(params: Params, lanes: Lanes, full: Array, short: Array) -> Lanes:
    retried = lanes.record.retried_bytes + lanes.payload(params, full, short)
    return lanes._replace(
        unsent=lanes.unsent + full,
        unsent_short=lanes.unsent_short + short,
        record=lanes.record._replace(retried_bytes=retried),
    )


def _defer(shape: Shape, params: Params, state: State, drops: Array) -> tuple[State, Array]:
    """Puts these notices off by the rest of retry_delay, and gives those that are now due."""
    if (own := state.lanes.notices) is None or params.deferred is None:
        return state, drops
    first = jnp.arange(shape.all_lanes, dtype=jnp.int64).reshape(drops.shape) * shape.notices

    def entry(number: Array) -> Array:
        return first + (number & shape.notices - 1)

    comes, tail = drops > 0, entry(own.head + own.length)
    due = set_at(own.due, tail, state.tick + params.deferred, comes)
    held = set_at(own.drops, tail, drops.astype(jnp.int32), comes)
    count = own.length + comes.astype(jnp.int64)
    goes = (count > 0) & (take(due, entry(own.head)) <= state.tick)
    released = jnp.where(goes, take(held, entry(own.head)).astype(jnp.int64), 0)
    head, left = own.head + goes.astype(jnp.int64), count - goes.astype(jnp.int64)
    next_due = jnp.where(left > 0, take(due, entry(head)), NEVER)
    chunks = own.chunks + (drops + 1 >> 1) - (released + 1 >> 1)
    lanes = state.lanes._replace(notices=Notices(due, held, head, left, next_due, chunks))
    state = state.flagged(Trouble.OUT_OF_NOTICES, count > shape.notices)
    return state._replace(lanes=lanes), released


def carry_headers(shape: Shape, params: Params, state: State, trims: Array | None) -> State:
    """They take their time on the link to their target, where an incast's all meet."""
    if trims is None:
        return state
    graph, ports = shape.graph, state.ports
    link = take(graph.down[: graph.hosts].astype(np.int32), state.lanes.look_up(params.flows.dst))
    some = trims > 0 if shape.sparse else True
    headers = add_at(jnp.zeros(graph.link_count, jnp.int64), link, trims + 1 >> 1, some)
    cost = links.links_now(params, state).byte_cost
    wire = links.wire_ps(shape, jnp.asarray(params.header), cost).astype(jnp.int64)
    time = jnp.minimum(headers * wire, shape.tick_ps // 2)
    free_ps = ports.free_ps + time.astype(shape.clock)
    return state._replace(ports=ports._replace(free_ps=free_ps, work_ps=ports.work_ps + time))


def expiry(params: Params, lanes: Lanes) -> Array:
    """[host, lane] The boundary at which a flow goes back, unless it hears more first."""
    own = lanes.go_back
    assert own is not None and params.flows.timeout is not None
    overdue = (own.owed <= 0) | (lanes.in_flight == 0)
    timeout = jnp.where(overdue, own.timer + lanes.look_up(params.flows.timeout), NEVER)
    return jnp.where(own.outstanding > 0, jnp.where(own.nak, 0, timeout), NEVER)


@stored
def _expired(params: Params, state: State) -> Array:
    return (expiry(params, state.lanes) <= state.tick) & state.running(params)


def go_back(shape: Shape, params: Params, state: State) -> tuple[State, Events | None]:
    """After a NAK or a timeout, all that is not acknowledged is unsent again."""
    if (own := (lanes := state.lanes).go_back) is None:
        return state, None
    assert state.recovery_events is not None and state.timeouts is not None
    goes = _expired(params, state)
    chunks = jnp.where(goes, own.outstanding, 0)
    short = goes & (lanes.unsent_short == 0) & (lanes.look_up(params.flows.short) > 0)
    lanes = _retry(params, lanes, chunks - short.astype(jnp.int64), short.astype(jnp.int64))
    settled = own.outstanding == chunks
    new = own._replace(
        outstanding=own.outstanding - chunks,
        nak=jnp.zeros_like(own.nak),
        timer=jnp.where(settled, state.tick, own.timer),
        owed=jnp.where(settled, lanes.in_flight + 1, own.owed),
    )
    kind = jnp.where(own.nak, np.int32(Kind.REWIND), np.int32(Kind.TIMEOUT))
    return state._replace(
        lanes=lanes._replace(go_back=new),
        recovery_events=state.recovery_events + goes.sum(dtype=jnp.int64),
        timeouts=state.timeouts + (goes & ~own.nak).sum(dtype=jnp.int64),
    ), Events(goes, 0, kind, lanes.flow, value=chunks)

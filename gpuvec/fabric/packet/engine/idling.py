"""When nothing is due and no host can send, the clock jumps to what happens next."""

import jax.numpy as jnp
from jax import Array

from gpuvec.fabric.model.faults import NEVER
from gpuvec.fabric.model.network import PS_PER_NS
from gpuvec.fabric.packet.engine import hosts, links, policies, recovery, routes
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import State
from gpuvec.runtime import serial
from gpuvec.runtime.arrays import quotient, remainder, take


def moving(state: State) -> Array:
    """The chunks in flight that the calendar holds, or holds the news of."""
    lanes, chunks = state.lanes, state.lanes.in_flight.sum()
    if lanes.notices is not None:
        chunks -= lanes.notices.chunks.sum()
    if state.queues is not None:
        chunks -= state.queues.length.sum(dtype=jnp.int64)
    return chunks


def _frozen(params: Params, state: State, on_links: Array) -> Array:
    """Whether nothing is `on_links`, no frame is under way, and no switch can send."""
    still = ~on_links
    if (queues := state.queues) is not None:
        still &= (queues.frames == 0) & ~((queues.length > 0) & ~links.paused(params, state)).any()
    return still


def stalled(shape: Shape, params: Params, state: State) -> Array:
    """[link] Those that are paused with something to send, if the network is frozen."""
    assert state.queues is not None
    unsent = (state.lanes.unsent + state.lanes.unsent_short > 0).any(axis=1)
    wanted = (state.queues.length > 0) | jnp.pad(unsent, (0, shape.graph.link_count - len(unsent)))
    return _frozen(params, state, moving(state) != 0) & links.paused(params, state) & wanted


def _busy(shape: Shape, params: Params, state: State) -> Array:
    """Whether a flow could change anything in this tick."""
    lanes, can_wait = state.lanes, shape.goes_back or shape.notices or shape.pfc or shape.distant
    # A user's policy may follow the clock, so its flows wait only where it could not matter.
    if can_wait and (shape.router.cls.is_built_in or not shape.router.overrides("update")):
        window = None if shape.control.cls.is_built_in else params.window
        due = moving(state) != 0 if state.booked is None else take(state.booked, state.row)
        can_send = hosts.credits(shape, params, state, window) > 0
        return ~_frozen(params, state, due) | can_send.any()
    ends = routes.lane_ends(shape, params, state)
    connected = routes.connected(shape.graph, routes.RouteTables.of(params, state), ends)
    sends = lanes.unsent + lanes.unsent_short > 0
    if lanes.go_back is not None:
        sends |= lanes.go_back.outstanding > 0
    return ((lanes.in_flight > 0) | sends & connected & state.has_turn(params)).any()


def _wake(params: Params, state: State, due: Array) -> Array:
    """The next boundary that something is set for."""
    lanes, wake = state.lanes, jnp.minimum(due.min(), params.time_limit)
    if params.epochs is not None:
        wake = jnp.minimum(wake, links.next_epoch(params, state))
    if (crossing := lanes.crossing) is not None:
        crosses = (crossing.left > 0) & state.has_turn(params)
        wake = jnp.minimum(wake, jnp.where(crosses, crossing.begins, NEVER).min())
    if lanes.go_back is not None:
        wake = jnp.minimum(wake, recovery.expiry(params, lanes).min())
    if lanes.notices is not None:  # which are taken at the end of the tick before
        wake = jnp.minimum(wake, lanes.notices.next_due.min() - 1)
    return wake


def _before_next_booking(shape: Shape, state: State, ticks: Array) -> Array:
    """At most those before the tick at whose end a row that holds anything is read."""
    if (booked := state.booked) is None:
        return ticks

    def shortened(ticks: Array) -> Array:
        ahead = jnp.arange(shape.depth, dtype=jnp.int32) - state.row
        ahead = jnp.where(ahead < 0, ahead + shape.depth, ahead)
        nearest = jnp.where(booked, ahead, shape.depth).min().astype(jnp.int64)
        return jnp.where(nearest < shape.depth, jnp.clip(nearest - 1, 0, ticks), ticks)

    return serial.when(ticks > 0, shortened, ticks) if serial.active() else shortened(ticks)


def skip_idle(shape: Shape, params: Params, state: State) -> tuple[State, None]:
    if state.lanes.due is None:
        return state, None
    wake, ports = _wake(params, state, state.lanes.due), state.ports
    idle = ~_busy(shape, params, state) & ~ports.free_ps.any() & (wake > state.tick)
    skips = idle & (state.finished < params.flow_count)
    if state.telemetry is not None and params.sampling is not None:
        # Until every sample that is kept is of an idle network, like all that would follow.
        quiet = jnp.where(idle, state.telemetry.quiet + 1, 0)
        skips &= quiet > (shape.samples + 1) * params.sampling.interval + 1
        state = state._replace(telemetry=state.telemetry._replace(quiet=quiet))
    ticks = _before_next_booking(shape, state, jnp.where(skips, wake - state.tick, 0))
    if state.booked is not None:  # or else the calendar is empty, and any row will do
        row = remainder(state.row.astype(jnp.int64) + ticks, shape.depth)
        state = state._replace(row=row.astype(jnp.int32))
    if (queues := state.queues) is not None:
        backlog_ns = quotient(links.waiting_ps(params, state), PS_PER_NS)
        paused = queues.paused_ticks + jnp.where(links.paused(params, state), ticks, 0)
        state = state._replace(
            ports=ports._replace(backlog_sum_ns=ports.backlog_sum_ns + ticks * backlog_ns),
            queues=queues._replace(paused_ticks=paused),
        )
    state = state._replace(tick=state.tick + ticks)
    return links.enter_epoch(params, policies.forget_acks(state, skips)), None

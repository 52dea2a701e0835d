"""One step of one seed.

A step ends early at the next start or end of a flow. The steps then move with the flows, so a delay
before a barrier passes through it with a slope of exactly 1. On a fixed grid that slope depends on
where the barrier falls between two steps, and the errors multiply from barrier to barrier.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.fabric.fluid.motion import Fluid, change, delivery_time
from gpuvec.fabric.fluid.params import STAGES, LanePlan, Params
from gpuvec.fabric.model.graph import Ints

# A lane's phases. DELIVERING is skipped where no receiver raises a counter.
WAITING, SENDING, DELIVERING, ACKNOWLEDGING = range(4)
_TOGETHER = 1e-3  # of a step: events this close share one


class State(NamedTuple):
    now: Array  # µs
    flow: Array  # [lane] the one under way or next to start
    phase: Array  # [lane]
    counts: Array  # [counter + 1]
    began: Array  # [lane] µs
    countdown: Array  # [lane] µs to the end of a phase after SENDING
    fluid: Fluid


class FlowTimes(NamedTuple):
    """Kept apart from the state, since a step only adds to them. Both are 0 until a flow ends."""

    began: Array  # [flow] µs
    ended: Array  # [flow] µs


def init(lanes: LanePlan, params: Params) -> tuple[State, FlowTimes]:
    count, dtype = len(lanes.first), params.step.dtype
    zero, each = jnp.zeros((), dtype), jnp.zeros(count, dtype)
    state = State(
        now=zero,
        flow=jnp.asarray(lanes.first, jnp.int32),
        phase=jnp.full(count, WAITING, jnp.int32),
        counts=jnp.zeros(lanes.counters + 1, jnp.int32),
        began=each,
        countdown=each,
        fluid=Fluid(
            left=each,
            queued=tuple(jnp.zeros((count, hop.rate.shape[1]), dtype) for hop in params.hops),
            backlogs=tuple(jnp.zeros_like(hop.rate) for hop in params.hops),
            unacknowledged=jnp.zeros((STAGES, count), dtype),
            lost=jnp.zeros((STAGES, count), dtype),
            retried=zero,
            backlog_integral=zero,
        ),
    )
    return state, FlowTimes(*jnp.zeros((2, lanes.flows), dtype))


def step(
    lanes: LanePlan, params: Params, state: State, times: FlowTimes
) -> tuple[State, FlowTimes]:
    rounding = 4 * float(np.finfo(state.now.dtype).eps) * state.now
    state, released = _start(lanes, params, state, rounding)
    whole = change(lanes, params, state.fluid, state.phase == SENDING)
    until = _until_next_phase(params, state, released, progress=-whole.left / params.step)

    # An idle network jumps to its next start, and a finished one stands still.
    soonest, busy = until.min(), (state.phase != WAITING).any()
    to_event = jnp.where(busy, soonest <= params.step, jnp.isfinite(soonest))
    elapsed = jnp.where(to_event, soonest, jnp.where(busy, params.step, 0))
    share = jnp.where(elapsed < params.step, elapsed / params.step, 1)
    due = to_event & (until <= elapsed + _TOGETHER * params.step)
    state = state._replace(
        now=state.now + elapsed,
        countdown=jnp.where(due, until, state.countdown) - elapsed,
        fluid=jax.tree.map(lambda old, added: old + share * added, state.fluid, whole),
    )
    return _next_phase(lanes, params, state, times, due)


def _of(column: Ints, state: State) -> Array:
    return jnp.asarray(column, jnp.int32)[state.flow]


def _size(lanes: LanePlan, params: Params, state: State) -> Array:
    return jnp.asarray(lanes.size.astype(float), state.now.dtype)[state.flow] * params.stretch


def _start(lanes: LanePlan, params: Params, state: State, rounding: Array) -> tuple[State, Array]:
    """Also gives the lanes whose flows wait for no counter, or no longer."""
    reached = state.counts[_of(lanes.wait, state)] >= _of(lanes.threshold, state)
    released = (state.phase == WAITING) & (state.flow < lanes.flows) & reached
    starts = released & (params.earliest <= state.now + rounding)
    state = state._replace(
        phase=jnp.where(starts, SENDING, state.phase),
        began=jnp.where(starts, state.now, state.began),
        fluid=state.fluid._replace(
            left=jnp.where(starts, _size(lanes, params, state), state.fluid.left),
            unacknowledged=jnp.where(starts, 0, state.fluid.unacknowledged),
            lost=jnp.where(starts, 0, state.fluid.lost),
        ),
    )
    return state, released & ~starts


def _until_next_phase(params: Params, state: State, released: Array, progress: Array) -> Array:
    """[lane] µs, or infinity where it is not in sight."""
    left = state.fluid.left
    near = (state.phase == SENDING) & (left < 2 * params.step * progress) & (progress > 0)
    until = jnp.where(near, left / jnp.where(near, progress, 1), jnp.inf)
    until = jnp.where(released, params.earliest - state.now, until)
    return jnp.maximum(jnp.where(state.phase > SENDING, state.countdown, until), 0)


def _next_phase(
    lanes: LanePlan, params: Params, state: State, times: FlowTimes, due: Array
) -> tuple[State, FlowTimes]:
    """Counters rise at the tick boundary after their cause, so countdowns include that wait."""
    sent, received, finished = (
        due & (state.phase == phase) for phase in (SENDING, DELIVERING, ACKNOWLEDGING)
    )
    gap = (state.now - state.began) * params.chunk / _size(lanes, params, state)
    tail = delivery_time(lanes, params, state.fluid, gap) + params.tick_wait
    countdown = state.countdown + jnp.where(sent, tail, 0)
    phase, counts = jnp.where(sent, DELIVERING, state.phase), state.counts
    if lanes.receivers_signal:
        counts = counts.at[_of(lanes.signal_received, state)].add(received.astype(jnp.int32))
    else:
        received = sent
    phase = jnp.where(finished, WAITING, jnp.where(received, ACKNOWLEDGING, phase))
    flow = jnp.where(finished, state.flow, lanes.flows)
    times = FlowTimes(
        times.began.at[flow].add(state.began, mode="drop"),
        times.ended.at[flow].add(state.now + state.countdown - params.tick_wait, mode="drop"),
    )
    return state._replace(
        flow=jnp.where(finished, _of(lanes.following, state), state.flow),
        phase=phase,
        counts=counts.at[_of(lanes.signal_finished, state)].add(finished.astype(jnp.int32)),
        countdown=jnp.where(received, countdown + params.path_delay, countdown),
    ), times

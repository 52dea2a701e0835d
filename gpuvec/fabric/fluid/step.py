"""One step of one seed.

A step ends early at the next start or end of a flow. The steps then move with the flows, so a delay
before a barrier passes through it with a slope of exactly 1. On a fixed grid that slope depends on
where the barrier falls between two steps, and the errors multiply from barrier to barrier.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.fluid.lanes import Lanes
from gpuvec.fabric.fluid.params import STAGES, Params
from gpuvec.fabric.fluid.queues import cross
from gpuvec.fabric.fluid.senders import delayed, sending_rates
from gpuvec.fabric.fluid.state import ACKNOWLEDGING, DELIVERING, SENDING, WAITING, State
from gpuvec.fabric.fluid.tail import delivery_time
from gpuvec.fabric.topology import Ints

_TOGETHER = 1e-3  # of a step: events this close share one


class Finished(NamedTuple):
    """All [lane]."""

    flow: Array  # that finished in the step, or else the number of flows
    began: Array  # µs
    ended: Array  # µs


def step(lanes: Lanes, params: Params, state: State) -> tuple[State, Finished]:
    rounding = 4 * float(jnp.finfo(state.now.dtype).eps) * state.now
    slack = lax.stop_gradient(jnp.maximum(_TOGETHER * params.step, rounding))
    state, released = _start(lanes, params, state, slack)
    rate = sending_rates(lanes, params, state)
    progress = rate - state.drop_rate
    until = _until_next_phase(params, state, released, progress)
    elapsed = _length(params, state, until.min(), slack)
    due = until <= elapsed + slack
    state, tail = _move(lanes, params, state, rate, progress, elapsed)
    return _next_phase(lanes, params, state, due, tail)


def _of(column: Ints, state: State) -> Array:
    return jnp.asarray(column, jnp.int32)[state.flow]


def _size(lanes: Lanes, params: Params, state: State) -> Array:
    return jnp.asarray(lanes.size.astype(float), state.now.dtype)[state.flow] * params.stretch


def _start(lanes: Lanes, params: Params, state: State, slack: Array) -> tuple[State, Array]:
    """Also gives the lanes whose flows wait for no counter, or no longer."""
    reached = state.counts[_of(lanes.wait, state)] >= _of(lanes.threshold, state)
    released = (state.phase == WAITING) & (state.flow < lanes.flows) & reached
    starts = released & (params.earliest <= state.now + slack)
    state = state._replace(
        phase=jnp.where(starts, SENDING, state.phase),
        began=jnp.where(starts, state.now, state.began),
        left=jnp.where(starts, _size(lanes, params, state), state.left),
        unacknowledged=jnp.where(starts, 0, state.unacknowledged),
        lost=jnp.where(starts, 0, state.lost),
    )
    return state, released & ~starts


def _until_next_phase(params: Params, state: State, released: Array, progress: Array) -> Array:
    """[lane] µs, or infinity where it is not in sight."""
    near = (state.phase == SENDING) & (state.left < 2 * params.step * progress) & (progress > 0)
    until = jnp.where(near, state.left / jnp.where(near, progress, 1), jnp.inf)
    until = jnp.where(released, params.earliest - state.now, until)
    return jnp.maximum(jnp.where(state.phase > SENDING, state.countdown, until), 0)


def _length(params: Params, state: State, soonest: Array, slack: Array) -> Array:
    """An idle network jumps to its next start, and a finished one stands still."""
    busy = (state.phase != WAITING).any()
    to_event = jnp.where(busy, soonest <= params.step + slack, jnp.isfinite(soonest))
    return jnp.where(to_event, soonest, jnp.where(busy, params.step, 0))


def _move(
    lanes: Lanes, params: Params, state: State, rate: Array, progress: Array, elapsed: Array
) -> tuple[State, Array]:
    """Also gives the time that each lane's flow would take to be received, were it all sent."""
    sent, now = rate * elapsed, state.now + elapsed
    passages = cross(lanes, params, state.queued, sent, elapsed)
    drops = jnp.stack([passage.dropped for passage in passages])
    dropped = drops.sum(axis=0)
    delivered = jnp.pad(passages[-1].forwarded.T, ((0, STAGES - 1), (0, 0)))
    entering = (params.loss_entry * drops[:, None]).sum(axis=0)
    lost = delayed(state.lost, entering, params.loss_trip, elapsed)
    left = state.left - sent + dropped

    sending = state.phase == SENDING
    took = jnp.where(sending, now - state.began, 0) + _TOGETHER * params.step
    pace = _size(lanes, params, state) / took
    # A step aims at a flow's end by the last step's drops, and may miss it by a few bytes.
    tail = delivery_time(lanes, params, passages, lost, pace) + left / jnp.maximum(progress, pace)

    waiting = sum(hop.sum() for hop in state.queued) + sum(p.backlog.sum() for p in passages)
    # A busy link also holds the unsent half of the chunk that it is transmitting.
    busy = sum(
        (passage.forwarded * params.chunk[:, None] / (2 * hop.rate[hop.group])).sum()
        for hop, passage in zip(params.hops, passages, strict=True)
    )
    return state._replace(
        now=now,
        left=left,
        countdown=state.countdown - elapsed,
        queued=tuple(passage.queued for passage in passages),
        unacknowledged=delayed(state.unacknowledged, delivered, params.round_trip, elapsed),
        lost=lost,
        drop_rate=dropped / jnp.maximum(elapsed, _TOGETHER * params.step),
        retried=state.retried + (dropped * params.payload).sum(),
        backlog=state.backlog + waiting / 2 * jnp.minimum(elapsed, 2 * params.step) + busy,
    ), tail


def _next_phase(
    lanes: Lanes, params: Params, state: State, due: Array, tail: Array
) -> tuple[State, Finished]:
    """Counters rise at the tick boundary after their cause, so countdowns include that wait."""
    sent, received, finished = (
        due & (state.phase == phase) for phase in (SENDING, DELIVERING, ACKNOWLEDGING)
    )
    countdown = jnp.where(sent, tail + params.tick_wait, state.countdown)
    phase, counts = jnp.where(sent, DELIVERING, state.phase), state.counts
    if lanes.receivers_signal:
        counts = counts.at[_of(lanes.signal_received, state)].add(received.astype(jnp.int32))
    else:
        received = sent
    phase = jnp.where(finished, WAITING, jnp.where(received, ACKNOWLEDGING, phase))
    record = Finished(
        flow=jnp.where(finished, state.flow, lanes.flows),
        began=state.began,
        ended=state.now + state.countdown - params.tick_wait,
    )
    return state._replace(
        flow=jnp.where(finished, _of(lanes.following, state), state.flow),
        phase=phase,
        counts=counts.at[_of(lanes.signal_finished, state)].add(finished.astype(jnp.int32)),
        countdown=jnp.where(received, countdown + params.path_delay, countdown),
    ), record

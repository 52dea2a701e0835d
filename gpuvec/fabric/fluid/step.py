"""One step of one seed: fluid moves from senders through queues. Bytes include headers.

A step ends early at the next start or end of a flow. The steps then move with the flows, so a delay
before a barrier passes through it with a slope of exactly 1. On a fixed grid that slope depends on
where the barrier falls between two steps, and the errors multiply from barrier to barrier.

- A whole step is a quarter of the shortest round trip, or of the shortest time from sending a chunk
  to hearing of its drop at the last hop.
- A flow wants the rate of its acknowledgements and drop notices, plus its unused window over a
  step. Under ECMP it takes the engine's spine for that seed, and when sprayed it splits by weight.
- The burst in Kingman's formula is half a chunk x (1 - p) on a sprayed uplink with the share p.
  Below a spine it is that times the chance that two bytes come from different leaves. Elsewhere it
  is nearly 0.
- Backlog beyond the buffer less one chunk is dropped. It is sent again, and holds its window until
  the notice. A flow may resend a step's worth early, and loses nothing after its last byte left.
- Feedback has the engine's mean delay, in which a wait for a tick boundary counts as half a tick.
- A window is not rounded to whole chunks while it or the chunk is tuned.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ops import segment_sum

from gpuvec.fabric.fluid.params import STAGES, Hop, LanePlan, Params
from gpuvec.fabric.model.network import Ints

_TINY = 1e-6  # bytes, so that an idle link has shares too
_SHARING_ROUNDS = 3
_NEWTON_ROUNDS = 3
# A lane's phases. DELIVERING is skipped where no receiver raises a counter.
WAITING, SENDING, DELIVERING, ACKNOWLEDGING = range(4)
_TOGETHER = 1e-3  # of a step: events this close share one


class Fluid(NamedTuple):
    """What changes steadily through a step."""

    left: Array  # [lane] bytes that are unsent, or were dropped
    queued: tuple[Array, ...]  # for each hop, [lane, path] bytes
    backlogs: tuple[Array, ...]  # the same by link: for each hop, [group, path] bytes
    unacknowledged: Array  # [stage, lane] bytes past the last queue
    lost: Array  # [stage, lane] bytes dropped that the sender does not know of
    retried: Array  # bytes of payload
    backlog_integral: Array  # bytes x µs, over all switch outputs


class Passage(NamedTuple):
    """A step at one tier."""

    queued: Array  # [lane, path] bytes
    backlog: Array  # [group, path] bytes
    forwarded: Array  # [lane, path] bytes
    dropped: Array  # [lane] bytes
    busy: Array  # how many links transmit, on average


def _on_links(hop: Hop, amounts: Array) -> Array:
    """[lane, path] to [group, path]."""
    return segment_sum(amounts, hop.group, len(hop.rate), mode="promise_in_bounds")


def _on_lanes(hop: Hop, values: Array) -> Array:
    """[group, ...] to [lane, ...]."""
    return values.at[hop.group].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _serve(hop: Hop, step: Array, queued: Array, arriving: Array, sending: Array) -> Passage:
    """A link is busy for the share u of the step at which Kingman's formula, burst u² / (1 - u),
    equals what stays behind. With no burst, it sends min(work, capacity).

    Only flows that are still sending lose bytes, since the others could not send them again.
    """
    exposed = jnp.where(sending[:, None], arriving, 0)
    work, at_risk = _on_links(hop, queued + arriving), _on_links(hop, exposed)
    capacity = hop.rate * step
    root = jnp.sqrt((capacity - work) ** 2 + 4 * hop.burst * work)
    served = 2 * capacity / (capacity + work + root)
    sent = served * work
    excess = jnp.clip(work - sent - hop.room, 0, at_risk)
    taken = work - excess
    dropped = exposed * _on_lanes(hop, excess / (at_risk + _TINY))
    held = queued + arriving - dropped
    forwarded = held * _on_lanes(hop, jnp.minimum(served * (1 + excess / (taken + _TINY)), 1))
    busy = (sent / capacity).sum()
    return Passage(held - forwarded, taken - sent, forwarded, dropped.sum(axis=1), busy)


def change(lanes: LanePlan, params: Params, fluid: Fluid, sending: Array) -> Fluid:
    """What a whole step would add to each amount, if no flow started or ended."""
    sent = _sending_rates(lanes, params, fluid, sending) * params.step

    def serve(hop: int, arriving: Array) -> Passage:
        return _serve(params.hops[hop], params.step, fluid.queued[hop], arriving, sending)

    # Fluid crosses all three hops within a step, unless it queues.
    up = serve(0, jnp.where(lanes.crosses, sent, 0)[:, None] * params.split)
    down = serve(1, up.forwarded)
    last = serve(2, jnp.where(lanes.crosses, down.forwarded.sum(axis=1), sent)[:, None])
    passages = up, down, last
    drops = jnp.stack([passage.dropped for passage in passages])
    dropped = drops.sum(axis=0)
    delivered = jnp.pad(last.forwarded.T, ((0, STAGES - 1), (0, 0)))
    entering = (params.loss_entry * drops[:, None]).sum(axis=0)
    # A busy link also holds the unsent half of the chunk that it is transmitting.
    backlog = sum(p.backlog.sum() + p.busy * params.chunk.mean() / 2 for p in passages)
    return Fluid(
        left=dropped - sent,
        queued=tuple(p.queued - old for p, old in zip(passages, fluid.queued, strict=True)),
        backlogs=tuple(p.backlog - old for p, old in zip(passages, fluid.backlogs, strict=True)),
        unacknowledged=delivered
        + _passed_on(fluid.unacknowledged, params.step / params.round_trip),
        lost=entering + _passed_on(fluid.lost, params.step / params.loss_trip),
        retried=(dropped * params.payload).sum(),
        backlog_integral=backlog * params.step,
    )


def _passed_on(stages: Array, share_of_delay: Array) -> Array:
    """A delay is a row of equal stages, each drained in proportion to what it holds."""
    leaving = stages * (STAGES * share_of_delay)
    return jnp.pad(leaving[:-1], ((1, 0), (0, 0))) - leaving


def _sending_rates(lanes: LanePlan, params: Params, fluid: Fluid, sending: Array) -> Array:
    """[lane] bytes/µs, by its window and its share of its host's link."""
    lost = fluid.lost.sum(axis=0)
    queued = sum(hop.sum(axis=1) for hop in fluid.queued)
    credit = params.window - queued - fluid.unacknowledged.sum(axis=0) - lost
    acknowledgements = fluid.unacknowledged[-1] * STAGES / params.round_trip
    notices = fluid.lost[-1] * STAGES / params.loss_trip
    # A stage never quite empties, so a flow that awaited every notice would never end. It may
    # resend a step's worth early, and `delivery_time` charges for that.
    unsent = params.host_rate + (fluid.left - lost) / params.step
    wanted = notices + jnp.minimum(acknowledgements + credit / params.step, unsent)
    wanted = jnp.where(sending, jnp.maximum(wanted, 0), 0)
    return jnp.minimum(wanted, _fair_share(lanes, params, wanted))


def _fair_share(lanes: LanePlan, params: Params, wanted: Array) -> Array:
    """Round-robin service: what a lane leaves of its share goes to the others, in a few rounds."""
    share = jnp.zeros_like(wanted)
    if lanes.most_per_host == 1:
        return share + params.host_rate
    for _ in range(min(lanes.most_per_host, _SHARING_ROUNDS)):
        hungry = wanted > share
        both = jnp.stack([jnp.where(hungry, 0, wanted), hungry.astype(wanted.dtype)], axis=1)
        taken, rivals = segment_sum(both, lanes.src, lanes.graph.hosts)[lanes.src].T
        share = jnp.where(rivals > 0, (params.host_rate - taken) / jnp.maximum(rivals, 1), share)
    return share


def delivery_time(lanes: LanePlan, params: Params, fluid: Fluid, gap: Array) -> Array:
    """[lane] µs until the last byte is received, were it to leave its host now.

    `gap` [lane] is the mean time between its chunks.
    The last byte waits out the queues of its path. It also cannot clear a link before the link has
    sent what is queued for it further up, which is what matters where short flows converge.
    """
    (up, down, last), (first, second, third) = params.hops, fluid.backlogs
    converging = second + _on_links(down, fluid.queued[0])
    waits = _on_lanes(up, first / up.rate) + _on_lanes(down, second / down.rate)
    waits = jnp.maximum(waits, _on_lanes(down, converging / down.rate))
    waits = jnp.where(lanes.crosses[:, None], waits, 0)
    forwarding = (params.split * params.forwarding).sum(axis=1)
    wait = _latest(waits + params.forwarding, params.split, gap) - forwarding

    upstream = (fluid.queued[0] + fluid.queued[1]).sum(axis=1, keepdims=True)
    own = _on_lanes(last, third / last.rate)[:, 0]
    converging = _on_lanes(last, (third + _on_links(last, upstream)) / last.rate)[:, 0]
    wait = jnp.maximum(wait + own, converging)

    # The last notice has a stage to pass if that or an earlier one holds a chunk: Poisson's odds.
    pending = -jnp.expm1(-jnp.cumsum(fluid.lost, axis=0) / params.chunk)
    notice = pending.sum(axis=0) * params.loss_trip / STAGES
    return jnp.maximum(wait, notice) + forwarding + params.path_delay


def _latest(times: Array, split: Array, gap: Array) -> Array:
    """When the last to arrive of a sprayed flow's chunks does, from when the last was sent.

    `times` and `split` are [lane, path]. Chunks left `gap` apart, so the number still out at x is
    sum(split * max(times - x, 0)) / gap. The answer is a gap after that falls to one: a slow path
    counts for less the more rarely it is taken.
    """
    if times.shape[1] == 1:
        return times[:, 0]

    def level(late: Array) -> Array:
        weight = jnp.where(late, split, 0)
        return ((weight * times).sum(axis=1) - gap) / weight.sum(axis=1)

    late, slowest = jnp.ones(times.shape, bool), jnp.where(split > 0, times, 0).max(axis=1)
    for _ in range(_NEWTON_ROUNDS):
        late = times >= jnp.minimum(level(late), slowest)[:, None]
    return level(late) + gap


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

"""How fluid moves from senders through queues. Bytes are bytes on the wire, with headers."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.ops import segment_sum

from gpuvec.fabric.fluid.params import STAGES, Hop, LanePlan, Params

_TINY = 1e-6  # bytes, so that an idle link has shares too
_SHARING_ROUNDS = 3
_NEWTON_ROUNDS = 3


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

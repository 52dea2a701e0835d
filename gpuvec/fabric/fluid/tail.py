"""The time from a flow's last byte leaving its host to its reaching the target."""

import jax.numpy as jnp
from jax import Array

from gpuvec.fabric.fluid.lanes import Lanes
from gpuvec.fabric.fluid.params import STAGES, Params
from gpuvec.fabric.fluid.queues import on_lanes, on_links
from gpuvec.fabric.fluid.state import Fluid

_NEWTON_ROUNDS = 3


def delivery_time(lanes: Lanes, params: Params, fluid: Fluid, gap: Array) -> Array:
    """[lane] µs, were the flow to end now. `gap` [lane] is the mean time between its chunks.

    The last byte waits out the queues of its path. It also cannot clear a link before the link has
    sent what is queued for it further up, which is what matters where short flows converge.
    """
    (up, down, last), (first, second, third) = params.hops, fluid.backlogs
    converging = second + on_links(down, fluid.queued[0])
    waits = on_lanes(up, first / up.rate) + on_lanes(down, second / down.rate)
    waits = jnp.maximum(waits, on_lanes(down, converging / down.rate))
    waits = jnp.where(lanes.crosses[:, None], waits, 0)
    forwarding = (params.split * params.forwarding).sum(axis=1)
    wait = _latest(waits + params.forwarding, params.split, gap) - forwarding

    upstream = (fluid.queued[0] + fluid.queued[1]).sum(axis=1, keepdims=True)
    own = on_lanes(last, third / last.rate)[:, 0]
    converging = on_lanes(last, (third + on_links(last, upstream)) / last.rate)[:, 0]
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

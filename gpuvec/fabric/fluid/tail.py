"""The time from a flow's last byte leaving its host to its reaching the target."""

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.fluid.lanes import Lanes
from gpuvec.fabric.fluid.params import STAGES, Params
from gpuvec.fabric.fluid.queues import Passage, on_lanes, on_links

_NEWTON_ROUNDS = 3


def delivery_time(
    lanes: Lanes, params: Params, passages: tuple[Passage, ...], lost: Array, pace: Array
) -> Array:
    """[lane] µs, were the flow to end now. `pace` [lane] is its mean rate, in bytes/µs.

    The last byte waits out the queues of its path. It also cannot clear a link before the link has
    sent what is queued for it further up, which is what matters where short flows converge.
    """
    (up, down, last), (first, second, third) = params.hops, passages
    converging = second.backlog + on_links(down, first.queued)
    waits = on_lanes(up, first.backlog / up.rate) + on_lanes(down, second.backlog / down.rate)
    waits = jnp.maximum(waits, on_lanes(down, converging / down.rate))
    waits = jnp.where(lanes.crosses[:, None], waits, 0)
    forwarding = (params.split * params.forwarding).sum(axis=1)
    wait = _latest(waits + params.forwarding, params.split, params.chunk / pace) - forwarding

    upstream = (first.queued + second.queued).sum(axis=1, keepdims=True)
    own = on_lanes(last, third.backlog / last.rate)[:, 0]
    converging = on_lanes(last, (third.backlog + on_links(last, upstream)) / last.rate)[:, 0]
    wait = jnp.maximum(wait + own, converging)

    # A notice is still to come for as long as a whole chunk, by Poisson's odds, is in an earlier stage.
    pending = -jnp.expm1(-jnp.cumsum(lost, axis=0) / params.chunk)
    notice = pending.sum(axis=0) * params.loss_trip / STAGES
    return jnp.maximum(wait, notice) + forwarding + params.path_delay


def _latest(times: Array, split: Array, gap: Array) -> Array:
    """When the last to arrive of a sprayed flow's chunks does, from when the last was sent.

    `times` and `split` are [lane, path]. Chunks left `gap` apart, so sum(split * (times - x)+) / gap
    are still out at x. The answer is a gap after that falls to one: a slow path counts for less the
    more rarely it is taken.
    """
    if times.shape[1] == 1:
        return times[:, 0]

    def level(late: Array) -> Array:
        weight = jnp.where(late, split, 0)
        return ((weight * times).sum(axis=1) - gap) / jnp.maximum(weight.sum(axis=1), 1e-9)

    late = jnp.ones(times.shape, bool)
    for _ in range(_NEWTON_ROUNDS):
        late = times >= lax.stop_gradient(level(late))[:, None]
    return level(late) + gap

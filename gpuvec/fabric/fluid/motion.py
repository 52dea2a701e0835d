"""How the fluid would move in a whole step, if no flow started or ended."""

import jax.numpy as jnp
from jax import Array

from gpuvec.fabric.fluid.lanes import Lanes
from gpuvec.fabric.fluid.params import STAGES, Params
from gpuvec.fabric.fluid.queues import cross
from gpuvec.fabric.fluid.senders import sending_rates
from gpuvec.fabric.fluid.state import Fluid


def change(lanes: Lanes, params: Params, fluid: Fluid, sending: Array) -> Fluid:
    """What the step adds to each amount."""
    sent = sending_rates(lanes, params, fluid, sending) * params.step
    passages = cross(lanes, params, fluid.queued, sent, sending)
    drops = jnp.stack([passage.dropped for passage in passages])
    dropped = drops.sum(axis=0)
    delivered = jnp.pad(passages[-1].forwarded.T, ((0, STAGES - 1), (0, 0)))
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

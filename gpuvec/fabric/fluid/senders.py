"""How fast each lane sends: its window, and its share of its host's link."""

import jax.numpy as jnp
from jax import Array
from jax.ops import segment_sum

from gpuvec.fabric.fluid.lanes import Lanes
from gpuvec.fabric.fluid.params import STAGES, Params
from gpuvec.fabric.fluid.state import Fluid

_SHARING_ROUNDS = 3


def sending_rates(lanes: Lanes, params: Params, fluid: Fluid, sending: Array) -> Array:
    """[lane] bytes/µs"""
    lost = fluid.lost.sum(axis=0)
    queued = sum(hop.sum(axis=1) for hop in fluid.queued)
    credit = params.window - queued - fluid.unacknowledged.sum(axis=0) - lost
    acknowledgements = fluid.unacknowledged[-1] * STAGES / params.round_trip
    notices = fluid.lost[-1] * STAGES / params.loss_trip
    # A stage never quite empties, so a flow that awaited every notice would never end. It may
    # resend a step's worth early, and `tail` charges for that.
    unsent = params.host_rate + (fluid.left - lost) / params.step
    wanted = notices + jnp.minimum(acknowledgements + credit / params.step, unsent)
    wanted = jnp.where(sending, jnp.maximum(wanted, 0), 0)
    return jnp.minimum(wanted, _fair_share(lanes, params, wanted))


def _fair_share(lanes: Lanes, params: Params, wanted: Array) -> Array:
    """Round-robin service: what a lane leaves of its share goes to the others, in a few rounds."""
    share = jnp.zeros_like(wanted)
    if lanes.most_per_host == 1:
        return share + params.host_rate
    for _ in range(min(lanes.most_per_host, _SHARING_ROUNDS)):
        hungry = wanted > share
        both = jnp.stack([jnp.where(hungry, 0, wanted), hungry.astype(wanted.dtype)], axis=1)
        taken, rivals = segment_sum(both, lanes.src, lanes.clos.hosts)[lanes.src].T
        share = jnp.where(rivals > 0, (params.host_rate - taken) / jnp.maximum(rivals, 1), share)
    return share

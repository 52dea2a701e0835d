"""What changes in one seed's run. Bytes are bytes on the wire, with headers."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gpuvec.fabric.fluid.lanes import Lanes
from gpuvec.fabric.fluid.params import STAGES, Params

# A lane's phases. DELIVERING is skipped where no receiver raises a counter.
WAITING, SENDING, DELIVERING, ACKNOWLEDGING = range(4)


class Fluid(NamedTuple):
    """What changes steadily through a step."""

    left: Array  # [lane] bytes that are unsent, or were dropped
    queued: tuple[Array, ...]  # for each hop, [lane, path] bytes
    backlogs: tuple[Array, ...]  # the same by link: for each hop, [group, path] bytes
    unacknowledged: Array  # [stage, lane] bytes past the last queue
    lost: Array  # [stage, lane] bytes dropped that the sender does not know of
    retried: Array  # bytes of payload
    backlog_integral: Array  # bytes x µs, over all switch outputs


class State(NamedTuple):
    now: Array  # µs
    flow: Array  # [lane] the one under way or next to start
    phase: Array  # [lane]
    counts: Array  # [counter + 1]
    began: Array  # [lane] µs
    countdown: Array  # [lane] µs to the end of a phase after SENDING
    fluid: Fluid


def init(lanes: Lanes, params: Params) -> State:
    count, dtype = len(lanes.first), params.step.dtype
    zero, each = jnp.zeros((), dtype), jnp.zeros(count, dtype)
    return State(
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

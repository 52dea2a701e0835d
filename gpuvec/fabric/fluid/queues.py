"""The three tiers of switch outputs. Fluid crosses them all within a step, unless it queues."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.ops import segment_sum

from gpuvec.fabric.fluid.lanes import Lanes
from gpuvec.fabric.fluid.params import Hop, Params

_TINY = 1e-6  # bytes, so that an idle link has shares too


class Passage(NamedTuple):
    """A step at one tier."""

    queued: Array  # [lane, path] bytes
    backlog: Array  # [group, path] bytes
    forwarded: Array  # [lane, path] bytes
    dropped: Array  # [lane] bytes
    busy: Array  # how many links transmit, on average


def on_links(hop: Hop, amounts: Array) -> Array:
    """[lane, path] to [group, path]."""
    return segment_sum(amounts, hop.group, len(hop.rate), mode="promise_in_bounds")


def on_lanes(hop: Hop, values: Array) -> Array:
    """[group, ...] to [lane, ...]."""
    return values.at[hop.group].get(mode="promise_in_bounds", wrap_negative_indices=False)


def cross(
    lanes: Lanes, params: Params, queued: tuple[Array, ...], sent: Array, sending: Array
) -> tuple[Passage, Passage, Passage]:
    def serve(hop: int, arriving: Array) -> Passage:
        return _serve(params.hops[hop], params.step, queued[hop], arriving, sending)

    up = serve(0, jnp.where(lanes.crosses, sent, 0)[:, None] * params.split)
    down = serve(1, up.forwarded)
    return up, down, serve(2, jnp.where(lanes.crosses, down.forwarded.sum(axis=1), sent)[:, None])


def _serve(hop: Hop, step: Array, queued: Array, arriving: Array, sending: Array) -> Passage:
    """A link is busy for the share u of the step at which Kingman's formula, burst u² / (1 - u),
    equals what stays behind. With no burst, it sends min(work, capacity).

    Only flows that are still sending lose bytes, since the others could not send them again.
    """
    exposed = jnp.where(sending[:, None], arriving, 0)
    work, at_risk = on_links(hop, queued + arriving), on_links(hop, exposed)
    capacity = hop.rate * step
    root = jnp.sqrt((capacity - work) ** 2 + 4 * hop.burst * work)
    served = 2 * capacity / (capacity + work + root)
    sent = served * work
    excess = jnp.clip(work - sent - hop.room, 0, at_risk)
    taken = work - excess
    dropped = exposed * on_lanes(hop, excess / (at_risk + _TINY))
    held = queued + arriving - dropped
    forwarded = held * on_lanes(hop, jnp.minimum(served * (1 + excess / (taken + _TINY)), 1))
    busy = (sent / capacity).sum()
    return Passage(held - forwarded, taken - sent, forwarded, dropped.sum(axis=1), busy)

"""The three tiers of switch outputs. Fluid crosses them all within a step, unless it queues."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.ops import segment_sum

from gpuvec.fabric.fluid.lanes import Lanes
from gpuvec.fabric.fluid.params import Hop, Params

_TINY = 1e-6  # bytes; keeps the slopes finite at an idle link in a step of no length


class Passage(NamedTuple):
    """A step at one tier."""

    queued: Array  # [lane, path] bytes
    forwarded: Array  # [lane, path] bytes
    dropped: Array  # [lane] bytes
    backlog: Array  # [group, path] bytes


def on_links(hop: Hop, amounts: Array) -> Array:
    """[lane, path] to [group, path]."""
    return segment_sum(amounts, hop.group, len(hop.rate), mode="promise_in_bounds")


def on_lanes(hop: Hop, values: Array) -> Array:
    """[group, ...] to [lane, ...]."""
    return values.at[hop.group].get(mode="promise_in_bounds", wrap_negative_indices=False)


def cross(
    lanes: Lanes, params: Params, queued: tuple[Array, ...], sent: Array, elapsed: Array
) -> tuple[Passage, Passage, Passage]:
    leaving = jnp.where(lanes.crosses, sent, 0)
    up = _serve(params.hops[0], queued[0], leaving[:, None] * params.split, elapsed)
    down = _serve(params.hops[1], queued[1], up.forwarded, elapsed)
    arriving = jnp.where(lanes.crosses, down.forwarded.sum(axis=1), sent)
    return up, down, _serve(params.hops[2], queued[2], arriving[:, None], elapsed)


def _serve(hop: Hop, queued: Array, arriving: Array, elapsed: Array) -> Passage:
    """A link is busy for the share u of the step at which Kingman's formula, burst u² / (1 - u),
    equals what stays behind. With no burst, it sends min(work, capacity).
    """
    new = on_links(hop, arriving)
    work, capacity = on_links(hop, queued) + new, hop.rate * elapsed
    root = jnp.sqrt((capacity - work) ** 2 + 4 * hop.burst * work + _TINY**2)
    served = 2 * capacity / (capacity + work + root)
    excess = jnp.maximum(work * (1 - served) - hop.room, 0)
    refused = excess / (new + _TINY)
    taken = work - excess
    sent = work * served
    shares = on_lanes(hop, jnp.stack([refused, jnp.minimum(sent / (taken + _TINY), 1)], axis=1))
    dropped = arriving * shares[:, 0]
    held = queued + arriving - dropped
    forwarded = held * shares[:, 1]
    return Passage(held - forwarded, forwarded, dropped.sum(axis=1), taken - sent)

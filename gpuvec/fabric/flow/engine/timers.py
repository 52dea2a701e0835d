"""The boundary at which each task next needs attention, under a tree that finds the first.

A timer is one integer: the boundary, and below it the block of its task. So the least of them all
tells both when the next event is, and where.
"""

from itertools import accumulate, pairwise

import jax.numpy as jnp
from jax import Array

from gpuvec.fabric.flow.engine.shape import Shape
from gpuvec.fabric.flow.engine.support import Where, kept, scatter
from gpuvec.runtime.arrays import quotient
from gpuvec.runtime.serial import window, write, write_window

NEVER = 2**42  # a boundary past any time limit
_BLOCK_BITS = 20


def _timer(tick: Array, block: Array) -> Array:
    return jnp.minimum(tick, NEVER) << _BLOCK_BITS | block.astype(jnp.int64)


def _levels(shape: Shape) -> list[int]:
    """Where each begins. The timers are one array, with the tasks' own first."""
    return [0, *accumulate(shape.timer_levels[:-1])]


def new(shape: Shape, ticks: Array) -> Array:
    levels = [_timer(ticks, quotient(jnp.arange(len(ticks)), shape.block))]
    for size in shape.timer_levels[1:]:
        least = levels[-1].reshape(-1, shape.block).min(axis=1)
        levels.append(jnp.pad(least, (0, size - len(least)), constant_values=NEVER << _BLOCK_BITS))
    return jnp.concatenate(levels)


def first(shape: Shape, timers: Array) -> tuple[Array, Array]:
    """Its boundary, and its block."""
    least = kept(timers[_levels(shape)[-1] :].min())
    return least >> _BLOCK_BITS, (least & 2**_BLOCK_BITS - 1).astype(jnp.int32)


def expire(shape: Shape, timers: Array, block: Array, tick: Array) -> tuple[Array, Array]:
    """Without those of a block that are due by this boundary; and which those were."""
    own = kept(window(timers, block * shape.block, shape.block))
    due = own < tick + 1 << _BLOCK_BITS
    timers = write_window(timers, block * shape.block, jnp.where(due, NEVER << _BLOCK_BITS, own))
    for below, level in pairwise(_levels(shape)):
        least = window(timers, below + block * shape.block, shape.block).min()
        timers, block = write(timers, level + block, least), quotient(block, shape.block)
    return timers, due


def set_for(shape: Shape, timers: Array, task: Array, tick: Array, where: Where) -> Array:
    """A task that has an earlier timer keeps that one."""
    levels = enumerate(_levels(shape))
    above = jnp.stack([first + quotient(task, shape.block**up) for up, first in levels], axis=-1)
    own = kept(_timer(tick, quotient(task, shape.block)))
    return jnp.asarray(scatter(shape, "min", timers, above, own[..., None], where))

"""The waiting jobs as a tree, which holds each group's least key below each node.

A search takes logarithmic time, so long as keys do not change and no cap hides a job.
"""

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine.shape import FAN, Shape
from gpuvec.pool.engine.state import Tree
from gpuvec.pool.engine.support import first, numbers, or_never, pick, update, whole
from gpuvec.pool.policies.base import NEVER
from gpuvec.runtime.arrays import min_at, pin, quotient, set_at, take


def empty(shape: Shape) -> Tree:
    def padded(count: int) -> int:
        return -(-count // FAN) * FAN

    levels, below = [], padded(shape.jobs)
    group = jnp.zeros(below, jnp.int64)
    while below > FAN:
        below = padded(below // FAN)
        levels.append(jnp.full((shape.groups, below), NEVER, jnp.int64))
    return Tree(group, group + NEVER, tuple(levels))


def insert(shape: Shape, tree: Tree, place: Array, key: Array, group: Array, where: Array) -> Tree:
    """The job at that place begins to wait. Its key can only lower the least ones."""
    if shape.groups > 1:
        tree = update(tree, place, where, group=(group := pin(group)))
    levels, node = [], place
    for level in tree.levels:
        node = quotient(node, FAN)
        levels.append(min_at(level, group * level.shape[1] + node, key, where))
    return update(tree, place, where, key=key)._replace(levels=tuple(levels))


def remove(shape: Shape, tree: Tree, place: Array, where: Array) -> Tree:
    """The job at that place stops waiting."""
    tree, node = update(tree, place, where, key=NEVER), quotient(place, FAN)
    keys, groups = _leaves(shape, tree, node)
    group = take(tree.group, place) if shape.groups > 1 else whole(0)
    levels, keys = [], or_never(groups == group, keys)
    for level in tree.levels:
        base = group * level.shape[1]
        levels.append(set_at(level, base + node, keys.min(), where))
        node = quotient(node, FAN)
        keys = _children(levels[-1], quotient(base, FAN) + node)
    return tree._replace(levels=tuple(levels))


def _children(table: Array, node: Array) -> Array:
    """[..., child] Of nodes that are counted through the flattened table."""
    rows = table.reshape(-1, FAN).at[node]
    return pin(rows.get(mode="promise_in_bounds", wrap_negative_indices=False))


def _leaves(shape: Shape, tree: Tree, node: Array) -> tuple[Array, Array]:
    keys = _children(tree.key, node)
    return keys, _children(tree.group, node) if shape.groups > 1 else jnp.zeros_like(keys)


def least_keys(shape: Shape, tree: Tree) -> Array:
    """[group] The least key of each, or NEVER."""
    if tree.levels:
        return tree.levels[-1].min(1)
    group = jnp.arange(shape.groups, dtype=jnp.int64)[:, None]
    return or_never(tree.group == group, tree.key).min(1)


def find(shape: Shape, tree: Tree, bounds: Array) -> Array:
    """The first place whose key is within its group's bound, or -1."""
    node, bounds = whole(0), pin(jnp.minimum(bounds, NEVER - 1))
    for level in reversed(tree.levels):
        keys = _children(level, numbers(level) * (level.shape[1] // FAN) + node)
        within = (keys <= bounds[:, None]).any(0)
        node = pick(within.any(), node * FAN + first(within))
    keys, groups = _leaves(shape, tree, node)
    within = keys <= (take(bounds, groups) if shape.groups > 1 else bounds[0])
    return pick(within.any(), node * FAN + first(within), -1)

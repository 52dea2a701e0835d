"""The scheduler's queue. A job keeps its place in it, also while it runs.

Each waiting job has a group and a key, and a tree holds each group's least key below each node.
Every rule then asks for the first job whose key is within a bound for its group, in a time that
grows only with the logarithm of the number of jobs.
"""

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine.params import NEVER, Params
from gpuvec.pool.engine.shape import FAN, Shape
from gpuvec.pool.engine.state import Queue, State
from gpuvec.pool.engine.tools import first, numbers, or_never, row, shift, update, whole
from gpuvec.runtime.arrays import min_at, pin, quotient, set_at, take

ANY = NEVER - 1  # a bound that every waiting job is within


def init_queue(shape: Shape) -> Queue:
    def padded(count: int) -> int:
        return -(-count // FAN) * FAN

    places = 0 if shape.in_order else padded(shape.jobs)
    tree, below = [], places
    while below > FAN:
        below = padded(below // FAN)
        tree.append(jnp.full((shape.queue_groups, below), NEVER, jnp.int64))
    job, group = jnp.zeros(padded(shape.jobs), jnp.int64), jnp.zeros(places, jnp.int64)
    return Queue(whole(0), whole(0), job, group, group + NEVER, tuple(tree))


def join(shape: Shape, params: Params, state: State, where: Array, job: Array) -> State:
    """For the first time."""
    place = jnp.minimum(state.queue.joined, shape.jobs - 1)
    queue = update(state.queue, place, where, job=job)
    state = state._replace(queue=queue._replace(joined=queue.joined + whole(where)))
    return wait(shape, params, state, where, job, place)


def wait(
    shape: Shape, params: Params, state: State, where: Array, job: Array, place: Array
) -> State:
    spec, group, queue = row(state.jobs, job), whole(0), state.queue
    if shape.queue == "fifo_skip":
        group = whole(spec.gpus > params.largest_host)
    elif shape.queue == "backfill":
        group = pin(whole(params.sizes[:-1] < spec.gpus).sum())
    if shape.queue_groups > 1:
        queue = update(queue, place, where, group=group)
    key = spec.gpus if shape.queue == "fifo_skip" else spec.limit
    if not shape.in_order:
        # A new key can only lower the least ones.
        tree, node = [], place
        for level in queue.tree:
            node = quotient(node, FAN)
            tree.append(min_at(level, group * level.shape[1] + node, key, where))
        queue = update(queue, place, where, key=key)._replace(tree=tuple(tree))
    return state._replace(
        queue=queue._replace(length=queue.length + whole(where)),
        waiting=shift(params, state.waiting, state.tick, whole(1), where),
        scheduler=state.scheduler._replace(changed=state.scheduler.changed | where),
    )


def leave(shape: Shape, params: Params, state: State, where: Array, place: Array) -> State:
    queue = state.queue
    if not shape.in_order:
        queue, node = update(queue, place, where, key=NEVER), quotient(place, FAN)
        keys, groups = _leaves(shape, queue, node)
        group = take(queue.group, place) if shape.queue_groups > 1 else whole(0)
        tree, keys = [], or_never(groups == group, keys)
        for level in queue.tree:
            base = group * level.shape[1]
            tree.append(set_at(level, base + node, keys.min(), where))
            node = quotient(node, FAN)
            keys = _children(tree[-1], quotient(base, FAN) + node)
        queue = queue._replace(tree=tuple(tree))
    return state._replace(
        queue=queue._replace(length=queue.length - whole(where)),
        waiting=shift(params, state.waiting, state.tick, whole(-1), where),
    )


def _children(table: Array, node: Array) -> Array:
    """[..., child] Of nodes that are counted through the flattened table."""
    rows = table.reshape(-1, FAN).at[node]
    return pin(rows.get(mode="promise_in_bounds", wrap_negative_indices=False))


def _leaves(shape: Shape, queue: Queue, node: Array) -> tuple[Array, Array]:
    keys = _children(queue.key, node)
    return keys, _children(queue.group, node) if shape.queue_groups > 1 else jnp.zeros_like(keys)


def find(shape: Shape, queue: Queue, bounds: Array) -> tuple[Array, Array]:
    """The first place whose key is within its group's bound, and whether there is one."""
    node = whole(0)
    for level in reversed(queue.tree):
        keys = _children(level, numbers(level) * (level.shape[1] // FAN) + node)
        within = (keys <= bounds[:, None]).any(0)
        node = pin(jnp.where(within.any(), node * FAN + first(within), 0))
    keys, groups = _leaves(shape, queue, node)
    within = keys <= (take(bounds, groups) if shape.queue_groups > 1 else bounds[0])
    return pin(node * FAN + first(within)), pin(within.any())


def head(shape: Shape, queue: Queue) -> Array:
    """The first place of a queue that is not empty."""
    if shape.in_order:
        return jnp.minimum(queue.joined - queue.length, shape.jobs - 1)
    return find(shape, queue, jnp.full(shape.queue_groups, ANY, jnp.int64))[0]


def shortest(shape: Shape, queue: Queue) -> Array:
    least = (queue.tree[-1] if queue.tree else queue.key).min()
    return find(shape, queue, least[None])[0]

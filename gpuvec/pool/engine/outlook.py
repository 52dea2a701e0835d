"""When GPUs will be free, for policies that look ahead.

Each row of the due times [host, gpu] is sorted: 0 for a free GPU, then the times at which the
others are due, then NEVER for padding.
"""

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.shortcuts import branch
from gpuvec.pool.engine.state import State
from gpuvec.pool.engine.support import least, least_that, numbers, or_never, pick, whole
from gpuvec.pool.policies.base import NEVER, Job
from gpuvec.runtime.arrays import pin, take


def no_gpus_due(shape: Shape, params: Params) -> Array:
    real = jnp.arange(shape.host_gpus, dtype=jnp.int64) < jnp.asarray(params.hosts.gpus)[:, None]
    return jnp.where(real, whole(0), NEVER)


def gpus_due_by(gpu_due: Array, time: Array) -> Array:
    """[host] How many are free or due by then."""
    return pin(whole(gpu_due <= time).sum(1))


def _moved(rows: Array, by: Array) -> Array:
    """Each row from its entry `by` on."""
    column = jnp.clip(numbers(rows.T) + by[:, None], 0, rows.shape[1] - 1)
    return take(rows, numbers(rows)[:, None] * rows.shape[1] + column)


def book_gpus(gpu_due: Array, count: Array, due: Array) -> Array:
    """In each row, `count` zeros become `due`."""
    column, end, count = numbers(gpu_due.T), gpus_due_by(gpu_due, due)[:, None], pin(count)
    kept = jnp.where(column < end, due, gpu_due)
    return pick(column < end - count[:, None], _moved(gpu_due, count), kept)


def release_gpus(gpu_due: Array, count: Array, due: Array) -> Array:
    """In each row, `count` entries of `due` become zeros."""
    column, end, count = numbers(gpu_due.T), gpus_due_by(gpu_due, due)[:, None], pin(count)
    moved = jnp.where(column < count[:, None], 0, _moved(gpu_due, -count))
    return pick(column < end, moved, gpu_due)


def back_at(shape: Shape, state: State) -> Array:
    """[host] 0 if it is open, and otherwise when the scheduler is told that it will be."""
    view, hosts = state.view, state.hosts
    back = jnp.zeros_like(view.owner) if view.drained_until is None else view.drained_until
    if shape.failing:
        back = jnp.maximum(back, jnp.where(hosts.scheduled & 1 > 0, hosts.scheduled_due, 0))
        back = jnp.maximum(back, jnp.where(hosts.random & 1 > 0, hosts.random_due, 0))
    return pick(view.is_open, 0, or_never(back > 0, back))


def free_by(shape: Shape, state: State, time: Array) -> Array:
    """[host] What each would have by then."""
    time = jnp.clip(time, 0, NEVER - 1)
    return pick(back_at(shape, state) <= time, gpus_due_by(state.view.gpu_due, time))


def fit_time(shape: Shape, params: Params, state: State, job: Job, sizes: Array) -> Array:
    """When the job first fits on hosts of these sizes. One of size 0 is of no use to it."""
    gpu_due, back, gpus = state.view.gpu_due, back_at(shape, state), whole(job.gpus)

    def with_free(count: Array) -> Array:
        """[host] When each first has that many."""
        cell = numbers(sizes) * gpu_due.shape[1] + jnp.clip(count, 1, gpu_due.shape[1]) - 1
        return pin(or_never((sizes > 0) & (count <= sizes), jnp.maximum(take(gpu_due, cell), back)))

    def totalling(wanted: Array, times: Array, amounts: Array | int) -> Array:
        return least_that(lambda time: jnp.where(times <= time, amounts, 0).sum() >= wanted, times)

    def on_one() -> Array:
        return least(with_free(gpus))

    def on_one_or_whole() -> Array:
        return jnp.minimum(on_one(), totalling(gpus, with_free(sizes), sizes))

    def evenly() -> Array:
        each, larger = jnp.divmod(gpus, jnp.maximum(job.nodes, 1))
        with_more = jnp.where(larger > 0, totalling(larger, with_free(each + 1), 1), 0)
        return jnp.maximum(totalling(job.nodes, with_free(each), 1), with_more)

    def on_several() -> Array:
        if not shape.counts_nodes:
            return on_one_or_whole()
        return branch(state, job.nodes > 0, evenly, on_one_or_whole)

    if not shape.spanning:
        return on_one()
    may_span = jnp.where(job.nodes > 0, job.nodes > 1, gpus > params.smallest_host)
    return pin(branch(state, may_span, on_several, on_one))

"""EASY backfilling: which jobs may pass the first in the queue, and on which GPUs."""

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.pool.engine import bookings, queue
from gpuvec.pool.engine.params import Params, Placement
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import State
from gpuvec.pool.engine.tools import numbers, or_never, whole
from gpuvec.runtime.arrays import pin, take


def choose(shape: Shape, params: Params, state: State, free: Array) -> tuple[Array, Array, Array]:
    """The next place to serve, whether there is one, and the GPUs that its job may have."""
    head = queue.head(shape, state.queue)
    gpus = take(state.jobs.gpus, take(state.queue.job, head))
    shadow = _shadow_time(shape, params, state, gpus)
    later = pin(whole(state.view.gpu_due <= shadow).sum(1) * whole(state.view.known))
    first_fit = Placement(whole(0), jnp.bool_(False))
    reserved = bookings.place(shape, params, first_fit, whole(0), later, gpus)[0]
    reserved = jnp.where((reserved > 0) & (gpus > params.largest_host), later, reserved)
    spare, gap = pin(jnp.minimum(free, later - reserved)), shadow - state.tick

    sizes = jnp.asarray(params.sizes)
    bounds = jnp.where(bookings.fits(params, free, sizes), gap, -1)
    bounds = pin(jnp.where(bookings.fits(params, spare, sizes), queue.ANY, bounds))
    other, found = queue.find(shape, state.queue, jnp.minimum(bounds, queue.ANY))
    head_fits = bookings.fits(params, free, gpus)
    long = ~head_fits & (take(state.queue.key, other) > gap)
    return jnp.where(head_fits, head, other), head_fits | found, jnp.where(long, spare, free)


def _shadow_time(shape: Shape, params: Params, state: State, gpus: Array) -> Array:
    view, sizes = state.view, jnp.asarray(params.hosts.gpus)

    def free_by(count: Array) -> Array:
        """[host] When each would have that many GPUs free."""
        cell = numbers(sizes) * shape.host_gpus + jnp.clip(count, 1, shape.host_gpus) - 1
        return or_never(view.known & (count <= sizes), take(view.gpu_due, cell))

    on_one = free_by(gpus).min()
    if not shape.spanning:
        return pin(on_one)
    times = pin(free_by(sizes))
    if not shape.sorts_hosts:
        gained = jnp.where(times <= times[:, None], sizes, 0).sum(1)
    else:
        times, sizes = lax.sort((times, sizes), num_keys=1, is_stable=False)
        gained = sizes.cumsum()
    on_several = or_never(gained >= gpus, times).min()
    return pin(jnp.where(gpus > params.largest_host, on_several, on_one))

"""The parts of shared GPUs. The GPUs themselves are booked and released as any other is."""

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine.outlook import book_gpus, release_gpus
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.shortcuts import Window, on_host
from gpuvec.pool.engine.state import State
from gpuvec.pool.engine.support import emit, first, numbers, pick, update, whole
from gpuvec.pool.engine.work import job_of
from gpuvec.pool.model.units import SHARE_ONE
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.arrays import take


def take_share(
    shape: Shape,
    state: State,
    where: Array,
    lease: Array,
    share: Array,
    host: Array,
    joins: Array,
    slot: Array,
) -> State:
    """The lease takes its parts of a shared GPU: one that it joins, or one that it is to book."""
    view = state.view
    slots = host * shape.host_gpus + jnp.arange(shape.host_gpus, dtype=jnp.int64)
    slot = pick(joins, slot, first(take(view.parts, slots) < 0))
    cell = host * shape.host_gpus + slot
    left = jnp.where(joins, take(view.parts, cell), SHARE_ONE) - whole(share)
    state = state._replace(leases=update(state.leases, lease, where, slot=slot))
    if not shape.looks_ahead:
        return set_parts(state, where, lease, left)
    before = pick(joins, take(view.shared_due, cell))
    due = jnp.maximum(before, take(state.leases.due, lease))

    def postpone(state: State, where: Array, window: Window) -> State:
        view, here = window.of(state.view), where & (window.hosts == host)
        moved, own = whole(here & joins), here[:, None] & (numbers(slots) == slot)
        gpu_due = book_gpus(release_gpus(view.gpu_due, moved, before), moved, due)
        return window.written(
            state, gpu_due=gpu_due, shared_due=jnp.where(own, due, view.shared_due)
        )

    return set_parts(on_host(state, where, host, postpone), where, lease, left)


def set_parts(state: State, where: Array, lease: Array, left: Array) -> State:
    host, slot = take(state.leases.host, lease), take(state.leases.slot, lease)

    def on(state: State, where: Array, window: Window) -> State:
        parts = window.of(state.view.parts)
        own = (where & (window.hosts == host))[:, None] & (numbers(parts.T) == slot)
        parts = pick(own, left, parts)
        return window.written(state, parts=parts, roomiest=parts.max(1, initial=0))

    state = on_host(state, where, host, on)
    return emit(state, where, Kind.SHARE, job_of(state, lease), host, slot)

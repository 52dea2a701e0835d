"""Asks the placement where a job goes, and completes its answer."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gpuvec.pool.engine import views
from gpuvec.pool.engine.ledger import Booking
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.queueing import Choice, checked
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.shortcuts import branch, reread
from gpuvec.pool.engine.state import State
from gpuvec.pool.engine.support import either, first, first_by, numbers, put, whole
from gpuvec.pool.policies import calls
from gpuvec.pool.policies.base import Cluster, Job
from gpuvec.runtime.arrays import pin, quotient, remainder, take


def choose_hosts(
    shape: Shape, params: Params, state: State, where: Array, number: Array, choice: Choice
) -> tuple[State, Booking]:
    """Where a job that fits goes: on a shared GPU, or else where the placement puts it."""
    placement, old = shape.placement.bind(params.placement), state.scheduler.placement_state
    job, cluster = (
        views.waiting_job(shape, params, state, number),
        views.cluster(shape, params, state),
    )
    joins, cell = jnp.bool_(False), whole(0)
    if shape.sharing:
        has_room = choice.joinable & (cluster.usable(job, cluster.shared) >= job.share)
        joins, parts = pin((job.share > 0) & has_room.any()), state.view.parts
        with_room = has_room[:, None] & (parts >= job.share)
        cell = branch(
            state, joins, lambda: first_by(parts.ravel(), with_room.ravel()), lambda: cell
        )
    free = cluster.free if choice.free is None else choice.free
    cluster = replace(
        cluster, free=reread(state, cluster.usable(job, free)) if shape.typed else free
    )
    job = job._replace(spans=pin(cluster.takes_several(job, cluster.free) & ~joins))
    host, start, mistakes = calls.next_host(placement, job, cluster, old)
    host = pin(jnp.clip(host, 0, shape.hosts - 1))
    booking = Booking(host, host, whole(1))
    if shape.spanning:
        alone = booking._replace(spread=jnp.zeros(shape.hosts, jnp.int32))
        several = partial(_host_by_host, params, state) if state.racks else _all_at_once
        booking = branch(state, job.spans, partial(several, cluster, job, start), lambda: alone)
    placed = where & ~joins
    new = either(placed, calls.next_state(placement, job, cluster, old, booking.last), old)
    state = state._replace(scheduler=state.scheduler._replace(placement_state=new))
    if shape.sharing:
        host = jnp.where(joins, quotient(cell, shape.host_gpus), booking.lowest)
        booking = booking._replace(lowest=host, joins=joins, slot=remainder(cell, shape.host_gpus))
    return checked(shape, state, mistakes, placed), jax.tree.map(pin, booking)


def _all_at_once(cluster: Cluster, job: Job, start: Array) -> Booking:
    with jax.numpy_dtype_promotion("standard"):
        used = pin(cluster.spread(job, cluster.free, start)[1].astype(jnp.int32))
    host, taken = numbers(used), used > 0
    turn = pin(host + jnp.where(host < start, len(host), 0))
    last = first(turn == jnp.where(taken, turn, -1).max())
    return Booking(first(taken), last, whole(taken).sum(), used)


def _host_by_host(
    params: Params, state: State, cluster: Cluster, job: Job, start: Array
) -> Booking:
    """What `Cluster.spread` gives, for a sprint, which goes no further than it must."""
    hosts, index = len(cluster.gpus), cluster.index
    by_rack = index is not None and cluster.free is index.free
    each, larger = jnp.divmod(job.gpus, jnp.maximum(job.nodes, 1))
    least = jnp.where(job.nodes > 0, each, params.smallest_host)

    def following(host: Array) -> Array:
        return jnp.where(host + 1 < hosts, host + 1, 0)

    def visit(carried: tuple[Array, Array, Array, Array, Booking]) -> Any:
        left, more, others, host, so_far = carried
        if by_rack:
            host = pin(cluster.by_free(job._replace(gpus=least), 0, host))
            free = whole(take(state.view.unbooked, host))
        else:
            host = lax.while_loop(lambda host: take(cluster.free, host) < least, following, host)
            free = take(cluster.free, host)
        is_more = (more > 0) & (free > each)
        is_other = ~is_more & (others > 0)
        evenly = jnp.where(is_more | is_other, each + whole(is_more), 0)
        wholly = jnp.where(free == take(cluster.gpus, host), jnp.minimum(free, left), 0)
        used = pin(jnp.where(job.nodes > 0, evenly, wholly))
        lowest = jnp.where(used > 0, jnp.minimum(so_far.lowest, host), so_far.lowest)
        spread = put(so_far.spread, host, used, used > 0)
        booking = Booking(lowest, host, so_far.width + whole(used > 0), spread)
        return (
            left - used,
            more - whole(is_more),
            others - whole(is_other),
            following(host),
            booking,
        )

    nowhere = Booking(whole(hosts), whole(0), whole(0), jnp.zeros(hosts, jnp.int32))
    begin = (
        job.gpus,
        larger,
        job.nodes - larger,
        jnp.where((start >= 0) & (start < hosts), start, 0),
    )
    return lax.while_loop(lambda carried: carried[0] > 0, visit, (*begin, nowhere))[-1]

"""Jobs join and leave the queue, and the queue order is asked which goes next."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.pool.engine import queue_table, queue_tree, usage, views, work
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape, Short
from gpuvec.pool.engine.shortcuts import branch, reread
from gpuvec.pool.engine.state import QueueState, State, Waiting
from gpuvec.pool.engine.support import either, shift, stop, update, whole
from gpuvec.pool.policies import calls
from gpuvec.pool.policies.base import Job
from gpuvec.runtime.arrays import pin, take


def checked(shape: Shape, state: State, mistakes: Array, where: Array) -> State:
    return stop(state, mistakes, where) if shape.checks_policies else state


def empty_queue(shape: Shape) -> QueueState:
    none = jnp.zeros(shape.jobs, jnp.int64)
    waiting = None if shape.in_order else (queue_table if shape.scans else queue_tree).empty(shape)
    return QueueState(whole(0), whole(0), none, none if shape.preempts else None, waiting)


def begin(shape: Shape, params: Params, state: State) -> State:
    """Give both policies their initial states."""
    cluster = views.cluster(shape, params, state)
    scheduler = state.scheduler._replace(
        queue_state=calls.initial_state(shape.queue.bind(params.queue), cluster),
        placement_state=calls.initial_state(shape.placement.bind(params.placement), cluster),
    )
    return state._replace(scheduler=scheduler)


def enqueue(
    shape: Shape, params: Params, state: State, where: Array, job: Job, place: Array
) -> State:
    """The job waits at its place, with the key and the group that the queue order gives it."""
    number, order = job.number, shape.queue.bind(params.queue)
    key, group, rank, mistakes = calls.waits_as(order, job, state.tick)
    if order.by_size:
        group = whole(work.request_of(params, state, number).group)
    group = jnp.clip(group, 0, shape.groups - 1) if shape.groups > 1 else whole(0)
    queue = update(state.queue, place, where, rank=rank)
    if shape.scans:
        amount = work.amount_of(shape, params, state, number)
        new = place, key, group, number, job.gpus, amount, job.submit_us, job.user, job.priority
        state = stop(state, Short.WAITING, where & (queue.length == shape.table_rows))
        queue = queue._replace(waiting=queue_table.insert(queue, Waiting(*new), where))
    elif not shape.in_order:
        queue = queue._replace(
            waiting=queue_tree.insert(shape, queue.waiting, place, key, group, where)
        )
    state = state._replace(
        queue=queue._replace(length=queue.length + whole(where)),
        waiting=shift(params, state.waiting, state.tick, whole(1), where),
        scheduler=state.scheduler._replace(changed=state.scheduler.changed | where),
    )
    return checked(shape, state, mistakes, where)


def dequeue(shape: Shape, params: Params, state: State, where: Array, place: Array) -> State:
    queue = state.queue
    if shape.scans:
        queue = queue._replace(waiting=queue_table.remove(queue, place, where))
    elif not shape.in_order:
        queue = queue._replace(waiting=queue_tree.remove(shape, queue.waiting, place, where))
    return state._replace(
        queue=queue._replace(length=queue.length - whole(where)),
        waiting=shift(params, state.waiting, state.tick, whole(-1), where),
    )


class Choice(NamedTuple):
    fits: Array
    preempts: Array  # whether it does not fit, and can preempt
    place: Array
    free: Array | None  # [host] the GPUs that it may have, unless that is all
    joinable: Array  # [host]


def choose_job(shape: Shape, params: Params, state: State, acts: Array) -> tuple[State, Choice]:
    """A job that has begun to preempt stays chosen until it fits."""
    order, cluster = shape.queue.bind(params.queue), views.cluster(shape, params, state)
    old, claimant = state.scheduler.queue_state, state.scheduler.claimant

    queue = views.queue(shape, params, state)
    place, free, joinable, mistakes = calls.next_place(order, queue, cluster, old)
    restricts = free is not cluster.free
    if shape.preempts:
        place, joinable = jnp.where(claimant < 0, place, claimant), joinable | (claimant >= 0)
        free = jnp.where(claimant < 0, free, cluster.free) if restricts else free
    chosen = jnp.bool_(True) if shape.in_order else place >= 0
    mistakes = mistakes if shape.checks_policies else whole(0)
    answer = chosen, jnp.clip(place, 0, shape.jobs - 1), free if restricts else None, mistakes
    # A GPU would otherwise read the queue again after the pass has changed it, from a copy.
    chosen, place, offer, mistakes = answer if state.racks else lax.optimization_barrier(answer)
    state = checked(shape, state, mistakes, acts)
    offer = None if offer is None else reread(state, offer)
    job = views.waiting_job(shape, params, state, number := take(state.queue.job, place))
    amount = work.amount_of(shape, params, state, number)
    chosen &= acts & usage.within_caps(shape, params, state, job.user, amount)
    preempts = jnp.bool_(False)
    fits = pin(
        branch(state, chosen, lambda: cluster.can_place(job, offer, joinable), lambda: preempts)
    )

    def by_preempting() -> Array:
        return cluster.can_start(job, take(state.queue.rank, place)) & ~cluster.can_place(job)

    if shape.preempts:
        preempts = pin(branch(state, chosen & ~fits, by_preempting, lambda: jnp.bool_(False)))
    new = either(fits, calls.next_state(order, job, cluster, old), old)
    state = state._replace(scheduler=state.scheduler._replace(queue_state=new))
    return state, Choice(fits, preempts, place, offer, joinable)

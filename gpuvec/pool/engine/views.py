"""The engine's arrays as policies see them. XLA drops the parts that a policy does not read."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from gpuvec.pool.engine import outlook, queue_table, queue_tree, racks, usage, work
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.shortcuts import branch, reread, running_sum
from gpuvec.pool.engine.state import FREE, RUNNING, LeaseTable, State, Table, Waiting
from gpuvec.pool.engine.support import count_rows, either, or_never, pick, row, whole
from gpuvec.pool.policies import calls
from gpuvec.pool.policies.base import NEVER, Cluster, Job, Need, Queue, lacking
from gpuvec.runtime.arrays import take


def waiting_job(shape: Shape, params: Params, state: State, number: Array) -> Job:
    """Of one number, or of an array of them."""
    own, request = (
        row(state.jobs, number),
        jax.tree.map(whole, work.request_of(params, state, number)),
    )
    (kept, service, _), none = work.progress_of(state, number), jnp.zeros_like(number)
    # A constant lets XLA drop what is done for a feature that is not in use.
    return Job(
        number=number,
        client=work.client_of(params, state, number),
        gpus=own.gpus,
        spans=own.gpus > params.largest_host if shape.spanning else none > 0,
        limit_us=work.limit_of(shape, params, state, number),
        submit_us=own.submit,
        restarts=own.restarts,
        seed=state.seed,
        nodes=request.nodes if shape.counts_nodes else none,
        types=request.types,
        share=request.share if shape.sharing else none,
        user=request.user,
        priority=request.priority,
        left_us=jnp.maximum(jnp.where(request.limit > 0, request.limit, own.duration) - kept, 0),
        service_us=service,
        run_us=none - 1,
    )


def running_job(shape: Shape, params: Params, state: State, leases: LeaseTable) -> Job:
    """Of one row of the table of leases, or of all."""
    job = waiting_job(shape, params, state, jnp.maximum(leases.job, 0))
    run, ticks = work.run_of(leases), state.tick - leases.started
    left = jnp.maximum(
        leases.left - work.as_work(run, work.computed(shape, params, run, ticks)[0]), 0
    )
    return job._replace(left_us=left, service_us=leases.service + ticks, run_us=ticks)


def lease_ranks(shape: Shape, params: Params, state: State) -> Array:
    """[lease] For preemption, with -NEVER for those that no job may preempt."""
    leases, order = state.leases, shape.queue.bind(params.queue)
    jobs = running_job(shape, params, state, leases)
    ranks = _for_each(lambda job: calls.rank(order, job, state.tick), jobs)
    may = (leases.job >= 0) & (leases.status == RUNNING) & (jobs.run_us > 0) & (jobs.share == 0)
    return pick(may, ranks, -NEVER)


def by_gpu(state: State, by_lease: Array, free: int, otherwise: int) -> Array:
    """[gpu, host] The value of each one's lease. A host that is not open has `otherwise`."""
    holder = whole(state.view.holder).T  # so that a sum over a host's GPUs adds whole rows
    rest = jnp.where(holder == FREE, whole(free), otherwise)
    values = jnp.where(holder >= 0, take(by_lease, jnp.maximum(holder, 0)), rest)
    return pick(state.view.is_open, values, otherwise)


def _for_each(function: Callable[[Job], Any], jobs: Job) -> Any:
    """A policy's functions are written for one job."""
    return jax.vmap(function, (Job(*[0] * len(Job._fields))._replace(seed=None),))(jobs)  # type: ignore[arg-type]


def cluster(shape: Shape, params: Params, state: State) -> Cluster:
    view, sizes = state.view, jnp.asarray(params.hosts.gpus)
    is_open, blind = view.is_open, lacking("looks ahead", "looks_ahead")

    def free_by(time: ArrayLike) -> Array:
        return outlook.free_by(shape, state, whole(time))

    def fit_time(job: Job) -> Array:
        return outlook.fit_time(shape, params, state, job, seen.usable(job, sizes))

    def free_for(rank: Array) -> Array:
        ranks = by_gpu(state, lease_ranks(shape, params, state), NEVER, -NEVER)
        return count_rows(ranks > whole(rank)[..., None, None])

    seen = Cluster(
        gpus=sizes,
        free=reread(state, whole(jnp.where(is_open, view.unbooked, 0))),
        largest_host=jnp.asarray(params.largest_host),
        now_us=state.tick,
        free_by=free_by if shape.looks_ahead else blind,
        fit_time=fit_time if shape.looks_ahead else blind,
        speeds=jnp.asarray(params.hosts.speed),
        types=1 << jnp.asarray(params.hosts.type) if shape.typed else None,
        shared=pick(is_open, view.roomiest) if shape.sharing else None,
        spans=shape.spanning,
        counts_nodes=shape.counts_nodes,
        total_gpus=jnp.asarray(params.pool_gpus),
        priorities=jnp.asarray(params.priorities),
        free_for=free_for if shape.preempts else None,
        branch=partial(branch, state),
        running_sum=partial(running_sum, state),
    )
    seen = replace(seen, index=racks.index(state, sizes, seen.free))
    if shape.shares_fairly and state.usage:
        return replace(seen, fair_share=partial(usage.fair_share, params, state.usage, state.tick))
    return seen


def queue(shape: Shape, params: Params, state: State) -> Queue:
    own, waiting = state.queue, state.queue.waiting

    def each_bound(bound: ArrayLike) -> Array:
        return jnp.broadcast_to(whole(bound), (shape.groups,))

    def job(place: ArrayLike) -> Job:
        at = jnp.clip(whole(place), 0, shape.jobs - 1)
        waits = at == place
        if waiting is not None:
            waits &= take(waiting.row, at) >= 0 if shape.scans else take(waiting.key, at) < NEVER
        found = waiting_job(shape, params, state, take(own.job, at))
        return either(waits, found, jax.tree.map(jnp.zeros_like, found))._replace(seed=state.seed)

    def allowed(rows: Waiting) -> Array:
        return usage.within_caps(shape, params, state, rows.user, rows.amount)

    def scanned(order: Callable[[Job], tuple[Any, ...]]) -> Queue:
        def of_rows(rows: Waiting) -> tuple[Any, ...]:
            jobs = waiting_job(shape, params, state, rows.number)._replace(
                gpus=rows.gpus, submit_us=rows.submit, user=rows.user, priority=rows.priority
            )
            return tuple(map(whole, _for_each(order, jobs)))

        def find(bound: ArrayLike) -> Array:
            def among(rows: Waiting) -> Array:
                within = take(each_bound(bound), rows.group) if jnp.ndim(bound) else whole(bound)
                return allowed(rows) & (rows.key <= within)

            return queue_table.find(own, among, of_rows)

        return replace(
            view(queue_table.least_keys(shape, own, allowed), find),
            ordered=scanned,
            counts=own.waiting.counts,
        )

    def view(least_keys: Array, find: Callable[[ArrayLike], Array]) -> Queue:
        needs = Need(*map(jnp.asarray, params.needs))
        return Queue(own.length, needs.gpus, least_keys, find, job, needs)

    if waiting is None:  # all keys are alike, and the queue is searched only if a job waits
        return view(or_never(each_bound(0) > 0, 0), lambda _: own.joined - own.length)
    if isinstance(waiting, Table):
        return scanned(lambda _: ())
    least_keys = queue_tree.least_keys(shape, waiting)
    return view(least_keys, lambda bound: queue_tree.find(shape, waiting, each_bound(bound)))

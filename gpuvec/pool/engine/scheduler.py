"""The scheduler: what it does with requests, beacons and maintenance, its passes and grants."""

from functools import partial

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine import ledger, network, placing, queueing, runs, views, work
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.preemption import preempt
from gpuvec.pool.engine.racks import recounted
from gpuvec.pool.engine.shape import Shape, Short
from gpuvec.pool.engine.shortcuts import Window, when
from gpuvec.pool.engine.state import Frame, State
from gpuvec.pool.engine.support import emit, first, numbers, row, stop, update, whole
from gpuvec.pool.policies.base import NEVER
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.arrays import take


def hear_request(shape: Shape, params: Params, state: State, where: Array, job: Array) -> State:
    """The job is rejected, or gets the next place in the queue."""
    accepted = work.request_of(params, state, job).accepted
    state, joins = ledger.settle(state, where & ~accepted, job), where & accepted
    place = jnp.minimum(state.queue.joined, shape.jobs - 1)
    queue = update(state.queue, place, joins, job=job)
    state = state._replace(queue=queue._replace(joined=queue.joined + whole(joins)))
    # It has no past, and to read those columns before a later stage writes them would copy them.
    new = views.waiting_job(shape, params, state._replace(progress=None), job)
    state = queueing.enqueue(shape, params, state, joins, new._replace(restarts=whole(0)), place)
    return emit(state, where, jnp.where(accepted, whole(int(Kind.QUEUE)), int(Kind.REJECT)), job)


def hear_beacon(shape: Shape, params: Params, state: State, where: Array, frame: Frame) -> State:
    host = jnp.minimum(frame.subject, shape.hosts - 1)
    if shape.failing:
        failed = where & (take(state.view.failures, host) != frame.stamp)
        state = ledger.revoke(shape, state, failed, host)
        state = state._replace(view=update(state.view, host, where, failures=frame.stamp))
    state = put_off_expiry(params, state, where, host)
    return see(state, where & ~take(state.view.known, host), host, jnp.bool_(True))


def put_off_expiry(params: Params, state: State, where: Array, host: Array) -> State:
    expiry = state.tick + take(params.hosts.timeout, host)
    return state._replace(view=update(state.view, host, where, expiry=expiry))


def see(state: State, where: Array, host: Array, known: Array) -> State:
    """The host becomes known, or is lost."""
    state = state._replace(
        view=update(state.view, host, where, known=known),
        scheduler=state.scheduler._replace(changed=state.scheduler.changed | where),
    )
    state = recounted(state, host)
    return emit(state, where, jnp.where(known, whole(int(Kind.KNOWN)), int(Kind.LOST)), host)


def expire(shape: Shape, params: Params, state: State, acts: Array) -> State:
    if not shape.revoking:
        return stop(state, Short.REVOKING, acts)
    host = first(state.view.expiry == state.tick)
    state = state._replace(view=update(state.view, host, acts, expiry=NEVER))
    return see(ledger.revoke(shape, state, acts, host), acts, host, jnp.bool_(False))


def drain(shape: Shape, params: Params, state: State, acts: Array) -> State:
    """One host's maintenance begins or ends."""
    scheduler = state.scheduler
    _, host, until = row(params.drains, scheduler.drains)
    state = state._replace(
        view=update(state.view, host, acts, drained_until=until),
        scheduler=scheduler._replace(
            changed=scheduler.changed | acts, drains=scheduler.drains + whole(acts)
        ),
    )
    state = recounted(state, host)
    return emit(state, acts, jnp.where(until > 0, whole(int(Kind.DRAIN)), int(Kind.UNDRAIN)), host)


def make_pass(shape: Shape, params: Params, state: State, acts: Array) -> State:
    """Grant one lease, or preempt one. The pass goes on in a later step, unless it did neither."""
    state, choice = queueing.choose_job(shape, params, state, acts)
    scheduler = state.scheduler
    changed = jnp.where(acts, choice.fits | choice.preempts, scheduler.changed)
    state = state._replace(scheduler=scheduler._replace(changed=changed))
    if shape.preempts:
        claimant = jnp.where(choice.preempts, choice.place, jnp.where(acts, -1, scheduler.claimant))
        state = state._replace(scheduler=state.scheduler._replace(claimant=claimant))
        state = when(state, choice.preempts, partial(preempt, shape, params), choice.place)
    return when(state, choice.fits, partial(_lease, shape, params), choice)


def _lease(
    shape: Shape, params: Params, state: State, where: Array, choice: queueing.Choice
) -> State:
    job = take(state.queue.job, choice.place)
    state, booking = placing.choose_hosts(shape, params, state, where, job, choice)
    state = queueing.dequeue(shape, params, state, where, choice.place)
    state, lease = ledger.book(shape, params, state, where, job, booking)
    state = state._replace(leases=update(state.leases, lease, where, place=choice.place))
    amount = work.amount_of(shape, params, state, job)
    state = emit(state, where, Kind.LEASE, job, booking.lowest, amount)
    if not shape.segments:
        return runs.start(shape, params, state, where, lease)
    granting = jnp.where(where, lease, state.scheduler.granting)
    grantee = jnp.where(where, booking.lowest, state.scheduler.grantee)
    return state._replace(scheduler=state.scheduler._replace(granting=granting, grantee=grantee))


def grant(shape: Shape, params: Params, state: State, acts: Array) -> State:
    """Post one LeaseGrant of the latest lease."""
    scheduler, following = state.scheduler, whole(shape.hosts)
    lease, to_host = jnp.maximum(scheduler.granting, 0), scheduler.grantee < shape.hosts
    job, host = work.job_of(state, lease), jnp.minimum(scheduler.grantee, shape.hosts - 1)
    client_segment = take(params.clients.segment, work.client_of(params, state, job))
    state = network.post(
        state,
        acts,
        params.scheduler_segment,
        Kind.LEASE_GRANT,
        target=jnp.where(to_host, take(params.hosts.segment, host), client_segment),
        subject=job,
        lease=lease,
        node=host,
        stamp=take(state.jobs.restarts, job) if shape.revoking else 0,
        heeded=to_host,
    )
    if shape.spanning:
        each = numbers(state.view.owner)
        booked = ledger.holding(shape, params, state, lease, Window(each))[0]
        following = jnp.where((booked > 0) & (each > host), each, shape.hosts).min()
    scheduler = scheduler._replace(
        granting=jnp.where(acts & ~to_host, -1, scheduler.granting),
        grantee=jnp.where(acts, following, scheduler.grantee),
    )
    return state._replace(scheduler=scheduler)

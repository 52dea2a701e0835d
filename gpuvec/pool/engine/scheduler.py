"""The scheduler: what it does with requests and beacons, its passes, and its grants."""

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine import containers, ledger, network, policies
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape, Short
from gpuvec.pool.engine.state import Events, Frame, Staged, State
from gpuvec.pool.engine.support import first, numbers, shift, stop, update, whole
from gpuvec.pool.policies.base import NEVER
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.arrays import take


def hear_request(shape: Shape, params: Params, state: State, where: Array, job: Array) -> Staged:
    """The job is rejected, or gets the next place in the queue."""
    too_large = take(state.jobs.gpus, job) > params.pool_gpus
    state, joins = ledger.settle(state, where & too_large, job), where & ~too_large
    place = jnp.minimum(state.queue.joined, shape.jobs - 1)
    queue = update(state.queue, place, joins, job=job)
    state = state._replace(queue=queue._replace(joined=queue.joined + whole(joins)))
    state = policies.enqueue(shape, params, state, joins, job, place, restarts=whole(0))
    kind = jnp.where(too_large, whole(int(Kind.REJECT)), int(Kind.QUEUE))
    return state, [Events(where, state.tick, kind, job)]


def hear_beacon(shape: Shape, params: Params, state: State, where: Array, frame: Frame) -> Staged:
    host = jnp.minimum(frame.subject, shape.hosts - 1)
    view = update(state.view, host, where, expiry=state.tick + take(params.hosts.timeout, host))
    if shape.failing:
        state = ledger.revoke(state, where & (take(view.failures, host) != frame.stamp), host)
        view = update(view, host, where, failures=frame.stamp)
    new = where & ~take(view.known, host)
    return see(state._replace(view=view), new, host, jnp.bool_(True))


def see(state: State, where: Array, host: Array, known: Array) -> Staged:
    """The host becomes known, or is lost."""
    state = state._replace(
        view=update(state.view, host, where, known=known),
        scheduler=state.scheduler._replace(changed=state.scheduler.changed | where),
    )
    kind = jnp.where(known, whole(int(Kind.KNOWN)), int(Kind.LOST))
    return state, [Events(where, state.tick, kind, host)]


def expire(shape: Shape, params: Params, state: State, acts: Array) -> Staged:
    if not shape.revoking:
        return stop(state, Short.REVOKING, acts), []
    host = first(state.view.expiry == state.tick)
    state = state._replace(view=update(state.view, host, acts, expiry=NEVER))
    return see(ledger.revoke(state, acts, host), acts, host, jnp.bool_(False))


def make_pass(shape: Shape, params: Params, state: State, acts: Array) -> Staged:
    """Grant one lease. The pass goes on in the next step, unless there was none to grant."""
    state, found, place, free = policies.choose_job(shape, params, state, acts)
    job = take(state.queue.job, place)
    state, used = policies.choose_hosts(shape, params, state, found, job, free)
    state = state._replace(
        queue=containers.remove(shape, state.queue, place, found),
        waiting=shift(params, state.waiting, state.tick, whole(-1), found),
    )
    state, lease = ledger.book(shape, params, state, found, job, used)
    if shape.revoking:
        state = state._replace(leases=update(state.leases, lease, found, place=place))
    host, log = take(state.leases.host, lease), list[Events]()
    scheduler = state.scheduler._replace(changed=jnp.where(acts, found, state.scheduler.changed))
    if shape.segments:
        granting = jnp.where(found, lease, scheduler.granting)
        grantee = jnp.where(found, host, scheduler.grantee)
        scheduler = scheduler._replace(granting=granting, grantee=grantee)
    else:
        state, log = ledger.start(shape, params, state, found, lease)
    leased = Events(found, state.tick, Kind.LEASE, job, host, take(state.jobs.gpus, job))
    return state._replace(scheduler=scheduler), [leased, *log]


def grant(shape: Shape, params: Params, state: State, acts: Array) -> Staged:
    """Post one LeaseGrant of the latest lease."""
    scheduler, following = state.scheduler, whole(shape.hosts)
    lease, to_host = jnp.maximum(scheduler.granting, 0), scheduler.grantee < shape.hosts
    job, host = ledger.job_of(state, lease), jnp.minimum(scheduler.grantee, shape.hosts - 1)
    client_segment = take(params.clients.segment, ledger.client_of(params, state, job))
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
        following = jnp.where((state.view.owner == lease) & (each > host), each, shape.hosts).min()
    scheduler = scheduler._replace(
        granting=jnp.where(acts & ~to_host, -1, scheduler.granting),
        grantee=jnp.where(acts, following, scheduler.grantee),
    )
    return state._replace(scheduler=scheduler), []

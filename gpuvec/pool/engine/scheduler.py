"""The scheduler: what it does with requests and beacons, its passes, and its grants."""

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.pool.engine import backfill, bookings, frames, leases, queue, running
from gpuvec.pool.engine.params import NEVER, Params
from gpuvec.pool.engine.shape import Shape, Short
from gpuvec.pool.engine.state import Events, Frame, Staged, State
from gpuvec.pool.engine.tools import first, numbers, run_short, update, whole
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.arrays import pin, take


def hear_request(shape: Shape, params: Params, state: State, where: Array, job: Array) -> Staged:
    too_large = take(state.jobs.gpus, job) > params.pool_gpus
    state = leases.settle(state, where & too_large, job)
    kind = jnp.where(too_large, whole(int(Kind.REJECT)), int(Kind.QUEUE))
    state = queue.join(shape, params, state, where & ~too_large, job)
    return state, [Events(where, state.tick, kind, job)]


def hear_beacon(shape: Shape, params: Params, state: State, where: Array, frame: Frame) -> Staged:
    host = jnp.minimum(frame.subject, shape.hosts - 1)
    view = update(state.view, host, where, expiry=state.tick + take(params.hosts.timeout, host))
    if shape.failing:
        state = leases.revoke(state, where & (take(view.failures, host) != frame.stamp), host)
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
        return run_short(state, Short.REVOKING, acts), []
    host = first(state.view.expiry == state.tick)
    state = state._replace(view=update(state.view, host, acts, expiry=NEVER))
    return see(leases.revoke(state, acts, host), acts, host, jnp.bool_(False))


def make_pass(shape: Shape, params: Params, state: State, acts: Array) -> Staged:
    """Grant one lease. The pass goes on in the next step, unless there was none to grant."""
    free, found = bookings.free_gpus(params, state), jnp.bool_(True)
    if shape.queue == "backfill":
        place, found, free = backfill.choose(shape, params, state, free)
    elif shape.queue == "fifo_skip":
        place, found = queue.find(shape, state.queue, jnp.stack(bookings.room(params, free)))
    elif shape.queue == "sjf":
        place = queue.shortest(shape, state.queue)
    else:
        place = queue.head(shape, state.queue)
    # A GPU would otherwise read the queue again after it is changed below, from a copy.
    place, found, free = lax.optimization_barrier((place, found, free))
    job, free, scheduler = take(state.queue.job, place), pin(free), state.scheduler
    gpus = take(state.jobs.gpus, job)
    found = pin(acts & found & bookings.fits(params, free, gpus))
    used, last = bookings.place(shape, params, params.placement, scheduler.cursor, free, gpus)
    state = queue.leave(shape, params, state, found, place)
    state, lease = bookings.book(shape, params, state, found, job, used)
    if shape.revoking:
        state = state._replace(leases=update(state.leases, lease, found, place=place))
    host = take(state.leases.host, lease)
    log: list[Events] = []
    scheduler = scheduler._replace(
        cursor=jnp.where(found, last + 1, scheduler.cursor),
        changed=jnp.where(acts, found, scheduler.changed),
    )
    if shape.segments:
        granting = jnp.where(found, lease, scheduler.granting)
        grantee = jnp.where(found, host, scheduler.grantee)
        scheduler = scheduler._replace(granting=granting, grantee=grantee)
    else:
        state, log = running.start(shape, params, state, found, lease)
    leased = Events(found, state.tick, Kind.LEASE, job, host, gpus)
    return state._replace(scheduler=scheduler), [leased, *log]


def grant(shape: Shape, params: Params, state: State, acts: Array) -> Staged:
    """Post one LeaseGrant of the latest lease."""
    scheduler, following = state.scheduler, whole(shape.hosts)
    lease, to_host = jnp.maximum(scheduler.granting, 0), scheduler.grantee < shape.hosts
    job, host = leases.job_of(state, lease), jnp.minimum(scheduler.grantee, shape.hosts - 1)
    client_segment = take(params.clients.segment, leases.client_of(params, state, job))
    state = frames.post(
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

"""Jobs on their hosts: they start, and then end or are killed."""

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine import bookings, frames, leases, queue
from gpuvec.pool.engine.params import NEVER, Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import ENDED, REVOKED, RUNNING, Events, Frame, Staged, State
from gpuvec.pool.engine.tools import numbers, or_never, row, shift, update, whole
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.arrays import add_at, pin, take


def start(shape: Shape, params: Params, state: State, where: Array, lease: Array) -> Staged:
    job, now = leases.job_of(state, lease), state.tick
    spec = row(state.jobs, job)
    state = state._replace(
        leases=update(state.leases, lease, where, status=RUNNING, closes=now + spec.duration),
        jobs=update(state.jobs, job, where, start=now, host=take(state.leases.host, lease)),
        in_use=shift(params, state.in_use, now, spec.gpus, where),
    )
    return state, [leases.on_each_host(shape, params, state, where, Kind.START, lease)]


def hear_grant(shape: Shape, params: Params, state: State, where: Array, frame: Frame) -> Staged:
    lease, job, host = frame.lease, frame.subject, jnp.minimum(frame.node, shape.hosts - 1)
    if shape.revoking:
        where &= take(state.leases.job, lease) == job
        where &= take(state.jobs.restarts, job) == frame.stamp
    if shape.spanning:
        grants = take(state.leases.grants, lease) - 1
        table = update(state.leases, lease, where, grants=grants, sender=host)
        state, where = state._replace(leases=table), where & (grants == 0)
    if shape.failing:
        booked = leases.shares(shape, params, state, lease)[0]
        where &= ((booked == 0) | (state.hosts.failures == state.view.failures)).all()
    where, source = pin(where), take(params.hosts.segment, host)
    fields = {"target": params.scheduler_segment, "subject": job, "heeded": 0}
    state = frames.post(state, where, source, Kind.JOB_START, **fields)
    return start(shape, params, state, where, lease)


def close(shape: Shape, params: Params, state: State, acts: Array) -> Staged:
    """One job ends, or one lease that has been marked is dealt with."""
    table, now, width = state.leases, state.tick, shape.leases.bit_length()
    by_job = or_never(table.closes == now, table.job << width | numbers(table.job)).min()
    lease = pin(by_job & 2**width - 1)
    job, status = leases.job_of(state, lease), take(table.status, lease)
    ran = acts & (status & RUNNING > 0) if shape.revoking else acts
    ended = acts & (status == RUNNING) if shape.revoking else acts
    kind = jnp.where(ended, whole(int(Kind.END)), int(Kind.KILL))
    log = [leases.on_each_host(shape, params, state, ran, kind, lease)]
    progress = jnp.where(ended, now, state.clients.last_progress)
    state = state._replace(
        leases=update(table, lease, acts, closes=NEVER, status=jnp.where(ended, ENDED, 0)),
        jobs=update(state.jobs, job, ended, end=now),
        clients=state.clients._replace(last_progress=progress),
        in_use=shift(params, state.in_use, now, -take(state.jobs.gpus, job), ran),
    )
    client, revoked = leases.client_of(params, state, job), acts & (status & REVOKED > 0)
    if shape.segments:
        sender = take(table.sender if shape.spanning else table.host, lease)
        target = take(params.clients.segment, client)
        fields = {"target": target, "subject": job, "lease": lease, "node": client}
        source = take(params.hosts.segment, sender)
        state = frames.post(state, ended, source, Kind.JOB_DONE, **fields)
        if shape.revoking:
            state = bookings.release(shape, params, state, revoked, lease)
    else:
        state = bookings.release(shape, params, leases.settle(state, ended, job), acts, lease)
        log.append(Events(ended, now, Kind.COMPLETE, job, client))
    if shape.revoking:
        restarts = add_at(state.jobs.restarts, job, whole(1), revoked)
        state = state._replace(jobs=state.jobs._replace(restarts=restarts))
        state = queue.wait(shape, params, state, revoked, job, take(table.place, lease))
        log.append(Events(revoked, now, Kind.QUEUE, job, value=take(restarts, job)))
    return state, log

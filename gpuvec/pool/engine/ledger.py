"""Leases, from the booking of their GPUs to their release, and what ends one early."""

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine.containers import book_gpus, release_gpus
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape, Short
from gpuvec.pool.engine.state import ENDED, KILLED, REVOKED, RUNNING, Events, Staged, State
from gpuvec.pool.engine.support import first, numbers, row, shift, stop, update, whole
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.arrays import take


def job_of(state: State, lease: Array) -> Array:
    """The job of a lease, or any job for a free row."""
    return jnp.maximum(take(state.leases.job, lease), 0)


def client_of(params: Params, state: State, job: Array) -> Array:
    return whole(0) if params.log else jnp.maximum(take(state.jobs.origin, job), 0)


def limit_of(params: Params, state: State, job: Array) -> Array:
    """The time that a job requests. A client's requests its duration."""
    if params.log is None:
        return take(state.jobs.duration, job)
    return take(params.log.limit, take(state.jobs.origin, job))


def shares(shape: Shape, params: Params, state: State, lease: Array) -> tuple[Array, Array]:
    """[host] The GPUs that it has booked, and those that its job uses."""
    view, gpus = state.view, take(state.jobs.gpus, job_of(state, lease))
    alone = jnp.where(numbers(view.owner) == take(state.leases.host, lease), gpus, 0)
    if not shape.spanning:
        return alone, alone
    owned = view.owner == lease
    return jnp.where(owned, params.hosts.gpus, alone), jnp.where(owned, view.used, alone)


def on_each_host(
    shape: Shape, params: Params, state: State, where: Array, kind: Array | Kind, lease: Array
) -> Events:
    job = job_of(state, lease)
    if not shape.spanning:
        host, gpus = take(state.leases.host, lease), take(state.jobs.gpus, job)
        return Events(where, state.tick, kind, job, host, gpus)
    used = shares(shape, params, state, lease)[1]
    return Events(where & (used > 0), state.tick, kind, job, numbers(used), used)


def book(
    shape: Shape, params: Params, state: State, where: Array, job: Array, used: Array
) -> tuple[State, Array]:
    """Make a lease of these GPUs [host] for the job, and give its number."""
    view, lease = state.view, first(state.leases.job < 0)
    if shape.leases_can_fill:
        state = stop(state, Short.LEASES, where & (take(state.leases.job, lease) >= 0))
    table = update(state.leases, lease, where, job=job, host=first(used > 0), status=0)
    booked = used = jnp.where(where, used, 0)
    if shape.spanning:
        owned = (used > 0) & (take(state.jobs.gpus, job) > params.largest_host)
        booked = jnp.where(owned, params.hosts.gpus, used)
        table = update(table, lease, where, grants=whole(used > 0).sum())
        owner, used = jnp.where(owned, lease, view.owner), jnp.where(owned, used, view.used)
        view = view._replace(owner=owner, used=used)
    if shape.looks_ahead:
        due = state.tick + limit_of(params, state, job)
        table = update(table, lease, where, due=due)
        view = view._replace(gpu_due=book_gpus(view.gpu_due, booked, due))
    return state._replace(leases=table, view=view._replace(booked=view.booked + booked)), lease


def start(shape: Shape, params: Params, state: State, where: Array, lease: Array) -> Staged:
    job, now = job_of(state, lease), state.tick
    spec = row(state.jobs, job)
    state = state._replace(
        leases=update(state.leases, lease, where, status=RUNNING, closes=now + spec.duration),
        jobs=update(state.jobs, job, where, start=now, host=take(state.leases.host, lease)),
        in_use=shift(params, state.in_use, now, spec.gpus, where),
    )
    return state, [on_each_host(shape, params, state, where, Kind.START, lease)]


def release(shape: Shape, params: Params, state: State, where: Array, lease: Array) -> State:
    view, booked = state.view, jnp.where(where, shares(shape, params, state, lease)[0], 0)
    if shape.spanning:
        view = view._replace(owner=jnp.where(where & (view.owner == lease), -1, view.owner))
    if shape.looks_ahead:
        due = take(state.leases.due, lease)
        view = view._replace(gpu_due=release_gpus(view.gpu_due, booked, due))
    return state._replace(
        view=view._replace(booked=view.booked - booked),
        leases=update(state.leases, lease, where, job=-1),
        scheduler=state.scheduler._replace(changed=state.scheduler.changed | where),
    )


def kill(state: State, where: Array, host: Array) -> State:
    """Have the jobs that run on `host` stop before anything else happens."""
    return _mark(state, where & (state.leases.status & RUNNING > 0), host, KILLED)


def revoke(state: State, where: Array, host: Array) -> State:
    """Have the leases on `host` taken back before anything else happens."""
    return _mark(state, where & (state.leases.status & ENDED == 0), host, REVOKED)


def _mark(state: State, which: Array, host: Array, mark: int) -> State:
    leases = state.leases
    there = (leases.host == host) | (numbers(leases.job) == take(state.view.owner, host))
    which &= there & (leases.job >= 0)
    status = jnp.where(which, leases.status | mark, leases.status)
    closes = jnp.where(which, state.tick, leases.closes)
    return state._replace(leases=leases._replace(status=status, closes=closes))


def settle(state: State, where: Array, job: Array) -> State:
    """The job is completed or rejected."""
    clients = state.clients._replace(
        settled=state.clients.settled + whole(where),
        last_settled=jnp.where(where, state.tick, state.clients.last_settled),
    )
    return state._replace(clients=clients, jobs=update(state.jobs, job, where, settled=state.tick))

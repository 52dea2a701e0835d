"""A lease's hosts and its client, and what ends one early."""

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import ENDED, KILLED, REVOKED, RUNNING, Events, State
from gpuvec.pool.engine.tools import numbers, update, whole
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.arrays import take


def job_of(state: State, lease: Array) -> Array:
    """Any job, for a free row."""
    return jnp.maximum(take(state.leases.job, lease), 0)


def client_of(params: Params, state: State, job: Array) -> Array:
    return whole(0) if params.log else jnp.maximum(take(state.jobs.origin, job), 0)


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

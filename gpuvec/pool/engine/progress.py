"""How far a seed has come. It is an estimate for people, and no result depends on it."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import State
from gpuvec.pool.engine.turns import last_tick

# About how many steps a job takes to join the queue, and from there until it is completed.
_STEPS_WITH_NETWORK, _STEPS_WITHOUT = (2, 4), (1, 2)


def progress(shape: Shape, params: Params, state: State) -> Array:
    """The steps taken, as a share of those and of the ones that are likely to be left."""
    clients = state.clients
    now, submitted, settled = map(_real, (state.tick, clients.submitted, clients.settled))
    jobs = jnp.maximum(_expected_jobs(params, state), submitted)
    jobs = jnp.where(clients.due.min() <= last_tick(params, state), jobs, submitted)
    first, end = _real(state.jobs.submit[0]), _real(params.expected.end)

    # With no time limit, a backlog can keep the run going past its expected end.
    backlog = (submitted - settled) / jnp.maximum(jobs, 1) * (end - first)
    ticks_left = jnp.maximum(end - now, jnp.where(params.open_ended, backlog, 0))
    # With one, an overloaded pool ends only the jobs that its pace so far allows.
    pace = (submitted - _real(state.queue.length) + 1) / jnp.maximum(now - first, 1)
    allowed = jnp.where(params.open_ended, jobs, pace * ticks_left)
    ends_left = jnp.minimum(jobs - settled, allowed)

    to_queue, to_end = _STEPS_WITH_NETWORK if shape.segments else _STEPS_WITHOUT
    per_tick = _host_steps_per_tick(shape, params)
    taken = to_queue * submitted + to_end * settled + per_tick * now
    left = to_queue * (jobs - submitted) + to_end * ends_left + per_tick * ticks_left
    return taken / jnp.maximum(taken + left, 1)


def _real(x: ArrayLike) -> Array:
    return jnp.asarray(x).astype(jnp.float64)


def _expected_jobs(params: Params, state: State) -> Array:
    if params.log is None:
        return _real(params.expected.jobs)
    return _real(jnp.searchsorted(state.jobs.submit, params.latest_end, side="right"))


def _host_steps_per_tick(shape: Shape, params: Params) -> Array:
    """One for each beacon, random failure and return."""
    hosts = params.hosts
    steps = jnp.where(hosts.mtbf > 0, 2 / _real(hosts.mtbf + hosts.mttr), 0)
    if shape.segments:
        steps += jnp.where(hosts.gpus > 0, 1 / _real(hosts.beacon_interval), 0)
    return steps.sum()

"""What a job asks for, how long its runs take, and what work they keep.

Each function takes the number of one job or lease, or an array of them.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.pool.engine.params import Origins, Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import LeaseTable, Progress, State
from gpuvec.pool.engine.support import row, whole
from gpuvec.pool.model.units import MAX_TIME, SPEED_ONE
from gpuvec.runtime.arrays import quotient, take


def job_of(state: State, lease: Array) -> Array:
    """The job of a lease, or any job for a free row."""
    return jnp.maximum(take(state.leases.job, lease), 0)


def client_of(params: Params, state: State, job: Array) -> Array:
    return jnp.zeros_like(job) if params.log else take(state.jobs.origin, job)


def request_of(params: Params, state: State, job: Array) -> Origins:
    return row(params.origins, take(state.jobs.origin, job))


def amount_of(shape: Shape, params: Params, state: State, job: Array) -> Array:
    """Its GPUs, as in `Scenario.amounts`."""
    return (
        whole(request_of(params, state, job).amount)
        if shape.sharing
        else take(state.jobs.gpus, job)
    )


def progress_of(state: State, job: Array) -> Progress:
    return row(state.progress, job) if state.progress else Progress(*[jnp.zeros_like(job)] * 3)


def _at_speed(work: Array, speed: Array, most: int) -> Array:
    return jnp.minimum(lax.div(work * SPEED_ONE + speed - 1, speed), most)


def limit_of(shape: Shape, params: Params, state: State, job: Array) -> Array:
    request, duration = request_of(params, state, job), take(state.jobs.duration, job)
    if shape.speeds:
        duration = _at_speed(duration, whole(request.slowest), MAX_TIME)
    return jnp.where(request.limit > 0, request.limit, duration)


class Run(NamedTuple):
    """The plan of a lease's run, if nothing stops it."""

    delay: Array
    computing: Array
    length: Array
    speed: Array | None


def planned(shape: Shape, params: Params, state: State, lease: Array) -> Run:
    """A run that would outlast any simulation is cut to one that only just does."""
    job, speed = job_of(state, lease), None
    kept, _, delay = progress_of(state, job)
    computing = take(state.jobs.duration, job) - kept
    if shape.speeds:
        speed = jnp.maximum(take(state.leases.speed, lease), 1)
        computing = _at_speed(computing, speed, MAX_TIME + 1)
    if not shape.checkpoints:
        return Run(delay, computing, delay + computing, speed)
    interval, cost, _ = params.checkpoint
    pauses = jnp.minimum((computing - 1) // interval, MAX_TIME // jnp.maximum(cost, 1) + 1)
    return Run(delay, computing, delay + computing + pauses * cost, speed)


def run_of(leases: LeaseTable) -> Run:
    """Of one row of the table, or of all."""
    return Run(leases.delay, leases.computing, leases.length, leases.speed)


def computed(shape: Shape, params: Params, run: Run, ticks: Array) -> tuple[Array, Array]:
    """The computing that a run has done so long after its start, and that its checkpoints hold."""
    busy = jnp.maximum(ticks - run.delay, 0)
    if not shape.checkpoints:
        return busy, jnp.zeros_like(busy)
    interval, cost, _ = params.checkpoint
    written = lax.div(busy, jnp.broadcast_to(interval + cost, busy.shape))
    done = written * interval + jnp.minimum(busy - written * (interval + cost), interval)
    return done, written * interval


def as_work(run: Run, computing: Array) -> Array:
    return computing if run.speed is None else quotient(computing * run.speed, SPEED_ONE)

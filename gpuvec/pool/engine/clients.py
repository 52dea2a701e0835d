"""Where jobs come from, clients or a log, and their completion."""

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine import frames, scheduler
from gpuvec.pool.engine.params import LogRows, Params
from gpuvec.pool.engine.shape import Shape, Short
from gpuvec.pool.engine.state import Events, Staged, State
from gpuvec.pool.engine.tools import (
    draw,
    exponential,
    first,
    numbers,
    or_never,
    row,
    run_short,
    update,
    whole,
)
from gpuvec.pool.model.scenario import ARRIVAL, DAY, DAY_TICKS, DURATION, LOAD_ONE
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.arrays import take


def begin(shape: Shape, params: Params, state: State) -> State:
    """Work out the first submissions."""
    if params.log is not None:
        return _lay_out(shape, params.log, state)
    spec = params.clients
    gap = exponential(draw(state, ARRIVAL, numbers(spec.start), 0), spec.interarrival)
    due = or_never(spec.max_jobs > 0, spec.start + gap)
    return state._replace(clients=state.clients._replace(due=due))


def _lay_out(shape: Shape, log: LogRows, state: State) -> State:
    """Fill the table of jobs from the days that this seed draws."""
    day = jnp.arange(shape.drawn_days, dtype=jnp.int64)
    source = draw(state, DAY, day, 0) * log.days >> 32
    first_row, next_row = take(log.first_row, source), take(log.first_row, source + 1)
    ends = jnp.where(day < log.drawn_days, next_row - first_row, 0).cumsum()
    job, total = numbers(state.jobs.submit), ends[-1]
    day = jnp.where(job < total, whole(jnp.searchsorted(ends, job, side="right")), 0)
    at = jnp.where(job < total, job + take(next_row - ends, day), 0)
    submit = log.start + (day * DAY_TICKS + take(log.offset, at)) * LOAD_ONE // log.load
    jobs = state.jobs._replace(
        submit=or_never(job < total, submit),
        **{name: take(getattr(log, name), at) for name in ("origin", "gpus", "duration", "limit")},
    )
    due = or_never((numbers(state.clients.due) == 0) & (total > 0), jobs.submit[0])
    state = state._replace(jobs=jobs, clients=state.clients._replace(due=due, total=total))
    return run_short(state, Short.JOBS, total > shape.jobs)


def submit(shape: Shape, params: Params, state: State, acts: Array) -> Staged:
    clients, jobs, now = state.clients, state.jobs, state.tick
    state = run_short(state, Short.JOBS, acts & (clients.submitted == shape.jobs))
    job = jnp.minimum(clients.submitted, shape.jobs - 1)
    client = first(clients.due == now)
    spec, sent = row(params.clients, client), take(clients.sent, client) + 1
    if params.log is None:
        gpus = whole(spec.gpus)
        duration = exponential(draw(state, DURATION, client, sent - 1), spec.duration)
        duration = jnp.maximum(duration, 1)
        gap = exponential(draw(state, ARRIVAL, client, sent), spec.interarrival)
        due = or_never(sent < spec.max_jobs, now + gap)
        jobs = update(
            jobs, job, acts, origin=client, gpus=gpus, submit=now, duration=duration, limit=duration
        )
    else:
        gpus = take(jobs.gpus, job)
        due = or_never(sent < clients.total, take(jobs.submit, jnp.minimum(sent, shape.jobs - 1)))
    clients = update(clients, client, acts, due=due, sent=sent)._replace(
        submitted=clients.submitted + whole(acts),
        last_progress=jnp.where(acts, now, clients.last_progress),
    )
    state = state._replace(clients=clients, jobs=jobs)
    log: list[Events] = []
    if shape.segments:
        fields = {"target": params.scheduler_segment, "subject": job}
        state = frames.post(state, acts, spec.segment, Kind.JOB_REQUEST, **fields)
    else:
        state, log = scheduler.hear_request(shape, params, state, acts, job)
    return state, [Events(acts, now, Kind.SUBMIT, job, client, gpus), *log]

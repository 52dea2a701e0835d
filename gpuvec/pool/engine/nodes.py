"""What the clients and the hosts do: submit jobs, take grants, send beacons, fail and return."""

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine import ledger, network, runs, scheduler, work
from gpuvec.pool.engine.params import LogRows, Params
from gpuvec.pool.engine.racks import retimed
from gpuvec.pool.engine.shape import Shape, Short
from gpuvec.pool.engine.shortcuts import Window
from gpuvec.pool.engine.state import Frame, State
from gpuvec.pool.engine.support import (
    draw,
    emit,
    exponential,
    first,
    numbers,
    or_never,
    pick,
    row,
    stop,
    update,
    whole,
)
from gpuvec.pool.model.scenario import Purpose
from gpuvec.pool.model.units import DAY_TICKS, LOAD_ONE
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.arrays import take


def plan_clients(shape: Shape, params: Params, state: State) -> State:
    """Work out the first submissions."""
    if params.log is not None:
        return _lay_out(shape, params.log, state)
    spec = params.clients
    gap = exponential(draw(state, Purpose.ARRIVAL, numbers(spec.start), 0), spec.interarrival)
    due = or_never(spec.max_jobs > 0, spec.start + gap)
    return state._replace(clients=state.clients._replace(due=due))


def _lay_out(shape: Shape, log: LogRows, state: State) -> State:
    """Fill the table of jobs from the days that this seed draws."""
    day = jnp.arange(shape.drawn_days, dtype=jnp.int64)
    source = _drawn_days(log, state, day)
    first_row, next_row = take(log.first_row, source), take(log.first_row, source + 1)
    ends = jnp.where(day < log.drawn_days, next_row - first_row, 0).cumsum() + log.carried
    job, total = numbers(state.jobs.submit), ends[-1]
    day = jnp.where(job < total, whole(jnp.searchsorted(ends, job, side="right")), 0)
    at = jnp.where(
        job < total, job + jnp.where(job < log.carried, 0, take(next_row - ends, day)), 0
    )
    submit = log.start + (day * DAY_TICKS + take(log.offset, at)) * LOAD_ONE // log.load
    jobs = state.jobs._replace(
        submit=or_never(job < total, jnp.where(job < log.carried, 0, submit)),
        **{name: take(getattr(log, name), at) for name in ("origin", "gpus", "duration")},
    )
    due = or_never((numbers(state.clients.due) == 0) & (total > 0), jobs.submit[0])
    state = state._replace(jobs=jobs, clients=state.clients._replace(due=due, total=total))
    return stop(state, Short.JOBS, total > shape.jobs)


def _drawn_days(log: LogRows, state: State, day: Array) -> Array:
    """Which of the log's days each of this seed's is."""
    (week, weekday), weeks = jnp.divmod(day, 7), (log.days + 6) // 7
    of_any = 7 * (draw(state, Purpose.DAY, week, 0) * weeks >> 32) + weekday
    of_whole = 7 * (draw(state, Purpose.DAY, week, 1) * (weeks - 1) >> 32) + weekday
    by_day = draw(state, Purpose.DAY, day, 0) * log.days >> 32
    return jnp.where(log.by_week, jnp.where(of_any < log.days, of_any, of_whole), by_day)


def submit(shape: Shape, params: Params, state: State, acts: Array) -> State:
    """One job is submitted, and its client plans the next."""
    clients, jobs, now = state.clients, state.jobs, state.tick
    state = stop(state, Short.JOBS, acts & (clients.submitted == shape.jobs))
    job = jnp.minimum(clients.submitted, shape.jobs - 1)
    client = first(clients.due == now)
    spec, sent = row(params.clients, client), take(clients.sent, client) + 1
    if params.log is None:
        duration = exponential(draw(state, Purpose.DURATION, client, sent - 1), spec.duration)
        duration = jnp.maximum(duration, 1)
        gap = exponential(draw(state, Purpose.ARRIVAL, client, sent), spec.interarrival)
        due = or_never(sent < spec.max_jobs, now + gap)
        jobs = update(jobs, job, acts, origin=client, gpus=spec.gpus, submit=now, duration=duration)
    else:
        due = or_never(sent < clients.total, take(jobs.submit, jnp.minimum(sent, shape.jobs - 1)))
    clients = update(clients, client, acts, due=due, sent=sent)._replace(
        submitted=clients.submitted + whole(acts),
        last_progress=jnp.where(acts, now, clients.last_progress),
    )
    state = state._replace(clients=clients, jobs=jobs)
    amount = work.amount_of(shape, params, state, job) if shape.sharing or params.log else spec.gpus
    state = emit(state, acts, Kind.SUBMIT, job, client, amount)
    if shape.segments:
        fields = {"target": params.scheduler_segment, "subject": job}
        return network.post(state, acts, spec.segment, Kind.JOB_REQUEST, **fields)
    return scheduler.hear_request(shape, params, state, acts, job)


def plan_hosts(shape: Shape, params: Params, state: State) -> State:
    """Work out the first beacons and failures."""
    spec, host = params.hosts, numbers(params.hosts.gpus)
    hosts = state.hosts._replace(
        beacon_due=or_never(spec.gpus > 0, 0), beacon_gap=_first_gap(params, state, host)
    )
    if shape.failing:
        hosts = hosts._replace(
            scheduled_due=take(params.changes, params.first_change),
            random_due=or_never(spec.mtbf > 0, _random_span(params, state, host, hosts.random)),
        )
    return state._replace(hosts=hosts)


def _first_gap(params: Params, state: State, host: Array) -> Array:
    interval = take(params.hosts.beacon_interval, host)
    return 1 + ((draw(state, Purpose.BEACON, host, 0) >> 16) * interval >> 16)


def _random_span(params: Params, state: State, host: Array, changes: Array) -> Array:
    """From a host's latest random change to its next."""
    spec, failed = row(params.hosts, host), changes & 1 > 0
    uniform = draw(state, jnp.where(failed, Purpose.REPAIR, Purpose.FAILURE), host, changes >> 1)
    return jnp.maximum(exponential(uniform, jnp.where(failed, spec.mttr, spec.mtbf)), 1)


def beacon(shape: Shape, params: Params, state: State, acts: Array) -> State:
    host = first(state.hosts.beacon_due == state.tick)
    spec, own = row(params.hosts, host), row(state.hosts, host)
    due, gap = state.tick + own.beacon_gap, spec.beacon_interval
    state = state._replace(hosts=update(state.hosts, host, acts, beacon_due=due, beacon_gap=gap))
    stamp = own.failures if shape.failing else 0
    fields = {"target": params.scheduler_segment, "subject": host, "stamp": stamp}
    return network.post(state, acts, spec.segment, Kind.BEACON, **fields)


def change(shape: Shape, params: Params, state: State, acts: Array) -> State:
    """A fault of one host begins or ends."""
    hosts, now = state.hosts, state.tick
    host = first((hosts.scheduled_due == now) | (hosts.random_due == now))
    own = row(hosts, host)
    scheduled = own.scheduled + whole(acts & (own.scheduled_due == now))
    random = own.random + whole(own.random_due == now)
    random_due = now + _random_span(params, state, host, random)
    hosts = update(
        hosts,
        host,
        acts,
        scheduled=scheduled,
        scheduled_due=take(params.changes, take(params.first_change, host) + scheduled),
        random=random,
        random_due=jnp.where(random > own.random, random_due, own.random_due),
    )
    down, was_down = (scheduled | random) & 1 > 0, (own.scheduled | own.random) & 1 > 0
    changed = pick(acts, down != was_down, False)
    state = emit(state, changed, jnp.where(down, whole(int(Kind.DOWN)), int(Kind.UP)), host)
    if not shape.segments:
        state = ledger.revoke(shape, retimed(state._replace(hosts=hosts)), changed & down, host)
        return scheduler.see(state, changed, host, ~down)
    hosts = update(
        hosts,
        host,
        changed,
        failures=own.failures + whole(down),
        beacon_due=or_never(~down, now),
        beacon_gap=_first_gap(params, state, host),
    )
    return ledger.kill(shape, retimed(state._replace(hosts=hosts)), changed & down, host)


def hear_grant(shape: Shape, params: Params, state: State, where: Array, frame: Frame) -> State:
    """A job starts with the last grant of its lease, if that lease and its hosts are sound."""
    lease, job, host = frame.lease, frame.subject, jnp.minimum(frame.node, shape.hosts - 1)
    if shape.revoking:
        where &= take(state.leases.job, lease) == job
        where &= take(state.jobs.restarts, job) == frame.stamp
    if shape.spanning:
        grants = take(state.leases.grants, lease) - 1
        table = update(state.leases, lease, where, grants=grants, sender=host)
        state, where = state._replace(leases=table), where & (grants == 0)
    if shape.failing:
        booked = ledger.holding(shape, params, state, lease, Window(numbers(state.view.owner)))[0]
        where &= ((booked == 0) | (state.hosts.failures == state.view.failures)).all()
    source = take(params.hosts.segment, host)
    fields = {"target": params.scheduler_segment, "subject": job, "heeded": 0}
    state = network.post(state, where, source, Kind.JOB_START, **fields)
    return runs.start(shape, params, state, where, lease)

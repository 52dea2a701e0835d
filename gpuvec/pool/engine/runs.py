"""A job's run on its hosts: its start, its demotions, and how it stops."""

from functools import partial

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine import ledger, network, queueing, views, work
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.racks import closing, set_closes
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.shortcuts import Window, when
from gpuvec.pool.engine.state import ENDED, PREEMPTED, REVOKED, RUNNING, State
from gpuvec.pool.engine.support import emit, increase, numbers, pick, row, shift, update, whole
from gpuvec.pool.policies import calls
from gpuvec.pool.policies.base import NEVER
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.arrays import take


def _on_its_hosts(
    shape: Shape, params: Params, state: State, where: Array, lease: Array, kind: Array | Kind
) -> State:
    """An event for each host, whose GPUs come into use at a start and otherwise go out of it."""
    job, sign = work.job_of(state, lease), 1 if kind is Kind.START else -1
    amount = work.amount_of(shape, params, state, job)

    def happens(state: State, where: Array, host: Array, used: Array) -> State:
        state = emit(state, where, kind, job, host, used)
        if shape.draws == 1:
            return state
        draw = jnp.atleast_1d(take(params.hosts.draw, host)) == numbers(state.in_use.level)[:, None]
        change = sign * jnp.where(draw & where, used, 0).sum(1)
        return state._replace(
            in_use=shift(params, state.in_use, state.tick, change, jnp.bool_(True))
        )

    def on(state: State, where: Array, window: Window) -> State:
        used = ledger.holding(shape, params, state, lease, window)[1]
        if shape.sharing:
            used *= jnp.minimum(amount, params.unit)
        return happens(state, where & (used > 0), window.hosts, used)

    if shape.draws == 1:
        state = state._replace(in_use=shift(params, state.in_use, state.tick, sign * amount, where))
    if shape.spanning:
        return ledger.over_its_hosts(shape, state, where, lease, on)
    return happens(state, where, take(state.leases.host, lease), amount)


def start(shape: Shape, params: Params, state: State, where: Array, lease: Array) -> State:
    job, now = views.waiting_job(shape, params, state, work.job_of(state, lease)), state.tick
    delay, computing, length, _ = work.planned(shape, params, state, lease)
    plan = {"delay": delay, "computing": computing, "length": length, "started": now}
    if shape.kills:
        limit = work.request_of(params, state, job.number).limit
        length = jnp.where(params.kills & (limit > 0), jnp.minimum(length, limit), length)
    plan |= {"ends": now + length, "left": job.left_us, "service": job.service_us}
    wait, host = now - job.submit_us - job.service_us, take(state.leases.host, lease)
    state = state._replace(
        leases=update(state.leases, lease, where, status=RUNNING, **plan),
        jobs=update(state.jobs, job.number, where, start=now, host=host, wait=wait),
    )
    closes = _next_close(shape, params, state, lease, now + length)
    state = set_closes(state, lease, where, closes, sooner=True)
    return _on_its_hosts(shape, params, state, where, lease, Kind.START)


def _next_close(shape: Shape, params: Params, state: State, lease: Array, ends: Array) -> Array:
    if not shape.demotes:
        return ends
    job = views.running_job(shape, params, state, row(state.leases, lease))
    return jnp.minimum(ends, state.tick + calls.demoted_in(shape.queue.bind(params.queue), job))


def close(shape: Shape, params: Params, state: State, acts: Array) -> State:
    """One job ends or is demoted, or one lease that has been marked is dealt with."""
    lease = closing(state)
    if not shape.demotes:
        return _stop(shape, params, state, acts, lease)
    ends = take(state.leases.ends, lease)
    goes_on = (take(state.leases.status, lease) == RUNNING) & (state.tick < ends)

    def demote(state: State, where: Array) -> State:
        progress = jnp.where(where, state.tick, state.clients.last_progress)
        state = state._replace(
            clients=state.clients._replace(last_progress=progress),
            scheduler=state.scheduler._replace(changed=state.scheduler.changed | where),
        )
        closes = _next_close(shape, params, state, lease, ends)
        return set_closes(state, lease, where, closes, sooner=False)

    state = when(state, acts & ~goes_on, partial(_stop, shape, params), lease)
    return when(state, acts & goes_on, demote)


def _stop(shape: Shape, params: Params, state: State, acts: Array, lease: Array) -> State:
    table, now, interrupts = state.leases, state.tick, shape.revoking or shape.preempts
    job, status = work.job_of(state, lease), take(table.status, lease)
    ran = acts & (status & RUNNING > 0) if interrupts else acts
    ended = acts & (status == RUNNING) if interrupts else acts
    preempted = status & PREEMPTED > 0 if shape.preempts else jnp.bool_(False)
    early = jnp.where(preempted, whole(int(Kind.PREEMPT)), int(Kind.KILL))
    state = _on_its_hosts(shape, params, state, ran, lease, jnp.where(ended, int(Kind.END), early))
    if shape.loses_work:
        state = _account(shape, params, state, ran, lease)
    progress = jnp.where(ended, now, state.clients.last_progress)
    state = set_closes(state, lease, acts, NEVER, sooner=False)
    state = state._replace(
        leases=update(state.leases, lease, acts, status=jnp.where(ended, ENDED, 0)),
        jobs=update(state.jobs, job, ended, end=now),
        clients=state.clients._replace(last_progress=progress),
    )
    client, returns = (
        work.client_of(params, state, job),
        acts & (status & (REVOKED | PREEMPTED) > 0),
    )
    if shape.segments:
        sender = take(table.sender if shape.spanning else table.host, lease)
        target = take(params.clients.segment, client)
        fields = {"target": target, "subject": job, "lease": lease, "node": client}
        source = take(params.hosts.segment, sender)
        state = network.post(state, ended, source, Kind.JOB_DONE, **fields)
        if interrupts:
            state = when(state, returns, partial(ledger.release, shape, params), lease)
    else:
        state = ledger.release(shape, params, ledger.settle(state, ended, job), acts, lease)
        state = emit(state, ended, Kind.COMPLETE, job, client)

    def requeue(state: State, where: Array) -> State:
        state = state._replace(jobs=increase(state.jobs, job, where, restarts=~preempted))
        seen = views.waiting_job(shape, params, state, job)
        state = queueing.enqueue(shape, params, state, where, seen, take(state.leases.place, lease))
        return emit(state, where, Kind.QUEUE, job, 0, seen.restarts)

    return when(state, returns, requeue) if interrupts else state


def _account(shape: Shape, params: Params, state: State, where: Array, lease: Array) -> State:
    """Work out what a run that stops now has kept and lost."""
    job, own = work.job_of(state, lease), row(state.leases, lease)
    run, ticks = work.run_of(own), state.tick - own.started
    ended, preempted = own.status == RUNNING, own.status & PREEMPTED > 0
    kept, jobs = jnp.where(ended, ticks, 0), state.jobs
    if shape.resumes or shape.kills:
        done, written = work.computed(shape, params, run, ticks)
        kept = jnp.where(preempted & params.suspends, done, written)
        kept = pick(ticks == run.length, run.computing, kept)
        jobs = update(jobs, job, where, timed_out=ended & (ticks < run.length))
    state = state._replace(
        jobs=increase(jobs, job, where, lost=ticks - kept, preemptions=preempted)
    )
    if state.progress is None:
        return state
    service = jnp.where(params.resumes, ticks, 0)
    progress = increase(state.progress, job, where, kept=work.as_work(run, kept), service=service)
    delay = jnp.where(preempted, params.resume, params.checkpoint.restore)
    return state._replace(progress=update(progress, job, where, delay=delay))

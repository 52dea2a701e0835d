"""What is read from a seed: whether it has stopped, how far it has come, and its `Outcome`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.pool.engine.network import free_at
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import Area, State
from gpuvec.pool.engine.step import Phase, last_tick, next_turn
from gpuvec.pool.engine.support import numbers, or_never, row, shift, whole
from gpuvec.pool.model.background import bus_totals
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.model.units import MAX_TIME, TICK_NS, Ints
from gpuvec.pool.policies.base import NEVER
from gpuvec.pool.results.outcome import LIMB, PERCENTILE, WIDE_LIMB, Jobs, Outcome, Tally, Times
from gpuvec.runtime.arrays import real

_HALF = WIDE_LIMB // 2
_MASK = 2**_HALF - 1
# About how many steps a job takes to join the queue, and from there until it is completed.
_STEPS_WITH_NETWORK, _STEPS_WITHOUT = (2, 4), (1, 2)


def done(shape: Shape, params: Params, state: State) -> Array:
    return next_turn(shape, params, state)[1] == int(Phase.DONE)


def totals(shape: Shape, params: Params, state: State) -> tuple[Jobs[Array], Array]:
    return _all_columns(state.jobs), state.clients.submitted


def _all_columns(jobs: Jobs[Any]) -> Jobs[Array]:
    if jobs.wait is None:
        jobs = jobs._replace(wait=jnp.where(jobs.start >= 0, jobs.start - jobs.submit, -1))
    return Jobs(*(jnp.zeros_like(jobs.submit) if column is None else column for column in jobs))


def summary(shape: Shape, params: Params, state: State) -> tuple[Any, ...]:
    """The fields of an `Outcome` after its jobs, with the background's frames left out."""
    end, clients, network = last_tick(params, state), state.clients, state.network

    def integral(area: Area) -> Array:
        closed = shift(params, area, end, -area.level, jnp.bool_(True))
        return jnp.stack([(-closed.low >> LIMB) - closed.high, -closed.low & 2**LIMB - 1], -1)

    routed, size = whole(0), jnp.zeros(0, jnp.int64)
    backlog = size
    if network is not None:
        routed, size = network.routed, network.bytes
        free = free_at(shape, params, network, numbers(size), jnp.full_like(size, end))
        backlog = free[0] - end * TICK_NS
    return (
        _tally(shape, params, state, end),
        end,
        whole((clients.settled < clients.submitted) | (clients.due.min() < NEVER)),
        integral(state.in_use),
        integral(state.waiting),
        routed,
        size,
        backlog,
        state.events,
        whole(jnp.stack(state.digest)),
    )


def to_outcome(scenario: Scenario, summary: Any, totals: Any = None) -> Outcome:
    """From what `summary` and `totals` gave for some seeds. With no totals it has no jobs."""
    jobs = _padded(*totals) if totals else Jobs(*np.empty((len(Jobs._fields), 0, 0), np.int64))
    outcome, segments = Outcome(jobs, *summary), len(scenario.buses)
    return outcome._replace(
        gpu_time=outcome.gpu_time[:, : max(len(scenario.draws), 1)],
        bus_bytes=outcome.bus_bytes[:, :segments] + bus_totals(scenario, outcome.end).bytes,
        backlog_ns=outcome.backlog_ns[:, :segments],
    )


def _padded(columns: Jobs[Ints], submitted: Ints) -> Jobs[Ints]:
    jobs = Jobs(*(column[:, : submitted.max()] for column in columns))
    padding = np.arange(submitted.max()) >= submitted[:, None]
    for column in jobs:
        column[padding] = -1
    return jobs


def _tally(shape: Shape, params: Params, state: State, end: Array) -> Tally:
    """Reduce the table of jobs to what a row needs, for a run whose last tick is `end`."""
    jobs, requests = _all_columns(state.jobs), row(params.origins, state.jobs.origin)
    counted = (numbers(jobs.submit) < state.clients.submitted) & (jobs.submit >= params.warmup)
    counted &= requests.counted if params.log else True
    amounts = requests.amount if shape.sharing else jobs.gpus
    unfinished, started = counted & (jobs.settled < 0), counted & (jobs.start >= 0)
    completed = counted & ~unfinished & (jobs.end >= 0)
    rejected, waiting = counted & ~unfinished & ~completed, unfinished & ~started

    def work(which: Array) -> Array:
        return _wide_sum(jnp.where(which, amounts, 0), jobs.duration)

    spans = jnp.stack([jobs.settled - jobs.submit, jobs.wait])
    both = jax.vmap(_times)(or_never(jnp.stack([completed, started]), spans))
    first, last = or_never(counted, jobs.submit).min(), jnp.where(counted, jobs.submit, 0).max()
    return Tally(
        jct=Times(*(field[0] for field in both)),
        wait=Times(*(field[1] for field in both)),
        rejected=_count(rejected),
        unfinished=_count(unfinished),
        waiting=_count(waiting),
        waited=_wide_sum(whole(waiting), end - jobs.submit),
        accepted_work=work(counted & ~rejected),
        rejected_work=work(rejected),
        unfinished_work=work(unfinished),
        restarts=jnp.where(counted, jobs.restarts, 0).sum(),
        submit_span=jnp.maximum(last - first, 0),
        preemptions=jnp.where(counted, jobs.preemptions, 0).sum(),
        timed_out=jnp.where(counted, jobs.timed_out, 0).sum(),
        lost_work=_wide_sum(jnp.where(counted, amounts, 0), jobs.lost),
    )


def _count(which: Array) -> Array:
    return whole(which.sum(dtype=jnp.int32))


def _wide_sum(factors: Array, ticks: Array) -> Array:
    """The sum of their products, as two limbs. No factor is above 2**36."""
    low = factors * (ticks & _MASK)
    high = factors * (ticks >> _HALF) + (low >> _HALF)
    bottom = (low & _MASK).sum()
    middle = (high & _MASK).sum() + (bottom >> _HALF)
    top = (high >> _HALF).sum() + (middle >> _HALF)
    return jnp.stack([top, (middle & _MASK) << _HALF | bottom & _MASK])


def _times(ticks: Array) -> Times:
    """Of the entries that are not NEVER."""
    count = _count(ticks < NEVER)
    rank, part = jnp.divmod(PERCENTILE * jnp.maximum(count - 1, 0), 100)
    below = _ranked(ticks, rank)
    same = (part == 0) | (_count(ticks <= below) > rank + 1)
    above = jnp.where(same, below, or_never(ticks > below, ticks).min())
    around = jnp.where(count > 0, jnp.stack([below, above]), 0)
    return Times(count, _wide_sum(whole(ticks < NEVER), ticks), around)


def _ranked(ticks: Array, rank: Array) -> Array:
    """`sorted(ticks)[rank]`, found bit by bit. On a CPU, XLA's sort takes 3 to 8 times as long."""
    top = MAX_TIME.bit_length() - 1

    def with_bit(done: Array, found: Array) -> Array:
        higher = found | 1 << top - whole(done)
        return jnp.where(_count(ticks < higher) <= rank, higher, found)

    return lax.fori_loop(0, top + 1, with_bit, whole(0))  # type: ignore[no-any-return]


def progress(shape: Shape, params: Params, state: State) -> Array:
    """Estimate the share of its steps that a seed has taken. No result depends on it."""
    clients = state.clients
    now, submitted, settled = map(real, (state.tick, clients.submitted, clients.settled))
    jobs = jnp.maximum(_expected_jobs(params, state), submitted)
    jobs = jnp.where(clients.due.min() <= last_tick(params, state), jobs, submitted)
    first, end = real(state.jobs.submit[0]), real(params.expected_end)

    # With no time limit, a backlog can keep the run going past its expected end.
    backlog = (submitted - settled) / jnp.maximum(jobs, 1) * (end - first)
    ticks_left = jnp.maximum(end - now, jnp.where(params.open_ended, backlog, 0))
    # With one, an overloaded pool ends only the jobs that its pace so far allows.
    pace = (submitted - real(state.queue.length) + 1) / jnp.maximum(now - first, 1)
    allowed = jnp.where(params.open_ended, jobs, pace * ticks_left)
    ends_left = jnp.minimum(jobs - settled, allowed)

    per_tick = real(params.host_steps)
    to_queue, to_end = _STEPS_WITH_NETWORK if shape.segments else _STEPS_WITHOUT
    taken = to_queue * submitted + to_end * settled + per_tick * now
    left = to_queue * (jobs - submitted) + to_end * ends_left + per_tick * ticks_left
    return taken / jnp.maximum(taken + left, 1)


def _expected_jobs(params: Params, state: State) -> Array:
    if params.log is None:
        return real(params.expected_jobs)
    return real(jnp.searchsorted(state.jobs.submit, params.latest_end, side="right"))

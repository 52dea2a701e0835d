"""Reduces a stopped seed's table of jobs, on the device, to the `Tally` that its row needs."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from gpuvec.pool.engine.params import NEVER, Params
from gpuvec.pool.engine.state import State
from gpuvec.pool.engine.tools import numbers, or_never, whole
from gpuvec.pool.formats.logs import MAX_TIME
from gpuvec.pool.results.outcome import PERCENTILE, WIDE_LIMB, Tally, Times

_HALF = WIDE_LIMB // 2
_MASK = 2**_HALF - 1


def tally(params: Params, state: State, end: Array) -> Tally:
    """For a run whose last tick is `end`."""
    jobs = state.jobs
    counted = (numbers(jobs.submit) < state.clients.submitted) & (jobs.submit >= params.warmup)
    unfinished, started = counted & (jobs.settled < 0), counted & (jobs.start >= 0)
    completed = counted & ~unfinished & (jobs.end >= 0)
    rejected, waiting = counted & ~unfinished & ~completed, unfinished & ~started

    def work(which: Array) -> Array:
        return _wide_sum(jnp.where(which, jobs.gpus, 0), jobs.duration)

    spans = or_never(jnp.stack([completed, started]), jnp.stack([jobs.settled, jobs.start]))
    both = jax.vmap(_times)(jnp.where(spans < NEVER, spans - jobs.submit, NEVER))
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
        unsettled=state.clients.submitted - state.clients.settled,
    )


def _count(which: Array) -> Array:
    return whole(which.sum(dtype=jnp.int32))


def _wide_sum(factors: Array, ticks: Array) -> Array:
    """The sum of their products, as two limbs. No factor is above 2**30."""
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

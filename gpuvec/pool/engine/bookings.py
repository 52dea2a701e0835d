"""The scheduler's ledger of GPUs, and where a job would go."""

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine import leases
from gpuvec.pool.engine.params import NEVER, Params, Placement
from gpuvec.pool.engine.shape import Shape, Short
from gpuvec.pool.engine.state import State
from gpuvec.pool.engine.tools import first, numbers, or_never, run_short, update, whole
from gpuvec.runtime.arrays import pin, take


def free_gpus(params: Params, state: State) -> Array:
    return pin(jnp.where(state.view.known, params.hosts.gpus - state.view.booked, 0))


def room(params: Params, free: Array) -> tuple[Array, Array]:
    """The largest job that would fit on one host, and the largest on several."""
    return pin(free.max()), pin(jnp.where(free == params.hosts.gpus, free, 0).sum())


def fits(params: Params, free: Array, gpus: Array) -> Array:
    on_one, on_several = room(params, free)
    return gpus <= jnp.where(gpus > params.largest_host, on_several, on_one)


def place(
    shape: Shape, params: Params, rule: Placement, cursor: Array, free: Array, gpus: Array
) -> tuple[Array, Array]:
    """[host] The GPUs that a job that fits would use, and the last host that it would take."""
    host, cursor = numbers(free), jnp.where(rule.rotating, cursor, 0)
    wrapped = host < cursor
    turn = pin(host + jnp.where(wrapped, shape.hosts, 0))
    rank = pin(or_never(free >= gpus, rule.fullness * free * 2 * shape.hosts + turn))
    chosen = first(rank == pin(rank.min()))
    used = jnp.where(host == chosen, gpus, 0)
    if not shape.spanning:
        return used, chosen
    empty = jnp.where(free == params.hosts.gpus, free, 0)
    before = pin(empty.cumsum()) - empty - jnp.where(wrapped, empty, 0).sum()
    several = pin(jnp.clip(gpus - before - jnp.where(wrapped, empty.sum(), 0), 0, empty))
    last = first(turn == jnp.where(several > 0, turn, -1).max())
    spans = gpus > params.largest_host
    return pin(jnp.where(spans, several, used)), jnp.where(spans, last, chosen)


def book(
    shape: Shape, params: Params, state: State, where: Array, job: Array, used: Array
) -> tuple[State, Array]:
    """Also gives the new lease."""
    view, lease = state.view, first(state.leases.job < 0)
    if shape.leases_can_fill:
        state = run_short(state, Short.LEASES, where & (take(state.leases.job, lease) >= 0))
    table = update(state.leases, lease, where, job=job, host=first(used > 0), status=0)
    booked = used = jnp.where(where, used, 0)
    if shape.spanning:
        owned = (used > 0) & (take(state.jobs.gpus, job) > params.largest_host)
        booked = jnp.where(owned, params.hosts.gpus, used)
        table = update(table, lease, where, grants=whole(used > 0).sum())
        owner, used = jnp.where(owned, lease, view.owner), jnp.where(owned, used, view.used)
        view = view._replace(owner=owner, used=used)
    if shape.queue == "backfill":
        due = state.tick + take(state.jobs.limit, job)
        table = update(table, lease, where, due=due)
        view = view._replace(gpu_due=_take_gpus(view.gpu_due, pin(booked), due))
    return state._replace(leases=table, view=view._replace(booked=view.booked + booked)), lease


def release(shape: Shape, params: Params, state: State, where: Array, lease: Array) -> State:
    view, booked = state.view, jnp.where(where, leases.shares(shape, params, state, lease)[0], 0)
    if shape.spanning:
        view = view._replace(owner=jnp.where(where & (view.owner == lease), -1, view.owner))
    if shape.queue == "backfill":
        due = take(state.leases.due, lease)
        view = view._replace(gpu_due=_free_gpus(view.gpu_due, pin(booked), due))
    return state._replace(
        view=view._replace(booked=view.booked - booked),
        leases=update(state.leases, lease, where, job=-1),
        scheduler=state.scheduler._replace(changed=state.scheduler.changed | where),
    )


def _moved(rows: Array, by: Array) -> Array:
    """Each row from its entry `by` on."""
    column = jnp.clip(numbers(rows.T) + by[:, None], 0, rows.shape[1] - 1)
    return take(rows, numbers(rows)[:, None] * rows.shape[1] + column)


def _take_gpus(gpu_due: Array, count: Array, due: Array) -> Array:
    """`count` zeros in each sorted row become `due`."""
    column, end = numbers(gpu_due.T), pin(whole(gpu_due <= due).sum(1))[:, None]
    kept = jnp.where(column < end, due, gpu_due)
    return pin(jnp.where(column < end - count[:, None], _moved(gpu_due, count), kept))


def _free_gpus(gpu_due: Array, count: Array, due: Array) -> Array:
    """`count` entries of `due` in each sorted row become zeros."""
    column, end = numbers(gpu_due.T), pin(whole(gpu_due <= due).sum(1))[:, None]
    moved = jnp.where(column < count[:, None], 0, _moved(gpu_due, -count))
    return pin(jnp.where(column < end, moved, gpu_due))


def no_gpus_due(shape: Shape, params: Params) -> Array:
    real = jnp.arange(shape.host_gpus, dtype=jnp.int64) < jnp.asarray(params.hosts.gpus)[:, None]
    return jnp.where(real, whole(0), NEVER)

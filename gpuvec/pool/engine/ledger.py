"""Leases, from the booking of their GPUs to their release, and what ends one early."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine import usage
from gpuvec.pool.engine.outlook import book_gpus, release_gpus
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.racks import retimed
from gpuvec.pool.engine.shape import Shape, Short
from gpuvec.pool.engine.sharing import set_parts, take_share
from gpuvec.pool.engine.shortcuts import Window, over_hosts, when
from gpuvec.pool.engine.state import ENDED, FREE, KILLED, REVOKED, RUNNING, SHARED, State
from gpuvec.pool.engine.support import after, numbers, pick, put, stop, update, whole
from gpuvec.pool.engine.work import job_of, limit_of, request_of
from gpuvec.pool.model.units import SHARE_ONE
from gpuvec.pool.policies.base import NEVER
from gpuvec.runtime.arrays import take


class Booking(NamedTuple):
    """Where a job goes."""

    lowest: Array  # of its hosts
    last: Array  # that it took
    width: Array
    spread: Any = None  # [host] the GPUs that it uses, if it has several hosts
    joins: Any = None  # whether it joins a shared GPU
    slot: Any = None  # that GPU's


def holding(
    shape: Shape, params: Params, state: State, lease: Array, window: Window
) -> tuple[Array, Array]:
    """[host] The GPUs that it has booked, and those that its job uses. A share counts as one."""
    view, gpus = window.of(state.view), take(state.jobs.gpus, job_of(state, lease))
    booked = jnp.where(window.hosts == take(state.leases.host, lease), gpus, 0)
    if shape.spanning and shape.counts_nodes:
        held = whole(view.holder == lease.astype(jnp.int32)).sum(1)
        booked = jnp.where(take(state.leases.width, lease) > 1, held, booked)
    if not shape.spanning:
        return booked, booked
    owned = view.owner == lease
    with_whole_hosts = jnp.where(owned, window.of(params.hosts.gpus), booked)
    return with_whole_hosts, jnp.where(owned, view.used, booked)


def over_its_hosts(
    shape: Shape,
    state: State,
    where: Array,
    lease: Array,
    act: Callable[[State, Array, Window], State],
) -> State:
    def includes(state: State, window: Window) -> Array:
        view = window.of(state.view)
        found = (window.hosts == lowest) | (view.owner == lease)
        if shape.counts_nodes:
            found |= (view.holder == lease.astype(jnp.int32)).any(1)
        return jnp.asarray(found)

    lowest = take(state.leases.host, lease)
    width = take(state.leases.width, lease) if shape.spanning else None
    return over_hosts(state, where, lowest, width, includes, act)


def book(
    shape: Shape, params: Params, state: State, where: Array, job: Array, booking: Booking
) -> tuple[State, Array]:
    """Make a lease for the job, and give its number."""
    leased = state.scheduler.leased
    if shape.leases_can_fill:
        state = stop(state, Short.LEASES, where & (leased == shape.leases))
    lease = take(state.leases.spare, jnp.minimum(leased, shape.leases - 1))
    gpus, request = take(state.jobs.gpus, job), request_of(params, state, job)
    due, several = state.tick + limit_of(shape, params, state, job), booking.width > 1
    values = {"host": booking.lowest, "width": booking.width, "grants": booking.width, "due": due}
    state = state._replace(
        leases=update(state.leases, lease, where, job=job, status=0, speed=NEVER, **values),
        scheduler=state.scheduler._replace(leased=leased + whole(where)),
    )
    holder, takes = lease, where
    if shape.sharing:
        shares = where & (request.share > 0)
        state = when(
            state,
            shares,
            partial(take_share, shape),
            lease,
            request.share,
            booking.lowest,
            booking.joins,
            booking.slot,
        )
        holder, takes = jnp.where(shares, SHARED, lease), where & ~booking.joins

    def includes(_: State, window: Window) -> Array:
        return jnp.asarray((window.hosts == booking.lowest) | (window.of(booking.spread) > 0))

    def on(state: State, where: Array, window: Window) -> State:
        view, rows = window.of(state.view), dict[str, Array]()
        booked = used = jnp.where(where & (window.hosts == booking.lowest), gpus, 0)
        if shape.spanning:
            used = jnp.where(where & several, whole(window.of(booking.spread)), used)
            owned = (used > 0) & several & (request.nodes == 0)
            booked = jnp.where(owned, window.of(params.hosts.gpus), used)
            rows |= {
                "owner": jnp.where(owned, lease, view.owner),
                "used": jnp.where(owned, used, view.used),
            }
        if shape.speeds:
            slowest = jnp.where(used > 0, window.of(params.hosts.speed), NEVER).min()
            speed = jnp.minimum(slowest, take(state.leases.speed, lease))
            state = state._replace(leases=update(state.leases, lease, where, speed=speed))
        booked = pick(takes, booked) if shape.sharing else booked
        if shape.looks_ahead:
            rows["gpu_due"] = book_gpus(view.gpu_due, booked, due)
        if shape.holds:
            rows["holder"] = _handed(view.holder, booked, whole(FREE), holder)
        return window.written(state, unbooked=view.unbooked - booked.astype(jnp.int32), **rows)

    width = booking.width if shape.spanning else None
    state = over_hosts(state, where, booking.lowest, width, includes, on)
    return usage.charge(shape, params, state, where, job, 1), lease


def _handed(holder: Array, count: Array, old: Array, new: Array) -> Array:
    """In each row, the first `count` of the old holder's GPUs go to the new."""
    own = holder == old.astype(jnp.int32)
    chosen = own & (own.cumsum(1, dtype=jnp.int32) <= count.astype(jnp.int32)[:, None])
    return jnp.where(chosen, new.astype(jnp.int32), holder)


def release(shape: Shape, params: Params, state: State, where: Array, lease: Array) -> State:
    job, holder, frees = job_of(state, lease), lease, where
    due = take(state.leases.due, lease) if shape.looks_ahead else whole(0)
    if shape.sharing:
        share = whole(request_of(params, state, job).share)
        cell = take(state.leases.host, lease) * shape.host_gpus + take(state.leases.slot, lease)
        left, shares = take(state.view.parts, cell) + share, where & (share > 0)
        holder, frees = (jnp.where(shares, SHARED, lease), where & (~shares | (left == SHARE_ONE)))
        if shape.looks_ahead:
            due = pick(shares, take(state.view.shared_due, cell), due)
        left = jnp.where(left == SHARE_ONE, -1, left)
        state = when(state, shares, set_parts, lease, left)

    def on(state: State, where: Array, window: Window) -> State:
        view, rows = window.of(state.view), dict[str, Array]()
        booked = jnp.where(where & frees, holding(shape, params, state, lease, window)[0], 0)
        if shape.spanning:
            rows["owner"] = jnp.where(where & (view.owner == lease), -1, view.owner)
        if shape.looks_ahead:
            rows["gpu_due"] = release_gpus(view.gpu_due, booked, due)
        if shape.holds:
            rows["holder"] = _handed(view.holder, booked, holder, whole(FREE))
        return window.written(state, unbooked=view.unbooked + booked.astype(jnp.int32), **rows)

    where = after(job + state.events, where)  # which counts those that read this lease
    state = over_its_hosts(shape, state, where, lease, on)
    leased, leases = (
        state.scheduler.leased - whole(where),
        update(state.leases, lease, where, job=-1),
    )
    state = state._replace(
        leases=leases._replace(spare=put(leases.spare, leased, lease, where)),
        scheduler=state.scheduler._replace(changed=state.scheduler.changed | where, leased=leased),
    )
    return usage.charge(shape, params, state, where, job, -1)


def kill(shape: Shape, state: State, where: Array, host: Array) -> State:
    """Have the jobs that run on `host` stop before anything else happens."""
    return when(state, where, partial(_mark, shape), host, KILLED)


def revoke(shape: Shape, state: State, where: Array, host: Array) -> State:
    """Have the leases on `host` taken back before anything else happens."""
    return when(state, where, partial(_mark, shape), host, REVOKED)


def _mark(shape: Shape, state: State, where: Array, host: Array, mark: int) -> State:
    leases, lease = state.leases, numbers(state.leases.job)
    which = leases.status & RUNNING > 0 if mark == KILLED else leases.status & ENDED == 0
    there = (leases.host == host) | (lease == take(state.view.owner, host))
    if shape.spanning and shape.counts_nodes:
        gpus = host * shape.host_gpus + jnp.arange(shape.host_gpus, dtype=jnp.int64)
        there |= (whole(take(state.view.holder, gpus))[:, None] == lease).any(0)
    which &= where & there & (leases.job >= 0)
    status = jnp.where(which, leases.status | mark, leases.status)
    closes = jnp.where(which, state.tick, leases.closes)
    return retimed(state._replace(leases=leases._replace(status=status, closes=closes)))


def settle(state: State, where: Array, job: Array) -> State:
    """The job is completed or rejected."""
    clients = state.clients._replace(
        settled=state.clients.settled + whole(where),
        last_settled=jnp.where(where, state.tick, state.clients.last_settled),
    )
    return state._replace(clients=clients, jobs=update(state.jobs, job, where, settled=state.tick))

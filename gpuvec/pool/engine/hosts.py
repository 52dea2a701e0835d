"""The machines: their beacons, failures and returns."""

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine import frames, leases, scheduler
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import Events, Staged, State
from gpuvec.pool.engine.tools import draw, exponential, first, numbers, or_never, row, update, whole
from gpuvec.pool.model.scenario import FAILURE, PHASE, REPAIR
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.arrays import pin, take


def begin(shape: Shape, params: Params, state: State) -> State:
    """Work out the first beacons and failures."""
    spec, host = params.hosts, numbers(params.hosts.gpus)
    hosts = state.hosts._replace(
        beacon_due=or_never(spec.gpus > 0, 0), beacon_gap=_first_gap(params, state, host)
    )
    if shape.failing:
        hosts = hosts._replace(
            scheduled_due=take(params.changes, spec.first_change),
            random_due=or_never(spec.mtbf > 0, _random_span(params, state, host, hosts.random)),
        )
    return state._replace(hosts=hosts)


def _first_gap(params: Params, state: State, host: Array) -> Array:
    interval = take(params.hosts.beacon_interval, host)
    return 1 + ((draw(state, PHASE, host, 0) >> 16) * interval >> 16)


def _random_span(params: Params, state: State, host: Array, changes: Array) -> Array:
    """From a host's latest random change to its next."""
    spec, failed = row(params.hosts, host), changes & 1 > 0
    uniform = draw(state, jnp.where(failed, REPAIR, FAILURE), host, changes >> 1)
    return jnp.maximum(exponential(uniform, jnp.where(failed, spec.mttr, spec.mtbf)), 1)


def beacon(shape: Shape, params: Params, state: State, acts: Array) -> Staged:
    host = first(state.hosts.beacon_due == state.tick)
    spec, own = row(params.hosts, host), row(state.hosts, host)
    due, gap = state.tick + own.beacon_gap, spec.beacon_interval
    state = state._replace(hosts=update(state.hosts, host, acts, beacon_due=due, beacon_gap=gap))
    stamp = own.failures if shape.failing else 0
    fields = {"target": params.scheduler_segment, "subject": host, "stamp": stamp}
    return frames.post(state, acts, spec.segment, Kind.BEACON, **fields), []


def change(shape: Shape, params: Params, state: State, acts: Array) -> Staged:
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
        scheduled_due=take(params.changes, take(params.hosts.first_change, host) + scheduled),
        random=random,
        random_due=jnp.where(random > own.random, random_due, own.random_due),
    )
    down = pin((scheduled | random) & 1 > 0)
    changed = pin(acts & (down != ((own.scheduled | own.random) & 1 > 0)))
    log = [Events(changed, now, jnp.where(down, whole(int(Kind.DOWN)), int(Kind.UP)), host)]
    if not shape.segments:
        state = leases.revoke(state._replace(hosts=hosts), changed & down, host)
        state, seen = scheduler.see(state, changed, host, ~down)
        return state, log + seen
    hosts = update(
        hosts,
        host,
        changed,
        failures=own.failures + whole(down),
        beacon_due=or_never(~down, now),
        beacon_gap=_first_gap(params, state, host),
    )
    return leases.kill(state._replace(hosts=hosts), changed & down, host), log

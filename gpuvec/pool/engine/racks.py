"""What a sprint keeps about racks of consecutive leases and hosts, so that it goes through neither.

For leases that is the time of the next to close. For hosts, if `Shape.racks_hosts`, it is a word
with a bit for each number of free GPUs that one of them has. Outside a sprint, these functions go
through the tables, as `closing` also does with a network.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import Racks, State
from gpuvec.pool.engine.support import first, first_by, least, numbers, or_never, put, update, whole
from gpuvec.pool.policies.base import Index
from gpuvec.runtime.arrays import min_at, pin, quotient, take

_HOSTS = 32  # to a rack


def _rack(leases: int) -> int:
    """Leases to a rack: about the square root of their number, and a divisor of it."""
    return min(1 << leases.bit_length() // 2, leases & -leases) if leases > 32 else leases


def begin_sprint(shape: Shape, state: State) -> State:
    levels = None
    if shape.racks_hosts:
        racks = jnp.arange(-(-shape.hosts // _HOSTS), dtype=jnp.int64)
        levels = lax.map(lambda rack: _any_of(_levels_in(state, rack)[1]), racks)
    none = whole(0)
    return retimed(state._replace(racks=Racks(none, none, none, levels)))


def retimed(state: State) -> State:
    """After a change to the hosts' times, or to those of many leases."""
    if state.racks is None:
        return state
    closes, hosts = state.leases.closes, state.hosts
    by_rack = closes.reshape(-1, _rack(len(closes))).min(1)
    change = jnp.minimum(hosts.scheduled_due, hosts.random_due).min()
    racks = state.racks._replace(closes=by_rack, close=by_rack.min(), change=change)
    return state._replace(racks=racks)


def _closes_in(state: State, rack: Array) -> Array:
    size = _rack(len(state.leases.closes))
    return lax.dynamic_slice_in_dim(state.leases.closes, rack * size, size)


def set_closes(state: State, lease: Array, where: Array, time: Array | int, sooner: bool) -> State:
    """`sooner` promises that the time is no later than it was."""
    state = state._replace(leases=update(state.leases, lease, where, closes=time))
    if state.racks is None:
        return state
    rack = quotient(lease, _rack(len(state.leases.closes)))
    if sooner:
        closes = min_at(state.racks.closes, rack, whole(time), where)
        close = jnp.minimum(state.racks.close, or_never(where, time))
    else:
        closes = put(state.racks.closes, rack, least(_closes_in(state, rack)), where)
        close = least(closes)
    return state._replace(racks=state.racks._replace(closes=closes, close=close))


def next_close(state: State) -> Array:
    return state.racks.close if state.racks else least(state.leases.closes)


def next_change(state: State) -> Array:
    if state.racks:
        return state.racks.change
    return least(jnp.minimum(state.hosts.scheduled_due, state.hosts.random_due))


def closing(state: State) -> Array:
    """A lease that closes now. With a network it is the lowest job's, whose frame goes first."""
    if state.racks is None or state.network:
        return first_by(state.leases.job, state.leases.closes == state.tick)
    rack = first(state.racks.closes == state.tick)
    return rack * len(own := _closes_in(state, rack)) + first(own == state.tick)


def _any_of(words: Array) -> Array:
    return pin(lax.reduce(words, whole(0), lax.bitwise_or, (0,)))


def _levels_in(state: State, rack: Array) -> tuple[Array, Array]:
    """Its hosts, and the bit of each. The last rack reaches back into the one before."""
    start = jnp.minimum(rack * _HOSTS, len(state.view.known) - _HOSTS)
    view = jax.tree.map(lambda column: lax.dynamic_slice_in_dim(column, start, _HOSTS), state.view)
    hosts = start + jnp.arange(_HOSTS, dtype=jnp.int64)
    return hosts, jnp.where(view.is_open & (hosts >= rack * _HOSTS), 1 << whole(view.unbooked), 0)


def recounted(state: State, host: Array) -> State:
    """After a change to that host's free GPUs."""
    if state.racks is None or state.racks.levels is None:
        return state
    rack = quotient(host, _HOSTS)
    levels = put(state.racks.levels, rack, _any_of(_levels_in(state, rack)[1]), jnp.bool_(True))
    return state._replace(racks=state.racks._replace(levels=levels))


def _highest(word: Array) -> Array:
    return 63 - lax.clz(word | 1)


def index(state: State, sizes: Array, free: Array) -> Index | None:
    """For the GPUs that are free now."""
    if state.racks is None or (levels := state.racks.levels) is None:
        return None

    def by_free(gpus: Array, sign: int, start: Array) -> Array:
        wanted = _any_of(levels) & -1 << jnp.minimum(gpus, 63)
        wanted = pin({1: wanted & -wanted, 0: wanted, -1: 1 << _highest(wanted)}[sign])
        start = jnp.where((start >= 0) & (start < len(state.view.known)), start, 0)
        hosts, own = _levels_in(state, home := quotient(start, _HOSTS))
        near = pin((own & wanted != 0) & (hosts >= start))
        has = levels & wanted != 0
        ahead = has & (numbers(levels) > home)
        far, theirs = _levels_in(state, jnp.where(ahead.any(), first(ahead), first(has)))
        return jnp.where(
            near.any(), take(hosts, first(near)), take(far, first(theirs & wanted != 0))
        )

    def on_empty_hosts() -> Array:
        view = state.view
        empty = view.is_open & (view.unbooked == sizes.astype(jnp.int32))
        return whole(jnp.where(empty, view.unbooked, 0).sum(dtype=jnp.int32))

    return Index(free, lambda: _highest(_any_of(levels)), on_empty_hosts, by_free)

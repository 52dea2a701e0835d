"""Small operations that the stages share, in the forms that XLA runs quickly.

On a CPU, XLA computes a value anew for each of its readers unless it is pinned. This module,
the data structures and the code that asks policies do the pinning, so that the rules need not.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.state import Area, Events, State
from gpuvec.pool.policies.base import NEVER
from gpuvec.pool.results.outcome import LIMB
from gpuvec.runtime import draws
from gpuvec.runtime.arrays import add_at, bits, pin, set_at, take
from gpuvec.runtime.digest import event_hash

Tree = TypeVar("Tree")

_SHORT = 32  # up to this length, rewriting an array is quicker than a scatter
_PHASE_BITS = 4
_IN_TURN = 3
_PAIRWISE = 64  # up to this many values, trying all at once is quicker than a search


def whole(x: ArrayLike) -> Array:
    return jnp.asarray(x).astype(jnp.int64)


def numbers(array: Any) -> Array:
    return jnp.arange(len(array), dtype=jnp.int64)


def or_never(holds: ArrayLike, time: ArrayLike) -> Array:
    return jnp.where(holds, whole(time), NEVER)


def pick(holds: Array, value: ArrayLike, otherwise: ArrayLike = 0) -> Array:
    """`jnp.where`, for a result that has many readers."""
    return pin(jnp.where(holds, value, otherwise))


def least(array: Array) -> Array:
    return pin(array.min())


def count_rows(mask: Array) -> Array:
    """[..., column] How many are set in each column of the last two axes."""
    if mask.shape[-2] > 16:
        return pin(whole(mask).sum(-2))
    return pin(reduce(jnp.add, jnp.unstack(whole(mask), axis=-2)))  # which a CPU vectorises


def first(mask: Array) -> Array:
    """The lowest index that is set, or else the last."""
    return least(jnp.where(mask, numbers(mask), len(mask) - 1))


def first_by(rank: Array, mask: Array) -> Array:
    """Of the indices that are set, the one of least rank; or 0."""
    width = len(mask).bit_length()
    return pin(or_never(mask, rank << width | numbers(mask)).min() & 2**width - 1)


def earliest(times: Mapping[Any, Array], unless: Array, then: tuple[Array, int]) -> list[Array]:
    """The least time and its phase; of equals, the lowest phase. `unless` gives `then` instead."""
    key = reduce(jnp.minimum, (time << _PHASE_BITS | int(phase) for phase, time in times.items()))
    key = pick(unless, then[0] << _PHASE_BITS | int(then[1]), key)
    return [key >> _PHASE_BITS, key & 2**_PHASE_BITS - 1]


def least_that(holds: Callable[[Array], Array], values: Array) -> Array:
    """The least of the values at which something holds that then holds at all greater ones.

    Gives NEVER if there is none, and passes over values that are NEVER.
    """
    if len(values) <= _PAIRWISE:
        return least(or_never(jax.vmap(holds)(values), values))

    def by_halving() -> Array:
        """One of the first few is most often the answer, so those are tried in turn."""

        def narrow(ends: tuple[Array, ...]) -> tuple[Array, ...]:
            low, high, found, tries = ends
            middle = jnp.where(tries < _IN_TURN, low, (low + high) >> 1)

            def lower() -> tuple[Array, ...]:
                at = jnp.where(values <= middle, values, -NEVER).max()
                return low, at - 1, at

            def higher() -> tuple[Array, ...]:
                return or_never(values > middle, values).min(), high, found

            return *lax.cond(holds(middle), lower, higher), tries + 1

        high = jnp.where(values < NEVER, values, -NEVER).max()
        start = values.min(), high, whole(NEVER), whole(0)
        return lax.while_loop(lambda ends: ends[0] <= ends[1], narrow, start)[2]  # type: ignore[arg-type]

    def by_sorting() -> Array:
        """A loop of unknown length would take a GPU back to the host."""
        rising, failed = jnp.append(jnp.sort(values), NEVER), whole(0)
        for bit in reversed(range(len(values).bit_length())):
            further = jnp.minimum(failed + 2**bit, len(values))
            failed = jnp.where(holds(take(rising, further - 1)), failed, further)
        return take(rising, failed)

    return lax.platform_dependent(cpu=by_halving, default=by_sorting)  # type: ignore[no-any-return]


def after(read: Array, where: Array) -> Array:
    """`where`, for a write that has to wait for that read. XLA would otherwise copy the table."""
    return where & (read != -NEVER)


def put(array: Array, index: Array, value: ArrayLike, where: Array) -> Array:
    """`array` with one entry changed, if `where` holds."""
    value = jnp.asarray(value).astype(array.dtype)
    if len(array) <= _SHORT:
        return jnp.where(numbers(array) == jnp.where(where, index, -1), value, array)
    return set_at(array, index, value, where)


def update(table: Tree, index: Array, where: Array, **values: ArrayLike) -> Tree:
    """Like `put`, for some columns of a named tuple. Those that are None stay so."""
    columns = {
        name: put(getattr(table, name), index, x, where)
        for name, x in values.items()
        if getattr(table, name) is not None
    }
    return table._replace(**columns)  # type: ignore[attr-defined, no-any-return]


def increase(table: Tree, index: Array, where: Array, **amounts: Array) -> Tree:
    """Like `update`, but adds. A GPU would copy a column that is read and then set."""
    columns = {
        name: add_at(column, index, whole(amount), where)
        for name, amount in amounts.items()
        if (column := getattr(table, name)) is not None
    }
    return table._replace(**columns)  # type: ignore[attr-defined, no-any-return]


def row(table: Tree, index: Array) -> Tree:
    """An entry of each column. Those that are not used cost nothing."""
    return jax.tree.map(lambda column: take(column, index), table)  # type: ignore[no-any-return]


def either(holds: Array, new: Tree, old: Tree) -> Tree:
    """`jnp.where`, for two trees of arrays."""
    return jax.tree.map(lambda x, y: jnp.where(holds, x, y), new, old)  # type: ignore[no-any-return]


def draw(state: State, purpose: ArrayLike, entity: ArrayLike, index: ArrayLike) -> Array:
    return whole(draws.draw(state.seed, bits(purpose), bits(entity), bits(index)))


def exponential(uniform: Array, mean: ArrayLike) -> Array:
    table = np.array(draws.log_table(), np.int64)
    ticks: Array = draws.exponential(
        pin(uniform), mean, lambda x: 64 - lax.clz(x), lambda step: take(table, step)
    )
    return pin(ticks)


def shift(params: Params, area: Area, now: Array, change: Array, where: Array) -> Area:
    """The level changes by `change` at `now`, if `where` holds."""
    time, change = jnp.maximum(now, params.warmup), jnp.where(where, change, 0)
    high, low = change * (time >> LIMB), change * (time & 2**LIMB - 1)
    return Area(area.level + change, area.high + high, area.low + low)


def digested(state: State, log: Iterable[Events]) -> State:
    """With these events in its count and its digest."""
    (high, low), count = state.digest, state.events
    for happened, *fields in log:
        more_high, more_low = event_hash(*map(bits, fields))
        high += jnp.where(happened, more_high, 0).sum(dtype=jnp.uint32)
        low += jnp.where(happened, more_low, 0).sum(dtype=jnp.uint32)
        count += whole(happened).sum()
    return state._replace(digest=(high, low), events=count)


def emit(state: State, where: Array, kind: Any, subject: Array, *more: Any) -> State:
    """An event happens now, if `where` holds. A sprint keeps only its hash."""
    events = Events(where, state.tick, kind, subject, *more)
    return digested(state, [events]) if state.racks else state._replace(log=(*state.log, events))


def stop(state: State, reason: int | Array, where: Array) -> State:
    """Stop the seed with these bits of `Short` or `Mistake`, if `where` holds."""
    reason = int(reason) if isinstance(reason, int) else reason
    return state._replace(short=state.short | jnp.where(where, whole(reason), 0))

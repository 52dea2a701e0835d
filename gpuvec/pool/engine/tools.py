"""Small operations that the stages share."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from gpuvec.pool.engine.params import NEVER, Params
from gpuvec.pool.engine.state import Area, State
from gpuvec.pool.results.outcome import LIMB
from gpuvec.runtime import draws
from gpuvec.runtime.arrays import bits, pin, set_at, take

Tree = TypeVar("Tree")

_SHORT = 32  # up to this length, rewriting an array is quicker than a scatter


def whole(x: ArrayLike) -> Array:
    return jnp.asarray(x).astype(jnp.int64)


def numbers(array: Any) -> Array:
    return jnp.arange(len(array), dtype=jnp.int64)


def first(mask: Array) -> Array:
    """The lowest index that is set, or else the last."""
    return pin(jnp.where(mask, numbers(mask), len(mask) - 1).min())


def put(array: Array, index: Array, value: ArrayLike, where: Array) -> Array:
    """`array` with one entry changed, if `where` holds."""
    value = jnp.asarray(value).astype(array.dtype)
    if len(array) <= _SHORT:
        return jnp.where(numbers(array) == jnp.where(where, index, -1), value, array)
    return set_at(array, index, value, where)


def update(table: Tree, index: Array, where: Array, **values: ArrayLike) -> Tree:
    """Like `put`, for some columns of a named tuple."""
    columns = {name: put(getattr(table, name), index, x, where) for name, x in values.items()}
    return table._replace(**columns)  # type: ignore[attr-defined, no-any-return]


def row(table: Tree, index: Array) -> Tree:
    """An entry of each column. Those that are not used cost nothing."""
    return jax.tree.map(lambda column: take(column, index), table)  # type: ignore[no-any-return]


def draw(state: State, purpose: ArrayLike, entity: ArrayLike, index: ArrayLike) -> Array:
    return whole(draws.draw(state.seed, bits(purpose), bits(entity), bits(index)))


def exponential(uniform: Array, mean: ArrayLike) -> Array:
    table = np.array(draws.log_table(), np.int64)
    ticks: Array = draws.exponential(
        pin(uniform), mean, lambda x: 64 - lax.clz(x), lambda step: take(table, step)
    )
    return pin(ticks)


def or_never(holds: ArrayLike, time: ArrayLike) -> Array:
    return jnp.where(holds, whole(time), NEVER)


def shift(params: Params, area: Area, now: Array, change: Array, where: Array) -> Area:
    """The level changes by `change` at `now`, if `where` holds."""
    time, change = jnp.maximum(now, params.warmup), jnp.where(where, change, 0)
    high, low = change * (time >> LIMB), change * (time & 2**LIMB - 1)
    return Area(area.level + change, area.high + high, area.low + low)


def run_short(state: State, what: int, where: Array) -> State:
    return state._replace(short=state.short | jnp.where(where, whole(int(what)), 0))

"""Gathers, scatters and integer arithmetic for engines, in the forms that XLA runs quickly.

Under `vmap`, plain indexing builds a pair of indices for each element. These functions flatten the
seeds into the table and keep one index instead.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike

from gpuvec.runtime import serial
from gpuvec.runtime.narrow import Narrow

_FOLD = 32  # entries of a sum that are kept apart until its end
_FEW = 3  # updates that a CPU makes in turn, outside `vmap`
_ENTRIES = lax.GatherDimensionNumbers(
    offset_dims=(), collapsed_slice_dims=(0,), start_index_map=(0,)
)
MERGES: dict[str, Callable[..., Array]] = {
    "add": jnp.add,
    "max": jnp.maximum,
    "min": jnp.minimum,
    "set": lambda _, new: new,
}

AnyArray: TypeAlias = Any  # NumPy's where params are made, and JAX's or a `Narrow` in an engine
Tree = TypeVar("Tree")
Function = TypeVar("Function", bound=Callable[..., Any])


def _with_vmap(function: Callable[..., Array], rule: Callable[..., Array]) -> Callable[..., Array]:
    """`rule` takes which arguments have a leading axis of seeds, and then the arguments."""
    wrapped = custom_vmap(function)
    wrapped.def_vmap(lambda _, batched, *args: (rule(batched, *args), True))
    return jax.jit(wrapped)  # so that each shape is traced once


def _pin(x: Array) -> Array:
    return lax.platform_dependent(x, cpu=serial.kept, default=lambda x: x)  # type: ignore[no-any-return]


# On a CPU, `pin(x)` computes x once and stores it. XLA would otherwise fuse it into each of its
# readers, and a loop with a gather or a transpose in it is not vectorised. On a GPU it does
# nothing. (`lax.optimization_barrier` does not stop this fusion in jax 0.10.)
pin: Callable[[Array], Array] = _with_vmap(_pin, lambda _, x: pin(x))


def stored(function: Function) -> Function:
    """Marks a function whose result has several readers, or is read by a gather: see `pin`."""
    return cast(Function, wraps(function)(lambda *args: jax.tree.map(pin, function(*args))))


def over_grid(function: Callable[..., Any], *trees: Any) -> Any:
    """Maps a function over the first two axes of arrays, which broadcast as NumPy's do."""

    def over_axis(inner: Callable[..., Any], *trees: Any) -> Any:
        leaves, structure = jax.tree.flatten(trees)
        return jax.vmap(
            lambda *own: inner(*jax.tree.unflatten(structure, own)),
            in_axes=[0 if len(x) > 1 else None for x in leaves],
            axis_size=max(map(len, leaves)),
        )(*(x if len(x) > 1 else x[0] for x in leaves))

    return over_axis(partial(over_axis, function), *trees)


def elementwise(function: Callable[..., Array]) -> Callable[..., Array]:
    """Has `vmap` hand `function(tables, *arrays)` whole arrays, which are of equal rank.

    The function can then put an axis of its own before theirs. A CPU reduces along that quickly,
    where `vmap` would have put it last.
    """

    def whole(tables: Any, *arrays: Any) -> Array:
        size = jnp.broadcast_shapes(*(x.shape for x in jax.tree.leaves(arrays)))
        return jnp.broadcast_to(function(tables, *jax.tree.map(pin, arrays)), size)

    def rule(batched: Sequence[Any], tables: Any, *arrays: Any) -> Array:
        if any(jax.tree.leaves(batched[0])):
            axes = jax.tree.map(lambda has_axis: 0 if has_axis else None, tuple(batched))
            return jax.vmap(whole, axes)(tables, *arrays)
        widened = jax.tree.map(lambda has, x: x if has else x[None], tuple(batched[1:]), arrays)
        return batchable(tables, *widened)

    batchable = _with_vmap(whole, rule)
    return batchable


def _for_each_seed(batched: Sequence[bool], table: Array, index: Array, *rest: Array) -> Any:
    """The same arguments, all with an axis of seeds, and the index into the whole table."""
    arrays = (table, index, *rest)
    seeds = len(arrays[batched.index(True)])
    table, index, *others = (
        x if has_seeds else jnp.broadcast_to(x, (seeds, *x.shape))
        for x, has_seeds in zip(arrays, batched, strict=True)
    )
    index = index if table.size < 2**31 else index.astype(jnp.int64)
    base = table.size // seeds * lax.broadcasted_iota(index.dtype, index.shape, 0)
    return table, index + base, *others


def _gather(table: Array, index: Array) -> Array:
    # With one index a seed, a kernel of its own would cost more than vectorising it saves.
    index = pin(index) if index.ndim > 1 else index
    unsigned = index.astype(jnp.uint32 if table.size < 2**32 else jnp.uint64)  # quicker to clamp
    return pin(
        lax.gather(table.ravel(), unsigned[..., None], _ENTRIES, (1,), mode="promise_in_bounds")
    )


def _gather_seeds(batched: Sequence[bool], table: Array, index: Array) -> Array:
    return _take(*_for_each_seed(batched, table, index)) if batched[0] else _take(table, index)


_take: Callable[..., Array] = _with_vmap(_gather, _gather_seeds)


def take(table: ArrayLike | Narrow, index: ArrayLike) -> Array:
    """Entries of the flattened `table`. Every index must be in range."""
    if isinstance(table, Narrow):
        held = jnp.asarray(table.held)
        return (take(held, index) if held.ndim else jnp.full(jnp.shape(index), held)).astype(
            table.dtype
        )
    return _take(jnp.asarray(table), jnp.asarray(index))


def _masked(method: str, table: Array, *arrays: ArrayLike) -> tuple[Array, Array]:
    """From an index, a value and a mask, an index and a value that need none."""
    index, value, mask = jnp.broadcast_arrays(*arrays)

    def skipped() -> tuple[Array, Array]:
        return jnp.where(mask, index, -1), value

    def harmless() -> tuple[Array, Array]:
        """A CPU mispredicts a skip, which costs more than a write that changes nothing."""
        limits = np.iinfo(value.dtype)
        neutral = value.dtype.type({"add": 0, "max": limits.min, "min": limits.max}[method])
        anywhere = (np.arange(index.size) % table.size).astype(index.dtype).reshape(index.shape)
        return jnp.where(mask, index, anywhere), jnp.where(mask, value, neutral)

    if method == "set" or not index.ndim:
        return skipped()
    return lax.platform_dependent(cpu=harmless, default=skipped)  # type: ignore[no-any-return]


masked_additions = partial(_masked, "add")


def _scatter(method: str) -> Callable[..., Array]:
    def at_once(table: Array, index: Array, value: Array) -> Array:
        if index.size == 1:
            # XLA rewrites a lone update as a slice that reads the old entry, and copies the table
            # for that read. A second update, which is dropped, keeps it a scatter in place.
            index, value = jnp.append(index, index.dtype.type(-1)), jnp.resize(value, (2,))
        update = getattr(table.reshape(-1).at[pin(index)], method)
        flat: Array = update(pin(value), mode="drop", wrap_negative_indices=False)
        return flat.reshape(table.shape)

    def in_turn(table: Array, index: Array, value: Array) -> Array:
        """With no scatter, for `advance_alone`. A loop of unknown length keeps it in place."""
        index, value = index.ravel(), value.ravel()
        valid = (index >= 0) & (index < table.size)

        def change(i: Array, flat: Array) -> Array:
            old = lax.dynamic_slice_in_dim(flat, index[i], 1)
            new = jnp.where(valid[i], MERGES[method](old, value[i]), old)
            return lax.dynamic_update_slice_in_dim(flat, new, index[i], 0)

        count = jnp.where(valid.any(), index.size, 0)
        flat: Array = lax.fori_loop(0, count, change, table.reshape(-1))
        return flat.reshape(table.shape)

    def for_one_seed(table: Array, index: Array, value: Array) -> Array:
        if not 0 < index.size <= _FEW:
            return at_once(table, index, value)
        return lax.platform_dependent(table, index, value, cpu=in_turn, default=at_once)  # type: ignore[no-any-return]

    def flattened(batched: Sequence[bool], table: Array, index: Array, value: Array) -> Array:
        table, in_whole, value = _for_each_seed(batched, table, index, value)
        return for_seeds(table, jnp.where(index < 0, -1, in_whole), value)

    for_seeds, batchable = _with_vmap(at_once, flattened), _with_vmap(for_one_seed, flattened)

    def scatter(table: Array, index: Array, value: Array, where: Array | bool = True) -> Array:
        if serial.active():
            return changed([Change(method, table, index, value)], where)[0]
        if where is not True:
            index, value = _masked(method, table, index, value, where)
        return batchable(table, *jnp.broadcast_arrays(index, value))

    return scatter


# Each takes (table, index, value, where=True), and updates the flattened table where `where` holds.
_SCATTERS = {method: _scatter(method) for method in MERGES}
add_at, max_at, min_at, set_at = (_SCATTERS[method] for method in ("add", "max", "min", "set"))


class Change(NamedTuple):
    """The arguments of one of those."""

    method: str
    table: Array
    at: Array
    value: Array


def changed(changes: Sequence[Change], where: Array | bool = True) -> list[Array]:
    """Their tables afterwards. Within one kernel of a CPU, they share a loop."""
    if not serial.active():
        return [_SCATTERS[method](*rest, where) for method, *rest in changes]
    methods, tables, *arrays = zip(*changes, strict=True)

    def one(method: str, table: Array, at: serial.Index, new: Array, where: Any = None) -> Array:
        new = MERGES[method](old := serial.peek(table, at), new)
        return serial.write(table, at, new if where is None else jnp.where(where, new, old))

    if not (size := jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves((arrays, where))))):
        return [
            one(method, table, serial.unravel(pin(at), table.shape), value, where)
            for method, table, at, value in changes
        ]
    at = serial.entries(arrays, size)
    if where is True:
        loop = partial(serial.for_all, math.prod(size))
    else:
        loop = partial(serial.for_each, jnp.broadcast_to(where, size))
    lines = loop(lambda i, own: [*map(one, methods, own, *at(i))], [x.ravel() for x in tables])
    return [line.reshape(table.shape) for line, table in zip(lines, tables, strict=True)]


def set_rows(table: Array, row: Array, values: ArrayLike, where: Array) -> Array:
    """Likewise for whole rows of a table."""
    if not serial.active():
        return table.at[jnp.where(where, row, len(table))].set(values, mode="drop")
    rows = jnp.broadcast_to(values, (*row.shape, *table.shape[1:]))
    if not row.ndim:
        return serial.when(where, lambda table: serial.write(table, row, rows), table)
    at, rows = serial.entries(row, row.shape), pin(rows).reshape(-1, *table.shape[1:])
    return serial.for_each(where, lambda i, x: serial.write(x, at(i), serial.read(rows, i)), table)


def walk(step: Callable[..., Any], steps: Sequence[Array], dtype: Any, unroll: int) -> Array:
    """The results of a `lax.scan` along each row of arrays [row, i], from a zero of that type."""

    def unrolled(*arrays: Array) -> Array:
        """A GPU fuses the steps into one kernel only if each reads and writes whole lines."""
        size = arrays[0].shape
        flat = lax.optimization_barrier([x.reshape(-1, size[-1]).T.ravel() for x in arrays])
        lines = [x.reshape(size[-1], -1) for x in flat]
        _, results = lax.scan(step, jnp.zeros_like(lines[0][0], dtype), lines, unroll=unroll)
        if unroll >= len(results):
            results = jnp.stack(fence(list(results)))
        return fence(results.T.ravel()).reshape(size)  # type: ignore[no-any-return]

    batchable: Callable[..., Array] = _with_vmap(
        unrolled, lambda _, *arrays: batchable(*jnp.broadcast_arrays(*arrays))
    )
    return batchable(*steps)


def fence(arrays: Tree) -> Tree:
    """On a GPU, all of them are stored before any is read, and no kernel reaches across."""
    if serial.active():
        return arrays
    return lax.platform_dependent(arrays, cpu=lambda x: x, default=lax.optimization_barrier)  # type: ignore[no-any-return]


def joined(arrays: Sequence[Array]) -> Array:
    """Their entries in one line."""
    return jnp.concatenate([pin(x).ravel() for x in arrays])


def running_sums(rows: Array) -> Array:
    """Along each row."""

    def by_doubling() -> Array:
        """XLA's own sums are not vectorised on a CPU."""
        sums = pin(rows)
        for power in range((rows.shape[1] - 1).bit_length()):
            earlier = jnp.pad(sums, ((0, 0), (2**power, 0)))[:, : rows.shape[1]]
            sums = pin(sums + earlier)
        return sums

    at_once = partial(jnp.cumsum, rows, axis=1, dtype=rows.dtype)
    return lax.platform_dependent(cpu=by_doubling, default=at_once)  # type: ignore[no-any-return]


def total(arrays: Sequence[Array]) -> Array:
    """The sum of all their entries, in their own type."""

    def folded() -> Array:
        """A CPU adds whole vectors quickly, and the entries of one slowly."""
        flat = [pin(x).ravel() for x in arrays]
        rows = [jnp.pad(x, (0, -len(x) % _FOLD)).reshape(-1, _FOLD) for x in flat]
        sums = [x.sum(axis=0, dtype=x.dtype) for x in rows]
        return pin(sum(sums[1:], sums[0])).sum(dtype=sums[0].dtype)

    def at_once() -> Array:
        return joined(arrays).sum(dtype=arrays[0].dtype)

    if serial.active():
        return sum((x.sum(dtype=x.dtype) for x in arrays), jnp.zeros((), arrays[0].dtype))
    return lax.platform_dependent(cpu=folded, default=at_once)  # type: ignore[no-any-return]


def quotient(x: Array, divisor: int) -> Array:
    """Division rounded down, for x >= 0."""
    if divisor.bit_count() == 1:
        return x >> divisor.bit_length() - 1
    return lax.div(x, jnp.asarray(divisor, x.dtype))


def remainder(x: Array, divisor: int) -> Array:
    """For x >= 0."""
    return x - quotient(x, divisor) * divisor


def bits(x: ArrayLike) -> Array:
    """The low 32 bits, for hashing."""
    return jnp.asarray(x).astype(jnp.uint32)


def real(x: ArrayLike) -> Array:
    return jnp.asarray(x).astype(jnp.float64)

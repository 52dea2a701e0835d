"""Loops and branches for one seed within one kernel of a CPU, where cost can follow the work.

Arrays there are read and written an entry at a time, since XLA allows that kernel no scatter.
"""

import math
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import ArrayLike

from gpuvec.runtime.plain import is_plain

Carry = TypeVar("Carry")
Index: TypeAlias = ArrayLike | tuple[ArrayLike, ...]
_ACTIVE = ContextVar("serial", default=False)
BITS = 64
_UNROLL = 4


def active() -> bool:
    """Whether what is being traced is for such a kernel."""
    return _ACTIVE.get()


@contextmanager
def tracing() -> Iterator[None]:
    token = _ACTIVE.set(True)
    try:
        yield
    finally:
        _ACTIVE.reset(token)


def in_one_kernel(
    function: Callable[..., Any], *arguments: Any, updates: Container[int], if_plain: bool = False
) -> Any:
    """Calls it so, or with `if_plain` in the usual way where such a kernel cannot hold it.

    XLA launches each fused operation by itself, and for a single seed the launches take most of the
    time. It makes one kernel only of loops that touch under a kilobyte, by giving their call an
    attribute. The same attribute is given here. XLA aborts on a scatter or a sort within such a
    call, and on a parameter that nothing in it reads, so empty arrays are not passed, and an entry
    of each other is read. That would cost a copy of the arguments that it `updates`.
    """

    def restored(argument: Array, passed: Array | None) -> Array:
        return jnp.zeros(argument.shape, argument.dtype) if passed is None else passed

    @jax.jit
    def kernel(*passed: Any) -> Any:
        kept = [own for number, own in enumerate(passed) if number not in updates]
        firsts = (lax.slice(x, (0,) * x.ndim, (1,) * x.ndim) for x in jax.tree.leaves(kept))
        reads_all = reduce(lax.add, (lax.reshape(x, ()).astype(jnp.int32) for x in firsts))
        return function(*jax.tree.map(restored, arguments, passed)), reads_all

    passed = jax.tree.map(lambda x: x if x.size else None, arguments)
    results, reads_all = kernel(*passed)
    leaves, tree = jax.tree.flatten(results)
    if not leaves or (if_plain and not is_plain(kernel.trace(*passed).jaxpr, loops=True)):
        return results
    # The attributes go to the operation that made the value, which the barrier keeps in use.
    marked = set_xla_metadata(reads_all, xla_cpu_small_call="true", inlineable="false")
    leaves[-1] = lax.optimization_barrier((leaves[-1], marked))[0]
    return jax.tree.unflatten(tree, leaves)


def kept(x: Array) -> Array:
    """Has XLA compute `x` once and store it, and not fuse it into each of its readers."""
    return with_layout_constraint(x, Layout(major_to_minor=tuple(range(x.ndim))))  # type: ignore[no-any-return]


def _corner(table: Array, index: Index) -> tuple[list[Array], tuple[int, ...]]:
    """Where an entry or a row begins, and its size. Unsigned, an index is quicker to clamp."""
    given = index if isinstance(index, tuple) else (index,)
    corner = [lax.convert_element_type(x, np.uint32) for x in given]
    rest = table.shape[len(given) :]
    return corner + [jnp.uint32(0)] * len(rest), (1,) * len(given) + rest


def peek(table: ArrayLike, index: Index) -> Array:
    """An entry or a row, which each reader fetches for itself."""
    corner, size = _corner(table := jnp.asarray(table), index)
    axes = range(len(index) if isinstance(index, tuple) else 1)
    return lax.squeeze(lax.dynamic_slice(table, corner, size), axes)


def read(table: ArrayLike, index: Index) -> Array:
    """Likewise, but stored at once. XLA would copy a table that changes before it is peeked at."""
    return kept(peek(table, index))


def window(table: Array, first: ArrayLike, size: int) -> Array:
    """Consecutive entries."""
    return lax.dynamic_slice(table, _corner(table, first)[0], (size,))


def write_window(table: Array, first: ArrayLike, values: Array) -> Array:
    return lax.dynamic_update_slice(table, values, _corner(table, first)[0])


def write(table: Array, index: Index, value: ArrayLike) -> Array:
    corner, size = _corner(table, index)
    return lax.dynamic_update_slice(table, jnp.full(size, value, table.dtype), corner)


def unravel(place: Array, size: tuple[int, ...]) -> tuple[Array, ...]:
    """XLA copies a table that is flattened to be read and written."""
    if len(size) == 1:
        return (place,)
    place, length = place.astype(jnp.uint32), np.uint32(size[-1])
    return *unravel(lax.div(place, length), size[:-1]), lax.rem(place, length)


def when(holds: Array, act: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """XLA updates a loop's tables in place, and would copy those of a conditional."""
    once = lax.while_loop(lambda c: c[0], lambda c: (jnp.bool_(False), act(c[1])), (holds, carry))
    return once[1]


def as_bits(chosen: Array) -> Array:
    """[word] Entry `i` of `chosen.ravel()` is bit `i % BITS` of word `i // BITS`."""
    width = min(chosen.size, BITS)
    lines = jnp.pad(kept(chosen).ravel(), (0, -chosen.size % width)).reshape(-1, width)
    values = np.uint64(1) << np.arange(width, dtype=np.uint64)
    return kept(jnp.where(kept(lines), values, 0).sum(axis=1, dtype=jnp.uint64))


def for_bits(
    word: Array, first: Array | int, act: Callable[[Array, Carry], Carry], carry: Carry
) -> Carry:
    """Calls `act` with `first` plus the place of each bit that is set, from the lowest."""

    def lowest(own: tuple[Array, Carry]) -> tuple[Array, Carry]:
        word, carry = own
        bit = lax.population_count(~word & word - 1).astype(jnp.int32)
        return word & word - 1, act(first + bit, carry)

    return lax.while_loop(lambda own: own[0] > 0, lowest, (word, carry))[1]


def count_to(end: Array | int, act: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
    if isinstance(end, int) and end == 1:
        return act(jnp.int32(0), carry)
    return lax.fori_loop(np.int32(0), jnp.int32(end), act, carry)  # type: ignore[no-any-return]


def for_all(size: int, act: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
    """Likewise for a short `act`, of which several share the cost of a pass."""
    together = math.gcd(size, _UNROLL)
    passes = size // together

    def several(number: Array, carry: Carry) -> Carry:
        # XLA clamps every index. LLVM drops those clamps that it sees to follow from this one.
        first = lax.min(number.astype(jnp.uint32), np.uint32(passes - 1)) * np.uint32(together)
        for place in range(together):
            carry = act(first + np.uint32(place), carry)
        return carry

    return count_to(passes, several, carry)


def for_each(chosen: Array, act: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
    """Calls `act` with each place at which `chosen.ravel()` holds. The others cost little."""
    words = as_bits(chosen)
    return count_to(len(words), lambda i, own: for_bits(read(words, i), i * BITS, act, own), carry)


def entries(arrays: Any, size: tuple[int, ...]) -> Callable[[Array], Any]:
    """What reads a tree of arrays, which broadcast to `size`, at a place of their `ravel()`."""
    lines = jax.tree.map(
        lambda x: kept(jnp.broadcast_to(x, size)).ravel() if jnp.ndim(x) else x, arrays
    )
    return lambda place: jax.tree.map(lambda x: peek(x, place) if jnp.ndim(x) else x, lines)

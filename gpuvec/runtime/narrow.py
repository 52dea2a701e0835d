"""Long columns of params, held in as few bytes as their values need."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

_FULL = 8
_ALIGNMENT = 64  # bytes


@partial(jax.tree_util.register_dataclass, data_fields=["held"], meta_fields=["dtype", "length"])
@dataclass(frozen=True)
class Narrow:
    """Stands for a column of that dtype and length. `take` reads it, and so does `widened`."""

    held: Any  # in a smaller dtype, or one number if all are the same
    dtype: Any
    length: int


def widened(tree: Any) -> Any:
    """With whole columns, which XLA makes as they are read."""

    def whole(x: Any) -> jax.Array:
        return jnp.full(x.length, x.held, x.dtype) if isinstance(x, Narrow) else jnp.asarray(x)

    return jax.tree.map(whole, tree, is_leaf=lambda x: isinstance(x, Narrow))


@dataclass(frozen=True)
class Widths:
    """The bytes of an entry, for the columns that are narrow. A column of one number has 0."""

    by_name: frozenset[tuple[str, int]] = frozenset()

    @classmethod
    def of(cls, columns: Iterable[tuple[str, NDArray[Any]]]) -> "Widths":
        def width(column: NDArray[Any]) -> int:
            if not any(column.strides):
                return 0
            low, high = int(column.min()), int(column.max())
            return np.min_scalar_type(min(low, -high - 1)).itemsize * (low < high)

        return cls(frozenset((name, width(column)) for name, column in columns))

    def covering(self, other: "Widths") -> "Widths":
        others = dict(other.by_name)
        both = ((name, max(own, others[name])) for name, own in self.by_name if name in others)
        return Widths(frozenset(both))

    def padded(self, name: str, column: NDArray[Any], dtype: Any, length: int) -> Any:
        """The column, after any axis of seeds, at that length. What follows its end is spare."""
        width = dict(self.by_name).get(name, _FULL)
        if not width:
            return Narrow(np.asarray(column[0], dtype), np.dtype(dtype), length)
        narrow = width < np.dtype(dtype).itemsize
        held = _aligned_zeros((*column.shape[:-1], length), f"i{width}" if narrow else dtype)
        held[..., : column.shape[-1]] = column
        return Narrow(held, np.dtype(dtype), length) if narrow else held


def _aligned_zeros(size: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """A CPU's devices read such an array where it is, and each would copy any other."""
    length = math.prod(size) * np.dtype(dtype).itemsize
    room = np.zeros(length + _ALIGNMENT, np.uint8)
    return np.ndarray(size, dtype, room, -room.ctypes.data % _ALIGNMENT)

"""A tree of arrays as one array for each dtype, since every array has fixed costs.

Those are of transfers and calls, and of the loops that copy it, which LLVM has to compile.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# XLA copies an unfused part with `memcpy`. `serial.kept` is such a function, which keeps it so.
_Store = Callable[[Any], Any]


@partial(jax.tree_util.register_dataclass, data_fields=["lines"], meta_fields=["tree", "leaves"])
@dataclass(frozen=True)
class Packed:
    lines: dict[str, Any]  # [seed, entry]
    tree: Any
    leaves: tuple[tuple[str, tuple[int, ...]], ...]  # the dtype and shape of each

    @classmethod
    def of(cls, arrays: Any, store: _Store = lambda x: x) -> "Packed":
        """From arrays [seed, ...]."""
        leaves, tree = jax.tree.flatten(arrays)
        parts: dict[str, list[jax.Array]] = {}
        for leaf in leaves:
            if leaf.size:
                parts.setdefault(leaf.dtype.name, []).append(store(leaf.reshape(len(leaf), -1)))
        lines = {dtype: store(jnp.concatenate(own, axis=1)) for dtype, own in parts.items()}
        return cls(lines, tree, tuple((leaf.dtype.name, leaf.shape[1:]) for leaf in leaves))

    def unpacked(self, seeds: int, store: _Store = lambda x: x) -> Any:
        ends, leaves = dict.fromkeys(self.lines, 0), []
        for dtype, shape in self.leaves:
            if size := math.prod(shape):
                ends[dtype] += size
                part = store(self.lines[dtype][:, ends[dtype] - size : ends[dtype]])
            else:
                part = np.empty(0, dtype)
            leaves.append(part.reshape(seeds, *shape))
        return self.tree.unflatten(leaves)

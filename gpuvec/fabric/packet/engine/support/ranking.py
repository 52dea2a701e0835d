"""The rank of each entry in its row, which is all that the engine needs of a sort."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.runtime import serial
from gpuvec.runtime.arrays import pin, set_at

MOST_PAIRWISE = 512  # up to this many entries a row, comparing all pairs beats XLA's sort
SHORT_SUM = 16  # XLA's CPU back end vectorises a short sum, but writes out the terms of a long one


def ranks(keys: Array, group_shift: int | None = None) -> Array:
    """[row, i] How many of a row's keys are below keys[row, i], which must differ from them.

    With `group_shift`, only those count that have the same bits from there up.
    """

    def below(other: Array, own: Array) -> Array:
        if group_shift is None:
            return other < own
        group = own >> group_shift << group_shift  # which cancels only in keys of the same one
        return other ^ group < own ^ group

    keys = pin(keys)
    if serial.active():  # where a long sum is vectorised, and there can be no sort
        return pin(below(keys[:, None, :], keys[:, :, None]).sum(axis=2, dtype=jnp.int32))
    if keys.shape[1] > MOST_PAIRWISE:
        return _by_sorting(keys, group_shift)
    parts = -(-keys.shape[1] // SHORT_SUM)
    highest = keys.dtype.type(np.iinfo(keys.dtype).max)
    others = jnp.pad(keys, ((0, 0), (0, -keys.shape[1] % parts)), constant_values=highest)
    counts = [
        below(part[:, :, None], keys[:, None, :]).astype(jnp.int32)
        for part in jnp.split(others, parts, axis=1)
    ]
    return pin(sum(counts[1:], counts[0]).sum(axis=1, dtype=jnp.int32))


def _by_sorting(keys: Array, group_shift: int | None) -> Array:
    rank = lax.broadcasted_iota(jnp.int32, keys.shape, 1)
    source = jnp.arange(keys.size, dtype=jnp.int32).reshape(keys.shape)
    keys, source = lax.sort([keys, source], is_stable=False)
    if group_shift is not None:
        begins = keys >> group_shift != jnp.roll(keys, 1, axis=1) >> group_shift
        rank -= lax.cummax(jnp.where(begins, rank, 0), axis=1)
    return set_at(jnp.zeros(keys.shape, jnp.int32), source, rank)

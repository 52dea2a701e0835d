"""Puts each switch's arrivals in the order of service: by output port, time, and tie-break."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.core.arrays import bits, pin, set_at
from gpuvec.core.draws import draw
from gpuvec.fabric.engine.chunks import Packing
from gpuvec.fabric.engine.shape import Shape
from gpuvec.fabric.engine.state import State
from gpuvec.fabric.engine.wiring import wire_up
from gpuvec.fabric.purposes import TIE

_MOST_PAIRWISE = 512  # up to this many slots a switch, comparing all pairs beats XLA's sort
_SHORT_SUM = 16  # XLA's CPU back end vectorises a short sum, but writes out the terms of a long one


def line_up(shape: Shape, state: State, words: Array) -> Array:
    """[row, i] From a tick's words [link, slot], those that arrive at switches."""
    packing, wiring = Packing(shape), wire_up(shape.clos, shape.slots)
    luck = draw(state.seed, TIE, jnp.arange(packing.no_port, dtype=jnp.uint32), bits(state.tick))
    tie = _ranks(luck[None])[0]
    rows = jnp.full(wiring.first_link.shape, packing.empty, packing.dtype)
    for tier in wiring.tiers:
        switches, ports = tier.ingress.shape
        arrivals = packing.with_tie(words[tier.ingress], tie[:ports, None]).reshape(switches, -1)
        if arrivals.shape[1] > _MOST_PAIRWISE:
            arrivals = lax.sort(arrivals, is_stable=False)
            rank = jnp.arange(arrivals.shape[1], dtype=jnp.int32)
        else:
            arrivals = pin(arrivals)
            rank = _ranks(packing.sort_key(arrivals))
        # Empty slots share ranks, but only with each other, and all write the same word.
        rows = set_at(rows, rank + tier.seat, jnp.minimum(arrivals, packing.empty))
    return rows


def _ranks(keys: Array) -> Array:
    """[row, i] How many of a row's keys are below keys[row, i]."""
    keys = pin(keys)
    groups = -(-keys.shape[1] // _SHORT_SUM)
    highest = keys.dtype.type(np.iinfo(keys.dtype).max)
    others = jnp.pad(keys, ((0, 0), (0, -keys.shape[1] % groups)), constant_values=highest)
    below = [
        (group[:, :, None] < keys[:, None, :]).astype(jnp.int32)
        for group in jnp.split(others, groups, axis=1)
    ]
    return pin(sum(below[1:], below[0]).sum(axis=1, dtype=jnp.int32))

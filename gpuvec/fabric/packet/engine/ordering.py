"""Puts each switch's arrivals in the order of service: by output port, time, and tie-break."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.fabric.model.purposes import TIE
from gpuvec.fabric.packet.engine.chunks import Packing
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import State, Turns
from gpuvec.fabric.packet.engine.wiring import Tier, wire_up
from gpuvec.runtime.arrays import bits, joined, pin, set_at
from gpuvec.runtime.draws import draw

_MOST_PAIRWISE = 512  # up to this many slots a switch, comparing all pairs beats XLA's sort
_SHORT_SUM = 16  # XLA's CPU back end vectorises a short sum, but writes out the terms of a long one


def line_up(shape: Shape, state: State, words: Array) -> State:
    """Of a tick's words [link, slot], gives those that arrive at switches their places or turns."""
    packing, wiring = Packing(shape), wire_up(shape)
    luck = draw(state.seed, TIE, jnp.arange(packing.no_port, dtype=jnp.uint32), bits(state.tick))
    tie = _ranks(luck[None])[0]
    arrivals, ranks = zip(*(_ranked(shape, tier, words, tie) for tier in wiring.tiers), strict=True)
    if shape.in_rows:
        places = [r * wiring.rows + tier.seat for r, tier in zip(ranks, wiring.tiers, strict=True)]
        at_switches = set_at(state.at_switches, joined(places), joined(arrivals))
        return state._replace(at_switches=at_switches)
    present = [x < packing.empty for x in arrivals]
    counts = joined([x.sum(axis=1, dtype=jnp.int32) for x in present])
    sums = pin(jnp.cumsum(counts, dtype=jnp.int32))
    earlier = pin(sums - counts)[:, None]
    by_tier = jnp.split(earlier, np.cumsum([len(x) for x in present[:-1]]))
    turns = [jnp.where(p, r + e, -1) for p, r, e in zip(present, ranks, by_tier, strict=True)]
    return state._replace(at_switches=joined(arrivals), turns=Turns(joined(turns), sums[-1]))


def _ranked(shape: Shape, tier: Tier, words: Array, tie: Array) -> tuple[Array, Array]:
    """[switch, i] Its arrivals, and the rank of each. Empty slots have the last ranks."""
    packing, (switches, ports) = Packing(shape), tier.ingress.shape
    arrivals = pin(words[tier.ingress].reshape(switches, -1))
    tied = packing.with_tie(arrivals, pin(jnp.repeat(tie[:ports], shape.slots)))
    place = lax.broadcasted_iota(jnp.int32, arrivals.shape, 1)
    if arrivals.shape[1] > _MOST_PAIRWISE:
        return jnp.minimum(lax.sort(tied, is_stable=False), packing.empty), place
    last = packing.sort_key(jnp.asarray(packing.empty, packing.dtype)) + place
    return arrivals, _ranks(jnp.where(arrivals < packing.empty, packing.sort_key(tied), last))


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

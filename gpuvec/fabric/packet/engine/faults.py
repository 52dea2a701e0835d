"""What the faults of this tick's epoch do to links and chunks."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from gpuvec.fabric.model.purposes import FLOW_STRIDE
from gpuvec.fabric.model.topology import SPEED_BITS
from gpuvec.fabric.packet.engine.params import Links, Params
from gpuvec.fabric.packet.engine.state import State
from gpuvec.runtime.arrays import bits, pin
from gpuvec.runtime.draws import draw


def enter_epoch(params: Params, state: State) -> State:
    if params.epochs is None:
        return state
    return state._replace(epoch=(state.tick >= params.epochs).sum(dtype=jnp.int32) - 1)


def links_now(params: Params, state: State) -> Links:
    """[link]"""
    if state.epoch is None:
        return params.links

    def row(table: ArrayLike) -> Array:
        return pin(jnp.asarray(table).at[state.epoch].get(mode="promise_in_bounds"))

    links: Links = jax.tree.map(row, params.links)
    return links


def chunk_luck(
    seed: Array, now: Array, purpose: int, link: Array, offset_ns: Array, flow: Array
) -> Array:
    when = now + bits(offset_ns) + bits(flow) * FLOW_STRIDE
    luck: Array = draw(seed, purpose, bits(link), when).astype(jnp.int64)
    return luck


def at_full_speed(backlog_ps: Array, speed: ArrayLike | None) -> Array:
    """What a slowed link's backlog counts as in the results, which turn time into bytes."""
    if speed is None:
        return backlog_ps
    return (backlog_ps.astype(jnp.int64) * speed >> SPEED_BITS).astype(backlog_ps.dtype)

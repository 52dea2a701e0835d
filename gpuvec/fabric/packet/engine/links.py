"""What a link does to a chunk in this tick's epoch: its time on the wire, losses and marks."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from gpuvec.fabric.model.network import (
    PS_PER_NS,
    SHORTEST_WIRE_PS,
    SPEED_BITS,
    drain_ps,
    transfer_ps,
)
from gpuvec.fabric.model.purposes import FLOW_STRIDE
from gpuvec.fabric.packet.engine.params import LinkParams, Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import State
from gpuvec.runtime.arrays import bits, quotient, stored, take
from gpuvec.runtime.draws import draw


def enter_epoch(params: Params, state: State) -> State:
    if params.epochs is None or state.epoch is None:
        return state
    epoch = state.epoch + (state.tick >= next_epoch(params, state)).astype(jnp.int32)
    return state._replace(
        epoch=epoch, fault_state=take(params.epochs.state, epoch).astype(jnp.int32)
    )


def next_epoch(params: Params, state: State) -> Array:
    """The boundary at which it begins. The clock never passes one."""
    assert params.epochs is not None and state.epoch is not None
    return take(params.epochs.start, state.epoch + 1)


def links_now(params: Params, state: State) -> LinkParams:
    """[link]"""

    @stored
    def row(table: ArrayLike) -> Array:
        return jnp.asarray(table).at[state.fault_state].get(mode="promise_in_bounds")

    return params.links if state.epoch is None else jax.tree.map(row, params.links)


@stored
def wire_ps(shape: Shape, size: Array, byte_cost: ArrayLike) -> Array:
    """How long a chunk of `size` bytes, header included, holds its link."""
    wire = transfer_ps(size.astype(jnp.int64), byte_cost)
    return jnp.maximum(wire.astype(shape.clock), SHORTEST_WIRE_PS)


@stored
def far_end_ns(departure_ps: Array, delay_ns: ArrayLike) -> Array:
    """When a chunk reaches the far end, from the start of this tick."""
    return quotient(departure_ps + (PS_PER_NS - 1), PS_PER_NS) + delay_ns


@stored
def chunk_draw(
    seed: Array, now: Array, purpose: int, link: Array, offset_ns: Array, flow: Array
) -> Array:
    """A chunk's own draw at a link, as an int64."""
    when = now + bits(offset_ns) + bits(flow) * FLOW_STRIDE
    return jnp.asarray(draw(seed, purpose, bits(link), when), jnp.int64)


@stored
def marks(
    backlog: Array, drawn: Array, stretch: ArrayLike | None, low: Array, span: Array
) -> Array:
    """Whether the backlog is above a threshold that is drawn from the span above `low`."""
    share = drawn >> 16
    if stretch is not None:
        share = jnp.minimum(share * stretch >> 16, 2**16)
    above = (span >> 16) * share + ((span & 0xFFFF) * share >> 16)  # within 64 bits
    return backlog.astype(jnp.int64) > low + above


def waiting_ps(params: Params, state: State) -> Array:
    """[link] The time of the bytes that wait for it under PFC, at full speed."""
    assert params.pfc is not None and state.queues is not None
    return jnp.asarray(drain_ps(state.queues.waiting, params.pfc.full_cost))


def backlog_ps(params: Params, state: State) -> Array:
    """[link] At this boundary."""
    free = state.ports.free_ps
    return free if state.queues is None else free.astype(jnp.int64) + waiting_ps(params, state)


def paused(params: Params, state: State) -> Array:
    """[link] Whether PFC keeps it from beginning a chunk in this tick."""
    assert state.queues is not None
    stormed = links_now(params, state).stormed
    return state.queues.paused if stormed is None else state.queues.paused | stormed


def at_full_speed(backlog_ps: Array, speed: ArrayLike | None) -> Array:
    """What a slowed link's backlog counts as in the results, which turn time into bytes."""
    if speed is None:
        return backlog_ps
    return (backlog_ps.astype(jnp.int64) * speed >> SPEED_BITS).astype(backlog_ps.dtype)

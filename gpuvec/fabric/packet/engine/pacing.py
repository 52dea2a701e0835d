"""Spaces a connection's chunks by its control's rate, as a link of that rate would."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gpuvec.fabric.model.network import byte_cost, transfer_ps
from gpuvec.fabric.packet.engine import policies
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import State
from gpuvec.fabric.policies.base import divide
from gpuvec.runtime.arrays import add_at, max_at, stored, take


class Pace(NamedTuple):
    """[host, lane]"""

    key: Array
    behind_ps: Array  # how far its connection's clock is before this boundary
    cost: Array  # of a byte
    chunks: Array  # that may begin in this tick


@stored
def _cost(rate: Array) -> Array:
    return jnp.asarray(byte_cost(rate, divide))


def _time_ps(params: Params, payload: Array, cost: Array) -> Array:
    size = jnp.asarray(payload + params.header, jnp.int64)
    return jnp.maximum(transfer_ps(size, cost), 1)


@stored
def paces(shape: Shape, params: Params, state: State) -> Pace | None:
    if state.paces is None:
        return None
    key = state.lanes.look_up(params.flows.hash_key).astype(jnp.int32)
    ahead = take(state.paces, key) - state.tick * shape.tick_ps
    cost = _cost(policies.rates(shape, params, state))
    gap = _time_ps(params, jnp.asarray(params.chunk), cost)
    room = jnp.clip(shape.tick_ps - ahead, 0, shape.tick_ps)
    return Pace(key, jnp.maximum(-ahead, 0), cost, divide(room + gap - 1, gap))


def charge(shape: Shape, params: Params, state: State, pace: Pace | None, sent: Array) -> State:
    """Moves the clocks on, before the lanes count the chunks as `sent`."""
    if pace is None or (clocks := state.paces) is None:
        return state
    lanes, full = state.lanes, jnp.minimum(sent, state.lanes.unsent)
    time = full * _time_ps(params, jnp.asarray(params.chunk), pace.cost)
    time += (sent - full) * _time_ps(params, lanes.look_up(params.flows.short), pace.cost)
    if shape.shared_keys:  # or else each of a connection's flows would catch the clock up
        clocks = max_at(clocks, pace.key, state.tick * shape.tick_ps, sent > 0)
    else:
        time += pace.behind_ps
    return state._replace(paces=add_at(clocks, pace.key, time, sent > 0))

"""The stages of a sprint's tick that go through a large network's hosts a group at a time.

A group's arrays stay in the cache, and one that has nothing to do is skipped.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.packet.engine import hosts
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import State
from gpuvec.fabric.packet.engine.step import Stage
from gpuvec.runtime import serial

_MANY_HOSTS = 512
_LEAST, _MOST = 8, 64  # hosts of a group


def suit(shape: Shape) -> bool:
    """Not where flows of several groups could share a pace."""
    many = shape.graph.hosts >= _MANY_HOSTS and _size(shape) >= _LEAST
    return many and not (shape.paced and shape.shared_keys)


def _size(shape: Shape) -> int:
    return math.gcd(shape.graph.hosts, _MOST)


def _for_each(
    shape: Shape, busy: Array, act: Callable[[Array, State], State], state: State
) -> State:
    """Calls `act` with the first host of each group in which any is `busy`."""
    chosen = serial.kept(busy).reshape(-1, _size(shape)).any(axis=1)
    return serial.for_each(chosen, lambda group, state: act(group * _size(shape), state), state)


def _part(shape: Shape, first: Array, axis: int, arrays: Any) -> Any:
    cut = partial(lax.dynamic_slice_in_dim, start_index=first.astype(jnp.uint32))
    return jax.tree.map(
        lambda x: serial.kept(cut(x, slice_size=_size(shape), axis=axis % x.ndim)), arrays
    )


def _by_host(state: State) -> dict[str, Any]:
    """Hosts' links are the first."""
    return {name: getattr(state, name) for name in ("lanes", "ports", "last_served", "trouble")}


def _send(shape: Shape, params: Params, state: State, busy: Array) -> State:
    def act(first: Array, state: State) -> State:
        few, size = _part(shape, first, 0, _by_host(state)), _size(shape) * shape.lanes
        lane = first * shape.lanes + jnp.arange(size, dtype=jnp.int32).reshape(-1, shape.lanes)
        own = state._replace(**few | {"lanes": few["lanes"]._replace(lane=lane)})
        links = _part(shape, first, -1, params.links)
        own, log = hosts.send(shape, params._replace(links=links), own, first)

        def written(whole: Array, old: Array, new: Array) -> Array:
            if new is old:
                return whole
            at = first.astype(jnp.uint32)
            return lax.dynamic_update_slice_in_dim(whole, serial.kept(new), at, 0)

        later = _by_host(own._replace(lanes=own.lanes._replace(lane=None)))
        own = own._replace(**jax.tree.map(written, _by_host(state), few, later))
        return own.digested(shape, log, state.tick)

    return _for_each(shape, busy.any(axis=1), act, state)


def _receive(shape: Shape, params: Params, state: State, busy: Array) -> State:
    def act(first: Array, state: State) -> State:
        few = state._replace(at_hosts=_part(shape, first, 1, state.at_hosts))
        few, events = hosts.receive(shape, params, few, first)
        return few._replace(at_hosts=state.at_hosts).digested(shape, [events], state.tick)

    return _for_each(shape, busy.any(axis=0), act, state)


# Each also takes the lanes or the slots that the stage has to act on.
IN_PLACE_OF: dict[Stage, Callable[[Shape, Params, State, Array], State]] = {
    hosts.send: _send,
    hosts.receive: _receive,
}

"""From a draw to a route, around the links that routing holds to be dead."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from gpuvec.fabric.model.purposes import CORE, CORE_DETOUR, SPINE_DETOUR
from gpuvec.fabric.packet.engine.epochs import Detours
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import State
from gpuvec.runtime.arrays import bits, pin, quotient, remainder, take
from gpuvec.runtime.draws import mix


class Ends(NamedTuple):
    """The two ends of some flows, as arrays that broadcast together."""

    src: Array
    dst: Array

    def leaves(self, shape: Shape) -> "Ends":
        return Ends(*(quotient(host, shape.clos.hosts_per_leaf) for host in self))

    def pods(self, shape: Shape) -> "Ends":
        return Ends(*(quotient(host, shape.clos.hosts_per_pod) for host in self))


def lane_ends(shape: Shape, params: Params, state: State) -> Ends:
    """[host, lane]"""
    hosts = jnp.arange(shape.clos.hosts, dtype=jnp.int32)[:, None]
    return Ends(hosts, state.lanes.look_up(params.flows.dst))


def _now(state: State, table: ArrayLike, *places: Array) -> Array:
    """Entries of a table whose first axis is the epoch."""
    assert state.epoch is not None
    index = state.epoch
    for size, place in zip(jnp.shape(table)[1:], places, strict=True):
        index = index * size + place
    return take(table, index)


def connected(shape: Shape, params: Params, state: State, ends: Ends) -> Array | bool:
    """Whether there is a live route."""
    if (detours := params.detours) is None:
        return True
    hosts = _now(state, detours.hosts, ends.src) & _now(state, detours.hosts, ends.dst)
    return hosts & _now(state, detours.reachable, *ends.leaves(shape))


def is_live(shape: Shape, params: Params, state: State, ends: Ends, route: Array) -> Array | bool:
    """For flows between leaves that are connected."""
    if (detours := params.detours) is None:
        return True
    spine = quotient(route, shape.clos.routes_per_spine)
    live = _width(shape, detours, state, ends, spine) > 0
    return live & _core_live(shape, detours, state, ends, route) if shape.clos.cores else live


def _width(shape: Shape, detours: Detours, state: State, ends: Ends, spine: Array) -> Array:
    """The spine's, or 0 if it has no live route."""
    near, far = (_now(state, detours.uplinks, leaf, spine) for leaf in ends.leaves(shape))
    width = jnp.minimum(near, far)
    if not shape.clos.cores:
        return width
    return jnp.where(_now(state, detours.joined, *ends.pods(shape), spine), width, 0)


def _core_live(shape: Shape, detours: Detours, state: State, ends: Ends, route: Array) -> Array:
    pods = ends.pods(shape)
    near, far = (_now(state, detours.cores, pod, route) for pod in pods)
    return near & far | (pods.src == pods.dst)


def choose(shape: Shape, params: Params, state: State, ends: Ends, luck: Array) -> Array:
    """Routes, for draws of the shape that `ends` broadcast to."""
    luck, per_spine, detours = pin(luck), shape.clos.cores_per_spine, params.detours
    reached = luck.ravel().astype(jnp.int64) >= params.spine_bounds[:, None]
    spine = pin(reached.sum(axis=0, dtype=jnp.int32)).reshape(luck.shape)

    def more_luck(shift: int) -> Array:
        return jnp.asarray(mix(luck + bits(shift)), jnp.int64)

    def each(count: int) -> Array:
        return lax.broadcasted_iota(jnp.int32, (count, *luck.shape), 0)

    def redrawn(first: Array, weights: Array, share: Array, share_bits: int) -> Array:
        """`first` if its weight is not 0, or else another by weight."""
        sums = pin(jnp.cumsum(weights, axis=0, dtype=jnp.int64))
        other = (sums <= share * sums[-1] >> share_bits).sum(axis=0, dtype=jnp.int32)
        dead = ((each(len(weights)) == first) & (weights == 0)).any(axis=0)
        return pin(jnp.where(dead & connected(shape, params, state, ends), other, first))

    if detours is not None:
        widths = _width(shape, detours, state, ends, each(shape.clos.spines))
        spine = redrawn(spine, widths, more_luck(SPINE_DETOUR) >> 1, 31)
        spine = jnp.minimum(spine, shape.clos.spines - 1)  # within a leaf, all may be dead
    if not per_spine:
        return spine
    core = (more_luck(CORE) * per_spine >> 32).astype(jnp.int32)
    if detours is not None:
        live = _core_live(shape, detours, state, ends, spine * per_spine + each(per_spine))
        core = redrawn(core, live.astype(jnp.int64), more_luck(CORE_DETOUR), 32)
    return spine * per_spine + core


def split_route(shape: Shape, route: Array) -> tuple[Array, Array | None]:
    """The spine, and the core if there are any."""
    if not (per_spine := shape.clos.cores_per_spine):
        return route, None
    return quotient(route, per_spine), remainder(route, per_spine)

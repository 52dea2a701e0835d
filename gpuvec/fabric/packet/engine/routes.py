"""Routes as the network's tables give them: which are live, how one is drawn, and where it leads.

A route is a choice of port at each tier that a chunk climbs from; see `Graph`.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from gpuvec.fabric.model.network import Graph
from gpuvec.fabric.model.purposes import DETOURS, NEXT_CHOICE
from gpuvec.fabric.packet.engine.epochs import Detours
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import State
from gpuvec.fabric.packet.engine.support.layout import FarEnd
from gpuvec.fabric.packet.engine.support.packing import Way, group_of, way_word
from gpuvec.runtime.arrays import bits, elementwise, quotient, remainder, stored, take
from gpuvec.runtime.draws import mix


class Ends(NamedTuple):
    """The hosts of some flows, as arrays that broadcast together."""

    src: Array
    dst: Array

    def groups(self, graph: Graph, tier: int) -> tuple[Array, Array]:
        """The groups of switches that they are under."""
        return group_of(graph, tier, self.src), group_of(graph, tier, self.dst)

    def climb_from(self, graph: Graph, tier: int) -> Array:
        """Whether their chunks go above that tier. A flow that climbs from tier 1 crosses."""
        return jnp.not_equal(*self.groups(graph, tier))


def lane_ends(shape: Shape, params: Params, state: State) -> Ends:
    """[host, lane]"""
    hosts = jnp.arange(shape.graph.hosts, dtype=jnp.int32)[:, None]
    if state.lanes.lane is not None:
        hosts = quotient(state.lanes.lane, shape.lanes)
    return Ends(hosts, state.lanes.look_up(params.flows.dst))


class RouteTables(NamedTuple):
    bounds: ArrayLike  # a draw's first choice is the number of these that it reaches
    widths: ArrayLike  # the share of the draws that each first choice gets
    detours: Detours | None
    fault_state: Array | None

    @classmethod
    def of(cls, params: Params, state: State) -> "RouteTables":
        now = None if params.detours is None else state.fault_state
        return cls(params.choice_bounds, params.choice_widths, params.detours, now)

    def now(self, table: ArrayLike, *places: Array | int) -> Array:
        """Entries of a table whose first axis is the state of the faults."""
        index = jnp.asarray(self.fault_state)
        for size, place in zip(jnp.shape(table)[1:], places, strict=True):
            index = index * size + place
        return take(table, index)


def connected(graph: Graph, tables: RouteTables, ends: Ends) -> Array | bool:
    """Whether there is a live route."""
    if tables.detours is None:
        return True
    near, far = (tables.now(tables.detours.alive[0], host, 0) for host in ends)
    return near & far & tables.now(tables.detours.joined[1], 0, *ends.groups(graph, 1))


def is_live(graph: Graph, tables: RouteTables, ends: Ends, route: Array) -> Array:
    """For flows that cross."""
    if tables.detours is None:
        return take(tables.widths, quotient(route, graph.stride(1))) > 0
    live = jnp.asarray(connected(graph, tables, ends))
    for tier in range(1, graph.tiers):
        live &= _weight(graph, tables, ends, tier, quotient(route, graph.stride(tier))) > 0
    return live


def leads_on(graph: Graph, tables: RouteTables, ends: Ends, tier: int, prefix: Array) -> Array:
    """Whether a live route goes on by the last choice of that prefix."""
    if tables.detours is not None:
        return _weight(graph, tables, ends, tier, prefix) > 0
    return take(tables.widths, prefix) > 0 if tier == 1 else jnp.ones(prefix.shape, bool)


def _weight(graph: Graph, tables: RouteTables, ends: Ends, tier: int, prefix: Array) -> Array:
    """Of the last choice in a route's prefix at that tier, or 0 if no live route goes that way."""
    assert tables.detours is not None
    alive, joined = tables.detours
    near, far = (tables.now(alive[tier], own, prefix) for own in ends.groups(graph, tier))
    weight = jnp.minimum(near, far).astype(jnp.int64)
    if tier + 1 < graph.tiers:
        onward = tables.now(joined[tier + 1], prefix, *ends.groups(graph, tier + 1))
        weight = jnp.where(onward, weight, 0)
    return weight if tier == 1 else jnp.where(ends.climb_from(graph, tier), weight, 1)


def pick(graph: Graph, tables: RouteTables, ends: Ends, drawn: Array) -> Array:
    """Live routes for one flow's draws."""
    own = None if tables.detours is None else jax.tree.map(lambda x: x[(None,) * drawn.ndim], ends)
    return _picker(graph)(tables, drawn, own)


@lru_cache(maxsize=16)
def _picker(graph: Graph) -> Callable[..., Array]:
    return elementwise(partial(_pick, graph))


def _pick(graph: Graph, tables: RouteTables, drawn: Array, ends: Ends) -> Array:
    def mixed(shift: int) -> Array:
        return jnp.asarray(mix(drawn + bits(shift)), jnp.int64)

    route: Array = jnp.int32(0)
    for tier, fanout in enumerate(graph.fanouts[1:], start=1):
        if tier == 1:
            choice = _reached(jnp.asarray(tables.bounds), drawn)
        else:
            choice = (mixed(NEXT_CHOICE + tier - 2) * fanout >> 32).astype(jnp.int32)
        if tables.detours is not None:
            each = lax.broadcasted_iota(jnp.int32, (fanout, *drawn.shape), 0)
            weights = _weight(graph, tables, ends, tier, route * fanout + each)
            dead = ((each == choice) & (weights == 0)).any(axis=0) & connected(graph, tables, ends)
            # The first choices' weights add up to 2**32, so their draw gives up a bit.
            other = mixed(DETOURS[tier]) >> int(tier == 1), 32 - (tier == 1)
            choice = _detour(choice, dead, _running_sums(weights), *other)
        route = route * fanout + choice
    return route


@stored
def _reached(bounds: Array, drawn: Array) -> Array:
    def by_rows() -> Array:
        reached = drawn.ravel().astype(jnp.int64) >= bounds[:, None]
        return reached.sum(axis=0, dtype=jnp.int32).reshape(drawn.shape)

    def one_by_one() -> Array:
        """A sum along an axis would cost a GPU a launch."""
        each = ((drawn.astype(jnp.int64) >= bound).astype(jnp.int32) for bound in bounds)
        return sum(each, jnp.zeros(drawn.shape, jnp.int32))

    return lax.platform_dependent(cpu=by_rows, default=one_by_one)  # type: ignore[no-any-return]


@stored
def _running_sums(weights: Array) -> Array:
    return jnp.cumsum(weights, axis=0, dtype=jnp.int64)


@stored
def _detour(choice: Array, dead: Array, sums: Array, share: Array, share_bits: int) -> Array:
    """In place of a dead choice, another by weight. A flow that does not cross may have none."""
    other = (sums[:-1] <= share * sums[-1] >> share_bits).sum(axis=0, dtype=jnp.int32)
    return jnp.where(dead, other, choice)


def next_port(graph: Graph, far_end: FarEnd, way: Way, route: Array, tiers: Iterable[int]) -> Array:
    """By which a chunk leaves the far end of its link, if it can climb only from these tiers."""
    port = way_word(graph).down_port(way, far_end.level)
    for tier in tiers:
        climbs = (far_end.first_up > 0) & (far_end.level == tier - 1) & (way.turning_tier > tier)
        choice = remainder(quotient(route, graph.stride(tier)), graph.fanouts[tier])
        port = jnp.where(climbs, far_end.first_up + choice, port)
    return port

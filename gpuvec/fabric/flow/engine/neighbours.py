"""Finds the transfers whose rates an event can change: those joined to it by shared links.

No round reaches beyond them, so the rest keep their rates, and an event costs what it touches. The
places that load a link form a ring, as do those of one transfer. A place has a node in each of its
rings, and each ring has one more, its head. If every place that a search finds adds the next one of
each of its rings, the search finds them all. A GPU takes all places at once, and keeps no rings.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.fabric.flow.engine.shape import Shape
from gpuvec.fabric.flow.engine.state import Rings, State
from gpuvec.fabric.flow.engine.support import Body, List, Where, after, gather, kept, write
from gpuvec.fabric.model.columns import NONE


def _nodes(shape: Shape) -> int:
    """Of each place. The heads come after those of all places: the links', and then the leads'."""
    return shape.width + shape.long


def no_rings(shape: Shape) -> Rings | None:
    if shape.backend == "gpu":
        return None
    nodes = jnp.arange(shape.room * (_nodes(shape) + shape.long) + shape.links, dtype=jnp.uint32)
    return Rings(nodes, nodes, List.empty(shape), jnp.int64(1), jnp.zeros(shape.room, jnp.int64))


def _joined(rings: Rings, node: Array, next_node: Array) -> Rings:
    return rings._replace(
        following=write(rings.following, node, next_node[None]),
        preceding=write(rings.preceding, next_node, node[None]),
    )


def _own_nodes(shape: Shape, place: Array) -> list[Array]:
    first = place.astype(jnp.uint32) * _nodes(shape)
    return [first + column for column in range(_nodes(shape))]


def enter(shape: Shape, rings: Any, place: Array, lead: Array, link: Array, loaded: Array) -> Any:
    """Puts a place into its rings. A column that loads no link stays a ring by itself."""
    if rings is None:
        return None
    for column, node in enumerate(_own_nodes(shape, place)):
        ring = link[column] if column < shape.width else shape.links + lead
        head = (shape.room * _nodes(shape) + ring).astype(jnp.uint32)
        head = lax.select(loaded[column], head, node) if column < shape.width else head
        first = kept(gather(rings.following, head))
        rings = _joined(_joined(rings, node, first), head, node)
    return rings


def leave(shape: Shape, rings: Any, place: Array) -> Any:
    if rings is None:
        return None
    for node in _own_nodes(shape, place):
        rings = _joined(rings, *kept(gather((rings.preceding, rings.following), node)))
        rings = _joined(rings, node, node)
    return rings


def _found(shape: Shape, rings: Rings, place: Array) -> Rings:
    last = kept(gather(rings.found_by, place))
    return rings._replace(
        found=rings.found.plus(shape, place, last < rings.search),
        found_by=write(rings.found_by, after(last, place), rings.search[None]),
    )


def disturb(shape: Shape, place: Array, where: Where, state: State) -> State:
    """Has the next search begin at these places too."""
    rings = None if state.rings is None else _found(shape, state.rings, place)
    return state._replace(rings=rings, stale=state.stale | jnp.any(where))


def search(shape: Shape, state: State, wanted: Where, visit: Body[State]) -> State:
    """Visits each place that was disturbed, or is joined to one. The visit may free it."""
    if state.rings is None:
        return visit(
            jnp.arange(shape.room, dtype=jnp.int32), wanted & (state.places.task != NONE), state
        )

    def onward(both: tuple[Any, Any]) -> tuple[Any, State]:
        turn, state = both
        rings, place = state.rings, kept(gather(state.rings.found.places, turn))
        for node in _own_nodes(shape, place):
            node = gather(rings.following, node)
            # A head is passed over. The sum keeps LLVM from a branch, which would be mispredicted.
            is_head = (node + (2**30 - shape.room * _nodes(shape))) >> 30
            node += is_head * (gather(rings.following, node) - node)
            rings = _found(
                shape, rings, kept(lax.div(node, np.uint32(_nodes(shape))).astype(jnp.int32))
            )
        place = kept(after(rings.found.length, place))
        return turn + 1, visit(place, True, state._replace(rings=rings))

    found, done = lax.while_loop(
        lambda x: x[0] < x[1].rings.found.length, onward, (np.int32(0), state)
    )
    rings = done.rings._replace(found=done.rings.found.emptied(), search=done.rings.search + 1)
    return done._replace(rings=rings, effort=done.effort + found)

"""Finds the transfers whose rates an event can change: those joined to it by shared links.

No round reaches beyond them, so the rest keep their rates, and an event costs what it touches. The
places that load a link form a ring, as do those of one transfer. If every place that a search finds
adds the next one in each of its rings, the search finds them all. A GPU takes all places at once,
and keeps no rings.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.fabric.flow.engine.shape import Shape
from gpuvec.fabric.flow.engine.state import Rings, State
from gpuvec.fabric.flow.engine.support import (
    Body,
    List,
    Where,
    after,
    each,
    gather,
    kept,
    scatter,
)
from gpuvec.fabric.model.columns import NONE
from gpuvec.runtime.arrays import quotient
from gpuvec.runtime.serial import window, write


def no_rings(shape: Shape) -> Rings | None:
    if shape.backend == "gpu":
        return None
    nodes = jnp.arange(shape.room * shape.width, dtype=jnp.int32)
    return Rings(
        following=nodes,
        preceding=nodes,
        member=jnp.full(shape.links, NONE, jnp.int32),
        sibling=jnp.zeros(shape.room, jnp.int32) if shape.long else None,
        found=List.empty(shape),
        search=jnp.int64(1),
        found_by=jnp.zeros(shape.room, jnp.int64),
    )


def _nodes(shape: Shape, place: Array) -> Array:
    return place * shape.width + np.arange(shape.width, dtype=np.int32)


def _following(shape: Shape, rings: Rings, place: Array) -> tuple[Array, Array]:
    """[width] The node after each of a place's own, and whether it is another's."""
    nodes = kept(window(rings.following, place * shape.width, shape.width))
    return nodes, nodes != _nodes(shape, place)


def _joined(rings: Rings, node: Array, next_node: Array) -> Rings:
    return rings._replace(
        following=write(rings.following, node, next_node),
        preceding=write(rings.preceding, next_node, node),
    )


def add_row(rings: Any, place: Array, lead: Array) -> Any:
    """Puts a new place into the ring of its transfer, whose places are freed together."""
    if rings is None or rings.sibling is None:
        return rings
    second = kept(gather(rings.sibling, lead))
    return rings._replace(sibling=write(write(rings.sibling, place, second), lead, place))


def enter(shape: Shape, rings: Any, place: Array, link: Array, loaded: Array) -> Any:
    """Puts a place into the rings of the links that it loads."""
    if rings is None:
        return None
    others = kept(gather(rings.member, link))

    def insert(column: Array, _: Where, rings: Rings) -> Rings:
        node, other = place * shape.width + column, gather(others, column)
        return _joined(_joined(rings, node, kept(gather(rings.following, other))), other, node)

    member = scatter(shape, "set", rings.member, after(others, link), _nodes(shape, place), True)
    return each(shape, loaded & (others != NONE), insert, rings._replace(member=member))


def leave(shape: Shape, rings: Any, place: Array, link: Array) -> Any:
    if rings is None:
        return None
    others, shared = _following(shape, rings, place)

    def remove(column: Array, _: Where, rings: Rings) -> Rings:
        node = place * shape.width + column
        rings = _joined(rings, *kept(gather((rings.preceding, rings.following), node)))
        return _joined(rings, node, node)

    member = scatter(shape, "set", rings.member, link, jnp.where(shared, others, NONE), True)
    return each(shape, shared, remove, rings._replace(member=member))


def _found(shape: Shape, rings: Rings, place: Array) -> Rings:
    last = kept(gather(rings.found_by, place))
    return rings._replace(
        found=rings.found.plus(shape, place, last < rings.search),
        found_by=write(rings.found_by, after(last, place), rings.search),
    )


def disturb(shape: Shape, place: Array, where: Where, state: State) -> State:
    """Has the next search begin at these places too."""
    rings = None if state.rings is None else _found(shape, state.rings, place)
    return state._replace(rings=rings, stale=state.stale | jnp.any(where))


def search(shape: Shape, state: State, wanted: Where, visit: Body[State]) -> State:
    """Visits each place that was disturbed, or is joined to one. The visit may free it."""
    if state.rings is None:
        places = jnp.arange(shape.room, dtype=jnp.int32)
        return visit(places, wanted & (state.places.task != NONE), state)

    def onward(both: tuple[Any, Any]) -> tuple[Any, State]:
        turn, state = both
        rings, place = state.rings, kept(gather(state.rings.found.places, turn))
        others, shared = _following(shape, rings, place)

        def follow(column: Array, _: Where, rings: Rings) -> Rings:
            return _found(shape, rings, kept(quotient(gather(others, column), shape.width)))

        rings = _found(shape, rings, kept(gather(rings.sibling, place))) if shape.long else rings
        rings = each(shape, shared, follow, rings)
        return turn + 1, visit(
            kept(after(rings.found.length, place)), True, state._replace(rings=rings)
        )

    def unfinished(both: tuple[Any, Any]) -> Array:
        return jnp.less(both[0], both[1].rings.found.length)

    found, done = lax.while_loop(unfinished, onward, (np.int32(0), state))
    rings: Any = done.rings
    rings = rings._replace(found=rings.found.emptied(), search=rings.search + 1)
    return done._replace(rings=rings, effort=done.effort + found)

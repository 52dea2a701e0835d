"""The rows of the transfers that are sending take places, follow the routing, and give them up."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gpuvec.fabric.flow.engine import neighbours
from gpuvec.fabric.flow.engine.params import Params
from gpuvec.fabric.flow.engine.shape import Shape
from gpuvec.fabric.flow.engine.state import Places, Sending, State
from gpuvec.fabric.flow.engine.support import Where, count, gather, kept, scatter, sweep, when
from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.network import BYTE
from gpuvec.runtime.arrays import quotient


class Loads(NamedTuple):
    """[width] Of a row, or of each of several."""

    link: Array
    weight: Array  # 0 where there is none, and the link is then the one with no limit

    @classmethod
    def of(cls, shape: Shape, params: Params, row: Array) -> "Loads":
        tables = (jnp.reshape(x, (-1, shape.width)) for x in params.paths[1:])
        link, weight = gather(tuple(tables), row)
        return cls(link, weight)


def _routed(shape: Shape, params: Params, epoch: Array, row: Array) -> Array:
    return gather(params.epochs.routing, epoch) * shape.rows + row if shape.routings > 1 else row


def join(
    shape: Shape, params: Params, task: Array, row: Array, where: Where, state: State
) -> State:
    """Gives places to rows of transfers that have started, each one's first row first."""
    length = state.free.length - count(where)
    turn = jnp.arange(task.size, dtype=jnp.int32).reshape(task.shape)
    place = kept(gather(state.free.places, jnp.maximum(state.free.length - 1 - turn, 0)))
    size, path, cap = gather((params.tasks.size, params.tasks.path, params.tasks.cap), task)
    is_first = row == gather(params.paths.first_row, path) if shape.long else True
    leads = scatter(shape, "set", state.leads, task, place, where & is_first)
    lead, row = kept(gather(leads, task)), _routed(shape, params, state.epoch, row)
    new = Places(task, row, lead, cap), Sending(size * BYTE, state.tick, jnp.int64(0))
    places, sending = scatter(shape, "set", (state.places, state.sending), place, new, where)
    link, weight = Loads.of(shape, params, row)
    rings = neighbours.add_row(state.rings, place, lead)
    state = state._replace(
        leads=leads,
        places=places,
        sending=sending,
        free=state.free._replace(length=jnp.maximum(length, 0)),
        reach=jnp.maximum(state.reach, shape.sending - length),
        rings=neighbours.enter(shape, rings, place, link, weight > 0),
        booked=scatter(shape, "add", state.booked, row, size, where),
        overflowed=state.overflowed | (length < 0),
    )
    return neighbours.disturb(shape, place, where, state)


def vacate(shape: Shape, params: Params, place: Array, where: Where, state: State) -> State:
    link = Loads.of(shape, params, gather(state.places.row, place)).link
    task = scatter(shape, "set", state.places.task, place, NONE, where)
    return state._replace(
        places=state.places._replace(task=task),
        free=state.free.plus(shape, place, where),
        rings=neighbours.leave(shape, state.rings, place, link),
    )


def bytes_left(state: State, place: Array) -> Array:
    """Of its transfer, at this boundary."""
    own = gather(state.sending, gather(state.places.lead, place))
    return quotient(own.left_at(state.tick), BYTE)


def enter_epoch(shape: Shape, params: Params, begins: Array, state: State) -> State:
    """If the next epoch begins, all transfers take its routes, and need new rates."""
    state = state._replace(epoch=state.epoch + begins.astype(jnp.int32))

    def reroute(place: Array, where: Where, state: State) -> State:
        old = kept(gather(state.places.row, place))
        row, left = _routed(shape, params, state.epoch, old % shape.rows), bytes_left(state, place)
        booked = kept(scatter(shape, "add", state.booked, old, -left, where))
        link, weight = Loads.of(shape, params, row)
        rings = neighbours.leave(shape, state.rings, place, Loads.of(shape, params, old).link)
        return state._replace(
            places=state.places._replace(
                row=scatter(shape, "set", state.places.row, place, row, where)
            ),
            rings=neighbours.enter(shape, rings, place, link, weight > 0),
            booked=scatter(shape, "add", booked, row, left, where),
        )

    def renew(place: Array, where: Where, state: State) -> State:
        def in_use(where: Where, state: State) -> State:
            state = reroute(place, where, state) if shape.routings > 1 else state
            return neighbours.disturb(shape, place, where, state)

        return when(shape, where & (gather(state.places.task, place) != NONE), in_use, state)

    return (
        sweep(shape, jnp.where(begins, state.reach, 0), renew, state) if shape.states > 1 else state
    )

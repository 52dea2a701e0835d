"""Which stage has the next thing to do, and when. A stage acts only when it is its turn."""

from enum import IntEnum
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gpuvec.pool.engine.params import NEVER, Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import State
from gpuvec.pool.engine.tools import or_never
from gpuvec.runtime.arrays import pin

_PHASE_BITS = 4


class Phase(IntEnum):
    """The model's order within a tick, after two that finish what another has begun."""

    SEND = 0
    GRANT = 1
    CLOSE = 2
    CHANGE = 3
    SUBMIT = 4
    BEACON = 5
    FORWARD = 6
    ARRIVE = 7
    EXPIRE = 8
    PASS = 9
    DONE = 10


class Turn(NamedTuple):
    now: Array
    phase: Array


def last_tick(params: Params, state: State) -> Array:
    """Where the run ends, as things stand."""
    clients = state.clients
    given_up = jnp.minimum(clients.last_progress + params.patience, params.latest_end)
    early = jnp.where(clients.settled == clients.submitted, clients.last_settled, given_up)
    return jnp.where(params.open_ended & (clients.due.min() >= NEVER), early, params.latest_end)


def next_turn(shape: Shape, params: Params, state: State) -> Turn:
    """XLA works out each earliest time again only where a stage has changed its array."""
    hosts, scheduler, network = state.hosts, state.scheduler, state.network
    times = {
        Phase.CLOSE: pin(state.leases.closes.min()),
        Phase.SUBMIT: pin(state.clients.due.min()),
        Phase.PASS: or_never(scheduler.changed & (state.queue.length > 0), state.tick),
        Phase.DONE: last_tick(params, state),
    }
    if shape.failing:
        times[Phase.CHANGE] = pin(jnp.minimum(hosts.scheduled_due, hosts.random_due).min())
    if network is not None:
        times |= {
            Phase.SEND: or_never(network.outbox.kind > 0, state.tick),
            Phase.GRANT: or_never(scheduler.granting >= 0, state.tick),
            Phase.BEACON: pin(hosts.beacon_due.min()),
            Phase.FORWARD: pin(network.routing.due.min()),
            Phase.ARRIVE: pin(network.arriving.due.min()),
            Phase.EXPIRE: pin(state.view.expiry.min()),
        }
    key = reduce(jnp.minimum, (time << _PHASE_BITS | int(phase) for phase, time in times.items()))
    key = pin(jnp.where(state.short > 0, state.tick << _PHASE_BITS | int(Phase.DONE), key))
    return Turn(key >> _PHASE_BITS, key & 2**_PHASE_BITS - 1)

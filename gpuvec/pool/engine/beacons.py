"""A sprint's short way with beacons, which are most of what a network carries.

A beacon seldom tells the scheduler anything new, and nothing else is likely to happen in the
microseconds that it takes. It then need not wait in the buses' lines for its turns.
"""

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.pool.engine import network, nodes, scheduler
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import State
from gpuvec.pool.engine.support import least, whole
from gpuvec.runtime.arrays import take


def send_beacons(
    shape: Shape, params: Params, state: State, acts: Array, until: Array, most: Array
) -> tuple[State, Array]:
    """From the beacon whose turn it is up to `until`, when something else happens. Counts them.

    The last may be left in the outbox, to take the long way.
    """

    def send(carried: tuple[Array, Array, Array, State]) -> tuple[Array, Array, Array, State]:
        _, sent, now, state = carried
        state = nodes.beacon(shape, params, state._replace(tick=now), jnp.bool_(True))
        following = least(state.hosts.beacon_due)
        state, delivered = _deliver(shape, params, state, jnp.minimum(following, until))
        return delivered & (following < until) & (sent + 1 < most), sent + 1, following, state

    start = acts, whole(0), least(state.hosts.beacon_due), state
    _, sent, _, state = lax.while_loop(lambda carried: carried[0], send, start)
    return state, sent


def _deliver(shape: Shape, params: Params, state: State, until: Array) -> tuple[State, Array]:
    """Take the beacon in the outbox to the scheduler, if it has no news and is there by then."""
    lan, now = state.lan, state.tick
    frame, source, host = lan.outbox, lan.source, lan.outbox.subject
    near = network.passage(shape, params, lan, frame.kind, source, now)
    forwarded, routed = near.arrival + params.router_delay, source != frame.target
    far = network.passage(shape, params, lan, frame.kind, frame.target, forwarded)
    arrival = jnp.where(routed, far.arrival, near.arrival)
    goes = (arrival < until) & take(state.view.known, host)
    if shape.failing:
        goes &= take(state.view.failures, host) == frame.stamp

    state = network.occupy(state, goes, frame, near)
    state = network.occupy(state._replace(tick=forwarded), goes & routed, frame, far)
    state = network.count_routed(state, goes & routed, frame, source, frame.target)
    state = state._replace(tick=jnp.where(goes, arrival, now))
    return network.clear_outbox(scheduler.put_off_expiry(params, state, goes, host), goes), goes

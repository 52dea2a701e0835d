"""Skips the ticks in which nothing is in flight."""

import jax.numpy as jnp

from gpuvec.fabric.packet.engine import faults, paths
from gpuvec.fabric.packet.engine.epochs import NEVER
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import State


def skip_idle(shape: Shape, params: Params, state: State) -> tuple[State, None]:
    """The calendar is empty then, and counts from the present row, so only the clock moves."""
    if (lanes := state.lanes).due is None:
        return state, None
    wake = jnp.minimum(lanes.due.min(), params.time_limit)
    if params.epochs is not None:
        wake = jnp.minimum(wake, jnp.where(state.tick < params.epochs, params.epochs, NEVER).min())
    connected = paths.connected(shape, params, state, paths.lane_ends(shape, params, state))
    busy = (lanes.in_flight > 0) | (lanes.unsent + lanes.unsent_short > 0) & connected
    idle = ~busy.any() & ~state.ports.free_ps.any() & (wake > state.tick)
    skips = idle & (state.finished < params.flow_count)
    if state.adaptation is not None and params.adaptive is not None:
        # Until every sample that is kept is of an idle network, like all that would follow.
        quiet = jnp.where(idle, state.adaptation.quiet + 1, 0)
        skips &= quiet > (shape.samples + 1) * params.adaptive.interval + 1
        state = state._replace(adaptation=state.adaptation._replace(quiet=quiet))
    tick = jnp.where(skips, wake, state.tick)
    state = state._replace(tick=tick, running=tick < params.time_limit)
    return faults.enter_epoch(params, state), None

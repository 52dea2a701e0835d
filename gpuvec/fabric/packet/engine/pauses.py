"""When a switch under PFC asks a neighbour to pause or resume, and when that takes effect."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Events, State
from gpuvec.fabric.packet.engine.support import calendar
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.arrays import add_at, stored, take


def ask_for_pauses(shape: Shape, params: Params, state: State) -> tuple[State, Events | None]:
    """At the end of the tick, each port sets its use against its switch's threshold."""
    if (queues := state.queues) is None or (rules := params.pfc) is None:
        return state, None
    graph, use, asking = shape.graph, queues.use, queues.asking
    switch = jnp.asarray(graph.links.src, jnp.int32)
    held = jnp.where(asking, jnp.minimum(use, queues.pooled), use)
    free = jnp.maximum(add_at(jnp.asarray(rules.pool), switch, -held), 0)
    threshold = take(free * rules.alpha >> 16, switch)
    clears = (held == use) & (use + rules.resume <= threshold)
    asks = (use > 0) & jnp.where(asking, ~clears, use >= threshold)
    flips = _flips(asks, asking, state.running(params))
    pooled = jnp.minimum(use, jnp.maximum(queues.pooled, threshold))
    queues = queues._replace(
        pooled=jnp.where(flips & asks, pooled, held),
        asking=asking ^ flips,
        frames=queues.frames + flips.sum(dtype=jnp.int32),
        pauses=queues.pauses + (flips & asks).astype(jnp.int64),
    )
    frames = calendar.frame_entries(shape, jnp.asarray(rules.frame_ticks) + 1)
    kind = jnp.where(asks, np.int32(Kind.PAUSE), np.int32(Kind.RESUME))
    back = jnp.asarray(graph.links.back, jnp.int32)
    events = Events(flips, shape.tick_ns - 1, kind, jnp.int32(-1), back, use)
    return calendar.book(shape, state, flips, frames)._replace(queues=queues), events


@stored
def _flips(asks: Array, asking: Array, running: Array) -> Array:
    return (asks != asking) & running


def heed_frames(state: State, frames: Array | None) -> State:
    if (queues := state.queues) is None or frames is None:
        return state
    paused, left = queues.paused ^ (frames > 0), queues.frames - frames.sum(dtype=jnp.int32)
    return state._replace(queues=queues._replace(paused=paused, frames=left))

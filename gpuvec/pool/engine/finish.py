"""When a seed has stopped, and its `Outcome`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.pool.engine import buses
from gpuvec.pool.engine.params import NEVER, Params
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.state import Area, State
from gpuvec.pool.engine.tally import tally
from gpuvec.pool.engine.tools import numbers, shift, whole
from gpuvec.pool.engine.turns import Phase, last_tick, next_turn
from gpuvec.pool.model.background import bus_totals
from gpuvec.pool.model.scenario import TICK_NS, Scenario
from gpuvec.pool.results.outcome import LIMB, Ints, Jobs, Outcome


def done(shape: Shape, params: Params, state: State) -> Array:
    return next_turn(shape, params, state).phase == int(Phase.DONE)


def short(shape: Shape, params: Params, state: State) -> Array:
    return state.short


def totals(state: State) -> tuple[Any, Array]:
    return state.jobs[: len(Jobs._fields)], state.clients.submitted


def summary(shape: Shape, params: Params, state: State) -> tuple[Any, ...]:
    """The fields of an `Outcome` after its jobs, with the background's frames left out."""
    end, network = last_tick(params, state), state.network

    def integral(area: Area) -> Array:
        closed = shift(params, area, end, -area.level, jnp.bool_(True))
        return jnp.stack([(-closed.low >> LIMB) - closed.high, -closed.low & 2**LIMB - 1])

    routed, frames = whole(0), jnp.zeros(0, jnp.int64)
    size = backlog = frames
    if network is not None:
        routed, frames, size = network.routed, network.frames, network.bytes
        free = buses.free_at(shape, params, network, numbers(frames), jnp.full_like(frames, end))
        backlog = free[0] - end * TICK_NS
    return (
        tally(params, state, end),
        end,
        whole(state.clients.due.min() < NEVER),
        integral(state.in_use),
        integral(state.waiting),
        routed,
        frames,
        size,
        backlog,
        state.events,
        whole(jnp.stack(state.digest)),
    )


def to_outcome(scenario: Scenario, summary: Any, totals: Any = None) -> Outcome:
    """From what `summary` and `totals` gave for some seeds. With no totals it has no jobs."""
    jobs = _padded(*totals) if totals else Jobs(*np.empty((len(Jobs._fields), 0, 0), np.int64))
    outcome, segments = Outcome(jobs, *summary), len(scenario.buses)
    frames, size = bus_totals(scenario, outcome.end)
    return outcome._replace(
        bus_frames=outcome.bus_frames[:, :segments] + frames,
        bus_bytes=outcome.bus_bytes[:, :segments] + size,
        backlog_ns=outcome.backlog_ns[:, :segments],
    )


def _padded(columns: list[Ints], submitted: Ints) -> Jobs:
    jobs = Jobs(*(column[:, : submitted.max()] for column in columns))
    padding = np.arange(submitted.max()) >= submitted[:, None]
    for column in jobs:
        column[padding] = -1
    return jobs

"""Reads the engine around its unchanged `step`, and reduces a stretch of ticks on the device."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.packet.engine import faults, finish, lifecycle, paths, telemetry
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Events, State
from gpuvec.fabric.packet.engine.step import init, step
from gpuvec.fabric.packet.engine.summary import summarize
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.batch import TICKS


class Move(NamedTuple):
    """A change of route."""

    flow: Any  # -1 for none
    old_route: Any
    new_route: Any
    old_score: Any
    new_score: Any


class Stretch(NamedTuple):
    """Up to `TICKS` ticks, in few arrays, since each is a transfer."""

    status: Any  # the boundary reached, the flows finished, and whether the run has ended
    links: Any  # [4, link] the peak backlog in ps, and the sums of `_so_far`
    moves: Any  # [tick, field of Move, lane] with no lanes unless routes adapt


def _so_far(state: State) -> Array:
    ports = state.ports
    busy_ps = ports.work_ps - ports.free_ps.astype(jnp.int64)
    return jnp.stack([ports.backlog_sum_ns, busy_ps, ports.dropped])


def _moves(shape: Shape, params: Params, before: State, after: State, route: Events) -> Array:
    assert params.adaptive and after.adaptation
    # The tick's own sample is taken within the step, and with no delay it is visible at once.
    before, _ = lifecycle.start_flows(shape, params, before)  # one may leave a dead route at once
    assert before.adaptation
    ends = paths.lane_ends(shape, params, before)
    score = telemetry.route_scorer(shape, params.adaptive, before.tick, after.adaptation, ends)
    routes = before.adaptation.routes.number.astype(jnp.int32), jnp.asarray(route.value)
    fields = jnp.where(route.happened, route.flow, -1), *routes, *map(score, routes)
    return jnp.stack([field.astype(jnp.int64).ravel() for field in fields])


def _advance(shape: Shape, params: Params, state: State, until: Array) -> tuple[State, Stretch]:
    first, earlier, highest = state.tick, _so_far(state), state.ports.backlog_peak_ps

    def with_peak(state: State, peak: Array) -> State:
        return state._replace(ports=state.ports._replace(backlog_peak_ps=peak))

    def going(carry: tuple[State, Array]) -> Array:
        state = carry[0]
        return (state.tick < jnp.minimum(until, first + TICKS)) & ~finish.done(shape, params, state)

    def tick(carry: tuple[State, Array]) -> tuple[State, Array]:
        before, moves = carry
        after, log = step(shape, params, before)
        for events in log:
            if events.kind is Kind.ROUTE:
                row = _moves(shape, params, before, after, events)
                moves = moves.at[before.tick - first].set(row)
        return after, moves

    lanes = shape.clos.hosts * shape.lanes if state.adaptation else 0
    no_moves = jnp.full((TICKS, len(Move._fields), lanes), -1, jnp.int64)
    # Nothing reads the peak, so it can begin anew for the stretch. A host's link has no queue.
    links = faults.links_now(params, state)
    queued = jnp.where(
        links.capacity_ps > 0, faults.at_full_speed(state.ports.free_ps, links.speed), 0
    )
    state, moves = lax.while_loop(going, tick, (with_peak(state, queued), no_moves))
    peak, status = state.ports.backlog_peak_ps, (state.tick, state.finished)
    stretch = Stretch(
        jnp.stack([x.astype(jnp.int64) for x in (*status, finish.done(shape, params, state))]),
        jnp.vstack([peak.astype(jnp.int64), _so_far(state) - earlier]),
        moves,
    )
    return with_peak(state, jnp.maximum(highest, peak)), stretch


class Probe(NamedTuple):
    start: Any  # (params, seed) -> state
    advance: Any  # (params, state, until) -> (state, Stretch)
    out_of_slots: Any  # (params, state) -> bool
    summarize: Any  # (params, state) -> Checked


@lru_cache(maxsize=8)
def probe(shape: Shape) -> Probe:
    return Probe(
        jax.jit(partial(init, shape)),
        jax.jit(partial(_advance, shape), donate_argnums=1),
        jax.jit(partial(finish.out_of_slots, shape)),
        jax.jit(partial(summarize, shape)),
    )

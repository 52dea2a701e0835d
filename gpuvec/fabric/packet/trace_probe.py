"""Reads the engine around its unchanged `step`, and reduces a stretch of ticks on the device."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.packet.engine import finish, flows, links, policies, routes, telemetry
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import State
from gpuvec.fabric.packet.engine.step import init, step
from gpuvec.fabric.packet.engine.summary import summarize
from gpuvec.runtime.batch import TICKS


class Move(NamedTuple):
    """A change of route."""

    flow: Any  # -1 for none
    old_route: Any
    new_route: Any
    old_score: Any  # -1 with no telemetry
    new_score: Any


class Stretch(NamedTuple):
    """Up to `TICKS` ticks, in few arrays, since each is a transfer."""

    status: Any  # the boundary reached, the flows finished, and whether the run has ended
    links: Any  # [4, link] the peak backlog in ps, and the sums of `_so_far`
    moves: Any  # [tick, field of Move, lane] with no lanes unless changes of route are counted


class Probed(NamedTuple):
    state: State
    first_routes: Array  # [flow] that each had when it started; empty if a flow has no one route


def _start(shape: Shape, params: Params, seed: Array) -> Probed:
    first_routes = jnp.zeros(0 if shape.per_chunk else shape.flows, jnp.int64)
    return Probed(init(shape, params, seed), first_routes)


def _so_far(state: State) -> Array:
    ports = state.ports
    busy_ps = ports.work_ps - ports.free_ps.astype(jnp.int64)
    return jnp.stack([ports.backlog_sum_ns, busy_ps, ports.dropped])


def _routes(shape: Shape, params: Params, probed: Probed) -> tuple[Array, Array]:
    """Repeats the first stages of the coming tick. Gives the first routes, and the tick's moves."""
    state, started = flows.start_flows(shape, params, probed.state)
    state, _ = telemetry.sample_links(shape, params, state)
    old, flow = policies.lane_routes(shape, params, state), state.lanes.flow
    starting = probed.first_routes.at[jnp.where(started.happened, flow, shape.flows)]
    moves = jnp.zeros((len(Move._fields), 0), jnp.int64)
    if changes := policies.update_routers(shape, params, state)[1]:
        ends, score = routes.lane_ends(shape, params, state), telemetry.scorer(shape, params, state)
        both = jnp.clip(jnp.stack([old, changes.value]), 0, shape.graph.routes - 1)
        scores = score(ends, both.astype(jnp.int32)) if score else jnp.full_like(both, -1)
        moved = jnp.where(changes.happened, flow, -1).astype(jnp.int64)
        moves = jnp.vstack([moved[None], both, scores]).reshape(len(moves), -1)
    return starting.set(old, mode="drop"), moves


def _advance(shape: Shape, params: Params, probed: Probed, until: Array) -> tuple[Probed, Stretch]:
    state = probed.state
    first, earlier, highest = state.tick, _so_far(state), state.ports.backlog_peak_ps

    def with_peak(state: State, peak: Array) -> State:
        return state._replace(ports=state.ports._replace(backlog_peak_ps=peak))

    def going(carry: tuple[Probed, Array]) -> Array:
        state = carry[0].state
        return (state.tick < jnp.minimum(until, first + TICKS)) & ~finish.done(shape, params, state)

    def tick(carry: tuple[Probed, Array]) -> tuple[Probed, Array]:
        (state, first_routes), moves = carry
        if not shape.per_chunk:
            first_routes, row = _routes(shape, params, carry[0])
            moves = moves.at[state.tick - first].set(row)
        return Probed(step(shape, params, state)[0], first_routes), moves

    no_moves = jnp.full((TICKS, len(Move._fields), shape.moves * shape.all_lanes), -1, jnp.int64)
    # Nothing reads the peak, so it can begin anew for the stretch. A host's link has no queue.
    now = links.links_now(params, state)
    queued = jnp.where(now.capacity_ps > 0, links.at_full_speed(state.ports.free_ps, now.speed), 0)
    start = probed._replace(state=with_peak(state, queued)), no_moves
    (state, first_routes), moves = lax.while_loop(going, tick, start)
    peak, status = state.ports.backlog_peak_ps, (state.tick, state.finished)
    stretch = Stretch(
        jnp.stack([x.astype(jnp.int64) for x in (*status, finish.done(shape, params, state))]),
        jnp.vstack([peak.astype(jnp.int64), _so_far(state) - earlier]),
        moves,
    )
    return Probed(with_peak(state, jnp.maximum(highest, peak)), first_routes), stretch


class Probe(NamedTuple):
    start: Any  # (params, seed) -> Probed
    advance: Any  # (params, Probed, until) -> (Probed, Stretch)
    trouble: Any  # (params, state) -> bits
    summarize: Any  # (params, state) -> Checked


@lru_cache(maxsize=8)
def probe(shape: Shape) -> Probe:
    return Probe(
        jax.jit(partial(_start, shape)),
        jax.jit(partial(_advance, shape), donate_argnums=1),
        jax.jit(partial(finish.trouble, shape)),
        jax.jit(partial(summarize, shape)),
    )

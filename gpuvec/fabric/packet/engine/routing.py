"""Which route a chunk takes, and when an adaptive connection changes its mind."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from gpuvec.fabric.model.purposes import CANDIDATE, ECMP, MOVE, SPRAY
from gpuvec.fabric.model.scenario import ONE
from gpuvec.fabric.packet.engine import paths, telemetry
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Adaptation, Events, Route, State
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.arrays import bits, quotient
from gpuvec.runtime.draws import draw


def init_adaptation(shape: Shape) -> Adaptation | None:
    if shape.policy != "adaptive":
        return None
    links = shape.clos.inner_links.shape
    return Adaptation(
        scores=jnp.zeros((shape.samples, *links), jnp.int64),
        sampled=jnp.zeros((3, *links), jnp.int64),
        routes=Route(*jnp.zeros((3, shape.clos.hosts, shape.lanes), jnp.int64)),
        resting=jnp.tile(jnp.array([-1, 0, 0], jnp.int64), (shape.connections, 1)),
        quiet=jnp.int64(0),
    )


def _hashed_routes(shape: Shape, params: Params, state: State) -> Array:
    luck = draw(state.seed, ECMP, state.lanes.look_up(params.flows.hash_key))
    return paths.choose(shape, params, state, paths.lane_ends(shape, params, state), luck)


def choose_routes(
    shape: Shape,
    params: Params,
    state: State,
    ends: paths.Ends,
    of_lane: Callable[[Array], Array],
    earlier: Array,
) -> Array:
    """For chunks whose flows have sent `earlier` ones in this tick. `of_lane` reads their lanes."""
    lanes = state.lanes
    if state.adaptation is not None:
        return of_lane(state.adaptation.routes.number.astype(jnp.int32))
    if shape.policy == "spray":
        luck = draw(state.seed, SPRAY, bits(of_lane(lanes.flow)), of_lane(lanes.sent) + earlier)
    else:
        pair = (of_lane(lanes.sent) + earlier) % params.queue_pairs if shape.queue_pairs else 0
        luck = draw(state.seed, ECMP, of_lane(lanes.look_up(params.flows.hash_key)), pair)
    return paths.choose(shape, params, state, ends, luck)


def _with_routes(state: State, routes: Route) -> State:
    assert state.adaptation is not None
    return state._replace(adaptation=state.adaptation._replace(routes=routes))


def resume_routes(shape: Shape, params: Params, state: State, starts: Array) -> State:
    """A starting flow carries on where its connection's previous flow left off."""
    if state.adaptation is None:
        return state
    resting = state.adaptation.resting[state.lanes.look_up(params.flows.connection)]
    kept = Route(*jnp.moveaxis(resting, -1, 0))
    hashed = _hashed_routes(shape, params, state).astype(jnp.int64)
    kept = kept._replace(number=jnp.where(kept.number < 0, hashed, kept.number))
    pairs = zip(kept, state.adaptation.routes, strict=True)
    return _with_routes(state, Route(*(jnp.where(starts, new, old) for new, old in pairs)))


def rest_routes(shape: Shape, params: Params, state: State, finishes: Array) -> State:
    if state.adaptation is None:
        return state
    connection = state.lanes.look_up(params.flows.connection)
    rows = state.adaptation.resting.at[jnp.where(finishes, connection, shape.connections)]
    resting = rows.set(jnp.stack(state.adaptation.routes, axis=-1), mode="drop")
    return state._replace(adaptation=state.adaptation._replace(resting=resting))


def count_flowlet_bytes(state: State, payload: Array) -> State:
    if state.adaptation is None:
        return state
    routes = state.adaptation.routes
    return _with_routes(state, routes._replace(flowlet_bytes=routes.flowlet_bytes + payload))


def adapt_routes(shape: Shape, params: Params, state: State) -> tuple[State, Events | None]:
    if state.adaptation is None or params.adaptive is None:
        return state, None
    lanes, rules, routes = state.lanes, params.adaptive, state.adaptation.routes
    connection, ends = (
        bits(lanes.look_up(params.flows.connection)),
        paths.lane_ends(shape, params, state),
    )
    score = telemetry.route_scorer(shape, rules, state.tick, state.adaptation, ends)

    def luck(purpose: int) -> Array:
        return bits(draw(state.seed, purpose, connection, bits(state.tick)))

    best = paths.choose(shape, params, state, ends, luck(CANDIDATE))
    for number in range(1, shape.candidates):
        other = paths.choose(shape, params, state, ends, luck(CANDIDATE + number))
        best = jnp.where(score(other) < score(best), other, best)

    current = routes.number.astype(jnp.int32)
    active = (lanes.record.start_ns >= 0) & jnp.not_equal(*ends.leaves(shape)) & state.running
    active &= paths.connected(shape, params, state, ends)
    flees = active & jnp.logical_not(paths.is_live(shape, params, state, ends, current))
    at_boundary = active & (routes.flowlet_bytes >= rules.flowlet) | flees
    gains = ONE * score(best) < (ONE - rules.hysteresis) * score(current)
    willing = quotient(luck(MOVE), 2**32 // ONE).astype(jnp.int64) < rules.move_probability
    moves = at_boundary & (state.tick >= routes.cool_at) & gains & willing | flees
    routes = Route(
        number=jnp.where(moves, best.astype(jnp.int64), routes.number),
        cool_at=jnp.where(moves, state.tick + rules.cooldown, routes.cool_at),
        flowlet_bytes=jnp.where(at_boundary, 0, routes.flowlet_bytes),
    )
    changes = lanes.record.route_changes + moves.astype(jnp.int64)
    lanes = lanes._replace(record=lanes.record._replace(route_changes=changes))
    state = _with_routes(state._replace(lanes=lanes), routes)
    return state, Events(moves, 0, Kind.ROUTE, lanes.flow, value=best)

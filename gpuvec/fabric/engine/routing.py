"""Which spine a chunk takes, and when an adaptive connection changes its mind."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from gpuvec.core.arrays import bits, pin, quotient, take
from gpuvec.core.draws import draw
from gpuvec.fabric.engine import telemetry
from gpuvec.fabric.engine.params import Params
from gpuvec.fabric.engine.shape import Shape
from gpuvec.fabric.engine.state import Adaptation, Events, Route, State
from gpuvec.fabric.outcome import Kind
from gpuvec.fabric.purposes import CANDIDATE, ECMP, MOVE, SPRAY
from gpuvec.fabric.scenario import ONE


def init_adaptation(shape: Shape) -> Adaptation | None:
    if shape.policy != "adaptive":
        return None
    links = (2, shape.clos.leaves, shape.clos.spines)
    return Adaptation(
        scores=jnp.zeros((shape.samples, *links), jnp.int64),
        sampled=jnp.zeros((3, *links), jnp.int64),
        routes=Route(*jnp.zeros((3, shape.clos.hosts, shape.lanes), jnp.int64)),
        resting=jnp.tile(jnp.array([-1, 0, 0], jnp.int64), (shape.connections, 1)),
    )


def _choose(params: Params, luck: Array) -> Array:
    reached = pin(luck).ravel().astype(jnp.int64) >= params.spine_bounds[:, None]
    return pin(reached.sum(axis=0, dtype=jnp.int32)).reshape(luck.shape)


def _hashed_spine(params: Params, state: State) -> Array:
    return _choose(params, draw(state.seed, ECMP, state.lanes.look_up(params.flows.hash_key)))


def choose_spines(
    shape: Shape, params: Params, state: State, of_lane: Callable[[Array], Array], earlier: Array
) -> Array:
    """For chunks whose flows have sent `earlier` ones in this tick. `of_lane` reads their lanes."""
    if shape.policy == "spray":
        flow, number = bits(of_lane(state.lanes.flow)), of_lane(state.lanes.sent) + earlier
        return _choose(params, draw(state.seed, SPRAY, flow, number))
    if state.adaptation is None:
        return of_lane(_hashed_spine(params, state))
    return of_lane(state.adaptation.routes.spine.astype(jnp.int32))


def _with_routes(state: State, routes: Route) -> State:
    assert state.adaptation is not None
    return state._replace(adaptation=state.adaptation._replace(routes=routes))


def resume_routes(params: Params, state: State, starts: Array) -> State:
    """A starting flow carries on where its connection's previous flow left off."""
    if state.adaptation is None:
        return state
    resting = state.adaptation.resting[state.lanes.look_up(params.flows.connection)]
    kept = Route(*jnp.moveaxis(resting, -1, 0))
    hashed = _hashed_spine(params, state).astype(jnp.int64)
    kept = kept._replace(spine=jnp.where(kept.spine < 0, hashed, kept.spine))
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
    clos, lanes, rules, routes = shape.clos, state.lanes, params.adaptive, state.adaptation.routes
    connection = bits(lanes.look_up(params.flows.connection))
    src_leaf = quotient(jnp.arange(clos.hosts, dtype=jnp.int32)[:, None], clos.hosts_per_leaf)
    dst_leaf = quotient(lanes.look_up(params.flows.dst), clos.hosts_per_leaf)
    up, down = telemetry.visible_scores(shape, rules, state.tick, state.adaptation)

    def score(spine: Array) -> Array:
        return take(up, src_leaf * clos.spines + spine) + take(down, dst_leaf * clos.spines + spine)

    def luck(purpose: int) -> Array:
        return bits(draw(state.seed, purpose, connection, bits(state.tick)))

    best = _choose(params, luck(CANDIDATE))
    for number in range(1, shape.candidates):
        other = _choose(params, luck(CANDIDATE + number))
        best = jnp.where(score(other) < score(best), other, best)

    active = (lanes.record.start_ns >= 0) & (src_leaf != dst_leaf) & state.running
    at_boundary = active & (routes.flowlet_bytes >= rules.flowlet)
    gains = ONE * score(best) < (ONE - rules.hysteresis) * score(routes.spine.astype(jnp.int32))
    willing = quotient(luck(MOVE), 2**32 // ONE).astype(jnp.int64) < rules.move_probability
    moves = at_boundary & (state.tick >= routes.cool_at) & gains & willing
    routes = Route(
        spine=jnp.where(moves, best.astype(jnp.int64), routes.spine),
        cool_at=jnp.where(moves, state.tick + rules.cooldown, routes.cool_at),
        flowlet_bytes=jnp.where(at_boundary, 0, routes.flowlet_bytes),
    )
    changes = lanes.record.route_changes + moves.astype(jnp.int64)
    lanes = lanes._replace(record=lanes.record._replace(route_changes=changes))
    state = _with_routes(state._replace(lanes=lanes), routes)
    return state, Events(moves, 0, Kind.ROUTE, lanes.flow, value=best)

"""When a router and a control are called, for every lane at once. See docs/fabric-model.md."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.model.network import LEAST_RATE
from gpuvec.fabric.packet.calls import ask, offer_routes
from gpuvec.fabric.packet.engine import routes, servers, telemetry
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Connection, Events, State
from gpuvec.fabric.packet.engine.support.calendar import Receipts
from gpuvec.fabric.packet.engine.support.packing import ECHO, from_rows, put_rows
from gpuvec.fabric.packet.engine.support.turns import Turns
from gpuvec.fabric.policies.base import Ack, Feedback, Flow, Routes
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.arrays import add_at, bits, min_at, over_grid, remainder, take
from gpuvec.runtime.plain import without_scatters


def blank_states(shape: Shape) -> tuple[Connection, Any]:
    """[host, lane] Of the connections and the controls, before any flow has started."""
    lanes = shape.graph.hosts, shape.lanes
    states = [needs.state for needs in shape.needs]
    router, control = jax.tree.map(lambda x: jnp.zeros(lanes + x.shape, x.dtype), states)
    return Connection(jnp.zeros(lanes, jnp.int64) if shape.connections else None, router), control


def where(lanes: Array, new: Any, old: Any) -> Any:
    """The new state in some lanes, and the old one in the rest."""

    def choose(new: Array, old: Array) -> Array:
        return jnp.where(lanes[(..., *[None] * (old.ndim - lanes.ndim))], new, old)

    return jax.tree.map(choose, new, old)


def _ask_all(
    shape: Shape,
    params: Params,
    state: State,
    method: str,
    *arguments: Any,
    turns: Turns | None = None,
) -> Any:
    """Calls a method, such as `router.update`, for each lane, or else for each of the turns.

    The `arguments` are [host, lane], and follow the flow and its routes.
    """
    (role, method), graph = method.split("."), shape.graph
    policy = getattr(shape, role).bind(getattr(params, role))
    lanes, specs, spec = state.lanes, params.flows, state.lanes.look_up
    own = routes.lane_ends(shape, params, state)._asdict() | {
        "number": lanes.flow,
        "connection": spec(specs.connection),
        "key": spec(specs.hash_key),
        "size": spec(specs.size),
        "path_ns": spec(specs.path_ns),
        "sent": lanes.sent,
        "in_flight": lanes.in_flight,
    }
    if shape.connections:  # or else no policy reads it
        own["sent_bytes"] = lanes.connection.sent_bytes
    if not graph.even:
        own["line_rate"] = _line_rates(shape, params, state)
    if turns is not None:
        own, arguments = jax.tree.map(turns.of_lane, (own, arguments))
        if shape.per_chunk:
            own["sent"] += bits(turns.round) * params.per_chunk
    shared = {"chunk": params.chunk, "header": params.header, "max_window": params.window}
    shared |= {"line_rate": params.line_rate, "longest_rtt_ns": params.longest_rtt_ns}
    shared |= {"seed": state.seed, "tick": state.tick, "sent_bytes": 0}
    tables, score = routes.RouteTables.of(params, state), telemetry.scorer(shape, params, state)

    def for_one(own: dict[str, Any], *arguments: Any) -> Any:
        numbers = {name: jnp.asarray(x, jnp.int64) for name, x in (shared | own).items()}
        views: list[Flow | Routes] = [Flow(**numbers, tick_ns=shape.tick_ns)]
        if role == "router" and method != "on_ack":
            ends = routes.Ends(own["src"], own["dst"])
            pick, is_live = (partial(f, graph, tables, ends) for f in (routes.pick, routes.is_live))
            scored = score and partial(score, ends)
            views.append(offer_routes(policy, graph.routes, pick, is_live, scored))
        asked = partial(
            ask, policy, method, *views, *arguments, like=arguments[0] if arguments else ...
        )
        return asked() if policy.is_built_in else without_scatters(asked)

    return over_grid(for_one, own, *arguments)


def _line_rates(shape: Shape, params: Params, state: State) -> Array:
    """[host, lane] Or what broadcasts to that."""
    if shape.graph.even or state.lanes.lane is None:
        return jnp.reshape(params.line_rate, (-1, 1))
    return take(params.line_rate, routes.lane_ends(shape, params, state).src)


def _with_router(state: State, router: Any) -> State:
    connection = state.lanes.connection._replace(router=router)
    return state._replace(lanes=state.lanes._replace(connection=connection))


def _with_control(state: State, control: Any) -> State:
    return state._replace(lanes=state.lanes._replace(control=control))


def forget_acks(state: State, lanes: Array) -> State:
    """From here on, a change of route in these lanes is measured from the present state."""
    if (before := state.lanes.router_before) is None:
        return state
    before = where(lanes, state.lanes.connection.router, before)
    return state._replace(lanes=state.lanes._replace(router_before=before))


def start(shape: Shape, params: Params, state: State, starts: Array) -> State:
    """A starting flow has a new control, and carries on where its connection left off."""
    ask_all, lanes = partial(_ask_all, shape, params), state.lanes
    if state.connections is not None:
        rows = state.connections[lanes.look_up(params.flows.connection)]
        kept = where(starts, from_rows(rows, lanes.connection), lanes.connection)
        state = state._replace(lanes=lanes._replace(connection=kept))
        first = starts & (kept.sent_bytes == 0)
        state = _with_router(state, where(first, ask_all(state, "router.init"), kept.router))
    if shape.control.overrides("init"):
        fresh = _as_kept(params, state, ask_all(state, "control.init"))
        state = _with_control(state, where(starts, fresh, lanes.control))
    return forget_acks(state, starts)


def _as_kept(params: Params, state: State, control: Any) -> Any:
    """Each lane's connection's control, if one is kept, and otherwise the one that is given."""
    if state.controls is None:
        return control
    rows = state.controls[state.lanes.look_up(params.flows.hash_key)]
    return where(rows[..., 0] > 0, from_rows(rows[..., 1:], control), control)


def hear(
    shape: Shape, params: Params, state: State, feedback: Feedback, receipts: Receipts | None
) -> State:
    """Tells the policies of a boundary's feedback, which `lanes.in_flight` no longer counts."""
    ask_all = partial(_ask_all, shape, params, state)
    crosses = routes.lane_ends(shape, params, state).climb_from(shape.graph, 1)
    router, control = state.lanes.connection.router, state.lanes.control

    def on_ack(states: tuple[Any, Any], receipt: Receipts) -> tuple[tuple[Any, Any], None]:
        (router, control), (left_ns, tag) = states, ECHO.unpack(receipt.echo)
        sent_ns = left_ns - remainder(left_ns, shape.tick_ns)
        arrived_ns = state.tick * shape.tick_ns - receipt.early_ns
        ack = Ack(tag.astype(jnp.int64), receipt.marked, sent_ns, arrived_ns, left_ns)
        router = where(receipt.present & crosses, ask_all("router.on_ack", router, ack), router)
        control = where(receipt.present, ask_all("control.on_ack", control, ack), control)
        return (router, control), None

    if receipts is not None:
        (router, control), _ = lax.scan(on_ack, (router, control), receipts, unroll=shape.unroll)
    state = _with_control(_with_router(state, router), control)
    return _update_controls(shape, params, state, feedback)


def _update_controls(shape: Shape, params: Params, state: State, feedback: Feedback) -> State:
    if not shape.control.overrides("update"):
        return state
    lanes, heard = state.lanes, feedback.acks + feedback.drops > 0
    key = lanes.look_up(params.flows.hash_key).astype(jnp.int32)
    if together := shape.per_connection and shape.shared_keys:
        # The first of a connection's flows that hear anything is told what they all do.
        none = jnp.zeros(shape.keys, jnp.int64)
        feedback = Feedback(*(take(add_at(none, key, count), key) for count in feedback))
        lowest = min_at(jnp.full(shape.keys, shape.flows, jnp.int32), key, lanes.flow, heard)
        heard &= take(lowest, key) == lanes.flow
    updated = _ask_all(shape, params, state, "control.update", lanes.control, feedback)
    control = where(heard, updated, lanes.control)
    if state.controls is not None:
        controls, (_, control) = put_rows(state.controls, key, (heard, control), heard)
        state = state._replace(controls=controls)
    return _with_control(state, _as_kept(params, state, control) if together else control)


def update_routers(shape: Shape, params: Params, state: State) -> tuple[State, Events | None]:
    """Lets the router of each flow that has routes to choose from think again."""
    if not (shape.moves or shape.router.overrides("update")):
        return state, None
    lanes, graph, ends = state.lanes, shape.graph, routes.lane_ends(shape, params, state)
    active = (lanes.record.start_ns >= 0) & ends.climb_from(graph, 1) & state.running(params)
    if shape.off_network:
        active &= servers.chunks(params, lanes) > 0
    active &= routes.connected(graph, routes.RouteTables.of(params, state), ends)
    router = lanes.connection.router
    router = where(active, _ask_all(shape, params, state, "router.update", router), router)
    updated = forget_acks(_with_router(state, router), jnp.bool_(True))
    if not shape.moves:
        return updated, None
    route = lane_routes(shape, params, updated)
    moves = active & (route != lane_routes(shape, params, state))
    changes = lanes.record.route_changes + moves.astype(jnp.int64)
    lanes = updated.lanes._replace(record=lanes.record._replace(route_changes=changes))
    return updated._replace(lanes=lanes), Events(moves, 0, Kind.ROUTE, lanes.flow, value=route)


def lane_routes(shape: Shape, params: Params, state: State) -> Array:
    """[host, lane] The route of each flow's next chunk, as of the last `forget_acks`."""
    lanes = state.lanes
    router = lanes.connection.router if lanes.router_before is None else lanes.router_before
    route: Array = _ask_all(shape, params, state, "router.route", router)[0]
    return route


def routes_and_tags(
    shape: Shape, params: Params, state: State, turns: Turns
) -> tuple[Array, Array]:
    """[slot, host] For the chunk of each turn."""
    router = state.lanes.connection.router
    both: tuple[Array, Array] = _ask_all(shape, params, state, "router.route", router, turns=turns)
    return both


def windows(shape: Shape, params: Params, state: State) -> Array:
    """[host, lane] In chunks."""
    wanted = _ask_all(shape, params, state, "control.window", state.lanes.control)
    return jnp.clip(wanted, 1, params.window)


def rates(shape: Shape, params: Params, state: State) -> Array:
    """[host, lane] In bits a second."""
    wanted = _ask_all(shape, params, state, "control.pace", state.lanes.control)
    return jnp.clip(wanted, LEAST_RATE, _line_rates(shape, params, state))

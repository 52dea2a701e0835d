"""One seed from boundary to boundary. `vmap`, `jit` and `jax.enable_x64` go around these."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from gpuvec.fabric.model.faults import NEVER
from gpuvec.fabric.model.network import PS_PER_NS
from gpuvec.fabric.packet.engine import (
    flows,
    hosts,
    idling,
    links,
    pauses,
    pfc,
    policies,
    recovery,
    servers,
    steering,
    switches,
    telemetry,
)
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import (
    Crossing,
    Events,
    Lanes,
    Ports,
    Record,
    State,
    blank_record,
)
from gpuvec.fabric.packet.engine.support import calendar, forms, rings
from gpuvec.runtime.arrays import fence, quotient
from gpuvec.runtime.batch import check_seed


def init(shape: Shape, params: Params, seed: ArrayLike) -> State:
    """The state of `seed` at boundary 0."""
    check_seed(seed)
    graph, (connection, control) = shape.graph, policies.blank_states(shape)
    at_switches, at_hosts = calendar.no_arrivals(shape)
    connections = shape.connections, 1 + shape.needs[0].words
    controls = shape.keys, 1 + shape.needs[1].words
    keeps_controls = shape.per_connection and shape.needs[1].words
    blank = jax.tree.leaves(Record(*blank_record(shape)).lasting(shape))

    def by_lane(value: int, dtype: DTypeLike = jnp.int64) -> Array:
        return jnp.full((graph.hosts, shape.lanes), value, dtype)

    def by_link(dtype: DTypeLike = jnp.int64) -> Array:
        return jnp.zeros(graph.link_count, dtype)

    state = State(
        seed=jnp.asarray(seed, jnp.uint32),
        tick=jnp.int64(0),
        finished_by_host=jnp.zeros(graph.hosts, jnp.int32),
        epoch=jnp.int32(0) if shape.epochs else None,
        fault_state=jnp.asarray(params.epochs.state[0], jnp.int32) if params.epochs else None,
        marks=jnp.int64(0) if shape.marks else None,
        recovery_events=jnp.int64(0) if shape.goes_back else None,
        timeouts=jnp.int64(0) if shape.goes_back else None,
        ports=Ports(
            free_ps=by_link(shape.clock),
            next_slot=by_link(jnp.int32),
            accepted=by_link(),
            dropped=by_link(),
            trimmed=by_link() if shape.trims else None,
            work_ps=by_link(),
            backlog_sum_ns=by_link(),
            backlog_peak_ps=by_link(jnp.int64 if shape.pfc else shape.clock),
        ),
        queues=rings.empty(shape) if shape.pfc else None,
        calendar=calendar.empty(shape),
        bookings=(),
        booked=jnp.zeros(shape.depth, bool) if shape.distant else None,
        row=jnp.int32(0),
        at_switches=at_switches,
        at_hosts=at_hosts,
        lanes=Lanes(
            flow=by_lane(-1, jnp.int32),
            cursor=jnp.asarray(params.lanes.begin),
            unsent=by_lane(0),
            unsent_short=by_lane(0),
            in_flight=by_lane(0),
            sent=by_lane(0, jnp.uint32),
            received=by_lane(False, jnp.bool_),
            record=Record(*map(by_lane, blank_record(shape))),
            due=by_lane(NEVER) if shape.timed else None,
            control=control,
            connection=connection,
            router_before=connection.router if shape.moves and shape.echoes else None,
            crossing=Crossing(by_lane(0), by_lane(0)) if shape.off_network else None,
            go_back=recovery.blank_go_back(shape) if shape.goes_back else None,
            notices=recovery.no_notices(shape) if shape.notices else None,
        ),
        last_served=jnp.full(graph.hosts, -1, jnp.int32),
        counters=jnp.zeros(shape.counters, jnp.int32),
        cleared=jnp.zeros(shape.flows, bool) if shape.queued else None,
        records=jnp.full((shape.flows, len(blank)), jnp.array(blank, jnp.int64)),
        connections=jnp.zeros(connections, jnp.int64) if shape.connections else None,
        controls=jnp.zeros(controls, jnp.int64) if keeps_controls else None,
        paces=jnp.zeros(shape.keys, jnp.int64) if shape.paced else None,
        telemetry=telemetry.no_samples(shape) if shape.samples else None,
        trouble=jnp.zeros(graph.hosts, jnp.int32),
        digest_halves=jnp.zeros(2, jnp.uint32),
    )
    return flows.time_flows(shape, params, flows.load_flows(shape, params, state)[0])[0]


def next_boundary(shape: Shape, params: Params, state: State) -> tuple[State, None]:
    state, news = move_on(shape, params, state)
    return hosts.take_feedback(shape, params, state, news), None


def move_on(shape: Shape, params: Params, state: State) -> tuple[State, calendar.News]:
    """Moves the clock on by a tick, and takes from the calendar what is due then."""
    ran, ports = state.running(params), state.ports
    state = calendar.write_bookings(shape, state, ran)
    backlog = jnp.maximum(ports.free_ps - ran.astype(shape.clock) * shape.tick_ps, 0)
    if shape.pfc:
        level = links.waiting_ps(params, state)
        ports = ports._replace(backlog_peak_ps=jnp.maximum(ports.backlog_peak_ps, level))
    else:
        level = links.at_full_speed(backlog, links.links_now(params, state).speed)
    sampled = jnp.where(ran, quotient(level, PS_PER_NS), 0).astype(jnp.int64)
    ports = ports._replace(free_ps=backlog, backlog_sum_ns=ports.backlog_sum_ns + sampled)
    state, running = _move_clock(shape, params, state._replace(ports=ports), ran)
    due = calendar.read_row(shape, state, ran, running)
    state = pauses.heed_frames(links.enter_epoch(params, state), due.frames)
    arrivals = steering.steer(shape, params, state, due.at_switches)
    if shape.presorted:
        arrivals = forms.in_rows(shape, arrivals, switches.ties(shape, state))
    state = state._replace(at_switches=arrivals, at_hosts=due.at_hosts)
    return recovery.carry_headers(shape, params, state, due.news.trims), due.news


def _move_clock(shape: Shape, params: Params, state: State, ran: Array) -> tuple[State, Array]:
    """Also gives `running`. A GPU would copy the clock unless all that it stamps came first."""
    tick, row, cells, record = fence((state.tick, state.row, state.calendar, state.lanes.record))
    tick, row = tick + ran.astype(jnp.int64), row + ran.astype(jnp.int32)
    row = jnp.where(row < shape.depth, row, 0)
    tick, row, running = fence((tick, row, state._replace(tick=tick).running(params)))
    lanes = state.lanes._replace(record=record)
    return state._replace(tick=tick, row=row, calendar=cells, lanes=lanes), running


Stage = Callable[[Shape, Params, State], tuple[State, Events | list[Events] | None]]
STAGES: tuple[Stage, ...] = (
    recovery.go_back,
    flows.start_flows,
    telemetry.sample_links,
    policies.update_routers,
    servers.cross,
    switches.forward,  # shares no link with `send`, after which it would cost a GPU a launch
    hosts.send,
    flows.clear_flows,
    hosts.receive,
    pfc.forward,
    pauses.ask_for_pauses,
    next_boundary,
    flows.finish_flows,
    flows.load_flows,
    flows.time_flows,
    idling.skip_idle,
)


def step(shape: Shape, params: Params, state: State) -> tuple[State, tuple[Events, ...]]:
    """The state after one tick and any idle ones, and its events, which cost nothing if unused."""
    tick, log = state.tick, []
    for stage in STAGES:
        state, events = run_stage(stage, shape, params, state)
        log += events
    with jax.named_scope("digest"):
        return state.digested(shape, log, tick), tuple(log)


def run_stage(
    stage: Stage, shape: Shape, params: Params, state: State
) -> tuple[State, list[Events]]:
    with jax.named_scope(stage.__name__):
        state, events = stage(shape, params, state)
    return state, [events] if isinstance(events, Events) else events or []

"""One seed from boundary to boundary. `vmap`, `jit` and `jax.enable_x64` go around these."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from gpuvec.fabric.model.topology import PS_PER_NS
from gpuvec.fabric.packet.engine import (
    calendar,
    congestion,
    faults,
    hosts,
    idling,
    lifecycle,
    ordering,
    routing,
    switches,
    telemetry,
)
from gpuvec.fabric.packet.engine.chunks import Packing
from gpuvec.fabric.packet.engine.epochs import NEVER
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import (
    BLANK_RECORD,
    Digested,
    Events,
    Lanes,
    Ports,
    Record,
    State,
    Turns,
)
from gpuvec.fabric.packet.engine.wiring import wire_up
from gpuvec.runtime.arrays import bits, quotient, total
from gpuvec.runtime.batch import check_seed


def init(shape: Shape, params: Params, seed: ArrayLike) -> State:
    """The state of `seed` at boundary 0."""
    check_seed(seed)
    clos, packing, places = shape.clos, Packing(shape), wire_up(shape).places.tier.shape

    def by_lane(value: int, dtype: DTypeLike = jnp.int64) -> Array:
        return jnp.full((clos.hosts, shape.lanes), value, dtype)

    def by_link(dtype: DTypeLike = jnp.int64) -> Array:
        return jnp.zeros(clos.links, dtype)

    def no_chunks(size: tuple[int, ...]) -> Array:
        return jnp.full(size, packing.empty, packing.dtype)

    state = State(
        seed=jnp.asarray(seed, jnp.uint32),
        tick=jnp.int64(0),
        running=jnp.bool_(True),
        finished_by_host=jnp.zeros(clos.hosts, jnp.int32),
        epoch=jnp.int32(0) if shape.epochs else None,
        marks=jnp.int64(0) if shape.ecn else None,
        ports=Ports(
            free_ps=by_link(shape.clock),
            next_slot=by_link(jnp.int32),
            accepted=by_link(),
            dropped=by_link(),
            work_ps=by_link(),
            backlog_sum_ns=by_link(),
            backlog_peak_ps=by_link(shape.clock),
        ),
        calendar=calendar.empty(shape),
        bookings=(),
        row=jnp.int32(0),
        at_switches=no_chunks(places),
        turns=None if shape.in_rows else Turns(jnp.full(places, -1, jnp.int32), jnp.int32(0)),
        at_hosts=no_chunks((shape.slots, clos.hosts)),
        lanes=Lanes(
            flow=by_lane(-1, jnp.int32),
            cursor=jnp.asarray(params.lanes.begin),
            unsent=by_lane(0),
            unsent_short=by_lane(0),
            in_flight=by_lane(0),
            sent=by_lane(0, jnp.uint32),
            received=by_lane(False, jnp.bool_),
            record=Record(*map(by_lane, BLANK_RECORD)),
            due=by_lane(NEVER) if shape.timed else None,
            windows=congestion.opened(params, by_lane(0)) if shape.ecn else None,
        ),
        last_served=jnp.full(clos.hosts, -1, jnp.int32),
        counters=jnp.zeros(shape.counters, jnp.int32),
        records=jnp.tile(jnp.array(BLANK_RECORD, jnp.int64), (shape.flows, 1)),
        adaptation=routing.init_adaptation(shape),
        crowded=jnp.zeros(clos.hosts, jnp.bool_),
        digest_halves=jnp.zeros(2, jnp.uint32),
    )
    return lifecycle.time_flows(shape, params, lifecycle.load_flows(shape, params, state)[0])[0]


def _next_boundary(shape: Shape, params: Params, state: State) -> tuple[State, None]:
    ran, ports = state.running, state.ports
    backlog = jnp.maximum(ports.free_ps - ran.astype(shape.clock) * shape.tick_ps, 0)
    level = faults.at_full_speed(backlog, faults.links_now(params, state).speed)
    sampled = jnp.where(ran, quotient(level, PS_PER_NS), 0).astype(jnp.int64)
    tick, row = state.tick + ran.astype(jnp.int64), state.row + ran.astype(jnp.int32)
    state = state._replace(
        tick=tick,
        running=tick < params.time_limit,
        row=jnp.where(row < shape.depth, row, 0),
        ports=ports._replace(free_ps=backlog, backlog_sum_ns=ports.backlog_sum_ns + sampled),
    )
    # The calendar is read only here, after all of a tick's writes, so XLA updates it in place.
    words, *feedback = calendar.read_row(shape, state)
    words = jnp.where(state.running, words, Packing(shape).empty)
    feedback = [jnp.where(ran, count, 0).astype(jnp.int64) for count in feedback]
    state = ordering.line_up(shape, state, words)._replace(
        at_hosts=words[shape.clos.leaf_to_host(np.arange(shape.clos.hosts, dtype=np.int32))].T,
        lanes=hosts.take_feedback(params, state.lanes, *feedback),
        marks=None if state.marks is None else state.marks + feedback[1].sum(),
    )
    return faults.enter_epoch(params, state), None


_STAGES: tuple[
    Callable[[Shape, Params, State], tuple[State, Events | list[Events] | None]], ...
] = (
    lifecycle.start_flows,
    telemetry.sample_links,
    routing.adapt_routes,
    hosts.send,
    hosts.receive,
    switches.forward,
    calendar.write_bookings,
    _next_boundary,
    lifecycle.finish_flows,
    lifecycle.load_flows,
    lifecycle.time_flows,
    idling.skip_idle,
)


def step(shape: Shape, params: Params, state: State) -> tuple[State, tuple[Events, ...]]:
    """The state after one tick and any idle ones, and its events, which cost nothing if unused."""
    now, log = bits(state.tick * shape.tick_ns), []
    for stage in _STAGES:
        with jax.named_scope(stage.__name__):
            state, events = stage(shape, params, state)
        if events is not None:
            log += events if isinstance(events, list) else [events]
    with jax.named_scope("digest"):
        hashes = (events.hashes(now) for events in log if not isinstance(events, Digested))
        halves = zip(*hashes, strict=True)
        digest = state.digest_halves + jnp.stack([total(half) for half in halves])
    return state._replace(digest_halves=digest), tuple(log)

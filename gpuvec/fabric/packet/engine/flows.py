"""A flow's life in a lane: it is loaded, starts, and finishes."""

import jax.numpy as jnp
from jax import Array

from gpuvec.fabric.model.faults import NEVER
from gpuvec.fabric.model.scenario import jitter_ticks
from gpuvec.fabric.packet.engine import policies, recovery, servers
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Events, Lanes, Record, State, blank_record
from gpuvec.fabric.packet.engine.support.packing import put_rows
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.arrays import add_at, fence, running_sums, set_at, stored, take


def load_flows(shape: Shape, params: Params, state: State) -> tuple[State, None]:
    """Gives each free lane the next flow of its stream."""
    lanes, plan, free = state.lanes, params.lanes, _free(state.lanes)
    earlier, taken = jnp.zeros_like(free), free
    if shape.lanes > 1:
        so_far = running_sums(free)
        before_stream = take(so_far - free, plan.first)
        earlier, taken = so_far - free - before_stream, take(so_far, plan.last) - before_stream
    place = lanes.cursor + earlier
    loads = (free > 0) & (place < plan.end)
    lanes = lanes._replace(
        flow=jnp.where(loads, take(plan.queue, jnp.minimum(place, shape.flows - 1)), lanes.flow),
        cursor=jnp.minimum(lanes.cursor + taken, plan.end),
    )
    return state._replace(lanes=lanes), None


@stored
def _free(lanes: Lanes) -> Array:
    return (lanes.flow < 0).astype(jnp.int32)


def waiting(lanes: Lanes) -> Array:
    """[host, lane] Flows that have not started."""
    return (lanes.flow >= 0) & (lanes.record.start_ns < 0)


def _released(shape: Shape, params: Params, state: State) -> Array:
    """[host, lane] Those of them that wait for no counter any more."""
    lanes, specs = state.lanes, params.flows
    if not shape.counters:
        return waiting(lanes)
    count = take(state.counters, lanes.look_up(specs.wait))
    return waiting(lanes) & (count >= lanes.look_up(specs.threshold))


def timing(shape: Shape, params: Params, state: State) -> Array:
    """[host, lane] Flows that have just been released, or have just started."""
    assert state.lanes.due is not None
    return _released(shape, params, state) != (state.lanes.due < NEVER)


def time_flows(shape: Shape, params: Params, state: State) -> tuple[State, None]:
    """Fixes the starts of the flows that are released at this boundary."""
    lanes, specs, spec = state.lanes, params.flows, state.lanes.look_up
    if lanes.due is None:
        return state, None
    released_at = jnp.where(spec(specs.threshold) > 0, state.tick, 0)
    jitter = jitter_ticks(state.seed, spec(specs.jitter_key), spec(specs.jitter))
    due = jnp.maximum(spec(specs.start), released_at + spec(specs.gap)) + jitter
    due = jnp.where(_released(shape, params, state), jnp.minimum(lanes.due, due), NEVER)
    return state._replace(lanes=lanes._replace(due=due)), None


@stored
def starting(shape: Shape, params: Params, state: State) -> Array:
    """[host, lane]"""
    lanes = state.lanes
    due = _released(shape, params, state) if lanes.due is None else lanes.due <= state.tick
    return due & state.running(params)


def start_flows(shape: Shape, params: Params, state: State) -> tuple[State, Events]:
    """Starts the flows that are due at this boundary."""
    lanes, specs, spec = state.lanes, params.flows, state.lanes.look_up
    starts, now = starting(shape, params, state), state.tick * shape.tick_ns
    lanes = lanes._replace(
        unsent=jnp.where(starts, spec(specs.chunks), lanes.unsent),
        unsent_short=lanes.unsent_short + (starts & (spec(specs.short) > 0)).astype(jnp.int64),
        sent=jnp.where(starts, 0, lanes.sent),
        record=lanes.record._replace(start_ns=jnp.where(starts, now, lanes.record.start_ns)),
    )
    state = servers.start(params, state._replace(lanes=recovery.start(lanes, starts)), starts)
    state = policies.start(shape, params, state, starts)
    return state, Events(starts, 0, Kind.START, lanes.flow)


def clear_flows(shape: Shape, params: Params, state: State) -> tuple[State, None]:
    """Notes those that have sent all, so that the flows behind them can send from the next tick."""
    if state.cleared is None:
        return state, None
    lanes = state.lanes
    clears = (lanes.record.start_ns >= 0) & (lanes.unsent + lanes.unsent_short == 0)
    if lanes.crossing is not None:
        clears &= lanes.crossing.left == 0
    return state._replace(cleared=set_at(state.cleared, lanes.flow, jnp.bool_(True), clears)), None


@stored
def _finishing(lanes: Lanes, received: Array) -> Array:
    return received & (lanes.in_flight == 0)


def _received(params: Params, lanes: Lanes) -> Array:
    received: Array = lanes.record.delivered_bytes == lanes.look_up(params.flows.size)
    if lanes.crossing is not None:  # a computation has no bytes
        received &= (lanes.record.start_ns >= 0) & (lanes.crossing.left == 0)
    return received


def ending(shape: Shape, params: Params, state: State) -> Array:
    """[host, lane] Flows that have just been received, or that finish."""
    received = _received(params, state.lanes)
    return received & ~state.lanes.received | _finishing(state.lanes, received)


def loading(shape: Shape, params: Params, state: State) -> Array:
    """[host, lane] Free lanes whose streams have flows left."""
    return (state.lanes.flow < 0) & jnp.less(state.lanes.cursor, params.lanes.end)


def finish_flows(shape: Shape, params: Params, state: State) -> tuple[State, Events]:
    """Runs at the boundary after the tick that its events belong to."""
    lanes, specs, spec = state.lanes, params.flows, state.lanes.look_up
    received = _received(params, lanes)
    finishes, counters, connections = _finishing(lanes, received), state.counters, state.connections
    if shape.counters:
        signals = jnp.stack([spec(specs.signal_finished), spec(specs.signal_received)])
        raised = jnp.stack([finishes, received & ~lanes.received]) & (signals >= 0)
        counters = add_at(counters, signals, jnp.int32(1), raised)
    end_ns = lanes.record.last_delivery_ns + spec(specs.path_ns).astype(jnp.int64)
    record, now = lanes.record, state.tick * shape.tick_ns
    if shape.goes_back:  # it may have waited to hear of a stray copy
        end_ns = jnp.where(end_ns > now - shape.tick_ns, end_ns, now)
        record = record._replace(end_ns=end_ns)
    # If the digest read the records, a GPU would have to copy them before they are cleared.
    finishes, offset_ns = fence((finishes, end_ns - now + shape.tick_ns))

    def cleared(value: Array, blank: int) -> Array:
        return jnp.where(finishes, blank, value)

    records, kept = put_rows(state.records, lanes.flow, record.lasting(shape), finishes)
    if connections is not None:
        connections, _ = put_rows(connections, spec(specs.connection), lanes.connection, finishes)
    state = state._replace(
        finished_by_host=state.finished_by_host + finishes.sum(axis=1, dtype=jnp.int32),
        counters=counters,
        records=records,
        connections=connections,
        lanes=lanes._replace(
            flow=cleared(lanes.flow, -1),
            received=received & ~finishes,
            # A computation can start and finish in one tick, before its start has been forgotten.
            due=None if lanes.due is None else cleared(lanes.due, NEVER),
            record=Record(*map(cleared, kept.completed(record), blank_record(shape))),
        ),
    )
    return state, Events(finishes, offset_ns, Kind.FINISH, lanes.flow)

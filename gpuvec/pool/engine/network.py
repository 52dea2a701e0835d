"""Putting control frames on the buses, among the background packets, and routing them."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gpuvec.pool.engine.buses import background_at, empty_lines, outbox_of, peek, pop, push
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape, Short
from gpuvec.pool.engine.state import Frame, NetworkState, State
from gpuvec.pool.engine.support import either, emit, first, pick, put, stop, whole
from gpuvec.pool.model.units import TICK_NS
from gpuvec.pool.results.outcome import FRAME_BYTES, Kind
from gpuvec.runtime.arrays import quotient, stored, take


def no_frame() -> Frame:
    return Frame(*[whole(0)] * len(Frame._fields))


def init_network(shape: Shape) -> NetworkState:
    none, lines = jnp.zeros(shape.segments, jnp.int64), empty_lines(shape)
    return NetworkState(no_frame(), whole(0), none, lines, lines, whole(0), none, whole(0))


def post(state: State, where: Array, source: ArrayLike, kind: Kind, **fields: ArrayLike) -> State:
    """Leave a frame in the outbox, for the bus of segment `source`."""
    network = state.lan
    values = {name: whole(x) for name, x in {"kind": int(kind), "heeded": 1, **fields}.items()}
    new, old = (no_frame()._replace(**values), whole(source)), (network.outbox, network.source)
    outbox, source = either(where, new, old)
    return state._replace(network=network._replace(outbox=outbox, source=source))


def free_at(
    shape: Shape, params: Params, network: NetworkState, segment: Array, now: Array
) -> tuple[Array, Array]:
    """When the bus could begin a frame that it is given now, and the background's work so far."""
    ns = now * TICK_NS
    work, idle = background_at(shape, params, segment, ns)
    return jnp.maximum(jnp.maximum(take(network.lead_ns, segment), idle) + work, ns), work


@stored
def _sent_ns(params: Params, segment: Array, kind: Array, begin: Array) -> Array:
    return begin + take(params.wire_ns, segment * len(Kind) + kind)


@stored
def _arrival(params: Params, segment: Array, sent_ns: Array) -> Array:
    return quotient(sent_ns + take(params.delay_ns, segment) + TICK_NS - 1, TICK_NS)


def _carry(
    shape: Shape, params: Params, state: State, where: Array, segment: Array, frame: Frame
) -> tuple[State, Array, Array]:
    """Put `frame` on a bus, lined up if anything there acts on it. Gives its arrival and size."""
    network = state.lan
    now, size = state.tick, take(np.array([FRAME_BYTES.get(kind, 0) for kind in Kind]), frame.kind)
    begin, work = free_at(shape, params, network, segment, now)
    end = _sent_ns(params, segment, frame.kind, begin)
    arrival = _arrival(params, segment, end)
    overheard = (frame.kind == int(Kind.JOB_DONE)) & (segment == params.scheduler_segment)
    heeded = where & (frame.heeded > 0) & ((segment == frame.target) | overheard)
    arriving, full = push(network.arriving, segment, arrival, frame, heeded)
    network = network._replace(
        lead_ns=put(network.lead_ns, segment, end - work, where),
        arriving=arriving,
        bytes=put(network.bytes, segment, take(network.bytes, segment) + size, where),
    )
    state = stop(state._replace(network=network), Short.FRAMES, full)
    return emit(state, where, frame.kind, frame.subject, segment, arrival - now), arrival, size


def send(shape: Shape, params: Params, state: State, acts: Array) -> State:
    """The frame in the outbox goes on its sender's bus."""
    frame, segment = outbox_of(state.lan)
    state, arrival, _ = _carry(shape, params, state, acts, segment, frame)
    network = state.lan
    broadcast = (frame.kind == int(Kind.JOB_DONE)) & (params.segments > 1)
    onward = acts & (broadcast | (frame.target != segment))
    due = arrival + params.router_delay
    routing, full = push(network.routing, segment, due, frame, onward)
    outbox = frame._replace(kind=jnp.where(acts, 0, frame.kind))
    state = state._replace(network=network._replace(routing=routing, outbox=outbox))
    return stop(state, Short.FRAMES, full)


def forward(shape: Shape, params: Params, state: State, acts: Array) -> State:
    """The router puts one frame on one bus. A broadcast stays first in line until all have it."""
    network = state.lan
    source = first(network.routing.due == state.tick)
    frame, copies = peek(network.routing, source), network.flooded
    broadcast = frame.kind == int(Kind.JOB_DONE)
    target = jnp.where(broadcast, copies + whole(copies >= source), frame.target)
    target = pick(acts, target)
    more = broadcast & (copies + 2 < params.segments)
    network = network._replace(
        routing=pop(network.routing, source, acts & ~more),
        flooded=jnp.where(acts, jnp.where(more, copies + 1, 0), copies),
        routed=network.routed + whole(acts),
    )
    state, _, size = _carry(shape, params, state._replace(network=network), acts, target, frame)
    return emit(state, acts, Kind.FORWARD, source, target, size)

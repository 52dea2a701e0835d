"""Putting control frames on the buses, among the background packets, and routing them."""

from typing import NamedTuple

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


def clear_outbox(state: State, where: Array) -> State:
    outbox = state.lan.outbox._replace(kind=jnp.where(where, 0, state.lan.outbox.kind))
    return state._replace(network=state.lan._replace(outbox=outbox))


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


class Passage(NamedTuple):
    """Of a frame over a bus."""

    segment: Array
    arrival: Array
    lead_ns: Array  # the bus's, with this frame on it


def passage(
    shape: Shape, params: Params, network: NetworkState, kind: Array, segment: Array, tick: Array
) -> Passage:
    begin, work = free_at(shape, params, network, segment, tick)
    end = _sent_ns(params, segment, kind, begin)
    return Passage(segment, _arrival(params, segment, end), end - work)


def _size(frame: Frame) -> Array:
    return take(np.array([FRAME_BYTES.get(kind, 0) for kind in Kind]), frame.kind)


def occupy(state: State, where: Array, frame: Frame, way: Passage) -> State:
    """The frame takes its time on that bus."""
    network, segment = state.lan, way.segment
    network = network._replace(
        lead_ns=put(network.lead_ns, segment, way.lead_ns, where),
        bytes=put(network.bytes, segment, take(network.bytes, segment) + _size(frame), where),
    )
    state = state._replace(network=network)
    return emit(state, where, frame.kind, frame.subject, segment, way.arrival - state.tick)


def count_routed(state: State, where: Array, frame: Frame, source: Array, target: Array) -> State:
    state = state._replace(network=state.lan._replace(routed=state.lan.routed + whole(where)))
    return emit(state, where, Kind.FORWARD, source, target, _size(frame))


def _carry(
    shape: Shape, params: Params, state: State, where: Array, segment: Array, frame: Frame
) -> tuple[State, Array]:
    """Put `frame` on a bus, lined up if anything there acts on it. Gives its arrival."""
    way = passage(shape, params, state.lan, frame.kind, segment, state.tick)
    overheard = (frame.kind == int(Kind.JOB_DONE)) & (segment == params.scheduler_segment)
    heeded = where & (frame.heeded > 0) & ((segment == frame.target) | overheard)
    arriving, full = push(state.lan.arriving, segment, way.arrival, frame, heeded)
    state = stop(state._replace(network=state.lan._replace(arriving=arriving)), Short.FRAMES, full)
    return occupy(state, where, frame, way), way.arrival


def send(shape: Shape, params: Params, state: State, acts: Array) -> State:
    """The frame in the outbox goes on its sender's bus."""
    frame, segment = outbox_of(state.lan)
    state, arrival = _carry(shape, params, state, acts, segment, frame)
    network = state.lan
    broadcast = (frame.kind == int(Kind.JOB_DONE)) & (params.segments > 1)
    onward = acts & (broadcast | (frame.target != segment))
    due = arrival + params.router_delay
    routing, full = push(network.routing, segment, due, frame, onward)
    state = clear_outbox(state._replace(network=network._replace(routing=routing)), acts)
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
    )
    state, _ = _carry(shape, params, state._replace(network=network), acts, target, frame)
    return count_routed(state, acts, frame, source, target)

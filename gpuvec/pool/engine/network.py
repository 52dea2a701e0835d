"""Putting control frames on the buses, among the background packets, and routing them."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from gpuvec.pool.engine.containers import empty_lines, peek, pop, push
from gpuvec.pool.engine.params import Params
from gpuvec.pool.engine.shape import Shape, Short
from gpuvec.pool.engine.state import Events, Frame, NetworkState, Staged, State
from gpuvec.pool.engine.support import either, first, pick, put, row, stop, whole
from gpuvec.pool.model.scenario import TICK_NS
from gpuvec.pool.results.outcome import FRAME_BYTES, Kind
from gpuvec.runtime.arrays import pin, quotient, take


def no_frame() -> Frame:
    return Frame(*[whole(0)] * len(Frame._fields))


def init_network(shape: Shape) -> NetworkState:
    none, lines = jnp.zeros(shape.segments, jnp.int64), empty_lines(shape)
    return NetworkState(no_frame(), whole(0), none, lines, lines, whole(0), none, none, whole(0))


def post(state: State, where: Array, source: ArrayLike, kind: Kind, **fields: ArrayLike) -> State:
    """Leave a frame in the outbox, for the bus of segment `source`."""
    network = state.lan
    values = {name: whole(x) for name, x in {"kind": int(kind), "heeded": 1, **fields}.items()}
    new, old = (no_frame()._replace(**values), whole(source)), (network.outbox, network.source)
    outbox, source = either(where, new, old)
    return state._replace(network=network._replace(outbox=outbox, source=source))


def _latest(times: ArrayLike, size: int, low: Array, high: Array, time: Array) -> Array:
    """The last index from `low` to `high` whose time has come. That of `low` has."""
    for bit in reversed(range((size - 1).bit_length())):
        further = jnp.minimum(low + 2**bit, high)
        low = jnp.where(take(times, further) <= time, further, low)
    return low


def _background(shape: Shape, params: Params, segment: Array, ns: Array) -> tuple[Array, Array]:
    """`work` and `idle` of `gpuvec.pool.model.background`."""
    if (tables := params.background) is None:
        return whole(0), whole(0)
    low, high = take(tables.first, segment), take(tables.last, segment)
    epoch = row(tables.epochs, _latest(tables.epochs.begin, shape.epochs, low, high, ns))
    folds = pin(jnp.maximum(lax.div(ns - epoch.begin, epoch.period) - 1, 0))
    folded = pin(ns - folds * epoch.period)
    at = _latest(tables.entries.time, shape.entries, epoch.first, epoch.last, folded)
    entry = row(tables.entries, at)
    idle = entry.idle + folds * jnp.maximum(epoch.period - epoch.work, 0)
    return entry.work + folds * epoch.work, jnp.maximum(idle, epoch.idle_before)


def free_at(
    shape: Shape, params: Params, network: NetworkState, segment: Array, now: Array
) -> tuple[Array, Array]:
    """When the bus could begin a frame that it is given now, and the background's work so far."""
    ns = now * TICK_NS
    work, idle = _background(shape, params, segment, ns)
    return jnp.maximum(jnp.maximum(take(network.lead_ns, segment), idle) + work, ns), work


def _carry(
    shape: Shape, params: Params, state: State, where: Array, segment: Array, frame: Frame
) -> tuple[State, Events, Array]:
    """Put `frame` on a bus, and line it up if anything there acts on it. Also gives its size."""
    network = state.lan
    kind, now = jnp.maximum(frame.kind - int(Kind.BEACON), 0), state.tick
    size = take(np.array(list(FRAME_BYTES.values()), np.int64), kind)
    begin, work = free_at(shape, params, network, segment, now)
    end = pin(begin + take(params.buses.wire_ns, segment * len(FRAME_BYTES) + kind))
    arrival = pin(quotient(end + take(params.buses.delay_ns, segment) + TICK_NS - 1, TICK_NS))
    overheard = (frame.kind == int(Kind.JOB_DONE)) & (segment == params.scheduler_segment)
    heeded = where & (frame.heeded > 0) & ((segment == frame.target) | overheard)
    arriving, full = push(network.arriving, segment, arrival, frame, heeded)
    network = network._replace(
        lead_ns=put(network.lead_ns, segment, end - work, where),
        arriving=arriving,
        frames=put(network.frames, segment, take(network.frames, segment) + 1, where),
        bytes=put(network.bytes, segment, take(network.bytes, segment) + size, where),
    )
    state = stop(state._replace(network=network), Short.FRAMES, full)
    return state, Events(where, now, frame.kind, frame.subject, segment, arrival - now), size


def send(shape: Shape, params: Params, state: State, acts: Array) -> Staged:
    """The frame in the outbox goes on its sender's bus."""
    frame, segment = Frame(*map(pin, state.lan.outbox)), pin(state.lan.source)
    state, sent, _ = _carry(shape, params, state, acts, segment, frame)
    network = state.lan
    broadcast = (frame.kind == int(Kind.JOB_DONE)) & (params.buses.count > 1)
    onward = acts & (broadcast | (frame.target != segment))
    due = state.tick + sent.value + params.buses.router_delay
    routing, full = push(network.routing, segment, due, frame, onward)
    outbox = frame._replace(kind=jnp.where(acts, 0, frame.kind))
    state = state._replace(network=network._replace(routing=routing, outbox=outbox))
    return stop(state, Short.FRAMES, full), [sent]


def forward(shape: Shape, params: Params, state: State, acts: Array) -> Staged:
    """The router puts one frame on one bus. A broadcast stays first in line until all have it."""
    network = state.lan
    source = first(network.routing.due == state.tick)
    frame, copies = peek(network.routing, source), network.flooded
    broadcast = frame.kind == int(Kind.JOB_DONE)
    target = jnp.where(broadcast, copies + whole(copies >= source), frame.target)
    target = pick(acts, target)
    more = broadcast & (copies + 2 < params.buses.count)
    network = network._replace(
        routing=pop(network.routing, source, acts & ~more),
        flooded=jnp.where(acts, jnp.where(more, copies + 1, 0), copies),
        routed=network.routed + whole(acts),
    )
    state, sent, size = _carry(shape, params, state._replace(network=network), acts, target, frame)
    return state, [sent, Events(acts, state.tick, Kind.FORWARD, source, target, size)]

"""Whether a seed has stopped, and its state turned into an outcome."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Record, State, Trouble
from gpuvec.fabric.packet.engine.support import calendar
from gpuvec.fabric.results.outcome import Outcome


def done(shape: Shape, params: Params, state: State) -> Array:
    return jnp.equal(state.finished, params.flow_count) | ~state.running(params)


def trouble(shape: Shape, params: Params, state: State) -> Array:
    """The bits of `Trouble`, from all hosts."""
    # Two chunks that were given one slot became one, so counting them all finds any overflow.
    lost = state.lanes.in_flight.sum() != calendar.chunks_held(shape, state)
    flags = state.trouble | lost.astype(jnp.int32) * int(Trouble.OUT_OF_SLOTS)
    return jnp.bitwise_or.reduce(flags, axis=None)


def progress(shape: Shape, params: Params, state: State) -> Array:
    """The share of the bytes that are delivered, or of the time limit that is gone if greater."""
    lanes = state.lanes
    finished = Record(*state.records.T).delivered_bytes.sum(dtype=jnp.float32)
    under_way = lanes.record.delivered_bytes.sum(dtype=jnp.float32)
    delivered = (finished + under_way) / jnp.sum(params.flows.size, dtype=jnp.float32)
    gone = state.tick.astype(jnp.float32) / jnp.asarray(params.time_limit, jnp.float32)
    return jnp.maximum(delivered, gone)


def outcome(shape: Shape, params: Params, state: State) -> Outcome:
    """What the seed leaves behind. Its arrays by flow end with the shape's spare rows."""
    specs, lanes, ports = params.flows, state.lanes, state.ports
    finished = Record(*state.records.T).start_ns >= 0
    in_lanes = state.records.at[jnp.where(lanes.flow < 0, shape.flows, lanes.flow)]
    record = Record(*in_lanes.set(jnp.stack(lanes.record, axis=-1), mode="drop").T)
    started, last_ns = record.start_ns >= 0, record.last_delivery_ns
    chunk = jnp.asarray(params.chunk, jnp.int64)
    events = lax.div(record.delivered_bytes + chunk - 1, chunk) + record.route_changes
    events += started.astype(jnp.int64) + finished.astype(jnp.int64)
    of_hosts = jnp.arange(shape.graph.link_count) < shape.graph.hosts
    on_device: dict[str, Any] = {
        "start_ns": record.start_ns,
        "received_ns": jnp.where(started & (record.delivered_bytes == specs.size), last_ns, -1),
        "end_ns": jnp.where(finished, last_ns + jnp.asarray(specs.path_ns, jnp.int64), -1),
        "delivered_bytes": record.delivered_bytes,
        "retried_bytes": record.retried_bytes,
        "route_changes": record.route_changes,
        "accepted": ports.accepted,
        "dropped": ports.dropped,
        "busy_ps": ports.work_ps - ports.free_ps.astype(jnp.int64),
        "backlog_sum_ns": jnp.where(of_hosts, 0, ports.backlog_sum_ns),
        "backlog_peak_ps": ports.backlog_peak_ps.astype(jnp.int64),
        "marks": jnp.int64(0) if state.marks is None else state.marks,
        "events": events.sum() + ports.accepted.sum() + ports.dropped.sum(),
        "digest": state.digest_halves.astype(jnp.int64),
    }
    return Outcome(**on_device)

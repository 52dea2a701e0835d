"""Whether a seed has stopped, and its state turned into an outcome."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Ports, Record, State, Trouble
from gpuvec.fabric.packet.engine.support import calendar
from gpuvec.fabric.results.outcome import Outcome


class Totals(NamedTuple):
    records: Array
    open_flow: Array  # [host, lane]
    open_record: Record  # [host, lane]
    ports: Ports
    marks: Array | None
    digest: Array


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


def totals(state: State) -> Totals:
    lanes = state.lanes
    return Totals(
        state.records, lanes.flow, lanes.record, state.ports, state.marks, state.digest_halves
    )


def to_outcome(scenario: Scenario, batch: Totals) -> Outcome:
    """From NumPy totals with a leading axis of seeds, and the scenario for those seeds."""
    flows, hosts = scenario.flows, scenario.network.graph.hosts
    records = np.moveaxis(np.asarray(batch.records)[:, : len(flows)], -1, 0).copy()
    finished = records[0] >= 0
    lanes = np.nonzero(batch.open_flow >= 0)
    records[:, lanes[0], batch.open_flow[lanes]] = [field[lanes] for field in batch.open_record]
    start, last_delivery, delivered, retried, route_changes = records
    free, _, accepted, dropped, work, backlog_sum, peak = (
        np.array(x, np.int64) for x in batch.ports
    )
    backlog_sum[:, :hosts] = 0
    flow_events = (start >= 0).sum(1) + finished.sum(1) + route_changes.sum(1)
    deliveries = -(-delivered // scenario.transport.chunk)
    path_ns = scenario.network.path_delay_ns(flows.src, flows.dst)
    return Outcome(
        start_ns=start,
        received_ns=np.where((delivered == flows.size) & (start >= 0), last_delivery, -1),
        end_ns=np.where(finished, last_delivery + path_ns, -1),
        delivered_bytes=delivered,
        retried_bytes=retried,
        route_changes=route_changes,
        accepted=accepted,
        dropped=dropped,
        busy_ps=work - free,
        backlog_sum_ns=backlog_sum,
        backlog_peak_ps=peak,
        marks=np.zeros(len(start), np.int64) if batch.marks is None else np.asarray(batch.marks),
        events=flow_events + deliveries.sum(1) + accepted.sum(1) + dropped.sum(1),
        digest=np.asarray(batch.digest, np.int64),
    )

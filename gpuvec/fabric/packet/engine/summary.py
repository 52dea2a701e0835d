"""Whether a seed has stopped, and what it leaves behind: its outcome, and the numbers of its row.

Floats are meant to have the same bits on any device. So they are added only by `ordered_sum`, and a
divisor is never a constant or one number for a whole array, which XLA would invert first.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.fabric.model.faults import NEVER
from gpuvec.fabric.model.ideal import ideal_ps
from gpuvec.fabric.model.keys import LINKS
from gpuvec.fabric.model.network import PS_PER_NS
from gpuvec.fabric.model.scenario import jitter_ticks
from gpuvec.fabric.packet.engine import idling, servers
from gpuvec.fabric.packet.engine.params import FlowSpecs, Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import Record, State, Trouble
from gpuvec.fabric.packet.engine.support import calendar
from gpuvec.fabric.packet.engine.support.packing import way_word
from gpuvec.fabric.results.outcome import NAMED, QUANTILES, Outcome, Summary
from gpuvec.runtime.arrays import quotient, real
from gpuvec.runtime.narrow import widened
from gpuvec.runtime.sums import ordered_sum

_TIME_BITS = 42  # enough for the longest time limit


def done(shape: Shape, params: Params, state: State) -> Array:
    return jnp.equal(state.finished, params.flow_count) | ~state.running(params)


def trouble(shape: Shape, params: Params, state: State) -> Array:
    """The bits of `Trouble`, from all hosts."""
    # Two chunks that were given one slot became one, so counting them all finds any overflow.
    lost = idling.moving(state).astype(jnp.int64) != calendar.chunks_held(shape, state)
    flags = state.trouble | lost.astype(jnp.int32) * int(Trouble.OUT_OF_SLOTS)
    return jnp.bitwise_or.reduce(flags, axis=None)


def progress(shape: Shape, params: Params, state: State) -> Array:
    """The share of the bytes that are delivered, or of the time limit that is gone if greater."""
    lanes = state.lanes
    finished = _finished(shape, params, state).delivered_bytes.sum(dtype=jnp.float32)
    under_way = lanes.record.delivered_bytes.sum(dtype=jnp.float32)
    sizes = widened(params.flows.size)
    delivered = (finished + under_way) / sizes.sum(dtype=jnp.float32, where=_present(shape, params))
    gone = state.tick.astype(jnp.float32) / jnp.asarray(params.time_limit, jnp.float32)
    return jnp.maximum(delivered, gone)


def _present(shape: Shape, params: Params) -> Array:
    """[flow] Those that are not spare rows."""
    return jnp.less(jnp.arange(shape.flows, dtype=jnp.int32), params.flow_count)


def _finished(shape: Shape, params: Params, state: State) -> Record:
    """[flow] The records of those that have finished, and blank ones for the rest."""
    lasting = jax.tree.unflatten(
        jax.tree.structure(state.lanes.record.lasting(shape)), state.records.T
    )
    delivered = jnp.where(lasting.start_ns >= 0, widened(params.flows.size), 0)
    known = lasting._replace(delivered_bytes=delivered, route_changes=jnp.zeros_like(delivered))
    return lasting.completed(known)  # type: ignore[no-any-return]


def _flow_events(params: Params, record: Record, chunked: Array | bool) -> Array:
    """Starts, deliveries and changes of route."""
    chunk = jnp.asarray(params.chunk, jnp.int64)
    deliveries = jnp.where(chunked, lax.div(record.delivered_bytes + chunk - 1, chunk), 0)
    return (deliveries + record.route_changes + (record.start_ns >= 0).astype(jnp.int64)).sum()


def outcome_of(shape: Shape, params: Params, state: State) -> Outcome:
    """What the seed leaves behind. Its arrays by flow end with the shape's spare rows."""
    specs, lanes, ports = widened(params.flows), state.lanes, state.ports
    ended = _finished(shape, params, state)
    rows = jnp.where(lanes.flow < 0, shape.flows, lanes.flow)
    record = jax.tree.map(lambda x, own: x.at[rows].set(own, mode="drop"), ended, lanes.record)
    finished, last_ns = ended.start_ns >= 0, record.last_delivery_ns
    whole = (record.start_ns >= 0) & (record.delivered_bytes == specs.size)
    chunked: Any = True, True
    if shape.off_network:
        chunked = (specs.chunks > 0) | (specs.short > 0), servers.chunks(params, lanes) > 0
        whole = jnp.where(chunked[0], whole, finished)
    events = sum(map(partial(_flow_events, params), (ended, lanes.record), chunked))
    events += finished.sum(dtype=jnp.int64) + ports.accepted.sum() + ports.dropped.sum()
    events += sum(x.sum() for x in (ports.trimmed, state.recovery_events) if x is not None)
    end_ns = ended.last_delivery_ns + jnp.asarray(specs.path_ns, jnp.int64)
    none = jnp.zeros_like(ports.dropped)
    by_pfc = dict.fromkeys(["pauses", "paused_ticks", "stalled"], none)
    if (queues := state.queues) is not None:
        events += 2 * queues.pauses.sum() - queues.asking.sum(dtype=jnp.int64)
        by_pfc = {
            "pauses": queues.pauses[shape.graph.links.back],
            "paused_ticks": queues.paused_ticks,
            "stalled": idling.stalled(shape, params, state).astype(jnp.int64),
        }
    of_hosts = jnp.arange(shape.graph.link_count) < shape.graph.hosts
    on_device: dict[str, Any] = {
        "start_ns": record.start_ns,
        "received_ns": jnp.where(whole, last_ns, -1),
        "end_ns": jnp.where(finished, end_ns if ended.end_ns is None else ended.end_ns, -1),
        "delivered_bytes": record.delivered_bytes,
        "retried_bytes": record.retried_bytes,
        "route_changes": record.route_changes,
        "accepted": ports.accepted,
        "dropped": ports.dropped,
        "trimmed": none if ports.trimmed is None else ports.trimmed,
        **by_pfc,
        "busy_ps": ports.work_ps - ports.free_ps.astype(jnp.int64),
        "backlog_sum_ns": jnp.where(of_hosts, 0, ports.backlog_sum_ns),
        "backlog_peak_ps": ports.backlog_peak_ps.astype(jnp.int64),
        "marks": jnp.int64(0) if state.marks is None else state.marks,
        "timeouts": jnp.int64(0) if state.timeouts is None else state.timeouts,
        "events": events,
        "digest": state.digest_halves.astype(jnp.int64),
    }
    return Outcome(**on_device)


class Checked(NamedTuple):
    summary: Summary | Outcome  # which the host reduces, where tasks can be off the network
    lanes_wanted: Array  # 0 if no flow had to wait for a lane, or about how many a host could use


class _Flows(NamedTuple):
    """[flow]"""

    specs: FlowSpecs
    outcome: Any
    present: Array  # not a spare row
    finished: Array
    sums: Record  # over all, and not from `outcome`, whose columns would have to be made for that
    end_ns: Array  # NEVER if it is unfinished, and -1 in a spare row


def summarize(shape: Shape, params: Params, state: State) -> Checked:
    flows = _read_flows(shape, params, state)
    wanted = _lanes_wanted(shape, params, state.seed, flows) if shape.guessed else jnp.int64(0)
    return Checked(flows.outcome if shape.off_network else _summary(shape, params, flows), wanted)


def _summary(shape: Shape, params: Params, flows: _Flows) -> Summary:
    outcome, graph, reporting = flows.outcome, shape.graph, params.reporting
    left = flows.present & ~flows.finished
    whole, last_ns = ~left.any(), flows.end_ns.max()
    duration_ns = jnp.where(whole, last_ns, params.time_limit * shape.tick_ns)
    foreground = flows.present & ~jnp.asarray(reporting.background)[flows.specs.workload]
    completion_ns = jnp.where(foreground, flows.end_ns, -1).max()

    fct_ns, last = flows.end_ns - outcome.start_ns, params.flow_count - 1
    slowdown = real(fct_ns) / _alone_ns(shape, params, flows)
    below = jnp.floor(real(last) * np.array(QUANTILES)).astype(jnp.int32)
    sides = jnp.minimum(below[:, None] + np.arange(2, dtype=np.int32), last)
    # The bits of positive floats sort as the floats do, and a sort of integers is quicker.
    both = jnp.stack([fct_ns, lax.bitcast_convert_type(slowdown, jnp.int64)])
    rising = lax.sort(jnp.where(flows.present, both, np.iinfo(np.int64).max), is_stable=False)
    slowdown_p99 = lax.bitcast_convert_type(rising[1, sides[-1]], jnp.float64)

    busy_ps = outcome.busy_ps
    utilization = real(busy_ps) / real(jnp.where(busy_ps > 0, duration_ns * PS_PER_NS, 1))
    queued_bytes = real(outcome.backlog_sum_ns) * reporting.bytes_per_ns
    by_tier = graph.link_tiers.astype(np.int8) == jnp.arange(len(LINKS), dtype=jnp.int8)[:, None]

    job_start, job_end = _job_times(shape, flows)
    job_done = (job_end >= 0) & (job_end < NEVER)
    pauses = _job_pauses(shape, flows) if shape.sequences else 0
    waiting = _waiting_ns(shape, flows, foreground, job_start, job_end) if shape.energy else None
    return Summary(
        flows=params.flow_count.astype(jnp.int64),
        unfinished=left.sum(dtype=jnp.int64),
        first_unfinished=_first(left, outcome.start_ns >= 0),
        completion_ns=jnp.where(completion_ns < NEVER, completion_ns, -1),
        duration_ns=duration_ns,
        fct_ns=jnp.where(whole, rising[0, sides], -1),
        slowdown_p99=jnp.where(whole, slowdown_p99, 0),
        slowdown_sum=jnp.where(whole, ordered_sum(slowdown, params.flow_count), 0),
        delivered_bytes=flows.sums.delivered_bytes,
        retried_bytes=flows.sums.retried_bytes,
        drops=outcome.dropped.sum(),
        trims=outcome.trimmed.sum(),
        timeouts=outcome.timeouts,
        pauses=outcome.pauses.sum(),
        paused_ticks=outcome.paused_ticks.sum(),
        stalled=outcome.stalled.sum(),
        first_stalled=_first(outcome.stalled > 0) if shape.pfc else jnp.full(NAMED, -1),
        marks=outcome.marks,
        route_changes=flows.sums.route_changes,
        chunk_hops=outcome.accepted.sum(),
        events=outcome.events,
        queued_bytes=ordered_sum(queued_bytes, graph.link_count),
        queue_max_bytes=(real(outcome.backlog_peak_ps) * reporting.bytes_per_ps).max(),
        utilization_sum=ordered_sum(utilization, graph.link_count),
        busy_max_ps=busy_ps.max(),
        busy_ps=jnp.where(by_tier, busy_ps, 0).sum(axis=1),
        links_used=(busy_ps > 0).sum(dtype=jnp.int64),
        job_start_ns=jnp.where(job_done, job_start, -1),
        job_end_ns=jnp.where(job_done, job_end, -1),
        job_pauses_ns=jnp.where(job_done, jnp.where(reporting.sequence, pauses, 0), -1),
        waiting_ns=jnp.float64(0) if waiting is None else waiting,
        digest=outcome.digest,
    )


def _read_flows(shape: Shape, params: Params, state: State) -> _Flows:
    specs = widened(params.flows)
    outcome = outcome_of(shape, params, state)
    present = _present(shape, params)
    finished = jnp.greater_equal(outcome.end_ns, 0)
    end_ns = jnp.where(present & ~finished, NEVER, outcome.end_ns)
    both = _finished(shape, params, state), state.lanes.record
    sums = jax.tree.map(lambda ended, under_way: ended.sum() + under_way.sum(), *both)
    return _Flows(specs, outcome, present, finished, sums, end_ns)


def _alone_ns(shape: Shape, params: Params, flows: _Flows) -> Array:
    specs = flows.specs
    sizes = (jnp.asarray(x, jnp.int64) for x in (specs.short, params.chunk, params.header))
    turns = way_word(shape.graph).unpack(specs.way).turning_tier
    sending = ideal_ps(params.reporting.fastest_costs, turns, specs.chunks, *sizes)
    alone: Array = sending / real(jnp.where(flows.finished, PS_PER_NS, 1))
    return alone + real(2 * specs.path_ns.astype(jnp.int64))


def _first(left: Array, started: Array | bool = True) -> Array:
    """[NAMED] Those that have started come first. A few passes cost less than a sort."""
    size = len(left)
    number = jnp.arange(size, dtype=jnp.int32)
    keys = jnp.where(left, jnp.where(started, number, number + size), 2 * size)

    def following(previous: Array, _: None) -> tuple[Array, Array]:
        key = jnp.where(keys > previous, keys, 2 * size).min()
        return key, key

    first = lax.scan(following, jnp.int32(-1), length=NAMED)[1].astype(jnp.int64)
    return jnp.where(first < 2 * size, first % size, -1)


def _job_times(shape: Shape, flows: _Flows) -> tuple[Array, Array]:
    """[job] The first start and the last end."""
    start_ns = jnp.where(flows.present, flows.outcome.start_ns, NEVER)
    never = jnp.full(shape.jobs, NEVER)
    first, last = (x.at[flows.specs.workload] for x in (never, -never))
    return first.min(start_ns), last.max(flows.end_ns)


def _job_pauses(shape: Shape, flows: _Flows) -> Array:
    """[job] Flows lie in the order of their jobs, so one sort puts each job's times in order."""
    job = jnp.where(flows.present, flows.specs.workload, shape.jobs)
    times = jnp.stack([flows.outcome.start_ns, flows.end_ns]) & 2**_TIME_BITS - 1
    start, end = lax.sort(job.astype(jnp.int64) << _TIME_BITS | times, is_stable=False)
    pauses = jnp.where(job[1:] == job[:-1], jnp.maximum(start[1:] - end[:-1], 0), 0)
    return jnp.zeros(shape.jobs, jnp.int64).at[job[1:]].add(pauses, mode="drop")


def _waiting_ns(
    shape: Shape, flows: _Flows, foreground: Array, job_start: Array, job_end: Array
) -> Array:
    specs, hosts = flows.specs, shape.graph.hosts
    times = jnp.stack([-job_start, job_end], axis=1)[specs.workload]
    ends = jnp.where(foreground, jnp.stack([specs.src, specs.dst]), hosts)
    latest = jnp.full((hosts, 2), -NEVER).at[ends].max(times, mode="drop")
    waited = jnp.where(latest[:, 1] < 0, 0, latest.sum(axis=1))
    return jnp.where((latest[:, 1] < NEVER).all(), ordered_sum(real(waited), hosts), -1)


def _lanes_wanted(shape: Shape, params: Params, seed: Array, flows: _Flows) -> Array:
    """Counts the flows that a host had ready or under way when its longest wait began."""
    specs, start_ns, never = flows.specs, flows.outcome.start_ns, params.time_limit
    finished = jnp.where(flows.finished, -(-flows.end_ns // shape.tick_ns), never)
    released = _released(shape, params, flows, finished) if shape.triggered else 0
    ready = jnp.maximum(specs.start, released + specs.gap)
    ready = jnp.minimum(ready + jitter_ticks(seed, specs.jitter_key, specs.jitter), never)
    started = jnp.where(start_ns < 0, never, quotient(start_ns, shape.tick_ns))
    guessed = flows.present & jnp.asarray(params.reporting.guessed)[specs.workload]
    waited = jnp.where(guessed, started - ready, 0)

    by_host = jnp.zeros(shape.graph.hosts, jnp.int64).at[specs.src]
    longest = (waited > 0) & (waited == by_host.max(waited)[specs.src])
    then = by_host.max(jnp.where(longest, ready, 0))[specs.src]
    at_once = by_host.add((guessed & (ready <= then) & (then < finished)).astype(jnp.int64))
    return jnp.where(longest.any(), jnp.maximum(at_once.max(), 1), 0)


def _released(shape: Shape, params: Params, flows: _Flows, finished: Array) -> Array:
    """[flow] The boundary at which its counter reached its threshold."""
    specs, received_ns = flows.specs, flows.outcome.received_ns
    received = jnp.where(
        received_ns < 0, params.time_limit, quotient(received_ns, shape.tick_ns) + 1
    )
    signals = jnp.where(
        flows.present, jnp.stack([specs.signal_finished, specs.signal_received]), -1
    )
    raised = signals.ravel(), jnp.concatenate([finished, received])
    counters, boundaries = lax.sort(raised, is_stable=False, num_keys=2)
    needed = jnp.searchsorted(counters, specs.wait) + specs.threshold - 1
    return jnp.where(specs.threshold > 0, boundaries[needed], 0)

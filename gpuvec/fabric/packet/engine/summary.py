"""Whether a seed has stopped, and what it leaves behind: its outcome, and the numbers of its row.

Floats are meant to have the same bits on any device. So they are added only by `ordered_sum`, and a
divisor is never a constant or one number for a whole array, which XLA would invert first.

Each reduction is a kernel to compile and a pass over what may be millions of flows, so those over
the same axis are made together.
"""

from collections.abc import Sequence
from operator import itemgetter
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
_LAST = np.iinfo(np.int64).max  # in a sort
_FEW_JOBS = 4  # for which a pass over the flows each costs less than a scatter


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
    sizes = jnp.where(_present(shape, params), widened(params.flows.size), 0)
    finished, whole = _sums(real(_finished(shape, params, state).delivered_bytes), real(sizes))
    delivered = (finished + real(state.lanes.record.delivered_bytes.sum())) / whole
    return jnp.maximum(delivered, real(state.tick) / real(params.time_limit)).astype(jnp.float32)


def _reduced(merge: Any, least: int, arrays: Sequence[Array], axes: Sequence[int]) -> Any:
    """Several arrays of one size, in one kernel that stores none of them."""
    firsts = [np.asarray(least, x.dtype) for x in arrays]
    return lax.reduce(list(arrays), firsts, lambda a, b: list(map(merge, a, b)), axes)


def _sums(*arrays: Array) -> Any:
    """In no fixed order."""
    return _reduced(lax.add, 0, arrays, range(arrays[0].ndim))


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


def _end_ns(specs: FlowSpecs, ended: Record) -> Array:
    """[flow] -1 unless it has finished."""
    acknowledged = ended.last_delivery_ns + jnp.asarray(specs.path_ns, jnp.int64)
    return jnp.where(
        ended.start_ns >= 0, acknowledged if ended.end_ns is None else ended.end_ns, -1
    )


class _Totals(NamedTuple):
    delivered_bytes: Array
    retried_bytes: Array
    route_changes: Array
    events: Array  # starts, deliveries, changes of route and finishes


def _flow_totals(shape: Shape, params: Params, state: State, ended: Record) -> _Totals:
    """Over the flows that have ended and those in lanes."""

    def of(record: Record, events: Array) -> Any:
        own = jnp.where(record.start_ns >= 0, events + record.route_changes, 0)
        return _sums(record.delivered_bytes, record.retried_bytes, record.route_changes, own)

    (chunks, short), record = widened((params.flows.chunks, params.flows.short)), state.lanes.record
    chunk = jnp.asarray(params.chunk, jnp.int64)
    deliveries = lax.div(record.delivered_bytes + chunk - 1, chunk)
    if shape.off_network:
        deliveries = jnp.where(servers.chunks(params, state.lanes) > 0, deliveries, 0)
    both = of(ended, chunks + jnp.where(short > 0, 3, 2)), of(record, deliveries + 1)
    return _Totals(*map(lax.add, *both))


def _of_network(shape: Shape, params: Params, state: State) -> dict[str, Any]:
    """The fields of an `Outcome` that are not by flow. Its events lack those of `_Totals`."""
    ports, none = state.ports, jnp.zeros_like(state.ports.dropped)
    trimmed = none if ports.trimmed is None else ports.trimmed
    events = ports.accepted + ports.dropped + trimmed
    by_pfc = dict.fromkeys(["pauses", "paused_ticks", "stalled"], none)
    if (queues := state.queues) is not None:
        events += 2 * queues.pauses - queues.asking.astype(jnp.int64)
        by_pfc = {
            "pauses": queues.pauses[shape.graph.links.back],
            "paused_ticks": queues.paused_ticks,
            "stalled": idling.stalled(shape, params, state).astype(jnp.int64),
        }
    of_hosts = jnp.arange(shape.graph.link_count) < shape.graph.hosts
    return {
        "accepted": ports.accepted,
        "dropped": ports.dropped,
        "trimmed": trimmed,
        **by_pfc,
        "busy_ps": ports.work_ps - ports.free_ps.astype(jnp.int64),
        "backlog_sum_ns": jnp.where(of_hosts, 0, ports.backlog_sum_ns),
        "backlog_peak_ps": ports.backlog_peak_ps.astype(jnp.int64),
        "marks": jnp.int64(0) if state.marks is None else state.marks,
        "timeouts": jnp.int64(0) if state.timeouts is None else state.timeouts,
        "events": events.sum() + (0 if state.recovery_events is None else state.recovery_events),
        "digest": state.digest_halves.astype(jnp.int64),
    }


def _of_flows(shape: Shape, specs: FlowSpecs, state: State, ended: Record) -> dict[str, Any]:
    """The other fields."""
    lanes = state.lanes
    rows = jnp.where(lanes.flow < 0, shape.flows, lanes.flow)
    record = jax.tree.map(lambda x, own: x.at[rows].set(own, mode="drop"), ended, lanes.record)
    whole = (record.start_ns >= 0) & (record.delivered_bytes == specs.size)
    if shape.off_network:
        whole = jnp.where((specs.chunks > 0) | (specs.short > 0), whole, ended.start_ns >= 0)
    return {
        "start_ns": record.start_ns,
        "received_ns": jnp.where(whole, record.last_delivery_ns, -1),
        "end_ns": _end_ns(specs, ended),
        "delivered_bytes": record.delivered_bytes,
        "retried_bytes": record.retried_bytes,
        "route_changes": record.route_changes,
    }


def outcome_of(shape: Shape, params: Params, state: State) -> Outcome:
    """What the seed leaves behind. Its arrays by flow end with the shape's spare rows."""
    ended, network = _finished(shape, params, state), _of_network(shape, params, state)
    network["events"] += _flow_totals(shape, params, state, ended).events
    return Outcome(**_of_flows(shape, widened(params.flows), state, ended), **network)


class Checked(NamedTuple):
    summary: Summary | Outcome  # which the host reduces, where tasks can be off the network
    lanes_wanted: Array  # 0 if no flow had to wait for a lane, or about how many a host could use


class _Flows(NamedTuple):
    """[flow] Of one that is under way this knows nothing, since its lane has its record."""

    specs: FlowSpecs
    ended: Record
    present: Array  # not a spare row
    finished: Array
    end_ns: Array  # NEVER if it is unfinished, and -1 in a spare row


def summarize(shape: Shape, params: Params, state: State) -> Checked:
    specs, ended = widened(params.flows), _finished(shape, params, state)
    present, finished = _present(shape, params), ended.start_ns >= 0
    end_ns = jnp.where(present & ~finished, NEVER, _end_ns(specs, ended))
    flows = _Flows(specs, ended, present, finished, end_ns)
    wanted = _lanes_wanted(shape, params, state, flows) if shape.guessed else jnp.int64(0)
    if shape.off_network:
        return Checked(outcome_of(shape, params, state), wanted)
    return Checked(_summary(shape, params, state, flows), wanted)


def _summary(shape: Shape, params: Params, state: State, flows: _Flows) -> Summary:
    reporting, network = params.reporting, _of_network(shape, params, state)
    totals = _flow_totals(shape, params, state, flows.ended)

    job_start, job_end = _job_times(shape, flows)
    job_done = (job_end >= 0) & (job_end < NEVER)
    whole = (last_ns := job_end.max()) < NEVER
    duration_ns = jnp.where(whole, last_ns, params.time_limit * shape.tick_ns)
    completion_ns = jnp.where(reporting.background, -1, job_end).max(initial=-1)
    pauses = _job_pauses(shape, flows) if shape.sequences else 0
    waiting = _waiting_ns(shape, params, flows, job_start, job_end) if shape.energy else None

    turns = way_word(shape.graph).unpack(flows.specs.way).turning_tier
    alone_ns = _alone_ns(
        reporting.fastest_costs, turns, flows.specs, flows.finished, params.chunk, params.header
    )
    rows = jnp.where(state.lanes.record.start_ns >= 0, state.lanes.flow, shape.flows)
    under_way = jnp.zeros(shape.flows, bool).at[rows].set(True, mode="drop")
    return Summary(
        flows=params.flow_count.astype(jnp.int64),
        unfinished=(params.flow_count - state.finished).astype(jnp.int64),
        completion_ns=jnp.where(completion_ns < NEVER, completion_ns, -1),
        duration_ns=duration_ns,
        **_in_order(flows, under_way, alone_ns, params.flow_count, whole),
        **totals._replace(events=totals.events + network["events"])._asdict(),
        **_over_links(shape, params, network, duration_ns),
        **{name: network[name] for name in ("timeouts", "marks", "digest")},
        job_start_ns=jnp.where(job_done, job_start, -1),
        job_end_ns=jnp.where(job_done, job_end, -1),
        job_pauses_ns=jnp.where(job_done, jnp.where(reporting.sequence, pauses, 0), -1),
        waiting_ns=jnp.float64(0) if waiting is None else waiting,
    )


@jax.jit  # so that the shapes that have as many flows share its trace
def _alone_ns(
    costs: Array, turns: Array, specs: FlowSpecs, finished: Array, chunk: Array, header: Array
) -> Array:
    sizes = (jnp.asarray(x, jnp.int64) for x in (specs.short, chunk, header))
    sending = ideal_ps(costs, turns, specs.chunks, *sizes)
    alone: Array = sending / real(jnp.where(finished, PS_PER_NS, 1))
    return alone + real(2 * specs.path_ns.astype(jnp.int64))


@jax.jit  # likewise
def _in_order(
    flows: _Flows, under_way: Array, alone_ns: Array, count: Array, whole: Array
) -> dict[str, Any]:
    """The percentiles or, if flows are unfinished, the first of those. One sort finds either."""
    fct_ns, size = flows.end_ns - flows.ended.start_ns, len(under_way)
    slowdown = real(fct_ns) / alone_ns
    left = jnp.where(flows.finished, _LAST, jnp.arange(size) + jnp.where(under_way, 0, size))
    # The bits of positive floats sort as the floats do, and a sort of integers is quicker.
    both = jnp.stack(
        [jnp.where(whole, fct_ns, left), lax.bitcast_convert_type(slowdown, jnp.int64)]
    )
    rising = lax.sort(jnp.where(flows.present, both, _LAST), is_stable=False)
    below = jnp.floor(real(count - 1) * np.array(QUANTILES)).astype(jnp.int32)
    sides = jnp.minimum(below[:, None] + np.arange(2, dtype=np.int32), count - 1)
    slowdown_p99, first = lax.bitcast_convert_type(rising[1, sides[-1]], float), rising[0, :NAMED]
    return {
        "first_unfinished": jnp.where(whole | (first == _LAST), -1, lax.rem(first, np.int64(size))),
        "fct_ns": jnp.where(whole, rising[0, sides], -1),
        "slowdown_p99": jnp.where(whole, slowdown_p99, 0),
        "slowdown_sum": jnp.where(whole, ordered_sum(slowdown, count), 0),
    }


def _over_links(
    shape: Shape, params: Params, network: dict[str, Any], duration_ns: Array
) -> dict[str, Any]:
    graph, reporting, busy_ps = shape.graph, params.reporting, network["busy_ps"]
    counts = {"drops": "dropped", "trims": "trimmed", "chunk_hops": "accepted"}
    counts |= {name: name for name in ("pauses", "paused_ticks", "stalled")}
    by_tier = (jnp.where(graph.link_tiers == tier, busy_ps, 0) for tier in range(len(LINKS)))
    links_used, *sums = _sums(
        (busy_ps > 0).astype(jnp.int64), *(network[name] for name in counts.values()), *by_tier
    )
    utilization = real(busy_ps) / real(jnp.where(busy_ps > 0, duration_ns * PS_PER_NS, 1))
    queued_bytes = real(network["backlog_sum_ns"]) * reporting.bytes_per_ns
    in_order = ordered_sum(jnp.stack([queued_bytes, utilization], axis=1), graph.link_count)
    peak_bytes = real(network["backlog_peak_ps"]) * reporting.bytes_per_ps
    queue_max_bytes, busy_max_ps = _reduced(lax.max, -NEVER, [peak_bytes, busy_ps], [0])
    first_stalled = jnp.full(NAMED, -1)
    if shape.pfc:
        first_stalled = jnp.flatnonzero(network["stalled"], size=NAMED, fill_value=-1)
    return {
        **dict(zip(counts, sums, strict=False)),
        "first_stalled": first_stalled,
        "queued_bytes": in_order[0],
        "queue_max_bytes": queue_max_bytes,
        "utilization_sum": in_order[1],
        "busy_max_ps": busy_max_ps,
        "busy_ps": jnp.stack(sums[len(counts) :]),
        "links_used": links_used,
    }


def _job_times(shape: Shape, flows: _Flows) -> tuple[Array, Array]:
    """[job] The first start, if all its flows have finished, and the last end."""
    job, start_ns = flows.specs.workload, jnp.where(flows.finished, flows.ended.start_ns, NEVER)
    times = -start_ns, flows.end_ns
    if shape.jobs > _FEW_JOBS:
        first, last = jnp.full((shape.jobs, 2), -NEVER).at[job].max(jnp.stack(times, axis=1)).T
    else:
        own = job == np.arange(shape.jobs, dtype=np.int32)[:, None]
        first, last = _reduced(lax.max, -NEVER, [jnp.where(own, x, -NEVER) for x in times], [1])
    return -first, last


def _job_pauses(shape: Shape, flows: _Flows) -> Array:
    """[job] Flows lie in the order of their jobs, so one sort puts each job's times in order."""
    job = jnp.where(flows.present, flows.specs.workload, shape.jobs)
    times = jnp.stack([flows.ended.start_ns, flows.end_ns]) & 2**_TIME_BITS - 1
    start, end = lax.sort(job.astype(jnp.int64) << _TIME_BITS | times, is_stable=False)
    pauses = jnp.where(job[1:] == job[:-1], jnp.maximum(start[1:] - end[:-1], 0), 0)
    return jnp.zeros(shape.jobs, jnp.int64).at[job[1:]].add(pauses, mode="drop")


def _waiting_ns(
    shape: Shape, params: Params, flows: _Flows, job_start: Array, job_end: Array
) -> Array:
    specs, hosts = flows.specs, shape.graph.hosts
    foreground = flows.present & ~jnp.asarray(params.reporting.background)[specs.workload]
    times = jnp.stack([-job_start, job_end], axis=1)[specs.workload]
    ends = jnp.where(foreground, jnp.stack([specs.src, specs.dst]), hosts)
    latest = jnp.full((hosts, 2), -NEVER).at[ends].max(times, mode="drop")
    waited = jnp.where(latest[:, 1] < 0, 0, latest.sum(axis=1))
    return jnp.where((latest[:, 1] < NEVER).all(), ordered_sum(real(waited), hosts), -1)


def _lanes_wanted(shape: Shape, params: Params, state: State, flows: _Flows) -> Array:
    """Counts the flows that a host had ready or under way when its longest wait began."""
    specs, never = flows.specs, params.time_limit
    start_ns, received_ns = itemgetter("start_ns", "received_ns")(
        _of_flows(shape, specs, state, flows.ended)
    )
    finished = jnp.where(flows.finished, -(-flows.end_ns // shape.tick_ns), never)
    released = _released(shape, params, flows, received_ns, finished) if shape.triggered else 0
    ready = jnp.maximum(specs.start, released + specs.gap)
    ready = jnp.minimum(ready + jitter_ticks(state.seed, specs.jitter_key, specs.jitter), never)
    started = jnp.where(start_ns < 0, never, quotient(start_ns, shape.tick_ns))
    guessed = flows.present & jnp.asarray(params.reporting.guessed)[specs.workload]
    waited = jnp.where(guessed, started - ready, 0)

    by_host = jnp.zeros(shape.graph.hosts, jnp.int64).at[specs.src]
    longest = (waited > 0) & (waited == by_host.max(waited)[specs.src])
    then = by_host.max(jnp.where(longest, ready, 0))[specs.src]
    at_once = by_host.add((guessed & (ready <= then) & (then < finished)).astype(jnp.int64))
    return jnp.where(longest.any(), jnp.maximum(at_once.max(), 1), 0)


def _released(
    shape: Shape, params: Params, flows: _Flows, received_ns: Array, finished: Array
) -> Array:
    """[flow] The boundary at which its counter reached its threshold."""
    specs = flows.specs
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

"""What a run of one seed leaves behind, and the few numbers that its row is made from.

The packet engine works out both on its device where all tasks are flows through the network. In any
other case, and for the replay, `summary_of` reduces the outcome.
"""

from enum import IntEnum
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuvec.fabric.model import ideal, transfers
from gpuvec.fabric.model.keys import LINKS
from gpuvec.fabric.model.network import PS_PER_NS, Ints
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.tasks import Tasks
from gpuvec.fabric.results.training import ADDED, lengths_ns
from gpuvec.runtime.digest import event_hash
from gpuvec.runtime.sums import ordered_sum

QUANTILES = (0.5, 0.95, 0.99)
NAMED = 8  # of the unfinished flows, and of the stalled links
BY_JOB = ("job_start_ns", "job_end_ns", "job_pauses_ns")


class Kind(IntEnum):
    FINISH = 0
    START = 1
    ROUTE = 2
    SEND = 3
    FORWARD = 4
    DROP = 5
    DELIVER = 6
    MARK = 7
    TRIM = 8
    DISCARD = 9
    REWIND = 10
    TIMEOUT = 11
    PAUSE = 12
    RESUME = 13


class Event(NamedTuple):
    """Events sort in this order of fields. See docs/fabric-model.md for what each kind holds."""

    time_ns: int
    kind: int
    flow: int  # -1 for a pause and its end
    link: int  # -1 where no link is involved
    value: int


class Outcome(NamedTuple):
    """A time is -1 where the run ended first. A batch of outcomes has a leading axis of seeds."""

    start_ns: Ints  # [flow]
    received_ns: Ints  # [flow] when the receiver had the last byte
    end_ns: Ints  # [flow] when the sender had the last acknowledgement
    delivered_bytes: Ints  # [flow] payload that reached the receiver
    retried_bytes: Ints  # [flow] payload that the sender has learnt that it must send again
    route_changes: Ints  # [flow]
    accepted: Ints  # [link] chunks
    dropped: Ints  # [link] chunks
    trimmed: Ints  # [link] chunks
    pauses: Ints  # [link] that its far end asked for
    paused_ticks: Ints  # [link]
    stalled: Ints  # [link] 1 if it ends paused, with chunks to send, and nothing else moves
    busy_ps: Ints  # [link] time spent transmitting, up to the end of the run
    backlog_sum_ns: Ints  # [link] whole ns of backlog, summed over boundaries; 0 for a host's link
    backlog_peak_ps: Ints  # [link] the largest, just after accepting a chunk; 0 for a host's link
    marks: Ints  # [] acknowledgements with a mark that senders have learnt of
    timeouts: Ints  # [] under go-back-N
    events: Ints  # []
    digest: Ints  # [2] its high and low halves, each below 2**32


_OF_TASKS = Kind.START, Kind.DELIVER, Kind.FINISH
_HASHED = 2**15  # events at once, which stay in the cache


def flow_events(tasks: Tasks, start_ns: Ints, received_ns: Ints, end_ns: Ints) -> Ints:
    """[field of Event, event] Those of a run at the flow level, in no order."""
    times = np.stack([start_ns, received_ns, end_ns])
    which, task = np.nonzero(times >= 0)
    kind = np.array(_OF_TASKS)[which]
    value = tasks.size[task] * (kind == Kind.DELIVER)
    return np.stack([times[which, task], kind, task, np.full_like(task, -1), value])


def _flow_digest(tasks: Tasks, *times_ns: Ints) -> Ints:
    """Of the `flow_events`, without listing them."""
    digest, kinds = np.zeros(2, np.uint32), np.array(_OF_TASKS, np.uint32)[:, None]
    for first in range(0, len(tasks), _HASHED // len(kinds)):
        own = slice(first, first + _HASHED // len(kinds))
        times, size = np.stack([x[own] for x in times_ns]), tasks.size[own].astype(np.uint32)
        task = np.arange(first, first + len(size), dtype=np.uint32)
        hashes = event_hash(times.astype(np.uint32), kinds, task, 0, size * (kinds == Kind.DELIVER))
        digest += np.array([(x * (times >= 0)).sum(dtype=np.uint32) for x in hashes])
    return digest.astype(np.int64)


def flow_outcome(
    scenario: Scenario, start_ns: Ints, received_ns: Ints, end_ns: Ints, sent: Ints, carried: Ints
) -> Outcome:
    """Of one seed at the flow level, from the bytes that each task sent and each link carried."""
    tasks, transport = scenario.tasks, scenario.transport
    legs = np.append(tasks.bundles.legs, 1)[tasks.bundle] if tasks.bundles else 1
    times = start_ns, received_ns, end_ns
    on_wire = carried * (1 + transport.header / transport.chunk)
    by_task, by_link = np.zeros_like(sent), np.zeros_like(carried)
    return Outcome(
        *(*times, sent * legs, by_task, by_task),
        **dict.fromkeys(["accepted", "dropped", "trimmed", "pauses", "paused_ticks"], by_link),
        stalled=by_link,
        busy_ps=np.rint(on_wire / scenario.network.bytes_per_ps).astype(np.int64),
        backlog_sum_ns=by_link,
        backlog_peak_ps=by_link,
        marks=np.zeros((), np.int64),
        timeouts=np.zeros((), np.int64),
        events=np.array(sum(np.count_nonzero(x >= 0) for x in times)),
        digest=_flow_digest(tasks, *times),
    )


BY_FLOW = Outcome._fields[: Outcome._fields.index("accepted")]


class Summary(NamedTuple):
    """Of one seed. A batch has a leading axis of seeds.

    A time is -1 if a flow that it depends on is unfinished, or if there is no such flow.
    """

    flows: Any
    unfinished: Any
    first_unfinished: Any  # [NAMED] flows, those that had started first, and then -1
    completion_ns: Any
    duration_ns: Any
    fct_ns: Any  # [quantile, 2] the values on either side of it
    slowdown_p99: Any  # [2] likewise, and 0 if a flow is unfinished
    slowdown_sum: Any  # 0 if a flow is unfinished
    delivered_bytes: Any
    retried_bytes: Any
    drops: Any
    trims: Any
    timeouts: Any
    pauses: Any
    paused_ticks: Any
    stalled: Any  # links
    first_stalled: Any  # [NAMED] links, and then -1
    marks: Any
    route_changes: Any
    chunk_hops: Any
    events: Any
    queued_bytes: Any  # summed over links and boundaries
    queue_max_bytes: Any
    utilization_sum: Any
    busy_max_ps: Any
    busy_ps: Any  # [tier] summed over its links
    links_used: Any
    job_start_ns: Any  # [workload] this and the next two may have spare entries at the end
    job_end_ns: Any
    job_pauses_ns: Any  # between those two, with no flow under way; only of a sequence
    waiting_ns: Any  # summed over GPUs; only with `energy`
    digest: Any  # [2]
    job_lengths_ns: Any = None  # [workload, ADDED] of a training job, if there is one


def alone_ns(scenario: Scenario) -> Any:
    """[task] A flow's least time, at the scenario's level of detail."""
    return np.maximum((ideal if scenario.packets else transfers).alone_ns(scenario), 1)


@lru_cache(maxsize=1)  # seeds that share their tasks come one after another
def _alone_ns_of_seed(scenario: Scenario) -> Any:
    if scenario.packets:
        return alone_ns(scenario)
    fewer, twin = transfers.distinct(scenario)
    return alone_ns(fewer)[twin]


def summary_of(scenario: Scenario, outcome: Outcome) -> Summary:
    """Reduces one seed's outcome, given the scenario for that seed."""
    flows, network, start, end = scenario.tasks, scenario.network, outcome.start_ns, outcome.end_ns
    left = np.flatnonzero(end < 0)
    first = left[np.argsort(start[left] < 0, kind="stable")]
    count = np.count_nonzero(timed := flows.is_flow)
    timed[0] |= not count  # so that the times have their usual form
    fct = (np.full(len(flows), -1) if len(left) else end - start)[timed]
    slowdown = np.maximum(fct, 0) / _alone_ns_of_seed(scenario)[timed]
    below = np.floor((len(fct) - 1) * np.array(QUANTILES)).astype(np.int64)
    sides = np.minimum(below[:, None] + [0, 1], len(fct) - 1)

    bounds = np.searchsorted(flows.workload, np.arange(len(scenario.workloads) + 1))
    jobs = [slice(*ends) for ends in pairwise(bounds)]
    job_end = np.array([_last(end[own]) for own in jobs])
    job_start, pauses = np.full_like(job_end, -1), np.full_like(job_end, -1)
    for index in np.flatnonzero(job_end >= 0):
        starts, ends = np.sort(start[jobs[index]]), np.sort(end[jobs[index]])
        idle = np.maximum(starts[1:] - ends[:-1], 0).sum()
        job_start[index], pauses[index] = starts[0], idle * (scenario.workloads[index].steps > 0)

    limit_ns = scenario.ticks(scenario.time_limit_ns) * network.tick_ns
    duration, busy = limit_ns if len(left) else end.max(), outcome.busy_ps
    queued = outcome.backlog_sum_ns * (network.bytes_per_ps * PS_PER_NS)
    summary = Summary(
        flows=count,
        unfinished=len(left),
        first_unfinished=_named(first),
        completion_ns=_last(end[~scenario.background]),
        duration_ns=duration,
        fct_ns=np.sort(fct)[sides],
        slowdown_p99=np.sort(slowdown)[sides[-1]],
        slowdown_sum=ordered_sum(slowdown, len(fct)),
        delivered_bytes=outcome.delivered_bytes.sum(),
        retried_bytes=outcome.retried_bytes.sum(),
        drops=outcome.dropped.sum(),
        trims=outcome.trimmed.sum(),
        timeouts=outcome.timeouts,
        pauses=outcome.pauses.sum(),
        paused_ticks=outcome.paused_ticks.sum(),
        stalled=outcome.stalled.sum(),
        first_stalled=_named(np.flatnonzero(outcome.stalled)),
        marks=outcome.marks,
        route_changes=outcome.route_changes.sum(),
        chunk_hops=outcome.accepted.sum(),
        events=outcome.events,
        queued_bytes=ordered_sum(queued, len(queued)),
        queue_max_bytes=(outcome.backlog_peak_ps * network.bytes_per_ps).max(),
        utilization_sum=ordered_sum(busy / (duration * PS_PER_NS), len(busy)),
        busy_max_ps=busy.max(),
        busy_ps=[busy[network.graph.link_tiers == tier].sum() for tier in range(len(LINKS))],
        links_used=np.count_nonzero(busy),
        job_start_ns=job_start,
        job_end_ns=job_end,
        job_pauses_ns=pauses,
        waiting_ns=_waiting_ns(scenario, job_start, job_end) if scenario.draw else 0.0,
        digest=outcome.digest,
    )
    summary = Summary(*map(np.asarray, summary[:-1]))
    if not any(workload.training for workload in scenario.workloads):
        return summary
    lengths = np.full((len(jobs), len(ADDED)), -1)
    for job, (workload, own) in enumerate(zip(scenario.workloads, jobs, strict=True)):
        if workload.training and job_end[job] >= 0:
            given = flows.rows(own), end[own], workload.spec.start
            lengths[job] = lengths_ns(workload.training.operations, *given)
    return summary._replace(job_lengths_ns=lengths)


def _named(numbers: Ints) -> Ints:
    return np.append(numbers[:NAMED], [-1] * NAMED)[:NAMED]


def _last(end_ns: Ints) -> int:
    return int(end_ns.max(initial=-1)) if (end_ns >= 0).all() else -1


def taking_part(scenario: Scenario) -> tuple[Ints, Ints]:
    """The workload and the host of each end of a flow or a leg that is not background."""
    flows, foreground = scenario.tasks, ~scenario.background
    job, ends = flows.workload[foreground], [flows.src[foreground], flows.dst[foreground]]
    if bundles := flows.bundles:
        numbers, row = np.unique(flows.bundle, return_index=True)
        place, leg = bundles.legs_of(numbers[numbers >= 0])
        job = np.append(job, flows.workload[row[numbers >= 0]][place])
        ends = [np.append(ends[0], bundles.src[leg]), np.append(ends[1], bundles.dst[leg])]
    return np.tile(job, 2), np.concatenate(ends)


def _waiting_ns(scenario: Scenario, job_start: Ints, job_end: Ints) -> Any:
    """A GPU waits from the start of its first workload to the end of its last, unless it trains."""
    if scenario.tasks.work_ns.any():
        return -1.0
    (job, host), hosts = taking_part(scenario), scenario.network.graph.hosts
    if (job_end[job] < 0).any():
        return -1.0
    first, last = np.full(hosts, np.inf), np.zeros(hosts)
    np.minimum.at(first, host, job_start[job].astype(float))
    np.maximum.at(last, host, job_end[job].astype(float))
    return ordered_sum(np.maximum(last - first, 0), hosts)

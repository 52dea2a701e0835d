"""A fabric's columns, its rows from summaries, and its tables by flow and by link from outcomes.

docs/results.md defines each column. Summaries and outcomes have a leading axis of seeds.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gpuvec.energy import metering
from gpuvec.fabric.model.faults import slowest_speeds
from gpuvec.fabric.model.keys import LINKS
from gpuvec.fabric.model.network import FULL_SPEED, PS_PER_NS, Ints
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.tasks import Workload
from gpuvec.fabric.model.training import KINDS, TrainingJob
from gpuvec.fabric.results import energy
from gpuvec.fabric.results.outcome import (
    BY_FLOW,
    NAMED,
    QUANTILES,
    Outcome,
    Summary,
    alone_ns,
    summary_of,
)
from gpuvec.results.columns import HIGHER, NEITHER, Columns, Metric
from gpuvec.runtime.deferred import pd
from gpuvec.runtime.digest import hexdigests
from gpuvec.runtime.simulator import Floats, Results, Seeds, Wanted

_OF_ENERGY = {"waiting_joules": Metric("Energy of waiting GPUs"), **metering.METRICS}
METRICS: Mapping[str, Metric] = {
    "completion_us": Metric("Completion"),
    "fct_p50_us": Metric("Flow time, p50"),
    "fct_p95_us": Metric("Flow time, p95"),
    "fct_p99_us": Metric("Flow time, p99"),
    "slowdown_mean": Metric("Slowdown, mean"),
    "slowdown_p99": Metric("Slowdown, p99"),
    "bus_bandwidth_gbytes_per_s": Metric("Bus bandwidth", HIGHER),
    "delivered_bytes": Metric("Delivered", HIGHER, whole=True),
    "retried_bytes": Metric("Retried", whole=True),
    "drops": Metric("Drops", whole=True),
    "trims": Metric("Trims", whole=True, incidental=True),
    "timeouts": Metric("Timeouts", whole=True, incidental=True),
    "pauses": Metric("Pauses", whole=True, incidental=True),
    "paused_us": Metric("Paused, all links", incidental=True),
    "ecn_marks": Metric("ECN marks", NEITHER, whole=True),
    "route_changes": Metric("Route changes", NEITHER, whole=True),
    "queue_mean_bytes": Metric("Queue, mean"),
    "queue_max_bytes": Metric("Queue, max", whole=True),
    "utilization_mean": Metric("Utilisation, mean", NEITHER),
    "utilization_max": Metric("Utilisation, max", NEITHER),
    "utilization_hosts": Metric("Utilisation, hosts' links", NEITHER),
    "utilization_uplinks": Metric("Utilisation, uplinks", NEITHER),
    "utilization_cores": Metric("Utilisation, cores' links", NEITHER),
    "utilization_used": Metric("Utilisation, links in use", NEITHER),
    "chunk_hops": Metric("Chunk-hops", NEITHER, whole=True),
    "unfinished_flows": Metric("Flows unfinished", whole=True),
    **_OF_ENERGY,
    "events": Metric("Events", NEITHER, whole=True),
}
_OF_A_JOB = {
    "completion_us": Metric("Completion"),
    "step_us": Metric("Step time"),
    "bus_bandwidth_gbytes_per_s": Metric("Bus bandwidth", HIGHER),
}
_OF_TRAINING = {
    "step_us": Metric("Step time"),
    "tokens_per_s": Metric("Tokens/s", HIGHER),
    "mfu": Metric("MFU", HIGHER),
    "compute_us": Metric("Computation"),
    "bubble_us": Metric("Pipeline bubble"),
    "stragglers_us": Metric("Stragglers", incidental=True),
    "exposed_us": Metric("Exposed communication"),
    **{f"exposed_{kind}_us": Metric(f"Exposed {kind}-parallel", incidental=True) for kind in KINDS},
    "memory_bytes": Metric("GPU memory", whole=True),
    **energy.OF_TRAINING,
}
_JOB_COLUMN = re.compile(rf"job_(.+)_({'|'.join(_OF_A_JOB | _OF_TRAINING)})")
OF_PACKETS = (  # and so null at the flow level
    *("retried_bytes", "drops", "ecn_marks", "route_changes", "chunk_hops", "chunks"),
    *("trims", "timeouts", "pauses", "paused_us", "queue_mean_bytes", "queue_max_bytes"),
)
STATUSES = ("ok", "time_limit", "deadlock")
_NS_PER_US = 1000
_BUS = "bus_bandwidth_gbytes_per_s"


def job_columns(scenario: Scenario, workload: Workload) -> dict[str, str]:
    """Returns the names of a named workload's own columns, by what they measure."""
    has = True, workload.steps > 0, workload.bus_bytes > 0
    present = [what for what, it_has in zip(_OF_A_JOB, has, strict=True) if it_has]
    if workload.training:
        known = [what for what in _OF_TRAINING if scenario.draw or what not in energy.OF_TRAINING]
        present = [*known, "completion_us"]
    present += ["compute_us", "exposed_us"] * bool(workload.trace)
    return {what: f"job_{workload.spec.name}_{what}" for what in present if workload.spec.name}


def describe(column: str) -> Metric | None:
    if match := _JOB_COLUMN.fullmatch(column):
        metric = (_OF_A_JOB | _OF_TRAINING)[match[2]]
        return metric._replace(label=f"{metric.label} of {match[1]}")
    return METRICS.get(column)


def _of_training(columns: Iterable[str]) -> list[str]:
    """The columns of training jobs, which say more than any others."""
    matches = list(filter(None, map(_JOB_COLUMN.fullmatch, columns)))
    jobs = {match[1] for match in matches if match[2] == "mfu"}
    return [match[0] for match in matches if match[1] in jobs and match[2] in _OF_TRAINING]


def _metrics_of(scenario: Scenario) -> Mapping[str, Metric]:
    jobs = [name for own in scenario.workloads for name in job_columns(scenario, own).values()]
    names = [name for name in METRICS if scenario.draw or name not in _OF_ENERGY]
    return {name: metric for name in (*names, *jobs) if (metric := describe(name))}


COLUMNS = Columns(
    fixed=METRICS,
    chief=(
        *("completion_us", "fct_p50_us", "fct_p99_us", "slowdown_mean"),
        *("bus_bandwidth_gbytes_per_s", "retried_bytes", "drops", "trims", "timeouts"),
        *("pauses", "paused_us", "ecn_marks", "route_changes"),
        *("queue_mean_bytes", "queue_max_bytes", "utilization_mean", "utilization_used"),
        *("utilization_hosts", "utilization_uplinks", "utilization_cores", "utilization_max"),
        *("waiting_joules", *metering.CHIEF),
    ),
    no_mean="unfinished",
    of=_metrics_of,
    tables=lambda scenario: {
        "detail": len(scenario.tasks),
        "links": scenario.network.graph.link_count,
    },
    named=describe,
    leading=_of_training,
)


def summaries(outcomes: Iterable[tuple[Scenario, Outcome]]) -> Summary:
    """Of a batch, from each seed's own scenario and outcome."""
    by_field = zip(*(summary_of(*pair) for pair in outcomes), strict=True)
    return Summary(*(None if own[0] is None else np.stack(own) for own in by_field))


def stacked(outcomes: list[Outcome], tasks: int) -> Outcome:
    """As a batch whose seeds all have so many tasks."""

    def padded(name: str, own: Ints) -> Ints:
        return np.pad(own, (0, tasks - len(own))) if name in BY_FLOW else own

    by_field = zip(Outcome._fields, zip(*outcomes, strict=True), strict=True)
    return Outcome(*(np.stack([padded(name, x) for x in own]) for name, own in by_field))


def results(
    scenario: Scenario, seeds: Seeds, summary: Summary, outcome: Outcome, wanted: Wanted
) -> Results:
    return Results(
        rows=rows(scenario, seeds, summary),
        detail=detail(scenario, seeds, outcome) if wanted.detail else None,
        tables={"links": links(scenario, seeds, outcome, summary)} if wanted.tables else {},
        unfinished=unfinished(scenario, seeds, summary),
    )


def rows(scenario: Scenario, seeds: Seeds, summary: Summary) -> pd.DataFrame:
    graph = scenario.network.graph
    null, cut_short = np.full(len(seeds), np.nan), summary.unfinished > 0
    if_whole = np.where(cut_short | (summary.flows == 0), np.nan, 1)
    place = (summary.flows - 1) * np.array(QUANTILES)[:, None]
    p50, p95, p99 = _between(summary.fct_ns.T, place % 1) * if_whole / _NS_PER_US
    jobs = [_of_job(scenario, index, summary) for index in range(len(scenario.workloads))]
    rates = [job[_BUS] for job in jobs if _BUS in job]

    duration_ps = summary.duration_ns * PS_PER_NS
    samples = scenario.ticks(summary.duration_ns) * (graph.link_count - graph.hosts)
    counts = [*np.bincount(graph.link_tiers, minlength=len(LINKS)), summary.links_used]
    counts[0] = 2 * scenario.network.gpus
    busy_ps = *summary.busy_ps.T, summary.busy_ps.sum(axis=1)
    columns = {
        "scenario": scenario.name,
        "seed": seeds.astype(np.int64),
        **scenario.keys,
        "status": pd.Index(STATUSES).take(
            cut_short.astype(np.intp) + _deadlocked(scenario, summary)
        ),
        "completion_us": _or_nan(summary.completion_ns) / _NS_PER_US,
        "fct_p50_us": p50,
        "fct_p95_us": p95,
        "fct_p99_us": p99,
        "slowdown_mean": summary.slowdown_sum / np.maximum(summary.flows, 1) * if_whole,
        "slowdown_p99": _between(summary.slowdown_p99.T, place[-1] % 1) * if_whole,
        "bus_bandwidth_gbytes_per_s": np.minimum.reduce(rates) if rates else null,
        "delivered_bytes": summary.delivered_bytes,
        "retried_bytes": summary.retried_bytes,
        "drops": summary.drops,
        "trims": summary.trims,
        "timeouts": summary.timeouts,
        "pauses": summary.pauses,
        "paused_us": summary.paused_ticks * (scenario.network.tick_ns / _NS_PER_US),
        "ecn_marks": summary.marks if scenario.marks else null,
        "route_changes": summary.route_changes,
        "queue_mean_bytes": summary.queued_bytes / samples,
        "queue_max_bytes": np.rint(summary.queue_max_bytes).astype(np.int64),
        "utilization_mean": summary.utilization_sum / sum(counts[:-1]),
        "utilization_max": summary.busy_max_ps / duration_ps,
        **{
            f"utilization_{name}": busy / (np.where(count > 0, count, np.nan) * duration_ps)
            for name, busy, count in zip((*LINKS, "used"), busy_ps, counts, strict=True)
        },
        "chunk_hops": summary.chunk_hops,
        "unfinished_flows": summary.unfinished,
        **energy.of_run(scenario, summary),
        "events": summary.events,
        **{
            name: job[what]
            for workload, job in zip(scenario.workloads, jobs, strict=True)
            for what, name in job_columns(scenario, workload).items()
        },
        "digest": hexdigests(summary.digest),
    }
    return pd.DataFrame(_as_far_as_known(scenario, columns))


def detail(scenario: Scenario, seeds: Seeds, outcome: Outcome) -> pd.DataFrame:
    scenario = scenario.for_seeds(seeds)
    flows, start, end = scenario.tasks, _or_nan(outcome.start_ns), _or_nan(outcome.end_ns)
    columns: dict[str, Any] = {
        "seed": seeds.astype(np.int64)[:, None],
        "flow": np.arange(len(flows)),
        "src": flows.src,
        "dst": flows.dst,
        "bytes": flows.size,
        "start_us": start / _NS_PER_US,
        "end_us": end / _NS_PER_US,
        "fct_us": (end - start) / _NS_PER_US,
        "slowdown": np.where(flows.is_flow, (end - start) / alone_ns(scenario), np.nan),
        "delivered_bytes": outcome.delivered_bytes,
        "retried_bytes": outcome.retried_bytes,
        "route_changes": outcome.route_changes,
        "workload": flows.workload,
        "background": scenario.background,
    }
    if scenario.off_network or flows.bundles:
        columns["task"] = task_names(scenario)
    return _table(scenario, columns, kept=flows.present)


def task_names(scenario: Scenario) -> Any:
    """[task] What each is: in a training job, a computation or its kind of communication."""
    tasks = scenario.tasks
    kind = np.select([tasks.work_ns > 0, tasks.is_flow], [0, 1], 2)
    for index, workload in enumerate(scenario.workloads):
        if workload.training:
            own = (tasks.workload == index) & (tasks.size > 0)
            kind = np.where(own, 3 + workload.training.operations.kind[tasks.operation * own], kind)
    return np.array(["computation", "flow", "collective", *KINDS])[kind]


def links(scenario: Scenario, seeds: Seeds, outcome: Outcome, summary: Summary) -> pd.DataFrame:
    scenario, network = scenario.for_seeds(seeds), scenario.network
    src, dst = np.array(network.graph.node_names())[np.stack(network.graph.links[:2])]
    run_ns, bytes_per_ps = summary.duration_ns[:, None], network.bytes_per_ps
    queued = outcome.backlog_sum_ns * (bytes_per_ps * PS_PER_NS) / scenario.ticks(run_ns)
    buffered = np.where(network.buffers > 0, 1, np.nan)
    # Links count their time and not their bytes, so the bytes are known only at one speed.
    slowed = slowest_speeds(scenario.faults, network.graph) < FULL_SPEED
    steady = np.where(slowed & scenario.packets, np.nan, 1)
    columns: dict[str, Any] = {
        "seed": seeds.astype(np.int64)[:, None],
        "link": network.graph.link_names(),
        "tier": np.array(LINKS)[network.graph.link_tiers],
        "src": src,
        "dst": dst,
        "bandwidth_gbps": network.rates / 1e9,
        "chunks": outcome.accepted,
        "bytes": np.rint(outcome.busy_ps * bytes_per_ps) * steady,
        "utilization": outcome.busy_ps / (run_ns * PS_PER_NS),
        "drops": outcome.dropped,
        "trims": outcome.trimmed,
        "pauses": outcome.pauses,
        "paused_us": outcome.paused_ticks * (network.tick_ns / _NS_PER_US),
        "deadlocked": (outcome.stalled > 0) & scenario.can_deadlock,
        "queue_mean_bytes": queued * buffered,
        "queue_max_bytes": np.rint(outcome.backlog_peak_ps * bytes_per_ps) * buffered,
    }
    return _table(scenario, columns).astype({"bytes": "Int64", "queue_max_bytes": "Int64"})


def _deadlocked(scenario: Scenario, summary: Summary) -> Any:
    return (summary.stalled > 0) & scenario.can_deadlock


def unfinished(scenario: Scenario, seeds: Seeds, summary: Summary) -> str | None:
    """Names the links of the first deadlock, or else the flows that the first such seed left."""
    for place in np.flatnonzero(_deadlocked(scenario, summary))[:1]:
        graph, count = scenario.network.graph, summary.stalled[place]
        every = graph.link_names()
        names = ", ".join(every[link] for link in summary.first_stalled[place, :count])
        more = f" and {count - NAMED:,} more; --links has all" if count > NAMED else ""
        faults = (own for own in scenario.faults_of(int(seeds[place])) if own.paused)
        held = np.unique(np.concatenate([own.links(graph) for own in faults if not own.until_ns]))
        causes = ", ".join(every[link] for link in held[:NAMED]) + " and more" * (len(held) > NAMED)
        return f"Seed {seeds[place]} is deadlocked behind {causes}. Stalled are {names}{more}"
    for place in np.flatnonzero(summary.unfinished)[:1]:
        flows, left = scenario.for_seed(seeds[place]).tasks, summary.unfinished[place]
        first = summary.first_unfinished[place, :left]
        names = ", ".join(
            f"computation {f} (host {flows.src[f]})"
            if flows.work_ns[f]
            else f"flow {f} (host {flows.src[f]} to {flows.dst[f]})"
            for f in first
        )
        more = f" and {left - NAMED:,} more; --detail has all" if left > NAMED else ""
        return f"Seed {seeds[place]} left {names}{more}"
    return None


def _of_job(scenario: Scenario, index: int, summary: Summary) -> dict[str, Floats]:
    workload = scenario.workloads[index]
    if not (workload.spec.name or workload.bus_bytes):
        return {}
    last = _or_nan(summary.job_end_ns[:, index])
    columns = {"completion_us": last / _NS_PER_US}
    if workload.steps:
        all_steps_ns = last + workload.tail_ns - workload.spec.start
        columns["step_us"] = all_steps_ns / workload.steps / _NS_PER_US
    if job := workload.training:
        lengths_us = _or_nan(summary.job_lengths_ns[:, index]) / workload.steps / _NS_PER_US
        columns |= _of_steps(job, columns["step_us"], lengths_us, scenario.spec.gpu.flops)
        columns |= energy.of_step(scenario, job, columns["step_us"])
    if trace := workload.trace:
        columns["compute_us"] = np.full(len(last), trace.compute_ns / _NS_PER_US)
        columns["exposed_us"] = (all_steps_ns - trace.alone_ns) / _NS_PER_US
    if workload.bus_bytes:
        took_ns = last - summary.job_start_ns[:, index] - summary.job_pauses_ns[:, index]
        columns[_BUS] = workload.bus_bytes / took_ns
    return columns


def _of_steps(job: TrainingJob, step_us: Floats, lengths_us: Floats, peak: int) -> dict[str, Any]:
    compute_us, (stragglers, *exposed) = job.compute_ns / _NS_PER_US, np.diff(lengths_us).T
    return {
        "tokens_per_s": job.tokens * 1e6 / step_us,
        "mfu": job.model_flops * 1e6 / step_us / (job.gpus * float(peak)),
        "compute_us": np.full(len(step_us), compute_us),
        "bubble_us": np.maximum(lengths_us[:, 0] - compute_us, 0).round(3),
        "stragglers_us": stragglers,
        "exposed_us": lengths_us[:, -1] - lengths_us[:, 1],
        **{f"exposed_{kind}_us": own for kind, own in zip(KINDS, exposed, strict=True)},
        "memory_bytes": np.full(len(step_us), job.memory_bytes),
    }


def _as_far_as_known(scenario: Scenario, columns: dict[str, Any]) -> dict[str, Any]:
    unknown = () if scenario.packets else columns.keys() & OF_PACKETS
    return columns | {name: np.full(np.shape(columns[name]), np.nan) for name in unknown}


def _table(scenario: Scenario, columns: dict[str, Any], kept: Any = True) -> pd.DataFrame:
    """Makes a row of each kept cell of columns that broadcast to [seed, flow] or [seed, link]."""
    kept, *cells = np.broadcast_arrays(kept, *_as_far_as_known(scenario, columns).values())
    table = {name: column[kept] for name, column in zip(columns, cells, strict=True)}
    return pd.DataFrame(table).assign(**scenario.keys)


def _between(sides: Any, share: Floats) -> Floats:
    """Linear interpolation from the nearer end, which rounds as `np.percentile` does."""
    (low, high), span = sides, sides[1] - sides[0]
    value: Floats = np.where(share < 0.5, low + span * share, high - span * (1 - share))
    return value


def _or_nan(times: Ints) -> Floats:
    return np.where(times < 0, np.nan, times)

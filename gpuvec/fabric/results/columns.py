"""The numeric columns of a fabric's rows. docs/results.md defines each."""

import re
from collections.abc import Mapping

from gpuvec.fabric.model.flows import Workload
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.results.columns import HIGHER, NEITHER, Columns, Metric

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
    "waiting_joules": Metric("Energy of waiting GPUs"),
    "events": Metric("Events", NEITHER, whole=True),
}
_OF_A_JOB = {
    "completion_us": Metric("Completion"),
    "step_us": Metric("Step time"),
    "bus_bandwidth_gbytes_per_s": Metric("Bus bandwidth", HIGHER),
}
_JOB_COLUMN = re.compile(rf"job_(.+)_({'|'.join(_OF_A_JOB)})")


def job_columns(workload: Workload) -> dict[str, str]:
    """Returns the names of a named workload's own columns, by what they measure."""
    has = True, workload.steps > 0, workload.bus_bytes > 0
    present = [what for what, it_has in zip(_OF_A_JOB, has, strict=True) if it_has]
    return {what: f"job_{workload.spec.name}_{what}" for what in present if workload.spec.name}


def describe(column: str) -> Metric | None:
    if match := _JOB_COLUMN.fullmatch(column):
        metric = _OF_A_JOB[match[2]]
        return metric._replace(label=f"{metric.label} of {match[1]}")
    return METRICS.get(column)


def metrics(scenario: Scenario) -> Mapping[str, Metric]:
    jobs = [name for workload in scenario.workloads for name in job_columns(workload).values()]
    names = [name for name in METRICS if scenario.draw or not name.endswith("_joules")]
    return {name: metric for name in (*names, *jobs) if (metric := describe(name))}


COLUMNS = Columns(
    fixed=METRICS,
    chief=(
        *("completion_us", "fct_p50_us", "fct_p99_us", "slowdown_mean"),
        *("bus_bandwidth_gbytes_per_s", "retried_bytes", "drops", "ecn_marks", "route_changes"),
        *("queue_mean_bytes", "queue_max_bytes", "utilization_mean", "utilization_used"),
        *("utilization_hosts", "utilization_uplinks", "utilization_cores", "utilization_max"),
        "waiting_joules",
    ),
    no_mean="unfinished",
    of=metrics,
    tables=lambda scenario: {
        "detail": len(scenario.flows),
        "links": scenario.network.graph.link_count,
    },
    named=describe,
)

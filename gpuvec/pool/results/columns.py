"""The numeric columns of a pool's rows. docs/pool-results.md defines each."""

from collections.abc import Mapping

from gpuvec.pool.model.limits import host_events, job_count
from gpuvec.pool.model.scenario import Scenario
from gpuvec.results.columns import HIGHER, NEITHER, Columns, Metric

# What `gpuvec.metrics` gives.
TABLES: tuple[str, ...] = (
    *("clients", "hosts", "scheduler", "buses", "router", "background"),
    *("statistics", "histograms", "series"),
)
METRICS: Mapping[str, Metric] = {
    "jct_mean_s": Metric("JCT, mean", partial=True),
    "jct_p95_s": Metric("JCT, p95", partial=True),
    "wait_mean_s": Metric("Wait, mean", partial=True),
    "wait_p95_s": Metric("Wait, p95", partial=True),
    "gpu_utilization": Metric("GPU utilisation", NEITHER),
    "queue_length_mean": Metric("Queue length, mean", partial=True),
    "jobs_submitted": Metric("Jobs submitted", NEITHER, whole=True),
    "jobs_completed": Metric("Jobs completed", HIGHER, whole=True),
    "jobs_unfinished": Metric("Jobs unfinished", whole=True),
    "jobs_rejected": Metric("Jobs rejected", whole=True),
    "jobs_waiting": Metric("Jobs still waiting", whole=True),
    "waited_mean_s": Metric("Wait of those so far, mean", partial=True),
    "submitted_gpu_hours": Metric("Work submitted", NEITHER),
    "rejected_gpu_hours": Metric("Work rejected"),
    "unfinished_gpu_hours": Metric("Work unfinished"),
    "offered_load": Metric("Offered load", NEITHER),
    "restarts": Metric("Restarts", whole=True),
    "routed_frames": Metric("Routed frames", NEITHER, whole=True),
    "bus_bytes": Metric("Bus traffic", NEITHER, whole=True),
    "energy_joules": Metric("Energy", partial=True),
    "energy_per_job_joules": Metric("Energy per job", partial=True),
    "run_s": Metric("Length of the run", partial=True),
    "events": Metric("Events", NEITHER, whole=True),
}


def metrics(scenario: Scenario) -> Mapping[str, Metric]:
    return {k: v for k, v in METRICS.items() if scenario.draw or not k.endswith("_joules")}


def _table_rows(scenario: Scenario) -> dict[str, float]:
    """Series have a row for each event at most, and the others some 100 for each module in all."""
    modules = len(scenario.buses) + len(scenario.flows) + len(scenario.clients)
    rows = dict.fromkeys(TABLES, 100 * modules / (len(TABLES) - 1))
    jobs, (beacons, failures) = job_count(scenario).mean, host_events(scenario)
    return rows | {"series": 8 * jobs + beacons + 4 * failures, "detail": jobs}


COLUMNS = Columns(
    fixed=METRICS,
    chief=(
        *("jct_mean_s", "jct_p95_s", "jobs_unfinished", "jobs_completed", "jobs_rejected"),
        *("restarts", "wait_mean_s", "wait_p95_s", "gpu_utilization", "offered_load"),
        *("queue_length_mean", "routed_frames", "bus_bytes"),
        *("energy_joules", "energy_per_job_joules"),
    ),
    no_mean="none in a seed",
    of=metrics,
    tables=_table_rows,
    rejected="jobs_rejected",
)

"""A pool's columns, and its rows from outcomes with a leading axis of seeds.

docs/pool-results.md defines each column.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuvec.energy import metering
from gpuvec.energy.draw import Draw
from gpuvec.pool.model.limits import host_events, job_count
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.model.units import HOUR, SECOND, Ints
from gpuvec.pool.results.outcome import LIMB, PERCENTILE, WIDE_LIMB, Jobs, Outcome, Times
from gpuvec.results.columns import HIGHER, NEITHER, Columns, Metric
from gpuvec.runtime.deferred import pd
from gpuvec.runtime.digest import hexdigests
from gpuvec.runtime.simulator import Floats, Seeds

# What `gpuvec.metrics` gives.
TABLES: tuple[str, ...] = (
    *("clients", "users", "gpu_types", "hosts", "scheduler", "buses", "router", "background"),
    *("statistics", "histograms", "series"),
)
_OF_ENERGY = {
    **{name: metric._replace(partial=True) for name, metric in metering.METRICS.items()},
    "energy_per_job_joules": Metric("Energy per job", partial=True),
}
METRICS: Mapping[str, Metric] = {
    "jct_mean_s": Metric("JCT, mean", partial=True),
    "jct_p95_s": Metric("JCT, p95", partial=True),
    "wait_mean_s": Metric("Wait, mean", partial=True),
    "wait_p95_s": Metric("Wait, p95", partial=True),
    "recorded_wait_mean_s": Metric("Wait in the log, mean", NEITHER),
    "recorded_wait_p95_s": Metric("Wait in the log, p95", NEITHER),
    "gpu_utilization": Metric("GPU utilisation", NEITHER),
    "queue_length_mean": Metric("Queue length, mean", partial=True),
    "jobs_submitted": Metric("Jobs submitted", NEITHER, whole=True),
    "jobs_completed": Metric("Jobs completed", HIGHER, whole=True),
    "jobs_unfinished": Metric("Jobs unfinished", whole=True),
    "jobs_rejected": Metric("Jobs rejected", whole=True),
    "jobs_timed_out": Metric("Jobs killed at their limit", whole=True, incidental=True),
    "jobs_waiting": Metric("Jobs still waiting", whole=True),
    "waited_mean_s": Metric("Wait of those so far, mean", partial=True),
    "submitted_gpu_hours": Metric("Work submitted", NEITHER),
    "rejected_gpu_hours": Metric("Work rejected"),
    "unfinished_gpu_hours": Metric("Work unfinished"),
    "lost_gpu_hours": Metric("Work lost", partial=True, incidental=True),
    "offered_load": Metric("Offered load", NEITHER),
    "restarts": Metric("Restarts", whole=True),
    "preemptions": Metric("Preemptions", whole=True, incidental=True),
    "routed_frames": Metric("Routed frames", NEITHER, whole=True),
    "bus_bytes": Metric("Bus traffic", NEITHER, whole=True),
    **_OF_ENERGY,
    "run_s": Metric("Length of the run", partial=True),
    "events": Metric("Events", NEITHER, whole=True),
}


def _metrics_of(scenario: Scenario) -> Mapping[str, Metric]:
    return {k: v for k, v in METRICS.items() if scenario.draws or k not in _OF_ENERGY}


def _table_rows(scenario: Scenario) -> dict[str, float]:
    """Series have a row for each event at most, and the others some 100 for each module in all."""
    modules = len(scenario.buses) + len(scenario.flows) + len(scenario.clients)
    rows = dict.fromkeys(TABLES, 100 * modules / (len(TABLES) - 1))
    jobs, (beacons, failures) = job_count(scenario).mean, host_events(scenario)
    rows |= {"users": len(scenario.users.names), "gpu_types": len(scenario.types)}
    return rows | {"series": 8 * jobs + beacons + 4 * failures, "detail": jobs}


COLUMNS = Columns(
    fixed=METRICS,
    chief=(
        *("jct_mean_s", "jct_p95_s", "jobs_unfinished", "jobs_completed", "jobs_rejected"),
        *("jobs_timed_out", "restarts", "preemptions", "lost_gpu_hours"),
        *("wait_mean_s", "recorded_wait_mean_s", "wait_p95_s", "recorded_wait_p95_s"),
        *("gpu_utilization", "offered_load"),
        *("queue_length_mean", "routed_frames", "bus_bytes"),
        *(*metering.CHIEF, "energy_per_job_joules"),
    ),
    no_mean="none in a seed",
    of=_metrics_of,
    tables=_table_rows,
    rejected="jobs_rejected",
)


def ratio(amount: Any, per: Any) -> Floats:
    """NaN where there is nothing to divide by."""
    return np.asarray(amount / np.where(np.asarray(per) > 0, per, np.nan))


def measured_ticks(scenario: Scenario, outcome: Outcome) -> Ints:
    return np.maximum(outcome.end - scenario.warmup, 0)


def _joined(limbs: Ints, bits: int = WIDE_LIMB) -> Floats:
    return limbs[..., 0] * float(2**bits) + limbs[..., 1]


def mean_level(scenario: Scenario, outcome: Outcome, limbs: Ints, most: int = 1) -> Floats:
    return ratio(_joined(limbs, LIMB), measured_ticks(scenario, outcome) * float(most))


def completed(jobs: Jobs[Ints]) -> NDArray[np.bool_]:
    return (jobs.settled >= 0) & (jobs.end >= 0)


def rejected(jobs: Jobs[Ints]) -> NDArray[np.bool_]:
    return (jobs.settled >= 0) & (jobs.end < 0)


def _mean_and_p95(times: Times) -> tuple[Floats, Floats]:
    """In seconds."""
    (low, high), part = times.around.T.astype(float), PERCENTILE * (times.count - 1) % 100
    p95 = np.where(times.count > 0, low + (high - low) * part / 100, np.nan)
    return ratio(_joined(times.total), times.count) / SECOND, p95 / SECOND


def _energy(scenario: Scenario, outcome: Outcome, jobs: Ints) -> dict[str, Floats]:
    if not scenario.draws:
        return {}
    hosts, seconds, parts = scenario.host_columns, measured_ticks(scenario, outcome) / SECOND, []
    for index, draw in enumerate(scenario.draws):
        in_use = mean_level(scenario, outcome, outcome.gpu_time[:, index], scenario.unit)
        gpus, above_idle = hosts.gpus[hosts.draw == index], _busy_watts(draw) - draw.idle_watts
        watts = draw.idle_watts * int(gpus.sum()) + above_idle * in_use
        parts.append(metering.metered(draw, watts, len(gpus)))
    columns = metering.columns(parts, seconds)
    return columns | {"energy_per_job_joules": ratio(columns["energy_joules"], jobs)}


def _busy_watts(draw: Draw) -> float:
    return draw.throttled(draw.busy_watts).watts


def _recorded_waits(scenario: Scenario) -> dict[str, float]:
    """Those of the log as it was, whatever a seed draws from it."""
    mean = p95 = np.nan
    if (log := scenario.log) and log.recorded_wait is not None:
        known = log.counted & (log.recorded_wait >= 0) & (log.submit >= scenario.warmup)
        if len(waits := log.recorded_wait[known & (log.submit <= scenario.latest_end)] / SECOND):
            mean, p95 = float(waits.mean()), float(np.percentile(waits, PERCENTILE))
    return {"recorded_wait_mean_s": mean, "recorded_wait_p95_s": p95}


def rows(scenario: Scenario, seeds: Seeds, outcome: Outcome) -> pd.DataFrame:
    tally = outcome.tally
    # Clients that go on to the time limit always leave some jobs running, as they are meant to.
    finite = scenario.log is not None or scenario.time_limit is None
    cut_short = finite & (outcome.jobs_left > 0)
    jct, wait = _mean_and_p95(tally.jct), _mean_and_p95(tally.wait)
    # The time in which work came. A run that drains at its end is longer than that.
    offered = measured_ticks(scenario, outcome) if scenario.endless else tally.submit_span
    hour, gpu_time = HOUR * scenario.unit, outcome.gpu_time.sum(axis=1)
    capacity = scenario.capacity * scenario.unit
    return pd.DataFrame(
        {
            "scenario": scenario.name,
            "seed": seeds.astype(np.int64),
            **scenario.keys,
            "status": np.where(cut_short, "time_limit", "ok"),
            "jct_mean_s": jct[0],
            "jct_p95_s": jct[1],
            "wait_mean_s": wait[0],
            "wait_p95_s": wait[1],
            **_recorded_waits(scenario),
            "gpu_utilization": mean_level(
                scenario, outcome, gpu_time, scenario.gpus * scenario.unit
            ),
            "queue_length_mean": mean_level(scenario, outcome, outcome.queue_time),
            "jobs_submitted": tally.jct.count + tally.unfinished + tally.rejected,
            "jobs_completed": tally.jct.count,
            "jobs_unfinished": tally.unfinished,
            "jobs_rejected": tally.rejected,
            "jobs_timed_out": tally.timed_out,
            "jobs_waiting": tally.waiting,
            "waited_mean_s": ratio(_joined(tally.waited), tally.waiting) / SECOND,
            "submitted_gpu_hours": _joined(tally.accepted_work + tally.rejected_work) / hour,
            "rejected_gpu_hours": _joined(tally.rejected_work) / hour,
            "unfinished_gpu_hours": _joined(tally.unfinished_work) / hour,
            "lost_gpu_hours": _joined(tally.lost_work) / hour,
            "offered_load": ratio(_joined(tally.accepted_work), offered * capacity),
            "restarts": tally.restarts,
            "preemptions": tally.preemptions,
            "routed_frames": outcome.routed_frames if scenario.buses else np.nan,
            "bus_bytes": outcome.bus_bytes.sum(axis=1) if scenario.buses else np.nan,
            **_energy(scenario, outcome, tally.jct.count),
            "run_s": outcome.end / SECOND,
            "events": outcome.events,
            "digest": hexdigests(outcome.digest),
        }
    )


def detail(scenario: Scenario, seeds: Seeds, outcome: Outcome) -> pd.DataFrame:
    log, jobs = scenario.log, _in_input_order(scenario, outcome.jobs)
    seed, job = np.nonzero(jobs.origin >= 0)
    jobs = Jobs(*(column[seed, job] for column in jobs))
    submit, start, end = (np.where(t >= 0, t, np.nan) for t in (jobs.submit, jobs.start, jobs.end))
    done = completed(jobs)
    states = {
        "timed_out": done & (jobs.timed_out > 0),
        "completed": done,
        "rejected": rejected(jobs),
        "unsubmitted": jobs.submit > outcome.end[seed],
    }
    gpus = scenario.amounts[jobs.origin] / scenario.unit if scenario.sharing else jobs.gpus
    columns: dict[str, Any] = {
        "seed": seeds.astype(np.int64)[seed],
        "job": job,
        "submit_s": submit / SECOND,
        "start_s": start / SECOND,
        "end_s": end / SECOND,
        "gpus": gpus,
        "status": np.select(list(states.values()), list(states), "unfinished"),
        "wait_s": _seconds(jobs.wait),
        "jct_s": np.where(done, jobs.settled - submit, np.nan) / SECOND,
        "host": pd.arrays.IntegerArray(jobs.host, jobs.host < 0),
        "restarts": jobs.restarts,
        "log_job" if log else "client": jobs.origin,
        **_described(scenario, jobs, gpus),
    }
    if scenario.draws:
        busy = np.array(list(map(_busy_watts, scenario.draws)))
        watts = busy[np.append(scenario.host_columns.draw, 0)[jobs.host]]
        columns["energy_joules"] = watts * gpus * (end - start) / SECOND
    if log and log.ids:
        columns["id"] = [log.ids[origin] for origin in jobs.origin.tolist()]
    return pd.DataFrame({**columns, **scenario.keys})


def _seconds(ticks: Ints) -> Floats:
    return np.where(ticks >= 0, ticks, np.nan) / SECOND


def _described(scenario: Scenario, jobs: Jobs[Ints], gpus: Any) -> dict[str, Any]:
    """The columns of the features that a scenario uses."""
    log, requests, columns = scenario.log, scenario.requests, dict[str, Any]()
    if log.users if log else any(group.user for group in scenario.spec.clients):
        columns["user"] = np.array(scenario.users.names, object)[requests.user[jobs.origin]]
    if requests.priority.any():
        columns["priority"] = requests.priority[jobs.origin]
    if any(scenario.types):
        own = np.append(scenario.host_columns.type, -1)[jobs.host]
        columns["gpu_type"] = np.array([*scenario.types, None], object)[own]
    if scenario.preemption:
        columns["preemptions"] = jobs.preemptions
    if scenario.resumes or scenario.kill_at_limit or scenario.failing:
        columns["lost_gpu_hours"] = gpus * (jobs.lost / HOUR)
    if log and log.recorded_wait is not None:
        columns["recorded_wait_s"] = _seconds(log.recorded_wait[jobs.origin])
    if log and not log.counted.all():
        columns["carried"] = ~log.counted[jobs.origin]
    return columns


def _in_input_order(scenario: Scenario, jobs: Jobs[Ints]) -> Jobs[Ints]:
    """For a log that is replayed as it is: all its jobs, submitted or not."""
    if (log := scenario.log) is None or log.resample:
        return jobs
    size = len(jobs.origin), len(log)
    ordered = Jobs(*np.full((len(Jobs._fields), *size), -1))
    ordered.restarts[:] = ordered.preemptions[:] = ordered.lost[:] = 0
    ordered.origin[:], ordered.submit[:] = np.arange(size[1]), log.submit
    ordered.gpus[:] = scenario.requests.gpus
    seed, job = np.nonzero(jobs.origin >= 0)
    for target, column in zip(ordered, jobs, strict=True):
        target[seed, jobs.origin[seed, job]] = column[seed, job]
    return ordered

"""Result rows from outcomes with a leading axis of seeds. docs/pool-results.md defines each."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuvec.core.digest import hexdigest
from gpuvec.pool.outcome import LIMB, Ints, Jobs, Outcome
from gpuvec.pool.scenario import SECOND, Scenario

Floats = NDArray[np.float64]

_HOUR = 3600 * SECOND


def ratio(amount: Any, per: Any) -> Floats:
    """NaN where there is nothing to divide by."""
    return np.asarray(amount / np.where(np.asarray(per) > 0, per, np.nan))


def measured_ticks(scenario: Scenario, outcome: Outcome) -> Ints:
    return np.maximum(outcome.end - scenario.warmup, 0)


def mean_level(scenario: Scenario, outcome: Outcome, limbs: Ints, most: int = 1) -> Floats:
    area = limbs[:, 0] * float(2**LIMB) + limbs[:, 1]
    return ratio(area, measured_ticks(scenario, outcome) * float(most))


def completed(jobs: Jobs) -> NDArray[np.bool_]:
    return (jobs.settled >= 0) & (jobs.end >= 0)


def rejected(jobs: Jobs) -> NDArray[np.bool_]:
    return (jobs.settled >= 0) & (jobs.end < 0)


def _mean_and_p95(ticks: Ints, counted: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """In seconds, along the last axis. Padding changes no bit of either."""
    count, values = counted.sum(axis=1), np.where(counted, ticks, 0)
    total = (values >> LIMB).sum(axis=1) * float(2**LIMB) + (values & 2**LIMB - 1).sum(axis=1)
    ordered = np.sort(
        np.pad(np.where(counted, ticks, np.nan), [(0, 0), (0, 1)], constant_values=np.nan)
    )
    below, part = np.divmod(95 * np.maximum(count - 1, 0), 100)
    low, high = (ordered[np.arange(len(count)), at] for at in (below, below + (part > 0)))
    return ratio(total, count) / SECOND, (low + (high - low) * part / 100) / SECOND


def _work(jobs: Jobs, which: NDArray[np.bool_]) -> Floats:
    """GPUs x ticks. It is summed in integers, so that padding changes no bit of it."""
    gpus, duration = jobs.gpus * which, jobs.duration
    low = gpus * (duration & 2**32 - 1)
    high = gpus * (duration >> 32) + (low >> 32)
    limbs = (limb.sum(axis=1) for limb in (high >> 32, high & 2**32 - 1, low & 2**32 - 1))
    return np.asarray(sum(limb * 2.0**bits for limb, bits in zip(limbs, (64, 32, 0), strict=True)))


def _offered_ticks(scenario: Scenario, outcome: Outcome, counted: NDArray[np.bool_]) -> Ints:
    """The time in which work came. A run that drains at its end is longer than that."""
    if scenario.endless:
        return measured_ticks(scenario, outcome)
    submit = outcome.jobs.submit
    last = submit.max(axis=1, where=counted, initial=0)
    return np.asarray(last - submit.min(axis=1, where=counted, initial=scenario.latest_end))


def _energy(scenario: Scenario, outcome: Outcome, jobs: Ints) -> dict[str, Floats]:
    if scenario.draw is None:
        return {}
    (idle, busy), seconds = scenario.draw, measured_ticks(scenario, outcome) / SECOND
    in_use = mean_level(scenario, outcome, outcome.gpu_time)
    joules = seconds * (idle * scenario.gpus + (busy - idle) * in_use)
    return {"energy_joules": joules, "energy_per_job_joules": ratio(joules, jobs)}


def rows(scenario: Scenario, seeds: NDArray[np.uint32], outcome: Outcome) -> pd.DataFrame:
    jobs = outcome.jobs
    counted, done = jobs.submit >= scenario.warmup, completed(jobs)
    unfinished = (jobs.submit >= 0) & (jobs.settled < 0)
    # Clients that go on to the time limit always leave some jobs running, as they are meant to.
    finite = scenario.log is not None or scenario.time_limit is None
    cut_short = finite & (unfinished.any(axis=1) | (outcome.unsubmitted > 0))
    jct = _mean_and_p95(jobs.settled - jobs.submit, counted & done)
    wait = _mean_and_p95(jobs.start - jobs.submit, counted & (jobs.start >= 0))
    waiting = counted & unfinished & (jobs.start < 0)
    capacity = _offered_ticks(scenario, outcome, counted) * float(scenario.gpus)
    return pd.DataFrame(
        {
            "scenario": scenario.name,
            "seed": seeds.astype(np.int64),
            **scenario.varied,
            "status": np.where(cut_short, "time_limit", "ok"),
            "jct_mean_s": jct[0],
            "jct_p95_s": jct[1],
            "wait_mean_s": wait[0],
            "wait_p95_s": wait[1],
            "gpu_utilization": mean_level(scenario, outcome, outcome.gpu_time, scenario.gpus),
            "queue_length_mean": mean_level(scenario, outcome, outcome.queue_time),
            "jobs_submitted": counted.sum(axis=1),
            "jobs_completed": (counted & done).sum(axis=1),
            "jobs_unfinished": (counted & unfinished).sum(axis=1),
            "jobs_rejected": (counted & rejected(jobs)).sum(axis=1),
            "jobs_waiting": waiting.sum(axis=1),
            "waited_mean_s": _mean_and_p95(outcome.end[:, None] - jobs.submit, waiting)[0],
            "submitted_gpu_hours": _work(jobs, counted) / _HOUR,
            "rejected_gpu_hours": _work(jobs, counted & rejected(jobs)) / _HOUR,
            "unfinished_gpu_hours": _work(jobs, counted & unfinished) / _HOUR,
            "offered_load": ratio(_work(jobs, counted & ~rejected(jobs)), capacity),
            "restarts": (counted * jobs.restarts).sum(axis=1),
            "routed_frames": outcome.routed_frames if scenario.network else np.nan,
            "bus_bytes": outcome.bus_bytes.sum(axis=1) if scenario.network else np.nan,
            **_energy(scenario, outcome, (counted & done).sum(axis=1)),
            "run_s": outcome.end / SECOND,
            "events": outcome.events,
            "digest": [hexdigest(*halves) for halves in outcome.digest.tolist()],
        }
    )


def detail(scenario: Scenario, seeds: NDArray[np.uint32], outcome: Outcome) -> pd.DataFrame:
    log, jobs = scenario.log, _in_input_order(scenario, outcome.jobs)
    seed, job = np.nonzero(jobs.origin >= 0)
    jobs = Jobs(*(column[seed, job] for column in jobs))
    submit, start, end = (np.where(t >= 0, t, np.nan) for t in (jobs.submit, jobs.start, jobs.end))
    done = completed(jobs)
    states = [done, rejected(jobs), jobs.submit > outcome.end[seed]]
    columns: dict[str, Any] = {
        "seed": seeds.astype(np.int64)[seed],
        "job": job,
        "submit_s": submit / SECOND,
        "start_s": start / SECOND,
        "end_s": end / SECOND,
        "gpus": jobs.gpus,
        "status": np.select(states, ["completed", "rejected", "unsubmitted"], "unfinished"),
        "wait_s": (start - submit) / SECOND,
        "jct_s": np.where(done, jobs.settled - submit, np.nan) / SECOND,
        "host": pd.arrays.IntegerArray(jobs.host, jobs.host < 0),
        "restarts": jobs.restarts,
        "log_job" if log else "client": jobs.origin,
    }
    if scenario.draw:
        columns["energy_joules"] = scenario.draw.busy_watts * jobs.gpus * (end - start) / SECOND
    if log and log.jobs.ids:
        columns["id"] = [log.jobs.ids[origin] for origin in jobs.origin.tolist()]
    return pd.DataFrame({**columns, **scenario.varied})


def _in_input_order(scenario: Scenario, jobs: Jobs) -> Jobs:
    """For a log that is replayed as it is: all its jobs, submitted or not."""
    if (log := scenario.log) is None or log.resample:
        return jobs
    size = len(jobs.origin), len(log.jobs)
    ordered = Jobs(*np.full((len(Jobs._fields), *size), -1))
    ordered.origin[:], ordered.restarts[:] = np.arange(size[1]), 0
    ordered.gpus[:], ordered.submit[:] = log.jobs.gpus, log.jobs.submit
    seed, job = np.nonzero(jobs.origin >= 0)
    for target, column in zip(ordered, jobs, strict=True):
        target[seed, jobs.origin[seed, job]] = column[seed, job]
    return ordered

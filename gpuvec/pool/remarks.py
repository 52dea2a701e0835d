"""Where a pool's numbers mean less than they seem to. docs/remarks.md gives each rule."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from gpuvec.core.remarks import Kind, Remark
from gpuvec.core.units import show_time
from gpuvec.pool.scenario import TICK_NS, Host, Scenario

if TYPE_CHECKING:
    import pandas as pd

_MANY_JOBS = 0.1  # of those submitted
_MUCH_WORK = 0.01  # of the GPU-hours
_BIASED = 0.07  # of the mean duration, which a run of 15 mean durations loses
_LONG_WAIT = 0.05  # of the jobs, or of the mean JCT
_SUSTAINED = 5  # mean durations. Work that comes in less time is a batch, which is meant to queue
_ENOUGH_DURATIONS = 50  # in a run, which then loses 2%
_OVERLOAD_REMEDY = "add GPUs, or offer less"
_LATER_COLUMNS = (
    *("offered_load", "submitted_gpu_hours", "rejected_gpu_hours"),
    *("jobs_waiting", "waited_mean_s"),
)


def foresee(scenario: Scenario) -> list[Remark]:
    return [*_idle(scenario), *_endless_overload(scenario), *_long_jobs(scenario)]


def review(rows: pd.DataFrame, scenario: Scenario | None = None) -> list[Remark]:
    # Rows from version 1 of the model lack some columns, and no rule holds for a missing one.
    rows = rows.reindex(columns=list(dict.fromkeys([*rows, *_LATER_COLUMNS])))
    if not rows["jobs_submitted"].any():
        text = "no job was submitted between the warm-up and the end; check warmup and time_limit"
        return [Remark(Kind.CENSORED, text)] if scenario and scenario.client_segments else []
    overload = () if scenario and scenario.endless else _overload(rows)
    return [*overload, *_unfinished(rows), *_waiting(rows), *_rejected(rows)]


def _idle(scenario: Scenario) -> Iterator[Remark]:
    if (limit := scenario.time_limit) is None:
        return
    beginnings = {
        ("a host's fault", "hosts"): [at for host in scenario.hosts for at, _ in host.faults],
        ("a client", "clients"): [client.start for client in scenario.clients],
        ("a background flow", "background"): [flow.start_ns // TICK_NS for flow in scenario.flows],
    }
    for (what, section), times in beginnings.items():
        if (latest := max(times, default=0)) >= limit:
            yield Remark(
                Kind.IDLE,
                f"{what} can never act: it begins at {_shown(latest)}, and the time_limit is "
                f"{_shown(limit)}; check the times in '{section}', or raise the limit",
                ("time_limit",),
            )


def _endless_overload(scenario: Scenario) -> Iterator[Remark]:
    """From the clients' means, which no seed's luck can hide."""
    offered = sum(
        client.gpus * client.duration / client.interarrival
        for client in scenario.clients
        if client.max_jobs is None
        and client.gpus <= scenario.gpus
        and client.start < scenario.latest_end
    )
    working = sum(host.gpus * _uptime(host, scenario.latest_end) for host in scenario.hosts)
    if offered and round(offered, 9) >= working:
        have = f"{working:,.4g}" + " that are up" * (working < scenario.gpus)
        yield Remark(
            Kind.OVERLOADED,
            f"the pool is overloaded: {offered:,.4g} GPUs of work are offered to {have}, so its "
            f"waits grow for as long as the run lasts; {_OVERLOAD_REMEDY}",
            ("offered_load",),
        )


def _uptime(host: Host, end: int) -> float:
    """In the long run."""
    if any(until is None and at < end for at, until in host.faults):
        return 0
    return host.mtbf / (host.mtbf + host.mttr) if host.mtbf else 1


def _long_jobs(scenario: Scenario) -> Iterator[Remark]:
    """The jobs that end in time are the shorter ones. Their durations are exponential."""
    if (limit := scenario.time_limit) is None:
        return
    jobs = work = ended = ended_work = longest = began = 0.0
    for client, alike in Counter(scenario.clients).items():
        first = max(client.start, scenario.warmup)
        last = min(client.start + (client.max_jobs or math.inf) * client.interarrival, limit)
        if last <= first or client.gpus > scenario.gpus or not client.duration:
            continue
        count = alike * (last - first) / client.interarrival
        # The time that is left to a job, in mean durations, is even between these two.
        left = np.array([limit - last, limit - first]) / client.duration
        cut, cut_work = np.subtract(*np.exp(-left)), np.subtract(*(left + 2) * np.exp(-left))
        jobs, work = jobs + count, work + count * client.duration
        ended += count * (1 - cut / np.ptp(left))
        ended_work += count * client.duration * (1 - cut_work / np.ptp(left))
        longest, began = max(longest, client.duration), max(began, first)
    if ended > 0 and (lost := 1 - (ended_work / ended) / (work / jobs)) > _BIASED:
        yield Remark(
            Kind.CENSORED,
            f"the time_limit cuts off long jobs, so those that complete are {lost:.0%} shorter "
            "than the mean, and JCT is understated; raise time_limit to "
            f"{_shown(began + _ENOUGH_DURATIONS * longest)} or more",
        )


def _overload(rows: pd.DataFrame) -> Iterator[Remark]:
    load, wait, jct = (rows[name].mean() for name in ("offered_load", "wait_mean_s", "jct_mean_s"))
    if not (load >= 1 and wait > 0):
        return
    offering_s = (rows["run_s"] * rows["gpu_utilization"]).mean() / load
    if offering_s > _SUSTAINED * (jct - wait):
        yield Remark(
            Kind.OVERLOADED,
            f"the pool is overloaded: it is offered {load:.3g} times the work that it can do, so "
            f"its waits grow for as long as jobs keep coming; {_OVERLOAD_REMEDY}",
            ("offered_load", "run_s"),
        )


def _beyond_chance(rows: pd.DataFrame, column: str, share: float) -> bool:
    """Whether it counts more than that share of the jobs. A short run's last few are chance."""
    count = float(rows[column].sum())
    chance = 3 * math.sqrt(count) * (rows["status"] == "ok").all()
    return bool(count - chance > share * rows["jobs_submitted"].sum())


def _unfinished(rows: pd.DataFrame) -> Iterator[Remark]:
    if _beyond_chance(rows, "jobs_unfinished", _MANY_JOBS):
        yield Remark(
            Kind.CENSORED,
            f"{_share(rows, 'jobs_unfinished', 'jobs_submitted')} of the jobs were unfinished, and "
            "JCT leaves them out; the pool is overloaded or failing, or the run is short for its "
            "jobs",
        )


def _waiting(rows: pd.DataFrame) -> Iterator[Remark]:
    if not (waiting := rows["jobs_waiting"].sum()):
        return
    waited_s = (rows["jobs_waiting"] * rows["waited_mean_s"]).sum()
    unseen_s = waited_s / rows["jobs_submitted"].sum()  # that the mean wait lacks, at the least
    if (
        (rows["status"] != "ok").any()
        or _beyond_chance(rows, "jobs_waiting", _LONG_WAIT)
        or unseen_s > _LONG_WAIT * rows["jct_mean_s"].mean()
    ):
        yield Remark(
            Kind.CENSORED,
            f"waits are understated: {_share(rows, 'jobs_waiting', 'jobs_submitted')} of the jobs "
            f"were still queued at the end, after {show_time(1e9 * waited_s / waiting)} on "
            "average, and the waits leave them out; raise time_limit, or add GPUs",
        )


def _rejected(rows: pd.DataFrame) -> Iterator[Remark]:
    jobs, hours = ("jobs_rejected", "jobs_submitted"), ("rejected_gpu_hours", "submitted_gpu_hours")
    (rejected, submitted), (lost, offered) = (rows[list(pair)].sum() for pair in (jobs, hours))
    if rejected > _MANY_JOBS * submitted or lost > _MUCH_WORK * offered:
        work = f", with {_share(rows, *hours)} of the GPU-hours" if offered else ""
        yield Remark(
            Kind.REJECTED,
            f"{_share(rows, *jobs)} of the jobs were rejected{work}, and the times leave them "
            "out; they ask for more GPUs than the pool has",
            (jobs[0], hours[0]),
        )


def _share(rows: pd.DataFrame, part: str, whole: str) -> str:
    """Never rounded to none or all."""
    share = rows[part].sum() / rows[whole].sum()
    if 0.99 < share < 1:
        return f"{min(share, 0.999):.1%}"
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"


def _shown(ticks: float) -> str:
    return show_time(ticks * TICK_NS)

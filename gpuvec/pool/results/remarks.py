"""Where a pool's numbers mean less than they seem to. docs/remarks.md lists the kinds."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from itertools import product

import numpy as np

from gpuvec.inputs.units import show_time
from gpuvec.pool.model.limits import expected_jobs
from gpuvec.pool.model.scenario import Client, Faults, Host, Scenario
from gpuvec.pool.model.units import SECOND, SPEED_ONE, TICK_NS, UNCAPPED
from gpuvec.pool.results.setting_remarks import on_settings
from gpuvec.results.remarks import Concern, Remark
from gpuvec.runtime.deferred import pd

_MANY_JOBS = 0.1  # of those submitted
_MUCH_WORK = 0.01  # of the GPU-hours
_BIASED = 0.07  # of the mean duration, which a run of 15 mean durations loses
_LONG_WAIT = 0.05  # of the jobs, or of the mean JCT
_SUSTAINED = 5  # mean durations. Work that comes in less time is a batch, which is meant to queue
_GROWN = 0.01  # of the backlog that an overload leaves. The mean wait under fifo is half of it
_ENOUGH_DURATIONS = 50  # in a run, which then loses 2%
_FULL = 0.9  # of the GPUs' time. Below it, a lack of GPUs need not be why jobs wait
_BLOCKING = ("fifo", "sjf")  # the queue orders under which no job passes one that does not fit
_OVERLOAD_REMEDY = "add GPUs, or offer less"
_LATER_COLUMNS = (
    *("offered_load", "submitted_gpu_hours", "rejected_gpu_hours"),
    *("jobs_waiting", "waited_mean_s"),
)


def foresee(scenario: Scenario) -> list[Remark]:
    return [
        *_idle(scenario),
        *_clients_overload(scenario),
        *_long_jobs(scenario),
        *on_settings(scenario),
    ]


def review(rows: pd.DataFrame, scenario: Scenario | None = None) -> list[Remark]:
    # Rows from version 1 of the model lack some columns, and no rule holds for a missing one.
    rows = rows.reindex(columns=list(dict.fromkeys([*rows, *_LATER_COLUMNS])))
    if not rows["jobs_submitted"].any():
        text = "no job was submitted between the warm-up and the end; check warmup and time_limit"
        return [Remark(Concern.CENSORED, text)] if scenario and scenario.client_segments else []
    overload = () if scenario and scenario.clients else _overload(rows)
    return [
        *overload,
        *_unfinished(rows),
        *_waiting(rows, scenario),
        *_rejected(rows, scenario),
        *_late(rows, scenario),
    ]


def _idle(scenario: Scenario) -> Iterator[Remark]:
    if (limit := scenario.time_limit) is None:
        return
    beginnings = {
        ("a host's fault", "hosts"): [at for own in scenario.faults for at, _ in own],
        ("a host's maintenance", "maintenance"): [at for own in scenario.drains for at, _ in own],
        ("a client", "clients"): [client.start for client in scenario.clients],
        ("a background flow", "background"): [flow.start_ns // TICK_NS for flow in scenario.flows],
    }
    for (what, section), times in beginnings.items():
        if (latest := max(times, default=0)) >= limit:
            yield Remark(
                Concern.IDLE,
                f"{what} can never act: it begins at {_shown(latest)}, and the time_limit is "
                f"{_shown(limit)}; check the times in '{section}', or raise the limit",
                ("time_limit",),
            )


def _clients_overload(scenario: Scenario) -> Iterator[Remark]:
    """From the clients' means, which no seed's draws can hide."""
    if scenario.log:
        return
    coming = np.array([bool(expected_jobs(client, scenario)) for client in scenario.clients], bool)
    if not len(own := np.flatnonzero(coming & scenario.accepted)):
        return
    clients = Client(*np.array(scenario.clients, float)[own].T)
    ends = np.minimum(clients.start + clients.max_jobs * clients.interarrival, scenario.latest_end)
    first, last = clients.start.min(), ends.max()
    sustained = last - first > _SUSTAINED * clients.duration.max()
    share = np.where(
        clients.max_jobs < UNCAPPED, sustained * (ends - clients.start) / (last - first), 1
    )
    limit = scenario.requests.limit[own] * scenario.kill_at_limit
    shortened = np.where(limit > 0, -np.expm1(-limit / clients.duration), 1)
    at_once = share * shortened * clients.duration / clients.interarrival  # jobs at speed 1
    outages = zip(scenario.hosts, scenario.faults, scenario.drains, strict=True)
    uptime = cache(partial(_uptime, first=first, last=last))
    hosts = scenario.host_columns
    working = hosts.speed / SPEED_ONE * [uptime(host, a + b) for host, a, b in outages]
    gpus, types = scenario.amounts[own] / scenario.unit, scenario.requests.types[own]
    on_one = ~scenario.needs.spans[scenario.needs.of_origin[own]] & (gpus >= 1)

    # A job that takes one host is not split, so the GPUs that are left over cannot serve it.
    every_type = 2 ** len(scenario.types) - 1
    for size, accepted in product(sorted({1, *gpus[on_one]}), sorted({every_type, *types})[::-1]):
        whole = gpus if size == 1 else on_one * (gpus // size) * size
        offered = (at_once * whole) @ (types & ~accepted == 0)
        usable = working @ ((accepted >> hosts.type & 1) * (hosts.gpus // size) * size)
        if offered and round(offered, 9) >= round(usable, 9):
            which = f" that jobs of {size:.0f} GPUs can use" if size > 1 else " that are up"
            if accepted != every_type:
                named = (name for bit, name in enumerate(scenario.types) if accepted >> bit & 1)
                which = f" of type {' or '.join(named)}{which * (size > 1)}"
            yield Remark(
                Concern.OVERLOADED,
                f"the pool is overloaded: {offered:,.4g} GPUs of work are offered to {usable:,.4g}"
                f"{which * bool(usable < scenario.capacity)}, so its waits grow for as long as "
                f"jobs keep coming; {_OVERLOAD_REMEDY}",
                ("offered_load",),
            )
            return


def _uptime(host: Host[int], faults: Faults, first: float, last: float) -> float:
    """Its share of that span."""
    down, reached = 0.0, first
    for at, until in sorted(faults):
        end = min(until, last)
        down, reached = down + max(end - max(at, reached), 0), max(end, reached)
    return (1 - down / (last - first)) * (host.mtbf / (host.mtbf + host.mttr) if host.mtbf else 1)


def _long_jobs(scenario: Scenario) -> Iterator[Remark]:
    """The jobs that end in time are the shorter ones. Their durations are exponential."""
    if (limit := scenario.time_limit) is None:
        return
    jobs = work = ended = ended_work = longest = began = 0.0
    for client, alike in Counter(scenario.clients).items():
        first = max(client.start, scenario.warmup)
        last = min(client.start + client.max_jobs * client.interarrival, limit)
        if last <= first or client.gpus > scenario.gpus:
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
            Concern.CENSORED,
            f"the time_limit cuts off long jobs, so those that complete are {lost:.0%} shorter "
            "than the mean, and JCT is understated; raise time_limit to "
            f"{_shown(began + _ENOUGH_DURATIONS * longest)} or more",
        )


def _overload(rows: pd.DataFrame) -> Iterator[Remark]:
    load, wait, jct = (rows[name].mean() for name in ("offered_load", "wait_mean_s", "jct_mean_s"))
    if not (load >= 1 and wait > 0):
        return
    offering_s = (rows["run_s"] * rows["gpu_utilization"]).mean() / load
    # A job that runs long after the last submission adds to the load, but to no wait.
    if offering_s > _SUSTAINED * (jct - wait) and wait > _GROWN * min(load - 1, 1) * offering_s:
        yield Remark(
            Concern.OVERLOADED,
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
            Concern.CENSORED,
            f"{_share(rows, 'jobs_unfinished', 'jobs_submitted')} of the jobs were unfinished, and "
            "JCT leaves them out; the pool is overloaded or failing, or the run is short for its "
            "jobs",
        )


def _waiting(rows: pd.DataFrame, scenario: Scenario | None) -> Iterator[Remark]:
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
            Concern.CENSORED,
            f"waits are understated: {_share(rows, 'jobs_waiting', 'jobs_submitted')} of the jobs "
            f"were still queued at the end, after {show_time(1e9 * waited_s / waiting)} on "
            f"average, and the waits leave them out; {_waiting_remedy(rows, scenario)}",
        )


def _waiting_remedy(rows: pd.DataFrame, scenario: Scenario | None) -> str:
    if not (used := rows["gpu_utilization"].mean()) < _FULL:
        return "raise time_limit, or add GPUs"
    blocking = scenario and scenario.queue.name in _BLOCKING
    step = "try scheduler.queue=backfill" if blocking else "see in the dashboard why jobs waited"
    return f"raise time_limit and, as GPUs were only {used:.0%} in use, {step} before adding any"


def _late(rows: pd.DataFrame, scenario: Scenario | None) -> Iterator[Remark]:
    if scenario is None:
        return
    latest = max((at for own in scenario.faults for at, _ in own), default=0)
    if (end := rows["run_s"].max() * SECOND) < latest < scenario.latest_end:
        yield Remark(
            Concern.IDLE,
            f"a host's fault never acts: it begins at {_shown(latest)}, and every run has ended by "
            f"{_shown(end)}; begin it sooner",
            ("faults",),
        )


def _rejected(rows: pd.DataFrame, scenario: Scenario | None) -> Iterator[Remark]:
    jobs, hours = ("jobs_rejected", "jobs_submitted"), ("rejected_gpu_hours", "submitted_gpu_hours")
    if scenario and rows["jobs_rejected"].any() and rows[hours[1]].isna().all():
        rows = rows.assign(**dict(zip(hours, _expected_work(scenario), strict=True)))
    (rejected, submitted), (lost, offered) = (rows[list(pair)].sum() for pair in (jobs, hours))
    if rejected > _MANY_JOBS * submitted or lost > _MUCH_WORK * offered:
        work = f", with {_share(rows, *hours)} of the GPU-hours" if offered else ""
        yield Remark(
            Concern.REJECTED,
            f"{_share(rows, *jobs)} of the jobs were rejected{work}, and the times leave them "
            f"out; they ask for {_lacking(scenario)}",
            (jobs[0], hours[0]),
        )


def _lacking(scenario: Scenario | None) -> str:
    if scenario and (scenario.requests.gpus[~scenario.accepted] <= scenario.gpus).any():
        return "more than the hosts of their types, their node counts or their users' caps allow"
    return "more GPUs than the pool has"


def _expected_work(scenario: Scenario) -> tuple[float, float]:
    """That is rejected, and that is submitted, in any one unit."""
    if scenario.log:
        gpus, durations = scenario.log.gpus.astype(float), scenario.log.duration
    else:
        gpus = np.array([client.gpus for client in scenario.clients], float)
        durations = np.array([c.duration * expected_jobs(c, scenario) for c in scenario.clients])
    work = gpus * durations
    return float(work[gpus > scenario.gpus].sum()), float(work.sum())


def _share(rows: pd.DataFrame, part: str, whole: str) -> str:
    """Never rounded to none or all."""
    share = rows[part].sum() / rows[whole].sum()
    if 0.99 < share < 1:
        return f"{min(share, 0.999):.1%}"
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"


def _shown(ticks: float) -> str:
    return show_time(ticks * TICK_NS)

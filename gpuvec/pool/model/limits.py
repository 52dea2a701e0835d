"""How much a pool's seed is expected to hold, and the refusal of one that is too large."""

import warnings
from collections import Counter
from math import sqrt
from typing import NamedTuple

import numpy as np

from gpuvec.inputs.errors import InputError, InputWarning
from gpuvec.pool.model.background import Bursts, table_size
from gpuvec.pool.model.job_log import MAX_JOBS
from gpuvec.pool.model.keys import MAX_GPUS
from gpuvec.pool.model.scenario import DAY_TICKS, LOAD_ONE, TICK_NS, Scenario

MAX_HOST_EVENTS = 20_000_000  # each of beacons and random failures, in one seed
MAX_FLOW_KINDS = 1000
MAX_PATTERN = 20_000_000
MAX_WIRE_YEARS, MAX_PETABYTES = 200, 4000  # within 64 bits
_YEAR_NS = 365 * DAY_TICKS * TICK_NS


class JobCount(NamedTuple):
    mean: float
    likely: int  # hardly any seed has more


def job_count(scenario: Scenario) -> JobCount:
    if log := scenario.log:
        jobs = len(log.jobs.submit)
        if log.resample is None:
            return JobCount(jobs, jobs)
        daily = np.bincount((log.jobs.submit - log.jobs.submit.min()) // DAY_TICKS)
        draws = log.resample.draws
        mean = draws * float(daily.mean())
        likely = mean + 5 * sqrt(draws) * float(daily.std()) + int(daily.max())
        return JobCount(mean, min(int(likely), draws * int(daily.max())))
    mean, most = 0.0, 0.0
    for client in scenario.clients:
        cap = np.inf if client.max_jobs is None else client.max_jobs
        mean += min(max(scenario.latest_end - client.start, 0) / client.interarrival, cap)
        most += cap
    return JobCount(mean, int(min(mean + 6 * sqrt(mean) + 4, most)))


def jobs_at_once(scenario: Scenario) -> float:
    """Roughly the most jobs that would run together if none had to wait."""
    if (log := scenario.log) is None:
        mean = sum(
            min(c.duration / c.interarrival, np.inf if c.max_jobs is None else c.max_jobs)
            for c in scenario.clients
        )
        return mean + 6 * sqrt(mean)
    submit, duration = log.jobs.submit, log.jobs.duration
    ended = np.searchsorted(np.sort(submit + duration), np.sort(submit))
    peak = float((np.arange(1, len(submit) + 1) - ended).max())
    if log.resample is None:
        return peak
    # Jobs that outlast a short log pile up over the drawn days.
    steady = float(duration.sum(dtype=float)) / (log.days * DAY_TICKS)
    return max(peak, steady) * max(log.resample.load / LOAD_ONE, 1)


def expected_end(scenario: Scenario) -> float:
    if scenario.time_limit is not None:
        return scenario.time_limit
    if (log := scenario.log) is None:
        clients, gpus = scenario.clients, max(scenario.gpus, 1)
        work = (
            sum((c.max_jobs or 0) * c.duration * c.gpus for c in clients if c.gpus <= gpus) / gpus
        )
        return max(
            work, *(c.start + (c.max_jobs or 0) * c.interarrival + c.duration for c in clients)
        )
    jobs, gpus = log.jobs, max(scenario.gpus, 1)
    work = float((jobs.gpus * (jobs.gpus <= gpus)) @ jobs.duration.astype(float)) / gpus
    if log.resample is None:
        return max(int((jobs.submit + jobs.duration).max()), work)
    each_day = max(DAY_TICKS * LOAD_ONE / log.resample.load, work / log.days)
    return scenario.resampled_from + log.resample.draws * each_day


def _beacons(scenario: Scenario) -> float:
    rate = sum(1 / host.beacon_interval for host in scenario.hosts if scenario.buses)
    return rate * expected_end(scenario)


def _failures(scenario: Scenario) -> float:
    rate = sum(1 / (host.mtbf + host.mttr) for host in scenario.hosts if host.mtbf)
    return rate * expected_end(scenario)


def event_count(scenario: Scenario) -> float:
    """Roughly."""
    return 8 * job_count(scenario).mean + _beacons(scenario) + 4 * _failures(scenario)


def _at_most(amount: float, limit: int, where: str, what: str, remedy: str) -> None:
    if amount > limit:
        raise InputError(f"{where}: {amount:,.0f} {what}, and the limit is {limit:,}; {remedy}")


def check_limits(scenario: Scenario, source: str) -> None:
    _at_most(scenario.gpus, MAX_GPUS, f"{source}: hosts", "GPUs", "use fewer")
    where, fewer = f"{source}: {'jobs' if scenario.log else 'clients'}", "shorten the run"
    what, remedy = "jobs are expected in a seed", f"{fewer}, and use more seeds"
    _at_most(job_count(scenario).mean, MAX_JOBS, where, what, remedy)
    for count, events, remedy in (
        (_beacons(scenario), "beacons", f'set "network": null, raise beacon_interval or {fewer}'),
        (_failures(scenario), "failures", f"raise mtbf or {fewer}"),
    ):
        what = f"{events} are expected in a seed"
        _at_most(count, MAX_HOST_EVENTS, f"{source}: hosts", what, remedy)
    _check_background(scenario, source)


def _check_background(scenario: Scenario, source: str) -> None:
    copies = Counter(scenario.flows)
    _at_most(len(copies), MAX_FLOW_KINDS, f"{source}: background", "kinds of flow", "use fewer")
    loads, wire_ns, size = dict.fromkeys(scenario.buses, 0.0), 0, 0
    bursts = Bursts.of(list(copies), scenario).bursts.tolist()
    for (flow, count), times in zip(copies.items(), bursts, strict=True):
        bus, packets = scenario.buses[flow.segment], count * flow.burst_size
        burst_ns = packets * bus.wire_ns(flow.packet_size)
        loads[bus] += burst_ns / flow.burst_interval_ns * (times > 1)
        wire_ns += max(times, 1) * burst_ns
        size += times * packets * flow.packet_size
    where, less = f"{source}: background", "send less, or set a lower time_limit"
    _at_most(wire_ns / _YEAR_NS, MAX_WIRE_YEARS, where, "years of wire time in a run", less)
    _at_most(size / 10**15, MAX_PETABYTES, where, "PB in a run", less)
    _at_most(
        table_size(scenario)[1],
        MAX_PATTERN,
        where,
        "packets in two repeats of the flows' joint pattern",
        "use burst intervals that are multiples of each other, or set a lower time_limit",
    )
    for bus, load in loads.items():
        if load > 1:
            warnings.warn(
                f"{where}: VLAN {bus.vlan} is offered {load:.0%} of its bandwidth while all its "
                "flows run, so frames there will wait longer and longer",
                InputWarning,
                stacklevel=6,
            )

"""How much a pool's seed is expected to hold, and the refusal of one that is too large."""

from collections import Counter
from math import sqrt
from typing import NamedTuple

import numpy as np

from gpuvec.inputs.errors import check_limit, warn
from gpuvec.pool.model.background import in_columns, table_size
from gpuvec.pool.model.keys import MAX_GPUS, MAX_JOBS
from gpuvec.pool.model.scenario import Client, Scenario
from gpuvec.pool.model.units import DAY_TICKS, LOAD_ONE, TICK_NS, WEEK_DAYS

MAX_HOST_EVENTS = 20_000_000  # each of beacons and random failures, in one seed
MAX_FLOW_KINDS = 1000
MAX_PATTERN = 20_000_000
MAX_WIRE_YEARS, MAX_PETABYTES = 200, 4000  # within 64 bits
_YEAR_NS = 365 * DAY_TICKS * TICK_NS


class JobCount(NamedTuple):
    mean: float
    likely: int  # hardly any seed has more


def expected_jobs(client: Client[int], scenario: Scenario) -> float:
    return min(max(scenario.latest_end - client.start, 0) / client.interarrival, client.max_jobs)


def job_count(scenario: Scenario) -> JobCount:
    if (log := scenario.log) is None:
        mean = sum(expected_jobs(client, scenario) for client in scenario.clients)
        most = sum(client.max_jobs for client in scenario.clients)
        return JobCount(mean, int(min(mean + 6 * sqrt(mean) + 4, most)))
    if log.resample is None:
        return JobCount(len(log), len(log))
    daily, draws = (
        np.bincount((log.submit[log.counted] - log.first) // DAY_TICKS),
        log.resample.draws,
    )
    carried, together = len(log) - int(daily.sum()), WEEK_DAYS if log.resample.by_week else 1
    mean = draws * float(daily.mean())
    likely = mean + 5 * sqrt(draws * together) * float(daily.std()) + int(daily.max())
    return JobCount(carried + mean, carried + min(int(likely), draws * int(daily.max())))


def jobs_at_once(scenario: Scenario) -> float:
    """Roughly the most jobs that would run together if none had to wait."""
    if (log := scenario.log) is None:
        mean = sum(min(c.duration / c.interarrival, c.max_jobs) for c in scenario.clients)
        return mean + 6 * sqrt(mean)
    ended = np.searchsorted(np.sort(log.submit + log.duration), np.sort(log.submit))
    peak = float((np.arange(1, len(log) + 1) - ended).max())
    if log.resample is None:
        return peak
    # Jobs that outlast a short log pile up over the drawn days.
    steady = float(log.duration.sum(dtype=float)) / (log.days * DAY_TICKS)
    return max(peak, steady) * max(log.resample.load / LOAD_ONE, 1)


def expected_end(scenario: Scenario) -> float:
    if scenario.time_limit is not None:
        return scenario.time_limit
    clients, gpus = scenario.clients, max(scenario.gpus, 1)
    if (log := scenario.log) is None:
        work = sum(c.max_jobs * c.duration * c.gpus for c in clients if c.gpus <= gpus) / gpus
        return max(work, *(c.start + c.max_jobs * c.interarrival + c.duration for c in clients))
    work = float((log.gpus * (log.gpus <= gpus)) @ log.duration.astype(float)) / gpus
    if log.resample is None:
        return max(int((log.submit + log.duration).max()), work)
    each_day = max(DAY_TICKS * LOAD_ONE / log.resample.load, work / log.days)
    return scenario.resampled_from + log.resample.draws * each_day


def host_events(scenario: Scenario) -> tuple[float, float]:
    """The beacons and the random failures that are expected in a seed."""
    beacons = sum(1 / host.beacon_interval for host in scenario.hosts if scenario.buses)
    failures = sum(1 / (host.mtbf + host.mttr) for host in scenario.hosts if host.mtbf)
    return beacons * (end := expected_end(scenario)), failures * end


def check_limits(scenario: Scenario) -> None:
    source, (beacons, failures) = scenario.document.source, host_events(scenario)
    check_limit(scenario.gpus, MAX_GPUS, f"{source}: hosts", "GPUs", "use fewer")
    where, fewer = f"{source}: {'jobs' if scenario.log else 'clients'}", "shorten the run"
    what, remedy = "jobs are expected in a seed", f"{fewer}, and use more seeds"
    check_limit(job_count(scenario).mean, MAX_JOBS, where, what, remedy)
    for count, events, remedy in (
        (beacons, "beacons", f'set "network": null, raise beacon_interval or {fewer}'),
        (failures, "failures", f"raise mtbf or {fewer}"),
    ):
        what = f"{events} are expected in a seed"
        check_limit(count, MAX_HOST_EVENTS, f"{source}: hosts", what, remedy)
    _check_background(scenario, source)


def _check_background(scenario: Scenario, source: str) -> None:
    copies = Counter(scenario.flows)
    check_limit(len(copies), MAX_FLOW_KINDS, f"{source}: background", "kinds of flow", "use fewer")
    loads, wire_ns, size = dict.fromkeys(scenario.buses, 0.0), 0, 0
    bursts = in_columns(copies, scenario).max_bursts.tolist()
    for (flow, count), times in zip(copies.items(), bursts, strict=True):
        bus, packets = scenario.buses[flow.segment], count * flow.burst_size
        burst_ns = packets * bus.wire_ns(flow.packet_size)
        loads[bus] += burst_ns / flow.burst_interval_ns * (times > 1)
        wire_ns += max(times, 1) * burst_ns
        size += times * packets * flow.packet_size
    where, less = f"{source}: background", "send less, or set a lower time_limit"
    check_limit(wire_ns / _YEAR_NS, MAX_WIRE_YEARS, where, "years of wire time in a run", less)
    check_limit(size / 10**15, MAX_PETABYTES, where, "PB in a run", less)
    check_limit(
        table_size(scenario)[1],
        MAX_PATTERN,
        where,
        "packets in two repeats of the flows' joint pattern",
        "use burst intervals that are multiples of each other, or set a lower time_limit",
    )
    for bus, load in loads.items():
        if load > 1:
            warn(
                f"{where}: VLAN {bus.vlan} is offered {load:.0%} of its bandwidth while all its "
                "flows run, so frames there will wait longer and longer"
            )

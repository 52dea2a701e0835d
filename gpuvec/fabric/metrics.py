"""Result rows from outcomes. docs/results.md defines each column."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuvec.core.digest import hexdigest
from gpuvec.fabric.clos import Ints
from gpuvec.fabric.columns import job_columns
from gpuvec.fabric.faults import slowest_speeds
from gpuvec.fabric.ideal import alone_ns
from gpuvec.fabric.outcome import Outcome
from gpuvec.fabric.scenario import Scenario
from gpuvec.fabric.schema import LINKS
from gpuvec.fabric.topology import FULL_SPEED, PS_PER_NS

Floats = NDArray[np.float64]
_NS_PER_US, _NAMED = 1000, 8
_BUS = "bus_bandwidth_gbytes_per_s"


class Metrics:
    """Its methods take seeds, and their outcomes with a leading axis of seeds."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        background = np.array([workload.background for workload in scenario.workloads])
        self._background = background[scenario.flows.workload]

    def rows(self, seeds: NDArray[np.uint32], outcome: Outcome) -> pd.DataFrame:
        return pd.DataFrame(self.columns(seeds, outcome))

    def columns(self, seeds: NDArray[np.uint32], outcome: Outcome) -> dict[str, Any]:
        scenario, network = self._scenario, self._scenario.network
        start, end = _or_nan(outcome.start_ns), _or_nan(outcome.end_ns)
        unfinished = np.isnan(end).sum(axis=1)
        null, foreground = np.full(len(seeds), np.nan), end[:, ~self._background]
        completion = foreground.max(axis=1) if foreground.size else null
        p50, p95, p99 = np.percentile(end - start, [50, 95, 99], axis=1) / _NS_PER_US
        slowdown = (end - start) / self._alone_ns
        jobs = [self._of_job(index, start, end) for index in range(len(scenario.workloads))]
        rates = [job[_BUS] for job in jobs if _BUS in job]

        duration_ns = self._duration_ns(outcome)
        utilization = outcome.busy_ps / (duration_ns[:, None] * PS_PER_NS)
        bytes_per_ps = network.bytes_per_ps
        queued = (outcome.backlog_sum_ns * (bytes_per_ps * PS_PER_NS)).sum(axis=1)
        switch_ports = network.clos.links - network.clos.hosts
        return {
            "scenario": [scenario.name] * len(seeds),
            "seed": seeds.astype(np.int64),
            "router": [scenario.routing.policy] * len(seeds),
            "status": np.where(unfinished > 0, "time_limit", "ok"),
            "completion_us": completion / _NS_PER_US,
            "fct_p50_us": p50,
            "fct_p95_us": p95,
            "fct_p99_us": p99,
            "slowdown_mean": slowdown.mean(axis=1),
            "slowdown_p99": np.percentile(slowdown, 99, axis=1),
            "bus_bandwidth_gbytes_per_s": np.minimum.reduce(rates) if rates else null,
            "delivered_bytes": outcome.delivered_bytes.sum(axis=1),
            "retried_bytes": outcome.retried_bytes.sum(axis=1),
            "drops": outcome.dropped.sum(axis=1),
            "ecn_marks": outcome.marks if scenario.transport.control == "ecn" else null,
            "route_changes": outcome.route_changes.sum(axis=1),
            "queue_mean_bytes": queued / (scenario.ticks(duration_ns) * switch_ports),
            "queue_max_bytes": _whole((outcome.backlog_peak_ps * bytes_per_ps).max(axis=1)),
            "utilization_mean": utilization.mean(axis=1),
            "utilization_max": utilization.max(axis=1),
            **self._by_tier(outcome.busy_ps, duration_ns),
            "chunk_hops": outcome.accepted.sum(axis=1),
            "unfinished_flows": unfinished,
            **self._energy(start, end),
            "events": outcome.events,
            **{
                name: job[what]
                for workload, job in zip(scenario.workloads, jobs, strict=True)
                for what, name in job_columns(workload).items()
            },
            "digest": [hexdigest(*halves) for halves in outcome.digest.tolist()],
        }

    def detail(self, seeds: NDArray[np.uint32], outcome: Outcome) -> pd.DataFrame:
        flows = self._scenario.flows
        start, end = _or_nan(outcome.start_ns), _or_nan(outcome.end_ns)
        columns: dict[str, Any] = {
            "seed": seeds.astype(np.int64)[:, None],
            "flow": np.arange(len(flows)),
            "src": flows.src,
            "dst": flows.dst,
            "bytes": flows.size,
            "start_us": start / _NS_PER_US,
            "end_us": end / _NS_PER_US,
            "fct_us": (end - start) / _NS_PER_US,
            "slowdown": (end - start) / self._alone_ns,
            "delivered_bytes": outcome.delivered_bytes,
            "retried_bytes": outcome.retried_bytes,
            "route_changes": outcome.route_changes,
            "workload": flows.workload,
            "background": self._background,
        }
        frame = pd.DataFrame({k: np.broadcast_to(v, end.shape).ravel() for k, v in columns.items()})
        return frame.assign(router=self._scenario.routing.policy)

    def links(self, seeds: NDArray[np.uint32], outcome: Outcome) -> pd.DataFrame:
        scenario, network = self._scenario, self._scenario.network
        names = np.array(network.clos.link_names())
        src, _, dst = np.char.partition(names, ">").T
        duration_ns, bytes_per_ps = self._duration_ns(outcome)[:, None], network.bytes_per_ps
        queued = outcome.backlog_sum_ns * (bytes_per_ps * PS_PER_NS) / scenario.ticks(duration_ns)
        buffered = np.where(network.buffers > 0, 1, np.nan)
        # Links count their time and not their bytes, so the bytes are known only at one speed.
        steady = np.where(slowest_speeds(scenario.faults, network.clos) < FULL_SPEED, np.nan, 1)
        columns: dict[str, Any] = {
            "seed": seeds.astype(np.int64)[:, None],
            "link": names,
            "tier": np.array(LINKS)[network.clos.link_tiers],
            "src": src,
            "dst": dst,
            "bandwidth_gbps": network.rates / 1e9,
            "chunks": outcome.accepted,
            "bytes": np.rint(outcome.busy_ps * bytes_per_ps) * steady,
            "utilization": outcome.busy_ps / (duration_ns * PS_PER_NS),
            "drops": outcome.dropped,
            "queue_mean_bytes": queued * buffered,
            "queue_max_bytes": np.rint(outcome.backlog_peak_ps * bytes_per_ps) * buffered,
        }
        size = outcome.busy_ps.shape
        frame = pd.DataFrame({k: np.broadcast_to(v, size).ravel() for k, v in columns.items()})
        whole = dict.fromkeys(["bytes", "queue_max_bytes"], "Int64")
        return frame.astype(whole).assign(router=scenario.routing.policy)

    def unfinished(self, seeds: NDArray[np.uint32], outcome: Outcome) -> str | None:
        """Names the flows that the first such seed left, those that had started first."""
        for place in np.flatnonzero((outcome.end_ns < 0).any(axis=1))[:1]:
            flows, left = self._scenario.flows, np.flatnonzero(outcome.end_ns[place] < 0)
            first = left[np.argsort(outcome.start_ns[place, left] < 0, kind="stable")][:_NAMED]
            names = ", ".join(f"flow {f} (host {flows.src[f]} to {flows.dst[f]})" for f in first)
            more = f" and {len(left) - _NAMED:,} more; --detail has all" * (len(left) > _NAMED)
            return f"Seed {seeds[place]} left {names}{more}"
        return None

    def _duration_ns(self, outcome: Outcome) -> Ints:
        scenario = self._scenario
        limit_ns = scenario.ticks(scenario.time_limit_ns) * scenario.network.tick_ns
        last_ns: Ints = outcome.end_ns.max(axis=1)
        return np.where((outcome.end_ns < 0).any(axis=1), limit_ns, last_ns)

    def _by_tier(self, busy_ps: Ints, duration_ns: Ints) -> dict[str, Floats]:
        tiers = self._scenario.network.clos.link_tiers
        groups = {name: tiers == tier for tier, name in enumerate(LINKS)} | {"used": busy_ps > 0}
        columns = {}
        for name, own in groups.items():
            count = own.sum(axis=-1)
            offered_ps = np.where(count > 0, count, np.nan) * (duration_ns * PS_PER_NS)
            columns[f"utilization_{name}"] = (busy_ps * own).sum(axis=1) / offered_ps
        return columns

    def _of_job(self, index: int, start: Floats, end: Floats) -> dict[str, Floats]:
        workload, flows = self._scenario.workloads[index], self._scenario.flows
        if not (workload.name or workload.bus_bytes):
            return {}
        own = slice(*np.searchsorted(flows.workload, [index, index + 1]))
        start, end = start[:, own], end[:, own]
        if not end.size:
            return {"completion_us": np.full(len(end), np.nan)}
        last = end.max(axis=1)
        columns = {"completion_us": last / _NS_PER_US}
        if workload.steps:
            all_steps_ns = last + workload.tail_ns - workload.start_ns
            columns["step_us"] = all_steps_ns / workload.steps / _NS_PER_US
        if workload.bus_bytes:
            took_ns = _time_in_use(start, end) if workload.steps else last - start.min(axis=1)
            columns[_BUS] = workload.bus_bytes / took_ns
        return columns

    def _energy(self, start: Floats, end: Floats) -> dict[str, Floats]:
        """A GPU waits from the start of its first workload to the end of its last."""
        scenario, flows = self._scenario, self._scenario.flows
        if scenario.draw is None:
            return {}
        size = len(start), scenario.network.clos.hosts
        first, last = np.full(size, np.inf), np.zeros(size)
        for index in np.unique(flows.workload[~self._background]):
            own = slice(*np.searchsorted(flows.workload, [index, index + 1]))
            hosts = np.union1d(flows.src[own], flows.dst[own])
            first[:, hosts] = np.minimum(first[:, hosts], start[:, own].min(axis=1)[:, None])
            last[:, hosts] = np.maximum(last[:, hosts], end[:, own].max(axis=1)[:, None])
        seconds = np.maximum(last - first, 0).sum(axis=1) / 1e9
        return {"waiting_joules": scenario.draw.idle_watts * seconds}

    @cached_property
    def _alone_ns(self) -> Floats:
        return alone_ns(self._scenario)


def _time_in_use(start: Floats, end: Floats) -> Floats:
    """In which any of the flows was under way, which leaves out a sequence's computations."""
    start, end = np.sort(start), np.sort(end)
    pauses = np.maximum(start[:, 1:] - end[:, :-1], 0)
    used: Floats = end[:, -1] - start[:, 0] - pauses.sum(axis=1)
    return used


def _or_nan(times: Ints) -> Floats:
    return np.where(times < 0, np.nan, times)


def _whole(values: Floats) -> Ints:
    return np.rint(values).astype(np.int64)

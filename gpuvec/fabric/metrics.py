"""Result rows from outcomes. docs/results.md defines each column."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuvec.core.digest import hexdigest
from gpuvec.fabric.clos import Ints
from gpuvec.fabric.outcome import Outcome
from gpuvec.fabric.scenario import Scenario
from gpuvec.fabric.topology import PS_PER_NS, byte_cost, wire_ps

Floats = NDArray[np.float64]
_NS_PER_US = 1000


class Metrics:
    """Its methods take seeds, and their outcomes with a leading axis of seeds."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        background = np.array([workload.background for workload in scenario.workloads])
        self._background = background[scenario.flows.workload]

    def rows(self, seeds: NDArray[np.uint32], outcome: Outcome) -> pd.DataFrame:
        scenario, network = self._scenario, self._scenario.network
        start, end = _or_nan(outcome.start_ns), _or_nan(outcome.end_ns)
        unfinished = np.isnan(end).sum(axis=1)
        foreground = end[:, ~self._background]
        completion = foreground.max(axis=1) if foreground.size else np.nan
        p50, p95, p99 = np.percentile(end - start, [50, 95, 99], axis=1) / _NS_PER_US
        slowdown = (end - start) / self._alone_ns

        limit_ns = scenario.ticks(scenario.time_limit_ns) * network.tick_ns
        duration_ns = np.where(unfinished > 0, limit_ns, outcome.end_ns.max(axis=1))
        utilization = outcome.busy_ps / (duration_ns[:, None] * PS_PER_NS)
        bytes_per_ps = network.bytes_per_ps
        queued = (outcome.backlog_sum_ns * (bytes_per_ps * PS_PER_NS)).sum(axis=1)
        switch_ports = network.clos.links - network.clos.hosts
        return pd.DataFrame(
            {
                "scenario": scenario.name,
                "seed": seeds.astype(np.int64),
                "router": scenario.routing.policy,
                "status": np.where(unfinished > 0, "time_limit", "ok"),
                "completion_us": completion / _NS_PER_US,
                "fct_p50_us": p50,
                "fct_p95_us": p95,
                "fct_p99_us": p99,
                "slowdown_mean": slowdown.mean(axis=1),
                "slowdown_p99": np.percentile(slowdown, 99, axis=1),
                "bus_bandwidth_gbytes_per_s": self._bus_bandwidth(start, end),
                "delivered_bytes": outcome.delivered_bytes.sum(axis=1),
                "retried_bytes": outcome.retried_bytes.sum(axis=1),
                "drops": outcome.dropped.sum(axis=1),
                "route_changes": outcome.route_changes.sum(axis=1),
                "queue_mean_bytes": queued / (scenario.ticks(duration_ns) * switch_ports),
                "queue_max_bytes": _whole((outcome.backlog_peak_ps * bytes_per_ps).max(axis=1)),
                "utilization_mean": utilization.mean(axis=1),
                "utilization_max": utilization.max(axis=1),
                "chunk_hops": outcome.accepted.sum(axis=1),
                "unfinished_flows": unfinished,
                **self._energy(start, end),
                "events": outcome.events,
                "digest": [hexdigest(*halves) for halves in outcome.digest.tolist()],
            }
        )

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

    def _bus_bandwidth(self, start: Floats, end: Floats) -> Floats | float:
        """For both collectives, nccl-tests' formula comes to a rank's bytes sent over the time."""
        flows, rates = self._scenario.flows, []
        for index, workload in enumerate(self._scenario.workloads):
            if workload.ranks:
                own = slice(*np.searchsorted(flows.workload, [index, index + 1]))
                took_ns = end[:, own].max(axis=1) - start[:, own].min(axis=1)
                rates.append(flows.size[own].sum(dtype=np.float64) / workload.ranks / took_ns)
        return np.minimum.reduce(rates) if rates else np.nan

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
        """[flow] Its time on an empty network, by the fastest spine and with no window."""
        scenario = self._scenario
        flows, network, transport = scenario.flows, scenario.network, scenario.transport
        edge, core = byte_cost(network.host_rate), byte_cost(max(network.spine_rates))
        chunks, short = np.divmod(flows.size, transport.chunk)

        def last_departure_ps(costs: list[int]) -> Floats:
            first = slowest = 0.0
            last = np.zeros(len(flows))
            for cost in costs:
                full = float(wire_ps(transport.chunk + transport.header, cost))
                first, slowest = first + full, max(slowest, full)
                full_chunks_gone = np.where(chunks > 0, first + (chunks - 1) * slowest, 0)
                rest = np.where(short > 0, wire_ps(short + transport.header, cost), 0)
                last = np.maximum(last, full_chunks_gone) + rest
            return last

        sending = np.where(
            network.clos.share_a_leaf(flows.src, flows.dst),
            last_departure_ps([edge, edge]),
            last_departure_ps([edge, core, core, edge]),
        )
        return sending / PS_PER_NS + 2 * network.path_delay_ns(flows.src, flows.dst)


def _or_nan(times: Ints) -> Floats:
    return np.where(times < 0, np.nan, times)


def _whole(values: Floats) -> Ints:
    return np.rint(values).astype(np.int64)

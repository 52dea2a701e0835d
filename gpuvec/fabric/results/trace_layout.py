"""A fabric as plain nodes and links, and its trace as a timeline. Neither needs JAX."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpuvec.fabric.model.faults import ALL_LOST, NEVER, Fault
from gpuvec.fabric.model.network import EMPTY, FULL_SPEED, Ints
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.training import KINDS
from gpuvec.fabric.results.stages import stages
from gpuvec.results import recording
from gpuvec.results.recording import Json, Series, Size, Span, records
from gpuvec.runtime.deferred import pd

OF_QUEUES = ("trims", "pauses", "paused_us")  # in frames, and null unless the queues have them
_COUNTERS = ("queue_max_bytes", "utilization", "drops", "fault_drops", *OF_QUEUES)
_OF_FLOWS = [
    "flow",
    "src",
    "dst",
    "bytes",
    "start_us",
    "end_us",
    "retried_bytes",
    "workload",
    "task",
]
_OF_COMPUTATIONS = {"flow": "task", "src": "host"} | {
    x: x for x in ("start_us", "end_us", "workload")
}
_MOST_OCCURRENCES = 10_000  # of one fault


def topology(scenario: Scenario) -> Json:
    network, graph = scenario.network, scenario.network.graph
    names, speeds = graph.node_names(), network.bytes_per_ps.tolist()
    nodes = [
        {"id": name, "kind": "empty" if number == EMPTY else graph.names[tier], "tier": tier}
        for name, tier, number in zip(names, graph.node_tiers.tolist(), graph.numbers, strict=True)
    ]
    servers = network.servers
    for host, node in enumerate(nodes[: graph.hosts]):
        if host > network.hosts[-1]:
            node["kind"] = "empty"
        elif servers.rate:
            node["server"], place = divmod(host, servers.size)
            node["rail"] = place if servers.rails else None
    buffers = network.buffers
    if scenario.queue == "pfc":
        buffers = np.where(buffers > 0, scenario.spec.topology.shared_buffer, 0)
    links = [
        {
            "id": link,
            "src": names[graph.links.src[link]],
            "dst": names[graph.links.dst[link]],
            "bandwidth_gbps": float(f"{8000 * speeds[link]:.5g}"),
            "delay_us": int(network.delay_ns[link]) / 1000,
            "buffer_bytes": int(buffers[link]) * scenario.packets or None,
        }
        for link in range(graph.link_count)
    ]
    return {"nodes": nodes, "links": links, "queue": scenario.queue if scenario.packets else None}


def task_tables(
    scenario: Scenario, detail: pd.DataFrame, end_ns: Ints
) -> tuple[dict[str, list[Json]], dict[str, Size]]:
    """Those of flows and of any computations and stages, and their sizes.

    The tasks that took longest are kept, since others wait for them.
    """
    computes = detail["bytes"] == 0
    parts = {"flows": detail[~computes].filter(_OF_FLOWS).assign(path=None)}
    if computes.any():
        parts["computations"] = detail[computes][list(_OF_COMPUTATIONS)].rename(
            columns=_OF_COMPUTATIONS
        )
    tables = {}
    for name, rows in parts.items():
        took = rows["end_us"].fillna(np.inf) - rows["start_us"]
        kept = np.sort(np.argsort(-took.to_numpy(), kind="stable")[: recording.MOST_ROWS])
        tables[name] = records(rows.iloc[kept])
    sizes = {name: Size(len(tables[name]), len(rows)) for name, rows in parts.items()}
    timeline, unmerged = stages(scenario, end_ns)
    if timeline:
        tables["stages"], sizes["stages"] = timeline, Size(len(timeline), unmerged)
    return tables, sizes


def link_faults(scenario: Scenario, seed: int, end: int = NEVER) -> list[Json]:
    """Which links a seed's faults hold, and when. A fault recurs only up to the boundary `end`."""
    graph, tick_ns = scenario.network.graph, scenario.network.tick_ns

    def boundary_us(ns: int) -> float | None:
        return None if ns >= NEVER else scenario.ticks(ns) * tick_ns / 1000

    rows = []
    for own in scenario.faults_of(seed):
        links = sorted(own.links(graph).tolist())
        room = np.clip(recording.MOST_CELLS // (len(links) or 1), 1, _MOST_OCCURRENCES)
        spans = np.transpose(own.spans_ns())[: min(occurrences(scenario, own, end), room)]
        rows += [
            {
                "links": links,
                "start_us": boundary_us(at_ns),
                "end_us": boundary_us(until_ns),
                "loss": own.loss / ALL_LOST,
                "speed": own.speed / FULL_SPEED,
                "paused": own.paused,
            }
            for at_ns, until_ns in spans.tolist()
        ]
    return rows


def occurrences(scenario: Scenario, fault: Fault, end: int) -> int:
    """How often a fault begins before the boundary `end`. Its first time always counts."""
    return max(int(np.sum(scenario.ticks(fault.spans_ns()[0]) < end)), 1)


def deadlock(scenario: Scenario, stalled: Ints, paused_since: Ints) -> list[Json]:
    """A row for each link that a deadlock holds. `paused_since` has boundaries, by link."""
    graph, names = scenario.network.graph, scenario.network.graph.node_names()
    return [
        {
            "link": link,
            "src": names[graph.links.src[link]],
            "dst": names[graph.links.dst[link]],
            "since_us": int(paused_since[link]) * scenario.network.tick_ns / 1000,
        }
        for link in np.flatnonzero(stalled * scenario.can_deadlock).tolist()
    ]


def timeline(trace: Json) -> Iterator[Span | Series]:
    frames, links = trace["frames"], trace["topology"]["links"]
    end_us = frames[-1]["end_us"]

    def via(path: list[int]) -> str:
        return " ".join(links[link]["dst"] for link in path[:-1])

    for row in trace.get("stages", ()):
        number = "" if row["micro_batch"] is None else f" {row['micro_batch']}"
        name = f"exposed {row['kind']}" if row["kind"] in KINDS else row["kind"] + number
        yield Span(f"{row['job']}, stage {row['stage']}", name, row["start_us"], row["end_us"], row)
    for flow in trace["flows"]:
        if flow["start_us"] is not None:
            finished, task = flow["end_us"] is not None, flow.get("task", "flow")
            name = f"{task} to host{flow['dst']}"
            yield Span(
                f"host{flow['src']}",
                name if finished else f"{name} (unfinished)",
                flow["start_us"],
                flow["end_us"] if finished else end_us,
                flow | {"path": flow["path"] and via(flow["path"])},
            )
    for own in trace.get("computations", ()):
        if own["start_us"] is not None:
            yield Span(
                f"host{own['host']}", "computation", own["start_us"], own["end_us"] or end_us, own
            )
    for change in trace["route_changes"]:
        paths = {key: via(change[key]) for key in ("old_path", "new_path")}
        yield Span(f"host{change['src']}", "route change", change["time_us"], None, change | paths)
    yield from _pauses(trace, end_us)
    for link in links:
        for name in (name for name in _COUNTERS if frames[0].get(name) is not None):
            points = [(frame["start_us"], frame[name][link["id"]]) for frame in frames]
            yield Series(link["src"], f"to {link['dst']}: {name}", [*points, (end_us, 0)])


def _pauses(trace: Json, end_us: float) -> Iterator[Span]:
    """Those of faults and of a deadlock, on the nodes that their links leave."""
    for fault in trace.get("faults", ()):
        if fault.get("paused") and fault["start_us"] < end_us:
            times = fault["start_us"], min(fault["end_us"] or end_us, end_us)
            for link in (trace["topology"]["links"][each] for each in fault["links"]):
                name = f"to {link['dst']}: paused by a fault"
                yield Span(link["src"], name, *times, {"link": link["id"]})
    for row in trace.get("deadlock", ()):
        yield Span(row["src"], f"to {row['dst']}: deadlock", row["since_us"], end_us, row)

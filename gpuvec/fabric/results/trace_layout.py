"""A fabric as plain nodes and links, and its trace as a timeline. Neither needs JAX."""

from collections.abc import Iterator

from gpuvec.fabric.model.faults import ALL_LOST
from gpuvec.fabric.model.network import FULL_SPEED
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.results.recording import Json, Series, Span

_COUNTERS = ("queue_max_bytes", "utilization", "drops")


def topology(scenario: Scenario) -> Json:
    network, graph = scenario.network, scenario.network.graph
    names, speeds = graph.node_names(), network.bytes_per_ps.tolist()
    nodes = [
        {"id": name, "kind": graph.names[tier], "tier": tier}
        for name, tier in zip(names, graph.node_tiers.tolist(), strict=True)
    ]
    links = [
        {
            "id": link,
            "src": names[graph.links.src[link]],
            "dst": names[graph.links.dst[link]],
            "bandwidth_gbps": float(f"{8000 * speeds[link]:.5g}"),
            "delay_us": int(network.delay_ns[link]) / 1000,
            "buffer_bytes": int(network.buffers[link]) or None,
        }
        for link in range(graph.link_count)
    ]
    return {"nodes": nodes, "links": links}


def link_faults(scenario: Scenario, seed: int) -> list[Json]:
    """Which links a seed's faults hold, and when."""
    graph, tick_ns = scenario.network.graph, scenario.network.tick_ns

    def boundary_us(ns: int | None) -> float | None:
        return None if ns is None else scenario.ticks(ns) * tick_ns / 1000

    return [
        {
            "links": sorted(own.links(graph).tolist()),
            "start_us": boundary_us(own.at_ns),
            "end_us": boundary_us(own.until_ns),
            "loss": own.loss / ALL_LOST,
            "speed": own.speed / FULL_SPEED,
        }
        for own in scenario.faults_of(seed)
    ]


def timeline(trace: Json) -> Iterator[Span | Series]:
    frames, links = trace["frames"], trace["topology"]["links"]
    end_us = frames[-1]["end_us"]

    def via(path: list[int]) -> str:
        return " ".join(links[link]["dst"] for link in path[:-1])

    for flow in trace["flows"]:
        if flow["start_us"] is not None:
            finished, name = flow["end_us"] is not None, f"flow to host{flow['dst']}"
            yield Span(
                f"host{flow['src']}",
                name if finished else f"{name} (unfinished)",
                flow["start_us"],
                flow["end_us"] if finished else end_us,
                flow | {"path": flow["path"] and via(flow["path"])},
            )
    for change in trace["route_changes"]:
        paths = {key: via(change[key]) for key in ("old_path", "new_path")}
        yield Span(f"host{change['src']}", "route change", change["time_us"], None, change | paths)
    for link in links:
        for name in _COUNTERS:
            points = [(frame["start_us"], frame[name][link["id"]]) for frame in frames]
            yield Series(link["src"], f"to {link['dst']}: {name}", [*points, (end_us, 0)])

"""A fabric as plain nodes and links, and its trace as a timeline. Neither needs JAX."""

from collections.abc import Iterator

from gpuvec.results.recording import Json, Series, Span
from gpuvec.fabric.model.faults import ALL_LOST
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.topology import FULL_SPEED

_COUNTERS = ("queue_max_bytes", "utilization", "drops")


def topology(scenario: Scenario) -> Json:
    network, clos = scenario.network, scenario.network.clos
    nodes = [
        {"id": f"{kind}{number}", "kind": kind, "tier": tier}
        for tier, (kind, count) in enumerate(clos.nodes.items())
        for number in range(count)
    ]
    speeds, links = network.bytes_per_ps.tolist(), []
    for link, (name, speed) in enumerate(zip(clos.link_names(), speeds, strict=True)):
        src, dst = name.split(">")
        links.append(
            {
                "id": link,
                "src": src,
                "dst": dst,
                "bandwidth_gbps": float(f"{8000 * speed:.5g}"),
                "delay_us": int(network.delay_ns[link]) / 1000,
                "buffer_bytes": int(network.buffers[link]) or None,
            }
        )
    return {"nodes": nodes, "links": links}


def link_faults(scenario: Scenario, seed: int) -> list[Json]:
    """Which links a seed's faults hold, and when."""
    cables, tick_ns = scenario.network.clos.cables, scenario.network.tick_ns

    def boundary_us(ns: int | None) -> float | None:
        return None if ns is None else scenario.ticks(ns) * tick_ns / 1000

    faults = (fault.for_seed(seed, number) for number, fault in enumerate(scenario.faults))
    return [
        {
            "links": sorted([*cables.up[own.cables].tolist(), *cables.down[own.cables].tolist()]),
            "start_us": boundary_us(own.at_ns),
            "end_us": boundary_us(own.until_ns),
            "loss": own.loss / ALL_LOST,
            "speed": own.speed / FULL_SPEED,
        }
        for own in faults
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

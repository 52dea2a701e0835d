"""A pool as plain nodes and links, and its trace as a timeline. Neither needs JAX."""

from collections.abc import Iterator
from typing import Any

from gpuvec.pool.model.scenario import SECOND, Scenario
from gpuvec.results.recording import Json, Series, Span


def topology(scenario: Scenario) -> Json:
    buses = [f"vlan{bus.vlan}" for bus in scenario.buses]
    nodes: list[Json] = []
    cables: list[tuple[str, str]] = []

    def attach(name: str, kind: str, segment: int, **more: Any) -> None:
        nodes.append({"id": name, "kind": kind, "tier": 0, **more})
        if buses:
            cables.append((name, buses[segment]))

    for number, host in enumerate(scenario.hosts):
        attach(f"host{number}", "host", host.segment, gpus=host.gpus)
    for number, segment in enumerate(scenario.client_segments):
        attach(f"client{number}", "client", segment)
    attach("scheduler", "scheduler", scenario.scheduler_segment)
    for name, bus in zip(buses, scenario.buses, strict=True):
        speed = {"bandwidth_gbps": bus.rate / 1e9, "delay_us": bus.delay_ns / 1000}
        nodes.append({"id": name, "kind": "bus", "tier": 1, **speed})
    if len(buses) > 1:
        nodes.append({"id": "router", "kind": "router", "tier": 2})
        cables += [(bus, "router") for bus in buses]
    ends = [pair for cable in cables for pair in (cable, cable[::-1])]
    links = [{"id": link, "src": src, "dst": dst} for link, (src, dst) in enumerate(ends)]
    return {"nodes": nodes, "links": links}


def timeline(trace: Json) -> Iterator[Span | Series]:
    frames = trace["frames"]
    end_s = frames[-1]["end_s"]

    def span(group: str, name: str, start_s: float, until_s: float | None, row: Json) -> Span:
        until_s = end_s if until_s is None else until_s
        return Span(group, name, round(start_s * SECOND), round(until_s * SECOND), row)

    def series(group: str, name: str, index: int | None = None) -> Series:
        values = [frame[name] if index is None else frame[name][index] for frame in frames]
        times = [round(frame["start_s"] * SECOND) for frame in frames]
        return Series(group, name, [*zip(times, values, strict=True), (round(end_s * SECOND), 0)])

    for name in ("queue_length_mean", "queue_length_max", "hosts_down"):
        yield series("scheduler", name)
    for kind, name in (("bus", "bus_load"), ("host", "gpus_in_use")):
        nodes = [node for node in trace["topology"]["nodes"] if node["kind"] == kind]
        yield from (series(node["id"], name, index) for index, node in enumerate(nodes))
    jobs, first_start = {job["job"]: job for job in trace["jobs"]}, dict[int, float]()
    for run in trace["runs"]:
        first_start.setdefault(run["job"], run["start_s"])
        name = f"job {run['job']}" + f" ({run['outcome']})" * (run["outcome"] != "ended")
        yield span(f"host{run['host']}", name, run["start_s"], run["end_s"], jobs[run["job"]] | run)
    for outage in trace["outages"]:
        yield span(f"host{outage['host']}", "down", outage["start_s"], outage["end_s"], {})
    for number, job in jobs.items():
        if job["status"] == "rejected":
            submit_us = round(job["submit_s"] * SECOND)
            yield Span("waiting jobs", f"job {number} rejected", submit_us, None, job)
        elif (start_s := first_start.get(number)) != job["submit_s"]:
            yield span("waiting jobs", f"job {number}", job["submit_s"], start_s, job)

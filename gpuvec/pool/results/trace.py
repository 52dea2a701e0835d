"""One seed's trace: the pool's nodes and links, its frames and spans, and those as a timeline."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvec.pool.model.background import bus_totals
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.model.units import SECOND, TICK_NS, Ints
from gpuvec.pool.results import metrics
from gpuvec.pool.results.outcome import (
    FRAME_BYTES,
    GPU_STEPS,
    QUEUE_STEPS,
    Kind,
    Outcome,
    wire_times,
)
from gpuvec.pool.results.trace_tables import JobTables
from gpuvec.results.recording import Frames, Json, Recording, Series, Span, Watch, records
from gpuvec.runtime.simulator import Seeds

_STEPS = {"queue": QUEUE_STEPS, "gpus": GPU_STEPS, "down": {Kind.DOWN: 1, Kind.UP: -1}}


class _Levels:
    """A level is kept as the sums of its changes and of change x time, which merge by adding."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self._queued, buses = scenario, 0, scenario.buses
        sizes = {"queue": 1, "gpus": len(scenario.hosts), "down": 1}
        sums = sizes | {f"{name}_moment": size for name, size in sizes.items()}
        self._frames = Frames(
            sums | {"wire_ns": len(buses)}, {"queue": 1}, scenario.time_limit or 1
        )
        self._wire_ns = wire_times(scenario)
        self.longest_queue = 0, 0  # from the end of the warm-up on, and when it was first so long

    def add(self, events: Ints) -> None:
        """[event, field of Event] All those of some ticks, in order."""
        time, kind, _, place, value = events.T
        frames, sums = self._frames, self._frames.sums
        frames.reach(int(time.max(initial=0)))
        at, sent = frames.index(time), np.isin(kind, list(FRAME_BYTES))
        np.add.at(sums["wire_ns"], (at[sent], place[sent]), self._wire_ns[place[sent], kind[sent]])
        for name, steps in _STEPS.items():
            step = np.array([steps.get(each, 0) for each in Kind])[kind]
            own, by_host = step != 0, name == "gpus"
            cells = at[own], place[own] if by_host else 0
            change = (step * value / self._scenario.unit if by_host else step)[own].astype(float)
            np.add.at(sums[name], cells, change)
            np.add.at(sums[f"{name}_moment"], cells, change * time[own])
            if name == "queue" and len(events):
                length, ends_tick = self._queued + step.cumsum(), np.diff(time, append=-1) != 0
                np.maximum.at(frames.peaks[name], (at[ends_tick], 0), length[ends_tick])
                self._note_longest(time[ends_tick], length[ends_tick])
                self._queued = int(length[-1])

    def _note_longest(self, ticks: Ints, lengths: Ints) -> None:
        warmup = self._scenario.warmup
        if (counted := int(np.searchsorted(ticks, warmup, "right"))) > 0:
            self.longest_queue = int(lengths[counted - 1]), warmup
        if lengths[counted:].max(initial=0) > self.longest_queue[0]:
            at = counted + lengths[counted:].argmax()
            self.longest_queue = int(lengths[at]), int(ticks[at])

    def frames(self, now: int, ended: bool) -> list[Json]:
        """Once all the events before `now` have been added."""
        self._frames.reach(now)
        edges, sums = self._frames.edges(now, ended), self._frames.sums
        count, ticks = len(edges) - 1, np.maximum(np.diff(edges), 1)[:, None]

        def at_edges(name: str) -> Any:
            return np.pad(sums[name][:count].cumsum(axis=0), [(1, 0), (0, 0)])

        def mean(name: str) -> Any:
            area = np.diff(at_edges(name) * edges[:, None], axis=0) - sums[f"{name}_moment"][:count]
            return np.round(np.abs(area) / ticks, 4)

        longest = np.maximum(self._frames.peaks["queue"][:count], at_edges("queue")[:-1])
        # The first frame has the background packets of tick 0 too.
        sent = bus_totals(self._scenario, edges[1:]).wire_ns
        wire_ns = sums["wire_ns"][:count] + np.diff(sent, axis=0, prepend=0)
        columns = {
            "start_s": edges[:-1] / SECOND,
            "end_s": edges[1:] / SECOND,
            "queue_length_mean": mean("queue")[:, 0],
            "queue_length_max": longest[:, 0].astype(np.int64),
            "gpus_in_use": mean("gpus"),
            "hosts_down": mean("down")[:, 0],
            "bus_load": np.round(wire_ns / (ticks * TICK_NS), 8),
        }
        return [
            {name: column[i].tolist() for name, column in columns.items()} for i in range(count)
        ]


class Tracer:
    """Folds a seed's events into its trace as they come, since beacons alone can be millions."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self._levels = scenario, _Levels(scenario)
        self._tables = JobTables(scenario)
        self._held: list[Ints] = []
        self._now = 0

    def add(self, events: Ints, now: int) -> None:
        """A level is read at the end of its tick, so the events of tick `now` are held back."""
        self._held.append(events)
        if now > self._now:
            ordered = in_order(np.concatenate(self._held))
            past, rest = np.split(ordered, [np.searchsorted(ordered[:, 0], now)])
            self._levels.add(past)
            self._tables.add(past)
            self._held, self._now = [rest], now

    def frames_so_far(self) -> list[Json]:
        return self._levels.frames(self._now, ended=False)

    def close(self, seeds: Seeds, outcome: Outcome, watch: Watch = lambda *_: None) -> Recording:
        """Explaining many jobs' waits takes a while, in which `watch` can end the recording."""
        end, frames = int(outcome.end[0]), self.frames_so_far()
        self.add(self._held.pop(), end + 1)
        tables, sizes = self._tables.close(seeds, outcome, lambda: watch(1, lambda: frames))
        length, tick = self._levels.longest_queue
        longest = {"length": length, "time_s": tick / SECOND}
        tables["longest_queue"] = [longest] if length and tick <= end else []
        row = records(metrics.rows(self._scenario, seeds, outcome))[0]
        return Recording(row, self._levels.frames(end, ended=True), tables, sizes)


def in_order(events: Ints) -> Ints:
    """These rows, sorted by their first column, then by their second, and so on."""
    return events[np.lexsort(events.T[::-1])]


def topology(scenario: Scenario) -> Json:
    buses = [f"vlan{bus.vlan}" for bus in scenario.buses]
    nodes: list[Json] = []
    cables: list[tuple[str, str]] = []

    def attach(name: str, kind: str, segment: int, **more: Any) -> None:
        nodes.append({"id": name, "kind": kind, "tier": 0, **more})
        if buses:
            cables.append((name, buses[segment]))

    for number, host in enumerate(scenario.hosts):
        typed = {"type": scenario.types[host.type]} if scenario.types[host.type] else {}
        attach(f"host{number}", "host", host.segment, gpus=host.gpus, **typed)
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
    return {"nodes": nodes, "links": links, "warmup_s": scenario.warmup / SECOND}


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

    if warmup_s := trace["topology"].get("warmup_s"):
        yield span("scheduler", "warm-up", 0, min(warmup_s, end_s), {})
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

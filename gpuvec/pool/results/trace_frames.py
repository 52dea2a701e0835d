"""A pool's events folded into frames as they come, since beacons alone can be millions."""

from typing import Any

import numpy as np

from gpuvec.pool.model.background import Flows
from gpuvec.pool.model.scenario import SECOND, TICK_NS, Scenario
from gpuvec.pool.results.outcome import FRAME_BYTES, GPU_STEPS, QUEUE_STEPS, Ints, Kind
from gpuvec.results.recording import Json
from gpuvec.results.thinning import Frames

_STEPS = {"queue": QUEUE_STEPS, "gpus": GPU_STEPS, "down": {Kind.DOWN: 1, Kind.UP: -1}}


class Levels:
    """A level is kept as the sums of its changes and of change x time, which merge by adding."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self._queued, buses = scenario, 0, scenario.buses
        sizes = {"queue": 1, "gpus": len(scenario.hosts), "down": 1}
        sums = sizes | {f"{name}_moment": size for name, size in sizes.items()}
        self._frames = Frames(
            sums | {"wire_ns": len(buses)}, {"queue": 1}, scenario.time_limit or 1
        )
        self._wire_ns = np.zeros((len(buses), len(Kind)))
        for segment, bus in enumerate(buses):
            self._wire_ns[segment, list(FRAME_BYTES)] = list(map(bus.wire_ns, FRAME_BYTES.values()))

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
            change = (step * value if by_host else step)[own].astype(float)
            np.add.at(sums[name], cells, change)
            np.add.at(sums[f"{name}_moment"], cells, change * time[own])
            if name == "queue" and len(events):
                length, ends_tick = self._queued + step.cumsum(), np.diff(time, append=-1) != 0
                np.maximum.at(frames.peaks[name], (at[ends_tick], 0), length[ends_tick])
                self._queued = int(length[-1])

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
        wire_ns = sums["wire_ns"][:count] + self._background_ns(edges)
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

    def _background_ns(self, edges: Ints) -> Any:
        """[frame, segment] The first frame has the packets of tick 0 too."""
        scenario = self._scenario
        sent = Flows.of(scenario.flows, scenario).packets_by(edges[1:] * TICK_NS)
        wire_ns = np.zeros((len(scenario.flows), len(scenario.buses)))
        for row, flow in enumerate(scenario.flows):
            wire_ns[row, flow.segment] = scenario.buses[flow.segment].wire_ns(flow.packet_size)
        return np.diff(sent, axis=0, prepend=0) @ wire_ns

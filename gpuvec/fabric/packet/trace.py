"""Records one seed of a fabric: frames of its links, its route changes and its flows."""

from functools import partial
from itertools import count
from typing import Any

import jax
import numpy as np
import pandas as pd

from gpuvec.fabric.model.faults import ALL_LOST
from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.topology import PS_PER_NS
from gpuvec.fabric.packet.engine import finish
from gpuvec.fabric.packet.engine.driver import Driver
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.trace_probe import Move, Stretch, probe
from gpuvec.fabric.policies.base import SCORE_UNIT
from gpuvec.fabric.results.trace_layout import link_faults
from gpuvec.results import thinning
from gpuvec.results.recording import Json, Recording, Watch, records
from gpuvec.runtime.batch import Readout
from gpuvec.runtime.runner import Batch, covering
from gpuvec.runtime.simulator import Results, Wanted

_SUMS = ("backlog_ns", "busy_ps", "drops")  # in the order of `Stretch.links`
_FLOW_COLUMNS = ["flow", "src", "dst", "bytes", "start_us", "end_us", "retried_bytes", "workload"]


def record(scenario: Scenario, seed: int, watch: Watch) -> Recording:
    """In one pass, and not after a plain run, so that it compiles once and can be watched."""
    scenario = scenario.for_seed(seed)
    driver = Driver(scenario)
    shape = driver.fit(None)
    wish: Shape | None
    while True:
        shape, tape = driver.on_device(shape, jax.local_devices()[0]), _Tape(scenario, seed)
        if isinstance(readout := _run(driver, shape, tape, watch), int):
            wish = driver.enlarged(shape, readout)
        else:
            outcome, wish = driver.collect(shape, readout)
            if wish is None:
                batch = Batch(readout.seeds, outcome, shape, readout.summary)
                return tape.close(driver.results(batch, Wanted(detail=True)))
        if (larger := covering([shape, driver.fit(wish)])) == shape:
            raise RuntimeError(f"{shape} overflowed, which is a fault in gpuvec")
        shape = larger


def _run(driver: Driver, shape: Shape, tape: "_Tape", watch: Watch) -> Readout | int:
    """A batch of one seed, or the bits of its `Trouble`."""
    programs, flows = probe(shape), len(driver.scenario.flows)
    with jax.enable_x64(True):
        params = jax.device_put(driver.params(shape))
        probed = programs.start(params, np.uint32(tape.seed))
    for pauses in count(1):
        with jax.enable_x64(True):
            probed, stretch = programs.advance(params, probed, np.int64(tape.end_of_frame()))
            stretch = Stretch(*map(np.asarray, stretch))
            _, finished, ended = stretch.status.tolist()
            # An overflow can stall a run, but the check reads the whole calendar.
            checks = ended or pauses.bit_count() == 1
            if checks and (trouble := int(programs.trouble(params, probed.state))):
                return trouble
        tape.add(stretch)
        if ended:
            break
        watch(finished / flows, partial(tape.frames, ended=False))
    state, tape.first_routes = probed.state, np.asarray(probed.first_routes).tolist()
    with jax.enable_x64(True):
        seed = np.uint32(tape.seed), finish.totals(state), programs.summarize(params, state)
        return Readout(*jax.tree.map(lambda x: np.array(x)[None], seed))


class _Tape:
    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.scenario, self.seed, self._tick = scenario, seed, 0
        links = scenario.network.graph.link_count
        sums = dict.fromkeys(_SUMS, links) | {"moves": 1}
        self._frames, self._moves = thinning.Frames(sums, {"peak_ps": links}), thinning.Sample()
        self.first_routes: list[int] = []  # by flow, if a flow has one route at a time

    def end_of_frame(self) -> int:
        """Of the one that the next tick belongs to."""
        self._frames.reach(self._tick + 1)
        return (self._tick // self._frames.width + 1) * self._frames.width

    def add(self, stretch: Stretch) -> None:
        frames, at = self._frames, self._tick // self._frames.width
        peak, *sums = stretch.links
        frames.peaks["peak_ps"][at] = np.maximum(frames.peaks["peak_ps"][at], peak)
        for name, amounts in zip(_SUMS, sums, strict=True):
            frames.sums[name][at] += amounts
        ticks, lanes = np.nonzero(stretch.moves[:, 0] >= 0)
        frames.sums["moves"][at] += len(ticks)
        moves = map(Move._make, stretch.moves[ticks, :, lanes].tolist())
        for tick, move in sorted(zip((self._tick + ticks).tolist(), moves, strict=True)):
            self._moves.add((tick, move))
        self._tick = int(stretch.status[0])
        frames.reach(self._tick)  # idle ticks may have been skipped

    def frames(self, ended: bool) -> list[Json]:
        network, edges = self.scenario.network, self._frames.edges(self._tick, ended)
        ticks, times = np.diff(edges)[:, None], (edges * network.tick_ns / 1000).tolist()
        tables = self._frames.sums | self._frames.peaks
        own = {name: table[: len(ticks)] for name, table in tables.items()}
        queue_per_ps = network.bytes_per_ps * (network.buffers > 0)
        columns = {
            "queue_max_bytes": _whole(own["peak_ps"] * queue_per_ps),
            "queue_mean_bytes": _whole(own["backlog_ns"] * PS_PER_NS * queue_per_ps / ticks),
            "utilization": np.round(own["busy_ps"] / (ticks * network.tick_ns * PS_PER_NS), 4),
            "drops": _whole(own["drops"]),
            "route_changes": _whole(own["moves"][:, 0]),
        }
        return [
            {"start_us": times[i], "end_us": times[i + 1]}
            | {name: column[i].tolist() for name, column in columns.items()}
            for i in range(len(ticks))
        ]

    def close(self, results: Results) -> Recording:
        changes = [self._route_change(*row) for row in self._moves.rows]
        faults = link_faults(self.scenario, self.seed)
        return Recording(
            records(results.rows)[0],
            self.frames(ended=True),
            {"route_changes": changes, "flows": self._flows(results.detail), "faults": faults},
            {
                "route_changes": self._moves.offered,
                "flows": len(self.scenario.flows),
                "faults": len(faults),
            },
        )

    def _route_change(self, tick: int, move: Move) -> Json:
        flows = self.scenario.flows
        src, dst = int(flows.src[move.flow]), int(flows.dst[move.flow])
        return {
            "time_us": tick * self.scenario.network.tick_ns / 1000,
            "flow": move.flow,
            "src": src,
            "dst": dst,
            "old_path": self.scenario.network.graph.path(src, dst, move.old_route),
            "new_path": self.scenario.network.graph.path(src, dst, move.new_route),
            "old_score": None if move.old_score < 0 else move.old_score / SCORE_UNIT,
            "new_score": None if move.new_score < 0 else move.new_score / SCORE_UNIT,
        }

    def _flows(self, detail: pd.DataFrame) -> list[Json]:
        """Of too many, those that took longest, since they are the ones that others wait for."""
        took = detail["end_us"].fillna(np.inf) - detail["start_us"]
        kept = np.sort(np.argsort(-took.to_numpy(), kind="stable")[: thinning.MOST_ROWS])
        rows = records(detail[_FLOW_COLUMNS].iloc[kept])
        dead_links = any(fault.loss == ALL_LOST for fault in self.scenario.faults)
        known, graph = self.first_routes and not dead_links, self.scenario.network.graph
        for row in rows:
            route = self.first_routes[row["flow"]] if known else 0
            path = graph.path(row["src"], row["dst"], route)
            row["path"] = None if row["start_us"] is None or (path[2:] and not known) else path
        return rows


def _whole(values: Any) -> Ints:
    return np.asarray(np.rint(values), np.int64)

"""Records one seed of a fabric: frames of its links, its route changes and its flows."""

from functools import partial
from itertools import count
from typing import Any

import jax
import numpy as np
import pandas as pd

from gpuvec.fabric.model.faults import ALL_LOST
from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.model.purposes import CORE, ECMP
from gpuvec.fabric.model.scenario import ONE, Scenario
from gpuvec.fabric.model.topology import PS_PER_NS
from gpuvec.fabric.packet.engine import finish
from gpuvec.fabric.packet.engine.driver import Driver
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.trace_probe import Move, Stretch, probe
from gpuvec.fabric.results.trace_layout import link_faults
from gpuvec.results import thinning
from gpuvec.results.recording import Json, Recording, Watch, records
from gpuvec.runtime.batch import Readout
from gpuvec.runtime.draws import draw, mix
from gpuvec.runtime.runner import Batch, covering
from gpuvec.runtime.simulator import Results, Wanted

_SUMS = ("backlog_ns", "busy_ps", "drops")  # in the order of `Stretch.links`
_FLOW_COLUMNS = ["flow", "src", "dst", "bytes", "start_us", "end_us", "retried_bytes", "workload"]


def record(scenario: Scenario, seed: int, watch: Watch) -> Recording:
    """In one pass, and not after a plain run, so that it compiles once and can be watched."""
    scenario = scenario.for_seed(seed)
    point = Driver(scenario)
    shape = point.fit(None)
    wish: Shape | None
    while True:
        shape, tape = point.on_device(shape, jax.local_devices()[0]), _Tape(scenario, seed)
        if (readout := _run(point, shape, tape, watch)) is None:
            wish = point.enlarged(shape, 1)
        else:
            outcome, wish = point.collect(shape, readout)
            if wish is None:
                batch = Batch(readout.seeds, outcome, shape, readout.summary)
                return tape.close(point.results(batch, Wanted(detail=True), 1))
        if (larger := covering([shape, point.fit(wish)])) == shape:
            raise RuntimeError(f"{shape} overflowed, which is a fault in gpuvec")
        shape = larger


def _run(point: Driver, shape: Shape, tape: "_Tape", watch: Watch) -> Readout | None:
    """A batch of one seed, or None if the shape has too few slots."""
    programs, flows = probe(shape), len(point.scenario.flows)
    with jax.enable_x64(True):
        params = jax.device_put(point.params(shape))
        state = programs.start(params, np.uint32(tape.seed))
    for pauses in count(1):
        with jax.enable_x64(True):
            state, stretch = programs.advance(params, state, np.int64(tape.end_of_frame()))
            stretch = Stretch(*map(np.asarray, stretch))
            _, finished, ended = stretch.status.tolist()
            # An overflow can stall a run, but the check reads the whole calendar.
            if (ended or pauses.bit_count() == 1) and programs.out_of_slots(params, state):
                return None
        tape.add(stretch)
        if ended:
            break
        watch(finished / flows, partial(tape.frames, ended=False))
    with jax.enable_x64(True):
        seed = np.uint32(tape.seed), finish.totals(state), programs.summarize(params, state)
        return Readout(*jax.tree.map(lambda x: np.array(x)[None], seed))


class _Tape:
    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.scenario, self.seed, self._tick = scenario, seed, 0
        links = scenario.network.clos.links
        sums = dict.fromkeys(_SUMS, links) | {"moves": 1}
        self._frames, self._moves = thinning.Frames(sums, {"peak_ps": links}), thinning.Sample()
        self._moved_to = np.full(len(scenario.flows), np.nan)  # each flow's latest new route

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
            self._moved_to[move.flow] = move.new_route
        self._tick = int(stretch.status[0])
        frames.reach(self._tick)  # idle ticks may have been skipped

    def frames(self, ended: bool) -> list[Json]:
        network, edges = self.scenario.network, self._frames.edges(self._tick, ended)
        ticks, times = np.diff(edges)[:, None], (edges * network.tick_ns / 1000).tolist()
        tables = self._frames.sums | self._frames.peaks
        own = {name: table[: len(ticks)] for name, table in tables.items()}
        queue_per_ps = network.bytes_per_ps * (network.buffer_ps > 0)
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
            "old_path": self.scenario.network.clos.path(src, dst, move.old_route),
            "new_path": self.scenario.network.clos.path(src, dst, move.new_route),
            "old_score": move.old_score / ONE**2,
            "new_score": move.new_score / ONE**2,
        }

    def _flows(self, detail: pd.DataFrame) -> list[Json]:
        """Of too many, those that took longest, since they are the ones that others wait for."""
        took = detail["end_us"].fillna(np.inf) - detail["start_us"]
        kept = np.sort(np.argsort(-took.to_numpy(), kind="stable")[: thinning.MOST_ROWS])
        rows = records(detail[_FLOW_COLUMNS].iloc[kept])
        scenario, routing = self.scenario, self.scenario.routing
        several = routing.policy == "spray" or (
            routing.policy == "ecmp" and routing.queue_pairs > 1
        )
        several |= any(fault.loss == ALL_LOST for fault in scenario.faults)
        for row, route in zip(rows, self._first_routes(detail)[kept].tolist(), strict=True):
            path = scenario.network.clos.path(row["src"], row["dst"], route)
            row["path"] = None if (several and len(path) > 2) or row["start_us"] is None else path
        return rows

    def _first_routes(self, detail: pd.DataFrame) -> Ints:
        """[flow] Where an earlier flow of its connection last moved to, or else its hash's."""
        flows = self.scenario.flows
        seed = np.full(len(flows), self.seed, np.uint32)
        luck = draw(seed, ECMP, flows.hash_key.astype(np.uint32))
        hashed = np.searchsorted(self.scenario.spine_bounds(), luck, side="right")
        per_spine = self.scenario.network.clos.routes_per_spine
        hashed = hashed * per_spine + (mix(luck + CORE).astype(np.int64) * per_spine >> 32)
        table = pd.DataFrame({"connection": flows.connection, "route": self._moved_to})
        table = table.iloc[np.argsort(detail["start_us"].to_numpy(), kind="stable")]
        table = table.assign(route=table.groupby("connection")["route"].ffill())
        inherited = table.groupby("connection")["route"].shift().sort_index().to_numpy()
        return np.asarray(np.where(np.isnan(inherited), hashed, inherited), np.int64)


def _whole(values: Any) -> Ints:
    return np.asarray(np.rint(values), np.int64)

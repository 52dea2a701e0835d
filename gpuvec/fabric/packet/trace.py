"""Records one seed of a fabric: frames of its links, its route changes and its flows.

The engine is read around its unchanged `step`, and each stretch of ticks is reduced on the device.
"""

from functools import partial
from itertools import count
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.fabric.model.faults import ALL_LOST
from gpuvec.fabric.model.network import PS_PER_NS
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet import crossings
from gpuvec.fabric.packet.engine import flows, links, policies, recovery, routes, telemetry
from gpuvec.fabric.packet.engine.driver import Driver
from gpuvec.fabric.packet.engine.params import Params
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.state import State
from gpuvec.fabric.packet.engine.step import init, step
from gpuvec.fabric.packet.engine.summary import done, outcome_of, summarize, trouble
from gpuvec.fabric.policies.base import SCORE_UNIT
from gpuvec.fabric.results.link_flows import link_flows, listed
from gpuvec.fabric.results.trace_layout import (
    OF_QUEUES,
    deadlock,
    link_faults,
    occurrences,
    task_tables,
)
from gpuvec.results.recording import Frames, Json, Recording, Sample, Size, Watch, records
from gpuvec.runtime.batch import TICKS, Readout
from gpuvec.runtime.blocks import Overflow
from gpuvec.runtime.runner import Batch, until_it_fits
from gpuvec.runtime.simulator import Wanted

# In the order of `Stretch.links`, by the scenario's kind of queue.
_USUAL = ("backlog_ns", "busy_ps", "drops", "fault_drops")
_SUMS = {"drop": _USUAL, "trim": (*_USUAL, "trims"), "pfc": (*_USUAL, "pauses", "paused_ticks")}


class Move(NamedTuple):
    """A change of route."""

    flow: Any  # -1 for none
    old_route: Any
    new_route: Any
    old_score: Any  # -1 with no telemetry
    new_score: Any


class Stretch(NamedTuple):
    """Up to `TICKS` ticks, in few arrays, since each is a transfer."""

    status: Any  # the boundary reached, the flows finished, and whether the run has ended
    links: Any  # [row, link] the peak backlog in ps, and the sums of `_so_far`
    held: Any  # [2, link] under PFC, the backlog in ps and whether paused, in any last idle jump
    moves: Any  # [tick, field of Move, lane] with no lanes unless changes of route are counted


class Probed(NamedTuple):
    state: State
    first_routes: Array  # [flow] that each had when it started; empty if a flow has no one route
    paused_since: Array | None  # [link] the boundary from which it has been paused in every tick
    lost: Array  # [link] chunks that faults dropped
    flags: Array  # see crossings.py


@partial(jax.jit, static_argnums=0)
def _start(shape: Shape, params: Params, seed: Array) -> Probed:
    first_routes = jnp.zeros(0 if shape.per_chunk else shape.flows, jnp.int64)
    paused_since = jnp.zeros(shape.graph.link_count, jnp.int64) if shape.pfc else None
    lost, flags = jnp.zeros(shape.graph.link_count, jnp.int64), crossings.no_flags(shape)
    return Probed(init(shape, params, seed), first_routes, paused_since, lost, flags)


def _so_far(shape: Shape, probed: Probed) -> Array:
    state, ports = probed.state, probed.state.ports
    busy_ps = ports.work_ps - ports.free_ps.astype(jnp.int64)
    sums = [ports.backlog_sum_ns, busy_ps, ports.dropped, probed.lost]
    if ports.trimmed is not None:
        sums.append(ports.trimmed)
    if (queues := state.queues) is not None:
        sums += [queues.pauses[shape.graph.links.back], queues.paused_ticks]
    return jnp.stack(sums)


def _backlog_ps(shape: Shape, params: Params, state: State) -> Array:
    """[link] At this boundary, as the results count it. A host's link has no queue."""
    if shape.pfc:
        return links.waiting_ps(params, state)
    now, ports = links.links_now(params, state), state.ports
    queued = jnp.where(now.capacity_ps > 0, links.at_full_speed(ports.free_ps, now.speed), 0)
    # Trimmed headers have just been added, and they raise no peak.
    return jnp.minimum(queued, ports.backlog_peak_ps) if shape.trims else queued


def _paused_in_jump(params: Params, state: State) -> Array:
    """[link] In the idle ticks, if any, before this boundary, at which a fault may have changed."""
    if state.epoch is not None:
        earlier = state._replace(tick=state.tick - 1, epoch=jnp.maximum(state.epoch - 1, 0))
        state = links.enter_epoch(params, earlier)
    return links.paused(params, state)


def _paused_since(params: Params, before: Probed, state: State) -> Array | None:
    """After a step, which is one tick and then any idle ones."""
    if state.queues is None or before.state.queues is None or before.paused_since is None:
        return None
    paused = state.queues.paused_ticks - before.state.queues.paused_ticks
    anew = state.tick - jnp.where(_paused_in_jump(params, state), paused, 0)
    return jnp.where(paused == state.tick - before.state.tick, before.paused_since, anew)


def _routes(shape: Shape, params: Params, probed: Probed) -> tuple[Array, Array]:
    """Repeats the first stages of the coming tick. Gives the first routes, and the tick's moves."""
    state, _ = recovery.go_back(shape, params, probed.state)
    state, started = flows.start_flows(shape, params, state)
    state, _ = telemetry.sample_links(shape, params, state)
    old, flow = policies.lane_routes(shape, params, state), state.lanes.flow
    starting = probed.first_routes.at[jnp.where(started.happened, flow, shape.flows)]
    moves = jnp.zeros((len(Move._fields), 0), jnp.int64)
    if changes := policies.update_routers(shape, params, state)[1]:
        ends, score = routes.lane_ends(shape, params, state), telemetry.scorer(shape, params, state)
        both = jnp.clip(jnp.stack([old, changes.value]), 0, shape.graph.routes - 1)
        scores = score(ends, both.astype(jnp.int32)) if score else jnp.full_like(both, -1)
        moved = jnp.where(changes.happened, flow, -1).astype(jnp.int64)
        moves = jnp.vstack([moved[None], both, scores]).reshape(len(moves), -1)
    return starting.set(old, mode="drop"), moves


@partial(jax.jit, static_argnums=0, donate_argnums=2)
def _advance(shape: Shape, params: Params, probed: Probed, until: Array) -> tuple[Probed, Stretch]:
    state = probed.state
    first, earlier, highest = state.tick, _so_far(shape, probed), state.ports.backlog_peak_ps
    queued = _backlog_ps(shape, params, state)

    def with_peak(state: State, peak: Array) -> State:
        return state._replace(ports=state.ports._replace(backlog_peak_ps=peak))

    def going(carry: tuple[Probed, Array]) -> Array:
        state = carry[0].state
        return (state.tick < jnp.minimum(until, first + TICKS)) & ~done(shape, params, state)

    def tick(carry: tuple[Probed, Array]) -> tuple[Probed, Array]:
        (before, first_routes, _, lost, flags), moves = carry
        if not shape.per_chunk:
            first_routes, row = _routes(shape, params, carry[0])
            moves = moves.at[before.tick - first].set(row)
        state, log = step(shape, params, before)
        lost += crossings.lost(shape, params, before, log)
        flags = crossings.flag(shape, flags, before, log)
        paused_since = _paused_since(params, carry[0], state)
        return Probed(state, first_routes, paused_since, lost, flags), moves

    no_moves = jnp.full((TICKS, len(Move._fields), shape.moves * shape.all_lanes), -1, jnp.int64)
    # Nothing reads the peak, so it can begin anew for the stretch.
    start = probed._replace(state=with_peak(state, jnp.zeros_like(highest))), no_moves
    probed, moves = lax.while_loop(going, tick, start)
    state, held = probed.state, None
    if shape.pfc:
        paused = _paused_in_jump(params, state).astype(jnp.int64)
        held = jnp.stack([links.waiting_ps(params, state), paused])
    peak, status = state.ports.backlog_peak_ps, (state.tick, state.finished)
    stretch = Stretch(
        jnp.stack([x.astype(jnp.int64) for x in (*status, done(shape, params, state))]),
        jnp.vstack([jnp.maximum(queued, peak).astype(jnp.int64), _so_far(shape, probed) - earlier]),
        held,
        moves,
    )
    return probed._replace(state=with_peak(state, jnp.maximum(highest, peak))), stretch


def record(scenario: Scenario, seed: int, watch: Watch) -> Recording:
    """Runs the seed once, with no plain run first, so that it compiles once and can be watched."""
    driver = Driver(scenario.for_seed(seed))
    return until_it_fits(driver, driver.fit(None), partial(_run, driver, seed, watch))


def _run(driver: Driver, seed: int, watch: Watch, shape: Shape) -> Recording:
    tape, audit = _Tape(driver.scenario, seed), jax.jit(trouble, static_argnums=0)
    with jax.enable_x64(True):
        params = jax.device_put(driver.params(shape))
        probed = _start(shape, params, np.uint32(seed))
    for stops in count(1):
        with jax.enable_x64(True):
            probed, stretch = _advance(shape, params, probed, np.int64(tape.end_of_frame()))
            stretch = jax.tree.map(np.asarray, stretch)
            _, finished, ended = stretch.status.tolist()
            # An overflow can stall a run, but the check reads the whole calendar.
            checks = ended or stops.bit_count() == 1
            if checks and (bits := int(audit(shape, params, probed.state))):
                raise Overflow(bits)
        tape.add(stretch)
        if ended:
            break
        watch(finished / len(driver.scenario.tasks), partial(tape.frames, ended=False))
    state, tape.first_routes = probed.state, np.asarray(probed.first_routes).tolist()
    with jax.enable_x64(True):
        readers = (jax.jit(f, static_argnums=0) for f in (outcome_of, summarize))
        left = np.uint32(seed), *(read(shape, params, state) for read in readers)
        readout = Readout(*jax.tree.map(lambda x: np.array(x)[None], left))
    batch = Batch(readout.seeds, driver.collect(shape, readout), shape, readout.summary)
    stalled = deadlock(driver.scenario, batch.outcome.stalled[0], np.asarray(probed.paused_since))
    scenario, results = driver.scenario, driver.results(batch, Wanted(detail=True))
    tables, sizes = task_tables(scenario, results.detail, batch.outcome.end_ns[0])
    kept = listed(tables["flows"], len(scenario.tasks))
    by_link = crossings.crossed(scenario, shape, np.asarray(probed.flags), kept)
    tables["link_flows"], sizes["link_flows"] = link_flows(by_link, tables["flows"])
    return tape.close(records(results.rows)[0], tables | {"deadlock": stalled}, sizes)


class _Tape:
    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.scenario, self.seed, self._tick = scenario, seed, 0
        width = scenario.network.graph.link_count
        sums = dict.fromkeys(_SUMS[scenario.queue], width) | {"moves": 1}
        self._frames, self._moves = Frames(sums, {"peak_ps": width}), Sample()
        self.first_routes: list[int] = []  # by flow, if a flow has one route at a time

    def end_of_frame(self) -> int:
        """Returns the boundary at which the next tick's frame ends."""
        self._frames.reach(self._tick + 1)
        return (self._tick // self._frames.width + 1) * self._frames.width

    def add(self, stretch: Stretch) -> None:
        frames, at = self._frames, self._tick // self._frames.width
        (peak, *sums), end = stretch.links, int(stretch.status[0])
        beyond = (at + 1) * frames.width  # only an idle jump passes the frame's end
        each_tick = {}
        if stretch.held is not None and end > beyond:
            each_tick["backlog_ns"] = stretch.held[0] // PS_PER_NS
            each_tick["paused_ticks"] = stretch.held[1]
        frames.peaks["peak_ps"][at] = np.maximum(frames.peaks["peak_ps"][at], peak)
        for name, amounts in zip(_SUMS[self.scenario.queue], sums, strict=True):
            frames.sums[name][at] += amounts - each_tick.get(name, 0) * (end - beyond)
        ticks, lanes = np.nonzero(stretch.moves[:, 0] >= 0)
        frames.sums["moves"][at] += len(ticks)
        moves = map(Move._make, stretch.moves[ticks, :, lanes].tolist())
        for tick, move in sorted(zip((self._tick + ticks).tolist(), moves, strict=True)):
            self._moves.add((tick, move))
        self._tick = end
        frames.reach(end)
        if each_tick:
            self._fill(beyond, each_tick, stretch.held[0])

    def _fill(self, start: int, each_tick: dict[str, Any], backlog_ps: Any) -> None:
        """Gives the frames from that boundary on what stood still in them."""
        frames, peaks = self._frames, self._frames.peaks["peak_ps"]
        ticks = np.diff(np.maximum(frames.edges(self._tick, ended=True), start))
        own = np.flatnonzero(ticks)
        peaks[own] = np.maximum(peaks[own], backlog_ps)
        for name, amounts in each_tick.items():
            frames.sums[name][own] += ticks[own, None] * amounts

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
            "fault_drops": _whole(own["fault_drops"]),
            "route_changes": _whole(own["moves"][:, 0]),
        }
        columns |= {name: _whole(own[name]) for name in ("trims", "pauses") if name in own}
        if "paused_ticks" in own:
            columns["paused_us"] = own["paused_ticks"] * network.tick_ns / 1000
        return [
            {"start_us": times[i], "end_us": times[i + 1]}
            | {name: column[i].tolist() for name, column in columns.items()}
            | {name: None for name in OF_QUEUES if name not in columns}
            for i in range(len(ticks))
        ]

    def close(
        self, metrics: Json, tables: dict[str, list[Json]], sizes: dict[str, Size]
    ) -> Recording:
        self._add_paths(tables["flows"])
        tables = {
            "route_changes": [self._route_change(*row) for row in self._moves.rows],
            **tables,
            "faults": link_faults(self.scenario, self.seed, self._tick),
        }
        faults = sum(occurrences(self.scenario, own, self._tick) for own in self.scenario.faults)
        sizes |= {"route_changes": self._moves.size, "faults": Size(len(tables["faults"]), faults)}
        return Recording(metrics, self.frames(ended=True), tables, sizes)

    def _route_change(self, tick: int, move: Move) -> Json:
        src, dst = int(self.scenario.tasks.src[move.flow]), int(self.scenario.tasks.dst[move.flow])
        return {
            "time_us": tick * self.scenario.network.tick_ns / 1000,
            "flow": move.flow,
            "src": src,
            "dst": dst,
            "old_path": self._path(src, dst, move.old_route),
            "new_path": self._path(src, dst, move.new_route),
            "old_score": None if move.old_score < 0 else move.old_score / SCORE_UNIT,
            "new_score": None if move.new_score < 0 else move.new_score / SCORE_UNIT,
        }

    def _path(self, src: int, dst: int, route: int) -> list[int]:
        servers, graph = self.scenario.network.servers, self.scenario.network.graph
        return [] if servers.together(src, dst) else graph.path(servers.nic(src, dst), dst, route)

    def _add_paths(self, rows: list[Json]) -> None:
        dead_links = any(fault.loss == ALL_LOST for fault in self.scenario.faults)
        known = self.first_routes and not dead_links and not self.scenario.router.in_switches
        for row in rows:
            route = self.first_routes[row["flow"]] if known else 0
            path = self._path(row["src"], row["dst"], route)
            row["path"] = None if row["start_us"] is None or (path[2:] and not known) else path


def _whole(values: Any) -> Any:
    return np.rint(values).astype(np.int64)

"""A fabric scenario as the runner sees it, and the engine's own log of events."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.engine import finish
from gpuvec.fabric.packet.engine.chunks import Packing
from gpuvec.fabric.packet.engine.lanes import plan_streams
from gpuvec.fabric.packet.engine.params import Params, make_params
from gpuvec.fabric.packet.engine.shape import MOST_HORIZON_NS, MOST_SEED_BYTES, Shape, fit_shape
from gpuvec.fabric.packet.engine.step import init, step
from gpuvec.fabric.packet.engine.summary import summarize
from gpuvec.fabric.results.metrics import Metrics
from gpuvec.fabric.results.outcome import Event, Outcome
from gpuvec.inputs.arguments import check_kind, check_options
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.units import show_time
from gpuvec.runtime.batch import TICKS, Engine, Readout
from gpuvec.runtime.devices import device_memory, require_memory
from gpuvec.runtime.runner import Batch
from gpuvec.runtime.simulator import Results, Wanted

ENGINE = Engine(
    init=init,
    step=step,
    done=finish.done,
    overflowed=finish.out_of_slots,
    totals=finish.totals,
    summary=summarize,
    progress=finish.progress,
)
GPU_UNROLL = 64  # every step of a rolled loop is several launches; a CPU is quickest with none


class Driver:
    """A `gpuvec.runtime.runner.Driver`."""

    engine = ENGINE
    drawn = False
    draw_bytes = 0

    def __init__(self, scenario: Scenario) -> None:
        assert not scenario.drawn
        self.scenario, self.streams = scenario, plan_streams(scenario)

    def fit(self, shared: Shape | None) -> Shape:
        sizes = (0, 0) if shared is None else (shared.lanes, shared.slots)
        return fit_shape(self.scenario, self.streams, *sizes)

    def on_device(self, shape: Shape, device: Any) -> Shape:
        name, horizon = self.scenario.name, shape.depth * shape.tick_ns
        sooner = "use a smaller buffer, window, chunk, delay or retry_delay, or faster links"
        if horizon > MOST_HORIZON_NS:
            raise InputError(
                f"{name}: a chunk could take about {show_time(horizon)} to cross one link, "
                f"and the limit is {show_time(MOST_HORIZON_NS)}; {sooner}"
            )
        if Packing(shape).bits >= 64:
            raise InputError(f"{name}: too many flows at once for this many ports; use fewer")
        require_memory(
            shape.seed_bytes,
            min(device_memory(device), MOST_SEED_BYTES),
            f"{name}: one seed",
            f"use fewer links (it has {shape.clos.links:,}) or flows at once on a host "
            f"({shape.lanes:,}); or, as it looks {show_time(horizon)} ahead, {sooner}",
        )
        return replace(shape, unroll=1 if device.platform == "cpu" else GPU_UNROLL)

    def params(self, shape: Shape, seeds: Any = None) -> Params:
        return make_params(self.scenario, shape, self.streams)

    def enlarged(self, shape: Shape, overflowed: int) -> Shape:
        return replace(shape, slots=2 * shape.slots)

    def collect(self, shape: Shape, readout: Readout) -> tuple[Outcome | None, Shape | None]:
        if lanes := int(readout.summary.lanes_wanted.max()):
            return None, replace(shape, lanes=2 * max(lanes, shape.lanes))
        if readout.totals is None:
            return None, None
        return finish.to_outcome(self.scenario.for_seeds(readout.seeds), readout.totals), None

    def results(self, batch: Batch, wanted: Wanted, seeds_in_all: int) -> Results:
        metrics, seeds, summary = Metrics(self.scenario), batch.seeds, batch.summary.summary
        return Results(
            rows=metrics.rows(seeds, summary),
            detail=metrics.detail(seeds, batch.outcome) if wanted.detail else None,
            tables={"links": metrics.links(seeds, batch.outcome)} if wanted.links else {},
            unfinished=metrics.unfinished(seeds, summary),
        )


def prepare(scenario: Scenario, seed: int | None = None) -> tuple[Shape, Params]:
    """What `init` and `step` take, sized so that no seed can run out of room.

    Flows and faults that are drawn for each seed are those of `seed`, by default the scenario's.
    """
    check_kind(scenario, "fabric")
    check_options(seed=seed)
    scenario = scenario.for_seed(scenario.seed if seed is None else seed)
    point = Driver(scenario)
    shape = fit_shape(scenario, point.streams, len(scenario.flows), scenario.network.tick_ns)
    shape = point.on_device(shape, jax.local_devices()[0])
    return shape, point.params(shape)


def engine_events(scenario: Scenario, seed: int, shape: Shape) -> Iterator[Event]:
    """One seed's events in sorted order, recorded by the engine with a shape that suffices."""

    @jax.jit
    def record(params: Params, state: Any) -> Any:
        def tick(before: Any, _: None) -> Any:
            after, log = step(shape, params, before)
            return after, (before.tick, log)

        state, log = jax.lax.scan(tick, state, length=TICKS)
        return state, log, finish.done(shape, params, state)

    with jax.enable_x64(True):
        params = jax.device_put(Driver(scenario).params(shape))
        state = jax.jit(partial(init, shape))(params, np.uint32(seed))
    stopped = False
    while not stopped:
        with jax.enable_x64(True):
            state, (ticks, log), stopped = jax.device_get(record(params, state))
        events: list[Event] = []
        for tick in range(TICKS):
            for stage in log:
                happened, offset, *rest = np.broadcast_arrays(*(field[tick] for field in stage))
                time = int(ticks[tick]) * shape.tick_ns + offset.astype(np.int64)
                events += map(Event, *(field[happened].tolist() for field in (time, *rest)))
        yield from sorted(events)

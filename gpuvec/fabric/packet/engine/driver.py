"""A fabric scenario as the runner sees it, and as a loop of the caller's own does."""

from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.engine.lanes import Streams, plan_for_seeds, plan_streams
from gpuvec.fabric.packet.engine.params import Params, column_widths, make_params
from gpuvec.fabric.packet.engine.shape import Shape, fit_shape, with_all_rings
from gpuvec.fabric.packet.engine.sprint import sprint, suits_one_kernel
from gpuvec.fabric.packet.engine.state import State, Trouble
from gpuvec.fabric.packet.engine.step import init, step
from gpuvec.fabric.packet.engine.summary import done, outcome_of, progress, summarize, trouble
from gpuvec.fabric.packet.engine.support import rings
from gpuvec.fabric.packet.engine.support.layout import Slots
from gpuvec.fabric.policies.base import TAGS
from gpuvec.fabric.results import metrics
from gpuvec.fabric.results.outcome import BY_FLOW, BY_JOB, Event, Outcome, summary_of
from gpuvec.inputs.arguments import check_options
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.units import show_time
from gpuvec.results.comparison import differing_total
from gpuvec.runtime import runner
from gpuvec.runtime.batch import Engine, Readout
from gpuvec.runtime.devices import device_memory, require_memory
from gpuvec.runtime.policies import wrong_result
from gpuvec.runtime.runner import Batch, Outgrown, covering
from gpuvec.runtime.simulator import Results, Seeds, Wanted
from gpuvec.runtime.stepping import in_one_shape, row_of, variants_of

MOST_SEED_BYTES = 2**35 - 1  # `seed_bytes` counts 16 a calendar cell, and their index is 32 bits
MOST_HORIZON_NS = 8 * 10**9  # a port's clock shares 64 bits with a slot's number
_MANY = 16  # seeds


class Driver(runner.Driver):
    engine = Engine(
        init=init,
        step=step,
        done=done,
        overflowed=trouble,
        totals=outcome_of,
        summary=summarize,
        progress=progress,
        sprint=sprint,
        suits_one_kernel=suits_one_kernel,
        prefers_alone=True,
        reusing=rings.reusing,
    )

    def __init__(self, scenario: Scenario) -> None:
        assert not scenario.drawn
        self.scenario, self.streams = scenario, plan_streams(scenario)

    def fit(self, shared: Shape | None) -> Shape:
        shape = self._likely if shared is None else _fit(self.scenario, self.streams, shared)
        return replace(shape, widths=self._likely.widths)

    @cached_property
    def _likely(self) -> Shape:
        shape = fit_shape(self.scenario, self.streams)
        return replace(shape, widths=column_widths(self.scenario, shape))

    def roomy_shape(self) -> Shape:
        """One in which no seed can run out of room."""
        sizes = len(self.scenario.tasks), self.scenario.network.tick_ns
        shape = fit_shape(self.scenario, self.streams, *sizes)
        return self.on_device(with_all_rings(shape, self.scenario), jax.local_devices()[0])

    def on_device(self, shape: Shape, device: Any) -> Shape:
        shape = replace(shape, backend="cpu" if device.platform == "cpu" else "gpu")
        name, horizon = self.scenario.name, shape.depth * shape.tick_ns
        sooner = "use a smaller buffer, window, chunk, delay or retry_delay, or faster links"
        if horizon > MOST_HORIZON_NS:
            raise InputError(
                f"{name}: a chunk could take about {show_time(horizon)} to cross one link, "
                f"and the limit is {show_time(MOST_HORIZON_NS)}; {sooner}"
            )
        if shape.chunk_word.bits + shape.chunk_word.tie_bits >= 64:
            raise InputError(f"{name}: too many flows at once for this many ports; use fewer")
        smaller = "lower topology.shared_buffer; or " if shape.pfc else ""
        require_memory(
            shape.seed_bytes,
            min(device_memory(device), MOST_SEED_BYTES),
            f"{name}: one seed",
            f"{smaller}use fewer links (it has {shape.graph.link_count:,}) or flows at once on a "
            f"host ({shape.lanes:,}); or, as it looks {show_time(horizon)} ahead, {sooner}",
        )
        return shape

    def params(self, shape: Shape, seeds: Any = None) -> Params:
        return make_params(self.scenario, shape, self.streams)

    def enlarged(self, shape: Shape, overflowed: int) -> Shape:
        """Lack of room comes first, since it can garble what a router hears."""
        if overflowed & Trouble.OUT_OF_QUEUE:
            return replace(shape, ring=4 * shape.ring)
        if overflowed & Trouble.OUT_OF_NOTICES:
            return replace(shape, notices=4 * shape.notices)
        if overflowed & Trouble.OUT_OF_SLOTS:
            return replace(shape, slots=Slots.of(2 * shape.slots.counts))
        wrong_route = overflowed & Trouble.NO_SUCH_ROUTE
        what, count = ("route", shape.graph.routes) if wrong_route else ("tag", TAGS)
        wanted = f"a {what} from 0 to {count - 1}"
        raise wrong_result(self.scenario.router, "route", f"a {what} that does not exist", wanted)

    def collect(self, shape: Shape, readout: Readout) -> Outcome | None:
        if lanes := int(readout.summary.lanes_wanted.max()):
            raise Outgrown(replace(shape, lanes=2 * max(lanes, shape.lanes)))
        if readout.totals is None:
            return None
        rows = len(self.scenario.for_seeds(readout.seeds).tasks)
        outcome: Outcome = readout.totals
        return outcome._replace(**{name: getattr(outcome, name)[:, :rows] for name in BY_FLOW})

    def results(self, batch: Batch, wanted: Wanted) -> Results:
        if isinstance(summary := batch.summary.summary, Outcome):
            summary = metrics.summaries(self._each(batch.seeds, summary))
        return metrics.results(self.scenario, batch.seeds, summary, batch.outcome, wanted)

    def _each(self, seeds: Seeds, outcomes: Outcome) -> Iterator[tuple[Scenario, Outcome]]:
        for seed, *own in zip(seeds, *outcomes, strict=True):
            scenario = self.scenario.for_seed(seed)
            by_flow = (column[: len(scenario.tasks)] for column in own[: len(BY_FLOW)])
            yield scenario, Outcome(*by_flow, *own[len(BY_FLOW) :])

    def events(self, batch: Batch) -> Iterator[Event]:
        shape = batch.shape
        start, advance, is_done = (jax.jit(partial(each, shape)) for each in (init, step, done))
        with jax.enable_x64(True):
            params = jax.device_put(self.params(shape))
            state = start(params, batch.seeds[0])
        while True:
            with jax.enable_x64(True):  # which must not be left on while the caller has control
                if is_done(params, state):
                    return
                now_ns = int(state.tick) * shape.tick_ns
                state, log = advance(params, state)
            events: list[Event] = []
            for stage in jax.device_get(log):
                happened, offset, *rest = np.broadcast_arrays(*stage)
                columns = now_ns + offset.astype(np.int64), *rest
                events += map(Event, *(column[happened].tolist() for column in columns))
            yield from sorted(events)

    def check_summary(self, summary: Any, outcome: Outcome) -> str | None:
        ours, jobs = summary.summary, len(self.scenario.workloads)
        if isinstance(ours, Outcome):
            return None
        ours = ours._replace(**{name: getattr(ours, name)[:jobs] for name in BY_JOB})
        return differing_total(ours, summary_of(self.scenario, outcome))


class DrawnDriver(Driver):
    """For a scenario whose seeds have flows or faults of their own.

    The host makes the tables of many seeds at once, before they start, so the engine knows nothing
    of this. The first shape is sized for the scenario's own seed.
    """

    drawn = True

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario.for_seed(scenario.seed))
        self._alone, self.scenario = self.scenario, scenario
        cables = sum(len(fault.cables) for fault in scenario.faults if fault.drawn is not None)
        self.draw_bytes = 8 * (cables + sum(workload.experts for workload in scenario.workloads))

    def fit(self, shared: Shape | None) -> Shape:
        own = _fit(*self._sample, shared)
        return own if shared is None else covering([own, shared])

    def params(self, shape: Shape, seeds: Any = None) -> Params:
        if seeds is not None and len(seeds):
            scenario, streams = self._draw(seeds)
            # Too few slots show as the seeds run, and lanes that suffice are not rounded up.
            lanes = max(shape.lanes, streams.lanes(streams.likely))
            needed = replace(fit_shape(scenario, streams, lanes), slots=shape.slots, lanes=lanes)
            needed = replace(needed, ring=shape.ring, notices=shape.notices)
            if covering([shape, needed]) != shape:
                raise Outgrown(_with_room(shape, needed, len(seeds)))
            return make_params(scenario, shape, streams)

        def without_seeds(leaf: Any, alone: Any) -> Any:
            if leaf.ndim == alone.ndim:
                return leaf
            return leaf[0, ...] if seeds is None else leaf[:0]

        sample = make_params(self._sample[0], shape, self._sample[1])
        alone = make_params(self._alone, shape, self.streams)
        params: Params = jax.tree.map(without_seeds, sample, alone)
        if seeds is not None and self.scenario.traffic and self.scenario.traffic.shifts:
            # Any column may differ in some seed, even if it is the same in the sample's table.
            return params._replace(flows=jax.tree.map(lambda x: x[None][:0], alone.flows))
        return params

    @cached_property
    def _sample(self) -> tuple[Scenario, Streams]:
        return self._draw(np.array([self.scenario.seed], np.uint32))

    def _draw(self, seeds: Seeds) -> tuple[Scenario, Streams]:
        scenario = self.scenario.for_seeds(seeds)
        own_flows = self.scenario.traffic is not None
        return scenario, plan_for_seeds(scenario, len(seeds)) if own_flows else self.streams


def _fit(scenario: Scenario, streams: Streams, shared: Shape | None) -> Shape:
    if shared is None:
        return fit_shape(scenario, streams)
    shape = fit_shape(scenario, streams, shared.lanes, shared.slots.counts)
    return replace(
        shape, ring=max(shape.ring, shared.ring), notices=max(shape.notices, shared.notices)
    )


def _with_room(shape: Shape, needed: Shape, seeds: int) -> Shape:
    """More of whatever was too little, since later seeds may need more still.

    The most that many seeds need is already near the most that any will.
    """
    sizes = {field.name: getattr(needed, field.name) for field in fields(needed)}
    roomy: dict[str, Any] = {
        name: size + size // 4 * (seeds < _MANY) + 1
        for name, size in sizes.items()
        if type(size) is int and size > getattr(shape, name)
    }
    return replace(needed, **roomy)


def driver(scenario: Scenario) -> Driver:
    return DrawnDriver(scenario) if scenario.drawn else Driver(scenario)


def prepare(scenario: Scenario, seed: int | None = None) -> tuple[Shape, Params]:
    """What `init` and `step` take for the first variant, sized so that no seed runs out of room.

    Tasks and faults that are drawn for each seed are those of `seed`, by default the scenario's.
    """
    shape, [params] = prepare_all(variants_of([scenario], "fabric")[:1], seed)
    return shape, params


def prepare_all(
    scenarios: Iterable[Scenario], seed: int | None = None
) -> tuple[Shape, list[Params]]:
    """Like `prepare`, with one shape for scenarios that differ in numbers, and params for each."""
    check_options(seed=seed)
    variants = variants_of(scenarios, "fabric")
    for own in variants:
        _check_packets(own)
    drivers = [Driver(own.for_seed(own.seed if seed is None else seed)) for own in variants]
    return in_one_shape(drivers, [own.roomy_shape() for own in drivers])


def _check_packets(scenario: Scenario) -> None:
    if not scenario.packets:
        raise InputError(
            f"{scenario.name}: `init` and `step` are the packet engine's, and this is at the flow "
            "level; use gpuvec.run, or set fidelity to packet"
        )


def row(scenario: Scenario, shape: Shape, params: Params, state: State) -> dict[str, Any]:
    """The row that `gpuvec.run` gives for one seed that is done. Call it outside `jit`."""
    return row_of(driver(variants_of([scenario], "fabric")[0]), shape, params, state)

"""A scenario at the flow level, as the runner sees it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from gpuvec.fabric.flow.engine.params import Conditions, Params, Workloads
from gpuvec.fabric.flow.engine.paths import Entries
from gpuvec.fabric.flow.engine.shape import Shape
from gpuvec.fabric.flow.engine.step import done, init, progress, step, totals
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.results import metrics
from gpuvec.fabric.results.outcome import Event, Outcome, flow_events, flow_outcome
from gpuvec.runtime import runner
from gpuvec.runtime.batch import Engine, Readout
from gpuvec.runtime.devices import device_memory, require_memory
from gpuvec.runtime.runner import Batch, Outgrown, covering, round_up
from gpuvec.runtime.simulator import Results, Wanted


class Driver(runner.Driver):
    """The host works out each seed's routes before it starts, and its row when it has ended."""

    engine = Engine(
        init=init,
        step=step,
        done=done,
        overflowed=lambda shape, params, state: state.overflowed,
        totals=lambda *_: (),  # a summary has them all
        summary=totals,
        progress=progress,
        suits_one_kernel=lambda shape: shape.backend == "cpu",
        prefers_alone=True,
    )
    drawn = True

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self._workloads = None if scenario.traffic else Workloads(scenario)
        # The parts of the params in which seeds can differ.
        faults = any(fault.drawn is not None for fault in scenario.faults)
        self._own = {
            **dict.fromkeys(["tasks", "gates", "task_count"], bool(scenario.traffic)),
            "starts": bool(scenario.traffic) or bool(scenario.tasks.jitter_ns.any()),
            "paths": bool(scenario.traffic) or faults or scenario.router.draws_per != "chunk",
            "links": faults,
        }

    def _conditions(self, seed: int) -> Conditions:
        scenario = self.scenario.for_seed(seed)
        return Conditions(scenario, self._workloads or Workloads(scenario))

    @cached_property
    def _sample(self) -> tuple[Conditions, list[Entries]]:
        conditions = self._conditions(self.scenario.seed)
        return conditions, conditions.entries(self.scenario.seed)

    def fit(self, shared: Shape | None) -> Shape:
        conditions, entries = self._sample
        own = conditions.shape(entries, shared.width if shared else 0)
        return own if shared is None else covering([own, shared])

    def on_device(self, shape: Shape, device: Any) -> Shape:
        if device.platform == "cpu":  # where spare room costs no time
            shape = replace(shape, sending=max(shape.sending, 2 * shape.rows))
        else:
            shape = replace(shape, backend="gpu")
        what, fewer = f"{self.scenario.name}: one seed", "use fewer tasks, queue pairs or faults"
        require_memory(shape.seed_bytes, device_memory(device), what, fewer)
        return shape

    def params(self, shape: Shape, seeds: Any = None) -> Params:
        names = [name for name, differs in self._own.items() if differs]
        if seeds is None or not names:
            conditions, entries = self._sample
            return conditions.params(shape, self.scenario.seed, entries)
        each = [self._params_of(shape, int(seed)) for seed in seeds] or [self.params(shape)]
        parts = ({name: getattr(own, name) for name in names} for own in each)
        return each[0]._replace(**jax.tree.map(lambda *x: np.stack(x)[: len(seeds)], *parts))

    def _params_of(self, shape: Shape, seed: int) -> Params:
        own = self._conditions(seed) if self.scenario.drawn else self._sample[0]
        entries = own.entries(seed)
        needed = own.shape(entries, shape.width, guess=False)  # `sending` shows as the seeds run
        if covering([shape, needed]) != shape:
            sizes = {key: getattr(needed, key) for key in ("tasks", "counters", "signals", "rows")}
            more = {
                key: round_up(x + x // 4) for key, x in sizes.items() if x > getattr(shape, key)
            }
            raise Outgrown(replace(needed, **more))  # type: ignore[arg-type]
        return own.params(shape, seed, entries)

    def enlarged(self, shape: Shape, overflowed: int) -> Shape:
        return replace(shape, sending=4 * shape.sending)

    def collect(self, shape: Shape, readout: Readout) -> Outcome | None:
        if readout.totals is None:
            return None
        outcomes = [outcome for _, outcome in self._outcomes(readout.seeds, readout.summary)]
        return metrics.stacked(outcomes, len(self.scenario.for_seeds(readout.seeds).tasks))

    def _outcomes(self, seeds: Any, totals: Any) -> Iterator[tuple[Scenario, Outcome]]:
        for place, seed in enumerate(seeds):
            scenario = self.scenario.for_seed(seed) if self.scenario.drawn else self.scenario
            sizes = *[len(scenario.tasks)] * 4, scenario.network.graph.link_count
            own = (column[place, :size] for column, size in zip(totals, sizes, strict=True))
            yield scenario, flow_outcome(scenario, *own)

    def results(self, batch: Batch, wanted: Wanted) -> Results:
        summary = metrics.summaries(self._outcomes(batch.seeds, batch.summary))
        return metrics.results(self.scenario, batch.seeds, summary, batch.outcome, wanted)

    def events(self, batch: Batch) -> Iterator[Event]:
        times = (column[0] for column in batch.outcome[:3])
        return iter(sorted(map(Event._make, flow_events(self.scenario.tasks, *times).T.tolist())))

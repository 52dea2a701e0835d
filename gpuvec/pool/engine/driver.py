"""A pool scenario as the runner sees it."""

from dataclasses import dataclass, replace
from typing import Any

from gpuvec.pool.engine import summary
from gpuvec.pool.engine.params import Params, make_params
from gpuvec.pool.engine.policies import suits_one_kernel
from gpuvec.pool.engine.shape import Shape, Short, fit_shape
from gpuvec.pool.engine.step import init, step
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.policies.calls import refuse_mistakes
from gpuvec.pool.results import metrics
from gpuvec.pool.results.outcome import Outcome
from gpuvec.pool.results.tables import tabulate
from gpuvec.runtime.batch import Engine, Readout
from gpuvec.runtime.devices import device_memory, require_memory
from gpuvec.runtime.runner import Batch, covering
from gpuvec.runtime.simulator import Results, Wanted

ENGINE = Engine(
    init,
    step,
    summary.done,
    summary.short,
    summary.totals,
    summary.summary,
    summary.progress,
    suits_one_kernel,
)


@dataclass(frozen=True)
class Driver:
    """A `gpuvec.runtime.runner.Driver`."""

    scenario: Scenario
    engine = ENGINE
    drawn = False
    draw_bytes = 0

    def fit(self, shared: Shape | None) -> Shape:
        own = fit_shape(self.scenario)
        return own if shared is None else covering([own, shared])

    def on_device(self, shape: Shape, device: Any) -> Shape:
        require_memory(
            shape.seed_bytes,
            device_memory(device),
            f"{self.scenario.name}: one seed, with room for {shape.jobs:,} jobs and "
            f"{shape.frames:,} frames on each bus,",
            "shorten the run, or offer the buses less traffic",
        )
        return shape

    def params(self, shape: Shape, seeds: Any = None) -> Params:
        return make_params(self.scenario, shape)

    def enlarged(self, shape: Shape, overflowed: int) -> Shape:
        refuse_mistakes(self.scenario.queue, self.scenario.placement, overflowed)
        return shape.grown(overflowed)

    def collect(self, shape: Shape, readout: Readout) -> tuple[Outcome | None, None]:
        if readout.totals is None:
            return None, None
        return summary.to_outcome(self.scenario, readout.summary, readout.totals), None

    def results(self, batch: Batch, wanted: Wanted, seeds_in_all: int) -> Results:
        scenario, seeds = self.scenario, batch.seeds
        outcome = batch.outcome or summary.to_outcome(scenario, batch.summary)
        return Results(
            metrics.rows(scenario, seeds, outcome),
            metrics.detail(scenario, seeds, outcome) if wanted.detail else None,
            tabulate(scenario, batch, seeds_in_all) if wanted.tables else {},
        )


def prepare(scenario: Scenario) -> tuple[Shape, Params]:
    """What `init` and `step` take, with room to spare. A seed that runs out sets `state.short`."""
    shape = fit_shape(scenario).grown(Short.JOBS | Short.FRAMES)
    revoking = shape.failing or shape.segments > 0
    shape = replace(shape, revoking=revoking, likely_leases=shape.most_leases)
    return shape, make_params(scenario, shape)

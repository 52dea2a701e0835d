"""A pool scenario as the runner and a caller's own loop see it, and runs that keep their events."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from gpuvec.pool.engine import summary
from gpuvec.pool.engine.one_kernel import suits_one_kernel
from gpuvec.pool.engine.params import Params, make_params
from gpuvec.pool.engine.shape import Shape, fit_shape, roomy_shape
from gpuvec.pool.engine.state import State
from gpuvec.pool.engine.step import init, sprint, step
from gpuvec.pool.model.limits import job_count
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.model.units import Ints
from gpuvec.pool.policies.calls import refuse_mistakes
from gpuvec.pool.results import metrics
from gpuvec.pool.results.outcome import Event, Outcome
from gpuvec.pool.results.tables import tabulate
from gpuvec.pool.results.trace import Tracer, in_order
from gpuvec.results.recording import Recording, Watch
from gpuvec.runtime import runner
from gpuvec.runtime.batch import TICKS, Engine, Readout
from gpuvec.runtime.blocks import Overflow
from gpuvec.runtime.devices import device_memory, require_memory
from gpuvec.runtime.runner import Batch, covering, until_it_fits
from gpuvec.runtime.simulator import Results, Seeds, Wanted
from gpuvec.runtime.stepping import in_one_shape, row_of, variants_of

_JOBS_AT_ONCE, _MOST_SEEDS = 50_000, 256  # in a recorded run


@dataclass(frozen=True)
class Driver(runner.Recorder):
    scenario: Scenario
    engine = Engine(
        init=init,
        step=step,
        done=summary.done,
        overflowed=lambda _shape, _params, state: state.short,
        totals=summary.totals,
        summary=summary.summary,
        progress=summary.progress,
        suits_one_kernel=suits_one_kernel,
        prefers_alone=True,
        sprint=sprint,
    )

    def fit(self, shared: Shape | None) -> Shape:
        own = fit_shape(self.scenario)
        return own if shared is None else covering([own, shared])

    def on_device(self, shape: Shape, device: Any) -> Shape:
        if shape.scans and device.platform == "cpu":  # which stops at the table's last row in use
            shape = replace(shape, likely_waiting=shape.jobs)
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

    def collect(self, shape: Shape, readout: Readout) -> Outcome | None:
        if readout.totals is None:
            return None
        return summary.to_outcome(self.scenario, readout.summary, readout.totals)

    def results(self, batch: Batch, wanted: Wanted) -> Results:
        scenario, seeds = self.scenario, batch.seeds
        outcome = batch.outcome or summary.to_outcome(scenario, batch.summary)
        detail = metrics.detail(scenario, seeds, outcome) if wanted.detail else None
        return Results(metrics.rows(scenario, seeds, outcome), detail, {})

    def events(self, batch: Batch) -> Iterator[Event]:
        events = LoggedRun(self.scenario, batch.seeds, batch.shape).events()
        return map(Event._make, events[:, 1:].tolist())

    def recorded(self, seeds: Seeds, wanted: Wanted, shape: Shape) -> Iterator[Results]:
        """Run each seed once and keep its events, from which the tables are counted."""
        most = min(len(seeds), _JOBS_AT_ONCE // shape.jobs, _MOST_SEEDS)
        width = 1 << (max(most, 1) - 1).bit_length()

        def attempt(some: Seeds, shape: Shape) -> tuple[Ints, Batch]:
            run = LoggedRun(self.scenario, some, shape, width)
            return run.events(), Batch(some, run.outcome(), shape, None)

        for some in np.split(seeds, range(width, len(seeds), width)):
            events, batch = until_it_fits(self, shape, partial(attempt, some))
            shape, tables = batch.shape, tabulate(self.scenario, some, batch.outcome, events)
            yield self.results(batch, wanted)._replace(tables=tables)


driver = Driver  # one class serves every scenario


def record(scenario: Scenario, seed: int, watch: Watch) -> Recording:
    """Run one seed once, and fold its events into a trace that can be watched as it grows."""
    seeds, jobs = np.array([seed], np.uint32), max(job_count(scenario).mean, 1)

    def attempt(shape: Shape) -> Recording:
        run, tracer = LoggedRun(scenario, seeds, shape), Tracer(scenario)
        for events in run:
            now, settled = run.states.tick.item(), run.states.clients.settled.item()
            tracer.add(events[:, 1:], now)
            share = now / scenario.time_limit if scenario.time_limit else settled / jobs
            watch(min(share, 1), tracer.frames_so_far)
        return tracer.close(seeds, run.outcome(), watch)

    return until_it_fits(driver := Driver(scenario), driver.fit(None), attempt)


def prepare(scenario: Scenario) -> tuple[Shape, Params]:
    """What `init` and `step` take for the first variant, with room to spare.

    A seed that runs out of room all the same stops, and sets `state.short`.
    """
    first = variants_of([scenario], "pool")[0]
    return (shape := roomy_shape(first)), Driver(first).params(shape)


def prepare_all(scenarios: Iterable[Scenario]) -> tuple[Shape, list[Params]]:
    """Like `prepare`, with one shape for scenarios that differ in numbers, and params for each."""
    variants = variants_of(scenarios, "pool")
    return in_one_shape(list(map(Driver, variants)), list(map(roomy_shape, variants)))


def row(scenario: Scenario, shape: Shape, params: Params, state: State) -> dict[str, Any]:
    """The row that `gpuvec.run` gives for one seed that is done. Call it outside `jit`."""
    return row_of(Driver(variants_of([scenario], "pool")[0]), shape, params, state)


@partial(jax.jit, static_argnums=(0, 1))
def _for_seeds(function: Callable[..., Any], shape: Shape, params: Params, items: Any) -> Any:
    return jax.vmap(partial(function, shape, params))(items)


@partial(jax.jit, static_argnums=0, donate_argnums=2)
@partial(jax.vmap, in_axes=(None, None, 0))
def _advance(shape: Shape, params: Params, state: Any) -> Any:
    state, log = jax.lax.scan(lambda s, _: step(shape, params, s), state, length=TICKS)
    return state, log, summary.done(shape, params, state)


class LoggedRun:
    """Up to `width` seeds side by side, for tables, for a trace, or to locate a difference.

    It raises `Overflow` if the shape is too small for one of them.
    """

    def __init__(self, scenario: Scenario, seeds: Seeds, shape: Shape, width: int = 1) -> None:
        self._scenario, self._shape, self._count = scenario, shape, len(seeds)
        with jax.enable_x64(True):
            self._params = jax.device_put(make_params(scenario, shape))
            self.states = _for_seeds(init, shape, self._params, np.resize(seeds, width))

    def __iter__(self) -> Iterator[Ints]:
        """At each pause, the new events, unsorted: each its seed's place, and then an `Event`."""
        done = np.array(False)
        while not done.all():
            with jax.enable_x64(True):
                self.states, log, done = _advance(self._shape, self._params, self.states)
            log, done, short = self._on_host(log, done, self.states.short)
            if short.any():
                raise Overflow(int(np.bitwise_or.reduce(short)))
            yield np.concatenate([_that_happened(events) for events in log])

    def events(self) -> Ints:
        """Run to the end, and give all the events in order."""
        return in_order(np.concatenate(list(self)))

    def outcome(self) -> Outcome:
        """What the seeds left behind, once the run is over."""
        with jax.enable_x64(True):
            reduced = _for_seeds(summary.summary, self._shape, self._params, self.states)
            totals = _for_seeds(summary.totals, self._shape, self._params, self.states)
        return summary.to_outcome(self._scenario, *self._on_host(reduced, totals))

    def _on_host(self, *trees: Any) -> Any:
        return jax.tree.map(lambda x: np.array(x)[: self._count], trees)


def _that_happened(events: Any) -> Ints:
    """[event, seed's place and fields], from arrays [seed, step] or [seed, step, host]."""
    happened, *fields = np.broadcast_arrays(*map(np.atleast_3d, events))
    where = np.nonzero(happened)
    return np.stack([where[0], *(field[where] for field in fields)], axis=1, dtype=np.int64)

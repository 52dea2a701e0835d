"""What is to be tuned, checked before JAX is imported."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuvec.fabric.fluid.support import check
from gpuvec.fabric.model.scenario import Scenario as Fabric
from gpuvec.inputs.errors import InputError, InputWarning, quote, suggest
from gpuvec.inputs.schema import SEED_LIMIT
from gpuvec.inputs.units import show_size
from gpuvec.results.columns import HIGHER, Metric, find_metric
from gpuvec.results.remarks import Kind, Remark, flaws, remarks_on
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.simulators import SIMULATORS, Simulator
from gpuvec.studies.tuning.space import Space, Vector, make_space
from gpuvec.studies.variants import changed, one_variant

GRADIENTS = ("paired", "smooth")
MAX_SEEDS = 1_000_000
_SPARE = SEED_LIMIT // 4
_HALVINGS = 8


class Reached(NamedTuple):
    vector: Vector
    scenario: Scenario
    clash: str | None  # why it is not the vector that was wished for


@dataclass(frozen=True)
class Problem:
    """A metric of one variant, as a function of some of its numbers."""

    scenario: Scenario
    space: Space
    metric: str
    gradient: str
    seeds: int  # for one gradient
    tail: float  # the share of the seeds, worst first, whose mean is the objective
    worse: int  # 1 if a higher value is worse, and -1 if a lower one is

    @property
    def simulator(self) -> Simulator:
        return SIMULATORS[self.scenario.kind]

    @property
    def about(self) -> Metric:
        return self.simulator.COLUMNS.of(self.scenario)[self.metric]

    @property
    def unanswered(self) -> str:
        """What to say where the metric is missing."""
        cut_short = self.scenario.cut_short
        return f"{self.scenario.name}: some runs have no {self.metric}, as when they {cut_short}"

    def remarks(self, scenario: Scenario, rows: Any) -> list[Remark]:
        """Those that hold for a point's rows."""
        return remarks_on(self.simulator, scenario, rows)

    def flaws(self, remarks: Iterable[Remark]) -> list[Remark]:
        """Those of a point's remarks for which its values must not be recommended."""
        # A path that nothing uses is left as it was, and whoever counts unfinished work expects it.
        passed = {Kind.UNUSED, *[Kind.CUT_SHORT] * ("unfinished" in self.metric)}
        counted = [remark for remark in remarks if remark.kind not in passed]
        return flaws(counted, self.space.paths, self.metric, self.about)

    def at(self, vector: Vector) -> Scenario:
        """The scenario with those values."""
        with warnings.catch_warnings(action="ignore"):  # the scenario gave them when it was loaded
            return changed(self.scenario, self.space.overrides(vector))

    def reach(self, origin: Vector, wish: Vector) -> Reached:
        """As near to `wish` as a scenario can be, on the way from a valid `origin`.

        Values that are each in range can clash, as when ECN's low threshold passes its high one.
        Paths then move one at a time, so that one that is blocked does not hold up the others.
        """
        try:
            return Reached(wish, self.at(wish), None)
        except InputError as error:
            clash = str(error)
        vector, entries = origin, np.arange(len(wish))
        for places in [*self.space.by_path(entries).values()] * 2:  # a later one may make room
            vector = self._furthest(vector, np.where(np.isin(entries, places), wish, vector))
        return Reached(vector, self.at(vector), clash)

    def _furthest(self, near: Vector, far: Vector) -> Vector:
        trial = far
        for _ in range(_HALVINGS):
            if np.array_equal(near, far):
                break
            try:
                self.at(trial)
                near = trial
            except InputError:
                far = trial
            trial = self.space.snapped((near + far) / 2)
        return near

    def seeds_from(self, bits: Any) -> Any:
        """Seeds for a NumPy or JAX uint32. They are far from the scenario's, which stay fresh."""
        first = (self.scenario.seed + _SPARE) % SEED_LIMIT
        return (bits >> 1) + (np.arange(self.seeds, dtype=np.uint32) + np.uint32(first))

    def shares(self, values: Any) -> Any:
        """What each run adds to the objective, which is their mean. Takes NumPy or JAX arrays.

        The mean of a tail is its edge plus the mean excess over that, scaled up. In this form the
        intervals and paired differences of a plain mean serve a tail too.
        """
        if self.tail == 1:
            return values
        arrays, badness = values.__array_namespace__(), self.worse * values
        count = math.ceil(round(self.tail * values.size, 9))
        edge = arrays.sort(badness.ravel())[-count - (count < values.size)]
        excess = arrays.where(badness <= edge, 0, badness - edge)
        return self.worse * (edge + excess * (values.size / count))

    def smooth_objective(self) -> Callable[[Any, Any], Any]:
        """The objective on the fluid model, as a JAX function of the vector and the seeds."""
        from gpuvec.fabric.fluid import run

        assert isinstance(self.scenario, Fabric)
        model = run.model(self.scenario, self.space.paths, self.metric)
        return lambda vector, seeds: self.shares(model(self.space.by_path(vector), seeds)).mean()


def pose(
    scenario: Scenario,
    paths: str | Iterable[str] | Mapping[str, Any],
    metric: str,
    gradient: str,
    seeds: int,
    tail: float | None,
    worse: int | None = None,
) -> Problem:
    """Check what is to be tuned. Unless `worse` says which way is worse, the metric does."""
    scenario = one_variant(scenario, "tuning")
    simulator = SIMULATORS[scenario.kind]
    metric = find_metric(metric, simulator.COLUMNS.of(scenario), scenario.name)
    if (method := str(gradient).strip().lower()) not in GRADIENTS:
        raise InputError(f"unknown gradient {quote(gradient)}; {suggest(method, GRADIENTS)}")
    check_count("seeds", seeds, 1, MAX_SEEDS)
    if tail is not None and not 0 < tail <= 1:
        raise InputError(f"tail: {quote(tail)} is not a share; use 0.1 for the worst tenth")
    if tail is not None and tail * seeds < 1 - 1e-9:
        raise InputError(f"tail: {seeds} seeds have no such share; use {math.ceil(2 / tail)} seeds")
    space = make_space(scenario, paths)
    if method == "smooth":
        _check_smooth(scenario, space.paths, metric)
    worse = worse or (-1 if simulator.COLUMNS.of(scenario)[metric].better == HIGHER else 1)
    problem = Problem(scenario, space, metric, method, seeds, tail or 1, worse)
    _try_ends(problem)
    return problem


def _check_smooth(scenario: Scenario, paths: list[str], metric: str) -> None:
    """Refuse what the fluid model cannot see."""
    source, remedy = scenario.document.source, "use the paired gradient"
    if not isinstance(scenario, Fabric):
        raise InputError(f"{source}: {', '.join(paths)}: only a fabric has a fluid model; {remedy}")
    check(scenario, paths, metric)
    moving = [p for p in paths if p.endswith(("bandwidth", "delay")) and "topology" in p]
    if moving and "window" not in scenario.document.content.get("transport", {}):
        warnings.warn(
            f"{scenario.name}: the default transport.window follows {moving[0]}, but the fluid "
            f"model keeps it at {show_size(scenario.transport.window)}, and so can miss a gain; "
            f"give a window and a buffer that suit the whole range, or {remedy}",
            InputWarning,
            stacklevel=4,
        )


def check_count(name: str, count: object, least: int, most: int) -> None:
    if not (isinstance(count, int | np.integer) and least <= count <= most):
        raise InputError(f"{name}: {quote(count)} is out of range; use {least} to {most:,}")


def _try_ends(problem: Problem) -> None:
    """Refuses the end of a range that makes no valid scenario, wherever the other paths are."""
    space = problem.space
    problem.at(space.start)
    for places in space.by_path(np.arange(len(space.start))).values():
        first = places.flat[0]
        for ends in (space.low, space.high) if space.ranged[first] else ():
            own = np.arange(len(ends)) == first
            for others in (
                space.start,
                *np.where(space.ranged, [space.low, space.high], space.start),
            ):
                with suppress(InputError):
                    problem.at(np.where(own, ends, others))
                    break
            else:
                problem.at(np.where(own, ends, space.start))

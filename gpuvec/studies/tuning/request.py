"""A request to tune, checked before anything is computed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import check_output_file
from gpuvec.results.remarks import Kind, Remarks, warn
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.runs import seed_range
from gpuvec.studies.tuning.problem import MAX_SEEDS, Problem, check_count, pose
from gpuvec.studies.tuning.tuned import Tuned, save_plot, save_scenario

STEPS, FRESH_SEEDS, MAX_STEPS = 40, 128, 100_000
SEEDS = {"paired": 16, "smooth": 4}


@dataclass(frozen=True)
class Request:
    problem: Problem
    steps: int
    fresh: range
    out: Path | None
    plot: Path | None

    def run(self, progress: Callable[[int, int], None] = lambda *_: None) -> Tuned:
        warn(Remarks(self.problem.simulator, [self.problem.scenario]).before({Kind.FORECAST}))
        from gpuvec.studies.tuning.descent import descend

        tuned = descend(self.problem, self.steps, self.fresh, progress)
        if self.out:
            save_scenario(tuned.scenario, self.out)
        if self.plot:
            save_plot(self.problem, tuned, self.plot)
        return tuned


def plan_tuning(
    scenario: Scenario,
    params: Mapping[str, Any],
    minimize: str | None,
    *,
    maximize: str | None,
    gradient: str,
    steps: int,
    seeds: int | None,
    fresh_seeds: int,
    tail: float | None,
    out: Path | None,
    plot: Path | None,
) -> Request:
    if (minimize is None) == (maximize is None):
        raise InputError("name one metric, either to minimize or to maximize")
    if not isinstance(params, Mapping) or any(ends is None for ends in params.values()):
        raise InputError('give each path a range, as in {"routing.hysteresis": "0..0.9"}')
    check_count("steps", steps, 1, MAX_STEPS)
    check_count("fresh seeds", fresh_seeds, 2, MAX_SEEDS)
    if seeds is None:
        seeds = SEEDS.get(str(gradient).strip().lower(), 1)
        seeds = max(seeds, round(4 / tail)) if tail and 0 < tail < 1 else seeds
    worse = -1 if minimize is None else 1
    problem = pose(scenario, params, minimize or maximize or "", gradient, seeds, tail, worse)
    if tail and tail < 1 and tail * fresh_seeds < 5:
        raise InputError(f"fresh seeds: too few to judge such a tail; use {round(10 / tail):,}")
    if out is not None:
        check_output_file(out, ".json", scenario.document.inputs)
        plot = plot or out.with_name(f"{out.stem}-loss.png")
    if plot is not None:
        check_output_file(plot, ".png", scenario.document.inputs)
    return Request(problem, steps, seed_range(scenario, fresh_seeds, None), out, plot)

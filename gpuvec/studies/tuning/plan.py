"""A request to tune, checked before anything is computed, and the result with its files."""

import io
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuvec.inputs.document import plain, typed_value, with_files
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import check_output_file, write_bytes, write_whole
from gpuvec.inputs.schema import FORMAT_VERSION
from gpuvec.results.columns import unit_for
from gpuvec.results.palette import BLUE, GREY, VERMILION
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.commands import shell_line
from gpuvec.studies.importing import reference
from gpuvec.studies.runs import seed_range
from gpuvec.studies.tuning.problem import MOST_SEEDS, Problem, check_count, pose

STEPS, FRESH_SEEDS, MAX_STEPS = 40, 128, 100_000
SEEDS = {"paired": 16, "smooth": 4}


@dataclass(frozen=True)
class TuningPlan:
    """A problem, how long to work on it, and where the result goes."""

    problem: Problem
    steps: int
    fresh: range  # the seeds that judge the result
    out: Path | None
    plot: Path | None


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
) -> TuningPlan:
    if (minimize is None) == (maximize is None):
        raise InputError("name one metric, either to minimize or to maximize")
    if not isinstance(params, Mapping) or any(ends is None for ends in params.values()):
        raise InputError('give each path a range, as in {"routing.hysteresis": "0..0.9"}')
    check_count("steps", steps, 1, MAX_STEPS)
    check_count("fresh seeds", fresh_seeds, 2, MOST_SEEDS)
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
    return TuningPlan(problem, steps, seed_range(scenario, fresh_seeds, None), out, plot)


@dataclass(frozen=True)
class Tuned:
    """A result. Before and after are from the exact engine on `seeds`, with 95% intervals."""

    params: dict[str, Any]  # by path, as a scenario has them
    metric: str
    before: float
    after: float
    before_interval: tuple[float, float]
    after_interval: tuple[float, float]
    change_interval: tuple[float, float]  # of after - before, paired by seed
    better: bool  # False is "no better than the start", or values that a caveat rules out
    seeds: range
    simulations: int  # on the exact engine, before those that judge the result
    unfinished: int  # of those that judge it
    caveats: list[str]
    history: list[float] = field(repr=False)  # the objective at each step, as the tuner saw it
    scenario: Scenario = field(repr=False)
    observations: int = field(default=0, repr=False)  # 1 where all the seeds gave the same run


def policy_options(scenario: Scenario) -> str:
    """The options that give a scenario the caller's own policies, which its file cannot hold."""
    words: list[str] = []
    for role, own in scenario.document.policies.items():
        words += f"--{role}", reference(own.cls)
        for key, value in own.parameters.items():
            words += "--set", f"{role}.{key}={typed_value(value)}"
    return shell_line(words)


def save_scenario(scenario: Scenario, path: Path) -> None:
    """Write its keys, with the names of its files adjusted to the new folder."""
    content = {"kind": scenario.kind, "version": FORMAT_VERSION, **plain(scenario.document.content)}

    def moved(name: str) -> str:
        if Path(name).is_absolute():
            return name
        file = scenario.document.folder / name
        return os.path.relpath(file.parent.resolve() / file.name, path.parent.resolve())

    with write_whole(path) as file:
        print(json.dumps(with_files(content, moved), indent=2, ensure_ascii=False), file=file)


def save_plot(problem: Problem, tuned: Tuned, path: Path) -> None:
    """Draw the objective at each step, between the values before and after."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    steps, known = len(tuned.history), [x for x in (*tuned.history, tuned.before) if x >= 0]
    unit, scale = unit_for(tuned.metric, max(known))
    figure = Figure(figsize=(7, 4), dpi=130, layout="constrained")
    axes = figure.subplots()
    source = "fluid model" if problem.gradient == "smooth" else "mean of the step's pairs"
    losses = [value / scale for value in tuned.history]
    axes.plot(range(1, steps + 1), losses, ".-", color=BLUE, label=f"While tuning ({source})")
    for at, name, mean, (low, _), colour, marker in (
        (0, "Before", tuned.before, tuned.before_interval, GREY, "s"),
        (steps + 1, "After", tuned.after, tuned.after_interval, VERMILION, "D"),
    ):
        label = f"{name} (exact engine, {len(tuned.seeds)} fresh seeds, 95% interval)"
        axes.errorbar(
            at, mean / scale, (mean - low) / scale, fmt=marker, color=colour, capsize=4, label=label
        )
    tail = f", worst {problem.tail:.0%} of seeds" * (problem.tail < 1)
    axes.set(xlabel="Step", ylabel=f"{problem.about.label}{tail}" + f" ({unit})" * bool(unit))
    axes.set_title(f"Tuning {problem.scenario.name}", parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.25)
    axes.legend(fontsize="small")
    figure.savefig(data := io.BytesIO(), format="png")
    write_bytes(path, data.getvalue())

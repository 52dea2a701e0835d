"""What tuning found, and its files."""

import io
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuvec.inputs.document import plain, with_files
from gpuvec.inputs.files import write_bytes, write_whole
from gpuvec.inputs.schema import FORMAT_VERSION
from gpuvec.results.columns import unit_for
from gpuvec.results.palette import BLUE, GREY, VERMILION
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.tuning.problem import Problem


@dataclass(frozen=True)
class Tuned:
    """Before and after are from the exact engine, on `seeds`. Intervals are at 95%."""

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


def save_scenario(scenario: Scenario, path: Path) -> None:
    content = {"kind": scenario.kind, "version": FORMAT_VERSION, **plain(scenario.document.content)}

    def moved(name: str) -> str:
        if Path(name).is_absolute():
            return name
        file = scenario.document.folder / name
        return os.path.relpath(file.parent.resolve() / file.name, path.parent.resolve())

    with write_whole(path) as file:
        print(json.dumps(with_files(content, moved), indent=2, ensure_ascii=False), file=file)


def save_plot(problem: Problem, tuned: Tuned, path: Path) -> None:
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

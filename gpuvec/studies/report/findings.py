"""An experiment with all its statistics, and what must be said before any of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpuvec.inputs.errors import InputError
from gpuvec.results.columns import find_metric
from gpuvec.results.remarks import LEAVES_WORK_OUT, sentences
from gpuvec.runtime.simulator import described
from gpuvec.studies.report.experiment import Experiment
from gpuvec.studies.report.statistics import Analysis, analyse
from gpuvec.studies.report.words import as_text, count, some


@dataclass(frozen=True)
class Findings:
    experiment: Experiment
    analyses: dict[str, Analysis]  # of every metric that has a value, or was asked for
    featured: list[Analysis]  # the chief one first
    problems: list[str]
    whole: bool  # whether every run is there, and finished


def examine(experiment: Experiment, metrics: Sequence[str], baseline: Sequence[str]) -> Findings:
    simulator, rows = experiment.simulator, experiment.rows
    columns = described(simulator, rows)
    valued = [name for name in columns if rows[name].notna().any()]
    unfinished = bool((rows["status"] != "ok").any())
    asked = [
        find_metric(name, {**simulator.METRICS, **columns}, experiment.name) for name in metrics
    ]
    for name in asked:
        if name not in (columns if unfinished else valued):
            raise InputError(
                f"--metric {name}: no run has a value for it; use one of: {', '.join(valued)}"
            )
    usual = simulator.HEADLINE[0]
    present = [name for name in (*simulator.HEADLINE, *valued) if name in valued]
    chosen = list(dict.fromkeys(asked)) or ([usual] if unfinished else [*present, usual][:1])

    doubtful = {
        point
        for point, own in enumerate(experiment.remarks)
        if any(remark.kind in LEAVES_WORK_OUT for remark in own)
    }
    wanted = [name for name in columns if name in valued or name in chosen]
    analyses = analyse(experiment, wanted, experiment.choose_baseline(baseline), doubtful)
    featured = [analyses[name] for name in chosen]
    problems = [*experiment.problems, *_problems(experiment, featured)]
    if not asked and chosen != [usual]:
        problems.append(f"No run has a value for {usual}, so this report is on {chosen[0]}.")
    if not baseline and featured[0].baseline:
        stand_in = experiment.label(featured[0].baseline)
        problems.append(f"The first variant has no rows, so the baseline is {stand_in}.")
    return Findings(
        experiment, analyses, featured, problems, experiment.complete and not unfinished
    )


def _problems(experiment: Experiment, featured: list[Analysis]) -> Iterator[str]:
    chief, runs, several = featured[0], len(experiment.rows), len(experiment.points) > 1

    def where(counts: list[int]) -> str:
        named = [f"{n:,} of {experiment.label(at)}" for at, n in enumerate(counts) if n]
        return f" ({some(named)})" * several

    if any(unfinished := [int(own.unfinished.sum()) for own in chief.samples]):
        yield (
            f"{sum(unfinished):,} of {count(runs, 'run')} reached the time limit with work "
            f"unfinished{where(unfinished)}. Where such a run has no value, its variant has no "
            "mean, and it counts as the worst in quantiles and in seeds won. Its other values "
            "cover only what was done in time. Raise time_limit to see them end, unless a "
            "lasting fault keeps them from it."
        )
    for analysis in featured:
        gaps = [int((np.isnan(own.values) & ~own.unfinished).sum()) for own in analysis.samples]
        if any(gaps):
            yield (
                f"{analysis.column} has no value in {count(sum(gaps), 'finished run')}"
                f"{where(gaps)}, as when no job completes. A variant with such a run has no mean "
                "and no quantiles."
            )
    labels = list(map(experiment.label, range(len(experiment.points))))
    for sentence in sentences(
        labels, experiment.remarks, "In every variant" if several else labels[0]
    ):
        yield f"{as_text(sentence)}."
    seeds = [len(own.seeds) for own in chief.samples]
    fewer = [
        f"{experiment.label(other)} has {own.pairs:,} in common"
        for other, own in chief.comparisons.items()
        if seeds[other] and own.pairs < max(seeds[other], seeds[chief.baseline])
    ]
    if fewer:
        yield (
            "Not every variant has the same seeds as the baseline, and a comparison uses only "
            f"those that both have: {some(fewer)}."
        )

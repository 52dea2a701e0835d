"""What a report finds: the metrics that it compares, and what must be read before any figure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuvec.inputs.errors import InputError
from gpuvec.inputs.units import counted
from gpuvec.results.columns import HIGHER
from gpuvec.results.remarks import sentences
from gpuvec.studies.commands import program
from gpuvec.studies.recorded import RECORDED, find_simulated
from gpuvec.studies.report.decision import Contest
from gpuvec.studies.report.runs import Runs
from gpuvec.studies.report.statistics import Analysis
from gpuvec.studies.report.waits import Beside
from gpuvec.studies.report.words import as_text, some


@dataclass(frozen=True)
class Findings:
    runs: Runs
    analyses: dict[str, Analysis]  # of every simulated metric that has a value, or was asked for
    featured: list[Analysis]  # the chief one first
    contests: list[Contest]  # of each of those
    waits: list[Beside]  # those that the log recorded too
    problems: list[str]
    whole: bool  # whether every run is there, and finished


def examine(
    runs: Runs,
    metrics: Sequence[str],
    baseline: Sequence[str],
    tolerance: float,
    others: bool = True,
) -> Findings:
    """Analyse the `metrics`, or else the chief one, and with `others` the rest as well."""
    rows, columns = runs.rows, runs.columns.described(runs.rows)
    filled = [name for name in columns if rows[name].notna().any()]
    valued = [name for name in filled if not name.startswith(RECORDED)]
    unfinished = bool((rows["status"] != "ok").any())
    asked = [find_simulated(name, {**runs.columns.fixed, **columns}, runs.name) for name in metrics]
    for name in asked:
        if name not in (columns if unfinished else valued):
            raise InputError(
                f"--metric {name}: no run has a value for it; {_remedy(runs, name, valued)}"
            )
    # A training job's rate compares fairly, also where variants differ in their batch.
    rates = (name for name in runs.columns.leading(columns) if columns[name].better == HIGHER)
    usual = next(rates, runs.columns.chief[0])
    present = [name for name in (usual, *runs.columns.chief, *valued) if name in valued]
    chosen = list(dict.fromkeys(asked)) or ([usual] if unfinished else [*present, usual][:1])

    base = runs.choose_baseline(baseline)
    analyses = {
        name: Analysis(runs, name, metric, base, tolerance)
        for name, metric in columns.items()
        if (others and name in valued) or name in chosen
    }
    featured = [analyses[name] for name in chosen]
    problems = [*runs.problems, *_problems(runs, featured)]
    if not asked and chosen != [usual]:
        problems.append(f"No run has a value for {usual}, so this report is on {chosen[0]}.")
    if base and not baseline:
        stand_in = runs.variants[base].label
        problems.append(f"The first variant has no rows, so the baseline is {stand_in}.")
    waits = [Beside.of(own) for name, own in analyses.items() if RECORDED + name in filled]
    contests, whole = list(map(Contest, featured)), runs.complete and not unfinished
    return Findings(runs, analyses, featured, contests, waits, problems, whole)


def _remedy(runs: Runs, metric: str, valued: list[str]) -> str:
    given_now = (metric in runs.columns.of(own) for own in runs.scenarios.values())
    if metric not in runs.rows and any(given_now):
        return "an earlier gpuvec made these rows, so add seeds to the sweep, or run it anew"
    return f"use one of: {', '.join(valued)}"


def _problems(runs: Runs, featured: list[Analysis]) -> Iterator[str]:
    labels, several = [variant.label for variant in runs.variants], len(runs.variants) > 1

    def where(counts: list[int]) -> str:
        named = [f"{n:,} of {label}" for n, label in zip(counts, labels, strict=True) if n]
        return f" ({some(named)})" * several

    if deadlocks := int((runs.rows["status"] == "deadlock").sum()):
        yield (
            f"{deadlocks:,} of {counted(len(runs.rows), 'run')} ended in a deadlock, which no "
            "time_limit ends. Give 'until' to the fault that pauses links; "
            f"`{program()} run` names them."
        )
    if any(unfinished := [int(own.unfinished.sum()) for own in runs.variants]):
        yield (
            f"{sum(unfinished):,} of {counted(len(runs.rows), 'run')} reached the time limit with "
            f"work unfinished{where(unfinished)}. Where such a run has no value, its variant has "
            "no mean, and it counts as the worst in quantiles and in seeds won. Its other values "
            "cover only what was done in time. Raise time_limit to see them end, unless a "
            "lasting fault keeps them from it."
        )
    for analysis in featured:
        gaps = [int((own.missing & ~own.variant.unfinished).sum()) for own in analysis.samples]
        if any(gaps):
            yield (
                f"{analysis.column} has no value in {counted(sum(gaps), 'finished run')}"
                f"{where(gaps)}, as when no job completes. A variant with such a run has no mean "
                "and no quantiles."
            )
    remarks = [variant.remarks for variant in runs.variants]
    for sentence in sentences(labels, remarks, "In every variant" if several else labels[0]):
        yield f"{as_text(sentence)}."
    fewer = [
        f"{other.variant.label} has {own.pairs:,} in common"
        for other, own in featured[0].comparisons.items()
        if len(other.values)
        and not (other.variant.alike and featured[0].baseline.variant.alike)
        and own.pairs < max(len(other.values), len(featured[0].baseline.values))
    ]
    if fewer:
        yield (
            "Not every variant has the same seeds as the baseline, and a comparison uses only "
            f"those that both have: {some(fewer)}."
        )

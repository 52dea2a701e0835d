"""What a report says in words: what must be read first, and the verdict on each metric."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from gpuvec.inputs.errors import InputError
from gpuvec.inputs.units import counted
from gpuvec.results.columns import HIGHER, NEITHER
from gpuvec.results.remarks import sentences
from gpuvec.studies.recorded import RECORDED, find_simulated
from gpuvec.studies.report.runs import Runs
from gpuvec.studies.report.statistics import Analysis, Reading, SeedValues
from gpuvec.studies.report.waits import Beside
from gpuvec.studies.report.words import as_text, percent, some

_ONE_BY_ONE = 3
_CLEAR = (Reading.BETTER, Reading.WORSE, Reading.LOWER, Reading.HIGHER)
_TALLIED = {
    Reading.UNCLEAR: "too close to tell",
    Reading.IDENTICAL: "identical",
    Reading.ONE_SEED: "undecided on one seed",
    Reading.NO_MEAN: "with no mean to compare",
    Reading.UNPAIRED: "with no seed in common",
}


@dataclass(frozen=True)
class Findings:
    runs: Runs
    analyses: dict[str, Analysis]  # of every simulated metric that has a value, or was asked for
    featured: list[Analysis]  # the chief one first
    waits: list[Beside]  # those that the log recorded too
    problems: list[str]
    whole: bool  # whether every run is there, and finished


def examine(runs: Runs, metrics: Sequence[str], baseline: Sequence[str]) -> Findings:
    rows, columns = runs.rows, runs.columns.described(runs.rows)
    filled = [name for name in columns if rows[name].notna().any()]
    valued = [name for name in filled if not name.startswith(RECORDED)]
    unfinished = bool((rows["status"] != "ok").any())
    asked = [find_simulated(name, {**runs.columns.fixed, **columns}, runs.name) for name in metrics]
    for name in asked:
        if name not in (columns if unfinished else valued):
            raise InputError(
                f"--metric {name}: no run has a value for it; use one of: {', '.join(valued)}"
            )
    # A training job's rate compares fairly, also where variants differ in their batch.
    rates = (name for name in runs.columns.leading(columns) if columns[name].better == HIGHER)
    usual = next(rates, runs.columns.chief[0])
    present = [name for name in (usual, *runs.columns.chief, *valued) if name in valued]
    chosen = list(dict.fromkeys(asked)) or ([usual] if unfinished else [*present, usual][:1])

    base = runs.choose_baseline(baseline)
    analyses = {
        name: Analysis(runs, name, metric, base)
        for name, metric in columns.items()
        if name in valued or name in chosen
    }
    featured = [analyses[name] for name in chosen]
    problems = [*runs.problems, *_problems(runs, featured)]
    if not asked and chosen != [usual]:
        problems.append(f"No run has a value for {usual}, so this report is on {chosen[0]}.")
    if base and not baseline:
        stand_in = runs.variants[base].label
        problems.append(f"The first variant has no rows, so the baseline is {stand_in}.")
    waits = [Beside.of(own) for name, own in analyses.items() if RECORDED + name in filled]
    return Findings(runs, analyses, featured, waits, problems, runs.complete and not unfinished)


def _problems(runs: Runs, featured: list[Analysis]) -> Iterator[str]:
    labels, several = [variant.label for variant in runs.variants], len(runs.variants) > 1

    def where(counts: list[int]) -> str:
        named = [f"{n:,} of {label}" for n, label in zip(counts, labels, strict=True) if n]
        return f" ({some(named)})" * several

    if deadlocks := int((runs.rows["status"] == "deadlock").sum()):
        yield (
            f"{deadlocks:,} of {counted(len(runs.rows), 'run')} ended in a deadlock, which no "
            "time_limit ends. Give 'until' to the fault that pauses links; `gpuvec run` names them."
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
        and own.pairs < max(len(other.values), len(featured[0].baseline.values))
    ]
    if fewer:
        yield (
            "Not every variant has the same seeds as the baseline, and a comparison uses only "
            f"those that both have: {some(fewer)}."
        )


def verdict(analysis: Analysis) -> list[str]:
    """What the seeds show about one metric, in a few sentences."""
    name, base = analysis.metric.label, analysis.baseline
    others, mean = [own for own in analysis.present if own is not base], _mean(analysis, base)
    if not others:
        lone = len(base.values) == 1
        return [f"{name}: {mean}.", *["One seed is one random draw, with no interval."] * lone]
    opening = f"{name} for the baseline ({base.variant.label}): {mean}."
    if len(others) <= _ONE_BY_ONE:
        best = _best(analysis) if any(own.unsound for own in analysis.present) else ()
        return [opening, *(_against(analysis, other) for other in others), *best]
    return [opening, *_among_many(analysis, others)]


def _mean(analysis: Analysis, sample: SeedValues) -> str:
    if gaps := sample.missing.sum():
        return f"no mean ({gaps:,} of {counted(len(sample.values), 'run')} without a value)"
    amount = analysis.scale.amount(analysis.scale.mean(sample.mean))
    undone = ", leaving out unfinished work" * sample.flattered
    return f"{amount} over {counted(len(sample.values), 'seed')}{undone}"


def _against(analysis: Analysis, other: SeedValues) -> str:
    own, scale = analysis.comparisons[other], analysis.scale
    name, base = other.variant.label, "the baseline"
    relative = "" if math.isnan(own.relative.mean) else f" ({percent(own.relative, False)})"
    change = scale.amount(scale.mean(own.difference, "+")) + relative
    record = ""
    if own.record:
        won, tied, _ = own.record
        verb = "was lower in" if analysis.metric.better == NEITHER else "won"
        record = f" It {verb} {won:,} of {counted(own.pairs, 'seed')}"
        record += f" and tied {tied:,}." if tied else "."
    if own.flattered:
        record += " Unfinished work is left out, which can flatter a variant."
    for sample in filter(attrgetter("too_large"), (other, analysis.baseline)):
        record += f" {sample.variant.label} would not fit in a GPU's memory."
    for sample in filter(attrgetter("mispriced"), (other, analysis.baseline)):
        record += f" {sample.variant.label} has the energy model of another GPU."
    match own.reading:
        case Reading.UNPAIRED:
            return f"{name} has no seed in common with {base}, so there is no paired difference."
        case Reading.NO_MEAN:
            return f"{name} cannot be compared with {base} by means, as runs lack values.{record}"
        case Reading.IDENTICAL:
            return f"{name} and {base} are identical in all {own.pairs:,} seeds."
        case Reading.ONE_SEED:
            return f"{name} differs by {change}, but one seed cannot tell that from chance."
        case Reading.UNCLEAR:
            return (
                f"These seeds cannot tell {name} from {base}: the difference, {change}, "
                f"could be 0.{record}"
            )
    return f"{name} is {own.reading.value} than {base}: {change}.{record}"


def _among_many(analysis: Analysis, others: list[SeedValues]) -> Iterator[str]:
    tally = Counter(analysis.comparisons[other].reading for other in others)
    parts = [f"{tally[own]:,} {_TALLIED.get(own, own.value)}" for own in Reading if tally[own]]
    yield f"The {len(others):,} other variants, against it: {', '.join(parts)}."
    yield from _best(analysis)
    if any(tally[reading] for reading in _CLEAR):
        yield "Where nothing differs, about 1 comparison in 20 still looks real by chance."


def _best(analysis: Analysis) -> Iterator[str]:
    best, *rest = analysis.ranked()
    if not best.missing.any():
        word = "lowest" if analysis.metric.better == NEITHER else "best"
        if analysis.flattered and not best.flattered:
            word += " of those that left little work undone"
        if any(own.too_large for own in analysis.present):
            word += (
                ", though it does not fit," if best.too_large else " of those that fit in memory"
            )
        if not best.unmeasured and any(own.unmeasured for own in analysis.present):
            word += " with a power cap in the measured range"
        if best.mispriced:
            word += ", though with the energy model of another GPU,"
        elif any(own.mispriced for own in analysis.present):
            word += " with the energy model of its own GPU"
        change = ""
        if (own := analysis.comparisons.get(best)) and not math.isnan(own.relative.mean):
            change = f", {percent(own.relative, False)} from the baseline"
        yield f"The {word} is {best.variant.label}: {_mean(analysis, best)}{change}."
        close = (Reading.UNCLEAR, Reading.IDENTICAL, Reading.ONE_SEED)
        rest = [other for other in rest if best.unsound or not other.unsound]
        if peers := [other.variant.label for other in rest if other.against(best).reading in close]:
            yield f"These seeds cannot tell it from {counted(len(peers), 'other')}: {some(peers)}."

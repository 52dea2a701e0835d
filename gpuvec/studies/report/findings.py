"""What a report says in words: what must be read first, and the verdict on each metric."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpuvec.inputs.errors import InputError
from gpuvec.results.columns import NEITHER, find_metric
from gpuvec.results.remarks import LEAVES_WORK_OUT, sentences
from gpuvec.studies.report.runs import Runs
from gpuvec.studies.report.statistics import Analysis, Reading, analyse
from gpuvec.studies.report.words import as_text, count, percent, some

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
    analyses: dict[str, Analysis]  # of every metric that has a value, or was asked for
    featured: list[Analysis]  # the chief one first
    problems: list[str]
    whole: bool  # whether every run is there, and finished


def examine(runs: Runs, metrics: Sequence[str], baseline: Sequence[str]) -> Findings:
    rows, columns = runs.rows, runs.columns.described(runs.rows)
    valued = [name for name in columns if rows[name].notna().any()]
    unfinished = bool((rows["status"] != "ok").any())
    asked = [find_metric(name, {**runs.columns.fixed, **columns}, runs.name) for name in metrics]
    for name in asked:
        if name not in (columns if unfinished else valued):
            raise InputError(
                f"--metric {name}: no run has a value for it; use one of: {', '.join(valued)}"
            )
    usual = runs.columns.chief[0]
    present = [name for name in (*runs.columns.chief, *valued) if name in valued]
    chosen = list(dict.fromkeys(asked)) or ([usual] if unfinished else [*present, usual][:1])

    doubtful = {
        point
        for point, own in enumerate(runs.remarks)
        if any(remark.kind in LEAVES_WORK_OUT for remark in own)
    }
    wanted = [name for name in columns if name in valued or name in chosen]
    analyses = analyse(runs, wanted, runs.choose_baseline(baseline), doubtful)
    featured = [analyses[name] for name in chosen]
    problems = [*runs.problems, *_problems(runs, featured)]
    if not asked and chosen != [usual]:
        problems.append(f"No run has a value for {usual}, so this report is on {chosen[0]}.")
    if not baseline and featured[0].baseline:
        stand_in = runs.label(featured[0].baseline)
        problems.append(f"The first variant has no rows, so the baseline is {stand_in}.")
    return Findings(runs, analyses, featured, problems, runs.complete and not unfinished)


def _problems(runs: Runs, featured: list[Analysis]) -> Iterator[str]:
    chief, total, several = featured[0], len(runs.rows), len(runs.points) > 1

    def where(counts: list[int]) -> str:
        named = [f"{n:,} of {runs.label(at)}" for at, n in enumerate(counts) if n]
        return f" ({some(named)})" * several

    if any(unfinished := [int(own.unfinished.sum()) for own in chief.samples]):
        yield (
            f"{sum(unfinished):,} of {count(total, 'run')} reached the time limit with work "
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
    labels = list(map(runs.label, range(len(runs.points))))
    for sentence in sentences(labels, runs.remarks, "In every variant" if several else labels[0]):
        yield f"{as_text(sentence)}."
    seeds = [len(own.seeds) for own in chief.samples]
    fewer = [
        f"{runs.label(other)} has {own.pairs:,} in common"
        for other, own in chief.comparisons.items()
        if seeds[other] and own.pairs < max(seeds[other], seeds[chief.baseline])
    ]
    if fewer:
        yield (
            "Not every variant has the same seeds as the baseline, and a comparison uses only "
            f"those that both have: {some(fewer)}."
        )


def verdict(runs: Runs, analysis: Analysis) -> list[str]:
    """What the seeds show about one metric, in a few sentences."""
    others = [at for at in analysis.comparisons if len(analysis.samples[at].seeds)]
    name, base = analysis.metric.label, runs.label(analysis.baseline)
    mean = _mean(analysis, analysis.baseline)
    if not others:
        lone = len(analysis.samples[analysis.baseline].seeds) == 1
        return [f"{name}: {mean}.", *["One seed is one random draw, with no interval."] * lone]
    opening = f"{name} for the baseline ({base}): {mean}."
    if len(others) <= _ONE_BY_ONE:
        return [opening, *(_against(runs, analysis, other) for other in others)]
    return [opening, *_among_many(runs, analysis, others)]


def _mean(analysis: Analysis, point: int) -> str:
    mean, sample = analysis.summaries[point].mean, analysis.samples[point]
    if math.isnan(mean.mean):
        gaps = int(np.isnan(sample.values).sum())
        return f"no mean ({gaps:,} of {count(len(sample.seeds), 'run')} without a value)"
    amount = analysis.scale.amount(analysis.scale.mean(mean))
    undone = ", leaving out unfinished work" * (point in analysis.flattered)
    return f"{amount} over {count(len(sample.seeds), 'seed')}{undone}"


def _against(runs: Runs, analysis: Analysis, other: int) -> str:
    own, scale = analysis.comparisons[other], analysis.scale
    name, base = runs.label(other), "the baseline"
    relative = "" if math.isnan(own.relative.mean) else f" ({percent(own.relative, False)})"
    change = scale.amount(scale.mean(own.difference, "+")) + relative
    record = ""
    if own.record:
        won, tied, _ = own.record
        verb = "was lower in" if analysis.metric.better == NEITHER else "won"
        record = f" It {verb} {won:,} of {count(own.pairs, 'seed')}"
        record += f" and tied {tied:,}." if tied else "."
    if {other, analysis.baseline} & analysis.flattered:
        record += " Unfinished work is left out, which can flatter a variant."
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


def _among_many(runs: Runs, analysis: Analysis, others: list[int]) -> Iterator[str]:
    tally = Counter(analysis.comparisons[other].reading for other in others)
    parts = [f"{tally[own]:,} {_TALLIED.get(own, own.value)}" for own in Reading if tally[own]]
    yield f"The {len(others):,} other variants, against it: {', '.join(parts)}."
    best, *rest = analysis.ranked()
    if not math.isnan(analysis.summaries[best].mean.mean):
        word = "lowest" if analysis.metric.better == NEITHER else "best"
        if analysis.flattered and best not in analysis.flattered:
            word += " of those that left little work undone"
        own = analysis.comparisons.get(best)
        change = ""
        if own and not math.isnan(own.relative.mean):
            change = f", {percent(own.relative, False)} from the baseline"
        yield f"The {word} is {runs.label(best)}: {_mean(analysis, best)}{change}."
        close = (Reading.UNCLEAR, Reading.IDENTICAL, Reading.ONE_SEED)
        if peers := [at for at in rest if analysis.compare(best, at).reading in close]:
            names = some([runs.label(at) for at in peers])
            yield f"These seeds cannot tell it from {count(len(peers), 'other')}: {names}."
    if any(tally[reading] for reading in _CLEAR):
        yield "Where nothing differs, about 1 comparison in 20 still looks real by chance."

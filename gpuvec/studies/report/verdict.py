"""What the seeds show about one metric, in a few sentences."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpuvec.results.columns import NEITHER
from gpuvec.studies.report.experiment import Experiment
from gpuvec.studies.report.statistics import Analysis, Reading
from gpuvec.studies.report.words import count, percent, some

_ONE_BY_ONE = 3
_CLEAR = (Reading.BETTER, Reading.WORSE, Reading.LOWER, Reading.HIGHER)
_TALLIED = {
    Reading.UNCLEAR: "too close to tell",
    Reading.IDENTICAL: "identical",
    Reading.ONE_SEED: "undecided on one seed",
    Reading.NO_MEAN: "with no mean to compare",
    Reading.UNPAIRED: "with no seed in common",
}


def verdict(experiment: Experiment, analysis: Analysis) -> list[str]:
    others = [at for at in analysis.comparisons if len(analysis.samples[at].seeds)]
    name, base = analysis.metric.label, experiment.label(analysis.baseline)
    mean = _mean(analysis, analysis.baseline)
    if not others:
        lone = len(analysis.samples[analysis.baseline].seeds) == 1
        return [f"{name}: {mean}.", *["One seed is one random draw, with no interval."] * lone]
    opening = f"{name} for the baseline ({base}): {mean}."
    if len(others) <= _ONE_BY_ONE:
        return [opening, *(_against(experiment, analysis, other) for other in others)]
    return [opening, *_among_many(experiment, analysis, others)]


def _mean(analysis: Analysis, point: int) -> str:
    mean, sample = analysis.summaries[point].mean, analysis.samples[point]
    if math.isnan(mean.mean):
        gaps = int(np.isnan(sample.values).sum())
        return f"no mean ({gaps:,} of {count(len(sample.seeds), 'run')} without a value)"
    amount = analysis.scale.amount(analysis.scale.mean(mean))
    undone = ", leaving out unfinished work" * (point in analysis.flattered)
    return f"{amount} over {count(len(sample.seeds), 'seed')}{undone}"


def _against(experiment: Experiment, analysis: Analysis, other: int) -> str:
    own, scale = analysis.comparisons[other], analysis.scale
    name, base = experiment.label(other), "the baseline"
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


def _among_many(experiment: Experiment, analysis: Analysis, others: list[int]) -> Iterator[str]:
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
        yield f"The {word} is {experiment.label(best)}: {_mean(analysis, best)}{change}."
        close = (Reading.UNCLEAR, Reading.IDENTICAL, Reading.ONE_SEED)
        if peers := [at for at in rest if analysis.compare(best, at).reading in close]:
            names = some([experiment.label(at) for at in peers])
            yield f"These seeds cannot tell it from {count(len(peers), 'other')}: {names}."
    if any(tally[reading] for reading in _CLEAR):
        yield "Where nothing differs, about 1 comparison in 20 still looks real by chance."

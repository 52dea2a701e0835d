"""One metric: each variant's summary over its seeds, and its comparison with another variant."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuvec.results.columns import HIGHER, LOWER, NEITHER, Metric
from gpuvec.results.intervals import (
    Estimate,
    Quantile,
    estimate,
    paired_change,
    paired_difference,
    quantile,
)
from gpuvec.runtime.simulator import described
from gpuvec.studies.report.experiment import Experiment
from gpuvec.studies.report.words import Scale

QUANTILES = {"median": 0.5, "p95": 0.95, "p99": 0.99}
_UNKNOWN = Estimate(math.nan, math.nan)

Floats = NDArray[np.float64]


class Sample(NamedTuple):
    """One variant's runs, in the order of their seeds."""

    seeds: NDArray[np.int64]
    values: Floats  # NaN where there is none
    unfinished: NDArray[np.bool_]

    def pick(self, places: NDArray[np.intp]) -> "Sample":
        return Sample(self.seeds[places], self.values[places], self.unfinished[places])


class Summary(NamedTuple):
    mean: Estimate
    quantiles: dict[str, Quantile]
    worst: int | None  # a place in the sample


class Reading(Enum):
    BETTER = "better"
    WORSE = "worse"
    LOWER = "lower"
    HIGHER = "higher"
    UNCLEAR = "cannot be told apart"
    IDENTICAL = "identical in every seed"
    ONE_SEED = "one seed cannot tell"
    NO_MEAN = "no mean to compare"
    UNPAIRED = "no seed in common"


class Comparison(NamedTuple):
    """Over the seeds that both variants have."""

    pairs: int
    difference: Estimate
    relative: Estimate
    record: tuple[int, int, int] | None  # seeds won, tied and lost; with no better way, lower wins
    reading: Reading


@dataclass(frozen=True)
class Analysis:
    column: str
    metric: Metric
    scale: Scale
    baseline: int
    samples: list[Sample]
    summaries: list[Summary]
    comparisons: dict[int, Comparison]  # with the baseline, of every other variant
    flattered: frozenset[int]  # variants whose values leave out much unfinished work

    @property
    def heading(self) -> str:
        return self.scale.heading(self.metric.label)

    def compare(self, baseline: int, other: int) -> Comparison:
        fair = not {baseline, other} & self.flattered
        return _compare(self.samples[baseline], self.samples[other], self.metric, fair)

    def ranked(self) -> list[int]:
        """The variants with rows, best first. Those that left work undone cannot lead."""

        def badness(point: int) -> tuple[bool, bool, float]:
            mean = self.summaries[point].mean.mean
            unknown = math.isnan(mean)
            return unknown, point in self.flattered, 0 if unknown else _sign(self.metric) * mean

        present = (at for at in (self.baseline, *self.comparisons) if len(self.samples[at].seeds))
        return sorted(present, key=badness)

    def worst_run(self) -> tuple[int, int]:
        """Its variant, and its place in that one's sample."""
        runs = [(at, own.worst) for at, own in enumerate(self.summaries) if own.worst is not None]
        picked = (np.array([self.samples[at][i][place] for at, place in runs]) for i in range(3))
        return runs[_worst(Sample(*picked), self.metric)]


def analyse(
    experiment: Experiment, columns: Sequence[str], baseline: int, doubtful: set[int]
) -> dict[str, Analysis]:
    """`doubtful` are the variants whose times leave work out."""
    rows = experiment.rows
    edges = np.cumsum([len(own) for own in experiment.variants])[:-1]
    seeds = np.split(rows["seed"].to_numpy(np.int64), edges)
    unfinished = np.split((rows["status"] != "ok").to_numpy(bool), edges)
    cut_short = {at for at, own in enumerate(unfinished) if own.any()}
    analyses = {}
    for column, metric in described(experiment.simulator, columns).items():
        values = np.split(rows[column].to_numpy(np.float64, na_value=np.nan), edges)
        samples = list(map(Sample, seeds, values, unfinished))
        summaries = [_summarise(sample, metric) for sample in samples]
        typical = [v for own in summaries for v in (own.mean.mean, own.quantiles["median"].value)]
        scale = Scale.of(column, max((value for value in typical if value > 0), default=0))
        # Drops stop growing when a run is stopped, and queues stand empty while flows are cut off.
        of_the_run = metric.whole or column.endswith("_bytes")
        mishaps = of_the_run and metric.better == LOWER and "unfinished" not in column
        flattered = frozenset(
            doubtful | cut_short if metric.partial else cut_short if mishaps else ()
        )
        own = Analysis(column, metric, scale, baseline, samples, summaries, {}, flattered)
        others = (at for at in range(len(samples)) if at != baseline)
        own.comparisons.update({other: own.compare(baseline, other) for other in others})
        analyses[column] = own
    return analyses


def paired(baseline: Sample, other: Sample) -> tuple[Sample, Sample]:
    if np.array_equal(baseline.seeds, other.seeds):
        return baseline, other
    _, first, second = np.intersect1d(baseline.seeds, other.seeds, True, return_indices=True)
    return baseline.pick(first), other.pick(second)


def _sign(metric: Metric) -> int:
    """Of a change for the worse."""
    return -1 if metric.better == HIGHER else 1


def _censored(sample: Sample, metric: Metric) -> Floats:
    """An unfinished run with no value is worse than any that has one. Other gaps stay unknown."""
    lost = np.isnan(sample.values) & sample.unfinished
    return np.where(lost, _sign(metric) * np.inf, sample.values)


def _worst(sample: Sample, metric: Metric) -> int:
    badness = np.nan_to_num(_sign(metric) * sample.values, nan=np.inf)
    eligible = sample.unfinished | ~sample.unfinished.any()
    return int(np.where(eligible, badness, -np.inf).argmax())


def _summarise(sample: Sample, metric: Metric) -> Summary:
    censored = _censored(sample, metric)
    quantiles = {name: quantile(censored, share) for name, share in QUANTILES.items()}
    if not len(censored):
        return Summary(_UNKNOWN, quantiles, None)
    return Summary(estimate(sample.values), quantiles, _worst(sample, metric))


def _compare(baseline: Sample, other: Sample, metric: Metric, fair: bool) -> Comparison:
    baseline, other = paired(baseline, other)
    if not (pairs := len(other.seeds)):
        return Comparison(0, _UNKNOWN, _UNKNOWN, None, Reading.UNPAIRED)
    before, after = (_sign(metric) * _censored(own, metric) for own in (baseline, other))
    won, tied, lost = (int(own.sum()) for own in (after < before, after == before, after > before))
    difference = paired_difference(baseline.values, other.values)
    if math.isnan(difference.mean):
        reading = Reading.NO_MEAN
    elif pairs == 1:
        reading = Reading.ONE_SEED
    elif tied == pairs:
        reading = Reading.IDENTICAL
    elif abs(difference.mean) <= difference.margin:
        reading = Reading.UNCLEAR
    elif metric.better == NEITHER or not fair:
        reading = Reading.HIGHER if difference.mean > 0 else Reading.LOWER
    else:
        reading = Reading.WORSE if _sign(metric) * difference.mean > 0 else Reading.BETTER
    record = (won, tied, lost) if won + tied + lost == pairs else None
    relative = paired_change(baseline.values, other.values)
    return Comparison(pairs, difference, relative, record, reading)

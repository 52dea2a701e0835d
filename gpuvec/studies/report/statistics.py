"""Each variant's distribution over its seeds, its comparison with the baseline, and summary.csv."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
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
from gpuvec.studies.report.runs import Runs
from gpuvec.studies.report.words import Scale, as_text

QUANTILES = {"median": 0.5, "p95": 0.95, "p99": 0.99}
MOST_SHOWN, _WORST_SHOWN = 40, 10  # variants
_UNKNOWN = Estimate(math.nan, math.nan)

Floats = NDArray[np.float64]


class SeedValues(NamedTuple):
    """One variant's runs, in the order of their seeds."""

    seeds: NDArray[np.int64]
    values: Floats  # NaN where there is none
    unfinished: NDArray[np.bool_]

    def pick(self, places: NDArray[np.intp]) -> "SeedValues":
        return SeedValues(self.seeds[places], self.values[places], self.unfinished[places])


class Distribution(NamedTuple):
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
    samples: list[SeedValues]
    summaries: list[Distribution]
    flattered: frozenset[int]  # variants whose values leave out much unfinished work

    @property
    def heading(self) -> str:
        return self.scale.heading(self.metric.label)

    @cached_property
    def comparisons(self) -> dict[int, Comparison]:
        """Every other variant, against the baseline."""
        others = (at for at in range(len(self.samples)) if at != self.baseline)
        return {other: self.compare(self.baseline, other) for other in others}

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

    def shown(self) -> list[int]:
        """All the variants in order or, of too many, the baseline, the best and the worst."""
        if len(self.samples) <= MOST_SHOWN:
            return list(range(len(self.samples)))
        ranked = [point for point in self.ranked() if point != self.baseline]
        ends = ranked[: MOST_SHOWN - _WORST_SHOWN - 1] + ranked[-_WORST_SHOWN:]
        return [self.baseline, *dict.fromkeys(ends)]

    def worst_run(self) -> tuple[int, int]:
        """Its variant, and its place in that one's sample."""
        runs = [(at, own.worst) for at, own in enumerate(self.summaries) if own.worst is not None]
        picked = (np.array([self.samples[at][i][place] for at, place in runs]) for i in range(3))
        return runs[_worst(SeedValues(*picked), self.metric)]


def analyse(
    runs: Runs, columns: Sequence[str], baseline: int, doubtful: set[int]
) -> dict[str, Analysis]:
    """`doubtful` are the variants whose times leave work out."""
    rows = runs.rows
    edges = np.cumsum([len(own) for own in runs.variants])[:-1]
    seeds = np.split(rows["seed"].to_numpy(np.int64), edges)
    unfinished = np.split((rows["status"] != "ok").to_numpy(bool), edges)
    cut_short = {at for at, own in enumerate(unfinished) if own.any()}
    analyses = {}
    for column, metric in runs.columns.described(columns).items():
        values = np.split(rows[column].to_numpy(np.float64, na_value=np.nan), edges)
        samples = list(map(SeedValues, seeds, values, unfinished))
        summaries = [_summarise(sample, metric) for sample in samples]
        typical = [v for own in summaries for v in (own.mean.mean, own.quantiles["median"].value)]
        scale = Scale.of(column, max((value for value in typical if value > 0), default=0))
        # Drops stop growing when a run is stopped, and queues stand empty while flows are cut off.
        of_the_run = metric.whole or column.endswith("_bytes")
        mishaps = of_the_run and metric.better == LOWER and "unfinished" not in column
        flattered = frozenset(
            doubtful | cut_short if metric.partial else cut_short if mishaps else ()
        )
        analyses[column] = Analysis(column, metric, scale, baseline, samples, summaries, flattered)
    return analyses


def paired(baseline: SeedValues, other: SeedValues) -> tuple[SeedValues, SeedValues]:
    if np.array_equal(baseline.seeds, other.seeds):
        return baseline, other
    _, first, second = np.intersect1d(baseline.seeds, other.seeds, True, return_indices=True)
    return baseline.pick(first), other.pick(second)


def _sign(metric: Metric) -> int:
    """Of a change for the worse."""
    return -1 if metric.better == HIGHER else 1


def _censored(sample: SeedValues, metric: Metric) -> Floats:
    """An unfinished run with no value is worse than any that has one. Other gaps stay unknown."""
    lost = np.isnan(sample.values) & sample.unfinished
    return np.where(lost, _sign(metric) * np.inf, sample.values)


def _worst(sample: SeedValues, metric: Metric) -> int:
    badness = np.nan_to_num(_sign(metric) * sample.values, nan=np.inf)
    eligible = sample.unfinished | ~sample.unfinished.any()
    return int(np.where(eligible, badness, -np.inf).argmax())


def _summarise(sample: SeedValues, metric: Metric) -> Distribution:
    censored = _censored(sample, metric)
    quantiles = {name: quantile(censored, share) for name, share in QUANTILES.items()}
    if not len(censored):
        return Distribution(_UNKNOWN, quantiles, None)
    return Distribution(estimate(sample.values), quantiles, _worst(sample, metric))


def _compare(baseline: SeedValues, other: SeedValues, metric: Metric, fair: bool) -> Comparison:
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


def _with_bounds(*names: str) -> list[str]:
    return [name + end for name in names for end in ("", "_low", "_high")]


_COLUMNS = [
    *("metric", "seeds", "unfinished", "missing", *_with_bounds("mean", *QUANTILES)),
    *("paired_seeds", *_with_bounds("difference", "change"), "won", "tied", "lost", "reading"),
    *("partial", "worst_seed", "worst_value", "replay"),
]
_WHOLE = ("paired_seeds", "won", "tied", "lost", "worst_seed")


def summary(runs: Runs, analyses: Sequence[Analysis]) -> pd.DataFrame:
    """A row for every variant and metric, unrounded and in the metric's own unit."""
    points = range(len(runs.points))
    rows = [_row(runs, analysis, point) for point in points for analysis in analyses]
    table = pd.DataFrame(rows, columns=_COLUMNS).replace([np.inf, -np.inf], np.nan)
    keys = {"scenario": [runs.name] * len(points)}
    for key in runs.points[0]:
        name = f"key_{key}" if key in _COLUMNS else key
        keys[name] = [_cell(point[key]) for point in runs.points]
    names = pd.DataFrame(keys, dtype=object).loc[np.repeat(points, len(analyses))]
    table = table.astype(dict.fromkeys(_WHOLE, "Int64"))
    return pd.concat([names.reset_index(drop=True), table], axis=1)


def _cell(value: Any) -> Any:
    return value if isinstance(value, int | float | None) else as_text(value)


def _row(runs: Runs, analysis: Analysis, point: int) -> dict[str, Any]:
    sample, own = analysis.samples[point], analysis.summaries[point]
    row: dict[str, Any] = {
        "metric": analysis.column,
        "seeds": len(sample.seeds),
        "unfinished": int(sample.unfinished.sum()),
        "missing": int(np.isnan(sample.values).sum()),
        "reading": "baseline",
        "partial": point in analysis.flattered,
        **_interval("mean", own.mean),
    }
    for name, bounded in own.quantiles.items():
        row.update(zip(_with_bounds(name), bounded, strict=True))
    if versus := analysis.comparisons.get(point):
        row |= _interval("difference", versus.difference) | _interval("change", versus.relative)
        row.update(zip(("won", "tied", "lost"), versus.record or (), strict=False))
        row.update(paired_seeds=versus.pairs, reading=versus.reading.value)
    if own.worst is not None:
        row.update(worst_seed=int(sample.seeds[own.worst]), worst_value=sample.values[own.worst])
        row.update(replay=runs.replay_command(point, own.worst))
    return row


def _interval(name: str, estimate: Estimate) -> dict[str, float]:
    mean, margin = estimate
    return dict(zip(_with_bounds(name), (mean, mean - margin, mean + margin), strict=True))

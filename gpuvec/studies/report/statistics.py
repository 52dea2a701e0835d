"""Each variant's distribution over its seeds, and its comparison with the baseline."""

import math
from enum import Enum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuvec.results.columns import HIGHER, LOWER, NEITHER, OF_ENERGY, Metric
from gpuvec.results.intervals import TOLERANCE, Estimate, estimate, paired_change, quantile
from gpuvec.results.remarks import LEAVES_WORK_OUT, Concern, flaws
from gpuvec.runtime.simulator import Floats
from gpuvec.studies.report.runs import Runs, Variant
from gpuvec.studies.report.words import Scale

QUANTILES = {"median": 0.5, "p95": 0.95, "p99": 0.99}
MOST_SHOWN, _WORST_SHOWN = 40, 10  # variants
_UNKNOWN = Estimate(math.nan, math.nan)
_OF_THE_SYSTEM = {Concern.OVERLOADED, Concern.REJECTED, Concern.LOSSY}  # whichever key is varied


class Reading(Enum):
    BETTER = "better"
    WORSE = "worse"
    LOWER = "lower"
    HIGHER = "higher"
    UNCLEAR = "cannot be told apart"
    NEGLIGIBLE = "too small to matter"
    IDENTICAL = "identical in every seed"
    ONE_SEED = "one seed cannot tell"
    ONE_OBSERVATION = "one observation"
    NO_MEAN = "no mean to compare"
    UNPAIRED = "no seed in common"


class Comparison(NamedTuple):
    """One variant against another, over the seeds that both have."""

    pairs: int  # 1 where each variant gave the same run in every seed
    difference: Estimate
    relative: Estimate
    record: tuple[int, int, int] | None  # seeds won, tied and lost; with no better way, lower wins
    reading: Reading
    flattered: bool  # whether either variant is


class SeedValues:
    """One variant's values of one metric, in the order of their seeds. A missing one is NaN."""

    def __init__(
        self, variant: Variant, values: Floats, column: str, metric: Metric, mispriced: bool = False
    ) -> None:
        self.variant, self.values, self.metric = variant, values, metric
        self.mispriced = mispriced  # by another GPU's energy model, unlike some other variant
        self.missing = np.isnan(self.values)
        self.worse = -1 if metric.better == HIGHER else 1  # the sign of a change for the worse
        self.observations = count = 1 if variant.alike else len(values)
        self.mean = estimate(values[:count]) if count else _UNKNOWN
        censored = self.worse * self.badness[:count]
        self.quantiles = {name: quantile(censored, share) for name, share in QUANTILES.items()}
        # Drops stop growing when a run is stopped, and queues stand empty while flows are cut off.
        of_the_run = metric.whole or column.endswith("_bytes")
        mishaps = of_the_run and metric.better == LOWER and "unfinished" not in column
        doubtful = any(remark.kind in LEAVES_WORK_OUT for remark in variant.remarks)
        cut_short = bool(variant.unfinished.any())
        # Whether its values leave out much unfinished work.
        self.flattered = (doubtful or cut_short) if metric.partial else (mishaps and cut_short)
        self.too_large = any(remark.kind is Concern.OUT_OF_MEMORY for remark in variant.remarks)
        self.unmeasured = any(remark.kind is Concern.UNMEASURED for remark in variant.remarks)
        self.lossy = any(remark.kind is Concern.LOSSY for remark in variant.remarks)
        failing = (own for own in variant.remarks if own.kind in _OF_THE_SYSTEM)
        failed = cut_short or bool(flaws(failing, (), column, metric))
        self.ruled_out = self.flattered or self.unsound or failed  # as a recommendation

    @property
    def unsound(self) -> bool:
        """Whether it cannot be run as meant, or rests on a cap or a card that was not measured."""
        return self.too_large or self.lossy or self.unmeasured or self.mispriced

    @property
    def badness(self) -> Floats:
        """An unfinished run with no value is worse than any that has one. Other gaps stay NaN."""
        return np.where(self.missing & self.variant.unfinished, np.inf, self.worse * self.values)

    @cached_property
    def worst(self) -> tuple[tuple[bool, float], int]:
        """How bad its worst run is, and its place. That is an unfinished one, if there is any."""
        badness, unfinished = np.where(self.missing, np.inf, self.badness), self.variant.unfinished
        place = int(np.where(unfinished | ~unfinished.any(), badness, -np.inf).argmax())
        return (unfinished[place], badness[place]), place

    def against(self, baseline: "SeedValues", tolerance: float) -> Comparison:
        """A difference below `tolerance`, as a share of the baseline's mean, does not count."""
        flattered = self.flattered or baseline.flattered
        ours, theirs = self.variant.paired_with(baseline.variant)
        before, after = baseline.values[theirs], self.values[ours]
        if not (pairs := len(after)):
            return Comparison(0, _UNKNOWN, _UNKNOWN, None, Reading.UNPAIRED, flattered)
        if repeated := self.variant.alike and baseline.variant.alike:
            before, after, pairs = before[:1], after[:1], 1
        old, new = baseline.badness[theirs], self.badness[ours]
        won, tied, lost = (int(own.sum()) for own in (new < old, new == old, new > old))
        difference = estimate(after - before)
        if math.isnan(difference.mean):
            reading = Reading.NO_MEAN
        elif repeated:
            reading = Reading.ONE_OBSERVATION
        elif pairs == 1:
            reading = Reading.ONE_SEED
        elif tied == pairs:
            reading = Reading.IDENTICAL
        elif difference.could_be_zero:
            reading = Reading.UNCLEAR
        elif abs(difference.mean) <= tolerance * abs(before.mean()):
            reading = Reading.NEGLIGIBLE
        elif self.metric.better == NEITHER or flattered or self.unsound or baseline.unsound:
            reading = Reading.HIGHER if difference.mean > 0 else Reading.LOWER
        else:
            reading = Reading.WORSE if self.worse * difference.mean > 0 else Reading.BETTER
        record = (won, tied, lost) if won + tied + lost == pairs > 1 else None
        relative = paired_change(before, after)
        return Comparison(pairs, difference, relative, record, reading, flattered)


class Analysis:
    """One metric of all the variants, and how the others compare with the baseline in it."""

    def __init__(
        self, runs: Runs, column: str, metric: Metric, baseline: int, tolerance: float = TOLERANCE
    ) -> None:
        self.runs, self.column, self.metric, self.tolerance = runs, column, metric, tolerance
        values = runs.rows[column].to_numpy(np.float64, na_value=np.nan)
        cards = [
            frozenset(remark.text for remark in own.remarks if remark.kind is Concern.OTHER_CARD)
            for own in runs.variants
        ]
        unlike = column.endswith(OF_ENERGY) and len(set(cards)) > 1
        self.samples = [
            SeedValues(own, values[own.span], column, metric, unlike and bool(other))
            for own, other in zip(runs.variants, cards, strict=True)
        ]
        self.baseline = base = self.samples[baseline]
        self.comparisons = {
            own: own.against(base, tolerance) for own in self.samples if own is not base
        }
        self.present = [own for own in self.samples if len(own.values)]
        self.flattered = any(own.flattered for own in self.samples)
        typical = [
            x for own in self.samples for x in (own.mean.mean, own.quantiles["median"].value)
        ]
        self.scale = Scale.of(column, max((value for value in typical if value > 0), default=0))
        self.heading = self.scale.heading(metric.label)

    def ranked(self) -> list[SeedValues]:
        """The variants with rows, best first. None leads that a remark rules out."""

        def rank(own: SeedValues) -> tuple[bool, bool, float, bool]:
            unknown = math.isnan(own.mean.mean)
            badness = 0 if unknown else own.worse * own.mean.mean
            return unknown, own.ruled_out, badness, own is not self.baseline

        return sorted(self.present, key=rank)

    def shown(self) -> list[SeedValues]:
        """All the variants in order or, of too many, the baseline, the best and the worst."""
        if len(self.samples) <= MOST_SHOWN:
            return self.samples
        ranked = [own for own in self.ranked() if own is not self.baseline]
        ends = ranked[: MOST_SHOWN - _WORST_SHOWN - 1] + ranked[-_WORST_SHOWN:]
        return [self.baseline, *dict.fromkeys(ends)]

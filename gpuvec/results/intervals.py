"""Means, quantiles and shares over seeds, with their 95% confidence intervals.

SciPy is imported on use, so that bad input need not wait for it. Its `stats` has the same
intervals, but takes most of a second to import.
"""

import math
from bisect import bisect_left, bisect_right
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

TOLERANCE = 0.01  # unless told otherwise, a change below this share is too small to matter
_POWER = 0.8  # the chance that the seeds of `seeds_to_resolve` are enough


class Estimate(NamedTuple):
    mean: float  # NaN if any value is missing: a mean of the rest would flatter the result
    margin: float  # half the interval's width; NaN for a single seed

    @property
    def interval(self) -> tuple[float, float]:
        return self.mean - self.margin, self.mean + self.margin

    @property
    def could_be_zero(self) -> bool:
        return abs(self.mean) <= self.margin


class Quantile(NamedTuple):
    value: float
    low: float  # -inf where the seeds are too few to give one
    high: float  # likewise, inf


def estimate(values: ArrayLike) -> Estimate:
    """The mean, with Student's t interval."""
    sample = np.asarray(values, np.float64)
    if len(sample) < 2:
        return Estimate(float(sample.mean()), np.nan)
    error = sample.std(ddof=1) / np.sqrt(len(sample))
    return Estimate(float(sample.mean()), float(_critical(len(sample)) * error))


def widened(alone: Estimate, seeds: int, comparisons: int) -> Estimate:
    """With an interval that holds together with those of so many comparisons (Bonferroni)."""
    if seeds < 2:
        return alone
    return Estimate(alone.mean, alone.margin * _critical(seeds, comparisons) / _critical(seeds))


def seeds_to_resolve(seen: Estimate, seeds: int, distance: float, comparisons: int = 1) -> int:
    """How many would, four times in five, give an interval that clears a value so far off.

    The spread is taken to be that which `seeds` showed. The answer is more than those, and is
    rounded up to two figures.
    """
    from scipy.special import stdtrit

    deviation = seen.margin / _critical(seeds) * math.sqrt(seeds)

    def enough(count: int) -> bool:
        errors = _critical(count, comparisons) + stdtrit(count - 1, _POWER)
        return bool(errors * deviation <= distance * math.sqrt(count))

    least = bisect_left(range(2**40), True, lo=seeds + 1, key=enough)
    step: int = 10 ** max(len(str(least)) - 2, 0)
    return -(-least // step) * step


@lru_cache(maxsize=1024)
def _critical(seeds: int, comparisons: int = 1) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(seeds - 1, 1 - 0.025 / comparisons))


def one_run(digests: ArrayLike) -> bool:
    """Whether several seeds all gave the same events, which makes them one observation."""
    own = np.asarray(digests, object)
    return len(own) > 1 and isinstance(own[0], str) and bool((own == own[0]).all())


def paired_change(baseline: ArrayLike, other: ArrayLike) -> Estimate:
    """The relative change in the mean, between two variants on the same seeds in the same order.

    The interval is the delta method's, since the baseline's mean is uncertain too. Whether the
    change could be 0 is for the paired differences to say, so where the two disagree on that, it
    is their interval, as a share of the baseline's mean.
    """
    before, after = np.asarray(baseline, np.float64), np.asarray(other, np.float64)
    if not before.mean() > 0:
        return Estimate(np.nan, np.nan)
    ratio = after.mean() / before.mean()
    change = Estimate(float(ratio - 1), estimate((after - ratio * before) / before.mean()).margin)
    difference = Estimate(*(float(part / before.mean()) for part in estimate(after - before)))
    return change if change.could_be_zero == difference.could_be_zero else difference


def quantile(values: ArrayLike, share: float) -> Quantile:
    """Interpolated linearly, between two of the values that hold it whatever their distribution.

    An infinite value stands for one known only to lie beyond all the others.
    """
    ordered = np.sort(np.asarray(values, np.float64))
    count, place = len(ordered), share * (len(ordered) - 1)
    if not count or np.isnan(ordered[-1]):
        return Quantile(math.nan, -math.inf, math.inf)
    below, above = float(ordered[math.floor(place)]), float(ordered[math.ceil(place)])
    known = math.isfinite(below) and math.isfinite(above)
    first, last = _bounding_ranks(count, share)
    low = float(ordered[first]) if first >= 0 else -math.inf
    high = float(ordered[last]) if last < count else math.inf
    return Quantile(
        below + (above - below) * (place % 1) if known else math.nan,
        low if math.isfinite(low) else -math.inf,
        high if math.isfinite(high) else math.inf,
    )


def seeds_to_bound(share: float) -> int:
    """The fewest that give a quantile both of its bounds."""
    return math.ceil(math.log(0.025) / math.log(max(share, 1 - share)))


def share_bounds(count: int, seeds: int) -> tuple[float, float]:
    """Clopper and Pearson's exact bounds on the chance of what `count` of the seeds did.

    Each is one-sided, and holds alone with 95% confidence.
    """
    from scipy.special import betaincinv

    low = betaincinv(count, seeds - count + 1, 0.05) if count else 0
    high = betaincinv(count + 1, seeds - count, 0.95) if count < seeds else 1
    return float(low), float(high)


def seeds_to_bound_share(share: float) -> int:
    """The fewest that put the upper bound at or below `share`, if none of them counts."""
    return math.ceil(math.log(0.05) / math.log1p(-share))


@lru_cache(maxsize=1024)
def _bounding_ranks(count: int, share: float) -> tuple[int, int]:
    """From 0. How many values lie below a quantile is binomial, and each side may miss in 2.5%."""
    from scipy.special import bdtr

    def at_most(below: int) -> float:
        return float(bdtr(below, count, share))

    ranks = range(count)
    return bisect_right(ranks, 0.025, key=at_most) - 1, bisect_left(ranks, 0.975, key=at_most)

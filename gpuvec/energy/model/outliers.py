"""Finds the measurements that the others contradict, such as a failed run or a mistyped cell.

A design has a row for each kernel, divided by its measured energy, so that a perfect fit gives 1.
A bad row can bend a least-squares fit until its own residual is small. So each suspect is judged
by a fit that never saw it.
"""

from math import log
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtr, stdtrit

from gpuvec.energy.counts import Floats
from gpuvec.inputs.cells.sheet import Mask

GROSS = 1.5  # the factor by which a bad row misses. Less is put down to the model
_SIGMAS = 3.5  # Iglewicz and Hoaglin's cut-off
_STARTS, _SAMPLE, _TRUSTED = 60, 500, 0.75
_WITNESSES, _SHARE = 2, 0.05  # the other kernels that must spend this much on each of a row's terms


class Outliers(NamedTuple):
    """By row: the energy that the others predict for it, over that measured."""

    dropped: dict[int, float]
    kept: dict[int, float]  # as far off, but needed as evidence


class _Verdict(NamedTuple):
    """Each is by row, and means something for those that the fit did not see."""

    ratio: Floats
    contradicted: Mask
    needed: Mask


def least_squares(design: Floats) -> Floats:
    """SciPy's, since searches solve many shapes, and JAX would compile each."""
    lengths = np.linalg.norm(design, axis=0)
    lengths[lengths == 0] = 1
    weights = nnls(design / lengths, np.ones(len(design)), maxiter=100 * len(lengths))[0]
    return np.asarray(weights / lengths)


def find_outliers(design: Floats, designed: bool) -> Outliers:
    """A kernel `designed` to isolate terms is dropped only where others are as telling."""
    rows, unknowns = design.shape
    if rows < unknowns + 4:
        return Outliers({}, {})
    out = _suspects(design)
    while out.any():
        verdict = _judge(design, ~out, designed)
        if not (cleared := out & (verdict.needed | ~verdict.contradicted)).any():
            break
        out &= ~cleared
    kept = {}
    for _ in range(min(rows // 4, 20)):
        row = _most_at_odds(design, ~out)
        verdict = _judge(design, ~out & (np.arange(rows) != row), designed)
        if verdict.contradicted[row] and verdict.needed[row]:
            kept[row] = float(verdict.ratio[row])
        if verdict.needed[row] or not verdict.contradicted[row]:
            break
        out[row] = True
    ratios = design @ least_squares(design[~out])
    return Outliers({int(row): float(ratios[row]) for row in np.flatnonzero(out)}, kept)


def _misses(design: Floats, weights: Floats) -> Floats:
    misses: Floats = abs(np.log(np.maximum(design @ weights, 1e-300)))
    return misses


def _suspects(design: Floats) -> Mask:
    """The rows far from least trimmed squares, found from random starts as Rousseeuw's is."""
    random = np.random.default_rng(0)
    sample = random.permutation(design)[:_SAMPLE]
    trusted = max(int(_TRUSTED * len(sample)), design.shape[1] + 2)

    def trial() -> tuple[float, Floats]:
        rows = random.permutation(len(sample))[: min(2 * design.shape[1], trusted)]
        for _ in range(3):
            misses = _misses(sample, weights := least_squares(sample[rows]))
            rows = np.argsort(misses)[:trusted]
        return float(misses[rows] @ misses[rows]), weights

    weights = min((trial() for _ in range(_STARTS)), key=lambda pair: pair[0])[1]
    return _misses(design, weights) > log(GROSS)


def _leverage(seen: Floats, rows: Floats) -> Floats:
    """The variance of each row's prediction, in that of a measurement. Vast off the data's span."""
    lengths = np.maximum(np.linalg.norm(seen, axis=0), 1e-100)
    ridged = np.vstack([seen / lengths, 1e-9 * np.eye(len(lengths))])
    whitened = np.linalg.solve(np.linalg.qr(ridged).R.T, (rows / lengths).T)
    leverage: Floats = np.square(np.minimum(abs(whitened), 1e100)).sum(axis=0)
    return leverage


def _most_at_odds(design: Floats, seen: Mask) -> int:
    """The row with the largest studentised residual."""
    own = design[seen]
    free = np.sqrt(np.maximum(1 - _leverage(own, own), 1e-9))
    return int(np.flatnonzero(seen)[(abs(own @ least_squares(own) - 1) / free).argmax()])


def _judge(design: Floats, seen: Mask, designed: bool) -> _Verdict:
    nothing = np.zeros(len(design), bool)
    if (spare := seen.sum() - design.shape[1]) < 3:
        return _Verdict(np.ones(len(design)), nothing, nothing)
    parts = design * (weights := least_squares(design[seen]))
    ratio, leverage = np.maximum(parts.sum(axis=1), 1e-50), _leverage(design[seen], design)
    scatter = max(np.linalg.norm(ratio[seen] - 1) / np.sqrt(spare), 1e-3)
    # Below 1 the noise shrinks with the ratio, so that a miss by a factor counts either way.
    doubt = scatter * np.sqrt(np.minimum(ratio, 1) + leverage)
    contradicted = abs(ratio - 1) > stdtrit(spare, ndtr(_SIGMAS)) * doubt
    contradicted &= _misses(design, weights) > log(GROSS)
    spends = parts > _SHARE * ratio[:, None]
    needed = (spends & (spends[seen].sum(axis=0) < _WITNESSES)).any(axis=1)
    return _Verdict(ratio, contradicted, needed | (designed & (leverage > ratio**2)))

"""Finds the terms that a table's kernels cannot tell apart."""

import numpy as np

from gpuvec.energy.counts import Floats

NEARLY = 0.02  # a difference this small between kernels is lost in a power sensor's error
EXACTLY = 1e-6


def own_parts(matrix: Floats) -> Floats:
    """For each column, of length 1, the length of what the others cannot imitate."""
    columns = range(matrix.shape[1])
    return np.array([_left(matrix, i, [j for j in columns if j != i]) for i in columns])


def confounded(matrix: Floats, own: Floats) -> list[list[int]]:
    """Groups of columns that stand in for one another."""
    groups: list[set[int]] = []
    for column in map(int, np.flatnonzero(own < NEARLY)):
        # Drop, least useful first, every other column that the imitation can do without.
        others = [j for j in range(matrix.shape[1]) if j != column]
        weights = abs(np.linalg.lstsq(matrix[:, others], matrix[:, column])[0])
        for spare in [others[i] for i in np.argsort(weights)]:
            rest = [j for j in others if j != spare]
            if _left(matrix, column, rest) < (EXACTLY if own[column] < EXACTLY else NEARLY):
                others = rest
        group = {column, *others}
        joined = group.union(*(old for old in groups if old & group))
        groups = [old for old in groups if not old & group] + [joined]
    return sorted(map(sorted, groups))


def _left(matrix: Floats, column: int, others: list[int]) -> float:
    basis, target = matrix[:, others], matrix[:, column]
    return float(np.linalg.norm(target - basis @ np.linalg.lstsq(basis, target)[0]))

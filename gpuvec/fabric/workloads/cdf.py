"""A distribution of flow sizes: straight lines between the points of a CDF."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.workloads.draws import portion

_CERTAIN = 2**31


class Cdf(NamedTuple):
    size: Ints  # [point] bytes
    below: Ints  # [point] rising from 0 to _CERTAIN

    @classmethod
    def through(cls, points: list[tuple[int, Fraction]]) -> "Cdf":
        """From sizes and cumulative shares. The first point's share is all of that one size."""
        points = [(points[0][0], Fraction(0)), *points]
        return cls(
            np.array([max(size, 1) for size, _ in points]),
            np.array([round(share * _CERTAIN) for _, share in points]),
        )

    @property
    def mean(self) -> Fraction:
        ends, widths = (self.size[:-1] + self.size[1:]).tolist(), np.diff(self.below).tolist()
        return Fraction(sum(a * b for a, b in zip(ends, widths, strict=True)), 2 * _CERTAIN)

    def sample(self, uniform: Ints) -> Ints:
        """The sizes for draws below 2**32, to the nearest byte."""
        level = uniform >> 1
        upper = self.below.searchsorted(level, "right")
        least, floor = self.size[upper - 1], self.below[upper - 1]
        halves = portion(2 * (self.size[upper] - least), level - floor, self.below[upper] - floor)
        sizes: Ints = least + (halves + 1) // 2
        return sizes

"""Values and numbers as a report writes them."""

import json
import math
from collections.abc import Sequence
from typing import NamedTuple

from gpuvec.results.columns import unit_for
from gpuvec.results.intervals import Estimate, Quantile

NOTHING = "\N{EN DASH}"


def as_text(value: object) -> str:
    """Write it on one line, with no character that a terminal obeys or UTF-8 cannot hold."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shorten(text: str, most: int) -> str:
    """Cut from the middle, since names that begin alike differ at the end."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most - 1) // 2 :]}"


def some(names: Sequence[str], most: int = 3) -> str:
    more = f"; and {len(names) - most:,} more" if len(names) > most else ""
    return "; ".join(names[:most]) + more


def percent(change: Estimate, margin: bool = True) -> str:
    if math.isnan(change.mean):
        return NOTHING
    decimals = 2 if 0 < change.margin < 0.001 or 0 < abs(change.mean) < 0.001 else 1
    decimals = _telling(Estimate(100 * change.mean, 100 * change.margin), decimals)
    shown = margin and change.margin > 1e-9
    tail = f" ± {100 * change.margin:,.{decimals}f}" if shown else ""
    return f"{100 * change.mean:+z,.{decimals}f}%{tail}"


def _telling(change: Estimate, decimals: int) -> int:
    """Enough decimals that a change which is not 0 does not read as if it could be."""
    size, margin = abs(change.mean), 0 if math.isnan(change.margin) else change.margin
    if size <= margin:
        return decimals
    apart = (more for more in range(decimals, 10) if round(size, more) > round(margin, more))
    return next(apart, decimals)


def share(part: float) -> str:
    """Write a percentage, which is never rounded to none or to all."""
    return "<1%" if 0 < part < 0.01 else ">99%" if 0.99 < part < 1 else f"{part:.0%}"


class Scale(NamedTuple):
    """The unit in which one metric is shown throughout."""

    unit: str
    size: float

    @staticmethod
    def of(column: str, largest: float) -> "Scale":
        return Scale(*unit_for(column, largest))

    def heading(self, label: str) -> str:
        return f"{label} ({self.unit})" if self.unit else label

    def number(self, value: float, like: float = math.nan, sign: str = "") -> str:
        """Write it with the decimals that give it, or `like`, four significant figures."""
        decimals = self._decimals(value if math.isnan(like) else like)
        if not self.unit and value % 1 == 0 and math.isnan(like):
            decimals = 0
        return f"{value / self.size:{sign}z,.{decimals}f}"

    def _decimals(self, like: float) -> int:
        guide = abs(like) / self.size
        return min(max(3 - math.floor(math.log10(guide)), 0), 9) if guide > 0 else 0

    def amount(self, text: str) -> str:
        return f"{text} {self.unit}".rstrip()

    def mean(self, estimate: Estimate, sign: str = "") -> str:
        mean, margin = estimate
        if math.isnan(mean):
            return NOTHING
        if not margin > 1e-9 * abs(mean):
            return self.number(mean, sign=sign * (mean != 0))
        like = min(max(abs(mean), 10 * margin if sign else margin), 999 * margin)
        shown, decimals = Estimate(mean / self.size, margin / self.size), self._decimals(like)
        decimals = _telling(shown, decimals) if sign else decimals
        return f"{shown.mean:{sign}z,.{decimals}f} ± {shown.margin:,.{decimals}f}"

    def bounds(self, quantile: Quantile) -> str:
        low, high = (self.number(end) if math.isfinite(end) else "?" for end in quantile[1:])
        return f"{low} to {high}"

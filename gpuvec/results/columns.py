"""What the columns of result rows are: their labels, their units, and which way is better."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpuvec.inputs.errors import InputError, quote, suggest

LOWER, NEITHER, HIGHER = -1, 0, 1
JOULES_PER_KWH = 3.6e6
OF_ENERGY = ("_joules", "_kwh", "_watts")  # how the names of such columns end

_UNITS = {
    "_us": {"us": 1.0, "ms": 1e3, "s": 1e6},
    "_bytes": {"B": 1.0, "KiB": 2.0**10, "MiB": 2.0**20, "GiB": 2.0**30},
    "_gbytes_per_s": {"GB/s": 1.0},
    "_per_s": {"": 1.0},
    "_gpu_hours": {"GPU-h": 1.0},
    "_joules": {"mJ": 1e-3, "J": 1.0, "kJ": 1e3, "kWh": JOULES_PER_KWH},
    "_kwh": {"kWh": 1.0, "MWh": 1e3},
    "_watts": {"W": 1.0, "kW": 1e3, "MW": 1e6},
    "_s": {"us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0},
}
_ONLY_READ = ("min", "d")


class Metric(NamedTuple):
    """A numeric column."""

    label: str
    better: int = LOWER
    whole: bool = False
    partial: bool = False  # whether it leaves out work that was not done, and can flatter a run
    incidental: bool = False  # whether a table for people leaves it out where it is always 0


@dataclass(frozen=True)
class Columns:
    """What a simulator's results hold. The functions of a scenario take one of its kind."""

    fixed: Mapping[str, Metric]  # the metrics of its rows, but for those that users name
    chief: tuple[str, ...]  # those to show people, the most important first
    no_mean: str  # what to show where some seed has no value
    of: Callable[[Any], Mapping[str, Metric]]  # scenario -> the metrics that its rows have
    # scenario -> about how many rows a seed has in `detail`, and in each table of `gpuvec.metrics`
    tables: Callable[[Any], Mapping[str, float]]
    named: Callable[[str], Metric | None] = lambda _: None  # a column with a user's name in it
    leading: Callable[[Iterable[str]], list[str]] = lambda _: []  # those of them to show first
    rejected: str | None = None  # the count of work that the `partial` metrics leave out

    def described(self, columns: Iterable[str]) -> dict[str, Metric]:
        """Those of the columns that are metrics."""
        found = ((name, self.fixed.get(name) or self.named(name)) for name in columns)
        return {name: metric for name, metric in found if metric}

    def headline(self, columns: Iterable[str]) -> dict[str, Metric]:
        """Those of the columns to show people, the most important first."""
        metrics = self.described(columns)
        named = [name for name in metrics if name not in self.fixed]
        order = *self.leading(named), *self.chief, *named
        return {name: metrics[name] for name in order if name in metrics}

    def turned_away(self, rows: Any) -> int:
        """How many pieces of work these runs refused."""
        return int(rows[self.rejected].sum()) if self.rejected else 0


def units_of(column: str) -> dict[str, float]:
    """Units for a column, by the end of its name, each with its size in the column's own."""
    return next((units for end, units in _UNITS.items() if column.endswith(end)), {"": 1.0})


def unit_for(column: str, largest: float) -> tuple[str, float]:
    """The one in which to show values up to `largest`."""
    units = {name: size for name, size in units_of(column).items() if name not in _ONLY_READ}
    most = max(largest or 1, min(units.values()))
    return max(units.items(), key=lambda unit: (unit[1] <= most, unit[1]))


def rows_lacking(count: int, columns: Iterable[str]) -> str:
    """What to tell a reader for whom so many rows were left out."""
    return (
        f"Left out for having no column {' or '.join(sorted(columns))}, as when an earlier gpuvec "
        f"made them: {count:,} of the rows."
    )


def find_metric(name: str, metrics: Mapping[str, Metric], scenario: str) -> str:
    """A column as a user typed it."""
    columns, typed = {column.lower(): column for column in metrics}, name.strip().lower()
    if typed not in columns:
        raise InputError(f"{scenario} has no metric {quote(name)}; {suggest(typed, metrics)}")
    return columns[typed]

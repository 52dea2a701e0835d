"""What a simulator hands over when it traces one seed. docs/traces.md defines the fields.

`Frames` and `Sample` keep the recording of a run of unknown length within a fixed size.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuvec.runtime.deferred import pd

Json = dict[str, Any]
# Called at each pause with the share done, and a function that gives the frames so far. Making
# frames takes time, so the watcher chooses how often. It may raise, to end the recording.
Watch = Callable[[float, Callable[[], list[Json]]], None]
MOST_FRAMES, LEAST_FRAMES = 500, 16
MOST_CELLS = 250_000  # frames x links or hosts, unless that would leave too few frames
MOST_ROWS = 50_000  # in each table


class Size(NamedTuple):
    kept: int
    of: int


class Recording(NamedTuple):
    metrics: Json  # the seed's row
    frames: list[Json]
    tables: Mapping[str, list[Json]]
    sizes: Mapping[str, Size]  # of the tables that can be thinned


class Span(NamedTuple):
    """Something that lasted or, with no end, happened. Those of a group may overlap."""

    group: str
    name: str
    start_us: float
    end_us: float | None
    details: Json


class Series(NamedTuple):
    """Each value holds from its time until the next."""

    group: str
    name: str
    points: Iterable[tuple[float, float]]  # (time_us, value)


def records(table: pd.DataFrame) -> list[Json]:
    """Rows as JSON can hold them, with every digit: `to_json` would round."""
    present = table.astype(object).where(table.notna(), None)
    rows: list[Json] = present.to_dict("records")
    return rows


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


class Frames:
    """Equal spans of ticks from 0, which merge in pairs whenever there would be too many.

    Frame i has what happened after tick i x width, up to and including tick (i + 1) x width.
    """

    def __init__(self, sums: Mapping[str, int], peaks: Mapping[str, int], ticks: int = 1) -> None:
        """`sums` and `peaks` give each quantity's columns. `ticks` fit with no merging."""
        columns = max(1, *sums.values(), *peaks.values())
        self.most = min(max(MOST_CELLS // columns, LEAST_FRAMES), MOST_FRAMES) // 2 * 2
        self.width = -(-ticks // self.most)
        self.sums = {name: np.zeros((self.most, size)) for name, size in sums.items()}
        self.peaks = {name: np.zeros((self.most, size)) for name, size in peaks.items()}

    def reach(self, tick: int) -> None:
        """Make room up to that tick."""
        half = self.most // 2
        while tick > self.width * self.most:
            self.width *= 2
            for tables, merge in ((self.sums, np.add), (self.peaks, np.maximum)):
                for table in tables.values():
                    table[:half], table[half:] = merge(table[::2], table[1::2]), 0

    def index(self, tick: Any) -> Any:
        return np.maximum(tick - 1, 0) // self.width

    def edges(self, now: int, ended: bool) -> NDArray[np.int64]:
        """The ticks around the frames that can no longer change. A run's last one may be short."""
        count = int(self.index(now)) + ended
        return np.minimum(np.arange(count + 1, dtype=np.int64) * self.width, now)


class Sample:
    """Every row, and then every 2nd, 4th, 8th… whenever there are too many."""

    def __init__(self) -> None:
        self.rows: list[Any] = []
        self._stride, self._offered = 1, 0

    def add(self, row: Any) -> None:
        if self._offered % self._stride == 0:
            self.rows.append(row)
        self._offered += 1
        if len(self.rows) > MOST_ROWS:
            self.rows, self._stride = self.rows[::2], 2 * self._stride

    @property
    def size(self) -> Size:
        return Size(len(self.rows), self._offered)

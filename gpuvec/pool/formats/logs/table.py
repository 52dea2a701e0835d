"""A log's cells as text, whatever its format, and which of its rows are still kept."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpuvec.inputs.cells.text import BLANKS
from gpuvec.inputs.errors import InputError, quote
from gpuvec.pool.model.job_log import Ints

Mask = NDArray[np.bool_]

MOST_COLUMNS = 1000
MISSING = -1
NEVER_STARTED = "never started"
STILL_RUNNING = "still running"


@dataclass(frozen=True)
class Column:
    index: int
    name: str
    unit: str | None = None  # as its name states it


@dataclass
class Table:
    path: Path
    format: str
    columns: dict[str, Column]  # by field
    lines: Ints
    flat: list[str]  # row after row, one cell for each of `columns`
    skipped: dict[str, tuple[int, int]] = field(default_factory=dict)  # count and first line

    def __post_init__(self) -> None:
        cells = np.array(list(map(str.strip, self.flat)), object).reshape(-1, len(self.columns))
        self._cells = dict(zip(self.columns, cells.T, strict=True))
        self.kept: Mask = np.ones(len(self.lines), bool)

    def __contains__(self, key: str) -> bool:
        return key in self.columns

    def cells(self, key: str, rows: Mask | None = None) -> list[str]:
        """A field's text in `rows`, or else in the rows that are kept."""
        if key not in self:
            return []
        cells: list[str] = self._cells[key][self.kept if rows is None else rows].tolist()
        return cells

    def parse(self, key: str, read: Callable[[str], int], rows: Mask | None = None) -> Ints:
        """`read` of each kept cell in `rows`, else MISSING. Its ValueError says what is wrong."""
        values = np.full(len(self.lines), MISSING, np.int64)
        if key not in self:
            return values
        rows = self.kept if rows is None else self.kept & rows
        cells = self.cells(key, rows)
        known = dict.fromkeys(cells, MISSING)
        for cell in known:
            try:
                known[cell] = min(read(cell), 2**62)
            except ValueError as error:
                row = int(np.flatnonzero(rows)[cells.index(cell)])
                raise self._fault(key, row, str(error)) from None
        values[rows] = list(map(known.__getitem__, cells))
        return values

    def where(self, key: str, test: Callable[[str], object]) -> Mask:
        """The kept rows whose cell, in lower case, passes `test`."""
        passed = np.zeros(len(self.lines), bool)
        if key in self:
            passed[self.kept] = list(map(bool, map(test, map(str.lower, self.cells(key)))))
        return passed

    def blank(self, key: str) -> Mask:
        return self.where(key, BLANKS.__contains__)

    def skip(self, reason: str, rows: Mask) -> None:
        if len(lines := self.lines[rows & self.kept]):
            count, first = self.skipped.get(reason, (0, int(lines[0])))
            self.skipped[reason] = count + len(lines), min(first, int(lines[0]))
            self.kept &= ~rows

    def refuse(self, key: str, rows: Mask, problem: str) -> None:
        for row in np.flatnonzero(rows & self.kept):
            raise self._fault(key, int(row), problem)

    def _fault(self, key: str, row: int, problem: str) -> InputError:
        return InputError(
            f"{self.path}, line {self.lines[row]}: {quote(self._cells[key][row])} in column "
            f"{quote(self.columns[key].name)} {problem}"
        )

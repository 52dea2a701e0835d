"""The one reader of tables in text: it finds a file's header and separator, and splits its rows.

Job logs, energy tables, power logs and CDFs differ only in the names that they look for, and in
what their cells mean.
"""

import csv
import re
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuvec.inputs.errors import InputError, check_limit, quote, warn
from gpuvec.inputs.files import split_lines
from gpuvec.inputs.units import counted

HEADER_LINES = 100
MOST_COLUMNS = 1000
SEPARATORS = ",;\t|"
TOTALS = frozenset({"total", "totals", "grandtotal", "average"})
BLANKS = frozenset(
    {"", "-", "--", "-1", "na", "n/a", "#n/a", "nan", "nat", "null", "(null)"}
    | {"none", "unknown", "invalid"}  # Slurm's
)
MISSING = -1
_LONGEST_HEADER = 200_000  # characters
_FEW = 32  # distinct cells at the top of a column, where testing each just once is quicker
_BLOCK = 16_384  # cells, among which equal ones share their text

Mask = NDArray[np.bool_]
Rows = Iterable[tuple[int, list[str]]]  # the first line and the cells of each
Columns = Mapping[str, tuple[int, str]]  # each field's index in a row, and its name in the file
Likeness = Callable[[list[str]], int]  # how many of a format's fields some cells name
Value = TypeVar("Value")


class Header(NamedTuple):
    """The row that names a table's columns. It reads the rows below it."""

    path: Path
    line: int
    separator: str
    names: list[str]
    text: str
    fields: int  # that it names

    @property
    def width(self) -> int:
        """Its cells, up to the last that has a name."""
        return max(index for index, name in enumerate(self.names) if name) + 1

    @property
    def location(self) -> str:
        return f"{self.path}, line {self.line}"

    def rows(self, text: str, quoted: bool = True) -> Rows:
        """Each row that is not empty. Unless `quoted`, a double quote is a plain character."""
        if quoted:  # padding after a closing quote would be an error to the csv module
            text = re.sub(rf'" +(?=[{self.separator}\r\n]|$)', '"', text)
        lines = islice(split_lines(text), self.line, None)
        return _split_rows(self.path, lines, self.line + 1, self.separator, quoted)

    def sheet(self, rows: Rows, columns: Mapping[str, int], totals: Set[str] = TOTALS) -> "Sheet":
        """Two or more columns of rows that must fit the header. Comments and totals are skipped."""
        comments, last = [], deque[tuple[int, list[str]]](maxlen=3)

        def fitting() -> Rows:
            names, named, width = self.names, self.width, 0
            for line, row in rows:
                start = row[0].lstrip("\ufeff ")
                if start[:1] == "#" and start != names[0]:
                    if len(row) < named or not any(row[1:]):
                        continue
                    comments.append(line)
                elif start == names[0] and list(map(str.strip, row[1:named])) == names[1:named]:
                    continue  # files joined end to end
                elif not len(row) == width == named:
                    # Rows may end in empty cells that the header lacks, but then all of them do.
                    width = width or max(len(row), named)
                    if len(row) != width or any(map(str.strip, row[named:])):
                        raise self.misfit(line, row, width if len(row) != width else named)
                last.append((line, row))
                yield line, row

        sheet = Sheet(self.path, {k: (at, self.names[at]) for k, at in columns.items()}, fitting())
        sheet.skip("commented out with #", np.isin(sheet.lines, comments))
        # Only the last rows are looked at: further up, 'total' is more likely a name.
        sums = [line for line, row in last if squeeze(next(filter(str.strip, row))) in totals]
        sheet.skip("totals", np.isin(sheet.lines, sums))
        return sheet

    def misfit(self, line: int, row: list[str], width: int, remedy: str = "") -> InputError:
        """The error for a row with too few or too many cells. `remedy` is for too many."""
        remedy = remedy or f"put a cell that holds {self.separator!r} in double quotes"
        return InputError(
            f"{self.path}, line {line}: {quote(self.separator.join(row))} has "
            f"{counted(len(row), 'cell')}, not {width}; "
            + ("complete the row or remove it" if len(row) < width else remedy)
        )


def squeeze(name: str) -> str:
    """A name without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def split_line(text: str, separator: str) -> list[str]:
    """The cells of one line, which may be any text."""
    with suppress(csv.Error):
        row = next(csv.reader([text.lstrip("\ufeff")], delimiter=separator, skipinitialspace=True))
        return [cell.strip() for cell in row]
    return []


def as_header(
    path: Path, line: int, text: str, likeness: Likeness, separators: str = SEPARATORS
) -> Header | None:
    """One line, split at the separator under which it names the most fields, if it names any."""
    splits = ((mark, split_line(text, mark)) for mark in separators if mark in text)
    headers = (
        Header(path, line, mark, names, text, fields)
        for mark, names in splits
        if sum(map(bool, names)) > 1 and (fields := likeness(names))
    )
    return max(headers, key=lambda header: header.fields, default=None)


def find_header(path: Path, text: str, likeness: Likeness, enough: int, needs: str) -> Header:
    """The first row that names `enough` fields, or else the one that names the most.

    `needs` tells the user what a header has, should there be none.
    """
    best, highest = None, (0, False)
    top = list(islice(split_lines(text), HEADER_LINES))
    for line, row in enumerate(top, start=1):
        found = as_header(path, line, row, likeness) if len(row) <= _LONGEST_HEADER else None
        # A comment may describe the columns, so a row that is not one wins a tie.
        comment = row.lstrip('"').startswith("#")
        if found and (rank := (found.fields, not comment)) > highest:
            best, highest = found, rank
            if found.fields >= enough and not comment:
                break
    if best is None:
        first = next(filter(None, map(str.strip, top)), "")
        begins = f"begins {quote(first)}" if first else "is empty"
        raise InputError(
            f"{path}: found no header row (the file {begins}) with commas, semicolons, tabs or '|' "
            f"in its first {HEADER_LINES} lines; {needs}"
        )
    check_limit(len(best.names), MOST_COLUMNS, path, "columns", "remove those unused")
    _warn_of_rows_above(best, top)
    return best


def _warn_of_rows_above(header: Header, top: list[str]) -> None:
    """Sorting, or joining files, can put rows above the header, where they pass for titles."""

    def numeric(text: str) -> list[bool]:
        return [cell[:1].isdigit() for cell in split_line(text, header.separator)]

    below = next(filter(any, map(numeric, top[header.line :])), [])
    for line, text in enumerate(top[: header.line - 1], start=1):
        if sum(below) > 1 and numeric(text) == below and not text.startswith("#"):
            warn(
                f"{header.path}, line {line}: this looks like a row, but is above the header on "
                f"line {header.line}, and all such are left out; move the header up to read them"
            )
            return


def typed_rows(path: Path, lines: Iterable[str]) -> Rows:
    """The filled cells of lines with no header, each split at whatever it was typed with."""
    for line, text in enumerate(map(str.strip, lines), start=1):
        # A comma may be a decimal mark, so it separates only where nothing else does.
        bare = re.sub(r'"[^"]*"', "0", text)
        separator = next((mark for mark in SEPARATORS[1:] if mark in bare), ",")
        if separator == "," and re.search(r",\s|\s,", bare):
            separator, text = ";", re.sub(r"\s*,\s+|\s+,", ";", text)
        elif separator == "," and re.search(r"[\d%]\s+[\d.]|^[^,]*$", bare):
            separator, text = " ", re.sub(r"\s+", " ", text)
        for _, row in _split_rows(path, [text], line, separator, quoted=True):
            if cells := [cell.strip() for cell in row if cell.strip(" ,")]:
                yield line, cells


def _split_rows(path: Path, lines: Iterable[str], first: int, separator: str, quoted: bool) -> Rows:
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,  # or a stray quote would swallow the rows up to the next one
    )
    line = first
    try:
        for row in reader:
            if row and (row[0].strip() or any(map(str.strip, row))):
                yield line, row
            line = first + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: cannot split this row ({error}); check that its quotes pair up"
        ) from None


def _packed(cells: list[str]) -> NDArray[np.object_]:
    """Logs repeat their cells a great deal, and a text costs far more than a pointer to one."""
    cells, seen = list(map(str.strip, cells)), dict[str, str]()
    return np.fromiter(map(seen.setdefault, cells, cells), object, len(cells))


class Sheet:
    """A table's cells as text, by field, and which of its rows are still kept."""

    def __init__(self, path: Path, columns: Columns, rows: Rows) -> None:
        pick = itemgetter(*(index for index, _ in columns.values()))
        lines, cells, blocks = array("q"), list[str](), []
        for line, row in rows:
            lines.append(line)
            cells.extend(pick(row))
            if len(cells) >= _BLOCK:
                blocks.append(_packed(cells))
                cells.clear()
        self.path, self.lines = path, np.array(lines, np.int64)
        self.names = {key: name for key, (_, name) in columns.items()}
        self.kept: Mask = np.ones(len(self.lines), bool)
        self.skipped: dict[str, Mask] = {}  # by reason
        grid = np.concatenate([*blocks, _packed(cells)]).reshape(-1, len(columns))
        self._cells = dict(zip(columns, grid.T, strict=True))

    def __contains__(self, key: str) -> bool:
        return key in self.names

    def cells(self, key: str, rows: Mask | None = None) -> list[str]:
        """A field's text in `rows`, or else in the rows that are kept."""
        return self._cells[key][self.kept if rows is None else rows].tolist() if key in self else []

    def convert(
        self, key: str, read: Callable[[str], Value], rows: Mask | None = None
    ) -> list[Value]:
        """`read` of each of those cells. Its ValueError says what is wrong with one."""
        rows = self.kept if rows is None else rows
        cells = self.cells(key, rows)
        known: dict[str, Any] = dict.fromkeys(cells)  # logs repeat their cells a great deal
        for cell in known:
            try:
                known[cell] = read(cell)
            except ValueError as error:
                row = int(np.flatnonzero(rows)[cells.index(cell)])
                raise self.fault(key, row, str(error)) from None
        return list(map(known.__getitem__, cells))

    def labels(
        self, key: str, read: Callable[[str], Value], rows: Mask | None = None
    ) -> tuple[NDArray[np.int64], list[Value]]:
        """Like `convert`, as each cell's place in a list of the distinct values, and that list."""
        places: dict[Value, int] = {}
        codes = self.convert(key, lambda cell: places.setdefault(read(cell), len(places)), rows)
        return np.array(codes, np.int64), list(places)

    def integers(
        self, key: str, read: Callable[[str], int], rows: Mask | None = None
    ) -> NDArray[np.int64]:
        """For every row: `read` of its cell if it is kept and among `rows`, or else MISSING."""
        values = np.full(len(self.lines), MISSING, np.int64)
        if key in self:
            rows = self.kept if rows is None else self.kept & rows
            values[rows] = self.convert(key, lambda cell: min(read(cell), 2**62), rows)
        return values

    def where(self, key: str, test: Callable[[str], object]) -> Mask:
        """The kept rows whose cell, in lower case, passes `test`."""
        passed = np.zeros(len(self.lines), bool)
        if not (cells := self.cells(key)):
            return passed
        if len(set(cells[: _FEW * _FEW])) > _FEW:
            passed[self.kept] = np.fromiter(map(test, map(str.lower, cells)), bool)
        elif passing := {cell for cell in set(cells) if test(cell.lower())}:
            passed[self.kept] = np.fromiter(map(passing.__contains__, cells), bool)
        return passed

    def blank(self, key: str) -> Mask:
        return self.where(key, BLANKS.__contains__)

    def skip(self, reason: str, rows: Mask) -> None:
        if (rows := rows & self.kept).any():
            self.skipped[reason] = rows | self.skipped.get(reason, False)
            self.kept &= ~rows

    def restore(self, rows: Mask) -> None:
        """Keep these rows after all."""
        left = {reason: own & ~rows for reason, own in self.skipped.items()}
        self.skipped = {reason: own for reason, own in left.items() if own.any()}
        self.kept |= rows

    def relabel(self, reason: str, rows: Mask) -> None:
        """Give skipped rows another reason."""
        rows = rows & np.logical_not(self.skipped.get(reason, False))
        self.restore(rows)
        self.skip(reason, rows)

    @contextmanager
    def considering(self, rows: Mask) -> Iterator[None]:
        """For a while, just these rows are kept."""
        before = self.kept, self.skipped
        self.kept, self.skipped = rows.copy(), {}
        try:
            yield
        finally:
            self.kept, self.skipped = before

    def refuse(self, key: str, rows: Mask, problem: str) -> None:
        """Raise an InputError for the first of `rows` that is kept, if any is."""
        for row in np.flatnonzero(rows & self.kept):
            raise self.fault(key, int(row), problem)

    def fault(self, key: str, row: int, problem: str) -> InputError:
        return InputError(
            f"{self.path}, line {self.lines[row]}: {quote(self._cells[key][row])} in column "
            f"{quote(self.names[key])} {problem}"
        )

"""A plain table: `name`, `seconds`, `joules` or `watts`, and counts."""

import re
import warnings
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuvec.energy.readers.cells import DELIMITERS, SMALLEST, number, numbers_of, split_line
from gpuvec.energy.table import Floats, Table
from gpuvec.inputs.cells.numbers import Numbers
from gpuvec.inputs.cells.text import BLANKS, split_lines, split_rows, squeeze
from gpuvec.inputs.errors import InputError, InputWarning, quote

HEADER_LINES = 100
MOST_COLUMNS = 1000
_FIELDS = {
    spelling: words.split()[0]
    for words in (
        "name kernel kernelname",
        "seconds secondss times durations",  # as squeeze leaves `Seconds (s)` and `time_s`
        "joules joulesj energyj",
        "watts wattsw powerw",
    )
    for spelling in words.split()
}
_INDEX = re.compile(r"|unnamed\d+|level\d|index|idx|id|no|nr|row(id|no|number)?|column1").fullmatch
_TOTALS = {"total", "totals", "grandtotal", "average"}
_NUMERIC = re.compile(r"[+\-\N{MINUS SIGN}]?[.,]?\d[\d.,'\s]*([eE][+-]?\d+|[%kKMGT])?").fullmatch


class _Column(NamedTuple):
    name: str
    cells: list[str]


def plain_table(path: Path, text: str) -> Table:
    top, delimiter, header = _find_header(path, text)
    lines, rows = _body(path, text, top, delimiter, header)
    columns = [_Column(name, [row[i] for row in rows]) for i, name in enumerate(header)]
    fields, others = _sort_columns(f"{path}, line {top}", columns)
    names = fields.pop("name").cells
    gpus = fields.pop("gpu").cells if "gpu" in fields else []
    counted = [column for column in others if _is_count(path, column, lines)]
    cells = [cell for column in (*fields.values(), *counted) for cell in column.cells]
    numbers = numbers_of(lambda: cells, delimiter)
    values = {
        field: _values(path, column, lines, numbers, SMALLEST, required=field == "seconds")
        for field, column in fields.items()
    }
    return Table(
        source=str(path),
        names=tuple(name or f"line {line}" for name, line in zip(names, lines, strict=True)),
        seconds=values["seconds"],
        joules=_joules(path, values, lines),
        counts={column.name: _values(path, column, lines, numbers) for column in counted},
        gpu=" and ".join(dict.fromkeys(filter(None, gpus))) or None,
    )


def _find_header(path: Path, text: str) -> tuple[int, str, list[str]]:
    """The line, delimiter and cells of the first row that names the most fields."""
    best, most = None, 0
    for line_number, line in enumerate(islice(split_lines(text), HEADER_LINES), start=1):
        for delimiter in DELIMITERS:
            cells = split_line(line, delimiter) if delimiter in line else []
            # A comment may describe the columns, so a row that is not one wins a tie.
            score = 2 * len({_FIELDS.get(squeeze(cell)) for cell in cells} - {None})
            if (score := score - line.startswith("#")) > most:
                best, most = (line_number, delimiter, cells), score
    if best is None:
        lines = [line.strip() for line in islice(split_lines(text), HEADER_LINES) if line.strip()]
        raise InputError(
            f"{path}: found no header row (the file begins {quote(''.join(lines[:1]))}); a table "
            "needs name, seconds, joules or watts, and counts, between commas, semicolons or tabs"
        )
    if len(best[2]) > MOST_COLUMNS:
        raise InputError(f"{path}: more than {MOST_COLUMNS} columns; keep the counts that matter")
    return best


def _body(
    path: Path, text: str, top: int, delimiter: str, header: list[str]
) -> tuple[list[int], list[list[str]]]:
    """The line and cells of each kernel."""
    named = max(i for i, name in enumerate(header) if name) + 1
    lines, rows = [], []
    for line, row in split_rows(path, islice(split_lines(text), top, None), top, delimiter, False):
        cells = [cell.strip().lstrip("\ufeff") for cell in row]
        if cells[:named] == header[:named]:
            continue  # tables joined end to end
        if cells[0].startswith("#"):
            if len(cells) >= named and any(cells[1:]):
                _warn(f"{path}, line {line}: left out {quote(cells[0])}, as # starts a comment")
            continue
        if len(cells) < named or any(cells[named:]):
            remedy = f"put a cell that holds {delimiter!r} in double quotes"
            raise InputError(
                f"{path}, line {line}: {quote(delimiter.join(row))} does not have the header's "
                f"{named} cells; {'complete the row or remove it' if len(row) < named else remedy}"
            )
        lines.append(line)
        rows.append(cells[:named] + [""] * (len(header) - named))
    while rows and squeeze(label := next(filter(None, rows[-1]), "")) in _TOTALS:
        _warn(f"{path}, line {lines.pop()}: left out {quote(label)}, as it is not a kernel")
        rows.pop()
    if not rows:
        raise InputError(f"{path}: no rows below the header; add one for each kernel")
    return lines, rows


def _sort_columns(where: str, columns: list[_Column]) -> tuple[dict[str, _Column], list[_Column]]:
    """The columns that have a meaning of their own, and those that may be counts."""
    fields: dict[str, _Column] = {}
    others: dict[str, _Column] = {}
    for at, column in enumerate(columns):
        key = squeeze(column.name)
        if key == "gpu" and not any(map(_NUMERIC, column.cells)):
            group = fields
        elif key in _FIELDS:
            group, key = fields, _FIELDS[key]
        elif not column.name and "name" in fields and any(map(_NUMERIC, column.cells)):
            raise InputError(f"{where}: column {at + 1} has numbers and no name; give it one")
        elif _INDEX(key):
            continue
        elif key == "gpu" or (at == 0 and _numbers_rows(column.cells)):
            _warn(f"{where}: left out column {quote(column.name)}, which looks like an index")
            continue
        else:
            group = others
        if key in group:
            both = f"{quote(group[key].name)} and {quote(column.name)}"
            raise InputError(f"{where}: columns {both} mean the same; rename or remove one")
        group[key] = column
    for field in ("name", "seconds"):
        if field not in fields:
            found = quote(", ".join(column.name for column in columns))
            raise InputError(f"{where}: no column '{field}' among {found}; add it, or rename one")
    return fields, list(others.values())


def _numbers_rows(cells: list[str]) -> bool:
    runs = ([str(first + i) for i in range(len(cells))] for first in (0, 1))
    return len(cells) > 2 and cells in runs


def _is_count(path: Path, column: _Column, lines: list[int]) -> bool:
    """Half its cells being numbers is enough, so that a typo is reported and drops nothing."""
    filled = [cell for cell in column.cells if cell.lower() not in BLANKS]
    if 2 * sum(1 for cell in filled if _NUMERIC(cell)) >= len(filled):
        return True
    if any(cell[0].isdigit() for cell in filled):
        cell = next(cell for cell in filled if not _NUMERIC(cell))
        _warn(
            f"{path}, line {lines[column.cells.index(cell)]}: {quote(cell)} is not a number, nor "
            f"is most of column {quote(column.name)}, so that column is not a count"
        )
    return False


def _values(
    path: Path,
    column: _Column,
    lines: list[int],
    numbers: Numbers,
    smallest: float = 0,
    required: bool = False,
) -> Floats:
    values = np.full(len(lines), np.nan)
    for row, cell in enumerate(column.cells):
        try:
            if required or cell.lower() not in BLANKS:
                values[row] = number(cell, numbers, smallest)
        except ValueError as error:
            raise InputError(
                f"{path}, line {lines[row]}: {quote(cell)} in column {quote(column.name)} {error}"
            ) from None
    return values


def _joules(path: Path, values: dict[str, Floats], lines: list[int]) -> Floats | None:
    if "watts" not in values:
        return values.get("joules")
    implied = values["watts"] * values["seconds"]
    joules = values.get("joules", implied)
    for row in np.flatnonzero(abs(implied / joules - 1) > 0.05)[:1]:
        _warn(
            f"{path}, line {lines[row]}: watts times seconds is {implied[row]:.4g}, "
            f"but joules is {joules[row]:.4g}; the joules are used"
        )
    return np.where(np.isnan(joules), implied, joules)


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)

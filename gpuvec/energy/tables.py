"""Reads a table of kernels: a calibration's folder, an `ncu --csv` export, or a plain table.

A plain table has `name`, `seconds`, `joules` or `watts`, and counts.
"""

import os
import re
from math import nan
from pathlib import Path

import numpy as np

from gpuvec.energy.counts import Floats, KernelTable
from gpuvec.energy.ncu import is_export, ncu_table, read_amount
from gpuvec.inputs.arguments import check_types
from gpuvec.inputs.cells.sheet import BLANKS, Sheet, find_header, squeeze
from gpuvec.inputs.cells.values import Numbers
from gpuvec.inputs.errors import InputError, quote, warn
from gpuvec.inputs.files import read_text

Source = KernelTable | str | Path

FILE_LIMIT = 64 * 2**20
_SMALLEST = 1e-30  # of a time or an energy, which the fit divides by
_NEEDS = "a table needs name, seconds, joules or watts, and counts"
_FIELDS = {  # as squeeze leaves `Seconds (s)` and `time_s`
    **dict.fromkeys(["name", "kernel", "kernelname"], "name"),
    **dict.fromkeys(["seconds", "secondss", "times", "durations"], "seconds"),
    **dict.fromkeys(["joules", "joulesj", "energyj"], "joules"),
    **dict.fromkeys(["watts", "wattsw", "powerw"], "watts"),
}
_INDEX = re.compile(r"|unnamed\d+|level\d|index|idx|id|no|nr|row(id|no|number)?|column1").fullmatch
_NUMERIC = re.compile(r"[+\-\N{MINUS SIGN}]?[.,]?\d[\d.,'\s]*([eE][+-]?\d+|[%kKMGT])?").fullmatch


def read_table(source: Source) -> KernelTable:
    if isinstance(source, KernelTable):
        return source
    check_types(table=source)
    if os.path.isdir(path := Path(source)):  # noqa: PTH112 (is_dir raises on a name too long)
        from gpuvec.energy.calibration.folder import load_calibration

        return load_calibration(path)
    text = read_text(path, FILE_LIMIT)
    return ncu_table(path, text) if is_export(path, text) else _plain_table(path, text)


def _plain_table(path: Path, text: str) -> KernelTable:
    header = find_header(path, text, _likeness, 2, _NEEDS)
    every = {str(index): index for index in range(header.width)}
    sheet = header.sheet(header.rows(text), every)
    fields, others = _sort_columns(header.location, sheet)
    for reason, rows in sheet.skipped.items():
        for line, name in zip(sheet.lines[rows], sheet.cells(fields["name"], rows), strict=True):
            warn(f"{path}, line {line}: left out {quote(name)} ({reason}), as it is not a kernel")
    if not len(lines := sheet.lines[sheet.kept].tolist()):
        raise InputError(f"{path}: no rows below the header; add one for each kernel")
    names, gpus = sheet.cells(fields.pop("name")), sheet.cells(fields.pop("gpu", ""))
    counted = [column for column in others if _is_count(sheet, column, lines)]
    cells = [cell for column in (*fields.values(), *counted) for cell in sheet.cells(column)]
    # Only where decimal commas are likely does `1.234` need other cells to settle it.
    standard = header.separator != ";" and "," not in "".join(cells)
    numbers = Numbers(None, lambda: cells, standard)

    def amounts(column: str, smallest: float = 0) -> Floats:
        def read(cell: str) -> float:
            blank = cell.lower() in BLANKS and column != fields["seconds"]
            return nan if blank else read_amount(cell, numbers, smallest)

        return np.array(sheet.convert(column, read))

    values = {field: amounts(column, _SMALLEST) for field, column in fields.items()}
    return KernelTable(
        source=str(path),
        names=tuple(name or f"line {line}" for name, line in zip(names, lines, strict=True)),
        seconds=values["seconds"],
        joules=_joules(path, values, lines),
        counts={sheet.names[column]: amounts(column) for column in counted},
        gpu=" and ".join(dict.fromkeys(filter(None, gpus))) or None,
    )


def _likeness(names: list[str]) -> int:
    return len({_FIELDS.get(squeeze(name)) for name in names} - {None})


def _sort_columns(where: str, sheet: Sheet) -> tuple[dict[str, str], list[str]]:
    """The columns of the fields, by field, and those that may be counts."""
    fields: dict[str, str] = {}
    others: dict[str, str] = {}
    for at, (column, name) in enumerate(sheet.names.items()):
        key, cells = squeeze(name), sheet.cells(column)
        if key == "gpu" and not any(map(_NUMERIC, cells)):
            group = fields
        elif key in _FIELDS:
            group, key = fields, _FIELDS[key]
        elif not name and "name" in fields and any(map(_NUMERIC, cells)):
            raise InputError(f"{where}: column {at + 1} has numbers and no name; give it one")
        elif _INDEX(key):
            continue
        elif key == "gpu" or (at == 0 and _numbers_rows(cells)):
            warn(f"{where}: left out column {quote(name)}, which looks like an index")
            continue
        else:
            group = others
        if key in group:
            both = f"{quote(sheet.names[group[key]])} and {quote(name)}"
            raise InputError(f"{where}: columns {both} mean the same; rename or remove one")
        group[key] = column
    for field in ("name", "seconds"):
        if field not in fields:
            found = quote(", ".join(sheet.names.values()))
            raise InputError(f"{where}: no column '{field}' among {found}; add it, or rename one")
    return fields, list(others.values())


def _numbers_rows(cells: list[str]) -> bool:
    runs = ([str(first + i) for i in range(len(cells))] for first in (0, 1))
    return len(cells) > 2 and cells in runs


def _is_count(sheet: Sheet, column: str, lines: list[int]) -> bool:
    """Half its cells being numbers is enough, so that a typo is reported and drops nothing."""
    cells = sheet.cells(column)
    filled = [cell for cell in cells if cell.lower() not in BLANKS]
    if 2 * sum(map(bool, map(_NUMERIC, filled))) >= len(filled):
        return True
    if any(cell[0].isdigit() for cell in filled):
        cell = next(cell for cell in filled if not _NUMERIC(cell))
        warn(
            f"{sheet.path}, line {lines[cells.index(cell)]}: {quote(cell)} is not a number, nor "
            f"is most of column {quote(sheet.names[column])}, so that column is not a count"
        )
    return False


def _joules(path: Path, values: dict[str, Floats], lines: list[int]) -> Floats | None:
    if "watts" not in values:
        return values.get("joules")
    implied = values["watts"] * values["seconds"]
    joules = values.get("joules", implied)
    for row in np.flatnonzero(abs(implied / joules - 1) > 0.05)[:1]:
        warn(
            f"{path}, line {lines[row]}: watts times seconds is {implied[row]:.4g}, "
            f"but joules is {joules[row]:.4g}; the joules are used"
        )
    return np.where(np.isnan(joules), implied, joules)

"""Reads a table of kernels: a calibration's folder, an `ncu --csv` export, or a plain table.

A plain table has `name`, `seconds`, `joules` or `watts`, and counts.
"""

import os
from dataclasses import replace
from math import nan
from pathlib import Path

import numpy as np

from gpuvec.energy.columns import NUMERIC, Columns, Layout, sort_columns
from gpuvec.energy.counts import CLOCKS, LARGEST, Floats, KernelTable
from gpuvec.energy.ncu import is_export, ncu_table, read_amount
from gpuvec.inputs.arguments import check_types
from gpuvec.inputs.cells.sheet import BLANKS, Sheet, find_header
from gpuvec.inputs.cells.values import Numbers
from gpuvec.inputs.errors import InputError, check_limit, quote, warn
from gpuvec.inputs.files import read_text

Source = KernelTable | str | Path

FILE_LIMIT = 64 * 2**20
MOST_CELLS = 10_000_000  # once each column of watts at some clocks has become rows
_NEEDS = "a table needs name, seconds, joules or watts, and counts, or --column to name its own"
_MEASURES = ("seconds", "joules", "watts", *CLOCKS)
_WATTS, _MHZ = (1, 3000), (20, 50_000)  # what a GPU may well have


def read_table(source: Source, layout: Layout | None = None) -> KernelTable:
    layout = layout or Layout()
    if isinstance(source, KernelTable):
        table = source
    else:
        check_types(table=source)
        if os.path.isdir(path := Path(source)):  # noqa: PTH112 (is_dir raises on a name too long)
            from gpuvec.energy.calibration.folder import load_calibration

            table = load_calibration(path)
        elif is_export(path, text := read_text(path, FILE_LIMIT)):
            table = ncu_table(path, text)
        else:
            return _plain_table(path, text, layout)
    if layout.is_given():
        raise InputError(
            f"{table.source}: not a plain table, so it has no columns to map or group by; "
            "leave out those options"
        )
    return table


def _plain_table(path: Path, text: str, layout: Layout) -> KernelTable:
    header = find_header(path, text, layout.likeness, 5, _NEEDS)
    every = {str(index): index for index in range(header.width)}
    sheet = header.sheet(header.rows(text), every)
    if not len(lines := sheet.lines[sheet.kept]):
        raise InputError(f"{path}: no rows below the header; add one for each kernel")
    columns = sort_columns(header.location, sheet, layout)
    fields = columns.fields
    unsure = {name: at for name, at in columns.others.items() if _is_count(sheet, at)}
    name_column = fields.get("name", "")
    for reason, rows in sheet.skipped.items():
        for line, name in zip(
            sheet.lines[rows], sheet.cells(name_column or "0", rows), strict=True
        ):
            warn(f"{path}, line {line}: left out {quote(name)} ({reason}), as it is not a kernel")
    counted = dict(sorted((unsure | columns.counts).items(), key=lambda item: int(item[1])))
    measures = {own: fields[own] for own in _MEASURES if own in fields}
    numeric = (*measures.values(), *counted.values(), *columns.wide)
    cells = [cell for column in numeric for cell in sheet.cells(column)]
    # Only where decimal commas are likely does `1.234` need other cells to settle it.
    standard = header.separator != ";" and "," not in "".join(cells)
    numbers = Numbers(None, lambda: cells, standard)

    def amounts(column: str, smallest: float = 1 / LARGEST) -> Floats:
        scale = columns.scales.get(column, 1.0)

        def read(cell: str) -> float:
            blank = cell.lower() in BLANKS and column != fields.get("seconds")
            return nan if blank else read_amount(cell, numbers, smallest, scale)

        return np.array(sheet.convert(column, read))

    values = {own: amounts(at, 0 if own in CLOCKS else 1 / LARGEST) for own, at in measures.items()}
    values.setdefault("seconds", np.ones(len(lines)))
    names = sheet.cells(name_column) or [""] * len(lines)
    table = KernelTable(
        source=str(path),
        names=tuple(name or f"line {line}" for name, line in zip(names, lines, strict=True)),
        seconds=values["seconds"],
        joules=_joules(path, values, lines.tolist()),
        counts={term: amounts(column, 0) for term, column in counted.items()},
        gpu=" and ".join(dict.fromkeys(filter(None, sheet.cells(fields.get("gpu", ""))))) or None,
        clocks=_clocks(sheet, columns, values),
        groups=tuple(sheet.cells(fields.get("group", ""))) or None,
        group_column=sheet.names.get(fields.get("group", "")),
        precisions=tuple(sheet.cells(fields.get("precision", ""))) or None,
        lines=lines,
        not_counts=columns.not_counts,
    )
    if columns.wide:
        size = len(lines) * len(columns.wide) * (len(counted) + 1)
        check_limit(size, MOST_CELLS, path, "cells over all its clocks", "use fewer rows")
        table = _long(table, columns.wide, [amounts(column) for column in columns.wide])
    _check_power(table)
    copies = {name: "the measurement again" for name in unsure if _is_measurement(table, name)}
    counts = {term: own for term, own in table.counts.items() if term not in copies}
    return replace(table, counts=counts, not_counts=table.not_counts | copies)


def _is_count(sheet: Sheet, column: str) -> bool:
    """Half its cells being numbers is enough, so that a typo is reported and drops nothing."""
    cells = sheet.cells(column)
    filled = [cell for cell in cells if cell.lower() not in BLANKS]
    if 2 * sum(map(bool, map(NUMERIC, filled))) >= len(filled):
        return True
    if any(cell[0].isdigit() for cell in filled):
        cell = next(cell for cell in filled if not NUMERIC(cell))
        warn(
            f"{sheet.path}, line {sheet.lines[sheet.kept][cells.index(cell)]}: {quote(cell)} is "
            f"not a number, nor is most of column {quote(sheet.names[column])}, so that column "
            "is not a count"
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


def _clocks(sheet: Sheet, columns: Columns, values: dict[str, Floats]) -> dict[str, Floats]:
    """A clock that no GPU has is unknown, since its column may only have the name of one."""
    clocks = {}
    for clock in filter(values.__contains__, CLOCKS):
        odd = (values[clock] < _MHZ[0]) | (values[clock] > _MHZ[1])
        for row in np.flatnonzero(odd)[:1]:
            warn(
                f"{sheet.path}, line {sheet.lines[sheet.kept][row]}: {values[clock][row]:g} MHz in "
                f"column {quote(sheet.names[columns.fields[clock]])} is no GPU's clock, so it and "
                f"any like it are taken as unknown; if the unit differs, use --unit {clock}=UNIT"
            )
        if not np.isnan(known := np.where(odd, nan, values[clock])).all():
            clocks[clock] = known
    return clocks


def _long(
    table: KernelTable, wide: dict[str, dict[str, float]], watts: list[Floats]
) -> KernelTable:
    """A row for each kernel at each setting of the clocks."""
    rows, settings = len(table.names), list(wide.values())
    table = table.select(np.repeat(np.arange(rows), len(wide)))
    clocks = {clock: np.tile([own[clock] for own in settings], rows) for clock in settings[0]}
    joules = np.transpose(watts).ravel() * table.seconds
    return replace(table, joules=joules, clocks=table.clocks | clocks)


def _check_power(table: KernelTable) -> None:
    if table.joules is None or not (table.joules > 0).any():
        return
    usual = np.nanmedian(watts := table.joules / table.seconds)
    if not _WATTS[0] <= usual <= _WATTS[1]:
        warn(
            f"{table.source}: its kernels draw about {usual:.3g} W, which is unlike a GPU; if its "
            "time or energy has another unit, say so as in --unit seconds=ms"
        )
    elif (odd := watts > max(_WATTS[1], 20 * usual)).any():
        warn(
            f"{table.source}: {table.listed(odd)} drew up to {watts[odd].max():,.0f} W, which no "
            "GPU does; check the time and the energy there"
        )


def _is_measurement(table: KernelTable, term: str) -> bool:
    """Whether a column is the energy or the power in some unit, whatever it is called."""
    if table.joules is None:
        return False
    known = (table.joules > 0) & (table.counts[term] >= 0)
    column, joules = table.counts[term][known], table.joules[known]
    watts = joules / table.seconds[known]
    # At one power, any count that follows time would follow energy too.
    if known.sum() < 3 or not column.all() or watts.max() < 1.05 * watts.min():
        return False
    return any((column / own).max() < 1.005 * (column / own).min() for own in (joules, watts))

"""From a file to cells, and from a cell to a number."""

import csv
from collections.abc import Callable
from pathlib import Path

from gpuvec.inputs.cells.numbers import Numbers
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import read_text

FILE_LIMIT = 64 * 2**20
DELIMITERS = ",;\t|"
SMALLEST, LARGEST = 1e-30, 1e30  # so that no ratio or square of the fit overflows


def read_file(path: Path) -> str:
    if path.suffix.lower() == ".ncu-rep":
        raise InputError(
            f"{path}: a report, not its export; "
            "make one with `ncu --import REPORT --csv --page raw > counts.csv`"
        )
    return read_text(path, FILE_LIMIT)


def split_line(line: str, delimiter: str) -> list[str]:
    """The cells of one line, which may be any text."""
    try:
        row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in row]


def number(text: str, numbers: Numbers, smallest: float = 0) -> float:
    """Its ValueError says what is wrong with the cell."""
    try:
        value = numbers.number(text)
    except ValueError:
        raise ValueError(
            "could have decimals or thousands; save the file with decimal points, "
            "commas between cells and no thousands separators"
        ) from None
    if value is None:
        raise ValueError("is not a number; correct it, with no unit or other text")
    if not smallest <= value <= LARGEST:
        raise ValueError(f"is out of range; use {smallest:g} to {LARGEST:g}")
    return float(value)


def numbers_of(cells: Callable[[], list[str]], delimiter: str) -> Numbers:
    """Only where decimal commas are likely does `1.234` need other cells to settle it."""
    return Numbers(None, cells, delimiter != ";" and not any("," in cell for cell in cells()))

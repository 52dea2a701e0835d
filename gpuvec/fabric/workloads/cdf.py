"""Distributions of flow sizes, and their files: lines of `bytes cumulative`, as for ns-3."""

import re
from decimal import Decimal
from fractions import Fraction
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuvec.fabric.model.keys import MAX_BYTES
from gpuvec.fabric.model.network import Ints
from gpuvec.fabric.workloads.pattern import portion
from gpuvec.inputs.cells.sheet import SEPARATORS, as_header, typed_rows
from gpuvec.inputs.cells.values import Numbers
from gpuvec.inputs.errors import InputError, blaming, quote
from gpuvec.inputs.files import read_text, split_lines
from gpuvec.inputs.units import parse_size

FILE_LIMIT = 4 * 2**20
_CERTAIN = 2**31
_FORM = "write a size in bytes and a cumulative share, like '10000 0.15'"
_ROUNDING = Fraction(1, 10**6)  # what a spreadsheet's running sum may miss its end by
_SHARE = re.compile(
    r"\+?((?:(?:0|[1-9]\d{0,9})(?:[.,]\d{0,40})?|[.,]\d{1,40})(?:[eE][+-]?\d{1,3})?)(%?)"
).fullmatch
_WITH_UNIT = re.compile(r"(.*\d)\s?([kmgt]?i?b)", re.IGNORECASE).fullmatch
_OTHER_UNIT = re.compile(
    r"(?:^\W*|[(\[_]|\bin |sizes?\W*)"
    r"([kmg]i?b(?:ytes?|its?)?|(?:kilo|mega|giga)b[a-z]+|bits|packets|pkts?)(?![a-z/])",
    re.IGNORECASE,
).search
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])|//|^\s*%")  # but not a spreadsheet's #DIV/0!
_MARKS = SEPARATORS + " "  # between the names of a header
_COLUMN_NAMES = ("size|bytes", "cdf|cumul")

_Row = tuple[int, list[str]]


class Cdf(NamedTuple):
    """Straight lines between points."""

    size: Ints  # [point] bytes
    below: Ints  # [point] rising from 0 to _CERTAIN

    @classmethod
    def through(cls, points: list[tuple[int, Fraction]]) -> "Cdf":
        """Takes sizes and cumulative shares. The first point's share is all of that one size."""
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
        return least + (halves + 1) // 2


def read_cdf(path: Path, size_unit: int | None, decimal: str | None) -> Cdf:
    """`size_unit` is the bytes in one of the file's sizes, and `decimal` its decimal mark."""
    lines = list(split_lines(read_text(path, FILE_LIMIT)))
    bare = (_COMMENT.split(line)[0].rstrip("\r\n") for line in lines)
    if not (rows := _points(path, [re.sub(r"(?<=\d)\s%", "%", line) for line in bare])):
        raise InputError(f"{path}: there are no points; on each line, {_FORM}")
    if size_unit is None:
        _check_in_bytes(path, lines[: rows[0][0] - 1], rows)
    numbers = Numbers(decimal, lambda: [c.rstrip("%") for _, row in rows for c in row], False)
    columns = 3 if _is_ns2(rows) else 2
    points: list[tuple[int, Fraction]] = []
    for line, cells in rows:
        with blaming(f"{path}, line {line}"):
            if len(cells) != columns:
                raise ValueError(f"{quote(' '.join(cells))} is not two numbers; {_FORM}")
            point = _size(cells[0], numbers, size_unit or 1), _share(cells[-1])
            if points and (point[0] < points[-1][0] or point[1] < points[-1][1]):
                raise ValueError(
                    f"the {'size' if point[0] < points[-1][0] else 'share'} is below the one "
                    "before; sort the lines by size, and give the share of flows up to each"
                )
        points.append(point)

    (line, cells), (largest, end) = rows[-1], points[-1]
    ends = [1] if any(row[-1].endswith("%") for _, row in rows) else [1, 100]
    if all(abs(end / whole - 1) > _ROUNDING for whole in ends):
        raise InputError(
            f"{path}, line {line}: the last share is {quote(cells[-1])}, not 1 or 100%; "
            "check that the file is whole, and that its sizes come first"
        )
    if largest <= 1:
        raise InputError(f"{path}, line {line}: no size is above one byte; {_FORM}")
    return Cdf.through([(size, share / end) for size, share in points])


def _is_heading(cells: list[str]) -> bool:
    """What might be a point with a slip in it is not, and so gets a message."""
    if re.match(r"[^\w]*\d", cells[0]):
        return False
    share = _SHARE(cells[-1]) if len(cells) == 2 else None
    return not share or _share(cells[-1]) > 100


def _named_columns(names: list[str]) -> list[int]:
    """Those of the size and the share, if these names tell which they are."""
    sizes, shares = (
        [index for index, name in enumerate(names) if re.search(pattern, name.lower())]
        for pattern in _COLUMN_NAMES
    )
    return sizes + shares if len(sizes) == len(shares) == 1 and sizes != shares else []


def _points(path: Path, lines: list[str]) -> list[_Row]:
    """The rows below the titles, cut to two columns if a header that they all fit names them."""
    rows = list(typed_rows(path, lines))
    titles = [line for line, _ in takewhile(lambda row: _is_heading(row[1]), rows)]
    headers = (
        as_header(path, line, lines[line - 1], lambda names: len(_named_columns(names)), _MARKS)
        for line in reversed(titles)
    )
    if header := next(filter(None, headers), None):
        (size, share), width = _named_columns(header.names), header.width
        saved = [] if header.separator == " " else header.rows("\n".join(lines))
        for below in (list(saved), [row for row in rows if row[0] > header.line]):
            fits = all(len(cells) >= width and not any(cells[width:]) for _, cells in below)
            if below and fits and re.search(r"\d", below[0][1][share]) and not _is_ns2(below):
                return [(line, [row[size].strip(), row[share].strip()]) for line, row in below]
    return rows[len(titles) :]


def _is_ns2(rows: list[_Row]) -> bool:
    """ns-2's tables, such as pFabric's, have a middle column of ones."""
    return all(len(cells) == 3 and cells[1] == "1" for _, cells in rows)


def _check_in_bytes(path: Path, preamble: list[str], rows: list[_Row]) -> None:
    for line, text in enumerate(preamble, start=1):
        if unit := _OTHER_UNIT(text):
            raise InputError(
                f"{path}, line {line}: {quote(unit[1])} suggests that sizes are not bytes; "
                'give their unit in the workload, like "size_unit": "1KB" or "1B"'
            )
    if _is_ns2(rows):
        raise InputError(
            f"{path}, line {rows[0][0]}: in three columns, sizes may be packets or bytes; "
            'give their unit in the workload, like "size_unit": "1460B" or "1B"'
        )


def _size(cell: str, numbers: Numbers, unit: int) -> int:
    text = cell
    if suffixed := _WITH_UNIT(cell):
        text, unit = suffixed[1], parse_size(f"1{suffixed[2]}")
    try:
        number = numbers.number(text)
    except ValueError as error:
        raise ValueError(f"the size {quote(cell)} {error}") from None
    if number is None:
        raise ValueError(f"{quote(cell)} is not a size; {_FORM}, or begin a comment with '#'")
    if not 0 <= number * unit <= MAX_BYTES:
        raise ValueError(f"the size {quote(cell)} is out of range; use 0 to 1TiB")
    return round(number * unit)


def _share(cell: str) -> Fraction:
    """A share is never in the thousands, so either mark is its decimal one."""
    if not (match := _SHARE(cell)):
        raise ValueError(f"{quote(cell)} is not a share from 0 to 1 or 100; {_FORM}")
    return Fraction(Decimal(match[1].replace(",", "."))) / (100 if match[2] else 1)

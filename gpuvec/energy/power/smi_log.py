"""Reads a log of `nvidia-smi --format=csv` into times, watts and which GPU each row is of."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gpuvec.energy.table import Floats
from gpuvec.inputs.cells.dates import Dates
from gpuvec.inputs.cells.numbers import Numbers
from gpuvec.inputs.cells.text import BLANKS, split_lines
from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.files import read_text

FILE_LIMIT = 2**28
COMMAND = "nvidia-smi --query-gpu=timestamp,index,power.draw --format=csv -lms 100"
POWERS = ("power.draw.instant", "power.draw", "power.draw.average")
_IDS = ("uuid", "pci.bus_id", "index", "serial")
_FIELDS = {re.sub(r"\W|_", "", name): name for name in ("timestamp", "name", *POWERS, *_IDS)}
_HEADING = re.compile(rf"(?:gpu)?({'|'.join(_FIELDS)})(?:w|watts)?").fullmatch
_SECONDS = re.compile(r"\d:\d\d:\d\d").search
_DIGIT = re.compile(r"\d").search


@dataclass
class SmiLog:
    path: Path
    lines: list[int] = field(default_factory=list)
    cells: dict[str, list[str]] = field(default_factory=dict)  # by field
    skipped: dict[str, list[int]] = field(default_factory=dict)  # lines, by reason

    @property
    def identifiers(self) -> list[str]:
        """The columns that tell GPUs apart. Many cards' serial is [N/A]."""
        return [name for name in _IDS if name in self.cells and "[" not in self.cells[name][0]]

    def seconds(self) -> Floats:
        """Since the earliest row."""
        cells = self.cells["timestamp"]
        try:
            return self._seconds(Dates(None, lambda: cells))
        except InputError:
            # Whether 07/08 is in July matters only if it changes the time between rows.
            readings = []
            for order in ("dmy", "mdy"):
                with suppress(InputError):
                    readings.append(self._seconds(Dates(order, lambda: cells)))
            if len(readings) == 2 and np.array_equal(readings[0], readings[1]):
                return readings[0]
            raise

    def _seconds(self, dates: Dates) -> Floats:
        moments, clocks = [], set()
        for row, cell in enumerate(self.cells["timestamp"]):
            try:
                moment = dates.moment(cell) if _SECONDS(cell) else None
                problem = "is not a date and a time with seconds, which spreadsheets drop"
            except ValueError:
                moment, problem = None, "could have its day or its month first"
            if moment is not None:
                moments.append(moment[0])
                clocks.add(moment[1])
                problem = "does not have its time zone written as in the rows above"
            if moment is None or len(clocks) > 1:
                remedy = "use the original log, with times like 2024/03/01 14:30:00.125"
                raise self.fault("timestamp", row, f"{problem}; {remedy}")
        return np.asarray((np.array(moments) - min(moments)) / 1e6, np.float64)

    def watts(self, name: str) -> Floats:
        """NaN where there is no reading."""
        cells = [cell.rstrip("Ww").rstrip() for cell in self.cells[name]]
        numbers = Numbers(None, lambda: cells, standard=True)
        known = dict.fromkeys(cells, np.nan)
        for cell in known:
            # nvidia-smi puts each of its excuses in brackets: [N/A], [Not Supported] and more.
            if cell.lower() in BLANKS or re.fullmatch(r"\[\D*\]|err!|not \D*", cell.lower()):
                continue
            number = None
            with suppress(ValueError):  # 1,234
                number = numbers.number(cell)
            if number is None or not 0 <= number < 100_000:
                problem = "is not clearly a GPU's watts; write them like 126.97, or as [N/A]"
                raise self.fault(name, cells.index(cell), problem)
            known[cell] = float(number) or np.nan  # no card that is on draws nothing
        return np.array([known[cell] for cell in cells])

    def fault(self, name: str, row: int, problem: str) -> InputError:
        cell = quote(self.cells[name][row])
        return InputError(f"{self.path}, line {self.lines[row]}: {cell} in '{name}' {problem}")


def read_smi_log(path: Path) -> SmiLog:
    text = read_text(path, FILE_LIMIT)
    lines = enumerate(split_lines(text), start=1)
    top, delimiter, header = _find_header(path, text, lines)
    columns, log = _columns(header), SmiLog(path)
    log.cells = {name: [] for name in columns}
    width = max(index for index, cell in enumerate(header) if cell) + 1
    above: list[str] = []
    for number, line in lines:
        row = _split(line, delimiter)
        if row is None:
            raise InputError(f"{path}, line {number}: cannot split this row; check its quotes")
        if not any(row) or row == header:
            continue
        reason = None
        if line.rstrip().endswith(top) or (line[-1] not in "\r\n" and _cut(row, above, width)):
            reason = "cut short"  # by the end of logging, which may then have begun again
        elif "timestamp" in (again := _columns(row)):
            if again != columns:
                raise InputError(
                    f"{path}, line {number}: the columns change here; make this part its own file"
                )
            continue
        elif _is_remark(row, columns["timestamp"], width):
            reason = "not a sample"
        elif len(row) < width or any(row[width:]):
            raise InputError(
                f"{path}, line {number}: {quote(line.strip())} has {len(row)} cells, not {width}; "
                "correct the row or remove it"
            )
        if reason:
            log.skipped.setdefault(reason, []).append(number)
            continue
        log.lines.append(number)
        above = row
        for name, index in columns.items():
            log.cells[name].append(row[index])
    if not log.lines:
        raise InputError(f"{path}: has a header but no samples; log them with `{COMMAND}`")
    return log


def _split(line: str, delimiter: str) -> list[str] | None:
    cells = line.split(delimiter)
    if '"' in line:
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            return None
    return [cell.strip().lstrip("\ufeff") for cell in cells]


def _columns(row: list[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for index, cell in enumerate(row):
        if not cell[:1].isdigit() and (match := _HEADING(re.sub(r"\W|_", "", cell.lower()))):
            found.setdefault(_FIELDS[match[1]], index)
    return found


def _find_header(
    path: Path, text: str, lines: Iterator[tuple[int, str]]
) -> tuple[str, str, list[str]]:
    """Its text, its delimiter and its cells."""
    problem = None
    for number, line in lines:
        for delimiter in ",;\t|":
            found = _columns(row := _split(line, delimiter) or [])
            timed, powered = "timestamp" in found, any(name in found for name in POWERS)
            if timed and powered:
                return line.strip(), delimiter, row
            if (timed or powered) and not problem:
                lacks = "'power.draw [W]'" if timed else "'timestamp'"
                problem = f"{path}, line {number}: the header has no column {lacks}"
        if number >= 100:
            break
    first = text.lstrip()[:100].partition("\n")[0].strip()
    problem = problem or (
        f"{path}: found no header row (the file begins {quote(first)}); if it was logged with "
        "'noheader', add a first line that names its columns, like 'timestamp, power.draw [W]'"
        if first
        else f"{path}: the file is empty"
    )
    raise InputError(f"{problem}. A log comes from `{COMMAND}`")


def _cut(row: list[str], above: list[str], width: int) -> bool:
    """Whether a line with no ending is incomplete, as 12 is below 126.97."""
    if len(row) < width or not row[width - 1]:
        return True
    ends = [len(cells[width - 1].lstrip("0123456789")) for cells in (row, above or row)]
    return ends[0] < ends[1]


def _is_remark(row: list[str], time: int, width: int) -> bool:
    """A comment, a total, or one of the messages that nvidia-smi prints among its rows."""
    if row[0].startswith("#") or (len(row) < width and not row[0][:1].isdigit()):
        return True
    return time < len(row) and not _DIGIT(row[time])

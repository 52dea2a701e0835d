"""Reads logs of `nvidia-smi dmon` and `dcgmi dmon`: columns of words, often with no times."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuvec.energy.counts import Floats
from gpuvec.energy.power import checks
from gpuvec.energy.power.logged import (
    LIMITS,
    POWERS,
    Indices,
    Log,
    Skipped,
    by_gpu,
    cut_short,
    read_bits,
    read_numbers,
    read_watts,
)
from gpuvec.inputs.cells.sheet import HEADER_LINES, MOST_COLUMNS, Rows, Sheet
from gpuvec.inputs.cells.values import SECOND, Dates
from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.files import split_lines
from gpuvec.inputs.units import counted

_FIELDS = {
    "gpu": "index",
    "pwr": "power.draw",
    # DCGM's short names:
    "entity": "index",
    "power": "power.draw",
    "powinst": "power.draw.instant",
    "totec": "millijoules",
    "pmlmt": "power.limit",
    "eplmt": "enforced.power.limit",
    "dvcctr": "reasons",
    # A share of the interval in nvidia-smi, and a running total of time in DCGM:
    "pviol": "pviol",
    "tviol": "tviol",
}
_SMI_NAMES = {"pwr", "sm", "mclk", "pviol", "fb", "sbecc", "rxpci"}  # one for each letter of -s
_UNIT_ROWS = ("id", "idx", "yyyymmdd", "hh:mm:ss")
_COMMANDS = "`nvidia-smi dmon -s pv -o DT` or `dcgmi dmon -e 155,156`"
_DEFAULT_INTERVAL = 1.0  # of both tools
_DAY = 86_400
_CLOCK = re.compile(
    r"(?<![\d:])([01]?\d|2[0-3]):([0-5]\d):([0-5]\d(?:\.\d{1,9})?)(?![\d:]| ?[ap]m)"
)
_EPOCH = re.compile(r"\d{1,10}(\.\d{1,9})?").fullmatch
_ENTITY = re.compile(r"(gpu-c?i|vgpu|switch|sw|cpu|core) \d+ |gpu \d+ link ").match


class Heading(NamedTuple):
    line: int
    separator: str
    stamp: int  # words of a time that a wrapper such as `ts` puts before every line
    names: list[str]  # in lower case

    def words(self, text: str) -> list[str]:
        return _words(text, self.separator)


def _words(text: str, separator: str) -> list[str]:
    for mark in (separator, '"', "\ufeff"):
        text = text.replace(mark, " ")
    return text.lower().split(maxsplit=MOST_COLUMNS)


def _names(words: list[str]) -> list[str]:
    return " ".join(words).lstrip("#").split()


def _is_heading(words: list[str]) -> bool:
    """A comment may well begin with 'GPU power', and a spreadsheet may have lost the #."""
    names = _names(words)
    first = next((name for name in names if name not in ("date", "time")), None)
    if first not in ("gpu", "entity"):
        return False
    if words[0].startswith("#"):
        return first == "entity" or not _SMI_NAMES.isdisjoint(names)
    return "pwr" in names or (first == "entity" and not {"power", "totec"}.isdisjoint(names))


def find_heading(text: str) -> Heading | None:
    """The line that names the columns, if this is such a log."""
    for line, row in enumerate(islice(split_lines(text), HEADER_LINES), start=1):
        separator = next((mark for mark in ";|," if mark in row), " ")
        words = _words(row, separator)
        stamp = next((at for at, word in enumerate(words) if word.startswith("#")), 0)
        if _is_heading(words[stamp:]):
            return Heading(line, separator, stamp, _names(words[stamp:]))
    return None


def read_dmon(path: Path, text: str, heading: Heading, interval: float | None) -> Log:
    """`interval` is the seconds between a GPU's rows, for a log that has no times."""
    columns: dict[str, tuple[int, str]] = {}
    for index, name in enumerate(heading.names):
        if name in _FIELDS:
            columns.setdefault(
                _FIELDS[name], (index, name.upper() if "entity" in heading.names else name)
            )
    if not {*POWERS, "millijoules"} & set(columns):
        raise InputError(
            f"{path}, line {heading.line}: the header has no column of power or energy; "
            f"log with {_COMMANDS}"
        )
    if heading.stamp or "time" in heading.names:
        columns["timestamp"] = (len(heading.names), "Time")
    skipped = Skipped()
    log = Sheet(path, columns, _rows(path, text, heading, skipped))
    if not len(log.lines):
        why = "".join(f", and {flag}" for flag in skipped.flags())
        raise InputError(f"{path}: has a header but no samples{why}; log them with {_COMMANDS}")
    watts = {name: read_watts(log, name) for name in (*POWERS, *LIMITS) if name in log}
    joules = None
    if "millijoules" in log:
        joules = read_numbers(log, "millijoules", "is not millijoules; use the original log") / 1000
    gpus = [rows for _, rows in by_gpu(log)]
    reasons = _reasons(log, gpus, totals="entity" in heading.names)
    if "timestamp" in log:
        return Log(log, _seconds(log, gpus), watts, joules, reasons, skipped)
    power = next((watts[name] for name in POWERS[::-1] if name in watts), None)
    implied = None if joules is None or power is None else _implied_interval(joules, power, gpus)
    seconds = np.zeros(len(log.lines))
    for rows in gpus:
        seconds[rows] = np.arange(len(rows)) * (interval or implied or _DEFAULT_INTERVAL)
    return Log(log, seconds, watts, joules, reasons, skipped, _interval_flags(interval, implied))


def _rows(path: Path, text: str, heading: Heading, skipped: Skipped) -> Rows:
    """The cells of each whole GPU's sample, and then its time."""
    names, width, above = heading.names, len(heading.names), list[str]()
    index = names.index("entity" if "entity" in names else "gpu")
    clock = [names.index(name) for name in ("date", "time") if name in names and "time" in names]
    for line, row in enumerate(split_lines(text), start=1):
        words = heading.words(row)
        stamp, cells = words[: heading.stamp], words[heading.stamp :]
        if line <= heading.line:
            if sum(cell.isdecimal() for cell in cells) > 1 and len(cells) - width in (0, 1):
                skipped.add("above the header", line)
            continue
        if not cells or cells[0] in _UNIT_ROWS:
            continue
        if cells[0].startswith("#") or cells == names:
            if _is_heading(cells) and _names(cells) != names:
                raise InputError(
                    f"{path}, line {line}: the columns change here; make this part its own file"
                )
            continue
        if _ENTITY(" ".join(cells[:4])):
            skipped.add("not a whole GPU", line)
            continue
        if cells[0] == "gpu":
            # A card's name has single spaces in it.
            if len(cells) > width + 1 and len(wide := re.split(r"\s{2,}", row.strip())) == width:
                cells[2:] = wide[1:]
            del cells[0]
        if not cells or not cells[0][0].isdecimal():
            skipped.add("not a sample", line)
        elif (
            "#" in "".join(cells)
            or len(cells) < width
            or (row[-1] not in "\r\n" and _cut(cells, above, names))
        ):
            skipped.add("cut short", line)
        elif len(cells) > width or not cells[index].isdecimal():
            raise InputError(
                f"{path}, line {line}: {quote(row.strip())} does not fit the "
                f"{counted(width, 'column')} of line {heading.line}; correct the row or remove it"
            )
        else:
            above = cells
            yield line, [*cells, " ".join([cells[at] for at in clock] or stamp)]


def _cut(cells: list[str], above: list[str], names: list[str]) -> bool:
    shorter = names[-1] == "totec" and bool(above) and len(cells[-1]) < len(above[-1])
    return shorter or cut_short(cells, above, len(names))


def _seconds(log: Sheet, gpus: list[Indices]) -> Floats:
    """Since the earliest row. A time with no date starts again at midnight."""
    dates, kinds = Dates(None, lambda: log.cells("timestamp")), set()

    def parse(cell: str) -> tuple[str, float] | None:
        cell = re.sub(r"^(\d{4})(\d\d)(\d\d) ", r"\1-\2-\3 ", cell.strip("[]"))
        if _EPOCH(cell):
            return "seconds", float(cell)
        if not (match := _CLOCK.search(cell)):
            return None
        with suppress(ValueError):
            if moment := dates.moment(cell.upper()):
                return moment[1], moment[0] / SECOND
        return "clock", int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3])

    def read(cell: str) -> float:
        if found := parse(cell):
            kinds.add(found[0])
        if not found or len(kinds) > 1:
            raise ValueError("is not a time like 20240301 14:30:00; use the original log")
        return found[1]

    seconds = np.array(log.convert("timestamp", read))
    if kinds == {"clock"}:
        for rows in gpus:
            seconds[rows] = np.unwrap(seconds[rows], period=_DAY)
    return np.asarray(seconds - seconds.min(), np.float64)


def _reasons(log: Sheet, gpus: list[Indices], totals: bool) -> Floats:
    if "reasons" in log:
        return read_bits(log, "reasons")
    reasons = np.full(len(log.lines), np.nan)
    for name, bit in (("pviol", checks.POWER_CAP), ("tviol", checks.HEAT)):
        if name in log:
            values = read_numbers(log, name, "is not a number; use the original log")
            for rows in gpus if totals else []:
                values[rows] = np.diff(values[rows], prepend=np.nan)
            known = np.isfinite(values)
            reasons[known] = np.nan_to_num(reasons[known]) + bit * (values[known] > 0)
    return reasons


def _implied_interval(joules: Floats, watts: Floats, gpus: list[Indices]) -> float | None:
    """The time between rows in which the logged power gives the counter's rise."""
    rises, drawn = [], []
    for rows in gpus:
        known = np.flatnonzero(np.isfinite(joules[rows]) & (watts[rows] <= checks.ceiling(np.nan)))
        if len(known) > 1:
            power = np.interp(np.arange(len(rows)), known, watts[rows[known]])
            so_far = np.cumsum(power) - power / 2
            moves = known[np.diff(joules[rows[known]], prepend=np.nan) != 0]
            rises.append(np.diff(joules[rows[moves]]))
            drawn.append(np.diff(so_far[moves]))
    rise, draw = np.concatenate([[], *rises]), np.concatenate([[], *drawn])
    if not len(rise) or (usual := np.quantile(rise / draw, 0.5, method="lower")) <= 0:
        return None
    sound = (usual / 10 < rise / draw) & (rise / draw < usual * 10)  # not a jump
    return float(rise[sound].sum() / draw[sound].sum())


def _interval_flags(given: float | None, implied: float | None) -> tuple[str, ...]:
    if given and implied and abs(implied - given) > checks.DISAGREEMENT * given:
        return (f"--interval is {given:g} s, but the counter and the power imply {implied:.3g} s",)
    if given:
        return ()
    how = (
        f"{implied:.3g} s apart, as its energy counter and its power imply"
        if implied
        else f"{_DEFAULT_INTERVAL:g} s apart, which is dmon's default and may be wrong"
    )
    return (
        f"the log has no times, so its samples are taken to be {how}; give dmon's -d as --interval",
    )

"""Each GPU's energy in the rows of a log, whichever of NVIDIA's tools wrote it."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuvec.energy.counts import Floats
from gpuvec.energy.power import checks
from gpuvec.energy.power.result import Energy, GpuEnergy
from gpuvec.energy.power.samples import SHORTEST
from gpuvec.inputs.cells.sheet import BLANKS, Mask, Sheet
from gpuvec.inputs.cells.values import Numbers
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.units import counted

COMMAND = "nvidia-smi --query-gpu=timestamp,index,power.draw --format=csv -lms 100"
POWERS = ("power.draw.instant", "power.draw", "power.draw.average")
LIMITS = ("enforced.power.limit", "power.limit")
IDS = ("uuid", "pci.bus_id", "index", "serial")
_MOST_GPUS = 16  # in one machine
_GAP_STEPS, _GAP_SECONDS = 10, 2.0  # a gap is longer than both
_SPARSE = 0.9  # seconds between samples from which a 1 s average misses less than an instant
_OVER_LIMIT = 1.1  # a mean that no overshoot explains

Indices = NDArray[np.intp]


class Skipped:
    """The lines that are no samples, by the reason."""

    def __init__(self) -> None:
        self._counts, self._first = Counter[str](), dict[str, int]()

    def add(self, reason: str, line: int) -> None:
        self._counts[reason] += 1
        self._first.setdefault(reason, line)

    def flags(self) -> list[str]:
        return [
            f"skipped {counted(count, 'line')}: {reason} (from line {self._first[reason]})"
            for reason, count in self._counts.items()
        ]


class Log(NamedTuple):
    """A value for each row of the sheet, or NaN. Fields have the names of nvidia-smi's queries."""

    sheet: Sheet
    seconds: Floats
    watts: dict[str, Floats]  # of POWERS and LIMITS
    joules: Floats | None  # the energy counter
    reasons: Floats  # NVML's clock-event bits
    skipped: Skipped
    flags: tuple[str, ...] = ()


class _Unusable(Exception):
    """Why a GPU's rows give no energy."""


def integrate(log: Log) -> Energy:
    gpus, left_out, end = [], [], float(log.seconds.max())
    names = log.sheet.cells("name")
    for label, members in by_gpu(log.sheet):
        rows = _in_order(log.sheet, log.seconds, members)
        try:
            gpus.append(
                _integrate(log, label or "GPU", names[rows[0]] if names else None, rows, end)
            )
        except _Unusable as why:
            left_out.append(f"{label or 'the log'} {why}")
    return total(log.sheet.path, gpus, left_out, [*log.flags, *log.skipped.flags()])


def total(path: Path, gpus: list[GpuEnergy], left_out: list[str], flags: list[str]) -> Energy:
    """`left_out` says why each of the other GPUs gives no energy."""
    if not gpus:
        raise InputError(f"{path}: {left_out[0]}")
    return Energy(tuple(gpus), (*(f"left out, since {why}" for why in left_out), *flags))


def ends_early(seconds: float, usual: float) -> list[str]:
    """A flag for a GPU whose samples, `usual` seconds apart, stop so long before the others'."""
    flag = f"its readings end {seconds:,.1f} s before the file's do"
    return [flag] if seconds > max(5 * usual, SHORTEST) else []


def by_gpu(log: Sheet) -> list[tuple[str, Indices]]:
    """Each GPU's label, which is empty if no column gives one, and its rows."""
    known_by = _identifiers(log) or ["name"] * ("name" in log)
    groups: dict[tuple[str, ...], list[int]] = {}
    for row, *cells in zip(range(len(log.lines)), *map(log.cells, known_by), strict=True):
        groups.setdefault(tuple(cells), []).append(row)
    prefix = "GPU " * (known_by[:1] in (["index"], ["serial"]))
    return [(prefix + "".join(key[:1]), np.array(rows, np.intp)) for key, rows in groups.items()]


def _identifiers(log: Sheet) -> list[str]:
    """The columns that tell GPUs apart. Many cards' serial is [N/A]."""
    return [name for name in IDS if name in log and "[" not in log.cells(name)[0]]


def cut_short(row: list[str], above: list[str], width: int) -> bool:
    """Whether a line with no ending is incomplete, as 12 is below 126.97."""
    if len(row) < width or not row[width - 1]:
        return True
    ends = [len(cells[width - 1].lstrip("0123456789")) for cells in (row, above or row)]
    return ends[0] < ends[1]


def read_numbers(log: Sheet, name: str, problem: str, unit: str = "") -> Floats:
    """A column of numbers, which may end in the letters of `unit`. NaN where there is none."""
    numbers = Numbers(None, lambda: [cell.rstrip(f"{unit} ") for cell in log.cells(name)], True)

    def read(cell: str) -> float:
        cell = cell.rstrip(f"{unit} ").lower()
        # nvidia-smi puts each of its excuses in brackets: [N/A], [Not Supported] and more.
        if cell in BLANKS or re.fullmatch(r"\[\D*\]|err!|not \D*", cell):
            return np.nan
        with suppress(ValueError):  # 1,234
            if (number := numbers.number(cell)) is not None and -(2**64) < number < 2**64:
                return float(number)
        raise ValueError(problem)

    plain = numbers.plain(log.cells(name))
    if plain is not None and plain.max() < 2**64:
        return plain
    return np.array(log.convert(name, read))


def refuse(log: Sheet, name: str, wrong: Mask, problem: str) -> None:
    """Raise an InputError for the first cell that is `wrong`, among the rows that are kept."""
    if wrong.any():
        raise log.fault(name, int(np.flatnonzero(log.kept)[np.argmax(wrong)]), problem)


def read_watts(log: Sheet, name: str) -> Floats:
    problem = "is not clearly a GPU's watts; write them like 126.97, or as [N/A]"
    watts = read_numbers(log, name, problem, "Ww")
    refuse(log, name, watts < 0, problem)
    return np.where(watts > 0, watts, np.nan)  # no card that is on draws nothing


def read_bits(log: Sheet, name: str) -> Floats:
    """A column of NVML's clock-event bits, in hexadecimal or decimal. NaN where there are none."""

    def read(cell: str) -> float:
        if match := re.fullmatch(r"0x([\da-f]{1,16})|(\d{1,20})(?:[.,]0+)?", cell.lower()):
            return (int(match[1], 16) if match[1] else int(match[2])) & 0xFFFF
        return np.nan

    return np.array(log.convert(name, read), np.float64)


def _in_order(log: Sheet, seconds: Floats, rows: Indices) -> Indices:
    """One GPU's rows, earliest first, once their times have shown that they are one GPU's."""
    steps = np.diff(seconds[rows])
    if (steps <= 0).all():
        rows, steps = rows[::-1], -steps[::-1]
    if (steps < 0).any():
        # Sorting would lay the hour that a clock repeats over the hour before it.
        raise log.fault(
            "timestamp",
            int(rows[np.argmax(steps < 0) + 1]),
            "is earlier than the sample before; sort the rows by time, or, if the clock was put "
            "back or logs were joined, split the file there",
        )
    if not _identifiers(log) and (size := _burst(steps)):
        raise InputError(
            f"{log.path}: the rows come {size} at a time, as from {size} GPUs, but no column tells "
            f"them apart; add one called 'index', or log with `{COMMAND}`"
        )
    if np.sum(steps == 0) > max(len(steps) / 4, 1):
        raise log.fault(
            "timestamp",
            int(rows[np.argmax(steps == 0) + 1]),
            "is the time of several samples, as are many; use the original log, with its "
            "milliseconds, and a column 'index' if it has several GPUs",
        )
    return rows


def _burst(steps: Floats) -> int | None:
    """How many rows come together, if they do: nvidia-smi writes all GPUs' and then sleeps."""
    for size in range(2, min(_MOST_GPUS, (len(steps) + 1) // 3) + 1):
        rounds = steps[: len(steps) // size * size].reshape(-1, size)
        *_, second, longest = np.sort(np.quantile(rounds, 0.5, axis=0, method="lower"))
        if longest > 3 * second:
            return size
    return None


def _integrate(log: Log, label: str, name: str | None, rows: Indices, end: float) -> GpuEnergy:
    """By the energy counter if there is a sound one, and otherwise by the trapezoid rule."""
    usual = float(np.median(np.diff(log.seconds[rows]))) if len(rows) > 1 else 0.0
    known = [log.watts[name][rows] for name in LIMITS if name in log.watts]
    limit = np.fmax.reduce(np.concatenate([[np.nan], *known]))  # its highest, should it change
    read, watts, flags = _readings(log, rows, usual, checks.ceiling(limit))
    times = log.seconds[read]
    steps = np.diff(times)
    gaps = steps > max(_GAP_STEPS * usual, _GAP_SECONDS)
    seconds = float(steps[~gaps].sum())
    joules = float((steps * (watts[1:] + watts[:-1]) / 2)[~gaps].sum())
    by_counter = fault = None
    if log.joules is not None and len(looks := rows[np.isfinite(log.joules[rows])]) > 1:
        at, values = log.seconds[looks], log.joules[looks]
        span, used = float(at[-1] - at[0]), float(values[-1] - values[0])
        doubts = checks.disagreement(used / span, joules / seconds) if span and seconds else []
        fault = checks.counter_fault(at, values, watts, limit, bool(doubts))
        if span < seconds - max(2 * usual, checks.STUCK_SECONDS):  # it was N/A from some time on
            fault = checks.STOPPED
        if by_counter := not fault:
            seconds, joules, flags = span, used, flags + doubts
    if fault and not len(read):
        raise _Unusable(f"has an energy counter that {fault}, and no power; log the power too")
    if not by_counter and not len(read):
        source = next(
            (f" in '{log.sheet.names[name]}'" for name in POWERS if name in log.watts), ""
        )
        raise _Unusable(f"has no reading{source}; MIG slices and some GPUs report none")
    if seconds < SHORTEST:
        raise _Unusable(
            f"has {counted(len(read), 'reading')} over {seconds:.3g} s, which is too short to "
            f"measure; log for at least {SHORTEST} s, with `{COMMAND}`"
        )
    if fault:
        flags.append(f"the energy counter {fault}, so this is integrated power")
    if not by_counter and gaps.any():
        flags.append(
            f"left out {counted(int(gaps.sum()), 'gap')} of {steps[gaps].sum():,.1f} s in all "
            f"(the first after line {log.sheet.lines[read[np.argmax(gaps)]]})"
        )
    if not by_counter and usual > _GAP_SECONDS:
        flags.append(f"the samples are {usual:.3g} s apart, and miss what happens between them")
    if joules / seconds > _OVER_LIMIT * limit:
        flags.append(f"the mean of {joules / seconds:,.0f} W is above the limit of {limit:,.0f} W")
    reasons = log.reasons[rows]
    flags += checks.throttling(Counter(reasons[np.isfinite(reasons)].astype(np.int64).tolist()))
    flags += ends_early(end - log.seconds[rows[-1]], usual)
    columns = {"seconds": times, "watts": watts}
    return GpuEnergy(label, name, seconds, joules / seconds, tuple(flags), columns)


def _readings(
    log: Log, rows: Indices, usual: float, most: float
) -> tuple[Indices, Floats, list[str]]:
    """The rows with a possible power in the best column, that power, and flags for the others."""
    counts = {
        name: int(np.isfinite(log.watts[name][rows]).sum()) for name in POWERS if name in log.watts
    }
    if not any(counts.values()):
        return rows[:0], np.empty(0), []
    full = [name for name in counts if counts[name] >= 0.9 * max(counts.values())]
    source = full[-1 if usual >= _SPARSE else 0]
    watts, column, flags = log.watts[source][rows], log.sheet.names[source], []
    if missing := len(rows) - counts[source]:
        flags.append(f"{missing:,} of {len(rows):,} rows have no reading in '{column}'")
    if len(impossible := np.flatnonzero(watts > most)):
        first = f"{watts[impossible[0]]:,.0f} W on line {log.sheet.lines[rows[impossible[0]]]}"
        if 2 * len(impossible) > counts[source]:
            raise _Unusable(
                f"has mostly impossible readings, like {first}; check that '{column}' is in watts"
            )
        flags.append(
            f"left out {counted(len(impossible), 'impossible reading')} of power, above "
            f"{most:,.0f} W (the first is {first})"
        )
    return rows[watts <= most], watts[watts <= most], flags

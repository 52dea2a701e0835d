"""Reads a log of `nvidia-smi --query-gpu=... --format=csv`."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from gpuvec.energy.counts import Floats
from gpuvec.energy.power.logged import (
    COMMAND,
    IDS,
    LIMITS,
    POWERS,
    Log,
    Skipped,
    cut_short,
    read_bits,
    read_watts,
)
from gpuvec.inputs.cells.sheet import Header, Rows, Sheet, squeeze
from gpuvec.inputs.cells.values import Dates
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import split_lines

_REASONS = {
    "sw_power_cap": 0x04,
    "hw_slowdown": 0x08,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
}
_FIELDS = {squeeze(name): name for name in ("timestamp", "name", *POWERS, *LIMITS, *IDS)} | {
    squeeze(f"clocks_{word}_reasons.{name}"): name
    for word in ("event", "throttle")  # older drivers have the second
    for name in ("active", *_REASONS)
}
_HEADING = re.compile(rf"(?:gpu)?({'|'.join(_FIELDS)})(?:w|watts)?").fullmatch
_SECONDS = re.compile(r"\d:\d\d:\d\d").search
_DIGIT = re.compile(r"\d").search


def read_csv(header: Header, text: str) -> Log:
    if len(found := essentials(header.names)) < 2:
        lacks = "'power.draw [W]'" if "timestamp" in found else "'timestamp'"
        raise InputError(
            f"{header.location}: the header has no column {lacks}. A log comes from `{COMMAND}`"
        )
    path, skipped = header.path, Skipped()
    log = header.sheet(_samples(path, text, header, skipped), _columns(header.names), totals=set())
    if not len(log.lines):
        raise InputError(f"{path}: has a header but no samples; log them with `{COMMAND}`")
    watts = {name: read_watts(log, name) for name in (*POWERS, *LIMITS) if name in log}
    return Log(log, _seconds(log), watts, None, _reasons(log), skipped)


def _reasons(log: Sheet) -> Floats:
    """NVML's bits, from their mask or from a column for each. NaN where no column says."""
    reasons = read_bits(log, "active") if "active" in log else np.full(len(log.lines), np.nan)
    for name in _REASONS.keys() & log.names.keys():
        states = {"active": _REASONS[name], "notactive": 0}
        bits = np.array([states.get(cell, -1) for cell in log.convert(name, squeeze)])
        known = bits >= 0
        reasons[known] = np.nan_to_num(reasons[known]).astype(np.int64) | bits[known]
    return reasons


def _columns(names: list[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for index, name in enumerate(names):
        if match := _HEADING(squeeze(name)):
            found.setdefault(_FIELDS[match[1]], index)
    return found


def essentials(names: list[str]) -> set[str]:
    """Which of a time and a power these names offer."""
    kinds = {"timestamp": "timestamp"} | dict.fromkeys(POWERS, "power")
    return {kinds[name] for name in _columns(names) if name in kinds}


def _samples(path: Path, text: str, header: Header, skipped: Skipped) -> Rows:
    """The rows, but for those that an interrupted logger and nvidia-smi's messages leave."""
    columns, width, above = _columns(header.names), header.width, list[str]()
    time = columns["timestamp"]
    unended = 0 if text[-1] in "\r\n" else sum(1 for _ in split_lines(text))
    for line, row in header.rows(text):
        row = [cell.strip().lstrip("\ufeff") for cell in row]
        timed = time < len(row) and _DIGIT(row[time])
        tail = "".join(row) if row[-1] == header.names[-1] and row != header.names else ""
        if tail.endswith("".join(header.names)) or (
            line == unended and cut_short(row, above, width)
        ):
            skipped.add("cut short", line)  # logging may then have begun again
        elif not timed and "timestamp" in (again := _columns(row)):
            if again != columns:
                raise InputError(
                    f"{path}, line {line}: the columns change here; make this part its own file"
                )
        elif _is_remark(row, time, width):
            skipped.add("not a sample", line)
        else:
            yield line, (above := row if any(row[width:]) else row[:width])


def _is_remark(row: list[str], time: int, width: int) -> bool:
    """A comment, a total, or one of the messages that nvidia-smi prints among its rows."""
    if row[0].startswith("#") or (len(row) < width and not row[0][:1].isdigit()):
        return True
    return time < len(row) and not _DIGIT(row[time])


def _seconds(log: Sheet) -> Floats:
    """Since the earliest row."""
    try:
        return _seconds_in_order(log, None)
    except InputError:
        # Whether 07/08 is in July matters only if it changes the time between rows.
        with suppress(InputError):
            one, other = (_seconds_in_order(log, order) for order in ("dmy", "mdy"))
            if np.array_equal(one, other):
                return one
        raise


def _seconds_in_order(log: Sheet, order: str | None) -> Floats:
    dates, clocks = Dates(order, lambda: log.cells("timestamp")), set()
    remedy = "use the original log, with times like 2024/03/01 14:30:00.125"

    def read(cell: str) -> int:
        try:
            moment = dates.moment(cell) if _SECONDS(cell) else None
        except ValueError:
            raise ValueError(f"could have its day or its month first; {remedy}") from None
        if moment is None:
            raise ValueError(
                f"is not a date and a time with seconds, which spreadsheets drop; {remedy}"
            )
        clocks.add(moment[1])
        if len(clocks) > 1:
            raise ValueError(f"does not have its time zone written as in the rows above; {remedy}")
        return moment[0]

    moments = np.array(log.convert("timestamp", read))
    return np.asarray((moments - moments.min()) / 1e6, np.float64)

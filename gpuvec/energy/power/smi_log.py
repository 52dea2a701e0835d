"""Reads a log of `nvidia-smi --format=csv`, and integrates each GPU's power."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpuvec.energy.counts import Floats
from gpuvec.energy.power.samples import SHORTEST, Energy, GpuEnergy
from gpuvec.inputs.cells.sheet import BLANKS, Header, Rows, Sheet, find_header, squeeze
from gpuvec.inputs.cells.values import Dates, Numbers
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import read_text, split_lines
from gpuvec.inputs.units import counted

FILE_LIMIT = 2**28
COMMAND = "nvidia-smi --query-gpu=timestamp,index,power.draw --format=csv -lms 100"
POWERS = ("power.draw.instant", "power.draw", "power.draw.average")
_IDS = ("uuid", "pci.bus_id", "index", "serial")
_FIELDS = {squeeze(name): name for name in ("timestamp", "name", *POWERS, *_IDS)}
_HEADING = re.compile(rf"(?:gpu)?({'|'.join(_FIELDS)})(?:w|watts)?").fullmatch
_SECONDS = re.compile(r"\d:\d\d:\d\d").search
_DIGIT = re.compile(r"\d").search
_NEEDS = (
    "if it was logged with 'noheader', add a first line that names its columns, like "
    f"'timestamp, power.draw [W]'. A log comes from `{COMMAND}`"
)
_MOST_GPUS = 16  # in one machine
_GAP_STEPS, _GAP_SECONDS = 10, 2.0  # a gap is longer than both
_SPARSE = 0.9  # seconds between samples from which a 1 s average misses less than an instant


class _Unusable(Exception):
    """Why a GPU's rows give no energy."""


def integrate_log(path: Path | str) -> Energy:
    """Integrate each GPU's power in a file from `nvidia-smi --query-gpu=... --format=csv`."""
    log, skipped = _read(Path(path))
    seconds = _seconds(log)
    powers = {name: _watts(log, name) for name in POWERS if name in log}
    known_by = _identifiers(log) or ["name"] * ("name" in log)
    groups: dict[tuple[str, ...], list[int]] = {}
    for row, *cells in zip(range(len(seconds)), *map(log.cells, known_by), strict=True):
        groups.setdefault(tuple(cells), []).append(row)
    gpus, left_out = [], []
    for key, rows in groups.items():
        label = f"GPU {key[0]}" if key and known_by[0] in ("index", "serial") else (*key, "GPU")[0]
        try:
            gpus.append(_integrate(log, label, _in_order(log, seconds, rows), seconds, powers))
        except _Unusable as why:
            left_out.append(f"{label if key else 'the log'} {why}")
    if not gpus:
        raise InputError(f"{log.path}: {left_out[0]}")
    flags = [f"left out, since {why}" for why in left_out] + [
        f"skipped {counted(len(lines), 'line')}: {reason} (from line {lines[0]})"
        for reason, lines in skipped.items()
    ]
    return Energy(tuple(gpus), tuple(flags))


def _read(path: Path) -> tuple[Sheet, dict[str, list[int]]]:
    """The samples, and the other lines by the reason for skipping them."""
    text = read_text(path, FILE_LIMIT)
    header = find_header(path, text, lambda names: len(_essentials(names)), 2, _NEEDS)
    if len(found := _essentials(header.names)) < 2:
        lacks = "'power.draw [W]'" if "timestamp" in found else "'timestamp'"
        raise InputError(
            f"{header.location}: the header has no column {lacks}. A log comes from `{COMMAND}`"
        )
    skipped: dict[str, list[int]] = {}
    log = header.sheet(_samples(path, text, header, skipped), _columns(header.names), totals=set())
    if not len(log.lines):
        raise InputError(f"{path}: has a header but no samples; log them with `{COMMAND}`")
    return log, skipped


def _columns(names: list[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for index, name in enumerate(names):
        if match := _HEADING(squeeze(name)):
            found.setdefault(_FIELDS[match[1]], index)
    return found


def _essentials(names: list[str]) -> set[str]:
    """Which of a time and a power these names offer."""
    return {name.partition(".")[0] for name in _columns(names)} & {"timestamp", "power"}


def _samples(path: Path, text: str, header: Header, skipped: dict[str, list[int]]) -> Rows:
    """The rows, but for those that an interrupted logger and nvidia-smi's messages leave."""
    columns, width, above = _columns(header.names), header.width, list[str]()
    time = columns["timestamp"]
    unended = 0 if text[-1] in "\r\n" else sum(1 for _ in split_lines(text))
    for line, row in header.rows(text):
        row = [cell.strip().lstrip("\ufeff") for cell in row]
        timed = time < len(row) and _DIGIT(row[time])
        tail = "".join(row) if row[-1] == header.names[-1] and row != header.names else ""
        if tail.endswith("".join(header.names)) or (line == unended and _cut(row, above, width)):
            skipped.setdefault("cut short", []).append(line)  # logging may then have begun again
        elif not timed and "timestamp" in (again := _columns(row)):
            if again != columns:
                raise InputError(
                    f"{path}, line {line}: the columns change here; make this part its own file"
                )
        elif _is_remark(row, time, width):
            skipped.setdefault("not a sample", []).append(line)
        else:
            yield line, (above := row if any(row[width:]) else row[:width])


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


def _identifiers(log: Sheet) -> list[str]:
    """The columns that tell GPUs apart. Many cards' serial is [N/A]."""
    return [name for name in _IDS if name in log and "[" not in log.cells(name)[0]]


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


def _watts(log: Sheet, name: str) -> Floats:
    """NaN where there is no reading."""
    numbers = Numbers(None, lambda: [cell.rstrip("Ww ") for cell in log.cells(name)], True)

    def read(cell: str) -> float:
        cell = cell.rstrip("Ww").rstrip().lower()
        # nvidia-smi puts each of its excuses in brackets: [N/A], [Not Supported] and more.
        if cell in BLANKS or re.fullmatch(r"\[\D*\]|err!|not \D*", cell):
            return np.nan
        with suppress(ValueError):  # 1,234
            if (number := numbers.number(cell)) is not None and 0 <= number < 100_000:
                return float(number) or np.nan  # no card that is on draws nothing
        raise ValueError("is not clearly a GPU's watts; write them like 126.97, or as [N/A]")

    return np.array(log.convert(name, read))


def _in_order(log: Sheet, seconds: Floats, members: list[int]) -> NDArray[np.intp]:
    """One GPU's rows, earliest first, once their times have shown that they are one GPU's."""
    rows = np.array(members, np.intp)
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


def _integrate(
    log: Sheet, label: str, rows: NDArray[np.intp], seconds: Floats, powers: dict[str, Floats]
) -> GpuEnergy:
    usual = float(np.median(np.diff(seconds[rows]))) if len(rows) > 1 else 0.0
    counts = {name: int(np.isfinite(watts[rows]).sum()) for name, watts in powers.items()}
    full = [name for name in counts if counts[name] >= 0.9 * max(counts.values())]
    source = full[-1 if usual >= _SPARSE else 0]
    if not counts[source]:
        raise _Unusable(f"has no reading in '{source}'; MIG slices and some GPUs report none")
    read = rows[np.isfinite(powers[source][rows])]
    times, watts = seconds[read], powers[source][read]
    steps = np.diff(times)
    gaps = steps > max(_GAP_STEPS * usual, _GAP_SECONDS)
    covered = float(steps[~gaps].sum())
    if covered < SHORTEST:
        raise _Unusable(
            f"has {counted(len(read), 'reading')} over {covered:.3g} s, which is too short to "
            f"measure; log for at least {SHORTEST} s, with `{COMMAND}`"
        )
    joules = float((steps * (watts[1:] + watts[:-1]) / 2)[~gaps].sum())
    flags = []
    if missing := len(rows) - len(read):
        flags.append(f"{missing:,} of {len(rows):,} rows have no reading in '{source}'")
    if gaps.any():
        flags.append(
            f"left out {counted(int(gaps.sum()), 'gap')} of {steps[gaps].sum():,.1f} s in all "
            f"(the first after line {log.lines[read[np.argmax(gaps)]]})"
        )
    if usual > _GAP_SECONDS:
        flags.append(f"the samples are {usual:.3g} s apart, and miss what happens between them")
    name = log.cells("name")[rows[0]] if "name" in log else None
    columns = {"seconds": times, "watts": watts}
    return GpuEnergy(label, name, covered, joules / covered, tuple(flags), columns)

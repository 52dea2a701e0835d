"""Nsight Compute's `--csv` output: the raw page or the details page, in any units."""

import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuvec.energy.counts import (
    COUNTERS,
    DURATION,
    IN_BYTES,
    LARGEST,
    RENAMED,
    SM_CLOCK,
    SM_MHZ,
    TERMS,
    KernelTable,
    count_terms,
)
from gpuvec.inputs.cells.sheet import BLANKS, Header, as_header, split_line
from gpuvec.inputs.cells.values import Numbers
from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.files import split_lines

GPU_NAME = "device__attribute_display_name"
_NEEDED = frozenset({*COUNTERS, *RENAMED.values(), *IN_BYTES, DURATION, SM_CLOCK})
_KEPT = _NEEDED | {"kernel name", "device", GPU_NAME}
# The details page shows sections' metrics under labels, and those of --metrics under their names.
_LABELS = {"duration": DURATION, "executed instructions": "smsp__inst_executed.sum"}
_LABELS |= {"sm frequency": SM_CLOCK}
_NANOSECONDS = {
    prefix + second: scale
    for prefix, scale in (("n", 1.0), ("u", 1e3), ("m", 1e6), ("", 1e9))
    for second in ("s", "second")
}
_PREFIXES = {"K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_HERTZ = {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
_HERTZ |= {f"cycle/{unit}": 1e9 / ns for unit, ns in _NANOSECONDS.items()}
_BYTES = {
    prefix.lower() + byte: scale
    for prefix, scale in {"": 1.0, **_PREFIXES}.items()
    for byte in ("b", "byte", "bytes")
}
_UNITS = {DURATION: ("time", _NANOSECONDS), SM_CLOCK: ("frequency", _HERTZ)}
_UNITS |= dict.fromkeys(IN_BYTES, ("size", _BYTES))
_SCALED = re.compile(r"[KMGTP](?:cycle|inst|sector|request|warp|thread)?s?").fullmatch
_MESSAGE = re.compile(r"(?m)^==(?:PROF|ERROR|WARNING)==.*")


class Launch(NamedTuple):
    kernel: str
    counters: dict[str, float]  # as `--print-units base` gives them, with the duration in ns
    gpu: str | None


class _Cell(NamedTuple):
    line: int
    unit: str
    text: str


_Record = dict[str, _Cell]  # of one launch, by column or metric


def read_amount(text: str, numbers: Numbers, smallest: float = 0, scale: float = 1) -> float:
    """A count, a time or an energy, times `scale`. Its ValueError says what is wrong."""
    try:
        value = numbers.number(text)
    except ValueError:
        raise ValueError(
            "could have decimals or thousands; save the file with decimal points, "
            "commas between cells and no thousands separators"
        ) from None
    if value is None:
        raise ValueError("is not a number; correct it, with no unit or other text")
    if not smallest <= (amount := float(value) * scale) <= LARGEST:
        raise ValueError(f"is out of range; use {smallest / scale:g} to {LARGEST / scale:g}")
    return amount


def is_export(path: Path, text: str) -> bool:
    return bool(_MESSAGE.search(text)) or any(_header(path, 0, line) for line in split_lines(text))


def ncu_table(path: Path, text: str) -> KernelTable:
    launches = read_launches(path, text)
    for launch in launches:
        if not launch.counters.get(DURATION):
            raise InputError(
                f"{path}: {quote(launch.kernel)} has no duration; "
                f"collect {DURATION} too:\n{ncu_command(list(COUNTERS))}"
            )
    counts = [count_terms(launch.counters) for launch in launches]
    mhz = np.array([launch.counters.get(SM_CLOCK) or np.nan for launch in launches]) / 1e6
    return KernelTable(
        source=str(path),
        names=tuple(launch.kernel for launch in launches),
        seconds=np.array([launch.counters[DURATION] / 1e9 for launch in launches]),
        joules=None,
        counts={
            term: np.array([own.get(term, np.nan) for own in counts])
            for term in TERMS
            if any(term in own for own in counts)
        },
        gpu=" and ".join(dict.fromkeys(launch.gpu for launch in launches if launch.gpu)) or None,
        clocks={} if np.isnan(mhz).all() else {SM_MHZ: mhz},
    )


def metrics_of_any_chip(counters: Iterable[str]) -> str:
    """A value for --metrics. Where a counter has two names, a pattern finds the chip's own."""
    return ",".join(
        f"regex:^({name}|{RENAMED[name]})$" if name in RENAMED else name
        for name in dict.fromkeys(counters)
    )


def ncu_command(counters: list[str]) -> str:
    """What collects these counters. By default ncu would lock the clocks and flush the caches."""
    metrics = shlex.quote(metrics_of_any_chip([GPU_NAME, DURATION, SM_CLOCK, *counters]))
    return (
        "ncu --csv --page raw --print-units base --clock-control none --cache-control none "
        f"--log-file counts.csv --metrics {metrics} PROGRAM"
    )


def read_launches(path: Path, text: str) -> list[Launch]:
    """Each launch in the file's order, with those of the terms' counters that have a value."""
    if not (records := list(_records(path, text))):
        said = [line.strip() for line in _MESSAGE.findall(text) if not line.startswith("==PROF")]
        reason = f"ncu said: {said[0][:300]}" if said else "run ncu with --csv on a CUDA program"
        raise InputError(f"{path}: found no kernel launches in CSV; {reason}")
    numbers = _numbers(text, records)
    return [_launch(path, record, numbers) for record in records]


def _numbers(text: str, records: list[_Record]) -> Numbers:
    """ncu writes numbers in the user's locale, except versions and the like, which have no unit."""
    cells = [cell.text for record in records for cell in record.values() if cell.unit]
    numbers = Numbers(None, lambda: cells, standard=False)
    with suppress(ValueError):
        numbers.number("1,000")
        return numbers
    # No cell settles it. ncu prints no number with three decimals, so its own `1,000` is a
    # thousand. A spreadsheet may, so its `1.000` is one, unless it has semicolons between cells.
    commas = any("," in cell for cell in cells)
    if '","Kernel Name","' in text:
        point = commas
    else:
        point = not commas and not re.search(r';"?kernel name', text, re.IGNORECASE)
    return Numbers(None, lambda: ["0.5"], standard=False) if point else numbers


def _launch(path: Path, record: _Record, numbers: Numbers) -> Launch:
    counters = {}
    for name, (line, unit, text) in record.items():
        if name not in _NEEDED or text.lower() in BLANKS:
            continue
        try:
            # A metric's instances may follow its total, in brackets.
            counters[name] = read_amount(text.partition(" (")[0], numbers) * _scale(name, unit)
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {quote(text)} for {name} {error}") from None
    gpu = next((record[name].text for name in (GPU_NAME, "device") if name in record), "")
    named = not gpu.isdecimal() and gpu.lower() not in BLANKS
    return Launch(record["kernel name"].text, counters, gpu if named else None)


def _scale(name: str, unit: str) -> float:
    if name not in _UNITS:
        return _PREFIXES[unit[0]] if _SCALED(unit) else 1.0
    quantity, scales = _UNITS[name]
    if unit.lower() not in scales:
        raise ValueError(f"is in {quote(unit)}, not a unit of {quantity}; keep ncu's units")
    return scales[unit.lower()]


def _header(path: Path, at: int, line: str) -> Header | None:
    """The line in lower case, if it is an export's header."""
    return (
        as_header(path, at, line, _is_header) if "kernel name" in (line := line.lower()) else None
    )


def _is_header(names: list[str]) -> bool:
    return "kernel name" in names and bool({"process id", "metric name", DURATION} & {*names})


def _records(path: Path, text: str) -> Iterator[_Record]:
    """Line by line, since the program's own output may lie between rows, with any quotes."""
    separator, names, units = "", list[str](), dict[str, str]()
    launches: dict[tuple[str, ...], _Record] = {}
    for at, line in enumerate(split_lines(text), start=1):
        if header := _header(path, at, line):
            yield from launches.values()
            separator, names, units, launches = header.separator, header.names, {}, {}
            if "invocations" in names:
                raise InputError(f"{path}: a summary, not launches; leave out --print-summary")
            if "metric name" in names and "id" not in names:
                raise InputError(
                    f"{header.location}: no column 'ID' to tell launches apart; add it"
                )
            continue
        if not names:
            continue
        cells = split_line(line, separator)
        row = dict(zip(names, cells, strict=False))
        details = "metric name" in names
        # The details page leaves off the cells that only its advice has.
        width = names.index("metric value") + 1 if "metric value" in names else len(names)
        if len(cells) < width or any(cells[len(names) :]) or line.count('"') % 2:
            if _is_damaged(line, cells, row):
                raise InputError(
                    f"{path}, line {at}: this row is cut short or does not fit the header; "
                    "export it again, with --log-file to keep the program's output out of it"
                )
        elif not row["kernel name"]:
            units = units or (row if any(cells) else {})
        else:
            key = (row.get("process id", ""), row.get("id", ""), row["kernel name"])
            record = launches.setdefault(key if details else (str(at),), {})
            if details:
                name = row["metric name"].lower()
                name = _LABELS.get(name, name)
                row[name], units = row.get("metric value", ""), {name: row.get("metric unit", "")}
            for name in filter(_KEPT.__contains__, row):
                record[name] = _Cell(at, units.get(name, ""), row[name])
    yield from launches.values()


def _is_damaged(line: str, cells: list[str], row: dict[str, str]) -> bool:
    """Whether a line that is not a whole row began as one, and not as the program's output."""
    if row.get("metric name") == "":  # advice, which may run over lines
        return False
    numbered = len(cells) > 1 and cells[0].isdecimal()
    return numbered and (line.startswith('"') or any(map(str.isalpha, row.get("kernel name", ""))))

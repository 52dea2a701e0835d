"""The trace of `gpuvec energy measure`: written a row at a time, and read a block at a time."""

import csv
import os
import stat
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from gpuvec.energy.power.logged import (
    Skipped,
    ends_early,
    read_bits,
    read_numbers,
    read_watts,
    refuse,
    total,
)
from gpuvec.energy.power.result import Energy, GpuEnergy
from gpuvec.energy.power.samples import SHORTEST, PowerSample, Tally, too_short
from gpuvec.inputs.cells.sheet import Header, Rows, Sheet, squeeze
from gpuvec.inputs.errors import InputError, MeasurementError, check_limit
from gpuvec.inputs.files import check_output

COLUMNS = ("gpu", *PowerSample._fields)
_READ = {squeeze(name): name for name in (*COLUMNS[:5], "reasons")}
_BLOCK = 50_000  # lines
_MOST_GPUS = 10_000


class TraceWriter:
    """Hands each row to the system at once, so that killing gpuvec loses none.

    The path is checked on entry, but what it holds is replaced only at `start`. A failure to write
    is raised on exit, so that it costs the trace's end and not the measurement.
    """

    def __init__(self, path: Path) -> None:
        check_output(path, ())
        self._path, self._lock = path, threading.Lock()
        self._waiting: list[tuple[object, ...]] = [COLUMNS]
        self._started = False
        self._failure: OSError | None = None

    def __enter__(self) -> Self:
        path = self._path
        try:
            self._new = not os.path.lexists(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("a", encoding="utf-8", newline="")
        except OSError as error:
            raise InputError(
                f"{path}: cannot write it ({error.strerror}); choose another path"
            ) from None
        return self

    def start(self) -> None:
        with self._lock:
            if stat.S_ISREG(os.fstat(self._file.fileno()).st_mode):
                self._file.truncate(0)
            self._started = True
            self._flush()

    def write(self, gpu: str, row: PowerSample) -> None:
        with self._lock:
            self._waiting.append((gpu, *row))
            if self._started:
                self._flush()

    def _flush(self) -> None:
        rows, self._waiting = self._waiting, []
        if self._failure is None:
            try:
                csv.writer(self._file, lineterminator="\n").writerows(rows)
                self._file.flush()
            except OSError as error:
                self._failure = error

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with suppress(OSError):  # the same as `_failure`
            self._file.close()
        if self._new and not self._started:
            self._path.unlink(missing_ok=True)
        if self._failure is not None and error is None:
            raise MeasurementError(
                f"{self._path}: the trace ends early, as writing it failed "
                f"({self._failure.strerror}); make room on the disk, or choose another path"
            )


def is_trace(names: list[str]) -> bool:
    return {"gpu", "seconds", "watts"} <= set(map(squeeze, names))


def integrate_trace(header: Header, lines: Iterable[str]) -> Energy:
    """By the rules of `measure`, from each GPU's first row to its last. `lines` are the file's."""
    tallies, latest = defaultdict[str, Tally](Tally), dict[str, float]()
    counts, skipped = Counter[str](), Skipped()
    for sheet in _sheets(header, lines, skipped):
        for row, (gpu, sample) in enumerate(zip(sheet.cells("gpu"), _samples(sheet), strict=True)):
            if sample.seconds < latest.get(gpu, 0):
                problem = "is earlier than the row before; sort the rows, or split joined traces"
                raise sheet.fault("seconds", int(np.flatnonzero(sheet.kept)[row]), problem)
            tally, latest[gpu] = tallies[gpu], sample.seconds
            if not tally.samples and sample.answered:
                tally.begin = sample.seconds
            tally.add(sample)
            counts[gpu] += 1
        check_limit(len(tallies), _MOST_GPUS, header.path, "GPUs", "check the column 'gpu'")
    if not tallies:
        raise InputError(f"{header.path}: has a header but no samples; measure for longer")
    gpus, left_out, end = [], [], max(latest.values())
    for gpu, tally in tallies.items():
        try:
            gpus.append(_energy(gpu, tally, counts[gpu], end))
        except MeasurementError as error:
            left_out.append(f"{gpu} gives no energy: {error}")
    return total(header.path, gpus, left_out, skipped.flags())


def _energy(gpu: str, tally: Tally, rows: int, end: float) -> GpuEnergy:
    span = tally.samples[-1].seconds - tally.begin if tally.samples else 0.0
    if span < SHORTEST:
        raise too_short(span, f"{SHORTEST} s")
    early = end - tally.samples[-1].seconds
    seconds, (watts, flags) = tally.finish()
    return GpuEnergy(gpu, None, seconds, watts, (*flags, *ends_early(early, span / rows)))


def _sheets(header: Header, lines: Iterable[str], skipped: Skipped) -> Iterator[Sheet]:
    columns = {
        _READ[key]: at for at, name in enumerate(header.names) if (key := squeeze(name)) in _READ
    }
    body, above = islice(lines, header.line, None), header.line

    def rows(block: list[str]) -> Rows:
        unended = len(block) * (block[-1][-1] not in "\r\n")
        for line, row in header._replace(line=0).rows("".join(block)):
            if line == unended and len(row) < header.width:
                skipped.add("cut short", above + line)
            else:
                yield above + line, row

    while block := list(islice(body, _BLOCK)):
        sheet = header.sheet(rows(block), columns)
        for reason, mask in sheet.skipped.items():
            for line in sheet.lines[mask].tolist():
                skipped.add(reason, line)
        if sheet.kept.any():
            yield sheet
        above += len(block)


def _samples(sheet: Sheet) -> Iterator[PowerSample]:
    problem = "is not a number as gpuvec writes it, like 12.5; use the original trace"
    sheet.refuse("gpu", sheet.blank("gpu"), "names no GPU; fill it in, or remove the row")
    cells = np.full((len(PowerSample._fields), int(sheet.kept.sum())), None)
    for at, name in enumerate(PowerSample._fields):
        if name in sheet:
            if name == "reasons":
                values = read_bits(sheet, name)
            elif name.endswith("watts"):
                values = read_watts(sheet, name)
            else:
                values = read_numbers(sheet, name, problem)
            if name == "seconds":
                refuse(sheet, name, ~(values >= 0), problem)
            cells[at, np.isfinite(values)] = values[np.isfinite(values)]
    return map(PowerSample._make, cells.T.tolist())

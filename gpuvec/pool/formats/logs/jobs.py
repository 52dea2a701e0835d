"""Turns a table's rows into jobs, skipping those that hold none."""

import math
import re
from decimal import Decimal

import numpy as np

from gpuvec.inputs.cells.numbers import Numbers
from gpuvec.inputs.cells.sheet import BLANKS, MISSING, Sheet, squeeze
from gpuvec.inputs.errors import warn
from gpuvec.pool.formats.logs import slurm
from gpuvec.pool.formats.logs.columns import GRES
from gpuvec.pool.formats.logs.slurm import NEVER_STARTED, STILL_RUNNING
from gpuvec.pool.formats.logs.times import TimeReader
from gpuvec.pool.model.job_log import MAX_GPUS, MAX_TIME, Ints, JobLog, LogFile

NO_GPUS = "no GPUs"
_NUMERIC = ("submit", "duration", "limit", "start", "end", "gpus")
_WAITING = {"pending", "pd", "waiting", "queued"}
_RUNNING = {"running", "r", "suspended", "configuring"}


def make_jobs(sheet: Sheet, spec: LogFile) -> JobLog:
    """The jobs of a file whose `format` is given in `spec`."""
    numbers = Numbers(
        spec.decimal,
        lambda: [cell for key in _NUMERIC for cell in sheet.cells(key)],
        standard=spec.format != "csv",
    )
    times = TimeReader(sheet, spec, numbers)
    if spec.format == "sacct":
        slurm.skip_unfinished(sheet)
    sheet.skip(NEVER_STARTED, sheet.where("state", _WAITING.__contains__))
    sheet.skip(STILL_RUNNING, sheet.where("state", _RUNNING.__contains__))
    duration = _durations(sheet, times)
    if spec.format == "sacct":
        slurm.skip_unallocated(sheet, duration)
    gpus = _gpus(sheet, numbers, duration)
    sheet.skip(NO_GPUS, gpus <= 0)
    (submit,) = times.moments("submit")
    sheet.skip("no submit time", submit == MISSING)
    if spec.format == "sacct":
        slurm.skip_repeats(sheet, submit, duration)
    duration = np.maximum(duration, 1)
    limit = times.lengths("limit")
    # Schedulers also write 'no limit' as 0, or as the largest number that they can hold.
    limit = np.where((limit > 0) & (limit <= MAX_TIME), limit, duration)
    return JobLog(
        submit=_from_zero(sheet, submit)[sheet.kept],
        duration=duration[sheet.kept],
        limit=limit[sheet.kept],
        gpus=np.minimum(gpus, MAX_GPUS)[sheet.kept],
        ids=tuple(sheet.cells("id")) if "id" in sheet else None,
        skipped={reason: int(rows.sum()) for reason, rows in sheet.skipped.items()},
    )


def _durations(sheet: Sheet, times: TimeReader) -> Ints:
    if "duration" in sheet:
        duration = times.lengths("duration")
        if (idle := sheet.kept & (duration <= 0)).any():
            sheet.skip(NEVER_STARTED, idle & sheet.blank("start"))
        sheet.skip("no duration", duration == MISSING)
        times.check_unit(duration)
        problem = "duration", "is over 20 years; correct it, or set 'time_unit'"
    else:
        start, end = times.moments("start", "end")
        sheet.skip(NEVER_STARTED, start == MISSING)
        sheet.skip(STILL_RUNNING, end == MISSING)
        sheet.skip("ends before it starts", end < start)
        duration = end - start
        problem = "end", "is over 20 years after the start; correct it, or set 'time_unit'"
    sheet.refuse(problem[0], duration > MAX_TIME, problem[1])
    return duration


def _gpus(sheet: Sheet, numbers: Numbers, duration: Ints) -> Ints:
    def count(cell: str, parts: int = 1) -> int:
        if cell.lower() in BLANKS:
            return 0
        if (number := numbers.number(cell)) is None and re.search(r"(?i)gpu[:=]|\w=\d", cell):
            return slurm.count_gpus(cell)
        if number is None or (number < 0 and number != -1):
            raise ValueError("is not a number of GPUs; write it like 4, or set columns.gpus")
        return math.ceil(Decimal(number) / parts)

    if "gpus" not in sheet:
        gpus = np.zeros(len(duration), np.int64)
        for key in GRES:
            found = sheet.integers(key, slurm.count_gpus, gpus <= 0)
            gpus = np.maximum(gpus, found)
            if key == "reqgres" and (found > 0).any():
                warn(
                    f"{sheet.path}: GPUs come from ReqGRES, which may count those of one node and "
                    "is taken for the whole job; export AllocTRES too"
                )
        return gpus
    name = sheet.names["gpus"]
    percent = squeeze(name) == "plangpu" or "%" in name
    gpus = sheet.integers("gpus", lambda cell: count(cell, 100 if percent else 1))
    if "instances" in sheet:
        instances = np.clip(sheet.integers("instances", count), 1, MAX_GPUS)
        gpus = np.minimum(gpus, MAX_GPUS) * instances
    if "requested" in sheet:  # SWF
        sheet.skip(NEVER_STARTED, (gpus <= 0) & (duration == 0))
        gpus = np.maximum(gpus, sheet.integers("requested", count, gpus <= 0))
    return gpus


def _from_zero(sheet: Sheet, submit: Ints) -> Ints:
    """Dates and Unix times count from the first submission. Smaller numbers stay as they are."""
    if sheet.kept.any() and (first := submit[sheet.kept].min()) > MAX_TIME:
        sheet.refuse("submit", submit >= 2**62, "is too large; correct it, or set 'time_unit'")
        submit = submit - first
    if (sheet.kept & (submit > MAX_TIME)).any():
        line = sheet.lines[sheet.kept][submit[sheet.kept].argmin()]
        sheet.refuse(
            "submit",
            submit > MAX_TIME,
            f"is over 20 years into the log, whose first job is on line {line}; "
            "correct one of them, or set 'time_unit'",
        )
    return submit

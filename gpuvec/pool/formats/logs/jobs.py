"""Turns a table's rows into jobs, skipping those that hold none."""

import math
import re
import warnings
from decimal import Decimal

import numpy as np

from gpuvec.inputs.cells.numbers import Numbers
from gpuvec.inputs.cells.text import BLANKS, squeeze
from gpuvec.inputs.errors import InputWarning
from gpuvec.pool.formats.logs import slurm
from gpuvec.pool.formats.logs.names import GRES
from gpuvec.pool.formats.logs.table import MISSING, NEVER_STARTED, STILL_RUNNING, Table
from gpuvec.pool.formats.logs.times import Times
from gpuvec.pool.model.job_log import MAX_GPUS, MAX_TIME, Ints, JobLog, LogFile

NO_GPUS = "no GPUs"
_NUMERIC = ("submit", "duration", "limit", "start", "end", "gpus")
_WAITING = re.compile(r"pending|pd|waiting|queued").fullmatch
_RUNNING = re.compile(r"running|r|suspended|configuring").fullmatch


def make_jobs(table: Table, spec: LogFile) -> JobLog:
    numbers = Numbers(
        spec.decimal,
        lambda: [cell for key in _NUMERIC for cell in table.cells(key)],
        standard=table.format != "csv",
    )
    times = Times(table, spec, numbers)
    if table.format == "sacct":
        slurm.skip_unfinished(table)
    table.skip(NEVER_STARTED, table.where("state", _WAITING))
    table.skip(STILL_RUNNING, table.where("state", _RUNNING))
    duration = _durations(table, times)
    if table.format == "sacct":
        slurm.skip_unallocated(table, duration)
    gpus = _gpus(table, numbers, duration)
    table.skip(NO_GPUS, gpus <= 0)
    (submit,) = times.moments("submit")
    table.skip("no submit time", submit == MISSING)
    if table.format == "sacct":
        slurm.skip_repeats(table, submit, duration)
    duration = np.maximum(duration, 1)
    limit = times.lengths("limit")
    # Schedulers also write 'no limit' as 0, or as the largest number that they can hold.
    limit = np.where((limit > 0) & (limit <= MAX_TIME), limit, duration)
    return JobLog(
        submit=_from_zero(table, submit)[table.kept],
        duration=duration[table.kept],
        limit=limit[table.kept],
        gpus=np.minimum(gpus, MAX_GPUS)[table.kept],
        ids=tuple(table.cells("id")) if "id" in table else None,
        skipped={reason: count for reason, (count, _) in table.skipped.items()},
    )


def _durations(table: Table, times: Times) -> Ints:
    if "duration" in table:
        duration = times.lengths("duration")
        if (idle := table.kept & (duration <= 0)).any():
            table.skip(NEVER_STARTED, idle & table.blank("start"))
        table.skip("no duration", duration == MISSING)
        times.check_unit(duration)
        problem = "duration", "is over 20 years; correct it, or set 'time_unit'"
    else:
        start, end = times.moments("start", "end")
        table.skip(NEVER_STARTED, start == MISSING)
        table.skip(STILL_RUNNING, end == MISSING)
        table.skip("ends before it starts", end < start)
        duration = end - start
        problem = "end", "is over 20 years after the start; correct it, or set 'time_unit'"
    table.refuse(problem[0], duration > MAX_TIME, problem[1])
    return duration


def _gpus(table: Table, numbers: Numbers, duration: Ints) -> Ints:
    def count(cell: str, parts: int = 1) -> int:
        if cell.lower() in BLANKS:
            return 0
        if (number := numbers.number(cell)) is None and re.search(r"(?i)gpu[:=]|\w=\d", cell):
            return slurm.count_gpus(cell)
        if number is None or (number < 0 and number != -1):
            raise ValueError("is not a number of GPUs; write it like 4, or set columns.gpus")
        return math.ceil(Decimal(number) / parts)

    if "gpus" not in table:
        gpus = np.zeros(len(duration), np.int64)
        for key in GRES:
            found = table.parse(key, slurm.count_gpus, gpus <= 0)
            gpus = np.maximum(gpus, found)
            if key == "reqgres" and (found > 0).any():
                warnings.warn(
                    f"{table.path}: GPUs come from ReqGRES, which may count those of one node and "
                    "is taken for the whole job; export AllocTRES too",
                    InputWarning,
                    stacklevel=2,
                )
        return gpus
    name = table.columns["gpus"].name
    percent = squeeze(name) == "plangpu" or "%" in name
    gpus = table.parse("gpus", lambda cell: count(cell, 100 if percent else 1))
    if "instances" in table:
        instances = np.clip(table.parse("instances", count), 1, MAX_GPUS)
        gpus = np.minimum(gpus, MAX_GPUS) * instances
    if table.format == "swf":
        table.skip(NEVER_STARTED, (gpus <= 0) & (duration == 0))
        gpus = np.maximum(gpus, table.parse("requested", count, gpus <= 0))
    return gpus


def _from_zero(table: Table, submit: Ints) -> Ints:
    """Dates and Unix times count from the first submission. Smaller numbers stay as they are."""
    if table.kept.any() and (first := submit[table.kept].min()) > MAX_TIME:
        table.refuse("submit", submit >= 2**62, "is too large; correct it, or set 'time_unit'")
        submit = submit - first
    if (table.kept & (submit > MAX_TIME)).any():
        line = table.lines[table.kept][submit[table.kept].argmin()]
        table.refuse(
            "submit",
            submit > MAX_TIME,
            f"is over 20 years into the log, whose first job is on line {line}; "
            "correct one of them, or set 'time_unit'",
        )
    return submit

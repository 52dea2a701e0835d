"""From a file to its jobs, with a report of the rows that were left out."""

import math
import re
from decimal import Decimal
from pathlib import Path

import numpy as np

from gpuvec.inputs.cells.sheet import (
    BLANKS,
    HEADER_LINES,
    MISSING,
    TOTALS,
    Rows,
    Sheet,
    find_header,
    squeeze,
)
from gpuvec.inputs.cells.values import Numbers
from gpuvec.inputs.errors import InputError, blaming, quote, warn
from gpuvec.inputs.files import read_text, split_lines, split_words
from gpuvec.pool.formats.logs import slurm
from gpuvec.pool.formats.logs.columns import GRES, SACCT_COMMAND, find_columns, is_sacct, likeness
from gpuvec.pool.formats.logs.slurm import NEVER_STARTED, STILL_RUNNING
from gpuvec.pool.formats.logs.times import TimeReader
from gpuvec.pool.model.keys import MAX_JOB_GPUS, MAX_JOBS, LogKeys
from gpuvec.pool.model.log import JobLog
from gpuvec.pool.model.units import MAX_TIME, Ints

FILE_LIMIT = 2**30
_NEEDS = (
    "it needs names like submit_time,duration,gpus, or those given in 'columns'. "
    f"For Slurm, use '{SACCT_COMMAND}'"
)
_NO_GPUS = "no GPUs"
_NUMERIC = ("submit", "duration", "limit", "start", "end", "gpus")
_WAITING = {"pending", "pd", "waiting", "queued"}
_RUNNING = {"running", "r", "suspended", "configuring"}
_SWF_FIELDS = 18
_SWF_COLUMNS = {
    "id": (0, "job number"),
    "submit": (1, "submit time (s)"),
    "duration": (3, "run time (s)"),
    "gpus": (4, "allocated processors"),
    "requested": (7, "requested processors"),
    "limit": (8, "requested time (s)"),
    "status": (10, "status"),
}


def read_log(spec: LogKeys, folder: Path) -> JobLog:
    """The jobs in `spec.file`, which is relative to `folder`."""
    sheet, form = _read_sheet(folder / spec.file, spec)
    log = _jobs(sheet, spec.model_copy(update={"format": form}))
    counts = "; ".join(
        f"{reason}: {count:,} ({'first on ' * (count > 1)}line {sheet.lines[rows.argmax()]})"
        for (reason, count), rows in zip(log.skipped.items(), sheet.skipped.values(), strict=True)
    )
    if not len(log):
        raise InputError(f"{sheet.path}: {_nothing_usable(sheet, form, counts)}")
    if counts:
        rows = len(sheet.lines)
        warn(f"{sheet.path}: skipped {rows - len(log):,} of {rows:,} rows: {counts}")
    return log


def _read_sheet(path: Path, spec: LogKeys) -> tuple[Sheet, str]:
    """The file's cells, and its format."""
    text = read_text(path, FILE_LIMIT)
    too_long = InputError(f"{path}: longer than the limit of {MAX_JOBS:,} rows; use part of it")
    if max(text.count("\n"), text.count("\r")) > MAX_JOBS + HEADER_LINES:
        raise too_long
    if spec.format == "swf" if spec.format else path.suffix.lower() == ".swf" or _is_swf(text):
        if spec.columns.model_fields_set or spec.time_unit.model_fields_set:
            raise InputError(f"{path}: SWF has fixed fields; remove 'columns' and 'time_unit'")
        sheet, form = Sheet(path, _SWF_COLUMNS, _swf_rows(path, text)), "swf"
        # A job that was swapped out has a row for each part of its run, beside one for the whole.
        sheet.skip("part of a job", sheet.where("status", {"2", "3", "4"}.__contains__))
    else:
        sheet, form = _read_with_header(path, text, spec)
    if len(sheet.lines) > MAX_JOBS:
        raise too_long
    return sheet, form


def _read_with_header(path: Path, text: str, spec: LogKeys) -> tuple[Sheet, str]:
    header = find_header(path, text, lambda names: likeness(names, spec.columns), 3, _NEEDS)
    sacct = spec.format == "sacct" if spec.format else is_sacct(header.names, header.separator)
    with blaming(header.location):
        columns = find_columns(header.names, spec.columns, sacct)
    # sacct quotes nothing, so a quote in a job's name is only a character.
    if sacct and header.separator == "|" and '"' not in header.text:
        rows = slurm.join_free_text(header, header.rows(text, quoted=False), columns.values())
    else:
        rows = header.rows(text)
    sheet = header.sheet(rows, columns, TOTALS | {"sum", "mean"})
    if any(squeeze(name).endswith(("date", "day")) for name in header.names):
        sheet.refuse(
            "submit",
            sheet.where("submit", lambda cell: ":" in cell[:3] and len(cell) <= 15),
            "seems to have its date in another column; join the two, as in 2024-03-01 14:30:00",
        )
    return sheet, "sacct" if sacct else "csv"


def _is_swf(text: str) -> bool:
    _, words = next(split_words(split_lines(text), ";"), (0, []))
    return len(words) >= _SWF_FIELDS and all(re.fullmatch(r"-?[\d.]+", word) for word in words)


def _swf_rows(path: Path, text: str) -> Rows:
    """The Standard Workload Format has no header: its fields are fixed."""
    width = 0
    for line, words in split_words(split_lines(text), ";"):
        width = width or max(len(words), _SWF_FIELDS)  # some tools add fields at the end
        if len(words) != width:
            raise InputError(
                f"{path}, line {line}: {quote(' '.join(words))} is not {width} fields with "
                "spaces between them; complete it, begin a comment with ';', or check 'format'"
            )
        yield line, words


def _nothing_usable(sheet: Sheet, form: str, counts: str) -> str:
    if not counts:
        return "there are no rows of jobs; give a log with at least one"
    remedy = "use a log with finished GPU jobs"
    if form == "sacct" and _NO_GPUS in sheet.skipped:
        remedy += ', or let CPUs stand for GPUs with "columns": {"gpus": "NCPUS"}'
    elif form != "swf":
        read = ", ".join(f"{key} from {name!r}" for key, name in sheet.names.items())
        remedy += f", or correct 'columns' (it read {read})"
    return f"no usable job, as every row was skipped: {counts}; {remedy}"


def _jobs(sheet: Sheet, spec: LogKeys) -> JobLog:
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
    sheet.skip(_NO_GPUS, gpus <= 0)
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
        gpus=np.minimum(gpus, MAX_JOB_GPUS)[sheet.kept],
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
        key, problem = "duration", "is over 20 years"
    else:
        start, end = times.moments("start", "end")
        sheet.skip(NEVER_STARTED, start == MISSING)
        sheet.skip(STILL_RUNNING, end == MISSING)
        sheet.skip("ends before it starts", end < start)
        duration = end - start
        key, problem = "end", "is over 20 years after the start"
    sheet.refuse(key, duration > MAX_TIME, f"{problem}; correct it, or set 'time_unit'")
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
        instances = np.clip(sheet.integers("instances", count), 1, MAX_JOB_GPUS)
        gpus = np.minimum(gpus, MAX_JOB_GPUS) * instances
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

"""From a file to its jobs, with a report of the rows that were left out."""

import warnings
from pathlib import Path

from gpuvec.inputs.errors import InputError, InputWarning
from gpuvec.inputs.files import read_text
from gpuvec.pool.formats.logs.delimited import HEADER_LINES, read_delimited
from gpuvec.pool.formats.logs.jobs import NO_GPUS, make_jobs
from gpuvec.pool.formats.logs.swf import is_swf, read_swf
from gpuvec.pool.formats.logs.table import Table
from gpuvec.pool.model.job_log import MAX_JOBS, JobLog, LogFile

FILE_LIMIT = 2**30


def read_log(spec: LogFile, folder: Path) -> JobLog:
    """The jobs in `spec.file`, which is relative to `folder`."""
    table = _read_table(folder / spec.file, spec)
    log = make_jobs(table, spec)
    counts = "; ".join(
        f"{reason}: {count:,} ({'first on ' * (count > 1)}line {line})"
        for reason, (count, line) in table.skipped.items()
    )
    if not len(log):
        raise InputError(f"{table.path}: {_nothing_usable(table, counts)}")
    if counts:
        rows = len(table.lines)
        message = f"{table.path}: skipped {rows - len(log):,} of {rows:,} rows: {counts}"
        warnings.warn(message, InputWarning, 2)
    return log


def _read_table(path: Path, spec: LogFile) -> Table:
    text = read_text(path, FILE_LIMIT)
    if not text or text.isspace():
        raise InputError(f"{path}: the file is empty; give a log with at least one job")
    too_long = InputError(f"{path}: longer than the limit of {MAX_JOBS:,} rows; use part of it")
    if max(text.count("\n"), text.count("\r")) > MAX_JOBS + HEADER_LINES:
        raise too_long
    if spec.format == "swf" if spec.format else path.suffix.lower() == ".swf" or is_swf(text):
        if spec.columns.model_fields_set or spec.time_unit.model_fields_set:
            raise InputError(f"{path}: SWF has fixed fields; remove 'columns' and 'time_unit'")
        table = read_swf(path, text)
    else:
        table = read_delimited(path, text, spec)
    if len(table.lines) > MAX_JOBS:
        raise too_long
    return table


def _nothing_usable(table: Table, counts: str) -> str:
    if not counts:
        return "there are no rows of jobs; give a log with at least one"
    remedy = "use a log with finished GPU jobs"
    if table.format == "sacct" and NO_GPUS in table.skipped:
        remedy += ', or let CPUs stand for GPUs with "columns": {"gpus": "NCPUS"}'
    elif table.format != "swf":
        read = ", ".join(f"{key} from {column.name!r}" for key, column in table.columns.items())
        remedy += f", or correct 'columns' (it read {read})"
    return f"no usable job, as every row was skipped: {counts}; {remedy}"

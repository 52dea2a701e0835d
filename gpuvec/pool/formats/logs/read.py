"""From a file to its jobs, with a report of the rows that were left out."""

import re
from array import array
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

from gpuvec.inputs.cells.sheet import (
    HEADER_LINES,
    MOST_COLUMNS,
    TOTALS,
    Sheet,
    find_header,
    read_sheet,
    rows_below,
    squeeze,
)
from gpuvec.inputs.errors import InputError, quote, warn
from gpuvec.inputs.files import read_text, split_lines
from gpuvec.pool.formats.logs.columns import SACCT_COMMAND, find_columns, is_sacct, likeness
from gpuvec.pool.formats.logs.jobs import NO_GPUS, make_jobs
from gpuvec.pool.formats.logs.slurm import join_free_text
from gpuvec.pool.model.job_log import MAX_JOBS, JobLog, LogFile

FILE_LIMIT = 2**30
_NEEDS = (
    "it needs names like submit_time,duration,gpus, or those given in 'columns'. "
    f"For Slurm, use '{SACCT_COMMAND}'"
)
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


def read_log(spec: LogFile, folder: Path) -> JobLog:
    """The jobs in `spec.file`, which is relative to `folder`."""
    sheet, form = _read_sheet(folder / spec.file, spec)
    log = make_jobs(sheet, spec.model_copy(update={"format": form}))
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


def _read_sheet(path: Path, spec: LogFile) -> tuple[Sheet, str]:
    """The file's cells, and its format."""
    text = read_text(path, FILE_LIMIT)
    too_long = InputError(f"{path}: longer than the limit of {MAX_JOBS:,} rows; use part of it")
    if max(text.count("\n"), text.count("\r")) > MAX_JOBS + HEADER_LINES:
        raise too_long
    if spec.format == "swf" if spec.format else path.suffix.lower() == ".swf" or _is_swf(text):
        if spec.columns.model_fields_set or spec.time_unit.model_fields_set:
            raise InputError(f"{path}: SWF has fixed fields; remove 'columns' and 'time_unit'")
        sheet, form = _read_swf(path, text), "swf"
    else:
        sheet, form = _read_with_header(path, text, spec)
    if len(sheet.lines) > MAX_JOBS:
        raise too_long
    return sheet, form


def _read_with_header(path: Path, text: str, spec: LogFile) -> tuple[Sheet, str]:
    header = find_header(path, text, lambda names: likeness(names, spec.columns), 3, _NEEDS)
    sacct = spec.format == "sacct" if spec.format else is_sacct(header.names, header.separator)
    try:
        columns = find_columns(header.names, spec.columns, sacct)
    except ValueError as error:
        raise InputError(f"{path}, line {header.line}: {error}") from None
    # sacct quotes nothing, so a quote in a job's name is only a character.
    if sacct and header.separator == "|" and '"' not in header.text:
        rows = rows_below(path, text, header, quoted=False)
        rows = join_free_text(path, header, rows, columns.values())
    else:
        rows = rows_below(path, text, header)
    sheet = read_sheet(path, header, rows, columns, TOTALS | {"sum", "mean"})
    if any(squeeze(name).endswith(("date", "day")) for name in header.names):
        sheet.refuse(
            "submit",
            sheet.where("submit", lambda cell: ":" in cell[:3] and len(cell) <= 15),
            "seems to have its date in another column; join the two, as in 2024-03-01 14:30:00",
        )
    return sheet, "sacct" if sacct else "csv"


def _swf_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(split_lines(text), start=1):
        if words := line.partition(";")[0].split(maxsplit=MOST_COLUMNS):
            yield number, words


def _is_swf(text: str) -> bool:
    _, words = next(_swf_rows(text), (0, []))
    return len(words) >= _SWF_FIELDS and all(re.fullmatch(r"-?[\d.]+", word) for word in words)


def _read_swf(path: Path, text: str) -> Sheet:
    """The Standard Workload Format has no header: its fields are fixed."""
    pick = itemgetter(*(index for index, _ in _SWF_COLUMNS.values()))
    lines, cells, width = array("q"), list[str](), 0
    for line, words in _swf_rows(text):
        width = width or max(len(words), _SWF_FIELDS)  # some tools add fields at the end
        if len(words) != width:
            raise InputError(
                f"{path}, line {line}: {quote(' '.join(words))} is not {width} fields with "
                "spaces between them; complete it, begin a comment with ';', or check 'format'"
            )
        lines.append(line)
        cells.extend(pick(words))
    sheet = Sheet(path, {key: name for key, (_, name) in _SWF_COLUMNS.items()}, lines, cells)
    # A job that was swapped out has a row for each part of its run, beside one for the whole.
    sheet.skip("part of a job", sheet.where("status", {"2", "3", "4"}.__contains__))
    return sheet


def _nothing_usable(sheet: Sheet, form: str, counts: str) -> str:
    if not counts:
        return "there are no rows of jobs; give a log with at least one"
    remedy = "use a log with finished GPU jobs"
    if form == "sacct" and NO_GPUS in sheet.skipped:
        remedy += ', or let CPUs stand for GPUs with "columns": {"gpus": "NCPUS"}'
    elif form != "swf":
        read = ", ".join(f"{key} from {name!r}" for key, name in sheet.names.items())
        remedy += f", or correct 'columns' (it read {read})"
    return f"no usable job, as every row was skipped: {counts}; {remedy}"

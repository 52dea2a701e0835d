"""From a file to its cells, in whichever of the three formats it is."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from gpuvec.inputs.cells.sheet import HEADER_LINES, TOTALS, Rows, Sheet, find_header, squeeze
from gpuvec.inputs.cells.values import Numbers
from gpuvec.inputs.errors import InputError, quote, warn
from gpuvec.inputs.files import read_text, split_lines, split_words
from gpuvec.pool.formats.logs import slurm
from gpuvec.pool.formats.logs.columns import (
    SACCT_COMMAND,
    Layout,
    find_columns,
    is_sacct,
    likeness,
)
from gpuvec.pool.formats.logs.times import TimeReader
from gpuvec.pool.model.keys import MAX_JOBS, LogKeys

FILE_LIMIT = 2**30
_EXPORT = f"For Slurm, export the log with: {SACCT_COMMAND}"
_NEEDS = (
    "add a first line that names the columns, like submit_time,duration,gpus, or if it has one, "
    f"give its names in 'columns'. {_EXPORT}"
)
_NUMERIC = ("submit", "duration", "limit", "start", "end", "gpus")
_SWF_FIELDS = 18
_SWF_COLUMNS = {
    "id": (0, "job number"),
    "submit": (1, "submit time (s)"),
    "wait": (2, "wait time (s)"),
    "duration": (3, "run time (s)"),
    "gpus": (4, "allocated processors"),
    "requested": (7, "requested processors"),
    "limit": (8, "requested time (s)"),
    "status": (10, "status"),
    "user": (11, "user id"),
}

Column = TypeVar("Column")


class LogTable:
    """A log's cells, and how to read them. Its `spec` has the format, though the user gave none."""

    def __init__(self, sheet: Sheet, spec: LogKeys, form: str, layout: Layout) -> None:
        self.sheet, self.layout = sheet, layout
        self.spec = spec.model_copy(update={"format": form})
        numeric = [key for key in _NUMERIC if key not in layout.guessed]
        self.numbers = Numbers(
            spec.decimal,
            lambda: [cell for key in numeric for cell in sheet.cells(key)],
            standard=form != "csv",
        )
        self.times = TimeReader(sheet, self.spec, self.numbers)

    def optional(self, key: str, read: Callable[[], Column]) -> Column | None:
        """A column that jobs can do without. Only one that the user asked for must be readable."""
        if key not in self.sheet:
            return None
        try:
            return read()
        except InputError as error:
            if key not in self.layout.guessed:
                raise
            warn(f"{error}. The column is left out")
            return None

    def is_left_out(self, key: str) -> bool:
        """Whether `columns` has null for this field."""
        return key in self.spec.columns.model_fields_set and getattr(self.spec.columns, key) is None


def read_table(path: Path, spec: LogKeys) -> LogTable:
    text = read_text(path, FILE_LIMIT)
    too_long = InputError(f"{path}: longer than the limit of {MAX_JOBS:,} rows; use part of it")
    if max(text.count("\n"), text.count("\r")) > MAX_JOBS + HEADER_LINES:
        raise too_long
    if spec.format == "swf" if spec.format else path.suffix.lower() == ".swf" or _is_swf(text):
        table = _read_swf(path, text, spec)
    else:
        table = _read_with_header(path, text, spec)
    if len(table.sheet.lines) > MAX_JOBS:
        raise too_long
    return table


def _read_with_header(path: Path, text: str, spec: LogKeys) -> LogTable:
    header = find_header(path, text, lambda names: likeness(names, spec.columns), 3, _NEEDS)
    sacct = spec.format == "sacct" if spec.format else is_sacct(header.names, header.separator)
    try:
        layout = find_columns(header.names, spec, sacct)
    except ValueError as error:
        # A word in a job's row, such as 'job' or 'gpu', can make it pass for the header.
        if sum(name[:1].isdigit() for name in header.names) > header.fields:
            slurms = "JobID, Submit, Elapsed and AllocTRES"
            names = slurms if header.separator == "|" else "submit, duration and gpus"
            raise InputError(
                f"{header.location}: found no header row, as {quote(header.text.strip())} seems to "
                f"be a job; add a first line with a name for each of its {len(header.names)} "
                f"cells, {names} among them. {_EXPORT}"
            ) from None
        raise InputError(f"{header.location}: {error}") from None
    warn(*(f"{header.location}: {doubt}" for doubt in layout.doubts.values()))
    # sacct quotes nothing, so a quote in a job's name is only a character.
    if sacct and header.separator == "|" and '"' not in header.text:
        needed = [index for key, index in layout.columns.items() if key not in layout.guessed]
        rows = slurm.join_free_text(header, header.rows(text, quoted=False), needed)
    else:
        rows = header.rows(text)
    sheet = header.sheet(rows, layout.columns, TOTALS | {"sum", "mean"})
    if any(squeeze(name).endswith(("date", "day")) for name in header.names):
        sheet.refuse(
            "submit",
            sheet.where("submit", lambda cell: ":" in cell[:3] and len(cell) <= 15),
            "seems to have its date in another column; join the two, as in 2024-03-01 14:30:00",
        )
    return LogTable(sheet, spec, "sacct" if sacct else "csv", layout)


def _is_swf(text: str) -> bool:
    _, words = next(split_words(split_lines(text), ";"), (0, []))
    return len(words) >= _SWF_FIELDS and all(re.fullmatch(r"-?[\d.]+", word) for word in words)


def _read_swf(path: Path, text: str, spec: LogKeys) -> LogTable:
    given = spec.columns.model_dump(exclude_unset=True)
    if any(given.values()) or given.keys() & {*_NUMERIC} or spec.time_unit.model_fields_set:
        raise InputError(f"{path}: SWF has fixed fields; remove 'columns' and 'time_unit'")
    columns = {key: column for key, column in _SWF_COLUMNS.items() if key not in given}
    sheet = Sheet(path, columns, _swf_rows(path, text))
    # A job that was swapped out has a row for each part of its run, beside one for the whole.
    sheet.skip("part of a job", sheet.where("status", {"2", "3", "4"}.__contains__))
    return LogTable(sheet, spec, "swf", Layout({}, {"wait", "user"}, {}))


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

"""Splits a file with a header row, CSV or `sacct -P`, into a table."""

import csv
from array import array
from collections import deque
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from pathlib import Path

import numpy as np

from gpuvec.inputs.cells.text import split_lines, split_rows, squeeze
from gpuvec.inputs.errors import InputError, quote
from gpuvec.pool.formats.logs.names import SACCT_COMMAND, find_columns, is_sacct, likeness
from gpuvec.pool.formats.logs.slurm import join_free_text
from gpuvec.pool.formats.logs.table import MOST_COLUMNS, Table
from gpuvec.pool.model.job_log import LogFile

HEADER_LINES = 100
_DELIMITERS = ",;\t|"
_TOTALS = {"total", "totals", "grandtotal", "sum", "average", "mean"}


def _find_header(path: Path, text: str, spec: LogFile) -> tuple[int, str, list[str]]:
    """The line, delimiter and cells of the row that names the most fields."""
    best, most, widest = None, 0, 0
    for number, line in enumerate(islice(split_lines(text), HEADER_LINES), start=1):
        for delimiter in _DELIMITERS:
            widest = max(widest, columns := line.count(delimiter) + 1)
            if not 1 < columns <= MOST_COLUMNS or len(line) > 100 * MOST_COLUMNS:
                continue
            with suppress(csv.Error):
                row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                cells = [cell.strip() for cell in row]
                # A comment may describe the columns, so a row that is not one wins a tie.
                score = 2 * likeness(cells, spec.columns) - line.startswith("#")
                if score > most and sum(map(bool, cells)) > 1:
                    best, most = (number, delimiter, cells), score
        if best and most >= 6 and not most % 2:
            break
    if best is None and widest > MOST_COLUMNS:
        raise InputError(
            f"{path}: {widest:,} columns, and the limit is {MOST_COLUMNS:,}; "
            "keep only the jobs' times and GPUs"
        )
    if best is None:
        first = next((line.strip() for line in split_lines(text) if line.strip()), "")
        raise InputError(
            f"{path}: found no header row (the file begins {quote(first)}); it needs names like "
            "submit_time,duration,gpus, or those given in 'columns', between commas, semicolons, "
            f"tabs or '|', in its first {HEADER_LINES} lines. For Slurm, use '{SACCT_COMMAND}'"
        )
    return best


def read_delimited(path: Path, text: str, spec: LogFile) -> Table:
    top, delimiter, header = _find_header(path, text, spec)
    sacct = spec.format == "sacct" if spec.format else is_sacct(header, delimiter)
    try:
        columns = find_columns(header, spec.columns, sacct)
    except ValueError as error:
        raise InputError(f"{path}, line {top}: {error}") from None
    used = [column.index for column in columns.values()]
    pick, named = itemgetter(*used), max(i for i, name in enumerate(header) if name) + 1
    source = islice(split_lines(text), top - 1, None)
    # sacct quotes nothing, so a quote in a job's name is only a character.
    raw = '"' not in next(source) and sacct and delimiter == "|"
    width = len(header) if raw else 0
    lines, comments, flat, labels = array("q"), [], list[str](), deque[str](maxlen=3)
    for line, row in split_rows(path, source, top, delimiter, raw):
        start = row[0].lstrip("\ufeff ")
        if start[:1] == "#":
            if len(row) < named:
                continue
            comments.append(len(lines))
        elif start == header[0] and [cell.strip() for cell in row[1:named]] == header[1:named]:
            continue  # logs joined end to end
        # Rows may end in empty cells that the header lacks, but then all of them do.
        width = width or max(len(row), named)
        if not len(row) == width == named:
            if len(row) > width and raw:
                row = join_free_text(row, list(map(squeeze, header)), used)
            if len(row) != width or any(map(str.strip, row[named:])):
                problem = _misfit(len(row), width if len(row) != width else named, delimiter, raw)
                raise InputError(f"{path}, line {line}: {quote(delimiter.join(row))} {problem}")
        lines.append(line)
        labels.append(start)
        flat.extend(pick(row))
    table = Table(path, "sacct" if sacct else "csv", columns, np.array(lines, np.int64), flat)
    rows = np.arange(len(lines))
    table.skip("commented out with #", np.isin(rows, comments))
    # Only the last rows are looked at: further up, 'sum' is more likely the name of a job.
    last = enumerate(labels, start=len(rows) - len(labels))
    table.skip("totals", np.isin(rows, [i for i, text in last if squeeze(text) in _TOTALS]))
    if any(squeeze(name).endswith(("date", "day")) for name in header):
        table.refuse(
            "submit",
            table.where("submit", lambda cell: ":" in cell[:3] and len(cell) <= 15),
            "seems to have its date in another column; join the two, as in 2024-03-01 14:30:00",
        )
    return table


def _misfit(found: int, expected: int, delimiter: str, raw: bool) -> str:
    if found < expected:
        remedy = "complete the row or remove it"
    elif raw:
        remedy = f"a name or comment may hold '|', so leave those out: '{SACCT_COMMAND}'"
    else:
        remedy = f"put a cell that holds {delimiter!r} in double quotes"
    return f"has {found} cell{'s' * (found != 1)}, not {expected}; {remedy}"

"""Splitting text into lines and cells."""

import csv
import re
from collections.abc import Iterator
from io import StringIO
from itertools import chain
from pathlib import Path

from gpuvec.inputs.errors import InputError

BLANKS = frozenset(
    {"", "-", "--", "-1", "na", "n/a", "#n/a", "nan", "nat", "null", "(null)"}
    | {"none", "unknown", "invalid"}  # Slurm's
)


def split_lines(text: str) -> Iterator[str]:
    """Lines with their endings, a block at a time so as to keep no second copy of the file."""
    blocks = re.finditer(r"(?s).{1,65536}[^\r\n]*(?:\r\n?|\n)?", text)
    return chain.from_iterable(StringIO(block[0], newline="") for block in blocks)


def split_rows(
    path: Path, source: Iterator[str], top: int, delimiter: str, raw: bool
) -> Iterator[tuple[int, list[str]]]:
    """The first line and the cells of each row that is not empty."""
    reader = csv.reader(
        source,
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if raw else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    line = top + 1
    try:
        for row in reader:
            if row and (row[0].strip() or any(map(str.strip, row))):
                yield line, row
            line = top + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: cannot split this row ({error}); check that its quotes pair up"
        ) from None


def squeeze(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())

"""Splits the Standard Workload Format into a table."""

import re
from array import array
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

import numpy as np

from gpuvec.inputs.cells.text import split_lines
from gpuvec.inputs.errors import InputError, quote
from gpuvec.pool.formats.logs.table import MOST_COLUMNS, Column, Table

_FIELDS = 18
_COLUMNS = {
    "id": Column(0, "job number"),
    "submit": Column(1, "submit time", "s"),
    "duration": Column(3, "run time", "s"),
    "gpus": Column(4, "allocated processors"),
    "requested": Column(7, "requested processors"),
    "limit": Column(8, "requested time", "s"),
    "status": Column(10, "status"),
}


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(split_lines(text), start=1):
        if words := line.partition(";")[0].split(maxsplit=MOST_COLUMNS):
            yield number, words


def is_swf(text: str) -> bool:
    _, words = next(_rows(text), (0, []))
    return len(words) >= _FIELDS and all(re.fullmatch(r"-?[\d.]+", word) for word in words)


def read_swf(path: Path, text: str) -> Table:
    pick = itemgetter(*(column.index for column in _COLUMNS.values()))
    lines, flat, width = array("q"), list[str](), 0
    for line, words in _rows(text):
        width = width or max(len(words), _FIELDS)  # some tools add fields at the end
        if len(words) != width:
            raise InputError(
                f"{path}, line {line}: {quote(' '.join(words))} is not {width} fields with "
                "spaces between them; complete it, begin a comment with ';', or check 'format'"
            )
        lines.append(line)
        flat.extend(pick(words))
    table = Table(path, "swf", _COLUMNS, np.array(lines, np.int64), flat)
    # A job that was swapped out has a row for each part of its run, beside one for the whole.
    table.skip("part of a job", table.where("status", {"2", "3", "4"}.__contains__))
    return table

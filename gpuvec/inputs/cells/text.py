"""Splitting text into lines and cells."""

import re
from collections.abc import Iterator
from io import StringIO
from itertools import chain

BLANKS = frozenset(
    {"", "-", "--", "-1", "na", "n/a", "#n/a", "nan", "nat", "null", "(null)"}
    | {"none", "unknown", "invalid"}  # Slurm's
)


def split_lines(text: str) -> Iterator[str]:
    """Lines with their endings, a block at a time so as to keep no second copy of the file."""
    blocks = re.finditer(r"(?s).{1,65536}[^\r\n]*(?:\r\n?|\n)?", text)
    return chain.from_iterable(StringIO(block[0], newline="") for block in blocks)


def squeeze(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())

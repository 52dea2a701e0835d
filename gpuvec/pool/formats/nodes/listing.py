"""A row of a list of nodes, in either format, and the names and GPUs in its cells."""

import re
from itertools import product
from math import prod
from typing import NamedTuple

from gpuvec.inputs.errors import quote
from gpuvec.pool.formats import gres
from gpuvec.pool.model.keys import MAX_NODES

SINFO_COMMAND = 'sinfo -N -o "%N %G"'
CUT_SHORT = f"seems to be cut short; list the nodes with: {SINFO_COMMAND}"
_NAME = r"(?:[^\[\],]++|\[[^\[\]]++\])++"
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


class Listing(NamedTuple):
    """Nodes that are alike."""

    line: int
    number: int
    names: list[str]  # one for each, or none
    gpus: dict[str, int]  # of each node, by type; '' where the list gives none


def gpus_in(cell: str) -> dict[str, int]:
    """Those of a node's GRES, such as `gpu:a100:4(S:0-1),shard:a100:32`."""
    resources = gres.read_resources(cell)
    uncounted = any(own.kind == gres.GPU and own.amount is None for own in resources)
    if uncounted or cell.count("(") != cell.count(")") or cell.endswith((",", ":", "+")):
        raise ValueError(CUT_SHORT)
    return gres.by_type(resources, gres.GPU)


def expand_names(text: str) -> list[str]:
    """The names in one of Slurm's host lists, such as `gpu[01-04,07],big1`."""
    if not re.fullmatch(f"{_NAME}(?:,{_NAME})*+", text):
        raise ValueError(f"is not a list of nodes like gpu[01-04,07], or it {CUT_SHORT}")
    names: list[str] = []
    for pattern in re.findall(_NAME, text):
        pieces = re.split(r"[\[\]]", pattern)
        choices = [_numbers(piece) if at % 2 else [piece] for at, piece in enumerate(pieces)]
        _check_count(len(names) + prod(map(len, choices)))
        names += map("".join, product(*choices))
    return names


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        match = _RANGE.fullmatch(part.strip())
        if not match or (last := int(match[2] or match[1])) < (first := int(match[1])):
            raise ValueError(f"has {quote(part)} in brackets; write rising ranges, like [01-04,07]")
        _check_count(len(numbers) + last - first + 1)
        numbers += (f"{number:0{len(match[1])}}" for number in range(first, last + 1))
    return numbers


def _check_count(count: int) -> None:
    if count > MAX_NODES:
        raise ValueError(f"names over {MAX_NODES:,} nodes, which is the limit; list fewer")

"""The output of `sinfo`, with or without its header."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gpuvec.inputs.cells.sheet import HEADER_LINES
from gpuvec.inputs.errors import InputError, blaming, quote, warn
from gpuvec.inputs.files import split_lines
from gpuvec.pool.formats.nodes.listing import (
    CUT_SHORT,
    SINFO_COMMAND,
    Listing,
    expand_names,
    gpus_in,
)

is_gres = re.compile(r"(?i)\(null\)$|(?:^|,)(?:gres[/:])?gpu[:=]\S").search
_CELL = re.compile(r"[^\s|]+")
_NAMES = ("NODELIST", "HOSTNAMES", "NODE_ADDR")
_USUAL_WIDTH = 20  # of a field under -O


class _Row(NamedTuple):
    line: int
    text: str

    @property
    def cells(self) -> list[str]:
        return _CELL.findall(self.text)


def looks_like_sinfo(text: str) -> bool:
    return any(_heads(row) or any(map(is_gres, row.cells)) for row in _rows(text))


def _rows(text: str) -> Iterator[_Row]:
    for line, row in enumerate(split_lines(text), start=1):
        if row.strip() and not row.lstrip().startswith("#"):
            yield _Row(line, row.rstrip("\r\n"))


def _heads(row: _Row) -> bool:
    return not {"GRES", "NODELIST"}.isdisjoint(map(str.upper, row.cells))


def read_sinfo(path: Path, text: str) -> Iterator[Listing]:
    header = next(filter(_heads, islice(_rows(text), HEADER_LINES)), None)
    names = [cell.upper() for cell in header.cells] if header else _guess_header(path, text)
    if "GRES" not in names:
        raise InputError(f"{path}: it has no column GRES, for the GPUs; use: {SINFO_COMMAND}")
    name = next((names.index(each) for each in _NAMES if each in names), None)
    if name is None and "NODES" not in names:
        raise InputError(f"{path}: it has no names or counts of nodes; use: {SINFO_COMMAND}")
    if name is None and "PARTITION" in names:
        warn(f"{path}: a node in several partitions counts in each of them; use: {SINFO_COMMAND}")
    padded = {len(row.text) for row in _rows(text) if row.text.endswith("  ")}
    for row in _rows(text):
        if header and (row.line < header.line or row.cells == header.cells):
            continue
        with blaming(f"{path}, line {row.line}"):
            cells = _whole_cells(row, names, header, padded)
            if listing := _listing(row.line, dict(zip(names, cells, strict=True)), name, cells):
                yield listing


def _guess_header(path: Path, text: str) -> list[str]:
    """Under -h, a list can be understood if it has only GRES, and names or counts."""
    rows = (row for row in _rows(text) if any(map(is_gres, row.cells)))
    row = next(rows, None) or next(_rows(text))
    names = [
        "GRES" if is_gres(cell) else "NODES" if cell.isdecimal() else "NODELIST"
        for cell in row.cells
    ]
    if "GRES" not in names or len(set(names)) < len(names):
        raise InputError(
            f"{path}, line {row.line}: with no header, cannot tell what the columns of "
            f"{quote(row.text.strip())} are; leave out -h, or use: {SINFO_COMMAND}"
        )
    # Beside names, a number could as well be of CPUs.
    return ["" if own == "NODES" and "NODELIST" in names else own for own in names]


def _whole_cells(row: _Row, names: list[str], header: _Row | None, padded: set[int]) -> list[str]:
    """In columns of a fixed width, `gpu:a100:16` may be cut to `gpu:a100:1` with no sign of it."""
    found = list(_CELL.finditer(row.text))
    if len(found) != len(names):
        raise ValueError(
            f"{quote(row.text.strip())} does not have {len(names)} columns; some may have run "
            f"together, so list the nodes with: {SINFO_COMMAND}"
        )
    fixed = len(row.text) in padded
    starts = [own.start() for own in _CELL.finditer(header.text)] if header else []
    for at, (name, cell) in enumerate(zip(names, found, strict=True)):
        if at == len(names) - 1:
            usual = cell.start() % _USUAL_WIDTH == 0 and len(cell[0]) == _USUAL_WIDTH
            aligned = row.text[: cell.start()].endswith("  ")
            full = cell.end() == len(row.text) and (fixed or (usual and aligned))
        else:  # -o puts a space after a full column, and pads a shorter cell
            full = fixed and name == "GRES" and cell.end() + 1 in starts and len(cell[0]) > 6
        if full and name in ("GRES", *_NAMES):
            raise ValueError(f"{quote(cell[0])} fills its column, and {CUT_SHORT}")
    return [cell[0] for cell in found]


def _listing(line: int, row: dict[str, str], name: int | None, cells: list[str]) -> Listing | None:
    cell = row["GRES"]
    try:
        if not (gpus := gpus_in(cell)):
            return None
        names = [] if name is None else expand_names(cell := cells[name])
    except ValueError as error:
        raise ValueError(f"{quote(cell)} {error}") from None
    if cell.endswith("*"):
        raise ValueError(f"{quote(cell)} is a partition, and no node; use: {SINFO_COMMAND}")
    count = row.get("NODES", str(len(names)))
    if not re.fullmatch("[0-9]{1,9}", count):
        raise ValueError(f"{quote(count)} is not a number of nodes; use: {SINFO_COMMAND}")
    if names and int(count) != len(names):
        raise ValueError(f"{quote(cell)} does not name {count} nodes, and {CUT_SHORT}")
    return Listing(line, int(count), names, gpus)

"""A list of nodes as a table with a header."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from gpuvec.inputs.cells.sheet import BLANKS, HEADER_LINES, as_header, find_header, squeeze
from gpuvec.inputs.cells.values import Numbers
from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.files import split_lines
from gpuvec.pool.formats.nodes.listing import SINFO_COMMAND, Listing, expand_names, gpus_in
from gpuvec.pool.formats.nodes.sinfo import is_gres

_NEEDS = (
    "it needs a first line like name,gpus,type or count,gpus,type. "
    f"For Slurm, list the nodes with: {SINFO_COMMAND}"
)
# As for a job log, a field's first pattern that fits any column decides.
_PATTERNS = {
    "gpus": [
        "gpusper(node|host|server)",
        "(n|no|num|number|cap)(of)?gpus?|gpus?(capacity)?(num|count|capacity)|gpus",
        "gres",
        "gpu|nvidiacomgpu",
    ],
    "type": ["gpu(type|model|name|spec|product)|accelerator(type)?", "gpu", "model", "type"],
    "name": ["nodelist|(node|host)names?", "sn|node|host|server|machine(id)?|nodeid", "name"],
    "count": [
        "(n|no|num|number)(of)?(nodes|hosts|servers)|(node|host|server)(count|num)",
        "count|quantity|qty",
        "nodes|hosts|servers",
    ],
}
_USUAL_MOST = 8  # GPUs in a server
_BLANKS = BLANKS | {"<none>"}  # kubectl's


def _fits(names: list[str]) -> dict[str, list[int]]:
    free, found = list(map(squeeze, names)), {}
    for key, patterns in _PATTERNS.items():
        each = ([at for at, name in enumerate(free) if re.fullmatch(own, name)] for own in patterns)
        if fits := next(filter(None, each), []):
            found[key], free[fits[0]] = fits, ""
    return found


def _likeness(names: list[str]) -> int:
    """In a row of `sinfo -h`, a partition may well be called 'gpu'."""
    return len(fits) if "gpus" in (fits := _fits(names)) and not any(map(is_gres, names)) else 0


def has_header(path: Path, text: str) -> bool:
    top = enumerate(islice(split_lines(text), HEADER_LINES), start=1)
    return any(as_header(path, line, row, _likeness) for line, row in top)


def read_table(path: Path, text: str) -> Iterator[Listing]:
    header = find_header(path, text, _likeness, 2, _NEEDS)
    fits = _fits(header.names)
    for key, rivals in fits.items():
        if len(rivals) > 1:
            both = " and ".join(quote(header.names[at]) for at in rivals[:4])
            raise InputError(f"{header.location}: {both} could each be the {key}; rename one")
    columns = {key: rivals[0] for key, rivals in fits.items()}
    sheet = header.sheet(header.rows(text), columns | {"also gpus": columns["gpus"]})
    numbers = Numbers(None, lambda: sheet.cells("gpus") + sheet.cells("count"), standard=False)

    def whole(cell: str, what: str) -> int:
        if (number := numbers.number(cell)) is None or number < 0 or number != int(number):
            raise ValueError(f"is not a number of {what}; write it like 4, or rename the column")
        return min(int(number), 2**62)

    def gpus(cell: str) -> dict[str, int]:
        if ":" in cell or "=" in cell or squeeze(sheet.names["gpus"]) == "gres":
            return gpus_in(cell)
        return {} if cell.lower() in _BLANKS or not (count := whole(cell, "GPUs")) else {"": count}

    each = sheet.convert("gpus", gpus)
    sheet.skip("no GPUs", ~sheet.where("gpus", gpus))
    counts = sheet.convert("count", lambda cell: whole(cell, "nodes")) if "count" in sheet else []
    names = sheet.convert("name", _names) if "name" in sheet else []
    models = ["" if cell.lower() in _BLANKS else cell for cell in sheet.cells("type")]
    may_be_total = not re.search("per|gres", squeeze(sheet.names["gpus"]))
    rows = zip(sheet.lines[sheet.kept].tolist(), filter(None, each), strict=True)
    for row, (line, amounts) in enumerate(rows):
        named = names[row] if names else []
        count = counts[row] if counts else max(len(named), 1)
        stated = amounts.get("", 0)
        if may_be_total and count > 1 and stated > _USUAL_MOST and stated % count == 0:
            raise InputError(
                f"{path}, line {line}: {stated:,} GPUs could be those of each node or of all "
                f"{count:,}; give each node's, in a column called gpus_per_node"
            )
        if models and amounts.keys() == {""}:
            amounts = {models[row]: amounts[""]}
        # Beside a count, a name is more likely that of a rack or a class.
        yield Listing(line, count, named if len(named) == count else [], amounts)


def _names(cell: str) -> list[str]:
    if cell and ("[" in cell or " " not in cell):
        return expand_names(cell)
    return [cell] if cell else []

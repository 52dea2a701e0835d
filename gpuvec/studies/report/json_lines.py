"""Reading runs from the JSON Lines of `gpuvec run --json`."""

from __future__ import annotations

import json
from array import array
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.files import not_text
from gpuvec.inputs.schema import SEED_LIMIT
from gpuvec.inputs.units import counted, show_size
from gpuvec.results.columns import Metric, rows_lacking
from gpuvec.results.remarks import Concern, Remark
from gpuvec.runtime.deferred import pd
from gpuvec.studies.commands import Origin
from gpuvec.studies.report.origins import Origins, differences
from gpuvec.studies.report.runs import Runs
from gpuvec.studies.report.words import as_text, some
from gpuvec.studies.simulators import SIMULATORS
from gpuvec.studies.variants import ROLES

FILE_LIMIT, MOST_VARIANTS = 2 * 2**30, 10_000
LINE_LIMIT = 4 * 2**20  # a row has up to three columns for each of 10,000 named workloads
_AT_ONCE = 20_000
_OF_A_RUN = ("seed", "status", "digest", "remarks", "origin")
_REMAKE = "make the file with `gpuvec run SCENARIO --json > FILE`"

# What the cells of a column must be: as a type, and in words. All others are a metric's.
_CELLS = {
    "scenario": (str, "text"),
    "seed": (
        Annotated[float, Field(ge=0, lt=SEED_LIMIT, multiple_of=1)],
        f"a whole number from 0 to {SEED_LIMIT - 1}",
    ),
    "status": (Literal["ok", "time_limit", "deadlock"], "'ok', 'time_limit' or 'deadlock'"),
    "digest": (str | None, "text"),
}
_METRIC = Annotated[float, Field(ge=-1e30, le=1e30)] | None, "a number below 1e+30, or null"
_DECODE = json.JSONDecoder(
    parse_constant=lambda name: None if name == "NaN" else float(name)
).decode

Line = tuple[int, int, dict[str, Any]]  # its number, its point and its row


def read_lines(path: Path, metrics: Collection[str] = ()) -> Runs:
    """Where only some rows have one of the `metrics`, in lower case, the others are left out."""
    lines = _lines(path, found := _Points(metrics))
    lots = iter(lambda: list(islice(lines, _AT_ONCE)), [])
    if not (parts := [_columns(path, lot, found.metrics) for lot in lots]):
        raise InputError(f"{path}: it has no rows; {_REMAKE}")
    read, problems = pd.concat(parts, ignore_index=True), []
    most = max(found.asked_for, key=len)
    lacking = [line for has, own in found.asked_for.items() if not has >= most for line in own]
    if lacking:
        read = read[~read["line"].isin(lacking)]
        problems.append(rows_lacking(len(lacking), most - frozenset.intersection(*found.asked_for)))
    rows = _once_each(path, read)
    if repeats := len(read) - len(rows):
        problems.append(f"The file has {counted(repeats, 'repeated row')}; each run counts once.")
    origins = Origins(path, found.points, found.origins)
    return Runs(
        name=some(list(dict.fromkeys(as_text(point["scenario"]) for point in found.points))),
        kind=found.kind,
        points=origins.told_apart(),
        rows=rows,
        inputs=[path],
        problems=problems,
        facts=[f"The rows are from {as_text(path.name)}."],
        origin=origins.of,
        replay_note=as_text(origins.note),
        carried=found.carried,
        scenarios={},
    )


def _once_each(path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    run = ["point", "seed"]
    twice = rows[rows.duplicated(run, keep=False)]
    distinct = twice.drop_duplicates([column for column in rows if column != "line"])
    if len(clashes := distinct[distinct.duplicated(run)]):
        line, point, seed = clashes[["line", *run]].iloc[0]
        earlier = distinct["line"][(distinct["point"] == point) & (distinct["seed"] == seed)].min()
        raise InputError(
            f"{path}, lines {earlier} and {line}: seed {seed} of one variant has two different "
            "results, as from runs with different --set; compare those with `gpuvec sweep --grid`, "
            "or add a column that tells them apart"
        )
    return rows.drop_duplicates(run).sort_values(run, ignore_index=True).drop(columns="line")


def _lines(path: Path, points: _Points) -> Iterator[Line]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}); check the path") from None
    with file:
        size = path.stat().st_size
        read = 0
        for number, data in enumerate(iter(lambda: file.readline(LINE_LIMIT), b""), start=1):
            if max(size, read := read + len(data)) > FILE_LIMIT:
                raise InputError(
                    f"{path}: larger than the limit of {show_size(FILE_LIMIT)}; "
                    "use `gpuvec sweep` for so many runs"
                )
            try:
                if len(data) == LINE_LIMIT:
                    raise ValueError(f"{show_size(LINE_LIMIT)} or more, and so no row; {_REMAKE}")
                if text := data.removeprefix(BOM_UTF8).decode().strip():
                    row = _row(text, data.endswith(b"\n"))
                    yield number, points.place(number, row), row
            except UnicodeDecodeError:
                raise not_text(path, number) from None
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}") from None


def _row(text: str, ended: bool) -> dict[str, Any]:
    if "\0" in text:
        raise ValueError("has a NUL byte, so is not UTF-8 text; save the file as UTF-8")
    if not text.startswith(("{", "[")):
        raise ValueError(
            f"{quote(text)} is not a row of JSON; {_REMAKE}, with --json and without 2>&1"
        )
    try:
        row = _DECODE(text)
    except (ValueError, RecursionError):
        row = None
    if isinstance(row, dict):
        return row
    if "\r" in text:
        raise ValueError("its lines end in CR alone; save the file with LF or CRLF")
    if text == "{" or text.startswith("["):
        raise ValueError(f"this is not JSON Lines, which has one whole row a line; {_REMAKE}")
    if not ended and not text.endswith("}"):
        raise ValueError("the last row is cut off; delete this line, or run the command again")
    raise ValueError("this row is not valid JSON; delete this line, or run the command again")


class _Points:
    """Sorts the rows of a file into points. A row that it cannot place raises a ValueError."""

    def __init__(self, asked: Collection[str]) -> None:
        self._asked = asked
        # The lines that have just these of the metrics that were asked for.
        self.asked_for: dict[frozenset[str], array[int]] = defaultdict(lambda: array("q"))
        self.origins: dict[int, Origin] = {}
        self.kind, self._first_line = "", 0
        self.metrics: dict[str, Metric] = {}
        self.points: list[dict[str, Any]] = []
        self.carried: dict[int, list[Remark]] = {}  # the kinds that all a point's rows have
        self._written: dict[int, Any] = {}  # the latest remarks of each point
        self._places: dict[str, int] = {}  # by a point's values, as typed and in a plain form
        self._layouts: dict[tuple[str, ...], tuple[list[str], array[int]]] = {}

    def place(self, line: int, row: dict[str, Any]) -> int:
        """The number of the row's point."""
        if (known := self._layouts.get(names := tuple(row))) is None:
            has = frozenset(name.lower() for name in names if name.lower() in self._asked)
            known = self._layouts[names] = self._keys_of(line, row), self.asked_for[has]
        keys, lines = known
        lines.append(line)
        values = [row[key] for key in keys]
        if (place := self._places.get(typed := repr((keys, values, row.get("origin"))))) is None:
            point, origin = dict(zip(keys, values, strict=True)), _origin(row.get("origin"))
            # Neither the order of the columns nor a null one makes another variant.
            cells = {key: value for key, value in point.items() if value is not None}
            plain = json.dumps([cells, differences(point, origin)], sort_keys=True)
            place = self._places[typed] = self._places.setdefault(plain, len(self.points))
            if place == len(self.points):
                self.points.append(point)
            if origin:
                self.origins.setdefault(place, origin)
        if place == MOST_VARIANTS:
            busiest = max(keys, key=lambda key: len({repr(own.get(key)) for own in self.points}))
            raise ValueError(
                f"more than {MOST_VARIANTS:,} variants, most of them told apart by "
                f"{quote(busiest)}; remove that column, or split the file"
            )
        if (written := row.get("remarks") or []) != self._written.get(place):
            try:
                said = [Remark(Concern(own["kind"]), str(own["text"])) for own in written]
            except (TypeError, KeyError, ValueError):
                raise ValueError(_wrong("remarks", written, "a list as `run` writes it")) from None
            self._written[place], kinds = written, {remark.kind for remark in said}
            self.carried[place] = [r for r in self.carried.get(place, said) if r.kind in kinds]
        return place

    def _keys_of(self, line: int, row: dict[str, Any]) -> list[str]:
        """The columns that tell its variant apart."""
        has = {kind: len(own.COLUMNS.fixed.keys() & row.keys()) for kind, own in SIMULATORS.items()}
        kind, *others = sorted(has, key=has.__getitem__, reverse=True)
        if has[kind] == has[others[0]]:
            raise ValueError(f"this row has no fabric's or pool's metrics; {_REMAKE}")
        if not self.kind:
            self.kind, self._first_line = kind, line
        if kind != self.kind:
            raise ValueError(
                f"this row is a {kind}'s, but line {self._first_line} is a {self.kind}'s; "
                "keep them in two files"
            )
        for name in ("scenario", "seed", "status"):
            if name not in row:
                raise ValueError(f"this row has no '{name}'; {_REMAKE}")
        columns = SIMULATORS[kind].COLUMNS
        self.metrics |= columns.described([*columns.fixed, *row])
        return [key for key in row if key not in self.metrics and key not in _OF_A_RUN]


def _origin(written: Any) -> Origin | None:
    with suppress(ValidationError):
        origin = None if written is None else Origin.model_validate(written)
        if origin is None or origin.policies.keys() <= ROLES.keys():
            return origin
    raise ValueError(_wrong("origin", written, "an object as `run` writes it"))


def _columns(path: Path, lines: list[Line], metrics: Iterable[str]) -> pd.DataFrame:
    """Checks a column at a time, which is several times quicker than a row at a time."""
    numbers, points, rows = zip(*lines, strict=True)
    columns: dict[str, Any] = {"line": numbers, "point": points}
    for name in (*_CELLS, *metrics):
        cell, wanted = _CELLS.get(name, _METRIC)
        try:
            cells = _column_of(cell).validate_python([row.get(name) for row in rows], strict=True)
        except ValidationError as error:
            at = int(error.errors()[0]["loc"][0])
            problem = _wrong(name, rows[at].get(name), wanted)
            raise InputError(f"{path}, line {numbers[at]}: {problem}") from None
        columns[name] = np.array(cells, object if name in _CELLS else np.float64)
    return pd.DataFrame(columns).drop(columns="scenario").astype({"seed": np.int64})


@cache
def _column_of(cell: Any) -> TypeAdapter[list[Any]]:
    return TypeAdapter(list[cell])


def _wrong(name: str, value: Any, wanted: str) -> str:
    return f"{name} is {quote(value)}, not {wanted}; correct it, or {_REMAKE}"

"""Reading runs from the JSON Lines of `gpuvec run --json`."""

from __future__ import annotations

import json
import shlex
from collections.abc import Container, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuvec.fabric.model.keys import Fabric
from gpuvec.inputs.document import bundled
from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.files import not_text
from gpuvec.inputs.schema import SEED_LIMIT
from gpuvec.inputs.units import show_size
from gpuvec.pool.model.keys import Pool
from gpuvec.results.remarks import Kind, Remark
from gpuvec.studies.report.runs import Runs
from gpuvec.studies.report.words import as_text, count, some
from gpuvec.studies.simulators import SIMULATORS
from gpuvec.studies.variants import ROLES

if TYPE_CHECKING:
    import pandas as pd

FILE_LIMIT, MOST_VARIANTS = 2 * 2**30, 10_000
LINE_LIMIT = 4 * 2**20  # a row has up to three columns for each of 10,000 named workloads
_AT_ONCE = 20_000
_LARGEST = 1e30
_OF_A_RUN = ("seed", "status", "digest", "remarks")
_REMAKE = "make the file with `gpuvec run SCENARIO --json > FILE`"
_SECTIONS = {*Fabric.model_fields, *Pool.model_fields, *ROLES}

Line = tuple[int, dict[str, Any]]  # its number, and its row


def read_lines(path: Path) -> Runs:
    lines = _lines(path)
    if (first := next(lines, None)) is None:
        raise InputError(f"{path}: it has no rows; {_REMAKE}")
    reader = _Reader(path, first)
    lines = chain([first], lines)
    parts = [reader.part(some) for some in iter(lambda: list(islice(lines, _AT_ONCE)), [])]
    keys = dict.fromkeys(key for point in reader.points for key in point)
    points = [{as_text(key): point.get(key) for key in keys} for point in reader.points]
    import pandas as pd

    rows = _once_each(path, read := pd.concat(parts, ignore_index=True))
    repeats = len(read) - len(rows)
    problems = [f"The file has {count(repeats, 'repeated row')}; each run counts once."]
    names, known = list(dict.fromkeys(point["scenario"] for point in points)), bundled()
    note = "The rows do not record --set options: add those that the run had."
    if not set(names) <= set(known):
        note += (
            " Nor do they record where the scenario is: for SCENARIO, give its path or, for an "
            "omnetpp.ini, that file and -c with the config's name."
        )
    if any(_is_own(*cell) for point in points for cell in point.items()):
        note += " For MODULE, give the module that defines the class."
    return Runs(
        name=some(list(map(as_text, names))),
        kind=reader.kind,
        points=points,
        rows=rows,
        inputs=[path],
        problems=problems if repeats else [],
        facts=[f"The rows are from {as_text(path.name)}."],
        replay=partial(_replay, points, known),
        replay_note=note,
        carried=reader.carried,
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


def _is_own(key: str, value: Any) -> bool:
    """Whether a cell names a user's own policy."""
    return (
        key in ROLES and isinstance(value, str) and value.split("(")[0] not in ROLES[key].built_in
    )


def _replay(points: list[dict[str, Any]], known: Container[str], point: int, seed: int) -> str:
    values = {key: value for key, value in points[point].items() if value is not None}
    name = values.pop("scenario")
    words = ["gpuvec", "replay", name if name in known else "SCENARIO", "--seed", seed]
    for key, value in values.items():
        if key in ROLES:
            value = as_text(value).partition("(")[0]  # a label may list parameters
            words += [f"--{key}", f"MODULE:{value}" if _is_own(key, value) else value]
        elif key.partition(".")[0] in _SECTIONS:  # the rows of a sweep, saved as JSON Lines
            words += ["--set", f"{key}={as_text(value)}"]
    return shlex.join(map(as_text, words))


def _lines(path: Path) -> Iterator[Line]:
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
                if text := data.decode("utf-8-sig").strip():
                    yield number, _row(text, data.endswith(b"\n"))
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
        row = json.loads(text)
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


class _Reader:
    """Checks a column at a time, which is several times quicker than a row at a time."""

    def __init__(self, path: Path, first: Line) -> None:
        self.path, self.first = path, first[0]
        self.kind = self._kind(first)
        self._metrics = dict(SIMULATORS[self.kind].COLUMNS.fixed)
        self.points: list[dict[str, Any]] = []
        self.carried: dict[int, list[Remark]] = {}  # the kinds that all a point's rows have
        self._written: dict[int, Any] = {}  # the latest remarks of each point
        self._places: dict[str, int] = {}
        self._seen: dict[str, int] = {}
        self._keys: dict[tuple[str, ...], list[str]] = {}

    def part(self, lines: list[Line]) -> pd.DataFrame:
        points = [self._point(line) for line in lines]
        seeds = self._column(lines, "seed", {int, float}, "a whole number")
        for line, seed in zip(lines, seeds, strict=True):
            if not 0 <= seed < SEED_LIMIT or seed % 1:
                raise self._wrong(line, "seed", f"a whole number from 0 to {SEED_LIMIT - 1}")
        statuses = self._column(lines, "status", {str}, "text")
        if strange := set(statuses) - {"ok", "time_limit"}:
            line = next(line for line in lines if line[1]["status"] in strange)
            raise self._wrong(line, "status", "'ok' or 'time_limit'")
        digests = self._column(lines, "digest", {str, type(None)}, "text")
        metrics = {name: self._metric(lines, name) for name in self._metrics}
        import pandas as pd  # only now, so that a file of another kind is refused at once

        columns = {
            "line": [number for number, _ in lines],
            "point": points,
            "seed": np.array(seeds, np.int64),
            "status": statuses,
            "digest": pd.Series(digests, dtype=object),
        }
        return pd.DataFrame(columns | metrics)

    def _kind(self, line: Line) -> str:
        has = {
            kind: len(own.COLUMNS.fixed.keys() & line[1].keys()) for kind, own in SIMULATORS.items()
        }
        kind, *others = sorted(has, key=has.__getitem__, reverse=True)
        if has[kind] == has[others[0]]:
            raise self._error(line, f"this row has no fabric's or pool's metrics; {_REMAKE}")
        return kind

    def _point(self, line: Line) -> int:
        row = line[1]
        if (keys := self._keys.get(names := tuple(row))) is None:
            keys = self._keys[names] = self._keys_of(line)
        values = [row[key] for key in keys]
        if (place := self._seen.get(written := repr((keys, values)))) is None:
            # Neither the order of the columns nor a null one makes another variant.
            point = dict(zip(keys, values, strict=True))
            own = json.dumps({k: v for k, v in point.items() if v is not None}, sort_keys=True)
            place = self._seen[written] = self._places.setdefault(own, len(self.points))
            if place == len(self.points):
                self._add(line, point)
        if (carried := row.get("remarks") or []) != self._written.get(place):
            self._written[place], said = carried, self._remarks(line)
            kinds = {remark.kind for remark in said}
            self.carried[place] = [r for r in self.carried.get(place, said) if r.kind in kinds]
        return place

    def _remarks(self, line: Line) -> list[Remark]:
        try:
            return [Remark(Kind(r["kind"]), str(r["text"])) for r in line[1].get("remarks") or []]
        except (TypeError, KeyError, ValueError):
            raise self._wrong(line, "remarks", "a list as `run` writes it") from None

    def _keys_of(self, line: Line) -> list[str]:
        if (kind := self._kind(line)) != self.kind:
            raise self._error(
                line,
                f"this row is a {kind}'s, but line {self.first} is a {self.kind}'s; "
                "keep them in two files",
            )
        for name in ("scenario", "seed", "status"):
            if name not in line[1]:
                raise self._error(line, f"this row has no '{name}'; {_REMAKE}")
        self._metrics |= SIMULATORS[self.kind].COLUMNS.described(line[1])
        return [key for key in line[1] if key not in self._metrics and key not in _OF_A_RUN]

    def _add(self, line: Line, point: dict[str, Any]) -> None:
        if not isinstance(point["scenario"], str):
            raise self._wrong(line, "scenario", "text")
        if len(self.points) == MOST_VARIANTS:
            busiest = max(point, key=lambda key: len({repr(p.get(key)) for p in self.points}))
            raise self._error(
                line,
                f"more than {MOST_VARIANTS:,} variants, most of them told apart by "
                f"{quote(busiest)}; remove that column, or split the file",
            )
        self.points.append(point)

    def _column(self, lines: list[Line], name: str, types: set[type], what: str) -> list[Any]:
        cells = [row.get(name) for _, row in lines]
        if not set(map(type, cells)) <= types:
            line = next(line for line in lines if type(line[1].get(name)) not in types)
            raise self._wrong(line, name, what)
        return cells

    def _metric(self, lines: list[Line], name: str) -> Any:
        cells = self._column(lines, name, {int, float, type(None)}, "a number or null")
        try:
            if not (np.abs(values := np.array(cells, np.float64)) > _LARGEST).any():
                return values
        except OverflowError:
            pass
        line = next(line for line in lines if abs(line[1].get(name) or 0) > _LARGEST)
        raise self._wrong(line, name, f"below {_LARGEST:g}")

    def _wrong(self, line: Line, name: str, what: str) -> InputError:
        value = quote(line[1].get(name))
        return self._error(line, f"{name} is {value}, not {what}; correct it, or {_REMAKE}")

    def _error(self, line: Line, message: str) -> InputError:
        return InputError(f"{self.path}, line {line[0]}: {message}")

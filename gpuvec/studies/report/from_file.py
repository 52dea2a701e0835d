"""An experiment from the output of `gpuvec run --json`."""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from gpuvec.fabric.model.keys import Fabric
from gpuvec.inputs.document import bundled
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import read_text
from gpuvec.pool.formats.ini.lines import FILE_LIMIT
from gpuvec.pool.model.keys import Pool
from gpuvec.studies.report.experiment import Experiment
from gpuvec.studies.report.lines import Lines
from gpuvec.studies.report.words import as_text, count, some

_SECTIONS = {*Fabric.model_fields, *Pool.model_fields}


def from_file(lines: Lines) -> Experiment:
    path, kind, points, read, carried = lines
    points = [{as_text(key): value for key, value in point.items()} for point in points]
    rows = _once_each(path, read)
    names = [as_text(name) for name in dict.fromkeys(point["scenario"] for point in points)]
    facts = [f"The rows are from {as_text(path.name)}."]
    repeats = len(read) - len(rows)
    problems = [f"The file has {count(repeats, 'repeated row')}; each run counts once."]
    note = "The rows do not record --set options: add those that the run had."
    if not set(names) <= (known := set(bundled())):
        note += (
            " Nor do they record where the scenario is: give its path or, for an omnetpp.ini, "
            "that file and -c with the config's name."
        )
    return Experiment(
        name=some(names),
        kind=kind,
        points=points,
        rows=rows,
        replay=partial(_replay, points, cache(partial(_scenario_words, path.parent, kind, known))),
        inputs=[path],
        problems=problems if repeats else [],
        facts=facts,
        replay_note=note,
        carried=carried,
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


def _scenario_words(
    beside: Path, kind: str, bundled: set[str], name: str, from_ini: bool
) -> list[str]:
    """Rows hold only a name, which for a pool may be a JSON file's, an .ini's or a config's."""
    if name in bundled and not from_ini:
        return [name]
    for folder in (Path(), beside):
        if not from_ini and os.path.isfile(file := folder / f"{name}.json"):  # noqa: PTH113
            return [_argument(file)]
        for file in sorted(folder.glob("*.ini")) if kind == "pool" else ():
            if _has_config(file, name):
                return [_argument(file), f"--config={name}"]
            if file.stem == name:
                return [_argument(file)]
    if from_ini:
        return ["omnetpp.ini", *([] if name == "omnetpp" else [f"--config={name}"])]
    return ["SCENARIO" if kind == "pool" else _argument(f"{name}.json")]


def _has_config(file: Path, name: str) -> bool:
    heading = rf"^[ \t]*\[[ \t]*(Config[ \t]+)?{re.escape(name)}[ \t]*\]"
    with suppress(InputError):
        return file.is_file() and bool(re.search(heading, read_text(file, FILE_LIMIT), re.M))
    return False


def _argument(file: Path | str) -> str:
    return "./" * str(file).startswith("-") + str(file)


def _replay(
    points: list[dict[str, Any]], find: Callable[[str, bool], list[str]], point: int, seed: int
) -> str:
    values = {key: value for key, value in points[point].items() if value is not None}
    name = values.pop("scenario")
    from_ini = any("*" in key or (key[:1].isupper() and "." in key) for key in values)
    words = [*find(name, from_ini), "--seed", str(seed)]
    for key, value in values.items():
        if key == "router":
            words += ["--router", as_text(value)]
        elif key.partition(".")[0] in _SECTIONS:  # the rows of a sweep, saved as JSON Lines
            words += ["--set", f"{key}={as_text(value)}"]
    return shlex.join(["gpuvec", "replay", *map(as_text, words)])

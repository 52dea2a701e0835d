"""One config of an omnetpp.ini as a checked scenario, with a scenario for each of its points."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuvec.inputs.document import Document
from gpuvec.inputs.errors import InputError
from gpuvec.pool.formats.ini import read_ini
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.parse import parse


def load_ini(path: Path, config: str | None, overrides: Mapping[str, Any]) -> Scenario:
    study = read_ini(path, config)
    name = path.stem if study.config == "General" else study.config
    points = []
    for varied, content in study.points:
        document = Document(name, str(path), path.parent, content, "file", study.config)
        document = document.changed(overrides)
        points.append(replace(parse(document), varied=varied, repeat=study.repeat))
    if len({repr(point.document.content) for point in points}) < len(points):
        raise InputError(
            f"{path}: {', '.join(overrides)}: setting this overrides what the config varies "
            f"({', '.join(points[0].varied)}); change the list in the file instead"
        )
    return replace(points[0], points=tuple(points))

"""What to type for the variants of saved rows, from their `origin` or else from their columns."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuvec.fabric.model.keys import Fabric
from gpuvec.inputs.document import bundled, parse_value, typed_value
from gpuvec.pool.model.keys import Pool
from gpuvec.studies.commands import Origin
from gpuvec.studies.report.words import as_text
from gpuvec.studies.variants import ROLES

_SECTIONS = {*Fabric.model_fields, *Pool.model_fields, *ROLES}
_MODULE = "MODULE:"


def differences(point: Mapping[str, Any], origin: Origin | None) -> dict[str, Any]:
    """The settings that make its rows a variant of their own, where no column gives them."""
    given = {"seed", *point, *(role.path for name, role in ROLES.items() if point.get(name))}
    return {path: new for path, new in (origin.settings if origin else ()) if path not in given}


class Origins:
    """The points of a file of rows, and the origins that it `recorded`, by point."""

    def __init__(
        self, path: Path, points: Sequence[dict[str, Any]], recorded: Mapping[int, Origin]
    ) -> None:
        self._path, self._points, self._recorded = path, points, recorded
        self._bundled = bundled()

    def told_apart(self) -> list[dict[str, Any]]:
        """The points with the same keys: their columns, and the settings that those do not show."""
        keys = list(dict.fromkeys(key for point in self._points for key in point))
        settings = [differences(own, self._recorded.get(at)) for at, own in enumerate(self._points)]
        paths = dict.fromkeys(path for own in settings for path in own)
        values = defaultdict(set)
        for point, own in zip(self._points, settings, strict=True):
            for path in paths:
                values[path, point["scenario"]].add(typed_value(own.get(path)))
        varied = {path for (path, _), own in values.items() if len(own) > 1}
        keys += [path for path in paths if path in varied and path not in keys]
        return [
            {as_text(key): point.get(key, own.get(key, _unset(key, varied))) for key in keys}
            for point, own in zip(self._points, settings, strict=True)
        ]

    def of(self, point: int) -> Origin:
        return self._origins[point]

    @cached_property
    def _origins(self) -> list[Origin]:
        return [
            self._located(own, point) if (own := self._recorded.get(at)) else self._guessed(point)
            for at, point in enumerate(self._points)
        ]

    def _located(self, origin: Origin, point: Mapping[str, Any]) -> Origin:
        """With its file as it is found from here, and its built-in router as an option."""
        changes: dict[str, Any] = {}
        if origin.scenario and (file := Path(origin.scenario)).is_absolute():
            beside = self._path.parent / file.name  # where the two were moved together
            file = beside if _is_there(beside) and not _is_there(file) else file
            here = Path.cwd()
            changes["scenario"] = str(file.relative_to(here) if file.is_relative_to(here) else file)
        router, role = point.get("router"), ROLES["router"]
        if isinstance(router, str) and router in role.built_in:
            changes["policies"] = {"router": router} | origin.policies
            changes["settings"] = [own for own in origin.settings if own[0] != role.path]
        return origin.model_copy(update=changes)

    def _guessed(self, point: Mapping[str, Any]) -> Origin:
        """For the rows of an earlier release, or those of a sweep that were saved as JSON Lines."""
        policies, settings = {}, []
        for key, value in point.items():
            if key in ROLES and value is not None:
                name = as_text(value).partition("(")[0]  # a label may list parameters
                policies[key] = _MODULE * (name not in ROLES[key].built_in) + name
            elif key.partition(".")[0] in _SECTIONS and value is not None:
                settings.append((key, parse_value(value) if isinstance(value, str) else value))
        scenario = point["scenario"] if point["scenario"] in self._bundled else None
        return Origin(scenario=scenario, policies=policies, settings=settings)

    @property
    def note(self) -> str:
        """What the commands may lack."""
        notes, scenarios = [], dict.fromkeys(own.scenario for own in self._origins)
        if len(self._recorded) < len(self._points):
            notes.append("These rows do not record their settings: add those that the run had.")
        if None in scenarios:
            notes.append(
                "The rows do not say where the scenario is: for SCENARIO, give its path or, for an "
                "omnetpp.ini, that file and -c with the config's name."
            )
        files = (own for own in scenarios if own and own.lower() not in self._bundled)
        if lost := next((own for own in files if not _is_there(Path(own))), None):
            notes.append(f"{lost} is not on this machine, and a replay needs it as it was.")
        if any(p.startswith(_MODULE) for own in self._origins for p in own.policies.values()):
            notes.append("For MODULE, give the module that defines the class.")
        return " ".join(notes)


def _is_there(file: Path) -> bool:
    with suppress(OSError):  # as for another user's folder
        return file.is_file()
    return False


def _unset(key: str, varied: set[str]) -> str | None:
    return "default" if key in varied else None

"""The arguments that several commands take, and their exit statuses."""

from typing import Annotated, Any

import typer

from gpuvec.inputs.document import parse_value
from gpuvec.inputs.errors import InputError, quote

FAILED, BAD_INPUT, UNFINISHED = 1, 2, 3

ScenarioName = Annotated[
    str,
    typer.Argument(
        metavar="SCENARIO", help="A JSON file, an omnetpp.ini, or a name from `gpuvec scenarios`."
    ),
]
Config = Annotated[
    str | None, typer.Option("--config", "-c", metavar="NAME", help="The section of an .ini file.")
]
Seed = Annotated[int | None, typer.Option(help="The first seed. By default, the scenario's.")]
Router = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|A,B|both",
        help="For a fabric: ecmp, adaptive or spray. both is ecmp,adaptive.",
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="PATH=VALUE", help="Change a key, as in topology.buffer=1MiB."),
]


def _assignment(option: str, text: str, form: str) -> tuple[str, str]:
    """The two sides of PATH=..."""
    path, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not path:
        raise InputError(f"{option} {quote(text)}: write {form}")
    return path, value


def by_path(option: str, texts: list[str] | None, form: str) -> dict[str, str]:
    """The values of an option that names each path once."""
    values: dict[str, str] = {}
    for path, value in (_assignment(option, text, form) for text in texts or []):
        if path in values:
            raise InputError(f"{option} names {path} twice; give it once")
        values[path] = value
    return values


def overrides(settings: list[str] | None) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for setting in settings or []:
        path, text = _assignment("--set", setting, "PATH=VALUE, as in topology.buffer=1MiB")
        values.pop(path, None)  # settings apply in the order given
        try:
            values[path] = parse_value(text)
        except ValueError as error:
            raise InputError(f"--set {path}: {error}") from None
    return values

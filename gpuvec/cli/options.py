"""The arguments that several commands take, and their exit statuses."""

from typing import Annotated, Any

import typer

from gpuvec.api import load
from gpuvec.inputs.document import parse_value
from gpuvec.inputs.errors import InputError, quote
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.variants import ROLES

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


def _policy_option(role: str, subject: str, more: str = "") -> Any:
    """Its help lists the built-in policies of the role."""
    names = ", ".join(ROLES[role].built_in)
    text = f"For a {subject}: {names}, or your own MODULE:CLASS. Commas compare several.{more}"
    return typer.Option(metavar="NAME|A,B", help=text)


Router = Annotated[str | None, _policy_option("router", "fabric", " both is ecmp,adaptive.")]
Control = Annotated[str | None, _policy_option("control", "fabric's congestion control")]
Queue = Annotated[str | None, _policy_option("queue", "pool's queue order")]
Placement = Annotated[str | None, _policy_option("placement", "pool")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="PATH=VALUE", help="Change a key, as in topology.buffer=1MiB."),
]


def load_scenario(
    name: str, settings: list[str] | None, config: str | None = None, **policies: str | None
) -> Scenario:
    """The scenario that a command's arguments describe. The policies are given by role."""
    return load(name, overrides(settings), config=config, **policies)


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

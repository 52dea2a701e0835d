"""The `gpuvec` command."""

import gc
import sys
import warnings
from typing import Annotated, Any

import typer

import gpuvec
from gpuvec.cli import dashboard, energy, export, run, search, sweep, udp
from gpuvec.cli.options import BAD_INPUT, FAILED, Failure
from gpuvec.inputs.document import bundled
from gpuvec.inputs.errors import InputError, MeasurementError, quote, suggest
from gpuvec.runtime.version import VERSION
from gpuvec.studies.commands import program

app = typer.Typer(
    help="Simulate GPU cluster networks and pools over many seeds, and replay any one exactly.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(run.run, run.replay, sweep.sweep, sweep.report, search.size, search.tune),
    *(dashboard.dashboard, export.export, udp.udp_demo),
):
    app.command()(command)
app.add_typer(energy.app, name="energy")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gpuvec {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Show the release and exit."),
    ] = False,
) -> None:
    """Those that come before any command."""


@app.command()
def scenarios(
    name: Annotated[str | None, typer.Argument(help="The one to print.")] = None,
) -> None:
    """List the bundled scenarios, or print one to copy."""
    paths = bundled()
    if name is None:
        width = max(map(len, paths))
        for each, path in paths.items():
            scenario = gpuvec.load(path)
            print(f"{each:{width}}  {scenario.kind:6}  {scenario.description}")
    elif name.lower() in paths:
        print(paths[name.lower()].read_text(encoding="utf-8"), end="")
    else:
        raise InputError(f"no bundled scenario is called {quote(name)}; {suggest(name, paths)}")


def _as_typed(message: object) -> str:
    """A command that a message names begins as this one did."""
    return str(message).replace("`gpuvec ", f"`{program()} ")


def _warn(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {_as_typed(message)}", file=sys.stderr)


def main() -> None:
    warnings.showwarning = _warn
    gc.set_threshold(200_000)  # importing and tracing make many objects, and little garbage
    try:
        app(prog_name=program())
    except (InputError, Failure, MeasurementError, OSError) as error:
        print(f"error: {_as_typed(error)}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)

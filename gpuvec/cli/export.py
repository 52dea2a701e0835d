"""`gpuvec export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gpuvec.cli.options import Settings, scenario_loader
from gpuvec.fabric.formats.export import export_files
from gpuvec.fabric.formats.htsim_commands import program_for
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.inputs.errors import InputError, quote
from gpuvec.studies.runs import seed_range


def export(
    scenario: Annotated[
        str,
        typer.Argument(
            metavar="SCENARIO", help="A fabric's JSON file, or a name from `gpuvec scenarios`."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where NAME.topo and NAME.cm go.")],
    seed: Annotated[int | None, typer.Option(help="By default, the scenario's.")] = None,
    settings: Settings = None,
    start_unit: Annotated[
        str | None,
        typer.Option(
            metavar="ps|us",
            help="Of start times: ps for csg-htsim, us for uet-htsim. By default, the command's.",
        ),
    ] = None,
) -> None:
    """Write a fabric's topology and flows as htsim's files, and print a command that runs them."""
    unit = None if start_unit is None else start_unit.lower()
    if unit not in (None, "ps", "us"):
        raise InputError(
            f"--start-unit {quote(start_unit)}: use ps for csg-htsim, or us for uet-htsim"
        )
    loaded = scenario_loader(scenario, settings)({})
    if not isinstance(loaded, Scenario):
        raise InputError(
            f"{scenario}: htsim's files cannot describe a {loaded.kind}; name a fabric"
        )
    [chosen] = seed_range(loaded, 1, seed)
    command = export_files(loaded, chosen, out, unit)
    htsim = program_for(loaded).repository
    print(f"{loaded.name}: seed {chosen} is in {out}. To run it in {htsim}:", file=sys.stderr)
    print(command)

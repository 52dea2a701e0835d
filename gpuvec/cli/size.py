"""`gpuvec size`."""

import json
import sys
import time
from typing import Annotated, Any

import typer
from rich.table import Table

from gpuvec.cli.options import (
    Config,
    Control,
    Placement,
    Queue,
    Router,
    ScenarioName,
    Seed,
    Settings,
    by_path,
    load_scenario,
)
from gpuvec.cli.terminal import console, or_null, plain_table, progress
from gpuvec.inputs.errors import InputError
from gpuvec.results.columns import unit_for
from gpuvec.results.intervals import Estimate
from gpuvec.results.remarks import warn
from gpuvec.runtime.backend import start_backend
from gpuvec.studies.sizing import SEEDS, Sized, find_size


def size(
    scenario: ScenarioName,
    vary: Annotated[
        list[str], typer.Option(metavar="PATH=LOW..HIGH", help="As in hosts.0.count=1..64.")
    ],
    until: Annotated[
        list[str], typer.Option(metavar='"METRIC<VALUE"', help='As in "wait_p95_s<1h".')
    ],
    seeds: Annotated[
        int | None, typer.Option(help=f"How many seeds for each value. By default {SEEDS}.")
    ] = None,
    seed: Seed = None,
    router: Router = None,
    control: Control = None,
    queue: Queue = None,
    placement: Placement = None,
    settings: Settings = None,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON line.")] = False,
) -> None:
    """Find the smallest value of a parameter that meets a target with 95% confidence."""
    if len(vary) > 1 or len(until) > 1:
        raise InputError("size takes one --vary and one --until; for more, make a sweep")
    [(path, text)] = by_path("--vary", vary, "PATH=LOW..HIGH, as in hosts.0.count=1..64").items()
    loaded = load_scenario(
        scenario, settings, config, router=router, control=control, queue=queue, placement=placement
    )
    began = time.perf_counter()
    with progress("Searching") as show:
        sized = find_size(loaded, path, text, until[0], seeds, seed, show, start_backend)
    first, last = sized.seeds[0], sized.seeds[-1]
    span = f"seeds {first} to {last}" if last > first else f"seed {first}"
    title = f"{loaded.name}: {span} on {sized.device}, in {time.perf_counter() - began:.1f} s"
    if as_json:
        print(title, *sized.verdict, sep="\n", file=sys.stderr)
        print(json.dumps(or_null(_as_json(sized))))
    else:
        print(title, end="\n\n")
        console().print(_table(sized))
        print("", *sized.verdict, sep="\n")
    warn(sized.caveats)


def _as_json(sized: Sized) -> dict[str, Any]:
    tried = [
        {
            "value": trial.value,
            sized.metric: trial.mean,
            "interval": list(trial.interval),
            "meets": trial.meets,
            "flaw": trial.flaw,
        }
        for trial in sized.trials
    ]
    place = next((place for place, trial in enumerate(tried) if trial["meets"]), None)
    there = {} if place is None else tried[place]
    return {
        "path": sized.path,
        **{key: there.get(key) for key in ("value", sized.metric, "interval")},
        "metric": sized.metric,
        "seeds": len(sized.seeds),
        "below": tried[place - 1] if place else None,
        "above": tried[place + 1] if place is not None and tried[place + 1 :] else None,
        "tried": tried,
    }


def _table(sized: Sized) -> Table:
    from gpuvec.cli.summary import show_estimate

    unit, scale = unit_for(sized.metric, sized.limit)
    table = plain_table(sized.path, f"{sized.metric} ({unit})" if unit else sized.metric)
    table.add_column("meets the target")
    for trial in sized.trials:
        if trial.meets:
            answer = "yes" + "  <- the smallest" * (trial.value == sized.value)
        elif trial.flaw:
            answer = f"no: {trial.flaw.partition(';')[0]}"
        else:
            answer = "not with confidence" if trial.could_meet else "no"
        mean = show_estimate(Estimate(trial.mean, trial.margin), scale, "-")
        table.add_row(str(trial.value), mean, answer)
    return table

"""`gpuvec size`."""

import sys
import time
from typing import Annotated, Any

import typer

from gpuvec.cli.options import JsonLine, Seed, by_path, takes_scenario
from gpuvec.cli.terminal import numeric, print_json, print_table, progress, show_mean, show_seeds
from gpuvec.inputs.errors import InputError, warn
from gpuvec.results.intervals import Estimate
from gpuvec.runtime.devices import start_backend
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.report.words import Scale
from gpuvec.studies.sizing import SEEDS, Sized, find_size


@takes_scenario
def size(
    scenario: Scenario,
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
    as_json: JsonLine = False,
) -> None:
    """Find the smallest value of a parameter that meets a target with 95% confidence."""
    if len(vary) > 1 or len(until) > 1:
        raise InputError("size takes one --vary and one --until; for more, make a sweep")
    [(path, text)] = by_path("--vary", vary, "PATH=LOW..HIGH, as in hosts.0.count=1..64").items()
    began = time.perf_counter()
    with progress("Searching") as show:
        sized = find_size(scenario, path, text, until[0], seeds, seed, show, start_backend)
    span = show_seeds(sized.seeds[0], sized.seeds[-1])
    title = f"{scenario.name}: {span} on {sized.device}, in {time.perf_counter() - began:.1f} s"
    if as_json:
        print(title, *sized.verdict, sep="\n", file=sys.stderr)
        print_json(_as_json(sized))
    else:
        print(title, end="\n\n")
        _print_trials(sized)
        print(*sized.verdict, sep="\n")
    warn(*sized.caveats)


def _as_json(sized: Sized) -> dict[str, Any]:
    tried = [
        {
            "value": trial.value,
            sized.metric: trial.mean,
            "interval": trial.interval,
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


def _print_trials(sized: Sized) -> None:
    scale, rows = Scale.of(sized.metric, sized.limit), []
    for trial in sized.trials:
        if trial.meets:
            answer = "yes" + "  <- the smallest" * (trial.value == sized.value)
        elif trial.flaw:
            answer = f"no: {trial.flaw.partition(';')[0]}"
        else:
            answer = "not with confidence" if trial.could_meet else "no"
        mean = show_mean(scale, Estimate(trial.mean, trial.margin))
        rows.append([str(trial.value), mean, answer])
    print_table([*numeric(sized.path, scale.heading(sized.metric)), "meets the target"], rows)

"""`gpuvec size`."""

from __future__ import annotations

import json
import sys
import time
import warnings
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.table import Table

import gpuvec
from gpuvec.cli.options import Config, Router, ScenarioName, Seed, Settings, by_path, overrides
from gpuvec.cli.terminal import console, or_null, progress
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.settings import read_range
from gpuvec.results.columns import unit_for
from gpuvec.results.remarks import Kind, Remarks, warn
from gpuvec.runtime.backend import start_backend
from gpuvec.studies.jobs import SIMULATORS, changed, one_variant, seed_range
from gpuvec.studies.sweeps.target import Target, read_target

if TYPE_CHECKING:
    from gpuvec.studies.sweeps.size import Trial

SEEDS, MOST_SEEDS = 64, 1_000_000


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
    settings: Settings = None,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON line.")] = False,
) -> None:
    """Find the smallest value of a parameter that meets a target with 95% confidence."""
    if len(vary) > 1 or len(until) > 1:
        raise InputError("size takes one --vary and one --until; for more, make a sweep")
    [(path, text)] = by_path("--vary", vary, "PATH=LOW..HIGH, as in hosts.0.count=1..64").items()
    loaded = one_variant(gpuvec.load(scenario, overrides(settings), config=config), router, "size")
    simulator = SIMULATORS[loaded.kind]
    setting = simulator.setting(loaded, path)
    ends = read_range(setting, text)
    target = read_target(until[0], simulator.metrics(loaded), loaded.name)
    with warnings.catch_warnings(action="ignore"):  # the search reads them again
        lowest, highest = (changed(loaded, {path: setting.write(end)}) for end in ends)
    sameness = simulator.sameness(lowest)
    chosen = seed_range(loaded, (1 if sameness else SEEDS) if seeds is None else seeds, seed)
    if not (1 if sameness else 2) <= len(chosen) <= MOST_SEEDS:
        raise InputError(f"--seeds: an interval needs 2 to {MOST_SEEDS:,}; try {SEEDS}")

    labels = [f"{path}={setting.write(end)}" for end in ends]
    warn(Remarks(simulator, [lowest, highest], labels).before({Kind.FORECAST}))
    device, began = start_backend(), time.perf_counter()
    from gpuvec.studies.sweeps.size import search

    with progress("Searching") as show:
        trials = search(loaded, setting, ends, target, chosen, show)
    place = next((place for place, trial in enumerate(trials) if trial.meets), None)
    span = f"seeds {chosen[0]} to {chosen[-1]}" if len(chosen) > 1 else f"seed {chosen[0]}"
    title = f"{loaded.name}: {span} on {device}, in {time.perf_counter() - began:.1f} s"
    words = _verdict(path, until[0].strip(), trials, place, target, sameness, len(chosen))
    if as_json:
        print(title, *words, sep="\n", file=sys.stderr)
        print(json.dumps(or_null(_as_json(path, target, trials, place, len(chosen)))))
    else:
        print(title, end="\n\n")
        console().print(_table(path, target, trials, place))
        print("", *words, sep="\n")
    if place is not None:
        warn(f"{path}={trials[place].value}: {remark.text}" for remark in trials[place].remarks)


def _as_json(
    path: str, target: Target, trials: list[Trial], place: int | None, seeds: int
) -> dict[str, Any]:
    tried: list[dict[str, Any]] = [
        {
            "value": trial.value,
            target.metric: trial.mean,
            "interval": [trial.mean - trial.margin, trial.mean + trial.margin],
            "meets": trial.meets,
            "flaw": trial.flaw,
        }
        for trial in trials
    ]
    there = {} if place is None else tried[place]
    return {
        "path": path,
        **{key: there.get(key) for key in ("value", target.metric, "interval")},
        "metric": target.metric,
        "seeds": seeds,
        "below": tried[place - 1] if place else None,
        "above": tried[place + 1] if place is not None and tried[place + 1 :] else None,
        "tried": tried,
    }


def _table(path: str, target: Target, trials: list[Trial], place: int | None) -> Table:
    from gpuvec.cli.summary import show_estimate
    from gpuvec.results.intervals import Estimate

    unit, scale = unit_for(target.metric, target.value)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in (path, f"{target.metric} ({unit})" if unit else target.metric):
        table.add_column(heading, justify="right", overflow="fold")
    table.add_column("meets the target")
    for index, trial in enumerate(trials):
        if trial.meets:
            answer = "yes" + "  <- the smallest" * (index == place)
        elif trial.flaw:
            answer = f"no: {trial.flaw.partition(';')[0]}"
        else:
            answer = "not with confidence" if _could_meet(trial, target) else "no"
        mean = show_estimate(Estimate(trial.mean, trial.margin), scale, "-")
        table.add_row(str(trial.value), mean, answer)
    return table


def _could_meet(trial: Trial, target: Target) -> bool:
    ends = trial.mean - trial.margin, trial.mean + trial.margin
    return not trial.flaw and any(target.met_by(end, end) for end in ends)


def _verdict(
    path: str,
    goal: str,
    trials: list[Trial],
    place: int | None,
    target: Target,
    sameness: str | None,
    seeds: int,
) -> list[str]:
    confidence = "" if sameness else " with 95% confidence"
    unsure = [trial for trial in trials[:place] if _could_meet(trial, target)]
    likely = [trial for trial in unsure if target.met_by(trial.mean, trial.mean)] or unsure[-1:]
    words = [f"More seeds might show that {likely[0].value} is enough."] if likely else []
    words += [sameness] if sameness else []
    if place is None:
        tried = f"{path} from {trials[0].value} to {trials[-1].value}"
        flawed = [t for t in trials if t.flaw and target.met_by(t.mean, t.mean)][-1:]
        words += [f"At {trial.value}, {trial.flaw}." for trial in flawed]
        return [f"No value of {tried} meets {goal}{confidence}.", *words]
    found = trials[place]
    if not place:
        words.append("That is the low end of the range, so a smaller value may meet it too.")
    if failing := [trial.value for trial in trials[place:] if not trial.meets]:
        words.append(f"A larger value is not always better: {failing[0]} does not meet it.")
    if found.turned_away:
        words.append("Some jobs are rejected at every value, and times leave those out.")
    if not found.margin and not sameness:
        words.append(
            f"All {seeds} seeds gave the same there, which leaves room for "
            f"{1 - 0.05 ** (1 / seeds):.1%} of runs to differ."
        )
    return [f"{path}={found.value} is the smallest that meets {goal}{confidence}.", *words]

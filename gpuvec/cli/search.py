"""`gpuvec size` and `gpuvec tune`, which search for the values that a scenario should have."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuvec.cli.options import UNFINISHED, JsonLine, Seed, by_path, read_share, takes_scenario
from gpuvec.cli.terminal import numeric, print_json, print_table, progress, show_mean, show_seeds
from gpuvec.inputs.document import typed_value
from gpuvec.inputs.errors import InputError, warn
from gpuvec.results.intervals import TOLERANCE, Estimate
from gpuvec.runtime.devices import start_backend
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.report.words import Scale, share
from gpuvec.studies.sizing import target
from gpuvec.studies.sizing.find import Sized, find_size
from gpuvec.studies.sizing.search import Trial
from gpuvec.studies.tuning.plan import FRESH_SEEDS, SEEDS, STEPS, Tuned, TuningPlan, plan_tuning
from gpuvec.studies.tuning.problem import Problem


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
        int | None, typer.Option(help=f"How many seeds for each value. By default {target.SEEDS}.")
    ] = None,
    seed: Seed = None,
    miss: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE",
            help="The share of runs that may miss the target, as in 5%. By default only their "
            "mean must meet it.",
        ),
    ] = None,
    as_json: JsonLine = False,
) -> None:
    """Find the smallest value of a parameter that meets a target with 95% confidence."""
    if len(vary) > 1 or len(until) > 1:
        raise InputError("size takes one --vary and one --until; for more, make a sweep")
    [(path, text)] = by_path("--vary", vary, "PATH=LOW..HIGH, as in hosts.0.count=1..64").items()
    allowed, began = None if miss is None else read_share("--miss", miss), time.perf_counter()
    with progress("Searching") as show:
        sized = find_size(scenario, path, text, until[0], seeds, seed, allowed, show, start_backend)
    span = show_seeds(sized.seeds[0], sized.seeds[-1])
    title = f"{scenario.name}: {span} on {sized.device}, in {time.perf_counter() - began:.1f} s"
    if as_json:
        print(title, *sized.verdict, sep="\n", file=sys.stderr)
        print_json(_as_json(sized, allowed))
    else:
        print(title, end="\n\n")
        _print_trials(sized)
        print(*sized.verdict, sep="\n")
    warn(*sized.caveats)


def _as_json(sized: Sized, miss: float | None) -> dict[str, Any]:
    def entry(trial: Trial) -> dict[str, Any]:
        return {
            "value": trial.value,
            sized.metric: trial.mean,
            "interval": trial.interval,
            "missed": trial.missed,
            "missed_bound": trial.missed_bound,
            "meets": trial.meets,
            "flaw": trial.flaw,
        }

    tried = list(map(entry, sized.trials))
    place = next((place for place, trial in enumerate(tried) if trial["meets"]), None)
    there = {} if place is None else tried[place]
    of_the_answer = "value", sized.metric, "interval", "missed", "missed_bound"
    return {
        "path": sized.path,
        **{key: there.get(key) for key in of_the_answer},
        "metric": sized.metric,
        "seeds": len(sized.seeds),
        "miss": miss,
        "below": tried[place - 1] if place else None,
        "above": tried[place + 1] if place is not None and tried[place + 1 :] else None,
        "tried": tried,
        "log": entry(sized.log) if sized.log else None,
        "log_needs": entry(sized.log_needs) if sized.log_needs else None,
    }


def _print_trials(sized: Sized) -> None:
    scale = Scale.of(sized.metric, sized.limit)

    def row(trial: Trial, note: str = "") -> list[str]:
        if trial.meets:
            answer = "yes" + note
        elif trial.flaw:
            answer = f"no: {trial.flaw.partition(';')[0]}"
        else:
            answer = "not with confidence" if trial.could_meet else "no"
        missed = "" if trial.missed_bound is None else share(trial.missed)
        return [
            str(trial.value),
            show_mean(scale, Estimate(trial.mean, trial.margin)),
            missed,
            answer,
        ]

    rows = [row(own, "  <- the smallest" * (own.value == sized.value)) for own in sized.trials]
    if logged := {own.value: own for own in (sized.log, sized.log_needs) if own}:
        rows += [[""] * 4, ["the log as it was", "", "", ""], *map(row, logged.values())]
    numbers = numeric(sized.path, scale.heading(sized.metric), "seeds that miss")
    print_table([*numbers, "meets the target"], rows)


@takes_scenario
def tune(
    scenario: Scenario,
    param: Annotated[
        list[str],
        typer.Option(
            metavar="PATH=LOW..HIGH", help="A number or list to tune. May end in :log or :linear."
        ),
    ],
    minimize: Annotated[
        str | None, typer.Option(metavar="METRIC", help="A column of `run --json`.")
    ] = None,
    maximize: Annotated[str | None, typer.Option(metavar="METRIC", help="Or this.")] = None,
    gradient: Annotated[
        str,
        typer.Option(
            metavar="paired|smooth", help="From the exact engine, or a fabric's fluid model."
        ),
    ] = "paired",
    tail: Annotated[
        str | None,
        typer.Option(metavar="SHARE", help="Tune the mean of the worst seeds, as in 10%."),
    ] = None,
    steps: Annotated[int, typer.Option(help="How many gradient steps.")] = STEPS,
    seeds: Annotated[
        int | None,
        typer.Option(
            help="For each step. By default {paired} if paired, {smooth} if smooth.".format(**SEEDS)
        ),
    ] = None,
    fresh_seeds: Annotated[int, typer.Option(help="How many judge the result.")] = FRESH_SEEDS,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Write the tuned scenario.")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Plot the loss. By default, beside --out."),
    ] = None,
    as_json: JsonLine = False,
) -> None:
    """Tune parameters by gradient descent, and judge the result on fresh seeds."""
    ranges = by_path("--param", param, "PATH=LOW..HIGH, as in routing.hysteresis=0..0.9")
    plan = plan_tuning(
        scenario,
        ranges,
        minimize,
        maximize=maximize,
        gradient=gradient,
        steps=steps,
        seeds=seeds,
        fresh_seeds=fresh_seeds,
        tail=None if tail is None else read_share("--tail", tail),
        out=out,
        plot=plot,
    )
    problem, device, began = plan.problem, start_backend(), time.perf_counter()
    from gpuvec.studies.tuning.descent import run_tuning

    with progress("Tuning") as show:
        tuned = run_tuning(plan, show)
    title = (
        f"{problem.scenario.name}, {problem.scenario.label}: {steps} "
        f"{problem.gradient} steps on {device}, in {time.perf_counter() - began:.1f} s"
    )
    if as_json:
        print(title, *_verdict(plan, tuned), sep="\n", file=sys.stderr)
        fields = {name: value for name, value in vars(tuned).items() if name != "scenario"}
        print_json(fields | {"seeds": len(tuned.seeds), "first_seed": tuned.seeds[0]})
    else:
        print(title, end="\n\n")
        print_table(["", *numeric("before", "after")], _lines(problem, tuned))
        print(*_verdict(plan, tuned), sep="\n")
    warn(*tuned.caveats)
    if tuned.unfinished:
        runs = f"{tuned.unfinished} of the {2 * len(tuned.seeds)} runs that judge it"
        warn(f"{runs} {problem.scenario.cut_short}")
        raise typer.Exit(UNFINISHED)


def _lines(problem: Problem, tuned: Tuned) -> Iterator[list[str]]:
    """The values of each path before and after, and below them those of the metric."""
    for setting in problem.space.settings:
        before = None if setting.value is None else setting.write(setting.value)
        yield [setting.path, typed_value(before), typed_value(tuned.params[setting.path])]
    yield ["", "", ""]
    ends = (tuned.before, tuned.before_interval[1]), (tuned.after, tuned.after_interval[1])
    scale = Scale.of(tuned.metric, max((mean for mean, _ in ends if mean >= 0), default=0))
    label = problem.about.label + f", worst {problem.tail:.0%}" * (problem.tail < 1)
    means, missing = (Estimate(m, top - m) for m, top in ends), problem.simulator.COLUMNS.no_mean
    yield [scale.heading(label), *(show_mean(scale, mean, missing) for mean in means)]


def _change(tuned: Tuned) -> str:
    """The interval is a difference's. As a share of an uncertain start, it could pass -100%."""
    scale = Scale.of(tuned.metric, max(tuned.before, tuned.after))
    like = max(map(abs, tuned.change_interval))
    low, high = (scale.number(end, like, "+") for end in tuned.change_interval)
    share = f" ({tuned.after / tuned.before - 1:+z.1%})" if tuned.before > 0 else ""
    change = scale.amount(scale.number(tuned.after - tuned.before, like, "+"))
    if tuned.observations == 1:
        return f"The change is {change}{share}, in one observation."
    return f"The change is {change}{share}: {low} to {scale.amount(high)}, with 95% confidence."


def _verdict(plan: TuningPlan, tuned: Tuned) -> list[str]:
    verdict = "Better than the start" if tuned.better else "No better than the start"
    worst = max(plan.problem.worse * end for end in tuned.change_interval)
    if worst < 0 and not tuned.better:
        verdict = "Not recommended for what the warnings say, though the metric improves"
    elif worst >= 0 and tuned.better:
        verdict = "Recommended, since the warnings rule out the start and not these values"
    elif tuned.better and abs(tuned.after - tuned.before) <= TOLERANCE * abs(tuned.before):
        verdict += ", but by too little to matter"
    words = [f"{verdict}, on the fresh seeds {tuned.seeds[0]} to {tuned.seeds[-1]}."]
    if tuned.change_interval[0] <= tuned.change_interval[1]:
        words.append(_change(tuned))
    if written := " and ".join(str(path) for path in (plan.out, plan.plot) if path):
        words.append(f"Wrote {written}" + ("." if tuned.better else ", but keep your own values."))
    elif tuned.better:
        words.append("Add --out FILE.json for the tuned scenario, and a plot of the loss.")
    return words

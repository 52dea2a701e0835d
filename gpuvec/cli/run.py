"""`gpuvec run` and `gpuvec replay`."""

import json
import re
import sys
import time
import warnings
from pathlib import Path
from typing import Annotated

import typer

import gpuvec
from gpuvec.cli.options import (
    FAILED,
    UNFINISHED,
    Config,
    Router,
    ScenarioName,
    Seed,
    Settings,
    overrides,
)
from gpuvec.cli.outputs import check_traces, outputs, traces
from gpuvec.cli.terminal import console, or_null, progress
from gpuvec.core.backend import start_backend
from gpuvec.core.errors import InputError, quote
from gpuvec.jobs import joined, plan_job

_DIGEST = re.compile("[0-9a-fA-F]{16}")


def run(
    scenario: ScenarioName,
    seed: Seed = None,
    seeds: Annotated[
        int | None, typer.Option(help="How many seeds to run. By default 1, or an .ini's repeat.")
    ] = None,
    router: Router = None,
    settings: Settings = None,
    config: Config = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON line for each variant and seed.")
    ] = False,
    detail: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write a row for each flow or job.")
    ] = None,
    metrics: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For a pool: write each module's metrics as CSV."),
    ] = None,
    omnet: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For a pool: write OMNeT++'s .sca and .vec files."),
    ] = None,
    trace: Annotated[
        Path | None,
        typer.Option(metavar="FILE.json", help="Write a trace of the first seed over time."),
    ] = None,
    perfetto: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.json", help="Write that trace in Chrome's format, for Perfetto."
        ),
    ] = None,
) -> None:
    """Run a scenario, and print means with their 95% intervals."""
    loaded = gpuvec.load(scenario, overrides(settings), config=config)
    job = plan_job(loaded, seeds, seed, router, detail=bool(detail), tables=bool(metrics or omnet))
    simulator, seeds = job.simulator, len(job.seeds)
    check_traces(job, (trace, perfetto), (metrics, omnet))
    with outputs(job, detail, metrics, omnet) as save, traces(job, trace, perfetto) as save_traces:
        device, began = start_backend(), time.perf_counter()
        with progress("Simulating") as show:
            results = job.run(show)
        save(results)
        save_traces()
    rows, _, _, left = joined([own._replace(detail=None, tables={}) for own in results])
    variants = [
        (simulator.label(v), own.rows) for v, own in zip(job.variants, results, strict=True)
    ]

    span = f"seeds {job.seeds[0]} to {job.seeds[-1]}" if seeds > 1 else f"seed {job.seeds[0]}"
    title = f"{loaded.name}: {span} on {device}, in {time.perf_counter() - began:.1f} s"
    print(title, file=sys.stderr if as_json else sys.stdout)
    if as_json:
        for values in rows.itertuples(index=False, name=None):
            print(json.dumps(dict(zip(rows.columns, map(or_null, values), strict=True))))
    else:
        from gpuvec.cli.summary import summary_tables

        for table in summary_tables(simulator, variants):
            print()
            console().print(table)
        print()
        if sameness := simulator.sameness(loaded):
            print(sameness)
        elif seeds == 1:
            print("One seed is one random draw. Add --seeds 64 for means and 95% intervals.")
        else:
            paired = " Changes are paired by seed; ~ marks one that could be 0."
            print("Means ± 95% intervals." + paired * (len(job.variants) > 1))
    for variant, (label, own) in zip(job.variants, variants, strict=True):
        if caveat := simulator.caveat(own, variant):
            warnings.warn(f"{label}: " * (len(variants) > 1) + caveat, stacklevel=1)
    if unfinished := int((rows["status"] != "ok").sum()):
        problem = f"{unfinished} of {len(rows)} runs {simulator.cut_short(loaded)}"
        warnings.warn(f"{problem}. {left or 'See which with --detail'}", stacklevel=1)
        raise typer.Exit(UNFINISHED)


def replay(
    scenario: ScenarioName,
    seed: Annotated[int | None, typer.Option(help="By default, the scenario's.")] = None,
    router: Router = None,
    settings: Settings = None,
    config: Config = None,
    events: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write the log of events.")
    ] = None,
    digest: Annotated[
        str | None,
        typer.Option(metavar="HEX", help="Fail unless it is the run whose row has this digest."),
    ] = None,
) -> None:
    """Run one seed on the engine and event by event, and check that they agree."""
    job = plan_job(gpuvec.load(scenario, overrides(settings), config=config), 1, seed, router)
    if events is not None and len(job.variants) > 1:
        raise InputError("--events logs one run; name just one router, or one value of each list")
    if digest is not None and not _DIGEST.fullmatch(digest):
        raise InputError(f"--digest {quote(digest)}: copy the 16 hexadecimal digits of a row")
    if digest is not None and len(job.variants) > 1:
        raise InputError("--digest is of one run; name just one router, or one value of each list")
    device, verdicts = start_backend(), []
    for variant in job.variants:
        verdicts.append(verdict := gpuvec.replay(variant, seed, events=events))
        row = verdict.row
        print(f"{variant.name}: seed {row['seed']}, {job.simulator.label(variant)}, on {device}")
        if verdict.equal:
            log = f"{row['events']:,} events, digest {row['digest']}"
            print(f"The engine and the replay are equal: {log}")
        else:
            print(f"The engine and the replay differ, first at {verdict.difference}")
    if not all(verdict.equal for verdict in verdicts):
        raise typer.Exit(FAILED)
    if digest is not None and verdicts[0].row["digest"] != digest.lower():
        print(
            f"error: this is not the run with the digest {digest}; give the scenario and the --set "
            "options that that run had",
            file=sys.stderr,
        )
        raise typer.Exit(FAILED)
    if any(verdict.row["status"] != "ok" for verdict in verdicts):
        warnings.warn(f"the run {job.simulator.cut_short(job.variants[0])}", stacklevel=1)
        raise typer.Exit(UNFINISHED)

"""`gpuvec run` and `gpuvec replay`."""

import json
import re
import sys
import time
from pathlib import Path
from typing import Annotated, Any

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
from gpuvec.inputs.errors import InputError, quote
from gpuvec.results.remarks import Kind, among_variants, as_rows, remarks_on, warn
from gpuvec.runtime.backend import start_backend
from gpuvec.studies.jobs import Job, plan_job, replay_seed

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
    links: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv", help="For a fabric: write a row for each link."),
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
    job = plan_job(
        loaded,
        seeds,
        seed,
        router,
        detail=bool(detail),
        tables=bool(metrics or omnet),
        links=bool(links),
    )
    simulator, seeds = job.simulator, len(job.seeds)
    check_traces(job, (trace, perfetto), (metrics, omnet, links))
    with (
        outputs(job, detail, links, metrics, omnet) as save,
        traces(job, trace, perfetto) as save_traces,
    ):
        warn(job.remarks.before())
        device, began = start_backend(), time.perf_counter()
        with progress("Simulating") as show:
            results = job.run(show)
        save(results)
        save_traces()
    variants = [
        (simulator.label(v), own.rows) for v, own in zip(job.variants, results, strict=True)
    ]

    span = f"seeds {job.seeds[0]} to {job.seeds[-1]}" if seeds > 1 else f"seed {job.seeds[0]}"
    title = f"{loaded.name}: {span} on {device}, in {time.perf_counter() - began:.1f} s"
    print(title, file=sys.stderr if as_json else sys.stdout)
    if as_json:
        _print_rows(job, [own.rows for own in results])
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
    left = next((own.unfinished for own in results if own.unfinished), "See which with --detail")
    _conclude(job, [own.rows for own in results], left)


def _print_rows(job: Job, tables: list[Any]) -> None:
    """A row carries its variant's remarks, so that they reach a report of it."""
    pairs = zip(job.variants, tables, strict=True)
    remarks = among_variants([remarks_on(job.simulator, *pair) for pair in pairs])
    columns = list(dict.fromkeys(column for rows in tables for column in rows))
    for rows, own in zip(tables, remarks, strict=True):
        said = [{"kind": r.kind, "text": r.text} for r in own if r.kind is not Kind.CUT_SHORT]
        for values in rows.reindex(columns=columns).itertuples(index=False, name=None):
            row = dict(zip(columns, map(or_null, values), strict=True))
            print(json.dumps(row | {"remarks": said} if said else row))


def _conclude(job: Job, tables: list[Any], left: str | None = None) -> None:
    """`left` says what the runs that were cut short left undone."""
    warn(job.remarks.after(tables))
    if cut_short := job.remarks.cut_short_in(tables):
        warn([*cut_short[:-1], ". ".join(filter(None, [cut_short[-1], left]))])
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
    warn(job.remarks.before())
    device, verdicts = start_backend(), []
    for variant in job.variants:
        verdicts.append(verdict := replay_seed(variant, int(job.seeds[0]), events))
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
    _conclude(job, [as_rows(verdict.row) for verdict in verdicts])

"""`gpuvec run` and `gpuvec replay`."""

import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from gpuvec.cli.options import FAILED, UNFINISHED, Failure, Seed, takes_scenario
from gpuvec.cli.terminal import numeric, print_json, print_table, progress, show_mean, show_seeds
from gpuvec.inputs.errors import InputError, quote, warn
from gpuvec.inputs.files import check_folder, check_output, save_table, write_csv
from gpuvec.results.columns import Columns
from gpuvec.results.intervals import TOLERANCE, Estimate, estimate, one_run, paired_change
from gpuvec.results.recording import Json
from gpuvec.results.remarks import Concern, among_variants, as_rows
from gpuvec.runtime.deferred import pd
from gpuvec.runtime.devices import start_backend
from gpuvec.runtime.simulator import Results, Scenario
from gpuvec.studies.commands import Origin
from gpuvec.studies.report.words import Scale, percent
from gpuvec.studies.runs import RunPlan, joined, plan_runs, replay_seed, table_names
from gpuvec.studies.trace import record_trace, trace_files
from gpuvec.studies.variants import one_of_each

_DIGEST = re.compile("[0-9a-fA-F]{16}")
_PART = re.compile("(compute|waiting|host|facility)_joules$")
_LONGEST_HEADING = 24
_ABREAST = 2  # variants beside the first, in one table


@takes_scenario
def run(
    scenario: Scenario,
    seed: Seed = None,
    seeds: Annotated[
        int | None, typer.Option(help="How many seeds to run. By default 1, or an .ini's repeat.")
    ] = None,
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
        typer.Option(
            metavar="DIR", help="Write a pool's metrics by module, or a fabric's by link."
        ),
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
    if omnet and scenario.kind != "pool":
        raise InputError(f"{scenario.name}: only a pool has OMNeT++ results; ask for its --detail")
    plan = plan_runs(
        scenario, seeds, seed, detail=bool(detail), tables=bool(metrics or omnet), links=bool(links)
    )
    if (trace or perfetto) and len(plan.variants) > 1:
        raise InputError(f"a trace is of one run; name just {one_of_each(scenario)}")
    with (
        trace_files(scenario, trace, perfetto, (metrics, omnet, links)) as save_trace,
        _outputs(plan, detail, links, metrics, omnet) as save,
    ):
        warn(*plan.remarks.before())
        device, began = start_backend(), time.perf_counter()
        with progress("Simulating") as show:
            results = plan.run(show)
        save(results)
        if trace or perfetto:
            save_trace(_recorded(plan))
    tables = [own.rows for own in results]
    span = show_seeds(plan.seeds[0], plan.seeds[-1])
    title = f"{scenario.name}: {span} on {device}, in {time.perf_counter() - began:.1f} s"
    print(title, file=sys.stderr if as_json else sys.stdout)
    if as_json:
        _print_rows(plan, tables)
    else:
        _print_summary(plan, tables, scenario.sameness)
    left = next((own.unfinished for own in results if own.unfinished), "See which with --detail")
    _conclude(plan, tables, left)


@contextmanager
def _outputs(
    plan: RunPlan, detail: Path | None, links: Path | None, metrics: Path | None, omnet: Path | None
) -> Iterator[Callable[[Sequence[Results]], None]]:
    """Refuse a bad path before the run, and give the function that saves the other tables."""
    inputs = plan.variants[0].document.inputs
    for folder in filter(None, (metrics, omnet)):
        check_folder(folder)

    names = table_names(plan.variants[0])
    tables = {name: metrics / f"{name}.csv" for name in names} if metrics else {}
    for path in tables.values():
        check_output(path, inputs)
        if any(own and path.resolve() == own.resolve() for own in (detail, links)):
            raise InputError(f"{path}: --metrics writes this file too; choose another path")

    if detail and links and detail.resolve() == links.resolve():
        raise InputError(f"{links}: --detail writes this file too; choose another path")

    def save(results: Sequence[Results]) -> None:
        everything = joined(results)
        for name, path in tables.items():
            with write_csv(path) as file:
                save_table(everything.tables[name], file)
        if omnet:
            from gpuvec.pool.formats.omnet import write_results

            variants: Sequence[Any] = plan.variants
            for point, (variant, own) in enumerate(zip(variants, results, strict=True)):
                write_results(omnet, variant, point if len(results) > 1 else None, own)
        if detail_file:
            save_table(everything.detail, detail_file)
        if links_file:
            save_table(everything.tables["links"], links_file)

    with ExitStack() as stack:
        detail_file, links_file = (
            stack.enter_context(write_csv(path, inputs)) if path else None
            for path in (detail, links)
        )
        yield save


def _recorded(plan: RunPlan) -> Json:
    """The trace of the first seed, with a word on what it leaves out."""
    seed = int(plan.seeds[0])
    with progress("Tracing") as show:
        trace = record_trace(plan.variants[0], seed, lambda share, _: show(share, 1))
    if len(plan.seeds) > 1:
        print(f"The trace is of seed {seed}, the first.", file=sys.stderr)
    for name, rows in trace["thinned"].items():
        kept = f"{rows['kept']:,} of {rows['of']:,} {name.replace('_', ' ')}"
        print(f"The trace was thinned to {kept}.", file=sys.stderr)
    return trace


def _print_rows(plan: RunPlan, tables: list[Any]) -> None:
    """A row carries its variant's origin and remarks, so that they reach a report of it."""
    pairs = zip(plan.remarks.foreseen, plan.remarks.reviewed(tables), strict=True)
    remarks = among_variants([before + after for before, after in pairs])
    columns = list(dict.fromkeys(column for rows in tables for column in rows))
    for variant, rows, own in zip(plan.variants, tables, remarks, strict=True):
        said = [{"kind": r.kind, "text": r.text} for r in own if r.kind is not Concern.FORECAST]
        origin = Origin.of(variant).model_dump(exclude_defaults=True)
        for values in rows.reindex(columns=columns).itertuples(index=False, name=None):
            row = dict(zip(columns, values, strict=True)) | {"origin": origin}
            print_json(row | {"remarks": said} if said else row)


def _print_summary(plan: RunPlan, tables: list[Any], sameness: str | None) -> None:
    """Print each variant's means, and each later variant's paired change from the first."""
    labels = [variant.label for variant in plan.variants]
    print()
    if max(map(len, labels)) > _LONGEST_HEADING:
        print(*(f"point {number}: {label}" for number, label in enumerate(labels)), "", sep="\n")
        labels = [f"point {number}" for number in range(len(labels))]
    for at in range(1, max(len(labels), 2), _ABREAST):
        names, others = labels[at : at + _ABREAST], tables[at : at + _ABREAST]
        changes = ["change" if len(names) == 1 else f"{name} change" for name in names]
        lines = _summary_lines(plan.simulator.COLUMNS, tables[0], others)
        print_table(["", *numeric(labels[0], *names, *changes)], lines)
    if sameness:
        print(sameness)
    elif all(one_run(rows["digest"]) for rows in tables):
        print("Every seed gave the same run, so they are one observation, with no interval.")
    elif len(plan.seeds) == 1:
        print("One seed is one random draw. Add --seeds 64 for means and 95% intervals.")
    else:
        paired = " Changes are paired by seed; ~ marks one that could be 0."
        print("Means ± 95% intervals." + paired * (len(labels) > 1))
    if len(labels) > 1 and len(plan.seeds) > 1:
        _print_choice(plan, tables)


def _print_choice(plan: RunPlan, tables: list[Any]) -> None:
    """Name the best in the chief metric, as a report would."""
    from gpuvec.studies.report.findings import examine
    from gpuvec.studies.report.runs import just_run
    from gpuvec.studies.report.verdict import choice

    [contest] = examine(just_run(plan.variants, tables), (), (), TOLERANCE, others=False).contests
    if sentences := list(choice(contest)):
        print("", *sentences, sep="\n")


def _summary_lines(columns: Columns, baseline: Any, others: list[Any]) -> Iterator[list[str]]:
    rows = pd.concat(variants := [baseline, *others])
    undone = [
        (own.status != "ok").any() or np.any(own.get("jobs_submitted", 0)) for own in variants
    ]
    missing = [columns.no_mean if left else "-" for left in undone]
    for place, (column, metric) in enumerate(columns.headline(rows).items()):
        # The first line stays, to say that work was left undone.
        if rows[column].isna().all() and (place or not any(undone)):
            continue
        if metric.incidental and (rows[column] == 0).all():
            continue
        means = [estimate(variant[column]) for variant in variants]
        # A figure from the log stands beside the simulated one, so the two share a unit.
        # So do the parts of an energy and their sum.
        own, whole = column.removeprefix("recorded_"), _PART.sub("energy_joules", column)
        alike = rows.columns.intersection([own, f"recorded_{own}", whole])
        both = [variant[name].mean() for variant in variants for name in alike]
        scale = Scale.of(column, max((mean for mean in both if mean >= 0), default=0))
        yield [
            scale.heading(metric.label),
            *(show_mean(scale, *pair) for pair in zip(means, missing, strict=True)),
            *(_show_change(paired_change(baseline[column], other[column])) for other in others),
        ]


def _show_change(change: Estimate) -> str:
    could_be_nothing = change.margin > 1e-9 and change.could_be_zero
    return "-" if np.isnan(change.mean) else percent(change) + " ~" * could_be_nothing


def _conclude(plan: RunPlan, tables: list[Any], left: str | None = None) -> None:
    """Warn of what the rows show. `left` says what the runs that were cut short left undone."""
    warn(*plan.remarks.after(tables))
    if cut_short := plan.remarks.cut_short_in(tables):
        warn(*cut_short[:-1], ". ".join(filter(None, [cut_short[-1], left])))
        raise typer.Exit(UNFINISHED)


@takes_scenario
def replay(
    scenario: Scenario,
    seed: Annotated[int | None, typer.Option(help="By default, the scenario's.")] = None,
    events: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write the log of events.")
    ] = None,
    digest: Annotated[
        str | None,
        typer.Option(metavar="HEX", help="Fail unless it is the run whose row has this digest."),
    ] = None,
) -> None:
    """Run one seed on the engine and event by event, and check that they agree."""
    plan = plan_runs(scenario, 1, seed)
    if digest is not None and not _DIGEST.fullmatch(digest):
        raise InputError(f"--digest {quote(digest)}: copy the 16 hexadecimal digits of a row")
    if events and not digest and len(plan.variants) > 1:
        raise InputError(f"--events is of one run; name just {one_of_each(scenario)}")
    device, verdicts = start_backend(), []
    if digest and len(plan.variants) > 1:  # nothing else names one point of an omnetpp.ini
        digests = [own.rows["digest"].item() for own in plan.run()]
        at = digests.index(digest.lower()) if digest.lower() in digests else 0
        plan = replace(plan, variants=[plan.variants[at]])
    warn(*plan.remarks.before())
    for variant in plan.variants:
        verdicts.append(verdict := replay_seed(variant, int(plan.seeds[0]), events))
        row = verdict.row
        print(f"{variant.name}: seed {row['seed']}, {variant.label}, on {device}")
        if verdict.equal:
            log = f"{row['events']:,} events, digest {row['digest']}"
            print(f"The engine and the replay are equal: {log}")
        else:
            print(f"The engine and the replay differ, first at {verdict.difference}")
    if not all(verdict.equal for verdict in verdicts):
        raise typer.Exit(FAILED)
    if digest is not None and verdicts[0].row["digest"] != digest.lower():
        raise Failure(
            f"this is not the run with the digest {digest}; give the scenario and the --set "
            "options that that run had"
        )
    _conclude(plan, [as_rows(verdict.row) for verdict in verdicts])

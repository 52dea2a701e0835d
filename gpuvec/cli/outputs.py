"""The files that `run` writes besides its rows."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from gpuvec.cli.terminal import progress
from gpuvec.inputs.document import bundled
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import (
    check_folder,
    check_output,
    check_output_file,
    save_table,
    write_csv,
    write_whole,
)
from gpuvec.results.recording import compact
from gpuvec.runtime.simulator import Results
from gpuvec.studies.runs import RunPlan, joined, table_names
from gpuvec.studies.trace import record_trace, write_perfetto


@contextmanager
def outputs(
    plan: RunPlan, detail: Path | None, links: Path | None, metrics: Path | None, omnet: Path | None
) -> Iterator[Callable[[Sequence[Results]], None]]:
    """Refuses a bad path before the run. Gives the function that saves each variant's results."""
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

            variants: list[Any] = plan.variants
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


def check_traces(
    plan: RunPlan, traces: Sequence[Path | None], folders: Sequence[Path | None]
) -> None:
    """Refuse a trace that would replace an input, or another output."""
    taken = {os.path.realpath(folder) for folder in folders if folder}
    for path in filter(None, traces):
        # A bundled scenario is an input under its name only, and not under its path.
        check_output_file(path, ".json", [*plan.variants[0].document.inputs, *bundled().values()])
        if os.path.realpath(path) in taken:
            raise InputError(f"{path}: another option writes there too; choose another path")
        taken.add(os.path.realpath(path))


@contextmanager
def traces(
    plan: RunPlan, trace: Path | None, perfetto: Path | None
) -> Iterator[Callable[[], None]]:
    """Refuses a bad path before the run. Gives the function that records the first seed."""
    with ExitStack() as stack:
        own, chrome = (
            path and stack.enter_context(write_whole(path)) for path in (trace, perfetto)
        )

        def save() -> None:
            if not (own or chrome):
                return
            seed = int(plan.seeds[0])
            with progress("Tracing") as show:
                recorded = record_trace(plan.variants[0], seed, lambda x, _: show(x, 1))
            if own:
                print(compact(recorded), file=own)
            if chrome:
                write_perfetto(recorded, chrome)
            if len(plan.seeds) > 1:
                print(f"The trace is of seed {seed}, the first.", file=sys.stderr)
            for name, rows in recorded["thinned"].items():
                kept = f"{rows['kept']:,} of {rows['of']:,} {name.replace('_', ' ')}"
                print(f"The trace was thinned to {kept}.", file=sys.stderr)

        yield save

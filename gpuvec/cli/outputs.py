"""The files that `run` writes besides its rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from gpuvec.core.errors import InputError
from gpuvec.core.files import check_folder, check_output, save_table, write_csv
from gpuvec.core.simulator import Results
from gpuvec.jobs import Job, joined


@contextmanager
def outputs(
    job: Job, detail: Path | None, metrics: Path | None, omnet: Path | None
) -> Iterator[Callable[[Sequence[Results]], None]]:
    """Refuses a bad path before the run. Gives the function that saves each variant's results."""
    inputs = job.variants[0].document.inputs
    for folder in filter(None, (metrics, omnet)):
        check_folder(folder)

    tables = {name: metrics / f"{name}.csv" for name in job.simulator.TABLES} if metrics else {}
    for path in tables.values():
        check_output(path, inputs)
        if detail and path.resolve() == detail.resolve():
            raise InputError(f"{detail}: --metrics writes this file too; choose another path")

    def save(results: Sequence[Results]) -> None:
        everything = joined(results)
        for name, path in tables.items():
            with write_csv(path) as file:
                save_table(everything.tables[name], file)
        if omnet:
            from gpuvec.pool.omnet import write_results

            variants: list[Any] = job.variants
            for point, (variant, own) in enumerate(zip(variants, results, strict=True)):
                write_results(omnet, variant, point if len(results) > 1 else None, own)
        if detail_file is not None:
            save_table(everything.detail, detail_file)

    with nullcontext() if detail is None else write_csv(detail, inputs) as detail_file:
        yield save

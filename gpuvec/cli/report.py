"""`gpuvec report`."""

from pathlib import Path
from typing import Annotated

import typer

from gpuvec.cli.options import UNFINISHED
from gpuvec.results.remarks import warn
from gpuvec.studies.report.make import make_report


def report(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="DIR|FILE.jsonl", help="A sweep's folder, or the output of `run --json`."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="By default DIR/_report, or FILE-report beside a file."),
    ] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            "--metric",
            metavar="COLUMN",
            help="A column to draw and compare; repeat it for more. By default completion_us "
            "or jct_mean_s.",
        ),
    ] = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(
            metavar="VALUE|KEY=VALUE",
            help="The variant to compare the others with, as in adaptive or "
            "topology.buffer=1MiB. By default the first.",
        ),
    ] = None,
) -> None:
    """Compare variants with intervals and figures, in Markdown, HTML and CSV."""
    made = make_report(source, out, metrics or [], baseline or [])
    print(made.text, "", *(f"Wrote {path}" for path in made.paths), sep="\n")
    warn(made.problems)
    if not made.whole:
        raise typer.Exit(UNFINISHED)

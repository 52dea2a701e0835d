"""`gpuvec report`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from gpuvec.cli.options import UNFINISHED
from gpuvec.studies.report.lines import read_lines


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
    # Each import waits until it is needed, so that bad input need not wait for it.
    from gpuvec.studies.report.folder import choose_folder, save_report

    folder = choose_folder(source, out)
    if source.is_dir():
        from gpuvec.studies.report.from_sweep import from_sweep

        experiment = from_sweep(source)
    else:
        lines = read_lines(source)
        from gpuvec.studies.report.from_file import from_file

        experiment = from_file(lines)

    from gpuvec.studies.report.findings import examine

    findings = examine(experiment, metrics or [], baseline or [])

    from gpuvec.studies.report.outline import extent, outline, worst_run
    from gpuvec.studies.report.summary import summary
    from gpuvec.studies.report.verdict import verdict

    paths = save_report(folder, list(outline(findings)), summary(findings), experiment.inputs)
    print(f"{experiment.name}: {extent(experiment)}")
    for analysis in findings.featured:
        print("", *verdict(experiment, analysis), sep="\n")
    sentence, command, note = worst_run(experiment, findings.featured[0])
    print("", f"{sentence} To replay it:", f"  {command}", *filter(None, [note]), sep="\n")
    print("", *(f"Wrote {path}" for path in paths), sep="\n")
    for problem in findings.problems:
        warnings.warn(problem, stacklevel=1)
    if not findings.whole:
        raise typer.Exit(UNFINISHED)

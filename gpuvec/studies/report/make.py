"""Making a report: where it goes, what goes in it, and writing it there."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path

from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import check_folder, check_output, is_among, save_table, write_whole
from gpuvec.runtime.deferred import pd
from gpuvec.studies.report.json_lines import read_lines
from gpuvec.studies.report.runs import read_sweep
from gpuvec.studies.sweeps.manifest import NAME as MANIFEST

_FIGURE = re.compile(
    r"report-[a-z0-9_]+-(distribution|difference|curve\d|heatmap|recorded|jobs)\.png"
)


@dataclass(frozen=True)
class Report:
    """What a report found, and where it was written."""

    text: str  # its extent, its verdicts and its worst run, as the command prints them
    verdicts: dict[str, list[str]] = field(repr=False)  # the sentences on each chosen metric
    replay: str = field(repr=False)  # the command that replays the worst run
    summary: pd.DataFrame = field(repr=False)  # as in summary.csv
    paths: list[Path]  # of report.html, report.md and summary.csv
    problems: list[str]  # what must be read before any figure
    whole: bool  # whether every run is there, and finished


def make_report(
    source: Path,
    out: Path | None = None,
    metrics: Sequence[str] = (),
    baseline: Sequence[str] = (),
    start_devices: Callable[[], object] = lambda: None,
) -> Report:
    """Report on a sweep's folder, or on the saved output of `gpuvec run --json`."""
    folder = _choose_folder(source, out)
    runs = read_sweep(source) if source.is_dir() else read_lines(source)
    # Each import waits until it is needed, so that bad input need not wait for it.
    from gpuvec.studies.report.findings import examine, verdict

    findings = examine(runs, metrics, baseline)
    from gpuvec.studies.report import outline, render, statistics, waits

    jobs = waits.job_waits(findings.waits, start_devices) if findings.waits else None
    parts = list(outline.outline(findings, jobs))
    markdown = "\n\n".join(map(str, parts)) + "\n"
    pictures = {own.file: own.png for own in parts if isinstance(own, render.Picture)}
    recorded = {own.simulated.column: own.recorded for own in findings.waits}
    summary = statistics.summary(runs, list(findings.analyses.values()), recorded)
    save_table(summary, table := StringIO())
    texts = {
        "report.html": render.html(runs.name, markdown, pictures).encode(),
        "report.md": markdown.encode(),
        "summary.csv": table.getvalue().encode(),
    }
    _save(texts | pictures, folder, runs.inputs)

    verdicts = {own.column: verdict(own) for own in findings.featured}
    worst, replay, note = outline.worst_run(findings.featured[0])
    paragraphs = [
        f"{runs.name}: {outline.extent(runs)}",
        *map("\n".join, verdicts.values()),
        *(["\n".join(waits.agreement(findings.waits))] if findings.waits else []),
        f"{worst} To replay it:\n  {replay}\n{note}".rstrip(),
    ]
    text, paths = "\n\n".join(paragraphs), [folder / name for name in texts]
    return Report(text, verdicts, replay, summary, paths, findings.problems, findings.whole)


def _choose_folder(source: Path, out: Path | None) -> Path:
    if not source.exists():
        raise InputError(
            f"{source}: no such file or folder; name a sweep's folder, or the saved output of "
            "`gpuvec run --json`"
        )
    if out is None:
        if not (source.is_dir() or (source.is_file() and source.absolute().parts[1] != "dev")):
            raise InputError(f"{source}: a pipe has no folder beside it; add --out DIR")
        out = source / "_report" if source.is_dir() else source.with_name(f"{source.stem}-report")
    if out.suffix.lower() in (".md", ".html", ".csv") and not out.is_dir():
        raise InputError(f"--out {out}: a report is several files; name a folder for them")
    check_folder(out)
    real = out.resolve()
    for folder in (real, *real.parents):
        hidden = any(part.startswith(("_", ".")) for part in real.relative_to(folder).parts)
        if not hidden and (folder / MANIFEST).is_file():
            raise InputError(
                f"{out}: Parquet readers would take a report there for rows of the sweep; use "
                f"--out {folder / '_report'}, or a folder outside the sweep"
            )
    return out


def _save(files: Mapping[str, bytes], folder: Path, inputs: Sequence[Path]) -> None:
    """No file is replaced until every one is written. An earlier report's other figures go."""
    with ExitStack() as drafts:
        for name, data in files.items():
            if is_among(path := folder / name, inputs):
                raise InputError(f"{path}: this is an input of the report; choose another --out")
            check_output(path, ())
            file = drafts.enter_context(write_whole(path))
            file.buffer.write(data)
            file.flush()
    for path in folder.iterdir():
        if _FIGURE.fullmatch(path.name) and path.name not in files and not is_among(path, inputs):
            path.unlink()

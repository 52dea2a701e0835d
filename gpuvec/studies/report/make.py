"""Making a report: where it goes, what goes in it, and writing it there."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from io import StringIO
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import check_folder, check_output, is_among, save_table, write_whole
from gpuvec.results.intervals import TOLERANCE
from gpuvec.runtime.deferred import pd
from gpuvec.studies.commands import is_device
from gpuvec.studies.report.json_lines import read_lines
from gpuvec.studies.report.runs import read_sweep
from gpuvec.studies.sweeps.manifest import NAME as MANIFEST

if TYPE_CHECKING:
    from gpuvec.studies.report.decision import Contest

_FIGURE = re.compile(
    r"report-[a-z0-9_]+-(best|distribution|difference|curve\d|heatmap|recorded|jobs)\.png"
)


@dataclass(frozen=True)
class Decision:
    """Which variant to pick by one metric. Variants are named by their labels."""

    outcome: str  # decided, tie, undecided, one observation, or none can be recommended
    best: str | None  # None where none can be recommended
    runner_up: str | None
    difference: float | None  # the best less the runner-up, paired by seed
    interval: tuple[float, float] | None  # of that difference, taken alone
    contenders: list[str]  # the best, and all that are as good or cannot be told from it
    parameters: dict[str, str]  # by key: matters, may matter, or does not matter
    seeds_needed: int | None  # about how many would settle an undecided one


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
    decisions: dict[str, Decision] = field(default_factory=dict, repr=False)  # by chosen metric


def make_report(
    source: Path,
    out: Path | None = None,
    metrics: Sequence[str] = (),
    baseline: Sequence[str] = (),
    start_devices: Callable[[], object] = lambda: None,
    tolerance: float = TOLERANCE,
) -> Report:
    """Report on a sweep's folder, or on the saved output of `gpuvec run --json`."""
    if not 0 <= tolerance < 1:
        raise InputError("the tolerance is out of range; use a share below 100%, like 1% or 0.01")
    folder, asked = _choose_folder(source, out), {name.strip().lower() for name in metrics}
    runs = (read_sweep if source.is_dir() else read_lines)(source, asked)
    # Each import waits until it is needed, so that bad input need not wait for it.
    from gpuvec.studies.report.findings import examine

    findings = examine(runs, metrics, baseline, tolerance)
    from gpuvec.studies.report import outline, render, waits
    from gpuvec.studies.report.summary import summary
    from gpuvec.studies.report.verdict import verdict

    jobs = waits.job_waits(findings.waits, start_devices) if findings.waits else None
    parts = list(outline.outline(findings, jobs))
    markdown = "\n\n".join(map(str, parts)) + "\n"
    pictures = {own.file: own.png for own in parts if isinstance(own, render.Picture)}
    recorded = {own.simulated.column: own.recorded for own in findings.waits}
    rows = summary(runs, list(findings.analyses.values()), findings.contests, recorded)
    save_table(rows, table := StringIO())
    texts = {
        "report.html": render.html(runs.name, markdown, pictures).encode(),
        "report.md": markdown.encode(),
        "summary.csv": table.getvalue().encode(),
    }
    _save(texts | pictures, folder, runs.inputs)

    said = {own.analysis.column: verdict(own) for own in findings.contests}
    worst, replay, note = outline.worst_run(findings.featured[0])
    paragraphs = [
        f"{runs.name}: {outline.extent(runs)}",
        *("\n".join(sentences) for own in said.values() for sentences in own),
        *(["\n".join(waits.agreement(findings.waits))] if findings.waits else []),
        f"{worst} To replay it:\n  {replay}\n{note}".rstrip(),
    ]
    text, paths = "\n\n".join(paragraphs), [folder / name for name in texts]
    verdicts = {column: list(chain(*own)) for column, own in said.items()}
    several = (own for own in findings.contests if len(own.analysis.present) > 1)
    decisions = {own.analysis.column: _decision(own) for own in several}
    return Report(text, verdicts, replay, rows, paths, findings.problems, findings.whole, decisions)


def _decision(contest: Contest) -> Decision:
    names = [own.variant.label for own in contest.contenders]
    second = contest.gaps[0].sample if names and contest.gaps else None
    lead = contest.lead.difference if second and contest.lead else None
    return Decision(
        outcome=contest.outcome.value,
        best=names[0] if names else None,
        runner_up=second.variant.label if second else None,
        difference=lead.mean if lead else None,
        interval=lead.interval if lead else None,
        contenders=names,
        parameters={own.key: own.influence.value for own in contest.effects},
        seeds_needed=contest.seeds_needed,
    )


def _choose_folder(source: Path, out: Path | None) -> Path:
    if not source.exists():
        raise InputError(
            f"{source}: no such file or folder; name a sweep's folder, or the saved output of "
            "`gpuvec run --json`"
        )
    if out is None:
        if not (source.is_dir() or (source.is_file() and not is_device(source))):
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

"""Where a report goes, and writing it there."""

import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING

from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import check_folder, check_output, save_table, write_whole
from gpuvec.studies.report import render
from gpuvec.studies.report.blocks import Block, Picture
from gpuvec.studies.sweeps.manifest import NAME as MANIFEST

if TYPE_CHECKING:
    import pandas as pd

_FIGURE = re.compile(r"report-[a-z0-9_]+-(distribution|difference|curve\d|heatmap)\.png")


def choose_folder(source: Path, out: Path | None) -> Path:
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


def save_report(
    folder: Path, blocks: Sequence[Block], summary: "pd.DataFrame", inputs: Sequence[Path]
) -> list[Path]:
    """The paths of all but the figures. No file is replaced until every one is written."""
    save_table(summary, table := StringIO())
    texts = {
        folder / "report.html": render.html(blocks),
        folder / "report.md": render.markdown(blocks),
        folder / "summary.csv": table.getvalue(),
    }
    files = {path: text.encode() for path, text in texts.items()}
    files |= {folder / own.file: own.png for own in blocks if isinstance(own, Picture)}
    for path in files:
        if _among(path, inputs):
            raise InputError(f"{path}: this is an input of the report; choose another --out")
        check_output(path, ())
    with ExitStack() as drafts:
        for path, data in files.items():
            file = drafts.enter_context(write_whole(path))
            file.buffer.write(data)
            file.flush()
    for path in folder.iterdir():
        if _FIGURE.fullmatch(path.name) and path not in files and not _among(path, inputs):
            path.unlink()
    return list(texts)


def _among(path: Path, inputs: Sequence[Path]) -> bool:
    for source in inputs:
        with suppress(OSError):
            if path.samefile(source):
                return True
    return False

"""What is particular to `sacct`: steps, free text, and rows that are no run of their own."""

import re
from collections.abc import Collection

import numpy as np

from gpuvec.inputs.cells.sheet import Header, Mask, Rows, Sheet, squeeze
from gpuvec.pool.formats.logs.columns import SACCT_COMMAND
from gpuvec.pool.formats.logs.skipped import LISTED_TWICE, NEVER_STARTED, STILL_RUNNING, skipped_as
from gpuvec.pool.model.units import Ints

_FREE_TEXT = re.compile(r"jobname|\w*comment|constraints|submitline|workdir|extra|std(in|out|err)")
_STEP = "job step"
_COMMA_STEP = re.compile(r"\d+,\d+").fullmatch  # as a spreadsheet with decimal commas saves one


def join_free_text(header: Header, rows: Rows, used: Collection[int]) -> Rows:
    """Undo the split at a `|` in a name or comment, if every way to do so gives the same job."""
    width = len(header.names)
    free = [at for at, name in enumerate(header.names) if _FREE_TEXT.fullmatch(squeeze(name))]
    harmless = free and not any(free[0] <= index <= free[-1] for index in used)
    for line, row in rows:
        if len(row) > width and harmless:
            # Nothing from the first text to the last can be told apart.
            row[free[0] : free[-1] + 1 + len(row) - width] = [""] * (free[-1] + 1 - free[0])
        elif len(row) > width:
            remedy = f"a name or comment may hold '|', so leave those out: {SACCT_COMMAND}"
            raise header.misfit(line, row, width, remedy)
        yield line, row


def skip_unfinished(sheet: Sheet, has_timelimit: bool) -> None:
    sheet.skip(
        _STEP, sheet.where("id", lambda cell: "." in cell or ("," in cell and _COMMA_STEP(cell)))
    )
    if has_timelimit and "" in sheet.cells("limit"):
        sheet.skip(_STEP, _rounded_steps(sheet))
    sheet.skip(NEVER_STARTED, sheet.blank("start"))
    sheet.skip(NEVER_STARTED, sheet.where("id", lambda cell: "[" in cell))  # an array's remainder
    if "state" not in sheet:
        sheet.skip(STILL_RUNNING, sheet.blank("end"))


def _rounded_steps(sheet: Sheet) -> Mask:
    """A spreadsheet saves step 12.0 as 12. Unlike the job above it, a step has no time limit."""
    steps = np.zeros(len(sheet.kept), bool)
    ids = np.array(sheet.cells("id"), object)
    unlimited = np.array([not cell for cell in sheet.cells("limit")], bool)
    repeats = (ids[1:] == ids[:-1]) & unlimited[1:] & ~unlimited[:-1]
    steps[np.flatnonzero(sheet.kept)[1:]] = repeats
    return steps


def skip_unallocated(sheet: Sheet, duration: Ints) -> None:
    """Older versions give a job that was cancelled in the queue a start, equal to its end."""
    if duration[sheet.kept].all():
        return
    if "alloctres" in sheet:
        waiting = sheet.blank("alloctres")
    else:
        waiting = sheet.where("state", lambda cell: cell.startswith("cancelled"))
    sheet.skip(NEVER_STARTED, waiting & (duration == 0))


def skip_repeats(sheet: Sheet, submit: Ints, duration: Ints) -> None:
    """Exports of adjoining periods both list a job that ran across the boundary."""
    ids = sheet.cells("id")
    if len(set(ids)) == len(ids):
        return
    rows = np.flatnonzero(sheet.kept)
    jobs = zip(ids, submit[rows].tolist(), duration[rows].tolist(), strict=True)
    first: dict[tuple[str, int, int], int] = {}
    repeats = np.zeros(len(sheet.kept), bool)
    repeats[rows] = [first.setdefault(job, index) != index for index, job in enumerate(jobs)]
    sheet.skip(LISTED_TWICE, repeats)


def skip_revoked(sheet: Sheet) -> None:
    """In a federation, -D also lists a job on the clusters where it did not run."""
    sheet.skip(NEVER_STARTED, sheet.where("state", "revoked".__eq__))


def relabel_superseded(sheet: Sheet, submit: Ints) -> None:
    """A job that one export shows as running may be in another too, perhaps as finished."""
    running = skipped_as(sheet, STILL_RUNNING)
    same_time = sheet.kept & np.isin(submit, submit[running])
    seen = set(zip(sheet.cells("id", same_time), submit[same_time].tolist(), strict=True))
    repeats = np.zeros_like(running)
    rows = zip(np.flatnonzero(running).tolist(), sheet.cells("id", running), strict=True)
    for row, name in reversed(list(rows)):
        repeats[row] = (job := (name, int(submit[row]))) in seen
        seen.add(job)
    sheet.relabel(LISTED_TWICE, repeats)

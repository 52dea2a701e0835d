"""What is particular to `sacct`: steps, free text, and GPUs among a job's resources."""

import re
from collections.abc import Collection

import numpy as np

from gpuvec.inputs.cells.sheet import BLANKS, Header, Mask, Rows, Sheet, squeeze
from gpuvec.pool.formats.logs.columns import SACCT_COMMAND
from gpuvec.pool.model.units import Ints

NEVER_STARTED = "never started"
STILL_RUNNING = "still running"

_FREE_TEXT = re.compile(r"jobname|\w*comment|constraints|submitline|workdir|extra|std(in|out|err)")
# Old versions print the plugin's number, 7696487, in place of 'gpu'.
_GPU = re.compile(r"(?:per_(\w+):)?(?:gres[/:])?(?:gpu|7696487)(?=$|[:=(])([^(]*)(?:\(.*)?")
_RESOURCE = re.compile(r"[\w/:.+-]+(=[\w.]+)?(\(.*)?|[\d-]+\)?")
_STEP = "job step"
_COMMA_STEP = re.compile(r"\d+,\d+").fullmatch  # as a spreadsheet with decimal commas saves one


def join_free_text(header: Header, rows: Rows, used: Collection[int]) -> Rows:
    """Undo the split at a `|` in a name or comment, if every way to do so gives the same job."""
    width = len(header.names)
    free = [at for at, name in enumerate(header.names) if _FREE_TEXT.fullmatch(squeeze(name))]
    harmless = free and not any(free[0] <= index <= free[-1] for index in used)
    for line, row in rows:
        if len(row) > width and harmless:
            del row[free[0] : free[0] + len(row) - width]
        elif len(row) > width:
            remedy = f"a name or comment may hold '|', so leave those out: '{SACCT_COMMAND}'"
            raise header.misfit(line, row, width, remedy)
        yield line, row


def count_gpus(resources: str) -> int:
    """The GPUs in a TRES list (`cpu=8,gres/gpu=4,gres/gpu:a100=4`) or a GRES list (`gpu:4`)."""
    if resources.lower() in BLANKS:
        return 0
    untyped = typed = 0
    for entry in filter(None, map(str.strip, resources.lower().split(","))):
        if not _RESOURCE.fullmatch(entry) or resources.isdecimal():
            raise ValueError("is not a list of resources; write it like cpu=8,gres/gpu=4")
        if not (match := _GPU.fullmatch(entry)):
            continue
        if match[1] not in (None, "job"):
            raise ValueError(f"counts GPUs per {match[1]}; export AllocTRES too")
        parts = re.split("[:=]", match[2])[1:]
        counted = bool(parts) and parts[-1].isdecimal() and len(parts[-1]) <= 30
        if not counted and "=" in entry:
            raise ValueError("has no whole number of GPUs; write it like gres/gpu=4")
        count = int(parts.pop()) if counted else 1
        if parts:
            typed += count
        else:
            untyped += count
    return max(untyped, typed)  # the untyped entry is the total of the typed ones


def skip_unfinished(sheet: Sheet) -> None:
    sheet.skip(
        _STEP, sheet.where("id", lambda cell: "." in cell or ("," in cell and _COMMA_STEP(cell)))
    )
    sheet.skip(_STEP, _rounded_steps(sheet))
    sheet.skip(NEVER_STARTED, sheet.blank("start"))
    sheet.skip(NEVER_STARTED, sheet.where("id", lambda cell: "[" in cell))  # an array's remainder
    if "state" not in sheet:
        sheet.skip(STILL_RUNNING, sheet.blank("end"))


def _rounded_steps(sheet: Sheet) -> Mask:
    """A spreadsheet saves step 12.0 as 12. Unlike the job above it, a step has no time limit."""
    steps = np.zeros(len(sheet.kept), bool)
    if "limit" in sheet:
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
    sheet.skip("listed twice", repeats)

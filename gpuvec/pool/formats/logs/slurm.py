"""What is particular to `sacct`: steps, free text, and GPUs among a job's resources."""

import re

import numpy as np

from gpuvec.inputs.cells.text import BLANKS
from gpuvec.pool.formats.logs.table import NEVER_STARTED, STILL_RUNNING, Mask, Table
from gpuvec.pool.model.job_log import Ints

_FREE_TEXT = re.compile(r"jobname|\w*comment|constraints|submitline|workdir|extra|std(in|out|err)")
# Old versions print the plugin's number, 7696487, in place of 'gpu'.
_GPU = re.compile(r"(?:per_(\w+):)?(?:gres[/:])?(?:gpu|7696487)(?=$|[:=(])([^(]*)(?:\(.*)?")
_RESOURCE = re.compile(r"[\w/:.+-]+(=[\w.]+)?(\(.*)?|[\d-]+\)?")
_STEP = "job step"
_COMMA_STEP = re.compile(r"\d+,\d+").fullmatch  # as a spreadsheet with decimal commas saves one


def join_free_text(row: list[str], names: list[str], used: list[int]) -> list[str]:
    """Undo the split at a `|` in a name or comment, if every way to do so gives the same job."""
    free = [index for index, name in enumerate(names) if _FREE_TEXT.fullmatch(name)]
    if not free or any(free[0] <= index <= free[-1] for index in used):
        return row
    return row[: free[0]] + row[free[0] + len(row) - len(names) :]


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


def skip_unfinished(table: Table) -> None:
    table.skip(_STEP, table.where("id", lambda cell: "." in cell or _COMMA_STEP(cell)))
    table.skip(_STEP, _rounded_steps(table))
    table.skip(NEVER_STARTED, table.blank("start"))
    table.skip(NEVER_STARTED, table.where("id", lambda cell: "[" in cell))  # an array's remainder
    if "state" not in table:
        table.skip(STILL_RUNNING, table.blank("end"))


def _rounded_steps(table: Table) -> Mask:
    """A spreadsheet saves step 12.0 as 12. Unlike the job above it, a step has no time limit."""
    steps = np.zeros(len(table.kept), bool)
    if "limit" in table:
        ids = np.array(table.cells("id"), object)
        unlimited = np.array([not cell for cell in table.cells("limit")], bool)
        repeats = (ids[1:] == ids[:-1]) & unlimited[1:] & ~unlimited[:-1]
        steps[np.flatnonzero(table.kept)[1:]] = repeats
    return steps


def skip_unallocated(table: Table, duration: Ints) -> None:
    """Older versions give a job that was cancelled in the queue a start, equal to its end."""
    if duration[table.kept].all():
        return
    if "alloctres" in table:
        waiting = table.blank("alloctres")
    else:
        waiting = table.where("state", lambda cell: cell.startswith("cancelled"))
    table.skip(NEVER_STARTED, waiting & (duration == 0))


def skip_repeats(table: Table, submit: Ints, duration: Ints) -> None:
    """Exports of adjoining periods both list a job that ran across the boundary."""
    ids = table.cells("id")
    if len(set(ids)) == len(ids):
        return
    rows = np.flatnonzero(table.kept)
    jobs = zip(ids, submit[rows].tolist(), duration[rows].tolist(), strict=True)
    first: dict[tuple[str, int, int], int] = {}
    repeats = np.zeros(len(table.kept), bool)
    repeats[rows] = [first.setdefault(job, index) != index for index, job in enumerate(jobs)]
    table.skip("listed twice", repeats)

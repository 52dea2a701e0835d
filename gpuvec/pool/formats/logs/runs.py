"""When each row's job was submitted and when it ran, and which rows are no finished job."""

from dataclasses import dataclass

import numpy as np

from gpuvec.inputs.cells.sheet import MISSING, Mask
from gpuvec.inputs.errors import InputError, quote, warn
from gpuvec.pool.formats.logs import skipped, slurm
from gpuvec.pool.formats.logs.demands import DemandReader
from gpuvec.pool.formats.logs.skipped import (
    NEVER_STARTED,
    NO_DURATION,
    NO_GPUS,
    NO_SUBMIT,
    STILL_RUNNING,
    skipped_as,
)
from gpuvec.pool.formats.logs.table import LogTable
from gpuvec.pool.formats.logs.times import NEGATIVE
from gpuvec.pool.model.units import MAX_TIME, SECOND, Ints

_WAITING = {"pending", "pd", "waiting", "queued"}
_RUNNING = {"running", "r", "suspended", "configuring"}
_OVER = ("complete", "fail", "cancel", "killed", "terminated", "timeout", "succe", "done", "finish")
_SKEW = 60 * SECOND  # between the clocks of two machines
_ODD_SHARE = 0.05  # of jobs whose duration is not their end less their start, worth a warning


@dataclass
class Runs:
    """[row] Moments are on the clock of the submit times. What is not known is MISSING."""

    submit: Ints
    start: Ints
    end: Ints
    duration: Ints


def read_finished(table: LogTable, demands: DemandReader) -> Runs:
    """Skips every row that is not a finished GPU job. A cell of the others must be readable."""
    sheet, sacct = table.sheet, table.spec.format == "sacct"
    if sacct:
        slurm.skip_unfinished(sheet, has_timelimit="limit" not in table.layout.guessed)
    sheet.skip(NEVER_STARTED, sheet.where("state", _WAITING.__contains__))
    sheet.skip(STILL_RUNNING, sheet.where("state", _RUNNING.__contains__))
    start, end, duration = _durations(table)
    if sacct:
        slurm.skip_unallocated(sheet, duration)
    sheet.skip(NO_GPUS, demands.read(duration) == 0)
    (submit,) = table.times.moments("submit")
    sheet.skip(NO_SUBMIT, submit == MISSING)
    if sacct:
        slurm.skip_repeats(sheet, submit, duration)
    return Runs(submit, start, end, duration)


def _durations(table: LogTable) -> tuple[Ints, Ints, Ints]:
    """After the starts and ends that they come from, if they do."""
    sheet, times = table.sheet, table.times
    if "duration" in sheet:
        duration = times.lengths("duration")
        if (idle := sheet.kept & (duration <= 0)).any():
            sheet.skip(NEVER_STARTED, idle & sheet.blank("start"))
        sheet.skip(NO_DURATION, duration == MISSING)
        sheet.skip(skipped.BACKWARDS, duration == NEGATIVE)
        times.check_unit(duration)
        start, end = np.full((2, len(duration)), MISSING)
        key, problem = "duration", "is over 20 years"
    else:
        start, end = times.moments("start", "end")
        sheet.skip(NEVER_STARTED, start == MISSING)
        sheet.skip(STILL_RUNNING, end == MISSING)
        sheet.skip(skipped.BACKWARDS, end < start)
        duration = np.where(sheet.kept, end - start, MISSING)
        key, problem = "end", "is over 20 years after the start"
    sheet.refuse(key, duration > MAX_TIME, f"{problem}; correct it, or set 'time_unit'")
    return start, end, duration


def add_starts(table: LogTable, runs: Runs) -> None:
    """Fills in the finished jobs' starts and ends, as far as they can be believed."""
    sheet = table.sheet
    if table.spec.format == "sacct":
        slurm.skip_revoked(sheet)
    waits = table.optional("wait", lambda: table.times.lengths("wait"))
    if waits is not None:
        runs.start = np.where((waits >= 0) & (waits <= MAX_TIME), runs.submit + waits, MISSING)
    elif "start" in sheet and "start" not in table.layout.doubts:
        try:
            runs.start = _believed_starts(table, runs)
        except InputError as error:
            warn(f"{error}. Recorded waits are left out")
            runs.start, runs.end = np.full((2, len(sheet.kept)), MISSING)
            table.times.distrust("start", "end")
    if "duration" in sheet and "end" in sheet and table.times.trusts("end"):
        try:
            runs.end = table.times.beside_submit("end")
        except InputError:
            table.times.distrust("end")  # the start and the duration say as much
        runs.end[(runs.end < runs.submit) | (runs.end - runs.submit > 2 * MAX_TIME)] = MISSING
        _compare_durations(table, runs)


def _believed_starts(table: LogTable, runs: Runs) -> Ints:
    sheet = table.sheet
    if "duration" in sheet:
        start = table.times.beside_submit("start")
    else:
        table.times.check_clock("start")
        start = runs.start
    known = sheet.kept & (start != MISSING)
    never = known & (start == 0) & (runs.submit > 0)
    early = known & ~never & (start < runs.submit - _SKEW)
    late = known & (start - runs.submit > MAX_TIME)
    if np.sum(early | late) > known.sum() / 2:
        problem = "cannot follow its submit time, nor can most; write both columns on one clock"
        sheet.refuse("start", early | late, problem)
    if "duration" not in sheet:
        sheet.skip(NEVER_STARTED, never)
        sheet.skip(skipped.STARTS_EARLY, early)
    return np.where(never | early | late, MISSING, start)


def _compare_durations(table: LogTable, runs: Runs) -> None:
    """Some logs count the wait in a job's duration. Slurm rightly leaves out time suspended."""
    sheet = table.sheet
    if table.spec.format == "sacct" or table.spec.columns.duration:
        return
    rows = sheet.kept & (runs.start != MISSING) & (runs.end >= runs.start)
    ran = runs.end - runs.start
    rounding = max(table.times.scale("duration"), SECOND) + ran // 100
    odd = rows & (abs(runs.duration - ran) > rounding)
    if odd.sum() > _ODD_SHARE * rows.sum():
        first, name = odd.argmax(), sheet.names["duration"]
        with_wait = (abs(runs.duration - (runs.end - runs.submit)) <= rounding)[odd].mean() > 0.5
        warn(
            f"{sheet.path}, line {sheet.lines[first]}: column {quote(name)} is not the end less "
            f"the start in {odd.sum():,} of {rows.sum():,} jobs, here "
            f"{runs.duration[first] / SECOND:,.0f}s against {ran[first] / SECOND:,.0f}s"
            f"{', and seems to include the wait' * int(with_wait)}; to use start and end set "
            "columns.duration to null, or to keep this column name it there"
        )


def add_partial(table: LogTable, runs: Runs, demands: DemandReader) -> None:
    """Reads what the rows with a missing time do have, since their jobs may have held GPUs."""
    sheet = table.sheet
    with sheet.considering(skipped_as(sheet, NEVER_STARTED) & (table.spec.format == "csv")):
        unsubmitted = sheet.blank("submit") & ~sheet.where("state", _WAITING.__contains__)
    unsubmitted &= "end" in sheet and table.times.trusts("end")
    rows = skipped_as(sheet, STILL_RUNNING, NO_SUBMIT, NO_DURATION) | unsubmitted
    if not rows.any():
        return
    try:
        with sheet.considering(rows):
            over = sheet.where("state", lambda state: state.startswith(_OVER))
            open_ended = sheet.blank("end")
            _read_partial(table, runs, demands)
    except InputError as error:
        if table.spec.keep_running:
            raise
        warn(f"{error}. The GPU-hours of skipped rows are not counted")
        return
    # A trace may leave blank whatever happened before it began or after it ended.
    running = skipped_as(sheet, STILL_RUNNING) | (open_ended & unsubmitted)
    running |= open_ended & skipped_as(sheet, NO_DURATION) & (runs.start != MISSING)
    runs.end[running] = MISSING
    sheet.relabel(NO_SUBMIT, unsubmitted)
    sheet.relabel(NO_DURATION, running & over)
    sheet.relabel(STILL_RUNNING, running & ~over)
    sheet.relabel(NO_GPUS, unsubmitted & (demands.gpus == 0))
    if table.spec.format == "sacct":
        slurm.relabel_superseded(sheet, runs.submit)


def _read_partial(table: LogTable, runs: Runs, demands: DemandReader) -> None:
    sheet, times = table.sheet, table.times
    rows, dated = sheet.kept.copy(), runs.submit.max() > MAX_TIME
    read = {"submit": times.moments("submit")[0], "duration": times.lengths("duration")}
    read["duration"][(read["duration"] < 0) | (read["duration"] > MAX_TIME)] = MISSING
    for key in ("start", "end"):
        usable = key in sheet and times.trusts(key)
        read[key] = times.beside_submit(key) if usable else np.full(len(rows), MISSING)
    for key in ("submit", "start", "end"):
        read[key][dated & (read[key] <= MAX_TIME)] = MISSING  # among Unix times, 0 means never
    read["start"][read["start"] < read["submit"] - _SKEW] = MISSING
    demands.read(read["duration"])
    for key, values in read.items():
        getattr(runs, key)[rows] = values[rows]


def when_eligible(table: LogTable, runs: Runs) -> Ints:
    """A job joins the queue when its dependencies and holds allow, and no later than it starts."""
    eligible = table.optional("eligible", lambda: table.times.beside_submit("eligible"))
    if eligible is None:
        return runs.submit
    eligible = np.where(runs.start == MISSING, eligible, np.minimum(eligible, runs.start))
    later: Mask = (runs.submit != MISSING) & (eligible > runs.submit)
    return np.where(later & (eligible - runs.submit <= MAX_TIME), eligible, runs.submit)

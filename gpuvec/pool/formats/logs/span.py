"""The period that a log covers, and the jobs that reach over its beginning or its end."""

from typing import NamedTuple

import numpy as np

from gpuvec.inputs.cells.sheet import MISSING, Mask
from gpuvec.inputs.errors import InputError, blaming, quote, warn
from gpuvec.inputs.units import counted
from gpuvec.pool.formats.logs.beginning import find_cut
from gpuvec.pool.formats.logs.runs import Runs, when_eligible
from gpuvec.pool.formats.logs.skipped import (
    ENDED_EARLIER,
    NO_DURATION,
    NO_GPUS,
    NO_SUBMIT,
    STILL_RUNNING,
    nothing_usable,
    skipped_as,
)
from gpuvec.pool.formats.logs.table import LogTable
from gpuvec.pool.model.units import DAY_TICKS, MAX_TIME, Ints


class Timeline(NamedTuple):
    """[row] In ticks from the log's beginning."""

    submit: Ints
    duration: Ints  # what is left of it
    spent: Ints  # of its time limit, before the beginning
    wait: Ints  # as recorded, or MISSING
    carried: Mask
    held: Ints  # how long it ran within the log's span, also if it is skipped


def lay_out(table: LogTable, runs: Runs, gpus: Ints) -> Timeline:
    """Settles which rows are kept."""
    sheet, spec = table.sheet, table.spec
    running = skipped_as(sheet, STILL_RUNNING)
    began, ended = _extent(runs, running, sheet.kept | skipped_as(sheet, NO_SUBMIT, NO_DURATION))
    if spec.keep_running:
        sheet.restore(running)
        sheet.skip(NO_GPUS, gpus == 0)
        sheet.skip(NO_SUBMIT, runs.submit == MISSING)
    if not sheet.kept.any():
        raise nothing_usable(sheet, spec.format)
    submit = when_eligible(table, runs)
    unsubmitted = skipped_as(sheet, NO_SUBMIT) & (gpus > 0) & (ended != MISSING)
    first_end = int(ended[sheet.kept | unsubmitted].min())
    zero, detected = _beginning(table, runs, submit, first_end)
    if spec.begin is not False:
        sheet.restore(unsubmitted & (began <= zero))
    sheet.skip(ENDED_EARLIER, (submit < zero) & (ended <= zero))
    carried = sheet.kept & (submit < zero)
    _check_span(table, submit - zero)

    underway = carried & (began <= zero)
    whole = np.where(running | (runs.duration == MISSING), ended - began, runs.duration)
    duration = np.where(underway, np.minimum(whole, ended - zero), whole)
    within = np.where(ended == MISSING, whole * (began == MISSING), ended - np.maximum(began, zero))
    if carried.any() and spec.begin is None:
        _announce(table, zero, carried, underway, detected)
    return Timeline(
        submit=np.where(carried, ~underway, np.maximum(submit - zero, int(carried.any()))),
        duration=np.clip(duration, 1, MAX_TIME),
        spent=(whole - duration) * (began != MISSING),
        wait=np.where(carried | (runs.start == MISSING), MISSING, (runs.start - submit).clip(0)),
        carried=carried,
        held=np.where(sheet.kept, duration, within).clip(0, MAX_TIME),
    )


def _extent(runs: Runs, running: Mask, others: Mask) -> tuple[Ints, Ints]:
    """The best guess of when each job began and ended. One still running ends with the log."""
    timed = runs.duration != MISSING
    by_end = np.where(timed & (runs.end != MISSING), runs.end - runs.duration, MISSING)
    began = np.where(runs.start == MISSING, np.maximum(runs.submit, by_end), runs.start)
    reached = np.where(timed & (began != MISSING), began + runs.duration, runs.end)
    ended = np.where((runs.end != MISSING) & (runs.end >= began), runs.end, reached)
    last = np.maximum(began, reached)[running | others].max(initial=MISSING)
    return began, np.where(running, last, ended)


def _beginning(table: LogTable, runs: Runs, submit: Ints, first_end: int) -> tuple[int, bool]:
    """The moment that becomes time 0, and whether it was worked out from the jobs."""
    sheet, given = table.sheet, table.spec.begin
    own = submit[sheet.kept]
    first, last = int(own.min()), int(own.max())
    if dated := first > MAX_TIME:
        sheet.refuse("submit", submit >= 2**62, "is too large; correct it, or set 'time_unit'")
    if isinstance(given, str):
        with blaming(f"{sheet.path}: 'begin' is {quote(given)}, which"):
            begin = table.times.on_submit_clock(given, first)
        if not max(first - MAX_TIME, MAX_TIME * dated) <= begin <= last:
            raise InputError(
                f"{sheet.path}: 'begin' is {quote(given)}, but the jobs were submitted from "
                f"{table.times.show(first)} to {table.times.show(last)}; give a time among those"
            )
        return begin, False
    has_starts = (runs.start[sheet.kept] != MISSING).any()
    cut = find_cut(own, first_end) if given is None and has_starts else None
    if cut is not None and not dated:
        # Such numbers count from a beginning that the log's author chose.
        shown = table.times.show(cut)
        warn(
            f"{sheet.path}: the log seems to begin at {shown}, as only "
            f"{counted(int(np.sum(own < cut)), 'job')} came in the {(cut - first) / DAY_TICKS:.3g} "
            "days before and none ended. Its times are kept as they are, so that stretch lowers "
            f'the load; to begin there add "begin": "{shown}", or else "begin": false'
        )
    return ((first, False) if cut is None else (cut, True)) if dated else (0, False)


def _check_span(table: LogTable, submit: Ints) -> None:
    sheet = table.sheet
    if (sheet.kept & (submit > MAX_TIME)).any():
        line = sheet.lines[sheet.kept][submit[sheet.kept].argmin()]
        sheet.refuse(
            "submit",
            submit > MAX_TIME,
            f"is over 20 years into the log, whose first job is on line {line}; "
            "correct one of them, or set 'time_unit'",
        )


def _announce(table: LogTable, zero: int, carried: Mask, underway: Mask, detected: bool) -> None:
    sheet = table.sheet
    why = "few jobs were submitted earlier and none ended" if detected else "some have no submit"
    warn(
        f"{sheet.path}: the log is taken to begin at {table.times.show(zero)}, with "
        f"{counted(int(carried.sum()), 'job')} already there ({underway.sum():,} running; first on "
        f"line {sheet.lines[carried.argmax()]}), since {why}{' time' * (not detected)}. Those hold "
        "GPUs, and no result counts them. Give the true time in 'begin', or set it to false to "
        f"{'replay every job from its submission' if detected else 'skip them'}"
    )

"""Why rows are left out of a log, and what the user is told of them."""

import numpy as np
from numpy.typing import NDArray

from gpuvec.inputs.cells.sheet import Mask, Sheet
from gpuvec.inputs.errors import InputError, warn

NEVER_STARTED = "never started"
STILL_RUNNING = "still running"
NO_GPUS = "no GPUs"
NO_SUBMIT = "no submit time"
NO_DURATION = "no duration"
BACKWARDS = "ends before it starts"
STARTS_EARLY = "starts before it is submitted"
ENDED_EARLIER = "ended before the log began"
LISTED_TWICE = "listed twice"

_REMEDIES = {
    STILL_RUNNING: 'to keep those still running until the log ends, add "keep_running": true',
    NO_SUBMIT: "fill in the submit times, or let starts stand for them in columns.submit",
    NO_DURATION: "to take durations from start and end, set columns.duration to null",
}

Hours = NDArray[np.float64]


def skipped_as(sheet: Sheet, *reasons: str) -> Mask:
    rows = np.zeros_like(sheet.kept)
    for reason in reasons:
        rows |= sheet.skipped.get(reason, False)
    return rows


def _amount(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}"


def _counts(sheet: Sheet, held: dict[str, float]) -> str:
    return "; ".join(
        f"{reason}: {rows.sum():,} ({'first on ' * int(rows.sum() > 1)}line "
        f"{sheet.lines[rows.argmax()]}"
        f"{f', {_amount(held[reason])} GPU-hours' if reason in held else ''})"
        for reason, rows in sheet.skipped.items()
    )


def report_skipped(sheet: Sheet, hours: Hours) -> float:
    """Gives one warning, and returns the GPU-hours left out. `hours` has those of every row."""
    held = {
        reason: own
        for reason, rows in sheet.skipped.items()
        if reason in _REMEDIES and (own := float(hours[rows].sum())) > 0
    }
    lost, cost = sum(held.values(), 0.0), ""
    if held:
        share = lost / (lost + float(hours[sheet.kept].sum()))
        percent = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
        remedies = "; ".join(_REMEDIES[reason] for reason in held)
        cost = f". They held {percent} of the log's GPU-hours; {remedies}"
    if sheet.skipped:
        rows = f"{np.sum(~sheet.kept):,} of {len(sheet.kept):,} rows"
        warn(f"{sheet.path}: skipped {rows}: {_counts(sheet, held)}{cost}")
    return lost


def nothing_usable(sheet: Sheet, form: str | None) -> InputError:
    if not sheet.skipped:
        return InputError(f"{sheet.path}: there are no rows of jobs; give a log with at least one")
    remedy = "use a log with finished GPU jobs"
    if STILL_RUNNING in sheet.skipped:
        remedy += ', or add "keep_running": true'
    if form == "sacct" and NO_GPUS in sheet.skipped:
        remedy += ', or let CPUs stand for GPUs with "columns": {"gpus": "NCPUS"}'
    elif form != "swf":
        read = ", ".join(f"{key} from {name!r}" for key, name in sheet.names.items())
        remedy += f", or correct 'columns' (it read {read})"
    return InputError(
        f"{sheet.path}: no usable job, as every row was skipped: {_counts(sheet, {})}; {remedy}"
    )

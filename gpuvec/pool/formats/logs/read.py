"""From a file to its jobs."""

from pathlib import Path

import numpy as np

from gpuvec.inputs.cells.sheet import MISSING, Mask
from gpuvec.pool.formats.logs.demands import DemandReader
from gpuvec.pool.formats.logs.runs import Runs, add_partial, add_starts, read_finished
from gpuvec.pool.formats.logs.skipped import report_skipped
from gpuvec.pool.formats.logs.span import lay_out
from gpuvec.pool.formats.logs.standing import read_priorities, read_users
from gpuvec.pool.formats.logs.table import LogTable, read_table
from gpuvec.pool.model.keys import LogKeys
from gpuvec.pool.model.log import JobLog
from gpuvec.pool.model.units import HOUR, MAX_TIME, Ints


def read_log(spec: LogKeys, folder: Path) -> JobLog:
    """The jobs in `spec.file`, which is relative to `folder`."""
    table = read_table(folder / spec.file, spec)
    sheet, reader = table.sheet, DemandReader(table)
    runs = read_finished(table, reader)
    finished = sheet.kept & ~reader.shared
    add_starts(table, runs)
    add_partial(table, runs, reader)
    timeline = lay_out(table, runs, reader.gpus)

    kept, demands = sheet.kept, reader.of_jobs()
    submit, duration = timeline.submit[kept], timeline.duration[kept]
    wait, carried = timeline.wait[kept], timeline.carried[kept]
    stated, limit = _limits(table, duration, timeline.spent[kept])
    users, priority = read_users(table), read_priorities(table)
    submit_is_start = sheet.names.get("start") == sheet.names["submit"]
    new_limits = "limit" in table.layout.guessed and (limit != duration).any()
    return JobLog(
        submit=submit,
        duration=duration,
        limit=limit,
        gpus=demands.gpus,
        ids=tuple(sheet.cells("id")) if "id" in sheet else None,
        skipped={reason: int(rows.sum()) for reason, rows in sheet.skipped.items()},
        stated=None if stated.all() else stated,
        parts=demands.parts,
        nodes=demands.nodes,
        priority=priority,
        users=users,
        types=demands.types,
        recorded_wait=None if submit_is_start or (wait == MISSING).all() else wait,
        carried=carried if carried.any() else None,
        lines=sheet.lines[kept],
        skipped_gpu_hours=report_skipped(sheet, timeline.held / HOUR * reader.gpus),
        revised=bool(new_limits or not _as_written(runs, finished, kept, submit)),
    )


def _limits(table: LogTable, duration: Ints, spent: Ints) -> tuple[Mask, Ints]:
    """Whether each job states a limit, and what is left of it."""
    read = table.optional("limit", lambda: table.times.lengths("limit"))
    limit = np.zeros_like(duration) if read is None else read[table.sheet.kept]
    # Schedulers also write 'no limit' as 0, or as the largest number that they can hold.
    stated = (limit > 0) & (limit <= MAX_TIME)
    return stated, np.where(stated, np.maximum(limit - spent, 1), duration)


def _as_written(runs: Runs, finished: Mask, kept: Mask, submit: Ints) -> bool:
    """Whether these are the finished jobs at their submit times, as version 2 of the model had."""
    if not np.array_equal(kept, finished):
        return False
    first = (written := runs.submit[kept]).min()
    return np.array_equal(submit, written - first * (first > MAX_TIME))

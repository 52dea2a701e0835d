"""The numbers of a scenario, as arrays that can change without a new compilation.

Times are in ticks, except where a name ends in `_ns`. Arrays are padded to the shape.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from chex import Array

from gpuvec.inputs.policy import split
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.model.background import BackgroundTables, Breakpoints, Epochs, background_tables
from gpuvec.pool.model.limits import expected_end, host_events, job_count
from gpuvec.pool.model.log import JobLog
from gpuvec.pool.model.scenario import Client, Faults, Host, Scenario
from gpuvec.pool.model.units import DAY_TICKS, LOAD_ONE, Ints
from gpuvec.pool.policies.base import NEVER
from gpuvec.pool.results.outcome import Kind, wire_times


class LogRows(NamedTuple):
    """A log in order of submission. One that is not resampled is a single long day."""

    origin: Array  # [row] its place in the file
    offset: Array  # [row] from the start of its day
    duration: Array
    gpus: Array
    limit: Array  # by place in the file
    first_row: Array  # [day + 1]
    days: Array
    drawn_days: Array
    load: Array
    start: Array  # of the first drawn day


class Params(NamedTuple):
    open_ended: Array  # whether the run ends with its last job
    latest_end: Array
    patience: Array
    warmup: Array
    pool_gpus: Array
    largest_host: Array
    scheduler_segment: Array
    queue: dict[str, Array]  # the queue order's parameters
    placement: dict[str, Array]
    sizes: Array  # [size] of jobs, rising
    hosts: Host[Array]  # padded with hosts of no GPUs
    changes: Array  # each host's scheduled failures and returns in turn, and then NEVER
    first_change: Array  # [host] in `changes`
    clients: Client[Array]  # padded with clients of no jobs
    log: LogRows | None
    segments: Array
    wire_ns: Array  # [segment, kind]
    delay_ns: Array  # [segment]
    router_delay: Array
    background: BackgroundTables | None
    expected_jobs: Array  # in a typical seed; only the estimate of progress reads these three
    expected_end: Array
    host_steps: Array  # for beacons, random failures and returns, in a tick


def _padded(values: Any, size: int, fill: int = 0) -> Ints:
    padded = np.full(size, fill, np.int64)
    padded[: len(values)] = values
    return padded


def _columns(rows: Sequence[tuple[int, ...]], width: int, size: int) -> list[Ints]:
    return [_padded(column, size) for column in np.reshape(rows, (-1, width)).T]


def make_params(scenario: Scenario, shape: Shape) -> Params:
    changes, first_change = [NEVER], []
    for faults in scenario.faults:
        first_change.append(len(changes))
        changes += [*_changes(faults), NEVER]
    clients = [Client(scenario.log.segment, 0, 0, 0, 0, 0)] if scenario.log else scenario.clients
    end, (beacons, failures) = expected_end(scenario), host_events(scenario)
    return Params(
        open_ended=np.bool_(scenario.time_limit is None),
        latest_end=np.int64(scenario.latest_end),
        patience=np.int64(min(scenario.patience, scenario.latest_end)),
        warmup=np.int64(scenario.warmup),
        pool_gpus=np.int64(scenario.gpus),
        largest_host=np.int64(scenario.largest_host),
        scheduler_segment=np.int64(scenario.scheduler_segment),
        queue=split(scenario.queue)[1],
        placement=split(scenario.placement)[1],
        sizes=_padded(scenario.job_sizes[: shape.sizes], shape.sizes, NEVER),
        hosts=Host(*_columns(scenario.hosts, len(Host._fields), shape.hosts)),
        changes=_padded(changes[: shape.changes], shape.changes, NEVER),
        first_change=_padded(first_change, shape.hosts),
        clients=Client(*_columns(clients, len(Client._fields), shape.clients)),
        log=_log_rows(scenario.log, scenario.resampled_from, shape) if scenario.log else None,
        segments=np.int64(len(scenario.buses)),
        wire_ns=_padded(wire_times(scenario).ravel(), shape.segments * len(Kind)),
        delay_ns=_padded([bus.delay_ns for bus in scenario.buses], shape.segments),
        router_delay=np.int64(scenario.router_delay),
        background=_padded_tables(background_tables(scenario), shape) if shape.epochs else None,
        expected_jobs=np.int64(job_count(scenario).mean),
        expected_end=np.int64(min(end, scenario.latest_end)),
        host_steps=np.float64((beacons + 2 * failures) / end),
    )


def _changes(faults: Faults) -> list[int]:
    """The times at which a host goes down and returns, with overlapping faults made one."""
    times: list[int] = []
    for at, until in sorted(faults):
        if times and at <= times[-1]:
            times[-1] = max(times[-1], until)
        elif at < until:
            times += [at, until]
    return times


def _log_rows(log: JobLog, start: int, shape: Shape) -> LogRows:
    order = np.argsort(log.submit, kind="stable")
    day, offset = np.zeros_like(order), log.submit[order]
    days, (draws, load, _) = 1, log.resample or (1, LOAD_ONE, False)
    if log.resample:
        days, (day, offset) = log.days, np.divmod(offset - offset[0], DAY_TICKS)
    columns = order, offset, log.duration[order], log.gpus[order], log.limit
    origin, offset, duration, gpus, limit = (_padded(c, shape.log_rows) for c in columns)
    first_row = np.searchsorted(day, np.arange(shape.log_days + 1))
    counts = np.int64(days), np.int64(draws), np.int64(load), np.int64(start)
    return LogRows(origin, offset, duration, gpus, limit, first_row, *counts)


def _padded_tables(tables: BackgroundTables, shape: Shape) -> BackgroundTables:
    return BackgroundTables(
        _padded(tables.first, shape.segments),
        _padded(tables.last, shape.segments),
        Epochs(*(_padded(column, shape.epochs) for column in tables.epochs)),
        Breakpoints(*(_padded(column, shape.entries) for column in tables.entries)),
    )

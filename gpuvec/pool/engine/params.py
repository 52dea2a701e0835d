"""The numbers of a scenario, as arrays that can change without a new compilation.

Times are in ticks, except where a name ends in `_ns`. Arrays are padded to the shape.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuvec.inputs.policy import split
from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.model.background import BackgroundTables, Breakpoints, Epochs, background_tables
from gpuvec.pool.model.keys import MAX_GPUS
from gpuvec.pool.model.limits import expected_end, host_events, job_count
from gpuvec.pool.model.log import JobLog
from gpuvec.pool.model.scenario import Checkpoint, Client, Faults, Host, Preemption, Scenario
from gpuvec.pool.model.units import DAY_TICKS, LOAD_ONE, Ints
from gpuvec.pool.policies.base import NEVER, Need
from gpuvec.pool.results.outcome import Kind, wire_times
from gpuvec.runtime.arrays import AnyArray as Array


class LogRows(NamedTuple):
    """A log in order of submission. One that is not resampled is a single long day."""

    origin: Array  # [row] its place in the file
    offset: Array  # [row] from the start of its day
    duration: Array
    gpus: Array
    first_row: Array  # [day + 1]
    days: Array
    drawn_days: Array
    load: Array
    start: Array  # of the first drawn day
    by_week: Array
    carried: Array  # rows that come before the drawn days


class Origins(NamedTuple):
    """[origin] What its jobs ask for. See `Requests`, `Needs` and `Scenario`."""

    nodes: Array
    types: Array
    share: Array
    user: Array
    priority: Array
    limit: Array
    amount: Array
    slowest: Array
    group: Array  # its need's place among those that are feasible
    accepted: Array
    counted: Array


class UserTable(NamedTuple):
    """[user] See `Users`."""

    max_amount: Array
    max_jobs: Array
    has_shares: Array
    path: Any
    weight: Any


class Drains(NamedTuple):
    """[edge] Of hosts' maintenance, in order of time, and then NEVER."""

    time: Array
    host: Array
    until: Array  # 0 where it ends


class Params(NamedTuple):
    open_ended: Array  # whether the run ends with its last job
    latest_end: Array
    patience: Array
    warmup: Array
    pool_gpus: Array
    largest_host: Array
    smallest_host: Array
    unit: Array
    scheduler_segment: Array
    queue: dict[str, Array]  # the queue order's parameters
    placement: dict[str, Array]
    needs: Need  # [need] the feasible ones, padded with some of NEVER GPUs
    origins: Origins
    priorities: Array
    users: UserTable
    half_life: Array
    kills: Array
    resumes: Array
    suspends: Array
    resume: Array
    checkpoint: Checkpoint  # one that never comes, if there are none
    drains: Drains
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
    preemption = scenario.preemption or Preemption(0, False)
    return Params(
        open_ended=np.bool_(scenario.time_limit is None),
        latest_end=np.int64(scenario.latest_end),
        patience=np.int64(min(scenario.patience, scenario.latest_end)),
        warmup=np.int64(scenario.warmup),
        pool_gpus=np.int64(scenario.gpus),
        largest_host=np.int64(scenario.largest_host),
        smallest_host=np.int64(scenario.host_columns.gpus.min(initial=scenario.largest_host)),
        unit=np.int64(scenario.unit),
        scheduler_segment=np.int64(scenario.scheduler_segment),
        queue=split(scenario.queue)[1],
        placement=split(scenario.placement)[1],
        needs=_needs(scenario, shape),
        origins=_origins(scenario, shape),
        priorities=np.array(scenario.priorities, np.int64),
        users=_users(scenario, shape),
        half_life=np.int64(scenario.half_life),
        kills=np.bool_(scenario.kill_at_limit),
        resumes=np.bool_(scenario.resumes),
        suspends=np.bool_(preemption.suspends),
        resume=np.int64(preemption.resume),
        checkpoint=Checkpoint(*map(np.int64, scenario.checkpoint or (NEVER, 0, 0))),  # type: ignore[arg-type]
        drains=_drains(scenario, shape),
        hosts=Host(*(_padded(column, shape.hosts) for column in scenario.host_columns)),
        changes=_padded(changes[: shape.changes], shape.changes, NEVER),
        first_change=_padded(first_change, shape.hosts),
        clients=Client(*_columns(clients, len(Client._fields), shape.clients)),
        log=_log_rows(scenario, scenario.log, shape) if scenario.log else None,
        segments=np.int64(len(scenario.buses)),
        wire_ns=_padded(wire_times(scenario).ravel(), shape.segments * len(Kind)),
        delay_ns=_padded([bus.delay_ns for bus in scenario.buses], shape.segments),
        router_delay=np.int64(scenario.router_delay),
        background=_padded_tables(background_tables(scenario), shape) if shape.epochs else None,
        expected_jobs=np.int64(job_count(scenario).mean),
        expected_end=np.int64(min(end, scenario.latest_end)),
        host_steps=np.float64((beacons + 2 * failures) / end),
    )


def _needs(scenario: Scenario, shape: Shape) -> Need:
    gpus, *rest = (column[scenario.needs.feasible][: shape.sizes] for column in scenario.needs[:4])
    return Need(_padded(gpus, shape.sizes, NEVER), *(_padded(x, shape.sizes) for x in rest))


def _origins(scenario: Scenario, shape: Shape) -> Origins:
    """A log has many, so they are no wider than they need be."""
    own, needs = scenario.requests, scenario.needs

    def column(values: Any, dtype: type = np.int32, fill: int = 0) -> Any:
        return _padded(values, shape.origins, fill).astype(dtype, copy=False)

    return Origins(
        nodes=column(own.nodes),
        types=column(own.types, np.int64),
        share=column(own.share),
        user=column(own.user),
        priority=column(own.priority, np.int64),
        limit=column(own.limit, np.int64),
        amount=column(scenario.amounts, np.int64),
        slowest=column(scenario.slowest, fill=1),
        group=column((needs.feasible.cumsum() - 1)[needs.of_origin]),
        accepted=column(scenario.accepted, bool),
        counted=column(scenario.log.counted if scenario.log else (), bool, fill=1),
    )


def _users(scenario: Scenario, shape: Shape) -> UserTable:
    users, count = scenario.users, shape.users

    def table(values: Ints) -> Ints:
        own = values[:count, : shape.depth]
        return np.pad(own, [(0, count - len(own)), (0, shape.depth - own.shape[1])])

    most = np.minimum(users.max_gpus, MAX_GPUS) * scenario.unit
    caps = (_padded(column[:count], count) for column in (most, users.max_jobs))
    has_shares = _padded(users.share[:count] > 0, count) > 0
    return UserTable(*caps, has_shares, table(users.path), table(users.weight))  # type: ignore[call-arg]


def _drains(scenario: Scenario, shape: Shape) -> Drains:
    edges = []
    for host, windows in enumerate(scenario.drains):
        times = _changes(windows)
        for at, until in zip(times[::2], times[1::2], strict=True):
            edges += [(at, host, until), (until, host, 0)]
    time, *rest = np.array(sorted(edges), np.int64).reshape(-1, 3).T
    return Drains(_padded(time, shape.drains, NEVER), *(_padded(x, shape.drains) for x in rest))


def _changes(faults: Faults) -> list[int]:
    """The times at which a host goes down and returns, with overlapping faults made one."""
    times: list[int] = []
    for at, until in sorted(faults):
        if times and at <= times[-1]:
            times[-1] = max(times[-1], until)
        elif at < until:
            times += [at, until]
    return times


def _log_rows(scenario: Scenario, log: JobLog, shape: Shape) -> LogRows:
    keys = (log.submit, log.counted) if log.resample else (log.counted, log.submit)
    order = np.lexsort(keys)
    day, offset = np.zeros_like(order), log.submit[order]
    days, carried, (draws, load, by_week) = 1, 0, log.resample or (1, LOAD_ONE, False)
    if log.resample:
        days, carried = log.days, int((~log.counted).sum())
        day, offset = np.divmod(offset - log.first, DAY_TICKS)
        day[:carried] = -1
    columns = order, offset, log.duration[order], scenario.requests.gpus[order]
    origin, offset, duration, gpus = (_padded(column, shape.log_rows) for column in columns)
    return LogRows(
        *(origin, offset, duration, gpus),
        first_row=np.searchsorted(day, np.arange(shape.log_days + 1)),
        days=np.int64(days),
        drawn_days=np.int64(draws),
        load=np.int64(load),
        start=np.int64(scenario.resampled_from),
        by_week=np.bool_(by_week),
        carried=np.int64(carried),
    )


def _padded_tables(tables: BackgroundTables, shape: Shape) -> BackgroundTables:
    return BackgroundTables(
        _padded(tables.first, shape.segments),
        _padded(tables.last, shape.segments),
        Epochs(*(_padded(column, shape.epochs) for column in tables.epochs)),
        Breakpoints(*(_padded(column, shape.entries) for column in tables.entries)),
    )

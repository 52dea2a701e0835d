"""The clients, and the jobs that they submit: Poisson streams, a log, or a log's drawn days."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from heapq import merge
from typing import NamedTuple

from gpuvec.pool.model.log import JobLog
from gpuvec.pool.model.scenario import Client, Purpose, Scenario
from gpuvec.pool.model.units import DAY_TICKS, LOAD_ONE, MAX_TIME, SPEED_ONE, WEEK_DAYS
from gpuvec.pool.policies.base import Need
from gpuvec.pool.replay.agenda import Phase
from gpuvec.pool.replay.jobs import JobRecord, divide_up
from gpuvec.pool.replay.network import Frame, Lan
from gpuvec.pool.replay.scheduler import SchedulerNode
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.draws import draw, exponential


class _Arrival(NamedTuple):
    """Arrivals of one tick sort by client, or by row of the log."""

    submit: int
    origin: int
    duration: int


def _poisson(client: Client[int], number: int, seed: int) -> Iterator[_Arrival]:
    time = client.start
    for index in range(client.max_jobs):
        time += exponential(draw(seed, Purpose.ARRIVAL, number, index), client.interarrival)
        duration = exponential(draw(seed, Purpose.DURATION, number, index), client.duration)
        yield _Arrival(time, number, max(duration, 1))


def _logged(log: JobLog, start: int, seed: int) -> Iterator[_Arrival]:
    """A log's jobs as they are, or those of the days that the seed draws.

    A job `offset` ticks into the seed's day `d` comes at `start + (d * 24 h + offset) / load`,
    rounded down, with `load` in thousandths. Jobs keep the order of the uncompressed times.
    """
    counted = log.counted.tolist()
    rows = map(_Arrival, log.submit.tolist(), range(len(log)), log.duration.tolist())
    arrivals = sorted(rows, key=lambda row: (row.submit, counted[row.origin]))
    if log.resample is None:
        yield from arrivals
        return
    by_day = defaultdict(list)
    for arrival in arrivals:
        if counted[arrival.origin]:
            day, offset = divmod(arrival.submit - log.first, DAY_TICKS)
            by_day[day].append((offset, arrival))
        else:
            yield arrival._replace(submit=0)
    days = max(by_day) + 1
    for day in range(log.resample.draws):
        for offset, arrival in by_day[_drawn_day(day, days, log.resample.by_week, seed)]:
            since = (day * DAY_TICKS + offset) * LOAD_ONE // log.resample.load
            yield arrival._replace(submit=start + since)


def _drawn_day(day: int, days: int, by_week: bool, seed: int) -> int:
    """Which of a log's days a seed has as its own day of that number.

    By week it is the same weekday of a drawn week. Where the log's last week is too short to have
    that day, a second draw chooses among the other weeks.
    """
    if not by_week:
        return int(draw(seed, Purpose.DAY, day, 0) * days >> 32)
    (week, weekday), weeks = divmod(day, WEEK_DAYS), divide_up(days, WEEK_DAYS)
    drawn = draw(seed, Purpose.DAY, week, 0) * weeks >> 32
    if WEEK_DAYS * drawn + weekday >= days:
        drawn = draw(seed, Purpose.DAY, week, 1) * (weeks - 1) >> 32
    return int(WEEK_DAYS * drawn + weekday)


class ClientNodes:
    def __init__(self, scenario: Scenario, seed: int, lan: Lan, scheduler: SchedulerNode) -> None:
        self._scenario, self._agenda = scenario, lan.agenda
        self._lan, self._scheduler = lan, scheduler
        self._segments = scenario.client_segments
        self._speeds = {(1 << host.type, host.speed) for host in scenario.hosts}
        streams = [_poisson(client, number, seed) for number, client in enumerate(scenario.clients)]
        self._stream: Iterator[_Arrival] = merge(*streams)
        if scenario.log:
            self._stream = _logged(scenario.log, scenario.resampled_from, seed)
        self._plan()

    def _plan(self) -> None:
        self.upcoming = arrival = next(self._stream, None)
        if arrival:
            self._agenda.at(arrival.submit, Phase.SUBMIT, 0, partial(self._submit, arrival))

    def _record(self, submit: int, origin: int, duration: int) -> JobRecord:
        requests, log = self._scenario.requests, self._scenario.log
        need = Need(*(int(getattr(requests, name)[origin]) for name in Need._fields))
        slowest = min((speed for bit, speed in self._speeds if bit & need.types), default=SPEED_ONE)
        stated = int(requests.limit[origin])
        return JobRecord(
            number=len(self._agenda.jobs),
            submit=submit,
            client=0 if log else origin,
            origin=origin,
            need=need,
            amount=int(self._scenario.amounts[origin]),
            user=int(requests.user[origin]),
            priority=int(requests.priority[origin]),
            stated_limit=stated,
            limit=stated or min(divide_up(duration * SPEED_ONE, slowest), MAX_TIME),
            duration=duration,
            carried=log is not None and not log.counted[origin],
        )

    def _submit(self, arrival: _Arrival) -> None:
        self._agenda.jobs.append(job := self._record(*arrival))
        self._agenda.log(Kind.SUBMIT, job.number, job.client, job.amount)
        scheduler, source = self._scheduler, self._segments[job.client]
        request = Frame(Kind.JOB_REQUEST, job.number, source, scheduler.segment)
        self._lan.send(request, lambda _: scheduler.request(job))
        self._plan()

"""Where jobs come from: Poisson streams, a log, or a log's days drawn at random."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import merge
from itertools import count, islice
from typing import NamedTuple

from gpuvec.pool.model.scenario import (
    ARRIVAL,
    DAY,
    DAY_TICKS,
    DURATION,
    LOAD_ONE,
    Client,
    Log,
    Scenario,
)
from gpuvec.pool.replay.agenda import Agenda, Phase
from gpuvec.pool.replay.frames import Frame, Job
from gpuvec.pool.replay.network import Network
from gpuvec.pool.replay.records import Records, Row
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.draws import draw, exponential


class _Submission(NamedTuple):
    time: int
    client: int
    segment: int
    origin: int
    gpus: int
    limit: int
    duration: int


def _poisson(number: int, client: Client, seed: int) -> Iterator[_Submission]:
    time = client.start
    for index in islice(count(), client.max_jobs):
        time += exponential(draw(seed, ARRIVAL, number, index), client.interarrival)
        duration = max(exponential(draw(seed, DURATION, number, index), client.duration), 1)
        yield _Submission(time, number, client.segment, number, client.gpus, duration, duration)


def _logged(log: Log, start: int, seed: int) -> Iterator[_Submission]:
    columns = log.jobs.submit, log.jobs.gpus, log.jobs.limit, log.jobs.duration
    rows = enumerate(zip(*(column.tolist() for column in columns), strict=True))
    jobs = sorted(_Submission(time, 0, log.segment, row, *rest) for row, (time, *rest) in rows)
    if log.resample is None:
        yield from jobs
        return
    days = defaultdict(list)
    for job in jobs:
        day, offset = divmod(job.time - jobs[0].time, DAY_TICKS)
        days[day].append((offset, job))
    span = max(days) + 1
    for day in range(log.resample.draws):
        for offset, job in days[draw(seed, DAY, day, 0) * span >> 32]:
            since = (day * DAY_TICKS + offset) * LOAD_ONE // log.resample.load
            yield job._replace(time=start + since)


class Clients:
    def __init__(
        self, scenario: Scenario, seed: int, agenda: Agenda, records: Records, network: Network
    ) -> None:
        self._agenda, self._records, self._network = agenda, records, network
        self._scheduler_segment = scenario.scheduler_segment
        streams = [_poisson(number, client, seed) for number, client in enumerate(scenario.clients)]
        log = scenario.log
        self._stream = _logged(log, scenario.resampled_from, seed) if log else merge(*streams)
        self.exhausted = False
        self._plan()

    def complete(self, job: Job) -> None:
        self._records.log(Kind.COMPLETE, job.number, job.client)

    def _plan(self) -> None:
        if upcoming := next(self._stream, None):
            self._agenda.at(upcoming.time, Phase.SUBMIT, 0, lambda: self._submit(upcoming))
        else:
            self.exhausted = True

    def _submit(self, new: _Submission) -> None:
        number = len(self._records.jobs)
        job = Job(number, new.client, new.segment, new.gpus, new.limit, new.duration)
        self._records.jobs.append(Row(new.origin, new.gpus, new.time, new.duration))
        self._records.log(Kind.SUBMIT, number, job.client, job.gpus)
        self._network.send(
            Frame(Kind.JOB_REQUEST, number, job.segment, self._scheduler_segment, job)
        )
        self._plan()

"""The clock with what is due, and what a run leaves behind: its log, digest and totals."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum, auto
from heapq import heappop, heappush
from itertools import count

import numpy as np

from gpuvec.pool.results.outcome import PERCENTILE, WIDE_LIMB, Event, Ints, Kind, Tally, Times
from gpuvec.runtime.digest import event_hash
from gpuvec.runtime.draws import wrap

Action = Callable[[], None]
_NEVER = -1


class Phase(IntEnum):
    """The steps of one tick, in the order in which they happen."""

    END = auto()
    FAULT = auto()
    SUBMIT = auto()
    BEACON = auto()
    FORWARD = auto()
    ARRIVE = auto()
    EXPIRE = auto()
    PASS = auto()


class Agenda:
    """Actions run by tick, then phase, then rank, and then in the order of their scheduling."""

    def __init__(self) -> None:
        self.now = 0
        self._heap: list[tuple[int, Phase, int, int, Action]] = []
        self._serial = count()

    def at(self, tick: int, phase: Phase, rank: int, action: Action) -> None:
        heappush(self._heap, (tick, phase, rank, next(self._serial), action))

    def run_tick(self, latest: int) -> None:
        """Carry out the next tick in which something is due, or `latest` if that is sooner."""
        heap = self._heap
        self.now = min(heap[0][0], latest) if heap else latest
        while heap and heap[0][0] == self.now:
            heappop(heap)[-1]()


@dataclass(slots=True)
class JobRecord:
    """One job's entries in `outcome.Jobs`."""

    origin: int
    gpus: int
    submit: int
    duration: int
    start: int = _NEVER
    host: int = _NEVER
    end: int = _NEVER
    settled: int = _NEVER
    restarts: int = 0


class Meter:
    """A level, summed over the ticks since the warm-up."""

    def __init__(self, agenda: Agenda, warmup: int) -> None:
        self._agenda, self._since = agenda, warmup
        self._level = self._sum = 0

    def total(self) -> int:
        return self._sum + self._level * max(self._agenda.now - self._since, 0)

    def add(self, change: int) -> None:
        self._sum, self._since = self.total(), max(self._agenda.now, self._since)
        self._level += change


class Records:
    """What has happened. No node acts on it."""

    def __init__(self, agenda: Agenda, warmup: int) -> None:
        self.jobs: list[JobRecord] = []
        self.in_use, self.queued = Meter(agenda, warmup), Meter(agenda, warmup)
        self.settled = self.events = 0
        self.progress = 0  # the tick of the latest submission or job end
        self.digest = 0, 0
        self._agenda, self._warmup = agenda, warmup
        self._pending: list[Event] = []

    def log(self, kind: Kind, subject: int, place: int = 0, value: int = 0) -> None:
        now = self._agenda.now
        self._pending.append(Event(now, int(kind), subject, place, value))
        if kind in (Kind.SUBMIT, Kind.END):
            self.progress = now
        elif kind in (Kind.COMPLETE, Kind.REJECT):
            self.jobs[subject].settled = now
            self.settled += 1

    def flush(self) -> list[Event]:
        """The events logged since the last flush, sorted."""
        events, self._pending = sorted(self._pending), []
        for event in events:
            high, low = event_hash(*event)
            self.digest = wrap(self.digest[0] + high), wrap(self.digest[1] + low)
        self.events += len(events)
        return events

    def tally(self) -> Tally:
        jobs = [job for job in self.jobs if job.submit >= self._warmup]
        unfinished = [job for job in jobs if job.settled == _NEVER]
        settled = [job for job in jobs if job.settled != _NEVER]
        completed = [job for job in settled if job.end != _NEVER]
        rejected = [job for job in settled if job.end == _NEVER]
        waiting = [job for job in unfinished if job.start == _NEVER]
        return Tally(
            jct=_times([job.settled - job.submit for job in completed]),
            wait=_times([job.start - job.submit for job in jobs if job.start != _NEVER]),
            rejected=np.int64(len(rejected)),
            unfinished=np.int64(len(unfinished)),
            waiting=np.int64(len(waiting)),
            waited=_wide(sum(self._agenda.now - job.submit for job in waiting)),
            accepted_work=_work(completed + unfinished),
            rejected_work=_work(rejected),
            unfinished_work=_work(unfinished),
            restarts=np.int64(sum(job.restarts for job in jobs)),
            submit_span=np.int64(jobs[-1].submit - jobs[0].submit if jobs else 0),
            unsettled=np.int64(len(self.jobs) - self.settled),
        )


def _wide(total: int) -> Ints:
    return np.array(divmod(total, 2**WIDE_LIMB), np.int64)


def _work(jobs: list[JobRecord]) -> Ints:
    return _wide(sum(job.gpus * job.duration for job in jobs))


def _times(spans: list[int]) -> Times:
    ordered = sorted(spans) or [0]
    rank, part = divmod(PERCENTILE * (len(ordered) - 1), 100)
    around = np.array([ordered[rank], ordered[rank + (part > 0)]], np.int64)
    return Times(np.int64(len(spans)), _wide(sum(spans)), around)

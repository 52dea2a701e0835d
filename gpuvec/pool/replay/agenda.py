"""The clock with what is due, and what a run leaves behind: its log, digest and totals."""

from collections.abc import Callable
from enum import IntEnum, auto
from heapq import heappop, heappush
from itertools import count

import numpy as np

from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.model.units import Ints
from gpuvec.pool.replay.jobs import NOT_YET, JobRecord
from gpuvec.pool.results.outcome import PERCENTILE, WIDE_LIMB, Event, Kind, Tally, Times
from gpuvec.runtime.digest import event_hash
from gpuvec.runtime.draws import wrap

Action = Callable[[], None]


class Phase(IntEnum):
    """The steps of one tick, in the order in which they happen."""

    END = auto()  # or a demotion
    FAULT = auto()  # or maintenance
    SUBMIT = auto()
    BEACON = auto()
    FORWARD = auto()
    ARRIVE = auto()
    EXPIRE = auto()
    PASS = auto()


class Agenda:
    """The clock, what is due, and the record of what has happened.

    Actions run by tick, then phase, then rank, and then in the order of their scheduling.
    """

    def __init__(self, scenario: Scenario) -> None:
        self.now, self._warmup = 0, scenario.warmup
        self._due: list[tuple[int, Phase, int, int, Action]] = []  # a heap
        self._serial = count()
        self._logged: list[Event] = []  # in this tick
        self.jobs: list[JobRecord] = []
        self.settled = self.events = 0
        self.progress = 0  # the tick of the latest submission, job end or demotion
        self.digest = 0, 0
        self.in_use, self.queued = [0] * (len(scenario.draws) or 1), 0  # GPUs by draw, and jobs
        self.gpu_time, self.queue_time = self.in_use.copy(), 0  # those x ticks, since the warm-up

    def at(self, tick: int, phase: Phase, rank: int, action: Action) -> None:
        heappush(self._due, (tick, phase, rank, next(self._serial), action))

    def log(self, kind: Kind, subject: int, place: int = 0, value: int = 0) -> None:
        self._logged.append(Event(self.now, int(kind), subject, place, value))
        if kind in (Kind.SUBMIT, Kind.END):
            self.progress = self.now
        elif kind in (Kind.COMPLETE, Kind.REJECT):
            self.jobs[subject].settled = self.now
            self.settled += 1

    def run_tick(self, latest: int) -> list[Event]:
        """Carry out the next tick in which something is due, or `latest`, and give its events."""
        due, since = self._due, max(self.now, self._warmup)
        self.now, self._logged = min(due[0][0], latest) if due else latest, []
        elapsed = max(self.now - since, 0)
        for draw, amount in enumerate(self.in_use):
            self.gpu_time[draw] += amount * elapsed
        self.queue_time += self.queued * elapsed
        while due and due[0][0] == self.now:
            heappop(due)[-1]()
        for event in self._logged:
            high, low = event_hash(*event)
            self.digest = wrap(self.digest[0] + high), wrap(self.digest[1] + low)
        self.events += len(self._logged)
        return sorted(self._logged)

    def tally(self) -> Tally:
        jobs = [job for job in self.jobs if job.submit >= self._warmup and not job.carried]
        unfinished = [job for job in jobs if job.settled == NOT_YET]
        settled = [job for job in jobs if job.settled != NOT_YET]
        completed = [job for job in settled if job.end != NOT_YET]
        rejected = [job for job in settled if job.end == NOT_YET]
        waiting = [job for job in unfinished if job.start == NOT_YET]
        return Tally(
            jct=_times([job.settled - job.submit for job in completed]),
            wait=_times([job.wait for job in jobs if job.start != NOT_YET]),
            rejected=np.int64(len(rejected)),
            unfinished=np.int64(len(unfinished)),
            waiting=np.int64(len(waiting)),
            waited=_wide(sum(self.now - job.submit for job in waiting)),
            accepted_work=_work(completed + unfinished),
            rejected_work=_work(rejected),
            unfinished_work=_work(unfinished),
            restarts=np.int64(sum(job.restarts for job in jobs)),
            submit_span=np.int64(jobs[-1].submit - jobs[0].submit if jobs else 0),
            preemptions=np.int64(sum(job.preemptions for job in jobs)),
            timed_out=np.int64(sum(job.timed_out for job in jobs)),
            lost_work=_wide(sum(job.amount * job.lost for job in jobs)),
        )


def _wide(total: int) -> Ints:
    return np.array(divmod(total, 2**WIDE_LIMB), np.int64)


def _work(jobs: list[JobRecord]) -> Ints:
    return _wide(sum(job.amount * job.duration for job in jobs))


def _times(spans: list[int]) -> Times:
    ordered = sorted(spans) or [0]
    rank, part = divmod(PERCENTILE * (len(ordered) - 1), 100)
    around = np.array([ordered[rank], ordered[rank + (part > 0)]], np.int64)
    return Times(np.int64(len(spans)), _wide(sum(spans)), around)

"""What each job of a seed waited for, from its events. docs/traces.md defines the causes.

It looks only at what was idle while a job waited, and so holds under any queue order.
"""

import heapq
from array import array
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.model.units import Ints
from gpuvec.pool.policies.base import Need
from gpuvec.pool.results.idle import Cause, Holding, Idle
from gpuvec.pool.results.outcome import Kind

_CLOSING = {Kind.LOST: Cause.NETWORK, Kind.DOWN: Cause.FAILURE, Kind.DRAIN: Cause.MAINTENANCE}
_OPENING = {Kind.KNOWN: Cause.NETWORK, Kind.UP: Cause.FAILURE, Kind.UNDRAIN: Cause.MAINTENANCE}
_STOPS = Kind.END, Kind.KILL, Kind.PREEMPT
_OF_LEASES = *_STOPS, Kind.JOB_DONE, Kind.QUEUE, Kind.LEASE, Kind.SHARE
KINDS = *_CLOSING, *_OPENING, Kind.SUBMIT, Kind.START, *_OF_LEASES  # the events that it reads


class Waits(NamedTuple):
    ticks: Ints  # [job, Cause]
    overtaken: Ints  # [job] the leases that later jobs were granted while it was in the queue
    idle: list[int]  # [Cause] the GPUs that it kept from waiting jobs x ticks, as events count GPUs


class _Grants:
    """A Fenwick tree of the leases so far, by job."""

    def __init__(self, jobs: int) -> None:
        self._sums = array("q", bytes(8 * jobs))

    def add(self, job: int) -> None:
        while job > 0:
            self._sums[job] += 1
            job -= job & -job

    def after(self, job: int) -> int:
        count, job = 0, job + 1
        while job < len(self._sums):
            count += self._sums[job]
            job += job & -job
        return count


@dataclass(eq=False, slots=True)
class _Line:
    """The waiting jobs of one need and, where there are caps, of one user."""

    need: Need
    parts: int
    user: int
    jobs: list[int] = field(default_factory=list)  # in the order of submission
    # So far, those in which it was at its cap, and in which enough GPUs were idle for one job.
    capped_ticks: int = 0
    roomy_ticks: int = 0


@dataclass(eq=False, slots=True)
class _Job:
    """One that has been submitted, and that may yet wait or holds a lease."""

    line: _Line
    since: int  # when its present stage began
    cause: Cause | None = Cause.NETWORK  # of that stage; GPUS in the queue, and None as it runs
    ticks: list[int] = field(default_factory=lambda: [0] * len(Cause))
    leased: bool = False
    hosts: list[int] = field(default_factory=list)  # on which it has holdings
    left: tuple[int, int, int] | None = None  # the tick, host and slot of its last shared GPU

    def settle(self, sign: int) -> None:
        """Takes off its line's ticks as it joins, and adds them as it leaves."""
        capped, roomy = sign * self.line.capped_ticks, sign * self.line.roomy_ticks
        self.ticks[Cause.CAP] += capped
        self.ticks[Cause.EARLIER_JOBS] += roomy
        self.ticks[Cause.GPUS] -= capped + roomy


class _Pool:
    def __init__(self, scenario: Scenario, origin: Ints) -> None:
        self._scenario, self._origin, self._idle = scenario, origin, Idle(scenario)
        self._capped, self.idle = scenario.users.capped, [0] * len(Cause)
        self.ticks = np.zeros((len(origin), len(Cause)), np.int64)
        self.overtaken, self._grants = np.zeros(len(origin), np.int64), _Grants(len(origin))
        self._jobs: dict[int, _Job] = {}
        self._lines: dict[tuple[Need, int, int], _Line] = {}
        self._waiting: set[_Line] = set()  # those that have jobs
        self._parts, self._leases = Counter[int](), Counter[int]()  # by user
        self._heard: list[tuple[int, int]] = []  # a heap of JobDones' arrivals, with their jobs
        self._now = 0

    def reach(self, time: int) -> None:
        while self._heard and self._heard[0][0] <= time:
            arrival, number = heapq.heappop(self._heard)
            self._wait_until(arrival)
            self._finish(number)
        self._wait_until(time)

    def follow(self, kind: int, number: int, place: int, value: int) -> None:
        """An event of the present tick."""
        if kind in _CLOSING or kind in _OPENING:
            hosts = self._idle.closed[(_CLOSING if kind in _CLOSING else _OPENING)[Kind(kind)]]
            (hosts.add if kind in _CLOSING else hosts.discard)(number)
            self._idle.changed.add(number)
        elif kind == Kind.SUBMIT:
            self._submit(number)
        elif (job := self._jobs.get(number)) is None:
            return  # it has finished
        elif kind == Kind.QUEUE:
            self._enqueue(number, job)
        elif kind == Kind.LEASE:
            self._grant(number, job, place)
        elif kind == Kind.SHARE:
            self._share(number, job, place, value)
        elif kind == Kind.START:
            self._start(number, job, place, value)
        elif kind != Kind.JOB_DONE:
            self._stop(number, job, kind)
        elif place == self._scenario.scheduler_segment:
            heapq.heappush(self._heard, (self._now + value, number))

    def close(self) -> None:
        for number, job in self._jobs.items():
            self.overtaken[number] += self._grants.after(number) * (job.cause == Cause.GPUS)
            self._enter(job, None)
            self.ticks[number] = job.ticks

    def _submit(self, number: int) -> None:
        scenario, origin = self._scenario, self._origin[number]
        if scenario.accepted[origin]:
            need = Need(*(int(getattr(scenario.requests, name)[origin]) for name in Need._fields))
            key = need, int(scenario.amounts[origin]), int(scenario.requests.user[origin])
            key = key if self._capped else (*key[:2], 0)
            self._jobs[number] = _Job(self._lines.setdefault(key, _Line(*key)), self._now)

    def _enter(self, job: _Job, cause: Cause | None) -> None:
        """Ends its present stage."""
        if job.cause == Cause.GPUS:
            job.settle(1)
        if job.cause is not None:
            job.ticks[job.cause] += self._now - job.since
        job.cause, job.since = cause, self._now
        if cause == Cause.GPUS:
            job.settle(-1)

    def _enqueue(self, number: int, job: _Job) -> None:
        if job.leased and job.cause == Cause.NETWORK and self._scenario.failing:
            job.cause = Cause.FAILURE  # its grant went to a host that had failed
        self._release(number, job)
        self._enter(job, Cause.GPUS)
        insort(job.line.jobs, number)
        self.overtaken[number] -= self._grants.after(number)
        self._waiting.add(job.line)

    def _grant(self, number: int, job: _Job, lowest: int) -> None:
        line = job.line
        del line.jobs[bisect_left(line.jobs, number)]
        if not line.jobs:
            self._waiting.remove(line)
        self.overtaken[number] += self._grants.after(number)
        self._grants.add(number)
        self._enter(job, Cause.NETWORK)
        self._charge(job, 1)
        if self._scenario.buses and not line.need.share:
            for host, gpus in self._idle.guess(line.need, lowest):
                self._hold(number, job, host, Holding(gpus * self._scenario.unit, gpus))

    def _share(self, number: int, job: _Job, host: int, slot: int) -> None:
        """A tick in which a job is granted can have the same event for the GPU that it left."""
        if not (job.leased and job.cause == Cause.NETWORK and job.since == self._now):
            return
        if job.left == (self._now, host, slot):
            job.left = None
        else:
            self._hold(number, job, host, Holding(job.line.parts, 0, slot))

    def _start(self, number: int, job: _Job, host: int, parts: int) -> None:
        """On one of its hosts, each of which has an event."""
        need = job.line.need
        if job.cause is not None:
            self._enter(job, None)
            if not need.share:
                self._vacate(number, job)
        if not need.share:
            whole = not need.nodes and parts < job.line.parts
            gpus = self._scenario.hosts[host].gpus if whole else parts // self._scenario.unit
            self._hold(number, job, host, Holding(parts, gpus))

    def _stop(self, number: int, job: _Job, kind: int) -> None:
        if kind == Kind.END and not self._scenario.buses:
            return self._finish(number)
        if kind != Kind.END:
            if job.cause is None and not self._scenario.resumes:
                job.cause = Cause.KILLED
            self._enter(job, Cause.FAILURE)
        for host in job.hosts:
            obstacle = Cause.NETWORK if kind == Kind.END else Cause.FAILURE
            self._idle.holdings[host][number].obstacle = obstacle
            self._idle.changed.add(host)

    def _finish(self, number: int) -> None:
        self._release(number, job := self._jobs.pop(number))
        self.ticks[number] = job.ticks

    def _hold(self, number: int, job: _Job, host: int, holding: Holding) -> None:
        self._idle.holdings[host][number] = holding
        self._idle.changed.add(host)
        job.hosts.append(host)

    def _vacate(self, number: int, job: _Job) -> None:
        while job.hosts:
            self._idle.changed.add(host := job.hosts.pop())
            if (slot := self._idle.holdings[host].pop(number).slot) is not None:
                job.left = self._now, host, slot

    def _release(self, number: int, job: _Job) -> None:
        if job.leased:
            self._vacate(number, job)
            self._charge(job, -1)

    def _charge(self, job: _Job, sign: int) -> None:
        job.leased, user = sign > 0, job.line.user
        self._parts[user] += sign * job.line.parts
        self._leases[user] += sign

    def _wait_until(self, time: int) -> None:
        """The jobs that have waited longest claim the idle GPUs, so that none excuses two."""
        took, counted = time - self._now, max(time - max(self._now, self._scenario.warmup), 0)
        self._now = time
        if not (took and self._waiting):
            return
        idle, claimed, heads = self._idle.parts(), 0, []
        for line in self._waiting:
            if self._capped and self._at_its_cap(line):
                line.capped_ticks += took
            elif line.parts <= idle:
                line.roomy_ticks += took
                heads.append((line.jobs[0], 0, line))
        heapq.heapify(heads)
        while heads:
            number, place, line = heapq.heappop(heads)
            if claimed + line.parts <= idle:
                cause, job = self._idle.cause(line.need, line.parts, claimed), self._jobs[number]
                job.ticks[cause] += took
                job.ticks[Cause.EARLIER_JOBS] -= took
                self.idle[cause] += line.parts * counted
                claimed += line.parts
                if place + 1 < len(line.jobs):
                    heapq.heappush(heads, (line.jobs[place + 1], place + 1, line))

    def _at_its_cap(self, line: _Line) -> bool:
        users, user = self._scenario.users, line.user
        too_many = self._parts[user] + line.parts > int(users.max_gpus[user]) * self._scenario.unit
        return too_many or self._leases[user] >= int(users.max_jobs[user])


def waits(scenario: Scenario, origin: Ints, blocks: Iterable[Ints], end: int) -> Waits:
    """From all the events of `KINDS`, in blocks that split no tick."""
    # With no network, a job starts in the pass that grants it. With one, it can be revoked in the
    # tick in which it starts.
    order = (Kind.START, *_OF_LEASES) if scenario.buses else (*_OF_LEASES, Kind.START)
    turn = np.zeros(len(Kind), np.int64)
    turn[list(order)] = 1 + np.arange(len(order))
    pool = _Pool(scenario, origin)
    for block in blocks:
        for time, *event in block[np.lexsort((turn[block[:, 1]], block[:, 0]))].tolist():
            pool.reach(time)
            pool.follow(*event)
    pool.reach(end)
    pool.close()
    return Waits(pool.ticks, pool.overtaken, pool.idle)

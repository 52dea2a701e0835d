"""The base classes of queue orders and placements in plain Python."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from typing import Any

from gpuvec.pool.policies.base import NEVER, Need
from gpuvec.pool.replay.books import Books, Lease, Offer
from gpuvec.pool.replay.jobs import JobRecord
from gpuvec.pool.replay.room import ByHost, Room

Choice = tuple[JobRecord, Offer]
Ordinal = Any  # an integer or a tuple of them, and the same for all the jobs of one queue


class QueueTwin:
    """A queue order. `policy` has its parameters."""

    def __init__(self, policy: Any, books: Books) -> None:
        self.policy, self.books = policy, books
        self.waiting: list[JobRecord] = []  # by key, and then by place
        self.keys: dict[JobRecord, tuple[Ordinal, int]] = {}  # those two
        self.ranks: dict[JobRecord, Ordinal] = {}  # of waiting jobs, where there is preemption
        self._running: list[tuple[Ordinal, Lease]] = []
        self._ranked_at = -1

    def key(self, job: JobRecord) -> Ordinal:
        return 0

    def rank(self, job: JobRecord) -> Ordinal:
        """That of a job that is running, or is joining the queue."""
        return -job.priority

    def demoted_in(self, job: JobRecord) -> int:
        return NEVER

    def choose(self) -> Choice | None:
        """The next job, and what it may have. The pass ends if it neither fits nor can preempt."""
        return next(((job, Offer(self.books)) for job in self.seen()), None)

    def seen(self) -> Iterator[JobRecord]:
        """The waiting jobs that are within their users' caps."""
        books = self.books
        return filter(books.within_caps, self.waiting) if books.capped else iter(self.waiting)

    def add(self, job: JobRecord) -> None:
        if self.books.scenario.preemption:
            self.ranks[job] = self.rank(job)
        self.keys[job] = self.key(job), job.place
        insort(self.waiting, job, key=self.keys.__getitem__)

    def remove(self, job: JobRecord) -> None:
        """The job is about to be granted a lease."""
        del self.waiting[bisect_left(self.waiting, self.keys[job], key=self.keys.__getitem__)]
        del self.keys[job]
        self.ranks.pop(job, None)

    def first_to_start(self, jobs: Iterable[JobRecord]) -> JobRecord | None:
        """Of waiting jobs in rising order of rank, the first that fits or can preempt."""
        offer, room, released = Offer(self.books), None, []
        hopeless: set[Need] = set()  # later jobs may preempt no more than earlier ones
        for job in jobs:
            if job.need in hopeless:
                continue
            if offer.fits(job.need):
                return job
            if room is None:
                room, released = self.books.room.copy(), self._outranked_by(job)
                for _, lease in released:
                    room.give(lease.booked)
            while released and released[-1][0] <= self.ranks[job]:
                room.take(released.pop()[1].booked)
            if room.fits(job.need):
                return job
            hopeless.add(job.need)
        return None

    def victim(self, job: JobRecord) -> Lease | None:
        """The next lease that a job which does not fit preempts, if it can."""
        room = self.books.room.copy()
        for _, lease in self._outranked_by(job):
            room.give(lease.booked)
            if room.fits(job.need):
                return lease
        return None

    def _outranked_by(self, job: JobRecord) -> list[tuple[Ordinal, Lease]]:
        """The leases that the job may preempt, with their ranks, by falling rank and place."""
        books, rank = self.books, self.ranks[job]
        if books.now > self._ranked_at:  # within a pass no rank changes, and no lease joins these
            self._running = [(self.rank(lease.job), lease) for lease in books.preemptible()]
            self._running.sort(key=lambda pair: (pair[0], pair[1].job.place), reverse=True)
            self._ranked_at = books.now
        return [pair for pair in self._running if pair[0] > rank and pair[1].running]


class PlacementTwin:
    """A placement. `policy` has its parameters."""

    def __init__(self, policy: Any, books: Books) -> None:
        self.policy, self.books = policy, books
        self.cursor = 0  # the host from which a job of several takes them

    def choose(self, with_room: ByHost) -> int:
        """One of these hosts, for a job that takes only one."""
        raise NotImplementedError

    def place(self, job: JobRecord, room: Room) -> ByHost:
        """What a job that fits is about to book, with its last host last."""
        if with_room := room.single_hosts(job.need):
            return {self.choose(with_room): job.gpus}
        return room.spread(job.need, self.cursor)

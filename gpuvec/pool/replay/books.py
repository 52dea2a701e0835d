"""The scheduler's books of GPUs and leases, and the base classes of the policies that read them."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.replay.agenda import JobRecord

Free = dict[int, int]  # GPUs, by known host


@dataclass(eq=False)
class Lease:
    job: JobRecord
    used: dict[int, int]  # GPUs, by host
    booked: dict[int, int]  # likewise. A job that spans books whole hosts
    failures: dict[int, int]  # by host, as its latest beacon showed them at the grant
    due: int
    grants: int = 0  # that have reached its hosts
    revoked: bool = False


Choice = tuple[JobRecord, Free]  # a job, and the GPUs that it may have


class Books:
    def __init__(self, scenario: Scenario) -> None:
        self.now = 0  # the tick of the latest pass
        self.free: Free = {}
        self.leases: dict[int, set[Lease]] = {}  # by host, known or not
        self.sizes = [host.gpus for host in scenario.hosts]
        self.largest_host = scenario.largest_host

    def add_host(self, host: int) -> None:
        leases = self.leases.setdefault(host, set())
        self.free[host] = self.sizes[host] - sum(lease.booked[host] for lease in leases)

    def book(self, lease: Lease) -> None:
        for host, gpus in lease.booked.items():
            self.leases[host].add(lease)
            self.free[host] -= gpus

    def release(self, lease: Lease) -> None:
        for host in lease.booked:
            self.leases[host].remove(lease)
        _give_back(lease, self.free)

    def outlook(self) -> Iterator[tuple[int, Free]]:
        """Each time at which leases are due, and what would be free if all were released then."""
        later = dict(self.free)
        by_due = sorted(set().union(*self.leases.values()), key=lambda lease: lease.due)
        for due, leases in groupby(by_due, lambda lease: lease.due):
            for lease in leases:
                _give_back(lease, later)
            yield due, later

    @staticmethod
    def with_room(gpus: int, free: Free) -> Free:
        return {host: count for host, count in free.items() if count >= gpus}

    def fits(self, gpus: int, free: Free | None = None) -> bool:
        free = self.free if free is None else free
        if gpus <= self.largest_host:
            return gpus <= max(free.values(), default=0)
        return gpus <= sum(count for host, count in free.items() if count == self.sizes[host])

    def bookings(self, gpus: int, free: Free, first: int) -> dict[int, int]:
        """What a job that fits books, in order: on that host, or on wholly free ones from there."""
        if gpus <= self.largest_host:
            return {first: gpus}
        booked = {}
        for host in sorted(free, key=lambda host: (host < first, host)):
            if gpus > 0 and free[host] == self.sizes[host]:
                booked[host] = free[host]
                gpus -= free[host]
        return booked


def _give_back(lease: Lease, free: Free) -> None:
    for host, gpus in lease.booked.items():
        if host in free:
            free[host] += gpus


class QueueTwin:
    """A queue order in plain Python. `policy` has its parameters."""

    def __init__(self, policy: Any, books: Books) -> None:
        self.policy, self.books = policy, books
        self.waiting: list[JobRecord] = []  # by rank, and then by place

    def rank(self, job: JobRecord) -> int:
        return 0

    def choose(self) -> Choice | None:
        """The next job of a queue that is not empty. The pass ends if it does not fit."""
        return self.waiting[0], self.books.free

    def add(self, job: JobRecord) -> None:
        insort(self.waiting, job, key=self._order)

    def remove(self, job: JobRecord) -> None:
        """The job is about to be granted a lease."""
        del self.waiting[bisect_left(self.waiting, self._order(job), key=self._order)]

    def _order(self, job: JobRecord) -> tuple[int, int]:
        return self.rank(job), job.place


class PlacementTwin:
    """A placement in plain Python. `policy` has its parameters."""

    def __init__(self, policy: Any, books: Books) -> None:
        self.policy, self.books = policy, books
        self.cursor = 0  # the host from which a job that spans takes its hosts

    def choose(self, with_room: Free) -> int:
        """One of these hosts, for a job that does not span."""
        raise NotImplementedError

    def first_host(self, job: JobRecord, free: Free) -> int:
        spans = job.gpus > self.books.largest_host
        return self.cursor if spans else self.choose(self.books.with_room(job.gpus, free))

    def update(self, job: JobRecord, free: Free, last_host: int) -> None:
        """The job is about to be granted a lease."""

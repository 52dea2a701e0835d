"""The scheduler's books of GPUs and leases, and the base classes of the policies that read them."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from gpuvec.pool.model.scenario import Scenario

Free = dict[int, int]  # GPUs, by known host


class Request(NamedTuple):
    """A job, as its client submits it. Requests sort in the order of their submission."""

    submit: int
    client: int
    segment: int  # its client's
    origin: int  # its client, or its row in the log
    gpus: int
    limit: int
    duration: int  # for its hosts: the scheduler goes by the limit
    number: int = -1  # until it is submitted


class Share(NamedTuple):
    """One host's part of a lease."""

    booked: int
    used: int


@dataclass(frozen=True, eq=False)
class Lease:
    job: Request
    shares: dict[int, Share]  # by host, in rising order
    failures: dict[int, int]  # by host, as its latest beacon showed them at the grant
    due: int


Choice = tuple[Request, Free]  # a job, and the GPUs that it may have


class Books:
    def __init__(self, scenario: Scenario) -> None:
        self.now = 0  # the tick of the latest pass
        self.free: Free = {}
        self.leases: dict[int, set[Lease]] = {}  # by host, known or not
        self.places: dict[int, int] = {}  # in the queue, by job
        self.restarts: Counter[int] = Counter()  # by job
        self.sizes = [host.gpus for host in scenario.hosts]
        self.largest_host = scenario.largest_host

    def add_host(self, host: int) -> None:
        leases = self.leases.setdefault(host, set())
        self.free[host] = self.sizes[host] - sum(lease.shares[host].booked for lease in leases)

    def book(self, lease: Lease) -> None:
        for host, share in lease.shares.items():
            self.leases[host].add(lease)
            self.free[host] -= share.booked

    def release(self, lease: Lease) -> None:
        for host in lease.shares:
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

    def shares(self, gpus: int, free: Free, first: int) -> dict[int, Share]:
        """What a job that fits takes, in order: that host, or wholly free ones from there on."""
        if gpus <= self.largest_host:
            return {first: Share(gpus, gpus)}
        shares = {}
        for host in sorted(free, key=lambda host: (host < first, host)):
            if gpus > 0 and free[host] == self.sizes[host]:
                shares[host] = Share(free[host], min(free[host], gpus))
                gpus -= free[host]
        return shares


def _give_back(lease: Lease, free: Free) -> None:
    for host, share in lease.shares.items():
        if host in free:
            free[host] += share.booked


class QueueTwin:
    """A queue order in plain Python. `policy` has its parameters."""

    def __init__(self, policy: Any, books: Books) -> None:
        self.policy, self.books = policy, books
        self.waiting: list[Request] = []  # by rank, and then by place

    def rank(self, job: Request) -> int:
        return 0

    def choose(self) -> Choice | None:
        """The next job of a queue that is not empty. The pass ends if it does not fit."""
        return self.waiting[0], self.books.free

    def add(self, job: Request) -> None:
        insort(self.waiting, job, key=self._order)

    def remove(self, job: Request) -> None:
        """The job is about to be granted a lease."""
        del self.waiting[bisect_left(self.waiting, self._order(job), key=self._order)]

    def _order(self, job: Request) -> tuple[int, int]:
        return self.rank(job), self.books.places[job.number]


class PlacementTwin:
    """A placement in plain Python. `policy` has its parameters."""

    def __init__(self, policy: Any, books: Books) -> None:
        self.policy, self.books = policy, books
        self.cursor = 0  # the host from which a job that spans takes its hosts

    def choose(self, with_room: Free) -> int:
        """One of these hosts, for a job that does not span."""
        raise NotImplementedError

    def first_host(self, job: Request, free: Free) -> int:
        spans = job.gpus > self.books.largest_host
        return self.cursor if spans else self.choose(self.books.with_room(job.gpus, free))

    def update(self, job: Request, free: Free, last_host: int) -> None:
        """The job is about to be granted a lease."""

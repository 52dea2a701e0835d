"""The scheduler. It sees the hosts only through their frames, and through fencing."""

from functools import partial
from importlib import import_module
from itertools import count
from typing import TYPE_CHECKING, Any

from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.replay.agenda import JobRecord, Phase
from gpuvec.pool.replay.books import Books, Free, Lease, PlacementTwin, QueueTwin
from gpuvec.pool.replay.network import Frame, Lan
from gpuvec.pool.results.outcome import Kind

if TYPE_CHECKING:
    from gpuvec.pool.replay.nodes import HostNodes


def _twin(role: str, books: Books, scenario: Scenario, seed: int) -> Any:
    """The plain version of a built-in policy, from the file of its name, or a user's as it is."""
    policy = getattr(scenario, role)
    if policy.is_built_in:
        return import_module(f"gpuvec.pool.replay.{role}s.{policy.name}").Twin(policy, books)
    from gpuvec.pool.replay.jax_policies import OwnPlacement, OwnQueue  # which import JAX

    return (OwnQueue if role == "queue" else OwnPlacement)(books, scenario, seed)


class SchedulerNode:
    hosts: "HostNodes"  # set once they are made, since they need the scheduler too

    def __init__(self, scenario: Scenario, seed: int, lan: Lan) -> None:
        self.segment, self._client_segments = scenario.scheduler_segment, scenario.client_segments
        self._agenda, self._lan, self._specs = lan.agenda, lan, scenario.hosts
        self._books = books = Books(scenario)
        self._pool_gpus, self._places = scenario.gpus, count()
        self._failures: dict[int, int] = {}  # in the latest beacon, by host
        self._deadlines: dict[int, int] = {}  # by host
        self._pass_is_due = False
        for host in range(0 if scenario.buses else len(scenario.hosts)):
            self._failures[host] = 0
            books.add_host(host)
        self._queue: QueueTwin = _twin("queue", books, scenario, seed)
        self._placement: PlacementTwin = _twin("placement", books, scenario, seed)

    def hear(self, host: int, failures: int) -> None:
        """A beacon has come."""
        if failures > self._failures.get(host, failures):
            self._revoke(host)
        self._failures[host] = failures
        if host not in self._books.free:
            self._books.add_host(host)
            self._agenda.log(Kind.KNOWN, host)
            self._plan_pass()
        if timeout := self._specs[host].timeout:
            self._deadlines[host] = deadline = self._agenda.now + timeout
            self._agenda.at(deadline, Phase.EXPIRE, host, partial(self._expire, host))

    def lose(self, host: int) -> None:
        del self._books.free[host]
        self._agenda.log(Kind.LOST, host)
        self._revoke(host)
        # Even with no lease revoked, this can undo a reservation that held jobs back.
        self._plan_pass()

    def request(self, job: JobRecord) -> None:
        if job.gpus > self._pool_gpus:
            self._agenda.log(Kind.REJECT, job.number)
        else:
            job.place = next(self._places)
            self._enqueue(job)

    def release(self, lease: Lease) -> None:
        self._books.release(lease)
        self._plan_pass()

    def _expire(self, host: int) -> None:
        if host in self._books.free and self._deadlines[host] == self._agenda.now:
            self.lose(host)

    def _revoke(self, host: int) -> None:
        for lease in list(self._books.leases[host]):
            if self.hosts.fence(lease):
                self._books.release(lease)
                lease.job.restarts += 1
                self._enqueue(lease.job)

    def _enqueue(self, job: JobRecord) -> None:
        self._queue.add(job)
        self._agenda.log(Kind.QUEUE, job.number, value=job.restarts)
        self._agenda.queued += 1
        self._plan_pass()

    def _plan_pass(self) -> None:
        """Only a tick that changes the books or the queue has a pass."""
        if not self._pass_is_due:
            self._pass_is_due = True
            self._agenda.at(self._agenda.now, Phase.PASS, 0, self._pass)

    def _pass(self) -> None:
        self._pass_is_due, self._books.now = False, self._agenda.now
        while self._queue.waiting and (choice := self._queue.choose()):
            if not self._books.fits(choice[0].gpus, choice[1]):
                break
            self._grant(*choice)

    def _grant(self, job: JobRecord, free: Free) -> None:
        booked = self._books.bookings(job.gpus, free, self._placement.first_host(job, free))
        *whole, last = booked
        self._queue.remove(job)
        self._placement.update(job, free, last)
        used = booked | {last: job.gpus - sum(booked[host] for host in whole)}
        failures = {host: self._failures[host] for host in booked}
        self._books.book(lease := Lease(job, used, booked, failures, self._agenda.now + job.limit))
        self._agenda.log(Kind.LEASE, job.number, min(booked), job.gpus)
        self._agenda.queued -= 1
        grant = partial(Frame, Kind.LEASE_GRANT, job.number, self.segment)
        for host in sorted(booked):
            self._lan.send(grant(self._specs[host].segment), partial(self.hosts.take_grant, lease))
        self._lan.send(grant(self._client_segments[job.client]))

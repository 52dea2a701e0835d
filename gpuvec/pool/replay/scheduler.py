"""The scheduler. It sees the hosts only through their frames, and through fencing."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.policies import is_built_in
from gpuvec.pool.replay.books import Books, Free, Lease, PlacementTwin, QueueTwin, Request
from gpuvec.pool.replay.network import Beacon, Frame, Grant, Lan
from gpuvec.pool.replay.records import Phase
from gpuvec.pool.results.outcome import Kind

Fence = Callable[[Lease], bool]


def _twin(role: str, books: Books, scenario: Scenario, seed: int) -> Any:
    """The plain version of a built-in policy, from the file of its name, or a user's as it is."""
    policy = getattr(scenario, role)
    if is_built_in(type(policy)):
        return import_module(f"gpuvec.pool.replay.{role}s.{policy.name}").Twin(policy, books)
    from gpuvec.pool.replay.jax_policies import OwnPlacement, OwnQueue  # which import JAX

    return (OwnQueue if role == "queue" else OwnPlacement)(books, scenario, seed)


class SchedulerNode:
    def __init__(self, scenario: Scenario, seed: int, network: Lan, fence: Fence) -> None:
        self.segment = scenario.scheduler_segment
        self._agenda, self._records, self._network = network.agenda, network.records, network
        self._fence, self._pool_gpus = fence, scenario.gpus
        self._books = books = Books(scenario)
        self._beacons: dict[int, Beacon] = {}  # the latest, by host
        self._deadlines: dict[int, int] = {}  # by host
        self._pass_is_due = False
        for host in range(0 if scenario.buses else len(scenario.hosts)):
            self._beacons[host] = Beacon(host, segment=0, timeout=0, failures=0)
            books.add_host(host)
        self._queue: QueueTwin = _twin("queue", books, scenario, seed)
        self._placement: PlacementTwin = _twin("placement", books, scenario, seed)

    def hear(self, beacon: Beacon) -> None:
        host = beacon.host
        if beacon.failures > self._beacons.get(host, beacon).failures:
            self._revoke(host)
        self._beacons[host] = beacon
        if host not in self._books.free:
            self._books.add_host(host)
            self._records.log(Kind.KNOWN, host)
            self._plan_pass()
        if beacon.timeout:
            self._deadlines[host] = deadline = self._agenda.now + beacon.timeout
            self._agenda.at(deadline, Phase.EXPIRE, host, partial(self._expire, host))

    def lose(self, host: int) -> None:
        del self._books.free[host]
        self._records.log(Kind.LOST, host)
        self._revoke(host)
        # Even with no lease revoked, this can undo a reservation that held jobs back.
        self._plan_pass()

    def request(self, job: Request) -> None:
        if job.gpus > self._pool_gpus:
            self._records.log(Kind.REJECT, job.number)
        else:
            self._books.places[job.number] = len(self._books.places)
            self._enqueue(job)

    def release(self, lease: Lease) -> None:
        self._books.release(lease)
        self._plan_pass()

    def _expire(self, host: int) -> None:
        if host in self._books.free and self._deadlines[host] == self._agenda.now:
            self.lose(host)

    def _revoke(self, host: int) -> None:
        for lease in list(self._books.leases[host]):
            if self._fence(lease):
                number = lease.job.number
                self._books.release(lease)
                self._books.restarts[number] += 1
                self._records.jobs[number].restarts += 1
                self._enqueue(lease.job)

    def _enqueue(self, job: Request) -> None:
        self._queue.add(job)
        self._records.log(Kind.QUEUE, job.number, value=self._books.restarts[job.number])
        self._records.queued.add(1)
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

    def _grant(self, job: Request, free: Free) -> None:
        shares = self._books.shares(job.gpus, free, self._placement.first_host(job, free))
        self._queue.remove(job)
        self._placement.update(job, free, last_host=next(reversed(shares)))
        hosts = sorted(shares)
        lease = Lease(
            job,
            shares={host: shares[host] for host in hosts},
            failures={host: self._beacons[host].failures for host in hosts},
            due=self._agenda.now + job.limit,
        )
        self._books.book(lease)
        self._records.log(Kind.LEASE, job.number, hosts[0], job.gpus)
        self._records.queued.add(-1)
        for host in *hosts, None:
            target = job.segment if host is None else self._beacons[host].segment
            self._network.send(
                Frame(Kind.LEASE_GRANT, job.number, self.segment, target, Grant(lease, host))
            )

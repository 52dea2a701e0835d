"""The scheduler. It sees the hosts only through their frames, and through fencing."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.replay.agenda import Agenda, Phase
from gpuvec.pool.replay.frames import Beacon, Frame, Grant, Job, Lease
from gpuvec.pool.replay.network import Network
from gpuvec.pool.replay.placement import Books, Shares
from gpuvec.pool.replay.queues import make_queue
from gpuvec.pool.replay.records import Records
from gpuvec.pool.results.outcome import Kind


class Scheduler:
    def __init__(
        self,
        scenario: Scenario,
        agenda: Agenda,
        records: Records,
        network: Network,
        fence: Callable[[Lease], bool],
    ) -> None:
        self.segment = scenario.scheduler_segment
        self._agenda, self._records, self._network, self._fence = agenda, records, network, fence
        self._pool_gpus = scenario.gpus
        self._books = Books(scenario.placement.name, scenario.largest_host)
        self._queue = make_queue(scenario.queue.name)
        self._places: dict[int, int] = {}  # in the queue, by job
        self._revocations: Counter[int] = Counter()  # by job
        self._beacons: dict[int, Beacon] = {}  # the latest, by host
        self._deadlines: dict[int, int] = {}  # by host
        self._pass_is_due = False

    def enrol(self, beacon: Beacon) -> None:
        """Know a host, with no event."""
        self._beacons[beacon.host] = beacon
        self._books.add_host(beacon.host, beacon.gpus)

    def hear(self, beacon: Beacon) -> None:
        host = beacon.host
        if beacon.failures > self._beacons.get(host, beacon).failures:
            self._revoke(host)
        self._beacons[host] = beacon
        if host not in self._books.free:
            self.enrol(beacon)
            self._records.log(Kind.KNOWN, host)
            self._plan_pass()
        if beacon.timeout:
            self._deadlines[host] = deadline = self._agenda.now + beacon.timeout
            self._agenda.at(deadline, Phase.EXPIRE, host, partial(self._expire, host))

    def lose(self, host: int) -> None:
        del self._books.free[host]
        self._records.log(Kind.LOST, host)
        self._revoke(host)

    def request(self, job: Job) -> None:
        if job.gpus > self._pool_gpus:
            self._records.log(Kind.REJECT, job.number)
        else:
            self._places[job.number] = len(self._places)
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
                self._revocations[number] += 1
                self._records.jobs[number].restarts += 1
                self._enqueue(lease.job)
        # Even with no lease revoked, a lost host can undo the reservation that held jobs back.
        self._plan_pass()

    def _enqueue(self, job: Job) -> None:
        self._queue.add(job, self._places[job.number])
        self._records.log(Kind.QUEUE, job.number, value=self._revocations[job.number])
        self._records.queued.add(1)
        self._plan_pass()

    def _plan_pass(self) -> None:
        """Time alone lets no job in, so only a tick that changes the books or queue needs one."""
        if not self._pass_is_due:
            self._pass_is_due = True
            self._agenda.at(self._agenda.now, Phase.PASS, 0, self._pass)

    def _pass(self) -> None:
        self._pass_is_due = False
        while choice := self._queue.take(self._books, self._agenda.now):
            self._grant(*choice)

    def _grant(self, job: Job, shares: Shares) -> None:
        hosts = sorted(shares)
        lease = Lease(
            job,
            shares={host: shares[host] for host in hosts},
            failures={host: self._beacons[host].failures for host in hosts},
            due=self._agenda.now + job.limit,
        )
        self._books.book(lease, last_host=next(reversed(shares)))
        self._records.log(Kind.LEASE, job.number, hosts[0], job.gpus)
        self._records.queued.add(-1)
        for host in *hosts, None:
            target = job.segment if host is None else self._beacons[host].segment
            self._network.send(
                Frame(Kind.LEASE_GRANT, job.number, self.segment, target, Grant(lease, host))
            )

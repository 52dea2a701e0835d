"""The scheduler. It sees the hosts only through their frames, and through fencing."""

from functools import cache, partial
from importlib import import_module
from itertools import count
from typing import TYPE_CHECKING, Any

from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.replay.agenda import Phase
from gpuvec.pool.replay.books import Books, Lease, Offer
from gpuvec.pool.replay.jobs import JobRecord
from gpuvec.pool.replay.network import Frame, Lan
from gpuvec.pool.replay.room import Room
from gpuvec.pool.replay.twins import PlacementTwin, QueueTwin
from gpuvec.pool.results.outcome import Kind

if TYPE_CHECKING:
    from gpuvec.pool.replay.hosts import HostNodes


def _twin(role: str, books: Books, seed: int) -> Any:
    """The plain version of a built-in policy, from the file of its name, or a user's as it is."""
    policy = getattr(books.scenario, role)
    if policy.is_built_in:
        return import_module(f"gpuvec.pool.replay.{role}s.{policy.name}").Twin(policy, books)
    from gpuvec.pool.replay.jax_policies import OwnPlacement, OwnQueue  # which imports JAX

    return (OwnQueue if role == "queue" else OwnPlacement)(books, seed)


class SchedulerNode:
    hosts: "HostNodes"  # set once they are made, since they need the scheduler too

    def __init__(self, scenario: Scenario, seed: int, lan: Lan) -> None:
        self.segment, self._client_segments = scenario.scheduler_segment, scenario.client_segments
        self._scenario, self._agenda, self._lan = scenario, lan.agenda, lan
        self._books = books = Books(scenario, seed, lan.agenda)
        sizes = {number: host.gpus for number, host in enumerate(scenario.hosts)}
        self._could_fit, self._places = cache(Room(scenario.hosts, sizes).fits), count()
        self._known: set[int] = set() if scenario.buses else set(sizes)
        self._drained: set[int] = set()
        self._failures = dict.fromkeys(self._known, 0)  # in the latest beacon, by host
        self._deadlines: dict[int, int] = {}  # by host
        self._pass_is_due = False
        for host in self._known:
            books.set_open(host, True)
        self._queue: QueueTwin = _twin("queue", books, seed)
        self._placement: PlacementTwin = _twin("placement", books, seed)

    def hear(self, host: int, failures: int) -> None:
        """A beacon has come."""
        if failures > self._failures.get(host, failures):
            self._revoke(host)
        self._failures[host] = failures
        if host not in self._known:
            self._known.add(host)
            self._host_changed(Kind.KNOWN, host)
        if timeout := self._scenario.hosts[host].timeout:
            self._deadlines[host] = deadline = self._agenda.now + timeout
            self._agenda.at(deadline, Phase.EXPIRE, host, partial(self._expire, host))

    def lose(self, host: int) -> None:
        self._known.remove(host)
        self._host_changed(Kind.LOST, host)
        self._revoke(host)

    def set_drained(self, host: int, drained: bool) -> None:
        (self._drained.add if drained else self._drained.remove)(host)
        self._host_changed(Kind.DRAIN if drained else Kind.UNDRAIN, host)

    def request(self, job: JobRecord) -> None:
        if self._could_fit(job.need) and job.gpus <= self._scenario.users.max_gpus[job.user]:
            job.place = next(self._places)
            self._enqueue(job)
        else:
            self._agenda.log(Kind.REJECT, job.number)

    def release(self, lease: Lease) -> None:
        self._books.release(lease)
        self._log_share(lease)
        self._plan_pass()

    def plan_demotion(self, lease: Lease, end: int) -> None:
        """The job has just started or been demoted, and its run would end in that tick."""
        if self._scenario.preemption:
            tick = self._agenda.now + self._queue.demoted_in(lease.job)
            if tick < end:
                demote = partial(self._demote, lease, end)
                self._agenda.at(tick, Phase.END, lease.job.number, demote)

    def _demote(self, lease: Lease, end: int) -> None:
        if lease.running:
            self._agenda.progress = self._agenda.now
            self.plan_demotion(lease, end)
            self._plan_pass()

    def _host_changed(self, kind: Kind, host: int) -> None:
        self._books.set_open(host, host in self._known and host not in self._drained)
        self._agenda.log(kind, host)
        # Even a host that closes can undo a reservation that held jobs back.
        self._plan_pass()

    def _expire(self, host: int) -> None:
        if host in self._known and self._deadlines[host] == self._agenda.now:
            self.lose(host)

    def _revoke(self, host: int) -> None:
        for lease in list(self._books.on_host[host]):
            if self.hosts.fence(lease):
                self.release(lease)
                lease.job.restarts += 1
                self._enqueue(lease.job)

    def _enqueue(self, job: JobRecord) -> None:
        self._queue.add(job)
        self._agenda.log(Kind.QUEUE, job.number, value=job.restarts)
        self._agenda.queued += 1
        self._plan_pass()

    def _plan_pass(self) -> None:
        """Only a tick that changes the books, the queue or a level has a pass."""
        if not self._pass_is_due:
            self._pass_is_due = True
            self._agenda.at(self._agenda.now, Phase.PASS, 0, self._pass)

    def _pass(self) -> None:
        while self._queue.waiting and (choice := self._queue.choose()):
            job, offer = choice
            if offer.fits(job.need):
                self._grant(job, offer)
            elif self._scenario.preemption and self._preempt_for(job):
                self._grant(job, Offer(self._books))
            else:
                break
        self._pass_is_due = False  # only now, since a tick has one pass, whatever that preempts

    def _preempt_for(self, job: JobRecord) -> bool:
        """Make the job fit, or else preempt nothing and give False."""
        victim = None  # and there is none for a job whose order only withholds free GPUs from it
        while not Offer(self._books).fits(job.need) and (victim := self._queue.victim(job)):
            self.hosts.stop(victim, Kind.PREEMPT)
            self.release(victim)
            self._enqueue(victim.job)
        return victim is not None

    def _grant(self, job: JobRecord, offer: Offer) -> None:
        self._queue.remove(job)
        if gpu := offer.gpu_to_join(job.need):
            lease = self._books.join(job, gpu)
        else:
            lease = self._books.lease(job, self._placement.place(job, offer.room))
        lease.failures = {host: self._failures[host] for host in lease.used}
        self._agenda.log(Kind.LEASE, job.number, min(lease.used), job.amount)
        self._log_share(lease)
        self._agenda.queued -= 1
        grant = partial(Frame, Kind.LEASE_GRANT, job.number, self.segment)
        for host in sorted(lease.used):
            segment = self._scenario.hosts[host].segment
            self._lan.send(grant(segment), partial(self.hosts.take_grant, lease))
        self._lan.send(grant(self._client_segments[job.client]))

    def _log_share(self, lease: Lease) -> None:
        if gpu := lease.shared:
            self._agenda.log(Kind.SHARE, lease.job.number, gpu.host, gpu.slot)

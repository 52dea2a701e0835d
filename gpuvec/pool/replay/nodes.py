"""The clients and their jobs, and the hosts with their beacons, failures and running jobs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from heapq import merge
from itertools import count, groupby
from operator import attrgetter

from gpuvec.pool.model.log import JobLog
from gpuvec.pool.model.scenario import Faults, Host, Purpose, Scenario
from gpuvec.pool.model.units import DAY_TICKS, LOAD_ONE
from gpuvec.pool.replay.agenda import JobRecord, Phase
from gpuvec.pool.replay.books import Lease
from gpuvec.pool.replay.network import Frame, Lan
from gpuvec.pool.replay.scheduler import SchedulerNode
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.draws import draw, exponential

_BY_SUBMISSION = attrgetter("submit")  # of equals, the lower client or the earlier row comes first


def _poisson(scenario: Scenario, number: int, seed: int) -> Iterator[JobRecord]:
    time = (client := scenario.clients[number]).start
    for index in range(client.max_jobs):
        time += exponential(draw(seed, Purpose.ARRIVAL, number, index), client.interarrival)
        duration = max(exponential(draw(seed, Purpose.DURATION, number, index), client.duration), 1)
        yield JobRecord(time, number, number, client.gpus, duration, duration)


def _logged(log: JobLog, start: int, seed: int) -> Iterator[JobRecord]:
    columns = log.submit, log.gpus, log.limit, log.duration
    rows = enumerate(zip(*(column.tolist() for column in columns), strict=True))
    jobs = sorted(
        (JobRecord(time, 0, row, *rest) for row, (time, *rest) in rows), key=_BY_SUBMISSION
    )
    if log.resample is None:
        yield from jobs
        return
    days = defaultdict(list)
    for job in jobs:
        day, offset = divmod(job.submit - jobs[0].submit, DAY_TICKS)
        days[day].append((offset, job))
    span = max(days) + 1
    for day in range(log.resample.draws):
        for offset, job in days[draw(seed, Purpose.DAY, day, 0) * span >> 32]:
            since = (day * DAY_TICKS + offset) * LOAD_ONE // log.resample.load
            yield replace(job, submit=start + since)


class ClientNodes:
    def __init__(self, scenario: Scenario, seed: int, lan: Lan, scheduler: SchedulerNode) -> None:
        self._agenda, self._lan, self._scheduler = lan.agenda, lan, scheduler
        self._segments = scenario.client_segments
        streams = [_poisson(scenario, number, seed) for number in range(len(scenario.clients))]
        self._stream: Iterator[JobRecord] = merge(*streams, key=_BY_SUBMISSION)
        if scenario.log:
            self._stream = _logged(scenario.log, scenario.resampled_from, seed)
        self._plan()

    def _plan(self) -> None:
        self.upcoming = job = next(self._stream, None)
        if job:
            self._agenda.at(job.submit, Phase.SUBMIT, 0, partial(self._submit, job))

    def _submit(self, job: JobRecord) -> None:
        job.number = len(self._agenda.jobs)
        self._agenda.jobs.append(job)
        self._agenda.log(Kind.SUBMIT, job.number, job.client, job.gpus)
        scheduler, source = self._scheduler, self._segments[job.client]
        request = Frame(Kind.JOB_REQUEST, job.number, source, scheduler.segment)
        self._lan.send(request, lambda _: scheduler.request(job))
        self._plan()


def _states(number: int, host: Host[int], faults: Faults, seed: int) -> Iterator[tuple[int, bool]]:
    """Each tick in which a fault begins or ends, and whether any covers the host from then."""
    scheduled = sorted(edge for at, until in faults for edge in ((at, 1), (until, -1)))
    edges = merge(scheduled, _random_edges(number, host, seed) if host.mtbf else ())
    covering = 0
    for tick, group in groupby(edges, lambda edge: edge[0]):
        covering += sum(change for _, change in group)
        yield tick, covering > 0


def _random_edges(number: int, host: Host[int], seed: int) -> Iterator[tuple[int, int]]:
    tick, turns = 0, [(Purpose.FAILURE, host.mtbf, 1), (Purpose.REPAIR, host.mttr, -1)]
    for index in count():
        for purpose, mean, change in turns:
            tick += max(exponential(draw(seed, purpose, number, index), mean), 1)
            yield tick, change


@dataclass
class _Machine:
    number: int
    spec: Host[int]
    phase: int  # ticks from its first beacon to its second
    states: Iterator[tuple[int, bool]]
    down: bool = False
    failures: int = 0
    running: set[Lease] = field(default_factory=set)


class HostNodes:
    """With no network, the scheduler learns of each failure and return as it happens."""

    def __init__(self, scenario: Scenario, seed: int, lan: Lan, scheduler: SchedulerNode) -> None:
        self._agenda, self._lan, self._scheduler = lan.agenda, lan, scheduler
        self._client_segments = scenario.client_segments
        self._machines: list[_Machine] = []
        for number, (spec, faults) in enumerate(zip(scenario.hosts, scenario.faults, strict=True)):
            phase = 1 + ((draw(seed, Purpose.BEACON, number, 0) >> 16) * spec.beacon_interval >> 16)
            machine = _Machine(number, spec, phase, _states(number, spec, faults, seed))
            self._machines.append(machine)
            self._plan_state(machine)
            if lan.buses:
                self._plan_beacon(machine, 0, phase)

    def take_grant(self, lease: Lease, segment: int) -> None:
        """The last grant of a lease starts its job, if the lease and its hosts are sound."""
        lease.grants += 1
        sound = (self._machines[host].failures == seen for host, seen in lease.failures.items())
        if lease.grants == len(lease.used) and not lease.revoked and all(sound):
            self._start(lease, segment)

    def fence(self, lease: Lease) -> bool:
        """Make sure that a lease runs no further. False if its job has ended already."""
        lease.revoked = lease.job.end < 0
        if self._is_running(lease):
            self._stop(lease, Kind.KILL)
        return lease.revoked

    def _is_running(self, lease: Lease) -> bool:
        return lease in self._machines[min(lease.used)].running

    def _start(self, lease: Lease, segment: int) -> None:
        job, now = lease.job, self._agenda.now
        for host, gpus in lease.used.items():
            self._machines[host].running.add(lease)
            self._agenda.log(Kind.START, job.number, host, gpus)
        self._agenda.in_use += job.gpus
        job.start, job.host = now, min(lease.used)
        end = partial(self._end, lease, segment)
        self._agenda.at(now + job.duration, Phase.END, job.number, end)
        self._lan.send(Frame(Kind.JOB_START, job.number, segment, self._scheduler.segment))

    def _end(self, lease: Lease, segment: int) -> None:
        if self._is_running(lease):
            self._stop(lease, Kind.END)
            lease.job.end = self._agenda.now
            done = Frame(Kind.JOB_DONE, lease.job.number, segment, None)
            self._lan.send(done, partial(self._hear_done, lease))

    def _hear_done(self, lease: Lease, segment: int) -> None:
        """Every segment hears a JobDone. The scheduler and the job's client act on it."""
        if segment == self._scheduler.segment:
            self._scheduler.release(lease)
        if segment == self._client_segments[lease.job.client]:
            self._agenda.log(Kind.COMPLETE, lease.job.number, lease.job.client)

    def _stop(self, lease: Lease, how: Kind) -> None:
        for host, gpus in lease.used.items():
            self._machines[host].running.remove(lease)
            self._agenda.log(how, lease.job.number, host, gpus)
        self._agenda.in_use -= lease.job.gpus

    def _plan_beacon(self, machine: _Machine, tick: int, gap: int) -> None:
        send = partial(self._send_beacon, machine, machine.failures, gap)
        self._agenda.at(tick, Phase.BEACON, machine.number, send)

    def _send_beacon(self, machine: _Machine, failures: int, gap: int) -> None:
        if failures != machine.failures:  # a failure stops the timer, and a return starts another
            return
        scheduler, host = self._scheduler, machine.number
        beacon = Frame(Kind.BEACON, host, machine.spec.segment, scheduler.segment)
        self._lan.send(beacon, lambda _: scheduler.hear(host, failures))
        self._plan_beacon(machine, self._agenda.now + gap, machine.spec.beacon_interval)

    def _plan_state(self, machine: _Machine) -> None:
        if upcoming := next(machine.states, None):
            tick, down = upcoming
            self._agenda.at(tick, Phase.FAULT, machine.number, partial(self._enter, machine, down))

    def _enter(self, machine: _Machine, down: bool) -> None:
        self._plan_state(machine)
        if down == machine.down:
            return
        machine.down = down
        self._agenda.log(Kind.DOWN if down else Kind.UP, machine.number)
        if down:
            machine.failures += 1
            for lease in list(machine.running):
                self._stop(lease, Kind.KILL)
            if not self._lan.buses:
                self._scheduler.lose(machine.number)
        elif self._lan.buses:
            self._plan_beacon(machine, self._agenda.now, machine.phase)
        else:
            self._scheduler.hear(machine.number, machine.failures)

"""The clients and their jobs, and the hosts with their beacons, failures and running jobs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from heapq import merge
from itertools import count, groupby, islice

from gpuvec.pool.model.scenario import (
    ARRIVAL,
    DAY,
    DAY_TICKS,
    DURATION,
    FAILURE,
    LOAD_ONE,
    PHASE,
    REPAIR,
    Client,
    Host,
    Log,
    Scenario,
)
from gpuvec.pool.replay.books import Lease, Request
from gpuvec.pool.replay.network import Beacon, Frame, Lan
from gpuvec.pool.replay.records import JobRecord, Phase
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.draws import draw, exponential

Notify = Callable[[Beacon, bool], None]


def _poisson(number: int, client: Client, seed: int) -> Iterator[Request]:
    time = client.start
    for index in islice(count(), client.max_jobs):
        time += exponential(draw(seed, ARRIVAL, number, index), client.interarrival)
        duration = max(exponential(draw(seed, DURATION, number, index), client.duration), 1)
        yield Request(time, number, client.segment, number, client.gpus, duration, duration)


def _logged(log: Log, start: int, seed: int) -> Iterator[Request]:
    columns = log.jobs.submit, log.jobs.gpus, log.jobs.limit, log.jobs.duration
    rows = enumerate(zip(*(column.tolist() for column in columns), strict=True))
    jobs = sorted(Request(time, 0, log.segment, row, *rest) for row, (time, *rest) in rows)
    if log.resample is None:
        yield from jobs
        return
    days = defaultdict(list)
    for job in jobs:
        day, offset = divmod(job.submit - jobs[0].submit, DAY_TICKS)
        days[day].append((offset, job))
    span = max(days) + 1
    for day in range(log.resample.draws):
        for offset, job in days[draw(seed, DAY, day, 0) * span >> 32]:
            since = (day * DAY_TICKS + offset) * LOAD_ONE // log.resample.load
            yield job._replace(submit=start + since)


class ClientNodes:
    def __init__(self, scenario: Scenario, seed: int, network: Lan) -> None:
        self._agenda, self._records, self._network = network.agenda, network.records, network
        self._scheduler_segment = scenario.scheduler_segment
        streams = [_poisson(number, client, seed) for number, client in enumerate(scenario.clients)]
        log = scenario.log
        self._stream = _logged(log, scenario.resampled_from, seed) if log else merge(*streams)
        self.exhausted = False
        self._plan()

    def complete(self, job: Request) -> None:
        self._records.log(Kind.COMPLETE, job.number, job.client)

    def _plan(self) -> None:
        if upcoming := next(self._stream, None):
            self._agenda.at(upcoming.submit, Phase.SUBMIT, 0, lambda: self._submit(upcoming))
        else:
            self.exhausted = True

    def _submit(self, job: Request) -> None:
        job = job._replace(number=(number := len(self._records.jobs)))
        self._records.jobs.append(JobRecord(job.origin, job.gpus, job.submit, job.duration))
        self._records.log(Kind.SUBMIT, number, job.client, job.gpus)
        self._network.send(
            Frame(Kind.JOB_REQUEST, number, job.segment, self._scheduler_segment, job)
        )
        self._plan()


def _states(number: int, host: Host, seed: int) -> Iterator[tuple[int, bool]]:
    """Each tick in which a fault begins or ends, and whether any covers the host from then."""
    begin = [(at, 1) for at, _ in host.faults]
    end = [(until, -1) for _, until in host.faults if until is not None]
    edges = merge(sorted(begin + end), _random_edges(number, host, seed) if host.mtbf else ())
    covering = 0
    for tick, group in groupby(edges, lambda edge: edge[0]):
        covering += sum(change for _, change in group)
        yield tick, covering > 0


def _random_edges(number: int, host: Host, seed: int) -> Iterator[tuple[int, int]]:
    tick = 0
    for index in count():
        for purpose, mean, change in (FAILURE, host.mtbf, 1), (REPAIR, host.mttr, -1):
            tick += max(exponential(draw(seed, purpose, number, index), mean), 1)
            yield tick, change


@dataclass
class _Machine:
    number: int
    spec: Host
    phase: int  # ticks from its first beacon to its second
    states: Iterator[tuple[int, bool]]
    down: bool = False
    failures: int = 0
    running: set[Lease] = field(default_factory=set)

    def beacon(self) -> Beacon:
        spec = self.spec
        return Beacon(self.number, spec.segment, spec.timeout, self.failures)


class HostNodes:
    """With no network, `notify(beacon, down)` reports each failure and return as it happens."""

    def __init__(self, scenario: Scenario, seed: int, network: Lan, notify: Notify) -> None:
        self._agenda, self._records, self._network = network.agenda, network.records, network
        self._scheduler_segment, self._notify = scenario.scheduler_segment, notify
        self._reached: Counter[Lease] = Counter()  # how many of its hosts have their grant
        self._revoked: set[Lease] = set()
        self._ended: set[int] = set()  # jobs
        self._machines = []
        for number, spec in enumerate(scenario.hosts):
            phase = 1 + ((draw(seed, PHASE, number, 0) >> 16) * spec.beacon_interval >> 16)
            self._machines.append(_Machine(number, spec, phase, _states(number, spec, seed)))
        for machine in self._machines:
            self._plan_state(machine)
            if network.buses:
                self._plan_beacon(machine, 0, machine.phase)

    def take_grant(self, lease: Lease, host: int) -> None:
        self._reached[lease] += 1
        if self._reached[lease] < len(lease.shares):
            return
        del self._reached[lease]
        sound = all(self._machines[h].failures == seen for h, seen in lease.failures.items())
        if sound and lease not in self._revoked:
            self._start(lease, self._machines[host].spec.segment)

    def fence(self, lease: Lease) -> bool:
        """Make sure that a lease runs no further. False if its job has ended already."""
        if lease.job.number in self._ended:
            return False
        self._revoked.add(lease)
        if self._is_running(lease):
            self._stop(lease, Kind.KILL)
        return True

    def _is_running(self, lease: Lease) -> bool:
        return lease in self._machines[min(lease.shares)].running

    def _start(self, lease: Lease, segment: int) -> None:
        job, now = lease.job, self._agenda.now
        for host, share in lease.shares.items():
            self._machines[host].running.add(lease)
            self._records.log(Kind.START, job.number, host, share.used)
            self._records.in_use.add(share.used)
        row = self._records.jobs[job.number]
        row.start, row.host = now, min(lease.shares)
        end = partial(self._end, lease, segment)
        self._agenda.at(now + job.duration, Phase.END, job.number, end)
        self._network.send(
            Frame(Kind.JOB_START, job.number, segment, self._scheduler_segment, lease)
        )

    def _end(self, lease: Lease, segment: int) -> None:
        if self._is_running(lease):
            number = lease.job.number
            self._stop(lease, Kind.END)
            self._ended.add(number)
            self._records.jobs[number].end = self._agenda.now
            self._network.send(Frame(Kind.JOB_DONE, number, segment, None, lease))

    def _stop(self, lease: Lease, how: Kind) -> None:
        for host, share in lease.shares.items():
            self._machines[host].running.remove(lease)
            self._records.log(how, lease.job.number, host, share.used)
            self._records.in_use.add(-share.used)

    def _plan_beacon(self, machine: _Machine, tick: int, gap: int) -> None:
        send = partial(self._send_beacon, machine, machine.failures, gap)
        self._agenda.at(tick, Phase.BEACON, machine.number, send)

    def _send_beacon(self, machine: _Machine, failures: int, gap: int) -> None:
        if failures != machine.failures:  # a failure stops the timer, and a return starts another
            return
        beacon = machine.beacon()
        self._network.send(
            Frame(Kind.BEACON, beacon.host, beacon.segment, self._scheduler_segment, beacon)
        )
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
        self._records.log(Kind.DOWN if down else Kind.UP, machine.number)
        if down:
            machine.failures += 1
            for lease in list(machine.running):
                self._stop(lease, Kind.KILL)
        if not self._network.buses:
            self._notify(machine.beacon(), down)
        elif not down:
            self._plan_beacon(machine, self._agenda.now, machine.phase)

"""The hosts: their beacons and failures, and the jobs that run on them."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from gpuvec.pool.model.scenario import PHASE, Host, Scenario
from gpuvec.pool.replay import faults
from gpuvec.pool.replay.agenda import Agenda, Phase
from gpuvec.pool.replay.frames import Beacon, Frame, Lease
from gpuvec.pool.replay.network import Network
from gpuvec.pool.replay.records import Records
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.draws import draw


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
        return Beacon(self.number, spec.segment, spec.gpus, spec.timeout, self.failures)


class Hosts:
    """With no network, `notify(beacon, down)` reports each failure and return as it happens."""

    def __init__(
        self,
        scenario: Scenario,
        seed: int,
        agenda: Agenda,
        records: Records,
        network: Network,
        notify: Callable[[Beacon, bool], None],
    ) -> None:
        self._agenda, self._records, self._network = agenda, records, network
        self._scheduler_segment, self._notify = scenario.scheduler_segment, notify
        self._reached: Counter[Lease] = Counter()  # how many of its hosts have their grant
        self._revoked: set[Lease] = set()
        self._ended: set[int] = set()  # jobs
        self._machines = []
        for number, spec in enumerate(scenario.hosts):
            phase = 1 + ((draw(seed, PHASE, number, 0) >> 16) * spec.beacon_interval >> 16)
            self._machines.append(_Machine(number, spec, phase, faults.states(number, spec, seed)))
        for machine in self._machines:
            self._plan_state(machine)
            if network.buses:
                self._plan_beacon(machine, 0, machine.phase)

    def beacons(self) -> list[Beacon]:
        return [machine.beacon() for machine in self._machines]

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

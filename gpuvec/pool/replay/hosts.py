"""The hosts, with their beacons, outages and running jobs."""

from dataclasses import dataclass, field
from functools import partial

from gpuvec.pool.model.scenario import Host, Purpose, Scenario
from gpuvec.pool.replay.agenda import Phase
from gpuvec.pool.replay.books import Lease
from gpuvec.pool.replay.jobs import NOT_YET
from gpuvec.pool.replay.network import Frame, Lan
from gpuvec.pool.replay.outages import Outages
from gpuvec.pool.replay.scheduler import SchedulerNode
from gpuvec.pool.results.outcome import Kind
from gpuvec.runtime.draws import draw


@dataclass
class _Machine:
    number: int
    spec: Host[int]
    phase: int  # ticks from its first beacon to its second
    outages: Outages
    down: bool = False
    drained: bool = False
    failures: int = 0
    running: set[Lease] = field(default_factory=set)


class HostNodes:
    """With no network, the scheduler learns of each failure and return as it happens."""

    def __init__(self, scenario: Scenario, seed: int, lan: Lan, scheduler: SchedulerNode) -> None:
        self._agenda, self._lan, self._scheduler = lan.agenda, lan, scheduler
        self._scenario, self._client_segments = scenario, scenario.client_segments
        self._machines: list[_Machine] = []
        for number, spec in enumerate(scenario.hosts):
            phase = 1 + ((draw(seed, Purpose.BEACON, number, 0) >> 16) * spec.beacon_interval >> 16)
            machine = _Machine(number, spec, phase, Outages.of(scenario, number, seed))
            self._machines.append(machine)
            self._plan_outage(machine, 0)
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
        lease.revoked = lease.job.end == NOT_YET
        if lease.running:
            self.stop(lease, Kind.KILL)
        return lease.revoked

    def stop(self, lease: Lease, how: Kind) -> None:
        lease.running = False
        for host, amount in lease.used.items():
            machine = self._machines[host]
            machine.running.remove(lease)
            self._agenda.log(how, lease.job.number, host, amount)
            self._agenda.in_use[machine.spec.draw] -= amount
        lease.job.stop_run(self._agenda.now, how, self._scenario)

    def _start(self, lease: Lease, segment: int) -> None:
        job, lease.running = lease.job, True
        for host, amount in lease.used.items():
            machine = self._machines[host]
            machine.running.add(lease)
            self._agenda.log(Kind.START, job.number, host, amount)
            self._agenda.in_use[machine.spec.draw] += amount
        job.host = min(lease.used)
        speed = min(self._machines[host].spec.speed for host in lease.used)
        end = job.begin_run(self._agenda.now, speed, self._scenario)
        self._agenda.at(end, Phase.END, job.number, partial(self._end, lease, segment))
        self._scheduler.plan_demotion(lease, end)
        self._lan.send(Frame(Kind.JOB_START, job.number, segment, self._scheduler.segment))

    def _end(self, lease: Lease, segment: int) -> None:
        if lease.running:
            self.stop(lease, Kind.END)
            done = Frame(Kind.JOB_DONE, lease.job.number, segment, None)
            self._lan.send(done, partial(self._hear_done, lease))

    def _hear_done(self, lease: Lease, segment: int) -> None:
        """Every segment hears a JobDone. The scheduler and the job's client act on it."""
        if segment == self._scheduler.segment:
            self._scheduler.release(lease)
        if segment == self._client_segments[lease.job.client]:
            self._agenda.log(Kind.COMPLETE, lease.job.number, lease.job.client)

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

    def _plan_outage(self, machine: _Machine, tick: int) -> None:
        self._agenda.at(tick, Phase.FAULT, machine.number, partial(self._check_outages, machine))

    def _check_outages(self, machine: _Machine) -> None:
        now, outages = self._agenda.now, machine.outages
        self._plan_outage(machine, outages.next_edge(now))
        if outages.down(now) != machine.down:
            (self._return if machine.down else self._fail)(machine)
        if outages.maintenance.covers(now) != machine.drained:
            machine.drained = not machine.drained
            self._scheduler.set_drained(machine.number, machine.drained)

    def _fail(self, machine: _Machine) -> None:
        machine.down = True
        machine.failures += 1
        self._agenda.log(Kind.DOWN, machine.number)
        for lease in list(machine.running):
            self.stop(lease, Kind.KILL)
        if not self._lan.buses:
            self._scheduler.lose(machine.number)

    def _return(self, machine: _Machine) -> None:
        machine.down = False
        self._agenda.log(Kind.UP, machine.number)
        if self._lan.buses:
            self._plan_beacon(machine, self._agenda.now, machine.phase)
        else:
            self._scheduler.hear(machine.number, machine.failures)

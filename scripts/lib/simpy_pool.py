"""The pool's protocol in SimPy, as the peer that the benchmark times the engine against.

It has FIFO, least-loaded placement and Poisson clients, and no failures, timeouts, background
flows or jobs of several hosts. The clock counts nanoseconds. Ties fall in SimPy's order rather than
the model's, so two frames put on one bus in the same microsecond may swap places.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import simpy
from simpy.events import ProcessGenerator

from gpuvec.pool.model.scenario import Purpose, Scenario
from gpuvec.pool.model.units import SECOND, TICK_NS
from gpuvec.pool.results.outcome import FRAME_BYTES, Kind
from gpuvec.runtime.draws import draw, exponential

Receivers = dict[int, Callable[[], object]]  # by segment, what a frame's arrival there sets off


class Job(NamedTuple):
    segment: int
    gpus: int
    submit_ns: float
    duration_ns: int


def _ignore() -> None:
    pass


class Network:
    def __init__(self, env: simpy.Environment, scenario: Scenario) -> None:
        if not scenario.buses:
            raise ValueError("the SimPy model needs a network")
        self.env, self.specs = env, scenario.buses
        self.router_delay_ns = scenario.router_delay * TICK_NS
        self.buses = [simpy.Resource(env) for _ in self.specs]

    def send(self, kind: Kind, source: int, receivers: Receivers) -> None:
        self.env.process(self.carry(FRAME_BYTES[kind], source, receivers))

    def carry(self, size: int, segment: int, receivers: Receivers) -> ProcessGenerator:
        env, spec = self.env, self.specs[segment]
        with self.buses[segment].request() as turn:
            yield turn
            yield env.timeout(spec.wire_ns(size))
        yield env.timeout(spec.delay_ns + -(env.now + spec.delay_ns) % TICK_NS)
        if segment in receivers:
            receivers[segment]()
        if others := [target for target in receivers if target != segment]:
            yield env.timeout(self.router_delay_ns)
            for target in others:
                env.process(self.carry(size, target, {target: receivers[target]}))


class Pool:
    def __init__(self, env: simpy.Environment, scenario: Scenario, seed: int) -> None:
        self.env, self.scenario, self.seed = env, scenario, seed
        self.network, self.home = Network(env, scenario), scenario.scheduler_segment
        self.queue: deque[Job] = deque()
        self.free: dict[int, int] = {}  # by known host
        self.cursor = 0
        self.jcts: list[float] = []
        for host in range(len(scenario.hosts)):
            env.process(self.send_beacons(host))
        for client in range(len(scenario.clients)):
            env.process(self.submit_jobs(client))

    def send_beacons(self, host: int) -> ProcessGenerator:
        spec, beacon = self.scenario.hosts[host], partial(self.on_beacon, host)
        gap = 1 + ((draw(self.seed, Purpose.BEACON, host, 0) >> 16) * spec.beacon_interval >> 16)
        while True:
            self.network.send(Kind.BEACON, spec.segment, {self.home: beacon})
            yield self.env.timeout(gap * TICK_NS)
            gap = spec.beacon_interval

    def submit_jobs(self, client: int) -> ProcessGenerator:
        spec = self.scenario.clients[client]
        yield self.env.timeout(spec.start * TICK_NS)
        for index in range(spec.max_jobs):
            gap = exponential(draw(self.seed, Purpose.ARRIVAL, client, index), spec.interarrival)
            yield self.env.timeout(gap * TICK_NS)
            duration = max(
                exponential(draw(self.seed, Purpose.DURATION, client, index), spec.duration), 1
            )
            job = Job(spec.segment, spec.gpus, self.env.now, duration * TICK_NS)
            request = partial(self.on_request, job)
            self.network.send(Kind.JOB_REQUEST, spec.segment, {self.home: request})

    def run_job(self, job: Job, host: int) -> ProcessGenerator:
        source, segments = self.scenario.hosts[host].segment, range(len(self.scenario.buses))
        self.network.send(Kind.JOB_START, source, {self.home: _ignore})
        yield self.env.timeout(job.duration_ns)
        everyone: Receivers = {at: partial(self.on_done, job, host, at) for at in segments}
        self.network.send(Kind.JOB_DONE, source, everyone)

    def on_beacon(self, host: int) -> None:
        if host not in self.free:
            self.free[host] = self.scenario.hosts[host].gpus
            self.schedule()

    def on_request(self, job: Job) -> None:
        self.queue.append(job)
        self.schedule()

    def on_grant(self, job: Job, host: int) -> None:
        self.env.process(self.run_job(job, host))

    def on_done(self, job: Job, host: int, segment: int) -> None:
        if segment == job.segment:
            self.jcts.append((self.env.now - job.submit_ns) / (SECOND * TICK_NS))
        if segment == self.home:
            self.free[host] += job.gpus
            self.schedule()

    def schedule(self) -> None:
        while self.queue and self.free:
            host = min(self.free, key=lambda host: (-self.free[host], host < self.cursor, host))
            if self.free[host] < self.queue[0].gpus:
                return
            job = self.queue.popleft()
            self.free[host] -= job.gpus
            self.cursor = host + 1
            target, grant = self.scenario.hosts[host].segment, partial(self.on_grant, job, host)
            self.network.send(Kind.LEASE_GRANT, self.home, {target: grant})
            self.network.send(Kind.LEASE_GRANT, self.home, {job.segment: _ignore})


def simulate(scenario: Scenario, seed: int) -> list[float]:
    """The JCT in seconds of each job completed within the time limit, in order of completion."""
    if scenario.time_limit is None:
        raise ValueError("the SimPy model needs a time limit")
    env = simpy.Environment()
    pool = Pool(env, scenario, int(seed))
    env.run(until=scenario.time_limit * TICK_NS + 1)  # the last tick is carried out too
    return pool.jcts

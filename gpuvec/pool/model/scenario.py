"""A checked pool scenario: all that the engine and the replay have in common.

Times are ticks of 1 us, except where a name ends in `_ns`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from gpuvec.energy.draw import Draw
from gpuvec.inputs.document import Document
from gpuvec.pool.formats.logs import MAX_TIME, JobLog
from gpuvec.pool.model import keys
from gpuvec.pool.policies.base import Placement, QueueOrder

TICK_NS = 1000
SECOND = 10**6
DAY_TICKS = 86_400 * SECOND
LOAD_ONE = 1000

# The purposes of the pool's random draws.
ARRIVAL, DURATION, DAY, PHASE, FAILURE, REPAIR = range(101, 107)


class Bus(NamedTuple):
    vlan: int
    rate: int  # bits a second
    delay_ns: int

    def wire_ns(self, size: int) -> int:
        return max((16 * 10**9 * size + self.rate) // (2 * self.rate), 1)


class Network(NamedTuple):
    buses: tuple[Bus, ...]  # by segment
    router_delay: int


class Host(NamedTuple):
    segment: int
    gpus: int
    beacon_interval: int
    timeout: int  # 0 with no network
    mtbf: int  # 0 for no random failures
    mttr: int
    faults: tuple[tuple[int, int | None], ...]  # (at, until), as given: they may overlap


class Client(NamedTuple):
    segment: int
    interarrival: int
    duration: int
    gpus: int
    start: int
    max_jobs: int | None


class Flow(NamedTuple):
    segment: int
    packet_size: int
    burst_size: int
    packet_interval_ns: int
    burst_interval_ns: int
    start_ns: int
    max_bursts: int | None


class Resample(NamedTuple):
    draws: int  # how many of the log's days a seed lays end to end
    load: int  # in units of 1 / LOAD_ONE


class Log(NamedTuple):
    jobs: JobLog
    segment: int  # of its one client
    resample: Resample | None

    @property
    def days(self) -> int:
        return int(self.jobs.submit.max() - self.jobs.submit.min()) // DAY_TICKS + 1


@dataclass(frozen=True, eq=False, repr=False)
class Scenario:
    kind: ClassVar[str] = "pool"
    name: str
    description: str
    seed: int
    document: Document
    spec: keys.Pool  # its keys, as they were checked
    time_limit: int | None
    warmup: int
    network: Network | None  # with none, every segment is 0 and there are no flows
    scheduler_segment: int
    placement: Placement
    queue: QueueOrder
    hosts: tuple[Host, ...]
    clients: tuple[Client, ...]  # none with a log
    log: Log | None
    flows: tuple[Flow, ...]
    draw: Draw | None
    # An omnetpp.ini gives a number of seeds, and may stand for several scenarios, each with its
    # own values of the keys that vary.
    repeat: int = 1
    points: tuple[Scenario, ...] = ()
    varied: Mapping[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<pool {self.name!r}: {len(self.hosts)} hosts, {self.gpus} GPUs>"

    @property
    def gpus(self) -> int:
        return sum(host.gpus for host in self.hosts)

    @property
    def largest_host(self) -> int:
        return max((host.gpus for host in self.hosts), default=0)

    @property
    def buses(self) -> tuple[Bus, ...]:
        return self.network.buses if self.network else ()

    @property
    def client_segments(self) -> list[int]:
        """A log is submitted by one client."""
        return [self.log.segment] if self.log else [client.segment for client in self.clients]

    @property
    def endless(self) -> bool:
        """Whether some client goes on submitting for as long as the run lasts."""
        return any(client.max_jobs is None for client in self.clients)

    @property
    def resampled_from(self) -> int:
        """When the drawn days begin: a warm-up covers as long a span of them as of the log."""
        if self.log is None or self.log.resample is None:
            return 0
        return min(self.warmup, int(self.log.jobs.submit.min()))

    @property
    def latest_end(self) -> int:
        return self.time_limit or MAX_TIME

    @property
    def patience(self) -> int:
        """How long a run with no time limit waits for a job to end."""
        changes = [time or 0 for host in self.hosts for fault in host.faults for time in fault]
        jobs = [5 * client.duration for client in self.clients]
        jobs += [int(self.log.jobs.duration.max())] if self.log else []
        waits = jobs, [host.mttr for host in self.hosts], [host.timeout for host in self.hosts]
        return max(changes, default=0) + 20 * (SECOND + sum(max(w, default=0) for w in waits))

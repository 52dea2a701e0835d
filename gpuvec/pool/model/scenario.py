"""A checked pool scenario: all that the engine and the replay have in common.

Times are ticks of 1 us, except where a name ends in `_ns`.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuvec.energy.draw import Draw
from gpuvec.inputs.units import show_time
from gpuvec.pool.model.keys import MAX_DAYS, Pool
from gpuvec.pool.policies.base import NEVER, Placement, QueueOrder
from gpuvec.runtime import simulator

TICK_NS = 1000
SECOND = 10**6
DAY_TICKS = 86_400 * SECOND
MAX_TIME = MAX_DAYS * DAY_TICKS
LOAD_ONE = 1000
UNCAPPED = 2**58  # as a most number of jobs or bursts

Ints = NDArray[np.int64]
N = TypeVar("N")  # an int for one node, or an array for all of them
Faults = tuple[tuple[int, int], ...]  # a host's, as given: (at, until or NEVER). They may overlap


class Purpose(IntEnum):
    """What a random draw is for."""

    ARRIVAL, DURATION, DAY, BEACON, FAILURE, REPAIR = range(101, 107)


class Bus(NamedTuple):
    vlan: int
    rate: int  # bits a second
    delay_ns: int

    def wire_ns(self, size: int) -> int:
        return max((16 * 10**9 * size + self.rate) // (2 * self.rate), 1)


class Host(NamedTuple, Generic[N]):
    segment: N
    gpus: N
    beacon_interval: N
    timeout: N  # 0 with no network
    mtbf: N  # 0 for no random failures
    mttr: N


class Client(NamedTuple, Generic[N]):
    segment: N
    interarrival: N
    duration: N
    gpus: N
    start: N
    max_jobs: N


class BackgroundFlow(NamedTuple, Generic[N]):
    segment: N
    packet_size: N
    burst_size: N
    packet_interval_ns: N
    burst_interval_ns: N
    start_ns: N
    max_bursts: N


class Resample(NamedTuple):
    draws: int  # how many of the log's days a seed lays end to end
    load: int  # in units of 1 / LOAD_ONE


@dataclass(frozen=True, eq=False)
class JobLog:
    """Jobs in the file's order. No time is above MAX_TIME."""

    submit: Ints
    duration: Ints
    limit: Ints
    gpus: Ints
    ids: tuple[str, ...] | None
    skipped: dict[str, int]  # rows left out, by reason
    segment: int = 0  # of its one client
    resample: Resample | None = None

    def __len__(self) -> int:
        return len(self.submit)

    @property
    def days(self) -> int:
        return int(np.ptp(self.submit)) // DAY_TICKS + 1


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scenario(simulator.Scenario):
    kind = "pool"
    spec: Pool
    time_limit: int | None
    warmup: int
    buses: tuple[Bus, ...]  # by segment. With none, every segment is 0 and there are no flows
    router_delay: int
    scheduler_segment: int
    placement: Placement
    queue: QueueOrder
    hosts: tuple[Host[int], ...]
    faults: tuple[Faults, ...]  # by host
    clients: tuple[Client[int], ...]  # none with a log
    log: JobLog | None
    flows: tuple[BackgroundFlow[int], ...]
    draw: Draw | None

    def __repr__(self) -> str:
        return f"<pool {self.name!r}: {len(self.hosts)} hosts, {self.gpus} GPUs>"

    @property
    def label(self) -> str:
        return super().label or f"{self.queue.name}, {self.placement.name}"

    @property
    def unchanged_since(self) -> int:
        return 2 if self.resampled_from else 1  # version 1 began the drawn days at 0

    @property
    def sameness(self) -> str | None:
        if self.log is None or self.log.resample or any(host.mtbf for host in self.hosts):
            return None
        remedy = "For intervals, add --set jobs.resample=true --seeds 64."
        return f"Every seed gets the same jobs. {remedy}"

    @property
    def cut_short(self) -> str:
        if self.time_limit is not None:
            return "reached the time limit with jobs unfinished; raise time_limit"
        own = f" or {self.queue.name}" * (self.queue.role in self.document.policies)
        return (
            f"gave up on jobs that failed hosts{own} keep from ending, after waiting "
            f"{show_time(self.patience * TICK_NS)}; set a time_limit to choose how long to wait"
        )

    @property
    def gpus(self) -> int:
        return sum(host.gpus for host in self.hosts)

    @property
    def largest_host(self) -> int:
        return max((host.gpus for host in self.hosts), default=0)

    @property
    def job_sizes(self) -> list[int]:
        """The GPUs of the jobs that the pool would accept, each number once and in rising order."""
        sizes = np.unique(self.log.gpus if self.log else [c.gpus for c in self.clients])
        return list(map(int, sizes[sizes <= self.gpus]))

    @property
    def client_segments(self) -> list[int]:
        """A log is submitted by one client."""
        return [self.log.segment] if self.log else [client.segment for client in self.clients]

    @property
    def endless(self) -> bool:
        """Whether some client goes on submitting for as long as the run lasts."""
        return any(client.max_jobs == UNCAPPED for client in self.clients)

    @property
    def resampled_from(self) -> int:
        """When the drawn days begin: a warm-up covers as long a span of them as of the log."""
        if self.log is None or self.log.resample is None:
            return 0
        return min(self.warmup, int(self.log.submit.min()))

    @property
    def latest_end(self) -> int:
        return self.time_limit or MAX_TIME

    @property
    def patience(self) -> int:
        """How long a run with no time limit waits for a job to end."""
        changes = [time for own in self.faults for fault in own for time in fault if time < NEVER]
        jobs = [5 * client.duration for client in self.clients]
        jobs += [int(self.log.duration.max())] if self.log else []
        waits = jobs, [host.mttr for host in self.hosts], [host.timeout for host in self.hosts]
        return max(changes, default=0) + 20 * (SECOND + sum(max(w, default=0) for w in waits))

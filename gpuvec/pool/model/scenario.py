"""A checked pool scenario: all that the engine and the replay have in common.

Times are ticks of 1 us, except where a name ends in `_ns`.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuvec.energy.draw import Draw
from gpuvec.inputs.units import show_time
from gpuvec.pool.model.keys import Pool
from gpuvec.pool.model.log import JobLog
from gpuvec.pool.model.requests import (
    MOST_PARTS,
    Asked,
    Needs,
    Requests,
    asked_by_clients,
    asked_by_log,
    distinct_needs,
    resolve,
)
from gpuvec.pool.model.units import (
    MAX_TIME,
    SECOND,
    SHARE_ONE,
    SPEED_ONE,
    TICK_NS,
    UNCAPPED,
    WEEK_DAYS,
    Ints,
)
from gpuvec.pool.model.users import Users, make_users
from gpuvec.pool.policies.base import NEVER, Placement, QueueOrder
from gpuvec.runtime import simulator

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
    type: N  # its place in `Scenario.types`
    speed: N  # in units of 1 / SPEED_ONE
    draw: N  # its place in `Scenario.draws`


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


class Preemption(NamedTuple):
    resume: int  # at the beginning of the next run
    suspends: bool  # whether the job keeps all its work, and not just that of its checkpoints


class Checkpoint(NamedTuple):
    interval: int
    cost: int
    restore: int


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
    draws: tuple[Draw, ...]  # the distinct ones of the hosts, or none
    types: tuple[str, ...]  # of the hosts, with "" for none
    drains: tuple[Faults, ...]  # by host: its maintenance
    sharing: bool
    kill_at_limit: bool
    preemption: Preemption | None  # None unless the queue order preempts
    checkpoint: Checkpoint | None
    half_life: int

    def __repr__(self) -> str:
        return f"<pool {self.name!r}: {len(self.hosts)} hosts, {self.gpus} GPUs>"

    @property
    def label(self) -> str:
        return super().label or f"{self.queue.name}, {self.placement.name}"

    @property
    def unchanged_since(self) -> int:
        needs = self.needs
        looks_ahead = self.queue.looks_ahead or self.placement.looks_ahead
        if (
            (self.log and self.log.revised)
            or (needs.spans & (needs.gpus <= self.largest_host)).any()
            or ((needs.nodes == 1) & (needs.gpus > self.largest_host)).any()
            or (needs.nodes > 1).any()
            or (looks_ahead and self.failing)
        ):
            return 3
        return 2 if self.resampled_from else 1  # version 1 began the drawn days at 0

    @property
    def sameness(self) -> str | None:
        if self.log is None or self.log.resample or any(host.mtbf for host in self.hosts):
            return None
        remedy = "For intervals, add --set jobs.resample=true, and run many seeds."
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

    @cached_property
    def host_columns(self) -> Host[Ints]:
        return Host(*np.array(self.hosts, np.int64).reshape(-1, len(Host._fields)).T)

    @cached_property
    def gpus(self) -> int:
        return int(self.host_columns.gpus.sum())

    @cached_property
    def largest_host(self) -> int:
        return int(self.host_columns.gpus.max(initial=0))

    @property
    def capacity(self) -> float:
        """Its GPUs, as so many of speed 1."""
        return int(self.host_columns.gpus @ self.host_columns.speed) / SPEED_ONE

    @property
    def failing(self) -> bool:
        return any(self.faults) or any(host.mtbf for host in self.hosts)

    @property
    def resumes(self) -> bool:
        """Whether a job can keep work from one run to the next."""
        return bool(self.preemption or self.checkpoint)

    @cached_property
    def asked(self) -> Asked:
        return asked_by_log(self.log) if self.log else asked_by_clients(self.spec.clients)

    @cached_property
    def requests(self) -> Requests:
        return resolve(self.asked, self.types, len(self.hosts), self.sharing)

    @cached_property
    def needs(self) -> Needs:
        hosts = self.host_columns
        return distinct_needs(self.requests, hosts.gpus, hosts.type, hosts.speed)

    @property
    def slowest(self) -> Ints:
        """[origin] The least speed of the hosts that its jobs accept."""
        return self.needs.slowest[self.needs.of_origin]

    @cached_property
    def users(self) -> Users:
        return make_users(self.spec, self.asked.users.names, self.document.source)

    @property
    def unit(self) -> int:
        """What one GPU counts as, in the amounts of jobs and of events."""
        return SHARE_ONE if self.sharing else 1

    @cached_property
    def amounts(self) -> Ints:
        """[origin] The GPUs that a job uses, times `unit`."""
        gpus, share = self.requests.gpus, self.requests.share
        return np.where(share > 0, share, np.minimum(gpus * self.unit, MOST_PARTS))

    @cached_property
    def accepted(self) -> NDArray[np.bool_]:
        """[origin] Whether its jobs join the queue."""
        within = self.requests.gpus <= self.users.max_gpus[self.requests.user]
        return np.asarray(self.needs.feasible[self.needs.of_origin] & within)

    @cached_property
    def priorities(self) -> tuple[int, int]:
        """The jobs' own priorities that give factors of 0 and of 1."""
        lowest = int(self.requests.priority.min(initial=0))
        return lowest, int(self.requests.priority.max(initial=lowest + 1))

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
        after_those_carried = not self.log.counted.all()
        return max(min(self.warmup, self.log.first), after_those_carried)

    @property
    def latest_end(self) -> int:
        return self.time_limit or MAX_TIME

    @property
    def patience(self) -> int:
        """How long a run with no time limit waits for a job to end."""
        spans = (span for own in (*self.faults, *self.drains) for span in own)
        changes = [time for span in spans for time in span if time < NEVER]
        work = max([5 * client.duration for client in self.clients], default=0)
        work = int(self.log.duration.max()) if self.log else work
        longest = work * SPEED_ONE // min((host.speed for host in self.hosts), default=SPEED_ONE)
        if self.checkpoint:
            longest += longest // self.checkpoint.interval * self.checkpoint.cost
            longest += self.checkpoint.restore
        jobs = [longest + (self.preemption.resume if self.preemption else 0)]
        waits = jobs, [host.mttr for host in self.hosts], [host.timeout for host in self.hosts]
        return max(changes, default=0) + 20 * (SECOND + sum(max(w, default=0) for w in waits))

    @property
    def as_logged(self) -> simulator.AsLogged | None:
        if not (self.log and self.spec.jobs and (keys := self.spec.jobs.resample)):
            return None
        days, drawn = self.log.days, keys.days or self.log.days
        # The whole log runs, and like the drawn days it has no empty time before its first job.
        start = f"{max(self.warmup, self.log.first)}us"
        settings = {"jobs.resample": None, "time_limit": None, "warmup": start}
        others = [f"{keys.load:g} times its load"] * (keys.load != 1)
        others += [f"{drawn} days for its {days}"] * (drawn != days)
        unlike = f"The log is not like for like: the seeds have {' and '.join(others)}."
        path = "jobs.resample" + ".by" * bool(keys.model_fields_set - {"by"})  # keeps the others
        advice = f"Days that are drawn singly lose a busy week; try --set {path}=week."
        helps = keys.by == "day" and days >= 2 * WEEK_DAYS and keys.load >= 1
        return simulator.AsLogged(settings, unlike * bool(others), advice * helps)

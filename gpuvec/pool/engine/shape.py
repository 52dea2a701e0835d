"""What a compilation is for: the sizes of the arrays, and which parts of the model are in use."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from enum import IntFlag

import numpy as np

from gpuvec.pool.model.background import table_size
from gpuvec.pool.model.limits import job_count, jobs_at_once
from gpuvec.pool.model.scenario import Scenario

FAN = 16  # children of a node in the queue's tree
_PAIRWISE = 64  # up to this many hosts, comparing all pairs is quicker than XLA's sort


class Short(IntFlag):
    """What a seed found too small."""

    JOBS = 1
    FRAMES = 2
    REVOKING = 4  # a host was lost, and the shape cannot revoke leases
    LEASES = 8


@dataclass(frozen=True)
class Shape:
    queue: str
    segments: int  # 0 with no network
    hosts: int
    host_gpus: int  # of the largest; only `backfill` needs it
    most_leases: int  # that the pool has GPUs for
    likely_leases: int  # at once. A step goes through them all, so they must not follow the jobs
    clients: int
    jobs: int
    sizes: int  # distinct numbers of GPUs in jobs; only `backfill` needs it
    frames: int  # under way on one bus; a power of two
    changes: int  # scheduled failures and returns, with an end mark for each host
    log_rows: int  # 0 with no log
    log_days: int
    drawn_days: int
    epochs: int  # of background traffic; 0 with none
    entries: int
    spanning: bool  # whether a job can take several hosts
    failing: bool
    revoking: bool

    @property
    def family(self) -> Hashable:
        """What scenarios must have in common to share a shape."""
        return self.queue, self.segments > 0, self.log_rows > 0

    @property
    def leases(self) -> int:
        return min(self.most_leases, self.jobs, self.likely_leases)

    @property
    def leases_can_fill(self) -> bool:
        return self.leases < min(self.most_leases, self.jobs)

    @property
    def queue_groups(self) -> int:
        return {"backfill": self.sizes, "fifo_skip": 2}.get(self.queue, 1)

    @property
    def in_order(self) -> bool:
        """Whether jobs leave the queue as they joined it, so that it needs no tree."""
        return self.queue == "fifo" and not self.revoking

    @property
    def sorts_hosts(self) -> bool:
        """Whether `backfill` does, to find its shadow time."""
        return self.queue == "backfill" and self.spanning and self.hosts > _PAIRWISE

    @property
    def suits_one_kernel(self) -> bool:
        return not self.sorts_hosts

    @property
    def cells(self) -> int:
        """What a step costs, in the units of `plan_blocks`. Most of it is scalar work."""
        return 32 + self._elements // 8

    @property
    def _elements(self) -> int:
        """Of the arrays that a step goes through whole."""
        tree = 0 if self.in_order else FAN * self.queue_groups
        return self.hosts * (4 + self.host_gpus) + self.leases + self.clients + self.segments + tree

    @property
    def seed_bytes(self) -> int:
        """With the copies made in a refill and in the results."""
        per_job = 8 * (13 + self.queue_groups / (FAN - 1))
        return (
            int(3 * self.jobs * per_job) + 100 * self.segments * self.frames + 200 * self._elements
        )

    @property
    def summary_bytes(self) -> int:
        return 400 + 24 * self.segments

    def grown(self, short: int) -> "Shape":
        return replace(
            self,
            jobs=self.jobs * (2 if short & Short.JOBS else 1),
            frames=self.frames * (8 if short & Short.FRAMES else 1),
            likely_leases=self.likely_leases * (4 if short & Short.LEASES else 1),
            revoking=self.revoking or bool(short & Short.REVOKING),
        )


def job_sizes(scenario: Scenario) -> list[int]:
    """Of the jobs that the pool would accept, in rising order."""
    log, pool = scenario.log, scenario.gpus
    sizes = np.unique(log.jobs.gpus if log else [client.gpus for client in scenario.clients])
    return [size for size in sizes.tolist() if size <= pool]


def _rounded(count: int) -> int:
    """Up to three significant bits, so that similar scenarios share a compilation."""
    unit = 1 << max(count.bit_length() - 3, 0)
    return -(-count // unit) * unit


def fit_shape(scenario: Scenario) -> Shape:
    """Large enough for nearly any seed."""
    hosts, log, sizes = scenario.hosts, scenario.log, job_sizes(scenario) or [1]
    jobs = _rounded(max(job_count(scenario).likely, FAN))
    at_once = int(np.unique(log.jobs.submit, return_counts=True)[1].max()) if log else 0
    failing = any(host.mtbf or host.faults for host in hosts)
    backfill, resample = scenario.queue.name == "backfill", log.resample if log else None
    epochs, entries = table_size(scenario) if scenario.flows else (0, 0)
    most_leases = max(scenario.gpus // sizes[0], 1)
    return Shape(
        queue=scenario.queue.name,
        segments=len(scenario.buses),
        hosts=max(len(hosts), 1),
        host_gpus=max(scenario.largest_host, 1) if backfill else 0,
        most_leases=most_leases,
        likely_leases=min(1 << int(2 * jobs_at_once(scenario) + 64).bit_length(), most_leases),
        clients=max(len(scenario.clients), 1),
        jobs=jobs,
        sizes=len(sizes) if backfill else 0,
        frames=1 << (len(hosts) + at_once + 16).bit_length() if scenario.network else 0,
        changes=_rounded(sum(2 * len(host.faults) + 1 for host in hosts) + 1) if failing else 0,
        log_rows=_rounded(len(log.jobs.submit)) if log else 0,
        log_days=_rounded(log.days) if log and resample else 1,
        drawn_days=_rounded(resample.draws) if resample else 1,
        epochs=_rounded(epochs),
        entries=_rounded(entries),
        spanning=sizes[-1] > scenario.largest_host > 0,
        failing=failing,
        revoking=failing,
    )

"""What a compilation is for: the sizes of the arrays, and which parts of the model are in use."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from enum import IntFlag
from typing import Any

import numpy as np

from gpuvec.inputs.policy import Structure, split
from gpuvec.pool.model.background import table_size
from gpuvec.pool.model.limits import job_count, jobs_at_once
from gpuvec.pool.model.scenario import Scenario
from gpuvec.runtime.runner import round_up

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
    queue: Structure
    placement: Structure
    segments: int  # 0 with no network
    hosts: int
    host_gpus: int  # of the largest, or 0 unless a policy looks ahead
    most_leases: int  # that the pool has GPUs for
    likely_leases: int  # at once. A step goes through them all, so they must not follow the jobs
    clients: int
    jobs: int
    sizes: int  # distinct numbers of GPUs in jobs, or 0 unless they are the queue's groups
    groups: int  # of the queue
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
        policies: Any = self.queue.cls, self.placement.cls
        exact = None if all(policy.padded for policy in policies) else (self.hosts, self.sizes)
        return self.queue, self.placement, exact, self.segments > 0, self.log_rows > 0

    @property
    def leases(self) -> int:
        return min(self.most_leases, self.jobs, self.likely_leases)

    @property
    def leases_can_fill(self) -> bool:
        return self.leases < min(self.most_leases, self.jobs)

    @property
    def looks_ahead(self) -> bool:
        return self.host_gpus > 0

    @property
    def checks_policies(self) -> bool:
        """Whether their values are checked in every step. The replay vouches for built-in ones."""
        return not (self.queue.cls.is_built_in and self.placement.cls.is_built_in)

    @property
    def in_order(self) -> bool:
        """Whether jobs leave the queue as they joined it, so that it needs no tree."""
        return not (self.revoking or self.queue.overrides("key") or self.queue.overrides("choose"))

    @property
    def sorts_hosts(self) -> bool:
        """Whether `Cluster.fit_time` does."""
        return self.looks_ahead and self.spanning and self.hosts > _PAIRWISE

    @property
    def cells(self) -> int:
        """What a step costs, in the units of `plan_blocks`. Most of it is scalar work."""
        return 32 + self._elements // 8

    @property
    def _elements(self) -> int:
        """Of the arrays that a step goes through whole."""
        tree = 0 if self.in_order else FAN * self.groups
        return self.hosts * (4 + self.host_gpus) + self.leases + self.clients + self.segments + tree

    @property
    def seed_bytes(self) -> int:
        """With the copies made in a refill and in the results."""
        per_job = 8 * (13 + self.groups / (FAN - 1))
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


def fit_shape(scenario: Scenario) -> Shape:
    """Large enough for nearly any seed."""
    hosts, log, sizes = scenario.hosts, scenario.log, scenario.job_sizes or [1]
    jobs = round_up(max(job_count(scenario).likely, FAN))
    at_once = int(np.unique(log.submit, return_counts=True)[1].max()) if log else 0
    failing = any(scenario.faults) or any(host.mtbf for host in hosts)
    queue, placement, resample = scenario.queue, scenario.placement, log.resample if log else None
    epochs, entries = table_size(scenario) if scenario.flows else (0, 0)
    most_leases = max(scenario.gpus // sizes[0], 1)
    return Shape(
        queue=split(queue)[0],
        placement=split(placement)[0],
        segments=len(scenario.buses),
        hosts=max(len(hosts), 1),
        host_gpus=max(scenario.largest_host, 1) * (queue.looks_ahead or placement.looks_ahead),
        most_leases=most_leases,
        likely_leases=min(1 << int(2 * jobs_at_once(scenario) + 64).bit_length(), most_leases),
        clients=max(len(scenario.clients), 1),
        jobs=jobs,
        sizes=len(sizes) if queue.by_size else 0,
        groups=len(sizes) if queue.by_size else queue.groups,
        frames=1 << (len(hosts) + at_once + 16).bit_length() if scenario.buses else 0,
        changes=round_up(sum(2 * len(own) + 1 for own in scenario.faults) + 1) if failing else 0,
        log_rows=round_up(len(log)) if log else 0,
        log_days=round_up(log.days) if log and resample else 1,
        drawn_days=round_up(resample.draws) if resample else 1,
        epochs=round_up(epochs),
        entries=round_up(entries),
        spanning=sizes[-1] > scenario.largest_host > 0,
        failing=failing,
        revoking=failing,
    )


def roomy_shape(scenario: Scenario) -> Shape:
    """For a caller's own loop, which cannot start a seed again with larger arrays."""
    shape = fit_shape(scenario).grown(Short.JOBS | Short.FRAMES)
    revoking = shape.failing or shape.segments > 0
    return replace(shape, revoking=revoking, likely_leases=shape.most_leases)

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
from gpuvec.pool.model.units import SHARE_ONE, SPEED_ONE
from gpuvec.runtime.runner import round_up

FAN = 16  # children of a node in the queue's tree
CHUNK = 32  # rows of the queue's table that a CPU goes through at once
_LIKELY_WAITING = 256


class Short(IntFlag):
    """What a seed found too small."""

    JOBS = 1
    FRAMES = 2
    REVOKING = 4  # a host was lost, and the shape cannot revoke leases
    LEASES = 8
    WAITING = 16


@dataclass(frozen=True)
class Shape:
    queue: Structure
    placement: Structure
    segments: int  # 0 with no network
    hosts: int
    host_gpus: int  # of the largest, or 0 unless a table has an entry for each GPU
    most_leases: int  # that the pool has GPUs for
    likely_leases: int  # at once. A step goes through them all, so they must not follow the jobs
    clients: int
    jobs: int
    sizes: int  # distinct needs of jobs, or 0 unless they are the queue's groups
    groups: int  # of the queue
    likely_waiting: int  # at once, where the queue is a table
    users: int  # 0 unless their usage is kept
    members: int  # of the tree of users and accounts
    depth: int  # of that tree
    draws: int
    drains: int  # edges of maintenance, with an end mark; 0 with none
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
    large_hosts: bool  # whether one has more GPUs than a word has bits
    typed: bool  # whether some job refuses some host
    counts_nodes: bool
    sharing: bool
    speeds: bool  # whether any is not 1
    capped: bool
    preempts: bool
    checkpoints: bool
    kills: bool

    @property
    def family(self) -> Hashable:
        """What scenarios must have in common to share a shape."""
        policies: Any = self.queue.cls, self.placement.cls
        exact = (
            None
            if all(policy.padded for policy in policies)
            else (self.hosts, self.sizes, self.users)
        )
        return (
            self.queue,
            self.placement,
            exact,
            self.segments > 0,
            self.log_rows > 0,
            self.preempts,
        )

    @property
    def leases(self) -> int:
        return round_up(min(self.most_leases, self.jobs, self.likely_leases))

    @property
    def leases_can_fill(self) -> bool:
        return self.leases < min(self.most_leases, self.jobs)

    @property
    def looks_ahead(self) -> bool:
        return self._either("looks_ahead")

    @property
    def shares_fairly(self) -> bool:
        return self._either("shares_fairly")

    def _either(self, setting: str) -> bool:
        return any(getattr(policy.cls, setting) for policy in (self.queue, self.placement))

    @property
    def holds(self) -> bool:
        """Whether the lease of each GPU is kept."""
        return self.preempts or (self.spanning and self.counts_nodes)

    @property
    def racks_hosts(self) -> bool:
        """Whether a sprint looks for free GPUs by rack."""
        return self.hosts > 64 and not (self.large_hosts or self.typed)

    @property
    def demotes(self) -> bool:
        return self.preempts and self.queue.overrides("demoted_in")

    @property
    def resumes(self) -> bool:
        return self.preempts or self.checkpoints

    @property
    def loses_work(self) -> bool:
        return self.resumes or self.revoking or self.kills

    @property
    def scans(self) -> bool:
        """Whether the queue is a table that each search goes through."""
        return self.capped or getattr(self.queue.cls, "reorders", False)

    @property
    def table_rows(self) -> int:
        return -(-min(self.likely_waiting, self.jobs) // CHUNK) * CHUNK

    @property
    def origins(self) -> int:
        return self.log_rows or self.clients

    @property
    def checks_policies(self) -> bool:
        """Whether their values are checked in every step. The replay vouches for built-in ones."""
        return not (self.queue.cls.is_built_in and self.placement.cls.is_built_in)

    @property
    def in_order(self) -> bool:
        """Whether jobs leave the queue as they joined it, so that it needs no tree."""
        ranks = self.queue.overrides("key") or self.queue.overrides("choose")
        return not (self.revoking or self.preempts or self.scans or ranks)

    @property
    def cells(self) -> int:
        """What a step costs, in the units of `plan_blocks`. Most of it is scalar work."""
        return 32 + self._elements // 8

    @property
    def _elements(self) -> int:
        """Of the arrays that a step goes through whole."""
        tree = 0 if self.in_order or self.scans else FAN * self.groups
        return self.hosts * (4 + self.host_gpus) + self.leases + self.clients + self.segments + tree

    @property
    def seed_bytes(self) -> int:
        """With the copies made in a refill and in the results."""
        per_job = 8 * (13 + 9 * self.loses_work + (10 if self.scans else self.groups / (FAN - 1)))
        return (
            int(3 * self.jobs * per_job) + 100 * self.segments * self.frames + 200 * self._elements
        )

    @property
    def summary_bytes(self) -> int:
        return 450 + 24 * self.segments + 16 * self.draws

    def grown(self, short: int) -> "Shape":
        return replace(
            self,
            jobs=self.jobs * (2 if short & Short.JOBS else 1),
            frames=self.frames * (8 if short & Short.FRAMES else 1),
            likely_leases=self.likely_leases * (4 if short & Short.LEASES else 1),
            likely_waiting=self.likely_waiting * (4 if short & Short.WAITING else 1),
            revoking=self.revoking or bool(short & Short.REVOKING),
        )


def fit_shape(scenario: Scenario) -> Shape:
    """Large enough for nearly any seed."""
    hosts, log, needs = scenario.hosts, scenario.log, scenario.needs
    sizes = needs.gpus[needs.feasible].tolist() or [1]
    jobs = round_up(max(job_count(scenario).likely, FAN))
    at_once = int(np.unique(log.submit, return_counts=True)[1].max()) if log else 0
    failing, users = scenario.failing, scenario.users
    shares = needs.share[needs.share > 0]
    spanning, counts_nodes = bool(needs.spans.any()), bool(needs.nodes.any())
    queue, placement, resample = scenario.queue, scenario.placement, log.resample if log else None
    epochs, entries = table_size(scenario) if scenario.flows else (0, 0)
    most_leases = max(scenario.gpus // sizes[0], 1) * (
        SHARE_ONE // int(shares.min(initial=SHARE_ONE))
    )
    preempts, drains = scenario.preemption is not None, sum(map(len, scenario.drains))
    by_gpu = queue.looks_ahead or placement.looks_ahead or preempts or scenario.sharing
    by_user = users.capped or queue.shares_fairly or placement.shares_fairly
    return Shape(
        queue=split(queue)[0],
        placement=split(placement)[0],
        segments=len(scenario.buses),
        hosts=max(len(hosts), 1),
        host_gpus=max(scenario.largest_host, 1) * (by_gpu or counts_nodes),
        most_leases=most_leases,
        likely_leases=min(1 << int(2 * jobs_at_once(scenario) + 64).bit_length(), most_leases),
        clients=max(len(scenario.clients), 1),
        jobs=jobs,
        sizes=len(sizes) if queue.by_size else 0,
        groups=len(sizes) if queue.by_size else queue.groups,
        likely_waiting=_LIKELY_WAITING,
        users=len(users.names) * by_user,
        members=users.members * by_user,
        depth=users.path.shape[1] * by_user,
        draws=max(len(scenario.draws), 1),
        drains=round_up(2 * drains + 1) if drains else 0,
        frames=1 << (len(hosts) + at_once + 16).bit_length() if scenario.buses else 0,
        changes=round_up(sum(2 * len(own) + 1 for own in scenario.faults) + 1) if failing else 0,
        log_rows=round_up(len(log)) if log else 0,
        log_days=round_up(log.days) if log and resample else 1,
        drawn_days=round_up(resample.draws) if resample else 1,
        epochs=round_up(epochs),
        entries=round_up(entries),
        spanning=spanning,
        failing=failing,
        revoking=failing,
        large_hosts=scenario.largest_host > 62,
        typed=bool((needs.types != 2 ** len(scenario.types) - 1).any()),
        counts_nodes=counts_nodes,
        sharing=scenario.sharing,
        speeds=any(host.speed != SPEED_ONE for host in hosts),
        capped=users.capped,
        preempts=preempts,
        checkpoints=scenario.checkpoint is not None,
        kills=scenario.kill_at_limit,
    )


def roomy_shape(scenario: Scenario) -> Shape:
    """For a caller's own loop, which cannot start a seed again with larger arrays."""
    shape = fit_shape(scenario).grown(Short.JOBS | Short.FRAMES)
    revoking = shape.failing or shape.segments > 0
    return replace(
        shape, revoking=revoking, likely_leases=shape.most_leases, likely_waiting=shape.jobs
    )

"""The table of all jobs' flows, made once or for each seed."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.flows import NONE, Flows, close_up, join, pick
from gpuvec.fabric.workloads.jobs import Job, Room, Workload
from gpuvec.fabric.workloads.luck import Luck
from gpuvec.fabric.workloads.poisson import Poisson


class Traffic(Protocol):
    """A scenario's workloads."""

    @property
    def workloads(self) -> tuple[Workload, ...]: ...

    @property
    def drawn(self) -> bool:
        """Whether seeds differ in their tables."""

    @property
    def shifts(self) -> bool:
        """Whether a row of the table can belong to another phase or workload in another seed."""

    def flows(self, seed: int) -> Flows:
        """At least one."""

    def tables(self, seeds: NDArray[np.uint32]) -> Flows:
        """Of all these seeds at once. Its length is the same for any, and spare rows come last."""


@dataclass(frozen=True)
class _Fixed:
    workloads: tuple[Workload, ...]
    table: Flows
    drawn = shifts = False

    def flows(self, seed: int) -> Flows:
        return self.table

    def tables(self, seeds: NDArray[np.uint32]) -> Flows:
        return self.table


@dataclass(frozen=True)
class _Drawn:
    workloads: tuple[Workload, ...]
    jobs: list[Job]
    fixed: dict[int, Flows]  # by job: the tables that are the same for all seeds, but for hosts
    room: Room
    drawn = True

    @property
    def shifts(self) -> bool:
        *earlier, last = (job.pattern for job in self.jobs)
        return any(x.drawn for x in earlier) or (last.drawn and not isinstance(last, Poisson))

    def flows(self, seed: int) -> Flows:
        return self.tables(np.array([seed], np.uint32)).of_seed(0)

    def tables(self, seeds: NDArray[np.uint32]) -> Flows:
        luck, tables = Luck(seeds), []
        vacant = luck.shuffled(self.room.unlisted)
        for index, job in enumerate(self.jobs):
            table = self.fixed[index] if index in self.fixed else _table(job, luck.part(index))
            if job.random_hosts:
                if job.share_hosts:
                    hosts = luck.part(index).shuffled(np.arange(self.room.hosts))
                else:
                    hosts, vacant = vacant, vacant[:, job.random_hosts :]
                table = replace(table, src=pick(hosts, table.src), dst=pick(hosts, table.dst))
            tables.append(table)
        return close_up(join(tables))


def make_traffic(jobs: list[Job], room: Room) -> Traffic:
    workloads = tuple(job.workload for job in jobs)
    fixed = {i: _table(job, Luck(0)) for i, job in enumerate(jobs) if not job.pattern.drawn}
    if any(job.pattern.drawn or job.random_hosts for job in jobs):
        return _Drawn(workloads, jobs, fixed, room)
    return _Fixed(workloads, join(list(fixed.values())))


def _table(job: Job, luck: Luck) -> Flows:
    table = job.pattern.table(luck)
    if job.workload.start_ns:
        table = replace(table, start_ns=table.start_ns + job.workload.start_ns)
    if job.jitter_ns:
        table = replace(table, jitter_ns=table.jitter_ns + job.jitter_ns * (table.wait == NONE))
    return table

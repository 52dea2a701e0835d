"""A training job as a workload: its schedule, copied for each worker into the task table."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuvec.fabric.model.columns import NONE, firsts, runs
from gpuvec.fabric.model.keys import MAX_TIME_NS
from gpuvec.fabric.model.network import Ints
from gpuvec.fabric.model.tasks import Tasks, make_tasks
from gpuvec.fabric.model.training import Operations, Passes, TrainingJob
from gpuvec.fabric.workloads import keys
from gpuvec.fabric.workloads.dependencies import gates, levels
from gpuvec.fabric.workloads.pattern import STRAGGLER, Draws, Pattern, Phases, Site
from gpuvec.fabric.workloads.training.costs import Costs
from gpuvec.fabric.workloads.training.groups import Groups, Lanes
from gpuvec.fabric.workloads.training.layout import read_layout
from gpuvec.fabric.workloads.training.schedule import Operation, Schedule, warm_up
from gpuvec.fabric.workloads.training.transformer import read_transformer
from gpuvec.inputs.units import show_size, show_time

_MOST_BYTES = 2**42  # on a leg, in one task


class Training(Pattern):
    bursts = False
    remedy = "use fewer steps, a larger 'micro_batch' or 'bucket', or a lower 'interleave'"

    def __init__(self, spec: keys.TrainingKeys, site: Site) -> None:
        self.hosts, self._jitter_ns, self._tick_ns = site.gpus(spec), spec.jitter, site.tick_ns
        model = read_transformer(spec.model, spec.sequence, site)
        layout = read_layout(spec, len(self.hosts), model, site)
        self._costs = Costs(spec, model, layout, site.gpu)
        self._groups = groups = Groups(self.hosts, layout, site.servers)
        schedule = Schedule(self._costs, groups, site.servers, site.tick_ns)
        site.check_room(max(schedule.least_tasks, groups.legs // 4), self.remedy)
        schedule.build()
        self._check_sizes(schedule.operations, site)

        # [operation] Each is a worker's copy of one in the schedule.
        columns: list[Any] = [np.array(own) for own in zip(*schedule.operations, strict=True)]
        self._copies = np.where(Operation(*columns).shared, 1, groups.workers)
        self._original, self._worker = runs(self._copies)
        self._plan: Any = Operation(*(column[self._original] for column in columns))
        self._edges = schedule.before, schedule.after
        self._lanes = Lanes(*np.hstack([np.full((len(Lanes._fields), 1), NONE), *groups.teams]))
        sizes = np.array([1, *(len(team.src) for team in groups.teams)])
        team = np.where(self._plan.team == NONE, 0, 1 + self._plan.team + self._worker)
        self._tasks, self._first_lanes = sizes[team], firsts(sizes)[team]

        self.flows, self.drawn = int(self._tasks.sum()), spec.jitter > 0
        if site.packets and (bundles := groups.bundles) is not None:
            legs = np.where(self._lanes.bundle == NONE, 1, bundles.legs[self._lanes.bundle])
            by_team = np.add.reduceat(legs, firsts(sizes)).astype(float)
            self.flows = int(by_team[team] @ np.maximum(self._plan.steps, 1))
            self.remedy = "use the flow level, or a smaller job"
        site.check_room(self.flows, self.remedy)
        graph, computes = self.training.operations, np.asarray(self._plan.kind == NONE, np.int64)
        self._gates, self._relays = gates(graph.before, graph.after, self._tasks, computes)
        self.flows += len(self._relays.wait)

    def _check_sizes(self, operations: list[Operation], site: Site) -> None:
        smaller = "use a smaller model, sequence or micro_batch, or more parallelism"
        if (longest := max(sum(own.ticks) for own in operations) * self._tick_ns) > MAX_TIME_NS:
            took = f"one pass would take {show_time(longest)}, and the limit is 1h"
            raise site.error("model", f"{took}; {smaller}")
        if (largest := max(own.size for own in operations)) > _MOST_BYTES:
            sent = f"a GPU would send {show_size(largest)} at once, and the limit is 4TiB"
            raise site.error("model", f"{sent}; {smaller}")

    def phases(self, draws: Draws, turns: int) -> Phases:
        raise NotImplementedError("a training job is never a step of a sequence")

    @cached_property
    def training(self) -> TrainingJob:  # type: ignore[override]
        costs, layout, plan = self._costs, self._costs.layout, self._plan
        passes = layout.micro_batches * layout.chunks
        stages = {0, layout.pipeline - 1}  # the others hold less than the first
        memory = max(costs.memory_bytes(s, min(warm_up(layout, s) + 1, passes)) for s in stages)
        tokens = layout.micro_batches * layout.replicas * layout.micro_batch * layout.sequence
        parts = plan.ticks * self._tick_ns
        gpu_share = np.where(plan.shared, 1, 1 / (layout.pipeline * self._groups.workers))
        return TrainingJob(
            gpus=layout.gpus,
            tokens=tokens,
            model_flops=tokens * costs.model.token_flops(layout.sequence),
            compute_ns=float(parts[:, 0] @ gpu_share) / costs.spec.steps,
            rates=costs.rates,
            memory_bytes=round(memory),
            operations=self._operations(parts),
            passes=self._passes(),
        )

    def _passes(self) -> Passes:
        plan = self._plan
        own = np.flatnonzero((plan.kind == NONE) & (self._worker == 0))
        stage = np.where(plan.shared[own], NONE, plan.stage[own])
        return Passes(own, stage, plan.phase[own], plan.micro_batch[own])

    def _operations(self, parts_ns: Ints) -> Operations:
        """Between two that each worker has, an edge joins each worker's own."""
        level = levels(*self._edges, len(self._copies))[self._original]
        ends = np.array(self._edges, np.int64)
        edge, worker = runs(self._copies[ends].max(axis=0))
        before, after = firsts(self._copies)[ends[:, edge]] + worker % self._copies[ends[:, edge]]
        order = np.lexsort((after, level[after]))
        return Operations(self._plan.kind, parts_ns, level, before[order], after[order])

    def table(self, draws: Draws) -> Tasks:
        table = self._table
        if not self.drawn:
            return table
        late = self._late_ticks(draws)[:, table.operation] * (table.operation != NONE)
        return replace(table, work_ns=table.work_ns + late * self._tick_ns)

    @cached_property
    def _table(self) -> Tasks:
        plan, graph, groups = self._plan, self.training.operations, self._groups
        computes = plan.kind == NONE
        own, relays = self._gates, self._relays
        operation, within = runs(self._tasks)
        lanes = Lanes(*(column[self._first_lanes[operation] + within] for column in self._lanes))
        host = groups.of_workers[plan.stage, self._worker, 0][operation]
        computes, steps = computes[operation], plan.steps[operation]
        size = np.ceil(plan.size[operation] / lanes.channels).astype(np.int64)
        # Sends to a neighbouring stage may overlap, so each has a connection of its own.
        sends = ~computes & (lanes.bundle == NONE)
        key = np.maximum(lanes.hash_key, 0)
        columns = {  # and what a relay has there
            "src": (np.where(computes, host, lanes.src), self.hosts[0]),
            "dst": (np.where(computes, host, lanes.dst), self.hosts[0]),
            "size": (np.where(computes, 0, np.maximum(size, steps)), 0),
            "work_ns": (graph.parts_ns.sum(axis=1)[operation], self._tick_ns),
            "bundle": (lanes.bundle, NONE),
            "steps": (steps, 0),
            "connection": (np.where(sends, groups.connections + np.cumsum(sends), key), 0),
            "hash_key": (key, 0),
            "operation": (operation, NONE),
            **{name: (getattr(own, name)[operation], x) for name, x in relays._asdict().items()},
        }
        count = len(relays.wait)
        whole = {name: np.append(x, np.broadcast_to(y, count)) for name, (x, y) in columns.items()}
        return make_tasks(**whole, bundles=groups.bundles)

    def _late_ticks(self, draws: Draws) -> Ints:
        """[seed, operation] A worker is as slow as its slowest GPU, all through a step."""
        plan, by_worker = self._plan, self._groups.of_workers.shape
        steps = np.arange(self._costs.spec.steps)[:, None]
        drawn = draws.uniform(STRAGGLER, np.arange(len(self.hosts)), steps)
        slowest = drawn.reshape(len(drawn), len(steps), *by_worker).max(axis=-1) / 2**32
        ticks = plan.ticks[:, 0] * ~plan.shared
        in_a_step = np.bincount(plan.stage, ticks) / (len(steps) * self._groups.workers)
        most = ticks / in_a_step[plan.stage] * (self._jitter_ns / self._tick_ns)
        return np.asarray(np.rint(slowest[:, plan.step, plan.stage, self._worker] * most), np.int64)

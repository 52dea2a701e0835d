"""The table of a trace that shows a training job's pipeline stages. docs/traces.md defines it.

A row's columns compare the job's length with more and more of `ADDED` at its real time. Here the
same comparisons are made at the start of each of a stage's computations.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.network import Ints
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.training import PHASES, Passes
from gpuvec.fabric.results.training import ADDED, times_ns
from gpuvec.results.recording import Json

MOST_ROWS = 20_000  # over all jobs, unless each stage is down to one row of each kind
_LOST = ("bubble", *ADDED[1:])
# The order in which they follow a computation: what is part of its pass comes first.
_ORDER = [_LOST.index(kind) for kind in (*_LOST[1:5], "bubble", *_LOST[5:])]


class _Stage:
    """One GPU of it. Before, between and after its computations are gaps."""

    def __init__(self, passes: Passes, stage: int, work: Ints, begins: Ints, lengths: Ints) -> None:
        own = np.flatnonzero((passes.stage == stage) | (passes.stage == NONE))
        self.phase, self.micro_batch = passes.phase[own], passes.micro_batch[own]
        self.work = work[passes.operation[own]]
        begins = np.vstack([begins[passes.operation[own]], lengths])
        self.lost = _by_cause(begins - np.append(0, self.work.cumsum())[:, None])

    def spans(self, merged: int) -> tuple[Ints, Ints, Ints]:
        """The kind, micro-batch and length of each, with so many computations taken together."""
        firsts = np.arange(0, len(self.work), merged)

        def shared(column: Ints, otherwise: int) -> Ints:
            low, high = (f.reduceat(column, firsts) for f in (np.minimum, np.maximum))
            return np.where(low == high, low, otherwise)

        work, lost = (np.add.reduceat(x, firsts) for x in (self.work, self.lost[1:]))
        took = np.column_stack([np.append(0, work), np.vstack([self.lost[0], lost])[:, _ORDER]])
        kind, micro_batch = np.full((2, *took.shape), NONE)
        kind[1:, 0], kind[:, 1:] = shared(self.phase, len(PHASES)), np.add(_ORDER, len(PHASES) + 1)
        micro_batch[1:, 0] = shared(self.micro_batch, NONE)
        kind, micro_batch, took = (x[took > 0] for x in (kind, micro_batch, took))
        new = np.flatnonzero(np.diff([kind, micro_batch], prepend=NONE - 1).any(axis=0))
        return kind[new], micro_batch[new], np.add.reduceat(took, new)


def _by_cause(idle: Ints) -> Ints:
    """[gap, _LOST] From the time without work up to the end of each gap, for each of `ADDED`.

    A delay that a later bubble absorbs costs nothing, so only what is never made up is a cause's.
    """
    idle = idle.copy()
    for cause in range(idle.shape[1] - 1, 0, -1):
        delay = idle[:, cause] - idle[:, cause - 1]
        idle[:, cause - 1] = idle[:, cause] - np.minimum.accumulate(delay[::-1])[::-1]
    return np.diff(np.diff(idle, axis=1, prepend=0), axis=0, prepend=0)


def _stages(scenario: Scenario, end_ns: Ints) -> Iterator[tuple[Json, int, _Stage]]:
    """Those of the jobs that finished: what their rows share, and when they start."""
    for index, workload in enumerate(scenario.workloads):
        own = slice(*np.searchsorted(scenario.tasks.workload, [index, index + 1]))
        if workload.training is None or (end_ns[own] < 0).any():
            continue
        tasks, graph = scenario.tasks.rows(own), workload.training.operations
        passes, start = workload.training.passes, workload.spec.start
        ends, busy = times_ns(graph, tasks, end_ns[own], start)
        begins, lengths = ends - busy, ends.max(axis=0)
        for stage in range(passes.stage.max() + 1):
            first = passes.operation[np.argmax(passes.stage == stage)]
            host = int(tasks.src[np.argmax(tasks.operation == first)])
            names = {"workload": index, "job": workload.spec.name, "stage": stage, "host": host}
            yield names, start, _Stage(passes, stage, graph.parts_ns[:, 0], begins, lengths)


def stages(scenario: Scenario, end_ns: Ints) -> tuple[list[Json], int]:
    """The table, and its size before any computations were merged. `end_ns` is by task."""
    own = list(_stages(scenario, end_ns))
    merged, spans = 1, [stage.spans(1) for *_, stage in own]
    total, most = _count(spans), max((len(stage.work) for *_, stage in own), default=0)
    while _count(spans) > MOST_ROWS and merged < most:
        merged *= 2
        spans = [stage.spans(merged) for *_, stage in own]
    rows, kinds = list[Json](), (*PHASES, "computation", *_LOST)
    for (names, start, _), (kind, micro_batch, took) in zip(own, spans, strict=True):
        times = ((start + np.append(0, took.cumsum())) / 1000).tolist()
        rows += [
            names
            | {"start_us": times[i], "end_us": times[i + 1], "kind": kinds[kind[i]]}
            | {"micro_batch": None if micro_batch[i] == NONE else int(micro_batch[i])}
            for i in range(len(took))
        ]
    return rows, total


def _count(spans: list[Any]) -> int:
    return sum(len(took) for *_, took in spans)

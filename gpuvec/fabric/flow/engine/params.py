"""The numbers of one seed of a scenario, as the flow engine reads them."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpuvec.fabric.flow.engine.paths import Entries, Paths, in_rows, link_count
from gpuvec.fabric.flow.engine.shape import Shape
from gpuvec.fabric.model.columns import NONE, firsts
from gpuvec.fabric.model.faults import ALL_LOST, NEVER, damage
from gpuvec.fabric.model.network import FULL_SPEED, SPEED_BITS, Ints
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.transfers import UNCAPPED, distinct, late_ticks, latencies, link_capacities
from gpuvec.runtime.arrays import AnyArray as Array
from gpuvec.runtime.devices import host_memory, require_memory
from gpuvec.runtime.runner import round_up


class TaskSpecs(NamedTuple):
    """[task]"""

    work: Array  # ticks; 0 for a transfer
    size: Array  # bytes on each leg
    path: Array
    cap: Array  # see `Latencies`
    arrive_ns: Array
    ack_ns: Array
    signal_received: Array  # a counter, or NONE
    signal_finished: Array
    waits: Array  # for a counter, or for ever in a spare row


class Gates(NamedTuple):
    """Counter c at the count n has the number `first[c] + n`."""

    first: Array  # [counter]
    released: Array  # [number] how far into `waiters` it has released them
    waiters: Array  # tasks, in order of their counters and thresholds


class Starts(NamedTuple):
    """[task] In ticks, with the seed's jitter."""

    earliest: Array
    gap: Array


class PathTables(NamedTuple):
    first_row: Array  # [path + 1]
    links: Array  # [routing, row, width]
    weights: Array  # [routing, row, width] 0 where a row has fewer links
    # The link is then the last of the shape, which has no limit, so that rounds need no mask.


class LinkTables(NamedTuple):
    capacity: Array  # [state, link]
    stand_in: Array  # [link] see `Paths.stand_ins`


class Epochs(NamedTuple):
    """[epoch] With at least one at the end that never begins."""

    start: Array  # boundary
    state: Array
    routing: Array


class Params(NamedTuple):
    tasks: TaskSpecs
    gates: Gates
    starts: Starts
    task_count: Array
    paths: PathTables
    links: LinkTables
    epochs: Epochs
    tick_ns: Array
    time_limit: Array  # ticks


def _padded(table: Any, size: tuple[int, ...], dtype: Any = np.int64, fill: int = 0) -> Array:
    padded = np.full(size, fill, dtype) if fill else np.zeros(size, dtype)
    padded[tuple(map(slice, np.shape(table)))] = table
    return padded


class Workloads:
    """What follows from one table of tasks, whatever the seed's routes and faults."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.paths = scenario, Paths(scenario)
        tasks = scenario.tasks
        self._waits = (tasks.wait != NONE) & (tasks.threshold > 0)
        self.has_jitter = bool(tasks.jitter_ns.any())
        signals = np.append(tasks.signal_received, tasks.signal_finished)
        self.counts = 1 + np.bincount(signals[signals != NONE], minlength=tasks.counters)

    def specs(self, shape: Shape) -> TaskSpecs:
        scenario, tasks, size = self.scenario, self.scenario.tasks, (shape.timer_levels[0],)
        fewer, twin = distinct(scenario)
        cap, arrive_ns, ack_ns = (column[twin] for column in latencies(fewer))
        return TaskSpecs(
            work=_padded(scenario.ticks(tasks.work_ns), size),
            size=_padded(tasks.size, size),
            path=_padded(self.paths.of_task, size, np.int32),
            cap=_padded(cap, size),
            arrive_ns=_padded(arrive_ns, size),
            ack_ns=_padded(ack_ns, size),
            signal_received=_padded(tasks.signal_received, size, np.int32),
            signal_finished=_padded(tasks.signal_finished, size, np.int32),
            waits=_padded(self._waits, size, bool, True),
        )

    def gates(self, shape: Shape) -> Gates:
        tasks, first = self.scenario.tasks, firsts(self.counts)
        waiters = np.flatnonzero(self._waits)
        waiters = waiters[tasks.threshold[waiters] < self.counts[tasks.wait[waiters]]]
        numbers = first[tasks.wait[waiters]] + tasks.threshold[waiters]
        released = np.bincount(numbers, minlength=shape.signals).cumsum()
        return Gates(
            first=_padded(first, (shape.counters,), np.int32),
            released=released.astype(np.int32),
            waiters=_padded(waiters[np.argsort(numbers, kind="stable")], (shape.tasks,), np.int32),
        )

    def starts(self, shape: Shape) -> Starts:
        tasks = self.scenario.tasks
        times = np.maximum(tasks.start_ns, tasks.gap_ns), tasks.gap_ns  # no gap begins before 0
        return Starts(*(_padded(self.scenario.ticks(x), (shape.timer_levels[0],)) for x in times))

    def most_at_once(self, rows: Ints) -> int:
        """A guess at the rows that are sending at once: those of the tasks that start together."""
        tasks, own = self.scenario.tasks, rows[self.paths.of_task]
        together = np.where(self._waits, 1 + tasks.wait, 0)
        own = own * (self._waits | (tasks.start_ns == tasks.start_ns.min()))
        return int(np.bincount(together, own).max())


@lru_cache(maxsize=1)  # the seeds of a scenario come one after another
def _tables(workloads: Workloads, shape: Shape) -> tuple[TaskSpecs, Gates, Starts]:
    return workloads.specs(shape), workloads.gates(shape), workloads.starts(shape)


class Conditions:
    """What follows from one table of tasks and one list of faults, whatever the seed's hashes."""

    def __init__(self, scenario: Scenario, workloads: Workloads) -> None:
        self._scenario, self._workloads = scenario, workloads
        graph, self._epochs = scenario.network.graph, scenario.epochs
        self._known, routing = np.unique(self._epochs.known, axis=0, return_inverse=True)
        self._routing = routing.ravel()  # [state]
        loss, speed = damage(scenario.faults, graph, np.ones((1, len(scenario.faults)), bool))
        self._stand_ins = workloads.paths.stand_ins((loss[0] > 0) | (speed[0] < FULL_SPEED))

    def entries(self, seed: int) -> list[Entries]:
        """[routing]"""
        scenario, entries = self._scenario, list[Entries]()
        for known in self._known:
            dead = damage(scenario.faults, scenario.network.graph, known[None])[0][0] == ALL_LOST
            entries.append(self._workloads.paths.entries(seed, dead, self._stand_ins))
            if len(entries) == 1 < len(self._known):
                need = len(self._known) * 100 * (len(entries[0].link) + len(dead))
                what = f"{scenario.name}: the routes under {len(self._known):,} sets of dead links"
                require_memory(need, host_memory(), what, "use fewer faults")
        return entries

    def shape(self, entries: list[Entries], width: int = 0, guess: bool = True) -> Shape:
        """The least that it needs, with rows of at least that width, and a guess at `sending`."""
        scenario, workloads = self._scenario, self._workloads
        graph, paths = scenario.network.graph, workloads.paths.count
        lengths = np.max([np.bincount(own.path, minlength=paths) for own in entries], axis=0)
        width = max(width, 2 * graph.tiers)
        rows = -(-lengths // width)
        return Shape(
            tasks=_table(max(len(scenario.tasks), paths)),
            counters=_table(len(workloads.counts)),
            signals=_table(int(workloads.counts.sum())),
            links=_table(link_count(graph) + 1),
            rows=_table(int(rows.sum())),
            width=width,
            long=bool(rows.max() > 1),
            sending=_table(2 * workloads.most_at_once(rows)) if guess else 0,
            epochs=round_up(max(len(self._epochs.starts) + 1, 8)),
            states=round_up(len(self._epochs.holding)),
            routings=round_up(len(self._known)),
        )

    def params(self, shape: Shape, seed: int, entries: list[Entries]) -> Params:
        scenario, params = self._scenario, _unseeded(self, shape)
        rows, links, weights = in_rows(entries, self._workloads.paths.count, shape.width)
        size, unlimited = (shape.routings, shape.rows, shape.width), shape.links - 1
        paths = PathTables(
            _padded(np.append(0, rows.cumsum()), (shape.tasks + 1,), np.int32),
            _padded(np.where(weights, links, unlimited), size, np.int32),
            _padded(weights, size),
        )
        if not self._workloads.has_jitter:
            return params._replace(paths=paths)
        late = _padded(late_ticks(scenario, seed), params.starts.gap.shape)
        return params._replace(paths=paths, starts=Starts(*(x + late for x in params.starts)))

    def unseeded(self, shape: Shape) -> Params:
        """With no paths, and no jitter."""
        scenario, epochs, tasks = self._scenario, self._epochs, self._scenario.tasks
        capacity = _padded(self._capacities(), (shape.states, shape.links))
        capacity[:, -1] = UNCAPPED
        return Params(
            *_tables(self._workloads, shape),
            paths=None,  # type: ignore[arg-type]
            task_count=np.asarray(len(tasks), np.int32),
            links=LinkTables(capacity, _padded(self._stand_ins, (shape.links,), np.int32)),
            epochs=Epochs(
                _padded(epochs.starts, (shape.epochs,), fill=NEVER),
                _padded(epochs.state, (shape.epochs,), np.int32),
                _padded(self._routing[epochs.state], (shape.epochs,), np.int32),
            ),
            tick_ns=np.asarray(scenario.network.tick_ns, np.int64),
            time_limit=np.asarray(scenario.ticks(scenario.time_limit_ns), np.int64),
        )

    def _capacities(self) -> Ints:
        scenario, network = self._scenario, self._scenario.network
        loss, speed = damage(scenario.faults, network.graph, self._epochs.holding)
        links = (link_capacities(scenario) * speed >> SPEED_BITS) * (loss < ALL_LOST)
        ports = np.full((len(links), 2 * network.graph.hosts), network.port_capacity)
        return np.hstack([links, ports])


_unseeded = lru_cache(maxsize=1)(Conditions.unseeded)


def _table(rows: int) -> int:
    return round_up(max(rows, 256))

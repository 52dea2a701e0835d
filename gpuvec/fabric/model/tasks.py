"""The one table of tasks that every workload compiles to: flows, bundles and computations."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.bundles import Bundles
from gpuvec.fabric.model.columns import NONE, pick, side_by_side
from gpuvec.fabric.model.network import Ints
from gpuvec.fabric.model.training import TrainingJob

MAX_TASKS = 10_000_000
_PIECE = 2**15  # rows
_COUNTERS = ("wait", "signal_finished", "signal_received")


@dataclass(frozen=True)
class Tasks:
    """One entry per task, in input order.

    A task is a flow, unless it is a computation, whose `src` and `dst` are the same, or runs a
    bundle of flows in steps. Bundles stay only at the flow level.

    In the table of several seeds, a column in which they differ has a leading axis of seeds. There
    a row with neither size nor work is spare, and not a task of that seed.
    """

    src: Ints
    dst: Ints
    size: Ints  # bytes of payload; of a bundle, on each of its legs
    work_ns: Ints  # how long a computation takes, and otherwise 0
    bundle: Ints  # or NONE
    steps: Ints  # in which a bundle's legs send their bytes
    start_ns: Ints  # the earliest start
    gap_ns: Ints  # the least time from its counter reaching the threshold to its start
    jitter_ns: Ints  # the most that a seed adds to the later of those two
    jitter_key: Ints  # flows that share one get the same draw; by default its own number
    wait: Ints  # the counter that must reach `threshold` first, or NONE
    threshold: Ints
    signal_finished: Ints  # the counter to raise when the sender has the last acknowledgement
    signal_received: Ints  # the counter to raise when the receiver has the last byte
    behind: Ints  # how many rows back the flow is that must have sent all before it sends; or 0
    connection: Ints  # flows that share one never overlap in time
    hash_key: Ints  # what ECMP hashes; the same for all flows of a connection
    workload: Ints  # index in the scenario's list
    operation: Ints  # within its training job, or NONE
    bundles: Bundles | None = None

    def __len__(self) -> int:
        return int(self.src.shape[-1])

    @property
    def counters(self) -> int:
        return 1 + max(int(getattr(self, name).max(initial=NONE)) for name in _COUNTERS)

    @property
    def connections(self) -> Ints:
        """[1] How many numbers its connections take up, after any axis of seeds."""
        used = [np.where(self.size > 0, self.connection, NONE)]
        used += [self.bundles.connection] if self.bundles else []
        return np.asarray(side_by_side(used).max(axis=-1, initial=NONE, keepdims=True) + 1)

    def columns(self) -> dict[str, Any]:
        return {name: column for name, column in vars(self).items() if name != "bundles"}

    @property
    def present(self) -> NDArray[np.bool_]:
        """Whether each row is a task, and not spare."""
        return (self.size > 0) | (self.work_ns > 0)

    @property
    def is_flow(self) -> NDArray[np.bool_]:
        return np.asarray((self.size > 0) & (self.bundle == NONE))

    def rows(self, chosen: Any) -> "Tasks":
        return replace(self, **{name: x[..., chosen] for name, x in self.columns().items()})

    def pieces(self) -> Iterator[tuple[slice, "Tasks"]]:
        """Some rows at a time, so few that what is worked out for them stays in the cache."""
        for first in range(0, len(self), _PIECE):
            yield (rows := slice(first, first + _PIECE)), self.rows(rows)

    def on_hosts(self, hosts: Ints) -> "Tasks":
        """With hosts[seed, i] in place of each host i."""
        bundles = self.bundles and self.bundles.on_hosts(hosts)
        return replace(self, src=pick(hosts, self.src), dst=pick(hosts, self.dst), bundles=bundles)

    def renumbered(self, first_counter: Ints | int) -> "Tasks":
        """Returns the table with its counters numbered from `first_counter`."""
        counters = {name: getattr(self, name) for name in _COUNTERS}
        return replace(self, **{k: x + first_counter * (x != NONE) for k, x in counters.items()})

    def of_seed(self, place: int) -> "Tasks":
        """One seed's own table, from that of several in which spare rows come last."""
        own = {name: x[place] if x.ndim > 1 else x for name, x in self.columns().items()}
        table = Tasks(**own, bundles=self.bundles and self.bundles.of_seed(place))
        return table.rows(slice(np.count_nonzero(table.present)))


@dataclass(frozen=True)
class TracedJob:
    """What is left to know of a trace once its tasks are in the table."""

    hosts: tuple[int, ...]  # [rank] which a seed moves if they are random
    busy_ns: tuple[int, ...]  # [rank] how long it computes
    alone_ns: int  # how long it would take if transfers took no time
    uses_gpu: bool  # whether the scenario's `gpu` gave a computation its time
    notes: tuple[str, ...]  # on what is not simulated as it is written

    @property
    def compute_ns(self) -> int:
        return max(self.busy_ns)


@dataclass(frozen=True)
class Workload:
    """What is left to know about a workload once its flows are in the table.

    Only unnamed background may have no flows there.
    """

    spec: Any  # its checked keys, whose class in workloads/keys.py depends on its type
    background: bool
    ranks: int  # the hosts in its collectives, if it has any
    phased: bool = False  # whether the flows that wait for counter k all end before k + 1 is met
    drawn: bool = False  # whether seeds differ in its flows, other than by their hosts
    experts: int = 0  # whose popularity a seed draws, counted anew in each round
    steps: int = 0  # how often a sequence is repeated; 1 for a trace, and otherwise 0
    bus_bytes: float = 0.0  # what nccl-tests divides by the time, for all its collectives
    tail_ns: int = 0  # the computation after its last flow
    from_ns3: bool = False  # whose starts may run on for seconds, past the usual time limit
    training: TrainingJob | None = None
    trace: TracedJob | None = None


class Traffic(Protocol):
    """Draws the flows of a scenario whose seeds differ in them."""

    @property
    def shifts(self) -> bool:
        """Whether a row of the table can belong to another phase or workload in another seed."""

    def flows(self, seed: int) -> Tasks:
        """Returns the flows of one seed, of which there is at least one."""

    def tables(self, seeds: NDArray[np.uint32]) -> Tasks:
        """Returns one table for all these seeds, of a fixed length and with spare rows last."""


def make_tasks(src: Any, bundles: Bundles | None = None, **columns: Any) -> Tasks:
    """Takes columns and scalars. By default each flow is a connection, and starts at once."""
    own = np.arange(np.shape(src)[-1])
    given = {
        **dict.fromkeys(["start_ns", "gap_ns", "jitter_ns", "threshold", "workload"], 0),
        **dict.fromkeys(["work_ns", "steps", "behind"], 0),
        **dict.fromkeys([*_COUNTERS, "bundle", "operation"], NONE),
        **dict.fromkeys(["connection", "hash_key", "jitter_key"], own),
        **columns,
        "src": src,
    }
    return Tasks(**{name: _column(x, len(own)) for name, x in given.items()}, bundles=bundles)


def _column(values: Any, length: int) -> Ints:
    """Read-only, as tables share columns. One that is all the same takes no memory."""
    array = np.asarray(values, np.int64)
    if array.ndim == 1 and array.size and array[0] == array[-1] and array.min() == array.max():
        array = np.array(array[0])
    column = array.view() if array.ndim else np.ndarray(length, np.int64, array, strides=(0,))
    column.flags.writeable = False
    return column


def join(tables: Sequence[Tasks]) -> Tasks:
    """Joins the tables of workloads, giving each counters and connections of its own."""
    if len(tables) == 1:
        return tables[0]
    parts, bundles, counters, rows = [], list[Bundles](), 0, 0
    connections: Any = 0
    for index, table in enumerate(tables):
        own = table.renumbered(counters).columns()
        for name in ("connection", "hash_key"):
            own[name] = own[name] + connections
        own |= {"jitter_key": table.jitter_key + rows, "workload": _column(index, len(table))}
        parts.append(own)
        rows += len(table)
        counters += table.counters
        if table.bundles is not None:
            own["bundle"] = table.bundle + sum(map(len, bundles)) * (table.bundle != NONE)
            bundles.append(
                replace(table.bundles, connection=table.bundles.connection + connections)
            )
        connections = connections + table.connections
    columns = {name: _joined([part[name] for part in parts]) for name in parts[0]}
    return Tasks(**columns, bundles=Bundles.joined(bundles) if bundles else None)


def _joined(columns: list[Ints]) -> Ints:
    """Columns that hold one and the same number still take no memory."""
    if all(x.size and x.strides == (0,) and x[0] == columns[0].flat[0] for x in columns):
        return _column(columns[0][0], sum(map(len, columns)))
    return side_by_side(columns)


def close_up(flows: Tasks) -> Tasks:
    """Moves each seed's spare rows to the end, so that its flows have their own numbers."""
    present = flows.present
    if not (present[..., 1:] > present[..., :-1]).any():
        return flows
    order = np.argsort(~present, kind="stable")
    number = np.cumsum(present, axis=-1) - 1
    columns = flows.columns() | {"jitter_key": pick(number, flows.jitter_key)}
    moved: dict[str, Any] = {name: pick(column, order) for name, column in columns.items()}
    return replace(flows, **moved)


def dry_run(flows: Tasks, duration_ns: Ints) -> Ints:
    """When each flow would start if it took `duration_ns`; NONE for one that never could."""
    starts = np.where(flows.wait == NONE, flows.start_ns, NONE)
    if (starts != NONE).all():
        return starts
    waiting: dict[tuple[int, int], list[int]] = defaultdict(list)
    for flow in np.flatnonzero(starts == NONE).tolist():
        waiting[int(flows.wait[flow]), int(flows.threshold[flow])].append(flow)
    signals = np.stack([flows.signal_received, flows.signal_finished], axis=1).tolist()
    earliest, gap, duration = (x.tolist() for x in (flows.start_ns, flows.gap_ns, duration_ns))
    ends = sorted((earliest[f] + duration[f], f) for f in np.flatnonzero(starts != NONE).tolist())
    counts: dict[int, int] = defaultdict(int)
    while ends:
        now, flow = heapq.heappop(ends)
        for counter in signals[flow]:
            counts[counter] += 1
            for released in waiting.pop((counter, counts[counter]), []):
                starts[released] = start = min(max(now + gap[released], earliest[released]), 2**61)
                heapq.heappush(ends, (start + duration[released], released))
    return starts

"""The one table of flows that every workload compiles to."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.network import Ints

NONE = -1
MAX_FLOWS = 10_000_000
_COUNTERS = ("wait", "signal_finished", "signal_received")


@dataclass(frozen=True)
class Flows:
    """One entry per flow, in input order.

    In the table of several seeds, a column in which they differ has a leading axis of seeds. There
    a size of 0 marks a spare row, which is not a flow of that seed.
    """

    src: Ints
    dst: Ints
    size: Ints  # bytes of payload
    start_ns: Ints  # the earliest start
    gap_ns: Ints  # the least time from its counter reaching the threshold to its start
    jitter_ns: Ints  # the most that a seed adds to the later of those two
    jitter_key: Ints  # flows that share one get the same draw; by default its own number
    wait: Ints  # the counter that must reach `threshold` first, or NONE
    threshold: Ints
    signal_finished: Ints  # the counter to raise when the sender has the last acknowledgement
    signal_received: Ints  # the counter to raise when the receiver has the last byte
    connection: Ints  # flows that share one never overlap in time
    hash_key: Ints  # what ECMP hashes; the same for all flows of a connection
    workload: Ints  # index in the scenario's list

    def __len__(self) -> int:
        return int(self.src.shape[-1])

    @property
    def counters(self) -> int:
        return 1 + max(int(getattr(self, name).max(initial=NONE)) for name in _COUNTERS)

    def columns(self) -> dict[str, Ints]:
        return dict(vars(self))

    def renumbered(self, first_counter: Ints | int) -> "Flows":
        """Returns the table with its counters numbered from `first_counter`."""
        counters = {name: getattr(self, name) for name in _COUNTERS}
        return replace(self, **{k: x + first_counter * (x != NONE) for k, x in counters.items()})

    def of_seed(self, place: int) -> "Flows":
        """One seed's own table, from that of several in which spare rows come last."""
        own = {name: x[place] if x.ndim > 1 else x for name, x in self.columns().items()}
        count = np.count_nonzero(own["size"])
        return Flows(**{name: column[:count] for name, column in own.items()})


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
    steps: int = 0  # how often a sequence is repeated, and otherwise 0
    bus_bytes: float = 0.0  # what nccl-tests divides by the time, for all its collectives
    tail_ns: int = 0  # the computation after its last flow


class Traffic(Protocol):
    """Draws the flows of a scenario whose seeds differ in them."""

    @property
    def shifts(self) -> bool:
        """Whether a row of the table can belong to another phase or workload in another seed."""

    def flows(self, seed: int) -> Flows:
        """Returns the flows of one seed, of which there is at least one."""

    def tables(self, seeds: NDArray[np.uint32]) -> Flows:
        """Returns one table for all these seeds, of a fixed length and with spare rows last."""


def make_flows(src: Any, **columns: Any) -> Flows:
    """Takes columns and scalars. By default each flow is a connection, and starts at once."""
    own = np.arange(np.shape(src)[-1])
    given = {
        **dict.fromkeys(["start_ns", "gap_ns", "jitter_ns", "threshold", "workload"], 0),
        **dict.fromkeys(_COUNTERS, NONE),
        **dict.fromkeys(["connection", "hash_key", "jitter_key"], own),
        **columns,
        "src": src,
    }
    return Flows(**{name: _column(values, len(own)) for name, values in given.items()})


def _column(values: Any, length: int) -> Ints:
    """Read-only, as tables share columns. One that is all the same takes no memory."""
    array = np.asarray(values, np.int64)
    column = array.view() if array.ndim else np.ndarray(length, np.int64, array, strides=(0,))
    column.flags.writeable = False
    return column


def pick(values: Ints, index: Ints) -> Ints:
    """values[index], where either or both may have a leading axis of seeds."""
    if values.ndim > 1 and index.ndim > 1:
        index = index + values.shape[-1] * np.arange(len(values))[:, None]
        values = values.ravel()
    return values.take(index, axis=-1)


def side_by_side(columns: Sequence[Ints]) -> Ints:
    """Concatenates columns. The result has a leading axis of seeds if any of them has."""
    seeds = max(column.shape[:-1] for column in columns)
    return np.concatenate([np.broadcast_to(x, (*seeds, x.shape[-1])) for x in columns], axis=-1)


def join(tables: Sequence[Flows]) -> Flows:
    """Joins the tables of workloads, giving each counters and connections of its own."""
    if len(tables) == 1:
        return tables[0]
    parts, counters, rows = [], 0, 0
    connections: Any = 0
    for index, table in enumerate(tables):
        own = table.renumbered(counters).columns()
        for name in ("connection", "hash_key"):
            own[name] = own[name] + connections
        own |= {"jitter_key": table.jitter_key + rows, "workload": _column(index, len(table))}
        parts.append(own)
        rows += len(table)
        counters += table.counters
        used = np.where(table.size > 0, table.connection, NONE)
        connections = connections + used.max(axis=-1, initial=NONE, keepdims=True) + 1
    return Flows(**{name: side_by_side([part[name] for part in parts]) for name in parts[0]})


def close_up(flows: Flows) -> Flows:
    """Moves each seed's spare rows to the end, so that its flows have their own numbers."""
    present = flows.size > 0
    if not (present[..., 1:] > present[..., :-1]).any():
        return flows
    order = np.argsort(~present, kind="stable")
    number = np.cumsum(present, axis=-1) - 1
    columns = flows.columns() | {"jitter_key": pick(number, flows.jitter_key)}
    return Flows(**{name: pick(column, order) for name, column in columns.items()})


def dry_run(flows: Flows, duration_ns: Ints) -> Ints:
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

"""The one table of flows that every workload compiles to."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from gpuvec.fabric.clos import Ints

NONE = -1
MAX_FLOWS = 10_000_000
_COUNTERS = ("wait", "signal_finished", "signal_received")


@dataclass(frozen=True)
class Flows:
    """One entry per flow, in input order."""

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
        return len(self.src)

    @property
    def counters(self) -> int:
        return 1 + max(int(getattr(self, name).max(initial=NONE)) for name in _COUNTERS)


def make_flows(src: Any, **columns: Any) -> Flows:
    """From columns and scalars. By default each flow is a connection, and starts at once."""
    own = np.arange(len(src))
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


def join(tables: Sequence[Flows]) -> Flows:
    """Workloads side by side, each with counters and connections of its own."""
    if len(tables) == 1:
        return tables[0]
    columns = {
        field.name: np.concatenate([getattr(table, field.name) for table in tables])
        for field in fields(Flows)
    }
    counters = connections = rows = 0
    for index, table in enumerate(tables):
        own = slice(rows, rows + len(table))
        for name in _COUNTERS:
            columns[name][own] += counters * (columns[name][own] != NONE)
        for name in ("connection", "hash_key"):
            columns[name][own] += connections
        columns["jitter_key"][own] += rows
        columns["workload"][own] = index
        rows += len(table)
        counters += table.counters
        connections += int(table.connection.max(initial=NONE)) + 1
    return Flows(**columns)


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

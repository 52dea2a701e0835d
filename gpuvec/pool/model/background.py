"""Background packets in closed form, so that the engine takes no step for them.

Take a bus with only those packets on it. `work(t)` is the wire time of all that it has been given
by t, and `idle(t)` how long it had stood idle when the latest of them came. It is then busy until
`work(t) + idle(t)`. In an epoch, between two starts or stops of flows, the packets repeat. Two
repeats of a table therefore give both functions, however long the run.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import lcm
from typing import Any, NamedTuple

import numpy as np

from gpuvec.pool.model.scenario import BackgroundFlow, Scenario
from gpuvec.pool.model.units import TICK_NS, Ints

_LONG_AGO = -7 * 10**18  # below any idle time, since a bus is given at most 200 years of work


def in_columns(flows: Iterable[BackgroundFlow[int]], scenario: Scenario) -> BackgroundFlow[Ints]:
    """[flow] With `max_bursts` cut to the bursts that could begin in the run."""
    columns = np.array(list(flows), np.int64).reshape(-1, len(BackgroundFlow._fields)).T
    each = BackgroundFlow(*columns)
    bursts = (scenario.latest_end * TICK_NS - each.start_ns) // each.burst_interval_ns + 1
    return each._replace(max_bursts=np.clip(bursts, 0, each.max_bursts))


def packets_by(flows: BackgroundFlow[Ints], ns: Any) -> Ints:
    """[..., flow] How many each has sent at or before each of the times."""
    burst, within = np.divmod(np.asarray(ns)[..., None] - flows.start_ns, flows.burst_interval_ns)
    spaced = np.minimum(within // np.maximum(flows.packet_interval_ns, 1) + 1, flows.burst_size)
    latest = np.where(flows.packet_interval_ns > 0, spaced, flows.burst_size)
    earlier = np.clip(burst, 0, flows.max_bursts) * flows.burst_size
    return np.asarray(earlier + latest * ((burst >= 0) & (burst < flows.max_bursts)))


class Epochs(NamedTuple):
    """[epoch] by segment, then by time."""

    begin: Any
    period: Any  # longer than the epoch if its table covers all of it
    work: Any  # of one period
    idle_before: Any  # at `begin`
    first: Any  # of its entries
    last: Any


class Breakpoints(NamedTuple):
    """[entry] One where an epoch begins, and one for each later time at which packets come."""

    time: Any
    work: Any
    idle: Any  # as the epoch's own packets have found it


class BackgroundTables(NamedTuple):
    first: Any  # [segment] of its epochs
    last: Any
    epochs: Epochs
    entries: Breakpoints


class _Epoch(NamedTuple):
    segment: int
    flows: BackgroundFlow[Ints]
    wire: Ints  # [flow] of one packet from each of its copies
    begin: int
    end: int
    period: int

    def packets(self, span: int) -> tuple[Ints, Ints]:
        """[flow] How many were sent before the epoch, and how many in its first `span` ns."""
        before, by = packets_by(self.flows, [self.begin - 1, min(self.begin + span, self.end) - 1])
        return before, by - before


def _epochs(scenario: Scenario) -> Iterator[_Epoch]:
    copies, end = Counter(scenario.flows), scenario.latest_end * TICK_NS + 1
    for segment, bus in enumerate(scenario.buses):
        local = [flow for flow in copies if flow.segment == segment]
        flows = in_columns(local, scenario)
        start, stop = flows.start_ns, flows.start_ns + flows.max_bursts * flows.burst_interval_ns
        wire = np.array([copies[f] * bus.wire_ns(f.packet_size) for f in local], np.int64)
        edges = np.unique(np.minimum([0, *start, *stop, end], end)).tolist()
        for begin, until in pairwise(edges):
            period = 1
            for interval in flows.burst_interval_ns[(start <= begin) & (begin < stop)]:
                if (period := lcm(period, int(interval))) >= end:
                    break
            yield _Epoch(segment, flows, wire, begin, until, min(period, end))


def table_size(scenario: Scenario) -> tuple[int, int]:
    """How many epochs `background_tables` would give, and at most how many entries."""
    packets = [sum(epoch.packets(2 * epoch.period)[1].tolist()) for epoch in _epochs(scenario)]
    return len(packets), len(packets) + sum(packets)


def background_tables(scenario: Scenario) -> BackgroundTables:
    """For a scenario with a network."""
    rows, parts, segments, size, idle_before = [], [], [], 0, 0
    for epoch in _epochs(scenario):
        idle_before = idle_before if epoch.begin else 0
        entries = _entries(epoch)
        work = int(epoch.packets(epoch.period)[1] @ epoch.wire)
        last = size + len(entries.time) - 1
        rows.append((epoch.begin, epoch.period, work, idle_before, size, last))
        parts.append(entries)
        segments.append(epoch.segment)

        folds = max((epoch.end - 1 - epoch.begin) // epoch.period - 1, 0)
        at = np.searchsorted(entries.time, epoch.end - 1 - folds * epoch.period, "right") - 1
        gained = folds * max(epoch.period - work, 0)
        size, idle_before = last + 1, max(idle_before, int(entries.idle[at]) + gained)
    each = np.arange(len(scenario.buses))
    return BackgroundTables(
        np.searchsorted(segments, each),
        np.searchsorted(segments, each, "right") - 1,
        Epochs(*np.array(rows, np.int64).T),
        Breakpoints(*map(np.concatenate, zip(*parts, strict=True))),
    )


def _entries(epoch: _Epoch) -> Breakpoints:
    flows, (before, counts) = epoch.flows, epoch.packets(2 * epoch.period)
    flow = np.repeat(np.arange(len(counts)), counts)
    number = np.arange(len(flow)) + (before + counts - counts.cumsum())[flow]
    burst, packet = np.divmod(number, flows.burst_size[flow])
    time = flows.start_ns[flow] + burst * flows.burst_interval_ns[flow]
    time += packet * flows.packet_interval_ns[flow]
    order = np.argsort(time, kind="stable")
    time = np.append(epoch.begin, time[order])
    work = np.append(before @ epoch.wire, epoch.wire[flow[order]]).cumsum()
    idle = np.maximum.accumulate(np.append(_LONG_AGO, time[1:] - work[:-1]))
    last_of_its_time = np.append(time[1:] > time[:-1], True)
    return Breakpoints(*(column[last_of_its_time] for column in (time, work, idle)))


class BusTotals(NamedTuple):
    """[..., segment]"""

    frames: Ints
    bytes: Ints
    wire_ns: Ints


def bus_totals(scenario: Scenario, ticks: Ints) -> BusTotals:
    """What the flows have put on each bus by each of these ticks."""
    copies = Counter(scenario.flows)
    sent = packets_by(in_columns(copies, scenario), ticks * TICK_NS)
    each = np.zeros((3, len(copies), len(scenario.buses)), np.int64)
    for row, (flow, count) in enumerate(copies.items()):
        size, bus = flow.packet_size, scenario.buses[flow.segment]
        each[:, row, flow.segment] = count, count * size, count * bus.wire_ns(size)
    return BusTotals(*(sent @ amounts for amounts in each))

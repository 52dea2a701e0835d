"""What a run leaves behind: its log, its digest and its totals."""

from collections.abc import Iterable

import numpy as np

from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.model.topology import PS_PER_NS
from gpuvec.fabric.packet.replay.links import Fabric
from gpuvec.fabric.results.outcome import Event, Outcome
from gpuvec.runtime.digest import event_hash
from gpuvec.runtime.draws import wrap

_NEVER = -1


def _array(values: int | Iterable[int]) -> Ints:
    return np.array(values if isinstance(values, int) else list(values), np.int64)


class Records:
    def __init__(self, flows: int) -> None:
        self.start_ns = [_NEVER] * flows
        self.received_ns = [_NEVER] * flows
        self.end_ns = [_NEVER] * flows
        self.delivered_bytes = [0] * flows
        self.retried_bytes = [0] * flows
        self.route_changes = [0] * flows
        self.marks = 0
        self._pending: list[Event] = []
        self._events = self._high = self._low = 0

    def log(self, time_ns: int, kind: int, flow: int, link: int = -1, value: int = 0) -> None:
        self._pending.append(Event(time_ns, kind, flow, link, value))

    def flush(self) -> list[Event]:
        """The events logged since the last flush, sorted."""
        events, self._pending = self._pending, []
        events.sort()
        high_sum, low_sum = self._high, self._low
        for time_ns, kind, flow, link, value in events:
            high, low = event_hash(time_ns, kind, flow, link + 1, value)
            high_sum += high
            low_sum += low
        self._high, self._low = high_sum, low_sum
        self._events += len(events)
        return events

    def outcome(self, fabric: Fabric, end_ns: int, tick_ns: int) -> Outcome:
        """Of a run that ended at the boundary at `end_ns`."""
        links = fabric.links
        for link in links:
            link.sum_backlog(end_ns // tick_ns, tick_ns)
        return Outcome(
            start_ns=_array(self.start_ns),
            received_ns=_array(self.received_ns),
            end_ns=_array(self.end_ns),
            delivered_bytes=_array(self.delivered_bytes),
            retried_bytes=_array(self.retried_bytes),
            route_changes=_array(self.route_changes),
            accepted=_array(link.accepted for link in links),
            dropped=_array(link.dropped for link in links),
            busy_ps=_array(link.busy_ps(end_ns * PS_PER_NS) for link in links),
            backlog_sum_ns=_array(link.backlog_sum_ns for link in links),
            backlog_peak_ps=_array(link.backlog_peak_ps for link in links),
            marks=_array(self.marks),
            events=_array(self._events),
            digest=_array([wrap(self._high), wrap(self._low)]),
        )

"""The event loop, and the records that it keeps.

The tie-break: what is due in the same nanosecond happens in the order of the phases in `agenda`,
which is the model's order at a boundary, with arrivals last. Arrivals go by the TIE draw of the
port they come in by, which differs between the ports of a switch. All else goes by number, and no
result depends on that.
"""

from collections.abc import Iterator
from functools import partial
from heapq import heappop

import numpy as np

from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.topology import PS_PER_NS
from gpuvec.fabric.packet.replay import agenda
from gpuvec.fabric.packet.replay.links import Chunk, Link, LinkQueues, Outages
from gpuvec.fabric.packet.replay.routes import RouteFinder
from gpuvec.fabric.packet.replay.senders import Senders
from gpuvec.fabric.results.outcome import Event, Kind, Outcome
from gpuvec.runtime.digest import event_hash
from gpuvec.runtime.draws import wrap

# Plain integers: enum members are slower to look up and to hash into the digest.
_FINISH, _START, _ROUTE, _SEND, _FORWARD, _DROP, _DELIVER, _MARK = map(int, Kind)
_NEVER = -1


class Replay:
    """One run of one seed."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        seed = int(seed)  # a NumPy integer would overflow in the draws
        scenario = scenario.for_seed(seed)
        self._table, self._hosts = scenario.flows, scenario.network.graph.hosts
        self._tick_ns = scenario.network.tick_ns
        self._agenda = agenda.Agenda(self._tick_ns)
        self._queues = LinkQueues(scenario, seed, self._agenda)
        self._links = self._queues.links
        self._outages = Outages(scenario, self._links, self._agenda)
        self._finder = RouteFinder(scenario, self._links)
        self._starts = agenda.Starts(scenario, seed, self._agenda)
        self._senders = Senders(scenario, seed, self._links, self._finder, self._agenda)
        self._records = _Records(len(scenario.flows))
        self._unfinished = len(scenario.flows)
        self._agenda.at_boundary(scenario.ticks(scenario.time_limit_ns), agenda.TIME_LIMIT)
        self._end_ns: int | None = None
        self._events = self._run()

    def events(self) -> Iterator[Event]:
        """Run lazily, and yield every event in sorted order. A second call resumes the first."""
        return self._events

    def outcome(self) -> Outcome:
        if self._end_ns is None:
            raise RuntimeError("the run is not over; exhaust events() first")
        return self._records.outcome(self._links, self._end_ns, self._tick_ns)

    def _run(self) -> Iterator[Event]:
        heap, links, tick_ns = self._agenda.heap, self._links, self._tick_ns
        now = flush_ns = 0
        while self._unfinished:
            now, phase, _, subject = heappop(heap)
            # A finish is dated back into the tick before the boundary that logs it, so a tick's
            # events are complete only after the next boundary's acknowledgements.
            if now >= flush_ns and phase > agenda.FEEDBACK:
                yield from self._records.flush()
                flush_ns = (now // tick_ns + 1) * tick_ns
            if phase == agenda.ARRIVE:
                self._arrive(links[subject], now)
            elif phase == agenda.FEEDBACK:
                self._learn(subject, now)
            elif phase == agenda.SEND:
                self._send(subject, now)
            elif phase == agenda.UPDATE:
                self._update(subject, now)
            elif phase == agenda.START:
                self._start(subject, now)
            elif phase == agenda.FAULT:
                self._outages.apply(subject)
            elif phase == agenda.DETECT:
                self._finder.learn(self._outages.flipped.pop(subject))
                self._senders.review(now // tick_ns)
            else:  # TIME_LIMIT
                break
        yield from self._records.flush()
        self._end_ns = now

    def _learn(self, number: int, now: int) -> None:
        flow, records = self._senders.flows[number], self._records
        acks, marks, lost_bytes = self._senders.learn(flow, now // self._tick_ns)
        records.marks += marks
        records.retried_bytes[number] += lost_bytes
        if flow.finished:
            self._unfinished -= 1
            self._starts.signal(int(self._table.signal_finished[number]), now)
            records.end_ns[number] = acks[-1].arrived_ns
            records.log(acks[-1].arrived_ns, _FINISH, number)

    def _start(self, number: int, now: int) -> None:
        self._senders.start(number, now // self._tick_ns)
        self._records.start_ns[number] = now
        self._records.log(now, _START, number)

    def _update(self, number: int, now: int) -> None:
        flow = self._senders.flows.get(number)  # it may have finished at this very boundary
        if flow and (route := self._senders.update(flow, now // self._tick_ns)) is not None:
            self._records.route_changes[number] += 1
            self._records.log(now, _ROUTE, number, value=route)

    def _send(self, host: int, now: int) -> None:
        for chunk in self._senders.send(host, now // self._tick_ns):
            link = next(chunk.ahead)
            if not self._queues.inject(link, chunk, now):
                self._drop(chunk, link, now)
            self._records.log(now, _SEND, chunk.flow, link.number, chunk.arrival_ns - now)

    def _arrive(self, came_by: Link, now: int) -> None:
        chunk = self._queues.take(came_by)
        if came_by.far_node < self._hosts:
            self._deliver(chunk, came_by, now)
            return
        link = next(chunk.ahead)
        if self._finder.telemetry:
            self._finder.telemetry.before_arrival(link, now)
        if (kind := self._queues.offer(link, chunk, now)) == _DROP:
            self._drop(chunk, link, now)
        else:
            self._records.log(now, kind, chunk.flow, link.number, chunk.arrival_ns - now)

    def _drop(self, chunk: Chunk, link: Link, now: int) -> None:
        self._senders.dropped(chunk, now)
        self._records.log(now, _DROP, chunk.flow, link.number, chunk.payload)

    def _deliver(self, chunk: Chunk, came_by: Link, now: int) -> None:
        flow, records = self._senders.flows[chunk.flow], self._records
        self._senders.delivered(chunk, now)
        records.log(now, _DELIVER, flow.number, came_by.number, chunk.payload)
        records.delivered_bytes[flow.number] += chunk.payload
        if records.delivered_bytes[flow.number] == flow.size:
            records.received_ns[flow.number] = now
            # The counter rises at the end of the tick, even if the tick has only just begun.
            self._starts.signal(int(self._table.signal_received[flow.number]), now + 1)


class _Records:
    """What a run leaves behind: its log, its digest and its totals."""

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
        high, low = event_hash(time_ns, kind, flow, link + 1, value)
        self._high += high
        self._low += low
        self._events += 1

    def flush(self) -> list[Event]:
        """The events logged since the last flush, sorted."""
        events, self._pending = sorted(self._pending), []
        return events

    def outcome(self, links: list[Link], end_ns: int, tick_ns: int) -> Outcome:
        """Of a run that ended at the boundary at `end_ns`."""
        for link in links:
            link.sum_backlog(end_ns // tick_ns, tick_ns)
        array = partial(np.array, dtype=np.int64)
        return Outcome(
            start_ns=array(self.start_ns),
            received_ns=array(self.received_ns),
            end_ns=array(self.end_ns),
            delivered_bytes=array(self.delivered_bytes),
            retried_bytes=array(self.retried_bytes),
            route_changes=array(self.route_changes),
            accepted=array([link.accepted for link in links]),
            dropped=array([link.dropped for link in links]),
            busy_ps=array([link.busy_ps(end_ns * PS_PER_NS) for link in links]),
            backlog_sum_ns=array([link.backlog_sum_ns for link in links]),
            backlog_peak_ps=array([link.backlog_peak_ps for link in links]),
            marks=array(self.marks),
            events=array(self._events),
            digest=array([wrap(self._high), wrap(self._low)]),
        )

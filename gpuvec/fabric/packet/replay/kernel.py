"""The event loop, and the records that it keeps.

The tie-break: what is due in the same nanosecond happens in the order of the phases in `agenda`,
which is the model's order at a boundary, with arrivals last. Arrivals go by the TIE draw of the
port they come in by, which differs between the ports of a switch. All else goes by number, and no
result depends on that.
"""

from collections.abc import Iterator
from functools import cached_property
from heapq import heappop
from typing import Any

import numpy as np

from gpuvec.fabric.model.network import PS_PER_NS
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.replay import agenda
from gpuvec.fabric.packet.replay.links import Chunk, Link, LinkQueues
from gpuvec.fabric.packet.replay.outages import Outages
from gpuvec.fabric.packet.replay.pfc import PfcQueues
from gpuvec.fabric.packet.replay.routes import RouteFinder
from gpuvec.fabric.packet.replay.senders import Senders
from gpuvec.fabric.packet.replay.servers import ServerTasks
from gpuvec.fabric.packet.replay.uplinks import Uplinks
from gpuvec.fabric.results.outcome import Event, Kind, Outcome
from gpuvec.runtime.digest import event_hash

# Plain integers: enum members are slower to look up and to hash into the digest.
_FINISH, _START, _ROUTE, _SEND, _FORWARD, _DROP, _DELIVER, _MARK, _TRIM, *_ = map(int, Kind)
_NEVER = -1
_TIMES = ("start_ns", "received_ns", "end_ns")  # these and the next are an outcome's, by flow
_COUNTS = ("delivered_bytes", "retried_bytes", "route_changes")


class Replay:
    """One run of one seed."""

    columns = Event._fields

    def __init__(self, scenario: Scenario, seed: int) -> None:
        seed = int(seed)  # a NumPy integer would overflow in the draws
        scenario = scenario.for_seed(seed)
        self._table, self._graph = scenario.tasks, scenario.network.graph
        self._tick_ns = scenario.network.tick_ns
        self._agenda = agenda.Agenda(self._tick_ns)
        self._pfc = PfcQueues(scenario, seed, self._agenda) if scenario.queue == "pfc" else None
        self._queues = self._pfc or LinkQueues(scenario, seed, self._agenda)
        self._links = self._queues.links
        self._outages = Outages(scenario, self._links, self._agenda)
        self._finder = RouteFinder(scenario, self._links)
        steered = scenario.router.in_switches
        self._uplinks = Uplinks(scenario, self._queues, self._finder) if steered else None
        self._starts = agenda.Starts(scenario, seed, self._agenda)
        self._senders = Senders(scenario, seed, self._links, self._finder, self._agenda)
        self._servers = ServerTasks(scenario, self._senders, self._agenda)
        self._agenda.at_boundary(scenario.ticks(scenario.time_limit_ns), agenda.TIME_LIMIT)

        self._unfinished = flows = len(scenario.tasks)
        self._times = {name: [_NEVER] * flows for name in _TIMES}
        self._counts = {name: [0] * flows for name in _COUNTS}
        self._pending: list[Event] = []  # logged, and not yet given out
        self._unhashed: list[int] = []  # the fields of events, end to end
        self._marks, self._logged, self._digest = 0, 0, np.zeros(2, np.uint32)
        self._timeouts = 0
        self._end_ns: int | None = None
        self._events = self._run()

    def events(self) -> Iterator[Event]:
        """Run lazily, and yield every event in sorted order. A second call resumes the first."""
        return self._events

    def outcome(self) -> Outcome:
        if self._end_ns is None:
            raise RuntimeError("the run is not over; exhaust events() first")
        for link in self._links:
            link.sum_backlog(self._end_ns // self._tick_ns, self._tick_ns)
        totals = {
            **self._times,
            **self._counts,
            "accepted": [link.accepted for link in self._links],
            "dropped": [link.dropped for link in self._links],
            "trimmed": [link.trimmed for link in self._links],
            **self._pausing(self._end_ns // self._tick_ns),
            "timeouts": self._timeouts,
            "busy_ps": [link.busy_ps(self._end_ns * PS_PER_NS) for link in self._links],
            "backlog_sum_ns": [link.backlog_sum_ns for link in self._links],
            "backlog_peak_ps": [link.backlog_peak_ps for link in self._links],
            "marks": self._marks,
            "events": self._logged,
            "digest": self._digest,
        }
        return Outcome(**{name: np.array(values, np.int64) for name, values in totals.items()})

    def logged(self, event: Event) -> tuple[int, str, int, str, int]:
        time_ns, kind, flow, link, value = event
        return time_ns, Kind(kind).name.lower(), flow, self._link_names[link], value

    def shown(self, event: Event) -> str:
        time_ns, kind, flow, link, value = self.logged(event)
        return f"{time_ns} ns, {kind}, flow {flow}{link and ' on '}{link}, value {value}"

    @cached_property
    def _link_names(self) -> list[str]:
        return [*self._graph.link_names(), ""]

    def _pausing(self, tick: int) -> dict[str, list[Any]]:
        if not (pfc := self._pfc):
            return {name: [0] * len(self._links) for name in ("pauses", "paused_ticks", "stalled")}
        sending = {flow.src for flow in self._senders.flows.values() if flow.unsent}
        return {
            "pauses": [port.pauses for port in pfc.memory.ports],
            "paused_ticks": [link.ticks_paused(tick) for link in pfc.outputs],
            "stalled": pfc.stalled(self._senders.under_way(tick), sending),
        }

    def _run(self) -> Iterator[Event]:
        heap, links, tick_ns = self._agenda.heap, self._links, self._tick_ns
        now = flush_ns = 0
        while self._unfinished:
            now, phase, _, subject = heappop(heap)
            # A finish is dated back into the tick before the boundary that logs it, so a tick's
            # events are complete only after the next boundary's acknowledgements.
            if now >= flush_ns and phase > agenda.FEEDBACK:
                yield from sorted(self._pending)
                self._pending.clear()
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
            elif phase == agenda.CROSS:
                self._servers.cross(now // tick_ns)
            elif phase == agenda.ENTER:
                self._servers.enter(subject, now // tick_ns)
            elif phase == agenda.FINISH:
                self._finish_in_server(subject)
            elif phase == agenda.BEGIN:
                self._begin(links[subject], now)
            elif phase == agenda.MEMORY:
                self._look_at_memory(subject, now)
            elif phase == agenda.CONNECTION:
                self._senders.update_connection(subject, now // tick_ns)
            elif phase == agenda.PACE:
                self._senders.pace_allows(subject, now // tick_ns)
            elif phase == agenda.GO_BACK:
                self._go_back(subject, now)
            elif phase == agenda.HEADERS:
                self._queues.carry_headers(links[subject], now // tick_ns)
            elif phase == agenda.FRAME:
                self._pause_or_resume(subject, now // tick_ns, frame=True)
            elif phase == agenda.FAULT:
                for link in self._outages.apply(subject):
                    self._pause_or_resume(link, subject, frame=False)
            elif phase == agenda.DETECT:
                self._detect(subject, now // tick_ns)
            else:  # TIME_LIMIT
                break
        yield from sorted(self._pending)
        self._hash()
        self._end_ns = now

    def _learn(self, number: int, now: int) -> None:
        flow = self._senders.flows[number]
        marks, lost_bytes = self._senders.learn(flow, now // self._tick_ns)
        self._marks += marks
        self._counts["retried_bytes"][number] += lost_bytes
        if flow.end_ns is not None:
            self._finish(number, flow.end_ns)

    def _go_back(self, number: int, now: int) -> None:
        if went := self._senders.go_back(number, now // self._tick_ns):
            timeout, chunks, payload = went
            self._timeouts += timeout
            self._counts["retried_bytes"][number] += payload
            self._log(now, int(Kind.TIMEOUT if timeout else Kind.REWIND), number, value=chunks)

    def _detect(self, boundary: int, tick: int) -> None:
        self._finder.learn(self._outages.flipped.pop(boundary))
        self._senders.review(tick)
        if self._uplinks:
            self._uplinks.forget()

    def _finish_in_server(self, number: int) -> None:
        received_ns = self._servers.received_ns.pop(number)
        self._counts["delivered_bytes"][number] = int(self._table.size[number])
        self._receive(number, received_ns)
        self._finish(number, received_ns + 1)

    def _receive(self, number: int, time_ns: int) -> None:
        self._times["received_ns"][number] = time_ns
        # The counter rises at the end of the tick, even if the tick has only just begun.
        self._starts.signal(int(self._table.signal_received[number]), time_ns + 1)

    def _finish(self, number: int, time_ns: int) -> None:
        self._unfinished -= 1
        self._starts.signal(int(self._table.signal_finished[number]), time_ns)
        self._times["end_ns"][number] = time_ns
        self._log(time_ns, _FINISH, number)

    def _start(self, number: int, now: int) -> None:
        self._servers.start(number, now // self._tick_ns)
        self._times["start_ns"][number] = now
        self._log(now, _START, number)

    def _update(self, number: int, now: int) -> None:
        flow = self._senders.flows.get(number)  # it may have finished at this very boundary
        if flow and (route := self._senders.update(flow, now // self._tick_ns)) is not None:
            self._counts["route_changes"][number] += 1
            self._log(now, _ROUTE, number, value=route)

    def _send(self, host: int, now: int) -> None:
        for chunk in self._senders.send(host, now // self._tick_ns):
            if not self._senders.flows[chunk.flow].unsent:
                self._servers.clear(chunk.flow, now // self._tick_ns)
            link = next(chunk.ahead)
            if not self._queues.inject(link, chunk, now):
                self._drop(chunk, link, now)
            self._log(now, _SEND, chunk.flow, link.number, chunk.arrival_ns - now)

    def _arrive(self, came_by: Link, now: int) -> None:
        chunk = self._queues.take(came_by)
        if came_by.far_node < self._graph.hosts:
            self._deliver(chunk, came_by, now)
            return
        link = next(chunk.ahead)
        if self._uplinks and link.far_node > came_by.far_node:
            flow = self._senders.flows[chunk.flow]
            link = self._uplinks.steer(chunk, came_by.far_node, flow.src, flow.dst, now)
        if self._finder.telemetry:
            self._finder.telemetry.before_change(link, now)
        if self._pfc:
            if not self._pfc.admit(came_by, link, chunk, now):
                self._drop(chunk, link, now)
        elif (kind := self._queues.offer(link, chunk, now)) == _DROP:
            self._drop(chunk, link, now)
        elif kind == _TRIM:
            self._trim(chunk, link, now)
        else:
            self._log(now, kind, chunk.flow, link.number, chunk.arrival_ns - now)

    def _begin(self, link: Link, now: int) -> None:
        assert self._pfc is not None
        if self._finder.telemetry:
            self._finder.telemetry.before_change(link, now)
        if begun := self._pfc.begin(link.number, now):
            chunk, kind = begun[0], _MARK if begun[1] else _FORWARD
            self._log(now, kind, chunk.flow, link.number, chunk.arrival_ns - now)

    def _look_at_memory(self, switch: int, now: int) -> None:
        assert self._pfc is not None
        for port in self._pfc.memory.look(switch, now // self._tick_ns):
            self._log(now, int(Kind.PAUSE if port.asking else Kind.RESUME), -1, port.link, port.use)

    def _pause_or_resume(self, link: int, tick: int, frame: bool) -> None:
        assert self._pfc is not None
        if frame:
            self._pfc.receive_frame(link)
        self._pfc.review(link, tick)
        if link < self._graph.hosts:
            self._senders.resume(link, tick)

    def _trim(self, chunk: Chunk, link: Link, now: int) -> None:
        rest = [link, *chunk.ahead]
        tick = self._senders.trimmed(chunk, now + sum(one.delay_ns for one in rest))
        self._queues.expect_header(rest[-1], tick)
        self._log(now, _TRIM, chunk.flow, link.number, chunk.payload)

    def _drop(self, chunk: Chunk, link: Link, now: int) -> None:
        self._senders.dropped(chunk, now)
        self._log(now, _DROP, chunk.flow, link.number, chunk.payload)

    def _deliver(self, chunk: Chunk, came_by: Link, now: int) -> None:
        flow, delivered = self._senders.flows[chunk.flow], self._counts["delivered_bytes"]
        if not self._senders.delivered(chunk, now):
            self._log(now, int(Kind.DISCARD), flow.number, came_by.number, chunk.payload)
            return
        self._log(now, _DELIVER, flow.number, came_by.number, chunk.payload)
        delivered[flow.number] += chunk.payload
        if delivered[flow.number] == flow.size:
            self._receive(flow.number, now)

    def _log(self, time_ns: int, kind: int, flow: int, link: int = -1, value: int = 0) -> None:
        # Event's own constructor is in Python, and would double the cost of this line.
        self._pending.append(tuple.__new__(Event, (time_ns, kind, flow, link, value)))
        self._unhashed += time_ns, kind, flow, link + 1, value
        if len(self._unhashed) > 50_000:
            self._hash()

    def _hash(self) -> None:
        """Many events at once, since one by one that would be a third of the replay's time."""
        fields, self._unhashed = np.array(self._unhashed, np.int64).reshape(-1, 5), []
        self._digest += np.sum(event_hash(*fields.T.astype(np.uint32)), axis=1, dtype=np.uint32)
        self._logged += len(fields)

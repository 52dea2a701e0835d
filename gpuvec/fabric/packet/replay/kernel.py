"""The event loop.

The tie-break: what is due in the same nanosecond happens in the order of the phases in `agenda`,
which is the model's order at a boundary, with arrivals last. Arrivals go by the TIE draw of the
port they come in by, which differs between the ports of a switch. A flow's acknowledgements go by
their exact arrival. All else goes by number, and no result depends on that.
"""

from collections.abc import Iterator
from heapq import heappop

from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.replay import agenda
from gpuvec.fabric.packet.replay.links import Chunk, Fabric, Link
from gpuvec.fabric.packet.replay.outages import Outages
from gpuvec.fabric.packet.replay.records import Records
from gpuvec.fabric.packet.replay.routes import Routes
from gpuvec.fabric.packet.replay.routing import Router
from gpuvec.fabric.packet.replay.senders import Senders
from gpuvec.fabric.packet.replay.starts import Starts
from gpuvec.fabric.packet.replay.wiring import Wiring
from gpuvec.fabric.results.outcome import Event, Kind, Outcome

# Plain integers: enum members are slower to look up and to hash into the digest.
_FINISH, _START, _ROUTE, _SEND, _FORWARD, _DROP, _DELIVER, _MARK = map(int, Kind)


class Replay:
    """One run of one seed."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        seed = int(seed)  # a NumPy integer would overflow in the draws
        scenario = scenario.for_seed(seed)
        self._tick_ns = scenario.network.tick_ns
        self._agenda = agenda.Agenda(self._tick_ns)
        self._fabric = Fabric(scenario, seed, self._agenda)
        self._wiring = Wiring(scenario.network.clos, self._fabric.links)
        self._outages = Outages(scenario, self._fabric.links, self._agenda)
        self._routes = Routes(scenario, self._wiring)
        self._starts = Starts(scenario, seed, self._agenda)
        self._senders = Senders(scenario, self._wiring, self._routes, self._agenda)
        self._router = Router(scenario, seed, self._wiring, self._routes, self._agenda)
        self._records = Records(len(scenario.flows))
        self._unfinished = len(scenario.flows)
        self._agenda.at_boundary(scenario.time_limit_ns, agenda.TIME_LIMIT)
        self._end_ns: int | None = None
        self._events = self._run()

    def events(self) -> Iterator[Event]:
        """Run lazily, and yield every event in sorted order. A second call resumes the first."""
        return self._events

    def outcome(self) -> Outcome:
        if self._end_ns is None:
            raise RuntimeError("the run is not over; exhaust events() first")
        return self._records.outcome(self._fabric, self._end_ns, self._tick_ns)

    def _run(self) -> Iterator[Event]:
        heap, links, tick_ns = self._agenda.heap, self._fabric.links, self._tick_ns
        now = flush_ns = 0
        while self._unfinished:
            now, phase, detail, subject = heappop(heap)
            # A finish is dated back into the tick before the boundary that logs it, so a tick's
            # events are complete only after the next boundary's acknowledgements.
            if now >= flush_ns and phase > agenda.ACK:
                yield from self._records.flush()
                flush_ns = (now // tick_ns + 1) * tick_ns
            if phase == agenda.ARRIVE:
                self._arrive(links[subject], now)
            elif phase == agenda.ACK:
                self._acknowledge(subject, detail, now)
            elif phase == agenda.SEND:
                self._send(subject, now)
            elif phase == agenda.DROP_NOTICE:
                self._notice_drop(subject, detail, now)
            elif phase == agenda.RESIZE:
                self._senders.resize(subject, now)
            elif phase == agenda.REROUTE:
                self._reroute(subject, now)
            elif phase == agenda.START:
                self._start(subject, now)
            elif phase == agenda.FAULT:
                self._outages.apply(subject)
            elif phase == agenda.DETECT:
                self._detect(subject, now)
            else:  # TIME_LIMIT
                break
        yield from self._records.flush()
        self._end_ns = now

    def _detect(self, boundary: int, now: int) -> None:
        self._routes.learn(self._outages.detect(boundary))
        self._senders.review(now)
        self._router.review(self._senders.flows.values(), now)

    def _acknowledge(self, number: int, arrival_ns: int, now: int) -> None:
        flow = self._senders.flows[number]
        marked = flow.dctcp is not None and flow.dctcp.echoes.popleft()
        self._records.marks += marked
        if self._senders.settle(flow, now, marked=marked):
            self._unfinished -= 1
            self._starts.finished(number, now)
            self._records.end_ns[number] = arrival_ns
            self._records.log(arrival_ns, _FINISH, number)

    def _notice_drop(self, number: int, payload: int, now: int) -> None:
        self._senders.settle(self._senders.flows[number], now, lost_bytes=payload)
        self._records.retried_bytes[number] += payload

    def _start(self, number: int, now: int) -> None:
        self._router.open(self._senders.start(number, now), now)
        self._records.start_ns[number] = now
        self._records.log(now, _START, number)

    def _reroute(self, connection: int, now: int) -> None:
        if change := self._router.reroute(connection, now):
            flow, route = change
            self._records.route_changes[flow.number] += 1
            self._records.log(now, _ROUTE, flow.number, value=route)

    def _send(self, host: int, now: int) -> None:
        while turn := self._senders.next_chunk(host, now):
            flow, payload = turn
            route = self._router.route(flow, payload, now)
            chunk = Chunk(flow.number, payload, iter(self._wiring.path(host, flow.dst, route)))
            link = next(chunk.ahead)
            if not self._fabric.inject(link, chunk, now):
                self._drop(chunk, link, now)
            self._records.log(now, _SEND, flow.number, link.number, chunk.arrival_ns - now)

    def _arrive(self, came_by: Link, now: int) -> None:
        chunk = self._fabric.take(came_by)
        link = next(chunk.ahead, None)
        if link is None:
            self._deliver(chunk, came_by, now)
            return
        if self._router.telemetry:
            self._router.telemetry.before_arrival(link, now)
        if (kind := self._fabric.offer(link, chunk, now)) == _DROP:
            self._drop(chunk, link, now)
        else:
            self._records.log(now, kind, chunk.flow, link.number, chunk.arrival_ns - now)

    def _drop(self, chunk: Chunk, link: Link, now: int) -> None:
        notice_ns = now + self._senders.flows[chunk.flow].retry_delay_ns
        self._agenda.at_boundary(notice_ns, agenda.DROP_NOTICE, chunk.flow, chunk.payload)
        self._records.log(now, _DROP, chunk.flow, link.number, chunk.payload)

    def _deliver(self, chunk: Chunk, came_by: Link, now: int) -> None:
        flow, records = self._senders.flows[chunk.flow], self._records
        ack_ns = now + flow.path_delay_ns
        self._agenda.at_boundary(ack_ns, agenda.ACK, flow.number, ack_ns)
        if flow.dctcp:
            flow.dctcp.echoes.append(chunk.marked)
        records.log(now, _DELIVER, flow.number, came_by.number, chunk.payload)
        records.delivered_bytes[flow.number] += chunk.payload
        if records.delivered_bytes[flow.number] == flow.size:
            records.received_ns[flow.number] = now
            self._starts.received(flow.number, now)

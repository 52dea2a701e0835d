"""The event loop.

The tie-break: what is due in the same nanosecond happens in the order of the phases in `agenda`,
which is the model's order at a boundary, with arrivals last. Arrivals go by the TIE draw of the
port they come in by, which differs between the ports of a switch. A flow's acknowledgements go by
their exact arrival. All else goes by number, and no result depends on that.
"""

from collections.abc import Iterator
from heapq import heappop

from gpuvec.fabric.outcome import Event, Kind, Outcome
from gpuvec.fabric.replay import agenda
from gpuvec.fabric.replay.links import Chunk, Fabric, Link
from gpuvec.fabric.replay.records import Records
from gpuvec.fabric.replay.routing import Router
from gpuvec.fabric.replay.senders import Senders
from gpuvec.fabric.replay.starts import Starts
from gpuvec.fabric.scenario import Scenario

# Plain integers: enum members are slower to look up and to hash into the digest.
_FINISH, _START, _ROUTE, _SEND, _FORWARD, _DROP, _DELIVER, _MARK = map(int, Kind)


class Replay:
    """One run of one seed."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        seed = int(seed)  # a NumPy integer would overflow in the draws
        self._tick_ns = scenario.network.tick_ns
        self._agenda = agenda.Agenda(self._tick_ns)
        self._fabric = Fabric(scenario, seed, self._agenda)
        self._starts = Starts(scenario, seed, self._agenda)
        self._senders = Senders(scenario, self._fabric, self._agenda)
        self._router = Router(scenario, seed, self._fabric, self._agenda)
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
            if now >= flush_ns and phase != agenda.ACK:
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
            elif phase == agenda.REROUTE:
                self._reroute(subject, now)
            elif phase == agenda.START:
                self._start(subject, now)
            else:  # TIME_LIMIT
                break
        yield from self._records.flush()
        self._end_ns = now

    def _acknowledge(self, number: int, arrival_ns: int, now: int) -> None:
        if self._senders.settle(self._senders.flows[number], 0, now):
            self._unfinished -= 1
            self._starts.finished(number, now)
            self._records.end_ns[number] = arrival_ns
            self._records.log(arrival_ns, _FINISH, number)

    def _notice_drop(self, number: int, payload: int, now: int) -> None:
        self._senders.settle(self._senders.flows[number], payload, now)
        self._records.retried_bytes[number] += payload

    def _start(self, number: int, now: int) -> None:
        self._router.open(self._senders.start(number, now))
        self._records.start_ns[number] = now
        self._records.log(now, _START, number)

    def _reroute(self, connection: int, now: int) -> None:
        if change := self._router.reroute(connection, now):
            flow, spine = change
            self._records.route_changes[flow.number] += 1
            self._records.log(now, _ROUTE, flow.number, value=spine)

    def _send(self, host: int, now: int) -> None:
        while turn := self._senders.next_chunk(host, now):
            flow, payload = turn
            spine = self._router.spine(flow, payload, now)
            chunk = Chunk(flow.number, payload, iter(self._fabric.path(host, flow.dst, spine)))
            link = next(chunk.ahead)
            self._fabric.inject(link, chunk, now)
            self._records.log(now, _SEND, flow.number, link.number, chunk.arrival_ns - now)

    def _arrive(self, came_by: Link, now: int) -> None:
        chunk = self._fabric.take(came_by)
        link = next(chunk.ahead, None)
        if link is None:
            self._deliver(chunk, came_by, now)
            return
        if self._router.telemetry:
            self._router.telemetry.before_arrival(link, now)
        if self._fabric.offer(link, chunk, now):
            self._records.log(now, _FORWARD, chunk.flow, link.number, chunk.arrival_ns - now)
        else:
            notice_ns = now + self._senders.flows[chunk.flow].retry_delay_ns
            self._agenda.at_boundary(notice_ns, agenda.DROP_NOTICE, chunk.flow, chunk.payload)
            self._records.log(now, _DROP, chunk.flow, link.number, chunk.payload)

    def _deliver(self, chunk: Chunk, came_by: Link, now: int) -> None:
        flow, records = self._senders.flows[chunk.flow], self._records
        ack_ns = now + flow.path_delay_ns
        self._agenda.at_boundary(ack_ns, agenda.ACK, flow.number, ack_ns)
        records.log(now, _DELIVER, flow.number, came_by.number, chunk.payload)
        records.delivered_bytes[flow.number] += chunk.payload
        if records.delivered_bytes[flow.number] == flow.size:
            records.received_ns[flow.number] = now
            self._starts.received(flow.number, now)

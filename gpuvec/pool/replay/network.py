"""The frames that nodes send, the buses with their background traffic, and the router."""

from collections.abc import Callable, Iterator
from functools import partial
from heapq import merge
from itertools import count, islice
from typing import NamedTuple

from gpuvec.pool.model.scenario import BackgroundFlow, Bus, Scenario
from gpuvec.pool.model.units import TICK_NS
from gpuvec.pool.replay.agenda import Agenda, Phase
from gpuvec.pool.results.outcome import FRAME_BYTES, Kind

Receiver = Callable[[int], None]  # what is done on each segment that a frame is for


class Frame(NamedTuple):
    kind: Kind
    subject: int
    source: int  # a segment
    target: int | None  # a segment, or None for a broadcast


def _packets(flow: BackgroundFlow[int], bus: Bus) -> Iterator[tuple[int, int, int]]:
    """The time in ns, the bytes and the wire time of each."""
    wire_ns = bus.wire_ns(flow.packet_size)
    for burst_ns in islice(count(flow.start_ns, flow.burst_interval_ns), flow.max_bursts):
        for packet in range(flow.burst_size):
            yield burst_ns + packet * flow.packet_interval_ns, flow.packet_size, wire_ns


class Wire:
    """Nothing acts on a background packet, so each is put on only when the bus is next needed."""

    def __init__(self, spec: Bus, flows: list[BackgroundFlow[int]]) -> None:
        self.bytes = self.idle_ns = 0
        self._spec = spec
        self._background = merge(*(_packets(flow, spec) for flow in flows))
        self._packet = next(self._background, None)

    def catch_up(self, tick: int) -> None:
        """Carry the background packets up to and including the start of `tick`."""
        while self._packet and self._packet[0] <= tick * TICK_NS:
            self._carry(*self._packet)
            self._packet = next(self._background, None)

    def put(self, size: int, tick: int) -> int:
        """The tick in which this frame arrives."""
        self.catch_up(tick)
        self._carry(tick * TICK_NS, size, self._spec.wire_ns(size))
        return -(-(self.idle_ns + self._spec.delay_ns) // TICK_NS)

    def _carry(self, time_ns: int, size: int, wire_ns: int) -> None:
        self.idle_ns = max(self.idle_ns, time_ns) + wire_ns
        self.bytes += size


class Lan:
    """What the nodes share: the buses, and the agenda.

    With no buses, a frame is handed over as it is sent, and leaves no event.
    """

    def __init__(self, scenario: Scenario) -> None:
        self.buses = [
            Wire(spec, [flow for flow in scenario.flows if flow.segment == segment])
            for segment, spec in enumerate(scenario.buses)
        ]
        self.routed_frames = 0
        self.agenda, self._router_delay = Agenda(scenario), scenario.router_delay

    def send(self, frame: Frame, receiver: Receiver = lambda _: None) -> None:
        if not self.buses:
            receiver(frame.source)
            return
        arrival = self._put(frame, receiver, frame.source)
        if frame.target != frame.source:
            due = arrival + self._router_delay
            self.agenda.at(
                due, Phase.FORWARD, frame.source, partial(self._forward, frame, receiver)
            )

    def _forward(self, frame: Frame, receiver: Receiver) -> None:
        for segment in range(len(self.buses)):
            if segment != frame.source and frame.target in (segment, None):
                self.routed_frames += 1
                self.agenda.log(Kind.FORWARD, frame.source, segment, FRAME_BYTES[frame.kind])
                self._put(frame, receiver, segment)

    def _put(self, frame: Frame, receiver: Receiver, segment: int) -> int:
        now = self.agenda.now
        arrival = self.buses[segment].put(FRAME_BYTES[frame.kind], now)
        self.agenda.log(frame.kind, frame.subject, segment, arrival - now)
        if frame.target in (segment, None):
            self.agenda.at(arrival, Phase.ARRIVE, segment, partial(receiver, segment))
        return arrival

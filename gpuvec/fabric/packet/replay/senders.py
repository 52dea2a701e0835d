"""Flows under way, and the hosts that serve them round-robin."""

from dataclasses import dataclass, field
from heapq import heappop, heappush

from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.topology import PS_PER_NS
from gpuvec.fabric.packet.replay.agenda import RESIZE, SEND, Agenda
from gpuvec.fabric.packet.replay.dctcp import Dctcp, Feedback
from gpuvec.fabric.packet.replay.links import Link
from gpuvec.fabric.packet.replay.routes import Routes
from gpuvec.fabric.packet.replay.wiring import Wiring


@dataclass(slots=True)
class Flow:
    """A flow from its start to its finish."""

    number: int
    src: int
    dst: int
    size: int
    connection: int
    path_delay_ns: int
    retry_delay_ns: int
    unsent: int  # bytes: some full chunks, and at most one short one
    window: int  # chunks
    dctcp: Dctcp | None
    cut_off: bool
    in_flight: int = 0  # chunks
    sent: int = 0  # chunks, retries included
    enlisted: bool = False  # it is in one of its host's heaps

    @property
    def finished(self) -> bool:
        return not self.unsent and not self.in_flight

    def ready(self) -> bool:
        return self.unsent > 0 and self.in_flight < self.window and not self.cut_off


@dataclass(slots=True)
class _Host:
    """The ready flows are in two heaps: those numbered above `served`, and the next round's.

    A flow that is cut off, or whose window shrinks, stays there until its turn, and is passed over.
    """

    link: Link
    served: int = -1
    this_round: list[int] = field(default_factory=list)
    next_round: list[int] = field(default_factory=list)
    awake: bool = False  # it has a SEND on the agenda


class Senders:
    def __init__(self, scenario: Scenario, wiring: Wiring, routes: Routes, agenda: Agenda) -> None:
        self._table = scenario.flows
        self._chunk = scenario.transport.chunk
        self._window = scenario.transport.window // self._chunk
        self._ecn = scenario.transport.ecn if scenario.transport.control == "ecn" else None
        self._retry_delay_ns = scenario.transport.retry_delay
        self._tick_ns = scenario.network.tick_ns
        self._tick_ps = self._tick_ns * PS_PER_NS
        self._wiring = wiring
        self._routes = routes
        self._agenda = agenda
        self._hosts = [_Host(link) for link in wiring.from_host]
        self._feedback: dict[int, Feedback] = {}  # of the flows with a RESIZE on the agenda
        self.flows: dict[int, Flow] = {}

    def start(self, number: int, now_ns: int) -> Flow:
        table = self._table
        src, dst, size = int(table.src[number]), int(table.dst[number]), int(table.size[number])
        # Routes may differ in rate, but not in delay.
        delay = sum(link.delay_ns for link in self._wiring.path(src, dst, route=0))
        self.flows[number] = flow = Flow(
            number=number,
            src=src,
            dst=dst,
            size=size,
            connection=int(table.connection[number]),
            path_delay_ns=delay,
            retry_delay_ns=self._retry_delay_ns or 2 * delay,
            unsent=size,
            window=self._window,
            dctcp=Dctcp(self._window, self._ecn.gain) if self._ecn else None,
            cut_off=self._routes.cut_off(src, dst),
        )
        self._enlist(flow, now_ns)
        return flow

    def review(self, now_ns: int) -> None:
        """The dead links have changed."""
        for flow in self.flows.values():
            flow.cut_off = self._routes.cut_off(flow.src, flow.dst)
            self._enlist(flow, now_ns)

    def settle(self, flow: Flow, now_ns: int, lost_bytes: int = 0, marked: bool = False) -> bool:
        """Learn the fate of one chunk in flight; True if that finishes the flow."""
        flow.in_flight -= 1
        flow.unsent += lost_bytes
        if flow.finished:
            del self.flows[flow.number]
            return True
        if flow.dctcp is None:
            self._enlist(flow, now_ns)
            return False
        if (feedback := self._feedback.get(flow.number)) is None:
            self._feedback[flow.number] = feedback = Feedback()
            self._agenda.at_boundary(now_ns, RESIZE, flow.number)
        feedback.acks += not lost_bytes
        feedback.drops += bool(lost_bytes)
        feedback.marks += marked
        return False

    def resize(self, number: int, now_ns: int) -> None:
        """Change a flow's window, once for all that its sender has learnt at this boundary."""
        feedback, flow = self._feedback.pop(number), self.flows.get(number)
        if flow and flow.dctcp:
            flow.window = flow.dctcp.resize(feedback, flow.in_flight)
            self._enlist(flow, now_ns)

    def next_chunk(self, src: int, now_ns: int) -> tuple[Flow, int] | None:
        """The flow and payload that a host sends next, or None if it is done for this boundary.

        The caller puts each chunk on the host's link before it asks again.
        """
        host = self._hosts[src]
        while host.this_round or host.next_round:
            if host.link.free_ps >= now_ns * PS_PER_NS + self._tick_ps:
                self._wake(src, now_ns)
                return None
            if not host.this_round:
                host.this_round, host.next_round = host.next_round, host.this_round
            flow = self.flows[heappop(host.this_round)]
            if not flow.ready():
                flow.enlisted = False
                continue
            host.served = flow.number
            payload = min(flow.unsent, self._chunk)
            flow.unsent -= payload
            flow.in_flight += 1
            flow.sent += 1
            flow.enlisted = flow.ready()
            if flow.enlisted:
                heappush(host.next_round, flow.number)
            return flow, payload
        host.awake = False
        return None

    def _enlist(self, flow: Flow, now_ns: int) -> None:
        """Give a flow a turn if it is ready and has none."""
        if flow.enlisted or not flow.ready():
            return
        flow.enlisted = True
        host = self._hosts[flow.src]
        heappush(host.this_round if flow.number > host.served else host.next_round, flow.number)
        if not host.awake:
            self._wake(flow.src, now_ns)

    def _wake(self, src: int, now_ns: int) -> None:
        """Sleep until the tick in which the link comes free, however many ticks away that is."""
        host = self._hosts[src]
        host.awake = True
        free_tick = host.link.free_ps // self._tick_ps
        self._agenda.at_boundary(max(now_ns, free_tick * self._tick_ns), SEND, src)

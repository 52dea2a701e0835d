"""The queues under PFC, where a chunk waits without knowing when it will leave."""

from collections import deque
from dataclasses import dataclass, field

from gpuvec.fabric.model.network import PS_PER_NS, transfer_ps
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.replay.agenda import BEGIN, Agenda
from gpuvec.fabric.packet.replay.links import Chunk, Link, LinkQueues
from gpuvec.fabric.packet.replay.memory import Port, SwitchMemory


@dataclass(slots=True)
class PfcLink(Link):
    """Its `queue` has only the chunks that have begun to leave."""

    waiting: deque[tuple[Chunk, Port]] = field(default_factory=deque)  # with the port it came in by
    waiting_bytes: int = 0
    boundary_bytes: int = 0  # those that waited at boundary `summed_to`
    due: bool = False  # it has a BEGIN on the agenda
    asked: bool = False  # the last frame to reach it was a pause
    paused_since: int = 0
    paused_ticks: int = 0  # before that

    def waiting_ps(self) -> int:
        return int(transfer_ps(self.waiting_bytes, self.full_cost))

    def length(self, full_size: int, tick: int, tick_ns: int) -> int:
        self.sum_backlog(tick, tick_ns)
        return self.boundary_bytes // full_size

    def sum_backlog(self, boundary: int, tick_ns: int) -> None:
        if boundary > self.summed_to:
            backlog = self.waiting_ps()
            self.backlog_sum_ns += (boundary - self.summed_to) * (backlog // PS_PER_NS)
            self.backlog_peak_ps = max(self.backlog_peak_ps, backlog)
            self.summed_to, self.boundary_bytes = boundary, self.waiting_bytes

    def ticks_paused(self, boundary: int) -> int:
        return self.paused_ticks + (boundary - self.paused_since) * self.paused


class PfcQueues(LinkQueues):
    link_type = PfcLink

    def __init__(self, scenario: Scenario, seed: int, agenda: Agenda) -> None:
        super().__init__(scenario, seed, agenda)
        self.outputs = [link for link in self.links if isinstance(link, PfcLink)]  # which all are
        self.memory = SwitchMemory(scenario, agenda)

    def admit(self, came_by: Link, wanted: Link, chunk: Chunk, now_ns: int) -> bool:
        """Makes a chunk wait for a link; False if it is dropped."""
        link, port = self.outputs[wanted.number], self.memory.ports[came_by.number]
        if port.full or self._loses(link, chunk, now_ns):
            link.dropped += 1
            return False
        link.waiting.append((chunk, port))
        self._count(link, port, chunk.payload + self._header, now_ns)
        self._wake(link, now_ns)
        return True

    def begin(self, number: int, now_ns: int) -> tuple[Chunk, bool] | None:
        """Unless the link is paused, gives the chunk that begins to leave, and if it marks that."""
        link = self.outputs[number]
        link.due = False
        if link.paused:
            return None
        chunk, port = link.waiting.popleft()
        size = chunk.payload + self._header
        self._count(link, port, -size, now_ns)
        self._transmit(link, chunk, link.wire_ps(size), max(link.free_ps, now_ns * PS_PER_NS))
        self._enqueue(link, chunk)
        self._wake(link, now_ns)
        if link.thresholds is None:
            return chunk, False
        return chunk, self._marks(link, chunk, link.boundary_bytes, link.thresholds, now_ns)

    def receive_frame(self, number: int) -> None:
        """A port's frames take turns, beginning with a pause."""
        self.outputs[number].asked ^= True
        self.memory.frames -= 1

    def review(self, number: int, tick: int) -> None:
        """Pauses or resumes a link, after a frame or a fault."""
        link = self.outputs[number]
        link.paused_ticks, link.paused_since = link.ticks_paused(tick), tick
        link.paused = link.asked or link.stormed
        self._wake(link, tick * self._tick_ns)

    def stalled(self, under_way: int, sending: set[int]) -> list[bool]:
        """[link] Given the chunks in flight, less deferred drops, and the hosts with unsent."""
        frozen = (
            not self.memory.frames
            and all(link.paused for link in self.outputs if link.waiting)
            and under_way == sum(len(link.waiting) for link in self.outputs)
        )
        return [
            frozen and link.paused and (bool(link.waiting) or link.number in sending)
            for link in self.outputs
        ]

    def _count(self, link: PfcLink, port: Port, size: int, now_ns: int) -> None:
        tick = now_ns // self._tick_ns
        link.sum_backlog(tick, self._tick_ns)
        link.waiting_bytes += size
        self.memory.add(port, size, tick)

    def _wake(self, link: PfcLink, now_ns: int) -> None:
        if link.waiting and not link.due and not link.paused:
            link.due = True
            self._agenda.at(max(link.free_ps // PS_PER_NS, now_ns), BEGIN, link.number)

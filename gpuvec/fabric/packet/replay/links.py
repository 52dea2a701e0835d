"""The links, each of which is a FIFO queue."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial

from gpuvec.fabric.model.keys import MAX_BYTES
from gpuvec.fabric.model.network import FULL_SPEED, PS_PER_NS, SHORTEST_WIRE_PS, transfer_ps
from gpuvec.fabric.model.purposes import FLOW_STRIDE, LOSS, MARK, TIE
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.replay.agenda import HEADERS, Agenda
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.draws import draw

_CACHED_TIES = 4096  # all switches share a tick's draws, and a draw costs as much as a hop
_FORWARDED, _DROPPED, _MARKED, _TRIMMED = map(int, (Kind.FORWARD, Kind.DROP, Kind.MARK, Kind.TRIM))


@dataclass(slots=True)
class Chunk:
    flow: int
    payload: int
    first_byte: int  # its place in its flow, under go-back-N
    tag: int
    sent_ns: int
    ahead: Iterator["Link"]  # the links that it has yet to enter
    arrival_ns: int = 0  # at the far end of the link that it is on
    left_ns: int = 0  # when it began to leave its host
    marked: bool = False
    steered: int = 0  # its route as far as switches have picked it


@dataclass(slots=True)
class Link:
    number: int
    full_cost: int  # at full speed
    delay_ns: int
    buffer: int  # 0 for a host's
    far_node: int
    far_port: int
    full_thresholds: tuple[int, int] | None  # for marking, in bytes
    least_buffer: int  # to which it shrinks with the speed
    thresholds_shrink: bool
    loss: int = 0
    stormed: bool = False  # a fault holds it paused
    paused: bool = False  # by that, or by a pause frame
    speed: int = field(init=False)  # this and the next four are set together
    cost: int = field(init=False)
    capacity_ps: int = field(init=False)
    thresholds: tuple[int, int] | None = None
    thresholds_ps: tuple[int, int] | None = None
    queue: deque[Chunk] = field(default_factory=deque)  # waiting, in transmission or propagating
    free_ps: int = 0  # when the last accepted chunk will have left
    work_ps: int = 0  # the wire time of all accepted chunks
    accepted: int = 0
    dropped: int = 0
    trimmed: int = 0
    backlog_peak_ps: int = 0
    backlog_sum_ns: int = 0
    summed_to: int = 0  # the last boundary in `backlog_sum_ns`

    def __post_init__(self) -> None:
        self.set_speed(FULL_SPEED)

    def set_speed(self, speed: int) -> None:
        self.speed = speed
        self.cost = self.full_cost * FULL_SPEED // speed
        buffer = max(self.buffer * speed // FULL_SPEED, self.least_buffer)
        self.capacity_ps = max(transfer_ps(buffer, self.cost), SHORTEST_WIRE_PS)
        if self.full_thresholds:
            share = speed if self.thresholds_shrink else FULL_SPEED
            low, high = (n * share // FULL_SPEED for n in self.full_thresholds)
            self.thresholds = low, high
            low, high = (min(transfer_ps(n, self.cost), self.capacity_ps) for n in self.thresholds)
            self.thresholds_ps = low, high

    def wire_ps(self, size: int) -> int:
        return _wire_ps(size, self.cost)

    def busy_ps(self, now_ps: int) -> int:
        return self.work_ps - max(self.free_ps - now_ps, 0)

    def waiting_ps(self) -> int:
        """The time of the chunks that wait for it, and that it has not yet accepted."""
        return 0

    def length(self, full_size: int, tick: int, tick_ns: int) -> int:
        """Of its queue at a boundary, in chunks. None may have joined since."""
        return max(self.free_ps - tick * tick_ns * PS_PER_NS, 0) // self.wire_ps(full_size)

    def sum_backlog(self, boundary: int, tick_ns: int) -> None:
        """Bring the sum up to `boundary`. Between arrivals, the backlogs fall by a tick each."""
        tick_ps = tick_ns * PS_PER_NS
        last = min(boundary, self.free_ps // tick_ps)
        if self.buffer and last > self.summed_to:
            least, step = (self.free_ps - last * tick_ps) * self.speed, tick_ps * self.speed
            terms = last - self.summed_to
            self.backlog_sum_ns += _floor_sum(terms, least, step, FULL_SPEED * PS_PER_NS)
        self.summed_to = boundary


@lru_cache(maxsize=1024)  # most chunks are full, and most links alike
def _wire_ps(size: int, cost: int) -> int:
    return max(int(transfer_ps(size, cost)), SHORTEST_WIRE_PS)


def _floor_sum(terms: int, first: int, step: int, divisor: int) -> int:
    """The sum of (first + i x step) // divisor for i below `terms`, in logarithmic time.

    It counts the lattice points under a line, and swaps the axes as Euclid's algorithm does.
    """
    total = 0
    while terms:
        total += first // divisor * terms + step // divisor * (terms * (terms - 1) // 2)
        first, step = first % divisor, step % divisor
        terms, first = divmod(first + step * terms, divisor)
        step, divisor = divisor, step
    return total


class LinkQueues:
    """All links. Only the head of each queue is on the agenda, which keeps the heap small."""

    link_type: type[Link] = Link

    def __init__(self, scenario: Scenario, seed: int, agenda: Agenda) -> None:
        network, graph = scenario.network, scenario.network.graph
        self._seed = seed
        self._agenda = agenda
        self._tick_ns = network.tick_ns
        self._header = scenario.transport.header
        self._trims, self._stretch = scenario.queue == "trim", scenario.marking_stretch
        self._headers: Counter[tuple[int, int]] = Counter()  # by boundary and link
        self._tie = lru_cache(_CACHED_TIES)(partial(draw, seed, TIE))

        far_ports = graph.links.back - graph.first_link[graph.links.dst]
        columns = network.byte_cost, network.delay_ns, network.buffers, graph.links.dst, far_ports
        rows = zip(*(c.tolist() for c in (*columns, *scenario.ecn_thresholds())), strict=True)
        marks, shrink = scenario.marks, scenario.thresholds_follow_speed
        least = (
            scenario.transport.chunk + self._header if scenario.buffers_follow_speed else MAX_BYTES
        )
        self.links = [
            self.link_type(
                *(n, cost, delay, buffer, node, port),
                full_thresholds=(low, high) if marks else None,
                least_buffer=min(buffer, least),
                thresholds_shrink=shrink,
            )
            for n, (cost, delay, buffer, node, port, low, high) in enumerate(rows)
        ]

    def inject(self, link: Link, chunk: Chunk, now_ns: int) -> bool:
        """Transmit a chunk on a host's link, which has no buffer to fill; False if it is lost."""
        start_ps = max(link.free_ps, now_ns * PS_PER_NS)
        chunk.left_ns = start_ps // PS_PER_NS
        self._transmit(link, chunk, link.wire_ps(chunk.payload + self._header), start_ps)
        if link.loss and self._loses(link, chunk, chunk.arrival_ns):
            link.dropped += 1
            return False
        self._enqueue(link, chunk)
        return True

    def offer(self, link: Link, chunk: Chunk, now_ns: int) -> int:
        """Queue a chunk at a switch output. Gives the event: FORWARD, MARK, DROP or TRIM."""
        tick = now_ns // self._tick_ns
        if link.summed_to < tick:
            link.sum_backlog(tick, self._tick_ns)
        now_ps = now_ns * PS_PER_NS
        backlog = max(link.free_ps - now_ps, 0)
        wire = link.wire_ps(chunk.payload + self._header)
        if backlog + wire > link.capacity_ps or (link.loss and self._loses(link, chunk, now_ns)):
            if self._trims and not self._loses(link, chunk, now_ns):
                link.trimmed += 1
                return _TRIMMED
            link.dropped += 1
            return _DROPPED
        if (recorded := (backlog + wire) * link.speed // FULL_SPEED) > link.backlog_peak_ps:
            link.backlog_peak_ps = recorded
        self._transmit(link, chunk, wire, now_ps + backlog)
        self._enqueue(link, chunk)
        if link.thresholds_ps and self._marks(link, chunk, backlog, link.thresholds_ps, now_ns):
            return _MARKED
        return _FORWARDED

    def expect_header(self, link: Link, tick: int) -> None:
        """A trimmed chunk's header takes time on this link, from that boundary."""
        if not self._headers[tick, link.number]:
            self._agenda.at_boundary(tick, HEADERS, link.number)
        self._headers[tick, link.number] += 1

    def carry_headers(self, link: Link, tick: int) -> None:
        tick_ps, headers = self._tick_ns * PS_PER_NS, self._headers.pop((tick, link.number))
        link.sum_backlog(tick, self._tick_ns)
        time_ps = min(headers * link.wire_ps(self._header), tick_ps // 2)
        link.work_ps += time_ps
        link.free_ps = max(link.free_ps, tick * tick_ps) + time_ps

    def take(self, link: Link) -> Chunk:
        """The chunk that has just reached the far end."""
        chunk = link.queue.popleft()
        if link.queue:
            self._schedule_head(link)
        return chunk

    def draw(self, purpose: int, link: Link, chunk: Chunk, time_ns: int) -> int:
        return int(draw(self._seed, purpose, link.number, time_ns + chunk.flow * FLOW_STRIDE))

    def _loses(self, link: Link, chunk: Chunk, time_ns: int) -> bool:
        return link.loss > 0 and self.draw(LOSS, link, chunk, time_ns) < link.loss

    def _marks(
        self, link: Link, chunk: Chunk, backlog: int, thresholds: tuple[int, int], now_ns: int
    ) -> bool:
        low, high = thresholds
        if backlog <= low:
            return False
        share = min((self.draw(MARK, link, chunk, now_ns) >> 16) * self._stretch >> 16, 65536)
        marks = backlog > low + ((high - low) * share >> 16)
        chunk.marked |= marks
        return marks

    def _transmit(self, link: Link, chunk: Chunk, wire_ps: int, start_ps: int) -> None:
        link.accepted += 1
        link.work_ps += wire_ps
        link.free_ps = start_ps + wire_ps
        chunk.arrival_ns = -(-link.free_ps // PS_PER_NS) + link.delay_ns

    def _enqueue(self, link: Link, chunk: Chunk) -> None:
        link.queue.append(chunk)
        if len(link.queue) == 1:
            self._schedule_head(link)

    def _schedule_head(self, link: Link) -> None:
        time_ns = link.queue[0].arrival_ns
        tie = self._tie(link.far_port, time_ns // self._tick_ns)
        self._agenda.arrival(time_ns, tie, link.number)

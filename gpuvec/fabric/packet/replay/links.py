"""The links: where each leads, the FIFO queue that it is, and the faults that hold it."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from math import prod

from gpuvec.fabric.model.faults import ALL_LOST
from gpuvec.fabric.model.graph import Graph
from gpuvec.fabric.model.purposes import FLOW_STRIDE, LOSS, MARK, TIE
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.topology import FULL_SPEED, PS_PER_NS, SHORTEST_WIRE_PS, transfer_ps
from gpuvec.fabric.packet.replay.agenda import DETECT, FAULT, Agenda
from gpuvec.fabric.results.outcome import Kind
from gpuvec.runtime.draws import draw

_CACHED_TIES = 4096  # all switches share a tick's draws, and a draw costs as much as a hop
_FORWARDED, _DROPPED, _MARKED = map(int, (Kind.FORWARD, Kind.DROP, Kind.MARK))


@dataclass(slots=True)
class Chunk:
    flow: int
    payload: int
    tag: int
    sent_ns: int
    ahead: Iterator[int]  # the links that it has yet to enter
    arrival_ns: int = 0  # at the far end of the link that it is on
    marked: bool = False


@dataclass(slots=True)
class Link:
    number: int
    full_cost: int  # at full speed
    delay_ns: int
    buffer: int  # 0 for a host's
    thresholds: tuple[int, int] | None  # for marking, in bytes
    far_port: int | None  # of the switch that it leads to; None if it leads to a host
    loss: int = 0
    speed: int = field(init=False)  # this and the next three are set together
    cost: int = field(init=False)
    capacity_ps: int = field(init=False)
    thresholds_ps: tuple[int, int] | None = None
    queue: deque[Chunk] = field(default_factory=deque)  # waiting, in transmission or propagating
    free_ps: int = 0  # when the last accepted chunk will have left
    work_ps: int = 0  # the wire time of all accepted chunks
    accepted: int = 0
    dropped: int = 0
    backlog_peak_ps: int = 0
    backlog_sum_ns: int = 0
    summed_to: int = 0  # the last boundary in `backlog_sum_ns`

    def __post_init__(self) -> None:
        self.set_speed(FULL_SPEED)

    def set_speed(self, speed: int) -> None:
        self.speed = speed
        self.cost = self.full_cost * FULL_SPEED // speed
        self.capacity_ps = max(transfer_ps(self.buffer, self.cost), SHORTEST_WIRE_PS)
        if self.thresholds:
            low, high = (min(transfer_ps(n, self.cost), self.capacity_ps) for n in self.thresholds)
            self.thresholds_ps = low, high

    def wire_ps(self, size: int) -> int:
        wire: int = transfer_ps(size, self.cost)
        return max(wire, SHORTEST_WIRE_PS)

    def busy_ps(self, now_ps: int) -> int:
        return self.work_ps - max(self.free_ps - now_ps, 0)

    def sum_backlog(self, boundary: int, tick_ns: int) -> None:
        """Bring the sum up to `boundary`. Between arrivals, the backlogs fall by a tick each."""
        tick_ps = tick_ns * PS_PER_NS
        last = min(boundary, self.free_ps // tick_ps)
        if self.buffer and last > self.summed_to:
            least, step = (self.free_ps - last * tick_ps) * self.speed, tick_ps * self.speed
            terms = last - self.summed_to
            self.backlog_sum_ns += _floor_sum(terms, least, step, FULL_SPEED * PS_PER_NS)
        self.summed_to = boundary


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


class Wiring:
    """Paths, found by walking the table of links. The engine's tables of ascents are not used."""

    def __init__(self, graph: Graph) -> None:
        self.hosts = graph.hosts
        src, self._dst, self._back = (column.tolist() for column in graph.links)
        first: dict[int, int] = {}
        self._ups: dict[int, list[int]] = defaultdict(list)  # by node
        for link, (node, other) in enumerate(zip(src, self._dst, strict=True)):
            first.setdefault(node, link)
            if other > node:
                self._ups[node].append(link)
        self.from_host = [self._ups[host][0] for host in range(self.hosts)]
        self.far_ports = [
            back - first[node] if node >= self.hosts else None
            for node, back in zip(self._dst, self._back, strict=True)
        ]
        ends = enumerate(map(min, src, self._dst))
        self.between_switches = [link for link, lower in ends if lower >= self.hosts]
        self.fanouts: tuple[int, ...] = ()  # the choices at each tier of switches but the top
        switch = self.switch_of(0)
        while ups := self._ups[switch]:
            self.fanouts += (len(ups),)
            switch = self._dst[ups[0]]
        self.routes = prod(self.fanouts)

    def switch_of(self, host: int) -> int:
        return int(self._dst[self.from_host[host]])

    def path(self, src: int, dst: int, route: int) -> list[int]:
        """Climbs from both hosts by the route's choices until they meet at one switch."""
        far_end, stride = self._dst, self.routes
        up, down = self.from_host[src], self.from_host[dst]
        links = [up, self._back[down]]
        for tier, fanout in enumerate(self.fanouts, 1):
            if far_end[up] == far_end[down]:
                break
            stride //= fanout
            choice = route // stride % fanout
            up, down = self._ups[far_end[up]][choice], self._ups[far_end[down]][choice]
            links[tier:tier] = up, self._back[down]
        return links


class LinkQueues:
    """All links. Only the head of each queue is on the agenda, which keeps the heap small."""

    def __init__(self, scenario: Scenario, seed: int, wiring: Wiring, agenda: Agenda) -> None:
        network = scenario.network
        self._seed = seed
        self._agenda = agenda
        self._tick_ns = network.tick_ns
        self._header = scenario.transport.header
        self._tie = lru_cache(_CACHED_TIES)(partial(draw, seed, TIE))

        marking = scenario.router.marks or scenario.control.marks
        columns = network.byte_cost, network.delay_ns, network.buffers, *scenario.ecn_thresholds()
        rows = zip(*(column.tolist() for column in columns), wiring.far_ports, strict=True)
        self.links = [
            Link(number, cost, delay_ns, buffer, (low, high) if marking else None, port)
            for number, (cost, delay_ns, buffer, low, high, port) in enumerate(rows)
        ]

    def inject(self, link: Link, chunk: Chunk, now_ns: int) -> bool:
        """Transmit a chunk on a host's link, which has no buffer to fill; False if it is lost."""
        wire = link.wire_ps(chunk.payload + self._header)
        self._transmit(link, chunk, wire, max(link.free_ps, now_ns * PS_PER_NS))
        if link.loss and self._draw(LOSS, link, chunk, chunk.arrival_ns) < link.loss:
            link.dropped += 1
            return False
        self._enqueue(link, chunk)
        return True

    def offer(self, link: Link, chunk: Chunk, now_ns: int) -> int:
        """Queue a chunk at a switch output. Gives the kind of event: FORWARD, MARK or DROP."""
        tick = now_ns // self._tick_ns
        if link.summed_to < tick:
            link.sum_backlog(tick, self._tick_ns)
        now_ps = now_ns * PS_PER_NS
        backlog = max(link.free_ps - now_ps, 0)
        wire = link.wire_ps(chunk.payload + self._header)
        if backlog + wire > link.capacity_ps or (
            link.loss and self._draw(LOSS, link, chunk, now_ns) < link.loss
        ):
            link.dropped += 1
            return _DROPPED
        if (recorded := (backlog + wire) * link.speed // FULL_SPEED) > link.backlog_peak_ps:
            link.backlog_peak_ps = recorded
        self._transmit(link, chunk, wire, now_ps + backlog)
        self._enqueue(link, chunk)
        if link.thresholds_ps:
            low, high = link.thresholds_ps
            if backlog > low and backlog > low + (
                (high - low) * (self._draw(MARK, link, chunk, now_ns) >> 16) >> 16
            ):
                chunk.marked = True
                return _MARKED
        return _FORWARDED

    def take(self, link: Link) -> Chunk:
        """The chunk that has just reached the far end."""
        chunk = link.queue.popleft()
        if link.queue:
            self._schedule_head(link)
        return chunk

    def _draw(self, purpose: int, link: Link, chunk: Chunk, time_ns: int) -> int:
        drawn: int = draw(self._seed, purpose, link.number, time_ns + chunk.flow * FLOW_STRIDE)
        return drawn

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
        time_ns, port = link.queue[0].arrival_ns, link.far_port
        tie = 0 if port is None else self._tie(port, time_ns // self._tick_ns)
        self._agenda.arrival(time_ns, tie, link.number)


class Outages:
    """Faults begin and end on the links at once, and in routing's view after a delay."""

    def __init__(self, scenario: Scenario, links: list[Link], agenda: Agenda) -> None:
        self._faults = scenario.faults
        self._graph = scenario.network.graph
        self._links = links
        self._tick_ns = scenario.network.tick_ns
        self._holding: dict[int, set[int]] = defaultdict(set)  # the faults on each link
        self._known: Counter[int] = Counter()  # how many that routing knows of hold a link down

        # By boundary: the faults that begin (+1) or end (-1) there.
        self._changes: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for number, fault in enumerate(self._faults):
            self._changes[scenario.ticks(fault.at_ns)].append((number, +1))
            if fault.until_ns is not None:
                self._changes[scenario.ticks(fault.until_ns)].append((number, -1))
        delay = scenario.ticks(scenario.routing.detection_delay)
        for boundary, changes in self._changes.items():
            agenda.at_boundary(boundary, FAULT, boundary)
            if any(self._faults[number].loss == ALL_LOST for number, _ in changes):
                agenda.at_boundary(boundary + delay, DETECT, boundary)

    def apply(self, boundary: int) -> None:
        for number, change in self._changes[boundary]:
            for hit in self._hit_by(number):
                link, holding = self._links[hit], self._holding[hit]
                if change > 0:
                    holding.add(number)
                else:
                    holding.remove(number)
                # This boundary's backlog is recorded at the speed of the tick before it.
                link.sum_backlog(boundary, self._tick_ns)
                link.loss = max((self._faults[n].loss for n in holding), default=0)
                link.set_speed(min((self._faults[n].speed for n in holding), default=FULL_SPEED))

    def detect(self, boundary: int) -> set[int]:
        """The links that were down in the tick from `boundary`. Call it in order of time."""
        for number, change in self._changes[boundary]:
            if self._faults[number].loss == ALL_LOST:
                self._known.update(dict.fromkeys(self._hit_by(number), change))
        return {link for link, faults in self._known.items() if faults}

    def _hit_by(self, fault: int) -> list[int]:
        cables = self._faults[fault].cables
        return [*self._graph.up[cables].tolist(), *self._graph.down[cables].tolist()]

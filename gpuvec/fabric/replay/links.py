"""Links as FIFO queues, and how they are wired."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial

from gpuvec.core.draws import draw
from gpuvec.fabric.purposes import TIE
from gpuvec.fabric.replay.agenda import Agenda
from gpuvec.fabric.scenario import Scenario
from gpuvec.fabric.topology import PS_PER_NS, SHORTEST_WIRE_PS, transfer_ps

_CACHED_TIES = 4096  # all switches share a tick's draws, and a draw costs as much as a hop


@dataclass(slots=True)
class Chunk:
    flow: int
    payload: int
    ahead: Iterator["Link"]  # the links that it has yet to enter
    arrival_ns: int = 0  # at the far end of the link that it is on


@dataclass(slots=True)
class Link:
    number: int
    cost: int
    delay_ns: int
    capacity_ps: int
    far_port: int | None = None  # of the switch that it leads to; None if it leads to a host
    queue: deque[Chunk] = field(default_factory=deque)  # waiting, in transmission or propagating
    free_ps: int = 0  # when the last accepted chunk will have left
    work_ps: int = 0  # the wire time of all accepted chunks
    accepted: int = 0
    dropped: int = 0
    backlog_peak_ps: int = 0
    backlog_sum_ns: int = 0
    summed_to: int = 0  # the last boundary in `backlog_sum_ns`

    def wire_ps(self, size: int) -> int:
        wire: int = transfer_ps(size, self.cost)
        return max(wire, SHORTEST_WIRE_PS)

    def busy_ps(self, now_ps: int) -> int:
        return self.work_ps - max(self.free_ps - now_ps, 0)

    def sum_backlog(self, boundary: int, tick_ns: int) -> None:
        """Bring the sum up to `boundary`. Between arrivals, the backlogs fall by a tick each."""
        free_ns = self.free_ps // PS_PER_NS
        first, last = self.summed_to + 1, min(boundary, free_ns // tick_ns)
        if first <= last:
            ends = 2 * free_ns - (first + last) * tick_ns
            self.backlog_sum_ns += ends * (last - first + 1) // 2
        self.summed_to = boundary


class Fabric:
    """All links. Only the head of each queue is on the agenda, which keeps the heap small."""

    def __init__(self, scenario: Scenario, seed: int, agenda: Agenda) -> None:
        network, clos = scenario.network, scenario.network.clos
        self._agenda = agenda
        self._tick_ns = network.tick_ns
        self._header = scenario.transport.header
        self._hosts_per_leaf = clos.hosts_per_leaf
        self._tie = lru_cache(_CACHED_TIES)(partial(draw, seed, TIE))

        columns = (network.byte_cost, network.delay_ns, network.buffer_ps)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        self.links = links = [Link(number, *row) for number, row in enumerate(rows)]
        hosts, leaves, spines = range(clos.hosts), range(clos.leaves), range(clos.spines)
        self.from_host: list[Link] = [links[clos.host_to_leaf(host)] for host in hosts]
        self._to_host: list[Link] = [links[clos.leaf_to_host(host)] for host in hosts]
        self._up: list[list[Link]] = [
            [links[clos.leaf_to_spine(leaf, spine)] for spine in spines] for leaf in leaves
        ]
        self._down: list[list[Link]] = [
            [links[clos.spine_to_leaf(spine, leaf)] for spine in spines] for leaf in leaves
        ]
        self.leaf_spine = [link for row in self._up + self._down for link in row]
        self.switch_outputs = self._to_host + self.leaf_spine
        for host in hosts:
            self.from_host[host].far_port = host % clos.hosts_per_leaf
        for leaf in leaves:
            for spine in spines:
                self._up[leaf][spine].far_port = leaf
                self._down[leaf][spine].far_port = clos.hosts_per_leaf + spine

    def crosses_leaves(self, src: int, dst: int) -> bool:
        return src // self._hosts_per_leaf != dst // self._hosts_per_leaf

    def path(self, src: int, dst: int, spine: int) -> tuple[Link, ...]:
        """The links from `src` to `dst`. Within a leaf, `spine` is ignored."""
        near, far = src // self._hosts_per_leaf, dst // self._hosts_per_leaf
        first, last = self.from_host[src], self._to_host[dst]
        if near == far:
            return first, last
        return first, self._up[near][spine], self._down[far][spine], last

    def inject(self, link: Link, chunk: Chunk, now_ns: int) -> None:
        """Put a chunk on a host's link, which never drops."""
        wire = link.wire_ps(chunk.payload + self._header)
        self._enqueue(link, chunk, wire, max(link.free_ps, now_ns * PS_PER_NS))

    def offer(self, link: Link, chunk: Chunk, now_ns: int) -> bool:
        """Queue a chunk at a switch output; False if it is dropped."""
        tick = now_ns // self._tick_ns
        if link.summed_to < tick:
            link.sum_backlog(tick, self._tick_ns)
        now_ps = now_ns * PS_PER_NS
        backlog = max(link.free_ps - now_ps, 0)
        wire = link.wire_ps(chunk.payload + self._header)
        if backlog + wire > link.capacity_ps:
            link.dropped += 1
            return False
        link.backlog_peak_ps = max(link.backlog_peak_ps, backlog + wire)
        self._enqueue(link, chunk, wire, now_ps + backlog)
        return True

    def take(self, link: Link) -> Chunk:
        """The chunk that has just reached the far end."""
        chunk = link.queue.popleft()
        if link.queue:
            self._schedule_head(link)
        return chunk

    def _enqueue(self, link: Link, chunk: Chunk, wire_ps: int, start_ps: int) -> None:
        link.accepted += 1
        link.work_ps += wire_ps
        link.free_ps = start_ps + wire_ps
        chunk.arrival_ns = -(-link.free_ps // PS_PER_NS) + link.delay_ns
        link.queue.append(chunk)
        if len(link.queue) == 1:
            self._schedule_head(link)

    def _schedule_head(self, link: Link) -> None:
        time_ns, port = link.queue[0].arrival_ns, link.far_port
        tie = 0 if port is None else self._tie(port, time_ns // self._tick_ns)
        self._agenda.arrival(time_ns, tie, link.number)

"""Under a router with `in_switches`, each switch sends a climbing chunk up its shortest queue."""

from gpuvec.fabric.model.purposes import PORT
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.replay.links import Chunk, Link, LinkQueues
from gpuvec.fabric.packet.replay.routes import RouteFinder


class Uplinks:
    def __init__(self, scenario: Scenario, queues: LinkQueues, finder: RouteFinder) -> None:
        graph = scenario.network.graph
        self._queues, self._finder = queues, finder
        self._tick_ns = scenario.network.tick_ns
        self._full_size = scenario.transport.chunk + scenario.transport.header
        self._first, self._tiers = graph.first_link.tolist(), graph.node_tiers.tolist()
        self._stride = graph.stride
        self._lengths: dict[int, tuple[int, list[int]]] = {}  # by switch: a tick, and those in it
        self._candidates: dict[tuple[int, int], list[int]] = {}  # by switch and target's leaf

    def forget(self) -> None:
        """The dead links have changed."""
        self._candidates.clear()

    def steer(self, chunk: Chunk, switch: int, src: int, dst: int, now_ns: int) -> Link:
        """The link up that a chunk takes from this switch. Its way on from there follows suit."""
        tier, tick = self._tiers[switch], now_ns // self._tick_ns
        ports, end = self._finder.fanouts[tier - 1], self._first[switch + 1]
        up = self._queues.links[end - ports : end]
        # Only chunks that are steered join these queues, so the tick's first finds them untouched.
        measured, lengths = self._lengths.get(switch, (-1, []))
        if measured != tick:
            lengths = [link.length(self._full_size, tick, self._tick_ns) for link in up]
            self._lengths[switch] = tick, lengths
        if (key := (switch, self._queues.links[dst].far_node)) not in self._candidates:
            live = [port for port in range(ports) if self._leads_on(src, dst, chunk, tier, port)]
            self._candidates[key] = live or list(range(ports))
        first = self._queues.draw(PORT, up[0], chunk, now_ns) * ports >> 32
        port = min(self._candidates[key], key=lambda port: (lengths[port], (port - first) % ports))
        lengths[port] += 1
        chunk.steered += port * self._stride(tier)
        chunk.ahead = iter(self._finder.path(src, dst, chunk.steered)[tier + 1 :])
        return up[port]

    def _leads_on(self, src: int, dst: int, chunk: Chunk, tier: int, port: int) -> bool:
        finder, stride = self._finder, self._stride(tier)
        if tier == 1 and not finder.widths[port]:
            return False
        first = chunk.steered + port * stride
        paths = (finder.path(src, dst, route)[tier:-tier] for route in range(first, first + stride))
        return any(finder.dead.isdisjoint(link.number for link in path) for path in paths)

"""The switches' shared memory under PFC, and the pause frames that they send to protect it."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.replay.agenda import FRAME, MEMORY, Agenda


@dataclass(slots=True)
class Port:
    link: int  # the one into it, which its frames pause
    switch: int
    headroom: int
    frame_ticks: int
    use: int = 0  # bytes that came in by it and are waiting
    pooled: int = 0  # those of them in the switch's pool; the rest are in its headroom
    asking: bool = False  # its last frame was a pause
    full: bool = False  # as it was at this tick's first boundary
    pauses: int = 0


class SwitchMemory:
    """A switch looks at its ports only after a tick in which a `use` changed or it sent a frame.

    After any other tick, the rules would change nothing.
    """

    def __init__(self, scenario: Scenario, agenda: Agenda) -> None:
        network, graph, pfc = scenario.network, scenario.network.graph, scenario.spec.topology.pfc
        self._agenda = agenda
        self._alpha, self._resume = round(pfc.alpha * 65536), max(pfc.resume, 1)
        self._pools: list[int] = scenario.memory.pool.tolist()
        headroom = scenario.memory.headroom[graph.links.back]
        columns = graph.links.dst, headroom, scenario.ticks(network.propagation_ns)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        self.ports = [Port(link, *row) for link, row in enumerate(rows)]  # by the link into each
        self._of_switch: list[list[Port]] = [[] for _ in self._pools]
        for port in self.ports:
            self._of_switch[port.switch].append(port)
        self._due = [-1] * len(self._pools)  # by switch: the tick of its latest MEMORY
        self.frames = 0  # under way

    def add(self, port: Port, size: int, tick: int) -> None:
        port.use += size
        self._look_after(port.switch, tick)

    def look(self, switch: int, tick: int) -> Iterator[Port]:
        """Ends a tick at a switch. Yields the ports that send a frame."""
        ports = self._of_switch[switch]
        held = [min(port.use, port.pooled) if port.asking else port.use for port in ports]
        threshold = max(self._pools[switch] - sum(held), 0) * self._alpha >> 16
        for port, holds in zip(ports, held, strict=True):
            use, was_asking = port.use, port.asking
            if not was_asking and use > 0 and use >= threshold:
                port.asking, port.pooled = True, min(use, max(port.pooled, threshold))
                port.pauses += 1
            else:
                port.pooled = holds
                if use == 0 or (holds == use and use + self._resume <= threshold):
                    port.asking = False
            port.full = port.asking and use - port.pooled >= port.headroom
            if port.asking != was_asking:
                self.frames += 1
                self._agenda.at_boundary(tick + 1 + port.frame_ticks, FRAME, port.link)
                self._look_after(switch, tick + 1)
                yield port

    def _look_after(self, switch: int, tick: int) -> None:
        if self._due[switch] < tick:
            self._due[switch] = tick
            self._agenda.after_tick(tick, MEMORY, switch)

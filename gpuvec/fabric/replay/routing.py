"""Which spine a chunk takes: ECMP, spraying, or a connection's adaptive route."""

from bisect import bisect_right
from dataclasses import dataclass

from gpuvec.core.draws import draw
from gpuvec.fabric.purposes import CANDIDATE, ECMP, MOVE, SPRAY
from gpuvec.fabric.replay.agenda import REROUTE, Agenda
from gpuvec.fabric.replay.links import Fabric
from gpuvec.fabric.replay.senders import Flow
from gpuvec.fabric.replay.telemetry import Telemetry, fixed
from gpuvec.fabric.scenario import ONE, Scenario


@dataclass(slots=True)
class _Connection:
    """Between two leaves. It outlives its flows, which take turns on it."""

    spine: int
    flow: Flow  # the one that started last
    flowlet_bytes: int = 0
    held_until: int = 0  # the boundary at which its cooldown is over


class Router:
    def __init__(self, scenario: Scenario, seed: int, fabric: Fabric, agenda: Agenda) -> None:
        self._scenario = scenario
        self._seed = seed
        self._fabric = fabric
        self._agenda = agenda
        self._policy = scenario.routing.policy
        self._flowlet = scenario.routing.flowlet
        self._bounds = scenario.spine_bounds()
        self._connections: dict[int, _Connection] = {}
        self.telemetry = (
            Telemetry(scenario, fabric.leaf_spine) if self._policy == "adaptive" else None
        )

    def open(self, flow: Flow) -> None:
        if connection := self._connections.get(flow.connection):
            connection.flow = flow
        elif self._fabric.crosses_leaves(flow.src, flow.dst):
            key = int(self._scenario.flows.hash_key[flow.number])
            self._connections[flow.connection] = _Connection(self._choose(ECMP, key, 0), flow)

    def spine(self, flow: Flow, payload: int, now_ns: int) -> int:
        """The spine of the chunk that `flow` has just counted as sent; 0 within a leaf."""
        connection = self._connections.get(flow.connection)
        if connection is None:
            return 0
        if self._policy == "spray":
            return self._choose(SPRAY, flow.number, flow.sent - 1)
        if self._policy == "adaptive":
            if connection.flowlet_bytes < self._flowlet <= connection.flowlet_bytes + payload:
                # The flow will still be unfinished then: no acknowledgement comes within a tick.
                self._agenda.at_boundary(now_ns + 1, REROUTE, flow.connection)
            connection.flowlet_bytes += payload
        return connection.spine

    def reroute(self, number: int, now_ns: int) -> tuple[Flow, int] | None:
        """Handle a flowlet boundary. Gives the flow and its new spine if the route changes."""
        routing, connection = self._scenario.routing, self._connections[number]
        flow, boundary = connection.flow, self._scenario.ticks(now_ns)
        connection.flowlet_bytes = 0
        if boundary < connection.held_until:
            return None
        candidates = [
            self._choose(CANDIDATE + i, number, boundary) for i in range(routing.candidates)
        ]
        scores = {s: self._path_score(flow, s, now_ns) for s in {*candidates, connection.spine}}
        best = min(candidates, key=scores.__getitem__)
        if ONE * scores[best] >= (ONE - fixed(routing.hysteresis)) * scores[connection.spine]:
            return None
        if draw(self._seed, MOVE, number, boundary) >> 22 >= fixed(routing.move_probability):
            return None
        connection.spine = best
        connection.held_until = boundary + self._scenario.ticks(routing.cooldown)
        return flow, best

    def _choose(self, purpose: int, entity: int, index: int) -> int:
        return bisect_right(self._bounds, draw(self._seed, purpose, entity, index))

    def _path_score(self, flow: Flow, spine: int, now_ns: int) -> int:
        assert self.telemetry is not None
        _, up, down, _ = self._fabric.path(flow.src, flow.dst, spine)
        return self.telemetry.score(up, now_ns) + self.telemetry.score(down, now_ns)

"""Which route a chunk takes: ECMP, spraying, or a connection's adaptive route."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpuvec.fabric.model.purposes import CANDIDATE, ECMP, MOVE, SPRAY
from gpuvec.fabric.model.scenario import ONE, Scenario
from gpuvec.fabric.packet.replay.agenda import REROUTE, Agenda
from gpuvec.fabric.packet.replay.routes import Routes
from gpuvec.fabric.packet.replay.senders import Flow
from gpuvec.fabric.packet.replay.telemetry import Telemetry, fixed
from gpuvec.fabric.packet.replay.wiring import Wiring
from gpuvec.runtime.draws import draw, wrap


@dataclass(slots=True)
class _Connection:
    """Between two leaves. It outlives its flows, which take turns on it."""

    route: int
    flow: Flow  # the one that started last
    flowlet_bytes: int = 0
    held_until: int = 0  # the boundary at which its cooldown is over


class Router:
    def __init__(
        self, scenario: Scenario, seed: int, wiring: Wiring, routes: Routes, agenda: Agenda
    ) -> None:
        self._scenario = scenario
        self._seed = seed
        self._wiring = wiring
        self._routes = routes
        self._agenda = agenda
        self._policy = scenario.routing.policy
        self._flowlet = scenario.routing.flowlet
        self._queue_pairs = scenario.routing.queue_pairs
        self._connections: dict[int, _Connection] = {}
        self._hashed: dict[tuple[int, int], int] = {}  # ECMP routes, by connection and queue pair
        self.telemetry = (
            Telemetry(scenario, wiring.between_switches) if self._policy == "adaptive" else None
        )

    def open(self, flow: Flow, now_ns: int) -> None:
        near, far = self._wiring.leaves(flow.src, flow.dst)
        if connection := self._connections.get(flow.connection):
            connection.flow = flow
            self._wake(flow, now_ns)
        elif near != far:
            self._connections[flow.connection] = _Connection(self._hash(flow, 0), flow)

    def review(self, flows: Iterable[Flow], now_ns: int) -> None:
        """The dead links have changed, and these flows are under way."""
        self._hashed.clear()
        for flow in flows:
            self._wake(flow, now_ns)

    def route(self, flow: Flow, payload: int, now_ns: int) -> int:
        """The route of the chunk that `flow` has just counted as sent; 0 within a leaf."""
        connection = self._connections.get(flow.connection)
        if connection is None:
            return 0
        if self._policy == "spray":
            return self._choose(flow, SPRAY, flow.number, flow.sent - 1)
        if self._policy == "ecmp":
            pair = wrap(flow.sent - 1) % self._queue_pairs
            if (route := self._hashed.get((flow.connection, pair))) is None:
                self._hashed[flow.connection, pair] = route = self._hash(flow, pair)
            return route
        if connection.flowlet_bytes < self._flowlet <= connection.flowlet_bytes + payload:
            # The flow will still be unfinished then: no acknowledgement comes within a tick.
            self._agenda.at_boundary(now_ns + 1, REROUTE, flow.connection)
        connection.flowlet_bytes += payload
        return connection.route

    def reroute(self, number: int, now_ns: int) -> tuple[Flow, int] | None:
        """Handle a flowlet boundary, if this is one. Gives the flow and route if that changes."""
        routing, connection = self._scenario.routing, self._connections[number]
        flow, boundary = connection.flow, self._scenario.ticks(now_ns)
        # It may have finished at this very boundary, after routing learnt of a fault.
        if flow.finished or flow.cut_off:
            return None
        live = self._routes.is_live(flow.src, flow.dst, connection.route)
        if live and connection.flowlet_bytes < self._flowlet:
            return None
        connection.flowlet_bytes = 0
        if live and boundary < connection.held_until:
            return None
        candidates = [
            self._choose(flow, CANDIDATE + i, number, boundary) for i in range(routing.candidates)
        ]
        scores = {r: self._path_score(flow, r, now_ns) for r in {*candidates, connection.route}}
        best = min(candidates, key=scores.__getitem__)
        if live:
            if ONE * scores[best] >= (ONE - fixed(routing.hysteresis)) * scores[connection.route]:
                return None
            if draw(self._seed, MOVE, number, boundary) >> 22 >= fixed(routing.move_probability):
                return None
        connection.route = best
        connection.held_until = boundary + self._scenario.ticks(routing.cooldown)
        return flow, best

    def _wake(self, flow: Flow, now_ns: int) -> None:
        """Look again at a route that may have died, or a count that filled up while cut off."""
        if self.telemetry and self._scenario.faults and flow.connection in self._connections:
            self._agenda.at_boundary(now_ns, REROUTE, flow.connection)

    def _hash(self, flow: Flow, queue_pair: int) -> int:
        return self._choose(flow, ECMP, int(self._scenario.flows.hash_key[flow.number]), queue_pair)

    def _choose(self, flow: Flow, purpose: int, entity: int, index: int) -> int:
        return self._routes.choose(flow.src, flow.dst, draw(self._seed, purpose, entity, index))

    def _path_score(self, flow: Flow, route: int, now_ns: int) -> int:
        assert self.telemetry is not None
        between_switches = self._wiring.path(flow.src, flow.dst, route)[1:-1]
        return sum(self.telemetry.score(link, now_ns) for link in between_switches)

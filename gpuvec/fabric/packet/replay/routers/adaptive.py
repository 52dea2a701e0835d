"""Flowlet routing: between flowlets, a connection may move to a route that telemetry prefers."""

from typing import NamedTuple

from gpuvec.fabric.packet.replay.policies import Flow, PlainRouter
from gpuvec.fabric.packet.replay.routes import ONE, fixed
from gpuvec.fabric.policies.routers.adaptive import CANDIDATE, MOVE
from gpuvec.fabric.policies.routers.ecmp import HASH


class Flowlet(NamedTuple):
    route: int
    first_byte: int = 0  # the connection's `sent_bytes` when it began
    held_until: int = 0  # the boundary at which the cooldown is over


class Twin(PlainRouter):
    def init(self, flow: Flow) -> Flowlet:
        return Flowlet(flow.routes.pick(flow.draw(HASH, flow.key)))

    def is_settled(self, flow: Flow, state: Flowlet) -> bool:
        return bool(flow.sent_bytes - state.first_byte < self.policy.flowlet)

    def update(self, flow: Flow, state: Flowlet) -> Flowlet:
        policy, routes, tick = self.policy, flow.routes, flow.tick
        live = routes.is_live(state.route)
        if live and self.is_settled(flow, state):
            return state
        stays = Flowlet(state.route, flow.sent_bytes, state.held_until)
        if live and tick < state.held_until:
            return stays
        draws = (flow.draw(CANDIDATE + i, flow.connection, tick) for i in range(policy.candidates))
        candidates = list(map(routes.pick, draws))
        scores = {route: routes.score(route, tick) for route in {*candidates, state.route}}
        best = min(candidates, key=scores.__getitem__)
        gains = ONE * scores[best] < (ONE - fixed(policy.hysteresis)) * scores[state.route]
        willing = flow.draw(MOVE, flow.connection, tick) >> 22 < fixed(policy.move_probability)
        if live and not (gains and willing):
            return stays
        return Flowlet(best, flow.sent_bytes, tick + flow.ticks(policy.cooldown))

    def route(self, flow: Flow, state: Flowlet) -> int:
        return state.route

"""Packet spraying: each chunk draws a route of its own."""

from gpuvec.fabric.packet.replay.policies import Flow, PlainRouter
from gpuvec.fabric.policies.routers.spray import SPRAY


class Twin(PlainRouter):
    def route(self, flow: Flow, state: None) -> int:
        index = flow.sent % self.policy.entropies if self.policy.entropies else flow.sent
        return flow.routes.pick(flow.draw(SPRAY, flow.number, index))

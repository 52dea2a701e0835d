"""ECMP: one hashed route for each of a connection's queue pairs, which take turns."""

from gpuvec.fabric.packet.replay.policies import Flow, PlainRouter
from gpuvec.fabric.policies.routers.ecmp import HASH


class Twin(PlainRouter):
    def route(self, flow: Flow, state: None) -> int:
        return flow.routes.pick(flow.draw(HASH, flow.key, flow.sent % self.policy.queue_pairs))

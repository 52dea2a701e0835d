"""REPS: a chunk reuses the route of one that came back unmarked, or else draws its own."""

from collections import deque

from gpuvec.fabric.packet.replay.policies import Ack, Flow, PlainRouter
from gpuvec.fabric.policies.routers.spray import SPRAY


class Twin(PlainRouter):
    """Its state can change in place: `route` is asked once a chunk, and no changes are counted."""

    def init(self, flow: Flow) -> deque[int]:
        return deque(maxlen=self.policy.remembered)

    def on_ack(self, flow: Flow, state: deque[int], ack: Ack) -> deque[int]:
        if not ack.marked:
            state.append(ack.tag)
        return state

    def route(self, flow: Flow, state: deque[int]) -> int:
        if state and flow.routes.is_live(route := state.popleft()):
            return route
        return flow.routes.pick(flow.draw(SPRAY, flow.number, flow.sent))

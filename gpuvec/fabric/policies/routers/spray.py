"""Packet spraying: each chunk draws a route of its own, or takes its flow's entropies in turn."""

from typing import Annotated, Any

from pydantic import Field

from gpuvec.fabric.policies.base import Flow, Router, Routes
from gpuvec.inputs.schema import Whole

SPRAY = 3  # the purpose of its draws


class Spray(Router):
    name = "spray"
    draws_per = "chunk"

    entropies: Annotated[Whole, Field(ge=1, le=2**16)] | None = None

    def route(self, flow: Flow, routes: Routes, state: Any) -> Any:
        entropy = flow.sent if self.entropies is None else flow.sent % self.entropies
        return routes.pick(flow.draw(SPRAY, flow.number, entropy))

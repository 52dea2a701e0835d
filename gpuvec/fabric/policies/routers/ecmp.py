"""ECMP: a connection's hash picks its route, or one route for each of its queue pairs."""

from typing import Annotated, Any

from pydantic import Field

from gpuvec.fabric.policies.base import Flow, Router, Routes
from gpuvec.inputs.schema import Whole

HASH = 2  # the purpose of its draws


class Ecmp(Router):
    name = "ecmp"
    draws_per = "connection"

    queue_pairs: Annotated[Whole, Field(ge=1, le=1024)] = 1

    @property
    def routes_at_once(self) -> int:  # type: ignore[override]
        return self.queue_pairs

    def route(self, flow: Flow, routes: Routes, state: Any) -> Any:
        return routes.pick(flow.draw(HASH, flow.key, flow.sent % self.queue_pairs))

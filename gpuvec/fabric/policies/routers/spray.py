"""Packet spraying: each chunk draws a route of its own."""

from typing import Any

from gpuvec.fabric.policies.base import Flow, Router, Routes

SPRAY = 3  # the purpose of its draws


class Spray(Router):
    name = "spray"
    draws_per = "chunk"

    def route(self, flow: Flow, routes: Routes, state: Any) -> Any:
        return routes.pick(flow.draw(SPRAY, flow.number, flow.sent))

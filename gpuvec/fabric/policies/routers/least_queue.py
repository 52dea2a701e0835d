"""The switches' own adaptive routing: each sends a chunk up by its shortest queue."""

from typing import Any

from gpuvec.fabric.policies.base import Flow, Router, Routes


class LeastQueue(Router):
    name = "least_queue"
    in_switches = True

    def route(self, flow: Flow, routes: Routes, state: Any) -> Any:
        return 0  # which no switch reads

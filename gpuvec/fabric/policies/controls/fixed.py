"""No congestion control: every flow has the whole of `transport.window`."""

from typing import Any

from gpuvec.fabric.policies.base import Control, Flow


class Fixed(Control):
    name = "fixed"
    fixed_window = True

    def window(self, flow: Flow, state: Any) -> Any:
        return flow.max_window

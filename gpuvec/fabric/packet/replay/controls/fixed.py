"""No congestion control."""

from gpuvec.fabric.packet.replay.policies import Flow, PlainControl


class Twin(PlainControl):
    def window(self, flow: Flow, state: None) -> int:
        return flow.max_window

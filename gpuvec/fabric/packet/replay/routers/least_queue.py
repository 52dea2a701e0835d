"""The sender has no say: see `uplinks.py` for what the switches do."""

from gpuvec.fabric.packet.replay.policies import Flow, PlainRouter


class Twin(PlainRouter):
    def route(self, flow: Flow, state: None) -> int:
        return 0

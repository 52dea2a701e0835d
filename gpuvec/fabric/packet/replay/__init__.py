"""An event-driven implementation of docs/fabric-model.md, to check the tick engine against.

It shares the scenario, the draws and the digest with the engine, and none of its mechanics.
"""

from gpuvec.fabric.packet.replay.kernel import Replay

__all__ = ["Replay"]

"""What fixes the sizes of the flow engine's arrays."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Shape:
    """Results do not depend on the sizes here, as long as none is too small.

    Networks and routers reach the engine only as tables, so scenarios may differ in them.
    """

    tasks: int
    counters: int
    signals: int  # the counts that all counters can have between them
    links: int  # with the ports, and one to fill up rows
    rows: int  # of all paths
    width: int  # the links in a row
    long: bool  # whether a path can have several rows
    sending: int  # the rows of the transfers that can be sending at once
    epochs: int
    states: int  # of the faults
    routings: int  # sets of links that routing takes to be dead
    backend: Literal["cpu", "gpu"] = "cpu"  # whose form the program has; either runs anywhere

    @property
    def family(self) -> Hashable:
        """Tables are padded to their shape, so small scenarios keep apart from far larger ones."""
        return "flow", max(self.tasks.bit_length() - 14, 0) // 3

    @property
    def block(self) -> int:
        """Consecutive tasks whose timers are looked at together."""
        return 16 if self.backend == "cpu" else 256

    @property
    def room(self) -> int:
        """The length of a list of places, with one to spare for a write that is not wanted."""
        return self.sending + 1

    @property
    def timer_levels(self) -> list[int]:
        """The entries of each, in whole blocks. An entry is the least of a block below it."""
        sizes = [-(-self.tasks // self.block) * self.block]
        while sizes[-1] > self.block:
            sizes.append(-(-sizes[-1] // self.block**2) * self.block)
        return sizes + [1] * (self.backend == "cpu")

    @property
    def cells(self) -> int:
        """What a step goes through on a GPU. A CPU's block is sized by `seed_bytes`."""
        return self.sending * self.width + 8 * self.block

    @property
    def seed_bytes(self) -> int:
        """A generous estimate: two states, and scratch space."""
        tables = 44 * self.tasks + 8 * self.counters + 32 * self.links
        sending = (200 + 48 * self.width) * self.sending
        return 2 * (tables + 8 * self.routings * self.rows) + sending + self.summary_bytes

    @property
    def summary_bytes(self) -> int:
        return 32 * self.tasks + 8 * self.links

"""A network as tables: what each link can carry, and how long it takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.graph import Graph, Ints

PS_PER_NS = 1000
LONGEST_TICK_NS = 1000
SHORTEST_WIRE_PS = 1000  # a port forwards at most one chunk a nanosecond
SPEED_BITS = 10
FULL_SPEED = 1 << SPEED_BITS
_COST_BITS = 16


def byte_cost(rate: Any) -> Any:
    """The time of one byte at `rate` bits per second, in 1/65,536 of a picosecond."""
    return ((8 * 10**12 << _COST_BITS) + rate // 2) // rate


def transfer_ps(size: Any, cost: Any) -> Any:
    """The time of `size` bytes, to the nearest picosecond. Takes integers or int64 arrays."""
    return (size * cost + (1 << _COST_BITS - 1)) >> _COST_BITS


def wire_ps(size: int | Ints, cost: int | Ints) -> Ints:
    """How long a chunk of `size` bytes, header included, holds a link."""
    wire: Ints = np.maximum(transfer_ps(size, cost), SHORTEST_WIRE_PS)
    return wire


def drain_ps(size: Ints, cost: Ints) -> Ints:
    """`transfer_ps` for sizes up to a TiB, whose products pass 64 bits."""
    high, low = size >> _COST_BITS, size & (1 << _COST_BITS) - 1
    drain: Ints = high * cost + transfer_ps(low, cost)
    return drain


@dataclass(frozen=True, eq=False)
class Network:
    """A graph with the properties of its links.

    All routes between two hosts have the same delay, and all groups of a tier the same rates up.
    """

    graph: Graph
    rates: Ints  # [link] bits per second
    propagation_ns: Ints  # [link]
    switch_delay_ns: Ints  # [node] the time through it; 0 for a host
    buffers: Ints  # [link] bytes; 0 for a host's link, which has none

    @cached_property
    def tick_ns(self) -> int:
        return min(LONGEST_TICK_NS, int(self.propagation_ns.min()))

    @property
    def host_rate(self) -> int:
        return int(self.rates[0])

    def rates_up(self, tier: int) -> Ints:
        """[prefix] The rates of the links up from one group of that tier."""
        return np.asarray(self.rates[self.graph.ascents[tier][0]])

    @cached_property
    def byte_cost(self) -> Ints:
        """[link] The time of one byte, in 1/65,536 of a picosecond."""
        return np.asarray(byte_cost(self.rates))

    @property
    def bytes_per_ps(self) -> NDArray[np.float64]:
        """[link]"""
        return 2.0**_COST_BITS / self.byte_cost

    @cached_property
    def delay_ns(self) -> Ints:
        """[link] Propagation, and the time through the switch at the far end."""
        return self.propagation_ns + self.switch_delay_ns[self.graph.links.dst]

    def capacity_ps(self, cost: Ints) -> Ints:
        """[..., link] The time that a full buffer takes to drain at that cost; 0 for a host."""
        return np.maximum(drain_ps(self.buffers, cost), SHORTEST_WIRE_PS) * (self.buffers > 0)

    @cached_property
    def turning_delay_ns(self) -> Ints:
        """[tier] The sum of the link delays of a path that turns there, one way."""
        up = self.graph.first_ascents[:, 0]
        return np.cumsum([0, *(self.delay_ns[up] + self.delay_ns[self.graph.links.back[up]])])

    def path_delay_ns(self, src: Ints, dst: Ints) -> Ints:
        """The sum of the link delays from each `src` to its `dst`, by any route."""
        return np.asarray(self.turning_delay_ns[self.graph.turning_tier(src, dst)])

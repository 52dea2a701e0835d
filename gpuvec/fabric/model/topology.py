"""A network as tables: what each link can carry, and how long it takes."""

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


class Network:
    """A graph with the properties of its links.

    All routes between two hosts have the same delay, and all groups of a tier the same rates up.
    """

    def __init__(
        self, graph: Graph, rates: Ints, propagation_ns: Ints, switch_delay_ns: Ints, buffers: Ints
    ) -> None:
        self.graph = graph
        self.rates = rates  # [link] bits per second
        self.propagation_ns = propagation_ns  # [link]
        self.switch_delay_ns = switch_delay_ns  # [node] the time through it; 0 for a host
        self.buffers = buffers  # [link] bytes; 0 for a host's link, which has none

        self.tick_ns = min(LONGEST_TICK_NS, int(propagation_ns.min()))
        self.host_rate = int(rates[0])
        self.byte_cost: Ints = byte_cost(rates)  # [link] in 1/65,536 of a picosecond
        # [link] Propagation, and the time through the switch at the far end.
        self.delay_ns: Ints = propagation_ns + switch_delay_ns[graph.links.dst]
        # [tier] The sum of the link delays of a path that turns there, one way.
        up = graph.first_ascents[:, 0]
        both_ways = self.delay_ns[up] + self.delay_ns[graph.links.back[up]]
        self.turning_delay_ns: Ints = np.cumsum([0, *both_ways])

    def rates_up(self, tier: int) -> Ints:
        """[prefix] The rates of the links up from one group of that tier."""
        return np.asarray(self.rates[self.graph.ascents[tier][0]])

    @property
    def bytes_per_ps(self) -> NDArray[np.float64]:
        """[link]"""
        return 2.0**_COST_BITS / self.byte_cost

    def capacity_ps(self, cost: Ints) -> Ints:
        """[..., link] The time that a full buffer takes to drain at that cost; 0 for a host."""
        return np.maximum(drain_ps(self.buffers, cost), SHORTEST_WIRE_PS) * (self.buffers > 0)

    def path_delay_ns(self, src: Ints, dst: Ints) -> Ints:
        """The sum of the link delays from each `src` to its `dst`, by any route."""
        return np.asarray(self.turning_delay_ns[self.graph.turning_tier(src, dst)])

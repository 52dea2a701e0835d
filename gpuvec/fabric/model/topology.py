"""What each link of a network can carry, and how long it takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.clos import Clos, wire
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


@dataclass(frozen=True)
class Network:
    """A Clos with its links' properties. Rates are bits per second, buffers bytes."""

    clos: Clos
    host_rate: int
    spine_rates: tuple[int, ...]
    host_delay_ns: int
    uplink_delay_ns: int
    leaf_delay_ns: int  # the time through a switch
    spine_delay_ns: int
    leaf_down_buffer: int
    leaf_up_buffer: int
    spine_buffer: int
    core_rate: int = 0  # this and the rest are for three tiers
    core_link_delay_ns: int = 0
    core_delay_ns: int = 0
    spine_up_buffer: int = 0
    core_buffer: int = 0

    @property
    def graph(self) -> Graph:
        return wire(self.clos)

    @property
    def tick_ns(self) -> int:
        delays = self.host_delay_ns, self.uplink_delay_ns, self.core_link_delay_ns
        return min(LONGEST_TICK_NS, *delays[: 3 if self.clos.cores else 2])

    @cached_property
    def rates(self) -> Ints:
        """[link]"""
        spines = np.tile(self.spine_rates, self.clos.leaves)
        return self._by_link(*((rate, rate) for rate in (self.host_rate, spines, self.core_rate)))

    @cached_property
    def byte_cost(self) -> Ints:
        """[link] See `byte_cost`."""
        costs: Ints = byte_cost(self.rates)
        return costs

    @property
    def bytes_per_ps(self) -> NDArray[np.float64]:
        """[link]"""
        return 2.0**_COST_BITS / self.byte_cost

    @cached_property
    def delay_ns(self) -> Ints:
        """[link] Propagation, and the time through the switch at the far end."""
        cables = self.host_delay_ns, self.uplink_delay_ns, self.core_link_delay_ns
        nodes = 0, self.leaf_delay_ns, self.spine_delay_ns, self.core_delay_ns
        return self._by_link(*((d + nodes[t + 1], d + nodes[t]) for t, d in enumerate(cables)))

    @cached_property
    def buffers(self) -> Ints:
        """[link] 0 for a host, which has none."""
        return self._by_link(
            (0, self.leaf_down_buffer),
            (self.leaf_up_buffer, self.spine_buffer),
            (self.spine_up_buffer, self.core_buffer),
        )

    @cached_property
    def buffer_ps(self) -> Ints:
        """[link]"""
        return self.capacity_ps(self.byte_cost)

    def capacity_ps(self, cost: Ints) -> Ints:
        """[..., link] The time that a full buffer takes to drain at that cost; 0 for a host."""
        return np.maximum(drain_ps(self.buffers, cost), SHORTEST_WIRE_PS) * (self.buffers > 0)

    def path_delay_ns(self, src: Ints, dst: Ints) -> Ints:
        """The sum of the link delays from each `src` to its `dst`, by any route."""
        local = 2 * self.host_delay_ns + self.leaf_delay_ns
        across = 2 * self.uplink_delay_ns + self.spine_delay_ns + self.leaf_delay_ns
        over = 2 * self.core_link_delay_ns + self.core_delay_ns + self.spine_delay_ns
        far = across + over * ~self.clos.share_a_pod(src, dst) if self.clos.cores else across
        return np.where(self.clos.share_a_leaf(src, dst), local, local + far)

    def _by_link(self, *up_and_down: tuple[Any, Any]) -> Ints:
        """From a pair for each tier of cables."""
        cables, values = self.clos.cables, np.empty(self.clos.links, np.int64)
        for tier, (up, down) in enumerate(up_and_down):
            own = cables.tier == tier
            values[cables.up[own]], values[cables.down[own]] = up, down
        return values

"""What a window lets one flow send on an empty network, and the window that keeps its link busy."""

from typing import NamedTuple

import numpy as np

from gpuvec.fabric.model.clos import Clos
from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.model.keys import Routing
from gpuvec.fabric.model.topology import PS_PER_NS, Network, byte_cost, wire_ps


class Pipe(NamedTuple):
    """A path as its sender sees it."""

    wire_ps: int  # between chunks at line rate
    round_trip_ps: int  # from the start of a chunk to its acknowledgement, on the slowest route
    delay_ns: int  # of its links, one way
    tick_ps: int

    @property
    def chunks(self) -> int:
        """A window that never holds a flow back. A credit can wait a tick before it is used."""
        return -(-(self.round_trip_ps + self.tick_ps) // self.wire_ps)

    def share(self, window_chunks: int) -> float:
        """Of the line rate, that a long flow reaches.

        The chunk at `place` in a burst frees the one that is a window later, at the first boundary
        after its acknowledgement. The place that loses the most to that wait sets the pace.
        """
        place = np.arange(min(window_chunks, self.tick_ps // self.wire_ps + 2))
        freed = -(-(place * self.wire_ps + self.round_trip_ps) // self.tick_ps) * self.tick_ps
        return min(float(((place + float(window_chunks)) * self.wire_ps / freed).min()), 1.0)


def tiers_crossed(clos: Clos, src: Ints, dst: Ints) -> Ints:
    """1 within a leaf, 2 within a pod, and 3 between pods."""
    tiers: Ints = 3 - clos.share_a_leaf(src, dst).astype(np.int64) - clos.share_a_pod(src, dst)
    return tiers


def most_tiers(clos: Clos) -> int:
    return 1 + (clos.leaves > 1) + (clos.pods > 1)


def routes_at_once(network: Network, routing: Routing) -> int:
    """The most that one flow can use."""
    return {"ecmp": routing.queue_pairs, "adaptive": 1}.get(routing.policy, network.clos.links)


def line_rate(network: Network, tiers: int, routes: int) -> int:
    """The most that a flow can send across so many tiers, on so many routes."""
    spines = sum(sorted(network.spine_rates, reverse=True)[:routes])
    cores = network.core_rate * min(network.clos.cores, routes)
    return min((network.host_rate, spines, cores)[:tiers])


def pipe(network: Network, wire_bytes: int, tiers: int, routes: int) -> Pipe:
    """Of such a flow, in chunks of that size with their header."""
    clos = network.clos
    slowest = network.host_rate, min(network.spine_rates), network.core_rate
    far_host = (1, clos.hosts_per_leaf, clos.hosts_per_pod)[tiers - 1]
    delay_ns = int(network.path_delay_ns(np.array(0), np.array(far_host)))

    def wire(rate: int) -> int:
        return int(wire_ps(wire_bytes, byte_cost(rate)))

    # A switch passes a chunk on when it has all of it, and each arrival is rounded up to 1 ns.
    forwarding_ps = 2 * sum(-(-wire(rate) // PS_PER_NS) * PS_PER_NS for rate in slowest[:tiers])
    round_trip_ps = forwarding_ps + 2 * delay_ns * PS_PER_NS
    return Pipe(
        wire(line_rate(network, tiers, routes)),
        round_trip_ps,
        delay_ns,
        network.tick_ns * PS_PER_NS,
    )

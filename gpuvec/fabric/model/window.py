"""What a window lets one flow send on an empty network, and the window that keeps its link busy."""

from typing import NamedTuple

import numpy as np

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


def line_rate(network: Network, turn: int, routes: int | None) -> int:
    """The most that a flow that turns at that tier can send, on so many routes or on all."""
    return min(sum(np.sort(network.rates_up(tier))[::-1][:routes].tolist()) for tier in range(turn))


def pipe(network: Network, wire_bytes: int, turn: int, routes: int | None) -> Pipe:
    """The path of such a flow, for chunks of that size with their header."""
    slowest = [int(network.rates_up(tier).min()) for tier in range(turn)]
    delay_ns = int(network.turning_delay_ns[turn])

    def wire(rate: int) -> int:
        return int(wire_ps(wire_bytes, byte_cost(rate)))

    # A switch passes a chunk on when it has all of it, and each arrival is rounded up to 1 ns.
    forwarding_ps = 2 * sum(-(-wire(rate) // PS_PER_NS) * PS_PER_NS for rate in slowest)
    round_trip_ps = forwarding_ps + 2 * delay_ns * PS_PER_NS
    return Pipe(
        wire(line_rate(network, turn, routes)),
        round_trip_ps,
        delay_ns,
        network.tick_ns * PS_PER_NS,
    )

"""What one flow achieves on an empty network: its least time, and its rate under a window."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.network import (
    PS_PER_NS,
    SHORTEST_WIRE_PS,
    Ints,
    Network,
    byte_cost,
    transfer_ps,
    wire_ps,
)
from gpuvec.fabric.model.scenario import Scenario

Ends = tuple[int, int] | None  # the host whose NIC sends, and the target


def alone_ns(scenario: Scenario) -> NDArray[np.float64]:
    """[flow] Its least time, by the fastest route and with no window."""
    flows, network, transport = scenario.tasks, scenario.network, scenario.transport
    sizes = *np.divmod(flows.size, transport.chunk), transport.chunk, transport.header
    turns, servers = network.turning_tier(flows.src, flows.dst), network.servers
    sending = ideal_ps(fastest_costs(network, flows.src, flows.dst), turns, *sizes) / PS_PER_NS
    if servers.rate:
        crosses = servers.entered(flows.src, flows.dst) != flows.src
        sending = np.where(turns, sending, flows.size * 8e9 / servers.rate)
        sending += crosses * network.server_delay_ticks * network.tick_ns
    return np.asarray(sending + 2 * network.path_delay_ns(flows.src, flows.dst))


def fastest_rates(network: Network, src: Ints, dst: Ints) -> Ints:
    """[end, tier, flow] Of the links that each can climb by, and descend by.

    In an even network, one flow stands for all.
    """
    if network.graph.even:
        return np.stack([network.fastest_rates[:, :1]] * 2)
    ends = np.broadcast_arrays(network.servers.nic(src, dst), dst)
    return np.stack([network.fastest_rates[:, host] for host in ends])


def fastest_costs(network: Network, src: Ints, dst: Ints) -> Ints:
    """The `byte_cost` of the `fastest_rates`."""
    return np.asarray(byte_cost(fastest_rates(network, src, dst)))


def ideal_ps(costs: Any, turns: Any, chunks: Any, short: Any, chunk: Any, header: Any) -> Any:
    """[flow] When the last link has sent `chunks` full chunks and `short` bytes, with no delays.

    `costs` are the `fastest_costs`, and `turns` is each flow's turning tier.
    The arrays are NumPy's or JAX's. The result is a whole number, as a float.
    """
    xp = chunks.__array_namespace__()

    def wire_ps(end: int, tier: int, payload: Any) -> Any:
        wire = xp.maximum(transfer_ps(payload + header, costs[end, tier]), SHORTEST_WIRE_PS)
        return xp.where((tier < turns) & (payload > 0), wire, 0).astype(xp.float64)

    tiers = range(costs.shape[1])
    up, down = ([(wire_ps(e, t, chunk), wire_ps(e, t, short)) for t in tiers] for e in (0, 1))
    first = slowest = last = 0.0
    for full, rest in (*up, *down[::-1]):
        first, slowest = first + full, xp.maximum(slowest, full)
        gone = xp.where(chunks > 0, first + (chunks - 1).astype(xp.float64) * slowest, 0)
        last = xp.maximum(last, gone) + rest
    return last


class Pipe:
    """What a sender sees of a path that turns at a tier, on so many routes or on all.

    Without the hosts at its `ends`, it has the highest rate and the longest round trip of any.
    """

    def __init__(
        self, network: Network, wire_bytes: int, turn: int, routes: int | None, ends: Ends = None
    ) -> None:
        def wire(rate: int) -> int:
            return int(wire_ps(wire_bytes, byte_cost(rate)))

        self.rate = line_rate(network, turn, routes, ends)
        self.wire_ps = wire(self.rate)  # between chunks at line rate
        src, dst = ends or (slice(None),) * 2
        # Of its links, one way.
        self.delay_ns = int(network.climb_ns[turn, src].max() + network.descent_ns[turn, dst].max())
        self.tick_ps = network.tick_ns * PS_PER_NS
        # A switch passes a chunk on when it has all of it, and each arrival is rounded up to 1 ns.
        slowest = (int(rates.min()) for rates in _hops(network, turn, ends))
        forwarding_ns = sum(-(-wire(rate) // PS_PER_NS) for rate in slowest)
        # From the start of a chunk to its acknowledgement, on the slowest route.
        self.round_trip_ps = (forwarding_ns + 2 * self.delay_ns) * PS_PER_NS
        # A window that never holds a flow back. A credit can wait a tick before it is used.
        self.chunks = -(-(self.round_trip_ps + self.tick_ps) // self.wire_ps)

    def share(self, window_chunks: int) -> float:
        """Returns the share of the line rate that a long flow reaches.

        The chunk at `place` in a burst frees the one that is a window later, at the first boundary
        after its acknowledgement. The place that loses the most to that wait sets the pace.
        """
        place = np.arange(min(window_chunks, self.tick_ps // self.wire_ps + 2))
        freed = -(-(place * self.wire_ps + self.round_trip_ps) // self.tick_ps) * self.tick_ps
        return min(float(((place + float(window_chunks)) * self.wire_ps / freed).min()), 1.0)


def line_rate(network: Network, turn: int, routes: int | None, ends: Ends = None) -> int:
    """The most that a flow that turns at that tier can send, on so many routes or on all."""
    best = (np.sort(rates.max(axis=0))[::-1][:routes] for rates in _hops(network, turn, ends))
    return min(sum(rates.tolist()) for rates in best)


def _hops(network: Network, turn: int, ends: Ends) -> Iterator[Ints]:
    """[group, prefix] The rates of the links that a path may take, at each tier and either end."""
    graph = network.graph
    for ascents, groups in zip(graph.ascents[:turn], graph.groups, strict=False):
        if ends:
            yield from (network.rates[ascents[groups[host], None]] for host in ends)
        else:
            yield from [network.rates[ascents[:1] if graph.even else ascents]] * 2

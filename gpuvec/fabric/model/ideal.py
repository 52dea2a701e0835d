"""How long a flow takes on an empty network, by the fastest route and with no window."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.topology import (
    PS_PER_NS,
    SHORTEST_WIRE_PS,
    Network,
    byte_cost,
    transfer_ps,
)


def alone_ns(scenario: Scenario) -> NDArray[np.float64]:
    """[flow]"""
    flows, network, transport = scenario.flows, scenario.network, scenario.transport
    sizes = *np.divmod(flows.size, transport.chunk), transport.chunk, transport.header
    turns = network.graph.turning_tier(flows.src, flows.dst)
    sending = ideal_ps(fastest_costs(network), turns, *sizes)
    return np.asarray(sending / PS_PER_NS + 2 * network.turning_delay_ns[turns])


def fastest_costs(network: Network) -> Ints:
    """[tier] The `byte_cost` of its fastest link."""
    tiers = range(network.graph.tiers)
    return np.array([byte_cost(network.rates_up(tier).max()) for tier in tiers])


def sending_ps(clos: Any, costs: Any, src: Any, dst: Any, *sizes: Any) -> Any:
    near = clos.share_a_leaf(src, dst).astype("int32") + clos.share_a_pod(src, dst).astype("int32")
    return ideal_ps(costs, 3 - near, *sizes)


def ideal_ps(costs: Any, turns: Any, chunks: Any, short: Any, chunk: Any, header: Any) -> Any:
    """[flow] When the last link has sent `chunks` full chunks and `short` bytes, with no delays.

    `costs` are the `fastest_costs`, and `turns` is each flow's turning tier.
    The arrays are NumPy's or JAX's. The result is a whole number, as a float.
    """
    xp = chunks.__array_namespace__()

    def wire_ps(tier: int, payload: Any) -> Any:
        wire = xp.maximum(transfer_ps(payload + header, costs[tier]), SHORTEST_WIRE_PS)
        return xp.where((tier < turns) & (payload > 0), wire, 0).astype(xp.float64)

    up = [(wire_ps(tier, chunk), wire_ps(tier, short)) for tier in range(len(costs))]
    first = slowest = last = 0.0
    for full, rest in (*up, *up[::-1]):
        first, slowest = first + full, xp.maximum(slowest, full)
        gone = xp.where(chunks > 0, first + (chunks - 1).astype(xp.float64) * slowest, 0)
        last = xp.maximum(last, gone) + rest
    return last

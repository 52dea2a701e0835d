"""How long a flow takes on an empty network, by the fastest route and with no window."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.clos import Clos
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
    sending = sending_ps(network.clos, fastest_costs(network), flows.src, flows.dst, *sizes)
    alone: NDArray[np.float64] = sending / PS_PER_NS
    return alone + 2 * network.path_delay_ns(flows.src, flows.dst)


def fastest_costs(network: Network) -> Ints:
    """[tier] The `byte_cost` of its fastest link."""
    rates = network.host_rate, max(network.spine_rates), network.core_rate
    return np.array([byte_cost(rate) for rate in rates[: 3 if network.clos.cores else 2]])


def sending_ps(
    clos: Clos, costs: Any, src: Any, dst: Any, chunks: Any, short: Any, chunk: Any, header: Any
) -> Any:
    """[flow] When the last link has sent `chunks` full chunks and `short` bytes, with no delays.

    The arrays are NumPy's or JAX's. The result is a whole number, as a float.
    """
    xp = chunks.__array_namespace__()
    climbs = True, ~clos.share_a_leaf(src, dst), ~clos.share_a_pod(src, dst)

    def wire_ps(tier: int, payload: Any) -> Any:
        wire = xp.maximum(transfer_ps(payload + header, costs[tier]), SHORTEST_WIRE_PS)
        return xp.where(climbs[tier] & (payload > 0), wire, 0).astype(xp.float64)

    up = [(wire_ps(tier, chunk), wire_ps(tier, short)) for tier in range(len(costs))]
    first = slowest = last = 0.0
    for full, rest in (*up, *up[::-1]):
        first, slowest = first + full, xp.maximum(slowest, full)
        gone = xp.where(chunks > 0, first + (chunks - 1).astype(xp.float64) * slowest, 0)
        last = xp.maximum(last, gone) + rest
    return last

"""How long a flow takes on an empty network, by the fastest route and with no window."""

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.scenario import Scenario
from gpuvec.fabric.topology import PS_PER_NS, byte_cost, wire_ps


def alone_ns(scenario: Scenario) -> NDArray[np.float64]:
    """[flow]"""
    flows, network, transport = scenario.flows, scenario.network, scenario.transport
    chunks, short = np.divmod(flows.size, transport.chunk)

    def last_departure_ps(*rates_up: int) -> NDArray[np.float64]:
        first = slowest = 0.0
        last = np.zeros(len(flows))
        for cost in map(byte_cost, (*rates_up, *rates_up[::-1])):
            full = float(wire_ps(transport.chunk + transport.header, cost))
            first, slowest = first + full, max(slowest, full)
            full_chunks_gone = np.where(chunks > 0, first + (chunks - 1) * slowest, 0)
            rest = np.where(short > 0, wire_ps(short + transport.header, cost), 0)
            last = np.maximum(last, full_chunks_gone) + rest
        return last

    clos, rates = network.clos, (network.host_rate, max(network.spine_rates))
    sending = last_departure_ps(*rates)
    if clos.cores:
        over = last_departure_ps(*rates, network.core_rate)
        sending = np.where(clos.share_a_pod(flows.src, flows.dst), sending, over)
    sending = np.where(
        clos.share_a_leaf(flows.src, flows.dst), last_departure_ps(rates[0]), sending
    )
    return sending / PS_PER_NS + 2 * network.path_delay_ns(flows.src, flows.dst)

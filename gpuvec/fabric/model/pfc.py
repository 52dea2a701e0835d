"""How a switch's memory is divided under PFC: headroom for each port, and a pool for them all.

A port is numbered as the link that leaves by it, and holds the chunks that came in by it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model import keys
from gpuvec.fabric.model.network import EMPTY, Ints, Network


class Memory(NamedTuple):
    """In bytes. A host has none."""

    needed: Ints  # [port] the most that can still come in when it has asked for a pause
    headroom: Ints  # [port]
    pool: Ints  # [node]

    @property
    def lacking(self) -> NDArray[np.bool_]:
        """[port] Whether it may have to drop chunks."""
        return self.headroom < self.needed


def pause_ticks(network: Network) -> Ints:
    """[port] How long its pause frames take."""
    return -(-network.propagation_ns // network.tick_ns)


def by_switch(network: Network, by_port: Ints) -> Ints:
    """[node] The sum over its ports."""
    return np.add.reduceat(by_port, network.graph.first_link[:-1])


def _needed(spec: keys.Fabric, network: Network) -> Ints:
    """The tick before the pause, its way there, and the last chunk's way back.

    One chunk may be under way at either end of that time.
    """
    graph, transport = network.graph, spec.transport
    span_ns = (1 + pause_ticks(network)) * network.tick_ns + network.delay_ns[graph.links.back]
    needed = np.ceil(network.rates / 8e9 * span_ns).astype(np.int64)
    real = (graph.numbers[np.stack(graph.links[:2])] != EMPTY).all(axis=0)
    real &= graph.links.src >= graph.hosts
    return np.asarray((needed + 2 * (transport.chunk + transport.header)) * real)


def usual_memory(spec: keys.Fabric, network: Network) -> int:
    """It grows with the hosts' rate, and headroom takes half of it at the most."""
    usual = keys.USUAL.topology
    by_rate = usual.shared_buffer * network.host_rate // usual.bandwidth
    needed = _needed(spec, network)
    headroom = np.maximum(needed, spec.topology.pfc.headroom or 0)
    return min(max(by_rate, 2 * int(by_switch(network, headroom).max())), keys.MAX_BYTES)


def divide_memory(spec: keys.Fabric, network: Network) -> Memory:
    """Where the headroom would take more than there is, each port gets an equal part at most."""
    graph, total, given = network.graph, spec.topology.shared_buffer, spec.topology.pfc.headroom
    needed = _needed(spec, network)
    wanted = needed if given is None else given * (needed > 0)
    equal_part = total // np.diff(graph.first_link)
    most = np.where(by_switch(network, wanted) > total, equal_part, total)
    headroom = np.minimum(wanted, most[graph.links.src])
    return Memory(needed, headroom, total - by_switch(network, headroom))

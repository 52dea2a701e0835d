"""A network as tables: which link leads where, what it can carry, and how long it takes."""

import math
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from hashlib import blake2b
from operator import floordiv
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]
PS_PER_NS = 1000
LONGEST_TICK_NS = 1000
SHORTEST_WIRE_PS = 1000  # a port forwards at most one chunk a nanosecond
LEAST_RATE = 10**7  # bits a second, of a link or a paced flow
BYTE = 2**20  # where transfers share a rate, they count bytes in so many parts
SPEED_BITS = 10
FULL_SPEED = 1 << SPEED_BITS
_COST_BITS = 16
EMPTY = -1  # the number of a node that only fills a place in the tables


class Links(NamedTuple):
    """[link] Numbered by their sender, and then by their receiver, so a node's ports are too."""

    src: Ints  # node
    dst: Ints  # node
    back: Ints  # the link in the other direction


class Graph:
    """Hosts, which are tier 0, under tiers of switches. Nodes are numbered tier by tier.

    A chunk climbs until it is above its target, and then descends. Its route is the choice of a
    port at each tier on the way up, written as one number with the lowest tier's choice first.

    The switches of a tier that are above the same hosts form a group. Each host is under one group
    of each tier, each node of a tier has as many links up, and the same choices lead from any two
    hosts to the same switch.
    """

    def __init__(
        self,
        names: tuple[str, ...],
        counts: tuple[int, ...],
        lower: Ints,
        upper: Ints,
        numbers: Ints | None = None,
        even: bool = True,
    ) -> None:
        self.names = names  # [tier] what a node is called
        self.counts = counts  # [tier] nodes
        self.lower = lower  # [cable] its node in the lower tier. Cables are sorted by their nodes
        self.upper = upper  # [cable]
        # [node] What users call it by: its place in its tier, or its number in a file, or EMPTY.
        self.numbers = np.concatenate([*map(np.arange, counts)]) if numbers is None else numbers
        self.even = even  # whether all groups of a tier are sure to have the same rates and delays
        self._identity = names, counts, even, blake2b(np.stack([lower, upper]).data).digest()

        self.hosts = counts[0]  # a host's number is also that of its node, cable and link up
        self.tiers = len(counts) - 1  # of switches
        self.node_tiers = np.repeat(np.arange(len(counts)), counts)  # [node]
        cable_tiers = self.node_tiers[lower]
        # [tier] The links up from each of its nodes, for all but the top tier.
        self.fanouts: tuple[int, ...] = tuple((np.bincount(cable_tiers) // counts[:-1]).tolist())
        self.routes = math.prod(self.fanouts)

        nodes = sum(counts)
        order = np.argsort(np.append(lower * nodes + upper, upper * nodes + lower), kind="stable")
        self.link_count = len(order)
        links = np.empty_like(order)
        links[order] = np.arange(self.link_count)
        self.up: Ints = links[: len(lower)]  # [cable] its link to the upper node
        self.down: Ints = links[len(lower) :]  # [cable] its link to the lower node
        ends = self.by_link(lower, upper), self.by_link(upper, lower)
        self.links = Links(*ends, self.by_link(self.down, self.up))
        self.link_tiers = self.by_link(cable_tiers, cable_tiers)  # [link] of its lower node
        # [node + 1] Port p of a node is this link + p. Its ports down come before those up.
        self.first_link = np.searchsorted(self.links.src, np.arange(nodes + 1))
        self.most_ports = int(np.diff(self.first_link).max())

        # groups[tier][host] is the group of that tier that a host is under; at tier 0, itself.
        # ascents[tier][group, prefix] is the link up from there, and its `back` the way down.
        self.groups, self.ascents = self._climb()
        firsts = [up[own, 0] for up, own in zip(self.ascents, self.groups, strict=False)]
        self.first_ascents: Ints = np.stack(firsts)  # [tier, host] the links that route 0 climbs
        # [tier - 1, host] The port by which the switches of a tier above a host lead to it.
        descents = self.links.back[self.first_ascents]
        self.down_ports: Ints = descents - self.first_link[self.links.src[descents]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return f"<Graph {dict(zip(self.names, self.counts, strict=True))}>"

    def by_link(self, up: Any, down: Any) -> Ints:
        """Returns a table by link, from the values by cable for each direction."""
        values = np.empty(self.link_count, np.int64)
        values[self.up], values[self.down] = up, down
        return values

    def stride(self, tier: int) -> int:
        """A route over this is its prefix at that tier: its choices up to and including there."""
        return math.prod(self.fanouts[tier + 1 :])

    def _climb(self) -> tuple[list[Ints], list[Ints]]:
        groups, ascents = [np.arange(self.hosts)], []
        nodes = groups[0][:, None]  # [group, prefix of the tier below]
        for fanout in self.fanouts:
            ports = self.first_link[nodes + 1, None] - fanout + np.arange(fanout)
            ascents.append(ports.reshape(len(nodes), -1))
            above = self.links.dst[ascents[-1]]
            _, first, group = np.unique(above[:, 0], return_index=True, return_inverse=True)
            nodes = above[first]
            groups.append(group[groups[-1]])
        return groups, ascents

    def turning_tier(self, src: Any, dst: Any) -> Any:
        """The tier at which a chunk from one host to another begins to descend."""
        apart = (groups[src] != groups[dst] for groups in self.groups[1:-1])
        return sum(apart, np.int64(1))

    def path(self, src: int, dst: int, route: int) -> list[int]:
        """Returns the links from one host to another."""
        tiers = range(self.turning_tier(src, dst))
        up, down = (
            [self.ascents[t][self.groups[t][host], route // self.stride(t)] for t in tiers]
            for host in (src, dst)
        )
        return [*map(int, up), *self.links.back[down[::-1]].tolist()]

    def node_names(self) -> list[str]:
        """Where one switch of a file is several nodes, the later ones are `spine7.1` and so on."""
        names, seen = [], Counter[str]()
        for node, (tier, number) in enumerate(
            np.stack([self.node_tiers, self.numbers], 1).tolist()
        ):
            name = f"empty{node}" if number == EMPTY else f"{self.names[tier]}{number}"
            names.append(f"{name}.{seen[name]}" if name in seen else name)
            seen[name] += 1
        return names

    @property
    def real_tiers(self) -> int:
        """Of switches. The tables need two, so leaves that have no spine get an EMPTY one."""
        return self.tiers - int(self.numbers[-1] == EMPTY)

    def link_names(self) -> list[str]:
        nodes = self.node_names()
        return [f"{nodes[src]}>{nodes[dst]}" for src, dst in np.transpose(self.links[:2]).tolist()]


def show_numbers(numbers: Any) -> str:
    """Those of some nodes, in rising order, as the first few runs of them."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    if len(runs) == 1:
        return f"{numbers[0]} to {numbers[-1]}"
    shown = [f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs[:4]]
    return ", ".join(shown) + " and others" * (len(runs) > len(shown))


def byte_cost(rate: Any, divide: Callable[[Any, Any], Any] = floordiv) -> Any:
    """The time of one byte at `rate` bits per second, in 1/65,536 of a picosecond."""
    return divide((8 * 10**12 << _COST_BITS) + (rate >> 1), rate)


def transfer_ps(size: Any, cost: Any) -> Any:
    """The time of `size` bytes, to the nearest picosecond. Takes integers or int64 arrays."""
    return (size * cost + (1 << _COST_BITS - 1)) >> _COST_BITS


def wire_ps(size: int | Ints, cost: int | Ints) -> Ints:
    """How long a chunk of `size` bytes, header included, holds a link."""
    wire: Ints = np.maximum(transfer_ps(size, cost), SHORTEST_WIRE_PS)
    return wire


def drain_ps(size: Any, cost: Any) -> Any:
    """`transfer_ps` for sizes up to a TiB, whose products pass 64 bits."""
    high, low = size >> _COST_BITS, size & (1 << _COST_BITS) - 1
    return high * cost + transfer_ps(low, cost)


class Servers(NamedTuple):
    """Runs of consecutive hosts, each on a scale-up switch. The functions also take arrays."""

    size: int = 1
    rate: int = 0  # bits of payload a second, for each port of a GPU; 0 where there are no servers
    delay_ns: int = 0
    rails: bool = False

    def together(self, src: Any, dst: Any) -> Any:
        """Whether two hosts are in one server, so that no NIC is used between them."""
        return src == dst if self.size == 1 else src // self.size == dst // self.size

    def nic(self, src: Any, dst: Any) -> Any:
        """The host whose NIC sends a flow: on rails, the one in its server on its target's rail."""
        if not self.rails:
            return src
        return src + (dst % self.size - src % self.size) * (src // self.size != dst // self.size)

    def entered(self, src: Any, dst: Any) -> Any:
        """The GPU to which the scale-up switch carries a flow, or its source if to none."""
        return self.nic(src, dst) + (dst - src) * self.together(src, dst)


class Network:
    """A graph with the properties of its links, and the servers that its hosts are in.

    All links up from one group have the same delay, so all routes between two hosts have too.
    """

    def __init__(
        self,
        graph: Graph,
        rates: Ints,
        propagation_ns: Ints,
        switch_delay_ns: Ints,
        buffers: Ints,
        servers: Servers,
        gpus: int,
    ) -> None:
        self.graph, self.servers = graph, servers
        self.gpus = gpus
        # [gpu] The hosts that there are. Any others are ports of leaves with nothing on them.
        self.hosts: Ints = np.flatnonzero(graph.numbers[: graph.hosts] != EMPTY)[:gpus]
        self.rates = rates  # [link] bits per second
        self.propagation_ns = propagation_ns  # [link]
        self.switch_delay_ns = switch_delay_ns  # [node] the time through it; 0 for a host
        self.buffers = buffers  # [link] bytes; 0 for a host's link, which has none

        self.tick_ns = min(LONGEST_TICK_NS, int(propagation_ns.min()))
        self.host_rate = int(rates[self.hosts].max())  # of the fastest
        self.byte_cost: Ints = byte_cost(rates)  # [link] in 1/65,536 of a picosecond
        # [link] Propagation, and the time through the switch at the far end.
        self.delay_ns: Ints = propagation_ns + switch_delay_ns[graph.links.dst]
        # [tier, host] The sums of the link delays from a host up to that tier, and back down.
        self.climb_ns, self.descent_ns = (
            np.pad(self.delay_ns[links].cumsum(axis=0), ((1, 0), (0, 0)))
            for links in (graph.first_ascents, graph.links.back[graph.first_ascents])
        )
        # [tier] No path that turns there has a lesser sum of link delays, one way.
        self.turning_delay_ns: Ints = self.climb_ns.min(axis=1) + self.descent_ns.min(axis=1)

    def rates_up(self, tier: int) -> Ints:
        """[prefix] The rates of the links up from a group of that tier: the best of any group."""
        ascents = self.graph.ascents[tier]
        return np.asarray(self.rates[ascents[:1] if self.graph.even else ascents].max(axis=0))

    @cached_property
    def fastest_rates(self) -> Ints:
        """[tier, host] Of the links up from the group that a host is under."""
        tiers = zip(self.graph.ascents, self.graph.groups, strict=False)
        return np.stack([self.rates[ascents].max(axis=1)[groups] for ascents, groups in tiers])

    @cached_property
    def kinds(self) -> Ints:
        """[host] Equal for hosts whose links up have the same rates and delays, at every tier."""
        traits = [*self.climb_ns]
        for ascents, groups in zip(self.graph.ascents, self.graph.groups, strict=False):
            rates = np.sort(self.rates[ascents], axis=1)
            traits.append(np.unique(rates, axis=0, return_inverse=True)[1].ravel()[groups])
        return np.unique(traits, axis=1, return_inverse=True)[1].ravel()

    @property
    def bytes_per_ps(self) -> NDArray[np.float64]:
        """[link]"""
        return 2.0**_COST_BITS / self.byte_cost

    @property
    def port_capacity(self) -> int:
        """What a port of a scale-up switch carries in a tick, in 1/BYTE of a byte."""
        return self.servers.rate * self.tick_ns * BYTE // (8 * 10**9)

    @property
    def server_delay_ticks(self) -> int:
        return -(-self.servers.delay_ns // self.tick_ns)

    def turning_tier(self, src: Ints, dst: Ints) -> Ints:
        """Of each task's path from the NIC that sends it, or 0 if it stays in its server."""
        turns = self.graph.turning_tier(self.servers.nic(src, dst), dst)
        return np.asarray(turns * ~np.asarray(self.servers.together(src, dst)))

    def path_delay_ns(self, src: Ints, dst: Ints) -> Ints:
        """The sum of the link delays from each `src` to its `dst`, by any route."""
        turns = self.turning_tier(src, dst)
        if self.graph.even:
            return np.asarray(self.turning_delay_ns[turns])
        nic = self.servers.nic(src, dst)
        return np.asarray(self.climb_ns[turns, nic] + self.descent_ns[turns, dst])

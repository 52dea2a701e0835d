"""The wiring of a network as tables: which link leads where, and which links a route takes."""

from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]


class Links(NamedTuple):
    """[link] Numbered by their sender, and then by their receiver, so a node's ports are too."""

    src: Ints  # node
    dst: Ints  # node
    back: Ints  # the link in the other direction


@dataclass(frozen=True, eq=False)
class Graph:
    """Hosts, which are tier 0, under tiers of switches. Nodes are numbered tier by tier.

    A chunk climbs until it is above its target, and then descends. Its route is the choice of a
    port at each tier on the way up, written as one number with the lowest tier's choice first.

    The switches of a tier that are above the same hosts form a group. Each host is under one group
    of each tier, each node of a tier has as many links up, and the same choices lead from any two
    hosts to the same switch.
    """

    names: tuple[str, ...]  # [tier] what a node is called
    counts: tuple[int, ...]  # [tier] nodes
    lower: Ints  # [cable] its node in the lower tier. Cables are in the order of (lower, upper)
    upper: Ints  # [cable]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return f"<Graph {dict(zip(self.names, self.counts, strict=True))}>"

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        return self.names, self.counts, blake2b(np.stack([self.lower, self.upper]).data).digest()

    @property
    def hosts(self) -> int:
        """A host's number is also that of its node, its cable and its link up."""
        return self.counts[0]

    @property
    def tiers(self) -> int:
        """Of switches."""
        return len(self.counts) - 1

    @property
    def link_count(self) -> int:
        return 2 * len(self.lower)

    @cached_property
    def node_tiers(self) -> Ints:
        """[node]"""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def _cable_links(self) -> Ints:
        """[direction, cable] Up first."""
        src, dst = np.append(self.lower, self.upper), np.append(self.upper, self.lower)
        numbers = np.empty(self.link_count, np.int64)
        numbers[np.argsort(src * sum(self.counts) + dst, kind="stable")] = np.arange(len(src))
        return numbers.reshape(2, -1)

    @property
    def up(self) -> Ints:
        """[cable] Its link to the upper node."""
        return np.asarray(self._cable_links[0])

    @property
    def down(self) -> Ints:
        """[cable] Its link to the lower node."""
        return np.asarray(self._cable_links[1])

    def by_link(self, up: Any, down: Any) -> Ints:
        """[link] From values by cable, for each direction."""
        values = np.empty(self.link_count, np.int64)
        values[self.up], values[self.down] = up, down
        return values

    @cached_property
    def links(self) -> Links:
        ends = self.by_link(self.lower, self.upper), self.by_link(self.upper, self.lower)
        return Links(*ends, self.by_link(self.down, self.up))

    @cached_property
    def link_tiers(self) -> Ints:
        """[link] That of its cable's lower node."""
        return self.by_link(self.node_tiers[self.lower], self.node_tiers[self.lower])

    @cached_property
    def first_link(self) -> Ints:
        """[node + 1] Port p of a node is this link + p. Its ports down come before those up."""
        return np.searchsorted(self.links.src, np.arange(sum(self.counts) + 1))

    @cached_property
    def most_ports(self) -> int:
        return int(np.diff(self.first_link).max())

    @cached_property
    def fanouts(self) -> tuple[int, ...]:
        """[tier] The links up from each of its nodes, for all but the top tier."""
        cables = np.bincount(self.node_tiers[self.lower])
        return tuple((cables // self.counts[:-1]).tolist())

    @property
    def routes(self) -> int:
        return self._prefixes[-1]

    @cached_property
    def _prefixes(self) -> tuple[int, ...]:
        """[tier] The ways to climb from a host to the tier above."""
        return tuple(accumulate(self.fanouts, lambda ways, fanout: ways * fanout))

    def stride(self, tier: int) -> int:
        """A route over this is its prefix at that tier: its choices up to and including there."""
        return self.routes // self._prefixes[tier]

    @cached_property
    def _climbs(self) -> tuple[list[Ints], list[Ints]]:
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

    @property
    def groups(self) -> list[Ints]:
        """[tier][host] The group of that tier that it is under. At tier 0, that is itself."""
        return self._climbs[0]

    @property
    def ascents(self) -> list[Ints]:
        """[tier][group, prefix] The link up from that tier. Its `back` is the way down."""
        return self._climbs[1]

    @cached_property
    def down_ports(self) -> Ints:
        """[tier - 1, host] The port by which the switches of a tier above a host lead to it."""
        down = self.links.back[self.first_ascents]
        return np.asarray(down - self.first_link[self.links.src[down]])

    @cached_property
    def first_ascents(self) -> Ints:
        """[tier, host] The links that route 0 climbs."""
        return np.stack([up[own, 0] for up, own in zip(self.ascents, self.groups, strict=False)])

    def turning_tier(self, src: Any, dst: Any) -> Any:
        """The tier at which a chunk from one host to another begins to descend."""
        apart = (groups[src] != groups[dst] for groups in self.groups[1:-1])
        return sum(apart, np.int64(1))

    def path(self, src: int, dst: int, route: int) -> list[int]:
        """The links from one host to another."""
        tiers = range(self.turning_tier(src, dst))
        up, down = (
            [self.ascents[t][self.groups[t][host], route // self.stride(t)] for t in tiers]
            for host in (src, dst)
        )
        return [*map(int, up), *self.links.back[down[::-1]].tolist()]

    def node_names(self) -> list[str]:
        return [
            f"{name}{i}" for name, n in zip(self.names, self.counts, strict=True) for i in range(n)
        ]

    def link_names(self) -> list[str]:
        nodes = self.node_names()
        return [f"{nodes[src]}>{nodes[dst]}" for src, dst in np.transpose(self.links[:2]).tolist()]

    def nodes_of(self, tier: int) -> range:
        return range(*list(pairwise(accumulate(self.counts, initial=0)))[tier])

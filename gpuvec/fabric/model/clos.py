"""The wiring of a leaf-spine network or a fat tree, and the numbers of its links."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpuvec.fabric.model.graph import Graph, Ints

NODES = ("host", "leaf", "spine", "core")  # by tier


class Cables(NamedTuple):
    """[cable] Those of the hosts, then by leaf and spine, then by spine and core."""

    tier: Ints  # of its lower end
    lower: Ints  # the node's number within its tier
    upper: Ints
    up: Ints  # link
    down: Ints  # link


@dataclass(frozen=True)
class Clos:
    """Links are numbered by their sender: hosts, then leaves, then spines, then cores.

    A leaf's ports are its hosts and then its pod's spines. A spine's are its pod's leaves and then
    its cores, and a core's are the pods. In the methods, `spine` counts within a pod and `core`
    among one spine's cores. Those that give a link's number take integers or arrays.
    """

    leaves: int  # in all
    spines: int  # in each pod
    hosts_per_leaf: int
    pods: int = 1
    cores_per_spine: int = 0  # 0 with two tiers

    @property
    def hosts(self) -> int:
        return self.leaves * self.hosts_per_leaf

    @property
    def leaves_per_pod(self) -> int:
        return self.leaves // self.pods

    @property
    def hosts_per_pod(self) -> int:
        return self.hosts // self.pods

    @property
    def cores(self) -> int:
        return self.spines * self.cores_per_spine

    @property
    def nodes(self) -> dict[str, int]:
        """How many there are of each kind."""
        counts = self.hosts, self.leaves, self.pods * self.spines, self.cores
        return dict(zip(NODES, counts, strict=True))

    @property
    def leaf_ports(self) -> int:
        return self.hosts_per_leaf + self.spines

    @property
    def spine_ports(self) -> int:
        return self.leaves_per_pod + self.cores_per_spine

    @property
    def most_ports(self) -> int:
        return max(self.leaf_ports, self.spine_ports, self.pods)

    @property
    def routes_per_spine(self) -> int:
        """A route is the number spine x this + core."""
        return max(self.cores_per_spine, 1)

    @property
    def links(self) -> int:
        return 2 * (self.hosts + self.leaves * self.spines + self.pods * self.cores)

    def share_a_leaf(self, src: Any, dst: Any) -> Any:
        return src // self.hosts_per_leaf == dst // self.hosts_per_leaf

    def share_a_pod(self, src: Any, dst: Any) -> Any:
        return src // self.hosts_per_pod == dst // self.hosts_per_pod

    def host_to_leaf(self, host: Any) -> Any:
        return host

    def leaf_to_host(self, host: Any) -> Any:
        leaf, port = host // self.hosts_per_leaf, host % self.hosts_per_leaf
        return self.hosts + leaf * self.leaf_ports + port

    def leaf_to_spine(self, leaf: Any, spine: Any) -> Any:
        return self.hosts + leaf * self.leaf_ports + self.hosts_per_leaf + spine

    def spine_to_leaf(self, spine: Any, leaf: Any) -> Any:
        pod, port = leaf // self.leaves_per_pod, leaf % self.leaves_per_pod
        return self._first_of_spine(pod, spine) + port

    def spine_to_core(self, pod: Any, spine: Any, core: Any) -> Any:
        return self._first_of_spine(pod, spine) + self.leaves_per_pod + core

    def core_to_spine(self, spine: Any, core: Any, pod: Any) -> Any:
        first = self._first_of_spine(self.pods, 0)
        return first + (spine * self.cores_per_spine + core) * self.pods + pod

    def _first_of_spine(self, pod: Any, spine: Any) -> Any:
        before = self.hosts + self.leaves * self.leaf_ports
        return before + (pod * self.spines + spine) * self.spine_ports

    def path(self, src: int, dst: int, route: int) -> list[int]:
        """The links from one host to another."""
        spine, core = divmod(route, self.routes_per_spine)
        links = [self.host_to_leaf(src), self.leaf_to_host(dst)]
        if not self.share_a_leaf(src, dst):
            near, far = src // self.hosts_per_leaf, dst // self.hosts_per_leaf
            links[1:1] = self.leaf_to_spine(near, spine), self.spine_to_leaf(spine, far)
        if not self.share_a_pod(src, dst):
            near, far = src // self.hosts_per_pod, dst // self.hosts_per_pod
            links[2:2] = self.spine_to_core(near, spine, core), self.core_to_spine(spine, core, far)
        return links

    @property
    def cables(self) -> Cables:
        return _cables(self)

    @property
    def inner_links(self) -> Ints:
        """[direction, cable] Of the cables between switches, up first."""
        return np.stack([self.cables.up, self.cables.down])[:, self.hosts :]

    @property
    def link_tiers(self) -> Ints:
        """[link] That of its cable."""
        cables, tiers = self.cables, np.empty(self.links, np.int64)
        tiers[cables.up] = tiers[cables.down] = cables.tier
        return tiers

    def link_names(self) -> list[str]:
        names = [""] * self.links
        for tier, lower, upper, up, down in np.transpose(self.cables).tolist():
            below, above = f"{NODES[tier]}{lower}", f"{NODES[tier + 1]}{upper}"
            names[up], names[down] = f"{below}>{above}", f"{above}>{below}"
        return names


@lru_cache(maxsize=16)
def wire(clos: Clos) -> Graph:
    counts = tuple(filter(None, clos.nodes.values()))
    first, cables = np.cumsum([0, *counts]), clos.cables
    ends = first[cables.tier] + cables.lower, first[cables.tier + 1] + cables.upper
    return Graph(NODES[: len(counts)], counts, *ends)


@lru_cache(maxsize=16)
def _cables(clos: Clos) -> Cables:
    host = np.arange(clos.hosts)
    leaf, spine = np.indices((clos.leaves, clos.spines)).reshape(2, -1)
    pod, own, core = np.indices((clos.pods, clos.spines, clos.cores_per_spine)).reshape(3, -1)
    tiers = (
        (0, host, host // clos.hosts_per_leaf, clos.host_to_leaf(host), clos.leaf_to_host(host)),
        (
            *(1, leaf, leaf // clos.leaves_per_pod * clos.spines + spine),
            *(clos.leaf_to_spine(leaf, spine), clos.spine_to_leaf(spine, leaf)),
        ),
        (
            *(2, pod * clos.spines + own, own * clos.cores_per_spine + core),
            *(clos.spine_to_core(pod, own, core), clos.core_to_spine(own, core, pod)),
        ),
    )
    return Cables(*np.hstack([np.broadcast_arrays(*tier) for tier in tiers]))

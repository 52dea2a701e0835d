"""Which link leads where."""

from itertools import product

from gpuvec.fabric.model.clos import Clos
from gpuvec.fabric.packet.replay.links import Link


class Wiring:
    """It tells each link the port that it leads to. With two tiers, a route's core is 0."""

    def __init__(self, clos: Clos, links: list[Link]) -> None:
        self._hosts_per_leaf = clos.hosts_per_leaf
        self._leaves_per_pod = clos.leaves_per_pod
        self._routes_per_spine = clos.routes_per_spine
        self.from_host = [links[clos.host_to_leaf(host)] for host in range(clos.hosts)]
        self.to_host = [links[clos.leaf_to_host(host)] for host in range(clos.hosts)]
        for host, link in enumerate(self.from_host):
            link.far_port = host % clos.hosts_per_leaf

        # Both are [leaf or pod][spine or route], and hold a cable's links as (up, down).
        self._uplinks: list[list[tuple[Link, Link]]] = [[] for _ in range(clos.leaves)]
        self._core_links: list[list[tuple[Link, Link]]] = [[] for _ in range(clos.pods)]
        spines, cores = range(clos.spines), range(clos.cores_per_spine)
        for leaf, spine in product(range(clos.leaves), spines):
            up = links[clos.leaf_to_spine(leaf, spine)]
            down = links[clos.spine_to_leaf(spine, leaf)]
            up.far_port, down.far_port = leaf % clos.leaves_per_pod, clos.hosts_per_leaf + spine
            self._uplinks[leaf].append((up, down))
        for pod, spine, core in product(range(clos.pods), spines, cores):
            up = links[clos.spine_to_core(pod, spine, core)]
            down = links[clos.core_to_spine(spine, core, pod)]
            up.far_port, down.far_port = pod, clos.leaves_per_pod + core
            self._core_links[pod].append((up, down))
        self.between_switches = [
            link for row in self._uplinks + self._core_links for cable in row for link in cable
        ]

    def leaves(self, src: int, dst: int) -> tuple[int, int]:
        return src // self._hosts_per_leaf, dst // self._hosts_per_leaf

    def path(self, src: int, dst: int, route: int) -> tuple[Link, ...]:
        """The links from `src` to `dst`. Within a leaf, `route` is ignored."""
        near, far = src // self._hosts_per_leaf, dst // self._hosts_per_leaf
        first, last = self.from_host[src], self.to_host[dst]
        if near == far:
            return first, last
        spine = route // self._routes_per_spine
        up, down = self._uplinks[near][spine][0], self._uplinks[far][spine][1]
        near, far = near // self._leaves_per_pod, far // self._leaves_per_pod
        if near == far:
            return first, up, down, last
        to_core, from_core = self._core_links[near][route][0], self._core_links[far][route][1]
        return first, up, to_core, from_core, down, last

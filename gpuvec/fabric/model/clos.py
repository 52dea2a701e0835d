"""Fills a network's tables for a leaf-spine network or a fat tree, from its tiers of switches."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpuvec.fabric.model import keys
from gpuvec.fabric.model.graph import Graph, Ints
from gpuvec.fabric.model.keys import NODES
from gpuvec.fabric.model.topology import Network
from gpuvec.inputs.errors import InputError

MAX_LINKS = 2**22
UNSIZED = -1  # a buffer that neither a key nor a file gives, until it has its default


class Tier(NamedTuple):
    """The leaves, the spines or the cores, with the links below them."""

    ports_down: int
    ports_up: int
    rates: tuple[int, ...] = ()  # bit/s: one, or one for each port up of a node below
    link_delay_ns: int = 0
    switch_delay_ns: int = 0
    buffer_down: int = UNSIZED  # bytes
    buffer_up: int = UNSIZED


Tiers = tuple[Tier, ...]


def read_tiers(spec: keys.Topology, from_file: Tiers | None, where: str) -> Tiers:
    """Returns uniform tiers, or those of a file as changed by the keys that the scenario gives."""
    given = spec.model_fields_set
    if from_file is None:
        given = given | {"bandwidth", "delay"}
    tiers = tuple(
        _with_keys(tier, number, {key: getattr(spec, key) for key in given})
        for number, tier in enumerate(from_file or _count_ports(spec, where))
    )
    for key in ("core_bandwidth", "core_delay"):
        if getattr(spec, key) is not None and len(tiers) < 3:
            raise InputError(f"{where}.{key}: there are no cores; remove it, or add 'pods'")
    _check_size(tiers, where)
    if (rates := len(tiers[1].rates)) not in (1, spines := tiers[0].ports_up):
        raise InputError(
            f"{where}.uplink_bandwidth: {rates} rates for {spines} spines; "
            "give one, or one per spine"
        )
    return tiers


def _count_ports(spec: keys.Topology, where: str) -> Tiers:
    cores = spec.cores or spec.spines * spec.leaves * (spec.pods > 1)
    if cores % spec.spines:
        raise InputError(
            f"{where}.cores: {cores} cannot be shared evenly among a pod's {spec.spines} spines; "
            "use a multiple of that"
        )
    pod = Tier(spec.hosts_per_leaf, spec.spines), Tier(spec.leaves, cores // spec.spines)
    return (*pod, Tier(spec.pods, 0)) if cores else pod


def _with_keys(tier: Tier, number: int, given: dict[str, Any]) -> Tier:
    """A tier's own key overrides the key for all tiers, and that overrides the file."""
    rates = given.get(keys.RATES[number]) or given.get("bandwidth") or tier.rates
    return tier._replace(
        rates=(rates,) if isinstance(rates, int) else tuple(rates),
        link_delay_ns=given.get(keys.DELAYS[number]) or given.get("delay", tier.link_delay_ns),
        switch_delay_ns=given.get("switch_delay", tier.switch_delay_ns),
        buffer_down=given.get("buffer", tier.buffer_down),
        buffer_up=given.get("buffer", tier.buffer_up),
    )


def _check_size(tiers: Tiers, where: str) -> None:
    remedies = "spines or hosts per leaf", "leaves in a pod, or cores"
    for kind, tier, remedy in zip(NODES[1:], tiers, remedies, strict=False):
        if (ports := tier.ports_down + tier.ports_up) > keys.MAX_PORTS:
            raise InputError(
                f"{where}: a {kind} has {ports} ports, and the limit is {keys.MAX_PORTS}; "
                f"use fewer {remedy}"
            )
    nodes, links = math.prod(tier.ports_down for tier in tiers), 0
    for fanout, tier in zip(_fanouts(tiers), tiers, strict=True):
        links += 2 * nodes * fanout
        nodes = nodes * fanout // tier.ports_down
    if links > MAX_LINKS:
        raise InputError(
            f"{where}: it has {links:,} links, and the limit is {MAX_LINKS:,}; use fewer pods"
        )


def _fanouts(tiers: Tiers) -> tuple[int, ...]:
    """[tier] The ports up of a host, and of each switch below the top."""
    return (1, *(tier.ports_up for tier in tiers[:-1]))


@lru_cache(maxsize=16)
def _wire(ports_down: tuple[int, ...], fanouts: tuple[int, ...]) -> Graph:
    """A node's number is group x width + place, and its place is its choices so far as a number."""
    counts, width, lower, upper = [math.prod(ports_down)], 1, [], []
    for down, fanout in zip(ports_down, fanouts, strict=True):
        node, choice = np.indices((counts[-1], fanout)).reshape(2, -1)
        group, place = np.divmod(node, width)
        lower.append(sum(counts[:-1]) + node)
        upper.append(sum(counts) + (group // down * width + place) * fanout + choice)
        counts.append(counts[-1] * fanout // down)
        width *= fanout
    return Graph(NODES[: len(counts)], tuple(counts), np.concatenate(lower), np.concatenate(upper))


@lru_cache(maxsize=16)  # so that the points of a sweep share their tables
def build(tiers: Tiers) -> Network:
    graph = _wire(tuple(tier.ports_down for tier in tiers), _fanouts(tiers))
    below = graph.node_tiers[graph.lower]  # [cable] the tier whose links down include it
    cables = np.bincount(below)
    rates = np.concatenate(
        [np.tile(tier.rates, n // len(tier.rates)) for tier, n in zip(tiers, cables, strict=True)]
    )
    delays = np.array([tier.link_delay_ns for tier in tiers])[below]
    buffers_up = np.array([0, *(tier.buffer_up for tier in tiers)])[below]
    buffers_down = np.array([tier.buffer_down for tier in tiers])[below]
    leaf, spine, *core = tiers
    pods = core[0].ports_down if core else 1
    return Network(
        graph=graph,
        rates=graph.by_link(rates, rates),
        propagation_ns=graph.by_link(delays, delays),
        switch_delay_ns=np.array([0, *(tier.switch_delay_ns for tier in tiers)])[graph.node_tiers],
        buffers=graph.by_link(buffers_up, buffers_down),
        clos=Clos(pods * spine.ports_down, leaf.ports_up, leaf.ports_down, pods, spine.ports_up),
    )


def tiers_of(network: Network) -> Tiers:
    """Reads the tiers back from the tables, along the first route up from the first host."""
    graph = network.graph
    up = graph.first_ascents[:, 0]
    down, switch = graph.links.back[up], graph.links.dst[up]
    ports_up = [*graph.fanouts[1:], 0]
    rates = [network.rates_up(tier)[:fanout] for tier, fanout in enumerate(graph.fanouts)]
    return tuple(
        map(
            Tier,
            (np.diff(graph.first_link)[switch] - ports_up).tolist(),
            ports_up,
            (tuple(own.tolist()) for own in rates),
            network.propagation_ns[up].tolist(),
            network.switch_delay_ns[switch].tolist(),
            network.buffers[down].tolist(),
            [*network.buffers[up[1:]].tolist(), 0],
        )
    )


def sized(tiers: Tiers, buffer: int) -> Tiers:
    """Gives `buffer` bytes to the ports whose buffers are still `UNSIZED`."""
    return tuple(Tier._make(buffer if x == UNSIZED else x for x in tier) for tier in tiers)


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
    def up(self) -> Ints:
        return self.cables.up

    @property
    def down(self) -> Ints:
        return self.cables.down

    @property
    def link_count(self) -> int:
        return self.links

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

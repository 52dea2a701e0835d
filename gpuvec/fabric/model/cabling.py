"""Finds the servers and the tiers of switches in a list of nodes and cables, or says what is amiss.

What it accepts is what a `Graph` can hold. docs/ns3.md has the rules.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuvec.fabric.model.columns import runs
from gpuvec.fabric.model.keys import MAX_PORTS, NODES
from gpuvec.fabric.model.network import EMPTY, Graph, Ints, Servers, show_numbers
from gpuvec.inputs.errors import InputError, check_limit, warn
from gpuvec.inputs.units import RATE, counted

_ABOVE_CORES = len(NODES)  # the tier of whatever is no nearer to a host than that
_FAT_TREE = "gpuvec needs a leaf-spine network or a fat tree"


class Cables(NamedTuple):
    """[cable]"""

    line: Ints  # of the file; 0 for a cable that only fills a place
    lower: Ints  # node: the one with the lower number, and once that is known, in the lower tier
    upper: Ints
    rate: Ints  # bits a second
    delay_ns: Ints
    loss: Ints  # out of ALL_LOST

    def only(self, which: Any) -> "Cables":
        return Cables(*(column[which] for column in self))

    def joined(self, other: "Cables") -> "Cables":
        return Cables(*map(np.append, self, other))


class NodeList(NamedTuple):
    """A network as a file lists it. The nodes that are no switches are hosts."""

    path: Path
    nodes: int
    switches: Ints
    nvswitches: Ints
    gpus_per_server: int
    gpu_type: str
    cables: Cables

    def error(self, problem: str, line: int = 0) -> InputError:
        return InputError(f"{self.path}{f', line {line}' if line else ''}: {problem}")


@dataclass(frozen=True, eq=False)
class Cabling:
    """A list's network as a graph, in which each host has the number that it has in the list."""

    path: Path
    graph: Graph
    cables: Cables  # as the graph has them
    servers: Servers | None  # from its NVSwitches
    gpu_type: str
    bonded: bool  # whether a leaf stands for several, and a host's cable for one to each


def find_cabling(listed: NodeList, bond: bool) -> Cabling:
    """With `bond`, the leaves that share hosts become one."""
    _check_single(listed)
    is_host = np.ones(listed.nodes, bool)
    is_host[listed.switches] = is_host[listed.nvswitches] = False
    ends = np.stack([listed.cables.lower, listed.cables.upper])
    scale_up = np.isin(ends, listed.nvswitches).any(axis=0)
    servers = _servers(listed, listed.cables.only(scale_up), is_host)
    cables, tiers = _in_tiers(listed, listed.cables.only(~scale_up), is_host)
    unplugged = np.setdiff1d(np.flatnonzero(is_host), cables.lower)
    if servers and len(unplugged):
        raise listed.error(f"GPU {unplugged[0]} has no cable but to its NVSwitch; give it a NIC")

    numbers, above_cores = np.arange(listed.nodes), cables.only(tiers[cables.upper] == _ABOVE_CORES)
    cables = cables.only(tiers[cables.upper] < _ABOVE_CORES)
    idle = np.setdiff1d(listed.switches, cables.upper)
    if bonded := _has_two_ports(listed, cables.only(tiers[cables.lower] == 0), bond):
        cables, numbers = _bonded(listed, cables, tiers)
        tiers = tiers[numbers]
    pod = _meshes(listed, cables.only(tiers[cables.upper] == 2), numbers, 2)
    cables, idle_cores = _without_idle_cores(cables, tiers, pod)
    plane = _meshes(listed, cables.only(tiers[cables.upper] == 3), numbers, 3)
    _check_joined(listed, cables, tiers, pod, plane, above_cores)
    _warn_of_idle(listed, "host", unplugged, "no cable")
    _warn_of_idle(listed, "switch", np.union1d(idle, idle_cores), "no route through it")

    # Each pod's spines are in the order of their planes, so that a choice means the same in all.
    used = np.unique(cables.upper)
    ranks = np.where(tiers == 3, plane, np.where(tiers == 2, pod, 0)), plane * (tiers == 2)
    order = used[np.lexsort((numbers[used], ranks[1][used], ranks[0][used], tiers[used]))]
    graph, cables = _graph(listed, cables, order, tiers[order], numbers[order])
    return Cabling(listed.path, graph, cables, servers, listed.gpu_type, bonded)


def _check_single(listed: NodeList) -> None:
    cables = listed.cables
    pairs = cables.lower * listed.nodes + cables.upper
    if len(again := np.flatnonzero(_earlier(pairs))):
        own, first = cables.only(again[0]), cables.line[pairs == pairs[again[0]]][0]
        raise listed.error(
            f"nodes {own.lower} and {own.upper} are joined on line {first} too; "
            "write one cable with the rate of both",
            int(own.line),
        )


def _earlier(values: Ints) -> Ints:
    """For each value, how many equal ones come before it."""
    earlier = np.empty_like(values)
    earlier[np.argsort(values, kind="stable")] = runs(np.unique(values, return_counts=True)[1])[1]
    return earlier


def _least(values: Ints, by: Ints, size: int) -> Ints:
    """[node] The least of its values, or `size` if it has none."""
    least = np.full(size, size)
    np.minimum.at(least, by, values)
    return least


def _servers(listed: NodeList, cables: Cables, is_host: Any) -> Servers | None:
    """From the cables of the NVSwitches. A GPU's add up, and a transfer takes two of them."""
    if not len(cables.line):
        return None
    first_is_gpu, size = is_host[cables.lower], max(listed.gpus_per_server, 1)
    if len(stray := np.flatnonzero(first_is_gpu == is_host[cables.upper])):
        own = cables.only(stray[0])
        problem = f"the cable from {own.lower} to {own.upper} joins an NVSwitch to another switch"
        raise listed.error(f"{problem}; join NVSwitches to GPUs only", int(own.line))
    gpu, switch = np.where(first_is_gpu, cables[1:3], cables[2:0:-1])
    if not is_host[: (gpus := int(is_host.sum()))].all():
        early = f"switch {np.argmin(is_host)} comes before GPU {np.flatnonzero(is_host)[-1]}"
        raise listed.error(f"{early}; with NVSwitches, number the GPUs first, as SimAI does")
    partial = np.bincount(switch)[switch] != size
    partial |= _least(gpu, switch, listed.nodes)[switch] != gpu // size * size
    if partial.any():
        own = switch[partial][0]
        raise listed.error(
            f"NVSwitch {own} joins the GPUs {show_numbers(np.sort(gpu[switch == own]))}, but the "
            f"first line has servers of {size}; join it to all the GPUs of one server",
            int(cables.line[partial][0]),
        )
    rates = np.bincount(gpu, cables.rate, gpus).astype(np.int64)
    if len(odd := np.flatnonzero(rates != rates[0])):
        raise listed.error(
            f"GPU {odd[0]} has {RATE.write(int(rates[odd[0]]))} to NVSwitches and GPU 0 has "
            f"{RATE.write(int(rates[0]))}; gpuvec's servers are alike, so give all the same"
        )
    if len(odd := np.flatnonzero(cables.delay_ns != cables.delay_ns[0])):
        raise listed.error(
            f"the cable to NVSwitch {switch[odd[0]]} has another delay than that on line "
            f"{cables.line[0]}; gpuvec's servers are alike, so give all the same",
            int(cables.line[odd[0]]),
        )
    if cables.loss.any():
        warn(f"{listed.path}: the error rates of cables to NVSwitches have no effect")
    return Servers(size, int(rates[0]), 2 * int(cables.delay_ns[0]))


def _in_tiers(listed: NodeList, cables: Cables, is_host: Any) -> tuple[Cables, Ints]:
    """Turns the cables upwards. Also returns [node] its tier: the cables to the nearest host."""
    ends, tiers = np.stack([cables.lower, cables.upper]), np.where(is_host, 0, _ABOVE_CORES)
    for tier in range(1, _ABOVE_CORES):
        reached = ends[tiers[ends[::-1]] == tier - 1]
        tiers[reached] = np.minimum(tiers[reached], tier)
    first, second = tiers[ends]
    if len(flat := np.flatnonzero((first == second) & (first < _ABOVE_CORES))):
        own, tier = cables.only(flat[0]), first[flat[0]]
        problem = f"the cable between hosts {own.lower} and {own.upper} passes no switch"
        if tier:
            where = "have hosts" if tier == 1 else f"are {tier} cables from the nearest host"
            problem = (
                f"the switches form no tiers, since this cable joins switches {own.lower} and "
                f"{own.upper}, which both {where}"
            )
        raise listed.error(f"{problem}; {_FAT_TREE}, so remove it", int(own.line))
    if np.count_nonzero(is_host[np.unique(ends)]) < 2:
        raise listed.error("fewer than two hosts have a cable to a switch; add some")
    lower, upper = np.where(first < second, ends, ends[::-1])
    return cables._replace(lower=lower, upper=upper), tiers


def _warn_of_idle(listed: NodeList, kind: str, nodes: Ints, why: str) -> None:
    if len(nodes):
        others = f", like {len(nodes) - 1:,} more" * (len(nodes) > 1)
        warn(f"{listed.path}: {kind} {nodes[0]} has {why} and is left out{others}")


def _has_two_ports(listed: NodeList, of_hosts: Cables, bond: bool) -> bool:
    again = np.flatnonzero(_earlier(of_hosts.lower))
    if len(again) and not bond:
        own = of_hosts.only(again[0])
        raise listed.error(
            f"host {own.lower} is on switch {own.upper} as well as on switch "
            f"{of_hosts.upper[of_hosts.lower == own.lower][0]} (dual ToR), and gpuvec's hosts have "
            "one port; set topology.bonded to true to take each such pair of switches as one, "
            "which assumes that every flow is spread evenly over a host's ports",
            int(own.line),
        )
    return bool(len(again))


def _bonded(listed: NodeList, cables: Cables, tiers: Ints) -> tuple[Cables, Ints]:
    """Also returns [node] its number in the list. The new nodes are further parts of spines."""
    size, numbers = listed.nodes, np.arange(listed.nodes)
    ports, above = cables.only(tiers[cables.lower] == 0), cables.only(tiers[cables.lower] > 0)
    first_host = _meshes(listed, ports, numbers, 1)
    leaf = _least(ports.upper, ports.lower, size)[
        first_host[ports.upper]
    ]  # [port] its host's first
    _, first, host = np.unique(ports.lower, return_index=True, return_inverse=True)
    traits = np.stack(ports[3:])
    if len(odd := np.flatnonzero((traits != traits[:, first[host]]).any(axis=0))):
        raise listed.error(
            f"this cable of host {ports.lower[odd[0]]} differs from that on line "
            f"{ports.line[first[host[odd[0]]]]}; bonded ports must be alike",
            int(ports.line[odd[0]]),
        )
    bonds = ports.only(first)._replace(
        upper=leaf[first], rate=ports.rate[first] * np.bincount(host)
    )

    # A spine with several cables to one bonded leaf becomes a spine for each, as in a .topo file.
    merged = numbers.copy()
    merged[ports.upper] = leaf
    above = above.only(np.lexsort((above.upper, above.lower)))
    above = above._replace(lower=merged[above.lower])
    part = _earlier(above.lower * size + above.upper)
    if part.any() and np.isin(above.lower, above.upper[part > 0]).any():
        raise listed.error(
            f"switch {above.upper[part > 0][0]} joins both switches of a bonded pair, and has a "
            "tier above it; bonded ports need two tiers, or a plane of switches for each port"
        )
    parts, new = np.unique((part * size + above.upper)[part > 0], return_inverse=True)
    above.upper[part > 0] = size + new
    return bonds.joined(above), np.append(numbers, parts % size)


def _meshes(listed: NodeList, cables: Cables, numbers: Ints, tier: int) -> Ints:
    """[node] The first lower node of its mesh, in which each is joined to all in the other tier."""
    size, (lower, upper) = len(numbers), cables[1:3]
    mesh = _least(lower, upper, size)
    mesh[lower] = _least(mesh[upper], lower, size)[lower]
    members = np.bincount(mesh[np.unique(lower)], minlength=size)
    if len(stray := np.flatnonzero(mesh[lower] != mesh[upper])):
        own = cables.only(stray[0])
        peer = mesh[own.lower]
    elif len(short := np.flatnonzero(np.bincount(upper)[upper] < members[mesh[upper]])):
        own = cables.only(np.flatnonzero((upper == upper[short[0]]) & (lower == mesh[upper]))[0])
        peer = np.setdiff1d(lower[mesh[lower] == own.lower], lower[upper == own.upper])[0]
    else:
        return mesh
    kind = "switch" if tier > 1 else "host"
    remedy = "add that cable" + ", and a fault if it is down" * (tier > 1)
    raise listed.error(
        f"switch {numbers[own.upper]} is joined to {kind} {numbers[own.lower]} but not to {kind} "
        f"{numbers[peer]}, though those two share another switch; {_FAT_TREE}, so {remedy}",
        int(own.line),
    )


def _without_idle_cores(cables: Cables, tiers: Ints, pod: Ints) -> tuple[Cables, Ints]:
    """Those with one pod under them join nothing. A leaf with no hosts is such a core."""
    top = cables.only(tiers[cables.upper] == 3)
    joining = top.upper[pod[top.lower] != _least(pod[top.lower], top.upper, len(pod))[top.upper]]
    idle = np.setdiff1d(top.upper, joining)
    return cables.only(~np.isin(cables.upper, idle)), idle


def _check_joined(
    listed: NodeList, cables: Cables, tiers: Ints, pod: Ints, plane: Ints, above_cores: Cables
) -> None:
    """That each plane of cores has one spine in every pod, and that all are as large."""
    leaves, spines, cores = (np.unique(cables.upper[tiers[cables.upper] == t]) for t in (1, 2, 3))
    if not len(spines):
        return  # which will do for one leaf, or for rails
    none = len(pod)

    def apart(one: int, other: int) -> InputError:
        if len(above_cores.line):
            far = (
                f"switch {above_cores.upper[tiers[above_cores.lower].argmin()]} is in a fourth tier"
            )
            return listed.error(f"{far}; gpuvec has three at the most")
        return listed.error(
            f"no way up and then down leads from switch {one} to switch {other}; "
            f"{_FAT_TREE}, so add the cables that join them"
        )

    pods = np.unique(pod[spines])  # each is known by its first leaf
    if len(alone := leaves[pod[leaves] == none]):
        raise apart(alone[0], pods[0])
    if len(pods) == 1:
        return
    if not len(cores):
        raise apart(pods[0], pods[1])
    if len(bare := spines[plane[spines] == none]):
        problem = f"switch {bare[0]} has no cable up, though others in its tier have"
        raise listed.error(f"{problem}; {_FAT_TREE}, so join it to cores of its own")
    pairs = plane[spines] * none + pod[spines]
    if len(again := np.flatnonzero(_earlier(pairs))):
        one, other = spines[pairs == pairs[again[0]]][:2]
        core = cores[plane[cores] == plane[one]][0]
        raise listed.error(
            f"switch {core} is joined to both switch {one} and switch {other} of one pod; in "
            "gpuvec's fat trees a core has one cable to each pod, so give each its own cores"
        )
    if len(short := spines[np.bincount(plane[spines])[plane[spines]] < len(pods)]):
        raise apart(short[0], np.setdiff1d(pods, pod[spines[plane[spines] == plane[short[0]]]])[0])
    fanout = np.bincount(plane[cores])[plane[spines]]
    if len(odd := np.flatnonzero(fanout != fanout[0])):
        raise listed.error(
            f"switch {spines[odd[0]]} has {counted(int(fanout[odd[0]]), 'cable')} up and switch "
            f"{spines[0]} has {fanout[0]}; {_FAT_TREE}, so add what is missing, and a fault if "
            "it is down"
        )


def _graph(
    listed: NodeList, cables: Cables, switches: Ints, tiers: Ints, numbers: Ints
) -> tuple[Graph, Cables]:
    """Numbers the nodes for a graph, and adds the EMPTY ones. The last three are [switch]."""
    hosts = np.setdiff1d(cables.lower, switches)
    ports, leaves = int(hosts[-1]) + 1, int(np.count_nonzero(tiers == 1))
    node = np.arange(max(ports, switches.max() + 1))
    node[switches] = ports + np.arange(len(switches))
    cables = cables._replace(lower=node[cables.lower], upper=node[cables.upper])

    def like_a_hosts(lower: Ints, upper: Ints) -> Cables:
        own = cables.only(np.full(len(lower), cables.lower.argmin()))
        return own._replace(line=0 * lower, lower=lower, upper=upper, loss=0 * lower)

    # A number below the last host's that is no host's is a port with nothing on it.
    gaps = np.setdiff1d(np.arange(ports), hosts)
    cables = cables.joined(like_a_hosts(gaps, ports + np.arange(len(gaps)) % leaves))
    numbers, counts = (
        np.append(np.arange(ports), numbers),
        [ports, *np.bincount(tiers)[1:].tolist()],
    )
    numbers[gaps] = EMPTY
    if len(counts) == 2:
        cables = cables.joined(
            like_a_hosts(ports + np.arange(leaves), np.full(leaves, len(numbers)))
        )
        numbers, counts = np.append(numbers, EMPTY), [*counts, 1]

    cables = cables.only(np.lexsort((cables.upper, cables.lower)))
    used = np.bincount(np.append(cables.lower, cables.upper))
    what = f"ports on switch {numbers[used.argmax()]}"
    check_limit(
        used.max(), MAX_PORTS, listed.path, what, "use more switches, and number hosts first"
    )
    wiring = NODES[: len(counts)], tuple(counts), cables.lower, cables.upper, numbers
    graph = Graph(*wiring)
    rates, delays = (graph.by_link(x, x) for x in (cables.rate, cables.delay_ns))
    even = all((rates[up] == rates[up[0]]).all() and not np.ptp(delays[up]) for up in graph.ascents)
    return graph if even else Graph(*wiring, even=False), cables

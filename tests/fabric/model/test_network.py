"""The graph's tables against searches of a network that is wired here, cable by cable."""

from collections import defaultdict
from itertools import pairwise, permutations, product

import numpy as np
import pytest
from helpers import build, flows

from gpuvec.fabric.model.keys import NODES
from gpuvec.fabric.model.network import Graph

# Hosts per leaf, leaves per pod, spines per pod, pods, and cores per spine.
SIZES = [(2, 3, 4, 1, 0), (3, 1, 2, 1, 0), (1, 2, 1, 1, 0), (2, 2, 3, 1, 2), (1, 1, 2, 3, 1)]
SIZES += [(2, 3, 2, 2, 3)]


def built(hosts, leaves, spines, pods, cores, **keys):
    topology = {"hosts_per_leaf": hosts, "leaves": leaves, "spines": spines, "pods": pods}
    topology |= {"cores": cores * spines} if cores else {}
    return build(flows((0, 1, 1)), topology=topology | keys).network


def neighbours(hosts, leaves, spines, pods, cores):
    """By name, as docs/scenarios.md wires them, with each node's in the order of its ports."""
    cables = [(f"host{h}", f"leaf{h // hosts}") for h in range(pods * leaves * hosts)]
    for pod, leaf, spine in product(range(pods), range(leaves), range(spines)):
        cables.append((f"leaf{pod * leaves + leaf}", f"spine{pod * spines + spine}"))
    for pod, spine, core in product(range(pods), range(spines), range(cores)):
        cables.append((f"spine{pod * spines + spine}", f"core{spine * cores + core}"))
    found = defaultdict(list)
    for lower, upper in cables:
        found[lower].append(upper)
        found[upper].append(lower)
    return found


def shortest_paths(wiring, src, dst):
    """Breadth first, and so in the order of the ports that they take."""
    paths = [[src]]
    while not (arrived := [path for path in paths if path[-1] == dst]):
        paths = [[*path, node] for path in paths for node in wiring[path[-1]] if node not in path]
    return [[f"{a}>{b}" for a, b in pairwise(path)] for path in arrived]


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_links_are_numbered_by_sender_and_port(size):
    graph, wiring = built(*size).graph, neighbours(*size)
    names, nodes = graph.link_names(), graph.node_names()
    assert set(nodes) == set(wiring)
    assert names == [f"{node}>{other}" for node in nodes for other in wiring[node]]
    assert np.diff(graph.first_link).tolist() == [len(wiring[node]) for node in nodes]
    assert [names[link].split(">") for link in graph.links.back] == [
        name.split(">")[::-1] for name in names
    ]
    lower_ends = [min(NODES.index(kind) for kind in NODES if kind in name) for name in names]
    assert graph.link_tiers.tolist() == lower_ends


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_the_routes_are_the_shortest_paths_in_order_and_each_as_often(size):
    graph, wiring = built(*size).graph, neighbours(*size)
    names = graph.link_names()
    for src, dst in permutations(range(graph.hosts), 2):
        expected = shortest_paths(wiring, f"host{src}", f"host{dst}")
        paths = [graph.path(src, dst, route) for route in range(graph.routes)]
        repeats = graph.routes // len(expected)
        assert [[names[link] for link in path] for path in paths] == [
            path for path in expected for _ in range(repeats)
        ]
        assert graph.turning_tier(src, dst) == len(expected[0]) // 2


def test_a_paths_delay_is_that_of_its_cables_and_switches():
    delays = {"delay": "1000ns", "uplink_delay": "200ns", "core_delay": "30ns"}
    network = built(2, 2, 2, 2, 2, switch_delay="4ns", **delays)
    assert network.path_delay_ns(np.zeros(3, int), np.array([1, 2, 4])).tolist() == [
        2 * 1000 + 4,
        2 * (1000 + 200) + 3 * 4,
        2 * (1000 + 200 + 30) + 5 * 4,
    ]
    assert network.tick_ns == 30


def test_each_spine_has_its_own_rate_in_every_pod():
    network = built(1, 2, 2, 2, 1, uplink_bandwidth=["1Gbps", "2Gbps"], core_bandwidth="3Gbps")
    for name, rate in zip(network.graph.link_names(), network.rates // 10**9, strict=True):
        odd_spine = "spine1" in name or "spine3" in name
        assert rate == (100 if "host" in name else 3 if "core" in name else 1 + odd_spine), name


def test_graphs_are_equal_if_their_wiring_is():
    graphs = [built(*size).graph for size in SIZES]
    copies = [Graph(g.names, g.counts, g.lower.copy(), g.upper) for g in graphs]
    assert copies == graphs and len({*graphs, *copies}) == len(SIZES)
    graph = graphs[0]
    crossed = np.append(graph.upper[: graph.hosts][::-1], graph.upper[graph.hosts :])
    assert Graph(graph.names, graph.counts, graph.lower, crossed) != graph

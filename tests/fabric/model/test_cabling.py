"""A list of nodes and cables as a network: its shapes, its refusals, and the keys beside it."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from flow_level import row, training
from helpers import build, flows
from node_lists import clos, from_file, irregular, node_list, simai

from gpuvec.fabric.fluid.support import check
from gpuvec.fabric.formats.export import export_files
from gpuvec.fabric.model.network import Servers
from gpuvec.fabric.results import remarks, trace_layout
from gpuvec.inputs.errors import InputError, InputWarning

pytestmark = pytest.mark.filterwarnings("error::gpuvec.inputs.errors.InputWarning")

ONE = flows((0, 1, 100))
LEVELS = pytest.mark.parametrize("fidelity", ["packet", "flow"])
TWO = clos([[2, 2]])  # hosts 0 to 3, leaves 4 and 5, spines 6 and 7
THREE = clos([[1, 1], [1, 1]], fanout=2)  # leaves 4 to 7, spines 8 to 11, cores 12 to 15
STAR = [(0, 1), (0, 2, 25), (0, 3, 50, 3000), (0, 4)], [0]


def shortest_paths(cables, src, dst):
    """As ns-3 routes."""
    steps, paths = [step for a, b, *_ in cables for step in ((a, b), (b, a))], {(src,)}
    while not (arrived := {path for path in paths if path[-1] == dst}):
        paths = {(*path, b) for path in paths for a, b in steps if a == path[-1] and b not in path}
    return arrived


@pytest.mark.parametrize("seed", range(9))
def test_the_routes_are_the_files_shortest_paths_with_its_rates_and_delays(tmp_path, seed):
    cables, switches = irregular(seed, tiers=1 + seed % 3)
    listed = {frozenset(cable[:2]): (cable[2] * 10**9, cable[3]) for cable in cables}
    hosts = sorted(set().union(*listed) - set(switches))
    network = from_file(tmp_path, node_list(cables, switches), flows((*hosts[:2], 1))).network
    graph = network.graph
    assert network.hosts.tolist() == hosts
    for src, dst in permutations(hosts, 2):
        found = set()
        for route in range(graph.routes):
            links = graph.path(src, dst, route)
            found.add(nodes := (src, *graph.numbers[graph.links.dst[links]].tolist()))
            own = [listed[frozenset(nodes[i : i + 2])] for i in range(len(links))]
            assert own == list(zip(network.rates[links], network.delay_ns[links], strict=True))
            assert network.path_delay_ns(src, dst) == sum(delay for _, delay in own)
        assert found == shortest_paths(cables, src, dst)


@LEVELS
@pytest.mark.parametrize(
    ("text", "topology"),
    [
        (node_list(*clos([[3, 3, 3]])), {"leaves": 3, "spines": 2, "hosts_per_leaf": 3}),
        (
            node_list(*clos([[2, 2]] * 2, fanout=2)),
            {"pods": 2, "leaves": 2, "spines": 2, "cores": 4, "hosts_per_leaf": 2},
        ),
        (
            simai(),
            {"leaves": 4, "spines": 2, "hosts_per_leaf": 2, "rails": True}
            | {"server": {"gpus": 2, "bandwidth": "800Gbps", "delay": "50ns"}},
        ),
    ],
    ids=["two tiers", "three tiers", "rails"],
)
def test_a_file_of_a_built_in_network_gives_its_results(tmp_path, fidelity, text, topology):
    workloads = [{"type": kind, "size": "96KiB"} for kind in ("all_to_all", "ring_all_reduce")]
    faults = [{"links": "uplinks", "share": 0.25, "speed": 0.5}]
    listed = from_file(tmp_path, text, *workloads, fidelity=fidelity, faults=faults)
    built_in = build(*workloads, topology=topology, fidelity=fidelity, faults=faults)
    pd.testing.assert_series_equal(row(listed), row(built_in), check_exact=True)


@LEVELS
@pytest.mark.parametrize(("src", "dst", "gbps", "delay_us"), [(1, 2, 25, 2), (3, 4, 50, 4)])
def test_a_lone_flow_has_the_rate_and_delay_of_its_own_hosts(
    tmp_path, fidelity, src, dst, gbps, delay_us
):
    alone = row(
        from_file(tmp_path, node_list(*STAR), flows((src, dst, 409_600)), fidelity=fidelity)
    )
    wire_us = 4160 * 8 / 1000
    expected = 100 * wire_us / gbps + wire_us / 100 + 2 * delay_us
    assert alone["completion_us"] == pytest.approx(expected, abs=0.01)
    assert alone["slowdown_mean"] == pytest.approx(1, abs=0.001)


def test_a_window_holds_a_transfer_back_by_its_own_path(tmp_path):
    def times(src, dst):
        keys = {"transport": {"window": "16KiB"}}
        text, flow = node_list(*STAR), flows((src, dst, "1MB"))
        levels = (from_file(tmp_path, text, flow, fidelity=x, **keys) for x in ("packet", "flow"))
        return [row(scenario)["completion_us"] for scenario in levels]

    (near, near_as_flow), (far, far_as_flow) = times(1, 4), times(1, 3)
    assert far > 1.5 * near
    assert [near_as_flow, far_as_flow] == pytest.approx([near, far], rel=0.02)


def test_nvswitches_give_servers_rails_and_the_gpu(tmp_path):
    scenario = from_file(tmp_path, simai(gpu="A100"), training(batch=8, tensor=2))
    assert scenario.network.servers == Servers(2, 800 * 10**9, 50, rails=True)
    assert scenario.spec.gpu.flops == 312 * 10**12
    assert row(scenario)["status"] == "ok"
    assert not from_file(tmp_path, simai(rails=False), ONE).network.servers.rails
    with pytest.warns(InputWarning, match="no figures for the GPU 'H20'"):
        from_file(tmp_path, simai(gpu="H20"), training(batch=8))


def test_a_key_beats_the_file_and_the_file_beats_a_preset(tmp_path):
    def servers(**topology):
        return from_file(tmp_path, simai(), ONE, topology=topology).network.servers

    assert servers(preset="dgx-a100") == servers()
    assert servers(server={"efficiency": 0.5}) == Servers(2, 400 * 10**9, 50, True)
    assert servers(rails=False) == Servers(2, 800 * 10**9, 50, False)
    assert servers(server=None) == Servers()
    plain = from_file(tmp_path, node_list(*clos([[8, 8]])), ONE, topology={"preset": "dgx-h100"})
    assert (plain.network.servers.size, plain.network.servers.rails) == (8, False)


def test_a_tiers_key_leaves_the_other_tiers_as_the_file_has_them(tmp_path):
    cables, switches = irregular(1)
    text = node_list(cables, switches)
    flow = flows((*sorted(set(range(99)) - set(switches))[:2], 1))
    keys = {"uplink_bandwidth": ["10Gbps", "20Gbps"], "core_delay": "3us", "buffer": "1MB"}
    old, new = (from_file(tmp_path, text, flow, topology=own).network for own in ({}, keys))
    tiers = old.graph.link_tiers
    assert (new.rates[new.graph.ascents[1]] == [10**10, 2 * 10**10]).all()
    assert (new.rates == old.rates)[tiers != 1].all()
    assert (new.delay_ns == np.where(tiers == 2, 3000, old.delay_ns)).all()
    assert set(new.buffers) == {0, 10**6}


def test_one_bandwidth_for_tiers_that_differ_is_pointed_out(tmp_path):
    text = node_list([(a, b, 100 if a < 4 else 400) for a, b in TWO[0]], TWO[1])
    with pytest.warns(InputWarning, match="replaces the 400Gbps .* topology.uplink_bandwidth"):
        network = from_file(tmp_path, text, ONE, topology={"bandwidth": "200Gbps"}).network
    assert set(network.rates) == {200 * 10**9}


def test_the_default_window_fills_the_fastest_and_longest_path(tmp_path):
    text = node_list([(0, 3, 25), (1, 3, 400, 5000), (2, 3, 400, 5000)], [3])
    assert row(from_file(tmp_path, text, flows((1, 2, "4MB"))))["slowdown_mean"] < 1.01


def test_faults_and_traces_name_switches_by_the_files_numbers(tmp_path):
    scenario = from_file(tmp_path, node_list(*THREE), ONE, faults=[{"spine": 10, "core": 13}])
    graph = scenario.network.graph
    hit = [graph.link_names()[link] for link in scenario.faults[0].links(graph)]
    assert hit == ["spine10>core13", "core13>spine10"]
    nodes = trace_layout.topology(from_file(tmp_path, node_list(*STAR), flows((1, 2, 1))))["nodes"]
    assert [node["id"] for node in nodes if node["kind"] != "empty"] == [
        *("host1", "host2", "host3", "host4", "leaf0")
    ]


def test_error_rates_lose_chunks_on_their_own_cables(tmp_path):
    text = node_list([(0, 3, 100, 1000, 0.1), (1, 3), (2, 3)], [3])
    lossy, sound = (row(from_file(tmp_path, text, flows((src, 1, 4096_000)))) for src in (0, 2))
    assert 80 < lossy["drops"] < 145 and sound["drops"] == 0
    with pytest.raises(
        InputError, match=r"nodes.txt, line 3: .* error rate, .* fidelity to packet"
    ):
        from_file(tmp_path, text, ONE, fidelity="flow")
    everywhere = node_list([(*cable, 100, 1000, 0.25) for cable in TWO[0]], TWO[1])
    faults = (scenario := from_file(tmp_path, everywhere, ONE)).faults
    assert not any("faults." in remark.text for remark in remarks.foresee(scenario))
    assert [(len(fault.cables), fault.loss) for fault in faults] == [(4, 2**30)] * 2


@pytest.mark.parametrize(("planes", "uplinks"), [(1, 4), (2, 2)])
def test_bonded_ports_keep_the_rates_of_both(tmp_path, planes, uplinks):
    text, bonded = simai(ports=2, planes=planes), {"bonded": True}
    with pytest.raises(InputError, match=r"line 20: host 0 is on switch 17 .* topology.bonded"):
        from_file(tmp_path, text, ONE)
    network = from_file(tmp_path, text, ONE, topology=bonded, faults=[{"spine": 24}]).network
    assert network.graph.counts == (8, 4, uplinks) and set(network.rates) == {100 * 10**9}
    assert len(set(network.graph.node_names())) == 12 + uplinks and network.servers.rails
    with pytest.raises(InputError, match="both switches of a pair"):
        from_file(tmp_path, text, ONE, topology=bonded, faults=[{"leaf": 16}])


def test_rails_need_no_spines(tmp_path):
    text = simai(per_leaf=4, spines=0)
    assert row(from_file(tmp_path, text, {"type": "all_to_all", "size": 9}))["status"] == "ok"
    with pytest.raises(InputError, match="nothing joins switch 16 and switch 17"):
        from_file(tmp_path, text, ONE, topology={"rails": False})


def test_nodes_that_no_route_reaches_are_named_and_left_out(tmp_path):
    text = node_list([*TWO[0], (9, 6), (9, 7)], [*TWO[1], 9])
    with pytest.warns(InputWarning) as caught:
        assert from_file(tmp_path, text, ONE).network.graph.counts == (4, 2, 2)
    assert [str(each.message).split(": ")[1] for each in caught] == [
        "host 8 has no cable and is left out",
        "switch 9 has no route through it and is left out",
    ]


def changed(network, add=(), remove=(), switches=()):
    cables = [cable for cable in network[0] if cable not in remove]
    return node_list([*cables, *add], [*network[1], *switches])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (changed(TWO, [(4, 5)]), "line 11: the switches form no tiers, .* 4 and 5, .* have hosts"),
        (changed(TWO, [(6, 7)]), "line 11: the switches form no tiers, .* switches 6 and 7"),
        (changed(TWO, [(1, 0)]), "line 11: the cable between hosts 0 and 1 passes no switch"),
        (changed(TWO, [(6, 4)]), "line 11: nodes 4 and 6 are joined on line 7 too"),
        (changed(TWO, remove=[(5, 7)]), "switch 7 is joined to switch 4 but not to switch 5"),
        (changed(TWO, remove=[(4, 7)]), "switch 7 is joined to switch 5 but not to switch 4"),
        (
            changed(clos([[1, 1, 1]]), remove=[(3, 7), (5, 6)]),
            "switch 7 is joined to switch 4 but not to switch 3",
        ),
        (changed(TWO, remove=[(5, 6), (5, 7)]), "no way .* from switch 5 to switch 4"),
        (changed(TWO, remove=[(5, 6), (4, 7)]), "no way .* from switch 4 to switch 5"),
        (
            changed(THREE, [(9, 16), (11, 16)], switches=[16]),
            "9 has 3 cables up and switch 8 has 2",
        ),
        (changed(THREE, remove=[(11, 14), (11, 15)]), "switch 9 has no cable up"),
        (
            changed(
                THREE, [(a, b) for a in range(8, 12) for b in range(12, 16) if (a + b // 2) % 2]
            ),
            "switch 12 is joined to both switch 8 and switch 9 of one pod",
        ),
        (
            node_list([(k, k + 2) for k in range(7)] + [(7, 8)], range(2, 9)),
            "switch 8 is in a fourth tier",
        ),
        (
            changed(TWO, [(5, 7, 100, 2000)], [(5, 7)]),
            "line 10: the cable from 5 to 7 takes 2us, and that on line 9 takes 1us",
        ),
        (simai().replace("\n1 8 400", "\n2 8 400"), "NVSwitch 8 joins the GPUs 0, 2, but"),
        (simai().replace("\n1 8 400", "\n1 8 200"), "GPU 1 has 600Gbps to NVSwitches"),
        (simai().replace("\n1 8 400", "\n9 8 400"), "from 8 to 9 joins an NVSwitch to another"),
        (
            node_list([(k, 1025) for k in range(1025)], [1025]),
            "ports on switch 1025, and the limit",
        ),
    ],
    ids=range(18),
)
def test_what_the_tables_cannot_hold_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(InputError, match=f"nodes.txt.*{message}"):
        from_file(tmp_path, text, ONE)


@pytest.mark.parametrize(
    ("text", "sections", "message"),
    [
        (simai(rails=False), {"topology": {"rails": True}}, "switch 16 has GPUs from different"),
        (simai(), {"topology": {"gpus": 10}}, "nodes.txt has only 8"),
        (simai(), {"topology": {"core_delay": "1us"}}, "nodes.txt has no cores"),
        (simai(), {"faults": [{"leaf": 0}]}, "there is no leaf 0; use 16 to 19"),
        (node_list(*STAR), {"topology": {"uplink_delay": "1ns"}}, "nodes.txt has no spines"),
        (node_list(*STAR), {"topology": {"server": {"gpus": 2}}}, "node 0 of nodes.txt is no host"),
        (node_list(*STAR), {"faults": [{"host": 0}]}, "there is no host 0; use 1 to 4"),
        (node_list(*STAR), {"topology": {"queue": "trim"}}, "line 5: .* trimming needs one delay"),
    ],
    ids=range(8),
)
def test_keys_that_do_not_suit_the_file_are_refused(tmp_path, text, sections, message):
    with pytest.raises(InputError, match=message):
        from_file(tmp_path, text, flows((1, 2, 1)), **sections)


def test_a_switch_is_no_host(tmp_path):
    with pytest.raises(InputError, match=r"node 0 of topology.file is not a host"):
        from_file(tmp_path, node_list(*STAR), ONE)


@pytest.mark.parametrize(
    "workload",
    [
        {"type": "all_to_all", "size": 9},
        {"type": "incast", "size": 9, "receiver": 4},
        {"type": "ring_all_reduce", "size": 99, "random_hosts": 4},
        {"type": "ring_all_reduce", "size": 99, "random_hosts": 4, "share_hosts": True},
        training(batch=4),
        {"type": "trace", "file": "x.goal"},
    ],
)
def test_a_workload_that_names_no_hosts_gets_the_files(tmp_path, workload):
    ranks = (f"rank {r} {{\na: send 9b to {r ^ 1}\nb: recv 9b from {r ^ 1}\n}}\n" for r in range(4))
    (tmp_path / "x.goal").write_text("num_ranks 4\n" + "".join(ranks))
    tasks = from_file(tmp_path, node_list(*STAR), workload, fidelity="packet").tasks
    assert {*tasks.src, *tasks.dst} == {1, 2, 3, 4}


def test_only_a_regular_network_is_exported_or_taken_as_a_fluid(tmp_path):
    regular = from_file(tmp_path, node_list(*TWO), flows((0, 3, 4096)))
    check(regular, ["topology.bandwidth"], "completion_us")
    export_files(regular, 1, tmp_path)
    back = build(ONE, folder=tmp_path, topology={"file": "test.topo"}).network
    assert back.graph == regular.network.graph and (back.rates == regular.network.rates).all()

    mixed = from_file(tmp_path, changed(TWO, [(3, 5, 25)], [(3, 5)]), ONE)
    with pytest.raises(InputError, match="mixed rates or delays"):
        check(mixed, ["topology.bandwidth"], "completion_us")
    for scenario in mixed, from_file(tmp_path, node_list(*clos([[2, 1]])), ONE):
        with pytest.raises(InputError, match=r"a \.topo file cannot hold this network"):
            export_files(scenario, 1, tmp_path)

"""The engines against the replays, on irregular networks with mixed rates and delays."""

import random

import flow_level
import pandas as pd
import pytest
from helpers import checked, covering, flows, least_block, replayed_rows
from node_lists import clos, from_file, irregular, node_list

import gpuvec
from gpuvec.inputs.errors import InputWarning

ECN = {"control": "ecn"}
DCQCN = {"transport": {"control": "dcqcn"}, "topology": {"shared_buffer": "400KB"}}


def scenario_of(folder, seed, tiers, delays=True, **sections):
    cables, switches = irregular(seed, tiers, delays)
    rng, hosts = random.Random(seed), sorted({x for c in cables for x in c[:2]} - set(switches))
    listed = [
        (*rng.sample(hosts, 2), rng.randint(1, 300_000), f"{rng.randint(0, 20)}us")
        for _ in range(14)
    ]
    ring = {"type": "ring_all_reduce", "size": "200KB", "hosts": rng.sample(hosts, 3)}
    faults = [{"host": hosts[0], "speed": 0.5, "at": "10us", "until": "40us"}]
    if tiers > 1:  # a cable of the first leaf
        spine = switches[{2: 3, 3: 5}[tiers]]
        faults.append({"leaf": switches[0], "spine": spine, "at": "15us", "until": "90us"})
    text = node_list(cables, switches)
    return from_file(folder, text, flows(*listed), ring, faults=faults, **sections)


@pytest.mark.parametrize(
    ("tiers", "keys"),
    [
        (2, DCQCN | {"routing": {"policy": "least_queue"}, "delays": False}),
        (3, {"transport": ECN, "routing": {"policy": "adaptive", "flowlet": 8192}}),
    ],
    ids=["least_queue", "adaptive"],
)
def test_packets(tmp_path, tiers, keys):
    scenario = scenario_of(tmp_path, tiers, tiers, **keys)
    assert not scenario.network.graph.even
    shape = covering([scenario])
    checked(scenario, shape=shape, block=least_block(shape))


def test_packets_of_flows_that_each_seed_draws(tmp_path):
    cables, switches = clos([[3, 1]])
    text = node_list([(a, b, 25 * (1 + (a + b) % 3)) for a, b in cables], switches)
    poisson = {"type": "poisson", "load": 0.2, "duration": "30us", "size": "20KB"}
    with pytest.warns(InputWarning, match="'load' is a share of the highest, 75Gbps"):
        scenario = from_file(tmp_path, text, poisson | {"background": False})
    rows, expected = gpuvec.run(scenario, seeds=3), ["seed", "digest", "slowdown_mean"]
    pd.testing.assert_frame_equal(rows[expected], replayed_rows(scenario, rows["seed"])[expected])


@pytest.mark.parametrize("policy", ["ecmp", "spray"])
@pytest.mark.parametrize("seed", range(6))
def test_flows(tmp_path, seed, policy):
    keys = {"routing": {"policy": policy}, "transport": {"window": "32KiB"} if seed > 2 else {}}
    flow_level.checked(scenario_of(tmp_path, seed, 1 + seed % 3, fidelity="flow", **keys))

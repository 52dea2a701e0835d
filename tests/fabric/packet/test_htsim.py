"""Against another simulator's answers, on its own files."""

from functools import cache

import numpy as np
import pytest
from helpers import DATA, build, covering, needs_data, on_engine, on_replay
from htsim_agreement import CASES, COLLISION_LAW, FLOW_US, MEAN_US, ROUND_TRIP_US, collisions
from pandas import Series
from scipy.stats import binomtest

from gpuvec.fabric.policies.routers.ecmp import HASH
from gpuvec.runtime.draws import draw

pytestmark = needs_data


def load(matrix, router="ecmp", topology="cases/ls32_1to1"):
    return build(
        {"type": "flows", "file": f"{matrix}.cm"},
        topology={"file": f"{topology}.topo"},
        routing={"policy": router},
        folder=DATA,
    )


@cache
def shape_under(router):
    matrices = {"perm", *(case.matrix for case in CASES if case.router == router)}
    return covering([load(f"cases/{matrix}", router) for matrix in matrices])


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.matrix}-{case.router}")
def test_completion_is_within_tolerance(case, request):
    if case.router == "ecmp":  # whose program also runs the many seeds below
        request.getfixturevalue("optimized")
    scenario = load(f"cases/{case.matrix}", case.router)
    outcome = on_engine(scenario, [1, 2], shape_under(case.router), block=1)
    assert case.allows(Series(outcome.end_ns.max(axis=1) / 1000))
    assert (outcome.delivered_bytes == scenario.tasks.size).all()


def test_ecmp_follows_the_collision_law(optimized):
    seeds = np.arange(256, dtype=np.uint32)
    outcome = on_engine(load("cases/perm"), seeds.tolist(), shape_under("ecmp"), block=1)
    us = Series(outcome.end_ns.max(axis=1) / 1000)
    spines = draw(seeds[:, None], HASH, np.arange(32, dtype=np.uint32)).reshape(-1, 4, 8) >> 29
    most = (spines[..., None] == np.arange(8)).sum(axis=2).max(axis=(1, 2))
    assert collisions(us).tolist() == most.tolist()
    assert us.to_numpy() == pytest.approx(FLOW_US * most + ROUND_TRIP_US, rel=0.03)
    for k, chance in COLLISION_LAW.items():
        assert binomtest(int((most == k).sum()), len(seeds), chance).pvalue > 0.001
    assert abs(us.mean() - MEAN_US) < 3 * us.sem()


def test_public_files_run():
    totals = {
        "one": 2_000_000,
        "incast": 15 * 2_000_000,
        "perm_32n_32c_2MB": 32 * 2_000_000,
        "test_cr_1f10m1p": 10 * 4086,
        "alltoall_serial_16n": 240 * 2_000_000,
    }
    scenarios = [load(f"public/{matrix}", topology="public/leaf_spine_tiny") for matrix in totals]
    outcomes = [on_engine(each, [1], covering(scenarios), block=1) for each in scenarios]
    assert [outcome.delivered_bytes.sum() for outcome in outcomes] == list(totals.values())
    assert all((outcome.end_ns > 0).all() for outcome in outcomes)


def test_a_flow_crosses_the_public_network_of_1024_hosts():
    outcome = on_replay(load("public/one", topology="public/leaf_spine_1024"))[1]
    assert outcome.end_ns[0] > 0 and outcome.delivered_bytes.sum() == 2_000_000


def test_a_fat_tree_of_three_tiers_loads():
    graph = load("public/one", topology="public/fat_tree_1024").network.graph
    nodes = dict(zip(graph.names, graph.counts, strict=True))
    assert nodes == {"host": 1024, "leaf": 128, "spine": 128, "core": 64}

"""The bundled scenarios' digests. A change here is a change of the model.

Each is checked on the engine or on the replay, and on both if GPUVEC_TEST_SCENARIOS is set.
"""

import json
import os
from collections import defaultdict
from functools import cache

import numpy as np
import pytest
from flow_level import row
from helpers import ROOT, covering, hexdigest, on_engine

import gpuvec
from gpuvec.inputs.document import bundled
from gpuvec.runtime.simulator import Wanted
from gpuvec.studies.runs import RunPlan

SEEDS = 1, 2
GOLDEN = json.loads((ROOT / "tests" / "golden.json").read_text())
CASES = [(name, router) for name, routers in GOLDEN.items() for router in routers]
JOBS = [case for case in CASES if "preset" in bundled()[case[0]].read_text()]
PACKETS = [case for case in CASES if case not in JOBS]
# Like those on 8 hosts, these take the replay less time than the engine would take to compile.
REPLAYED = {("moe-skewed", "ecmp"), ("pfc-victim", "ecmp"), ("uec-permutation", "reps")}
EVERYWHERE = "GPUVEC_TEST_SCENARIOS" in os.environ
LARGEST = "llama-16k", "ecmp"
as_bundled = cache(gpuvec.load)


@cache
def load(name, router):
    own = as_bundled(name)
    return own if router == own.routing.policy else gpuvec.load(name, {"routing.policy": router})


def family(scenario):
    return covering([scenario]).family


@cache
def shapes():
    """One for each family, so that its scenarios compile once between them."""
    families = defaultdict(list)
    for case in PACKETS:
        for seed in SEEDS:
            scenario = load(*case).for_seed(seed)
            families[family(scenario)].append(scenario)
    return {
        key: covering(alike, {"slots": 12} if key[0].hosts == 8 else {})  # or they would grow
        for key, alike in families.items()
    }


def test_every_bundled_fabric_is_pinned_under_its_own_router():
    scenarios = [scenario for scenario in map(as_bundled, bundled()) if scenario.kind == "fabric"]
    assert {(scenario.name, scenario.routing.policy) for scenario in scenarios} <= set(CASES)


@pytest.mark.parametrize(("name", "router"), PACKETS)
def test_golden_digests(name, router, request):
    digests, hosts = GOLDEN[name][router], load(name, router).network.graph.hosts
    replayed = hosts == 8 or (name, router) in REPLAYED
    if replayed or EVERYWHERE:
        assert [row(load(name, router), seed)["digest"] for seed in SEEDS] == digests
    if replayed and not EVERYWHERE:
        return
    if hosts > 1000:
        request.getfixturevalue("optimized")
    for seed, expected in zip(SEEDS, digests, strict=True):
        scenario = load(name, router).for_seed(seed)
        outcome = on_engine(scenario, [seed], shapes()[family(scenario)], block=1)
        assert hexdigest(*outcome.digest[0].tolist()) == expected
        assert (outcome.delivered_bytes == scenario.tasks.size).all()


def test_golden_digests_of_training_jobs(optimized):
    """They run as one batch, and so share a compilation."""
    cases = [case for case in JOBS if case != LARGEST]
    results = RunPlan([load(*case) for case in cases], np.uint32(SEEDS), Wanted()).run()
    for (name, router), found in zip(cases, results, strict=True):
        assert found.rows["digest"].tolist() == GOLDEN[name][router], (name, router)
        if EVERYWHERE or name == "two-jobs":
            assert row(load(name, router))["digest"] == GOLDEN[name][router][0], (name, router)


@pytest.mark.slow
def test_the_golden_digest_of_16_384_gpus(optimized):
    assert gpuvec.run(load(*LARGEST), 1)["digest"].tolist() == GOLDEN[LARGEST[0]][LARGEST[1]]

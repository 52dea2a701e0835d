"""Seeded property tests: random scenarios give the same events on the engine and on the replay.

Setting GPUVEC_TEST_SCENARIOS, say to 20, runs that many of every case, in both forms.
"""

import os
import random
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from helpers import build, checked, covering, keep_backends, least_block, widen_words
from own_policies import ByDelay, Recycling, Restless, under
from random_packets import RATES, random_content, unequal

from gpuvec.fabric.packet.engine.support import forms
from gpuvec.fabric.packet.engine.support.layout import Slots

POLICIES = ("ecmp", "adaptive", "spray")
OWN = {9: [Recycling(), ByDelay()], 10: [Restless()]}  # by case
SCENARIOS = int(os.environ.get("GPUVEC_TEST_SCENARIOS", "12"))
# test_transports_equal_replay.py has adaptive routing in the GPU's form and spraying in the CPU's,
# and test_servers_equal_replay.py has adaptive routing in the CPU's.
CASES = [(0, "gpu"), (3, "cpu"), (8, "gpu"), (9, "gpu"), (10, "cpu")]
if "GPUVEC_TEST_SCENARIOS" in os.environ:
    CASES = list(product(range(11), ["cpu", "gpu"]))


def random_family(case, folder):
    """Scenarios that share a shape. In odd cases one spine is slow, and so has fewer slots."""
    rng = random.Random(case)
    wiring = {
        "leaves": rng.randint(2, 5),
        "spines": rng.randint(2, 3),
        "hosts_per_leaf": rng.randint(1, 4),
    }
    modern, three_tiers = case >= 3, case in (6, 7, 8, 10)
    if three_tiers:
        cores = wiring["spines"] * rng.randint(1, 3)
        wiring |= {"leaves": 2, "hosts_per_leaf": rng.randint(1, 2), "pods": 3, "cores": cores}
    control = "ecn" if case in (3, 5, 7, 10) else "fixed"
    top_rates = [2 if case % 2 else len(RATES), *[len(RATES)] * (wiring["spines"] - 1)]
    fixed = rng.choice([1000, 1000, 730, 250]), POLICIES[case % 3], rng.randint(1, 3), control
    for number in range(8 if case in OWN else SCENARIOS):
        workloads, sections = random_content(rng, wiring, top_rates, *fixed, modern, folder)
        scenario = build(*workloads, folder=folder, **sections)
        scenario = under(scenario, *OWN[case]) if case in OWN else scenario
        yield unequal(rng, scenario.for_seed(number)), rng.sample(range(2**32), 2)


@pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")
@pytest.mark.parametrize(("case", "backend"), CASES)
def test_random_scenarios(case, backend, tmp_path, monkeypatch):
    keep_backends(monkeypatch)
    if case in (8, 10):
        widen_words(monkeypatch)
    if case % 2:
        monkeypatch.setattr(forms, "_TILE", 7)  # which cuts links' queues in two
    family, seen = list(random_family(case, tmp_path)), Counter()
    shape = covering([scenario for scenario, _ in family])
    shape = replace(shape, slots=Slots.of(shape.slots.counts + 2), backend=backend)
    if case in (1, 6, 7, 9, 10):  # so the clock jumps while chunks are on links, short as those are
        shape = replace(shape, distant=True, timed=True)
    assert not (case in (1, 5, 7, 9) and shape.layout.even)
    assert case not in (8, 10) or shape.chunk_word.dtype == np.int64
    for scenario, seeds in family:
        outcome = checked(scenario, seeds, shape, least_block(shape))
        finished = outcome.end_ns >= 0
        assert (outcome.delivered_bytes <= scenario.tasks.size).all()
        assert (outcome.delivered_bytes == scenario.tasks.size)[finished].all()
        lasting = any(f.until_ns is None and f.loss == 2**32 for f in scenario.faults)
        assert finished.all() or scenario.time_limit_ns < 10**9 or lasting
        seen.update(
            marks=int(outcome.marks.sum()),
            drops=int(outcome.dropped.sum()),
            route_changes=int(outcome.route_changes.sum()),
            unfinished=int(np.sum(~finished)),
        )
    assert seen["drops"] > 0 and seen["unfinished"] > 0
    assert (seen["marks"] > 0) == (case in (3, 5, 7, 9, 10))
    assert (seen["route_changes"] > 0) == (case in (1, 4, 7, 10))

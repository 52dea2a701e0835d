"""Servers, rails, computations and recurring faults, on the packet engine and its replay."""

import random
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from flow_level import RAILS, random_faults, random_workloads, replayed
from helpers import build, covering, engine_batch

from gpuvec.fabric.model.tasks import make_tasks
from gpuvec.fabric.results.outcome import BY_FLOW

ROOM = {"lanes": 96, "slots": 24, "depth": 128, "flows": 8192, "counters": 8192, "epochs": 128}
ROOM |= {
    "states": 32,
    "connections": 4096,
    "detours": True,
    "queued": True,
    "guessed": True,
    "triggered": True,
    "sequences": True,
}


NUMBERS = range(8)


@cache
def random_scenario(number):
    """ECMP on rails is a family of test_transports_equal_replay.py."""
    rng = random.Random(number)
    return build(
        *random_workloads(rng, 8, 60_000),
        fidelity="packet",
        topology=RAILS
        | {
            "buffer": "32KiB",
            "server": {"gpus": 2, "bandwidth": rng.choice(["60Gbps", "400Gbps"])},
        },
        routing={"policy": "adaptive", "flowlet": "4KiB"},
        transport={"control": "ecn"},
        faults=[*random_faults(rng, RAILS), {"spine": 0, "loss": 0.02}],
        time_limit=rng.choice(["1s", "1s", "70us"]),
    ).for_seed(1)


@pytest.mark.parametrize("number", NUMBERS)
def test_random_scenarios(number):
    scenario, shape = random_scenario(number), covering(map(random_scenario, NUMBERS), ROOM)
    outcomes, _ = engine_batch(scenario, [1], shape, block=1)
    for name, expected in replayed(scenario)._asdict().items():
        got = getattr(outcomes, name)[0]
        np.testing.assert_array_equal(
            got[: len(expected)] if name in BY_FLOW else got, expected, name
        )


def test_a_task_does_not_start_at_the_time_of_one_that_left_its_lane_within_a_tick():
    start_ns, host = np.arange(200) * 20_000, np.zeros(200)
    tasks = make_tasks(host, dst=host, size=0, work_ns=500, start_ns=start_ns)
    scenario, shape = random_scenario(0), covering(map(random_scenario, NUMBERS), ROOM)
    unphased = (replace(scenario.workloads[0], phased=False),)
    scenario = replace(scenario, tasks=tasks, workloads=unphased, time_limit_ns=10**9)
    outcomes, _ = engine_batch(scenario, [1], shape, block=1)
    np.testing.assert_array_equal(outcomes.start_ns[0], start_ns)

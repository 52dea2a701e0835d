"""Servers, rails, computations and recurring faults, on the packet engine and its replay."""

import random
from dataclasses import replace

import numpy as np
import pytest
from flow_level import ADAPTIVE, RAILS, checked_in_packets, random_faults, random_workloads
from helpers import build

from gpuvec.fabric.model.tasks import make_tasks


def random_scenario(number):
    rng = random.Random(number)
    return build(
        *random_workloads(rng, 8, 60_000),
        fidelity="packet",
        topology=RAILS
        | {
            "buffer": "32KiB",
            "server": {"gpus": 2, "bandwidth": rng.choice(["60Gbps", "400Gbps"])},
        },
        faults=[*random_faults(rng, RAILS), {"spine": 0, "loss": 0.02}],
        time_limit=rng.choice(["1s", "1s", "70us"]),
        **ADAPTIVE,
    ).for_seed(1)


@pytest.mark.parametrize("number", range(8))
def test_random_scenarios(number):
    checked_in_packets(random_scenario(number))


def test_a_task_does_not_start_at_the_time_of_one_that_left_its_lane_within_a_tick():
    start_ns, host = np.arange(200) * 20_000, np.zeros(200)
    tasks = make_tasks(host, dst=host, size=0, work_ns=500, start_ns=start_ns)
    scenario = random_scenario(0)
    unphased = (replace(scenario.workloads[0], phased=False),)
    scenario = replace(scenario, tasks=tasks, workloads=unphased, time_limit_ns=10**9)
    np.testing.assert_array_equal(checked_in_packets(scenario).start_ns[0], start_ns)

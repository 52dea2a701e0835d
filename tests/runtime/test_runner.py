"""Scenarios that run in one batch get the results that they get alone."""

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import build, flows, hexdigest, on_replay, replayed_rows, small
from pools import random_pool, with_any_placement

from gpuvec.fabric.packet.engine import driver
from gpuvec.pool.replay.kernel import Replay
from gpuvec.runtime import blocks, runner
from gpuvec.runtime.batch import Blocks
from gpuvec.runtime.simulator import Wanted
from gpuvec.studies.runs import RunPlan
from gpuvec.studies.simulators import SIMULATORS


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that positions pass from one scenario to another."""
    monkeypatch.setattr(runner, "plan_blocks", lambda *_: Blocks(tuple(jax.devices()), 2, True))


def digests(scenarios, seeds=(1, 2, 3)):
    simulator = SIMULATORS[scenarios[0].kind]
    results = RunPlan(scenarios, np.array(seeds, np.uint32), Wanted()).run()
    for scenario, own in zip(scenarios, results, strict=True):
        described = {"scenario", "seed", "status", "digest", *scenario.keys}
        assert [c for c in own.rows if c not in described] == list(simulator.COLUMNS.of(scenario))
    return [own.rows.digest.tolist() for own in results]


def on_fabric_replay(scenarios, seeds=(1, 2, 3)):
    return [
        [hexdigest(*on_replay(s, seed)[1].digest.tolist()) for seed in seeds] for s in scenarios
    ]


def test_fabrics_that_differ_in_every_number_equal_their_replays():
    random = np.random.default_rng(5)

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    scenarios = [
        small(
            {"type": one_of("all_to_all", "ring_all_reduce"), "size": one_of(30_000, 70_001)},
            flows((0, 5, one_of(9000, 99_000)), jitter=one_of("0", "20us")),
            topology={
                "buffer": one_of("9KiB", "64KiB"),
                "delay": one_of("1us", "2500ns"),
                "uplink_bandwidth": [one_of("25Gbps", "100Gbps"), "50Gbps"],
            },
            transport={
                "window": one_of("8KiB", "64KiB"),
                "chunk": one_of(4096, 3000),
                "control": "ecn",
                "ecn": {"low": 0, "high": one_of("4KiB", "32KiB"), "gain": one_of(0.0625, 1)},
            },
            routing={
                "policy": "adaptive",
                "weights": [1, one_of(1, 3)],
                "hysteresis": one_of(0, 0.2),
                "flowlet": one_of(1, "8KiB"),
                "telemetry_interval": one_of("1us", "4us"),
            },
            time_limit=one_of("60us", "1s", "1s"),
            **one_of({}, {"energy": {"idle": "70W", "busy": "500W"}}),
        )
        for _ in range(8)
    ]
    seeds = np.array([30, 2, 11], np.uint32)
    assert len(jax.devices()) == 2
    for scenario, own in zip(scenarios, RunPlan(scenarios, seeds, Wanted()).run(), strict=True):
        pd.testing.assert_frame_equal(own.rows, replayed_rows(scenario, seeds), check_exact=True)


def sharing_lanes():
    # Alone, the first is given too few lanes and grows. Here it finds them spare, and fills them.
    topology = {"leaves": 2, "spines": 1, "hosts_per_leaf": 3, "buffer": "1GiB"}
    late = [(src, 3, 20 * 4096, f"{60 * i}us") for src in (0, 1, 2) for i in range(12)]
    return [
        build(flows(*late), topology=topology | {"uplink_bandwidth": "25Gbps"}),
        build(flows(*[(0, 3, 4096)] * 12), topology=topology),
        build(flows((0, 3, "4MiB")), topology=topology),
    ]


def test_lanes_lent_by_another_scenario_come_with_a_calendar_to_match():
    assert digests(sharing_lanes(), [1]) == on_fabric_replay(sharing_lanes(), [1])


def test_unlike_pools_equal_their_replays():
    random = np.random.default_rng(11)
    scenarios = [random_pool(random, "backfill", network=True, log=True) for _ in range(10)]
    expected = []
    for scenario in scenarios:
        replays = [Replay(scenario, seed) for seed in (1, 2, 3)]
        assert all(list(replay.events()) for replay in replays)
        expected.append([hexdigest(*replay.outcome().digest.tolist()) for replay in replays])
    assert digests(list(map(with_any_placement, scenarios))) == expected


def test_progress_counts_the_part_of_a_seed_that_is_done(monkeypatch):
    monkeypatch.setattr(blocks, "_PROGRESS_SECONDS", -1)
    run, calls = runner.Runner(list(map(driver.Driver, sharing_lanes()))).run, []
    list(run(np.full(1, 2), np.ones(1, np.uint32), progress=lambda *c: calls.append(c)))
    assert calls[-1] == (1, 1)
    # One flow at line rate does the same in every scan but the first and the last.
    steps = np.diff(sorted({done for done, _ in calls}))[1:-1]
    assert len(steps) >= 8
    np.testing.assert_allclose(steps, 32e-6 * 100e9 / 8 * 4096 / 4160 / 2**22, rtol=0.02)

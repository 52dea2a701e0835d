"""Flows and faults that are drawn for many seeds at once are those of each seed alone."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import covering, flows, on_replay, replayed_rows, resized, small

import gpuvec
from gpuvec.fabric import simulator
from gpuvec.fabric.model.faults import damage
from gpuvec.fabric.packet.engine.epochs import plan_detours
from gpuvec.fabric.results import metrics
from gpuvec.fabric.results.outcome import Outcome
from gpuvec.runtime import runner
from gpuvec.runtime.simulator import Wanted
from gpuvec.studies.runs import RunPlan

SEEDS = np.array([3, 2**32 - 1, 0, 14, 9], np.uint32)
POISSON = {"type": "poisson", "load": 0.2, "duration": "20us", "size": 9000}
SPARSE = {"type": "moe", "size": 7, "skew": 3, "combine": True}  # some pairs get no bytes
RING = {"type": "ring_all_reduce", "size": 20_000}
COMPUTE = {"type": "compute", "time": "5us", "jitter": "7us"}


def sequence(*steps, **keys):
    return {"type": "sequence", "repeat": 2, "steps": list(steps), **keys}


WORKLOADS = {
    "poisson last": [RING | {"random_hosts": 4, "name": "ring"}, POISSON],
    "poisson first": [POISSON, RING | {"name": "ring"}, flows((0, 5, 9000), jitter="9us")],
    "sometimes none": [RING, POISSON | {"load": 0.004, "background": True}],
    "sparse": [SPARSE, RING | {"random_hosts": 3, "share_hosts": True}],
    "steps": [
        sequence(COMPUTE, SPARSE, sequence(POISSON, COMPUTE, RING), name="s", random_hosts=5)
    ],
    "dense": [SPARSE | {"size": 90_000, "random_hosts": 4}, POISSON],
    "one step": [sequence(COMPUTE, POISSON)],
}
FAULTS = [
    {"links": "uplinks", "share": 0.3, "at": "5us", "until": "30us"},
    {"links": "all", "share": 0.3, "speed": 0.5},
    {"spine": 0, "loss": 0.01},
]


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_seeds_flows_do_not_depend_on_the_seeds_beside_it(name):
    scenario = small(*WORKLOADS[name])
    together, counts = scenario.for_seeds(SEEDS).tasks, set()
    for place, seed in enumerate(SEEDS):
        alone = scenario.for_seed(seed).tasks
        np.testing.assert_equal(together.of_seed(place).columns(), alone.columns())
        assert (alone.size > 0).all() and (alone.src != alone.dst).all()
        assert (alone.jitter_key <= np.arange(len(alone))).all()
        # A phase waits for exactly the flows that the seed has in the one before.
        waiting = alone.wait >= 0
        signals = np.bincount(alone.signal_finished + 1)[1:]
        np.testing.assert_array_equal(alone.threshold[waiting], signals[alone.wait[waiting]])
        counts.add(len(alone))
    assert len(counts) > 1


def test_a_seeds_faults_do_not_depend_on_the_seeds_beside_it():
    scenario = small(RING, faults=FAULTS)

    def tables(own):
        alive, joined = plan_detours(own, own.epochs.known, np.array([1, 3]))
        return *damage(own.faults, own.network.graph, own.epochs.holding), *alive, *joined[1:]

    together = tables(scenario.for_seeds(SEEDS))
    for place, seed in enumerate(SEEDS):
        np.testing.assert_equal([x[place] for x in together], list(tables(scenario.for_seed(seed))))
    assert len({loss.tobytes() for loss in together[0]}) > 1


def test_rows_and_flows_of_seeds_drawn_together_are_the_replays(monkeypatch):
    energy = {"idle": "71W", "busy": "500W"}
    scenarios = [small(*workloads, energy=energy) for workloads in WORKLOADS.values()]
    scenarios += [small(*WORKLOADS["dense"], faults=FAULTS), small(RING, faults=FAULTS)]
    scenarios += [small(POISSON, RING, time_limit="25us")]
    roomy = covering([scenario.for_seed(1) for scenario in scenarios])
    roomy = resized(roomy, lanes=32, slots=32, flows=512)  # so that it is compiled once
    monkeypatch.setattr(runner, "Runner", partial(runner.Runner, shape=roomy))
    results = RunPlan(scenarios, SEEDS, Wanted(detail=True)).run()
    for scenario, found in zip(scenarios, results, strict=True):
        pd.testing.assert_frame_equal(found.rows, replayed_rows(scenario, SEEDS), check_exact=True)
        for seed, detail in found.detail.groupby("seed"):
            outcome = Outcome(*(np.asarray(x)[None] for x in on_replay(scenario, seed)[1]))
            expected = metrics.detail(scenario.for_seed(seed), np.array([seed]), outcome)
            pd.testing.assert_frame_equal(detail.reset_index(drop=True), expected, check_exact=True)
    assert (results[-1].rows.status == "time_limit").all()
    assert " more; --detail has all" in results[-1].unfinished

    monkeypatch.setattr(runner, "_LOT_BYTES", 1)  # so each seed is drawn by itself
    singly = RunPlan(scenarios[-3:], SEEDS, Wanted(detail=True)).run()
    for found, expected in zip(singly, results[-3:], strict=True):
        assert found.rows.equals(expected.rows) and found.detail.equals(expected.detail)


def test_a_seed_that_needs_more_lanes_than_the_first_gets_them():
    scenario = small(POISSON | {"load": 0.5})
    point = simulator.driver(scenario)
    first = point.fit(None)
    with pytest.raises(runner.Outgrown) as raised:
        point.params(first, np.arange(500, dtype=np.uint32))
    assert raised.value.shape.lanes > first.lanes and raised.value.shape.flows == first.flows


def test_a_shape_that_has_grown_serves_the_same_seeds():
    point, seeds = simulator.driver(gpuvec.load("training-step")), np.arange(64, dtype=np.uint32)
    with pytest.raises(runner.Outgrown) as raised:
        point.params(point.fit(None), seeds)
    grown = raised.value.shape
    for lanes in grown.lanes, grown.lanes + 3:
        assert len(point.params(replace(grown, lanes=lanes), seeds).flows[0]) == len(seeds)

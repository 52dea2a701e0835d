from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import pytest
from helpers import build, checked, flows, on_replay, small

from gpuvec.fabric.results.outcome import Kind

# Both hosts of leaf 0 send to other leaves, so half of the seeds put them on one uplink.
TWO_FLOWS = flows((0, 2, "1MiB"), (1, 4, "1MiB"))
SEEDS = range(8)


def uplink_chunks(scenario, outcome):
    """[seed, spine] from leaf 0."""
    return outcome.accepted[:, scenario.network.graph.ascents[1][0]]


def adaptive(*workloads, **routing):
    return small(*workloads or [TWO_FLOWS], routing={"policy": "adaptive", **routing})


def route_events(scenario, seeds=SEEDS):
    logs = (on_replay(scenario, seed)[0] for seed in seeds)
    return [[event for event in log if event.kind == Kind.ROUTE] for log in logs]


def test_ecmp_keeps_a_connection_on_one_spine_that_the_seed_chooses():
    scenario = small({"type": "ring_all_reduce", "size": "16KiB", "hosts": [0, 2], "rounds": 3})
    chunks = uplink_chunks(scenario, checked(scenario, SEEDS))
    assert {tuple(row) for row in chunks.tolist()} == {(12, 0), (0, 12)}


@pytest.mark.parametrize("policy", ["ecmp", "spray"])
def test_weights_set_each_spines_share(policy):
    many = flows(*[(0, 2, 4096, f"{10 * i}us") for i in range(100)])
    scenario = small(many, routing={"policy": policy, "weights": [1, 3]})
    chunks = uplink_chunks(scenario, checked(scenario, SEEDS)).sum(axis=0)
    assert chunks == pytest.approx([200, 600], abs=37)  # three deviations


@pytest.mark.parametrize("policy", ["ecmp", "spray", "adaptive"])
@pytest.mark.parametrize("weights", [[0, 1], [1, 0]])
def test_a_spine_of_weight_zero_is_never_used(policy, weights):
    scenario = small(TWO_FLOWS, routing={"policy": policy, "weights": weights})
    assert ((uplink_chunks(scenario, checked(scenario)) > 0) == weights).all()


def test_spray_chooses_for_each_chunk():
    scenario = small(flows((0, 2, 400 * 4096)), routing={"policy": "spray"})
    assert uplink_chunks(scenario, checked(scenario)) == pytest.approx(np.full((2, 2), 200), abs=30)


def test_adaptive_resolves_a_collision_and_leaves_good_routes_alone():
    hashed, moved = checked(small(TWO_FLOWS), SEEDS), checked(adaptive(), SEEDS)
    collided = hashed.end_ns.max(axis=1) > 150_000
    assert collided.any() and not collided.all()
    assert (
        moved.end_ns.max(axis=1)[collided].mean() < 0.8 * hashed.end_ns.max(axis=1)[collided].min()
    )
    np.testing.assert_array_equal(moved.digest[~collided], hashed.digest[~collided])


@pytest.mark.parametrize(
    "routing",
    [
        {"flowlet": "1GiB"},
        {"hysteresis": 1},
        {"move_probability": 0},
        {"telemetry_interval": "1ms"},
        {"telemetry_interval": "50us", "telemetry_delay": "1ms"},
        {"telemetry_interval": "50us", "processing_delay": "1ms"},
        {"score": {"queue": 0, "utilization": 0, "drops": 0, "latency": 0}},
        {"score": {"length": 1000}},
    ],
    ids=str,
)
def test_adaptive_is_ecmp_when_it_cannot_see_or_may_not_act(routing):
    hashed = checked(small(TWO_FLOWS), SEEDS[:4])
    assert hashed.dropped.any()
    np.testing.assert_array_equal(checked(adaptive(**routing), SEEDS[:4]).digest, hashed.digest)


@pytest.mark.parametrize("term", ["queue", "utilization", "drops", "latency"])
def test_each_term_of_the_score_can_move_a_route(term):
    score = dict.fromkeys(["queue", "utilization", "drops", "latency", "length"], 0) | {term: 1}
    assert checked(adaptive(score=score), SEEDS[:4]).route_changes.any()


EAGER = {"hysteresis": 0, "move_probability": 1, "flowlet": 1, "cooldown": 0, "candidates": 8}


def test_telemetry_is_seen_only_after_its_delays():
    delays = {"telemetry_interval": "5us", "telemetry_delay": "20us", "processing_delay": "7us"}
    first = min(event.time_ns for log in route_events(adaptive(**EAGER | delays)) for event in log)
    assert first == 32_000


def test_a_route_holds_for_the_cooldown():
    lone = adaptive(flows((0, 2, "1MiB")), **EAGER | {"cooldown": "17us"})
    gaps = [b.time_ns - a.time_ns for log in route_events(lone) for a, b in pairwise(log)]
    assert min(gaps) == 17_000


def test_a_route_changes_only_after_a_whole_flowlet():
    events, _ = on_replay(adaptive(**EAGER | {"flowlet": "100KiB"}))
    chunks, flowlets = defaultdict(int), []
    for event in events:
        chunks[event.flow] += event.kind == Kind.SEND
        if event.kind == Kind.ROUTE:
            flowlets.append(chunks.pop(event.flow))
    assert min(flowlets) >= 25


def test_flows_do_not_stampede_to_the_best_path():
    def largest_herd(**routing):
        scenario = build(
            flows(*[(host, host + 16, "256KiB") for host in range(16)]),
            topology={"leaves": 2, "spines": 8, "hosts_per_leaf": 16},
            routing={"policy": "adaptive", "telemetry_interval": "20us", **routing},
        )
        herds = [
            Counter(((event.time_ns - 3000) // 20_000, event.value) for event in log)
            for log in route_events(scenario)
        ]
        return np.mean([max(herd.values()) for herd in herds])

    assert largest_herd() <= 4  # of 16 flows, acting on one sample
    assert largest_herd(candidates=16, move_probability=1) > 2 * largest_herd()

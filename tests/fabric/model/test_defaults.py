"""Defaults follow the network, and stay as they were wherever that is enough."""

import pytest
from helpers import DATA, build, covering, flows, needs_data, on_engine, replayed_rows

import gpuvec
from gpuvec.fabric import simulator
from gpuvec.inputs.document import bundled
from gpuvec.results.remarks import Concern
from gpuvec.studies.sweeps.experiment import plan_experiment
from gpuvec.studies.variants import changed

USUAL, CHUNK, HEADER = 128 * 1024, 4096, 64
TIERS = {
    2: {"leaves": 2, "spines": 1, "hosts_per_leaf": 1},
    3: {"pods": 2, "leaves": 1, "spines": 1, "hosts_per_leaf": 1},
}


def one_flow(gbps, delay="1us", tiers=2, chunks=10**6, **sections):
    topology = TIERS[tiers] | {"bandwidth": f"{gbps}Gbps", "delay": delay}
    return build(flows((0, 1, chunks * CHUNK)), topology=topology, **sections)


def share_of_line_rate(gbps, *network, **sections):
    """Over the flow's later windows, since no window can shorten its one round trip."""
    window = one_flow(gbps, *network, **sections).transport.window // CHUNK
    short, long = (
        replayed_rows(one_flow(gbps, *network, chunks=count, **sections), [1]).completion_us[0]
        for count in (window, window * max(2, 2000 // window))
    )
    return window * max(1, 2000 // window - 1) * (CHUNK + HEADER) * 8e-3 / gbps / (long - short)


@pytest.mark.parametrize("tiers", TIERS)
@pytest.mark.parametrize(
    "gbps, delay",
    [
        *((gbps, "1us") for gbps in (10, 25, 100, 200, 400, 800, 1600)),
        (400, "300ns"),
        (10, "500us"),
    ],
)
def test_one_flow_fills_its_link(gbps, delay, tiers):
    assert 0.97 < share_of_line_rate(gbps, delay, tiers) < 1.01


@pytest.mark.parametrize("tiers", TIERS)
def test_the_window_of_a_long_fast_path_is_its_round_trip(tiers):
    scenario, in_flight = one_flow(1600, "500us", tiers), 1600e9 / 8 * 4 * tiers * 500e-6
    assert scenario.transport.window * (1 + HEADER / CHUNK) == pytest.approx(in_flight, rel=0.01)


def test_a_given_value_stays_and_a_capping_window_gets_one_that_would_do():
    small = {"transport": {"window": "128KiB"}}
    capped = one_flow(400, **small)
    assert capped.transport.window == USUAL < capped.network.buffers[-1]
    [remark] = simulator.foresee(capped)
    assert remark.kind is Concern.CAPPED
    assert f"at {100 * share_of_line_rate(400, **small):.0f}% of the line rate" in remark.text
    enough = remark.text.split("; ")[1].split()[0]
    assert share_of_line_rate(400, transport={"window": enough}) > 0.99
    assert not simulator.foresee(changed(capped, {"transport.window": enough}))
    assert changed(capped, {"topology.buffer": "20KiB"}).network.buffers.max() == 20 * 1024


def test_a_flow_within_its_window_is_not_capped():
    assert not simulator.foresee(one_flow(400, chunks=32, transport={"window": "128KiB"}))


def test_each_point_of_a_sweep_has_its_own_defaults():
    rates = [f"{gbps}Gbps" for gbps in (10, 100, 400, 800)]
    points = plan_experiment(one_flow(100), 1, None, {"topology.bandwidth": rates}).scenarios
    for sizes in zip(*((p.transport.window, p.network.buffers[-1]) for p in points), strict=True):
        assert sizes[0] == sizes[1] == USUAL and sizes[3] > 1.8 * sizes[2] > 1.8 * 3 * USUAL
    assert [point.unchanged_since for point in points] == [1, 1, 2, 2]


def test_a_tier_that_no_flow_crosses_moves_no_default():
    topology = {"pods": 2, "leaves": 2, "spines": 1, "hosts_per_leaf": 1}
    within, across = (build(flows((0, dst, "1MiB")), topology=topology) for dst in (1, 2))
    assert within.transport.window == USUAL < across.transport.window


@pytest.mark.parametrize(
    "name", [name for name, path in bundled().items() if "fabric" in path.parts]
)
def test_the_bundled_scenarios_keep_their_results(name):
    scenario = gpuvec.load(name)
    came_later = scenario.spec.topology.preset or scenario.queue != "drop"
    assert scenario.unchanged_since == 1 or came_later


def test_news_is_no_faster_than_its_links():
    routing = one_flow(10, "500us").routing
    assert routing.telemetry_delay == 500_000
    assert (routing.detection_delay, routing.cooldown) == (2_000_000, 4_000_000)
    assert one_flow(10, "500us", routing={"cooldown": "1us"}).routing.cooldown == 1000


def test_adaptive_routing_acts_at_800_gbps():
    fast = {"topology.bandwidth": "800Gbps", "topology.buffer": "1MiB", "transport.window": "1MiB"}
    variants = gpuvec.load("congested", fast, router="both").variants
    ecmp, adaptive = (replayed_rows(own, [1]).iloc[0] for own in variants)
    assert adaptive.route_changes > 0 and adaptive.completion_us < 0.95 * ecmp.completion_us


@needs_data
@pytest.mark.slow
def test_the_1024_host_permutation_needs_no_window(optimized):
    def under(bandwidth):
        topology = {"file": "fat_tree_1024.topo", "bandwidth": bandwidth}
        workload = {"type": "flows", "file": "perm_1024n_1024c_0u_2000000b.cm"}
        return build(workload, topology=topology, routing={"policy": "spray"}, folder=DATA / "uet")

    expected_us = {"100Gbps": 210, "400Gbps": 60}
    scenarios = list(map(under, expected_us))
    shape = covering(scenarios, {"slots": 16})
    # One seed is already the slowest of 1,024 flows.
    ends = [on_engine(own, [1], shape, block=1).end_ns.max() / 1000 for own in scenarios]
    assert ends == pytest.approx(list(expected_us.values()), rel=0.03)


def test_behind_slow_uplinks_only_spraying_needs_a_larger_window():
    topology = {"bandwidth": "400Gbps", "uplink_bandwidth": "100Gbps"}
    scenario = build(flows((0, 8, "4MiB")), topology=topology)
    ecmp, spray = gpuvec.load(scenario, router="ecmp,spray").variants
    assert ecmp.transport.window == USUAL and ecmp.unchanged_since == 1
    assert (ecmp.network.buffers == spray.network.buffers).all()
    slow, fast = (replayed_rows(own, [1]).completion_us[0] for own in (ecmp, spray))
    assert slow > 3.3 * fast
    assert not simulator.foresee(changed(ecmp, {"transport.window": "160KiB"}))


def test_a_smooth_gradient_says_that_its_window_does_not_follow():
    with pytest.warns(gpuvec.InputWarning, match="keeps it at 128KiB"):
        gpuvec.objective(one_flow(100), "topology.bandwidth", "completion_us", gradient="smooth")

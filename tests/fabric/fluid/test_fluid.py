"""The fluid model against theory and the exact engine, and what it refuses."""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fluids import CHUNK_US, MIB, SEEDS, SPRAY, TWO_LEAVES, as_given, exact, modelled, quickly
from helpers import build, flows

import gpuvec
from gpuvec.fabric.fluid import run, support
from gpuvec.fabric.fluid.params import LanePlan, make_params, read_inputs
from gpuvec.fabric.model import keys
from gpuvec.fabric.model.scenario import jitter_ticks
from gpuvec.fabric.parse import parse
from gpuvec.fabric.policies.controls.fixed import Fixed
from gpuvec.fabric.policies.routers.spray import Spray
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.policy import with_policy
from gpuvec.studies.variants import changed


@pytest.fixture(scope="module")
def lone():
    """The completion time of 4 MiB across two leaves, by the values that differ."""
    scenario = build(flows((0, 4, 4 * MIB)), topology=TWO_LEAVES, time_limit="100ms")
    paths = ["topology.bandwidth", "topology.delay", "transport.window", "workloads.0.flows.0.size"]
    function = quickly(run.model(scenario, paths, "completion_us"))

    def completion(**named):
        values = as_given(scenario, paths)
        for path in paths:
            values[path] = jnp.float32(named.get(path.split(".")[-1], values[path]))
        return float(function(values, SEEDS)[0])

    return completion


@pytest.mark.parametrize(("gbps", "delay_us"), [(100, 1), (25, 2), (400, 0.1)])
def test_a_lone_flow_runs_at_line_rate(lone, gbps, delay_us):
    expected = (1024 + 3) * CHUNK_US * 100 / gbps + 8 * delay_us
    got = lone(bandwidth=gbps * 1e9, delay=delay_us * 1e-6, window=MIB)
    assert got == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize("chunks", [1, 4, 16])
def test_a_small_window_is_sent_once_a_round_trip(lone, chunks):
    round_trip = 8 * 5 + 4 * CHUNK_US + 0.5  # and half a tick, until the sender acts
    sizes = [lone(window=chunks * 4096, delay=5e-6, size=size) for size in (2 * MIB, 4 * MIB)]
    assert np.diff(sizes) == pytest.approx(512 / chunks * round_trip, rel=0.002)


def test_a_run_has_no_horizon_but_the_time_limit(lone):
    assert lone(size=1024 * MIB, window=MIB) == pytest.approx(2**18 * CHUNK_US, rel=0.002)
    assert np.isnan(lone(size=2048 * MIB))


@pytest.mark.parametrize("bad", [{"window": 0}, {"bandwidth": -1e9}, {"delay": np.nan}])
def test_values_that_no_scenario_could_have_give_nan(lone, bad):
    assert np.isnan(lone(**bad))


def test_a_shared_bottleneck_stays_busy_through_loss():
    incast = {"type": "incast", "size": MIB, "senders": [1, 4, 5, 6]}
    scenario = build(incast, topology=TWO_LEAVES)
    assert modelled(scenario) == pytest.approx(4 * 256 * CHUNK_US + 8, rel=0.01)
    retried = exact(scenario)["retried_bytes"].mean()
    assert modelled(scenario, "retried_bytes").mean() == pytest.approx(retried, rel=0.25)


def test_windows_that_fit_in_a_buffer_wait_there():
    """By Little's law, what is not on the wire is in the queue."""
    incast = {"type": "incast", "size": 16 * MIB, "senders": [1, 2]}
    scenario = build(incast, topology=TWO_LEAVES | {"buffer": "1MiB"})
    on_the_wire = (4 + 2 * CHUNK_US + 0.5) / CHUNK_US
    queue = modelled(scenario, "queue_mean_bytes") * 16  # switch ports
    assert queue == pytest.approx((2 * 32 - on_the_wire + 0.5) * 4160, rel=0.02)


def test_a_host_gives_one_flow_what_another_cannot_use():
    """The flow by a slow spine takes a tenth of the link, and the local one the rest."""
    scenario = build(
        flows((0, 1, 9 * MIB)),
        flows((0, 4, 8 * MIB), type="background"),
        topology=TWO_LEAVES | {"uplink_bandwidth": "10Gbps", "buffer": "1MiB"},
    )
    # The slow flow's first window goes out at once, and takes 32 chunks' time.
    assert modelled(scenario) == pytest.approx((10 * 256 + 32) * CHUNK_US + 4, rel=0.01)


def test_each_step_of_a_ring_waits_for_its_slowest_flow():
    ring = {"type": "ring_all_reduce", "size": 4 * MIB, "hosts": [0, 1, 4, 5], "rounds": 2}
    scenario = build(ring, topology=TWO_LEAVES | {"uplink_bandwidth": "50Gbps", "buffer": "1MiB"})
    step = (2 * 257 + 2) * CHUNK_US + 8
    took = 12 * step + 11 * 0.5
    bus = modelled(scenario, "bus_bandwidth_gbytes_per_s")
    assert bus == pytest.approx(12 * MIB / took / 1000, rel=0.002)


@pytest.mark.parametrize("kind", ["all_gather", "tree_all_reduce"])
def test_other_collectives_have_the_engines_bus_bandwidth(kind):
    job = {"type": kind, "name": "job", "size": 8 * MIB, "hosts": [0, 1, 2, 4, 5]}
    scenario, metric = build(job, topology=TWO_LEAVES), "bus_bandwidth_gbytes_per_s"
    expected = exact(scenario, SEEDS[:2])[metric].to_numpy()
    assert modelled(scenario, metric, SEEDS[:2]) == pytest.approx(expected, rel=0.1)


def test_triggers_start_flows_as_on_the_engine(tmp_path):
    (tmp_path / "chain.cm").write_text(
        "0->4 start 0 size 400000 recv_done_trigger 1\n"
        "1->2 start 0 size 100000 send_done_trigger 1\n"
        "2->3 trigger 1 size 100000\n"
        "4->0 trigger 1 size 200000 send_done_trigger 2\n"
        "5->6 trigger 2 size 100000\n"
        "trigger id 1 multishot\ntrigger id 2 oneshot\n"
    )
    scenario = build({"type": "flows", "file": "chain.cm"}, topology=TWO_LEAVES, folder=tmp_path)
    # Each of the two triggers on the way waits for a tick, which the model takes as half of one.
    assert modelled(scenario) == pytest.approx(exact(scenario)["completion_us"].to_numpy(), abs=1)


def test_each_seed_has_the_engines_collisions_and_start_times():
    crossing = flows(*((host, 4 + host, MIB) for host in range(3)), jitter="60us")
    scenario = build(crossing, topology=TWO_LEAVES, routing={"weights": [1, 2]})
    seeds = np.arange(1, 13, dtype=np.uint32)
    expected = exact(scenario, seeds)["completion_us"].to_numpy()
    assert expected.max() > 1.4 * expected.min()
    assert modelled(scenario, seeds=seeds) == pytest.approx(expected, rel=0.1)


def test_the_longest_jitter_is_the_engines_to_the_tick():
    scenario = build(flows((0, 1, 1), (1, 2, 1), jitter="1s"), topology={"delay": "1ns"})
    lanes = LanePlan(scenario, with_background=True)
    with jax.enable_x64(True):
        inputs = read_inputs(scenario, lanes, {}, np.float64)
        starts = quickly(jax.vmap(lambda s: make_params(scenario, lanes, inputs, s).earliest))
        got = np.rint(np.asarray(starts(SEEDS)) * 1000)
    expected = jitter_ticks(SEEDS[:, None], np.arange(2, dtype=np.uint32), 10**9)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("metric", ["fct_p95_us", "slowdown_mean"])
def test_sprayed_flow_times_are_near_the_engines(metric):
    scenario = build(
        flows(*((host, 4 + host, (host + 1) * MIB // 2) for host in range(4))),
        topology=TWO_LEAVES | {"uplink_bandwidth": ["100Gbps", "25Gbps"]},
        routing=SPRAY | {"weights": [2, 1]},
    )
    assert modelled(scenario, metric) == pytest.approx(exact(scenario)[metric].mean(), rel=0.1)


@pytest.mark.parametrize("given", [{}, {"uplink_bandwidth": ["50Gbps"], "uplink_delay": "3us"}])
def test_keys_imply_others_as_in_a_scenario(given):
    fixed = {"routing": SPRAY, "transport": {"window": "128KiB"}}
    scenario = build(flows((0, 4, MIB)), topology=TWO_LEAVES | given, **fixed)
    values = {
        "topology.bandwidth": 40e9,
        "topology.delay": 4e-7,
        "topology.switch_delay": 2e-7,
        "topology.buffer": 9000.0,
        **({"topology.uplink_bandwidth.0": 30e9} if given else {}),
    }
    written = changed(scenario, {p: scenario.setting(p).write(v) for p, v in values.items()})
    lanes = LanePlan(scenario, with_background=True)
    got = read_inputs(scenario, lanes, jax.tree.map(jnp.float32, values), np.float32)
    expected = read_inputs(written, lanes, {}, np.float32)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-6), got, expected)


def crossing(**sections):
    return build(flows((0, 4, MIB)), **{"topology": TWO_LEAVES} | sections)


@pytest.mark.parametrize(
    ("scenario", "paths", "metric", "words"),
    [
        (crossing(routing={"policy": "adaptive"}), [], "completion_us", "policy 'adaptive'"),
        (crossing(), ["routing.weights"], "completion_us", r"routing.weights \(under ecmp"),
        (crossing(), ["routing.flowlet", "time_limit"], "drops", "flowlet.*time_limit.*drops"),
        (crossing(), ["workloads.0.jitter"], "completion_us", "workloads.0.jitter"),
        (crossing(), [], "bus_bandwidth_gbytes_per_s", "no collective"),
        (build(flows((0, 1, 1), type="background")), [], "completion_us", "is background"),
        (build(flows((0, 1, 1))), ["topology.uplink_delay"], "completion_us", "no flow crosses"),
        (
            crossing(topology=TWO_LEAVES | {"spines": 1}, routing=SPRAY),
            *(["routing.weights"], "completion_us", "one spine carries all"),
        ),
        (
            crossing(routing=SPRAY | {"weights": [1, 0]}),
            *(["routing.weights.0"], "completion_us", "one spine carries all"),
        ),
        (
            crossing(routing=SPRAY | {"weights": [1, 1]}),
            *(["routing.weights", "routing.weights.1"], "completion_us", "sets it too"),
        ),
        (
            crossing(
                topology=TWO_LEAVES | {"uplink_bandwidth": ["1Gbps", "2Gbps"]},
                routing={"weights": [1, 0]},
            ),
            *(["topology.uplink_bandwidth.1"], "completion_us", "weight is 0"),
        ),
    ],
)
def test_what_the_model_cannot_see_is_refused_by_name(scenario, paths, metric, words):
    with pytest.raises(InputError, match=f"test.json: .*{words}.*; use the paired gradient"):
        run.model(scenario, paths, metric)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"transport": {"control": "ecn", "ecn": {"gain": 0.5}}}, "transport.control 'ecn'"),
        ({"faults": [{"spine": 0, "speed": 0.5}], "routing.detection_delay": 0}, "faults"),
        ({"topology.pods": 2, "topology.core_delay": "2us"}, "three tiers"),
        ({"topology.cores": 2}, "three tiers"),
        ({"routing.queue_pairs": 2}, "routing.queue_pairs"),
        ({"workloads.0.random_hosts": 5}, "workloads.0.random_hosts"),
        ({"workloads.0": {"type": "MoE", "size": MIB, "skew": 2}}, "workloads.0.type 'moe'"),
        (
            {"workloads.0": {"type": "poisson", "load": 0.1, "duration": "1ms", "size": MIB}},
            "workloads.0.type 'poisson'",
        ),
        (
            {"workloads.0": {"type": "sequence", "steps": [flows((0, 4, 1))]}},
            "workloads.0.type 'sequence'",
        ),
    ],
)
def test_a_feature_of_the_engine_alone_is_named_once(changes, name):
    with pytest.raises(InputError, match=rf"cannot see {name} \([^()]*\); use the paired gradient"):
        support.check(changed(crossing(), changes), [], "fct_p50_us")


def test_a_key_added_to_the_engine_is_refused_once_it_is_used():
    class Marking(keys.Transport):
        ecn_threshold: int = 0

    def under(transport):
        scenario = crossing()
        return replace(scenario, spec=scenario.spec.model_copy(update={"transport": transport}))

    support.check(under(Marking()), [], "completion_us")
    with pytest.raises(InputError, match=r"cannot see transport\.ecn_threshold"):
        support.check(under(Marking(ecn_threshold=9)), [], "completion_us")


@pytest.mark.parametrize("base", [Spray, Fixed])
def test_a_users_policy_is_refused_by_name_whatever_it_inherits(base):
    class Mine(base):
        gain: float = 1.0

    scenario = parse(with_policy(crossing().document, Mine()))
    with pytest.raises(InputError, match=f"see the {base.role} 'Mine' .*; use the paired gradient"):
        support.check(scenario, [f"{base.role}.gain"], "completion_us")


def test_values_of_the_wrong_shape_are_refused():
    function = run.model(crossing(), ["topology.uplink_bandwidth"], "completion_us")
    with pytest.raises(InputError, match=r"give .*uplink_bandwidth.*\(2,\)"):
        function({"topology.uplink_bandwidth": jnp.ones(3)}, SEEDS)


def test_seeds_that_would_not_fit_are_refused_with_an_estimate(monkeypatch):
    monkeypatch.setattr(run, "device_memory", lambda _: 2**30)
    function = run.model(gpuvec.load("congested"), [], "completion_us")
    with pytest.raises(InputError, match=r"100,000 seeds would need about .*GiB.*fewer seeds"):
        function({}, np.arange(100_000, dtype=np.uint32))


def test_checking_does_not_import_jax():
    code = (
        "import sys, gpuvec; from gpuvec.fabric.fluid import support;"
        "support.check(gpuvec.load('congested'), ['topology.buffer'], 'completion_us');"
        "sys.exit('jax' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

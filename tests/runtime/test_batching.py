"""A seed's result depends on nothing but the scenario and the seed."""

import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest
from helpers import (
    SMALL,
    build,
    covering,
    flows,
    on_replay,
    refuse_growth,
    simulate,
    small,
)

import gpuvec
from gpuvec.fabric.packet.engine import driver
from gpuvec.fabric.packet.engine import shape as shapes
from gpuvec.runtime import batch, devices, runner
from gpuvec.runtime.batch import GPU_OPTIONS

PAIR = {"leaves": 1, "spines": 1, "hosts_per_leaf": 2}


def shapes_used(scenario, shape):
    [found] = simulate(driver.Driver(scenario), np.array([1], np.uint32), shape=shape)
    assert found.outcome.digest[0].tolist() == on_replay(scenario)[1].digest.tolist()
    return found.shape


def test_a_link_that_delivers_more_than_its_slots_is_run_again_larger():
    scenario = build({"type": "incast", "size": 1}, topology=PAIR | {"hosts_per_leaf": 7})
    shape = covering([scenario])
    assert shape.layout.most_slots < 6 <= shapes_used(scenario, shape).layout.received_slots


@pytest.mark.parametrize("field", ["ring", "notices"])
def test_a_ring_gives_the_replays_result_until_it_asks_for_more_room(field, monkeypatch):
    """The chunks that wait for a paused link, and the notices of those that a link lost."""
    monkeypatch.setattr(shapes, "_likely_ring", lambda *_: 32)
    monkeypatch.setattr(shapes, "_LIKELY_NOTICES", 8)
    refuse_growth(monkeypatch)

    def scenario(field, chunks):
        fault = {"ring": {"host": 1, "paused": True}, "notices": {"host": 0, "loss": 1}}[field]
        return build(
            flows((0, 1, chunks * 4096)),
            topology=PAIR | {"queue": "pfc", "bandwidth": "25Gbps"},
            transport={"window": "1MiB", "retry_delay": "1ms"},
            routing={"detection_delay": "1ms"},
            faults=[fault | {"until": "100us"}],
        )

    shape = covering([scenario("ring", 40), scenario("notices", 40)])
    size = getattr(shape, field)
    with pytest.raises(runner.Outgrown) as raised:
        for chunks in range(size - 3, size + 3):
            shapes_used(scenario(field, chunks), shape)
    assert chunks >= size and getattr(raised.value.shape, field) > size


def test_a_flow_that_waited_for_a_lane_is_run_again_with_more():
    # The window makes these flows last far longer than their sizes suggest.
    slow = flows(*[(0, 1, 20 * 4096, f"{25 * i}us") for i in range(6)])
    scenario = build(slow, topology=PAIR, transport={"window": 4096})
    shape = covering([scenario])
    assert shapes_used(scenario, shape).lanes > shape.lanes


def test_after_a_barrier_only_a_flow_that_started_late_asks_for_more_lanes(monkeypatch):
    def scenario(count, repeat):
        spaced = flows(*[(0, 1, 20 * 4096, f"{25 * i}us") for i in range(count)])
        steps = [flows((1, 0, 4096)), spaced]
        return build({"type": "sequence", "steps": steps, "repeat": repeat}, topology=PAIR)

    # A flow must be in its lane when its barrier falls, since its start counts from then.
    pairs, sixes = scenario(2, repeat=3), scenario(6, repeat=1)
    shape = covering([pairs, sixes])
    assert shape.triggered and shape.lanes < 6
    refuse_growth(monkeypatch)
    shapes_used(pairs, shape)
    with pytest.raises(runner.Outgrown) as raised:
        shapes_used(sixes, shape)
    assert driver.Driver(sixes).fit(raised.value.shape).lanes == 6


def test_a_ticks_work_does_not_grow_with_waiting_flows():
    few, many = (small(flows(*[(0, 2, 4096, f"{50 * i}us") for i in range(n)])) for n in (10, 5000))
    assert covering([few]).cells == covering([many]).cells
    assert covering([small({"type": "ring_all_reduce", "size": "1MiB", "rounds": 99})]).lanes == 1


def test_xla_knows_the_options_for_a_gpu():
    assert jax.jit(abs, compiler_options=GPU_OPTIONS)(-2) == 2


def test_init_asks_for_64_bits():
    with pytest.raises(RuntimeError, match="enable_x64"):
        gpuvec.fabric.init(*gpuvec.fabric.prepare(small(flows((0, 2, 1)))), 1)


@pytest.mark.parametrize("policy", ["ecmp", "adaptive"])
def test_the_memory_estimate_covers_two_states(policy):
    scenario = small(
        {"type": "all_to_all", "size": "1MB", "rounds": 99}, routing={"policy": policy}
    )
    shape, params = gpuvec.fabric.prepare(scenario)
    with jax.enable_x64(True):
        state = jax.eval_shape(partial(gpuvec.fabric.init, shape), params, np.uint32(1))
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
    assert 2 * size <= shape.seed_bytes <= 8 * size


def test_blocks_shrink_to_the_memory_that_is_free(monkeypatch):
    monkeypatch.setattr(devices, "host_memory", lambda: 10_000)
    plans = [batch.plan_blocks(jax.devices(), 1000, 500, size) for size in (10, 1000, 6000)]
    assert [(len(plan.devices), plan.seeds) for plan in plans] == [(2, 64), (2, 4), (1, 1)]


def test_a_run_too_large_for_memory_is_refused_with_an_estimate():
    scenario = build(flows((0, 2, 1)), topology=SMALL | {"leaves": 1000, "delay": "100ms"})
    with pytest.raises(gpuvec.InputError, match=r"would need about [\d.]+[GT]iB of memory"):
        gpuvec.run(scenario)


def test_flows_that_would_not_fit_are_refused_before_their_table_is_made(monkeypatch):
    monkeypatch.setattr("gpuvec.fabric.workloads.catalogue.host_memory", lambda: 2**20)
    with pytest.raises(gpuvec.InputError, match=r"4,800,000 flows would need about 1\.788GiB"):
        gpuvec.load("congested", {"workloads.0.rounds": 10_000})


def test_the_library_changes_no_setting_and_starts_no_back_end():
    program = """
import sys, gpuvec
gpuvec.load("congested")
assert not {"jax", "pandas"} & set(sys.modules)
import jax
before = dict(jax.config.values)
import gpuvec.fabric.packet.trace
assert before == jax.config.values
jax.config.update("jax_num_cpu_devices", 3)  # fails once an array has been made
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert not jax.config.jax_enable_x64

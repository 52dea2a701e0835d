"""A seed's result depends on nothing but the scenario and the seed."""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import (
    SMALL,
    build,
    checked,
    covering,
    flows,
    on_replay,
    resized,
    simulate,
    small,
)

import gpuvec
from gpuvec.fabric.packet.engine import driver
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.support import forms, ranking
from gpuvec.fabric.packet.engine.support.packing import ChunkWord
from gpuvec.runtime import batch, devices
from gpuvec.runtime.batch import GPU_OPTIONS

PAIR = {"leaves": 1, "spines": 1, "hosts_per_leaf": 2}


def test_a_row_is_the_same_alone_in_a_batch_and_on_one_device_or_two(monkeypatch):
    # More seeds than one block, which end at different times, so some take the place of others.
    monkeypatch.setattr(batch, "_CPU_CELLS", 1000)
    scenario = gpuvec.load("incast", {"workloads.0.size": "64KiB", "workloads.0.jitter": "200us"})
    assert len(jax.local_devices()) == 2
    seeds = list(range(30, 10, -1))
    on_two = gpuvec.run(scenario, seeds)
    assert on_two.seed.tolist() == seeds and on_two.digest.nunique() == len(seeds)
    alone = pd.concat([gpuvec.run(scenario, [seed]) for seed in seeds], ignore_index=True)
    pd.testing.assert_frame_equal(alone, on_two, check_exact=True)
    monkeypatch.setattr(jax, "local_devices", lambda: jax.devices()[:1])
    pd.testing.assert_frame_equal(gpuvec.run(scenario, seeds), on_two, check_exact=True)


def shapes_used(scenario, shape):
    [found] = simulate(driver.Driver(scenario), np.array([1], np.uint32), shape=shape)
    assert found.outcome.digest[0].tolist() == on_replay(scenario)[1].digest.tolist()
    return found.shape


def test_a_host_with_more_to_send_than_slots_is_run_again_larger():
    scenario = build(flows(*[(0, 1, 1)] * 3), topology=PAIR, transport={"chunk": 1})
    shape = resized(covering([scenario]), slots=2)
    assert shapes_used(scenario, shape).layout.sent_slots > 2


def test_a_link_that_delivers_more_than_its_slots_is_run_again_larger():
    scenario = build({"type": "incast", "size": 1}, topology=PAIR | {"hosts_per_leaf": 12})
    shape = covering([scenario])
    assert shape.layout.most_slots < 11 <= shapes_used(scenario, shape).layout.received_slots


def test_a_flow_that_waited_for_a_lane_is_run_again_with_more():
    # The window makes these flows last far longer than their sizes suggest.
    slow = flows(*[(0, 1, 20 * 4096, f"{25 * i}us") for i in range(6)])
    scenario = build(slow, topology=PAIR, transport={"window": 4096})
    shape = covering([scenario])
    assert shapes_used(scenario, shape).lanes > shape.lanes


def test_after_a_barrier_only_a_flow_that_started_late_asks_for_more_lanes():
    def scenario(count, repeat):
        spaced = flows(*[(0, 1, 20 * 4096, f"{25 * i}us") for i in range(count)])
        steps = [flows((1, 0, 4096)), spaced]
        return build({"type": "sequence", "steps": steps, "repeat": repeat}, topology=PAIR)

    # A flow must be in its lane when its barrier falls, since its start counts from then.
    pairs, sixes = scenario(2, repeat=3), scenario(6, repeat=1)
    shape = covering([pairs, sixes])
    assert shape.triggered and shape.lanes < 6
    assert shapes_used(pairs, shape) == shape
    assert shapes_used(sixes, shape).lanes == 6


def test_a_ticks_work_does_not_grow_with_waiting_flows():
    few, many = (small(flows(*[(0, 2, 4096, f"{50 * i}us") for i in range(n)])) for n in (10, 5000))
    assert covering([few]).cells == covering([many]).cells
    assert covering([small({"type": "ring_all_reduce", "size": "1MiB", "rounds": 99})]).lanes == 1


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_the_forms_for_large_fabrics_give_the_same(backend, monkeypatch):
    """XLA's sort and 64-bit words, as for a CPU and as for a GPU."""
    monkeypatch.setattr(driver.Driver, "on_device", lambda self, shape, device: shape)
    monkeypatch.setattr(forms, "MOST_PAIRWISE", 16)
    roomy = property(lambda own: ChunkWord(own.graph, own.tick_ns, 2**24, own.marks))
    monkeypatch.setattr(Shape, "chunk_word", roomy)
    scenario = small({"type": "all_to_all", "size": "30KB"}, topology={"buffer": 4160})
    shape = replace(covering([scenario]), lanes=9, backend=backend)  # which no other test compiles
    assert shape.chunk_word.dtype == np.int64
    assert checked(scenario, [1], shape).dropped.any()


@pytest.mark.parametrize("queue", ["pfc", "drop"])
def test_wide_switches_sort_under_every_transport(queue, monkeypatch):
    for module in (forms, ranking):
        monkeypatch.setattr(module, "MOST_PAIRWISE", 4)
    scenario = small(
        {"type": "all_to_all", "size": "300KB"},
        topology={
            "queue": queue,
            "buffer": 4160,
            "shared_buffer": "400KB",
            "uplink_bandwidth": "40Gbps",
        },
        transport={"recovery": "go_back_n"},
        routing={"policy": "least_queue"},
    )
    outcome = checked(scenario, [1])
    assert outcome.retried_bytes.any() and outcome.pauses.any() == (queue == "pfc")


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

"""The fluid model's gradients: against finite differences, through barriers, and in memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fluids import CHUNK_US, MIB, SEEDS, SPRAY, TWO_LEAVES, as_given, quickly
from helpers import build, flows

from gpuvec.fabric.fluid import run
from gpuvec.fabric.fluid.loop import STEPS_PER_PASS, checkpointed_while


def busy(routing):
    """Barriers, loss, jitter and shared hosts, with no two rates or delays equal."""
    return build(
        {"type": "ring_all_reduce", "size": "1MiB", "hosts": [0, 4, 1, 5]},
        flows((0, 5, 700_000), (2, 5, 900_000), (6, 5, 500_000), type="background", jitter="20us"),
        topology=TWO_LEAVES
        | {"uplink_bandwidth": ["90Gbps", "55Gbps"], "buffer": "60KB"}
        | {"delay": "800ns", "uplink_delay": "1300ns", "switch_delay": "200ns"},
        transport={"window": "100KB", "retry_delay": "12us"},
        routing=routing,
    )


EVERY_KIND = [
    *("topology.bandwidth", "topology.uplink_bandwidth", "topology.buffer", "topology.delay"),
    *("topology.uplink_delay", "topology.switch_delay", "routing.weights"),
    *("transport.window", "transport.chunk", "transport.header", "transport.retry_delay"),
    *("workloads.0.size", "workloads.1.flows.1.size"),
]


@pytest.mark.parametrize(
    ("routing", "paths", "metric"),
    [
        (SPRAY | {"weights": [3, 2]}, EVERY_KIND, "completion_us"),
        ({}, ["topology.uplink_bandwidth.1", "transport.window"], "retried_bytes"),
    ],
)
def test_gradients_equal_finite_differences(routing, paths, metric):
    scenario = busy(routing)
    function = run.model(scenario, paths, metric)
    with jax.enable_x64(True):
        values = {path: np.asarray(scenario.setting(path).value) for path in paths}
        both = quickly(jax.value_and_grad(lambda values: function(values, SEEDS[:2]).mean()))
        value, slopes = both(values)
        assert value.dtype == np.float64
        for path in paths:
            for entry in np.ndindex(values[path].shape):
                nudge = np.zeros_like(values[path])
                nudge[entry] = 1e-7 * values[path][entry]
                above, below = (both(values | {path: values[path] + x})[0] for x in (nudge, -nudge))
                difference = float(above - below) / (2 * nudge[entry])
                assert abs(difference * values[path][entry]) > 1e-4 * value, path
                assert float(slopes[path][entry]) == pytest.approx(difference, rel=1e-4), path
        if "routing.weights" in paths:  # an unused spine still shows what it would add
            unused, nearly = (
                float(both(values | {"routing.weights": np.array([3, w])})[1]["routing.weights"][1])
                for w in (0.0, 1e-3)
            )
            assert unused == pytest.approx(nearly, rel=0.1) and unused != 0


@pytest.fixture(scope="module")
def ring():
    """The value and gradient by the delay and the size, for a batch of them, of 20 barriers."""
    ring = {"type": "ring_all_reduce", "size": MIB // 4, "hosts": [0, 1], "rounds": 10}
    scenario = build(ring, topology=TWO_LEAVES, time_limit="2400us")
    function = run.model(scenario, ["topology.delay", "workloads.0.size"], "completion_us")

    def completion(delay_us, growth):
        values = {"topology.delay": delay_us * 1e-6, "workloads.0.size": growth * MIB / 4}
        return function(values, SEEDS).mean()

    batched = quickly(jax.vmap(jax.value_and_grad(completion, argnums=(0, 1))))
    return batched(jnp.array([1.1, 1.23, 1.7, 1.4, 1.4]), jnp.array([1, 1.07, 0.93, 10, 20]))


def test_slopes_pass_through_barriers_unchanged(ring):
    """The fourth run has ten times the scenario's own size."""
    value, (by_delay, by_size) = ring
    assert value.dtype == np.float32
    np.testing.assert_allclose(by_delay[:4], 20 * 4, rtol=0.01)
    np.testing.assert_allclose(by_size[:4], 20 * 32 * CHUNK_US, rtol=0.01)


def test_past_the_time_limit_the_value_and_its_gradient_are_nan(ring):
    assert np.isnan([part[4] for part in jax.tree.leaves(ring)]).all()


def test_the_loop_is_differentiated_however_often_its_checkpoints_are_thinned():
    def step(fixed, state, total):
        count, x = state
        return (count + 1, x + fixed[0] * jnp.cos(count.astype(x.dtype)) * jnp.sin(x)), total + x

    def looped(rate, steps):
        start = (jnp.int32(0), jnp.float32(1)), jnp.float32(0)
        (_, x), total = checkpointed_while(
            lambda fixed, state: state[0] < fixed[1], step, (rate, steps), start, checkpoints=3
        )
        return x + total

    def by_hand(rate, steps):
        x, total = 1.0, 0.0
        for count in range(steps):
            x, total = x + rate * np.cos(count) * np.sin(x), total + x
        return x + total

    slope = quickly(jax.grad(looped))
    for steps in STEPS_PER_PASS * np.array([1, 3, 4, 6, 7, 13, 25], np.int32):
        expected = (by_hand(0.05 + 1e-6, steps) - by_hand(0.05 - 1e-6, steps)) / 2e-6
        assert slope(jnp.float32(0.05), steps) == pytest.approx(expected, rel=1e-3)


def test_a_gradient_of_ten_thousand_ticks_fits_in_two_gigabytes():
    """62 steps of 2 MiB take over 10 ms. The program's memory does not depend on how long."""
    scenario, paths = build({"type": "ring_all_reduce", "size": "64MiB"}), ["topology.bandwidth"]
    function = run.model(scenario, paths, "completion_us")
    slope = quickly(jax.grad(lambda values, seeds: function(values, seeds).mean()))
    program = slope.lower(as_given(scenario, paths), np.arange(16, dtype=np.uint32)).compile()
    assert 0 < program.memory_analysis().temp_size_in_bytes < 2e9

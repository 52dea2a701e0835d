"""`gpuvec.objective` as a JAX function, and its paired gradients against theory."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import flows, small
from pools import pool
from replaying import stand_in
from sharing import share_programs
from sweeping import compilations

import gpuvec
from gpuvec.results.intervals import estimate
from gpuvec.studies.tuning import gradients
from gpuvec.studies.tuning.problem import pose

DURATION, GAP = "clients.0.duration", "clients.0.interarrival"
KEY = jax.random.key(0)


@pytest.fixture(scope="module", autouse=True)
def engines_process():
    """It shares programs as this one does, and is left its optimiser for the queue's long runs."""
    for function in share_programs, stand_in:
        gradients._ENGINE.call(function, pytest.MonkeyPatch())
    yield
    gradients._ENGINE.close()


@pytest.fixture(scope="module")
def mm1():
    clients = [{"interarrival": "2s", "duration": "1s"}]
    scenario = pool(time_limit="4000s", warmup="100s", hosts=[{"gpus": 1}], clients=clients)
    return gpuvec.objective(scenario, [DURATION, GAP], "jct_mean_s", seeds=32)


def test_the_gradient_of_an_mm1_queue_is_that_of_its_formula(mm1):
    # JCT = d / (1 - d / a), whose derivatives at a load of 1/2 are 4 by d and -1 by a.
    many = jax.jit(jax.vmap(jax.value_and_grad(mm1), (None, 0)))
    values, slopes = many(mm1.initial, jax.random.split(KEY, 12))
    for found, expected in (values, 2), (slopes[DURATION], 4), (slopes[GAP], -1):
        mean, margin = estimate(found)
        assert abs(mean - expected) < margin < 0.04 * abs(expected)


def test_the_value_is_the_same_however_it_is_called_and_is_the_engines(mm1):
    params = {DURATION: 0.7, GAP: 2.0}
    value, gradient = jax.value_and_grad(mm1)(params, KEY)
    assert value == mm1(params, KEY) == jax.jit(mm1)(params, KEY) != mm1(params, jax.random.key(1))
    assert gradient == jax.jit(jax.grad(mm1))(params, KEY)
    seeds = mm1._problem.seeds_from(np.asarray(jax.random.bits(KEY)))
    assert seeds.min() >= 2**30 and len(set(seeds.tolist())) == 32
    assert value == pytest.approx(gpuvec.run(mm1.scenario(params), seeds).jct_mean_s.mean())


def test_optax_finds_where_a_price_balances_the_queue(mm1):
    # JCT + price / d is least where 1 / (1 - d / 2)^2 = price / d^2.
    price, optimiser = 0.25, optax.adam(optax.cosine_decay_schedule(0.2, 20), b1=0.5)

    def cost(log_duration, key):
        duration = jnp.exp(log_duration)
        return mm1({DURATION: duration, GAP: 2.0}, key) + price / duration

    @jax.jit
    def step(x, state, key):
        update, state = optimiser.update(jax.grad(cost)(x, key), state)
        return x + update, state

    x = jnp.float32(0)
    state = optimiser.init(x)
    with jax.numpy_dtype_promotion("standard"):
        for key in jax.random.split(KEY, 20):
            x, state = step(x, state, key)
    assert np.exp(x) == pytest.approx(1 / (price**-0.5 + 0.5), rel=0.05)


def test_beyond_a_bound_the_value_is_the_bounds_and_the_gradient_leads_back(mm1):
    value, gradient = jax.value_and_grad(mm1)({DURATION: -1.0, GAP: 2.0}, KEY)
    assert value < 1e-5 and gradient[DURATION] == pytest.approx(1, rel=0.05)
    assert np.isnan(mm1({DURATION: np.nan, GAP: 2.0}, KEY))


def test_params_of_the_wrong_form_are_refused(mm1):
    with pytest.raises(gpuvec.InputError, match="a dict like `initial`"):
        mm1({DURATION: 1.0}, KEY)
    with pytest.raises(gpuvec.InputError, match=r"has the shape \(2,\)"):
        mm1({DURATION: [1.0, 2.0], GAP: 1.0}, KEY)


def test_both_gradients_of_a_lone_flow_are_its_time_by_its_rate():
    scenario = small(flows((0, 2, "1MiB")), transport={"window": "1MiB"}, time_limit="200us")
    wire_us = (256 + 3) * 4160 * 8 / 100e3
    for method in "paired", "smooth":
        f = gpuvec.objective(
            scenario, "topology.bandwidth", "completion_us", gradient=method, seeds=1
        )
        [slope] = jax.jit(jax.grad(f))(f.initial, KEY).values()
        assert slope * 100e9 == pytest.approx(-wire_us, rel=0.03)
    f = gpuvec.objective(scenario, "topology.bandwidth", "completion_us", seeds=1)
    with pytest.warns(UserWarning, match="NaN.*raise time_limit"):
        assert np.isnan(f({"topology.bandwidth": 1e9}, KEY))


def adaptive_problem(paths, seeds=4, **keys):
    scenario = small({"type": "all_to_all", "size": "60KB"}, routing={"policy": "adaptive"})
    return pose(scenario, paths, "completion_us", "paired", seeds, keys.get("tail"))


@pytest.mark.own_programs
def test_steps_anywhere_in_the_ranges_are_one_batch_each_on_one_compilation():
    ranges = {
        "routing.hysteresis": "0..0.9",
        "routing.cooldown": "1us..100us",
        "routing.flowlet": "4KiB..256KiB",
        "routing.score.queue": "0..4",
        "routing.weights": "0.1..10",
        "transport.window": "8KiB..256KiB",
        "topology.buffer": "16KiB..1MiB",
    }
    problem, random = adaptive_problem(ranges), np.random.default_rng(0)
    with compilations() as compiled:
        evaluator = gradients.Evaluator(problem, 8, 0.1)
        for step in range(5):
            vector = problem.space.from_share(random.random(8))
            pairs = gradients.Pairs(problem, vector, problem.seeds_from(np.uint32(step)), 0.1)
            rows = evaluator.rows(pairs.scenarios, pairs.seeds)
            assert pairs.gradient(np.concatenate(list(map(problem.values, rows)))).any()
    assert sum("advance" in name for name in compiled) == 1 and evaluator.runs == 5 * 8


@pytest.mark.parametrize("seeds", [8, 11])
def test_a_linear_function_gets_its_exact_gradient_whatever_noise_a_seed_adds(seeds):
    paths = ["routing.weights", "routing.hysteresis", "routing.cooldown", "routing.candidates"]
    problem = adaptive_problem(paths, seeds)
    slopes = np.array([1, -2, 30, 4e5, 5])
    pairs = gradients.Pairs(problem, problem.space.start, np.arange(seeds, dtype=np.uint32), 0.1)
    values = []
    for scenario, own in zip(pairs.scenarios, pairs.seeds, strict=True):
        vector = np.hstack([scenario.setting(path).value for path in paths])
        values += list(vector @ slopes + 1000 * np.sin(own.astype(float)))
    np.testing.assert_allclose(pairs.gradient(np.array(values)), slopes)


FAULT_TIMES = {"faults.0.at": "0..1ms", "faults.0.until": "10us..2ms"}


def test_values_that_clash_stop_at_the_clash_and_the_gradient_there_is_still_right():
    problem = pose(gpuvec.load("spine-failure"), FAULT_TIMES, "drops", "paired", 4, None)
    edge, _, clash = problem.reach(problem.space.start, np.array([1e-3, 0.5e-3]))
    assert "'until' is not after 'at'" in clash and 0 < edge[1] - edge[0] < 10e-6
    # The second path makes room for the first.
    late = np.array([0.95e-3, 1.5e-3])
    assert problem.reach(problem.space.start, late).vector.tolist() == late.tolist()

    pairs = gradients.Pairs(problem, edge, np.arange(4, dtype=np.uint32), 0.1)
    values = [3 * own.faults[0].until_ns - 2 * own.faults[0].at_ns for own in pairs.scenarios]
    assert pairs.clash
    np.testing.assert_allclose(pairs.gradient(np.repeat(values, 2) / 1e9), [-2, 3])

    f = gpuvec.objective("spine-failure", FAULT_TIMES, "drops")
    [fault] = f.scenario(dict(zip(FAULT_TIMES, (1e-3, 0.5e-3), strict=True))).faults
    assert fault.at_ns < fault.until_ns


def test_ranges_may_overlap_unless_an_end_is_never_valid():
    both = dict.fromkeys(["transport.ecn.low", "transport.ecn.high"], "4KiB..128KiB")
    scenario = gpuvec.load("incast", {"transport.control": "ecn"})
    pose(scenario, both, "drops", "paired", 4, None)
    with pytest.raises(gpuvec.InputError, match="'until' is not after 'at'"):
        gpuvec.objective("spine-failure", FAULT_TIMES | {"faults.0.at": "0..3ms"}, "drops")


def test_a_change_is_never_too_small_for_the_engine_to_see():
    space = adaptive_problem(["transport.window", "routing.processing_delay"]).space
    below, above = space.sides(np.array([18 * 1024, 2.5e-6]), 0.01)
    assert below[0] // 4096 < above[0] // 4096 and np.ceil(below[1] * 1e6) < np.ceil(above[1] * 1e6)


@pytest.mark.parametrize("arrays", [np, jnp])
def test_a_tail_is_the_mean_of_the_worst_seeds(arrays):
    values = arrays.asarray([3.0, 9, 1, 7, 7, 2, 8, 4, 5, 6])
    problem = adaptive_problem("routing.hysteresis", 10, tail=0.3)
    assert problem.shares(values).mean() == pytest.approx(8)
    bandwidth = pose(problem.scenario, "routing.hysteresis", "delivered_bytes", "paired", 10, 0.2)
    assert bandwidth.shares(values).mean() == pytest.approx(1.5)
    assert np.isnan(problem.shares(arrays.asarray([1, 2, 3, np.nan])).mean())


def test_a_path_that_changes_nothing_is_named():
    with pytest.warns(gpuvec.InputWarning, match="routing.hysteresis has no effect .* under ecmp"):
        gpuvec.objective("congested", "routing.hysteresis", "completion_us")
    with warnings.catch_warnings(action="error"):
        gpuvec.objective("congested", "routing.hysteresis", "completion_us", router="adaptive")

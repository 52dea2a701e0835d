"""An engine in the caller's own loop, through public names alone."""

import jax
import jax.numpy as jnp
import pandas as pd
import pytest
from sweeping import QUEUE

import gpuvec

CASES = {
    "fabric": ("allreduce-small", "topology.delay", ["1us", "3us"]),
    "pool": (QUEUE, "clients.0.duration", ["1s", "500ms"]),
}


@pytest.mark.parametrize("kind", CASES)
def test_a_loop_over_changed_params_gives_the_rows_of_run(kind):
    source, path, values = CASES[kind]
    engine, base = getattr(gpuvec, kind), gpuvec.load(source)
    scenarios = [gpuvec.load(base, {path: value}) for value in values]
    shape, all_params = engine.prepare_all(scenarios)

    def ends(params):
        first = engine.init(shape, params, 7)
        return first, jax.lax.while_loop(
            lambda state: ~engine.done(shape, params, state),
            lambda state: engine.step(shape, params, state)[0],
            first,
        )

    def pick(tree, place):
        return jax.tree.map(lambda leaf: leaf[place], tree)

    with jax.enable_x64(True):
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *all_params)
        first, last = jax.device_get(jax.jit(jax.vmap(ends))(stacked))
    assert isinstance(shape, engine.Shape) and isinstance(stacked, engine.Params)
    assert isinstance(last, engine.State)
    rows = [engine.row(scenarios[at], shape, all_params[at], pick(last, at)) for at in (0, 1)]
    pd.testing.assert_frame_equal(pd.DataFrame(rows[:1]), gpuvec.run(base, [7]), check_exact=True)
    assert rows[1]["digest"] == gpuvec.run(scenarios[1], [7]).digest[0] != rows[0]["digest"]

    with pytest.raises(gpuvec.InputError, match="seed 7 has no row yet"):
        engine.row(base, shape, all_params[0], pick(first, 0))
    with pytest.raises(gpuvec.InputError, match="several seeds; pick one"):
        engine.row(base, shape, all_params[0], last)
    if kind == "pool":
        with pytest.raises(gpuvec.InputError, match="ran out of room"):
            engine.row(base, shape, all_params[0], pick(last._replace(short=last.short + 1), 0))


def test_the_policy_that_a_scenario_was_loaded_with_is_prepared():
    by_key = gpuvec.load("incast", {"routing.policy": "spray"})
    spray, by_role, ecmp = (
        gpuvec.fabric.prepare(scenario)[0]
        for scenario in (by_key, gpuvec.load("incast", router="spray"), gpuvec.load("incast"))
    )
    assert by_role == spray != ecmp


def test_scenarios_that_cannot_share_a_shape_are_refused():
    with pytest.raises(gpuvec.InputError, match="0 and 1 differ in more than numbers"):
        gpuvec.fabric.prepare_all([gpuvec.load("incast", router="both")])
    for wrong in [], gpuvec.load("incast"), ["incast"], [gpuvec.load(QUEUE)]:
        with pytest.raises(gpuvec.InputError, match="has the wrong type"):
            gpuvec.fabric.prepare_all(wrong)

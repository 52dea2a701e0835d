"""Seeds side by side, from their start until the metric is known."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.core.devices import device_memory, require_memory
from gpuvec.core.errors import InputError
from gpuvec.fabric.fluid.inputs import read_inputs
from gpuvec.fabric.fluid.lanes import Lanes, plan_lanes
from gpuvec.fabric.fluid.loop import checkpointed_while
from gpuvec.fabric.fluid.metrics import Run, last_end, measure
from gpuvec.fabric.fluid.params import STAGES, Params, make_params
from gpuvec.fabric.fluid.state import init
from gpuvec.fabric.fluid.step import step
from gpuvec.fabric.scenario import Scenario
from gpuvec.fabric.settings import setting

STEPS_PER_PASS = 32
_CHECKPOINT_BYTES = 64 * 2**20  # their number follows from this, within these bounds:
_FEWEST_CHECKPOINTS, _MOST_CHECKPOINTS = 31, 511
_WORKING_STATES = 40  # what one step and its transpose hold at once


def build(
    scenario: Scenario, paths: Sequence[str], metric: str
) -> Callable[[Mapping[str, Array], Array], Array]:
    lanes = plan_lanes(scenario, with_background=metric != "completion_us")
    shapes = {path: np.shape(np.asarray(setting(scenario, path).value)) for path in paths}
    hashed = not lanes.spray and lanes.crosses.any()
    seeds_differ = hashed or scenario.flows.jitter_ns.any()
    _plan_checkpoints(scenario, lanes, seeds=1, float_bytes=4)

    @jax.jit
    def evaluate(values: Mapping[str, Array], seeds: Array) -> Array:
        if (given := {path: jnp.shape(value) for path, value in values.items()}) != shapes:
            raise InputError(
                f"{scenario.document.source}: the values have the paths and shapes {given}; "
                f"give {shapes}"
            )
        wide = any(value.dtype == np.float64 for value in values.values())
        dtype = np.dtype(np.float64 if wide else np.float32)
        inputs = read_inputs(
            scenario, lanes, {p: v.astype(dtype) for p, v in values.items()}, dtype
        )
        distinct = (seeds if seeds_differ else seeds[:1]).astype(jnp.uint32)
        params = jax.vmap(partial(make_params, scenario, lanes, inputs))(distinct)
        runs = checkpointed_while(
            lambda *both: jax.vmap(partial(_running, lanes))(*both).any(),
            jax.vmap(partial(_advance, lanes)),
            params,
            jax.vmap(partial(_begin, lanes))(params),
            _plan_checkpoints(scenario, lanes, len(distinct), dtype.itemsize),
        )

        def result(params: Params, run: Run) -> Array:
            in_time = _done(lanes, run) & (last_end(lanes, run) <= params.limit)
            # A product, since choosing NaN with `where` would leave a gradient of 0.
            spoilt = jnp.where(in_time, 0, jnp.nan) * sum(
                v.sum().astype(dtype) for v in values.values()
            )
            return measure(scenario, lanes, inputs, run, metric) + spoilt

        return jnp.broadcast_to(jax.vmap(result)(params, runs), seeds.shape)

    return evaluate


def _begin(lanes: Lanes, params: Params) -> Run:
    never = jnp.zeros(lanes.flows, params.step.dtype)
    return Run(init(lanes, params), never, never)


def _done(lanes: Lanes, run: Run) -> Array:
    return ((run.state.flow == lanes.flows) | ~lanes.awaited).all()


def _running(lanes: Lanes, params: Params, run: Run) -> Array:
    return ~_done(lanes, run) & (run.state.now < params.limit)


def _advance(lanes: Lanes, params: Params, run: Run) -> Run:
    """The tables of flows are written once a pass, to keep them out of a step's cost."""
    one = jax.checkpoint(lambda state, _: step(lanes, params, state), prevent_cse=False)
    state, finished = lax.scan(one, run.state, length=STEPS_PER_PASS)
    return Run(
        state,
        run.began.at[finished.flow].add(finished.began, mode="drop"),
        run.ended.at[finished.flow].add(finished.ended, mode="drop"),
    )


def _plan_checkpoints(scenario: Scenario, lanes: Lanes, seeds: int, float_bytes: int) -> int:
    """How many to keep. Refuses a run whose gradient would not fit in memory."""
    count, links = len(lanes.first), lanes.clos.links
    state = (
        seeds * float_bytes * (count * (2 * lanes.paths + 2 * STAGES + 7) + lanes.counters + links)
    )
    saved = state + seeds * float_bytes * 2 * lanes.flows
    checkpoints = min(max(_CHECKPOINT_BYTES // saved, _FEWEST_CHECKPOINTS), _MOST_CHECKPOINTS) | 1
    working = STEPS_PER_PASS * 2 * state + _WORKING_STATES * saved
    require_memory(
        checkpoints * saved + working,
        device_memory(jax.devices()[0]),
        f"{scenario.document.source}: the fluid model of {count:,} connections and {seeds:,} "
        f"seed{'s' * (seeds > 1)}",
        "use fewer seeds or hosts, or the paired gradient",
    )
    return checkpoints

"""Runs seeds side by side, and measures the column of docs/results.md that is asked for."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.fabric.fluid.loop import STEPS_PER_PASS, checkpointed_while
from gpuvec.fabric.fluid.params import STAGES, Inputs, LanePlan, Params, make_params, read_inputs
from gpuvec.fabric.fluid.step import FlowTimes, Fluid, State, init, step
from gpuvec.fabric.fluid.support import check
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.units import counted
from gpuvec.runtime.devices import device_memory, require_memory

_CHECKPOINT_BYTES = 64 * 2**20  # their number follows from this, within these bounds:
_FEWEST_CHECKPOINTS, _MOST_CHECKPOINTS = 31, 511
_WORKING_STATES = 40  # what one step and its transpose hold at once
_COPIES_OF_A_FLOW = 12  # its times, what a metric makes of them, and their slopes


def model(
    scenario: Scenario, paths: Sequence[str], metric: str
) -> Callable[[Mapping[str, Array], Array], Array]:
    """Returns a function of {path: value} and uint32 seeds [n], which gives the metric [n].

    Values are in bytes, seconds and bit/s. A seed that passes `time_limit` gives NaN, and so does
    its gradient. The step and the horizon follow the values.
    """
    check(scenario, paths, metric)
    lanes = LanePlan(scenario, with_background=metric != "completion_us")
    shapes = {path: np.shape(np.asarray(scenario.setting(path).value)) for path in paths}
    hashed = not lanes.spray and lanes.crosses.any()
    seeds_differ = hashed or scenario.tasks.jitter_ns.any()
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
        values = {path: value.astype(dtype) for path, value in values.items()}
        inputs = read_inputs(scenario, lanes, values, dtype)
        distinct = (seeds if seeds_differ else seeds[:1]).astype(jnp.uint32)
        params = jax.vmap(partial(make_params, scenario, lanes, inputs))(distinct)
        ends = checkpointed_while(
            lambda *both: jax.vmap(partial(_running, lanes))(*both).any(),
            jax.jit(jax.vmap(partial(step, lanes))),
            params,
            jax.vmap(partial(init, lanes))(params),
            _plan_checkpoints(scenario, lanes, len(distinct), dtype.itemsize),
        )

        def result(params: Params, state: State, times: FlowTimes) -> Array:
            in_time = _done(lanes, state) & (_last_end(lanes, times) <= params.limit)
            # A product, since choosing NaN with `where` would leave a gradient of 0.
            spoilt = jnp.where(in_time, 0, jnp.nan) * sum(value.sum() for value in values.values())
            return _measure(scenario, lanes, inputs, state.fluid, times, metric) + spoilt

        return jnp.broadcast_to(jax.vmap(result)(params, *ends), seeds.shape)

    return evaluate


def _done(lanes: LanePlan, state: State) -> Array:
    return ((state.flow == lanes.flows) | ~lanes.awaited).all()


def _running(lanes: LanePlan, params: Params, state: State) -> Array:
    return ~_done(lanes, state) & (state.now < params.limit)


def _plan_checkpoints(scenario: Scenario, lanes: LanePlan, seeds: int, float_bytes: int) -> int:
    """Returns how many to keep, and refuses a run whose gradient would not fit in memory."""
    count = len(lanes.first)
    floats = count * (2 * lanes.paths + 2 * STAGES + 7) + lanes.counters + lanes.graph.link_count
    state = seeds * float_bytes * floats
    checkpoints = min(max(_CHECKPOINT_BYTES // state, _FEWEST_CHECKPOINTS), _MOST_CHECKPOINTS) | 1
    tables = seeds * float_bytes * _COPIES_OF_A_FLOW * lanes.flows
    require_memory(
        (checkpoints + STEPS_PER_PASS + _WORKING_STATES) * state + tables,
        device_memory(jax.devices()[0]),
        f"{scenario.document.source}: the fluid model of {count:,} connections and "
        + counted(seeds, "seed"),
        "use fewer seeds or hosts, or the paired gradient",
    )
    return checkpoints


def _measure(
    scenario: Scenario, lanes: LanePlan, inputs: Inputs, fluid: Fluid, times: FlowTimes, metric: str
) -> Array:
    took, graph = times.ended - times.began, lanes.graph
    size = jnp.asarray(scenario.tasks.size.astype(float), took.dtype) * inputs.growth[lanes.of_flow]
    match metric.split("_"):
        case ["completion", "us"]:
            return _last_end(lanes, times)
        case ["fct", percentile, "us"]:
            return _percentile(took, percentile)
        case ["slowdown", which]:
            slowdown = took / _alone(lanes, inputs, size)
            return slowdown.mean() if which == "mean" else _percentile(slowdown, which)
        case ["retried", "bytes"]:
            return fluid.retried
        case ["queue", "mean", "bytes"]:
            ports = graph.link_count - graph.hosts
            return fluid.backlog_integral / (_last_end(lanes, times) * ports)
        case _:
            return _bus_bandwidth(scenario, times, size)


def _last_end(lanes: LanePlan, times: FlowTimes) -> Array:
    return times.ended[np.flatnonzero(lanes.awaited[lanes.of_flow])].max()


def _percentile(values: Array, name: str) -> Array:
    return jnp.percentile(values, jnp.asarray(int(name.removeprefix("p")), values.dtype))


def _alone(lanes: LanePlan, inputs: Inputs, size: Array) -> Array:
    """[flow] µs on an empty network, by the fastest route and with no window."""
    payload = jnp.minimum(inputs.chunk, size)
    edge = (payload + inputs.header) / inputs.host_rate
    inner = (payload + inputs.header) / inputs.uplink_rates.max()
    inner = jnp.where(lanes.crosses[lanes.of_flow], inner, 0)
    sending = 2 * (edge + inner) + (size / payload - 1) * jnp.maximum(edge, inner)
    return sending + 2 * inputs.path_delay(lanes)[lanes.of_flow]


def _bus_bandwidth(scenario: Scenario, times: FlowTimes, size: Array) -> Array:
    rates = []
    for index, workload in enumerate(scenario.workloads):
        if workload.ranks:
            own = slice(*np.searchsorted(scenario.tasks.workload, [index, index + 1]))
            took = times.ended[own].max() - times.began[own].min()
            rates.append(size[own].sum() / workload.ranks / took / 1000)
    return jnp.stack(rates).min()

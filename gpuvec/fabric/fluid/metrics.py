"""The result columns of docs/results.md that the fluid model gives, for one seed."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.fabric.fluid.inputs import Inputs
from gpuvec.fabric.fluid.lanes import Lanes
from gpuvec.fabric.fluid.state import Fluid
from gpuvec.fabric.model.scenario import Scenario


class Times(NamedTuple):
    began: Array  # [flow] µs
    ended: Array  # [flow] µs; 0 until it has


def measure(
    scenario: Scenario, lanes: Lanes, inputs: Inputs, fluid: Fluid, times: Times, metric: str
) -> Array:
    took, clos = times.ended - times.began, lanes.clos
    size = jnp.asarray(scenario.flows.size.astype(float), took.dtype) * inputs.growth[lanes.of_flow]
    match metric.split("_"):
        case ["completion", "us"]:
            return last_end(lanes, times)
        case ["fct", percentile, "us"]:
            return _percentile(took, percentile)
        case ["slowdown", which]:
            slowdown = took / _alone(lanes, inputs, size)
            return slowdown.mean() if which == "mean" else _percentile(slowdown, which)
        case ["retried", "bytes"]:
            return fluid.retried
        case ["queue", "mean", "bytes"]:
            return fluid.backlog_integral / (last_end(lanes, times) * (clos.links - clos.hosts))
        case _:
            return _bus_bandwidth(scenario, times, size)


def last_end(lanes: Lanes, times: Times) -> Array:
    return times.ended[np.flatnonzero(lanes.awaited[lanes.of_flow])].max()


def _percentile(values: Array, name: str) -> Array:
    return jnp.percentile(values, jnp.asarray(int(name.removeprefix("p")), values.dtype))


def _alone(lanes: Lanes, inputs: Inputs, size: Array) -> Array:
    """[flow] µs on an empty network, by the fastest spine and with no window."""
    payload = jnp.minimum(inputs.chunk, size)
    edge = (payload + inputs.header) / inputs.host_rate
    core = (payload + inputs.header) / inputs.spine_rates.max()
    core = jnp.where(lanes.crosses[lanes.of_flow], core, 0)
    sending = 2 * (edge + core) + (size / payload - 1) * jnp.maximum(edge, core)
    return sending + 2 * inputs.path_delay(lanes)[lanes.of_flow]


def _bus_bandwidth(scenario: Scenario, times: Times, size: Array) -> Array:
    rates = []
    for index, workload in enumerate(scenario.workloads):
        if workload.ranks:
            own = slice(*np.searchsorted(scenario.flows.workload, [index, index + 1]))
            took = times.ended[own].max() - times.began[own].min()
            rates.append(size[own].sum() / workload.ranks / took / 1000)
    return jnp.stack(rates).min()

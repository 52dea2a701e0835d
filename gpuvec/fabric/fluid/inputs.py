"""A scenario's numbers with the caller's values in their places, in bytes and microseconds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.fabric.fluid.lanes import Lanes
from gpuvec.fabric.fluid.support import SIZE, one_uplink_rate, topology_keys
from gpuvec.fabric.model.clos import tiers_of
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.settings import setting
from gpuvec.fabric.model.topology import LONGEST_TICK_NS, SHORTEST_WIRE_PS

US_PER_NS = 1e-3
_US_PER_S = 1e6
_BYTES_PER_US = 1 / 8e6  # at 1 bit/s


class Inputs(NamedTuple):
    host_rate: Array  # bytes/µs
    spine_rates: Array  # [spine] bytes/µs
    shares: Array  # [spine] of sprayed traffic
    buffers: Array  # [hop] bytes: leaf to spine, spine to leaf, leaf to host
    host_delay: Array  # µs
    uplink_delay: Array  # µs
    leaf_delay: Array  # µs
    spine_delay: Array  # µs
    tick: Array  # µs
    chunk: Array  # bytes
    header: Array  # bytes
    window: Array  # bytes
    retry_delay: Array | None  # µs, or None for one round trip
    growth: Array  # [lane] its flows' sizes over those in the scenario

    def path_delay(self, lanes: Lanes) -> Array:
        """[lane] µs"""
        local = 2 * self.host_delay + self.leaf_delay
        across = 2 * self.uplink_delay + self.spine_delay + self.leaf_delay
        return jnp.where(lanes.crosses, local + across, local)

    def valid(self) -> Array:
        """Whether a run could end. False for NaN too."""
        positive = self.host_rate, self.spine_rates, self.tick, self.chunk, self.window, self.growth
        rest = self.shares, self.buffers, self.leaf_delay, self.header, self.retry_delay
        checks = [(x > 0).all() for x in positive] + [(x >= 0).all() for x in rest if x is not None]
        return jnp.stack(checks).all()


def read_inputs(
    scenario: Scenario, lanes: Lanes, values: Mapping[str, Array], dtype: Any
) -> Inputs:
    """One key implies another as it does in `fabric.scenario`."""
    network, transport, keys = scenario.network, scenario.transport, topology_keys(scenario)
    spines, (leaf, spine) = network.graph.fanouts[1], tiers_of(network)

    def number(path: str, own: Any, unit: float = 1) -> Array:
        return values[path] * unit if path in values else jnp.asarray(own, dtype)

    def delay(path: str, own_ns: int) -> Array:
        return number(path, own_ns * US_PER_NS, _US_PER_S)

    def per_spine(path: str, own: Any) -> Array:
        whole = jnp.broadcast_to(number(path, own), spines)
        for name, value in values.items():
            if name.startswith(f"{path}."):
                every = path != "routing.weights" and one_uplink_rate(scenario)
                whole = whole.at[slice(None) if every else int(name.split(".")[-1])].set(value)
        return whole

    rates: Any = np.array(network.spine_rates, float)
    if keys.uplink_bandwidth is None:
        rates = number("topology.bandwidth", rates)
    uplink_delay = delay("topology.uplink_delay", spine.link_delay_ns)
    if keys.uplink_delay is None and "topology.uplink_delay" not in values:
        uplink_delay = delay("topology.delay", spine.link_delay_ns)
    host_delay = delay("topology.delay", leaf.link_delay_ns)
    weights = per_spine("routing.weights", scenario.routing.weights or 1.0)
    buffers = leaf.buffer_up, spine.buffer_down, leaf.buffer_down
    chunk = number("transport.chunk", float(transport.chunk))
    header = number("transport.header", float(transport.header))
    packet_rate = (chunk + header) * (1e6 / SHORTEST_WIRE_PS)

    def link_rate(bits_per_s: Array) -> Array:
        return jnp.minimum(bits_per_s * _BYTES_PER_US, packet_rate)

    window = number("transport.window", float(transport.window))
    # Rounding down to whole chunks would leave the window no gradient, and the chunk a wrong one.
    if not {"transport.window", "transport.chunk"} & set(values):
        window -= transport.window % transport.chunk
    retries_set = transport.retry_delay is not None or "transport.retry_delay" in values
    retry_delay = delay("transport.retry_delay", transport.retry_delay or 0)
    return Inputs(
        host_rate=link_rate(number("topology.bandwidth", float(network.host_rate))),
        spine_rates=link_rate(per_spine("topology.uplink_bandwidth", rates)),
        shares=weights / weights.sum(),
        buffers=jnp.broadcast_to(number("topology.buffer", np.array(buffers, float)), 3),
        host_delay=host_delay,
        uplink_delay=uplink_delay,
        leaf_delay=delay("topology.switch_delay", leaf.switch_delay_ns),
        spine_delay=delay("topology.switch_delay", spine.switch_delay_ns),
        tick=jnp.minimum(jnp.minimum(host_delay, uplink_delay), LONGEST_TICK_NS * US_PER_NS),
        chunk=chunk,
        header=header,
        window=window,
        retry_delay=retry_delay if retries_set else None,
        growth=_growth(scenario, lanes, values, dtype),
    )


def _growth(scenario: Scenario, lanes: Lanes, values: Mapping[str, Array], dtype: Any) -> Array:
    growth, workload = jnp.ones(len(lanes.first), dtype), scenario.flows.workload
    for path, value in values.items():
        if match := SIZE.fullmatch(path):
            own = np.flatnonzero(workload == int(match[1]))
            own = own if match[2] is None else own[[int(match[2])]]
            before = jnp.asarray(setting(scenario, path).value, dtype)
            growth = growth.at[np.unique(lanes.of_flow[own])].set(value / before)
    return growth

"""What stays the same through one seed's run: its routes, round trips and time step."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gpuvec.fabric.fluid.inputs import US_PER_NS, Inputs
from gpuvec.fabric.fluid.lanes import Lanes
from gpuvec.fabric.model.purposes import ECMP, JITTER
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.runtime.draws import draw

STAGES = 3  # of a delay
_STEPS_PER_ROUND_TRIP = 4  # more than STAGES, so that no step drains a stage past empty
# The variability of evenly spaced chunks. It rounds the corner at which a link is exactly full,
# where rounding errors would otherwise choose between the two slopes.
_REGULAR = 1e-4


class Hop(NamedTuple):
    """A tier of switch outputs. A lane feeds one group of links, with a path through each."""

    group: Array  # [lane]
    rate: Array  # [group, path] bytes/µs
    room: Array  # bytes that can wait behind the chunk in transmission
    burst: Array  # [group, path] bytes: half a chunk, times the variability of arrivals


class Params(NamedTuple):
    """Bytes are bytes on the wire, with headers."""

    hops: tuple[Hop, Hop, Hop]  # leaf to spine, spine to leaf, leaf to host
    split: Array  # [lane, path] shares that add up to 1
    host_rate: Array  # bytes/µs
    chunk: Array  # [lane] bytes
    payload: Array  # [lane] its share of the bytes
    stretch: Array  # [lane] bytes for each byte of payload in the flow table
    window: Array  # bytes
    earliest: Array  # [lane] µs
    path_delay: Array  # [lane] µs
    forwarding: Array  # [lane, path] µs that storing and forwarding add to a train of chunks
    round_trip: Array  # [lane] µs for which a chunk that meets no queue holds its credit
    loss_trip: Array  # [lane] µs for which a chunk dropped at the last hop holds its credit
    loss_entry: Array  # [hop, stage, lane] shares: drops at earlier hops skip some of that time
    tick_wait: Array  # µs from an acknowledgement to the next tick boundary, on average
    step: Array  # µs
    limit: Array  # µs


def make_params(scenario: Scenario, lanes: Lanes, inputs: Inputs, seed: Array) -> Params:
    dtype, crosses = inputs.chunk.dtype, lanes.crosses
    payload = jnp.minimum(inputs.chunk, inputs.growth * jnp.asarray(lanes.mean_size, dtype))
    chunk = payload + inputs.header
    hops = _hops(scenario, lanes, inputs, seed)
    split = inputs.shares if lanes.spray else jnp.ones(1, dtype)
    split = jnp.broadcast_to(split, (len(crosses), lanes.paths))

    edge = (chunk / inputs.host_rate)[:, None]
    core = jnp.where(crosses[:, None], chunk[:, None] / hops[0].rate[hops[0].group], 0)
    path_delay, tick_wait = inputs.path_delay(lanes), inputs.tick / 2
    mean_core = (split * core).sum(axis=1)
    round_trip = 2 * (path_delay + edge[:, 0] + mean_core) + tick_wait

    to_leaf = edge[:, 0] + inputs.host_delay + inputs.leaf_delay
    across = jnp.where(crosses, inputs.uplink_delay + mean_core, 0)
    to_spine = to_leaf + across + jnp.where(crosses, inputs.spine_delay, 0)
    to_last = to_spine + across + jnp.where(crosses, inputs.leaf_delay, 0)
    retry_delay = 2 * path_delay if inputs.retry_delay is None else inputs.retry_delay
    loss_trips = jnp.stack([to_leaf, to_spine, to_last]) + retry_delay + tick_wait
    skipped = jnp.minimum(STAGES * (1 - loss_trips / loss_trips[-1]), STAGES - 1)
    beyond = jnp.clip(skipped[:, None] - jnp.arange(-1, STAGES, dtype=dtype)[:, None], 0, 1)

    step = jnp.minimum(round_trip, loss_trips[-1]).min() / _STEPS_PER_ROUND_TRIP
    # Past this, the clock's rounding would be a noticeable share of a step.
    precise = step / (16 * float(np.finfo(dtype).eps))
    limit = jnp.minimum(scenario.time_limit_ns * US_PER_NS, precise)
    return Params(
        hops=hops,
        split=split,
        host_rate=inputs.host_rate,
        chunk=chunk,
        payload=payload / chunk,
        stretch=inputs.growth * chunk / payload,
        window=inputs.window / inputs.chunk * (inputs.chunk + inputs.header),
        earliest=_start_ticks(scenario, lanes, seed, dtype) * scenario.network.tick_ns * US_PER_NS,
        path_delay=path_delay,
        # The time at the slowest link is in the fluid's own progress.
        forwarding=edge + core + jnp.minimum(edge, core),
        round_trip=round_trip,
        loss_trip=loss_trips[-1],
        loss_entry=beyond[:, :-1] - beyond[:, 1:],
        tick_wait=tick_wait,
        step=step,
        limit=jnp.where(inputs.valid(), limit, 0),
    )


def _hops(scenario: Scenario, lanes: Lanes, inputs: Inputs, seed: Array) -> tuple[Hop, Hop, Hop]:
    clos, dtype, chunk = lanes.clos, inputs.chunk.dtype, inputs.chunk + inputs.header
    leaves = np.stack([lanes.src, lanes.dst]) // clos.hosts_per_leaf
    groups, rooms = jnp.asarray(leaves, jnp.int32), jnp.maximum(inputs.buffers - chunk, 0)
    rate = jnp.broadcast_to(inputs.spine_rates, (clos.leaves, clos.spines))
    if lanes.spray:
        # Choosing each chunk with probability p gives gaps whose squared variation is 1 - p.
        up = jnp.broadcast_to(1 - inputs.shares, rate.shape)
        down = up * jnp.asarray(_merging(lanes), dtype)[:, None]
    else:
        groups = groups * clos.spines + _hashed_spines(scenario, lanes, seed)
        rate = rate.reshape(-1, 1)
        up = down = jnp.zeros_like(rate)
    last = jnp.ones((clos.hosts, 1), dtype)
    half = chunk / 2
    return (
        Hop(groups[0], rate, rooms[0], (up + _REGULAR) * half),
        Hop(groups[1], rate, rooms[1], (down + _REGULAR) * half),
        Hop(
            jnp.asarray(lanes.dst, jnp.int32),
            last * inputs.host_rate,
            rooms[2],
            last * _REGULAR * half,
        ),
    )


def _merging(lanes: Lanes) -> np.ndarray:
    """[leaf] The chance that two bytes bound for it come from different leaves.

    Chunks from one uplink are spaced already, and do not queue behind each other again.
    """
    clos = lanes.clos
    sent = np.zeros((clos.leaves, clos.leaves))
    volume = lanes.mean_size * np.bincount(lanes.of_flow) * lanes.crosses
    np.add.at(sent, (lanes.src // clos.hosts_per_leaf, lanes.dst // clos.hosts_per_leaf), volume)
    chance: np.ndarray = 1 - ((sent / np.maximum(sent.sum(axis=0), 1)) ** 2).sum(axis=0)
    return chance


def _hashed_spines(scenario: Scenario, lanes: Lanes, seed: Array) -> Array:
    luck = draw(seed, ECMP, scenario.flows.hash_key[lanes.first].astype(np.uint32))
    bounds = np.array([bound for bound in scenario.spine_bounds() if bound < 2**32], np.uint32)
    spines: Array = (luck[:, None] >= bounds).sum(axis=1, dtype=jnp.int32)
    return spines


def _start_ticks(scenario: Scenario, lanes: Lanes, seed: Array, dtype: np.dtype) -> Array:
    """[lane] With the engine's jitter, whose 64-bit product is taken here in halves of 16 bits."""
    flows = scenario.flows
    luck = draw(seed, JITTER, lanes.first.astype(np.uint32))
    choices = (scenario.ticks(flows.jitter_ns[lanes.first]) + 1).astype(np.uint32)
    (a, b), (c, d) = ((x >> 16, x & 0xFFFF) for x in (luck, choices))
    middle = a * d + (b * d >> 16)
    jitter: Array = a * c + (middle >> 16) + ((middle & 0xFFFF) + b * c >> 16)
    start = scenario.ticks(flows.start_ns[lanes.first]).astype(float)
    return jnp.asarray(start, dtype) + jitter.astype(dtype)

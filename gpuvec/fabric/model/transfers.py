"""What the flow level knows of a transfer before it runs: the rates of ports, and its latencies.

docs/flow-model.md gives each formula. They read the tasks of one seed.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuvec.fabric.model.bundles import AHEAD, Bundles, Form
from gpuvec.fabric.model.columns import NONE, firsts
from gpuvec.fabric.model.ideal import Ends, Pipe, fastest_costs, fastest_rates
from gpuvec.fabric.model.network import BYTE, PS_PER_NS, Ints, wire_ps
from gpuvec.fabric.model.scenario import Scenario, jitter_ticks
from gpuvec.runtime.simulator import Floats

WHOLE = 2**18  # the weight with which a flow loads a link that carries all of it
UNCAPPED = 2**44  # a rate that is above any link's


class Latencies(NamedTuple):
    """[task] They mean nothing for a computation."""

    cap: Ints  # the most that it moves in a tick, in 1/BYTE of a byte
    arrive_ns: Ints  # from when its last byte is sent until it is received
    ack_ns: Ints  # from then until it finishes; at least 1


def link_capacities(scenario: Scenario) -> Ints:
    """[link] The payload of a tick at full speed, in 1/BYTE of a byte."""
    network, transport = scenario.network, scenario.transport
    rates, which = np.unique(network.rates, return_inverse=True)
    over = 8 * 10**9 * (transport.chunk + transport.header)
    exact = [rate * network.tick_ns * BYTE * transport.chunk // over for rate in rates.tolist()]
    return np.array(exact)[which]


def late_ticks(scenario: Scenario, seed: int) -> Ints:
    """[task] What jitter adds to its start. A bundle waits for the last rank to begin it."""
    tasks = scenario.tasks
    most, key = scenario.ticks(tasks.jitter_ns), tasks.jitter_key.astype(np.uint32)
    late: Ints = jitter_ticks(seed, key, most)
    if tasks.bundles and len(rows := np.flatnonzero((tasks.bundle != NONE) & (most > 0))):
        place, leg = tasks.bundles.legs_of(tasks.bundle[rows])
        rank = tasks.bundles.rank[leg].astype(np.uint32)
        own = jitter_ticks(seed, key[rows][place], most[rows][place], rank)
        first_legs = firsts(tasks.bundles.legs[tasks.bundle[rows]])
        late[rows] = np.maximum.reduceat(own * (tasks.bundles.level[leg] == 0), first_legs)
    return late


def distinct(scenario: Scenario) -> tuple[Scenario, Ints]:
    """With fewer tasks, and [task] one of those that has its latencies and its least time.

    A job sends the same bytes on the same paths over and over. Each task is compared with the last
    that has its hash key, which finds most of those repeats and needs no sorting.
    """
    tasks, own = scenario.tasks, np.arange(len(scenario.tasks))
    key, last = np.minimum(tasks.hash_key, len(own) - 1), np.zeros_like(own)
    last[key] = own
    twin, differs = last[key], np.zeros(len(own), bool)
    for column in tasks.src, tasks.dst, tasks.size, tasks.bundle, tasks.steps:
        differs |= column != column[twin]
    twin[differs] = own[differs]
    kept = twin == own
    return replace(scenario, tasks=tasks.rows(np.flatnonzero(kept))), (kept.cumsum() - 1)[twin]


def latencies(scenario: Scenario) -> Latencies:
    tasks = scenario.tasks
    arrive, ack, limit = _of_flows(scenario, tasks.src, tasks.dst, tasks.size)
    if tasks.bundles and len(rows := np.flatnonzero(tasks.bundle != NONE)):
        # A job runs the same collectives over and over, so each distinct one is worked out once.
        alike = np.stack([tasks.bundle[rows], tasks.size[rows], tasks.steps[rows]])
        order = np.lexsort(alike)
        new = np.diff(alike[:, order], prepend=NONE).any(axis=0)
        own, rows = _of_bundles(scenario, tasks.bundles, *alike[:, order[new]]), rows[order]
        arrive[rows], ack[rows], limit[rows] = (column[np.cumsum(new) - 1] for column in own)
    cap = np.clip(limit * (scenario.network.tick_ns * BYTE), 1, UNCAPPED).astype(np.int64)
    return Latencies(cap, np.ceil(arrive).astype(np.int64), ack.astype(np.int64))


def alone_ns(scenario: Scenario) -> Floats:
    """[task] A flow's least time, by the fastest single route and with no window."""
    tasks, network = scenario.tasks, scenario.network
    arrive, ack, _ = _of_flows(scenario, tasks.src, tasks.dst, tasks.size)
    turns = network.turning_tier(tasks.src, tasks.dst)
    by_turn = np.minimum.accumulate(fastest_rates(network, tasks.src, tasks.dst).min(axis=0))
    rate = np.choose(turns, [max(network.servers.rate, 1) / 8e9, *_payload(scenario, by_turn)])
    return np.asarray(np.ceil(tasks.size / rate) + arrive + ack)


def _payload(scenario: Scenario, rate: Any) -> Any:
    """Bytes a nanosecond, on a link of so many bits a second."""
    transport = scenario.transport
    return rate / 8e9 * transport.chunk / (transport.chunk + transport.header)


def _of_flows(scenario: Scenario, src: Ints, dst: Ints, size: Ints) -> tuple[Any, Any, Any]:
    """The times to arrive and to be acknowledged, and the bytes a ns that a window allows."""
    network, transport = scenario.network, scenario.transport
    turns, first = network.turning_tier(src, dst), np.minimum(size, transport.chunk)
    # Each link but the slowest holds the flow up for as long as it takes to pass one chunk on.
    forwarding = slowest = 0
    for costs in fastest_costs(network, src, dst):
        for tier, cost in enumerate(costs):
            wire: Any = wire_ps(first + transport.header, cost) * (tier < turns)
            forwarding, slowest = forwarding + wire, np.maximum(slowest, wire)
    delay = network.path_delay_ns(src, dst)
    in_server = (network.servers.entered(src, dst) != src) * network.server_delay_ticks
    arrive = -((slowest - forwarding) // PS_PER_NS) + delay + in_server * network.tick_ns
    limit = np.where(size > transport.window, _window_rates(scenario, src, dst, turns), np.inf)
    return arrive.astype(float), np.maximum(delay, 1).astype(float), limit


def _window_rates(scenario: Scenario, src: Ints, dst: Ints, turns: Ints) -> Floats | float:
    """[flow] A window counts only if the scenario gives one, and it is too small."""
    network, transport = scenario.network, scenario.transport
    if "window" not in scenario.document.content.get("transport", ()):
        return np.inf

    def rate(turn: int, ends: Ends = None) -> float:
        if not turn:
            return np.inf
        routes = scenario.router.routes_at_once
        pipe = Pipe(network, transport.chunk + transport.header, turn, routes, ends)
        share = pipe.share(transport.window // transport.chunk)
        return share * _payload(scenario, pipe.rate) if share < 1 else np.inf

    if network.graph.even:
        return np.asarray(np.array([*map(rate, range(network.graph.tiers + 1))])[turns])
    # Hosts whose links are alike have the same paths, so each kind of path is worked out once.
    nic = network.servers.nic(src, dst)
    alike = np.stack([turns, network.kinds[nic], network.kinds[dst]])
    _, first, path = np.unique(alike, axis=1, return_index=True, return_inverse=True)
    return np.array([rate(turns[i], (nic[i], dst[i])) for i in first])[path.ravel()]


def _of_bundles(
    scenario: Scenario, bundles: Bundles, bundle: Ints, size: Ints, steps: Ints
) -> tuple[Floats, Floats, Floats]:
    """As `_of_flows`, from the time of one step on each leg of an otherwise empty network."""
    network, (place, leg) = scenario.network, bundles.legs_of(bundle)
    begins, piece = firsts(bundles.legs[bundle]), (size / steps)[place]
    ends = bundles.src[leg], bundles.dst[leg]
    arrive, ack, limit = _of_flows(scenario, *ends, np.ceil(piece).astype(np.int64))
    nics = fastest_rates(network, *ends)[:, 0].min(axis=0)
    by_nic = bundles.nic_crowd[leg] / _payload(scenario, nics)
    by_port = bundles.port_crowd[leg] * 8e9 / max(network.servers.rate, 1)
    sending = piece * np.maximum(np.maximum(by_nic, by_port), 1 / limit)

    def most(by_leg: Floats) -> Floats:
        return np.asarray(np.maximum.reduceat(by_leg, begins))

    def to_boundary(ns: Floats) -> Floats:
        return np.asarray(np.ceil(ns / network.tick_ns) * network.tick_ns)

    hop, round_trip = to_boundary(sending + arrive), most(to_boundary(sending + arrive + ack))
    levels = np.flatnonzero(np.diff(place * len(leg) + bundles.level[leg], prepend=NONE))
    filling = np.bincount(place[levels], np.maximum.reduceat(hop, levels))
    around = steps * np.bincount(place, hop) / bundles.legs[bundle] - most(arrive)
    form = bundles.form[bundle]
    lockstep, ring = form == Form.LOCKSTEP, form == Form.RING
    lag = np.where(ring, most(arrive), filling - most(sending))
    lag = np.where(lockstep, steps * (round_trip - most(sending)), lag)
    # The least time in which its bytes can be sent.
    least = np.maximum(ring * around, ~lockstep * (steps // AHEAD - 1) * round_trip)
    least = np.maximum(least, ~lockstep * (steps - 1) * most(to_boundary(sending)) + most(sending))
    least = np.maximum(least, size * most(1 / limit))
    return lag, np.where(lockstep, 1, most(ack)), size / np.maximum(least, 1e-9)

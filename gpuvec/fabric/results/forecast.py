"""How long a run at the packet level must take, and how much work it is, before it begins."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.faults import slowest_speeds
from gpuvec.fabric.model.ideal import line_rate
from gpuvec.fabric.model.keys import GROUPS
from gpuvec.fabric.model.network import FULL_SPEED, Ints
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.tasks import Tasks, dry_run
from gpuvec.runtime.simulator import Floats

# Seconds of a CPU core, for one seed. docs/remarks.md gives their data and their error.
_A_HOP, _A_TICK, _A_SLOT = 1e-7, 25e-6, 25e-9
_IN_A_SPRINT = 1 / 3  # of those, where there is no PFC
_TICKS_A_HOP = 20  # beside its wire time, since the clock jumps over any longer delay
_MOST_FOLLOWED = 200_000  # flows whose waiting for one another is followed, one by one


class Forecast(NamedTuple):
    least_ns: float  # no run can finish sooner
    cause: str  # what needs that long
    chunk_hops: float  # within the time limit, without retries
    busy_ticks: float  # likewise
    cpu_seconds: float  # for one seed. Only its order of magnitude means anything


def forecast(scenario: Scenario) -> Forecast:
    """What a run will take at the least, worked out from its flows before it begins."""
    network, flows, transport = scenario.network, scenario.tasks, scenario.transport
    graph, work = network.graph, _add_up(scenario)

    # The flows of a connection never overlap.
    bounds: dict[str, NDArray[Any]] = {"the flows of connection {}": work.connection_ns}
    for by_turn, way in zip(work.wire_bytes, ("from", "to"), strict=True):
        for tier, group in enumerate(GROUPS[: graph.tiers]):
            load = 8e9 * np.bincount(graph.groups[tier], by_turn[:, tier + 1 :].sum(axis=1))
            bounds[f"the flows {way} {group} {{}}"] = load / network.rates_up(tier).sum(dtype=float)
    busy_ns = max(1, *(float(bound.max()) for bound in bounds.values()))
    starts = _earliest_starts(scenario, work.alone_ns)
    name = "flow {}" + ", with what it waits for" * (starts is not flows.start_ns)
    bounds = {name: starts + work.alone_ns, **bounds}
    cause = max(bounds, key=lambda name: bounds[name].max())
    least_ns, which = float(bounds[cause].max()), int(bounds[cause].argmax())
    if "connection" in cause:
        first = int(np.argmax(flows.connection == which))
        cause = f"the flows from host {flows.src[first]} to host {flows.dst[first]}"
    share = min(scenario.time_limit_ns / busy_ns, 1)
    hops, ticks = share * work.chunk_hops, share * busy_ns / network.tick_ns
    # A tick visits each slot, which is a chunk's worth of a link, whether it is busy or not.
    slots = int(np.ceil(network.rates / 8e9 * network.tick_ns / transport.chunk).max())
    wire_ticks = transport.chunk * 8e9 / network.rates.min() / network.tick_ns
    steps = ticks if scenario.off_network else min(ticks, hops * (_TICKS_A_HOP + wire_ticks))
    seconds = hops * _A_HOP + steps * (_A_TICK + slots * graph.link_count * _A_SLOT)
    seconds *= 1 if scenario.queue == "pfc" else _IN_A_SPRINT
    return Forecast(least_ns, cause.format(which), hops, ticks, seconds)


class _Work(NamedTuple):
    alone_ns: Floats  # [flow] its least time
    connection_ns: Floats  # [connection] that of its flows through the network
    wire_bytes: Floats  # [end, host, turning tier] that it sends, and receives
    chunk_hops: float


def _add_up(scenario: Scenario) -> _Work:
    network, flows, transport = scenario.network, scenario.tasks, scenario.transport
    turns, rates = network.graph.tiers + 1, _rates(scenario)
    # A chunk waits for the acknowledgement of the one a window before it, until a boundary.
    round_trip = 2.0 * network.turning_delay_ns
    window_ns = scenario.ticks(round_trip + 1) * network.tick_ns
    alone_ns, connection_ns = np.empty(len(flows)), np.zeros(flows.connection.max() + 1)
    wire_bytes, hops = np.zeros((2, network.graph.hosts * turns)), 0.0
    for rows, own in flows.pieces():
        tiers = network.turning_tier(own.src, own.dst)
        size = own.size * (leaves := tiers > 0)  # what stays in a server is left out
        chunks = -(-size // transport.chunk)
        on_wire = size + chunks * float(transport.header)
        windows = (chunks - 1) // (transport.window // transport.chunk)
        sending = np.maximum(on_wire * 8e9 / rates(own, tiers), windows * window_ns[tiers])
        alone_ns[rows] = alone = sending + round_trip[tiers] + own.work_ns
        np.add.at(connection_ns, own.connection, alone * leaves)
        ends = network.servers.nic(own.src, own.dst), own.dst
        for total, host in zip(wire_bytes, ends, strict=True):
            np.add.at(total, host * turns + tiers, on_wire)
        hops += 2 * float((chunks * tiers).sum(dtype=float))
    return _Work(alone_ns, connection_ns, wire_bytes.reshape(2, -1, turns), hops)


def _rates(scenario: Scenario) -> Callable[[Tasks, Ints], Floats]:
    """What gives the most bits a second that flows could send, from their turning tiers."""
    network, graph = scenario.network, scenario.network.graph
    pinned = scenario.router.draws_per == "connection" and not scenario.document.policies
    routes = scenario.router.routes_at_once if pinned else None
    by_tier = np.array(
        [line_rate(network, max(n, 1), routes) for n in range(graph.tiers + 1)], float
    )
    lasting = tuple(f for f in scenario.faults if not f.at_ns and f.until_ns is f.drawn is None)
    if not lasting:
        return lambda _, tiers: by_tier[tiers]
    by_host = network.host_rate * (slowest_speeds(lasting, graph)[: graph.hosts] / FULL_SPEED)

    def slowed(flows: Tasks, tiers: Ints) -> Floats:
        nic = network.servers.nic(flows.src, flows.dst)
        return by_tier[tiers].clip(max=np.minimum(by_host[nic], by_host[flows.dst]))

    return slowed


def _earliest_starts(scenario: Scenario, alone_ns: Floats) -> Ints:
    """[flow] From the least time until each is received."""
    flows, network = scenario.tasks, scenario.network
    if len(flows) > _MOST_FOLLOWED or (flows.wait == NONE).all():
        return flows.start_ns
    least_ns = alone_ns - network.turning_delay_ns[network.turning_tier(flows.src, flows.dst)]
    in_turn = flows.start_ns.max() + flows.gap_ns.sum(dtype=float) + 2 * least_ns.sum()
    if in_turn < scenario.time_limit_ns:
        return flows.start_ns
    return dry_run(flows, np.minimum(least_ns, 2.0**60).astype(np.int64))

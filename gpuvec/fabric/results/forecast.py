"""How long a run at the packet level must take, and how much work it is, before it begins."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.faults import slowest_speeds
from gpuvec.fabric.model.ideal import line_rate
from gpuvec.fabric.model.keys import GROUPS
from gpuvec.fabric.model.network import FULL_SPEED, Ints
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.tasks import dry_run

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
    graph, tiers = network.graph, network.turning_tier(flows.src, flows.dst)
    size = flows.size * (tiers > 0)  # what stays in a server is left out
    chunks = -(-size // transport.chunk)
    bit_ns = (size + chunks * float(transport.header)) * 8e9  # its time at one bit a second

    # A chunk waits for the acknowledgement of the one a window before it, until a boundary.
    round_trip = 2 * network.turning_delay_ns[tiers]
    windows = (chunks - 1) // (transport.window // transport.chunk)
    turn = scenario.ticks(round_trip + 1) * float(network.tick_ns)
    alone = np.maximum(bit_ns / _fastest(scenario, tiers), windows * turn) + round_trip
    alone += flows.work_ns

    # The flows of a connection never overlap.
    bounds: dict[str, NDArray[Any]] = {
        "the flows of connection {}": np.bincount(flows.connection, alone * (tiers > 0))
    }
    for end, way in ((network.servers.nic(flows.src, flows.dst), "from"), (flows.dst, "to")):
        for tier, group in enumerate(GROUPS[: graph.tiers]):
            load = np.bincount(graph.groups[tier][end], bit_ns * (tiers > tier))
            bounds[f"the flows {way} {group} {{}}"] = load / network.rates_up(tier).sum(dtype=float)
    busy_ns = max(1, *(float(bound.max()) for bound in bounds.values()))
    starts = _earliest_starts(scenario, alone - round_trip / 2)
    bounds = {
        "flow {}" + ", with what it waits for" * (starts is not flows.start_ns): starts + alone,
        **bounds,
    }
    cause = max(bounds, key=lambda name: bounds[name].max())
    least_ns, which = float(bounds[cause].max()), int(bounds[cause].argmax())
    if "connection" in cause:
        first = int(np.argmax(flows.connection == which))
        cause = f"the flows from host {flows.src[first]} to host {flows.dst[first]}"
    share = min(scenario.time_limit_ns / busy_ns, 1)
    hops, ticks = share * 2 * float(chunks.astype(float) @ tiers), share * busy_ns / network.tick_ns
    # A tick visits each slot, which is a chunk's worth of a link, whether it is busy or not.
    slots = int(np.ceil(network.rates / 8e9 * network.tick_ns / transport.chunk).max())
    wire_ticks = transport.chunk * 8e9 / network.rates.min() / network.tick_ns
    steps = ticks if scenario.off_network else min(ticks, hops * (_TICKS_A_HOP + wire_ticks))
    seconds = hops * _A_HOP + steps * (_A_TICK + slots * graph.link_count * _A_SLOT)
    seconds *= 1 if scenario.queue == "pfc" else _IN_A_SPRINT
    return Forecast(least_ns, cause.format(which), hops, ticks, seconds)


def _fastest(scenario: Scenario, tiers: Ints) -> NDArray[np.float64]:
    """[flow] The most bits a second that each could send."""
    network, flows, graph = scenario.network, scenario.tasks, scenario.network.graph
    pinned = scenario.router.draws_per == "connection" and not scenario.document.policies
    routes = scenario.router.routes_at_once if pinned else None
    by_tier = [line_rate(network, tier + 1, routes) for tier in range(graph.tiers)]
    rates = np.array(by_tier, float)[tiers - 1]
    lasting = tuple(f for f in scenario.faults if not f.at_ns and f.until_ns is f.drawn is None)
    if lasting:
        speeds = slowest_speeds(lasting, graph)[: graph.hosts] / FULL_SPEED
        nic = network.servers.nic(flows.src, flows.dst)
        rates = rates.clip(max=network.host_rate * np.minimum(speeds[nic], speeds[flows.dst]))
    return rates


def _earliest_starts(scenario: Scenario, least_ns: NDArray[np.float64]) -> Ints:
    """[flow] From the least time until each is received."""
    flows = scenario.tasks
    in_turn = flows.start_ns.max() + flows.gap_ns.sum(dtype=float) + 2 * least_ns.sum()
    too_costly = len(flows) > _MOST_FOLLOWED
    if in_turn < scenario.time_limit_ns or too_costly or (flows.wait == NONE).all():
        return flows.start_ns
    return dry_run(flows, np.minimum(least_ns, 2.0**60).astype(np.int64))

"""Chooses a shape for a scenario: what it needs for certain, and what it is likely to need."""

import numpy as np

from gpuvec.fabric.model.faults import ALL_LOST, slowest_speeds
from gpuvec.fabric.model.flows import NONE
from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.topology import FULL_SPEED, PS_PER_NS, wire_ps
from gpuvec.fabric.packet.calls import inspect
from gpuvec.fabric.packet.engine.epochs import epoch_starts
from gpuvec.fabric.packet.engine.lanes import Streams
from gpuvec.fabric.packet.engine.shape import Shape
from gpuvec.fabric.packet.engine.support.layout import Slots
from gpuvec.inputs.policy import split


def fit_shape(scenario: Scenario, streams: Streams, lanes: int = 0, slots: Ints | int = 0) -> Shape:
    """A shape with at least that many lanes and slots, but no more than any seed could need."""
    network, flows, routing = scenario.network, scenario.flows, scenario.routing
    likely_lanes = streams.lanes(streams.likely)
    lanes = min(max(lanes, likely_lanes), streams.lanes(streams.enough))
    likely_slots, most_slots = _slots(scenario, np.array([[likely_lanes + 1], [len(flows)]]))

    router, control = split(scenario.router)[0], split(scenario.control)[0]
    needs = [inspect(policy, network.graph.routes, network.tick_ns) for policy in (router, control)]
    hands_on = needs[0].words or any(each.sent_bytes for each in needs)
    per_chunk = scenario.router.routes_at_once != 1
    lag = scenario.ticks(routing.telemetry_delay + routing.processing_delay)
    samples = lag // scenario.ticks(routing.telemetry_interval) + 2

    detours = any(fault.loss == ALL_LOST for fault in scenario.faults)
    guessed = bool((streams.likely < streams.enough).any())
    phased = np.array([workload.phased for workload in scenario.workloads])
    return Shape(
        graph=network.graph,
        tick_ns=network.tick_ns,
        router=router,
        control=control,
        marks=scenario.marks,
        moves=not per_chunk and (router.overrides("update") or router.overrides("on_ack")),
        per_chunk=per_chunk,
        lanes=_round_up(lanes),
        slots=Slots.of(np.clip(slots, likely_slots, most_slots)),
        depth=_round_up(scenario.ticks(_longest_wait_ns(scenario, streams, lanes)) + 2),
        samples=_round_up(samples) if scenario.router.telemetry else 0,
        flows=_table(len(flows)),
        counters=_table(flows.counters) if (flows.wait != NONE).any() else 0,
        connections=_table(int(flows.connection.max()) + 1) if hands_on else 0,
        epochs=_round_up(len(epoch_starts(scenario))) if scenario.faults else 0,
        detours=detours,
        timed=detours or any(x.any() for x in (flows.start_ns, flows.gap_ns, flows.jitter_ns)),
        jobs=_round_up(max(len(scenario.workloads), 4)),
        sequences=any(workload.steps for workload in scenario.workloads),
        energy=scenario.draw is not None,
        guessed=guessed,
        triggered=guessed and bool((~phased[flows.workload] & (flows.wait != NONE)).any()),
    )


def _round_up(size: int) -> int:
    """To one of four sizes an octave, so that similar scenarios share a compilation."""
    unit = 1 << max(size.bit_length() - 3, 0)
    return -(-size // unit) * unit


def _table(rows: int) -> int:
    return _round_up(max(rows, 64))


def _longest_wait_ns(scenario: Scenario, streams: Streams, lanes: int) -> int:
    """Of a chunk on a link, or of a sender for feedback.

    The chunks in flight bound every backlog, so a huge buffer needs no huge calendar.
    """
    network, flows, transport = scenario.network, scenario.flows, scenario.transport
    chunks = -(-streams.largest // transport.chunk)
    per_lane = np.minimum(chunks, transport.window // transport.chunk)
    seed = streams.host // network.graph.hosts
    in_flight = min(int(np.bincount(seed, per_lane * 1.0 * streams.widths(lanes)).max()), 2**62)
    cost = network.byte_cost * FULL_SPEED // slowest_speeds(scenario.faults, network.graph)
    wire = wire_ps(transport.chunk + transport.header, cost)
    backlog = np.minimum(network.capacity_ps(cost), np.minimum(in_flight, 2**62 // wire) * wire)
    ahead_ns = np.maximum(backlog, wire) // PS_PER_NS + 1 + network.delay_ns
    path_ns = int(network.path_delay_ns(flows.src, flows.dst).max())
    return max(int(ahead_ns.max()), path_ns, transport.retry_delay or 2 * path_ns)


def _slots(scenario: Scenario, short_chunks: Ints) -> Ints:
    """[case, link] The most chunks that it can finish in a tick, if at most so many are short."""
    network, transport, sizes = scenario.network, scenario.transport, scenario.flows.size
    tails: Ints = sizes - sizes // transport.chunk * transport.chunk  # quicker than NumPy's %
    tails = tails[tails > 0]
    of_hosts = network.graph.link_tiers == 0  # they send and receive in step, so they are alike
    cost = np.where(of_hosts, network.byte_cost[of_hosts].min(), network.byte_cost)
    full = wire_ps(transport.chunk + transport.header, cost)
    short = wire_ps(int(tails.min(initial=transport.chunk)) + transport.header, cost)
    room = network.tick_ns * PS_PER_NS - 1
    shorts = np.minimum(np.minimum(short_chunks, len(tails)), room // short)
    slots: Ints = 1 + shorts + (room - shorts * short) // full
    return slots

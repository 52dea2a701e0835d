"""What fixes the sizes of the engine's arrays, and so what one compilation can serve."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from gpuvec.fabric.model.clos import Clos
from gpuvec.fabric.model.faults import ALL_LOST, slowest_speeds
from gpuvec.fabric.model.flows import NONE
from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.topology import FULL_SPEED, PS_PER_NS, wire_ps
from gpuvec.fabric.packet.engine.epochs import epoch_starts
from gpuvec.fabric.packet.engine.lanes import Streams

MOST_SEED_BYTES = 2**35 - 1  # `seed_bytes` counts 16 a calendar cell, and their index is 32 bits
MOST_HORIZON_NS = 8 * 10**9  # a port's clock shares 64 bits with a slot's number


@dataclass(frozen=True)
class Shape:
    """Results do not depend on the sizes here, as long as none is too small."""

    clos: Clos
    tick_ns: int
    policy: str
    ecn: bool
    candidates: int  # that an adaptive connection draws
    lanes: int  # flows that a host can have under way
    slots: int  # chunks that a link can deliver in one tick
    depth: int  # ticks that the calendar covers
    samples: int  # of telemetry, kept until they are visible
    flows: int
    counters: int  # 0 if no flow waits for another
    connections: int
    epochs: int  # of the faults; 0 with none
    detours: bool  # whether a link can be dead
    timed: bool  # whether a flow can wait for a time, so that ticks can be idle
    queue_pairs: bool
    jobs: int  # workloads; this and the next four matter only to a seed's summary
    sequences: bool
    energy: bool
    guessed: bool  # whether a host's lanes may be too few
    triggered: bool  # whether a flow that has no lane for certain waits for a counter
    unroll: int = 1  # steps of a short loop that are compiled as one

    @property
    def in_rows(self) -> bool:
        """Whether switches serve every slot in fixed steps, as for a GPU, and not in strips."""
        return self.unroll > 1

    @property
    def family(self) -> Hashable:
        """What scenarios must have in common to share a shape."""
        return self.clos, self.tick_ns, self.policy, self.ecn, self.candidates

    @property
    def tick_ps(self) -> int:
        return self.tick_ns * PS_PER_NS

    @property
    def horizon_ps(self) -> int:
        """No backlog is longer."""
        return self.depth * self.tick_ps

    @property
    def cells(self) -> int:
        """Cells in a row of the calendar."""
        return self.clos.links * self.slots + 2 * self.clos.hosts * self.lanes

    @property
    def seed_bytes(self) -> int:
        """A generous estimate of one seed's memory: two states, and a tick's scratch space."""
        lanes, chunks = self.clos.hosts * self.lanes, self.clos.links * self.slots
        calendar = 8 * self.depth * self.cells
        tables = 40 * self.flows + 4 * self.counters + 24 * self.connections
        links = (100 + 8 * self.samples) * self.clos.links
        faults = self.epochs * (50 * self.clos.links + self.clos.leaves**2)
        scratch = 300 * chunks + (300 + 40 * self.detours * self.clos.most_ports) * lanes
        scratch += 50 * self.flows  # to summarize it
        return 2 * (calendar + tables + links + (200 + 50 * self.ecn) * lanes) + faults + scratch

    @property
    def summary_bytes(self) -> int:
        return 400 + 24 * self.jobs

    @property
    def clock(self) -> type[np.signedinteger]:
        """For picoseconds from the start of this tick, with room for a slot's number below."""
        return np.int32 if self.horizon_ps << max(self.slot_bits, 2) < 2**31 else np.int64

    @property
    def slot_bits(self) -> int:
        return (self.slots - 1).bit_length()


def fit_shape(scenario: Scenario, streams: Streams, lanes: int = 0, slots: int = 0) -> Shape:
    """A shape with at least that many lanes and slots, but no more than any seed could need."""
    network, flows, routing = scenario.network, scenario.flows, scenario.routing
    likely_lanes = streams.lanes(streams.likely)
    lanes = min(max(lanes, likely_lanes), streams.lanes(streams.enough))
    in_flight = _most_in_flight(scenario, streams, lanes)
    likely_slots = _slots(scenario, short_chunks=likely_lanes + 1)
    slots = min(max(slots, likely_slots), _slots(scenario, short_chunks=len(flows)))

    cost = network.byte_cost * FULL_SPEED // slowest_speeds(scenario.faults, network.clos)
    wire = wire_ps(scenario.transport.chunk + scenario.transport.header, cost)
    backlog = np.minimum(network.capacity_ps(cost), np.minimum(in_flight, 2**62 // wire) * wire)
    ahead_ns = np.maximum(backlog, wire) // PS_PER_NS + 1 + network.delay_ns
    path_ns = int(network.path_delay_ns(flows.src, flows.dst).max())
    feedback_ns = max(path_ns, scenario.transport.retry_delay or 2 * path_ns)
    lag = scenario.ticks(routing.telemetry_delay + routing.processing_delay)
    adaptive = routing.policy == "adaptive"
    detours = any(fault.loss == ALL_LOST for fault in scenario.faults)
    guessed = bool((streams.likely < streams.enough).any())
    phased = np.array([workload.phased for workload in scenario.workloads])
    return Shape(
        clos=network.clos,
        tick_ns=network.tick_ns,
        policy=routing.policy,
        ecn=scenario.transport.control == "ecn",
        candidates=routing.candidates if adaptive else 0,
        lanes=_round_up(lanes),
        slots=slots,
        depth=_round_up(scenario.ticks(max(int(ahead_ns.max()), feedback_ns)) + 2),
        samples=_round_up(lag // scenario.ticks(routing.telemetry_interval) + 2) if adaptive else 0,
        flows=_table(len(flows)),
        counters=_table(flows.counters) if (flows.wait != NONE).any() else 0,
        connections=_table(int(flows.connection.max()) + 1) if adaptive else 0,
        epochs=_round_up(len(epoch_starts(scenario))) if scenario.faults else 0,
        detours=detours,
        timed=detours or any(x.any() for x in (flows.start_ns, flows.gap_ns, flows.jitter_ns)),
        queue_pairs=routing.policy == "ecmp" and routing.queue_pairs > 1,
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


def _most_in_flight(scenario: Scenario, streams: Streams, lanes: int) -> int:
    """Chunks. This bounds every backlog, so a huge buffer needs no huge calendar."""
    chunk = scenario.transport.chunk
    per_lane = np.minimum(-(-streams.largest // chunk), scenario.transport.window // chunk)
    seed = streams.host // scenario.network.clos.hosts
    return min(int(np.bincount(seed, per_lane * 1.0 * streams.widths(lanes)).max()), 2**62)


def _slots(scenario: Scenario, short_chunks: int) -> int:
    """The most chunks that a link can finish in one tick, if at most that many are short."""
    network, transport = scenario.network, scenario.transport
    sizes = scenario.flows.size
    tails: Ints = sizes - sizes // transport.chunk * transport.chunk  # quicker than NumPy's %
    tails = tails[tails > 0]
    cost = int(network.byte_cost.min())
    full = int(wire_ps(transport.chunk + transport.header, cost))
    short = int(wire_ps(int(tails.min(initial=transport.chunk)) + transport.header, cost))
    room = network.tick_ns * PS_PER_NS - 1
    shorts = min(short_chunks, len(tails), room // short)
    return 1 + shorts + (room - shorts * short) // full

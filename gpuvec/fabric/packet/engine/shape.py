"""What fixes the sizes of the engine's arrays, and how a shape is chosen for a scenario."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, cast

import numpy as np

from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.faults import ALL_LOST, slowest_speeds
from gpuvec.fabric.model.network import FULL_SPEED, PS_PER_NS, Graph, Ints, wire_ps
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.calls import Needs, inspect
from gpuvec.fabric.packet.engine.lanes import Streams
from gpuvec.fabric.packet.engine.support.layout import Layout, Slots, lay_out
from gpuvec.fabric.packet.engine.support.packing import Chunk, ChunkWord
from gpuvec.fabric.policies.base import Control, Router
from gpuvec.inputs.policy import Structure, split
from gpuvec.runtime.narrow import Widths
from gpuvec.runtime.runner import round_up
from gpuvec.runtime.words import Word

_GPU_UNROLL = 64
_LONGEST_NOTICE = 256  # ticks that the calendar grows to cover
_LONGEST_HOP = 16  # ticks of delay that are quicker to go through than to keep track of
_MANY_LANES = 128  # of a host
COUNT_BITS = 16  # that hold any count of one lane's acknowledgements in a tick
_LIKELY_NOTICES = 64
_LIKELY_ENTRIES = 2**24  # in all the rings of a seed


@dataclass(frozen=True)
class Shape:
    """Results do not depend on the sizes here, as long as none is too small."""

    graph: Graph
    tick_ns: int
    router: Structure
    control: Structure
    marks: bool  # whether switches mark chunks
    moves: bool  # whether changes of route are counted
    per_chunk: bool  # whether the router is asked for each chunk, and not once a tick
    queue: str  # as topology.queue names it
    goes_back: bool  # whether go-back-N can act
    lossy: bool  # whether a chunk can be dropped
    stretched: bool  # whether ecn.pmax can be below 1
    lanes: int  # flows that a host can have under way
    sparse: bool  # whether they are so many that a tick has work for few of them
    count_bits: int  # that hold the chunks in flight of any one of them, or COUNT_BITS
    slots: Slots
    depth: int  # ticks that the calendar covers
    ring: int  # chunks that can wait for one link under PFC, a power of 2
    notices: int  # of drops, that a lane can hold beyond the calendar; a power of 2, or 0
    samples: int  # of telemetry, kept until they are visible; 0 with none
    flows: int
    counters: int  # 0 if no flow waits for another
    connections: int  # 0 if flows have nothing to hand on
    keys: int  # hash keys; 0 unless the control paces, or keeps its state by them
    shared_keys: bool  # whether flows that have the same one can overlap
    epochs: int  # of the faults; 0 with none
    states: int  # that those have between them
    detours: bool  # whether a link can be dead
    timed: bool  # whether a flow can wait for a time, so that ticks can be idle
    distant: bool  # whether a link is so long that ticks can be idle while chunks are on it
    off_network: bool  # whether a task can be a computation, or cross a scale-up switch
    queued: bool  # whether a flow can be behind another
    jobs: int  # workloads; this and the next four matter only to a seed's summary
    sequences: bool
    energy: bool
    guessed: bool  # whether a host's lanes may be too few
    triggered: bool  # whether a flow that has no lane for certain waits for a counter
    widths: Widths = field(default_factory=Widths)  # of the columns by flow, if they are long
    backend: Literal["cpu", "gpu"] = "cpu"  # whose form the program has; either runs anywhere

    @property
    def family(self) -> Hashable:
        """What scenarios must have in common to share a shape."""
        policies = self.router, self.control, self.marks, self.moves
        return self.graph, self.tick_ns, *policies, self.queue, self.goes_back

    @property
    def needs(self) -> tuple[Needs, Needs]:
        """Of the router, and of the control."""
        network = self.graph.routes, self.tick_ns
        return inspect(self.router, *network), inspect(self.control, *network)

    @property
    def echoes(self) -> bool:
        """Whether a policy listens to single acknowledgements."""
        return self.router.overrides("on_ack") or self.control.overrides("on_ack")

    @property
    def trims(self) -> bool:
        return self.queue == "trim"

    @property
    def pfc(self) -> bool:
        return self.queue == "pfc"

    @property
    def paced(self) -> bool:
        return self.control.overrides("pace")

    @property
    def per_connection(self) -> bool:
        """Whether the control's state is."""
        return bool(cast(type[Control], self.control.cls).per_connection)

    @property
    def in_switches(self) -> bool:
        """Whether they pick the ports up."""
        return bool(cast(type[Router], self.router.cls).in_switches)

    @property
    def unroll(self) -> int:
        """Steps of a short loop that are compiled as one. On a GPU each is several launches."""
        return _GPU_UNROLL if self.backend == "gpu" else 1

    @property
    def presorted(self) -> bool:
        """Whether arrivals at switches are sorted as they are read, which saves a GPU a pass."""
        return self.backend == "gpu" and not self.pfc

    @property
    def layout(self) -> Layout:
        return lay_out(self.graph, self.slots, self.backend)

    @property
    def chunk_word(self) -> ChunkWord:
        return ChunkWord(self.graph, self.tick_ns, self.all_lanes, self.marks)

    @property
    def queued_word(self) -> Word[Chunk]:
        """Of a chunk in a queue under PFC, whose `port` is the one that it came in by."""
        ports, routes = self.graph.most_ports, self.graph.stride(1)
        return Word(Chunk(ports, self.tick_ns, self.all_lanes, routes, 1 + self.marks, 2))

    @property
    def all_lanes(self) -> int:
        return self.graph.hosts * self.lanes

    @property
    def tick_ps(self) -> int:
        return self.tick_ns * PS_PER_NS

    @property
    def horizon_ps(self) -> int:
        """No backlog is longer."""
        return self.depth * self.tick_ps

    @property
    def counts(self) -> int:
        """A lane's in a row: acknowledgements, drops, and perhaps trims or go-back-N's progress."""
        return 2 + (self.trims or self.goes_back)

    @property
    def count_width(self) -> int:
        """The bits of a count, which holds acknowledgements and marks, or twice the drops."""
        return 2 << (min(self.count_bits, COUNT_BITS) - 1).bit_length()

    @property
    def count_cells(self) -> int:
        """Those that hold one count of all lanes. Narrow counts share a cell."""
        if self.count_width == 2 * COUNT_BITS:
            return self.all_lanes
        return -(-self.all_lanes * self.count_width // np.iinfo(self.chunk_word.dtype).bits)

    @property
    def cells(self) -> int:
        """In a row of the calendar."""
        receipts = self.echoes * self.layout.received_slots * self.all_lanes
        feedback = self.counts * self.count_cells + receipts
        return self.layout.cells + feedback + self.pfc * self.graph.link_count

    @property
    def seed_bytes(self) -> int:
        """A generous estimate of one seed's memory: two states, and a tick's scratch space."""
        graph, (router, control) = self.graph, self.needs
        carried = 8 * self.echoes + 4 * self.goes_back
        calendar = (8 + carried) * self.depth * self.cells
        tables = (
            (40 + self.queued) * self.flows
            + 4 * self.counters
            + 8 * (1 + router.words) * self.connections
            + 8 * (2 + control.words) * self.keys
        )
        links = (100 + 8 * self.samples) * graph.link_count
        links += (self.queued_word.dtype().itemsize + carried) * self.ring * graph.link_count
        lanes = (200 + 16 * router.words + 8 * control.words + 12 * self.notices) * self.all_lanes
        faults = 16 * self.epochs + self.states * (50 * graph.link_count + graph.counts[1] ** 2)
        scratch = 300 * self.layout.cells + 50 * self.flows
        scratch += (300 + 40 * self.detours * graph.most_ports) * self.all_lanes
        return 2 * (calendar + tables + links + lanes) + faults + scratch

    @property
    def summary_bytes(self) -> int:
        by_task = 48 * self.flows + 80 * self.graph.link_count
        return 500 + 24 * self.jobs + self.off_network * by_task

    @property
    def clock(self) -> type[np.signedinteger]:
        """For picoseconds from the start of this tick, with room for a slot's number below."""
        return np.int32 if self.horizon_ps << max(self.slot_bits, 2) < 2**31 else np.int64

    @property
    def slot_bits(self) -> int:
        return (self.layout.most_slots - 1).bit_length()


def fit_shape(scenario: Scenario, streams: Streams, lanes: int = 0, slots: Ints | int = 0) -> Shape:
    """A shape with at least that many lanes and slots, but no more than any seed could need."""
    network, flows, routing = scenario.network, scenario.tasks, scenario.routing
    likely_lanes = streams.lanes(streams.likely)
    lanes = min(max(lanes, likely_lanes), streams.lanes(streams.enough))
    likely_slots, most_slots = _slots(scenario, np.array([[likely_lanes + 1], [2**31]]))

    router, control = split(scenario.router)[0], split(scenario.control)[0]
    needs = [inspect(policy, network.graph.routes, network.tick_ns) for policy in (router, control)]
    hands_on = needs[0].words or any(each.sent_bytes for each in needs)
    per_chunk = scenario.router.routes_at_once != 1
    lag = scenario.ticks(routing.telemetry_delay + routing.processing_delay)
    samples = lag // scenario.ticks(routing.telemetry_interval) + 2

    detours = any(fault.loss == ALL_LOST for fault in scenario.faults)
    times = flows.start_ns, flows.gap_ns, flows.jitter_ns
    guessed = bool((streams.likely < streams.enough).any())
    by_key = control.overrides("pace") or scenario.control.per_connection
    deferred, pfc = deferred_ticks(scenario), scenario.queue == "pfc"
    distant = scenario.ticks(int(network.delay_ns.max())) > _LONGEST_HOP
    waits = distant or scenario.goes_back or deferred > 0 or (pfc and bool(scenario.faults))
    phased = np.array([workload.phased for workload in scenario.workloads])
    sparse = lanes >= _MANY_LANES
    packs = sparse and not scenario.goes_back  # under which a chunk's copies can be in flight
    most_in_flight = int(_most_in_flight(scenario, streams).max()) if packs else 2**COUNT_BITS
    return Shape(
        graph=network.graph,
        tick_ns=network.tick_ns,
        router=router,
        control=control,
        marks=scenario.marks,
        moves=not per_chunk and (router.overrides("update") or router.overrides("on_ack")),
        per_chunk=per_chunk,
        queue=scenario.queue,
        goes_back=scenario.goes_back,
        lossy=scenario.lossy,
        stretched=scenario.marks and scenario.transport.ecn.pmax < 1,
        lanes=round_up(lanes),
        sparse=sparse,
        count_bits=min(1 << (max(most_in_flight, 1).bit_length() - 1).bit_length(), COUNT_BITS),
        slots=Slots.of(np.clip(slots, likely_slots, most_slots)),
        depth=round_up(scenario.ticks(_longest_wait_ns(scenario, streams, lanes)) + 2),
        ring=_likely_ring(scenario, streams, lanes) if pfc else 0,
        notices=_LIKELY_NOTICES * (deferred > 0),
        samples=round_up(samples) if scenario.router.telemetry else 0,
        flows=_table(len(flows)),
        counters=_table(flows.counters) if (flows.wait != NONE).any() else 0,
        connections=_table(int(flows.connection.max()) + 1) if hands_on else 0,
        keys=_table(int(flows.hash_key.max()) + 1) if by_key else 0,
        shared_keys=by_key and bool((flows.hash_key != flows.connection).any()),
        epochs=round_up(max(len(scenario.epochs.starts) + 1, 8)) if scenario.faults else 0,
        states=round_up(len(scenario.epochs.holding)) if scenario.faults else 0,
        detours=detours,
        timed=detours or waits or scenario.off_network or any(x.any() for x in times),
        distant=distant,
        off_network=scenario.off_network,
        queued=bool(flows.behind.any()),
        jobs=round_up(max(len(scenario.workloads), 4)),
        sequences=any(workload.steps for workload in scenario.workloads),
        energy=scenario.draw is not None,
        guessed=guessed,
        triggered=guessed and bool((~phased[flows.workload] & (flows.wait != NONE)).any()),
    )


def with_all_rings(shape: Shape, scenario: Scenario) -> Shape:
    """With room for all full chunks that a switch can hold, and all that a lane can lose."""
    flows, transport = scenario.tasks, scenario.transport
    chunks = min(-(-int(flows.size.max()) // transport.chunk), transport.window // transport.chunk)
    late = int(scenario.memory.needed.max()) * shape.graph.most_ports
    held = (scenario.spec.topology.shared_buffer + late) // (transport.chunk + transport.header)
    ring, notices = (_ring_for(n) for n in (held + shape.all_lanes, chunks))
    return replace(shape, ring=ring * shape.pfc, notices=notices * (shape.notices > 0))


def _table(rows: int) -> int:
    return round_up(max(rows, 64))


def deferred_ticks(scenario: Scenario) -> int:
    """The part of retry_delay that the notice of a drop spends outside the calendar."""
    ticks = scenario.ticks(scenario.transport.retry_delay or 0)
    defers = scenario.lossy and not scenario.goes_back and ticks > _LONGEST_NOTICE
    return int(ticks - 1) * defers


def notice_ns(scenario: Scenario, path_ns: Any) -> Any:
    """How far ahead the calendar holds the notice of a drop."""
    delay = scenario.transport.retry_delay
    if delay is None or scenario.goes_back or not scenario.lossy:
        return 2 * path_ns
    return np.full_like(path_ns, delay - deferred_ticks(scenario) * scenario.network.tick_ns)


def _most_in_flight(scenario: Scenario, streams: Streams) -> Ints:
    """[stream] The chunks of one of its lanes."""
    chunk, window = scenario.transport.chunk, scenario.transport.window
    return np.minimum(-(-streams.largest // chunk), window // chunk)


def _likely_ring(scenario: Scenario, streams: Streams, lanes: int) -> int:
    """Enough for the flows to one host and a few that collide, or for all that PFC lets in."""
    flows, graph, transport = scenario.tasks, scenario.network.graph, scenario.transport
    targets = np.atleast_2d(flows.dst)[0]
    pairs = np.unique(np.atleast_2d(flows.src)[0] * graph.hosts + targets)
    senders = np.bincount(pairs % graph.hosts).max()
    chunks = int(_most_in_flight(scenario, streams).max()) * max(int(senders), 4 * lanes)
    held = scenario.spec.topology.shared_buffer // (transport.chunk + transport.header)
    return _ring_for(min(chunks, held, _LIKELY_ENTRIES // graph.link_count))


def _ring_for(entries: int) -> int:
    return 1 << max(entries - 1, 63).bit_length()


def _longest_wait_ns(scenario: Scenario, streams: Streams, lanes: int) -> int:
    """Of a chunk on a link, or of a sender for feedback.

    The chunks in flight bound every backlog, so a huge buffer needs no huge calendar.
    """
    network, flows, transport = scenario.network, scenario.tasks, scenario.transport
    per_lane, seed = _most_in_flight(scenario, streams), streams.host // network.graph.hosts
    in_flight = min(int(np.bincount(seed, per_lane * 1.0 * streams.widths(lanes)).max()), 2**62)
    slowest = slowest_speeds(scenario.faults, network.graph)
    cost = network.byte_cost * FULL_SPEED // slowest
    capacity = np.maximum(scenario.capacity_ps(slowest), scenario.capacity_ps())
    wire = wire_ps(transport.chunk + transport.header, cost)
    backlog = capacity * (scenario.queue != "pfc")  # which has queues of its own
    if not scenario.goes_back:  # or else a chunk's copies can be in flight beside it
        backlog = np.minimum(backlog, np.minimum(in_flight, 2**62 // wire) * wire)
    tick_ps = network.tick_ns * PS_PER_NS
    if scenario.queue == "trim":  # headers can take half of a link
        backlog = np.minimum(capacity, 2 * backlog + tick_ps) + tick_ps
    ahead_ns = np.maximum(backlog, wire) // PS_PER_NS + 1 + network.delay_ns
    path_ns = int(network.path_delay_ns(flows.src, flows.dst).max())
    notices_ns = int(notice_ns(scenario, path_ns)) * scenario.lossy
    return max(int(ahead_ns.max()), (1 + (scenario.queue == "trim")) * path_ns, notices_ns)


def _slots(scenario: Scenario, short_chunks: Ints) -> Ints:
    """[case, link] The most chunks that it can finish in a tick, if at most so many are short."""
    network, transport, sizes = scenario.network, scenario.transport, scenario.tasks.size
    tails: Ints = sizes - sizes // transport.chunk * transport.chunk  # quicker than NumPy's %
    tails = tails[tails > 0]
    of_hosts = network.graph.link_tiers == 0  # they send and receive in step, so they are alike
    cost = np.where(of_hosts, network.byte_cost[of_hosts].min(), network.byte_cost)
    full = wire_ps(transport.chunk + transport.header, cost)
    short = wire_ps(int(tails.min(initial=transport.chunk)) + transport.header, cost)
    room = network.tick_ns * PS_PER_NS - 1
    copies = len(tails) * (network.tick_ns if scenario.goes_back else 1)
    shorts = np.minimum(np.minimum(short_chunks, copies), room // short)
    slots: Ints = 1 + shorts + (room - shorts * short) // full
    return slots

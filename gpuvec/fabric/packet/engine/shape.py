"""What fixes the sizes of the engine's arrays, and so what one compilation can serve."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpuvec.fabric.model.graph import Graph
from gpuvec.fabric.model.topology import PS_PER_NS
from gpuvec.fabric.packet.calls import Needs, inspect
from gpuvec.fabric.packet.engine.support.layout import Layout, Slots, lay_out
from gpuvec.fabric.packet.engine.support.packing import ChunkWord
from gpuvec.inputs.policy import Structure

_GPU_UNROLL = 64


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
    lanes: int  # flows that a host can have under way
    slots: Slots
    depth: int  # ticks that the calendar covers
    samples: int  # of telemetry, kept until they are visible; 0 with none
    flows: int
    counters: int  # 0 if no flow waits for another
    connections: int  # 0 if flows have nothing to hand on
    epochs: int  # of the faults; 0 with none
    detours: bool  # whether a link can be dead
    timed: bool  # whether a flow can wait for a time, so that ticks can be idle
    jobs: int  # workloads; this and the next four matter only to a seed's summary
    sequences: bool
    energy: bool
    guessed: bool  # whether a host's lanes may be too few
    triggered: bool  # whether a flow that has no lane for certain waits for a counter
    backend: Literal["cpu", "gpu"] = "cpu"  # whose form the program has; either runs anywhere

    @property
    def family(self) -> Hashable:
        """What scenarios must have in common to share a shape."""
        return self.graph, self.tick_ns, self.router, self.control, self.marks, self.moves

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
    def unroll(self) -> int:
        """Steps of a short loop that are compiled as one. On a GPU each is several launches."""
        return _GPU_UNROLL if self.backend == "gpu" else 1

    @property
    def layout(self) -> Layout:
        return lay_out(self.graph, self.slots, self.backend)

    @property
    def chunk_word(self) -> ChunkWord:
        return ChunkWord(self.graph, self.tick_ns, self.all_lanes, self.marks)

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
    def cells(self) -> int:
        """In a row of the calendar."""
        return self.layout.cells + (2 + self.echoes * self.layout.received_slots) * self.all_lanes

    @property
    def seed_bytes(self) -> int:
        """A generous estimate of one seed's memory: two states, and a tick's scratch space."""
        graph, (router, control) = self.graph, self.needs
        calendar = 8 * (1 + self.echoes) * self.depth * self.cells
        tables = 40 * self.flows + 4 * self.counters + 8 * (1 + router.words) * self.connections
        links = (100 + 8 * self.samples) * graph.link_count
        lanes = (200 + 16 * router.words + 8 * control.words) * self.all_lanes
        faults = self.epochs * (50 * graph.link_count + graph.counts[1] ** 2)
        scratch = 300 * self.layout.cells + 50 * self.flows
        scratch += (300 + 40 * self.detours * graph.most_ports) * self.all_lanes
        return 2 * (calendar + tables + links + lanes) + faults + scratch

    @property
    def summary_bytes(self) -> int:
        return 400 + 24 * self.jobs

    @property
    def clock(self) -> type[np.signedinteger]:
        """For picoseconds from the start of this tick, with room for a slot's number below."""
        return np.int32 if self.horizon_ps << max(self.slot_bits, 2) < 2**31 else np.int64

    @property
    def slot_bits(self) -> int:
        return (self.layout.most_slots - 1).bit_length()

"""What every type of workload is planned as: phases of flows, with a barrier after each."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from gpuvec.fabric.model.flows import Flows, make_flows, pick
from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.workloads.luck import Luck


class Phases(NamedTuple):
    """No phase is empty, and a connection has at most one flow in each.

    All but `phase` have a leading axis of seeds, if seeds differ in them. A flow that a seed lacks
    then has a size of 0, and a connection that it lacks leads from a host to itself.
    """

    src: Ints  # [connection]
    dst: Ints  # [connection]
    connection: Ints  # [flow]
    size: Ints  # [flow]
    phase: Ints  # [flow] from 0, in rising order
    offset_ns: Ints  # [flow] its start within the phase

    @classmethod
    def from_sizes(cls, src: Ints, dst: Ints, size: Ints) -> "Phases":
        """From size[phase, connection], leaving out the zeros."""
        phase, connection = np.divmod(np.flatnonzero(size), len(src))
        at_once = np.broadcast_to(np.int64(0), phase.shape)
        return cls(src, dst, connection, size[size > 0], phase, at_once)

    def table(self, **columns: Any) -> Flows:
        """Counter k counts the finished flows of phase k."""
        firsts = np.flatnonzero(np.diff(self.phase, prepend=-1))
        counts = np.add.reduceat(self.size > 0, firsts, axis=-1, dtype=np.int64)
        return make_flows(
            src=pick(self.src, self.connection),
            dst=pick(self.dst, self.connection),
            size=self.size,
            wait=self.phase - 1,  # which is NONE in the first
            threshold=pick(np.insert(counts, 0, 0, axis=-1), self.phase),
            signal_finished=self.phase,
            connection=self.connection,
            hash_key=self.connection,
            **columns,
        )


class Pattern(ABC):
    """A checked workload. Making one builds no table, so its size can be judged first."""

    flows: int  # at most, in one turn
    length: int = 1  # the phases of one turn
    ranks: frozenset[int] = frozenset()  # the hosts that take part in collectives
    bus_bytes: float = 0.0  # of one turn
    experts: int = 0  # whose popularity is drawn in one turn, counted anew in each round
    drawn: bool = False  # whether `luck` matters
    bursts: bool = True  # whether a phase's flows may well be in flight all at once
    remedy: str = "use fewer hosts or rounds"  # for too many flows

    @abstractmethod
    def phases(self, luck: Luck, turns: int) -> Phases:
        """Of `turns` runs of the workload, one after another."""

    def pauses(self) -> Ints:
        """[length + 1, 2] The time and jitter, in ns, before each phase and after the last."""
        return np.zeros((self.length + 1, 2), np.int64)

    def table(self, luck: Luck) -> Flows:
        """As a workload of its own."""
        return self.phases(luck, 1).table()

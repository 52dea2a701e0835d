"""A checked fabric scenario: all that the engine and the replay have in common."""

from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuvec.energy.draw import Draw
from gpuvec.fabric.model.clos import Tiers
from gpuvec.fabric.model.faults import ALL_LOST, Fault
from gpuvec.fabric.model.flows import Flows, Traffic, Workload
from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.model.keys import Fabric, Routing, Transport
from gpuvec.fabric.model.purposes import JITTER
from gpuvec.fabric.model.topology import Network
from gpuvec.fabric.policies.base import Control, Router
from gpuvec.runtime import simulator
from gpuvec.runtime.draws import Bits, draw

ONE = 1024  # of the fixed-point numbers in adaptive routing


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scenario(simulator.Scenario):
    kind = "fabric"
    time_limit_ns: int
    network: Network
    built_from: Tiers  # the network as keys and files describe it, which no engine reads
    spec: Fabric  # its checked keys, with the defaults that suit its network
    router: Router
    control: Control
    moved_defaults: frozenset[str]  # the paths of those that had to follow the network
    flows: Flows  # of its own seed, where seeds differ
    workloads: tuple[Workload, ...]
    traffic: Traffic | None  # None once `flows` are those of every seed
    faults: tuple[Fault, ...]
    draw: Draw | None

    def __repr__(self) -> str:
        return f"<fabric {self.name!r}: {self.network.graph.hosts} hosts, {len(self.flows)} flows>"

    @property
    def keys(self) -> dict[str, Any]:
        return {"router": self.router.name} | super().keys

    @property
    def label(self) -> str:
        return ", ".join(self.keys.values())

    @property
    def unchanged_since(self) -> int:
        read = {"transport.window", "topology.buffer"}
        read |= {"routing.detection_delay"} if self.faults else set()
        if self.router.telemetry:
            read |= {"routing.telemetry_interval", "routing.telemetry_delay", "routing.cooldown"}
        return 2 if self.moved_defaults & read else 1

    @property
    def cut_short(self) -> str:
        lasting = any(fault.until_ns is None and fault.loss == ALL_LOST for fault in self.faults)
        remedy = "check whether a fault cuts them off, or " * lasting + "raise time_limit"
        return f"reached the time limit with flows unfinished; {remedy}"

    @property
    def transport(self) -> Transport:
        return self.spec.transport

    @property
    def routing(self) -> Routing:
        return self.spec.routing

    @property
    def drawn(self) -> bool:
        """Whether each seed has flows or faults of its own, which `for_seed` makes."""
        return self.traffic is not None or any(fault.drawn is not None for fault in self.faults)

    @property
    def background(self) -> NDArray[np.bool_]:
        """[flow] Whether it is left out of the completion time."""
        return np.array([workload.background for workload in self.workloads])[self.flows.workload]

    @property
    def marks(self) -> bool:
        """Whether switches mark chunks, which they do only for a policy that asks."""
        return self.router.marks or self.control.marks

    def for_seed(self, seed: int) -> "Scenario":
        flows = self.traffic.flows(int(seed)) if self.traffic else self.flows
        return replace(self, flows=flows, traffic=None, faults=self.faults_of(int(seed)))

    def for_seeds(self, seeds: NDArray[np.uint32]) -> "Scenario":
        """Draws for several seeds at once. What they differ in has a leading axis of seeds."""
        seeds = np.asarray(seeds, np.uint32)
        flows = self.traffic.tables(seeds) if self.traffic else self.flows
        return replace(self, flows=flows, traffic=None, faults=self.faults_of(seeds[:, None]))

    def faults_of(self, seed: Bits) -> tuple[Fault, ...]:
        return tuple(fault.for_seed(seed, number) for number, fault in enumerate(self.faults))

    def ecn_thresholds(self) -> tuple[Ints, Ints]:
        """[link] The low and the high one, in bytes. A default gives way to one that is given."""
        ecn, room = self.transport.ecn, np.minimum(self.network.buffers, self.transport.window)
        low = room // 5 if ecn.low is None else np.full_like(room, ecn.low)
        high = np.maximum(4 * room // 5, low) if ecn.high is None else np.full_like(room, ecn.high)
        return np.minimum(low, high), high

    def ticks(self, ns: Any) -> Any:
        """A time, or an array of them, in ticks, rounded up."""
        return -(-ns // self.network.tick_ns)

    @property
    def weights(self) -> list[float]:
        """[choice] The weights of a route's first choice, which is made at tier 1."""
        return self.routing.weights or [1] * self.network.graph.fanouts[1]

    def choice_bounds(self) -> list[int]:
        """A route's first choice is how many of these its draw, which is below 2**32, reaches."""
        *partial, total = accumulate(map(Fraction, self.weights))
        return [int(part * 2**32 / total) for part in partial]


def jitter_ticks(seed: Bits, key: Bits, most: Any) -> Any:
    """What a seed adds to the starts of flows, given as arrays: 0 to `most` ticks."""
    return draw(seed, JITTER, key).astype("int64") * (most + 1) >> 32

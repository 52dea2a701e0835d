"""A checked fabric scenario: all that the engine and the replay have in common."""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuvec.energy.draw import Draw
from gpuvec.fabric.model.clos import Tiers
from gpuvec.fabric.model.faults import ALL_LOST, Epochs, Fault, epochs_of
from gpuvec.fabric.model.keys import DELAYS, RATES, Fabric, Routing, Transport
from gpuvec.fabric.model.network import FULL_SPEED, SHORTEST_WIRE_PS, Ints, Network, drain_ps
from gpuvec.fabric.model.pfc import Memory, divide_memory
from gpuvec.fabric.model.purposes import JITTER
from gpuvec.fabric.model.tasks import Tasks, Traffic, Workload
from gpuvec.fabric.policies.base import Control, Router
from gpuvec.inputs.settings import Setting, find_setting
from gpuvec.inputs.units import TIME
from gpuvec.runtime import simulator
from gpuvec.runtime.draws import Bits, draw

ONE = 1024  # of the fixed-point numbers in adaptive routing
_IN_CHUNKS = (
    *("routing.flowlet", "transport.ecn.low", "transport.ecn.high"),
    *("topology.shared_buffer", "topology.pfc.headroom", "topology.pfc.resume"),
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scenario(simulator.Scenario):
    kind = "fabric"
    packets: bool  # whether it is run at the packet level, and not the flow level
    time_limit_ns: int
    network: Network
    built_from: Tiers  # the network as keys and files describe it, which no engine reads
    spec: Fabric  # its checked keys, with the defaults that suit its network
    router: Router
    control: Control
    moved_defaults: frozenset[str]  # the paths of those that had to follow the network
    marking_ns: tuple[int, int] | None  # the control's own defaults for ECN's thresholds
    buffers_follow_speed: bool  # as the control's own default for them does
    longest_rtt_ns: int
    tasks: Tasks  # of its own seed, where seeds differ
    workloads: tuple[Workload, ...]
    traffic: Traffic | None  # None once `tasks` are those of every seed
    faults: tuple[Fault, ...]
    draw: Draw | None

    def __repr__(self) -> str:
        return f"<fabric {self.name!r}: {self.network.gpus} hosts, {len(self.tasks)} flows>"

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
        lasting = [fault for fault in self.faults if fault.until_ns is None]
        if any(fault.paused and fault.at_ns < self.time_limit_ns for fault in lasting):
            return (
                "left flows unfinished, and a fault pauses links for good, which is a deadlock for "
                "all behind them; give it an 'until'"
            )
        cuts = any(fault.loss == ALL_LOST for fault in lasting)
        remedy = "check whether a fault cuts them off, or " * cuts + "raise time_limit"
        return f"reached the time limit with flows unfinished; {remedy}"

    @property
    def transport(self) -> Transport:
        return self.spec.transport

    @property
    def routing(self) -> Routing:
        return self.spec.routing

    @property
    def queue(self) -> str:
        return str(self.spec.topology.queue) if self.packets else "drop"

    @cached_property
    def memory(self) -> Memory:
        """Of the switches, under PFC."""
        return divide_memory(self.spec, self.network)

    @property
    def lossy(self) -> bool:
        """Whether a chunk can vanish, so that only a timeout or a later chunk tells its sender."""
        overflows = self.memory.lacking.any() if self.queue == "pfc" else self.queue == "drop"
        return bool(overflows) or any(fault.loss for fault in self.faults)

    @property
    def reorders(self) -> bool:
        """Whether a flow's chunks can take different routes while all links are up."""
        router = self.router
        pinned = router.is_built_in and router.draws_per and router.routes_at_once == 1
        return not pinned and self.network.graph.routes > 1

    @property
    def goes_back(self) -> bool:
        """Whether go-back-N can act. With nothing lost or out of order, it changes nothing."""
        return self.transport.recovery == "go_back_n" and (self.lossy or self.reorders)

    @property
    def can_deadlock(self) -> bool:
        """Whether faults pause links at the time limit, and none of those will end."""
        limit = self.ticks(self.time_limit_ns)

        def holds(fault: Fault) -> bool:
            at, until = map(self.ticks, fault.spans_ns())
            return bool(((at <= limit) & (limit < until)).any())

        return {fault.until_ns for fault in self.faults if fault.paused and holds(fault)} == {None}

    @property
    def drawn(self) -> bool:
        """Whether each seed has flows or faults of its own, which `for_seed` makes."""
        return self.traffic is not None or any(fault.drawn is not None for fault in self.faults)

    @property
    def background(self) -> NDArray[np.bool_]:
        """[flow] Whether it is left out of the completion time."""
        return np.array([workload.background for workload in self.workloads])[self.tasks.workload]

    @property
    def marks(self) -> bool:
        """Whether switches mark chunks, which they do only for a policy that asks."""
        return self.router.marks or self.control.marks

    @property
    def epochs(self) -> Epochs:
        """They are the same for all seeds, and may be many."""
        faults = tuple(fault._replace(cables=()) for fault in self.faults)  # type: ignore[arg-type]
        given = faults, self.network.tick_ns, self.routing.detection_delay
        return self.document.once("epochs", given, lambda: epochs_of(*given))

    @cached_property
    def off_network(self) -> bool:
        """Whether any task can be a computation, or cross a scale-up switch."""
        return bool(self.network.servers.rate or self.tasks.work_ns.any())

    def for_seed(self, seed: int) -> "Scenario":
        flows = self.traffic.flows(int(seed)) if self.traffic else self.tasks
        return replace(self, tasks=flows, traffic=None, faults=self.faults_of(int(seed)))

    def for_seeds(self, seeds: NDArray[np.uint32]) -> "Scenario":
        """Draws for several seeds at once. What they differ in has a leading axis of seeds."""
        seeds = np.asarray(seeds, np.uint32)
        flows = self.traffic.tables(seeds) if self.traffic else self.tasks
        return replace(self, tasks=flows, traffic=None, faults=self.faults_of(seeds[:, None]))

    def faults_of(self, seed: Bits) -> tuple[Fault, ...]:
        return tuple(fault.for_seed(seed, number) for number, fault in enumerate(self.faults))

    def ecn_thresholds(self) -> tuple[Ints, Ints]:
        """[link] The low and the high one, in bytes. A default gives way to one that is given."""
        ecn, buffers = self.transport.ecn, self.network.buffers
        room = np.minimum(buffers, self.transport.window)
        low, high = room // 5, 4 * room // 5
        if self.marking_ns:
            low, high = (self.network.rates // 10**6 * ns // 8000 for ns in self.marking_ns)
            if self.queue != "pfc":
                low, high = np.minimum(low, buffers // 5), np.minimum(high, 4 * buffers // 5)
        low = low if ecn.low is None else np.full_like(room, ecn.low)
        high = np.maximum(high, low) if ecn.high is None else np.full_like(room, ecn.high)
        return np.minimum(low, high), high

    @property
    def thresholds_follow_speed(self) -> bool:
        """Whether they are the control's own, which are stated for a link's rate."""
        ecn = self.transport.ecn
        return self.marking_ns is not None and ecn.low is None and ecn.high is None

    def capacity_ps(self, speed: Any = FULL_SPEED) -> Ints:
        """[..., link] The time that a full buffer takes to drain at that speed; 0 for a host."""
        buffers, cost = self.network.buffers, self.network.byte_cost * FULL_SPEED // speed
        if self.buffers_follow_speed:
            least = np.minimum(buffers, self.transport.chunk + self.transport.header)
            buffers = np.maximum(buffers * speed // FULL_SPEED, least)
        return np.asarray(np.maximum(drain_ps(buffers, cost), SHORTEST_WIRE_PS) * (buffers > 0))

    @property
    def marking_stretch(self) -> int:
        """1 / ecn.pmax, in 1/65,536."""
        return round(2**16 / self.transport.ecn.pmax)

    def ticks(self, ns: Any) -> Any:
        """A time, or an array of them, in ticks, rounded up."""
        if isinstance(ns, np.ndarray) and ns.size > 1 and not any(ns.strides):
            return np.broadcast_to(self.ticks(ns.flat[0]), ns.shape)  # which takes no memory either
        return -(-ns // self.network.tick_ns)

    @property
    def weights(self) -> list[float]:
        """[choice] The weights of a route's first choice, which is made at tier 1."""
        return self.routing.weights or [1] * self.network.graph.fanouts[1]

    def choice_bounds(self) -> list[int]:
        """A route's first choice is how many of these its draw, which is below 2**32, reaches."""
        *partial, total = accumulate(map(Fraction, self.weights))
        return [int(part * 2**32 / total) for part in partial]

    def setting(self, path: str) -> Setting:
        """With the value that a file or another key gives it, where its own key has none."""
        spec, network, source = self.spec, self.network, self.document.source
        for index, workload in enumerate(self.workloads):
            if path.startswith(f"workloads.{index}."):
                return find_setting(workload.spec, path, source, skip=2)
        flows, tiers = self.tasks, self.built_from
        implied = {
            **{f"topology.{key}": t.rates[0] for key, t in zip(RATES, tiers, strict=False)},
            **{f"topology.{key}": t.link_delay_ns for key, t in zip(DELAYS, tiers, strict=False)},
            "topology.uplink_bandwidth": network.rates_up(1),
            "topology.switch_delay": tiers[0].switch_delay_ns,
            "topology.buffer": tiers[0].buffer_down,
            "topology.gpus": network.gpus,
            "topology.pfc.headroom": self.memory.headroom.max(),
            "routing.weights": self.weights,
            "transport.retry_delay": self.transport.retry_delay
            or 2 * network.path_delay_ns(flows.src, flows.dst).max(),
        }
        for key, by_link in zip(("low", "high"), self.ecn_thresholds(), strict=True):
            implied[f"transport.ecn.{key}"] = by_link[network.graph.hosts :].min()
        for index, fault in enumerate(self.faults):
            implied[f"faults.{index}.count"] = fault.times
            implied[f"faults.{index}.loss"] = fault.loss / ALL_LOST
            implied[f"faults.{index}.speed"] = fault.speed / FULL_SPEED
            if spec.faults[index].share is None:
                implied[f"faults.{index}.share"] = 1
        found, chunk = find_setting(spec, path, source), self.transport.chunk
        if path in ("topology.buffer", "transport.window"):
            least = chunk + self.transport.header * (path == "topology.buffer")
            found = replace(found, least=least, resolution=chunk)
        elif path in _IN_CHUNKS:
            found = replace(found, resolution=chunk)
        elif path.startswith(("routing.", "transport.dcqcn.")) and found.unit is TIME:
            found = replace(found, resolution=network.tick_ns / TIME.grains)
        return found.at(implied[path]) if path in implied else found


def jitter_ticks(seed: Bits, key: Bits, most: Any, rank: Bits = 0) -> Any:
    """What a seed adds to the starts of flows, given as arrays: 0 to `most` ticks."""
    return draw(seed, JITTER, key, rank).astype("int64") * (most + 1) >> 32

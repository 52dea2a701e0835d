"""A checked fabric scenario: all that the engine and the replay have in common."""

import warnings
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate
from typing import Any, ClassVar

from gpuvec.core.document import Document
from gpuvec.core.draws import Bits, draw
from gpuvec.core.errors import InputError, InputWarning
from gpuvec.core.schema import validate
from gpuvec.core.units import show_time
from gpuvec.energy.draw import Draw, read_draw
from gpuvec.fabric import schema
from gpuvec.fabric.flows import Flows
from gpuvec.fabric.topo_file import read_topo
from gpuvec.fabric.topology import Clos, Network
from gpuvec.fabric.workloads import Workload, compile_workloads

ONE = 1024  # of the fixed-point numbers in adaptive routing

# The purposes of the fabric's random draws. Candidate i of a connection draws for CANDIDATE + i.
JITTER, ECMP, SPRAY, TIE, MOVE, CANDIDATE = range(1, 7)


@dataclass(frozen=True, eq=False, repr=False)
class Scenario:
    kind: ClassVar[str] = "fabric"
    repeat: ClassVar[int] = 1
    name: str
    description: str
    seed: int
    document: Document
    time_limit_ns: int
    network: Network
    transport: schema.Transport
    routing: schema.Routing
    flows: Flows
    workloads: tuple[Workload, ...]
    draw: Draw | None

    def __repr__(self) -> str:
        return f"<fabric {self.name!r}: {self.network.clos.hosts} hosts, {len(self.flows)} flows>"

    def ticks(self, ns: Any) -> Any:
        """A time, or an array of them, in ticks, rounded up."""
        return -(-ns // self.network.tick_ns)

    def spine_bounds(self) -> list[int]:
        """A draw below 2**32 chooses the spine whose number is how many of these it reaches."""
        weights = self.routing.weights or [1] * self.network.clos.spines
        *partial, total = accumulate(map(Fraction, weights))
        return [int(part * 2**32 / total) for part in partial]


def jitter_ticks(seed: Bits, flow: Bits, most: Any) -> Any:
    """What a seed adds to the starts of flows, given as arrays: 0 to `most` ticks."""
    return draw(seed, JITTER, flow).astype("int64") * (most + 1) >> 32


def parse(document: Document) -> Scenario:
    spec = validate(schema.Fabric, document.content, document)
    network = _network(spec.topology, document)
    _check_fit(spec, network, document.source)
    given = spec.workloads, network.clos.hosts
    flows, workloads = document.once("flows", given, lambda: compile_workloads(*given, document))
    if (latest := int(flows.start_ns.max())) >= spec.time_limit:
        warnings.warn(
            f"{document.source}: a flow starts at {show_time(latest)}, which is not before the "
            f"time_limit of {show_time(spec.time_limit)}; check its unit, or raise the limit",
            InputWarning,
            stacklevel=3,
        )
    gpu_draw = read_draw(spec.energy, document)
    return Scenario(
        name=document.name,
        description=spec.description,
        seed=spec.seed,
        document=document,
        time_limit_ns=spec.time_limit,
        network=network,
        transport=spec.transport,
        routing=spec.routing,
        flows=flows,
        workloads=workloads,
        draw=gpu_draw,
    )


def _network(spec: schema.Topology, document: Document) -> Network:
    """The file's network or a uniform one, changed by the keys that the scenario gives."""
    given = spec.model_fields_set
    if spec.file is None:
        network = Network(
            clos=Clos(spec.leaves, spec.spines, spec.hosts_per_leaf),
            host_rate=spec.bandwidth,
            spine_rates=(spec.bandwidth,) * spec.spines,
            host_delay_ns=spec.delay,
            uplink_delay_ns=spec.delay,
            leaf_delay_ns=spec.switch_delay,
            spine_delay_ns=spec.switch_delay,
            leaf_down_buffer=spec.buffer,
            leaf_up_buffer=spec.buffer,
            spine_buffer=spec.buffer,
        )
    elif clash := sorted(given & {"leaves", "spines", "hosts_per_leaf"}):
        raise InputError(
            f"{document.source}: topology.{clash[0]}: 'file' gives this too; remove one of them, "
            'or replace the whole section, as in topology={"file": "x.topo"}'
        )
    else:
        network = read_topo(document.file(spec.file), spec.buffer)
    spines = network.clos.spines
    changes: dict[str, Any] = {}
    if "bandwidth" in given:
        changes.update(host_rate=spec.bandwidth, spine_rates=(spec.bandwidth,) * spines)
    if "delay" in given:
        changes.update(host_delay_ns=spec.delay, uplink_delay_ns=spec.delay)
    if "switch_delay" in given:
        changes.update(leaf_delay_ns=spec.switch_delay, spine_delay_ns=spec.switch_delay)
    if "buffer" in given:
        changes |= dict.fromkeys(
            ["leaf_down_buffer", "leaf_up_buffer", "spine_buffer"], spec.buffer
        )
    if (rates := spec.uplink_bandwidth) is not None:
        changes.update(spine_rates=tuple(rates * spines if len(rates) == 1 else rates))
    if spec.uplink_delay is not None:
        changes.update(uplink_delay_ns=spec.uplink_delay)
    return replace(network, **changes)


def _check_fit(spec: schema.Fabric, network: Network, source: str) -> None:
    """The checks that span sections."""

    def require(holds: bool, key: str, problem: str) -> None:
        if not holds:
            raise InputError(f"{source}: {key}: {problem}")

    clos, weights = network.clos, spec.routing.weights
    require(
        clos.leaf_ports <= schema.MAX_PORTS,
        "topology",
        f"a leaf has {clos.leaf_ports} ports, and the limit is {schema.MAX_PORTS}; "
        "use fewer spines or hosts per leaf",
    )
    require(
        len(network.spine_rates) == clos.spines,
        "topology.uplink_bandwidth",
        f"{len(network.spine_rates)} rates for {clos.spines} spines; give one, or one per spine",
    )
    buffer = min(network.leaf_down_buffer, network.leaf_up_buffer, network.spine_buffer)
    chunk = spec.transport.chunk + spec.transport.header
    require(
        buffer >= chunk,
        "topology.buffer",
        f"{buffer} B is smaller than a chunk with its header ({chunk} B); "
        "raise the buffer or lower transport.chunk",
    )
    if weights is not None:
        require(
            len(weights) == clos.spines,
            "routing.weights",
            f"{len(weights)} weights for {clos.spines} spines; give one per spine",
        )
        require(any(weights), "routing.weights", "all are 0; give a spine a positive weight")

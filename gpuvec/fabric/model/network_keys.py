"""From a scenario's `topology` to its network, and the checks that span sections."""

from dataclasses import replace
from typing import Any

from gpuvec.fabric.formats.topo_file import read_topo
from gpuvec.fabric.model import keys as schema
from gpuvec.fabric.model.clos import Clos
from gpuvec.fabric.model.topology import Network
from gpuvec.inputs.document import Document
from gpuvec.inputs.errors import InputError

MAX_LINKS = 2**22
UNSIZED = -1  # a buffer that neither a key nor a file gives, until it has its default
BUFFERS = ("leaf_down_buffer", "leaf_up_buffer", "spine_buffer", "spine_up_buffer", "core_buffer")
_WIRING = {"leaves", "spines", "hosts_per_leaf", "pods", "cores"}
# The fields of a `Network` that each key sets. A later key overrides an earlier one.
_FIELDS = {
    "bandwidth": ("host_rate", "spine_rates", "core_rate"),
    "uplink_bandwidth": ("spine_rates",),
    "core_bandwidth": ("core_rate",),
    "delay": ("host_delay_ns", "uplink_delay_ns", "core_link_delay_ns"),
    "uplink_delay": ("uplink_delay_ns",),
    "core_delay": ("core_link_delay_ns",),
    "switch_delay": ("leaf_delay_ns", "spine_delay_ns", "core_delay_ns"),
    "buffer": BUFFERS,
}


def read_network(spec: schema.Topology, document: Document) -> Network:
    """A uniform one, or the file's as changed by the keys that the scenario gives."""
    given, where = spec.model_fields_set, f"{document.source}: topology"
    if spec.file is None:
        clos = _wiring(spec, where)
        unsized: dict[str, Any] = {} if "buffer" in given else dict.fromkeys(BUFFERS, UNSIZED)
        network = Network(clos, **_fields(spec, set(_FIELDS), clos) | unsized)
    elif clash := sorted(given & _WIRING):
        raise InputError(
            f"{where}.{clash[0]}: 'file' gives this too; remove one of them, "
            'or replace the whole section, as in topology={"file": "x.topo"}'
        )
    else:
        network = read_topo(document.file(spec.file), UNSIZED)
        network = replace(network, **_fields(spec, given, network.clos))
    for key in ("core_bandwidth", "core_delay"):
        if getattr(spec, key) is not None and not network.clos.cores:
            raise InputError(f"{where}.{key}: there are no cores; remove it, or add 'pods'")
    return network


def _wiring(spec: schema.Topology, where: str) -> Clos:
    cores = spec.cores or spec.spines * spec.leaves * (spec.pods > 1)
    if cores % spec.spines:
        raise InputError(
            f"{where}.cores: {cores} cannot be shared evenly among a pod's {spec.spines} spines; "
            "use a multiple of that"
        )
    leaves = spec.pods * spec.leaves
    return Clos(leaves, spec.spines, spec.hosts_per_leaf, spec.pods, cores // spec.spines)


def _fields(spec: schema.Topology, keys: set[str], clos: Clos) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, names in _FIELDS.items():
        if key in keys and (value := getattr(spec, key)) is not None:
            values |= dict.fromkeys(names, value)
    if (rates := values.get("spine_rates")) is not None:
        rates = rates if isinstance(rates, list) else [rates]
        values["spine_rates"] = tuple(rates * clos.spines if len(rates) == 1 else rates)
    return values


def check_fit(spec: schema.Fabric, network: Network, source: str) -> None:
    """The checks that span sections."""

    def require(holds: bool, key: str, problem: str) -> None:
        if not holds:
            raise InputError(f"{source}: {key}: {problem}")

    clos, weights = network.clos, spec.routing.weights
    for kind, ports, remedy in (
        ("leaf", clos.leaf_ports, "spines or hosts per leaf"),
        ("spine", clos.spine_ports, "leaves in a pod, or cores"),
    ):
        problem = f"a {kind} has {ports} ports, and the limit is {schema.MAX_PORTS}"
        require(ports <= schema.MAX_PORTS, "topology", f"{problem}; use fewer {remedy}")
    problem = f"it has {clos.links:,} links, and the limit is {MAX_LINKS:,}; use fewer pods"
    require(clos.links <= MAX_LINKS, "topology", problem)
    require(
        len(network.spine_rates) == clos.spines,
        "topology.uplink_bandwidth",
        f"{len(network.spine_rates)} rates for {clos.spines} spines; give one, or one per spine",
    )
    chunk = spec.transport.chunk + spec.transport.header
    buffer = int(network.buffers.min(where=network.buffers > 0, initial=chunk))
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

"""Checks a fabric's document, once, and makes its scenario."""

import warnings

from gpuvec.energy.draw import read_draw
from gpuvec.fabric.formats.topo_file import read_topo
from gpuvec.fabric.model import clos, keys
from gpuvec.fabric.model.defaults import fit_defaults
from gpuvec.fabric.model.faults import read_faults
from gpuvec.fabric.model.flows import Flows
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.topology import Network
from gpuvec.fabric.policies import CONTROLS, ROUTERS
from gpuvec.fabric.workloads.traffic import compile_workloads
from gpuvec.inputs.document import Document
from gpuvec.inputs.errors import InputError, InputWarning
from gpuvec.inputs.policy import policy_in_force
from gpuvec.inputs.schema import validate
from gpuvec.inputs.units import show_time

_IN_A_FILE = {"leaves", "spines", "hosts_per_leaf", "pods", "cores"}


def parse(document: Document) -> Scenario:
    spec = validate(keys.Fabric, document.content, document)
    tiers = _read_topology(spec.topology, document)
    network = clos.build(tiers)
    _check_fit(spec, network, document.source)
    given = spec.workloads, network.graph.hosts, network.host_rate
    workloads, made = document.once("traffic", given, lambda: compile_workloads(*given, document))
    flows, traffic = (made, None) if isinstance(made, Flows) else (made.flows(spec.seed), made)
    if (latest := int(flows.start_ns.max())) >= spec.time_limit:
        warnings.warn(
            f"{document.source}: a flow starts at {show_time(latest)}, which is not before the "
            f"time_limit of {show_time(spec.time_limit)}; check its unit, or raise the limit",
            InputWarning,
            stacklevel=3,
        )
    gpu_draw = read_draw(spec.energy, document)
    # The default window depends on the router, whose own defaults may then move.
    router = policy_in_force(document, ROUTERS[spec.routing.policy], spec.routing)
    spec, moved = fit_defaults(spec, network, made, router)
    network = clos.build(clos.sized(tiers, spec.topology.buffer))
    return Scenario(
        name=document.name,
        description=spec.description,
        seed=spec.seed,
        document=document,
        time_limit_ns=spec.time_limit,
        network=network,
        spec=spec,
        router=policy_in_force(document, ROUTERS[spec.routing.policy], spec.routing),
        control=policy_in_force(document, CONTROLS[spec.transport.control], spec.transport),
        moved_defaults=moved,
        flows=flows,
        workloads=workloads,
        traffic=traffic,
        faults=read_faults(spec.faults, network, document.source),
        draw=gpu_draw,
    )


def _read_topology(spec: keys.Topology, document: Document) -> clos.Tiers:
    where = f"{document.source}: topology"
    if spec.file is None:
        return clos.read_tiers(spec, None, where)
    if clash := sorted(spec.model_fields_set & _IN_A_FILE):
        raise InputError(
            f"{where}.{clash[0]}: 'file' gives this too; remove one of them, "
            'or replace the whole section, as in topology={"file": "x.topo"}'
        )
    return clos.read_tiers(spec, read_topo(document.file(spec.file)), where)


def _check_fit(spec: keys.Fabric, network: Network, source: str) -> None:
    """Checks the keys that must suit the network."""
    chunk = spec.transport.chunk + spec.transport.header
    if (buffer := int(network.buffers.min(where=network.buffers > 0, initial=chunk))) < chunk:
        raise InputError(
            f"{source}: topology.buffer: {buffer} B is smaller than a chunk with its header "
            f"({chunk} B); raise the buffer or lower transport.chunk"
        )
    if (weights := spec.routing.weights) is None:
        return
    if len(weights) != (choices := network.graph.fanouts[1]):
        raise InputError(
            f"{source}: routing.weights: {len(weights)} weights for {choices} spines; "
            "give one per spine"
        )
    if not any(weights):
        raise InputError(f"{source}: routing.weights: all are 0; give a spine a positive weight")

"""Checks a fabric's document, once, and makes its scenario."""

from gpuvec.fabric.formats.topo_file import read_topo
from gpuvec.fabric.model import clos, keys, presets
from gpuvec.fabric.model.defaults import fit_defaults, scale_of
from gpuvec.fabric.model.faults import read_faults
from gpuvec.fabric.model.fidelity import check_flow_level, with_fidelity
from gpuvec.fabric.model.network import Network
from gpuvec.fabric.model.power import powered
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.tasks import Tasks
from gpuvec.fabric.model.transports import defaults_of, with_transport
from gpuvec.fabric.policies import CONTROLS, ROUTERS
from gpuvec.fabric.workloads.catalogue import compile_workloads
from gpuvec.fabric.workloads.pattern import Machine
from gpuvec.inputs.document import Document
from gpuvec.inputs.errors import InputError, warn
from gpuvec.inputs.policy import policy_in_force
from gpuvec.inputs.schema import validate
from gpuvec.inputs.units import show_time


def parse(document: Document) -> Scenario:
    spec, where = validate(keys.Fabric, document.content, document), f"{document.source}: topology"
    spec, draw = powered(with_fidelity(presets.filled(spec, where)), document)
    from_file = read_topo(document.file(spec.topology.file)) if spec.topology.file else None
    tiers = clos.read_tiers(spec.topology, from_file, where)
    servers, gpus = clos.read_servers(spec.topology, tiers, where)
    network = clos.build(tiers, servers, gpus)
    _check_fit(spec, network, document.source)
    packets = spec.fidelity == "packet"
    machine = Machine(gpus, network.host_rate, servers, packets, network.tick_ns, spec.gpu)
    given = spec.workloads, machine
    workloads, made = document.once("traffic", given, lambda: compile_workloads(*given, document))
    flows, traffic = (made, None) if isinstance(made, Tasks) else (made.flows(spec.seed), made)
    if (latest := int(flows.start_ns.max())) >= spec.time_limit:
        warn(
            f"{document.source}: a flow starts at {show_time(latest)}, which is not before the "
            f"time_limit of {show_time(spec.time_limit)}; check its unit, or raise the limit"
        )
    # The default window depends on the router, whose own defaults may then move.
    router = policy_in_force(document, ROUTERS[spec.routing.policy], spec.routing)
    if router.routes_at_once is not None and router.routes_at_once < 1:
        raise InputError(f"{router.name}.routes_at_once: write 1 or more, or None for any number")
    control = policy_in_force(document, CONTROLS[spec.transport.control], spec.transport)
    if not packets:
        check_flow_level(spec, router, control, document.source)
    spec = with_transport(spec, control, document.source)
    usual = defaults_of(control, scale := scale_of(spec, network))
    spec, moved = fit_defaults(spec, network, made, router, usual.keys)
    unsized = network.buffers[network.graph.hosts :] == clos.UNSIZED
    tiers = clos.sized(tiers, spec.topology.buffer)
    return Scenario(
        name=document.name,
        description=spec.description,
        seed=spec.seed,
        document=document,
        packets=packets,
        time_limit_ns=spec.time_limit,
        network=clos.build(tiers, servers, gpus),
        built_from=tiers,
        spec=spec,
        router=policy_in_force(document, ROUTERS[spec.routing.policy], spec.routing),
        control=policy_in_force(document, CONTROLS[spec.transport.control], spec.transport),
        moved_defaults=moved,
        marking_ns=usual.marking_ns,
        buffers_follow_speed="topology.buffer" in usual.keys and bool(unsized.all()),
        longest_rtt_ns=scale.longest_rtt_ns,
        tasks=flows,
        workloads=workloads,
        traffic=traffic,
        faults=read_faults(spec.faults, network, spec.time_limit, document.source),
        draw=draw,
    )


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
    choices, switch = network.graph.fanouts[1], network.graph.names[2]
    if len(weights) != choices:
        raise InputError(
            f"{source}: routing.weights: {len(weights)} weights for {choices} {switch}s; "
            f"give one per {switch}"
        )
    if not any(weights):
        raise InputError(f"{source}: routing.weights: all are 0; give a {switch} a positive weight")

"""A network from a file's cables, with the keys that the file stands for or that change it."""

from functools import lru_cache
from typing import Any

import numpy as np

from gpuvec.fabric.model import clos, keys, presets
from gpuvec.fabric.model.cabling import Cabling
from gpuvec.fabric.model.clos import Tier, Tiers
from gpuvec.fabric.model.faults import ALL_LOST
from gpuvec.fabric.model.network import EMPTY, Graph, Ints, Network, Servers
from gpuvec.inputs.errors import InputError, check_limit, quote, warn
from gpuvec.inputs.units import RATE, TIME

# The export models compute as fast, and the file has their slower NVLink.
_GPUS = {"a100": "dgx-a100", "a800": "dgx-a100", "h100": "dgx-h100", "h800": "dgx-h100"}


def filled(spec: keys.Fabric, cabling: Cabling, where: str) -> keys.Fabric:
    """With the file's servers, rails and GPUs. A key beats the file, which beats a preset."""
    topology, given = spec.topology, spec.topology.model_fields_set
    if own := cabling.servers:
        stated = {"gpus": own.size, "bandwidth": own.rate, "delay": own.delay_ns, "efficiency": 1.0}
        server = keys.Server().model_copy(update=stated)
        if "server" in given:
            server = topology.server and presets.over(server, topology.server)  # type: ignore[assignment]
        spec = spec.model_copy(update={"topology": topology.model_copy(update={"server": server})})
    if not topology.preset and (preset := _GPUS.get(cabling.gpu_type.lower())):
        spec = presets.with_gpu(spec, preset)
    spec = presets.filled(spec, where)
    topology = spec.topology
    mixed = _mixed_leaf(cabling.graph, topology.server.gpus) if topology.server else None
    if "rails" not in given:
        rails = bool(topology.server and (own or topology.rails)) and mixed is None
        return spec.model_copy(update={"topology": topology.model_copy(update={"rails": rails})})
    if topology.rails and mixed is not None:
        raise InputError(
            f"{where}.rails: in {cabling.path.name}, switch {mixed} has GPUs from different places "
            "in their servers, so it is no rail; remove the key"
        )
    return spec


def _mixed_leaf(graph: Graph, server: int) -> int | None:
    """The number of the first leaf that is not a rail."""
    leaf, place = graph.upper[: graph.hosts], np.arange(graph.hosts) % server
    of_leaf = np.zeros(len(graph.numbers), np.int64)
    of_leaf[leaf] = place
    mixed = leaf[of_leaf[leaf] != place]
    return int(graph.numbers[mixed[0]]) if len(mixed) else None


def read_tiers(spec: keys.Topology, cabling: Cabling, where: str) -> Tiers:
    """With each tier's most ports, highest rates and longest delay, or else what keys give."""
    graph, cables, tiers = cabling.graph, cabling.cables, []
    below, rates = graph.node_tiers[graph.lower], graph.by_link(*[cables.rate] * 2)
    for number, fanout in enumerate([*graph.fanouts[1:], 0]):
        own, up = below == number, rates[graph.ascents[number]].max(axis=0)
        listed = tuple(up.tolist()) if number == 1 and np.ptp(up) else (int(up.max()),)
        ports = int(np.bincount(graph.upper[own]).max())
        tiers.append(Tier(ports, fanout, listed, int(cables.delay_ns[own].max())))
    for number, kind in list(enumerate(keys.NODES[1:]))[graph.real_tiers :]:
        for key in keys.RATES[number], keys.DELAYS[number]:
            if getattr(spec, key) is not None:
                raise InputError(
                    f"{where}.{key}: {cabling.path.name} has no {kind}s; remove the key"
                )
    replaced = [t for t in range(1, graph.real_tiers) if not getattr(spec, keys.RATES[t])]
    for tier in replaced if "bandwidth" in spec.model_fields_set else ():
        if tiers[tier].rates != tiers[0].rates:
            warn(
                f"{where}.bandwidth: it replaces the {RATE.write(max(tiers[tier].rates))} between "
                f"the file's switches too; give topology.{keys.RATES[tier]} to keep that"
            )
    return clos.with_keys(spec, tuple(tiers), spec.model_fields_set, where)


def read_servers(spec: keys.Topology, cabling: Cabling, where: str) -> tuple[Servers, int]:
    """Also returns the number of GPUs."""
    graph, name = cabling.graph, cabling.path.name
    gaps = np.flatnonzero(graph.numbers[: graph.hosts] == EMPTY)
    if (gpus := spec.gpus or graph.hosts - len(gaps)) > graph.hosts - len(gaps):
        raise InputError(f"{where}.gpus: {name} has only {graph.hosts - len(gaps):,}; use fewer")
    if spec.server and len(gaps):
        raise InputError(
            f"{where}.server: servers are runs of hosts from 0 on, but node {gaps[0]} of {name} is "
            "no host; number the hosts first, or set the key to null"
        )
    servers, leaves = clos.servers_of(spec, gpus, where), graph.numbers[graph.node_tiers == 1]
    if graph.real_tiers == 1 and len(leaves) > (servers.size if servers.rails else 1):
        raise InputError(
            f"{cabling.path}: nothing joins switch {leaves[0]} and switch {leaves[-1]}; add "
            "spines, which only a single switch, or one for each rail, can do without"
        )
    return servers, gpus


@lru_cache(maxsize=16)  # so that the points of a sweep share their tables
def build(
    cabling: Cabling, given: frozenset[str], tiers: Tiers, servers: Servers, gpus: int
) -> Network:
    """A tier's cables have the file's rates and delays, unless a key for them is `given`."""
    graph, cables = cabling.graph, cabling.cables
    below, columns = graph.node_tiers[graph.lower], []
    own = cables.rate, cables.delay_ns
    for names, by_key, by_file in zip(
        (keys.RATES, keys.DELAYS), clos.by_cable(graph, tiers), own, strict=True
    ):
        replaced = np.array([bool({name, names[0]} & given) for name in names])
        columns.append(np.where(replaced[below], by_key, by_file))
    _check_routes_alike(cabling, columns[1])
    return clos.fill(graph, tiers, columns[0], columns[1], servers, gpus)


def _check_routes_alike(cabling: Cabling, delays: Ints) -> None:
    """An acknowledgement takes its flow's path delay, whichever route the chunk took."""
    graph = cabling.graph
    cable = graph.by_link(*[np.arange(len(delays))] * 2)
    for tier, ascents in enumerate(graph.ascents):
        own = cable[ascents]
        if len(odd := np.argwhere(delays[own] != delays[own[:, :1]])):
            raise InputError(
                f"{_two_delays(cabling, own[odd[0, 0], [odd[0, 1], 0]], delays)}, so routes "
                "between two hosts would differ in delay; make them equal, or give "
                f"topology.{keys.DELAYS[tier]}"
            )


def _two_delays(cabling: Cabling, cables: Ints, delays: Ints) -> str:
    (line, other), (delay, unlike) = cabling.cables.line[cables], delays[cables].tolist()
    ends = cabling.graph.numbers[[cabling.graph.lower[cables[0]], cabling.graph.upper[cables[0]]]]
    return (
        f"{cabling.path}, line {line}: the cable from {ends[0]} to {ends[1]} takes "
        f"{TIME.write(delay)}, and that on line {other} takes {TIME.write(unlike)}"
    )


def check_fit(spec: keys.Fabric, cabling: Cabling, network: Network, source: str) -> None:
    """Refuses the keys that cannot mean in this network what they say, and warns of surprises."""
    graph, name = network.graph, cabling.path.name
    delays, real = network.propagation_ns[graph.up], cabling.cables.line > 0
    for tier in range(graph.tiers) if spec.topology.queue == "trim" else ():
        own = np.flatnonzero(real & (graph.node_tiers[graph.lower] == tier))
        if len(odd := own[delays[own] != delays[own[:1]]]):
            raise InputError(
                f"{_two_delays(cabling, np.array([odd[0], own[0]]), delays)}, but trimming needs "
                f"one delay for each tier; give topology.{keys.DELAYS[tier]}, or another "
                "topology.queue"
            )
    for index, fault in enumerate(spec.faults) if cabling.bonded else ():
        on_uplinks = fault.links in keys.LINKS[1:] or {fault.spine, fault.core} != {None}
        if fault.leaf is not None or not (on_uplinks or fault.host is not None):
            raise InputError(
                f"{source}: faults.{index}: with topology.bonded it would hit both switches of a "
                "pair, or both ports of a host; name a spine or a host, or the 'uplinks'"
            )
    types = {str(own.get("type")).strip().lower() for own in spec.workloads}
    if "poisson" in types and np.ptp(network.rates[network.hosts]):
        warn(
            f"{source}: the hosts of {name} differ in rate, and a poisson workload's 'load' is a "
            f"share of the highest, {RATE.write(network.host_rate)}"
        )
    known = not cabling.gpu_type or cabling.gpu_type.lower() in _GPUS or spec.topology.preset
    if "training" in types and not known and not spec.gpu.model_fields_set:
        warn(
            f"{cabling.path}: gpuvec has no figures for the GPU {quote(cabling.gpu_type)}, and "
            "takes an H100's; give yours under 'gpu'"
        )


def with_error_rates(spec: keys.Fabric, cabling: Cabling, network: Network) -> keys.Fabric:
    """With lasting faults for the cables that lose packets, after the scenario's own faults."""
    graph, (lines, *_, loss) = cabling.graph, cabling.cables
    below, faults = graph.node_tiers[graph.lower], list[dict[str, Any]]()
    real = (lines > 0) & ((below > 0) | (graph.lower <= network.hosts[-1]))
    if spec.fidelity == "flow" and (some := real & (loss > 0) & (loss < ALL_LOST)).any():
        raise InputError(
            f"{cabling.path}, line {lines[some].min()}: this cable has an error rate, which only "
            "packets can show; write 0, or set fidelity to packet"
        )
    for tier, links in enumerate(keys.LINKS):
        own = np.flatnonzero(real & (below == tier))
        if len(lossy := own[loss[own] > 0]) == len(own) > 0 and not np.ptp(loss[own]):
            faults.append({"links": links, "loss": loss[own[0]] / ALL_LOST})
            continue
        count, what = (
            len(spec.faults) + len(faults) + len(lossy),
            "faults and cables with error rates",
        )
        check_limit(count, keys.MAX_FAULTS, cabling.path, what, "give all of a tier the same rate")
        for cable in lossy:
            ends = graph.numbers[[graph.lower[cable], graph.upper[cable]]].tolist()
            faults.append(
                dict(zip(keys.NODES[tier:], ends, strict=False), loss=loss[cable] / ALL_LOST)
            )
        if cabling.bonded and tier == 1 and len(lossy):
            raise InputError(
                f"{cabling.path}, line {lines[lossy[0]]}: with topology.bonded, all cables up from "
                "the leaves must have the same error rate; make them agree"
            )
    added = [keys.FaultKeys(**fault) for fault in faults]
    return spec.model_copy(update={"faults": [*spec.faults, *added]}) if added else spec

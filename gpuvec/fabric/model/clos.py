"""Fills a network's tables for a leaf-spine network or a fat tree, from its tiers of switches."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpuvec.fabric.model import keys
from gpuvec.fabric.model.keys import NODES
from gpuvec.fabric.model.network import Graph, Ints, Network, Servers
from gpuvec.inputs.errors import Indivisible, InputError, check_limit

MAX_LINKS = 2**22
UNSIZED = -1  # a buffer that neither a key nor a file gives, until it has its default


class Tier(NamedTuple):
    """The leaves, the spines or the cores, with the links below them."""

    ports_down: int
    ports_up: int
    rates: tuple[int, ...] = ()  # bit/s: one, or one for each port up of a node below
    link_delay_ns: int = 0
    switch_delay_ns: int = 0
    buffer_down: int = UNSIZED  # bytes
    buffer_up: int = UNSIZED


Tiers = tuple[Tier, ...]


def read_tiers(spec: keys.Topology, from_file: Tiers | None, where: str) -> Tiers:
    """Returns uniform tiers, or those of a file as changed by the keys that the scenario gives."""
    given = spec.model_fields_set | (set() if from_file else {"bandwidth", "delay"})
    tiers = from_file or _count_ports(spec, where)
    _check_size(tiers, where)
    return with_keys(spec, tiers, given, where)


def with_keys(spec: keys.Topology, tiers: Tiers, given: set[str], where: str) -> Tiers:
    values = {key: getattr(spec, key) for key in given}
    tiers = tuple(_with_keys(tier, number, values) for number, tier in enumerate(tiers))
    for key in ("core_bandwidth", "core_delay"):
        if getattr(spec, key) is not None and len(tiers) < 3:
            raise InputError(f"{where}.{key}: there are no cores; remove it, or add 'pods'")
    if (rates := len(tiers[1].rates)) not in (1, spines := tiers[0].ports_up):
        raise InputError(
            f"{where}.uplink_bandwidth: {rates} rates for {spines} spines; "
            "give one, or one per spine"
        )
    return tiers


def read_servers(spec: keys.Topology, tiers: Tiers, where: str) -> tuple[Servers, int]:
    """Also returns the number of GPUs."""
    hosts = math.prod(tier.ports_down for tier in tiers)
    if (gpus := spec.gpus or hosts) > hosts:
        raise InputError(
            f"{where}.gpus: the leaves have ports for only {hosts:,}; use fewer GPUs, or more "
            "leaves, pods or hosts_per_leaf"
        )
    servers = servers_of(spec, gpus, where)
    if servers.rails and (leaves := tiers[1].ports_down) % servers.size:
        raise InputError(
            f"{where}.leaves: with rails, each of a server's {servers.size} GPUs has a leaf of its "
            f"own, so a pod cannot have {leaves}; use a multiple of {servers.size}"
        )
    return servers, gpus


def servers_of(spec: keys.Topology, gpus: int, where: str) -> Servers:
    if (server := spec.server) is None:
        if spec.rails:
            raise InputError(f"{where}.rails: these join servers; add 'server', or a 'preset'")
        return Servers()
    if spare := gpus % server.gpus:
        nearest = [f"{n:,}" for n in (gpus - spare, gpus - spare + server.gpus) if n]
        raise Indivisible(
            f"{where}.gpus: {gpus:,} GPUs are not whole servers of {server.gpus}; "
            f"use {' or '.join(nearest)}"
        )
    rate = round(server.bandwidth * server.efficiency)
    return Servers(server.gpus, rate, server.delay, spec.rails)


def _count_ports(spec: keys.Topology, where: str) -> Tiers:
    cores = spec.cores or spec.spines * spec.leaves * (spec.pods > 1)
    if cores % spec.spines:
        raise InputError(
            f"{where}.cores: {cores} cannot be shared evenly among a pod's {spec.spines} spines; "
            "use a multiple of that"
        )
    pod = Tier(spec.hosts_per_leaf, spec.spines), Tier(spec.leaves, cores // spec.spines)
    return (*pod, Tier(spec.pods, 0)) if cores else pod


def _with_keys(tier: Tier, number: int, given: dict[str, Any]) -> Tier:
    """A tier's own key overrides the key for all tiers, and that overrides the file."""
    rates = given.get(keys.RATES[number]) or given.get("bandwidth") or tier.rates
    return tier._replace(
        rates=(rates,) if isinstance(rates, int) else tuple(rates),
        link_delay_ns=given.get(keys.DELAYS[number]) or given.get("delay", tier.link_delay_ns),
        switch_delay_ns=given.get("switch_delay", tier.switch_delay_ns),
        buffer_down=given.get("buffer", tier.buffer_down),
        buffer_up=given.get("buffer", tier.buffer_up),
    )


def _check_size(tiers: Tiers, where: str) -> None:
    remedies = "spines or hosts per leaf", "leaves in a pod, or cores"
    for kind, tier, remedy in zip(NODES[1:], tiers, remedies, strict=False):
        ports = tier.ports_down + tier.ports_up
        check_limit(ports, keys.MAX_PORTS, where, f"ports on a {kind}", f"use fewer {remedy}")
    nodes, links = math.prod(tier.ports_down for tier in tiers), 0
    for fanout, tier in zip(_fanouts(tiers), tiers, strict=True):
        links += 2 * nodes * fanout
        nodes = nodes * fanout // tier.ports_down
    check_limit(links, MAX_LINKS, where, "links", "use fewer pods")


def _fanouts(tiers: Tiers) -> tuple[int, ...]:
    """[tier] The ports up of a host, and of each switch below the top."""
    return (1, *(tier.ports_up for tier in tiers[:-1]))


@lru_cache(maxsize=16)
def _wire(ports_down: tuple[int, ...], fanouts: tuple[int, ...], rails: int) -> Graph:
    """A node's number is group x width + place, and its place is its choices so far as a number."""
    counts, width, lower, upper = [math.prod(ports_down)], 1, [], []
    for down, fanout in zip(ports_down, fanouts, strict=True):
        node, choice = np.indices((counts[-1], fanout)).reshape(2, -1)
        group, place = np.divmod(node, width)
        lower.append(sum(counts[:-1]) + node)
        upper.append(sum(counts) + (group // down * width + place) * fanout + choice)
        counts.append(counts[-1] * fanout // down)
        width *= fanout
    group, rail = lower[0] // (rails * ports_down[0]), lower[0] % rails
    upper[0] = counts[0] + group * rails + rail
    return Graph(NODES[: len(counts)], tuple(counts), np.concatenate(lower), np.concatenate(upper))


@lru_cache(maxsize=16)  # so that the points of a sweep share their tables
def build(tiers: Tiers, servers: Servers, gpus: int) -> Network:
    rails = servers.size if servers.rails else 1
    graph = _wire(tuple(tier.ports_down for tier in tiers), _fanouts(tiers), rails)
    return fill(graph, tiers, *by_cable(graph, tiers), servers, gpus)


def by_cable(graph: Graph, tiers: Tiers) -> tuple[Ints, Ints]:
    """[cable] The rates and the delays that the tiers give."""
    below = graph.node_tiers[graph.lower]  # [cable] the tier whose links down include it
    cables = np.bincount(below)
    rates = np.concatenate(
        [np.tile(tier.rates, n // len(tier.rates)) for tier, n in zip(tiers, cables, strict=True)]
    )
    return rates, np.array([tier.link_delay_ns for tier in tiers])[below]


def fill(
    graph: Graph, tiers: Tiers, rates: Ints, delays: Ints, servers: Servers, gpus: int
) -> Network:
    """With these rates and delays by cable, and the buffers and switch delays of the tiers."""
    below = graph.node_tiers[graph.lower]
    buffers_up = np.array([0, *(tier.buffer_up for tier in tiers)])[below]
    buffers_down = np.array([tier.buffer_down for tier in tiers])[below]
    return Network(
        graph=graph,
        rates=graph.by_link(rates, rates),
        propagation_ns=graph.by_link(delays, delays),
        switch_delay_ns=np.array([0, *(tier.switch_delay_ns for tier in tiers)])[graph.node_tiers],
        buffers=graph.by_link(buffers_up, buffers_down),
        servers=servers,
        gpus=gpus,
    )


def sized(tiers: Tiers, buffer: int) -> Tiers:
    """Gives `buffer` bytes to the ports whose buffers are still `UNSIZED`."""
    return tuple(Tier._make(buffer if x == UNSIZED else x for x in tier) for tier in tiers)

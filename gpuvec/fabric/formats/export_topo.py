"""A network as the text of an htsim `.topo` file."""

from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from gpuvec.fabric.model.clos import NODES
from gpuvec.fabric.model.topology import Network
from gpuvec.inputs.errors import InputError

_GIGA = 10**9
_HTSIM_PORTS = (96, 64, 64)  # by tier
_RATE_KEYS = ("bandwidth", "uplink_bandwidth", "core_bandwidth")


class _Tier(NamedTuple):
    """A kind of switch, and the links below it."""

    rate: int
    link_delay_ns: int
    switch_delay_ns: int
    ports_down: int
    buffer_down: int
    ports_up: int = 0
    buffer_up: int = 0


def _tiers(network: Network) -> list[_Tier]:
    clos = network.clos
    leaf = _Tier(
        *(network.host_rate, network.host_delay_ns, network.leaf_delay_ns),
        *(clos.hosts_per_leaf, network.leaf_down_buffer, clos.spines, network.leaf_up_buffer),
    )
    spine = _Tier(
        *(network.spine_rates[0], network.uplink_delay_ns, network.spine_delay_ns),
        *(clos.leaves_per_pod, network.spine_buffer, clos.cores_per_spine, network.spine_up_buffer),
    )
    core = _Tier(
        *(network.core_rate, network.core_link_delay_ns, network.core_delay_ns),
        *(clos.pods, network.core_buffer),
    )
    return [leaf, spine, core] if clos.cores else [leaf, spine]


def _oversubscription(tier: _Tier, above: _Tier) -> Fraction:
    return Fraction(tier.ports_down * tier.rate, tier.ports_up * above.rate)


def _gbps(rate: int) -> str:
    return f"{Decimal(rate) / _GIGA:f}"


def topo_text(network: Network, source: str) -> str:
    if len(set(network.spine_rates)) > 1:
        raise InputError(
            f"{source}: topology.uplink_bandwidth: a .topo file has one speed for all spines; "
            "give one rate, as in --set topology.uplink_bandwidth=100Gbps"
        )
    clos, tiers = network.clos, _tiers(network)
    lines = [f"Nodes {clos.hosts}", f"Tiers {len(tiers)}", f"Podsize {clos.hosts_per_pod}"]
    for number, tier in enumerate(tiers):
        lines += [
            f"\nTier {number}",
            f"Downlink_speed_Gbps {_gbps(tier.rate)}",
            f"Downlink_Latency_ns {tier.link_delay_ns}",
            f"Switch_Latency_ns {tier.switch_delay_ns}",
            f"Radix_Down {tier.ports_down}",
            f"Queue_Down {tier.buffer_down}",
        ]
        if tier.ports_up:
            lines += [f"Radix_Up {tier.ports_up}", f"Queue_Up {tier.buffer_up}"]
            if (ratio := _oversubscription(tier, tiers[number + 1])).denominator == 1:
                lines.append(f"Oversubscribed {ratio}")
    return "\n".join(lines) + "\n"


def topo_caveats(network: Network) -> Iterator[tuple[str, str]]:
    """Each key that the file states truly but csg-htsim cannot follow, and why."""
    tiers = _tiers(network)
    for number, tier in enumerate(tiers):
        kind, ports = NODES[number + 1], tier.ports_down + tier.ports_up
        if tier.rate % _GIGA:
            yield (
                f"topology.{_RATE_KEYS[number]}",
                f"csg-htsim reads {_gbps(tier.rate)} Gbps as {tier.rate // _GIGA}; use whole Gbps",
            )
        if ports > _HTSIM_PORTS[number]:
            yield (
                "topology",
                f"csg-htsim will refuse a {kind} of {ports} ports; use {_HTSIM_PORTS[number]} "
                "at most",
            )
        if not tier.ports_up:
            continue
        ratio = _oversubscription(tier, tiers[number + 1])
        shown = f"csg-htsim will refuse a {kind} whose bandwidth down and up is {float(ratio):g}:1"
        if ratio.denominator > 1:
            yield "topology", f"{shown}; make that a whole number to 1"
        elif number == 0 and ratio != tier.ports_down // tier.ports_up:
            yield (
                "topology.uplink_bandwidth",
                f"{shown} while its ports are {tier.ports_down}:{tier.ports_up}; "
                "give uplinks the hosts' bandwidth, and change the number of spines instead",
            )
    if max(max(tier.buffer_down, tier.buffer_up * bool(tier.ports_up)) for tier in tiers) >= 2**31:
        yield "topology.buffer", "csg-htsim will refuse a queue of 2GiB or more; use a smaller one"

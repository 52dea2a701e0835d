"""A network as the text of an htsim `.topo` file."""

from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction

from gpuvec.fabric.model.clos import Tier, tiers_of
from gpuvec.fabric.model.keys import NODES, RATES
from gpuvec.fabric.model.topology import Network
from gpuvec.inputs.errors import InputError

_GIGA = 10**9
_HTSIM_PORTS = (96, 64, 64)  # by tier


def _oversubscription(tier: Tier, above: Tier) -> Fraction:
    return Fraction(tier.ports_down * tier.rates[0], tier.ports_up * above.rates[0])


def _gbps(rate: int) -> str:
    return f"{Decimal(rate) / _GIGA:f}"


def topo_text(network: Network, source: str) -> str:
    tiers = tiers_of(network)
    if len(set(tiers[1].rates)) > 1:
        raise InputError(
            f"{source}: topology.uplink_bandwidth: a .topo file has one speed for all spines; "
            "give one rate, as in --set topology.uplink_bandwidth=100Gbps"
        )
    pod = tiers[0].ports_down * tiers[1].ports_down
    lines = [f"Nodes {network.graph.hosts}", f"Tiers {len(tiers)}", f"Podsize {pod}"]
    for number, tier in enumerate(tiers):
        lines += [
            f"\nTier {number}",
            f"Downlink_speed_Gbps {_gbps(tier.rates[0])}",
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
    tiers = tiers_of(network)
    for number, tier in enumerate(tiers):
        kind, ports = NODES[number + 1], tier.ports_down + tier.ports_up
        if (rate := tier.rates[0]) % _GIGA:
            yield (
                f"topology.{RATES[number]}",
                f"csg-htsim reads {_gbps(rate)} Gbps as {rate // _GIGA}; use whole Gbps",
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
    if max(max(tier.buffer_down, tier.buffer_up) for tier in tiers) >= 2**31:
        yield "topology.buffer", "csg-htsim will refuse a queue of 2GiB or more; use a smaller one"

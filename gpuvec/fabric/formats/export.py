"""Writes one seed of a scenario as htsim's files, and warns of all that does not carry over."""

import json
import shlex
import warnings
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np

from gpuvec.fabric.formats.export_cm import cm_caveats, make_matrix, write_cm
from gpuvec.fabric.model.clos import Tier, tiers_of
from gpuvec.fabric.model.keys import NODES, RATES
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.topology import Network
from gpuvec.inputs.errors import InputError, InputWarning
from gpuvec.inputs.files import check_output_file, write_whole

_HEADER = 64
_LARGEST_PACKET = 2**16 - 1
_LARGEST_INT = 2**31 - 1
_SPRAY_HASHES = 256  # htsim keeps several tables of this length for every flow
_GIGA = 10**9
_HTSIM_PORTS = (96, 64, 64)  # by tier


def export_files(scenario: Scenario, seed: int, folder: Path, start_unit: str) -> str:
    """Write NAME.topo and NAME.cm, and return the command that runs them."""
    document = scenario.document
    topo, cm = (folder / f"{scenario.name}{suffix}" for suffix in (".topo", ".cm"))
    for path in (topo, cm):
        check_output_file(path, path.suffix, document.inputs)
    scenario, command = scenario.for_seed(seed), _htsim_command(scenario, seed, topo, cm)
    network, matrix = _topo_text(scenario.network, document.source), make_matrix(scenario, seed)
    caveats = [
        *_topo_caveats(scenario.network),
        *_command_caveats(scenario),
        *cm_caveats(scenario, matrix),
    ]
    if start_unit != "ps" and np.any(matrix.start_ns[matrix.trigger == 0]):
        caveats.append(("--start-unit", "the command is csg-htsim's, which reads a start as ps"))

    # As JSON, a user's text cannot end the comment's line. csg-htsim allows comments only on top.
    notes = [f"From gpuvec: {json.dumps(scenario.name)}, seed {seed}"]
    notes += [f"Warning: {key}: {caveat}" for key, caveat in caveats]
    heading = "".join(f"# {note}\n" for note in notes)
    # Nested, so that a failure in writing the long file leaves the old pair as it was.
    with write_whole(topo) as topo_file, write_whole(cm) as cm_file:
        topo_file.write(heading + network)
        topo_file.flush()
        cm_file.write(f"{heading}# Starts are in {start_unit}. Id 1 is gpuvec's flow 0.\n")
        write_cm(matrix, start_unit, cm_file)
    for key, caveat in caveats:
        warnings.warn(f"{document.source}: {key}: {caveat}", InputWarning, stacklevel=2)
    return command


def _htsim_command(scenario: Scenario, seed: int, topo: Path, cm: Path) -> str:
    network, transport = scenario.network, scenario.transport
    options = {
        "-nodes": network.graph.hosts,
        "-topo": topo,
        "-tm": cm,
        "-linkspeed": f"{Decimal(network.host_rate) / 10**6:f}",
        "-mtu": transport.chunk,
        "-cwnd": transport.window // transport.chunk,
        "-q": 0,  # with any other, it takes the file's queue sizes for duplicates and stops
        **_strategy(scenario),
        "-seed": seed & _LARGEST_INT,
        "-end": min(-(-scenario.time_limit_ns // 1000), _LARGEST_INT),
    }
    return shlex.join(["htsim_ndp", *(str(word) for pair in options.items() for word in pair)])


def _strategy(scenario: Scenario) -> dict[str, object]:
    """htsim's options for the router, which is refused if htsim has nothing like it."""
    router, own = scenario.router, scenario.document.policies
    if not own and router.draws_per == "connection":
        return {"-strat": "ecmp_host", "-paths": router.routes_at_once}
    if not own and router.draws_per == "chunk":
        # rand's packets go from queue to queue, and so never meet a switch's latency.
        delayed = scenario.network.switch_delay_ns.any()
        return {"-strat": "ecmp_host", "-paths": _SPRAY_HASHES} if delayed else {"-strat": "rand"}
    if not own and router.telemetry and router.routes_at_once == 1:
        return {"-strat": "ecmp_ar", "-ar_granularity": "flow"}
    policy = scenario.control if own.keys() == {"control"} else router
    raise InputError(
        f"{scenario.document.source}: htsim has nothing like the {policy.role} '{policy.name}'; "
        f"export the scenario under another {policy.role}"
    )


def _command_caveats(scenario: Scenario) -> Iterator[tuple[str, str]]:
    """Each key that neither the files nor the command can carry, and what htsim does instead."""
    transport, router, control = scenario.transport, scenario.router, scenario.control
    if scenario.faults:
        yield "faults", "these are left out, and htsim will run a healthy network"
    if len(set(scenario.weights)) > 1:
        yield "routing.weights", "these are left out, and htsim will use all spines alike"
    if router.telemetry:
        yield (
            "routing.policy",
            "htsim's switches choose a flowlet's port by their own queues; "
            f"the keys of {router.name} routing are left out",
        )
    if not control.fixed_window:
        own_keys = f"transport.{control.subsection}" if control.subsection else "its keys"
        yield (
            "transport.control",
            f"'{control.name}' and {own_keys} are left out; "
            "htsim_ndp's receivers pace their senders",
        )
    if transport.retry_delay is not None:
        yield "transport.retry_delay", "this is left out; htsim_ndp resends a trimmed packet"
    if transport.header != _HEADER:
        yield "transport.header", f"htsim_ndp adds {_HEADER} B, and not {transport.header} B"
    if transport.chunk + _HEADER > _LARGEST_PACKET:
        yield (
            "transport.chunk",
            f"it overflows csg-htsim's packet size; use {_LARGEST_PACKET - _HEADER} B at most",
        )


def _oversubscription(tier: Tier, above: Tier) -> Fraction:
    return Fraction(tier.ports_down * tier.rates[0], tier.ports_up * above.rates[0])


def _gbps(rate: int) -> str:
    return f"{Decimal(rate) / _GIGA:f}"


def _topo_text(network: Network, source: str) -> str:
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


def _topo_caveats(network: Network) -> Iterator[tuple[str, str]]:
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

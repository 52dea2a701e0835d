"""The csg-htsim command that comes closest to a scenario's transport and routing."""

import shlex
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from gpuvec.fabric.model.scenario import Scenario

_HEADER = 64
_LARGEST_PACKET = 2**16 - 1
_LARGEST_INT = 2**31 - 1
_SPRAY_HASHES = 256  # htsim keeps several tables of this length for every flow


def htsim_command(scenario: Scenario, seed: int, topo: Path, cm: Path) -> str:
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
    network, routing = scenario.network, scenario.routing
    if routing.policy == "ecmp":
        return {"-strat": "ecmp_host", "-paths": routing.queue_pairs}
    if routing.policy == "adaptive":
        return {"-strat": "ecmp_ar", "-ar_granularity": "flow"}
    # rand's packets go from queue to queue, and so never meet a switch's latency.
    delayed = network.switch_delay_ns.any()
    return {"-strat": "ecmp_host", "-paths": _SPRAY_HASHES} if delayed else {"-strat": "rand"}


def command_caveats(scenario: Scenario) -> Iterator[tuple[str, str]]:
    """Each key that neither the files nor the command can carry, and what htsim does instead."""
    transport, routing = scenario.transport, scenario.routing
    if scenario.faults:
        yield "faults", "these are left out, and htsim will run a healthy network"
    if len(set(routing.weights or ())) > 1:
        yield "routing.weights", "these are left out, and htsim will use all spines alike"
    if routing.policy == "adaptive":
        yield (
            "routing.policy",
            "htsim's switches choose a flowlet's port by their own queues; "
            "the keys of adaptive routing are left out",
        )
    if transport.control == "ecn":
        yield (
            "transport.control",
            "'ecn' and transport.ecn are left out; htsim_ndp's receivers pace their senders",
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

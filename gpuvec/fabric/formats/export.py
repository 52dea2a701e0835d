"""Writes one seed of a scenario as htsim's files, and warns of all that does not carry over."""

import json
import shlex
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.clos import Tier, tiers_of
from gpuvec.fabric.model.flows import NONE, Flows
from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.model.keys import NODES, RATES
from gpuvec.fabric.model.scenario import Scenario, jitter_ticks
from gpuvec.fabric.model.topology import Network
from gpuvec.inputs.errors import InputError, InputWarning
from gpuvec.inputs.files import check_output_file, write_whole
from gpuvec.inputs.units import show_time

_HEADER = 64
_LARGEST_PACKET = 2**16 - 1
_LARGEST_INT = 2**31 - 1
_SPRAY_HASHES = 256  # htsim keeps several tables of this length for every flow
_GIGA = 10**9
_HTSIM_PORTS = (96, 64, 64)  # by tier
_BLOCK = 2**16  # flows turned into text at a time


def export_files(scenario: Scenario, seed: int, folder: Path, start_unit: str) -> str:
    """Write NAME.topo and NAME.cm, and return the command that runs them."""
    document = scenario.document
    topo, cm = (folder / f"{scenario.name}{suffix}" for suffix in (".topo", ".cm"))
    for path in (topo, cm):
        check_output_file(path, path.suffix, document.inputs)
    scenario, command = scenario.for_seed(seed), _htsim_command(scenario, seed, topo, cm)
    network, matrix = _topo_text(scenario.network, document.source), _make_matrix(scenario, seed)
    caveats = [
        *_topo_caveats(scenario.network),
        *_command_caveats(scenario),
        *_cm_caveats(scenario, matrix),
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


@dataclass(frozen=True)
class Matrix:
    """A connection matrix. Flows and triggers are numbered from 1, since htsim takes 0 for none."""

    hosts: int
    flows: Flows
    start_ns: Ints  # [flow] if it has no trigger
    trigger: Ints  # [flow]
    send_done: Ints  # [flow]
    recv_done: Ints  # [flow]
    count: Ints  # [trigger - 1] the signals that start its last flow
    multishot: NDArray[np.bool_]  # [trigger - 1]
    overrun: NDArray[np.bool_]  # [trigger - 1] whether it gets a signal after its only firing


def _make_matrix(scenario: Scenario, seed: int) -> Matrix:
    """Turns counters into triggers. `scenario` has the flows of that seed."""
    flows = scenario.flows
    waiters = np.flatnonzero((flows.wait != NONE) & (flows.threshold > 0))
    waiters = waiters[np.argsort(flows.wait[waiters], kind="stable")]
    counters, first, sizes = np.unique(flows.wait[waiters], return_index=True, return_counts=True)
    # The extra last entry is that of NONE. A counter that starts nothing gets no trigger.
    numbers = np.zeros(flows.counters + 1, np.int64)
    numbers[counters] = 1 + np.arange(len(counters))
    send_done, recv_done = numbers[flows.signal_finished], numbers[flows.signal_received]
    signals = np.bincount(np.r_[send_done, recv_done], minlength=len(counters) + 1)[1:]

    threshold = flows.threshold[waiters]
    count = threshold[first + sizes - 1]
    together = np.logical_and.reduceat(threshold == np.repeat(count, sizes), first)
    turn = 1 + np.arange(len(waiters)) - np.repeat(first, sizes)
    in_turn = np.logical_and.reduceat(threshold == turn, first)
    for flow in waiters[first[~together & ~in_turn]]:
        raise InputError(
            f"{scenario.document.source}: workloads.{flows.workload[flow]}: a trigger starts its "
            "flows all at once or one by one, and these start in groups; export another workload"
        )
    multishot = ~together | in_turn & (signals > count)
    return Matrix(
        hosts=scenario.network.graph.hosts,
        flows=flows,
        start_ns=_starts(scenario, seed),
        trigger=numbers[flows.wait] * (flows.threshold > 0),
        send_done=send_done,
        recv_done=recv_done,
        count=count,
        multishot=multishot,
        overrun=~multishot & (signals > count),
    )


def _starts(scenario: Scenario, seed: int) -> Ints:
    flows = scenario.flows
    earliest = np.maximum(flows.start_ns, flows.gap_ns)
    late = jitter_ticks(seed, flows.jitter_key.astype(np.uint32), scenario.ticks(flows.jitter_ns))
    return np.where(late, (scenario.ticks(earliest) + late) * scenario.network.tick_ns, earliest)


def write_cm(matrix: Matrix, start_unit: str, file: TextIO) -> None:
    flows = matrix.flows
    file.write(f"Nodes {matrix.hosts}\nConnections {len(flows)}\nTriggers {len(matrix.count)}\n")
    columns = (
        *(np.arange(1, len(flows) + 1), flows.src, flows.dst, flows.size),
        *(matrix.start_ns, matrix.trigger, matrix.send_done, matrix.recv_done),
    )
    for low in range(0, len(flows), _BLOCK):
        rows = zip(*(column[low : low + _BLOCK].tolist() for column in columns), strict=True)
        # csg-htsim must meet a flow's id before its trigger.
        file.writelines(
            f"{src}->{dst} id {number} "
            f"{f'trigger {trigger}' if trigger else _start(ns, start_unit)} size {size}"
            f"{f' send_done_trigger {sent}' if sent else ''}"
            f"{f' recv_done_trigger {received}' if received else ''}\n"
            for number, src, dst, size, ns, trigger, sent, received in rows
        )
    triggers = zip(matrix.count.tolist(), matrix.multishot.tolist(), strict=True)
    for number, (count, multishot) in enumerate(triggers, start=1):
        kind = "multishot" if multishot else "oneshot" if count == 1 else f"barrier count {count}"
        file.write(f"trigger id {number} {kind}\n")


def _start(ns: int, unit: str) -> str:
    if unit == "ps":
        return f"start {ns * 1000}"
    # With no trailing zeros, so that 1.000 cannot be taken for a thousand.
    return f"start {ns // 1000}.{ns % 1000:03}".rstrip("0").rstrip(".")


def _cm_caveats(scenario: Scenario, matrix: Matrix) -> Iterator[tuple[str, str]]:
    """Each workload that will behave otherwise in htsim, and how."""
    flows, chunk = matrix.flows, scenario.transport.chunk
    triggered = matrix.trigger > 0
    begins = np.full(len(scenario.workloads), np.iinfo(np.int64).max)
    np.minimum.at(begins, flows.workload[~triggered], matrix.start_ns[~triggered])
    overrun = np.r_[False, matrix.overrun]
    padded = -(-flows.size // chunk) * chunk
    useful, sent = (np.bincount(flows.workload, size) for size in (flows.size, padded))
    background = np.array([workload.background for workload in scenario.workloads])
    checks = (
        (
            triggered & (flows.gap_ns > 0),
            "a .cm file has no delay after a trigger, so compute gaps of up to "
            "{gap} are left out before {flows}, and htsim will finish sooner",
        ),
        (
            triggered & (flows.jitter_ns > 0),
            "a .cm file has no delay after a trigger, so a jitter of up to "
            "{jitter} is left out before {flows}",
        ),
        (
            triggered & (flows.start_ns > begins[flows.workload]),
            "a flow has a trigger or a start time but not both, so the start of "
            "up to {start} is left out of {flows}",
        ),
        (
            _rehashed(scenario),
            "a connection keeps its hash here, but htsim hashes each flow anew, so "
            "{flows} may collide otherwise; spray compares like with like",
        ),
        (
            matrix.recv_done > 0,
            "htsim_ndp never fires a recv_done_trigger, so what waits for {flows} will not start",
        ),
        (
            overrun[matrix.trigger],
            "csg-htsim aborts when a trigger that has fired gets another signal, "
            "as will that of {flows}",
        ),
        (flows.size >= 2**31, "csg-htsim will refuse the size of {flows}; keep it below 2GiB"),
        (
            (sent > 1.01 * useful)[flows.workload] & (padded > flows.size),
            "htsim_ndp fills up the last packet of {flows}, which adds over 1% to the bytes; "
            "use sizes that are multiples of transport.chunk",
        ),
        (
            background[flows.workload],
            "htsim knows no background; leave out {flows} (ids {first} to {last}) "
            "when you compare its last finish with completion_us",
        ),
    )
    for hit, caveat in checks:
        rows = np.flatnonzero(hit)
        for workload in np.unique(flows.workload[rows]):
            own = rows[flows.workload[rows] == workload]
            yield f"workloads.{workload}", caveat.format(**_facts(flows, own))


def _rehashed(scenario: Scenario) -> NDArray[np.bool_]:
    """[flow] Whether its route depends on a hash that it shares with another."""
    flows, graph = scenario.flows, scenario.network.graph
    hashed = scenario.router.draws_per != "chunk" and graph.routes > 1
    shared = np.bincount(flows.hash_key)[flows.hash_key] > 1
    rehashed: NDArray[np.bool_] = hashed & shared & (graph.turning_tier(flows.src, flows.dst) > 1)
    return rehashed


def _facts(flows: Flows, rows: Ints) -> dict[str, object]:
    return {
        "flows": f"{len(rows):,} flow" + "s" * (len(rows) > 1),
        "first": rows[0] + 1,
        "last": rows[-1] + 1,
        "gap": show_time(int(flows.gap_ns[rows].max())),
        "jitter": show_time(int(flows.jitter_ns[rows].max())),
        "start": show_time(int(flows.start_ns[rows].max())),
    }

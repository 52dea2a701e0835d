"""Writes one seed of a scenario as htsim's files, and warns of all that does not carry over."""

import json
import math
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from gpuvec.fabric.formats.htsim_commands import Program, program_for
from gpuvec.fabric.model import clos
from gpuvec.fabric.model.clos import Tier
from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.keys import NODES, RATES
from gpuvec.fabric.model.network import Ints
from gpuvec.fabric.model.scenario import Scenario, jitter_ticks
from gpuvec.fabric.model.tasks import Tasks
from gpuvec.inputs.errors import InputError, warn
from gpuvec.inputs.files import check_output_file, write_whole
from gpuvec.inputs.units import counted, show_time

_GIGA = 10**9
_BLOCK = 2**16  # flows turned into text at a time
_DIFFERENCES = {
    "gap": "a .cm file has no delay after a trigger, so compute gaps of up to {gap} are left out "
    "before {flows}, and htsim will finish sooner",
    "jitter": "a .cm file has no delay after a trigger, so a jitter of up to {jitter} is left out "
    "before {flows}",
    "start": "a flow has a trigger or a start time but not both, so the start of up to {start} is "
    "left out of {flows}",
    "no start": "{program} starts every flow without a trigger at 0, so the start of up to {start} "
    "is left out of {flows}",
    "rounded": "{program} rounds the start of {flows} down to a whole microsecond",
    "hash": "a connection keeps its hash here, but htsim hashes each flow anew, so {flows} may "
    "collide otherwise{like_with_like}",
    "receiver": "{program} never fires a recv_done_trigger, so what waits for {flows} will not "
    "start",
    "overrun": "{repository} aborts when a trigger that has fired gets another signal, as will "
    "that of {flows}",
    "size": "{repository} will refuse the size of {flows}; keep it below 2GiB",
    "padding": "{program} fills up the last packet of {flows}, which adds over 1% to the bytes; "
    "use sizes that are multiples of transport.chunk",
    "background": "htsim knows no background; leave out {flows} (ids {first} to {last}) when you "
    "compare its last finish with completion_us",
}


def export_files(scenario: Scenario, seed: int, folder: Path, start_unit: str | None = None) -> str:
    """Write NAME.topo and NAME.cm, and return the command that runs them."""
    document = scenario.document
    if scenario.off_network:
        raise InputError(
            f"{document.source}: htsim has neither servers nor computations; export a scenario "
            "with no preset, server, training workload or trace that computes"
        )
    if scenario.tasks.bundles:
        raise InputError(f"{document.source}: htsim runs single flows; set fidelity to packet")
    _check_regular(scenario)
    topo, cm = (folder / f"{scenario.name}{suffix}" for suffix in (".topo", ".cm"))
    for path in (topo, cm):
        check_output_file(path, path.suffix, document.inputs)
    scenario = scenario.for_seed(seed)
    program = program_for(scenario)
    command, start_unit = program.command(seed, topo, cm), start_unit or program.start_unit
    network, matrix = _topo_text(program), Matrix(scenario, seed)
    caveats = [*_topo_caveats(program), *program.caveats(), *matrix.caveats(program)]
    misread = start_unit != program.start_unit and program.start_step_ns
    if misread and np.any(matrix.start_ns[matrix.trigger == 0]):
        caveats.append(
            f"--start-unit: the command is {program.repository}'s, "
            f"which reads a start as {program.start_unit}"
        )

    # As JSON, a user's text cannot end the comment's line. csg-htsim allows comments only on top.
    notes = [f"From gpuvec: {json.dumps(scenario.name)}, seed {seed}"]
    notes += [f"Warning: {caveat}" for caveat in caveats]
    heading = "".join(f"# {note}\n" for note in notes)
    # Nested, so that a failure in writing the long file leaves the old pair as it was.
    with write_whole(topo) as topo_file, write_whole(cm) as cm_file:
        topo_file.write(heading + network)
        topo_file.flush()
        cm_file.write(f"{heading}# Starts are in {start_unit}. Id 1 is gpuvec's flow 0.\n")
        matrix.write(cm_file, start_unit)
    warn(*(f"{document.source}: {caveat}" for caveat in caveats))
    return command


def _check_regular(scenario: Scenario) -> None:
    """A list of nodes and links can hold more than a .topo file's few numbers for each tier."""
    network, tiers, graph = scenario.network, scenario.built_from, scenario.network.graph
    hosts = math.prod(tier.ports_down for tier in tiers)
    if hosts == graph.hosts and network.hosts[-1] < network.gpus:
        regular = clos.build(tiers, network.servers, network.gpus)
        tables = ((x.graph.upper, x.rates, x.propagation_ns) for x in (regular, network))
        if all(map(np.array_equal, *tables)):
            return
    raise InputError(
        f"{scenario.document.source}: topology.file: a .topo file cannot hold this network; htsim "
        "needs hosts that are numbered from 0 leaf by leaf, and all switches and cables of a tier "
        "alike"
    )


def _oversubscription(tier: Tier, above: Tier) -> Fraction:
    return Fraction(tier.ports_down * tier.rates[0], tier.ports_up * above.rates[0])


def _gbps(rate: int) -> str:
    return f"{Decimal(rate) / _GIGA:f}"


def _topo_text(program: Program) -> str:
    scenario = program.scenario
    tiers, source = scenario.built_from, scenario.document.source
    if len(set(tiers[1].rates)) > 1:
        raise InputError(
            f"{source}: topology.uplink_bandwidth: a .topo file has one speed for all spines; "
            "give one rate, as in --set topology.uplink_bandwidth=100Gbps"
        )
    pod = tiers[0].ports_down * tiers[1].ports_down
    lines = [f"Nodes {scenario.network.graph.hosts}", f"Tiers {len(tiers)}", f"Podsize {pod}"]
    for number, tier in enumerate(tiers):
        lines += [
            f"\nTier {number}",
            f"Downlink_speed_Gbps {_gbps(tier.rates[0])}",
            f"Downlink_Latency_ns {tier.link_delay_ns}",
            f"Switch_Latency_ns {tier.switch_delay_ns}",
            f"Radix_Down {tier.ports_down}",
        ]
        if program.buffers_in_file:
            lines.append(f"Queue_Down {tier.buffer_down}")
        if tier.ports_up:
            lines.append(f"Radix_Up {tier.ports_up}")
            if program.buffers_in_file:
                lines.append(f"Queue_Up {tier.buffer_up}")
            if (ratio := _oversubscription(tier, tiers[number + 1])).denominator == 1:
                lines.append(f"Oversubscribed {ratio}")
    return "\n".join(lines) + "\n"


def _topo_caveats(program: Program) -> Iterator[str]:
    """Each key that the file states truly but the program cannot follow, and why."""
    tiers, htsim = program.scenario.built_from, program.repository
    for number, tier in enumerate(tiers):
        kind, ports = NODES[number + 1], tier.ports_down + tier.ports_up
        if (rate := tier.rates[0]) % _GIGA:
            misread = f"{htsim} reads {_gbps(rate)} Gbps as {rate // _GIGA}"
            yield f"topology.{RATES[number]}: {misread}; use whole Gbps"
        if ports > (most := program.most_ports(number)):
            yield f"topology: {htsim} will refuse a {kind} of {ports} ports; use {most} at most"
        if not tier.ports_up:
            continue
        ratio = _oversubscription(tier, tiers[number + 1])
        shown = f"{htsim} will refuse a {kind} whose bandwidth down and up is {float(ratio):g}:1"
        if ratio.denominator > 1:
            yield f"topology: {shown}; make that a whole number to 1"
        elif number == 0 and ratio != tier.ports_down // tier.ports_up:
            yield (
                f"topology.uplink_bandwidth: {shown} while its ports are "
                f"{tier.ports_down}:{tier.ports_up}; "
                "give uplinks the hosts' bandwidth, and change the number of spines instead"
            )
    if program.buffers_in_file and program.scenario.network.buffers.max() >= 2**31:
        yield "topology.buffer: csg-htsim will refuse a queue of 2GiB or more; use a smaller one"


class Matrix:
    """One seed's flows, with triggers in place of counters.

    Flows and triggers are numbered from 1, since htsim takes 0 for none.
    """

    def __init__(self, scenario: Scenario, seed: int) -> None:
        self._scenario, flows = scenario, scenario.tasks
        earliest = np.maximum(flows.start_ns, flows.gap_ns)
        most = scenario.ticks(flows.jitter_ns)
        late = jitter_ticks(seed, flows.jitter_key.astype(np.uint32), most)
        jittered = (scenario.ticks(earliest) + late) * scenario.network.tick_ns
        self.start_ns = np.where(late, jittered, earliest)  # [flow] if it has no trigger

        waiters = np.flatnonzero((flows.wait != NONE) & (flows.threshold > 0))
        waiters = waiters[np.argsort(flows.wait[waiters], kind="stable")]
        awaited, first, size = np.unique(flows.wait[waiters], return_index=True, return_counts=True)
        # The extra last entry is that of NONE. A counter that starts nothing gets no trigger.
        numbers = np.zeros(flows.counters + 1, np.int64)
        numbers[awaited] = 1 + np.arange(len(awaited))
        self.trigger = numbers[flows.wait] * (flows.threshold > 0)  # [flow]
        self.send_done = numbers[flows.signal_finished]  # [flow]
        self.recv_done = numbers[flows.signal_received]  # [flow]
        signals = np.bincount(np.r_[self.send_done, self.recv_done], minlength=len(awaited) + 1)[1:]

        threshold = flows.threshold[waiters]
        self.count = threshold[first + size - 1]  # [trigger - 1] signals that start its last flow
        together = np.logical_and.reduceat(threshold == np.repeat(self.count, size), first)
        turn = 1 + np.arange(len(waiters)) - np.repeat(first, size)
        in_turn = np.logical_and.reduceat(threshold == turn, first)
        for workload in flows.workload[waiters[first[~together & ~in_turn]]]:
            raise InputError(
                f"{scenario.document.source}: workloads.{workload}: a trigger starts its flows "
                "all at once or one by one, and these start in groups; export another workload"
            )
        self.multishot = ~together | in_turn & (signals > self.count)  # [trigger - 1]
        # [trigger] Whether it gets a signal after its only firing.
        self.overrun = np.r_[False, ~self.multishot & (signals > self.count)]

    def write(self, file: TextIO, start_unit: str) -> None:
        flows, hosts = self._scenario.tasks, self._scenario.network.graph.hosts
        file.write(f"Nodes {hosts}\nConnections {len(flows)}\nTriggers {len(self.count)}\n")
        columns = (
            *(np.arange(1, len(flows) + 1), flows.src, flows.dst, flows.size),
            *(self.start_ns, self.trigger, self.send_done, self.recv_done),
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
        triggers = zip(self.count.tolist(), self.multishot.tolist(), strict=True)
        for number, (signals, multishot) in enumerate(triggers, start=1):
            once = "oneshot" if signals == 1 else f"barrier count {signals}"
            file.write(f"trigger id {number} {'multishot' if multishot else once}\n")

    def caveats(self, program: Program) -> Iterator[str]:
        """Yields each workload that will behave otherwise in htsim, and how."""
        flows = self._scenario.tasks
        words = {
            "program": program.name,
            "repository": program.repository,
            "like_with_like": "; spray compares like with like" * program.sprays,
        }
        for name, hit in self._differences(program).items():
            rows = np.flatnonzero(hit)
            for workload in np.unique(flows.workload[rows]):
                own = rows[flows.workload[rows] == workload]
                starts = self.start_ns if name == "no start" else flows.start_ns
                facts = words | _facts(flows, own, starts)
                yield f"workloads.{workload}: " + _DIFFERENCES[name].format(**facts)

    def _differences(self, program: Program) -> dict[str, Any]:
        """Returns a mask of the flows that each of `_DIFFERENCES` holds for."""
        scenario, flows, triggered = self._scenario, self._scenario.tasks, self.trigger > 0
        graph, chunk = scenario.network.graph, scenario.transport.chunk
        begins = np.full(len(scenario.workloads), np.iinfo(np.int64).max)
        np.minimum.at(begins, flows.workload[~triggered], self.start_ns[~triggered])
        router, step_ns = scenario.router, program.start_step_ns
        hashed = (router.draws_per == "connection" or router.telemetry) and graph.routes > 1
        shared = np.bincount(flows.hash_key)[flows.hash_key] > 1
        padded = -(-flows.size // chunk) * chunk
        useful, sent = (np.bincount(flows.workload, size) for size in (flows.size, padded))
        return {
            "gap": triggered & (flows.gap_ns > 0),
            "jitter": triggered & (flows.jitter_ns > 0),
            "start": triggered & (flows.start_ns > begins[flows.workload]),
            "no start": ~triggered & (self.start_ns > 0) & (step_ns is None),
            "rounded": ~triggered & (self.start_ns % (step_ns or 1) > 0),
            "hash": hashed & shared & (graph.turning_tier(flows.src, flows.dst) > 1),
            "receiver": self.recv_done > 0,
            "overrun": self.overrun[self.trigger],
            "size": flows.size >= 2**31,
            "padding": program.pads
            & (sent > 1.01 * useful)[flows.workload]
            & (padded > flows.size),
            "background": scenario.background,
        }


def _start(ns: int, unit: str) -> str:
    if unit == "ps":
        return f"start {ns * 1000}"
    # With no trailing zeros, so that 1.000 cannot be taken for a thousand.
    return f"start {ns // 1000}.{ns % 1000:03}".rstrip("0").rstrip(".")


def _facts(flows: Tasks, rows: Ints, start_ns: Ints) -> dict[str, object]:
    return {
        "flows": counted(len(rows), "flow"),
        "first": rows[0] + 1,
        "last": rows[-1] + 1,
        "gap": show_time(int(flows.gap_ns[rows].max())),
        "jitter": show_time(int(flows.jitter_ns[rows].max())),
        "start": show_time(int(start_ns[rows].max())),
    }

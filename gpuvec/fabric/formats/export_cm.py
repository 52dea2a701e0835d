"""One seed's flows as an htsim connection matrix, with their counters turned into triggers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.flows import NONE, Flows
from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.model.scenario import Scenario, jitter_ticks
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.units import show_time

_BLOCK = 2**16  # flows turned into text at a time


@dataclass(frozen=True)
class Matrix:
    """Flows and triggers are numbered from 1, since htsim takes 0 for none."""

    hosts: int
    flows: Flows
    start_ns: Ints  # [flow] if it has no trigger
    trigger: Ints  # [flow]
    send_done: Ints  # [flow]
    recv_done: Ints  # [flow]
    count: Ints  # [trigger - 1] the signals that start its last flow
    multishot: NDArray[np.bool_]  # [trigger - 1]
    overrun: NDArray[np.bool_]  # [trigger - 1] whether it gets a signal after its only firing


def make_matrix(scenario: Scenario, seed: int) -> Matrix:
    """`scenario` has the flows of that seed."""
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


def cm_caveats(scenario: Scenario, matrix: Matrix) -> Iterator[tuple[str, str]]:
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

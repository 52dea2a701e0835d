"""Remarks on a transport that is set up so that it cannot do its job, or that flatters a run."""

from __future__ import annotations

from collections.abc import Iterator

from gpuvec.fabric.model.pfc import by_switch
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.results.forecast import forecast
from gpuvec.fabric.results.unused import is_written, keys_of
from gpuvec.inputs.units import SIZE, show_size
from gpuvec.results.remarks import Concern, Remark
from gpuvec.runtime.deferred import pd

A_QUEUE = 4  # chunks
_FULL = 0.8  # a link's utilisation
_MUCH = 0.1  # of the bytes


def _headroom(scenario: Scenario) -> Iterator[Remark]:
    if scenario.queue != "pfc":
        return
    memory, topology = scenario.memory, scenario.spec.topology
    given, total = topology.pfc.headroom, by_switch(scenario.network, memory.needed).max()
    if memory.lacking.any():
        port, remedies = (memory.needed - memory.headroom).argmax(), []
        if given is not None and given < memory.needed.max():
            remedies.append("drop topology.pfc.headroom, whose default is enough")
        if total > topology.shared_buffer or not remedies:
            remedies.append(f"raise topology.shared_buffer above {_enough(total)}")
        yield Remark(
            Concern.LOSSY,
            f"PFC can drop chunks: a port has {show_size(memory.headroom[port])} of headroom, and "
            f"{show_size(memory.needed[port])} can arrive before its pause takes effect; "
            + ", and ".join(remedies),
        )
    elif given and given * scenario.network.graph.most_ports >= topology.shared_buffer:
        yield Remark(
            Concern.CAPPED,
            f"a topology.pfc.headroom of {show_size(given)} for each port takes all of a switch's "
            f"{show_size(topology.shared_buffer)}, so any queue pauses its link; "
            f"{_enough(memory.needed.max())} would do",
        )


def _enough(size: int) -> str:
    return SIZE.write(-(-int(size) // 1024) * 1024)


def _thresholds(scenario: Scenario) -> Iterator[Remark]:
    transport, buffer = scenario.transport, int(scenario.network.buffers.max())
    if not scenario.marks:
        return
    key, acts = "topology.buffer", f"{scenario.queue}s"
    if scenario.queue == "pfc":
        key, acts, buffer = (
            "topology.shared_buffer",
            "holds back",
            scenario.spec.topology.shared_buffer,
        )
    low, high = transport.ecn.low or 0, transport.ecn.high or 0
    remedy = f"lower the thresholds, or raise {key}"
    wire_bytes, windows = transport.chunk + transport.header, scenario.tasks.connection.max() + 1
    most = int(windows) * (transport.window // transport.chunk) * wire_bytes
    if low and low >= buffer - wire_bytes:
        yield Remark(
            Concern.IDLE,
            f"ECN can never act: the buffer of {show_size(buffer)} {acts} chunks before a queue "
            f"passes the transport.ecn.low threshold of {show_size(low)}; {remedy}",
            ("transport.ecn", key),
        )
    elif low and not scenario.traffic and low >= most:
        yield Remark(
            Concern.IDLE,
            f"ECN can never act: all windows together hold {show_size(most)}, so no queue passes "
            f"the transport.ecn.low of {show_size(low)}; lower it, or raise transport.window",
            ("transport.ecn",),
        )
    elif high > buffer and scenario.queue != "pfc":
        yield Remark(
            Concern.IDLE,
            f"the transport.ecn.high threshold of {show_size(high)} can never act: the buffer of "
            f"{show_size(buffer)} is less, and takes its place; {remedy}",
            ("transport.ecn.high", key),
        )


def _never_marked(rows: pd.DataFrame, scenario: Scenario) -> Iterator[Remark]:
    """A control that paces has no other signal."""
    control = scenario.control
    if not (control.marks and control.per_connection) or rows["ecn_marks"].any():
        return
    longest, low = rows["queue_max_bytes"].max(), scenario.ecn_thresholds()[0].max()
    if rows["pauses"].any():
        why = "PFC paused links first; lower transport.ecn.low, or raise topology.shared_buffer"
    elif is_written(scenario, "transport.window") and longest > A_QUEUE * scenario.transport.chunk:
        why = "transport.window held them back, which a RoCE NIC does not have; drop that key"
    else:
        return
    if not any(_thresholds(scenario)):
        yield Remark(
            Concern.IDLE,
            f"{control.name} never acted: no chunk was marked, as queues reached "
            f"{show_size(longest)} and marks begin at {show_size(low)}. {why}",
        )


def _first_mark_halves(rows: pd.DataFrame, scenario: Scenario) -> Iterator[Remark]:
    control, flows = scenario.control, scenario.tasks
    if "transport.ecn.first_alpha" not in keys_of(type(control)) or not scenario.reorders:
        return
    halves = dict(control)["first_alpha"] > 0.5 and rows["ecn_marks"].any()
    idles = rows["utilization_max"].mean() < _FULL and not rows["retried_bytes"].any()
    if not (halves and idles) or scenario.router.routes_at_once == 1:
        return
    crosses = scenario.network.turning_tier(flows.src, flows.dst) > 1
    has_windows = (flows.size[crosses] > 2 * scenario.transport.window).any()
    if has_windows and 1000 * _FULL * rows["completion_us"].mean() > forecast(scenario).least_ns:
        yield Remark(
            Concern.CAPPED,
            "DCTCP halves a flow's window at its first mark, even for a passing queue on one "
            "of many routes, and regains a chunk each round trip. Here no link was full and "
            "nothing was lost; set transport.ecn.first_alpha to 0, or use nscc, which is made "
            "for spraying",
        )


def _reordered(rows: pd.DataFrame, scenario: Scenario) -> Iterator[Remark]:
    if not (scenario.goes_back and scenario.reorders) or rows["drops"].any():
        return
    if (share := rows["retried_bytes"].sum() / max(rows["delivered_bytes"].sum(), 1)) > _MUCH:
        yield Remark(
            Concern.CAPPED,
            f"nothing was lost, but go-back-N sent {share:.2g} bytes again for each one delivered, "
            f"as {scenario.router.name} reorders chunks; use ecmp with one queue pair or, for "
            "a NIC that accepts any order, set transport.recovery to selective",
        )


def _quick_timeouts(rows: pd.DataFrame, scenario: Scenario) -> Iterator[Remark]:
    if scenario.goes_back and scenario.transport.retry_delay is None and rows["timeouts"].any():
        yield Remark(
            Concern.BEST_CASE,
            f"a run had {rows['timeouts'].mean():.3g} timeouts on average, and each took only "
            "a round trip, where a RoCE NIC waits milliseconds or seconds; set "
            "transport.retry_delay to your NIC's timeout, such as 4.3s",
        )


BEFORE = _headroom, _thresholds
AFTER = _never_marked, _first_mark_halves, _reordered, _quick_timeouts

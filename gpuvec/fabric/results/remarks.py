"""Where a fabric's numbers mean less than they seem to. docs/remarks.md lists the kinds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.bundles import Form
from gpuvec.fabric.model.columns import runs
from gpuvec.fabric.model.ideal import Pipe
from gpuvec.fabric.model.network import FULL_SPEED, PS_PER_NS, Ints
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.results import transport_remarks, unused
from gpuvec.fabric.results.forecast import forecast
from gpuvec.inputs.units import RATE, SIZE, counted, show_duration, show_size, show_time
from gpuvec.results.remarks import Concern, Remark
from gpuvec.runtime.deferred import pd

_CAPPED = 0.97  # of the line rate
_LONG_SECONDS = 30
_NEARLY_FULL = 0.8
_UNEVEN = 0.75  # the fewest GPUs of a collective in a server, over the most
_EVENED_OUT = 2048  # chunks
_FLOWLETS = {"routing.flowlet", "routing.hysteresis", "routing.move_probability"}


def foresee(scenario: Scenario) -> list[Remark]:
    of_its_level = (_length, _window) if scenario.packets else (_window, unused.only_for_packets)
    ignored = unused.of_other_policies, unused.of_other_transports
    rules = *of_its_level, _memory, _traces, _uneven, *ignored, *transport_remarks.BEFORE, _faults
    return [remark for rule in rules for remark in rule(scenario)]


def review(rows: pd.DataFrame, scenario: Scenario | None = None) -> list[Remark]:
    if scenario is None:
        return []
    rules = _late_faults, _no_route_changed, _evenly_sprayed, *transport_remarks.AFTER
    return [remark for rule in rules for remark in rule(rows, scenario)]


def _length(scenario: Scenario) -> Iterator[Remark]:
    ahead, limit = forecast(scenario), scenario.time_limit_ns
    last_boundary = scenario.ticks(limit) * scenario.network.tick_ns
    # A flow that starts too late has had its warning, as the scenario was read.
    if ahead.least_ns > last_boundary > scenario.tasks.start_ns.max():
        run = f"seed {scenario.seed}" if scenario.traffic else "the run"
        yield Remark(
            Concern.FORECAST,
            f"{run} cannot finish by the time_limit of {show_time(limit)}: it takes at least "
            f"{show_time(ahead.least_ns)} for {ahead.cause}; raise time_limit, or send less",
        )
    if ahead.cpu_seconds > _LONG_SECONDS:
        yield Remark(
            Concern.FORECAST,
            f"this is a long run: a seed has {float(f'{ahead.chunk_hops:.2g}'):,.0f} chunk-hops in "
            f"{show_time(ahead.busy_ticks * scenario.network.tick_ns)} of simulated time, and may "
            f"take a CPU core {show_duration(ahead.cpu_seconds)} or more; smaller flows shorten "
            "it, and with fidelity set to flow their size costs nothing",
        )


def _memory(scenario: Scenario) -> Iterator[Remark]:
    room = scenario.spec.gpu.memory
    for workload in scenario.workloads:
        if (job := workload.training) and job.memory_bytes > room:
            yield Remark(
                Concern.OUT_OF_MEMORY,
                f"the job {workload.spec.name} would not fit: it needs "
                f"{show_size(job.memory_bytes)} of a GPU's memory, which is {show_size(room)}; "
                "raise tensor, pipeline or zero, lower micro_batch, or recompute more",
                (f"job_{workload.spec.name}_memory_bytes",),
            )


def _traces(scenario: Scenario) -> Iterator[Remark]:
    for workload in scenario.workloads:
        for note in workload.trace.notes if workload.trace else ():
            yield Remark(Concern.BEST_CASE, note)


def _uneven(scenario: Scenario) -> Iterator[Remark]:
    bundles, size = scenario.tasks.bundles, scenario.network.servers.size
    if bundles is None or size == 1:
        return
    bundle, hosts = runs(bundles.legs)[0], scenario.network.graph.hosts
    has_channels = bundles.form[bundle] != Form.LOCKSTEP
    members = np.unique((bundle * hosts + np.stack([bundles.src, bundles.dst]))[:, has_channels])
    places, counts = np.unique(
        members // hosts * hosts + members % hosts // size, return_counts=True
    )
    most = np.zeros(len(bundles), np.int64)
    np.maximum.at(most, places // hosts, counts)
    if (shares := counts / most[places // hosts]).min(initial=1) <= _UNEVEN:
        own, server = divmod(int(places[worst := shares.argmin()]), hosts)
        yield Remark(
            Concern.CAPPED,
            f"a collective has {counts[worst]} of its GPUs in server {server} and {most[own]} in "
            f"another, so it uses only {counted(int(counts[worst]), 'NIC')} of each; place the job "
            "so that each of its groups has equally many GPUs in its servers",
        )


def _between_servers(scenario: Scenario) -> tuple[Ints, Ints, Ints, Ints]:
    """The sending NIC, target, turning tier and size of each flow or leg that leaves its server."""
    tasks, network = scenario.tasks, scenario.network
    src, dst, size = tasks.src, tasks.dst, tasks.size * tasks.is_flow
    if bundles := tasks.bundles:
        pieces = np.zeros(len(bundles) + 1, np.int64)
        np.maximum.at(pieces, tasks.bundle, tasks.size // np.maximum(tasks.steps, 1))
        legs = bundles.src, bundles.dst, np.repeat(pieces[:-1], bundles.legs)
        src, dst, size = np.hstack([[src, dst, size], legs])
    turns = network.turning_tier(src, dst)
    if (kept := (turns > 0) & (size > 0)).all():
        return network.servers.nic(src, dst), dst, turns, size
    return network.servers.nic(src, dst)[kept], dst[kept], turns[kept], size[kept]


def _window(scenario: Scenario) -> Iterator[Remark]:
    network, transport = scenario.network, scenario.transport
    chunks, routes = transport.window // transport.chunk, scenario.router.routes_at_once
    tiers = range(1, network.graph.tiers + 1)
    pipes = {own: Pipe(network, transport.chunk + transport.header, own, routes) for own in tiers}
    if all(pipe.share(chunks) >= _CAPPED for pipe in pipes.values()):
        return  # without going through what may be millions of tasks
    *_, turns, size = _between_servers(scenario)
    if not (long := size > chunks * transport.chunk).any():
        return
    paths = [pipes[own] for own in np.unique(turns[long]).tolist()]
    if (share := min(path.share(chunks) for path in paths)) < _CAPPED:
        enough = max(path.chunks for path in paths) * transport.chunk
        shallow = scenario.packets and network.buffers[network.graph.hosts :].min() < enough
        shallow &= scenario.queue != "pfc"
        cause = f"the transport.window of {show_size(transport.window)}"
        remedy = f"{SIZE.write(enough)} would do" + ", with a topology.buffer as large" * int(
            shallow
        )
        bdps = "transport.nscc.max_bdps"
        if bdps in unused.keys_of(type(scenario.control)) and not unused.is_written(
            scenario, "transport.window"
        ):
            cause, remedy = bdps, "its default of 1.5 would do"
        yield Remark(
            Concern.CAPPED,
            f"{cause} caps a flow at {100 * share:.2g}% of the line rate on this "
            f"{RATE.write(network.host_rate)} network; {remedy}",
        )


def _faults(scenario: Scenario) -> Iterator[Remark]:
    if not scenario.faults:
        return
    # Where seeds differ in their flows, one seed's say nothing about the others'.
    used = None if scenario.traffic else _cables_in_use(scenario)
    first = 0 if scenario.traffic else int(scenario.tasks.start_ns.min())
    written = len(scenario.document.content.get("faults", ()))  # the rest are a file's error rates
    for index, fault in enumerate(scenario.faults[:written]):
        name, begins = f"faults.{index}", scenario.ticks(fault.at_ns)
        at_ns, until_ns = fault.spans_ns()
        if begins >= scenario.ticks(scenario.time_limit_ns):
            why = (
                f"it begins at {show_time(fault.at_ns)}, and the time_limit is "
                f"{show_time(scenario.time_limit_ns)}; begin it while the workloads run"
            )
        elif (scenario.ticks(until_ns) == scenario.ticks(at_ns)).all():
            why = f"it ends within the tick of {show_time(scenario.network.tick_ns)}; lengthen it"
        elif fault.drawn == 0 or not (fault.loss or fault.paused or fault.speed < FULL_SPEED):
            why = "it neither slows a link nor loses a chunk; check its share, speed and loss"
        elif until_ns[-1] + scenario.routing.detection_delay < first:
            why = f"it ends before the first flow starts, at {show_time(first)}; move it"
        elif used is not None and not used[fault.cables].any():
            why = "no flow crosses its links; name others, or move the workloads"
        else:
            continue
        yield Remark(Concern.IDLE, f"the fault {name} can never act: {why}", (name, "time_limit"))


def _cables_in_use(scenario: Scenario) -> NDArray[np.bool_]:
    """[cable] Those that some route of some flow takes."""
    graph, (*ends, turns, _) = scenario.network.graph, _between_servers(scenario)
    used = np.zeros(graph.link_count, bool)
    for tier, ascents in enumerate(graph.ascents):
        for end in ends:
            used[ascents[np.unique(graph.groups[tier][end[turns > tier]])]] = True
    return used[graph.up]


def _late_faults(rows: pd.DataFrame, scenario: Scenario) -> Iterator[Remark]:
    end_ns = 1000 * rows["completion_us"].max(skipna=False)
    for index, fault in enumerate(scenario.faults):
        if end_ns <= fault.at_ns < scenario.time_limit_ns:
            yield Remark(
                Concern.IDLE,
                f"the fault faults.{index} never acts on the completion time: it begins at "
                f"{show_time(fault.at_ns)}, and every run is complete by {show_time(end_ns)}; "
                "begin it sooner, or lengthen the workloads",
                (f"faults.{index}",),
            )


def _evenly_sprayed(rows: pd.DataFrame, scenario: Scenario) -> Iterator[Remark]:
    """Chance overloads some uplink. A standing queue evens that out, but only in a long flow."""
    if scenario.packets or scenario.router.draws_per != "chunk":
        return
    hosts, uplinks = rows[["utilization_hosts", "utilization_uplinks"]].mean() > _NEARLY_FULL
    short = _between_servers(scenario)[-1].max(initial=0) < _EVENED_OUT * scenario.transport.chunk
    if uplinks and (hosts or short):
        yield Remark(
            Concern.COARSE,
            "the uplinks are nearly full, and the flow level sprays evenly over them, where chunks "
            "drawn at random can take 10% longer or more; set fidelity to packet to see how much",
        )


def _no_route_changed(rows: pd.DataFrame, scenario: Scenario) -> Iterator[Remark]:
    about = tuple(unused.keys_of(type(scenario.router)))
    own = "router" in scenario.document.policies  # which may move by other rules
    if own or not _FLOWLETS.issubset(about) or rows["route_changes"].any():
        return
    queued = rows["queue_max_bytes"].max() > transport_remarks.A_QUEUE * scenario.transport.chunk
    why = _why_no_route_can_change(scenario)
    if why is None and queued:
        why = (
            "no candidate scored better by routing.hysteresis; lower that, or routing.flowlet and "
            "routing.telemetry_interval, unless the queues are at hosts, which no route avoids"
        )
    if why:
        text = f"no route ever changed, so this is the same as ecmp: {why}"
        yield Remark(Concern.IDLE, text, about)


def _why_no_route_can_change(scenario: Scenario) -> str | None:
    network, flows, routing = scenario.network, scenario.tasks, scenario.routing
    graph, chunk = network.graph, scenario.transport.chunk
    router: Any = scenario.router  # one that has the keys in _FLOWLETS
    tiers = network.turning_tier(flows.src, flows.dst)
    free = np.cumprod([1, 1, np.count_nonzero(scenario.weights), *graph.fanouts[2:]])[tiers] > 1
    if not free.any():
        return "no flow has a choice of routes; place hosts on other leaves, or add spines"
    if not router.move_probability or router.hysteresis == 1:
        return "routing.move_probability is 0 or routing.hysteresis is 1; change that one"
    if (most := np.bincount(flows.connection, flows.size * free).max()) < router.flowlet:
        return (
            f"a connection sends at most {show_size(most)}, and may move only after "
            f"{show_size(router.flowlet)}; lower routing.flowlet"
        )
    path = Pipe(network, chunk + scenario.transport.header, int(tiers.max()), 1)
    sending_ns = int(flows.size[free].max()) / chunk * path.wire_ps / PS_PER_NS
    lag_ns = routing.telemetry_interval + routing.telemetry_delay + routing.processing_delay
    if sending_ns < lag_ns:
        return (
            f"the longest flow is sent in {show_time(sending_ns)}, and telemetry takes up to "
            f"{show_time(lag_ns)} to show it; shorten routing.telemetry_interval and its delays, "
            "lower routing.flowlet, or spray"
        )
    return None

"""The numbers of a scenario, as arrays that can change without a new compilation.

Made for several seeds at once, those in which the seeds differ have a leading axis of seeds.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.faults import NEVER, damage, storms
from gpuvec.fabric.model.ideal import fastest_costs
from gpuvec.fabric.model.network import (
    FULL_SPEED,
    PS_PER_NS,
    Graph,
    Ints,
    Network,
    drain_ps,
    wire_ps,
)
from gpuvec.fabric.model.pfc import pause_ticks
from gpuvec.fabric.model.scenario import ONE, Scenario
from gpuvec.fabric.packet.engine.epochs import Detours, plan_detours
from gpuvec.fabric.packet.engine.lanes import Streams
from gpuvec.fabric.packet.engine.shape import Shape, deferred_ticks, notice_ns
from gpuvec.fabric.packet.engine.support.packing import way_word
from gpuvec.inputs.policy import split
from gpuvec.runtime.arrays import AnyArray as Array
from gpuvec.runtime.narrow import Widths

_LONG_COLUMN = 2**18  # flows


class Marking(NamedTuple):
    """In picoseconds of backlog, or under PFC in bytes."""

    low: Array
    span: Array  # from there to the high threshold


class LinkParams(NamedTuple):
    """[link], or [state, link] with faults."""

    byte_cost: Array
    capacity_ps: Array
    delay_ns: Array
    marking: Marking | None
    loss: Array | None
    speed: Array | None
    stormed: Array | None = None  # whether a fault pauses it


class FlowSpecs(NamedTuple):
    """[flow]"""

    src: Array  # the host whose NIC sends it
    dst: Array
    way: Array  # a packed `Way`
    workload: Array
    size: Array  # bytes
    chunks: Array  # full ones
    short: Array  # bytes in the short chunk, or 0
    start: Array  # ticks
    gap: Array  # ticks
    jitter: Array  # ticks
    jitter_key: Array
    wait: Array  # a counter; any where the threshold is 0
    threshold: Array
    signal_finished: Array  # a counter, or NONE
    signal_received: Array
    connection: Array
    hash_key: Array
    path_ns: Array
    retry_ns: Array  # as far as the calendar holds the notice of a drop
    timeout: Array | None = None  # ticks, under go-back-N
    behind: Array | None = None  # the flow that must have sent all first, or NONE
    # Only where tasks can be computations, or cross a scale-up switch:
    hold: Array | None = None  # ticks from its start to its last of work, or its first of crossing
    from_gpu: Array | None = None
    to_gpu: Array | None = None  # the same if it does not cross


class Epochs(NamedTuple):
    """[epoch] With at least one at the end that never begins."""

    start: Array  # boundary
    state: Array  # of the faults


class LanePlan(NamedTuple):
    queue: Array  # [flow] flows, stream after stream
    begin: Array  # [host, lane] where the lane's stream begins in `queue`
    end: Array  # [host, lane] and ends
    first: Array  # [host, lane] the first lane of its stream, as host * lanes + lane
    last: Array  # [host, lane] and the last


class Sampling(NamedTuple):
    """How telemetry is taken. Times are in ticks, and weights in 1/1024."""

    interval: Array
    lag: Array
    weights: Array  # [5] of queue, utilisation, drops, latency and length
    capacity_ps: Array  # [direction, cable] of the `sampled_links`
    idle_ps: Array  # [direction, cable]
    least_idle_ps: Array


class PfcParams(NamedTuple):
    headroom: Array  # [port] bytes
    pool: Array  # [node] bytes
    alpha: Array  # in 1/65,536
    resume: Array  # bytes
    frame_ticks: Array  # [port]
    full_cost: Array  # [link] of a byte, at full speed


class Reporting(NamedTuple):
    """What only a seed's summary reads."""

    background: Array  # [job]
    sequence: Array  # [job]
    guessed: Array  # [job] whether its flows may have had to wait for a lane
    fastest_costs: Array  # [end, tier, flow], or for one flow if the network is even
    bytes_per_ps: Array  # [link]
    bytes_per_ns: Array  # [link] XLA might multiply in another order, and round differently


class Params(NamedTuple):
    links: LinkParams
    alike: Array  # whether all links of switches have one rate, buffer, delay and marking
    flows: FlowSpecs
    lanes: LanePlan
    flow_count: Array
    chunk: Array  # bytes
    header: Array  # bytes
    window: Array  # chunks
    line_rate: Array  # bits a second; [host] unless the network is even
    longest_rtt_ns: Array
    time_limit: Array  # ticks
    marking_stretch: Array | None  # see `Scenario`
    deferred: Array | None  # ticks that the notice of a drop waits beyond the calendar
    trim_ns: Array | None  # [link] see `_trim_delays`
    pfc: PfcParams | None
    choice_bounds: Array  # a draw's first choice of port is the number of these that it reaches
    choice_widths: Array  # the draws that make each first choice
    router: dict[str, Array]  # its parameters
    control: dict[str, Array]
    per_chunk: Array  # 1 if each chunk is routed by its own number, and 0 if by the tick's first
    sampling: Sampling | None
    port_capacity: Array | None  # of a scale-up switch, in a tick
    epochs: Epochs | None
    detours: Detours | None
    reporting: Reporting


def make_params(scenario: Scenario, shape: Shape, streams: Streams) -> Params:
    transport, epochs, bounds = scenario.transport, scenario.epochs, scenario.choice_bounds()
    network, even = scenario.network, shape.graph.even
    widths = np.diff([0, *bounds, 2**32])
    spare = 0, max(shape.epochs - len(epochs.starts), 0)
    starts = Epochs(
        np.pad(epochs.starts, spare, constant_values=NEVER), np.pad(epochs.state, spare)
    )
    states = np.minimum(np.arange(shape.states), len(epochs.holding) - 1)
    links = _links(scenario, shape, epochs.holding[states])
    return Params(
        links=links,
        alike=_alike(shape, links),
        flows=_flow_specs(scenario, shape),
        lanes=_lane_plan(shape, streams),
        flow_count=np.asarray(np.count_nonzero(scenario.tasks.present, axis=-1), np.int32),
        chunk=np.asarray(transport.chunk, np.int32),
        header=np.asarray(transport.header, np.int32),
        window=np.asarray(transport.window // transport.chunk, np.int64),
        line_rate=np.asarray(network.host_rate if even else network.rates[: network.graph.hosts]),
        longest_rtt_ns=np.asarray(scenario.longest_rtt_ns, np.int64),
        marking_stretch=np.asarray(scenario.marking_stretch) if shape.stretched else None,
        deferred=np.asarray(deferred_ticks(scenario)) if shape.notices else None,
        trim_ns=_trim_delays(scenario.network) if shape.trims else None,
        pfc=_pfc(scenario) if shape.pfc else None,
        time_limit=np.asarray(scenario.ticks(scenario.time_limit_ns), np.int64),
        choice_bounds=np.array(bounds, np.int64),
        choice_widths=widths,
        router=split(scenario.router)[1],
        control=split(scenario.control)[1],
        per_chunk=np.asarray(scenario.router.routes_at_once != 1, np.uint32),
        sampling=_sampling(scenario) if shape.samples else None,
        port_capacity=np.asarray(scenario.network.port_capacity) if shape.off_network else None,
        epochs=starts if shape.epochs else None,
        detours=plan_detours(scenario, epochs.known[states], widths) if shape.detours else None,
        reporting=_reporting(scenario, shape, streams),
    )


def _links(scenario: Scenario, shape: Shape, holding: NDArray[np.bool_]) -> LinkParams:
    network = scenario.network
    cost, loss, speed, marking = network.byte_cost, None, None, None
    if shape.epochs:
        loss, speed = damage(scenario.faults, network.graph, holding)
        cost = cost * FULL_SPEED // speed
    pace = FULL_SPEED if speed is None else speed
    capacity = scenario.capacity_ps(pace)
    if shape.marks:
        share = pace if scenario.thresholds_follow_speed else FULL_SPEED
        low, high = (
            np.broadcast_to(x, cost.shape) if shape.pfc else np.minimum(drain_ps(x, cost), capacity)
            for x in (x * share // FULL_SPEED for x in scenario.ecn_thresholds())
        )
        marking = Marking(low, high - low)
    # No backlog outgrows the calendar, so a capacity beyond it can be cut to fit the clock.
    capacity = np.minimum(capacity, shape.horizon_ps).astype(shape.clock)
    delay = np.broadcast_to(network.delay_ns, cost.shape).astype(shape.clock)
    stormed = (
        storms(scenario.faults, network.graph, holding) if shape.pfc and shape.epochs else None
    )
    return LinkParams(cost, capacity, delay, marking, loss, speed, stormed)


def _alike(shape: Shape, links: LinkParams) -> Array:
    if shape.epochs:
        return np.asarray(False)
    columns = links.byte_cost, links.capacity_ps, links.delay_ns, *(links.marking or ())
    return np.asarray(all((x[shape.graph.hosts :] == x[-1]).all() for x in columns))


def _trim_delays(network: Network) -> Array:
    """[link] The delay from its sender down to a host or, below 0, up to it from one."""
    src, dst, _ = network.graph.links
    tier = network.graph.node_tiers[src]
    delays = np.where(src < dst, -network.climb_ns[tier, 0], network.descent_ns[tier, 0])
    return delays.astype(np.int32)


def _pfc(scenario: Scenario) -> PfcParams:
    keys, memory = scenario.spec.topology.pfc, scenario.memory
    return PfcParams(
        headroom=memory.headroom,
        pool=memory.pool,
        alpha=np.asarray(round(keys.alpha * 2**16)),
        resume=np.asarray(max(keys.resume, 1)),  # or a port at its threshold would never settle
        frame_ticks=pause_ticks(scenario.network).astype(np.int32),
        full_cost=scenario.network.byte_cost,
    )


def _padded(column: Ints, shape: Shape, dtype: Any = np.int32) -> Any:
    return shape.widths.padded("", column, dtype, shape.flows)


def column_widths(scenario: Scenario, shape: Shape) -> Widths:
    """Short columns stay as they are, so that more scenarios share a compilation."""
    long = shape.flows >= _LONG_COLUMN
    return Widths.of(own[:2] for own in _columns(scenario, shape)) if long else Widths()


def _flow_specs(scenario: Scenario, shape: Shape) -> FlowSpecs:
    columns = _columns(scenario, shape)
    return FlowSpecs(**{own[0]: shape.widths.padded(*own, shape.flows) for own in columns})


def _columns(scenario: Scenario, shape: Shape) -> Iterator[tuple[str, Ints, Any]]:
    """Each field of `FlowSpecs` with its dtype, one at a time, since they can be large."""
    flows, transport, network = scenario.tasks, scenario.transport, scenario.network
    path, size, nic = network.path_delay_ns(flows.src, flows.dst), flows.size, flows.src
    yield "retry_ns", notice_ns(scenario, path), np.int32
    if shape.goes_back:
        yield "timeout", scenario.ticks((transport.retry_delay or 2 * path) + 0 * path), np.int64
    if shape.off_network:
        servers = network.servers
        nic, entered = servers.nic(flows.src, flows.dst), servers.entered(flows.src, flows.dst)
        size, delay = size * (path > 0), network.server_delay_ticks * (entered != flows.src)
        # So a task that has no chunks finishes 1 ns after it is received.
        path = np.maximum(path, 1)
        hold = np.where(flows.work_ns > 0, scenario.ticks(flows.work_ns) - 1, delay)
        yield "hold", hold, np.int64
        yield "from_gpu", flows.src, np.int32
        yield "to_gpu", entered, np.int32
    if shape.queued:
        yield "behind", np.where(flows.behind, np.arange(len(flows)) - flows.behind, NONE), np.int32
    word, chunks = way_word(shape.graph), size // transport.chunk
    yield "src", nic, np.int32
    yield "way", word.between(nic, flows.dst), word.dtype
    yield "path_ns", path, np.int32
    yield "size", flows.size, np.int64
    yield "chunks", chunks, np.int64
    yield "short", size - chunks * transport.chunk, np.int32
    yield "wait", np.maximum(flows.wait, 0), np.int32
    for name in ("start", "gap", "jitter"):
        yield name, scenario.ticks(getattr(flows, f"{name}_ns")), np.int64
    for name in ("jitter_key", "hash_key"):
        yield name, getattr(flows, name), np.uint32
    for name in (
        "dst",
        "workload",
        "threshold",
        "signal_finished",
        "signal_received",
        "connection",
    ):
        yield name, getattr(flows, name), np.int32


def _lane_plan(shape: Shape, streams: Streams) -> LanePlan:
    widths = streams.widths(shape.lanes)
    before = np.cumsum(widths) - widths
    first = before - before[np.searchsorted(streams.host, streams.host)]
    stream = np.repeat(np.arange(len(widths)), widths)
    lane = first[stream] + np.arange(len(stream)) - before[stream]
    size = *streams.queue.shape[:-1], shape.graph.hosts, shape.lanes
    host_base = streams.host % shape.graph.hosts * shape.lanes
    place = streams.host[stream] * shape.lanes + lane

    def spread(values: Ints) -> Array:
        table = np.zeros(size, np.int32)  # unused: an empty stream
        table.ravel()[place] = values[stream]
        return table

    return LanePlan(
        queue=_padded(streams.queue, shape),
        begin=spread(streams.begin),
        end=spread(streams.begin + streams.length),
        first=spread(host_base + first),
        last=spread(host_base + first + widths - 1),
    )


def _reporting(scenario: Scenario, shape: Shape, streams: Streams) -> Reporting:
    kinds = np.zeros((3, shape.jobs), bool)
    for index, workload in enumerate(scenario.workloads):
        kinds[:, index] = workload.background, workload.steps > 0, not workload.phased
    seeds, hosts = streams.queue.shape[:-1], shape.graph.hosts
    enough = np.bincount(streams.host, streams.enough, math.prod(seeds) * hosts)
    costs: Any = fastest_costs(scenario.network, scenario.tasks.src, scenario.tasks.dst)
    if not shape.graph.even:
        costs = np.moveaxis(_padded(costs, shape, np.int64), (0, 1), (-3, -2))
        costs = np.broadcast_to(costs, (*seeds, *costs.shape[-3:]))
    return Reporting(
        background=kinds[0],
        sequence=kinds[1],
        guessed=kinds[2] & (enough.reshape(*seeds, hosts) > shape.lanes).any(-1, keepdims=True),
        fastest_costs=costs,
        bytes_per_ps=scenario.network.bytes_per_ps,
        bytes_per_ns=scenario.network.bytes_per_ps * PS_PER_NS,
    )


def sampled_links(graph: Graph) -> Ints:
    """[direction, cable] Those between switches, up first, in the order of `graph.ascents`."""
    up = np.concatenate([ascents.ravel() for ascents in graph.ascents[1:]])
    return np.stack([up, graph.links.back[up]])


def _sampling(scenario: Scenario) -> Sampling:
    network, routing, score = scenario.network, scenario.routing, scenario.routing.score
    links, transport = sampled_links(network.graph), scenario.transport
    wire = wire_ps(transport.chunk + transport.header, network.byte_cost)
    idle = (wire + network.delay_ns * PS_PER_NS)[links]
    weights = (score.queue, score.utilization, score.drops, score.latency, score.length)
    values = Sampling(
        interval=scenario.ticks(routing.telemetry_interval),
        lag=scenario.ticks(routing.telemetry_delay + routing.processing_delay),
        weights=np.round(np.array(weights) * ONE),
        capacity_ps=scenario.capacity_ps()[links],
        idle_ps=idle,
        least_idle_ps=idle.min(),
    )
    return Sampling(*(np.asarray(value, np.int64) for value in values))

"""Which flows take turns in which of a host's lanes.

A tick touches only lanes, so its work does not grow with flows that are waiting or done. A host's
flows form streams, each in the order in which its flows are expected to start. A stream has some
lanes to itself, and a free lane takes the stream's next flow. For a collective the number of lanes
is known. Otherwise it is a guess, and `lanes_wanted` tells afterwards whether it was too low.
"""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.clos import Ints
from gpuvec.fabric.flows import NONE, Flows, dry_run
from gpuvec.fabric.outcome import Outcome
from gpuvec.fabric.scenario import Scenario, jitter_ticks


@dataclass(frozen=True)
class Streams:
    queue: Ints  # [flow] all flows, stream after stream
    host: Ints  # [stream] in rising order
    begin: Ints  # [stream] its first place in `queue`
    length: Ints  # [stream]
    likely: Ints  # [stream] lanes that should be enough
    enough: Ints  # [stream] lanes that are enough for certain

    def lanes(self, widths: Ints) -> int:
        """What the busiest host needs, if streams have these widths."""
        return int(np.bincount(self.host, widths).max())

    def widths(self, lanes: int) -> Ints:
        """Share out `lanes` at each host, the spare ones to the streams that might need them."""
        unsure = self.enough - self.likely
        spare = lanes - np.bincount(self.host, self.likely).astype(np.int64)
        wanted = np.bincount(self.host, unsure).astype(np.int64)
        extra = spare[self.host] * unsure // np.maximum(wanted[self.host], 1)
        widths: Ints = self.likely + np.minimum(extra, unsure)
        return widths


def plan_streams(scenario: Scenario) -> Streams:
    flows = scenario.flows
    phased = np.array([workload.phased for workload in scenario.workloads])[flows.workload]
    begin, end = flows.wait + 1, flows.wait + 2  # their flows last one phase each
    if not phased.all():
        rest = Flows(*(getattr(flows, field.name)[~phased] for field in fields(Flows)))
        duration = _generous_duration_ns(scenario, rest)
        begin[~phased] = dry_run(rest, duration)
        end[~phased] = begin[~phased] + rest.jitter_ns + duration

    # Timed and triggered flows drift apart, so they do not share a stream.
    triggered = ~phased & (flows.wait != NONE)
    label = (flows.src * len(scenario.workloads) + flows.workload) * 2 + triggered
    queue = np.lexsort((begin, label))
    _, first, length = np.unique(label[queue], return_index=True, return_counts=True)
    overlap = _most_at_once(label, begin, end)
    known = phased[queue[first]]
    return Streams(
        queue=queue,
        host=flows.src[queue[first]],
        begin=first,
        length=length,
        likely=np.where(known, overlap, np.minimum(2 * overlap, length)),
        enough=np.where(known, overlap, length),
    )


def _most_at_once(group: Ints, begin: Ints, end: Ints) -> Ints:
    """For each group, in rising order, the most of its intervals that overlap."""
    order = np.lexsort((np.concatenate([end, begin]), np.tile(group, 2)))
    at_once = np.cumsum(np.where(order < len(group), -1, 1))
    sizes = np.unique(group, return_counts=True)[1]
    return np.maximum.reduceat(at_once, 2 * (np.cumsum(sizes) - sizes))


def _generous_duration_ns(scenario: Scenario, flows: Flows) -> Ints:
    network = scenario.network
    sending = flows.size * (8e9 / min(network.host_rate, *network.spine_rates))
    return (2 * sending).astype(np.int64) + 4 * network.path_delay_ns(flows.src, flows.dst)


def lanes_wanted(scenario: Scenario, seeds: NDArray[np.uint32], outcome: Outcome) -> int:
    """0 if no flow had to wait for a lane. Otherwise, about how many a host had use for."""
    flows, tick = scenario.flows, scenario.network.tick_ns
    never = scenario.ticks(scenario.time_limit_ns)
    released = np.zeros(outcome.start_ns.shape, np.int64)
    finished = np.where(outcome.end_ns < 0, never, scenario.ticks(outcome.end_ns))
    if (waits := flows.wait != NONE).any():
        counter = np.concatenate([flows.signal_finished, flows.signal_received])
        received = np.where(outcome.received_ns < 0, never, outcome.received_ns // tick + 1)
        used = counter != NONE
        raised = np.concatenate([finished, received], axis=1)[:, used]
        order = np.lexsort((raised, np.broadcast_to(counter[used], raised.shape)))
        needed = np.searchsorted(np.sort(counter[used]), flows.wait) + flows.threshold - 1
        released[:, waits] = np.take_along_axis(raised, order[:, needed[waits]], axis=1)
    keys, most = flows.jitter_key.astype(np.uint32), scenario.ticks(flows.jitter_ns)
    ready = np.maximum(scenario.ticks(flows.start_ns), released + scenario.ticks(flows.gap_ns))
    ready = np.minimum(ready + jitter_ticks(seeds[:, None], keys, most), never)
    started = np.where(outcome.start_ns < 0, never, outcome.start_ns // tick)
    for seed in np.flatnonzero((started > ready).any(axis=1)):
        return int(_most_at_once(flows.src, ready[seed], finished[seed]).max())
    return 0

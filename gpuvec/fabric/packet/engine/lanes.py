"""Which flows take turns in which of a host's lanes.

A tick touches only lanes, so its work does not grow with flows that are waiting or done. A host's
flows form streams, each in the order in which its flows are expected to start. A stream has some
lanes to itself, and a free lane takes the stream's next flow. For a collective the number of lanes
is known. Otherwise it is a guess, and the seed's summary tells whether it was too low.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.bundles import AHEAD
from gpuvec.fabric.model.columns import NONE, firsts, pick
from gpuvec.fabric.model.network import Ints
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.tasks import Tasks, dry_run


@dataclass(frozen=True)
class Streams:
    """Of several seeds, `queue` has a leading axis, and hosts are counted through all of them."""

    queue: Ints  # [flow] all flows, stream after stream
    host: Ints  # [stream] in rising order
    begin: Ints  # [stream] its first place in its seed's `queue`
    length: Ints  # [stream]
    likely: Ints  # [stream] lanes that should be enough
    enough: Ints  # [stream] lanes that are enough for certain
    largest: Ints  # [stream] bytes of its largest flow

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
    return _plan(scenario, scenario.tasks, _senders(scenario, scenario.tasks))


def _senders(scenario: Scenario, flows: Tasks) -> Ints:
    """The hosts in whose lanes they run."""
    return np.asarray(scenario.network.servers.nic(flows.src, flows.dst))


def plan_for_seeds(scenario: Scenario, seeds: int) -> Streams:
    """For a scenario from `for_seeds`.

    A workload is planned only for the first seed if the others differ from it just in their hosts,
    or in the sizes of flows that last one phase each.
    """
    flows, hosts, workloads = scenario.tasks, scenario.network.graph.hosts, scenario.workloads
    drawn, phased = np.array([(each.drawn, each.phased) for each in workloads]).T
    spare = np.broadcast_to(~flows.present, (seeds, len(flows)))
    varies = drawn & ~phased
    varies[np.broadcast_to(flows.workload, spare.shape)[spare]] = True
    varied = varies[flows.workload]

    numbers = np.nonzero(~varied)[-1].reshape(*varied.shape[:-1], -1)
    first = _rows(flows, np.atleast_2d(numbers)[0])
    steady, taken = _plan(scenario, first, _senders(scenario, first)), len(first)
    resized = drawn[first.workload[steady.queue[steady.begin]]]
    steady = replace(steady, largest=np.where(resized, flows.size.max(), steady.largest))
    queue = np.zeros(spare.shape, np.int64)
    queue[:, :taken] = in_order = pick(numbers, steady.queue)
    host = pick(_senders(scenario, flows), pick(in_order, steady.begin))
    host = host + hosts * np.arange(seeds)[:, None]

    chosen = np.flatnonzero(varied & ~spare)
    seed = chosen // len(flows)
    rest = _rows(flows, chosen, flow := chosen - seed * len(flows))
    own = _plan(scenario, rest, _senders(scenario, rest) + hosts * seed, seed * flows.counters)
    # Its queue holds the seeds one after another, as the rows that it was planned for do.
    place = taken + np.arange(len(seed)) - np.searchsorted(seed, np.arange(seeds))[seed]
    queue[seed, place] = flow[own.queue]
    own = replace(own, begin=place[own.begin])

    host = np.append(host, own.host)
    order = np.argsort(host, kind="stable")
    columns = {
        name: np.append(np.tile(getattr(steady, name), seeds), getattr(own, name))[order]
        for name in ("begin", "length", "likely", "enough", "largest")
    }
    return Streams(queue, host[order], **columns)


def _rows(flows: Tasks, chosen: Ints, within: Ints | None = None) -> Tasks:
    """Those at places in the flattened table, which are at `within` in their own seeds."""
    index = chosen if within is None else within
    return Tasks(**{k: x.take(chosen if x.ndim > 1 else index) for k, x in flows.columns().items()})


def _plan(scenario: Scenario, flows: Tasks, host: Ints, first_counter: Ints | int = 0) -> Streams:
    """The flows of several seeds are kept apart by their `host` and their `first_counter`."""
    phased = np.array([workload.phased for workload in scenario.workloads])[flows.workload]
    begin = flows.wait + 1  # their flows last one phase each
    # Timed and triggered flows drift apart, so they do not share a stream.
    triggered = ~phased & (flows.wait != NONE)
    if not phased.all():
        rest = flows.renumbered(first_counter) if triggered.any() else flows
        rest = _rows(rest, np.flatnonzero(~phased)) if phased.any() else rest
        duration, end = _generous_duration_ns(scenario, rest), np.zeros_like(begin)
        begin[~phased] = dry_run(rest, duration)
        end[~phased] = begin[~phased] + rest.jitter_ns + duration

    label = (host * len(scenario.workloads) + flows.workload) * 2 + triggered
    on_leg = np.zeros(len(label), bool)
    if flows.behind.any():  # legs drift apart too, and each has only so many steps under way
        leg = host << 32 | flows.hash_key
        on_leg = np.isin(leg, leg[flows.behind > 0])
        own = np.where(on_leg, flows.hash_key + 2, triggered)
        label = np.unique(label // 2 << 32 | own, return_inverse=True)[1]
    queue, first, overlap = _line_up(label, begin)
    length, known = np.diff(first, append=len(queue)), phased[queue[first]]
    if not phased.all():
        timed = queue[np.repeat(~known, length)]
        overlap[~known] = _most_at_once(length[~known], begin[timed], end[timed])
    guess = np.where(on_leg[queue[first]], AHEAD, 2 * overlap)
    return Streams(
        queue=queue,
        host=host[queue[first]],
        begin=first,
        length=length,
        likely=np.where(known, overlap, np.minimum(guess, length)),
        enough=np.where(known, overlap, length),
        largest=np.maximum.reduceat(flows.size[queue], first),
    )


def _line_up(label: Ints, begin: Ints) -> tuple[Ints, Ints, Ints]:
    """The rows by label and then by `begin`, which is NONE or more.

    Also, for each label, its first place among them, and the most of its rows that begin together.
    """
    row_bits, bits = len(label).bit_length(), (int(begin.max(initial=0)) - NONE).bit_length()
    if int(label.max(initial=0)).bit_length() + bits + row_bits > 63:
        queue = np.lexsort((begin, label))
        later = _changes(label[queue]) | _changes(begin[queue])
        first = np.flatnonzero(_changes(label[queue]))
    else:  # a sort of plain numbers is several times as quick
        keys, queue = (label << bits) + begin - NONE << row_bits, np.arange(len(label))
        keys |= queue
        keys.sort()
        np.bitwise_and(keys, 2**row_bits - 1, out=queue)
        keys >>= row_bits
        later = _changes(keys)
        keys >>= bits
        first = np.flatnonzero(_changes(keys))
    if later.all():
        return queue, first, np.ones_like(first)
    together = np.flatnonzero(np.append(later, True))
    return queue, first, np.maximum.reduceat(np.diff(together), together.searchsorted(first))


def _changes(values: Ints) -> NDArray[np.bool_]:
    """Where each run of equal values begins."""
    return np.append(np.ones(len(values[:1]), bool), values[1:] != values[:-1])


def _most_at_once(length: Ints, begin: Ints, end: Ints) -> Ints:
    """The most intervals that overlap in each of some runs, which are in order of `begin`.

    With a run's number above its times, one sort orders the ends of all runs. Times too late to
    fit are cut, since the result is only a guess.
    """
    bits = 62 - len(length).bit_length()
    run = np.repeat(np.arange(len(length)) << bits, length)
    begin, end = run + begin.clip(0, 2**bits - 2), run + end.clip(0, 2**bits - 1)
    at_once = np.arange(1, len(run) + 1) - np.sort(end).searchsorted(begin, "right")
    return np.maximum(np.maximum.reduceat(at_once, firsts(length)), 1)


def _generous_duration_ns(scenario: Scenario, flows: Tasks) -> Ints:
    network = scenario.network
    sending = flows.size * (8e9 / int(network.rates[network.graph.link_tiers < 2].min()))
    waits = 4 * network.path_delay_ns(flows.src, flows.dst) + 2 * network.servers.delay_ns
    return np.where(flows.work_ns > 0, flows.work_ns, (2 * sending).astype(np.int64) + waits)

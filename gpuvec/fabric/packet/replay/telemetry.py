"""The link scores that adaptive routers see."""

from collections import deque
from typing import NamedTuple

from gpuvec.fabric.model.scenario import ONE, Scenario
from gpuvec.fabric.model.topology import PS_PER_NS
from gpuvec.fabric.packet.replay.links import Link

_LATENCY_CAP = 2**24


def fixed(share: float) -> int:
    """In 1,024ths, with halves to even."""
    return round(share * ONE)


class _Reading(NamedTuple):
    """A link's counters at sample number `sample`, and at all since the reading before."""

    sample: int
    free_ps: int
    work_ps: int
    arrived: int
    dropped: int

    def backlog_ps(self, time_ps: int) -> int:
        return max(self.free_ps - time_ps, 0)

    def busy_ps(self, time_ps: int) -> int:
        return self.work_ps - self.backlog_ps(time_ps)


def _read(link: Link, sample: int) -> _Reading:
    return _Reading(sample, link.free_ps, link.work_ps, link.accepted + link.dropped, link.dropped)


class Telemetry:
    """Samples are worked out on demand, so idle links and idle stretches cost nothing.

    Only an arrival changes a link's counters. It is enough to keep what they were before the first
    arrival after each sample, for as long as a router may still look at that sample.
    """

    def __init__(self, scenario: Scenario, links: list[Link]) -> None:
        routing, tick_ns = scenario.routing, scenario.network.tick_ns
        self._interval_ns: int = scenario.ticks(routing.telemetry_interval) * tick_ns
        lag: int = scenario.ticks(routing.telemetry_delay + routing.processing_delay)
        self._lag_ns = lag * tick_ns
        self._weights = {term: fixed(weight) for term, weight in routing.score}
        size = scenario.transport.chunk + scenario.transport.header
        self._idle_ps = {
            link.number: link.wire_ps(size) + link.delay_ns * PS_PER_NS for link in links
        }
        # No fault has begun yet, so these and the idle times are those of full speed.
        self._capacity_ps = {link.number: link.capacity_ps for link in links}
        self._least_idle_ps = min(self._idle_ps.values())
        self._history: dict[int, deque[_Reading]] = {link.number: deque() for link in links}

    def before_arrival(self, link: Link, now_ns: int) -> None:
        history = self._history.get(link.number)
        sample = now_ns // self._interval_ns
        if history is not None and (not history or history[-1].sample < sample):
            history.append(_read(link, sample))
            # A score also needs the sample before the visible one, to take differences.
            oldest = self._visible(now_ns) - 1
            while history[0].sample < oldest:
                history.popleft()

    def score(self, link: Link, now_ns: int) -> int:
        """The link's score in the newest visible sample."""
        sample = self._visible(now_ns)
        previous = max(sample - 1, 0)
        new, old = self._reading(link, sample), self._reading(link, previous)
        interval_ps = self._interval_ns * PS_PER_NS
        backlog = new.backlog_ps(sample * interval_ps)
        busy = new.busy_ps(sample * interval_ps) - old.busy_ps(previous * interval_ps)
        arrived = new.arrived - old.arrived
        latency = ONE * (backlog + self._idle_ps[link.number]) // self._least_idle_ps
        terms = {
            "queue": ONE * backlog // self._capacity_ps[link.number],
            "utilization": ONE * busy // interval_ps,
            "drops": ONE * (new.dropped - old.dropped) // arrived if arrived else 0,
            "latency": min(latency, _LATENCY_CAP),
            "length": ONE,
        }
        return sum(self._weights[name] * term for name, term in terms.items())

    def _visible(self, now_ns: int) -> int:
        return max(now_ns - self._lag_ns, 0) // self._interval_ns

    def _reading(self, link: Link, sample: int) -> _Reading:
        for reading in self._history[link.number]:
            if reading.sample >= sample:
                return reading
        return _read(link, sample)

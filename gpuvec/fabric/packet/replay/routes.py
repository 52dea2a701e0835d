"""What a router can ask of a flow's routes: which are live, how they score, and one for a draw."""

from bisect import bisect_right
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from gpuvec.fabric.model.purposes import CORE, CORE_DETOUR, SPINE_DETOUR
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.topology import PS_PER_NS
from gpuvec.fabric.packet.replay.links import Link, Wiring
from gpuvec.runtime.draws import mix

ONE = 1024  # of the fixed-point numbers in scores
TIER_SHIFT = 4  # each further tier adds this to what a draw is shifted by for its choices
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
        routing, self._tick_ns = scenario.routing, scenario.network.tick_ns
        self._interval_ns: int = scenario.ticks(routing.telemetry_interval) * self._tick_ns
        self._lag: int = scenario.ticks(routing.telemetry_delay + routing.processing_delay)
        self._weights = {term: fixed(weight) for term, weight in routing.score}
        size = scenario.transport.chunk + scenario.transport.header
        self._idle_ps = {
            link.number: link.wire_ps(size) + link.delay_ns * PS_PER_NS for link in links
        }
        # No fault has begun yet, so these and the idle times are those of full speed.
        self._capacity_ps = {link.number: link.capacity_ps for link in links}
        self._least_idle_ps = min(self._idle_ps.values())
        self._links = {link.number: link for link in links}
        self._history: dict[int, deque[_Reading]] = {link.number: deque() for link in links}

    def before_arrival(self, link: Link, now_ns: int) -> None:
        history = self._history.get(link.number)
        sample = now_ns // self._interval_ns
        if history is not None and (not history or history[-1].sample < sample):
            history.append(_read(link, sample))
            # A score also needs the sample before the visible one, to take differences.
            oldest = self.visible(now_ns // self._tick_ns) - 1
            while history[0].sample < oldest:
                history.popleft()

    def score(self, number: int, sample: int) -> int:
        """A link's score in a sample, which must be the newest visible one."""
        link = self._links[number]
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

    def visible(self, tick: int) -> int:
        return max(tick - self._lag, 0) * self._tick_ns // self._interval_ns

    def _reading(self, link: Link, sample: int) -> _Reading:
        for reading in self._history[link.number]:
            if reading.sample >= sample:
                return reading
        return _read(link, sample)


class RouteFinder:
    """What routing knows of the network."""

    def __init__(self, scenario: Scenario, wiring: Wiring, links: list[Link]) -> None:
        self.wiring = wiring
        self.bounds = [*scenario.spine_bounds(), 2**32]
        self.widths = [high - low for low, high in pairwise([0, *self.bounds])]
        sampled = [links[number] for number in wiring.between_switches]
        self.telemetry = Telemetry(scenario, sampled) if scenario.router.telemetry else None
        self.learn(set())

    def learn(self, dead: set[int]) -> None:
        """From now on, these are the dead links, and earlier `Routes` are out of date."""
        self.dead = dead
        self._shared: dict[tuple[int, int, bool], Routes] = {}

    def between(self, src: int, dst: int) -> "Routes":
        """Hosts on the same two switches share one, so that what is live is worked out once."""
        first, *_, last = self.wiring.path(src, dst, 0)
        near, far = self.wiring.switch_of(src), self.wiring.switch_of(dst)
        key = near, far, first in self.dead or last in self.dead
        return self._shared.setdefault(key, Routes(self, src, dst, crosses=near != far))


@dataclass
class Routes:
    """The routes from one host to another, for as long as the dead links stay the same."""

    finder: RouteFinder
    src: int
    dst: int
    crosses: bool  # whether there is any choice, as there is not under one switch
    tabulated: tuple[int | None, Any] | None = None  # a sample, and the tables for a JAX router

    @cached_property
    def live(self) -> list[bool]:
        """[route]"""
        return list(map(self.is_live, range(self.finder.wiring.routes)))

    @cached_property
    def cut_off(self) -> bool:
        return bool(self.finder.dead) and not any(self.live)

    def is_live(self, route: int) -> bool:
        finder, wiring = self.finder, self.finder.wiring
        if self.crosses and not finder.widths[route * wiring.fanouts[0] // wiring.routes]:
            return False
        return not finder.dead or finder.dead.isdisjoint(wiring.path(self.src, self.dst, route))

    def score(self, route: int, tick: int) -> int:
        telemetry = self.finder.telemetry
        assert telemetry is not None, "the router does not have `telemetry`"
        sample, path = telemetry.visible(tick), self.finder.wiring.path(self.src, self.dst, route)
        return sum(telemetry.score(link, sample) for link in path[1:-1])

    def pick(self, u: int) -> int:
        """The model's `choose`: a choice at each tier, replaced if no live route goes that way."""
        finder = self.finder
        route, stride = 0, finder.wiring.routes
        for tier, fanout in enumerate(finder.wiring.fanouts):
            stride //= fanout
            shifted = u + TIER_SHIFT * (tier - 1)
            choice = mix(shifted + CORE) * fanout >> 32 if tier else bisect_right(finder.bounds, u)
            if finder.dead and not self.cut_off and not self._leads_on(route, choice, stride):
                ways = [way for way in range(fanout) if self._leads_on(route, way, stride)]
                if tier:
                    choice = ways[mix(shifted + CORE_DETOUR) * len(ways) >> 32]
                else:
                    sums = list(accumulate(finder.widths[way] for way in ways))
                    choice = ways[bisect_right(sums, (mix(u + SPINE_DETOUR) >> 1) * sums[-1] >> 31)]
            route += choice * stride
        return route

    def _leads_on(self, route: int, choice: int, stride: int) -> bool:
        return any(self.live[route + choice * stride : route + (choice + 1) * stride])

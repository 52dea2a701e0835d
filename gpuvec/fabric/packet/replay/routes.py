"""What a router can ask of a flow's routes: which are live, how they score, and one for a draw."""

from bisect import bisect_right
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from gpuvec.fabric.model.network import PS_PER_NS
from gpuvec.fabric.model.purposes import DETOURS, NEXT_CHOICE
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.replay.links import Link
from gpuvec.runtime.draws import mix

ONE = 1024  # of the fixed-point numbers in scores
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
    waiting_ps: int

    def unsent_ps(self, time_ps: int) -> int:
        return max(self.free_ps - time_ps, 0)


def _read(link: Link, sample: int) -> _Reading:
    lost = link.dropped + link.trimmed
    return _Reading(
        sample, link.free_ps, link.work_ps, link.accepted + lost, lost, link.waiting_ps()
    )


class Telemetry:
    """Samples are worked out on demand, so idle links and idle stretches cost nothing.

    Only a chunk changes a link's counters. It is enough to keep what they were before the first
    change after each sample, for as long as a router may still look at that sample.
    """

    def __init__(self, scenario: Scenario, links: list[Link]) -> None:
        routing, self._tick_ns = scenario.routing, scenario.network.tick_ns
        self._interval_ns: int = scenario.ticks(routing.telemetry_interval) * self._tick_ns
        self._lag: int = scenario.ticks(routing.telemetry_delay + routing.processing_delay)
        self._weights = {term: fixed(weight) for term, weight in routing.score}
        size = scenario.transport.chunk + scenario.transport.header
        # No fault has begun yet, so these two are those of full speed.
        self._idle_ps = {one.number: one.wire_ps(size) + one.delay_ns * PS_PER_NS for one in links}
        self._capacity_ps = {link.number: link.capacity_ps for link in links}
        self._least_idle_ps = min(self._idle_ps.values())
        self._history: dict[int, deque[_Reading]] = {link.number: deque() for link in links}

    def before_change(self, link: Link, now_ns: int) -> None:
        history = self._history.get(link.number)
        sample = now_ns // self._interval_ns
        if history is not None and (not history or history[-1].sample < sample):
            history.append(_read(link, sample))
            # A score also needs the sample before the visible one, to take differences.
            oldest = self.visible(now_ns // self._tick_ns) - 1
            while history[0].sample < oldest:
                history.popleft()

    def score(self, link: Link, sample: int) -> int:
        """A link's score in a sample, which must be the newest visible one."""
        previous = max(sample - 1, 0)
        new, old = self._reading(link, sample), self._reading(link, previous)
        interval_ps = self._interval_ns * PS_PER_NS
        unsent = new.unsent_ps(sample * interval_ps)
        busy = (new.work_ps - unsent) - (old.work_ps - old.unsent_ps(previous * interval_ps))
        backlog = unsent + new.waiting_ps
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
        kept = (reading for reading in self._history[link.number] if reading.sample >= sample)
        return next(kept, None) or _read(link, sample)


class RouteFinder:
    """What routing knows of the network."""

    def __init__(self, scenario: Scenario, links: list[Link]) -> None:
        graph = scenario.network.graph
        self._links = links
        self._first, self._back = graph.first_link.tolist(), graph.links.back.tolist()
        self.count, self.fanouts = graph.routes, graph.fanouts[1:]  # a host has no choice
        self.bounds = [*scenario.choice_bounds(), 2**32]
        self.widths = [high - low for low, high in pairwise([0, *self.bounds])]
        sampled = [link for link in links[graph.hosts :] if link.far_node >= graph.hosts]
        self.telemetry = Telemetry(scenario, sampled) if scenario.router.telemetry else None
        self.dead: set[int] = set()
        self._shared: dict[tuple[int, int, bool], Routes] = {}

    def learn(self, flipped: set[int]) -> None:
        """These links have died or come back, so earlier `Routes` are out of date."""
        self.dead ^= flipped
        self._shared.clear()

    def path(self, src: int, dst: int, route: int) -> list[Link]:
        """Climbs from both hosts by the route's choices, until they meet at one switch.

        It walks the links, and so checks the tables of ascents that the engine looks paths up in.
        """
        links, stride = self._links, self.count
        up, down = links[src], links[dst]
        path = [up, links[self._back[dst]]]
        for tier, fanout in enumerate(self.fanouts, 1):
            if up.far_node == down.far_node:
                break
            stride //= fanout
            port = route // stride % fanout - fanout  # a switch's last ports are those that lead up
            up = links[self._first[up.far_node + 1] + port]
            down = links[self._first[down.far_node + 1] + port]
            path[tier:tier] = up, links[self._back[down.number]]
        return path

    def between(self, src: int, dst: int) -> "Routes":
        """Hosts on the same two switches share one, so that what is live is worked out once."""
        near, far = self._links[src].far_node, self._links[dst].far_node
        key = near, far, src in self.dead or self._back[dst] in self.dead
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
        return list(map(self.is_live, range(self.finder.count)))

    @cached_property
    def cut_off(self) -> bool:
        return bool(self.finder.dead) and not any(self.live)

    def is_live(self, route: int) -> bool:
        finder = self.finder
        if self.crosses and not finder.widths[route * finder.fanouts[0] // finder.count]:
            return False
        path = finder.path(self.src, self.dst, route) if finder.dead else []
        return not any(link.number in finder.dead for link in path)

    def score(self, route: int, tick: int) -> int:
        telemetry = self.finder.telemetry
        assert telemetry is not None, "the router does not have `telemetry`"
        sample, path = telemetry.visible(tick), self.finder.path(self.src, self.dst, route)
        return sum(telemetry.score(link, sample) for link in path[1:-1])

    def pick(self, u: int) -> int:
        """A draw's route: a choice at each tier, replaced if no live route goes that way."""
        finder, route, stride = self.finder, 0, self.finder.count
        for tier, fanout in enumerate(finder.fanouts, 1):
            stride, first = stride // fanout, tier == 1
            way = bisect_right(finder.bounds, u) if first else mix(u + NEXT_CHOICE) * fanout >> 32
            if finder.dead and not self.cut_off and not self._leads_on(route, way, stride):
                ways = [other for other in range(fanout) if self._leads_on(route, other, stride)]
                sums = list(accumulate(finder.widths[other] if first else 1 for other in ways))
                again = mix(u + DETOURS[tier])
                point = (again >> 1) * sums[-1] >> 31 if first else again * sums[-1] >> 32
                way = ways[bisect_right(sums, point)]
            route += way * stride
        return route

    def _leads_on(self, route: int, way: int, stride: int) -> bool:
        return any(self.live[route + way * stride : route + (way + 1) * stride])

"""The faults that hold the links."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from gpuvec.fabric.model.faults import ALL_LOST, Fault
from gpuvec.fabric.model.network import FULL_SPEED
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.replay.agenda import DETECT, FAULT, Agenda
from gpuvec.fabric.packet.replay.links import Link


class Outages:
    """Faults begin and end on the links at once, and in routing's view after a delay."""

    def __init__(self, scenario: Scenario, links: list[Link], agenda: Agenda) -> None:
        self._scenario = scenario
        self._links = links
        self._agenda = agenda
        self._holding: dict[int, set[int]] = defaultdict(set)  # the faults on each link
        self._changes: dict[int, list[int]] = defaultdict(list)  # the faults that begin or end
        self.flipped: dict[int, set[int]] = {}  # by boundary, the links that go down or come back
        self._ahead = [self._boundaries(fault) for fault in scenario.faults]
        for number in range(len(scenario.faults)):
            self._schedule(number)

    def apply(self, boundary: int) -> set[int]:
        """Gives the links that faults begin or cease to pause."""
        stormed = set[int]()
        scenario, graph, flipped = self._scenario, self._scenario.network.graph, set[int]()
        for number in self._changes.pop(boundary):
            self._schedule(number)
            for hit in set(scenario.faults[number].links(graph).tolist()):
                self._holding[hit] ^= {number}
                link, faults = self._links[hit], [scenario.faults[n] for n in self._holding[hit]]
                # This boundary's backlog is recorded at the speed of the tick before it.
                link.sum_backlog(boundary, scenario.network.tick_ns)
                link.set_speed(min((fault.speed for fault in faults), default=FULL_SPEED))
                before, link.loss = link.loss, max((fault.loss for fault in faults), default=0)
                if (before == ALL_LOST) != (link.loss == ALL_LOST):
                    flipped ^= {hit}
                if link.stormed != any(fault.paused for fault in faults):
                    link.stormed ^= True
                    stormed ^= {hit}
        if flipped:
            self.flipped[boundary] = flipped
            detected = boundary + scenario.ticks(scenario.routing.detection_delay)
            self._agenda.at_boundary(detected, DETECT, boundary)
        return stormed

    def _boundaries(self, fault: Fault) -> Iterator[int]:
        """Those at which a fault begins or ends. A beginning and an end at the same one cancel."""
        first = [fault.at_ns] if fault.until_ns is None else [fault.at_ns, fault.until_ns]
        times = (time_ns + k * fault.period_ns for k in range(fault.times) for time_ns in first)
        return (tick for tick, same in groupby(times, self._scenario.ticks) if len([*same]) % 2)

    def _schedule(self, number: int) -> None:
        """Only a fault's next change is on the agenda, since it may recur a million times."""
        if (boundary := next(self._ahead[number], None)) is not None:
            if boundary not in self._changes:
                self._agenda.at_boundary(boundary, FAULT, boundary)
            self._changes[boundary].append(number)

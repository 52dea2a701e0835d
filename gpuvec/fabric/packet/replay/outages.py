"""Faults as they begin and end: on the links at once, and in routing's view after a delay."""

from collections import Counter, defaultdict

from gpuvec.fabric.model.faults import ALL_LOST
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.model.topology import FULL_SPEED
from gpuvec.fabric.packet.replay.agenda import DETECT, FAULT, Agenda
from gpuvec.fabric.packet.replay.links import Link


class Outages:
    def __init__(self, scenario: Scenario, links: list[Link], agenda: Agenda) -> None:
        self._faults = scenario.faults
        self._cables = scenario.network.clos.cables
        self._links = links
        self._tick_ns = tick_ns = scenario.network.tick_ns
        self._holding: dict[int, set[int]] = defaultdict(set)  # the faults on each link
        self._known: Counter[int] = Counter()  # how many that routing knows of hold a link down

        # By boundary: the faults that begin (+1) or end (-1) there.
        self._changes: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for number, fault in enumerate(self._faults):
            self._changes[scenario.ticks(fault.at_ns)].append((number, +1))
            if fault.until_ns is not None:
                self._changes[scenario.ticks(fault.until_ns)].append((number, -1))
        delay = scenario.ticks(scenario.routing.detection_delay)
        for boundary, changes in self._changes.items():
            agenda.at_boundary(boundary * tick_ns, FAULT, boundary)
            if any(self._faults[number].loss == ALL_LOST for number, _ in changes):
                agenda.at_boundary((boundary + delay) * tick_ns, DETECT, boundary)

    def apply(self, boundary: int) -> None:
        for number, change in self._changes[boundary]:
            for hit in self._hit_by(number):
                link, holding = self._links[hit], self._holding[hit]
                if change > 0:
                    holding.add(number)
                else:
                    holding.remove(number)
                # This boundary's backlog is recorded at the speed of the tick before it.
                link.sum_backlog(boundary, self._tick_ns)
                link.loss = max((self._faults[n].loss for n in holding), default=0)
                link.set_speed(min((self._faults[n].speed for n in holding), default=FULL_SPEED))

    def detect(self, boundary: int) -> set[int]:
        """The links that were down in the tick from `boundary`. Call it in order of time."""
        for number, change in self._changes[boundary]:
            if self._faults[number].loss == ALL_LOST:
                self._known.update(dict.fromkeys(self._hit_by(number), change))
        return {link for link, faults in self._known.items() if faults}

    def _hit_by(self, fault: int) -> list[int]:
        cables = self._faults[fault].cables
        return [*self._cables.up[cables].tolist(), *self._cables.down[cables].tolist()]

"""The times in which a host is down or drained. They are read in rising order of time."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from gpuvec.pool.model.scenario import Faults, Host, Purpose, Scenario
from gpuvec.pool.policies.base import NEVER
from gpuvec.runtime.draws import draw, exponential

Window = tuple[int, int]  # from a tick, up to but not including another


def _merged(given: Faults) -> Iterator[Window]:
    windows: list[Window] = []
    for at, until in sorted(given):
        if windows and at <= windows[-1][1]:
            windows[-1] = windows[-1][0], max(windows[-1][1], until)
        else:
            windows.append((at, until))
    return iter(windows)


def _random(number: int, host: Host[int], seed: int) -> Iterator[Window]:
    until = 0
    for index in count() if host.mtbf else ():
        at = until + max(exponential(draw(seed, Purpose.FAILURE, number, index), host.mtbf), 1)
        until = at + max(exponential(draw(seed, Purpose.REPAIR, number, index), host.mttr), 1)
        yield at, until


class Windows:
    """Windows that neither touch nor overlap, in order."""

    def __init__(self, windows: Iterator[Window]) -> None:
        self._windows, self._window = windows, (0, 0)

    def covers(self, now: int) -> bool:
        return self._current(now)[0] <= now

    def next_edge(self, now: int) -> int:
        at, until = self._current(now)
        return until if at <= now else at

    def _current(self, now: int) -> Window:
        while self._window[1] <= now:
            self._window = next(self._windows, (NEVER, NEVER))
        return self._window


class Outages(NamedTuple):
    """Those of one host."""

    scheduled: Windows
    random: Windows
    maintenance: Windows

    @classmethod
    def of(cls, scenario: Scenario, host: int, seed: int) -> "Outages":
        return cls(
            Windows(_merged(scenario.faults[host])),
            Windows(_random(host, scenario.hosts[host], seed)),
            Windows(_merged(scenario.drains[host])),
        )

    def down(self, now: int) -> bool:
        return self.scheduled.covers(now) or self.random.covers(now)

    def next_edge(self, now: int) -> int:
        return min(windows.next_edge(now) for windows in self)

    def back(self, now: int) -> int:
        """When the scheduler is told that the host, which is not open, will be so again."""
        return max((own.next_edge(now) for own in self if own.covers(now)), default=NEVER)

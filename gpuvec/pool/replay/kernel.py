"""The event loop.

The tie-break is the model's order within a tick: the order of `Phase`, and then job, host or
segment. Frames of one segment keep their order on it, since they were scheduled in that order.
"""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.model.units import TICK_NS, Ints
from gpuvec.pool.replay.clients import ClientNodes
from gpuvec.pool.replay.hosts import HostNodes
from gpuvec.pool.replay.network import Lan
from gpuvec.pool.replay.scheduler import SchedulerNode
from gpuvec.pool.results.outcome import LIMB, Event, Jobs, Kind, Outcome


def _array(values: int | Iterable[int]) -> Ints:
    return np.array(values if isinstance(values, int) else list(values), np.int64)


class Replay:
    """One run of one seed."""

    columns = Event._fields

    def __init__(self, scenario: Scenario, seed: int) -> None:
        seed = int(seed)  # a NumPy integer would overflow in the draws
        self._scenario, self._patience = scenario, scenario.patience
        self._lan = lan = Lan(scenario)
        self._agenda, scheduler = lan.agenda, SchedulerNode(scenario, seed, lan)
        self._clients = ClientNodes(scenario, seed, lan, scheduler)
        scheduler.hosts = HostNodes(scenario, seed, lan, scheduler)
        self._events = self._run()

    def events(self) -> Iterator[Event]:
        """Run lazily, and yield every event in sorted order. A second call resumes the first."""
        return self._events

    def outcome(self) -> Outcome:
        """Run to the end, and give what the run left behind."""
        deque(self._events, maxlen=0)
        agenda, buses, end = self._agenda, self._lan.buses, self._agenda.now
        columns = (_array(getattr(row, name) for row in agenda.jobs) for name in Jobs._fields)
        return Outcome(
            jobs=Jobs(*columns),
            tally=agenda.tally(),
            end=_array(end),
            jobs_left=_array(agenda.settled < len(agenda.jobs) or bool(self._clients.upcoming)),
            gpu_time=np.array([divmod(own, 2**LIMB) for own in agenda.gpu_time], np.int64),
            queue_time=_array(divmod(agenda.queue_time, 2**LIMB)),
            routed_frames=_array(self._lan.routed_frames),
            bus_bytes=_array(bus.bytes for bus in buses),
            backlog_ns=_array(max(bus.idle_ns - end * TICK_NS, 0) for bus in buses),
            events=_array(agenda.events),
            digest=_array(agenda.digest),
        )

    def logged(self, event: Event) -> tuple[int | str, ...]:
        return event.time_us, Kind(event.kind).name.lower(), *event[2:]

    def shown(self, event: Event) -> str:
        return "{} us, {}, subject {}, place {}, value {}".format(*self.logged(event))

    def _run(self) -> Iterator[Event]:
        yield from self._agenda.run_tick(self._last_tick())
        while self._agenda.now < self._last_tick():
            yield from self._agenda.run_tick(self._last_tick())
        for bus in self._lan.buses:
            bus.catch_up(self._agenda.now)

    def _last_tick(self) -> int:
        """Where the run ends, unless something happens first.

        With no time limit and no job left to submit, it gives up `Scenario.patience` ticks after
        the latest submission, job end or demotion. That is the time of the last scheduled fault's
        or maintenance's edge, plus 20 times the sum of 1 s, the longest job, the longest `mttr` and
        the longest host timeout. A client's longest job counts as five times its mean, and is timed
        on the slowest host, with its checkpoints, a `restore` and a `resume`.
        """
        agenda, latest = self._agenda, self._scenario.latest_end
        if self._scenario.time_limit is not None or self._clients.upcoming:
            return latest
        if agenda.settled == len(agenda.jobs):
            return agenda.now
        return min(agenda.progress + self._patience, latest)

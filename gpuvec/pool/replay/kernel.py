"""The event loop, and the wiring between the nodes.

The tie-break is the model's order within a tick: the order of `Phase`, and then job, host or
segment. Frames of one segment keep their order on it, since they were scheduled in that order.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from gpuvec.pool.model.scenario import TICK_NS, Scenario
from gpuvec.pool.replay.books import Lease, Request
from gpuvec.pool.replay.network import Beacon, Frame, Grant, Lan
from gpuvec.pool.replay.nodes import ClientNodes, HostNodes
from gpuvec.pool.replay.scheduler import SchedulerNode
from gpuvec.pool.results.outcome import LIMB, Event, Ints, Jobs, Kind, Outcome


def _array(values: int | Iterable[int]) -> Ints:
    return np.array(values if isinstance(values, int) else list(values), np.int64)


class Replay:
    """One run of one seed."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        seed = int(seed)  # a NumPy integer would overflow in the draws
        self._scenario, self._patience = scenario, scenario.patience
        self._network = network = Lan(scenario, self._deliver)
        self._agenda, self._records = network.agenda, network.records
        self._clients = ClientNodes(scenario, seed, network)
        self._hosts = HostNodes(scenario, seed, network, self._notify)
        self._scheduler = SchedulerNode(scenario, seed, network, self._hosts.fence)
        self._over = False
        self._events = self._run()

    def events(self) -> Iterator[Event]:
        """Run lazily, and yield every event in sorted order. A second call resumes the first."""
        return self._events

    def outcome(self) -> Outcome:
        if not self._over:
            raise RuntimeError("the run is not over; exhaust events() first")
        records, buses, end = self._records, self._network.buses, self._agenda.now
        columns = (_array(getattr(row, name) for row in records.jobs) for name in Jobs._fields)
        return Outcome(
            jobs=Jobs(*columns),
            tally=records.tally(),
            end=_array(end),
            unsubmitted=_array(not self._clients.exhausted),
            gpu_time=_array(divmod(records.in_use.total(), 2**LIMB)),
            queue_time=_array(divmod(records.queued.total(), 2**LIMB)),
            routed_frames=_array(self._network.routed_frames),
            bus_frames=_array(bus.frames for bus in buses),
            bus_bytes=_array(bus.bytes for bus in buses),
            backlog_ns=_array(max(bus.idle_ns - end * TICK_NS, 0) for bus in buses),
            events=_array(records.events),
            digest=_array(records.digest),
        )

    def _run(self) -> Iterator[Event]:
        while not self._over:
            self._agenda.run_tick(self._last_tick())
            yield from self._records.flush()
            self._over = self._agenda.now == self._last_tick()
        for bus in self._network.buses:
            bus.catch_up(self._agenda.now)

    def _last_tick(self) -> int:
        """Where the run ends, unless something happens first."""
        records, latest = self._records, self._scenario.latest_end
        if self._scenario.time_limit is not None or not self._clients.exhausted:
            return latest
        if records.settled == len(records.jobs):
            return self._agenda.now
        return min(records.progress + self._patience, latest)

    def _deliver(self, frame: Frame, segment: int) -> None:
        match frame.body:
            case Beacon() as beacon:
                self._scheduler.hear(beacon)
            case Request() as job:
                self._scheduler.request(job)
            case Grant(lease, int(host)):
                self._hosts.take_grant(lease, host)
            case Lease() as lease if frame.kind == Kind.JOB_DONE:
                if segment == self._scheduler.segment:
                    self._scheduler.release(lease)
                if segment == lease.job.segment:
                    self._clients.complete(lease.job)

    def _notify(self, beacon: Beacon, down: bool) -> None:
        if down:
            self._scheduler.lose(beacon.host)
        else:
            self._scheduler.hear(beacon)

"""The GPUs on which nothing runs, and what keeps each from a waiting job."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.policies.base import Need


class Cause(IntEnum):
    """What a job can wait for, as docs/traces.md defines it.

    The first four are ever greater obstacles to the use of an idle GPU.
    """

    ORDER = 0
    NETWORK = 1
    FAILURE = 2
    MAINTENANCE = 3
    FRAGMENTATION = 4
    TYPE = 5
    GPUS = 6
    CAP = 7
    KILLED = 8
    EARLIER_JOBS = 9


OBSTACLES = tuple(Cause)[: Cause.FRAGMENTATION]


@dataclass(slots=True)
class Holding:
    """What a lease has of one host."""

    parts: int  # as events count GPUs
    booked: int  # whole GPUs, so 0 on a shared one
    slot: int | None = None  # of its shared GPU
    obstacle: Cause = Cause.GPUS  # or, once its job has stopped, why it is still booked


@dataclass(frozen=True, slots=True)
class _Vacancy:
    """Of a host."""

    type: int
    size: int
    free: int  # whole GPUs
    shared: int  # the most parts that are left of a shared GPU
    parts: int  # that no job uses


class _Room:
    """What would be free with no obstacle up to some one. Hosts that are alike are only counted."""

    def __init__(self) -> None:
        self.parts = 0
        self.by_host: dict[int, _Vacancy] = {}
        self._alike = Counter[_Vacancy]()

    def put(self, host: int, vacancy: _Vacancy | None) -> None:
        if old := self.by_host.pop(host, None):
            self.parts -= old.parts
            if hosts := self._alike.pop(old) - 1:
                self._alike[old] = hosts
        if vacancy and vacancy.parts:
            self.by_host[host] = vacancy
            self.parts += vacancy.parts
            self._alike[vacancy] += 1

    def usable(self, need: Need) -> list[tuple[_Vacancy, int]]:
        return [(own, hosts) for own, hosts in self._alike.items() if need.types >> own.type & 1]

    def fits(self, need: Need) -> bool:
        usable = self.usable(need)
        if need.share:
            return any(own.free or own.shared >= need.share for own, _ in usable)

        def hosts_with(gpus: int) -> int:
            return sum(hosts for own, hosts in usable if own.free >= gpus)

        if need.nodes:
            each, rest = divmod(need.gpus, need.nodes)
            return bool(hosts_with(each) >= need.nodes and hosts_with(each + 1) >= rest)
        whole = sum(own.size * hosts for own, hosts in usable if own.free == own.size)
        return bool(hosts_with(need.gpus) or whole >= need.gpus)


class Idle:
    """Whoever changes a host's holdings or state adds the host to `changed`."""

    def __init__(self, scenario: Scenario) -> None:
        self._hosts, self._unit = scenario.hosts, scenario.unit
        everywhere = range(len(scenario.hosts))
        self.holdings: list[dict[int, Holding]] = [{} for _ in everywhere]  # [host] by job
        # The hosts that the scheduler has not heard of, that are down, and that are drained.
        self.closed = {cause: set[int]() for cause in OBSTACLES[1:]}
        self.closed[Cause.NETWORK].update(everywhere if scenario.buses else ())
        self.changed = set(everywhere)
        possible = True, scenario.buses, scenario.failing, any(scenario.drains)
        self._rooms = {cause: _Room() for cause in OBSTACLES if possible[cause]}
        self._widest = self._rooms[max(self._rooms)]
        self._found: dict[Need, tuple[list[tuple[Cause, int]], int]] = {}

    def parts(self) -> int:
        """All that are idle. This brings `cause` up to date."""
        if self.changed:
            self._found.clear()
        while self.changed:
            host = self.changed.pop()
            closed = [cause for cause, hosts in self.closed.items() if host in hosts]
            for cause, room in self._rooms.items():
                is_open = room is self._widest or cause >= max(closed, default=0)
                room.put(host, self._vacancy(host, cause) if is_open else None)
        return self._widest.parts

    def cause(self, need: Need, parts: int, claimed: int) -> Cause:
        """Why a job waits although enough are idle, besides those that other jobs have claimed."""
        if need not in self._found:
            rooms = [(cause, room.parts) for cause, room in self._rooms.items() if room.fits(need)]
            of_its_types = sum(own.parts * hosts for own, hosts in self._widest.usable(need))
            self._found[need] = rooms, of_its_types
        rooms, of_its_types = self._found[need]
        for cause, idle in rooms:
            if claimed + parts <= idle:
                return cause
        return Cause.FRAGMENTATION if parts <= of_its_types else Cause.TYPE

    def guess(self, need: Need, lowest: int) -> Iterator[tuple[int, int]]:
        """Hosts and GPUs like those of a lease, whose event names only its lowest host."""
        if need.nodes <= 1 and need.gpus <= self._hosts[lowest].gpus:
            yield lowest, need.gpus
            return
        self.parts()
        lacking, nodes = need.gpus, need.nodes
        for host, own in sorted(self._rooms[Cause.ORDER].by_host.items()):
            gpus = min(own.free, -(-lacking // nodes) if nodes else lacking)
            enough = gpus >= lacking // nodes if nodes else own.free == own.size
            if gpus and enough and host >= lowest and need.types >> own.type & 1:
                yield host, gpus
                lacking, nodes = lacking - gpus, max(nodes - 1, 0)

    def _vacancy(self, host: int, without: Cause) -> _Vacancy:
        spec, used, booked, slots = self._hosts[host], 0, 0, Counter[int]()
        for own in self.holdings[host].values():
            if own.obstacle > without:
                used, booked = used + own.parts, booked + own.booked
                if own.slot is not None:
                    slots[own.slot] += own.parts
        shared = self._unit - min(slots.values(), default=self._unit)
        free, parts = spec.gpus - booked - len(slots), spec.gpus * self._unit - used
        return _Vacancy(spec.type, spec.gpus, max(free, 0), shared, max(parts, 0))

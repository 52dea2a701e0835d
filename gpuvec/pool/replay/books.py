"""The scheduler's books: its leases, the GPUs that they leave free, and what each user holds."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, groupby
from operator import itemgetter

from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.model.units import SHARE_ONE
from gpuvec.pool.policies.base import NEVER, Need
from gpuvec.pool.replay.agenda import Agenda
from gpuvec.pool.replay.fair_share import FairShare
from gpuvec.pool.replay.jobs import JobRecord
from gpuvec.pool.replay.outages import Outages
from gpuvec.pool.replay.room import ByHost, Room


@dataclass(eq=False)
class SharedGpu:
    host: int
    slot: int
    left: int = SHARE_ONE  # parts
    due: int = 0

    @property
    def booked(self) -> ByHost:
        return {self.host: 1}


@dataclass(eq=False)
class Lease:
    job: JobRecord
    used: ByHost  # as events count GPUs
    booked: ByHost  # none if it is on a shared GPU, which is booked for all its leases
    shared: SharedGpu | None
    due: int
    failures: dict[int, int] = field(default_factory=dict)  # by host, as beacons had shown them
    grants: int = 0  # that have reached its hosts
    running: bool = False
    revoked: bool = False


Booking = Lease | SharedGpu


class Books:
    def __init__(self, scenario: Scenario, seed: int, agenda: Agenda) -> None:
        self.scenario, self._seed, self._agenda = scenario, seed, agenda
        self.room = Room(scenario.hosts, {})
        self.leases: set[Lease] = set()
        self.on_host: list[set[Lease]] = [set() for _ in scenario.hosts]
        self.shared: set[SharedGpu] = set()
        self.capped = scenario.users.capped
        self._user_gpus, self._user_jobs = Counter[int](), Counter[int]()
        fairly = scenario.queue.shares_fairly or scenario.placement.shares_fairly
        self.fair_share = FairShare(scenario) if fairly else None

    @property
    def now(self) -> int:
        return self._agenda.now

    def set_open(self, host: int, is_open: bool) -> None:
        if is_open and host not in self.room.free:
            self.room.open(host, self.unbooked(host))
        elif not is_open and host in self.room.free:
            self.room.close(host)

    def unbooked(self, host: int) -> int:
        bookings = {lease.shared or lease for lease in self.on_host[host]}
        return self.scenario.hosts[host].gpus - sum(own.booked[host] for own in bookings)

    def bookings(self) -> list[Booking]:
        return [*(lease for lease in self.leases if not lease.shared), *self.shared]

    def preemptible(self) -> list[Lease]:
        """The leases that a job of a lesser rank may preempt."""
        now = self.now
        return [x for x in self.leases if x.running and x.job.start < now and not x.shared]

    def within_caps(self, job: JobRecord) -> bool:
        users, unit, user = self.scenario.users, self.scenario.unit, job.user
        has_gpus = self._user_gpus[user] + job.amount <= int(users.max_gpus[user]) * unit
        return has_gpus and self._user_jobs[user] < int(users.max_jobs[user])

    def lease(self, job: JobRecord, booked: ByHost) -> Lease:
        """Book these GPUs, of which the job may not need all on the last host."""
        self.room.take(booked)
        *others, last = booked
        if job.need.share:
            taken = {lease.shared.slot for lease in self.on_host[last] if lease.shared}
            self.shared.add(gpu := SharedGpu(last, next(s for s in count() if s not in taken)))
            return self.join(job, gpu)
        used = {host: booked[host] * self.scenario.unit for host in others}
        used[last] = job.amount - sum(used.values())
        return self._enter(Lease(job, used, booked, None, self.now + job.limit))

    def join(self, job: JobRecord, gpu: SharedGpu) -> Lease:
        lease = Lease(job, {gpu.host: job.amount}, {}, gpu, self.now + job.limit)
        gpu.left, gpu.due = gpu.left - job.amount, max(gpu.due, lease.due)
        return self._enter(lease)

    def release(self, lease: Lease) -> None:
        self.leases.remove(lease)
        for host in lease.used:
            self.on_host[host].remove(lease)
        self._charge(lease.job, -1)
        self.room.give(lease.booked)
        if gpu := lease.shared:
            gpu.left += lease.job.amount
            if gpu.left == SHARE_ONE:
                self.shared.remove(gpu)
                self.room.give(gpu.booked)

    def returns(self) -> dict[int, int]:
        """When each host that is not open will be back, if it ever will."""
        closed = range(len(self.on_host)) - self.room.free.keys()
        times = {host: self._outages[host].back(self.now) for host in closed}
        return {host: time for host, time in times.items() if time < NEVER}

    def outlook(self) -> Iterator[tuple[int, Room]]:
        """Each time at which GPUs are due or hosts are back, and what the hosts would have then."""
        later, returns = self.room.copy(), self.returns()
        away = {host: self.unbooked(host) for host in returns}  # what they would come back with
        changes: list[tuple[int, Booking | int]] = [(own.due, own) for own in self.bookings()]
        changes += [(time, host) for host, time in returns.items()]
        for time, group in groupby(sorted(changes, key=itemgetter(0)), itemgetter(0)):
            for _, change in group:
                if isinstance(change, int):
                    later.open(change, away.pop(change))
                    continue
                later.give(change.booked)
                for host in change.booked:
                    if host in away:
                        away[host] += change.booked[host]
            yield time, later

    @cached_property
    def _outages(self) -> list[Outages]:
        return [Outages.of(self.scenario, host, self._seed) for host in range(len(self.on_host))]

    def _enter(self, lease: Lease) -> Lease:
        self.leases.add(lease)
        for host in lease.used:
            self.on_host[host].add(lease)
        self._charge(lease.job, 1)
        return lease

    def _charge(self, job: JobRecord, sign: int) -> None:
        self._user_gpus[job.user] += sign * job.amount
        self._user_jobs[job.user] += sign
        if self.fair_share:
            self.fair_share.hold(job.user, sign * job.amount, self.now)


class Offer:
    """What a job may have: some free GPUs, and the shared GPUs of all open hosts but the barred.

    It holds until the books change.
    """

    def __init__(
        self, books: Books, room: Room | None = None, barred: Collection[int] = ()
    ) -> None:
        self._books, self.room, self._barred = books, room or books.room, barred
        self._fits: dict[Need, bool] = {}  # a long queue has few distinct needs

    def fits(self, need: Need) -> bool:
        if need not in self._fits:
            self._fits[need] = self.room.fits(need) or self._can_join(need)
        return self._fits[need]

    def gpu_to_join(self, need: Need) -> SharedGpu | None:
        if not self._can_join(need):
            return None
        usable = (gpus for kind, gpus in self._joinable.items() if need.types >> kind & 1)
        with_room = (gpu for gpus in usable for gpu in gpus if gpu.left >= need.share)
        return min(with_room, key=lambda gpu: (gpu.left, gpu.host, gpu.slot))

    def _can_join(self, need: Need) -> bool:
        return bool(need.share) and any(
            need.types >> kind & 1 and left >= need.share for kind, left in self._roomiest.items()
        )

    @cached_property
    def _joinable(self) -> dict[int, list[SharedGpu]]:
        """By type."""
        books, by_type = self._books, dict[int, list[SharedGpu]]()
        for gpu in books.shared:
            if gpu.host in books.room.free and gpu.host not in self._barred:
                by_type.setdefault(books.scenario.hosts[gpu.host].type, []).append(gpu)
        return by_type

    @cached_property
    def _roomiest(self) -> dict[int, int]:
        return {kind: max(gpu.left for gpu in gpus) for kind, gpus in self._joinable.items()}

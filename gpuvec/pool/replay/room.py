"""Free GPUs by host, and the table of what a job takes of them."""

from collections.abc import Mapping, Sequence
from copy import copy

from gpuvec.pool.model.scenario import Host
from gpuvec.pool.policies.base import Need

ByHost = dict[int, int]  # GPUs


class Room:
    """The GPUs that are free, or that would be. A job with a share counts as one of one GPU."""

    def __init__(self, hosts: Sequence[Host[int]], free: Mapping[int, int]) -> None:
        self._hosts = hosts
        self.free: ByHost = {}  # the hosts that are open, and no others
        # How many hosts have each type, size and number free, if that is not 0. A large pool has
        # few such classes, and they alone decide whether a job fits.
        self._alike: dict[tuple[int, int, int], int] = {}
        for host, gpus in free.items():
            self.open(host, gpus)

    def copy(self) -> "Room":
        other = copy(self)
        other.free, other._alike = self.free.copy(), self._alike.copy()
        return other

    def open(self, host: int, gpus: int) -> None:
        self.free[host] = gpus
        self._count(host, 1)

    def close(self, host: int) -> int:
        """Returns the GPUs that it had free."""
        self._count(host, -1)
        return self.free.pop(host)

    def give(self, gpus: ByHost, sign: int = 1) -> None:
        for host, count in gpus.items():
            if host in self.free:
                self.open(host, self.close(host) + sign * count)

    def take(self, gpus: ByHost) -> None:
        self.give(gpus, -1)

    def is_full(self) -> bool:
        return not self._alike

    def fits(self, need: Need) -> bool:
        usable = [
            (size, free, hosts)
            for (kind, size, free), hosts in self._alike.items()
            if need.types >> kind & 1
        ]
        each, larger = divmod(need.gpus, need.nodes or 1)
        with_each = sum(hosts for _, free, hosts in usable if free >= each)
        if need.nodes:
            with_more = sum(hosts for _, free, hosts in usable if free > each)
            return bool(with_each >= need.nodes and with_more >= larger)
        wholly_free = sum(size * hosts for size, free, hosts in usable if free == size)
        return bool(with_each or wholly_free >= need.gpus)

    def usable(self, need: Need) -> ByHost:
        hosts, types = self._hosts, need.types
        return {h: free for h, free in self.free.items() if free and types >> hosts[h].type & 1}

    def single_hosts(self, need: Need) -> ByHost:
        """Those that could take the job alone. With none, a job that fits takes several."""
        usable = self.usable(need) if need.nodes <= 1 else {}
        return {host: free for host, free in usable.items() if free >= need.gpus}

    def spread(self, need: Need, first: int) -> ByHost:
        """What a job of several hosts books, taking them from `first` on, and in that order."""
        usable, booked = self.usable(need), {}
        hosts = sorted(usable, key=lambda host: (host < first, host))
        if need.nodes:
            each, larger = divmod(need.gpus, need.nodes)
            booked = dict.fromkeys([h for h in hosts if usable[h] > each][:larger], each + 1)
            others = [host for host in hosts if usable[host] >= each and host not in booked]
            booked |= dict.fromkeys(others[: need.nodes - larger], each)
            return {host: booked[host] for host in hosts if host in booked}
        lacking = need.gpus
        for host in hosts:
            if lacking > 0 and usable[host] == self._hosts[host].gpus:
                booked[host] = usable[host]
                lacking -= usable[host]
        return booked

    def _count(self, host: int, change: int) -> None:
        if free := self.free[host]:
            own = self._hosts[host].type, self._hosts[host].gpus, free
            if hosts := self._alike.pop(own, 0) + change:
                self._alike[own] = hosts

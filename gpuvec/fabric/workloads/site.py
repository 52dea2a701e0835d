"""Where a workload stands in its scenario, and the checks that depend on that."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from gpuvec.fabric.model.flows import MAX_FLOWS
from gpuvec.fabric.model.graph import Ints
from gpuvec.inputs.document import Document
from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.units import show_size
from gpuvec.runtime.devices import require_memory

_BYTES_PER_FLOW = 400  # the tables, and one seed's records


@lru_cache(maxsize=4)
def _numbered(hosts: int) -> Ints:
    """One array for any number of workloads."""
    numbers = np.arange(hosts, dtype=np.int64)
    numbers.flags.writeable = False
    return numbers


@dataclass(frozen=True)
class Site:
    document: Document
    path: str
    hosts: int  # in a job that is placed at random, its own, which it numbers from 0
    host_rate: int
    free_bytes: int  # before any table was built
    members: Ints | None = None  # the hosts of the sequence around it, if that lists them
    at_random: bool = False
    listed: set[int] = field(default_factory=set)  # gathers the hosts that are named

    def at(self, key: object) -> "Site":
        return replace(self, path=f"{self.path}.{key}")

    def error(self, key: str, problem: str) -> InputError:
        return InputError(f"{self.document.source}: {self.path}.{key}: {problem}")

    @property
    def everyone(self) -> Ints:
        """The hosts of a workload that names none."""
        return _numbered(self.hosts) if self.members is None else self.members

    def claim(self, key: str, hosts: list[int]) -> None:
        """Check hosts that the scenario names, and keep random jobs off them."""
        if max(hosts) >= self.hosts:
            more = "more 'random_hosts'" if self.at_random else "a larger topology"
            raise self.error(
                key,
                f"host {quote(max(hosts))} is out of range; use 0 to {self.hosts - 1}, or {more}",
            )
        if len(set(hosts)) < len(hosts):
            [(host, _)] = Counter(hosts).most_common(1)
            raise self.error(key, f"host {host} is named twice; name each host once")
        self.listed.update(hosts)

    def ranks(self, hosts: list[int] | None) -> Ints:
        if hosts:
            self.claim("hosts", hosts)
        if len(ranks := np.array(hosts, np.int64) if hosts else self.everyone) < 2:
            raise self.error("hosts", "this workload needs two hosts; use a larger topology")
        return ranks

    def check_room(self, flows: int, remedy: str) -> None:
        total = min(flows, 10**18)
        need = total * _BYTES_PER_FLOW
        what = f"{self.document.source}: {self.path}: {total:,} flows"
        if total > MAX_FLOWS:
            raise InputError(
                f"{what} would need about {show_size(need)} of memory, "
                f"and the limit is {MAX_FLOWS:,} flows; {remedy}"
            )
        require_memory(need, self.free_bytes, what, remedy)

"""What every type of workload is planned as, its draws, and the checks that its scenario sets."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from gpuvec.fabric.model.bundles import Bundles
from gpuvec.fabric.model.columns import NONE, pick
from gpuvec.fabric.model.keys import Gpu
from gpuvec.fabric.model.network import Ints, Servers, show_numbers
from gpuvec.fabric.model.purposes import WORKLOADS
from gpuvec.fabric.model.tasks import MAX_TASKS, Tasks, TracedJob, make_tasks
from gpuvec.fabric.model.training import TrainingJob
from gpuvec.fabric.workloads.keys import JobKeys
from gpuvec.inputs.document import Document
from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.units import show_size
from gpuvec.runtime.devices import require_memory
from gpuvec.runtime.draws import Bits, draw, exponential, log_table

PART, PLACE, EXPERTS, ARRIVAL, SOURCE, TARGET, SIZE, STRAGGLER = range(WORKLOADS, WORKLOADS + 8)
_HOST_BITS = 31
_BYTES_PER_FLOW = 400  # the tables, and one seed's records


class Draws(NamedTuple):
    """The draws of some seeds, or of one workload or step in them. Each has an axis of seeds."""

    key: Bits  # [seed]

    def part(self, index: int) -> "Draws":
        return Draws(draw(self.key, PART, index))

    def uniform(self, purpose: int, entity: Ints, turn: Ints | int = 0) -> Ints:
        """Below 2**32. Within a turn, no two entities get the same."""
        key = self.key.reshape(-1, *[1] * max(entity.ndim, np.ndim(turn)))
        bits: Ints = draw(key, purpose, entity.astype(np.uint32), np.asarray(turn, np.uint32))
        return bits.astype(np.int64)

    def shuffled(self, hosts: Ints) -> Ints:
        """A host in the low bits of its draw is sorted with it, which is quicker than argsort."""
        keys = np.sort(self.uniform(PLACE, hosts) << _HOST_BITS | hosts)
        order: Ints = keys & 2**_HOST_BITS - 1
        return order

    def gaps(self, mean: int, entity: Ints, turn: Ints) -> Ints:
        """Draws exponential times between arrivals."""
        bit_length = partial(np.searchsorted, 2 ** np.arange(34), side="right")
        uniform, logs = self.uniform(ARRIVAL, entity, turn), np.array(log_table())
        gaps: Ints = exponential(uniform, mean, bit_length, logs.take)
        return gaps


def portion(amount: Any, part: Ints, whole: Ints) -> Ints:
    """amount * part // whole with no overflow, for part <= whole <= 2**31."""
    result: Ints = amount // whole * part + amount % whole * part // whole
    return result


class Phases(NamedTuple):
    """No phase is empty, and a connection has at most one flow in each. A bundle counts as a flow.

    Those up to `offset_ns`, but for `phase`, have a leading axis of seeds if seeds differ in them.
    A flow that a seed lacks then has a size of 0, and a connection that it lacks leads from a host
    to itself.
    """

    src: Ints  # [connection]
    dst: Ints  # [connection]
    connection: Ints  # [flow]
    size: Ints  # [flow]
    phase: Ints  # [flow] from 0, in rising order
    offset_ns: Ints  # [flow] its start within the phase
    bundle: Any = NONE  # [flow]
    steps: Any = 0  # [flow]
    bundles: Bundles | None = None  # whose legs' hosts go by their connections

    @classmethod
    def from_sizes(cls, src: Ints, dst: Ints, size: Ints) -> "Phases":
        """From size[phase, connection], leaving out the zeros."""
        phase, connection = np.divmod(np.flatnonzero(size), len(src))
        at_once = np.broadcast_to(np.int64(0), phase.shape)
        return cls(src, dst, connection, size[size > 0], phase, at_once)

    def table(self, **columns: Any) -> Tasks:
        """Counter k counts the finished flows of phase k."""
        firsts = np.flatnonzero(np.diff(self.phase, prepend=-1))
        counts = np.add.reduceat(self.size > 0, firsts, axis=-1, dtype=np.int64)
        if (bundles := self.bundles) is not None:
            src, dst = (pick(hosts, bundles.connection) for hosts in (self.src, self.dst))
            columns |= {"bundles": replace(bundles, src=src, dst=dst)}
        return make_tasks(
            bundle=self.bundle,
            steps=self.steps,
            src=pick(self.src, self.connection),
            dst=pick(self.dst, self.connection),
            size=self.size,
            wait=self.phase - 1,  # which is NONE in the first
            threshold=pick(np.insert(counts, 0, 0, axis=-1), self.phase),
            signal_finished=self.phase,
            connection=self.connection,
            hash_key=self.connection,
            **columns,
        )


class Pattern(ABC):
    """A checked workload: phases of flows, with a barrier after each.

    Making one builds no table, so its size can be judged first.
    """

    flows: int  # at most, in one turn
    length: int = 1  # the phases of one turn
    ranks: frozenset[int] = frozenset()  # the hosts that take part in collectives
    bus_bytes: float = 0.0  # of one turn
    experts: int = 0  # whose popularity is drawn in one turn, counted anew in each round
    drawn: bool = False  # whether seeds differ in it
    bursts: bool = True  # whether a phase's flows may well be in flight all at once
    training: TrainingJob | None = None
    trace: TracedJob | None = None
    remedy: str = "use fewer hosts or rounds"  # for too many flows

    @abstractmethod
    def phases(self, draws: Draws, turns: int) -> Phases:
        """Returns those of `turns` runs of the workload, one after another."""

    @cached_property
    def pauses(self) -> Ints:
        """[length + 1, 2] The time and jitter, in ns, before each phase and after the last."""
        return np.zeros((self.length + 1, 2), np.int64)

    def table(self, draws: Draws) -> Tasks:
        """Returns its flows as a workload of its own, and not as a step."""
        return self.phases(draws, 1).table()


@dataclass(frozen=True)
class Machine:
    """All that workloads depend on, besides their own keys."""

    hosts: int  # in a job that is placed at random, its own, which it numbers from 0
    host_rate: int
    servers: Servers
    packets: bool  # whether they will be run at the packet level
    tick_ns: int
    gpu: Gpu
    gaps: tuple[int, ...]  # numbers among the hosts' that a topology file gives to other nodes

    @property
    def numbers(self) -> Ints:
        """[host]"""
        return np.delete(np.arange(self.hosts + len(self.gaps)), self.gaps)


@dataclass(frozen=True)
class Site(Machine):
    """Where a workload or a step stands in its scenario."""

    document: Document
    path: str
    free_bytes: int  # before any table was built
    everyone: Ints  # the hosts of a workload that names none: all, or those of its sequence
    at_random: bool = False
    listed: set[int] = field(default_factory=set)  # gathers the hosts that are named

    def at(self, key: object) -> "Site":
        return replace(self, path=f"{self.path}.{key}")

    def error(self, key: str, problem: str) -> InputError:
        return InputError(f"{self.document.source}: {self.path}.{key}: {problem}")

    def claim(self, key: str, hosts: list[int]) -> None:
        """Check hosts that the scenario names, and keep random jobs off them."""
        if max(hosts) > (last := self.hosts + len(self.gaps) - 1):
            more = "more 'random_hosts'" if self.at_random else "a larger topology"
            raise self.error(
                key, f"host {quote(max(hosts))} is out of range; use 0 to {last}, or {more}"
            )
        if others := set(hosts).intersection(self.gaps):
            problem = f"node {min(others)} of topology.file is not a host"
            raise self.error(key, f"{problem}; use {show_numbers(self.numbers)}")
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

    def gpus(self, spec: JobKeys) -> Ints:
        """The hosts of a job. One that only counts them takes the first that are free."""
        hosts = spec.hosts
        if spec.gpus:
            hosts = np.setdiff1d(self.everyone, list(self.listed))[: spec.gpus].tolist()
            if len(hosts) < spec.gpus:
                left = f"other workloads leave {len(hosts):,} of the {self.hosts:,} GPUs"
                raise self.error("gpus", f"{left}; use fewer, or a larger topology")
        if hosts:
            self.claim("hosts", hosts)
        return np.array(hosts, np.int64) if hosts else self.everyone

    def check_room(self, flows: int, remedy: str) -> None:
        total = min(flows, 10**18)
        need = total * _BYTES_PER_FLOW
        what = f"{self.document.source}: {self.path}: {total:,} flows"
        if total > MAX_TASKS:
            raise InputError(
                f"{what} would need about {show_size(need)} of memory, "
                f"and the limit is {MAX_TASKS:,} flows; {remedy}"
            )
        require_memory(need, self.free_bytes, what, remedy)

"""Rings, the double tree, broadcast, and the all-to-all, which experts can make uneven."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpuvec.fabric.model.bundles import Bundles, Form
from gpuvec.fabric.model.network import Ints, Servers
from gpuvec.fabric.workloads import channels, keys
from gpuvec.fabric.workloads.pattern import EXPERTS, Draws, Pattern, Phases, Site, portion

_ALL_TOKENS = 2**30
# How long a segment takes to send, where `segments` are not given. A leg's next step waits for a
# tick boundary, so it is just under a whole number of ticks.
_SEGMENT_NS = 3850


def share(size: int, parts: int, part: Ints) -> Ints:
    return size // parts + (part < size % parts)


def channel_rate(hosts: Ints, site: Site, count: int, trees: int = 1) -> float:
    """The bits a second that each of so many channels has on its slowest leg."""
    rates = [site.servers.rate / count] * (len(set(hosts // site.servers.size)) < len(hosts))
    rates += [site.host_rate / trees**2] * (not site.servers.together(hosts, hosts[0]).all())
    return min(rates)


def segment_count(size: Any, rate: Any) -> Any:
    """In how many steps a leg sends its bytes, by default. Takes numbers or arrays."""
    return np.ceil(size * 8e9 / rate / _SEGMENT_NS).astype(np.int64)


class Collective(Pattern):
    """The same in every round and for every seed."""

    def __init__(self, hosts: Ints, rounds: int, phases: int, flows: int, sent: int) -> None:
        """A round has that many phases and at most that many flows, and sends `sent` bytes."""
        self._hosts, self._rounds = hosts, rounds
        self.ranks = frozenset(hosts.tolist())
        self.length, self.flows = phases * rounds, flows * rounds
        # More rounds than this are refused, but could overflow a float before that.
        self.bus_bytes = sent * min(rounds, 2**63) / len(hosts)

    @abstractmethod
    def _round(self, n: int) -> tuple[Ints, Ints, Ints]:
        """The two ranks of each connection, and size[phase, connection]."""

    def phases(self, draws: Draws, turns: int) -> Phases:
        src, dst, size = self._round(len(self._hosts))
        every_round = np.broadcast_to(size, (turns * self._rounds, *size.shape))
        return Phases.from_sizes(self._hosts[src], self._hosts[dst], every_round)


class Bundled(Pattern):
    """A collective whose round is one phase, with a task for the bundle of each channel."""

    bursts = False

    def __init__(
        self,
        spec: keys.CollectiveKeys,
        site: Site,
        make: Callable[[Ints, Servers], Bundles],
        size: float,
        steps: int | None,
        trees: int = 1,
    ) -> None:
        """If there were one channel, each leg would carry `size` bytes in a round."""
        hosts = site.ranks(spec.hosts)
        count = trees * channels.channel_count(hosts, site.servers)
        self._make, self._size = partial(make, hosts, site.servers), math.ceil(size / count)
        rate = channel_rate(hosts, site, count, trees)
        self._steps = steps or int(segment_count(self._size, rate))
        self.ranks, self.length = frozenset(hosts.tolist()), spec.rounds
        legs = count * len(hosts) * trees
        self.flows = (
            legs * self._steps * spec.rounds if site.packets else legs + count * spec.rounds
        )
        if site.packets:
            self.remedy = "use the flow level, or fewer hosts, rounds or segments"

    def moving(self, bus_bytes: float) -> "Bundled":
        """With what nccl-tests divides by the time of one round."""
        self.bus_bytes = bus_bytes * min(self.length, 2**63)
        return self

    def phases(self, draws: Draws, turns: int) -> Phases:
        bundles = self._make()
        phase, bundle = np.indices((turns * self.length, len(bundles))).reshape(2, -1)
        zeros = np.zeros_like(phase)
        size, steps = zeros + max(self._size, self._steps), zeros + self._steps
        return Phases(bundles.src, bundles.dst, zeros, size, phase, zeros, bundle, steps, bundles)


def in_lockstep(spec: keys.CollectiveKeys | keys.TraceKeys, site: Site) -> bool:
    return spec.sync == "barrier" if spec.sync else not site.servers.rate


def ring(spec: keys.CollectiveKeys, site: Site, laps: range) -> Pattern:
    """A reduce-scatter is the first lap of an all-reduce, and an all-gather the second."""
    lockstep = in_lockstep(spec, site)
    if lockstep and site.packets and not site.servers.rate:
        return Ring(spec, site, laps)
    n = len(site.ranks(spec.hosts))
    make = partial(channels.rings, form=Form.LOCKSTEP if lockstep else Form.RING)
    sent = spec.size * (steps := len(laps) * (n - 1)) / n
    return Bundled(spec, site, make, sent, steps).moving(sent)


def tree(spec: keys.SegmentedKeys, site: Site) -> Pattern:
    if in_lockstep(spec, site):
        return DoubleTree(spec, site)
    n = len(site.ranks(spec.hosts))
    pipe = Bundled(spec, site, channels.trees, spec.size, _segments(spec), trees=2)
    return pipe.moving(spec.size * 2 * (n - 1) / n)


def broadcast(spec: keys.SegmentedKeys, site: Site) -> Pattern:
    if spec.sync == "barrier":
        return Chain(spec, site)
    return Bundled(spec, site, channels.chains, spec.size, _segments(spec)).moving(spec.size)


def _segments(spec: keys.SegmentedKeys) -> int | None:
    return min(spec.segments, spec.size) if "segments" in spec.model_fields_set else None


class Ring(Collective):
    """One ring in the order of the ranks, with a barrier after each step."""

    def __init__(self, spec: keys.CollectiveKeys, site: Site, laps: range) -> None:
        self._size, self._laps, hosts = spec.size, laps, site.ranks(spec.hosts)
        steps = len(laps) * (len(hosts) - 1)
        super().__init__(hosts, spec.rounds, steps, steps * len(hosts), steps * spec.size)

    def _round(self, n: int) -> tuple[Ints, Ints, Ints]:
        rank = np.arange(n)
        step = np.arange(self._laps.start * (n - 1), self._laps.stop * (n - 1))[:, None]
        return rank, (rank + 1) % n, share(self._size, n, rank)[(rank - step) % n]


class DoubleTree(Collective):
    """Each of two binary trees reduces and broadcasts half the tensor, in pipelined segments."""

    remedy = "use fewer hosts, rounds or segments"

    def __init__(self, spec: keys.SegmentedKeys, site: Site) -> None:
        self._size, hosts = spec.size, site.ranks(spec.hosts)
        self._segments = min(spec.segments, (spec.size + 1) // 2)  # so that none is empty
        phases = 2 * (len(hosts).bit_length() - 1) + self._segments - 1
        edges = 2 * (len(hosts) - 1)  # of both trees
        super().__init__(hosts, spec.rounds, phases, 2 * edges * self._segments, edges * spec.size)

    def _round(self, n: int) -> tuple[Ints, Ints, Ints]:
        child, parent, height = channels.binary_tree(n)
        step = np.append(height, 2 * (n.bit_length() - 1) - 1 - height)
        # Shifted by a rank, the second tree has its inner nodes where the first has leaves.
        tree, segment = np.arange(2)[:, None], np.arange(self._segments)[:, None, None]
        src, dst = (np.append(child, parent) + tree) % n, (np.append(parent, child) + tree) % n
        pairs, connection = np.unique(src * n + dst, return_inverse=True)
        size = np.zeros((self.length // self._rounds, len(pairs)), np.int64)
        piece = share(self._size, 2 * self._segments, 2 * segment + tree)
        np.add.at(size, (segment + step, connection.reshape(src.shape)), piece)
        return pairs // n, pairs % n, size


class Chain(Collective):
    """A broadcast in which each segment moves on by one rank in each step."""

    remedy = DoubleTree.remedy

    def __init__(self, spec: keys.SegmentedKeys, site: Site) -> None:
        self._size, self._segments = spec.size, min(spec.segments, spec.size)
        hosts = site.ranks(spec.hosts)
        n = len(hosts)
        phases, flows = self._segments + n - 2, self._segments * (n - 1)
        super().__init__(hosts, spec.rounds, phases, flows, n * spec.size)

    def _round(self, n: int) -> tuple[Ints, Ints, Ints]:
        rank, segment = np.arange(n - 1), np.arange(self._segments)[:, None]
        size = np.zeros((self._segments + n - 2, n - 1), np.int64)
        size[segment + rank, rank] = share(self._size, self._segments, segment)
        return rank, rank + 1, size


class SendRecv(Collective):
    """Each rank sends its tensor to the next, and receives that of the one before."""

    def __init__(self, spec: keys.CollectiveKeys, site: Site) -> None:
        self._size, hosts = spec.size, site.ranks(spec.hosts)
        super().__init__(hosts, spec.rounds, 1, len(hosts), len(hosts) * spec.size)

    def _round(self, n: int) -> tuple[Ints, Ints, Ints]:
        rank = np.arange(n)
        return rank, (rank + 1) % n, np.full((1, n), self._size)


def all_to_all(spec: keys.CollectiveKeys, site: Site) -> "Moe":
    """An all-to-all is a mixture of experts that are all equally popular."""
    return Moe(keys.MoeKeys.model_construct(**dict(spec), skew=0), site)


class Moe(Pattern):
    def __init__(self, spec: keys.MoeKeys, site: Site) -> None:
        self._hosts = site.ranks(spec.hosts)
        n = len(self._hosts)
        self._matrix = None if spec.matrix is None else _checked(spec.matrix, n, site)
        self._size, self._skew, self._experts = spec.size or 0, spec.skew, spec.experts_per_host
        self._rounds, self._combine = spec.rounds, spec.combine
        self.ranks = frozenset(self._hosts.tolist())
        self.drawn = spec.matrix is None and spec.skew > 0
        self.experts = self.drawn * spec.rounds * n * spec.experts_per_host
        self.length = spec.rounds * (1 + spec.combine)
        self.flows = self.length * n * (n - 1)
        sent = self._size if self._matrix is None else self._matrix.sum(dtype=float) / n
        self.bus_bytes = float(sent) * min(self.length, 2**63)

    def phases(self, draws: Draws, turns: int) -> Phases:
        n, rounds = len(self._hosts), turns * self._rounds
        src, peer = np.indices((n, n - 1))
        dst = (src + 1 + peer) % n  # each begins with the next, so not all send to rank 0 first
        if self.drawn:
            size = self._skewed(draws, rounds, dst)
        elif self._matrix is None:
            size = share(self._size, n - 1, np.arange(n - 1))
        else:
            size = self._matrix[src, dst]
        size = np.broadcast_to(size, (*size.shape[:-3], rounds, n, n - 1))
        if self._combine:
            size = np.stack([size, size[..., dst, (src - dst - 1) % n]], axis=-3)
        ends = self._hosts[src.ravel()], self._hosts[dst.ravel()]
        if not self.drawn:
            return Phases.from_sizes(*ends, size)
        phase, connection = np.divmod(np.arange(size[0].size), src.size)
        return Phases(*ends, connection, size.reshape(len(size), -1), phase, np.zeros_like(phase))

    @cached_property
    def _zipf(self) -> Ints:
        """[expert] Hottest first. Rounding hides the last bit of pow, which may differ."""
        weights = [k**-self._skew for k in range(1, len(self._hosts) * self._experts + 1)]
        scaled = np.array(weights) * (_ALL_TOKENS / math.fsum(weights))
        tokens: Ints = np.maximum(np.rint(scaled).astype(np.int64), 1)
        return tokens

    def _skewed(self, draws: Draws, rounds: int, dst: Ints) -> Ints:
        """[seed, round, rank, peer] Cutting at running sums makes a rank's bytes add up exactly."""
        places = draws.uniform(EXPERTS, np.arange(len(self._zipf)), np.arange(rounds)[:, None])
        by_host = self._zipf[np.argsort(places)].reshape(len(places), rounds, -1, self._experts)
        running = by_host.sum(axis=-1).take(dst, axis=-1).cumsum(axis=-1)
        return np.diff(portion(self._size, running, running[..., -1:]), prepend=0)


def _checked(rows: list[list[int]], n: int, site: Site) -> Ints:
    if len(rows) != n:
        raise site.error(
            "matrix", f"{len(rows)} rows for {n} ranks; give a row for each, or list 'hosts' to fit"
        )
    for index, row in enumerate(rows):
        if len(row) != n:
            raise site.error(
                f"matrix.{index}", f"{len(row)} sizes for {n} ranks; give one for each, 0 included"
            )
    matrix = np.array(rows, np.int64)
    np.fill_diagonal(matrix, 0)
    if not matrix.any():
        raise site.error("matrix", "nothing leaves a GPU; give a size off the diagonal")
    return matrix

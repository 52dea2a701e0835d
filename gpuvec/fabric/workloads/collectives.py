"""Rings, the double tree, and the even all-to-all."""

from abc import abstractmethod

import numpy as np

from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.workloads import keys
from gpuvec.fabric.workloads.luck import Luck
from gpuvec.fabric.workloads.pattern import Pattern, Phases
from gpuvec.fabric.workloads.site import Site


def share(size: int, parts: int, part: Ints) -> Ints:
    return size // parts + (part < size % parts)


def all_pairs(n: int) -> tuple[Ints, Ints]:
    """[rank, peer] Each rank begins with the next, so that they do not all send to rank 0 first."""
    rank, peer = np.indices((n, n - 1))
    return rank, (rank + 1 + peer) % n


class Collective(Pattern):
    """The same in every round and for every seed."""

    def __init__(self, spec: keys.Collective, site: Site) -> None:
        self._hosts = site.ranks(spec.hosts)
        self._size, self._rounds = spec.size, spec.rounds
        self.ranks = frozenset(self._hosts.tolist())
        phases, flows, sent = self._measure(len(self._hosts))
        self.length, self.flows = phases * spec.rounds, flows * spec.rounds
        # More rounds than this are refused, but could overflow a float before that.
        self.bus_bytes = sent * min(spec.rounds, 2**63) / len(self._hosts)

    @abstractmethod
    def _measure(self, n: int) -> tuple[int, int, int]:
        """The phases, the most flows and the bytes of one round."""

    @abstractmethod
    def _round(self, n: int) -> tuple[Ints, Ints, Ints]:
        """The two ranks of each connection, and size[phase, connection]."""

    def phases(self, luck: Luck, turns: int) -> Phases:
        src, dst, size = self._round(len(self._hosts))
        every_round = np.broadcast_to(size, (turns * self._rounds, *size.shape))
        return Phases.from_sizes(self._hosts[src], self._hosts[dst], every_round)


class Ring(Collective):
    """A reduce-scatter is the first lap of an all-reduce, and an all-gather the second."""

    def __init__(self, spec: keys.Collective, site: Site, laps: range) -> None:
        self._laps = laps
        super().__init__(spec, site)

    def _measure(self, n: int) -> tuple[int, int, int]:
        steps = len(self._laps) * (n - 1)
        return steps, steps * n, steps * self._size

    def _round(self, n: int) -> tuple[Ints, Ints, Ints]:
        rank = np.arange(n)
        step = np.arange(self._laps.start * (n - 1), self._laps.stop * (n - 1))[:, None]
        return rank, (rank + 1) % n, share(self._size, n, rank)[(rank - step) % n]


class AllToAll(Collective):
    def _measure(self, n: int) -> tuple[int, int, int]:
        return 1, n * (n - 1), n * self._size

    def _round(self, n: int) -> tuple[Ints, Ints, Ints]:
        src, dst = all_pairs(n)
        size = np.tile(share(self._size, n - 1, np.arange(n - 1)), (1, n))
        return src.ravel(), dst.ravel(), size


class DoubleTree(Collective):
    """Each of two binary trees reduces and broadcasts half the tensor, in pipelined segments."""

    remedy = "use fewer hosts, rounds or segments"

    def __init__(self, spec: keys.Tree, site: Site) -> None:
        self._segments = min(spec.segments, (spec.size + 1) // 2)  # so that none is empty
        super().__init__(spec, site)

    def _measure(self, n: int) -> tuple[int, int, int]:
        phases = 2 * (n.bit_length() - 1) + self._segments - 1
        return phases, 4 * (n - 1) * self._segments, 2 * (n - 1) * self._size

    def _round(self, n: int) -> tuple[Ints, Ints, Ints]:
        child, parent, height = _tree(n)
        step = np.append(height, 2 * (n.bit_length() - 1) - 1 - height)
        # Shifted by a rank, the second tree has its inner nodes where the first has leaves.
        tree, segment = np.arange(2)[:, None], np.arange(self._segments)[:, None, None]
        src, dst = (np.append(child, parent) + tree) % n, (np.append(parent, child) + tree) % n
        pairs, connection = np.unique(src * n + dst, return_inverse=True)
        size = np.zeros((self._measure(n)[0], len(pairs)), np.int64)
        piece = share(self._size, 2 * self._segments, 2 * segment + tree)
        np.add.at(size, (segment + step, connection.reshape(src.shape)), piece)
        return pairs // n, pairs % n, size


def _tree(n: int) -> tuple[Ints, Ints, Ints]:
    """Each rank but the root, its parent, and its height.

    The ranks lie in order, so a subtree is a run of them and low edges join near neighbours.
    Counted from 1, a node's height is the number of zeros that it ends with in binary.
    """
    edges = []
    for node in range(1, n + 1):
        if node == 1 << n.bit_length() - 1:
            continue
        parent = _above(node)
        while parent > n:
            parent = _above(parent)
        edges.append((node - 1, parent - 1, (node & -node).bit_length() - 1))
    child, above, height = np.array(edges).T
    return child, above, height


def _above(node: int) -> int:
    lowest = node & -node
    return node - lowest | 2 * lowest

"""The uneven all-to-all of a mixture of experts."""

import math
from functools import cached_property

import numpy as np

from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.workloads import keys
from gpuvec.fabric.workloads.collectives import all_pairs, share
from gpuvec.fabric.workloads.luck import EXPERTS, Luck, portion
from gpuvec.fabric.workloads.pattern import Pattern, Phases
from gpuvec.fabric.workloads.site import Site

_ALL_TOKENS = 2**30


class Moe(Pattern):
    def __init__(self, spec: keys.Moe, site: Site) -> None:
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

    def phases(self, luck: Luck, turns: int) -> Phases:
        n, rounds = len(self._hosts), turns * self._rounds
        src, dst = all_pairs(n)
        if self.drawn:
            size = self._skewed(luck, rounds, dst)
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

    def _skewed(self, luck: Luck, rounds: int, dst: Ints) -> Ints:
        """[seed, round, rank, peer] Cutting at running sums makes a rank's bytes add up exactly."""
        draws = luck.uniform(EXPERTS, np.arange(len(self._zipf)), np.arange(rounds)[:, None])
        by_host = self._zipf[np.argsort(draws)].reshape(len(draws), rounds, -1, self._experts)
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

"""Which of a sweep's rows a shard computes, and which of those are still to do."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuvec.inputs.errors import InputError, quote

MAX_SHARDS = 100_000
_WINDOW = 2**18


class Shard(NamedTuple):
    number: int = 0
    of: int = 1


def read_shard(given: str | tuple[int, int] | None) -> Shard:
    if given is None:
        return Shard()
    text = "/".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if match is None or not int(match[1]) < int(match[2]) <= MAX_SHARDS:
        raise InputError(
            f"shard {quote(text)}: write I/N, with I from 0 to N-1 and N up to {MAX_SHARDS:,}, "
            "as in 0/4 for the first of four"
        )
    return Shard(int(match[1]), int(match[2]))


def shard_of(point: int, offsets: NDArray[np.int64], points: int, shards: int) -> NDArray[np.int64]:
    """For a point's seeds, counted from the first.

    Rows are dealt out seed by seed, so more seeds move no row to another shard. Each seed begins
    at another point, so that no shard gets only the slow ones.
    """
    return (offsets * points + (point + offsets) % points) % shards


class Pending:
    """A shard's rows that are not stored yet, to be taken point by point."""

    def __init__(self, points: int, seeds: range, shard: Shard) -> None:
        self._seeds, self._cursor = seeds, 0
        self._wanted = np.ones((points, len(seeds)), bool)
        for point in range(points if shard.of > 1 else 0):
            own = shard_of(point, np.arange(len(seeds)), points, shard.of)
            self._wanted[point] = own == shard.number
        self.total = self.left = int(np.count_nonzero(self._wanted))

    def strike(self, points: NDArray[np.int64], seeds: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Mark distinct rows as stored. Gives those of them that were pending."""
        known = (seeds >= self._seeds.start) & (seeds < self._seeds.stop)
        places = points[known], seeds[known] - self._seeds.start
        pending = np.zeros(len(seeds), bool)
        pending[known], self._wanted[places] = self._wanted[places], False
        self.left -= int(pending.sum())
        return pending

    def take(self, most: int) -> tuple[NDArray[np.int64], NDArray[np.uint32]]:
        """The points and the seeds of the next rows."""
        wanted, found = self._wanted.reshape(-1), []
        while most and self.left:
            places = self._cursor + np.flatnonzero(wanted[self._cursor :][:_WINDOW])[:most]
            found.append(places)
            most, self.left = most - len(places), self.left - len(places)
            self._cursor = self._cursor + _WINDOW if most else int(places[-1]) + 1
        points, offsets = np.divmod(np.concatenate(found), len(self._seeds))
        return points, (offsets + self._seeds.start).astype(np.uint32)

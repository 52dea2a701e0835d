"""Workloads' random draws, in integers only, so that every machine makes the same tables."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuvec.core.draws import draw, exponential, log_table
from gpuvec.fabric.clos import Ints
from gpuvec.fabric.purposes import WORKLOADS

PART, PLACE, EXPERTS, ARRIVAL, SOURCE, TARGET, SIZE = range(WORKLOADS, WORKLOADS + 7)


class Luck(NamedTuple):
    """The draws of one seed, or of one workload or step in it."""

    key: int

    def part(self, index: int) -> "Luck":
        return Luck(draw(self.key, PART, index))

    def uniform(self, purpose: int, entity: Ints, turn: Ints | int = 0) -> Ints:
        """Below 2**32. Within a turn, no two entities get the same."""
        index = turn if isinstance(turn, int) else turn.astype(np.uint32)
        bits: Ints = draw(self.key, purpose, entity.astype(np.uint32), index).astype(np.int64)
        return bits

    def shuffled(self, hosts: Ints) -> Ints:
        return hosts[np.argsort(self.uniform(PLACE, hosts))]

    def gaps(self, mean: int, entity: Ints, turn: Ints) -> Ints:
        """Exponential."""
        powers, logs = _tables()
        uniform = self.uniform(ARRIVAL, entity, turn)
        gaps: Ints = exponential(
            uniform, mean, lambda x: powers.searchsorted(x, "right"), logs.take
        )
        return gaps


@cache
def _tables() -> tuple[Ints, Ints]:
    return 2 ** np.arange(34), np.array(log_table())


def portion(amount: Any, part: Ints, whole: Ints) -> Ints:
    """amount * part // whole with no overflow, for part <= whole <= 2**31."""
    result: Ints = amount // whole * part + amount % whole * part // whole
    return result

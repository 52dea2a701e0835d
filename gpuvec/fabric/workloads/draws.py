"""Workloads' random draws, in integers only, so that every machine makes the same tables."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuvec.fabric.model.graph import Ints
from gpuvec.fabric.model.purposes import WORKLOADS
from gpuvec.runtime.draws import Bits, draw, exponential, log_table

PART, PLACE, EXPERTS, ARRIVAL, SOURCE, TARGET, SIZE = range(WORKLOADS, WORKLOADS + 7)
_HOST_BITS = 31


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

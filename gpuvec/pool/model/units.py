"""The integer units that a pool is counted in."""

import numpy as np
from numpy.typing import NDArray

from gpuvec.pool.model.keys import MAX_DAYS

TICK_NS = 1000
SECOND = 10**6
HOUR = 3600 * SECOND
DAY_TICKS = 24 * HOUR
WEEK_DAYS = 7
MAX_TIME = MAX_DAYS * DAY_TICKS
LOAD_ONE = 1000
SPEED_ONE = 10_000
SHARE_ONE = 7000  # parts of a GPU, so that both thousandths and MIG's sevenths are whole
UNCAPPED = 2**58  # as a most number of jobs, bursts or GPUs

Ints = NDArray[np.int64]


def ticks(ns: int) -> int:
    return -(-ns // TICK_NS)

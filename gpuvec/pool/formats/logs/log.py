"""A log once it is read, and its limits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuvec.inputs.cells.numbers import SECOND

Ints = NDArray[np.int64]

MAX_JOBS = 10_000_000
MAX_GPUS = 2**30
MAX_TIME = 20 * 365 * 86400 * SECOND


@dataclass(frozen=True, eq=False)
class JobLog:
    """Jobs in the file's order. Times are whole microseconds, and none is above MAX_TIME."""

    submit: Ints
    duration: Ints
    limit: Ints
    gpus: Ints
    ids: tuple[str, ...] | None
    skipped: dict[str, int]  # rows left out, by reason

    def __len__(self) -> int:
        return len(self.submit)

"""A job log as it was read. Times are ticks of 1 us."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuvec.pool.model.units import DAY_TICKS, Ints

Label = TypeVar("Label")


class Labels(NamedTuple, Generic[Label]):
    """A column with few distinct values."""

    codes: Ints  # [job] places in `names`
    names: tuple[Label, ...]


class Resample(NamedTuple):
    draws: int  # how many of the log's days a seed lays end to end
    load: int  # in units of 1 / LOAD_ONE
    by_week: bool = False


@dataclass(frozen=True, eq=False)
class JobLog:
    """Jobs in the file's order. No time is above MAX_TIME. A column that it lacks is None."""

    submit: Ints  # when it became eligible
    duration: Ints
    limit: Ints  # the duration, where none is stated
    gpus: Ints  # whole ones, as it is without sharing
    ids: tuple[str, ...] | None
    skipped: dict[str, int]  # rows left out, by reason
    segment: int = 0  # of its one client
    resample: Resample | None = None
    stated: NDArray[np.bool_] | None = None  # whether the job has a limit. None if all have
    parts: Ints | None = None  # what it needs with sharing, in units of 1 / SHARE_ONE GPU; over 0
    nodes: Ints | None = None  # 0 for any number
    priority: Ints | None = None
    users: Labels[str] | None = None  # "" for none
    types: Labels[tuple[str, ...]] | None = None  # those that it accepts, and () for any
    recorded_wait: Ints | None = None  # from `submit` to its start in the log, or -1
    # Whether it was running or waiting when the log began. Such a job holds its GPUs for the rest
    # of its duration, and no result counts it. At least one job is not carried.
    carried: NDArray[np.bool_] | None = None
    lines: Ints | None = None  # in the file
    skipped_gpu_hours: float = 0.0  # that the rows left out held within the log's span
    revised: bool = False  # whether version 2 of the model had other jobs or times from this file

    def __len__(self) -> int:
        return len(self.submit)

    @cached_property
    def counted(self) -> NDArray[np.bool_]:
        return np.ones(len(self), bool) if self.carried is None else ~self.carried

    @cached_property
    def first(self) -> int:
        """The earliest submission of a job that counts."""
        return int(self.submit[self.counted].min())

    @property
    def days(self) -> int:
        return (int(self.submit[self.counted].max()) - self.first) // DAY_TICKS + 1

"""A job log: the keys of a scenario that say how to read one, its jobs, and its limits."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from gpuvec.inputs.cells.numbers import SECOND
from gpuvec.inputs.schema import FileName, Section, word

TimeUnit = Annotated[str, word("ns", "us", "ms", "s", "min", "h", "d")]
Ints = NDArray[np.int64]

MAX_JOBS = 10_000_000
MAX_GPUS = 2**30
MAX_TIME = 20 * 365 * 86400 * SECOND


class ColumnKeys(Section):
    """The file's name for each field. Null leaves a field out, though the file has it."""

    submit: str | None = None
    duration: str | None = None
    gpus: str | None = None
    limit: str | None = None
    start: str | None = None
    end: str | None = None
    id: str | None = None
    state: str | None = None


class TimeUnits(Section):
    submit: TimeUnit | None = None
    duration: TimeUnit | None = None
    limit: TimeUnit | None = None
    start: TimeUnit | None = None
    end: TimeUnit | None = None


def _for_all_fields(value: object) -> object:
    return dict.fromkeys(TimeUnits.model_fields, value) if isinstance(value, str) else value


class LogFile(Section):
    file: FileName
    format: Annotated[str, word("csv", "sacct", "swf")] | None = None
    columns: ColumnKeys = ColumnKeys()
    time_unit: Annotated[TimeUnits, BeforeValidator(_for_all_fields)] = TimeUnits()
    date_order: Annotated[str, word("dmy", "mdy", "ymd")] | None = None
    decimal: Annotated[str, word("point", "comma")] | None = None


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

"""What fitting, validation and prediction all do with a table."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpuvec.energy.readers import read_table
from gpuvec.energy.table import Floats, Table
from gpuvec.inputs.arguments import check_types
from gpuvec.inputs.errors import InputError, InputWarning, quote

Mask = NDArray[np.bool_]
Source = Table | str | Path


def as_table(source: Source) -> Table:
    """From a calibration's folder, a plain table or an `ncu --csv` export."""
    if isinstance(source, Table):
        return source
    check_types(table=source)
    if os.path.isdir(path := Path(source)):  # noqa: PTH112 (is_dir raises on a name too long)
        from gpuvec.energy.calibration import load_calibration

        return load_calibration(path)
    return read_table(path)


def select(table: Table, rows: Mask) -> Table:
    return replace(
        table,
        names=tuple(compress(table.names, rows)),
        seconds=table.seconds[rows],
        joules=None if table.joules is None else table.joules[rows],
        counts={term: counts[rows] for term, counts in table.counts.items()},
        roles=table.roles and tuple(compress(table.roles, rows)),
        flags=table.flags and tuple(compress(table.flags, rows)),
    )


def measured_joules(table: Table) -> Floats:
    """NaN where a kernel has no measurement, which is said."""
    if table.joules is None or not (table.joules > 0).any():
        raise InputError(
            f"{table.source}: no measured energy; "
            "use a calibration folder, or a table with a column 'joules' or 'watts'"
        )
    if not (known := table.joules > 0).all():
        warn(f"{table.source}: left out {kernels(table, ~known)}, with no measured energy")
    return np.where(known, table.joules, np.nan)


def listing(names: Iterable[str], most: int = 3) -> str:
    """Users' names, few and short enough for a message."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most} more" * (len(distinct) > most)
    return ", ".join(map(quote, distinct[:most])) + more


def kernels(table: Table, rows: Mask) -> str:
    return listing(compress(table.names, rows))


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)

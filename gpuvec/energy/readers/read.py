"""Tells the kinds of input apart."""

from pathlib import Path

from gpuvec.energy.readers.cells import read_file
from gpuvec.energy.readers.ncu import is_export, ncu_table
from gpuvec.energy.readers.plain import plain_table
from gpuvec.energy.table import Table


def read_table(path: str | Path) -> Table:
    """A plain table or an `ncu --csv` export."""
    path = Path(path)
    text = read_file(path)
    return ncu_table(path, text) if is_export(text) else plain_table(path, text)

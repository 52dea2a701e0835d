"""Reads kernels' counts: a plain table, or an `ncu --csv` export."""

from gpuvec.energy.readers.ncu import Launch, read_ncu
from gpuvec.energy.readers.read import read_table

__all__ = ["Launch", "read_ncu", "read_table"]

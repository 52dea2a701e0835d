"""Giving back to the system the memory that this process has freed."""

import ctypes
import sys


def trim_heap() -> None:
    """glibc keeps what a compiler or NumPy has freed, and a device's large arrays cannot use it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))

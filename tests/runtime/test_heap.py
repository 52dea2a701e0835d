"""Freed memory goes back to the system."""

import platform

import psutil
import pytest

from gpuvec.runtime.heap import trim_heap


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc can be asked to")
def test_what_was_freed_between_live_blocks_is_given_back():
    blocks = [b"x" * (2**15 + size) for size in range(2048)]  # each too small for a map of its own
    blocks = blocks[::32]
    before = psutil.Process().memory_info().rss
    trim_heap()
    assert before - psutil.Process().memory_info().rss > 2**25

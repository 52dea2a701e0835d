"""Timing runs of gpuvec, each case in a fresh process with no compilation cache."""

import os
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.table import Table

Result = TypeVar("Result")


@dataclass(frozen=True)
class Timing:
    device: str
    seeds: int
    seconds: float  # the median of the runs after the first
    seeds_per_s: float
    compile_seconds: float  # what the first run took beyond that
    peak_host_bytes: int  # of the whole process, compilation included
    peak_device_bytes: int | None

    @property
    def cells(self) -> list[str]:
        peak = self.peak_device_bytes or self.peak_host_bytes
        return [
            f"{self.seeds:,}",
            f"{self.seconds:.2f}",
            f"{self.seeds_per_s:,.0f}",
            f"{self.compile_seconds:.1f}",
            f"{peak / 1e6:,.0f}",
        ]


HEADINGS = ["seeds", "seconds", "seeds/s", "compile, s", "peak MB"]


def time_runs(scenario: Any, seeds: int, repeats: int) -> tuple[Timing, Any]:
    """In this process, which should be fresh. Also gives the rows."""
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    import jax

    import gpuvec
    from gpuvec.runtime.devices import start_backend

    device, times = start_backend(), []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        rows = gpuvec.run(scenario, seeds)
        times.append(time.perf_counter() - began)
    seconds = statistics.median(times[1:])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    timing = Timing(
        device=device,
        seeds=seeds,
        seconds=seconds,
        seeds_per_s=seeds / seconds,
        compile_seconds=times[0] - seconds,
        peak_host_bytes=peak * (1 if sys.platform == "darwin" else 1024),
        peak_device_bytes=(jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use"),
    )
    return timing, rows


def apart(function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def show(device: str, headings: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    table = Table(*headings, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*row)
    print(f"{device}, {platform.machine()}, Python {platform.python_version()}")
    Console(width=200).print(table)

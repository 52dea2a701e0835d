"""Timing runs of gpuvec, each case in a fresh process with no compilation cache."""

import os
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing import get_context
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.table import Table

Result = TypeVar("Result")
MEASURED_SECONDS = 2  # a card's energy counter moves in steps of 0.1 s


@dataclass(frozen=True)
class Timing:
    device: str
    seeds: int
    seconds: float  # the median of the runs after the first
    seeds_per_s: float
    compile_seconds: float  # what the first run took beyond that
    peak_host_bytes: int  # of the whole process, compilation included
    peak_device_bytes: int | None
    joules_per_seed: float | None  # of the GPUs alone, with their idle power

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


def timed_run(scenario: Any, seeds: int) -> tuple[float, Any]:
    """Its seconds and its rows."""
    import gpuvec

    began = time.perf_counter()
    rows = gpuvec.run(scenario, seeds)
    return time.perf_counter() - began, rows


def repeated_runs(scenario: Any, seeds: int, repeats: int) -> tuple[float, float | None]:
    """A run's median seconds, and its mean joules on GPUs that report them.

    There, runs go on for long enough to be measured.
    """
    import jax

    from gpuvec.energy import MeasurementError, measure

    energy, times = None, list[float]()
    with ExitStack() as stack:
        if jax.default_backend() == "gpu":
            with suppress(MeasurementError):
                energy = stack.enter_context(measure())
        while len(times) < repeats or (energy and sum(times) < MEASURED_SECONDS):
            times.append(timed_run(scenario, seeds)[0])
    return statistics.median(times), energy.watts * statistics.mean(times) if energy else None


def time_runs(scenario: Any, seeds: int, repeats: int) -> tuple[Timing, Any]:
    """In this process, which should be fresh. Also gives the rows."""
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    import jax

    from gpuvec.runtime.devices import start_backend

    device = start_backend()
    first, rows = timed_run(scenario, seeds)
    seconds, joules = repeated_runs(scenario, seeds, repeats)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    timing = Timing(
        device=device,
        seeds=seeds,
        seconds=seconds,
        seeds_per_s=seeds / seconds,
        compile_seconds=first - seconds,
        peak_host_bytes=peak * (1 if sys.platform == "darwin" else 1024),
        peak_device_bytes=(jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use"),
        joules_per_seed=joules and joules / seeds,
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

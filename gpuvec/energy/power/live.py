"""Samples cards in the background, for the energy that they use while a block of code runs."""

import math
import random
import threading
import time
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import takewhile
from typing import Self

import numpy as np

from gpuvec.energy.power import nvml
from gpuvec.energy.power.checks import STEP, STUCK_SECONDS
from gpuvec.energy.power.nvml import Gpu
from gpuvec.energy.power.result import Energy, GpuEnergy
from gpuvec.energy.power.samples import SHORTEST, PowerSample, Tally, too_short
from gpuvec.inputs.arguments import check_options, check_types
from gpuvec.inputs.errors import InputError, MeasurementError, quote

INTERVAL = 0.05
_ROUGH = 2.0  # below this many seconds, a step is over 5% of the window

Record = Callable[[str, PowerSample], None]  # takes a GPU's UUID and a row of its trace


class PowerSampler:
    """Adds to `samples` for as long as the block runs, at least `interval` seconds apart."""

    def __init__(self, gpu: Gpu, interval: float = INTERVAL) -> None:
        self.gpu, self.interval = gpu, interval
        self.samples: list[PowerSample] = []
        self.failure: Exception | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._poll, name="gpuvec-power", daemon=True)

    def __enter__(self) -> Self:
        self._take(self.gpu.first_reading())
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._stop.set()
        self._thread.join()
        if self.failure is not None:
            if error is None or error is self.failure:
                raise self.failure
            error.add_note(f"Sampling the GPU's power failed too: {self.failure}")

    def _poll(self) -> None:
        # Even waits would keep time with the counter's steps, and their errors would not cancel.
        uneven = random.Random(0)
        try:
            while not self._stop.wait(self.interval * uneven.uniform(1, 1.4)):
                self._take(self.gpu.read())
        except Exception as error:
            self._fail(error)

    def _take(self, sample: PowerSample) -> None:
        self.samples.append(sample)

    def _fail(self, error: Exception) -> None:
        self.failure = error


class _Meter(PowerSampler):
    """Tallies and records its samples in place of keeping them. Losing the card is no failure."""

    def __init__(self, gpu: Gpu, interval: float, record: Record) -> None:
        super().__init__(gpu, interval)
        self.tally, self._record = Tally(gpu.power_limit_watts), record
        self._lost: MeasurementError | None = None
        self._zero: float | None = None  # the counter in the trace's first row
        self._latest = 0.0

    def _take(self, sample: PowerSample) -> None:
        tally, sums = self.tally, self.tally.sums
        if sums.limit and max(sample.watts or 0, sample.average_watts or 0) > 1.5 * sums.limit:
            sums.limit = max(sums.limit, self.gpu.read_limit() or 0)  # the work may have raised it
        tally.add(sample)
        self._latest = sample.seconds
        if tally.begin <= sample.seconds <= tally.end:
            self._zero = self._zero or sample.joules
            joules = sample.joules and round(sample.joules - (self._zero or 0), 3)
            row = sample._replace(seconds=round(sample.seconds - tally.begin, 4), joules=joules)
            self._record(self.gpu.uuid, row)

    def _fail(self, error: Exception) -> None:
        if isinstance(error, MeasurementError):
            self._lost = error
        else:
            self.failure = error

    def await_step(self, after: float) -> None:
        """The counter's value at a moment is known only from a step on each side of it."""
        while self._thread.is_alive() and not _stepped(self.tally.samples, after):
            if self._latest - self.tally.samples[-1].seconds > STUCK_SECONDS:
                return
            time.sleep(0.005)
        if self.failure is not None:
            raise self.failure

    def energy(self) -> GpuEnergy:
        """Up to the card's last answer."""
        gpu, tally = self.gpu, self.tally
        whole, answered = tally.end - tally.begin, tally.samples[-1].seconds - tally.begin
        if answered < min(whole, SHORTEST):
            raise self._lost or MeasurementError(
                f"{gpu.uuid} stopped answering; check it with `nvidia-smi`"
            )
        seconds, (watts, flags) = tally.finish()
        if answered < whole:
            flags += (
                f"the GPU {'was lost' if self._lost else 'stopped answering'} after "
                f"{answered:,.2f} of {whole:,.2f} s, and its energy from then on is left out",
            )
        if seconds < _ROUGH:
            flags += (f"the sensor's steps of about {STEP} s are {STEP / seconds:.0%} of the time",)
        if gpu.mig:
            flags += ("the GPU is in MIG mode, and this is the energy of all its slices",)
        return GpuEnergy(gpu.uuid, gpu.name, seconds, watts, flags)


def _stepped(samples: list[PowerSample], after: float) -> bool:
    """Whether the counter has moved since then, or never will."""
    recent = list(takewhile(lambda sample: sample.seconds >= after, reversed(samples)))
    values = {sample.joules for sample in recent} - {None}
    if len(recent) < 2 or len(values) != 1:
        return len(recent) >= 2
    return recent[0].seconds - recent[-1].seconds > STUCK_SECONDS


@contextmanager
def measure(
    gpus: int | str | Iterable[int | str] | None = None, interval: float = INTERVAL
) -> Iterator[Energy]:
    """Measure whole GPUs while the block runs. Read the result after it.

    `gpus` are nvidia-smi's indices, or UUIDs. By default they are those that CUDA can see.
    Kernels run asynchronously, so wait for them inside the block.
    """
    check_types(interval=interval)
    check_options(gpus=gpus)
    if not 0 < interval <= 1:
        raise InputError(f"interval is {quote(interval)}; give seconds, above 0 and at most 1")
    cells: dict[str, array[float]] = {}

    def keep(gpu: str, row: PowerSample) -> None:
        cells.setdefault(gpu, array("d")).extend(math.nan if x is None else x for x in row)

    def traced(gpu: GpuEnergy) -> GpuEnergy:
        rows = np.asarray(cells.get(gpu.gpu, ())).reshape(-1, len(PowerSample._fields))
        return replace(gpu, columns=dict(zip(PowerSample._fields, rows.T, strict=True)))

    energy = Energy()
    with recording([gpus] if isinstance(gpus, int | str) else gpus, keep, interval) as found:
        yield energy
    energy.finish(tuple(map(traced, found.gpus)), found.own_flags)


@contextmanager
def recording(
    names: Iterable[int | str] | None, record: Record, interval: float = INTERVAL
) -> Iterator[Energy]:
    """Like `measure`, in constant memory: each card's thread hands its rows to `record`."""
    energy = Energy()
    with nvml.cards() as found, ExitStack() as stack:
        chosen = nvml.visible(found) if names is None else nvml.named(found, names)
        meters = [stack.enter_context(_Meter(gpu, interval, record)) for gpu in chosen]
        for meter in meters:
            meter.await_step(0.0)
        begin = time.monotonic()
        for meter in meters:
            meter.tally.begin = begin
        yield energy
        end = time.monotonic()
        for meter in meters:
            meter.tally.end = end
        if end - begin < SHORTEST:
            raise too_short(end - begin, f"{SHORTEST} s")
        for meter in meters:
            meter.await_step(end)
    gpus, failures = [], {}
    for meter in meters:
        try:
            gpus.append(meter.energy())
        except MeasurementError as error:
            failures[meter.gpu.uuid] = error
    if not gpus:
        raise next(iter(failures.values()))
    flags = [f"left out {gpu}: {error}" for gpu, error in failures.items()]
    if len(chosen) == len(found):
        flags += (f"left out, since {why}" for why in found.broken)
    energy.finish(tuple(gpus), tuple(flags))

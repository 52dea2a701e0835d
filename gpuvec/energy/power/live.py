"""Samples cards in the background, for the energy that they use while a block of code runs."""

import random
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from typing import Self

from gpuvec.energy.power import nvml
from gpuvec.energy.power.nvml import Gpu
from gpuvec.energy.power.samples import (
    SHORTEST,
    STUCK_SECONDS,
    Energy,
    GpuEnergy,
    PowerSample,
    mean_power,
    too_short,
)
from gpuvec.inputs.arguments import check_options, check_types
from gpuvec.inputs.errors import InputError, quote

INTERVAL = 0.05
_STEP = 0.1  # seconds between a card's updates
_ROUGH = 2.0  # below this many seconds, a step is over 5% of the window


class PowerSampler:
    """Adds to `samples` for as long as the block runs, at least `interval` seconds apart."""

    def __init__(self, gpu: Gpu, interval: float = INTERVAL) -> None:
        self.gpu, self.interval = gpu, interval
        self.samples: list[PowerSample] = []
        self.failure: Exception | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._poll, name="gpuvec-power", daemon=True)

    def __enter__(self) -> Self:
        self.samples.append(self.gpu.read())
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
                self.samples.append(self.gpu.read())
        except Exception as error:
            self.failure = error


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
    names = [gpus] if isinstance(gpus, int | str) else gpus
    energy = Energy()
    with nvml.cards() as found, ExitStack() as stack:
        chosen = nvml.visible(found) if names is None else nvml.named(found, names)
        samplers = [stack.enter_context(PowerSampler(gpu, interval)) for gpu in chosen]
        _await_steps(samplers, 0.0)
        begin = time.monotonic()
        yield energy
        end = time.monotonic()
        if end - begin < SHORTEST:
            raise too_short(end - begin, f"{SHORTEST} s")
        _await_steps(samplers, end)
    energy.finish(tuple(_energy(sampler, begin, end) for sampler in samplers))


def _await_steps(samplers: list[PowerSampler], after: float) -> None:
    """The counter's value at a moment is known only from a step on each side of it."""
    for sampler in samplers:
        while not _stepped(sampler.samples, after):
            if sampler.failure is not None:
                raise sampler.failure
            time.sleep(0.005)


def _stepped(samples: list[PowerSample], after: float) -> bool:
    """Whether the counter has moved since then, or never will."""
    recent = list(takewhile(lambda sample: sample.seconds >= after, reversed(samples)))
    values = {sample.joules for sample in recent} - {None}
    if len(recent) < 2 or len(values) != 1:
        return len(recent) >= 2
    return recent[0].seconds - recent[-1].seconds > STUCK_SECONDS


def _energy(sampler: PowerSampler, begin: float, end: float) -> GpuEnergy:
    gpu, seconds = sampler.gpu, end - begin
    watts, flags = mean_power(sampler.samples, begin, end)
    if seconds < _ROUGH:
        flags += (f"the sensor's steps of about {_STEP} s are {_STEP / seconds:.0%} of the time",)
    if gpu.mig:
        flags += ("the GPU is in MIG mode, and this is the energy of all its slices",)
    inside = [sample for sample in sampler.samples if begin <= sample.seconds <= end]
    columns = {name: [getattr(sample, name) for sample in inside] for name in PowerSample._fields}
    zero = next((joules for joules in columns["joules"] if joules is not None), 0.0)
    columns["seconds"] = [round(moment - begin, 4) for moment in columns["seconds"]]
    columns["joules"] = [j if j is None else round(j - zero, 3) for j in columns["joules"]]
    return GpuEnergy(gpu.uuid, gpu.name, seconds, watts, flags, columns)

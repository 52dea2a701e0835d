"""The energy that GPUs use while a block of code runs."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile

from gpuvec.energy.power import choose, nvml
from gpuvec.energy.power.result import SHORTEST, Energy, GpuEnergy
from gpuvec.energy.power.sampler import INTERVAL, Sampler
from gpuvec.energy.power.samples import STUCK_SECONDS, Sample, mean_power, too_short
from gpuvec.inputs.arguments import check_options, check_types
from gpuvec.inputs.errors import InputError, quote

_STEP = 0.1  # seconds between a card's updates
_ROUGH = 2.0  # below this many seconds, a step is over 5% of the window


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
    with nvml.started() as library, ExitStack() as stack:
        found = nvml.cards(library)
        chosen = choose.visible(found) if names is None else choose.named(found, names)
        samplers = [stack.enter_context(Sampler(gpu, interval)) for gpu in chosen]
        _await_steps(samplers, 0.0)
        begin = time.monotonic()
        yield energy
        end = time.monotonic()
        if end - begin < SHORTEST:
            raise too_short(end - begin, f"{SHORTEST} s")
        _await_steps(samplers, end)
    energy.finish(tuple(_energy(sampler, begin, end) for sampler in samplers))


def _await_steps(samplers: list[Sampler], after: float) -> None:
    """The counter's value at a moment is known only from a step on each side of it."""
    for sampler in samplers:
        while not _stepped(sampler.samples, after):
            if sampler.failure is not None:
                raise sampler.failure
            time.sleep(0.005)


def _stepped(samples: list[Sample], after: float) -> bool:
    """Whether the counter has moved since then, or never will."""
    recent = list(takewhile(lambda sample: sample.seconds >= after, reversed(samples)))
    values = {sample.joules for sample in recent} - {None}
    if len(recent) < 2 or len(values) != 1:
        return len(recent) >= 2
    return recent[0].seconds - recent[-1].seconds > STUCK_SECONDS


def _energy(sampler: Sampler, begin: float, end: float) -> GpuEnergy:
    gpu, seconds = sampler.gpu, end - begin
    watts, flags = mean_power(sampler.samples, begin, end)
    if seconds < _ROUGH:
        flags += (f"the sensor's steps of about {_STEP} s are {_STEP / seconds:.0%} of the time",)
    if gpu.mig:
        flags += ("the GPU is in MIG mode, and this is the energy of all its slices",)
    inside = [sample for sample in sampler.samples if begin <= sample.seconds <= end]
    columns = {name: [getattr(sample, name) for sample in inside] for name in Sample._fields}
    zero = next((joules for joules in columns["joules"] if joules is not None), 0.0)
    columns["seconds"] = [round(moment - begin, 4) for moment in columns["seconds"]]
    columns["joules"] = [j if j is None else round(j - zero, 3) for j in columns["joules"]]
    return GpuEnergy(gpu.uuid, gpu.name, seconds, watts, flags, columns)

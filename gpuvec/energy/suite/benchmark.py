"""What a calibration runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Card:
    """What the kernels are sized from."""

    capability: tuple[int, int]
    sms: int
    threads_per_sm: int
    l2_bytes: int
    free_bytes: int


class Prepared(NamedTuple):
    launch: Callable[[], None]  # queues the same work each time, on the current stream
    counts: Mapping[str, float]  # of one launch, by term, for the terms that are known by design


class Benchmark(NamedTuple):
    name: str  # lower-case letters, digits and _
    role: str  # of `gpuvec.energy.counts`
    prepare: Callable[[Any, Card], Prepared]  # given the module `cupy`; allocates and compiles


def describe_card(cupy: Any) -> Card:
    """The current device."""
    runtime = cupy.cuda.runtime
    found = runtime.getDeviceProperties(runtime.getDevice())
    return Card(
        capability=(found["major"], found["minor"]),
        sms=found["multiProcessorCount"],
        threads_per_sm=found["maxThreadsPerMultiProcessor"],
        l2_bytes=found["l2CacheSize"],
        free_bytes=runtime.memGetInfo()[0],
    )

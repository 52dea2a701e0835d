"""What runs on the card, inside a `Worker`. This and `suite` hold every call to CuPy."""

import gc
import hashlib
import importlib
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpuvec.energy.calibration.folder import IDLE, REFERENCE, Calibration, RecordedRun, Step
from gpuvec.energy.power.live import PowerSampler
from gpuvec.energy.power.nvml import cards, open_gpu
from gpuvec.energy.power.samples import steady_power
from gpuvec.energy.suite.catalogue import REFERENCE_KERNEL, benchmarks
from gpuvec.energy.suite.microbenchmark import Prepared, describe_card
from gpuvec.inputs.errors import MeasurementError
from gpuvec.inputs.files import data_folder

_BATCH_SECONDS = 0.05
_BETWEEN_REFERENCES = 20


def load_cupy() -> Any:
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        cause = " ".join(str(error.__cause__ or error).split())
        reason = "is not installed" if error.name == "cupy" else f"does not load ({cause})"
        raise MeasurementError(
            f"CuPy {reason}; install gpuvec's extra `energy-cuda13` (driver 580 and compute "
            "capability 7.5, or later) or `energy-cuda12`"
        ) from None
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise MeasurementError(
            f"CuPy finds no GPU ({error}); check CUDA_VISIBLE_DEVICES, and that the driver is new "
            "enough for this CuPy"
        ) from None
    return cupy


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """The call, with any failure as a MeasurementError, which needs no CuPy to be read."""
    try:
        return function(*arguments)
    except MeasurementError:
        raise
    except Exception as error:
        raise MeasurementError(f"{type(error).__name__}: {error}") from None


def find(quick: bool) -> Calibration:
    """CUDA's first device, and what there is to run on it. Names all that is missing."""
    problems, uuids = [], []
    try:
        cupy = load_cupy()
    except MeasurementError as error:
        problems.append(str(error))
    try:
        with cards() as found:
            uuids = [gpu.uuid for gpu in found.values()]
    except MeasurementError as error:
        problems.insert(0, str(error))
    if problems:
        raise MeasurementError(". Also, ".join(problems))

    # CuPy reads the UUID as a C string, so it stops at a zero byte or runs past the sixteenth.
    raw = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["uuid"]
    digits = (raw + b"\0")[:16].hex()
    matches = [uuid for uuid in uuids if uuid[4:].replace("-", "").lower().startswith(digits)]
    with open_gpu(matches[0] if len(matches) == 1 else f"GPU-{digits}") as gpu:
        roles = {each.name: each.role for each in benchmarks(describe_card(cupy), quick)}
        sources = sorted((data_folder("energy") / "kernels").glob("*.cu"))
        sources += sorted((Path(__file__).parents[1] / "suite").glob("*.py"))
        text = b"".join(path.read_bytes() for path in sources) + repr(roles).encode()
        suite = hashlib.sha256(text).hexdigest()[:16]
        return Calibration(
            version=1,
            gpu=gpu.name,
            uuid=gpu.uuid,
            driver=gpu.driver,
            power_limit_watts=gpu.power_limit_watts,
            suite=suite,
            quick=quick,
            steps=plan(roles),
        )


def plan(roles: dict[str, str]) -> list[Step]:
    """Shuffled, so that a card that warms up biases no kind of kernel."""
    order = [Step(name=name, role=role, benchmark=name) for name, role in roles.items()]
    random.Random(0).shuffle(order)
    steps = [Step(name="idle-0", role=IDLE, benchmark=None)]
    for repeat, first in enumerate([*range(0, len(order), _BETWEEN_REFERENCES), len(order)]):
        steps.append(Step(name=f"reference-{repeat}", role=REFERENCE, benchmark=REFERENCE_KERNEL))
        steps += order[first : first + _BETWEEN_REFERENCES]
    return steps


def prepare(cupy: Any, name: str, quick: bool) -> Prepared:
    """Ready and run once, in the memory that the benchmark before has given back."""
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()
    card = describe_card(cupy)
    [benchmark] = (each for each in benchmarks(card, quick) if each.name == name)
    prepared = benchmark.prepare(cupy, card)
    prepared.launch()
    cupy.cuda.runtime.deviceSynchronize()
    return prepared


def run(manifest: Calibration, name: str | None, warmup: float, seconds: float) -> RecordedRun:
    """A benchmark back to back, or with no name an idle card, and its power meanwhile."""
    cupy = load_cupy()
    prepared = None if name is None else prepare(cupy, name, manifest.quick)
    with open_gpu(manifest.uuid) as gpu, PowerSampler(gpu) as sampler:
        if prepared is None:
            cupy.cuda.runtime.deviceSynchronize()  # makes the context, which a program would hold
            time.sleep(warmup)
            begin, launches = time.monotonic(), 0
            time.sleep(seconds)
            end = time.monotonic()
        else:
            begin, end, launches = _keep_busy(cupy, prepared.launch, warmup, seconds)
    steady_power(sampler.samples, begin, end)  # a run that gives no power has failed
    counts = dict(prepared.counts) if prepared else {}
    samples = [sample._asdict() for sample in sampler.samples]
    return RecordedRun(begin=begin, end=end, launches=launches, counts=counts, samples=samples)


def _keep_busy(
    cupy: Any, launch: Callable[[], None], warmup: float, seconds: float
) -> tuple[float, float, int]:
    """The window's two ends, which are ends of launches, and the launches between them."""

    def queue(count: int) -> Any:
        for _ in range(count):
            launch()
        event = cupy.cuda.Event(block=True, disable_timing=True)
        event.record()
        return event

    began = time.monotonic()
    queue(1).synchronize()
    batch = max(round(_BATCH_SECONDS / (time.monotonic() - began)), 1)
    running = queue(batch)
    ends: list[float] = []
    while len(ends) < 2 or ends[-1] - ends[0] < seconds:
        waiting = queue(batch)  # before the wait, so that the card never runs dry
        running.synchronize()
        running, now = waiting, time.monotonic()
        if now - began >= warmup:
            ends.append(now)
    running.synchronize()
    return ends[0], ends[-1], batch * (len(ends) - 1)

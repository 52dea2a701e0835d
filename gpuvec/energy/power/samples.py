"""Samples of a card, and the power and energy that they come to. Nothing here needs a GPU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpuvec.energy.counts import Floats
from gpuvec.inputs.errors import MeasurementError
from gpuvec.runtime.deferred import pd

FEWEST_READINGS = 3
DISAGREEMENT = 0.05
STUCK_SECONDS = 1.0  # a counter that is still for so long is broken, not between steps
_THROTTLES = {
    0x04: "the power cap",
    0x08: "a hardware slowdown",
    0x20: "the driver's temperature limit",
    0x40: "the hardware's temperature limit",
    0x80: "the power brake",
}
SHORTEST = 0.5  # seconds: five updates of a card's sensor


class PowerSample(NamedTuple):
    """One look at a card. What it does not report is None."""

    seconds: float  # time.monotonic
    joules: float | None  # since the driver was loaded
    watts: float | None
    average_watts: float | None  # over 1 s, on Ampere (but not the A100) and later
    sm_mhz: int | None
    memory_mhz: int | None
    celsius: int | None
    reasons: int | None  # NVML's clock-event bits


class Steady(NamedTuple):
    """The power over a window, and the reasons to doubt it."""

    watts: float
    flags: tuple[str, ...]


def steady_power(samples: Sequence[PowerSample], begin: float, end: float) -> Steady:
    """The power of a load that was constant from `begin` to `end`."""
    inside = [sample for sample in samples if begin <= sample.seconds <= end]
    times, joules = _counter_steps(inside)
    counted = None
    if len(times) >= FEWEST_READINGS:
        # A line through all the steps averages out the error in the time of each.
        counted = float(np.polyfit(times - times[0], joules - joules[0], 1)[0])
    elif end - begin < STUCK_SECONDS and any(sample.joules is not None for sample in inside):
        raise too_short(end - begin, f"{FEWEST_READINGS} steps of the energy counter")
    return _reconcile(counted, inside, begin, end)


def mean_power(samples: Sequence[PowerSample], begin: float, end: float) -> Steady:
    """The mean power of any load. The samples must reach past a counter's step at each end."""
    times, joules = _counter_steps(samples)
    counted = None
    if len(times) >= FEWEST_READINGS and times[0] <= begin and end <= times[-1]:
        first, last = np.interp([begin, end], times, joules)
        counted = float(last - first) / (end - begin)
    return _reconcile(counted, samples, begin, end)


def _counter_steps(samples: Sequence[PowerSample]) -> tuple[Floats, Floats]:
    """When the energy counter moved, and to what. One that went backwards has no steps."""
    times, joules = _series(samples, "joules")
    rises = np.diff(joules)
    moved = np.flatnonzero(rises > 0) + 1
    if len(moved) < 2 or (rises < 0).any():
        return np.empty(0), np.empty(0)
    # A step fell after the look before, and at most a period ago: take the middle of that.
    usual = np.quantile(np.diff(times[moved]), 0.5, method="lower")
    period = usual if len(moved) < len(rises) else 0.0  # else it steps faster than it is read
    return times[moved] - np.minimum(times[moved] - times[moved - 1], period) / 2, joules[moved]


def _reconcile(
    counted: float | None, samples: Sequence[PowerSample], begin: float, end: float
) -> Steady:
    """The counter's watts if there are any, or else the power reading's, and what to doubt."""
    inside = [sample for sample in samples if begin <= sample.seconds <= end]
    instant = _integrated(samples, "watts", begin, end)
    read = instant or _integrated(samples, "average_watts", begin, end)
    flags = _throttling(inside)
    if counted is not None:
        if read is not None and abs(read - counted) > DISAGREEMENT * counted:
            flags.append(
                f"the energy counter ({counted:.1f} W) and the integrated power ({read:.1f} W) "
                f"disagree by more than {DISAGREEMENT:.0%}"
            )
        return Steady(counted, tuple(flags))
    if read is None:
        raise too_short(end - begin, f"{FEWEST_READINGS} readings of power")
    if any(sample.joules is not None for sample in inside):
        flags.append("the energy counter stopped or went backwards, so this is integrated power")
    if instant is None:
        flags.append("the only reading of power may be a 1 s average, which lags the work")
    return Steady(read, tuple(flags))


def too_short(seconds: float, need: str) -> MeasurementError:
    return MeasurementError(
        f"{seconds:.3g} s is too short to measure, which takes at least {need}; "
        "repeat the work for a few seconds, and divide"
    )


def _series(samples: Sequence[PowerSample], field: str) -> tuple[Floats, Floats]:
    pairs = [(s.seconds, value) for s in samples if (value := getattr(s, field)) is not None]
    times, values = np.array(pairs, np.float64).reshape(-1, 2).T
    return times, values


def _integrated(
    samples: Sequence[PowerSample], field: str, begin: float, end: float
) -> float | None:
    times, watts = _series(samples, field)
    inner = times[(begin <= times) & (times <= end)]
    if len(inner) < FEWEST_READINGS or end <= begin:
        return None
    grid = np.concatenate([[begin], inner, [end]])
    return float(np.trapezoid(np.interp(grid, times, watts), grid)) / (end - begin)


def _throttling(samples: Sequence[PowerSample]) -> list[str]:
    known = [sample.reasons for sample in samples if sample.reasons is not None]
    return [
        f"throttled by {cause} in {count} of {len(known)} samples"
        for bit, cause in _THROTTLES.items()
        if (count := sum(bool(reasons & bit) for reasons in known))
    ]


@dataclass(frozen=True)
class GpuEnergy:
    gpu: str  # its UUID, or whatever a log knows it by
    name: str | None
    seconds: float
    watts: float
    flags: tuple[str, ...]
    columns: Mapping[str, Any] = field(repr=False, compare=False)  # of its trace

    @property
    def joules(self) -> float:
        return self.watts * self.seconds

    @property
    def trace(self) -> Any:
        """A DataFrame with a row for each sample."""
        numbers = pd.DataFrame(self.columns, dtype=float)
        numbers.insert(0, "gpu", self.gpu)
        whole = numbers.columns.intersection(["sm_mhz", "memory_mhz", "celsius", "reasons"])
        return numbers.astype(dict.fromkeys(whole, "Int64"))


class Energy:
    """The sum over some GPUs, each of which is in `gpus`."""

    def __init__(self, gpus: tuple[GpuEnergy, ...] = (), flags: tuple[str, ...] = ()) -> None:
        self._gpus, self._flags = gpus, flags

    def finish(self, gpus: tuple[GpuEnergy, ...]) -> None:
        self._gpus = gpus

    @property
    def gpus(self) -> tuple[GpuEnergy, ...]:
        if not self._gpus:
            raise MeasurementError("there is no result until the `with` block has ended normally")
        return self._gpus

    @property
    def joules(self) -> float:
        return sum(gpu.joules for gpu in self.gpus)

    @property
    def seconds(self) -> float:
        return max(gpu.seconds for gpu in self.gpus)

    @property
    def watts(self) -> float:
        return self.joules / self.seconds

    @property
    def flags(self) -> tuple[str, ...]:
        several = len(self.gpus) > 1
        own = (f"{gpu.gpu}: " * several + flag for gpu in self.gpus for flag in gpu.flags)
        return (*self._flags, *own)

    @property
    def trace(self) -> Any:
        """A DataFrame with a row for each GPU and sample."""
        return pd.concat([gpu.trace for gpu in self.gpus], ignore_index=True)

    def __repr__(self) -> str:
        if not self._gpus:
            return "Energy(unfinished)"
        figures = f"{self.joules:,.1f} J in {self.seconds:,.2f} s, {self.watts:,.1f} W"
        return f"Energy({figures}, flags={self.flags})"

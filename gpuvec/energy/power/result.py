"""The energy of some GPUs, as `measure` and `integrate` give it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpuvec.inputs.errors import MeasurementError
from gpuvec.runtime.deferred import pd


@dataclass(frozen=True)
class GpuEnergy:
    gpu: str  # its UUID, or whatever a log knows it by
    name: str | None
    seconds: float
    watts: float
    flags: tuple[str, ...]
    columns: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)  # trace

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
        self._gpus, self.own_flags = gpus, flags

    def finish(self, gpus: tuple[GpuEnergy, ...], flags: tuple[str, ...] = ()) -> None:
        self._gpus, self.own_flags = gpus, (*self.own_flags, *flags)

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
        return (*self.own_flags, *own)

    @property
    def trace(self) -> Any:
        """A DataFrame with a row for each GPU and sample."""
        return pd.concat([gpu.trace for gpu in self.gpus], ignore_index=True)

    def __repr__(self) -> str:
        if not self._gpus:
            return "Energy(unfinished)"
        figures = f"{self.joules:,.1f} J in {self.seconds:,.2f} s, {self.watts:,.1f} W"
        return f"Energy({figures}, flags={self.flags})"

"""The parameters that are tuned, as one vector in bytes, seconds, bit/s or watts."""

import math
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuvec.inputs.arguments import wrong_type
from gpuvec.inputs.errors import InputError, InputWarning, quote
from gpuvec.inputs.settings import Setting, read_range
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.variants import find_parameter

Vector = NDArray[np.float64]

MAX_ENTRIES = 10_000
_LOG_RATIO = 10  # a range that wide is on a log scale, unless told otherwise


class _Entry(NamedTuple):
    start: Any
    low: Any
    high: Any
    log: Any
    ranged: Any  # whether `low` and `high` are the user's, and not just the schema's
    resolution: Any


@dataclass(frozen=True)
class Space:
    settings: list[Setting]
    shapes: list[tuple[int, ...]]
    start: Vector
    low: Vector
    high: Vector
    log: NDArray[np.bool_]
    ranged: NDArray[np.bool_]
    resolution: Vector

    @property
    def paths(self) -> list[str]:
        return [setting.path for setting in self.settings]

    def by_path(self, vector: Any) -> dict[str, Any]:
        """Of a NumPy or a JAX vector."""
        ends = np.cumsum([0, *map(math.prod, self.shapes)]).tolist()
        pieces = zip(self.paths, self.shapes, ends, ends[1:], strict=False)
        return {path: vector[first:last].reshape(shape) for path, shape, first, last in pieces}

    def overrides(self, vector: Vector) -> dict[str, Any]:
        values = self.by_path(np.clip(vector, self.low, self.high))
        return {setting.path: setting.write(values[setting.path]) for setting in self.settings}

    def snapped(self, vector: Vector, digits: int = 15) -> Vector:
        """The nearest that a scenario can have, within the bounds."""
        values = self.by_path(np.clip(vector, self.low, self.high)).values()
        pairs = zip(self.settings, values, strict=True)
        near = [setting.rounded(x, digits) for setting, own in pairs for x in own.ravel().tolist()]
        return np.clip(near, self.low, self.high)

    def to_share(self, vector: Vector) -> Vector:
        """Each entry's place in its range, from 0 to 1."""
        low, high, own = (self._stretched(x) for x in (self.low, self.high, vector))
        return (own - low) / (high - low)

    def from_share(self, share: Vector) -> Vector:
        low, high = self._stretched(self.low), self._stretched(self.high)
        own = low + share * (high - low)
        return np.exp(own, where=self.log, out=own)

    def slope(self, vector: Vector) -> Vector:
        """The derivative of `from_share`, at that vector."""
        width = self._stretched(self.high) - self._stretched(self.low)
        return np.where(self.log, vector * width, width)

    def _stretched(self, vector: Vector) -> Vector:
        return np.log(vector, where=self.log, out=np.array(vector, np.float64))

    def sides(self, vector: Vector, spread: float) -> tuple[Vector, Vector]:
        """A little below and above each entry: `spread` of its range, or else of its value."""
        vector = np.clip(vector, self.low, self.high)
        scale = np.maximum(vector, np.where(self.start > 0, self.start / 10, 1))
        step = np.maximum(
            spread * np.where(self.ranged, self.slope(vector), scale), self.resolution
        )
        below = np.where(self.log, vector / (1 + step / np.maximum(vector, 1e-300)), vector - step)
        below = np.minimum(below, vector - self.resolution)
        return self.snapped(below), self.snapped(vector + step)


def make_space(scenario: Scenario, paths: str | Iterable[str] | Mapping[str, Any]) -> Space:
    """`paths` may map each to its range: "LOW..HIGH" or a pair, perhaps with "log" or "linear"."""
    names = [paths] if isinstance(paths, str) else list(paths)
    if not all(isinstance(name, str) for name in names):
        raise wrong_type("paths", paths, "dotted paths, as strings")
    ranges = dict(paths) if isinstance(paths, Mapping) else dict.fromkeys(names)
    if not names:
        raise InputError(f"{scenario.name}: there is nothing to tune; name at least one path")
    for name in names:
        if names.count(name) > 1 or name.rpartition(".")[0] in ranges:
            raise InputError(f"{name} is named twice, or with its whole list; name it once")
    settings = [find_parameter(scenario, path) for path in names]
    entries = [_entry(setting, ranges[setting.path]) for setting in settings]
    shapes = [np.shape(entry.start) for entry in entries]
    if (count := sum(map(math.prod, shapes))) > MAX_ENTRIES:
        raise InputError(f"{count:,} parameters, and the limit is {MAX_ENTRIES:,}; tune fewer")
    columns = zip(*(map(np.ravel, np.broadcast_arrays(*entry)) for entry in entries), strict=True)
    return Space(settings, shapes, *map(np.concatenate, columns))


def _entry(setting: Setting, given: Any) -> _Entry:
    path, start = setting.path, setting.value
    resolution = max(setting.grain, setting.resolution)
    if given is None:
        if start is None or (setting.unit and not start.all()):
            raise InputError(f"{path} has no value above 0 to start from; set one, or give a range")
        return _Entry(start, float(setting.least), float(setting.most), False, False, resolution)

    scale = None
    if isinstance(given, str) and (match := re.fullmatch(r"(.*):\s*(\w+)\s*", given)):
        given, scale = match.groups() if ".." in match[1] else (given, None)
    elif isinstance(given, list | tuple) and len(given) == 3:
        *given, scale = given
    low, high = read_range(setting, given)
    if scale is not None and str(scale).lower() not in ("log", "linear"):
        raise InputError(f"{path}: {quote(scale)} is not a scale; use log or linear")
    log = high >= _LOG_RATIO * low > 0 if scale is None else scale.lower() == "log"
    if log and low <= 0:
        raise InputError(f"{path}: a log scale cannot reach 0; begin the range above it")
    if start is None:
        start = np.asarray(math.sqrt(low * high) if log else (low + high) / 2)
    elif (start < low).any() or (start > high).any():
        warnings.warn(
            f"{path}: the scenario's {setting.write(start)} is outside the range, so tuning begins "
            "at the nearest end",
            InputWarning,
            stacklevel=2,
        )
    return _Entry(np.clip(start, low, high), low, high, log, True, resolution)

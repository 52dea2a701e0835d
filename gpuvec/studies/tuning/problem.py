"""What is to be tuned, checked before JAX is imported: a metric, and some parameters."""

import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.fluid.support import check
from gpuvec.fabric.model.scenario import Scenario as Fabric
from gpuvec.inputs.arguments import wrong_type
from gpuvec.inputs.errors import InputError, check_limit, quote, suggest, warn
from gpuvec.inputs.schema import SEED_LIMIT
from gpuvec.inputs.settings import Setting, read_range
from gpuvec.inputs.units import show_size
from gpuvec.results.columns import HIGHER, Metric
from gpuvec.results.remarks import Concern, Remark, flaws, remarks_on
from gpuvec.runtime.simulator import Floats, Scenario
from gpuvec.studies.recorded import find_simulated
from gpuvec.studies.simulators import SIMULATORS, Simulator
from gpuvec.studies.variants import changed, find_parameter, one_variant

GRADIENTS = ("paired", "smooth")
MOST_SEEDS, MAX_ENTRIES = 1_000_000, 10_000
_SPARE = SEED_LIMIT // 4
_HALVINGS = 8
_LOG_RATIO = 10  # a range that wide is on a log scale, unless told otherwise


class Space:
    """The parameters that are tuned, as one vector in bytes, seconds, bit/s or watts.

    Each has a range, or None: "LOW..HIGH" or a pair, perhaps with "log" or "linear".
    """

    def __init__(self, scenario: Scenario, ranges: Mapping[str, Any]) -> None:
        self.paths = list(ranges)
        self.settings = [find_parameter(scenario, path) for path in ranges]
        self.places: dict[str, NDArray[np.intp]] = {}  # of each path's entries, in its shape
        entries: list[tuple[Any, ...]] = []
        for setting, given in zip(self.settings, ranges.values(), strict=True):
            start, *bounds = _range(setting, given)
            self.places[setting.path] = np.arange(start.size).reshape(start.shape) + len(entries)
            resolution = max(setting.grain, setting.resolution)
            entries += ((own, *bounds, given is not None, resolution) for own in start.flat)
        check_limit(len(entries), MAX_ENTRIES, scenario.name, "parameters", "tune fewer")
        # An entry is `ranged` if `low` and `high` are the user's, and not just the schema's.
        columns = map(np.array, zip(*entries, strict=True))
        self.start, self.low, self.high, self.log, self.ranged, self.resolution = columns

    def by_path(self, vector: Any) -> dict[str, Any]:
        """Split a NumPy or a JAX vector into the values of its paths."""
        return {path: vector[places] for path, places in self.places.items()}

    def overrides(self, vector: Floats) -> dict[str, Any]:
        values = self.by_path(np.clip(vector, self.low, self.high))
        return {setting.path: setting.write(values[setting.path]) for setting in self.settings}

    def snapped(self, vector: Floats, digits: int = 15) -> Floats:
        """The nearest that a scenario can have, within the bounds."""
        values = self.by_path(np.clip(vector, self.low, self.high)).values()
        pairs = zip(self.settings, values, strict=True)
        near = [setting.rounded(x, digits) for setting, own in pairs for x in own.ravel().tolist()]
        return np.clip(near, self.low, self.high)

    def to_share(self, vector: Floats) -> Floats:
        """Each entry's place in its range, from 0 to 1."""
        low, high, own = (self._stretched(x) for x in (self.low, self.high, vector))
        return (own - low) / (high - low)

    def from_share(self, share: Floats) -> Floats:
        low, high = self._stretched(self.low), self._stretched(self.high)
        own = low + share * (high - low)
        return np.exp(own, where=self.log, out=own)

    def slope(self, vector: Floats) -> Floats:
        """The derivative of `from_share`, at that vector."""
        width = self._stretched(self.high) - self._stretched(self.low)
        return np.where(self.log, vector * width, width)

    def _stretched(self, vector: Floats) -> Floats:
        return np.log(vector, where=self.log, out=np.array(vector, np.float64))

    def sides(self, vector: Floats, spread: float) -> tuple[Floats, Floats]:
        """A little below and above each entry: `spread` of its range, or else of its value."""
        vector = np.clip(vector, self.low, self.high)
        scale = np.maximum(vector, np.where(self.start > 0, self.start / 10, 1))
        step = np.maximum(
            spread * np.where(self.ranged, self.slope(vector), scale), self.resolution
        )
        below = np.where(self.log, vector / (1 + step / np.maximum(vector, 1e-300)), vector - step)
        below = np.minimum(below, vector - self.resolution)
        return self.snapped(below), self.snapped(vector + step)


def _ranges(scenario: Scenario, paths: str | Iterable[str] | Mapping[str, Any]) -> dict[str, Any]:
    """Check the paths, and give each with its range or None."""
    names = [paths] if isinstance(paths, str) else list(paths)
    if not all(isinstance(name, str) for name in names):
        raise wrong_type("paths", paths, "dotted paths, as strings")
    if not names:
        raise InputError(f"{scenario.name}: there is nothing to tune; name at least one path")
    for name in names:
        if names.count(name) > 1 or name.rpartition(".")[0] in names:
            raise InputError(f"{name} is named twice, or with its whole list; name it once")
    return dict(paths) if isinstance(paths, Mapping) else dict.fromkeys(names)


def _range(setting: Setting, given: Any) -> tuple[Floats, float, float, bool]:
    """Give where a path starts, its lowest and highest values, and whether its scale is log."""
    path, start = setting.path, setting.value
    if given is None:
        if start is None or (setting.unit and not start.all()):
            raise InputError(f"{path} has no value above 0 to start from; set one, or give a range")
        return start, float(setting.least), float(setting.most), False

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
        warn(
            f"{path}: the scenario's {setting.write(start)} is outside the range, so tuning begins "
            "at the nearest end"
        )
    return np.clip(start, low, high), low, high, log


class Reached(NamedTuple):
    vector: Floats
    scenario: Scenario
    clash: str | None  # why it is not the vector that was wished for


@dataclass(frozen=True)
class Problem:
    """A metric of one variant, as a function of some of its numbers."""

    scenario: Scenario
    space: Space
    metric: str
    gradient: str
    seeds: int  # for one gradient
    tail: float  # the share of the seeds, worst first, whose mean is the objective
    worse: int  # 1 if a higher value is worse, and -1 if a lower one is

    @property
    def simulator(self) -> Simulator:
        return SIMULATORS[self.scenario.kind]

    @property
    def about(self) -> Metric:
        return self.simulator.COLUMNS.of(self.scenario)[self.metric]

    @property
    def unanswered(self) -> str:
        """What to say where the metric is missing."""
        cut_short = self.scenario.cut_short
        return f"{self.scenario.name}: some runs have no {self.metric}, as when they {cut_short}"

    def values(self, rows: Any) -> Floats:
        """Give the metric of each run, or NaN for one cut short, which flatters nearly any."""
        values: Floats = rows[self.metric].to_numpy(np.float64, copy=True)
        if "unfinished" not in self.metric:
            values[rows["status"].to_numpy() != "ok"] = np.nan
        return values

    def flaws(self, scenario: Scenario, rows: Any) -> list[Remark]:
        """Find the remarks on a point's rows for which its values must not be recommended."""
        # A path that nothing uses is left as it was, and whoever counts unfinished work expects it.
        passed = {Concern.UNUSED, *[Concern.CUT_SHORT] * ("unfinished" in self.metric)}
        counted = [r for r in remarks_on(self.simulator, scenario, rows) if r.kind not in passed]
        return flaws(counted, self.space.paths, self.metric, self.about)

    def at(self, vector: Floats) -> Scenario:
        """The scenario with those values."""
        with warnings.catch_warnings(action="ignore"):  # the scenario gave them when it was loaded
            return changed(self.scenario, self.space.overrides(vector))

    def reach(self, origin: Floats, wish: Floats) -> Reached:
        """Go as near to `wish` as a scenario can be, on the way from a valid `origin`.

        Values that are each in range can clash, as when ECN's low threshold passes its high one.
        Paths then move one at a time, so that one that is blocked does not hold up the others.
        """
        try:
            return Reached(wish, self.at(wish), None)
        except InputError as error:
            clash = str(error)
        vector, entries = origin, np.arange(len(wish))
        for places in [*self.space.places.values()] * 2:  # a later one may make room
            vector = self._furthest(vector, np.where(np.isin(entries, places), wish, vector))
        return Reached(vector, self.at(vector), clash)

    def _furthest(self, near: Floats, far: Floats) -> Floats:
        trial = far
        for _ in range(_HALVINGS):
            if np.array_equal(near, far):
                break
            try:
                self.at(trial)
                near = trial
            except InputError:
                far = trial
            trial = self.space.snapped((near + far) / 2)
        return near

    def seeds_from(self, bits: Any) -> Any:
        """Seeds for a NumPy or JAX uint32. They are far from the scenario's, which stay fresh."""
        first = (self.scenario.seed + _SPARE) % SEED_LIMIT
        return (bits >> 1) + (np.arange(self.seeds, dtype=np.uint32) + np.uint32(first))

    def shares(self, values: Any) -> Any:
        """What each run adds to the objective, which is their mean. Takes NumPy or JAX arrays.

        The mean of a tail is its edge plus the mean excess over that, scaled up. In this form the
        intervals and paired differences of a plain mean serve a tail too.
        """
        if self.tail == 1:
            return values
        arrays, badness = values.__array_namespace__(), self.worse * values
        count = math.ceil(round(self.tail * values.size, 9))
        edge = arrays.sort(badness.ravel())[-count - (count < values.size)]
        excess = arrays.where(badness <= edge, 0, badness - edge)
        return self.worse * (edge + excess * (values.size / count))

    def smooth_objective(self) -> Callable[[Any, Any], Any]:
        """The objective on the fluid model, as a JAX function of the vector and the seeds."""
        from gpuvec.fabric.fluid import run

        assert isinstance(self.scenario, Fabric)
        model = run.model(self.scenario, self.space.paths, self.metric)
        return lambda vector, seeds: self.shares(model(self.space.by_path(vector), seeds)).mean()


def pose(
    scenario: Scenario,
    paths: str | Iterable[str] | Mapping[str, Any],
    metric: str,
    gradient: str,
    seeds: int,
    tail: float | None,
    worse: int | None = None,
) -> Problem:
    """Check what is to be tuned. Unless `worse` says which way is worse, the metric does."""
    scenario = one_variant(scenario, "tuning")
    simulator = SIMULATORS[scenario.kind]
    metric = find_simulated(metric, simulator.COLUMNS.of(scenario), scenario.name)
    if (method := str(gradient).strip().lower()) not in GRADIENTS:
        raise InputError(f"unknown gradient {quote(gradient)}; {suggest(method, GRADIENTS)}")
    check_count("seeds", seeds, 1, MOST_SEEDS)
    if tail is not None and not 0 < tail <= 1:
        raise InputError(f"tail: {quote(tail)} is not a share; use 0.1 for the worst tenth")
    if tail is not None and tail * seeds < 1 - 1e-9:
        raise InputError(f"tail: {seeds} seeds have no such share; use {math.ceil(2 / tail)} seeds")
    space = Space(scenario, _ranges(scenario, paths))
    if method == "smooth":
        _check_smooth(scenario, space.paths, metric)
    worse = worse or (-1 if simulator.COLUMNS.of(scenario)[metric].better == HIGHER else 1)
    problem = Problem(scenario, space, metric, method, seeds, tail or 1, worse)
    _try_ends(problem)
    return problem


def _check_smooth(scenario: Scenario, paths: list[str], metric: str) -> None:
    """Refuse what the fluid model cannot see."""
    source, remedy = scenario.document.source, "use the paired gradient"
    if not isinstance(scenario, Fabric):
        raise InputError(f"{source}: {', '.join(paths)}: only a fabric has a fluid model; {remedy}")
    check(scenario, paths, metric)
    moving = [p for p in paths if p.endswith(("bandwidth", "delay")) and "topology" in p]
    if moving and "window" not in scenario.document.content.get("transport", {}):
        warn(
            f"{scenario.name}: the default transport.window follows {moving[0]}, but the fluid "
            f"model keeps it at {show_size(scenario.transport.window)}, and so can miss a gain; "
            f"give a window and a buffer that suit the whole range, or {remedy}"
        )


def check_count(name: str, count: object, least: int, most: int) -> None:
    if not (isinstance(count, int | np.integer) and least <= count <= most):
        raise InputError(f"{name}: {quote(count)} is out of range; use {least} to {most:,}")


def _try_ends(problem: Problem) -> None:
    """Refuse the end of a range that makes no valid scenario, wherever the other paths are."""
    space = problem.space
    problem.at(space.start)
    corners = np.where(space.ranged, [space.low, space.high], space.start)
    for places in space.places.values():
        first = places.flat[0]
        for ends in (space.low, space.high) if space.ranged[first] else ():
            own = np.arange(len(ends)) == first
            for others in space.start, *corners:
                with suppress(InputError):
                    problem.at(np.where(own, ends, others))
                    break
            else:
                problem.at(np.where(own, ends, space.start))

"""Gradients from the exact engine: opposite changes of the parameters, on the same seeds.

A pair moves all parameters at once, each up or down by the signs in a row of a Hadamard matrix.
The rows are orthogonal, so with all of them the other parameters cancel out of each derivative, and
every pair counts towards every parameter. With fewer pairs than rows, they cancel on average.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuvec.inputs.errors import InputError, InputWarning
from gpuvec.runtime.runner import Runner
from gpuvec.runtime.simulator import Scenario, Wanted
from gpuvec.studies.tuning.problem import Problem
from gpuvec.studies.tuning.space import Vector

Seeds = NDArray[np.uint32]
_ROOM = 2  # where no range is given, arrays are sized for this factor on either side of the start
_RANK_CUT = 0.05  # a direction that was moved along less than this would give only noise


class Evaluator:
    """Runs points of a problem in batches of about `usual` runs, all on one compilation."""

    def __init__(self, problem: Problem, usual: int, spread: float) -> None:
        self.problem, self.runs = problem, 0
        self._runner, self._usual = Runner(), usual
        self._runner.load([problem.simulator.driver(own) for own in self._likely(spread)])

    def _likely(self, spread: float) -> Iterator[Scenario]:
        space = self.problem.space
        low = np.where(space.ranged, space.low, space.start / _ROOM)
        high = np.where(space.ranged, space.high, space.start * _ROOM)
        yield self.problem.scenario
        signs = _signs(len(low), 8, np.random.default_rng(0))
        for below, above in ((low, high), space.sides(space.start, spread)):
            for up in (True, False, *(signs > 0), *(signs < 0)):
                with suppress(InputError):  # such as a corner where all weights are 0
                    yield self.problem.at(np.where(up, above, below))

    def rows(self, scenarios: Sequence[Scenario], seeds: Sequence[Seeds]) -> list[pd.DataFrame]:
        """Of each scenario on its own seeds, in their order."""
        drivers = [self.problem.simulator.driver(scenario) for scenario in scenarios]
        which = np.repeat(np.arange(len(drivers)), list(map(len, seeds)))
        parts: list[list[pd.DataFrame]] = [[] for _ in drivers]
        self._runner.load(drivers)
        for index, batch in self._runner.run(which, np.concatenate(seeds), self._usual):
            parts[index].append(drivers[index].results(batch, Wanted()).rows)
        self.runs += len(which)
        pairs = zip(parts, seeds, strict=True)
        return [pd.concat(own).set_index("seed").loc[order] for own, order in pairs]

    def values(self, rows: pd.DataFrame) -> Vector:
        """NaN for a run that has none, or that was cut short, which flatters nearly any metric."""
        values: Vector = rows[self.problem.metric].to_numpy(np.float64, copy=True)
        if "unfinished" not in self.problem.metric:
            values[rows["status"].to_numpy() != "ok"] = np.nan
        return values


class Pairs:
    """The points around `vector` for one gradient, and what to make of their values."""

    def __init__(self, problem: Problem, vector: Vector, seeds: Seeds, spread: float) -> None:
        below, above = problem.space.sides(vector, spread)
        self._problem, self._widths = problem, above - below
        self._signs = signs = _signs(len(vector), len(seeds), np.random.default_rng(seeds[0]))
        ups = np.concatenate([signs, -signs]) > 0
        points = [problem.reach(vector, np.where(up, above, below)) for up in ups]
        self.scenarios = [point.scenario for point in points]
        self.clash = next((point.clash for point in points if point.clash), None)
        self._moves = np.subtract(*np.split(np.array([point.vector for point in points]), 2))
        self.seeds = np.array_split(seeds, len(signs)) * 2

    def gradient(self, values: Vector) -> Vector:
        """`values` are those of all the runs, point after point."""
        forth, back = np.split(self._problem.shares(values), 2)
        rises = np.array([own.mean() for own in np.array_split(forth - back, len(self._signs))])
        slopes = rises @ self._signs / len(rises)
        if self.clash:  # some moves were cut short, so the rows are no longer orthogonal
            slopes = np.linalg.pinv(self._moves / self._widths, _RANK_CUT) @ rises
            slopes *= max(len(slopes) / len(rises), 1)
        gradient: Vector = slopes / self._widths
        return gradient


def _signs(entries: int, most: int, random: np.random.Generator) -> NDArray[np.int64]:
    """[direction, entry] Rows of a Hadamard matrix whose columns are shuffled and flipped."""
    size = 1 << (entries - 1).bit_length()
    rows, columns = random.permutation(size)[:most], random.permutation(size)[:entries]
    flips = random.integers(2, size=entries)
    return np.where((np.bitwise_count(rows[:, None] & columns) + flips) % 2, -1, 1)


def warn_of_idle_paths(problem: Problem) -> NDArray[np.bool_]:
    """Gives the entries that it found to be idle."""
    space, scenario = problem.space, problem.scenario
    idle = np.zeros(len(space.start), bool)
    wide = space.sides(space.start, 0.5)
    ends = np.where(space.ranged, [space.low, space.high], wide)
    for path, places in space.by_path(np.arange(len(space.start))).items():
        moved = np.arange(len(space.start)) == places.flat[0]
        with suppress(InputError):
            if _alike(problem, *(problem.at(np.where(moved, end, space.start)) for end in ends)):
                idle |= moved
                warnings.warn(
                    f"{scenario.name}: {path} has no effect on a run under "
                    f"{scenario.label}; switch on what it belongs to, "
                    "or leave it out",
                    InputWarning,
                    stacklevel=5,
                )
    return idle


def _alike(problem: Problem, one: Scenario, other: Scenario) -> bool:
    """Whether the engine gets the same numbers for both. Energy is worked out after it."""
    drivers = [problem.simulator.driver(scenario) for scenario in (one, other)]
    shape, other_shape = (driver.fit(None) for driver in drivers)
    if shape != other_shape or problem.metric.endswith("_joules"):
        return False
    leaves = (jax.tree.leaves(driver.params(shape)) for driver in drivers)
    return all(map(np.array_equal, *leaves))

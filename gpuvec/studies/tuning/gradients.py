"""Gradients from the exact engine, and a metric as a JAX function that has a gradient.

The engine runs pairs of opposite changes of the parameters, on the same seeds.
A pair moves all parameters at once, each up or down by the signs in a row of a Hadamard matrix.
The rows are orthogonal, so with all of them the other parameters cancel out of each derivative, and
every pair counts towards every parameter. With fewer pairs than rows, they cancel on average.
"""

import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax
from numpy.typing import NDArray

from gpuvec.inputs.errors import InputError, warn
from gpuvec.results.columns import OF_ENERGY
from gpuvec.runtime.process import Worker, pickled
from gpuvec.runtime.simulator import Floats, Scenario, Seeds
from gpuvec.studies.runs import Batches
from gpuvec.studies.tuning.problem import Problem

_ENGINE = Worker("the engine's process", runs_jax=True)
_ROOM = 2  # where no range is given, arrays are sized for this factor on either side of the start
_RANK_CUT = 0.05  # a direction that was moved along less than this would give only noise


class Evaluator(Batches):
    """Runs points of a problem, with arrays sized from the start for those that are likely."""

    def __init__(self, problem: Problem, usual: int, spread: float) -> None:
        super().__init__(usual)
        self.problem = problem
        self.runner.load([problem.simulator.driver(own) for own in self._likely(spread)])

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
        return [own.rows for own in self.run(scenarios, seeds)]


class Pairs:
    """The points around `vector` for one gradient, and what to make of their values."""

    def __init__(self, problem: Problem, vector: Floats, seeds: Seeds, spread: float) -> None:
        below, above = problem.space.sides(vector, spread)
        self._problem, self._widths = problem, above - below
        self._signs = signs = _signs(len(vector), len(seeds), np.random.default_rng(seeds[0]))
        ups = np.concatenate([signs, -signs]) > 0
        points = [problem.reach(vector, np.where(up, above, below)) for up in ups]
        self.scenarios = [point.scenario for point in points]
        self.clash = next((point.clash for point in points if point.clash), None)
        self._moves = np.subtract(*np.split(np.array([point.vector for point in points]), 2))
        self.seeds = np.array_split(seeds, len(signs)) * 2

    def gradient(self, values: Floats) -> Floats:
        """Estimate the gradient from the values of all the runs, point after point."""
        forth, back = np.split(self._problem.shares(values), 2)
        rises = np.array([own.mean() for own in np.array_split(forth - back, len(self._signs))])
        slopes = rises @ self._signs / len(rises)
        if self.clash:  # some moves were cut short, so the rows are no longer orthogonal
            slopes = np.linalg.pinv(self._moves / self._widths, _RANK_CUT) @ rises
            slopes *= max(len(slopes) / len(rises), 1)
        gradient: Floats = slopes / self._widths
        return gradient


def _signs(entries: int, most: int, random: np.random.Generator) -> NDArray[np.int64]:
    """[direction, entry] Rows of a Hadamard matrix whose columns are shuffled and flipped."""
    size = 1 << (entries - 1).bit_length()
    rows, columns = random.permutation(size)[:most], random.permutation(size)[:entries]
    flips = random.integers(2, size=entries)
    return np.where((np.bitwise_count(rows[:, None] & columns) + flips) % 2, -1, 1)


def warn_of_idle_paths(problem: Problem) -> NDArray[np.bool_]:
    """Warn of the paths that change nothing in a run, and give a mask of their entries."""
    space, scenario = problem.space, problem.scenario
    idle = np.zeros(len(space.start), bool)
    wide = space.sides(space.start, 0.5)
    ends = np.where(space.ranged, [space.low, space.high], wide)
    for path, places in space.places.items():
        moved = np.arange(len(space.start)) == places.flat[0]
        with suppress(InputError):
            if _alike(problem, *(problem.at(np.where(moved, end, space.start)) for end in ends)):
                idle |= moved
                warn(
                    f"{scenario.name}: {path} has no effect on a run under {scenario.label}; "
                    "switch on what it belongs to, or leave it out"
                )
    return idle


def _alike(problem: Problem, one: Scenario, other: Scenario) -> bool:
    """Whether the engine gets the same numbers for both. Energy is worked out after it."""
    drivers = [problem.simulator.driver(scenario) for scenario in (one, other)]
    shape, other_shape = (driver.fit(None) for driver in drivers)
    if shape != other_shape or problem.metric.endswith(OF_ENERGY):
        return False
    leaves = (jax.tree.leaves(driver.params(shape)) for driver in drivers)
    return all(map(np.array_equal, *leaves))


class Objective:
    """`objective(params, key)` is the metric's mean, or its tail's, over seeds that `key` picks."""

    def __init__(self, problem: Problem, spread: float) -> None:
        self._problem = problem
        smooth = problem.gradient == "smooth"
        self._function = jax.jit(problem.smooth_objective()) if smooth else _paired(problem, spread)

    @property
    def initial(self) -> dict[str, Array]:
        """The scenario's own values by path, in bytes, seconds, bit/s or watts."""
        space = self._problem.space
        return space.by_path(jnp.asarray(space.start))

    def scenario(self, params: Mapping[str, Any]) -> Scenario:
        """Give the scenario with those values, for `gpuvec.run`."""
        problem = self._problem
        return problem.reach(problem.space.start, _as_typed(self._vector(params))).scenario

    def __call__(self, params: Mapping[str, Any], key: Array) -> Array:
        space, vector = self._problem.space, self._vector(params)
        # Beyond a bound the gradient is that at the bound, so that an optimiser can come back.
        inside = jnp.clip(vector, *(x.astype(vector.dtype) for x in (space.low, space.high)))
        vector = lax.stop_gradient(inside) + (vector - lax.stop_gradient(vector))
        seeds = self._problem.seeds_from(jax.random.bits(key, (), jnp.uint32))
        return self._function(vector, seeds)

    def _vector(self, params: Mapping[str, Any]) -> Array:
        space = self._problem.space
        if not isinstance(params, Mapping) or set(params) != set(space.paths):
            raise InputError(f"the params should be a dict like `initial`, of {space.paths}")
        pieces = [jnp.asarray(params[path], float) for path in space.paths]
        for path, piece in zip(space.paths, pieces, strict=True):
            if piece.shape != (shape := space.places[path].shape):
                raise InputError(f"{path} has the shape {piece.shape}; give it the shape {shape}")
        return jnp.concatenate([piece.ravel() for piece in pieces])


def _as_typed(vector: Any) -> Floats:
    """Widen by way of the shortest decimals, so that a float32 of 100 Gb/s stays exactly that."""
    return np.asarray(vector).astype(str).astype(np.float64)


@lru_cache(maxsize=8)
def _evaluator(payload: bytes, spread: float) -> Evaluator:
    problem = pickle.loads(payload)
    return Evaluator(problem, 3 * problem.seeds, spread)


def _sample(
    payload: bytes, folder: Path, spread: float, with_gradient: bool, vector: Floats, seeds: Seeds
) -> Floats:
    """Compute the value and then the gradient or NaNs. This runs in the engine's process."""
    with chdir(folder):
        evaluator = _evaluator(payload, spread)
        problem, result = evaluator.problem, np.full(1 + len(vector), np.nan)
        if np.isnan(vector).any():
            return result
        vector, scenario, _ = problem.reach(problem.space.start, vector)
        pairs = Pairs(problem, vector, seeds, spread) if with_gradient else None
        rows = evaluator.rows(
            [scenario, *(pairs.scenarios if pairs else [])],
            [seeds, *(pairs.seeds if pairs else [])],
        )
    here, around = np.split(np.concatenate(list(map(problem.values, rows))), [len(seeds)])
    if np.isnan(here).any() or np.isnan(around).any():
        warnings.warn(f"the result is NaN: {problem.unanswered}", stacklevel=1)
    result[0] = problem.shares(here).mean()
    if pairs:
        result[1:] = pairs.gradient(around)
    return result


def _paired(problem: Problem, spread: float) -> Callable[[Array, Array], Array]:
    warn_of_idle_paths(problem)
    sample = partial(_ENGINE.call, _sample, pickled(problem), Path.cwd(), spread)

    def on_host(with_gradient: bool, vector: Any, seeds: Any) -> Any:
        return sample(with_gradient, _as_typed(vector), np.asarray(seeds)).astype(vector.dtype)

    def run(with_gradient: bool, vector: Array, seeds: Array) -> Array:
        call = partial(on_host, with_gradient)
        if not any(isinstance(x, jax.core.Tracer) for x in (vector, seeds)):
            return jnp.asarray(call(vector, seeds))  # so that errors arrive as they are
        result = jax.ShapeDtypeStruct((1 + len(vector),), vector.dtype)
        return jax.pure_callback(call, result, vector, seeds, vmap_method="sequential")  # type: ignore[no-any-return]

    @jax.custom_jvp
    def objective(vector: Array, seeds: Array) -> Array:
        return run(False, vector, seeds)[0]

    @objective.defjvp
    def _(primals: tuple[Array, Array], tangents: tuple[Array, Any]) -> tuple[Array, Array]:
        result = run(True, *primals)
        return result[0], (result[1:] * tangents[0]).sum()

    return objective

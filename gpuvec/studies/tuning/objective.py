"""A simulator's metric as a JAX function of its parameters."""

import pickle
import warnings
from collections.abc import Callable, Mapping
from contextlib import chdir
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gpuvec.inputs.errors import InputError
from gpuvec.runtime.process import Worker, pickled
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.tuning.paired import Evaluator, Pairs, Seeds, warn_of_idle_paths
from gpuvec.studies.tuning.problem import Problem
from gpuvec.studies.tuning.space import Vector

_ENGINE = Worker("the engine's process", runs_jax=True)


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
        """With those values, for `gpuvec.run`."""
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
        for path, piece, shape in zip(space.paths, pieces, space.shapes, strict=True):
            if piece.shape != shape:
                raise InputError(f"{path} has the shape {piece.shape}; give it the shape {shape}")
        return jnp.concatenate([piece.ravel() for piece in pieces])


def _as_typed(vector: Any) -> Vector:
    """By way of the shortest decimals, so that a float32 of 100 Gb/s is exactly that again."""
    return np.asarray(vector).astype(str).astype(np.float64)


@lru_cache(maxsize=8)
def _evaluator(parcel: bytes, spread: float) -> Evaluator:
    problem = pickle.loads(parcel)
    return Evaluator(problem, 3 * problem.seeds, spread)


def _sample(
    parcel: bytes, folder: Path, spread: float, with_gradient: bool, vector: Vector, seeds: Seeds
) -> Vector:
    """In the engine's process: the value, and then the gradient or NaNs."""
    with chdir(folder):
        evaluator = _evaluator(parcel, spread)
        problem, result = evaluator.problem, np.full(1 + len(vector), np.nan)
        if np.isnan(vector).any():
            return result
        vector, scenario, _ = problem.reach(problem.space.start, vector)
        pairs = Pairs(problem, vector, seeds, spread) if with_gradient else None
        rows = evaluator.rows(
            [scenario, *(pairs.scenarios if pairs else [])],
            [seeds, *(pairs.seeds if pairs else [])],
        )
    here, around = np.split(np.concatenate(list(map(evaluator.values, rows))), [len(seeds)])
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

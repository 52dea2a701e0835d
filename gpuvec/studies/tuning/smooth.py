"""The objective on a simulator's fluid model, which JAX differentiates as it is."""

from collections.abc import Callable

from jax import Array

from gpuvec.fabric import fluid
from gpuvec.fabric.model.scenario import Scenario as Fabric
from gpuvec.studies.tuning.problem import Problem


def smooth_objective(problem: Problem) -> Callable[[Array, Array], Array]:
    """A function of the vector and the seeds."""
    scenario, space = problem.scenario, problem.space
    assert isinstance(scenario, Fabric)
    model = fluid.model(scenario, space.paths, problem.metric)

    def objective(vector: Array, seeds: Array) -> Array:
        mean: Array = problem.shares(model(space.by_path(vector), seeds)).mean()
        return mean

    return objective

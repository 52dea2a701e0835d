"""The pool's engine for one seed, as `gpuvec.pool` exports it."""

from collections.abc import Iterable
from typing import Any

from gpuvec.pool.engine.driver import Driver
from gpuvec.pool.engine.params import Params as Params
from gpuvec.pool.engine.shape import Shape as Shape
from gpuvec.pool.engine.shape import roomy_shape
from gpuvec.pool.engine.state import State as State
from gpuvec.pool.engine.step import init as init
from gpuvec.pool.engine.step import step as step
from gpuvec.pool.engine.summary import done as done
from gpuvec.pool.model.scenario import Scenario
from gpuvec.runtime.stepping import in_one_shape, row_of, variants_of


def prepare(scenario: Scenario) -> tuple[Shape, Params]:
    """What `init` and `step` take for the first variant, with room to spare.

    A seed that runs out of room all the same stops, and sets `state.short`.
    """
    first = variants_of([scenario], "pool")[0]
    return (shape := roomy_shape(first)), Driver(first).params(shape)


def prepare_all(scenarios: Iterable[Scenario]) -> tuple[Shape, list[Params]]:
    """Like `prepare`, with one shape for scenarios that differ in numbers, and params for each."""
    variants = variants_of(scenarios, "pool")
    return in_one_shape(list(map(Driver, variants)), list(map(roomy_shape, variants)))


def row(scenario: Scenario, shape: Shape, params: Params, state: State) -> dict[str, Any]:
    """The row that `gpuvec.run` gives for one seed that is done. Call it outside `jit`."""
    return row_of(Driver(variants_of([scenario], "pool")[0]), shape, params, state)

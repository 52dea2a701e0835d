"""The fabric's engine for one seed, as `gpuvec.fabric` exports it."""

from collections.abc import Iterable
from typing import Any

from gpuvec.fabric import simulator
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.engine import driver
from gpuvec.fabric.packet.engine.params import Params as Params
from gpuvec.fabric.packet.engine.shape import Shape as Shape
from gpuvec.fabric.packet.engine.state import State as State
from gpuvec.fabric.packet.engine.step import init as init
from gpuvec.fabric.packet.engine.step import step as step
from gpuvec.runtime.stepping import in_one_shape, row_of, variants_of

done = driver.Driver.engine.done


def prepare(scenario: Scenario, seed: int | None = None) -> tuple[Shape, Params]:
    """What `init` and `step` take for the first variant, sized so that no seed runs out of room.

    Flows and faults that are drawn for each seed are those of `seed`, by default the scenario's.
    """
    return driver.prepare(variants_of([scenario], "fabric")[0], seed)


def prepare_all(
    scenarios: Iterable[Scenario], seed: int | None = None
) -> tuple[Shape, list[Params]]:
    """Like `prepare`, with one shape for scenarios that differ in numbers, and params for each."""
    variants = variants_of(scenarios, "fabric")
    shapes = [driver.prepare(own, seed)[0] for own in variants]
    drawn = (own.for_seed(own.seed if seed is None else seed) for own in variants)
    return in_one_shape(list(map(simulator.driver, drawn)), shapes)


def row(scenario: Scenario, shape: Shape, params: Params, state: State) -> dict[str, Any]:
    """The row that `gpuvec.run` gives for one seed that is done. Call it outside `jit`."""
    return row_of(simulator.driver(variants_of([scenario], "fabric")[0]), shape, params, state)

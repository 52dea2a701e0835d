"""What a caller needs around `init` and `step`, when it runs an engine in a loop of its own."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from gpuvec.inputs.arguments import wrong_type
from gpuvec.inputs.errors import InputError
from gpuvec.runtime.runner import Batch, Driver, covering
from gpuvec.runtime.simulator import Scenario, Wanted


def variants_of(scenarios: Any, kind: str) -> list[Any]:
    """The variants of each scenario in turn, all of which must be of that kind."""
    if not isinstance(scenarios, Iterable) or not (listed := list(scenarios)):
        raise wrong_type("scenarios", scenarios, "a list of what gpuvec.load gives")
    for scenario in listed:
        if getattr(scenario, "kind", None) != kind:
            found = f"a {scenario.kind}" if isinstance(scenario, Scenario) else scenario
            raise wrong_type("scenario", found, f"a {kind} from gpuvec.load")
    return [variant for scenario in listed for variant in scenario.variants]


def in_one_shape(drivers: Sequence[Driver], shapes: Sequence[Any]) -> tuple[Any, list[Any]]:
    """A shape that is as large as each driver's own, and each driver's params for it."""
    for place, shape in enumerate(shapes):
        if shape.family != shapes[0].family:
            raise InputError(
                f"scenarios 0 and {place} differ in more than numbers, such as in their wiring or "
                "a policy, and cannot share a compilation; prepare them apart"
            )
    shape = covering(shapes)
    return shape, [driver.params(shape) for driver in drivers]


def row_of(driver: Driver, shape: Any, params: Any, state: Any) -> dict[str, Any]:
    """The row of one seed that is done."""
    engine, seed = driver.engine, np.asarray(state.seed).astype(np.uint32)
    if seed.ndim:
        raise InputError(
            "this is the state of several seeds; pick one, as in "
            "jax.tree.map(lambda x: x[0], state)"
        )
    with jax.enable_x64(True):
        overflowed, done, summary = (
            jax.jit(function, static_argnums=0)(shape, params, state)
            for function in (engine.overflowed, engine.done, engine.summary)
        )
    if overflowed:
        driver.enlarged(shape, int(overflowed))  # which raises if a policy is at fault
        raise InputError(f"seed {seed} ran out of room; use gpuvec.run, which grows its arrays")
    if not done:
        raise InputError(f"seed {seed} has no row yet; call step until it is done")
    batch = Batch(seed[None], None, shape, jax.tree.map(lambda x: np.asarray(x)[None], summary))
    row: dict[str, Any] = driver.results(batch, Wanted()).rows.to_dict("records")[0]
    return row

"""A scenario whose seeds have flows or faults of their own, as the runner sees it.

The host makes the tables of many seeds at once, before they take their seats, so the engine knows
nothing of this.
"""

from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.engine.driver import Driver
from gpuvec.fabric.packet.engine.lanes import Streams, plan_for_seeds
from gpuvec.fabric.packet.engine.params import Params, make_params
from gpuvec.fabric.packet.engine.shape import Shape, fit_shape
from gpuvec.runtime.runner import Outgrown, covering

_MANY = 16  # seeds


class DrawnDriver(Driver):
    """Its first shape is sized for the scenario's own seed."""

    drawn = True

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario.for_seed(scenario.seed))
        self._alone, self.scenario = self.scenario, scenario
        cables = sum(len(fault.cables) for fault in scenario.faults if fault.drawn is not None)
        self.draw_bytes = 8 * (cables + sum(workload.experts for workload in scenario.workloads))

    def fit(self, shared: Shape | None) -> Shape:
        sizes = (0, 0) if shared is None else (shared.lanes, shared.slots)
        own = fit_shape(*self._sample, *sizes)
        return own if shared is None else covering([own, shared])

    def params(self, shape: Shape, seeds: Any = None) -> Params:
        if seeds is not None and len(seeds):
            scenario, streams = self._draw(seeds)
            # Too few slots show as the seeds run, and lanes that suffice are not rounded up.
            lanes = max(shape.lanes, streams.lanes(streams.likely))
            needed = replace(fit_shape(scenario, streams, lanes), slots=shape.slots, lanes=lanes)
            if covering([shape, needed]) != shape:
                raise Outgrown(_with_room(shape, needed, len(seeds)))
            return make_params(scenario, shape, streams)

        def without_seeds(leaf: Any, alone: Any) -> Any:
            if leaf.ndim == alone.ndim:
                return leaf
            return leaf[0, ...] if seeds is None else leaf[:0]

        sample = make_params(self._sample[0], shape, self._sample[1])
        alone = make_params(self._alone, shape, self.streams)
        params: Params = jax.tree.map(without_seeds, sample, alone)
        if seeds is not None and self.scenario.traffic and self.scenario.traffic.shifts:
            # Any column may differ in some seed, even if it is the same in the sample's table.
            return params._replace(flows=jax.tree.map(lambda x: x[None][:0], alone.flows))
        return params

    @cached_property
    def _sample(self) -> tuple[Scenario, Streams]:
        return self._draw(np.array([self.scenario.seed], np.uint32))

    def _draw(self, seeds: NDArray[np.uint32]) -> tuple[Scenario, Streams]:
        scenario = self.scenario.for_seeds(seeds)
        own_flows = self.scenario.traffic is not None
        return scenario, plan_for_seeds(scenario, len(seeds)) if own_flows else self.streams


def _with_room(shape: Shape, needed: Shape, seeds: int) -> Shape:
    """More of whatever was too little, since later seeds may need more still.

    The most that many seeds need is already near the most that any will.
    """
    sizes = {field.name: getattr(needed, field.name) for field in fields(needed)}
    roomy: dict[str, Any] = {
        name: size + size // 4 * (seeds < _MANY) + 1
        for name, size in sizes.items()
        if type(size) is int and size > getattr(shape, name)
    }
    return replace(needed, **roomy)

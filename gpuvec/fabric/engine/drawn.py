"""A scenario whose seeds have flows or faults of their own, as the runner sees it.

Each seed's tables are made on the host as it takes its seat, so the engine knows nothing of this.
"""

from dataclasses import fields, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from gpuvec.core.batch import Harvest
from gpuvec.core.runner import Batch, Outgrown, covering
from gpuvec.core.simulator import Results, Wanted
from gpuvec.fabric.engine.driver import ENGINE, Point
from gpuvec.fabric.engine.params import Params
from gpuvec.fabric.engine.shape import Shape
from gpuvec.fabric.outcome import Outcome
from gpuvec.fabric.scenario import Scenario


class DrawnPoint:
    """A `gpuvec.core.runner.Point`."""

    engine = ENGINE
    drawn = True

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self._sample = scenario, Point(scenario.for_seed(scenario.seed))
        self._seated: dict[int, Point] = {}

    def fit(self, shared: Shape | None) -> Shape:
        own = self._sample.fit(shared)
        return own if shared is None else covering([own, shared])

    def on_device(self, shape: Shape, device: Any) -> Shape:
        return self._sample.on_device(shape, device)

    def params(self, shape: Shape, seeds: Any = None) -> Params:
        params = self._sample.params(shape)
        if seeds is not None:
            own = [self._params_of(shape, seed) for seed in seeds.tolist()]
            params = jax.tree.map(lambda *leaves: np.stack(leaves)[1:], params, *own)
        return params

    def _params_of(self, shape: Shape, seed: int) -> Params:
        point = self._seated.get(seed) or Point(self._scenario.for_seed(seed))
        self._seated[seed] = point
        needed = replace(point.fit(shape), slots=shape.slots)  # too few slots show as they run
        if covering([shape, needed]) != shape:
            raise Outgrown(_with_room(shape, needed))
        return point.params(shape)

    def enlarged(self, shape: Shape, overflowed: int) -> Shape:
        return self._sample.enlarged(shape, overflowed)

    def collect(self, shape: Shape, harvest: Harvest) -> tuple[Any, Shape | None]:
        runs: list[tuple[Point, Outcome | None]] = []
        for place, seed in enumerate(harvest.seeds.tolist()):
            point = self._seated.pop(seed, None) or Point(self._scenario.for_seed(seed))
            own = jax.tree.map(lambda array, place=place: array[place : place + 1], harvest)
            outcome, larger = point.collect(shape, own)
            if larger is not None:
                return None, larger
            runs.append((point, outcome))
        return runs, None

    def results(self, batch: Batch, wanted: Wanted, seeds_in_all: int) -> Results:
        runs = [
            (point.metrics, seed, outcome)
            for (point, outcome), seed in zip(batch.outcome, batch.seeds[:, None], strict=True)
        ]
        columns = [metrics.columns(seed, outcome) for metrics, seed, outcome in runs]
        rows = pd.DataFrame({name: [own[name][0] for own in columns] for name in columns[0]})
        details = [metrics.detail(*run) for metrics, *run in runs if wanted.detail]
        stuck = (metrics.unfinished(*run) for metrics, *run in runs)
        detail = pd.concat(details, ignore_index=True) if details else None
        links = [metrics.links(*run) for metrics, *run in runs if wanted.links]
        tables = {"links": pd.concat(links, ignore_index=True)} if links else {}
        return Results(rows, detail, tables, next(filter(None, stuck), None))


def _with_room(shape: Shape, needed: Shape) -> Shape:
    """A quarter more of whatever was too little, since later seeds may need more still."""
    sizes = {field.name: getattr(needed, field.name) for field in fields(needed)}
    roomy: dict[str, Any] = {
        name: size + size // 4 + 1
        for name, size in sizes.items()
        if type(size) is int and size > getattr(shape, name)
    }
    return replace(needed, **roomy)

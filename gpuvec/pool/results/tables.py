"""The tables of `gpuvec.metrics`, from the events that the engine records."""

from functools import partial

import jax
import numpy as np
import pandas as pd

from gpuvec.pool.engine.recorder import record_events
from gpuvec.pool.model.scenario import Scenario
from gpuvec.pool.results import modules, series
from gpuvec.pool.results.outcome import TABLES
from gpuvec.pool.results.recorded import Recorded
from gpuvec.runtime.runner import Batch

_MAKERS = (
    *(modules.clients, modules.hosts, modules.scheduler, modules.buses, modules.router),
    *(modules.background, series.statistics, series.histograms, series.series),
)
_JOBS_AT_ONCE, _MOST_SEEDS = 50_000, 256


def tabulate(scenario: Scenario, batch: Batch, seeds_in_all: int) -> dict[str, pd.DataFrame]:
    most = min(seeds_in_all, _JOBS_AT_ONCE // batch.shape.jobs, _MOST_SEEDS)
    width = 1 << (max(most, 1) - 1).bit_length()
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in TABLES}
    for first in range(0, len(batch.seeds), width):
        places = np.arange(first, min(first + width, len(batch.seeds)))
        seeds = batch.seeds[places]
        outcome = jax.tree.map(partial(np.take, indices=places, axis=0), batch.outcome)
        recorded = Recorded(scenario, outcome, record_events(scenario, seeds, batch.shape, width))
        for name, make in zip(TABLES, _MAKERS, strict=True):
            table = make(recorded)
            table.insert(0, "seed", seeds.astype(np.int64)[table.pop("run").to_numpy(int)])
            parts[name].append(table.assign(**scenario.keys))
    return {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items()}

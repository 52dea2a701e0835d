"""An experiment's rows, from this process's devices."""

from collections.abc import Iterator

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuvec.core.devices import describe
from gpuvec.core.runner import Runner
from gpuvec.core.simulator import Wanted
from gpuvec.jobs import SIMULATORS
from gpuvec.sweeps.experiment import Experiment
from gpuvec.sweeps.shards import Pending

# Rows are taken in lots, so that memory stays flat. Places idle only at the end of a lot.
_LEAST_LOT, _BLOCKS_IN_A_LOT = 2**16, 32


class Computer:
    def __init__(self, experiment: Experiment) -> None:
        simulator = SIMULATORS[experiment.base.kind]
        self._points = experiment.points
        self.runner = Runner([simulator.point(scenario) for scenario in experiment.scenarios])
        self.device = describe(jax.local_devices())

    def rows(
        self, points: NDArray[np.int64], seeds: NDArray[np.uint32], usual: int
    ) -> Iterator[pd.DataFrame]:
        for point, batch in self.runner.run(points, seeds, usual):
            rows = self.runner.points[point].results(batch, Wanted(), len(seeds)).rows
            yield rows.assign(**self._points[point], point=point)


def compute_here(experiment: Experiment, pending: Pending) -> Iterator[tuple[pd.DataFrame, str]]:
    """Rows, with the name of the device."""
    computer, usual = Computer(experiment), pending.left
    lot = max(_LEAST_LOT, _BLOCKS_IN_A_LOT * computer.runner.width(usual))
    while pending.left:
        for rows in computer.rows(*pending.take(lot), usual):
            yield rows, computer.device

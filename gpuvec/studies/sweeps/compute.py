"""An experiment's rows, from this process's devices."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuvec.runtime.devices import describe
from gpuvec.runtime.runner import Runner
from gpuvec.runtime.simulator import Progress, Wanted
from gpuvec.studies.simulators import SIMULATORS
from gpuvec.studies.sweeps.experiment import Experiment
from gpuvec.studies.sweeps.shards import Pending

# Rows are taken in lots, so that memory stays flat. Places idle only at the end of a lot.
_LEAST_LOT, _BLOCKS_IN_A_LOT = 2**16, 32


class Computer:
    def __init__(self, experiment: Experiment) -> None:
        simulator = SIMULATORS[experiment.base.kind]
        self._points = experiment.points
        self.runner = Runner([simulator.driver(scenario) for scenario in experiment.scenarios])
        self.device = describe(jax.local_devices())

    def rows(
        self,
        points: NDArray[np.int64],
        seeds: NDArray[np.uint32],
        usual: int,
        progress: Progress | None = None,
    ) -> Iterator[pd.DataFrame]:
        for point, batch in self.runner.run(points, seeds, usual, progress=progress):
            rows = self.runner.drivers[point].results(batch, Wanted()).rows
            yield rows.assign(**self._points[point], point=point)


def compute_here(
    experiment: Experiment, pending: Pending, progress: Callable[[float], None] = lambda _: None
) -> Iterator[tuple[pd.DataFrame, str]]:
    """Rows, with the name of the device. `progress` counts the rows that are done, old and new."""
    computer, usual = Computer(experiment), pending.left
    lot = max(_LEAST_LOT, _BLOCKS_IN_A_LOT * computer.runner.width(usual))

    def report(before: int, done: float, _total: int) -> None:
        progress(before + done)

    while pending.left:
        in_lot = partial(report, pending.total - pending.left)
        for rows in computer.rows(*pending.take(lot), usual, in_lot):
            yield rows, computer.device

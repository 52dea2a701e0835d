"""The rows that a sweep's remarks come from: those of its first seeds, so memory stays flat."""

from pathlib import Path

import pandas as pd

from gpuvec.studies.sweeps.experiment import Experiment
from gpuvec.studies.sweeps.manifest import Manifest
from gpuvec.studies.sweeps.parts import part_paths, read_part
from gpuvec.studies.sweeps.shards import Shard

_ROWS, _LEAST_SEEDS = 100_000, 16


class Sample:
    def __init__(self, experiment: Experiment, shard: Shard) -> None:
        self._points = len(experiment.points)
        self._end = experiment.seeds[: shard.of * max(_ROWS // self._points, _LEAST_SEEDS)].stop
        self._frames: list[pd.DataFrame] = []

    def add(self, rows: pd.DataFrame) -> None:
        if (early := rows["seed"].to_numpy() < self._end).any():
            self._frames.append(rows if early.all() else rows[early])

    def add_stored(self, folder: Path, manifest: Manifest) -> None:
        for part in part_paths(folder):
            self.add(read_part(part, manifest).to_pandas())

    def by_point(self) -> list[pd.DataFrame]:
        found = dict(iter(pd.concat(self._frames).groupby("point"))) if self._frames else {}
        return [found.get(point, pd.DataFrame()) for point in range(self._points)]

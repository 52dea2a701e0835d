"""Reading a sweep's folder, and saying what it lacks."""

import shlex
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuvec.inputs.document import FROM_DICT, Document, bundled, typed_value
from gpuvec.inputs.errors import InputError
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.jobs import SIMULATORS
from gpuvec.studies.sweeps.manifest import NAME, SCENARIO, Manifest, file_hash, read_manifest
from gpuvec.studies.sweeps.parts import part_paths, read_part
from gpuvec.studies.sweeps.shards import shard_of

_MOST_NAMED = 12


@dataclass(frozen=True)
class Stored:
    path: Path
    manifest: Manifest

    def read(self, columns: Sequence[str] | None = None) -> tuple[pd.DataFrame, list[str]]:
        """The rows by `point` and seed, and what a reader of them should be told."""
        wanted = None if columns is None else list(dict.fromkeys(["seed", *columns]))
        tables = [read_part(part, self.manifest, wanted) for part in part_paths(self.path)]
        if not tables:
            raise InputError(f"{self.path}: the sweep has no rows yet; run it again to go on")
        order = [("point", "ascending"), ("seed", "ascending")]
        # Parts that two releases wrote apart can differ in their columns. Only those of all count.
        shared = set.intersection(*(set(table.column_names) for table in tables))
        names = [name for name in tables[0].column_names if name in shared]
        rows = pa.concat_tables(table.select(names) for table in tables).sort_by(order).to_pandas()
        problems = []
        if (doubled := rows.duplicated(["point", "seed"])).any():
            rows = rows[~doubled].reset_index(drop=True)
            problems.append(
                f"{doubled.sum():,} rows are in the folder more than once, as when overlapping "
                "sweeps are copied together. Each is counted once here, but not by other readers."
            )
        return rows, [*self._missing(rows), *problems, *self._changes()]

    def _missing(self, rows: pd.DataFrame) -> Iterator[str]:
        manifest, points = self.manifest, len(self.manifest.points)
        absent = np.ones((points, manifest.seeds), bool)
        offsets = rows["seed"].to_numpy() - manifest.first_seed
        known = offsets < manifest.seeds
        absent[rows["point"].to_numpy()[known], offsets[known]] = False
        if not absent.any():
            return
        count, remedy = f"{absent.sum():,} of {absent.size:,} rows are missing", "the sweep"
        if manifest.shards > 1:
            lacking = set()
            for point, own in enumerate(absent):
                shards = shard_of(point, np.flatnonzero(own), points, manifest.shards)
                lacking |= set(np.unique(shards).tolist())
            named = ", ".join(
                f"{shard}/{manifest.shards}" for shard in sorted(lacking)[:_MOST_NAMED]
            )
            more = f" and {len(lacking) - _MOST_NAMED} more" * (len(lacking) > _MOST_NAMED)
            count += f", from shard{'s' * (len(lacking) > 1)} {named}{more}"
            remedy = "those shards" if len(lacking) > 1 else "that shard"
        yield f"{count}. Run {remedy} with --seeds {manifest.seeds} to add them."

    @property
    def source(self) -> Path:
        """The scenario's file."""
        return (
            self.path / SCENARIO
            if self.manifest.source == FROM_DICT
            else Path(self.manifest.source)
        )

    @cached_property
    def scenarios(self) -> list[Scenario] | None:
        """Each point's, from the manifest, unless the rows are not theirs any more."""
        return self._rebuilt if self._same_model else None

    @cached_property
    def _rebuilt(self) -> list[Scenario] | None:
        manifest = self.manifest
        if self._changed_inputs:
            return None
        contents = manifest.variants or [manifest.scenario]
        base = Document(manifest.name, manifest.source, self.source.parent, {})
        simulator, each, scenarios = (
            SIMULATORS[manifest.kind],
            len(manifest.points) // len(contents),
            [],
        )
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            for point, cells in enumerate(manifest.points):
                router = {"routing.policy": cells["router"]} if "router" in cells else {}
                document = replace(base, content=contents[point // each])
                scenarios.append(simulator.parse(document.changed(router | self._grid_at(point))))
            return scenarios
        return None

    @cached_property
    def _same_model(self) -> bool:
        simulator, version = SIMULATORS[self.manifest.kind], self.manifest.model_version
        if version >= simulator.VERSION or self._rebuilt is None:
            return version == simulator.VERSION
        return max(map(simulator.unchanged_since, self._rebuilt)) <= version

    @cached_property
    def _changed_inputs(self) -> list[str]:
        inputs = self.manifest.inputs.items()
        return [
            *filter(None, (_change(self.source.parent / name, known) for name, known in inputs))
        ]

    def _changes(self) -> Iterator[str]:
        """That would keep `replay_command` from giving the stored row."""
        manifest = self.manifest
        if not self._same_model:
            yield (
                f"The sweep is from version {manifest.model_version} of the {manifest.kind} model, "
                f"and version {SIMULATORS[manifest.kind].VERSION} may give other results: run it "
                f"again in a new folder. To replay a seed exactly, use gpuvec "
                f"{manifest.gpuvec_version}."
            )
        yield from self._changed_inputs
        if manifest.source.lower() not in (*bundled(), FROM_DICT) and (
            change := _change(self.source, manifest.source_sha256 or "")
        ):
            yield change

    def _grid_at(self, point: int) -> dict[str, Any]:
        grid = self.manifest.grid
        _, *places = np.unravel_index(point, (len(self.manifest.points), *map(len, grid.values())))
        return {path: values[at] for (path, values), at in zip(grid.items(), places, strict=True)}

    def replay_command(self, point: int, seed: int) -> str:
        manifest = self.manifest
        source = str(self.source) if manifest.source == FROM_DICT else manifest.source
        words = ["gpuvec", "replay", source, "--seed", str(seed)]
        if manifest.config:
            words += ["-c", manifest.config]
        if router := manifest.points[point].get("router"):
            words += ["--router", str(router)]
        for path, value in [*manifest.settings, *self._grid_at(point).items()]:
            words += ["--set", f"{path}={typed_value(value)}"]
        return shlex.join(words)


def _change(path: Path, known: str) -> str | None:
    if (now := file_hash(path)) == known:
        return None
    state = "is not on this machine" if now is None else "has changed since the sweep"
    return f"{path} {state}, and a replay needs it as it was."


def open_sweep(path: Path) -> Stored:
    if not (path / NAME).is_file():
        raise InputError(f"{path}: not a sweep, as it has no {NAME}; name the --out of a sweep")
    return Stored(path, read_manifest(path))

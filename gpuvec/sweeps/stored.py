"""Reading a sweep's folder, and saying what it lacks."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuvec.core.document import bundled, typed_value
from gpuvec.core.errors import InputError
from gpuvec.jobs import SIMULATORS
from gpuvec.sweeps.manifest import NAME, Manifest, file_hash, read_manifest
from gpuvec.sweeps.parts import part_paths, read_part
from gpuvec.sweeps.shards import shard_of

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

    def _changes(self) -> Iterator[str]:
        """That would keep `replay_command` from giving the stored row."""
        manifest, source = self.manifest, Path(self.manifest.source)
        if manifest.model_version != SIMULATORS[manifest.kind].VERSION:
            yield (
                f"The sweep is from version {manifest.model_version} of the {manifest.kind} model. "
                f"To replay a seed exactly, use gpuvec {manifest.gpuvec_version}."
            )
        hashes = {source.parent / name: known for name, known in manifest.inputs.items()}
        if manifest.source.lower() not in bundled():
            hashes[source] = manifest.source_sha256 or ""
        for path, known in hashes.items():
            if (now := file_hash(path)) != known:
                state = "is not on this machine" if now is None else "has changed since the sweep"
                yield f"{path} {state}, and a replay needs it as it was."

    def replay_command(self, point: int, seed: int) -> str:
        manifest = self.manifest
        places = np.unravel_index(point, (len(manifest.points), *map(len, manifest.grid.values())))
        own = zip(manifest.grid.items(), places[1:], strict=True)
        words = ["gpuvec", "replay", manifest.source, "--seed", str(seed)]
        if manifest.config:
            words += ["-c", manifest.config]
        if router := manifest.points[point].get("router"):
            words += ["--router", str(router)]
        for path, value in [*manifest.settings, *((p, values[at]) for (p, values), at in own)]:
            words += ["--set", f"{path}={typed_value(value)}"]
        return shlex.join(words)


def open_sweep(path: Path) -> Stored:
    if not (path / NAME).is_file():
        raise InputError(f"{path}: not a sweep, as it has no {NAME}; name the --out of a sweep")
    return Stored(path, read_manifest(path))

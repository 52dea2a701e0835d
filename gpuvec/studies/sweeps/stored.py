"""A stored sweep: its Parquet parts, and what a reader is told of them.

In memory, rows also have a column with their point's number.
"""

import hashlib
import json
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gpuvec.inputs.document import FROM_DICT, Document, bundled
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import write_bytes
from gpuvec.results.columns import rows_lacking
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.commands import Origin
from gpuvec.studies.simulators import SIMULATORS
from gpuvec.studies.sweeps.experiment import Experiment, as_cells, shard_of
from gpuvec.studies.sweeps.manifest import COPIES, NAME, Manifest, file_hash, read_manifest
from gpuvec.studies.variants import ROLES, role_of

VISIBLE = "[!._]*"  # the names that readers of Parquet folders do not skip
_METADATA = b"gpuvec"
_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string()}
_MOST_NAMED = 12


def part_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{VISIBLE}.parquet"))


def row_schema(experiment: Experiment) -> Any:
    """The columns of all points, since a reader takes the first part's for those of all."""
    columns = SIMULATORS[experiment.base.kind].COLUMNS
    metrics = {k: v for own in experiment.scenarios for k, v in columns.of(own).items()}
    types = {
        "scenario": str,
        "seed": int,
        **{key: type(cell) for key, cell in experiment.points[0].items()},
        "status": str,
        **{name: int if metric.whole else float for name, metric in metrics.items()},
        "digest": str,
    }
    return pa.schema({name: _TYPES[kind] for name, kind in types.items()})


def write_part(folder: Path, manifest: Manifest, schema: Any, rows: pd.DataFrame) -> None:
    """Store the rows as a part. No row is in two, so the first gives it a name of its own."""
    rows = rows.sort_values(["point", "seed"])
    points, counts = np.unique(rows["point"], return_counts=True)
    about = {"experiment": manifest.experiment, "points": points.tolist(), "rows": counts.tolist()}
    table = pa.Table.from_pandas(rows.reindex(columns=schema.names), schema, nthreads=1)
    data = pa.BufferOutputStream()
    table = table.replace_schema_metadata({_METADATA: json.dumps(about)})
    pq.write_table(table, data, write_page_checksum=True)
    name = f"part-{points[0]:04}-{rows['seed'].iloc[0]:010}.parquet"
    write_bytes(folder / name, data.getvalue())


def read_part(path: Path, manifest: Manifest, columns: list[str] | None = None) -> Any:
    """Read its rows as an Arrow table, and check that they are whole and of this sweep."""
    try:
        with path.open("rb") as data, pq.ParquetFile(data, page_checksum_verification=True) as file:
            about = json.loads((file.schema_arrow.metadata or {}).get(_METADATA, "{}"))
            table = file.read(columns, use_threads=False)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"{path}: cannot read it ({str(error).splitlines()[0]}); copy it again, or delete it "
            "and run the sweep again, which makes its rows anew"
        ) from None
    if about.get("experiment") != manifest.experiment or sum(about["rows"]) != len(table):
        raise InputError(f"{path}: not a part of this sweep; move it out of the folder")
    points = pa.array(np.repeat(about["points"], about["rows"]))
    return table.replace_schema_metadata().append_column("point", points)


@dataclass(frozen=True)
class StoredSweep:
    """Reads a sweep's folder, and says how to replay its rows."""

    path: Path
    manifest: Manifest

    def read(self, metrics: Collection[str] = ()) -> tuple[pd.DataFrame, list[str]]:
        """The rows by `point` and seed, and what a reader of them should be told.

        Parts that two releases wrote can differ in their columns, and only those of all count. So
        if only some have one of the `metrics`, in lower case, the rest are left out.
        """
        if not (tables := [read_part(part, self.manifest) for part in part_paths(self.path)]):
            raise InputError(f"{self.path}: the sweep has no rows yet; run it again to go on")
        has = [set(metrics) & set(map(str.lower, table.column_names)) for table in tables]
        most = max(has, key=len)
        kept = [table for table, own in zip(tables, has, strict=True) if own >= most]
        shared = set.intersection(*(set(table.column_names) for table in kept))
        names = [name for name in kept[0].column_names if name in shared]
        order = [("point", "ascending"), ("seed", "ascending")]
        rows = pa.concat_tables(table.select(names) for table in kept).sort_by(order).to_pandas()
        problems = []
        if older := sum(map(len, tables)) - len(rows):
            problems.append(rows_lacking(older, most - set.intersection(*has)))
        if (doubled := rows.duplicated(["point", "seed"])).any():
            rows = rows[~doubled].reset_index(drop=True)
            problems.append(
                f"{doubled.sum():,} rows are in the folder more than once, as when overlapping "
                "sweeps are copied together. Each is counted once here, but not by other readers."
            )
        return rows, [*self._missing(), *problems, *self._changes()]

    @cached_property
    def _absent(self) -> NDArray[np.bool_]:
        """[point, seed] Whether the folder lacks that row."""
        absent = np.ones((len(self.manifest.points), self.manifest.seeds), bool)
        for part in part_paths(self.path):
            table = read_part(part, self.manifest, ["seed"])
            offsets = table["seed"].to_numpy() - self.manifest.first_seed
            known = offsets < self.manifest.seeds
            absent[table["point"].to_numpy()[known], offsets[known]] = False
        return absent

    @property
    def complete(self) -> bool:
        return not self._absent.any()

    def _missing(self) -> Iterator[str]:
        manifest, points, absent = self.manifest, len(self.manifest.points), self._absent
        if self.complete:
            return
        count, remedy = f"{absent.sum():,} of {absent.size:,} rows are missing", "the sweep"
        if manifest.shards > 1:
            lacking = set()
            for point, own in enumerate(absent):
                shards = shard_of(point, np.flatnonzero(own), points, manifest.shards)
                lacking |= set(np.unique(shards).tolist())
            named = ", ".join(f"{n}/{manifest.shards}" for n in sorted(lacking)[:_MOST_NAMED])
            more = f" and {len(lacking) - _MOST_NAMED} more" * (len(lacking) > _MOST_NAMED)
            count += f", from shard{'s' * (len(lacking) > 1)} {named}{more}"
            remedy = "those shards" if len(lacking) > 1 else "that shard"
        yield f"{count}. Run {remedy} with --seeds {manifest.seeds} to add them."

    @cached_property
    def _sources(self) -> list[Path]:
        """The scenario's file, or each variant's. In format 1, only a dict has one of ours."""
        if self.manifest.copies is not None:
            return [self.path / COPIES / name for name in self.manifest.scenario_files()]
        source = self.manifest.source
        return [self.path / "_scenario.json" if source == FROM_DICT else Path(source)]

    @cached_property
    def files(self) -> dict[Path, str | None]:
        """All that a replay reads, each with the hash that it should have."""
        manifest, [source, *_] = self.manifest, self._sources
        if manifest.copies is None:
            own = manifest.source.lower() not in (*bundled(), FROM_DICT)
            files = {source.parent / name: known for name, known in manifest.inputs.items()}
            return {**files, **({source: manifest.source_sha256} if own else {})}
        hashes = {manifest.copy_of(name): known for name, known in manifest.copies.items()}
        for name, data in manifest.scenario_files().items():
            hashes[name] = hashlib.sha256(data).hexdigest()
        return {source.parent / name: known for name, known in hashes.items()}

    @cached_property
    def _changed_files(self) -> dict[Path, str]:
        found = ((path, file_hash(path), known) for path, known in self.files.items())
        return {
            path: "is not on this machine" if now is None else "has changed since the sweep"
            for path, now, known in found
            if now is None or now != known
        }

    @cached_property
    def scenarios(self) -> dict[int, Scenario]:
        """Each point's scenario, if it still gives the rows and has no policy to import."""
        return self._rebuilt if self._same_model else {}

    @cached_property
    def _rebuilt(self) -> dict[int, Scenario]:
        manifest, scenarios = self.manifest, {}
        if self._changed_files.keys() - self._sources:
            return {}
        folder, contents = self._sources[0].parent, manifest.variants or [manifest.scenario]
        documents = [
            Document(manifest.name, manifest.source, folder, manifest.with_copies(content))
            for content in contents
        ]
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            for point in range(len(manifest.points)):
                if not self._of(point, manifest.choices).policies:
                    settings = dict(self._settings(point))
                    if router := self._router(point):
                        settings["routing.policy"] = router
                    document = self._of(point, documents).changed(settings)
                    scenarios[point] = SIMULATORS[manifest.kind].parse(document)
            return scenarios
        return {}

    @cached_property
    def _same_model(self) -> bool:
        now, then = SIMULATORS[self.manifest.kind].VERSION, self.manifest.model_version
        if then >= now or len(self._rebuilt) < len(self.manifest.points):
            return then == now
        return max(own.unchanged_since for own in self._rebuilt.values()) <= then

    def _changes(self) -> Iterator[str]:
        """What would keep a replay from giving the stored row."""
        manifest = self.manifest
        if not self._same_model:
            yield (
                f"The sweep is from version {manifest.model_version} of the {manifest.kind} model, "
                f"and version {SIMULATORS[manifest.kind].VERSION} may give other results: run it "
                f"again in a new folder. To replay a seed exactly, use gpuvec "
                f"{manifest.gpuvec_version}."
            )
        for path, state in self._changed_files.items():
            yield f"{path} {state}, and a replay needs it as it was."

    def _of(self, point: int, by_variant: list[Any]) -> Any:
        """A point's entry, of a list that has one for each variant or one for all."""
        return by_variant[point * len(by_variant) // len(self.manifest.points)]

    def _router(self, point: int) -> str | None:
        """The built-in router that a point's column names, if it does."""
        name = str(self.manifest.points[point].get("router"))
        own = "router" in self._of(point, self.manifest.choices).policies
        return name if name in ROLES["router"].built_in and not own else None

    @cached_property
    def _places(self) -> dict[str, dict[Any, int]]:
        """By path and a point's column, its value's place in the grid. Points may be left out."""
        cells = {path: as_cells(values) for path, values in self.manifest.grid.items()}
        return {path: {cell: at for at, cell in enumerate(own)} for path, own in cells.items()}

    def _settings(self, point: int) -> Iterator[tuple[str, Any]]:
        """How a point differs from its scenario's file, in order."""
        manifest, grid = self.manifest, self.manifest.grid
        choice = self._of(point, manifest.choices)
        yield from choice.settings
        for path, values in grid.items():
            at = self._places[path][manifest.points[point][path]]
            policy = choice.policies.get(role := role_of(path))
            if role is None or (policy and path.split(".")[1] in policy.parameters):
                yield path, manifest.with_copies(values[at], path)

    def origin(self, point: int) -> Origin:
        """What to type for a point."""
        manifest, original = self.manifest, self.manifest.copies is None
        policies = {"router": router} if (router := self._router(point)) else {}
        for role, policy in self._of(point, manifest.choices).policies.items():
            policies[role] = policy.reference
        return Origin.model_construct(
            scenario=str(self._of(point, self._sources)),
            config=manifest.config if original else None,
            policies=policies,
            settings=[*manifest.settings * original, *self._settings(point)],
        )

    @property
    def replay_note(self) -> str:
        """What a replay needs that the folder does not hold."""
        policies = (own for choice in self.manifest.choices for own in choice.policies.values())
        names = ", ".join(dict.fromkeys(f"{own.name} (version {own.version})" for own in policies))
        return names and f"The sweep does not hold the code of {names}, which a replay imports."


def open_sweep(path: Path) -> StoredSweep:
    if not (path / NAME).is_file():
        raise InputError(f"{path}: not a sweep, as it has no {NAME}; name the --out of a sweep")
    return StoredSweep(path, read_manifest(path))

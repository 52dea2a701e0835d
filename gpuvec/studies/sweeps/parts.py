"""A sweep's rows as Parquet files. In memory, rows also have a column with their point's number."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import write_bytes
from gpuvec.studies.simulators import SIMULATORS
from gpuvec.studies.sweeps.experiment import Experiment
from gpuvec.studies.sweeps.manifest import Manifest

PATTERN = "*.parquet"
_METADATA = b"gpuvec"
_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string()}


def part_paths(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob(PATTERN) if not is_hidden(path))


def is_hidden(path: Path) -> bool:
    """Whether readers of Parquet folders skip it."""
    return path.name.startswith((".", "_"))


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


def schema_of(part: Path) -> Any:
    with part.open("rb") as data:
        return pq.read_schema(data).remove_metadata()


def write_part(folder: Path, manifest: Manifest, schema: Any, rows: pd.DataFrame) -> None:
    """No row is in two parts, so the first one gives a part a name of its own."""
    rows = rows.sort_values(["point", "seed"])
    points, counts = np.unique(rows["point"], return_counts=True)
    about = {"experiment": manifest.experiment, "points": points.tolist(), "rows": counts.tolist()}
    table = pa.Table.from_pandas(rows.reindex(columns=schema.names), schema, nthreads=1)
    data = pa.BufferOutputStream()
    table = table.replace_schema_metadata({_METADATA: json.dumps(about)})
    pq.write_table(table, data, write_page_checksum=True)
    name = f"part-{points[0]:04}-{rows['seed'].iloc[0]:010}.parquet"
    write_bytes(folder / name, data.getvalue())


def read_part(path: Path, manifest: Manifest) -> Any:
    """Its rows as an Arrow table, once they are known to be whole and of this sweep."""
    try:
        with path.open("rb") as data, pq.ParquetFile(data, page_checksum_verification=True) as file:
            about = json.loads((file.schema_arrow.metadata or {}).get(_METADATA, "{}"))
            table = file.read(use_threads=False)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"{path}: cannot read it ({str(error).splitlines()[0]}); copy it again, or delete it "
            "and run the sweep again, which makes its rows anew"
        ) from None
    if about.get("experiment") != manifest.experiment or sum(about["rows"]) != len(table):
        raise InputError(f"{path}: not a part of this sweep; move it out of the folder")
    points = pa.array(np.repeat(about["points"], about["rows"]))
    return table.replace_schema_metadata().append_column("point", points)

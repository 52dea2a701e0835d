"""Computes the rows that a sweep's folder lacks."""

from collections.abc import Callable
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import check_folder
from gpuvec.runtime.simulator import Progress
from gpuvec.studies.sweeps.experiment import Experiment
from gpuvec.studies.sweeps.shards import Shard


class Swept(NamedTuple):
    """What became of the rows that were asked for."""

    found: int  # stored before
    added: int
    devices: list[str]  # that computed those added
    remarks: list[str]  # that the rows show
    cut_short: list[str]


def run_sweep(
    experiment: Experiment,
    out: Path,
    shard: Shard,
    cluster: Any = None,
    progress: Progress = lambda *_: None,
    start_devices: Callable[[], object] = lambda: None,
) -> Swept:
    """Add the rows of this shard that `out` lacks, from local devices or from Dask's `cluster`."""
    check_folder(out)
    if cluster is not None and not cluster:
        raise InputError("the cluster's address is empty; write it like tcp://10.0.0.1:8786")
    if cluster is not None and not find_spec("distributed"):
        raise InputError('a cluster needs Dask; in the checkout, run pip install ".[cluster]"')
    from gpuvec.studies.sweeps.folder import open_folder

    with open_folder(out, experiment, shard) as folder:
        pending = folder.pending
        progress(done := folder.found, pending.total)
        if pending.left:
            if cluster is None:
                start_devices()
                from gpuvec.studies.sweeps.compute import compute_here

                source: Any = compute_here(
                    experiment, pending, lambda rows: progress(rows, pending.total)
                )
            else:
                from gpuvec.studies.sweeps.cluster import compute_on

                source = compute_on(cluster, experiment, pending)
            with closing(source):
                for rows, device in source:
                    folder.add(rows, device)
                    if cluster is not None:
                        progress(done := done + len(rows), pending.total)
    remarks = experiment.remarks.after(folder.sample())
    cut_short = experiment.remarks.cut_short(folder.unfinished, folder.found + folder.added)
    return Swept(folder.found, folder.added, sorted(folder.devices), remarks, cut_short)

"""Adds the rows that a sweep's folder lacks, while other processes may be adding theirs."""

import errno
import fcntl
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import check_folder
from gpuvec.runtime.simulator import Progress
from gpuvec.studies.sweeps import compute, stored
from gpuvec.studies.sweeps.experiment import MAX_SHARDS, Experiment, Pending, Shard
from gpuvec.studies.sweeps.manifest import (
    COPIES,
    NAME,
    Manifest,
    manifest_of,
    read_manifest,
    write_copies,
    write_manifest,
)

# Rows are stored after a tenth of the time so far, so little is at risk and the parts stay few.
_SOONEST, _LATEST = 1.0, 60.0  # seconds
_MOST_ROWS, _MOST_FRAMES = 50_000, 2000
_ABANDONED = 24 * 3600  # seconds after which no shard can still be writing a draft
_SAMPLE_ROWS, _LEAST_SEEDS = 100_000, 16
_TO_THE_END = 0  # as the length of a locked range


class Locks:
    """Keeps two processes from computing the same rows of one folder.

    The locks are on ranges of bytes in an empty file, so the system frees them however a process
    ends, and a shard needs three of them whatever the number of shards.
    """

    def __init__(self, folder: Path) -> None:
        self._file, self._supported = (folder / "_lock").open("ab+"), True

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def manifest(self) -> Iterator[None]:
        """Hold the manifest while it is read and written again."""
        self._lock(fcntl.LOCK_EX, 0, 1)
        try:
            yield
        finally:
            self._lock(fcntl.LOCK_UN, 0, 1)

    def alone(self) -> bool:
        """Whether no shard is running."""
        free = self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _TO_THE_END)
        self._lock(fcntl.LOCK_UN, 1, _TO_THE_END)
        return free

    def claim(self, shard: Shard) -> bool:
        """Take the shard, unless it is running, or any shard out of another number of them is.

        Each number of shards has a range, in which a shard owns one byte. It shares all the rest
        of the file with its siblings, which leaves no byte for others to own.
        """
        first, shared = shard.of * MAX_SHARDS, fcntl.LOCK_SH | fcntl.LOCK_NB
        return (
            self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB, first + shard.number, 1)
            and self._lock(shared, 1, first - 1)
            and self._lock(shared, first + shard.of, _TO_THE_END)
        )

    def _lock(self, how: int, start: int, length: int) -> bool:
        try:
            if self._supported:
                fcntl.lockf(self._file, how, length, start)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return False
            self._supported = False
            warnings.warn(
                f"{self._file.name}: this file system has no locks ({error.strerror}), so take "
                "care not to run the same rows twice at once",
                stacklevel=1,
            )
        return True


class SweepWriter:
    """Stores rows as they come. It counts those asked for: one shard's, up to the last seed."""

    def __init__(
        self, path: Path, experiment: Experiment, manifest: Manifest, shard: Shard, locks: Locks
    ) -> None:
        self.path, self.manifest, self._locks = path, manifest, locks
        self._held: list[pd.DataFrame] = []
        self._held_rows = self.added = 0
        self.devices: set[str] = set()
        self.unfinished = Counter[int]()  # by point
        self._began = self._stored_at = time.monotonic()
        self.pending = Pending(len(experiment.points), experiment.seeds, shard)
        # Remarks come from the rows of the first seeds, so that memory stays flat.
        sampled = shard.of * max(_SAMPLE_ROWS // len(experiment.points), _LEAST_SEEDS)
        self._sample, self._sample_end = list[pd.DataFrame](), experiment.seeds[:sampled].stop
        self._schema = stored.row_schema(experiment)
        for part in stored.part_paths(path):
            rows = stored.read_part(part, manifest).to_pandas()
            self._count(rows, self.pending.strike(rows))
        self.found = self.pending.total - self.pending.left

    def add(self, rows: pd.DataFrame, device: str) -> None:
        if device not in self.devices:
            self.devices.add(device)
            self.record_devices()
        self._held.append(rows)
        self._held_rows += len(rows)
        wait = min(max((self._stored_at - self._began) / 10, _SOONEST), _LATEST)
        full = self._held_rows >= _MOST_ROWS or len(self._held) >= _MOST_FRAMES
        if full or time.monotonic() > self._stored_at + wait:
            self.store()

    def record_devices(self) -> None:
        with self._locks.manifest():
            latest = read_manifest(self.path)
            if not self.devices.issubset(latest.devices):
                devices = sorted(self.devices.union(latest.devices))
                write_manifest(self.path, latest.model_copy(update={"devices": devices}))

    def store(self) -> None:
        held, self._held, self._held_rows = self._held, [], 0
        if held:
            rows = pd.concat(held, ignore_index=True)
            stored.write_part(self.path, self.manifest, self._schema, rows)
            self.added += len(rows)
            self._count(rows, True)
        self._stored_at = time.monotonic()

    def _count(self, rows: pd.DataFrame, asked: Any) -> None:
        self.unfinished.update(rows["point"][(rows["status"] != "ok") & asked].tolist())
        if (early := rows["seed"] < self._sample_end).any():
            self._sample.append(rows[early])

    def sample(self) -> list[pd.DataFrame]:
        """The stored rows of each point's first seeds."""
        found = dict(iter(pd.concat(self._sample).groupby("point"))) if self._sample else {}
        return [found.get(point, pd.DataFrame()) for point in range(len(self.manifest.points))]


@contextmanager
def open_folder(path: Path, experiment: Experiment, shard: Shard) -> Iterator[SweepWriter]:
    """Open a folder to add a shard's rows. However the block ends, those added are stored."""
    wanted = manifest_of(experiment, shard.of)
    # Listed first: another shard that starts now writes its manifest before any part.
    visible = list(path.glob(stored.VISIBLE))
    if visible and not (path / NAME).exists():
        raise InputError(f"{path}: it has other files, and no {NAME}; choose a new or empty folder")
    if strays := [entry.name for entry in visible if entry.suffix != ".parquet"]:
        warnings.warn(
            f"{path}: {strays[0]} will keep pandas.read_parquet from opening the folder; move it, "
            "or begin its name with _",
            stacklevel=1,
        )
    path.mkdir(parents=True, exist_ok=True)
    with closing(Locks(path)) as locks:
        with locks.manifest():
            manifest = _join(path, experiment, wanted, shard, locks)
        folder = SweepWriter(path, experiment, manifest, shard, locks)
        try:
            yield folder
        finally:
            folder.store()
        folder.record_devices()  # again: without locks, a sibling may have written over them


def _join(
    path: Path, experiment: Experiment, wanted: Manifest, shard: Shard, locks: Locks
) -> Manifest:
    """Claim the shard, and bring the manifest up to date."""
    old = read_manifest(path) if (path / NAME).exists() else None
    alone = locks.alone()
    in_use = bool(stored.part_paths(path)) or not alone
    if old and (obstacle := _obstacle(old, wanted, experiment)):
        if in_use:
            raise InputError(f"{path}: {obstacle}")
    elif old and (in_use or old.model_version == wanted.model_version):
        kept = old.model_dump(include={"experiment", "devices", "model_version"})
        if old.model_version != wanted.model_version:
            kept["gpuvec_version"] = old.gpuvec_version  # the release that has that model
        wanted = wanted.model_copy(update=kept | {"seeds": max(old.seeds, wanted.seeds)})
    if not locks.claim(shard):
        raise InputError(
            f"{path}: another process is computing these rows; wait for it, or give each process "
            "its own --shard I/N with the same N"
        )
    if alone:
        _remove_drafts(path, shard)
    write_copies(path, wanted, experiment.base.document.folder)
    if wanted != old:
        write_manifest(path, wanted)
    return wanted


def _remove_drafts(path: Path, shard: Shard) -> None:
    """Remove what killed processes were writing.

    Where locks do not span machines, a shard seems alone while its siblings write. So it leaves
    the recent drafts.
    """
    for draft in [*path.glob(".*.tmp"), *(path / COPIES).rglob(".*.tmp")]:
        with suppress(FileNotFoundError):  # a sibling has finished it, or removed it
            if shard.of == 1 or time.time() - draft.stat().st_mtime > _ABANDONED:
                draft.unlink()


def _obstacle(old: Manifest, wanted: Manifest, experiment: Experiment) -> str | None:
    """Why the experiment's rows cannot join those of `old`, with the remedy."""
    if difference := old.difference(wanted):
        return (
            f"it holds a different experiment: {difference}; choose another folder, or repeat the "
            "command that made this one"
        )
    versions = f"the model version is {old.model_version} there, and {wanted.model_version} here"
    if old.model_version > wanted.model_version:
        return f"{versions}; upgrade gpuvec, or choose another folder"
    for point, scenario in zip(experiment.points, experiment.scenarios, strict=True):
        if scenario.unchanged_since > old.model_version:
            where = ", ".join(f"{key}={value}" for key, value in point.items()) or old.name
            return (
                f"{versions}, and their results differ for {where}; choose another folder, or go "
                "on with the gpuvec that began this one"
            )
    return None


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
        raise InputError("a cluster needs Dask; install gpuvec's extra `cluster`")
    with open_folder(out, experiment, shard) as folder:
        pending = folder.pending
        progress(folder.found, pending.total)
        if pending.left:
            if cluster is None:
                start_devices()
                source = compute.compute_here(experiment, pending, progress)
            else:
                source = compute.compute_on(cluster, experiment, pending, progress)
            with closing(source):
                for rows, device in source:
                    folder.add(rows, device)
    remarks = experiment.remarks.after(folder.sample())
    cut_short = experiment.remarks.cut_short(folder.unfinished, folder.found + folder.added)
    return Swept(folder.found, folder.added, sorted(folder.devices), remarks, cut_short)

"""A whole calibration: what to run, in what order, and going on from where one stopped."""

import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from gpuvec.energy.calibration import card, nsight
from gpuvec.energy.calibration.folder import Calibration, CalibrationFolder, save
from gpuvec.inputs.errors import InputError, MeasurementError, warn
from gpuvec.inputs.files import check_folder
from gpuvec.runtime.process import Worker


class Pace(NamedTuple):
    """In seconds."""

    warmup: float
    window: float
    shortest_window: float  # to which it shrinks, to stay within the budget
    measuring: float  # the budget of the runs
    budget: float  # of those and the counting
    patience: float  # with one run beyond its window, and twice this with a pass of counting

    def next_window(self, seconds_left: float, runs_left: int, besides: float) -> float:
        """`besides` is what a run takes apart from its window."""
        return min(max(seconds_left / runs_left - besides, self.shortest_window), self.window)


FULL, QUICK = Pace(1, 3, 2, 340, 490, 60), Pace(0.5, 1.5, 1, 30, 50, 60)
_COUNTED_AT_ONCE = 12  # Nsight Compute reports only as it exits, and starting it takes seconds
_IN_A_ROW = 3  # failures, after which the fault may not be with the kernels

Watcher = Callable[[str, int, int], None]  # what is under way, how many are done, and of how many


def calibrate(path: Path, quick: bool, progress: Watcher) -> list[str]:
    """Fills the folder. Gives the runs that failed, each with its reason."""
    pace, folder = QUICK if quick else FULL, CalibrationFolder(path)
    began = time.monotonic()
    check_folder(path)
    with closing(Worker()) as worker:
        _begin(folder, _on_card(worker, pace.patience, card.find, quick))
        failures = _run(folder, pace, began + pace.measuring, worker, progress)
    try:
        _count(folder, pace, began + pace.budget, progress)
    except MeasurementError as error:
        warn(str(error))
    return failures


def _on_card(worker: Worker, seconds: float, *call: Any) -> Any:
    """Call a function of `card`. A failure costs the process, whose CUDA context may be ruined."""
    try:
        return worker.call(card.attempt, *call, limit=seconds)
    except (MeasurementError, OSError) as error:
        worker.close()
        raise MeasurementError(str(error)) from None


def _begin(folder: CalibrationFolder, fresh: Calibration) -> None:
    """Write a new folder's manifest, and refuse one that was begun under other conditions."""
    if not folder.manifest_file.exists():
        if any(not path.name.startswith(".") for path in folder.path.glob("*")):
            raise InputError(f"{folder.path}: it holds other files; choose a new folder")
        save(fresh, folder.manifest_file)
    begun = folder.manifest
    for key, differing in {
        "uuid": "on another GPU",
        "quick": "with --quick" if begun.quick else "without --quick",
        "suite": "with other kernels",
        "power_limit_watts": "under another power limit",
        "driver": "with another driver",
    }.items():
        if getattr(begun, key) != getattr(fresh, key):
            raise InputError(f"{folder.path}: it was begun {differing}; choose a new folder")


def _count(folder: CalibrationFolder, pace: Pace, deadline: float, progress: Watcher) -> None:
    names = [step.name for step in folder.manifest.steps if step.name == step.benchmark]
    waiting, passes = [name for name in names if not folder.counters(name).exists()], 0
    ncu, at_once = nsight.find_ncu() if waiting else [], _COUNTED_AT_ONCE
    while waiting:
        progress("Counting", len(names) - len(waiting), len(names))
        seconds = min(max(deadline - time.monotonic(), pace.patience / 2), 2 * pace.patience)
        batch, passes = waiting[:at_once], passes + 1
        counted, culprit, problem = nsight.count(ncu, batch, folder.manifest.quick, seconds)
        for name, counters in counted.items():
            if counters.kernels:
                save(counters, folder.counters(name))
            else:
                warn(f"Nsight Compute could not count {name}: it saw no kernel")
        waiting = [name for name in waiting if name not in counted]
        if waiting and time.monotonic() > deadline:
            raise MeasurementError(
                f"no time is left to count {len(waiting)} kernels; the same command adds them"
            )
        if len(counted) < len(batch):
            never_worked = not any(folder.counters(name).exists() for name in names)
            if culprit is None or (never_worked and passes >= _IN_A_ROW):
                raise MeasurementError(f"Nsight Compute fails: {problem}")
            warn(f"Nsight Compute could not count {culprit}: {problem}")
            waiting.remove(culprit)
            if not counted and culprit != batch[0]:
                # The pass was lost whole, perhaps only because so many kernels take too long.
                at_once = max(at_once // 2, 1)


def _run(
    folder: CalibrationFolder, pace: Pace, deadline: float, worker: Worker, progress: Watcher
) -> list[str]:
    manifest, waiting = folder.manifest, folder.missing()
    failures, in_a_row, began, in_windows = [], 0, time.monotonic(), 0.0
    for done, step in enumerate(waiting):
        left, now = len(waiting) - done, time.monotonic()
        progress(f"Measuring {step.name}", len(manifest.steps) - left, len(manifest.steps))
        besides = (now - began - in_windows) / done if done else pace.warmup
        window = pace.next_window(deadline - now, left, besides)
        what = manifest, step.benchmark, pace.warmup, window
        try:
            save(_on_card(worker, pace.patience + window, card.run, *what), folder.run(step.name))
            in_a_row, in_windows = 0, in_windows + window
        except MeasurementError as error:
            failures.append(f"{step.name}: {error}")
            if (in_a_row := in_a_row + 1) % _IN_A_ROW == 0:
                _require_a_working_card(worker, manifest, pace)
    return failures


def _require_a_working_card(worker: Worker, manifest: Calibration, pace: Pace) -> None:
    try:
        _on_card(worker, pace.patience, card.run, manifest, None, 0, pace.window)
    except MeasurementError as error:
        raise MeasurementError(
            f"even the idle card cannot be measured: {error}. Put that right, and the same command "
            "goes on from here"
        ) from None

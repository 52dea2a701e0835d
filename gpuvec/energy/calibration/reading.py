"""A calibration's raw data as a table: one row for one launch of each benchmark."""

import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuvec.energy.calibration.folder import (
    IDLE,
    REFERENCE,
    Counted,
    Folder,
    Run,
    Step,
    damaged,
    read,
)
from gpuvec.energy.errors import MeasurementError
from gpuvec.energy.power import Sample, steady_power
from gpuvec.energy.table import TRAINING, Table
from gpuvec.energy.terms import TERMS, count_terms
from gpuvec.inputs.errors import InputError, InputWarning

DRIFT = 0.03  # of the reference kernel's energy, from its least to its most


class Measured(NamedTuple):
    step: Step
    watts: float
    seconds: float  # of one launch
    flags: tuple[str, ...]
    designed: dict[str, float]


def measurements(folder: Folder) -> list[Measured]:
    """Those that there are, in the order of running."""
    found = []
    for step in folder.read_manifest().steps:
        if (path := folder.run(step.name)).exists():
            run = read(Run, path)
            try:
                samples = [Sample(**fields) for fields in run.samples]  # type: ignore[arg-type]
                watts, flags = steady_power(samples, run.begin, run.end)
            except (MeasurementError, TypeError) as error:
                raise damaged(path, str(error).partition(";")[0]) from None
            seconds = (run.end - run.begin) / max(run.launches, 1)
            found.append(Measured(step, watts, seconds, flags, run.counts))
    return found


def drift(measured: list[Measured]) -> float | None:
    joules = [m.watts * m.seconds for m in measured if m.step.role == REFERENCE]
    return max(joules) / min(joules) - 1 if len(joules) > 1 else None


def _counted(folder: Folder, name: str) -> dict[str, float]:
    if not (path := folder.counters(name)).exists():
        return {}
    kernels = [count_terms(launch.counters) for launch in read(Counted, path).kernels]
    shared = [term for term in TERMS if kernels and all(term in kernel for kernel in kernels)]
    return {term: sum(kernel[term] for kernel in kernels) for term in shared}


def load_calibration(path: Path) -> Table:
    def warn(problem: str, names: list[str] | None = None) -> None:
        listed = f" ({', '.join(names[:5])}{', ...' * (len(names) > 5)})" if names else ""
        if names != []:
            warnings.warn(f"{path}: {problem}{listed}", InputWarning, stacklevel=3)

    folder = Folder(path)
    manifest, measured = folder.read_manifest(), measurements(folder)
    missing = [step.name for step in manifest.steps if not folder.run(step.name).exists()]
    warn(f"{len(missing)} runs are missing; the same `calibrate` command adds them", missing)
    if (drifted := drift(measured) or 0) > DRIFT:
        warn(f"the reference kernel's energy drifted by {drifted:.1%}, and the rest may have too")
    rows = [m for m in measured if m.step.role not in (IDLE, REFERENCE)]
    training = [m.step.name for m in rows if m.step.role == TRAINING]
    if not training:
        raise InputError(f"{path}: no training kernel has been measured; run `calibrate` again")

    # One source for all rows: a term that only some of them had would absorb the difference.
    counts = {m.step.name: _counted(folder, m.step.name) for m in rows}
    if 2 * sum(bool(counts[name]) for name in training) <= len(training):
        counts = {m.step.name: m.designed for m in rows}
        lacking = [term for term in TERMS if not any(term in own for own in counts.values())]
        warn("without Nsight Compute's counts, it uses those known by design")
        warn("the model will lack the terms that only Nsight Compute counts", lacking)
    often = Counter(term for name in training for term in counts[name])
    terms = [term for term in TERMS if 2 * often[term] > len(training)]
    left_out = [name for name, own in counts.items() if not own or not own.keys() >= {*terms}]
    warn(f"{len(left_out)} kernels lack counts, and are left out", left_out)
    rows = [m for m in rows if m.step.name not in left_out]
    return Table(
        source=str(path),
        names=tuple(m.step.name for m in rows),
        seconds=np.array([m.seconds for m in rows]),
        joules=np.array([m.watts * m.seconds for m in rows]),
        counts={term: np.array([counts[m.step.name][term] for m in rows]) for term in terms},
        gpu=manifest.gpu,
        roles=tuple(m.step.role for m in rows),
        flags=tuple(m.flags for m in rows),
        idle_watts=next((m.watts for m in measured if m.step.role == IDLE), None),
    )

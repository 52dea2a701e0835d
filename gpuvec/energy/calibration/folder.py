"""A calibration's folder: its manifest, its runs and its counters, and the table that they give."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeVar

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from gpuvec.energy.counts import TERMS, TRAINING, KernelTable, count_terms
from gpuvec.energy.power.samples import PowerSample, steady_power
from gpuvec.inputs.errors import InputError, MeasurementError, warn
from gpuvec.inputs.files import read_text, write_whole

IDLE, REFERENCE = "idle", "reference"  # roles of runs, besides those of a `KernelTable`
_FILE_LIMIT = 16 * 2**20

Name = Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,100}$")]
Count = Annotated[float, Field(ge=0, allow_inf_nan=False)]
DRIFT = 0.03  # of the reference kernel's energy, from its least to its most


class Step(BaseModel):
    name: Name
    role: str
    benchmark: Name | None  # none for an idle card


class Calibration(BaseModel):
    version: Literal[1]  # first, so that a later format is refused for this and not for its keys
    gpu: str
    uuid: str
    driver: str
    power_limit_watts: float | None
    suite: str  # a hash of the kernels' sources, and of what sizes them
    quick: bool
    steps: list[Step]  # in the order of running


class RecordedRun(BaseModel):
    """Times are on the clock of the samples."""

    begin: float  # of the window, after the warm-up
    end: float
    launches: Annotated[int, Field(ge=0)]  # in the window
    counts: dict[str, Count]  # of one launch, by design
    samples: list[dict[str, float | int | None]]  # the fields of `power.PowerSample`


class CountedKernel(BaseModel):
    kernel: str
    counters: dict[str, float]


class Counted(BaseModel):
    """What Nsight Compute saw of one launch of a benchmark."""

    kernels: list[CountedKernel]


Record = TypeVar("Record", bound=BaseModel)


class CalibrationFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.manifest_file = path, path / "calibration.json"

    def run(self, name: str) -> Path:
        return self.path / "runs" / f"{name}.json"

    def counters(self, benchmark: str) -> Path:
        return self.path / "counters" / f"{benchmark}.json"

    @cached_property
    def manifest(self) -> Calibration:
        if not self.manifest_file.is_file():
            raise InputError(
                f"{self.path}: no {self.manifest_file.name} here; give a folder from `gpuvec "
                "energy calibrate`, or a table"
            )
        return read(Calibration, self.manifest_file)

    def missing(self) -> list[Step]:
        return [step for step in self.manifest.steps if not self.run(step.name).exists()]


def read(kind: type[Record], path: Path) -> Record:
    try:
        return kind.model_validate_json(read_text(path, _FILE_LIMIT))
    except ValidationError as error:
        fault = error.errors()[0]
        if (fault["loc"], fault["type"]) == (("version",), "literal_error"):
            raise InputError(f"{path}: version: this gpuvec reads format 1; upgrade it") from None
        raise damaged(path, ": ".join([*map(str, fault["loc"]), fault["msg"]])) from None


def damaged(path: Path, how: str) -> InputError:
    return InputError(f"{path}: damaged ({how}); delete it, and run the calibration again")


def save(record: BaseModel, path: Path) -> None:
    with write_whole(path) as file:
        file.write(record.model_dump_json() + "\n")


class Measured(NamedTuple):
    step: Step
    watts: float
    seconds: float  # of one launch
    flags: tuple[str, ...]
    designed: dict[str, float]


def measurements(folder: CalibrationFolder) -> list[Measured]:
    """Those that there are, in the order of running."""
    found = []
    for step in folder.manifest.steps:
        if (path := folder.run(step.name)).exists():
            run = read(RecordedRun, path)
            try:
                samples = [PowerSample(**fields) for fields in run.samples]  # type: ignore[arg-type]
                watts, flags = steady_power(samples, run.begin, run.end)
            except (MeasurementError, TypeError) as error:
                raise damaged(path, str(error).partition(";")[0]) from None
            seconds = (run.end - run.begin) / max(run.launches, 1)
            found.append(Measured(step, watts, seconds, flags, run.counts))
    return found


def drift(measured: list[Measured]) -> float | None:
    joules = [m.watts * m.seconds for m in measured if m.step.role == REFERENCE]
    return max(joules) / min(joules) - 1 if len(joules) > 1 else None


def _counted(folder: CalibrationFolder, name: str) -> dict[str, float]:
    if not (path := folder.counters(name)).exists():
        return {}
    kernels = [count_terms(launch.counters) for launch in read(Counted, path).kernels]
    shared = [term for term in TERMS if kernels and all(term in kernel for kernel in kernels)]
    return {term: sum(kernel[term] for kernel in kernels) for term in shared}


def load_calibration(path: Path) -> KernelTable:
    def doubt(problem: str, names: list[str] | None = None) -> None:
        listed = f" ({', '.join(names[:5])}{', ...' * (len(names) > 5)})" if names else ""
        if names != []:
            warn(f"{path}: {problem}{listed}")

    folder = CalibrationFolder(path)
    measured, missing = measurements(folder), [step.name for step in folder.missing()]
    doubt(f"{len(missing)} runs are missing; the same `calibrate` command adds them", missing)
    if (drifted := drift(measured) or 0) > DRIFT:
        doubt(f"the reference kernel's energy drifted by {drifted:.1%}, and the rest may have too")
    rows = [m for m in measured if m.step.role not in (IDLE, REFERENCE)]
    training = [m.step.name for m in rows if m.step.role == TRAINING]
    if not training:
        raise InputError(f"{path}: no training kernel has been measured; run `calibrate` again")

    # One source for all rows: a term that only some of them had would absorb the difference.
    counts = {m.step.name: _counted(folder, m.step.name) for m in rows}
    if 2 * sum(bool(counts[name]) for name in training) <= len(training):
        counts = {m.step.name: m.designed for m in rows}
        lacking = [term for term in TERMS if not any(term in own for own in counts.values())]
        doubt("without Nsight Compute's counts, it uses those known by design")
        doubt("the model will lack the terms that only Nsight Compute counts", lacking)
    often = Counter(term for name in training for term in counts[name])
    terms = [term for term in TERMS if 2 * often[term] > len(training)]
    left_out = [name for name, own in counts.items() if not own or not own.keys() >= {*terms}]
    doubt(f"{len(left_out)} kernels lack counts, and are left out", left_out)
    rows = [m for m in rows if m.step.name not in left_out]
    return KernelTable(
        source=str(path),
        names=tuple(m.step.name for m in rows),
        seconds=np.array([m.seconds for m in rows]),
        joules=np.array([m.watts * m.seconds for m in rows]),
        counts={term: np.array([counts[m.step.name][term] for m in rows]) for term in terms},
        gpu=folder.manifest.gpu,
        roles=tuple(m.step.role for m in rows),
        flags=tuple(m.flags for m in rows),
        idle_watts=next((m.watts for m in measured if m.step.role == IDLE), None),
        power_limit_watts=folder.manifest.power_limit_watts,
    )

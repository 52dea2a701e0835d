"""A calibration's folder: a manifest, and a file for each run and for each kernel's counters."""

from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, ValidationError

from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import read_text, write_whole

FORMAT_VERSION = 1
IDLE, REFERENCE = "idle", "reference"  # roles of runs, besides those of a `Table`
_FILE_LIMIT = 16 * 2**20

Name = Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,100}$")]
Count = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Step(BaseModel):
    name: Name
    role: str
    benchmark: Name | None  # none for an idle card


class Versioned(BaseModel):
    version: int


class Manifest(Versioned):
    gpu: str
    uuid: str
    driver: str
    power_limit_watts: float | None
    suite: str  # a hash of the kernels' sources, and of what sizes them
    quick: bool
    steps: list[Step]  # in the order of running


class Run(BaseModel):
    """Times are on the clock of the samples."""

    begin: float  # of the window, after the warm-up
    end: float
    launches: Annotated[int, Field(ge=0)]  # in the window
    counts: dict[str, Count]  # of one launch, by design
    samples: list[dict[str, float | int | None]]  # the fields of `power.Sample`


class Launch(BaseModel):
    kernel: str
    counters: dict[str, float]


class Counted(BaseModel):
    """What Nsight Compute saw of one launch of a benchmark."""

    kernels: list[Launch]


Record = TypeVar("Record", bound=BaseModel)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.manifest = path, path / "calibration.json"

    def run(self, name: str) -> Path:
        return self.path / "runs" / f"{name}.json"

    def counters(self, benchmark: str) -> Path:
        return self.path / "counters" / f"{benchmark}.json"

    def read_manifest(self) -> Manifest:
        if not self.manifest.is_file():
            raise InputError(
                f"{self.path}: no {self.manifest.name} here; give a folder from `gpuvec energy "
                "calibrate`, or a table"
            )
        if read(Versioned, self.manifest).version != FORMAT_VERSION:
            raise InputError(
                f"{self.manifest}: version: this gpuvec reads format {FORMAT_VERSION}; upgrade it"
            )
        return read(Manifest, self.manifest)


def read(kind: type[Record], path: Path) -> Record:
    try:
        return kind.model_validate_json(read_text(path, _FILE_LIMIT))
    except ValidationError as error:
        fault = error.errors()[0]
        raise damaged(path, ": ".join([*map(str, fault["loc"]), fault["msg"]])) from None


def damaged(path: Path, how: str) -> InputError:
    return InputError(f"{path}: damaged ({how}); delete it, and run the calibration again")


def save(record: BaseModel, path: Path) -> None:
    with write_whole(path) as file:
        file.write(record.model_dump_json() + "\n")

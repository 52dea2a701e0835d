"""What a sweep folder says of itself. docs/sweeps.md describes each field."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gpuvec.inputs.document import FROM_DICT, plain
from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.files import read_text, write_whole
from gpuvec.runtime.version import VERSION
from gpuvec.studies.jobs import SIMULATORS
from gpuvec.studies.sweeps.experiment import MAX_POINTS, MAX_ROWS, Cell, Experiment

NAME = "_manifest.json"  # Parquet readers skip names that begin with _ or a dot
SCENARIO = "_scenario.json"  # for replays, where the scenario has no file of its own
FORMAT_VERSION = 1
_FILE_LIMIT = 2**30
_ABSENT = object()


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=())

    format: Literal["gpuvec-sweep"] = "gpuvec-sweep"
    version: int = FORMAT_VERSION
    experiment: str = ""  # a hash of `identity`, which every part carries
    gpuvec_version: str
    kind: str
    model_version: int
    name: str
    source: str
    source_sha256: str | None  # None for a bundled scenario
    config: str | None
    settings: list[tuple[str, Any]]
    scenario: dict[str, Any]
    variants: list[dict[str, Any]] | None  # the scenario at each point of an omnetpp.ini
    inputs: dict[str, str]
    grid: dict[str, list[Any]]
    points: list[dict[str, Cell]] = Field(min_length=1, max_length=MAX_POINTS)
    first_seed: int = Field(ge=0)
    seeds: int = Field(ge=1)
    shards: int = Field(1, ge=1)
    devices: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _readable(self) -> Self:
        if self.kind not in SIMULATORS or self.seeds * len(self.points) > MAX_ROWS:
            raise ValueError("its kind or its size is not one that gpuvec writes")
        return self

    @property
    def keys(self) -> list[str]:
        return list(self.points[0])

    @property
    def identity(self) -> dict[str, Any]:
        """All that the rows depend on, under the names that messages give it."""
        return {
            "the kind": self.kind,
            "the model version": self.model_version,
            "the scenario's name": self.name,
            "the first seed": self.first_seed,
            "the grid": [f"{path}={_listed(values)}" for path, values in self.grid.items()],
            "": _without_description(self.scenario),
            "point": self.points,
            "variant": list(map(_without_description, self.variants or [])),
            "the hash of": self.inputs,
        }

    def difference(self, new: Self) -> str | None:
        """The first one, but for the model's version: two versions may give the same rows."""
        new = new.model_copy(update={"model_version": self.model_version})
        for name, old in self.identity.items():
            if found := _difference(old, new.identity[name], whole=name == "the grid"):
                path, there, here = found
                return f"{' '.join(filter(None, [name, path]))} is {there} there, and {here} here"
        return None


def _listed(values: list[Any]) -> str:
    return ",".join(value if isinstance(value, str) else json.dumps(value) for value in values)


def _without_description(content: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in content.items() if key != "description"}


def _difference(old: Any, new: Any, whole: bool = False) -> tuple[str, str, str] | None:
    """The first path at which they differ, and what each has there."""
    if old == new:
        return None
    if whole:
        return "", quote(" ".join(old)), quote(" ".join(new))
    if isinstance(old, list) and isinstance(new, list):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if found := _difference(old.get(key, _ABSENT), new.get(key, _ABSENT)):
                return f"{key}.{found[0]}".rstrip("."), *found[1:]
    return "", *("absent" if x is _ABSENT else quote(x) for x in (old, new))  # type: ignore[return-value]


def file_hash(path: Path) -> str | None:
    """None where there is no such file, or it is a pipe."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def describe(experiment: Experiment, shards: int) -> Manifest:
    base, document = experiment.base, experiment.base.document
    source = document.path
    scenarios = [base, *experiment.scenarios]
    inputs = {path for own in scenarios for path in own.document.files.values()}
    hashes = {}
    for path in sorted(inputs):
        name = path.relative_to(document.folder) if path.is_relative_to(document.folder) else path
        if (found := file_hash(path)) is None:
            raise InputError(f"{path}: a sweep must be able to read this again; save it as a file")
        hashes[name.as_posix()] = found
    contents = [plain(own.document.content) for own in experiment.variants if document.config]
    manifest = Manifest(
        gpuvec_version=VERSION,
        kind=base.kind,
        model_version=SIMULATORS[base.kind].VERSION,
        name=base.name,
        source=str(source.absolute()) if source and source.is_file() else document.source,
        source_sha256=file_hash(source) if source else None,
        config=document.config,
        settings=plain(document.settings),
        scenario=plain(document.content),
        variants=contents or None,
        inputs=hashes,
        grid=experiment.grid,
        points=experiment.points,
        first_seed=experiment.seeds.start,
        seeds=len(experiment.seeds),
        shards=shards,
    )
    text = json.dumps(manifest.identity, sort_keys=True)
    return manifest.model_copy(update={"experiment": hashlib.sha256(text.encode()).hexdigest()})


def read_manifest(folder: Path) -> Manifest:
    path = folder / NAME
    damaged = "restore it from a copy, or run the sweep again in a new folder"
    try:
        content = json.loads(read_text(path, _FILE_LIMIT))
    except (json.JSONDecodeError, RecursionError):
        raise InputError(f"{path}: not valid JSON; {damaged}") from None
    if isinstance(content, dict) and content.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(
            f"{path}: this sweep has format {quote(content['version'])}, and this gpuvec reads "
            f"format {FORMAT_VERSION}; upgrade gpuvec"
        )
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"])) or "the manifest"
        raise InputError(f"{path}: {key}: {fault['msg']}; {damaged}") from None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    if manifest.source == FROM_DICT:
        with write_whole(folder / SCENARIO) as file:
            print(json.dumps(manifest.scenario, indent=1), file=file)
    with write_whole(folder / NAME) as file:
        print(json.dumps(manifest.model_dump(), indent=1), file=file)

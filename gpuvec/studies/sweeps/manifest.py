"""What a sweep's folder says of itself, and its copy of the scenario. See docs/sweeps.md.

Format 1 had no `copies`, `choices` or `foreseen`. It is read with their defaults, and a sweep that
goes on in such a folder brings it to format 2.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gpuvec.inputs.document import plain, with_files
from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.files import RANK_FILE, read_text, write_bytes, write_whole
from gpuvec.results.remarks import Concern, Remark
from gpuvec.runtime.simulator import Scenario
from gpuvec.runtime.version import VERSION
from gpuvec.studies.importing import reference
from gpuvec.studies.simulators import SIMULATORS
from gpuvec.studies.sweeps.experiment import MAX_POINTS, MAX_ROWS, Experiment, Scalar, as_cells
from gpuvec.studies.variants import role_of

NAME, COPIES = "_manifest.json", "_scenario"  # Parquet readers skip names that begin with _
FORMAT_VERSION = 2
_FILE_LIMIT = 2**30
_ABSENT = object()


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=())


class PolicyRecord(_Record):
    """A user's own policy."""

    name: str
    version: int
    parameters: dict[str, Any]  # all of them, as they were checked
    reference: str  # MODULE:CLASS. It is printed in replay commands, and never imported


class ChoiceRecord(_Record):
    """What choosing its policies made of one variant, beyond what its `router` column says."""

    settings: list[tuple[str, Any]] = []
    policies: dict[str, PolicyRecord] = {}  # by role


class Manifest(_Record):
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
    choices: list[ChoiceRecord] = Field([ChoiceRecord.model_construct()], min_length=1)
    inputs: dict[str, str]
    copies: dict[str, str] | None = None  # the hash of each file, by its name in the scenario
    grid: dict[str, list[Any]]
    points: list[dict[str, Scalar]] = Field(min_length=1, max_length=MAX_POINTS)
    foreseen: dict[int, list[Remark]] = {}  # by point, for those under a user's own policy
    first_seed: int = Field(ge=0)
    seeds: int = Field(ge=1)
    shards: int = Field(1, ge=1)
    devices: list[str] = []

    @model_validator(mode="after")
    def _readable(self) -> Self:
        if self.kind not in SIMULATORS or self.seeds * len(self.points) > MAX_ROWS:
            raise ValueError("its kind or its size is not one that gpuvec writes")
        for path, values in self.grid.items():
            if not {point.get(path) for point in self.points} <= set(as_cells(values)):
                raise ValueError(f"a point's {path} is not in its grid")
        return self

    @property
    def keys(self) -> list[str]:
        return list(self.points[0])

    @property
    def identity(self) -> dict[str, Any]:
        """All that the rows depend on, under the names that messages give it."""
        identity = {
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
        for number, choice in enumerate(self.choices):
            whose = f"variant {number}'s" if len(self.choices) > 1 else "the"
            for role, policy in choice.policies.items():
                identity[f"{whose} {role}'s"] = policy.model_dump(exclude={"reference"})
            if keys := {path: value for path, value in choice.settings if not role_of(path)}:
                identity[f"{whose} choice of"] = keys
        return identity

    def difference(self, new: Self) -> str | None:
        """Describe the first difference. Two versions of a model may give the same rows."""
        olds = self.identity
        news = new.model_copy(update={"model_version": self.model_version}).identity
        for own in olds, news:
            own["the grid"] = " ".join(own["the grid"])  # to be shown whole
        for name in olds | news:
            for path, *values in _differences(olds.get(name, {}), news.get(name, {})):
                there, here = ("absent" if own is _ABSENT else quote(own) for own in values)
                return f"{name} {path}".strip() + f" is {there} there, and {here} here"
        return None

    def with_copies(self, value: Any, path: str = "") -> Any:
        """The value at a dotted path, with its files named as they are among the copies."""
        return with_files(value, self.copy_of, path.rpartition(".")[2])

    def copy_of(self, name: str) -> str:
        """A file keeps its name, unless that leads out of the folder or is the scenario's."""
        path = Path(name)
        taken = re.fullmatch(rf"{re.escape(self.name)}(-\d+)?\.json", path.as_posix())
        if not self.copies or not (taken or path.is_absolute() or ".." in path.parts):
            return name
        if name in self.copies:  # a trace's ranks stay together
            return f"{_short(path.parent if RANK_FILE.fullmatch(path.name) else path)}/{path.name}"
        folders = {own.parent for own in map(Path, self.copies) if RANK_FILE.fullmatch(own.name)}
        if path in folders:
            return _short(path)
        return f"{_short(path.parent)}/{path.name}" if path.parent in folders else name

    def scenario_files(self) -> dict[str, bytes]:
        """The scenario's copy by its name or, of an omnetpp.ini, a copy for each variant."""
        contents = self.variants or [self.scenario]
        numbers = [f"-{at}" * (len(contents) > 1) for at in range(len(contents))]
        return {
            f"{self.name}{number}.json": f"{json.dumps(self.with_copies(own), indent=1)}\n".encode()
            for number, own in zip(numbers, contents, strict=True)
        }


def _listed(values: list[Any]) -> str:
    return ",".join(value if isinstance(value, str) else json.dumps(value) for value in values)


def _without_description(content: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in content.items() if key != "description"}


def _differences(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield each dotted path at which they differ, and what each has there."""
    if old == new:
        return
    if isinstance(old, list) and isinstance(new, list):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key, _ABSENT), new.get(key, _ABSENT), f"{path}{key}.")
    else:
        yield path.removesuffix("."), old, new


def _short(path: Path) -> str:
    return hashlib.sha256(bytes(path)).hexdigest()[:12]


def file_hash(path: Path) -> str | None:
    """Give a file's SHA-256, or None where there is no such file or it is a pipe."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def manifest_of(experiment: Experiment, shards: int) -> Manifest:
    base, document = experiment.base, experiment.base.document
    files = {k: v for own in (base, *experiment.scenarios) for k, v in own.document.files.items()}
    inputs, copies = {}, {}
    for name, path in files.items():
        if (found := file_hash(path)) is None:
            raise InputError(f"{path}: a sweep must be able to read this again; save it as a file")
        path = path.relative_to(document.folder) if path.is_relative_to(document.folder) else path
        inputs[path.as_posix()] = copies[name] = found
    source = document.path
    contents = [plain(own.document.content) for own in base.variants if document.config]
    choices = [_choice(base, variant) for variant in base.variants]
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
        choices=choices if any(own.settings or own.policies for own in choices) else choices[:1],
        inputs=inputs,
        copies=copies,
        grid=experiment.grid,
        points=experiment.points,
        foreseen={
            point: [r for r in experiment.remarks.foreseen[point] if r.kind != Concern.FORECAST]
            for point, scenario in enumerate(experiment.scenarios)
            if scenario.document.policies
        },
        first_seed=experiment.seeds.start,
        seeds=len(experiment.seeds),
        shards=shards,
    )
    text = json.dumps(manifest.identity, sort_keys=True)
    return manifest.model_copy(update={"experiment": hashlib.sha256(text.encode()).hexdigest()})


def _choice(base: Scenario, variant: Scenario) -> ChoiceRecord:
    earlier, keys = (
        [each for each in own.document.settings if not role_of(each[0])] for own in (base, variant)
    )
    router = "routing.policy", variant.keys.get("router")
    settings, policies = [each for each in keys[len(earlier) :] if each != router], {}
    for role, (cls, given) in variant.document.policies.items():
        settings += [(f"{role}.{key}", value) for key, value in given.items()]
        policies[role] = PolicyRecord(
            name=cls.name,
            version=cls.version,
            parameters=plain(dict(getattr(variant, role))),
            reference=reference(cls),
        )
    return ChoiceRecord(settings=plain(settings), policies=policies)


def read_manifest(folder: Path) -> Manifest:
    path = folder / NAME
    damaged = "restore it from a copy, or run the sweep again in a new folder"
    try:
        content = json.loads(read_text(path, _FILE_LIMIT))
    except (json.JSONDecodeError, RecursionError):
        raise InputError(f"{path}: not valid JSON; {damaged}") from None
    if isinstance(content, dict) and content.get("version", 1) not in (1, FORMAT_VERSION):
        raise InputError(
            f"{path}: this sweep has format {quote(content['version'])}, and this gpuvec reads "
            f"formats up to {FORMAT_VERSION}; upgrade gpuvec"
        )
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"])) or "the manifest"
        raise InputError(f"{path}: {key}: {fault['msg']}; {damaged}") from None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_bytes(folder / NAME, f"{json.dumps(manifest.model_dump(), indent=1)}\n".encode())


def write_copies(folder: Path, manifest: Manifest, originals: Path) -> None:
    """Copy the scenario and its files into the folder, unless they are there as they should be."""
    for name, known in (manifest.copies or {}).items():
        if file_hash(copy := folder / COPIES / manifest.copy_of(name)) != known:
            with (originals / name).open("rb") as original, write_whole(copy) as file:
                shutil.copyfileobj(original, file.buffer)
    for name, data in manifest.scenario_files().items():
        if not (copy := folder / COPIES / name).is_file() or copy.read_bytes() != data:
            write_bytes(copy, data)

"""A scenario as plain JSON: finding it, reading it, and changing it by dotted paths."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from gpuvec.inputs.errors import InputError, blaming, check_limit, quote, suggest, warn
from gpuvec.inputs.files import data_folder, rank_files, read_text, shipped_models

FILE_LIMIT = 64 * 2**20
MAX_VALUES = 5_000_000
MAX_NESTING = 32
_TOO_DEEP = f"nested too deeply; use at most {MAX_NESTING} levels of lists and objects"
_NESTED = (dict, list, tuple)
_REMEMBERED = 16
_FILE_KEYS = ("file", "model", "counts", "groups")
# Sections that may be written as true, false, or the text of their chief key.
_CHIEF_KEYS = {
    "scheduler.checkpoint": "interval",
    "scheduler.preemption": "mode",
    "jobs.resample": "by",
}
_FABRIC = '{"topology": {"file": "x.topo"}, "workloads": [{"type": "flows", "file": "x.cm"}]}'
_POOL = '{"kind": "pool", "hosts": [{"count": 16, "gpus": 8}], "jobs": {"file": "log.csv"}}'
_TRACE = '{"workloads": [{"type": "trace", "file": "x.goal"}]}'
_NAMED_IN = {".cm": _FABRIC, ".topo": _FABRIC, ".csv": _POOL, ".swf": _POOL}
_NAMED_IN |= {".goal": _TRACE, ".et": _TRACE.replace("x.goal", "PREFIX")}
FROM_DICT = "<dict>"  # the source of a scenario that has no file

Part = TypeVar("Part")


class OwnPolicy(NamedTuple):
    """One that a caller hands over. It is no part of the content, so a file cannot name one."""

    cls: type[Any]
    parameters: dict[str, Any]  # as they were typed


@dataclass(frozen=True)
class Document:
    """A scenario as it was typed. A change gives a new document, which shares the other parts."""

    name: str
    source: str  # what messages call it: a file as it was typed, or a bundled name
    folder: Path  # what the file names inside it are relative to
    content: dict[str, Any]
    origin: Literal["file", "bundled", "dict"] = "dict"
    config: str | None = None  # of an omnetpp.ini
    settings: tuple[tuple[str, Any], ...] = ()  # how it differs from its source, in order
    policies: Mapping[str, OwnPolicy] = field(default_factory=dict)  # by role
    # What `once` has made. It is no part of its value, and its changed copies share it.
    _made: dict[str, list[Any]] = field(default_factory=dict, compare=False, repr=False)

    @property
    def path(self) -> Path | None:
        """The user's file that it was read from."""
        return Path(self.source) if self.origin == "file" else None

    @property
    def files(self) -> dict[str, Path]:
        """The path of each file that its content names, by that name.

        A trace's folder or prefix stands for the files of its ranks.
        """
        files = {}
        for name in _file_names(self.content):
            path = self.file(name)
            for rank in (ranks := rank_files(path)):
                folder = Path(name) if rank.parent == path else Path(name).parent
                files[(folder / rank.name).as_posix()] = rank
            files |= {} if ranks else {name: path}
        return files

    @property
    def inputs(self) -> list[Path]:
        """Its own file and those that it names, which no output may replace."""
        return [*filter(None, [self.path]), *self.files.values()]

    def file(self, name: str | Path) -> Path:
        """The path of a file that it names."""
        return self.folder / name

    def changed(self, overrides: Mapping[str, Any]) -> "Document":
        """A document with new values at these dotted paths."""
        content = self.content | {role: own.parameters for role, own in self.policies.items()}
        for path, value in overrides.items():
            with blaming(f"{self.source}: cannot set {quote(path)}"):
                content, old = _assigned(content, path, value)
            _warn_of_dropped_keys(self.source, path, old, value)
        policies = {
            role: OwnPolicy(own.cls, content.pop(role)) for role, own in self.policies.items()
        }
        settings = *self.settings, *overrides.items()
        return replace(self, content=content, settings=settings, policies=policies)

    def under(self, role: str, cls: type[Any] | None) -> "Document":
        """With a caller's own class in that role and no parameters set, or with None there."""
        policies = {key: own for key, own in self.policies.items() if key != role}
        settings = tuple(each for each in self.settings if each[0].partition(".")[0] != role)
        own = {} if cls is None else {role: OwnPolicy(cls, {})}
        return replace(self, settings=settings, policies=policies | own)

    def once(self, name: str, key: Any, make: Callable[[], Part]) -> Part:
        """A costly part that depends only on `key`, made once for all the points of a grid."""
        latest: list[tuple[Any, Part]] = self._made.setdefault(name, [])
        for known, part in latest:
            if known == key:
                return part
        latest[:] = [(key, fresh := make()), *latest[: _REMEMBERED - 1]]
        return fresh


def bundled() -> dict[str, Path]:
    """The scenarios that ship with gpuvec, by name."""
    return {path.stem: path for path in sorted(data_folder("scenarios").glob("*/*.json"))}


def read_document(name_or_path: str | Path, overrides: Mapping[str, Any]) -> Document:
    """Read a file or, where there is none of that name, a bundled scenario."""
    source, path = str(name_or_path), Path(name_or_path)
    folder, names = path.parent, bundled()
    if is_bundled := source.lower() in names and not path.is_file():
        path = names[source.lower()]
    elif example := _NAMED_IN.get(path.suffix.lower()):
        raise InputError(f"{source}: not a scenario; name it in one, such as {example}")
    elif source == path.stem and len(source) < 100 and not path.exists():
        raise InputError(f"{source}: no such file or bundled scenario; {suggest(source, names)}")
    content = parse_object(read_text(path, FILE_LIMIT), source)
    document = Document(path.stem, source, folder, content, "bundled" if is_bundled else "file")
    return document.changed(overrides)


def make_document(given: Mapping[str, Any], overrides: Mapping[str, Any]) -> Document:
    """Of a dict, whose files are relative to the working folder as it is at this call."""
    with blaming(FROM_DICT):
        content = with_files(plain(dict(given)), lambda name: str(Path(name).absolute()))
    return Document("dict", FROM_DICT, Path(), content).changed(overrides)


def parse_object(text: str, source: str, what: str = "") -> dict[str, Any]:
    """A scenario's JSON, or that of `what`."""
    values = sum(map(text.count, ",[{"))  # one of these comes before each
    check_limit(values, MAX_VALUES, source, "values", "put long lists of flows in a .cm file")
    try:
        content = json.loads(text, object_pairs_hook=_without_repeats, parse_int=_integer)
        _check_nesting(content, MAX_NESTING)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{source}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}); "
            + (f"save {what} again, whole" if what else _json_remedy(error))
        ) from None
    except RecursionError:
        raise InputError(f"{source}: {_TOO_DEEP}") from None
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None
    if not isinstance(content, dict):
        remedy = "check the file's name" if what else "`gpuvec scenarios` has examples"
        raise InputError(f"{source}: {what or 'a scenario'} is one JSON object; {remedy}")
    return content


def _json_remedy(error: json.JSONDecodeError) -> str:
    before, after = error.doc[max(error.pos - 2, 0) : error.pos], error.doc[error.pos :][:1]
    if not error.doc.strip():
        return "the file is empty, and `gpuvec scenarios NAME` prints a scenario to start from"
    if "escape" in error.msg:
        return "write a path with / in place of \\"
    if re.fullmatch(r"\d,\d", before + after):
        return "write a number with a point for decimals and no comma"
    if before[-1:].isdigit() and after.isalpha():
        return 'put a number and its unit in double quotes, as in "4KiB"'
    if not error.doc[error.pos :].strip():
        return "it ends too soon, so check that the file is whole and its brackets pair up"
    return "use double quotes, commas between entries, and no comments or trailing commas"


def _integer(digits: str) -> int:
    if len(digits) > 1000:
        raise ValueError(f"{quote(digits)} has too many digits; write a smaller number")
    return int(digits)


def _check_nesting(value: Any, levels: int) -> None:
    """So that no later step, down to quoting a value in a message, can overflow the stack."""
    nested = isinstance(value, _NESTED)
    if levels < nested:
        raise ValueError(_TOO_DEEP)
    if nested:
        for inner in value.values() if isinstance(value, dict) else value:
            if isinstance(inner, _NESTED):
                _check_nesting(inner, levels - 1)


def parse_value(text: str) -> Any:
    """A value typed on a command line: JSON, or else words whose quotes the shell has removed."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, RecursionError):
        listed = text.startswith("[") and text.endswith("]")
        return [item.strip() for item in text[1:-1].split(",")] if listed else text


def typed_value(value: Any) -> str:
    """The text that `parse_value` reads as `value`."""
    as_it_is = isinstance(value, str) and parse_value(value.strip()) == value
    return str(value) if as_it_is else json.dumps(value, separators=(",", ":"))


def plain(value: Any) -> Any:
    """As it would come back from JSON."""

    def convert(other: Any) -> Any:
        if hasattr(other, "tolist"):
            return other.tolist()
        if isinstance(other, Path | Mapping):
            return str(other) if isinstance(other, Path) else dict(other)
        raise InputError(f"{quote(other)} cannot be stored; use numbers, text, lists and dicts")

    _check_nesting(value, MAX_NESTING)
    try:
        return json.loads(json.dumps(value, default=convert))
    except TypeError as error:  # of a key
        raise InputError(f"{error}; use text") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quote(key)} appears twice in one object; keep one")
    return content


def in_full(path: str, section: object) -> Any:
    """The section at that path as an object or null, if it is written in short."""
    if path not in _CHIEF_KEYS or isinstance(section, dict | list | None):
        return section
    if isinstance(section, bool):
        return {} if section else None
    return {_CHIEF_KEYS[path]: section}


def _assigned(content: dict[str, Any], path: str, value: Any) -> tuple[dict[str, Any], Any]:
    """The new content, and the value that it replaces."""
    parts, root = path.split("."), dict(content)
    _check_nesting(value, MAX_NESTING - len(parts))
    try:
        value = deepcopy(value)
    except TypeError:
        raise ValueError(f"{quote(value)} is not a number, text, a list or a dict") from None
    node: Any = root
    for depth, part in enumerate(parts):
        above = ".".join(parts[:depth])
        key: Any = part
        if isinstance(node, list):
            if not part.isdecimal() or (key := int(part)) >= len(node):
                raise ValueError(f"{above} is a list of {len(node)}; use an index below that")
            old = node[key]
        elif isinstance(node, dict) and not part.isdecimal():
            old = node.get(key)
        else:
            raise ValueError(f"{above or 'the scenario'} has no entry {part}; set the whole value")
        if depth == len(parts) - 1:
            node[key] = value
        else:
            old = in_full(".".join(parts[: depth + 1]), old)
            node[key] = {} if old is None and isinstance(node, dict) else copy(old)
            node = node[key]
    return root, old


def _warn_of_dropped_keys(source: str, path: str, old: Any, new: Any) -> None:
    """A dict replaces a whole section, where its writer may have meant to change one key.

    One that names a `file` or a `type` is plainly a new section.
    """
    if not (isinstance(old, dict) and isinstance(new, dict)) or {"file", "type"} & set(new):
        return
    if dropped := [str(key) for key in old if key not in new]:
        warn(
            f"{source}: setting {path} replaces the whole section, and drops its "
            f"{', '.join(dropped)}; to keep them, set a key by its dotted path, as in "
            f"{path}.{next(iter(new or old))}"
        )


def _is_file(key: object, value: object) -> bool:
    """A shipped energy model's name is none."""
    if key not in _FILE_KEYS or not isinstance(value, str | Path):
        return False
    return key != "model" or str(value).lower() not in shipped_models()


def _file_names(node: Any) -> Iterator[str]:
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(value, _NESTED):
            yield from _file_names(value)
        elif _is_file(key, value):
            yield str(value)


def with_files(node: Any, rename: Callable[[str], str], key: str = "") -> Any:
    """A scenario's content, with other names for the files in it."""
    if isinstance(node, dict):
        return {name: with_files(value, rename, name) for name, value in node.items()}
    if isinstance(node, list):
        return [with_files(value, rename) for value in node]
    return rename(str(node)) if _is_file(key, node) else node

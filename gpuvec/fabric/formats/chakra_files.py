"""Finds the file of each rank of a Chakra trace, unpacks it, and parses its messages."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

from gpuvec.inputs.errors import InputError, check_limit, quote
from gpuvec.inputs.files import RANK_FILE, rank_files
from gpuvec.inputs.units import show_size

MAX_UNPACKED = 8 * 2**30  # of all files of a trace
MAX_MESSAGE = 64 * 2**20
MAX_MEMBERS = 100_000  # of an archive
_ARCHIVES = (".tar", ".tar.gz", ".tgz")
_AGAIN = "the file is cut off or damaged, so copy it again"
# An attribute's kinds of value. Their fields have the odd numbers from 3, and lists the even ones.
_VALUES = (
    *("double", "float", "int32", "int64", "uint32", "uint64", "sint32", "sint64"),
    *("fixed32", "fixed64", "sfixed32", "sfixed64", "bool", "string"),
)
# The fields that gpuvec reads, by number. A * marks one that repeats.
_MESSAGES = {
    "Flags": {1: "*bool values"},
    "Attribute": {
        1: "string name",
        **{3 + 2 * place: f"{kind} as_{kind}" for place, kind in enumerate(_VALUES)},
        28: "Flags as_flags",
    },
    "Metadata": {1: "string version", 2: "*Attribute attributes"},
    "Inputs": {1: "bytes values"},
    "Node": {
        **{1: "uint64 id", 2: "bytes name", 3: "int32 type", 4: "*uint64 control"},
        **{5: "*uint64 data", 7: "uint64 micros", 8: "Inputs inputs", 10: "*Attribute attributes"},
    },
}


class RankFile(NamedTuple):
    rank: int
    name: str  # what messages call it
    messages: Iterator[Any]  # its metadata, and then its nodes


def is_chakra(path: Path) -> bool:
    return (
        path.is_dir()
        or not path.exists()
        or path.name.lower().endswith((".et", ".et.gz", *_ARCHIVES))
    )


@cache
def message_classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="chakra.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        if name == "Attribute":
            message.oneof_decl.add(name="value")
        for number, declared in fields.items():
            kind, called = declared.lstrip("*").split()
            own = message.field.add(name=called, number=number)
            own.label = field.LABEL_REPEATED if declared[0] == "*" else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                own.type, own.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                own.type = field.Type.Value(f"TYPE_{kind.upper()}")
            if called.startswith("as_"):
                own.oneof_index = 0
    return dict(message_factory.GetMessages([file]))


class _Budget:
    """Counts the bytes of a trace as they are unpacked."""

    def __init__(self, path: Path) -> None:
        self._path, self._spent = path, 0

    def spend(self, size: int) -> None:
        self._spent += size
        if self._spent > MAX_UNPACKED:
            raise InputError(
                f"{self._path}: unpacked, it is larger than the limit of "
                f"{show_size(MAX_UNPACKED)}; trace fewer steps or ranks"
            )


class _Headers(io.BufferedReader):
    """Keeps tarfile, which reads an extended header whole, from reading a huge one."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= MAX_MESSAGE:
            raise tarfile.ReadError("a header is too long")
        return super().read(size)


def open_ranks(path: Path, first_only: bool) -> Iterator[RankFile]:
    """Each must be read before the next is asked for. They are in order, unless archived."""
    budget = _Budget(path)
    if path.is_file() and path.name.lower().endswith(_ARCHIVES):
        yield from _archived(path, first_only, budget)
        return
    if not (files := [path] if path.is_file() else rank_files(path)):
        raise InputError(
            f"{path}: no such file, and no PREFIX.RANK.et in such a folder or with such a prefix; "
            "check the path"
        )
    ranks = _by_rank(path, [file.name for file in files], first_only)
    for rank, index in ranks.items():
        with _reading(files[index]), files[index].open("rb") as file:
            yield RankFile(rank, name := str(files[index]), _messages(name, file, budget))


def _archived(path: Path, first_only: bool, budget: _Budget) -> Iterator[RankFile]:
    with (
        _reading(path),
        path.open("rb") as file,
        _Headers(_unzipped(file)) as unpacked,
        tarfile.open(fileobj=unpacked, mode="r:") as archive,
    ):
        members, packed = [], _Budget(path)
        for count, member in enumerate(archive, start=1):
            packed.spend(member.size + member.offset_data - member.offset)
            check_limit(count, MAX_MEMBERS, path, "files or more", "archive the trace alone")
            if member.isfile() and RANK_FILE.fullmatch(PurePath(member.name).name):
                members.append(member)
        while block := unpacked.read(2**20):  # to gzip's checksum
            packed.spend(len(block))
        if not members:
            raise InputError(f"{path}: it holds no PREFIX.RANK.et; convert the trace to those")
        ranks = _by_rank(path, [member.name for member in members], first_only)
        for rank, index in sorted(ranks.items(), key=lambda own: own[1]):
            name, inner = f"{path}, {members[index].name}", archive.extractfile(members[index])
            assert inner is not None
            yield RankFile(rank, name, _messages(name, inner, budget))


def _by_rank(path: Path, names: list[str], first_only: bool) -> dict[int, int]:
    """The place of each rank's file among `names`."""
    places: dict[int, int] = {}
    prefixes = set()
    for place, name in enumerate(names):
        match = RANK_FILE.fullmatch(PurePath(name).name)
        prefix, rank = (match["prefix"], int(match["rank"])) if match else (name, 0)
        prefixes.add(prefix)
        if len(prefixes) > 1 or places.setdefault(rank, place) != place:
            other = names[0 if len(prefixes) > 1 else places[rank]]
            raise InputError(
                f"{path}: it holds both {quote(other)} and {quote(name)}; name one trace's prefix, "
                "and keep one file for each rank"
            )
    if first_only:
        return {min(places): places[min(places)]}
    if path.is_file() and (match := RANK_FILE.fullmatch(path.name)):
        whole = path.with_name(match["prefix"] or "_")
        if min(places) or len(rank_files(whole)) > 1:
            raise InputError(
                f"{path}: this is only rank {min(places)}; name the prefix {quote(whole.name)} for "
                'all ranks, or add "replicate": true to run this one on every GPU'
            )
    if len(places) <= max(places):
        missing = next(rank for rank in range(max(places)) if rank not in places)
        raise InputError(
            f"{path}: rank {missing} is missing, though there is a rank {max(places)}; add its "
            'file, or add "replicate": true to run the first rank on every GPU'
        )
    return dict(sorted(places.items()))


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError) as error:
        raise InputError(f"{name}: cannot unpack it ({error}); {_AGAIN}") from None
    except OSError as error:
        raise InputError(f"{name}: cannot read it ({error.strerror}); check the path") from None


def _unzipped(file: Any) -> Any:
    """Chakra's tools gzip a file without changing its name, so its first bytes decide."""
    return gzip.GzipFile(fileobj=file) if file.peek(3).startswith(b"\x1f\x8b\x08") else file


def _messages(name: str, packed: IO[bytes], budget: _Budget) -> Iterator[Any]:
    """Each follows its length. That is read here, so as to refuse a huge one before reading it."""
    from google.protobuf.message import DecodeError
    from google.protobuf.unknown_fields import UnknownFieldSet

    classes, at = message_classes(), 0
    parse, node = classes["Metadata"].FromString, classes["Node"].FromString
    with _reading(name):
        read = _unzipped(packed).read
        while byte := read(1):
            size, shift = byte[0] & 127, 7
            while byte and byte[0] > 127 and shift < 35:
                byte = read(1)
                size, shift = size | (ord(byte or b"\0") & 127) << shift, shift + 7
            if size > MAX_MESSAGE:
                raise InputError(
                    f"{name}, byte {at:,}: a message of {show_size(size)}, and the limit is "
                    f"{show_size(MAX_MESSAGE)}; check that this is a Chakra trace, and whole"
                )
            budget.spend(size)
            if len(data := read(size)) < size or not byte:
                raise InputError(f"{name}, byte {at:,}: it ends within this message; {_AGAIN}")
            try:
                message = parse(data)
            except DecodeError:
                remedy = "copy the file again, or convert it to Chakra 0.0.4"
                raise InputError(f"{name}, byte {at:,}: not a Chakra message; {remedy}") from None
            if not at and len(UnknownFieldSet(message)):
                remedy = "convert the trace again, to version 0.0.4 or later"
                raise InputError(f"{name}: it does not begin with Chakra's metadata; {remedy}")
            yield message
            parse, at = node, at + shift // 7 + size
    if not at:
        raise InputError(f"{name}: it is empty; {_AGAIN}")

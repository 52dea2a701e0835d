"""Reading users' files, writing results whole or not at all, and finding bundled data."""

import errno
import os
import re
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from io import StringIO
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from gpuvec.inputs.errors import InputError
from gpuvec.inputs.units import show_size

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NOT_TEXT = {
    **dict.fromkeys([".gz", ".bz2", ".xz", ".zst", ".zip", ".tgz"], "it is compressed; unpack it"),
    **dict.fromkeys([".xlsx", ".xls", ".ods"], "it is a spreadsheet; save it as CSV in UTF-8"),
    ".parquet": "it is Parquet; save it as CSV",
    ".ncu-rep": "it is a report; export it with `ncu --import REPORT --csv --page raw > x.csv`",
}
_MOST_WORDS = 1000  # that a line is split into; no format has so many
# One rank's file of a Chakra trace. Those that begin with a dot are what macOS adds to a copy.
RANK_FILE = re.compile(r"(?!\.)(?P<prefix>.*?)[._-]?(?P<rank>[0-9]{1,9})\.et(\.gz)?", re.IGNORECASE)


def data_folder(name: str) -> Path:
    """A folder that ships with gpuvec: inside the wheel, or else at the top of the checkout."""
    package = Path(__file__).resolve().parents[1]
    shipped = package / "_data" / name
    return shipped if shipped.is_dir() else package.parent / name


def rank_files(path: Path) -> list[Path]:
    """The ranks' files in a folder, or else those whose prefix the path is. A file has none."""

    def listed(folder: Path) -> dict[Path, str]:
        matches = {file: RANK_FILE.fullmatch(file.name) for file in sorted(folder.iterdir())}
        return {file: match["prefix"] for file, match in matches.items() if match}

    with suppress(OSError, ValueError):
        if path.is_dir() and (inside := listed(path)):
            return list(inside)
        if not path.is_file():
            prefix = path.name.rstrip("._-")
            return [file for file, own in listed(path.parent).items() if own == prefix]
    return []


def shipped_models() -> list[str]:
    """The names of the energy models that come with gpuvec."""
    return sorted(path.stem for path in (data_folder("energy") / "models").glob("*.json"))


def read_text(path: Path, limit: int) -> str:
    """A UTF-8 file of at most `limit` bytes."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            data = file.read(size or limit + 1) if size <= limit else b""
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"{path}: cannot read it ({reason}); check the path") from None
    if max(size, len(data)) > limit:
        remedy = _NOT_TEXT.get(path.suffix.lower(), "use a smaller file")
        raise InputError(f"{path}: larger than the limit of {show_size(limit)}; {remedy}")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_text(path, error.object.count(b"\n", 0, error.start) + 1) from None
    if (nul := text.find("\0")) >= 0:
        raise not_text(path, text.count("\n", 0, nul) + 1, "has a NUL byte, so is not UTF-8 text")
    return text


def not_text(path: Path, line: int, problem: str = "not UTF-8 text") -> InputError:
    if kind := _NOT_TEXT.get(path.suffix.lower()):
        return InputError(f"{path}: not text, as {kind}")
    return InputError(
        f"{path}, line {line}: {problem}; save the file as UTF-8 (in Excel, as 'CSV UTF-8'; "
        "in PowerShell, with | Out-File -Encoding utf8 in place of >)"
    )


def split_lines(text: str) -> Iterator[str]:
    """Lines with their endings, a block at a time so as to keep no second copy of the file."""
    blocks = re.finditer(r"(?s).{1,65536}[^\r\n]*(?:\r\n?|\n)?", text)
    return chain.from_iterable(StringIO(block[0], newline="") for block in blocks)


def split_words(
    lines: Iterable[str], comment: str, most: int = _MOST_WORDS
) -> Iterator[tuple[int, list[str]]]:
    """The number and words of each line that holds more than a comment."""
    for number, line in enumerate(lines, start=1):
        if words := line.partition(comment)[0].split(maxsplit=most):
            yield number, words


def write_csv(path: Path, inputs: Iterable[Path] = ()) -> AbstractContextManager[TextIO]:
    """Like `write_whole`, but never in place of an input file or of redirected standard output."""
    check_output(path, inputs)
    return write_whole(path)


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    if path.suffix.lower() in (".json", ".cm", ".topo", ".ini", ".swf"):
        raise InputError(f"{path}: this output is CSV, and could replace an input; end it in .csv")
    _check_unused(path, inputs)


def check_output_file(path: Path, suffix: str, inputs: Iterable[Path]) -> None:
    """That a file which is written only after a long computation can be."""
    if path.suffix.lower() != suffix or path.is_dir():
        raise InputError(f"{path}: name a file that ends in {suffix}")
    check_folder(path.parent)
    _check_unused(path, inputs)


def is_among(path: Path, files: Iterable[Path]) -> bool:
    """Whether it is one of those files, under any name."""
    present = os.path.exists  # Path.exists raises on a name that is too long
    return present(path) and any(map(path.samefile, filter(present, files)))


def _check_unused(path: Path, inputs: Iterable[Path]) -> None:
    if is_among(path, inputs):
        raise InputError(f"{path}: the scenario reads this file; choose another path")
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(1).st_mode) and os.path.samestat(os.fstat(1), path.stat()):
            raise InputError(f"{path}: standard output goes there already; choose another path")


def save_table(table: Any, file: TextIO) -> None:
    """A DataFrame as CSV. Text that a spreadsheet would take for a formula gets a leading '."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    def safe(column: Any) -> Any:
        risky = column.dtype.kind == "O" and any(as_text(x) is not x for x in column.unique())
        return column.map(as_text) if risky else column

    safe_table = table.assign(**{name: safe(column) for name, column in table.items()})
    safe_table.rename(columns=as_text).to_csv(file, index=False, lineterminator="\n")


def check_folder(path: Path) -> None:
    """That files can be written there, without making it."""
    nearest = next(folder for folder in (path, *path.absolute().parents) if os.path.lexists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{path}: not a folder that can be written to; choose another path")


def write_bytes(path: Path, data: Any) -> None:
    """Whole or not at all."""
    with write_whole(path) as file:
        file.buffer.write(data)


@contextmanager
def write_whole(path: Path) -> Iterator[TextIO]:
    """Open `path` so that it changes only if the block succeeds. A pipe is written directly."""
    file = None
    try:
        direct = path.exists() and not path.is_file()
        target = path.resolve()
        # Not the process's id, which processes on other machines can have too.
        draft = path if direct else target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w", encoding="utf-8", newline="") as file:
            yield file
            if not direct:  # or a power cut could leave the new name on an empty file
                file.flush()
                os.fsync(file.fileno())
        if not direct:
            draft.replace(target)
    except OSError as error:
        problem = f"{path}: cannot write it ({error.strerror})"
        if error.errno in _FULL:
            raise OSError(f"{problem}; make room on the disk") from None
        if file is None:
            raise InputError(f"{problem}; choose another path") from None
        raise
    finally:
        if file is not None and not direct:
            draft.unlink(missing_ok=True)

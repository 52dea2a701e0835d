"""The text of an ini file: its sections, the order of their entries, and its keys' wildcards."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import reduce
from itertools import accumulate
from operator import or_
from pathlib import Path
from typing import NamedTuple

from gpuvec.inputs.errors import InputError, blaming, check_limit, quote, suggest, warn
from gpuvec.inputs.files import read_text

FILE_LIMIT = 256 * 2**10
MAX_KEY = 200
GENERAL = "General"
STRING = r'"(?>(?:\\.|[^"\\])*)"'  # atomic: Debian 12's Python gets possessive groups wrong

_BEFORE_COMMENT = re.compile(rf'(?>(?:[^"#]|{STRING})*)')
_HEADING = re.compile(r"\[\s*+(?:(config)\s++)?([\w@-]{1,100})\s*+\]", re.IGNORECASE)
_STATEMENT = re.compile(r'\[|;|include\s|[^="$]++=')
MAX_SECTIONS = 100  # in one config, with its bases
MAX_ENTRIES = 1000
_TOKEN = re.compile(
    r"(?P<open>(?P<index>\[)|\{)(?P<low>[0-9]*)\.\.(?P<high>[0-9]*)(?(index)\]|\})"
    r"|\{(?P<negated>\^?)(?P<set>[^}]+)\}"
    r"|\*\*|\\?."
)


class IniEntry(NamedTuple):
    path: Path
    line: int
    section: str
    key: str
    value: str

    @property
    def location(self) -> str:
        return f"{self.path}, line {self.line}: {self.key}"

    def warn(self, problem: str) -> None:
        warn(f"{self.location}: {problem}")

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.location}: {problem}")


Sections = dict[str, list[IniEntry]]


def listed(entries: list[IniEntry]) -> str:
    return ", ".join(f"{e.key} (line {e.line})" for e in sorted(entries))


def read_config(path: Path, config: str | None) -> list[IniEntry]:
    """The entries of a config and of its bases, in the order in which they are tried."""
    sections = _sections(path)
    if config is None and len(sections) > 1:
        raise InputError(f"{path}: choose a config with -c: {', '.join(sections)}")
    if (config := GENERAL if config is None else config) not in sections:
        raise InputError(f"{path}: {_missing(config, sections)}")
    entries = [entry for name in _chain(path, sections, config) for entry in sections[name]]
    what = f"settings in [{config}] with its bases"
    check_limit(len(entries), MAX_ENTRIES, path, what, "use wildcards")
    return entries


def _sections(path: Path) -> Sections:
    """Each section's entries. Those above the first heading belong to [General]."""
    sections: Sections = {}
    section, headed = GENERAL, set()
    for number, text in _statements(path):
        with blaming(f"{path}, line {number}"):
            if text.startswith("["):
                if (section := _heading(text)) in headed:
                    raise ValueError(f"a second [{section}]; merge the two, or rename one")
                headed.add(section)
                sections.setdefault(section, [])
            else:
                entry = IniEntry(path, number, section, *_pair(text))
                sections.setdefault(section, []).append(entry)
    if not sections:
        raise InputError(f"{path}: it holds no settings; begin it with [General]")
    return {GENERAL: []} | sections


def _heading(text: str) -> str:
    if (match := _HEADING.fullmatch(text)) is None:
        raise ValueError(
            f"{quote(text)} is not a heading; write it like [Config Name], in one word"
        )
    prefix, name = match.groups()
    if name.lower() == GENERAL.lower() and name != GENERAL:
        raise ValueError(f"letter case matters in [{name}]; did you mean [{GENERAL}]?")
    if prefix not in (None, "Config"):
        raise ValueError(f"letter case matters in '{prefix}'; did you mean [Config {name}]?")
    return name


def _pair(text: str) -> tuple[str, str]:
    if text.startswith(";"):
        raise ValueError("';' does not start a comment in OMNeT++; use '#'")
    if re.match(r"include\s", text, re.IGNORECASE):
        raise ValueError("include is not supported; paste that file's lines in its place")
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and key.isprintable()):
        raise ValueError(f"{quote(text)} is not understood; write key = value, or a '#' before it")
    if len(key) > MAX_KEY:
        raise ValueError(f"the key is longer than the limit of {MAX_KEY} characters; shorten it")
    return key, value


def _statements(path: Path) -> Iterator[tuple[int, str]]:
    """Headings and entries, without comments, and with their indented continuations."""
    first, parts, depth = 0, list[str](), 0
    for number, line in _joined(path):
        end = match.end() if (match := _BEFORE_COMMENT.match(line)) else 0
        if line[end : end + 1] == '"':
            raise InputError(f'{path}, line {number}: a string is not closed; add the missing "')
        if not (text := line[:end].strip()):
            continue
        # OMNeT++ joins every indented line, but one that is whole can only be meant to stand alone.
        if not (parts and line[0].isspace() and (depth > 0 or not _STATEMENT.match(text))):
            if parts:
                yield first, " ".join(parts)
            first, parts, depth = number, [], 0
        parts.append(text)
        bare = re.sub(STRING, "", text)
        depth += bare.count("{") - bare.count("}")
    if parts:
        yield first, " ".join(parts)


def _joined(path: Path) -> Iterator[tuple[int, str]]:
    """Lines, each joined to the next where it ends in a backslash."""
    parts: list[str] = []
    lines = re.split(r"\r\n?|\n", read_text(path, FILE_LIMIT))
    for number, line in enumerate([*lines, ""], start=1):
        line = line.rstrip()
        if parts and "#" in re.sub(STRING, "", parts[-1]) and line.lstrip()[:1] not in ("", "#"):
            warn(
                f"{path}, line {number}: it is part of a comment, since the line above ends in a "
                "backslash; remove that, or put a '#' here too"
            )
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield number + 1 - len(parts), "".join(parts)
            parts = []


def unquote(text: str) -> str:
    return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if re.fullmatch(STRING, text) else text


def _missing(name: str, sections: Sections) -> str:
    return f"there is no config {quote(name)}; {suggest(name, sections)}"


def _extends(section: list[IniEntry]) -> IniEntry | None:
    found = [entry for entry in section if entry.key == "extends"]
    if len(found) > 1:
        raise found[1].error("given twice; list all the bases on one line, with commas")
    return found[0] if found else None


def _chain(path: Path, sections: Sections, config: str) -> list[str]:
    """OMNeT++ orders bases by C3 linearisation, which is what Python does for classes."""
    if entry := _extends(sections[GENERAL]):
        raise entry.error("[General] is the base of every config, and has none; remove the line")
    classes = {GENERAL: type(GENERAL, (), {})}

    def as_class(name: str, heirs: list[str]) -> type:
        if name in classes:
            return classes[name]
        if len(classes) + len(heirs) >= MAX_SECTIONS:
            raise InputError(f"{path}: [{config}] spans over {MAX_SECTIONS} sections; merge some")
        entry = _extends(sections[name]) or IniEntry(path, 0, name, "extends", GENERAL)
        if name in heirs:
            cycle = [*heirs[heirs.index(name) :], name]
            raise entry.error(f"{' extends '.join(cycle)}; break the cycle")
        if not entry.value:
            entry.warn("it names no base, so only [General] is inherited; name one")
        bases = []
        for base in unquote(entry.value).replace(",", " ").split() or [GENERAL]:
            if base not in sections:
                raise entry.error(_missing(base, sections))
            bases.append(as_class(base, [*heirs, name]))
        with suppress(TypeError):
            return classes.setdefault(name, type(name, tuple(bases), {}))
        raise entry.error(
            "these bases have no consistent order; list each once, and before those that it extends"
        )

    return [each.__name__ for each in as_class(config, []).__mro__[:-1]]


class Paths:
    """Matches OMNeT++'s wildcards against many dotted paths at once, without backtracking.

    The paths are laid end to end, and a set of positions in them is the bits of one integer.

    Each token of a pattern maps the positions reached so far to the next ones in a few integer
    operations, so the time is linear in the pattern.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self.paths = list(paths)
        text = "".join(f"{path}\n" for path in self.paths)
        self.starts = [0, *accumulate(len(path) + 1 for path in self.paths)]
        self.first = sum(1 << start for start in self.starts[:-1])
        zeros = {ord(char): "0" for char in set(text)}
        self.chars = {
            char: int(text[::-1].translate(zeros | {ord(char): "1"}), 2)
            for char in set(text) - {"\n"}
        }
        self.any = self._where(lambda char: True)
        self.undotted = self._where(lambda char: char != ".")
        self.digits = self._where(str.isdigit)
        self.numbers: dict[int, int] = defaultdict(int)  # where each can be read
        for match in re.finditer(r"(?=([0-9]+))", text):
            self.numbers[int(match[1])] |= 1 << match.start()

    def matching(self, pattern: str) -> list[str]:
        reached = self.first
        for token in _TOKEN.finditer(pattern):
            if not (reached := self._advance(reached, token)):
                return []
        bits = f"{reached:0{self.starts[-1]}b}"  # the highest position comes first
        ends = zip(self.paths, self.starts[1:], strict=True)
        return [path for path, end in ends if bits[-end] == "1"]

    def _where(self, wanted: Callable[[str], bool]) -> int:
        return reduce(or_, (bits for char, bits in self.chars.items() if wanted(char)), 0)

    def _step(self, reached: int, char: str) -> int:
        return (reached & self.chars.get(char, 0)) << 1

    def _advance(self, reached: int, token: re.Match[str]) -> int:
        if token[0] in ("*", "**"):
            # Adding a run of ones carries from the first position reached to the run's end.
            run = self.undotted if token[0] == "*" else self.any
            return reached | (((reached & run) + run) ^ run)
        if token[0] == "?":
            return (reached & self.undotted) << 1
        if token["index"]:
            return self._step(self._number(self._step(reached, "["), token), "]")
        if token["open"]:
            return self._number(reached, token)
        if token["set"]:
            spans = re.findall(r"(.)(?:-(.))?", token["set"])
            inside = self._where(lambda char: any(a <= char <= (b or a) for a, b in spans))
            return (reached & (self.any ^ inside if token["negated"] else inside)) << 1
        return self._step(reached, token[0][-1])

    def _number(self, reached: int, token: re.Match[str]) -> int:
        low, high = int(token["low"] or 0), float(token["high"] or "inf")
        fitting = reduce(or_, (bits for n, bits in self.numbers.items() if low <= n <= high), 0)
        return ((reached & fitting) + self.digits) & ~self.digits

"""Values as OMNeT++ writes them: constants, whose faults are ValueErrors, and `${...}` lists."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from itertools import product
from math import inf, prod

from gpuvec.inputs.errors import blaming, quote, suggest
from gpuvec.inputs.units import NANOSECONDS
from gpuvec.pool.formats.ini.lines import IniEntry, unquote

NUMBER = r"(?:[0-9]{1,20}(?:\.(?!\.)[0-9]{0,20})?|\.[0-9]{1,20})(?>[eE][+-]?[0-9]{1,2}|)"
MAX_VALUE = 200

_TERM = rf"({NUMBER})\s*+([^\W\d]*+)\s*+"
_QUANTITY = re.compile(rf"[+-]?\s*+(?>(?>{_TERM})+)")
_DECIMAL = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_SECONDS = {unit: NANOSECONDS[unit] for unit in ("ns", "us", "ms", "s")}
_TIMES: dict[str, int | Fraction] = {"ps": Fraction(1, 1000), **NANOSECONDS}
_RATES = {f"{prefix}bps": scale for prefix, scale in _DECIMAL.items()}
_SIZES = {
    prefix + unit: Fraction(scale, per_byte)
    for unit, per_byte in (("B", 1), ("b", 8))
    for prefix, scale in (_DECIMAL | _BINARY).items()
}
_MEANT = {"m": ["min", "ms"], "kb": ["kB", "KiB"], "\N{GREEK SMALL LETTER MU}s": ["us"]}
MAX_POINTS = 1000
MAX_BRACES = 4  # in one value
MAX_NAMES = 100

_NAME = r"[A-Za-z_]\w{0,99}+"
_BRACES = re.compile(rf"\$\{{(?:\s*+(?P<name>{_NAME})\s*+=)?(?P<body>[^{{}}]*+)\}}")
_PARALLEL = re.compile(rf"!\s*+({_NAME})\s*+$")
_BOUND = rf"\s*+([+-]?{NUMBER})\s*+((?>(?:(?!step)[A-Za-z])*))\s*+"
_RANGE = re.compile(rf"{_BOUND}\.\.{_BOUND}(?:step{_BOUND})?")
_PER_RUN = ("repetition", "runnumber", "seedset")


def _amount(text: str, units: Mapping[str, int | Fraction], example: str) -> Fraction:
    """A number with its unit, or a sum of several such as `1min 30s`."""
    terms = re.findall(_TERM, text) if len(text) <= MAX_VALUE and _QUANTITY.fullmatch(text) else []
    if not terms or (len(terms) > 1 and not all(unit for _, unit in terms)):
        if re.search(r"[(*/$?^]|\w\s*[+-]", text[:MAX_VALUE]):
            raise ValueError(
                f"{quote(text)} is an expression, which is not supported; write a constant like "
                f"{example}"
            )
        raise ValueError(f"{quote(text)} is not understood; write it like {example}")
    total = Fraction(0)
    for digits, unit in terms:
        number = Fraction(Decimal(digits))
        if not unit and unit not in units and number:
            raise ValueError(f"{quote(text)} has no unit; write it like {example}")
        if unit and unit not in units:
            near = [name for name in _MEANT.get(unit.casefold(), []) if name in units]
            near = near or [name for name in units if name.lower() == unit.lower()]
            remedy = f"did you mean {' or '.join(near)}?" if near else f"write it like {example}"
            raise ValueError(f"{quote(text)} has a wrong unit; {remedy}")
        total += number * units.get(unit, 0)
    return -total if text.startswith("-") else total


def _written(amount: int, units: Mapping[str, int]) -> str:
    """In the largest unit that loses nothing."""
    unit = [name for name, scale in units.items() if amount % scale == 0][-1 if amount else 0]
    return f"{amount // units[unit]}{unit}"


def time(text: str) -> str:
    return _written(round(_amount(text, _TIMES, "2s or 50us")), _SECONDS)


def rate(text: str) -> str:
    return _written(round(_amount(text, _RATES | {"Kbps": 10**3}, "100Mbps")), _RATES)


def size(text: str) -> str:
    if (amount := _amount(text, _SIZES | {"": 1}, "1500B")).denominator != 1:
        raise ValueError(f"{quote(text)} is not a whole number of bytes; B is bytes and b is bits")
    return f"{amount}B"


def whole(text: str, low: float = -inf, high: float = inf) -> int:
    if re.match(r"[+-]?0[0-9]", text):
        raise ValueError(f"{quote(text)} could be octal; remove the leading zero")
    if (amount := _amount(text, {"": 1}, "4")).denominator != 1:
        raise ValueError(f"{quote(text)} is not a whole number; write it like 4")
    if not low <= amount <= high:
        raise ValueError(f"{amount} is out of range; use {low} to {high:,}")
    return int(amount)


def cap(text: str) -> int | None:
    if (number := whole(text)) < -1:
        raise ValueError(f"{quote(text)} is negative; write a count, or -1 for no cap")
    return None if number == -1 else number


def choice(words: Iterable[str]) -> Callable[[str], str]:
    """One of a scenario's words, which an ini file writes in camel case."""
    known = {re.sub(r"_(.)", lambda match: match[1].upper(), word): word for word in words}

    def read(text: str) -> str:
        if (word := unquote(text)) not in known:
            raise ValueError(f"{quote(word)} is not supported; {suggest(word, known)}")
        return known[word]

    return read


@dataclass(frozen=True, order=True)
class _Braces:
    """One `${...}`. They sort in the order in which OMNeT++ nests its loops, outermost first."""

    rank: tuple[int, int]
    entry: IniEntry
    name: str | None  # that it defines
    body: str

    @cached_property
    def values(self) -> list[str]:
        values: list[str] = []
        with blaming(self.entry.location):
            for item in _split_list(_PARALLEL.sub("", self.body)):
                values += _item(item.strip(), MAX_POINTS - len(values))
        return values


class Iterations:
    def __init__(self, entries: list[IniEntry]) -> None:
        self.braces: dict[IniEntry, list[_Braces]] = {entry: [] for entry in entries}
        self.named: dict[str, _Braces] = {}
        for rank, entry in enumerate(entries):
            for match in _BRACES.finditer(entry.value):
                braces = _Braces((rank, match.start()), entry, name := match["name"], match["body"])
                self.braces[entry].append(braces)
                if name in _PER_RUN:
                    raise entry.error(f"${{{name}}} is OMNeT++'s own; choose another name")
                if name and (first := self.named.setdefault(name, braces)) != braces:
                    raise entry.error(
                        f"${{{name}}} is also defined on line {first.entry.line}; rename one"
                    )
            if len(self.named) > MAX_NAMES:
                raise entry.error(f"over {MAX_NAMES} named lists, which is the limit; use fewer")

    def expand(self, entries: Iterable[IniEntry]) -> list[dict[IniEntry, str]]:
        """The entries' values at each point. A list that none of them uses makes no points."""
        uses = {entry: self._uses(entry) for entry in entries}
        leaders = {each: self._leader(each) for used in uses.values() for each in used}
        loops = sorted({each for each in leaders.values() if len(each.values) > 1})
        sizes = [len(loop.values) for loop in loops]
        if prod(sizes) > MAX_POINTS:
            raise loops[-1].entry.error(
                f"with the other lists it makes over {MAX_POINTS:,} points, which is the limit; "
                "shorten one, or split the config"
            )
        points = []
        for positions in product(*map(range, sizes)):
            at = dict(zip(loops, positions, strict=True))
            now = {each: each.values[at.get(leader, 0)] for each, leader in leaders.items()}
            points.append({e: _fill(e, [now[each] for each in used]) for e, used in uses.items()})
        return points

    def alone(self, entry: IniEntry, others: Iterable[IniEntry]) -> bool:
        """Whether the entry's lists change independently of those of the others."""
        theirs = {self._leader(each) for other in others for each in self._uses(other)}
        return theirs.isdisjoint(map(self._leader, self._uses(entry)))

    def _uses(self, entry: IniEntry) -> list[_Braces]:
        own = self.braces[entry]
        if entry.value.count("${") != len(own):
            raise entry.error("a '${' is not closed, or holds another; write it like ${1, 2, 4}")
        if len(own) > MAX_BRACES:
            raise entry.error(f"over {MAX_BRACES} lists in one value, which is the limit; use one")
        return [
            self._find(each.body.strip(), entry)
            if re.fullmatch(_NAME, each.body.strip()) and not each.name
            else each
            for each in own
        ]

    def _find(self, name: str, user: IniEntry) -> _Braces:
        if name in _PER_RUN:
            raise user.error(
                f"${{{name}}} is not supported here, since a point's runs differ only in their "
                "seeds; list the values, as in ${1, 2, 4}"
            )
        if name not in self.named:
            remedy = suggest(name, self.named) if self.named else f"write ${{{name}=1, 2, 4}}"
            raise user.error(f"${{{name}}} is not defined in this config; {remedy}")
        return self.named[name]

    def _leader(self, braces: _Braces) -> _Braces:
        """The list whose position this one takes: itself, unless it ends in `! name`."""
        seen = {braces}
        while follows := _PARALLEL.search(braces.body):
            leader = self._find(follows[1], braces.entry)
            if leader in seen:
                raise braces.entry.error("lists follow each other in a cycle; remove one '!'")
            own, needed = len(braces.values), len(leader.values)
            if own != needed:
                raise braces.entry.error(
                    f"the list is {own} long, and ${{{follows[1]}}} is {needed}; make them equal"
                )
            seen.add(braces := leader)
        return braces


def _fill(entry: IniEntry, values: list[str]) -> str:
    rest = iter(values)
    text = _BRACES.sub(lambda _: next(rest), entry.value) if values else entry.value
    if len(text) > MAX_VALUE:
        raise entry.error(f"the value is over {MAX_VALUE} characters, the limit; shorten it")
    return text


def _split_list(body: str) -> list[str]:
    """A comma in parentheses or in a string belongs to its item."""
    items, start, depth = [], 0, 0
    for mark in re.finditer(r'"[^"]*+"|[(),]', body):
        depth += (mark[0] == "(") - (mark[0] == ")")
        if mark[0] == "," and depth <= 0:
            items.append(body[start : mark.start()])
            start = mark.end()
    return [*items, body[start:]]


def _item(text: str, room: int) -> list[str]:
    """The values that one item of a list stands for."""
    too_many = f"the list has over {MAX_POINTS:,} values, which is the limit; shorten it"
    if not text:
        raise ValueError("the list has an empty place; write it like ${1, 2, 4}")
    if room < 1:
        raise ValueError(too_many)
    if ".." not in text or "(" in text:
        return [text]
    match = _RANGE.fullmatch(text)
    if match is None or len(units := set(match.groups()[1::2]) - {None}) > 1:
        raise ValueError(f"{quote(text)} is not a range; write it like ${{1..8 step 2}}s")
    first, last, step = (Decimal(number or 1) for number in match.groups()[::2])
    if not step or (steps := (last - first) / step) < 0:
        raise ValueError(f"{quote(text)} never reaches its end; change the step or swap the ends")
    if steps >= room:
        raise ValueError(too_many)
    [unit] = units
    return [f"{(first + k * step).normalize():f}{unit}" for k in range(int(steps) + 1)]

"""Constants as OMNeT++ writes them, turned into a scenario's values. Faults are ValueErrors."""

import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction

from gpuvec.inputs.errors import quote, suggest
from gpuvec.pool.formats.ini.lines import STRING

NUMBER = r"(?:[0-9]{1,20}(?:\.(?!\.)[0-9]{0,20})?|\.[0-9]{1,20})(?:[eE][+-]?[0-9]{1,2})?+"
MAX_VALUE = 200

_TERM = rf"({NUMBER})\s*+([^\W\d]*+)\s*+"
_QUANTITY = re.compile(rf"[+-]?\s*+(?>{_TERM})++")
_DECIMAL = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_SECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_TIMES: dict[str, int | Fraction] = {
    "ps": Fraction(1, 1000),
    **_SECONDS,
    "min": 60 * 10**9,
    "h": 3600 * 10**9,
    "d": 86400 * 10**9,
}
_RATES = {f"{prefix}bps": scale for prefix, scale in _DECIMAL.items()}
_SIZES = {
    prefix + unit: Fraction(scale, per_byte)
    for unit, per_byte in (("B", 1), ("b", 8))
    for prefix, scale in (_DECIMAL | _BINARY).items()
}
_MEANT = {"m": ["min", "ms"], "kb": ["kB", "KiB"], "\N{GREEK SMALL LETTER MU}s": ["us"]}


def unquote(text: str) -> str:
    return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if re.fullmatch(STRING, text) else text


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


def whole(text: str) -> int:
    if re.match(r"[+-]?0[0-9]", text):
        raise ValueError(f"{quote(text)} could be octal; remove the leading zero")
    if (amount := _amount(text, {"": 1}, "4")).denominator != 1:
        raise ValueError(f"{quote(text)} is not a whole number; write it like 4")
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
            raise ValueError(f"{quote(word)} is not supported; {suggest(word[:MAX_VALUE], known)}")
        return known[word]

    return read

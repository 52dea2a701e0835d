"""Numbers and lengths of time, in the spellings of logs and spreadsheets."""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpuvec.inputs.errors import quote
from gpuvec.inputs.units import NANOSECONDS

SECOND = 10**6

MICROSECONDS: dict[str, int | Decimal] = {
    unit: Decimal(ns) / 1000 if ns % 1000 else ns // 1000 for unit, ns in NANOSECONDS.items()
}
UNIT_WORDS = {
    word: words.split()[0]
    for words in (
        "ns nsec nanos nanosecond nanoseconds",
        "us \N{GREEK SMALL LETTER MU}s usec usecs micros microsecond microseconds",
        "ms msec msecs millis millisecond milliseconds",
        "s sec secs second seconds",
        "min m mins minute minutes",
        "h hr hrs hour hours",
        "d day days",
    )
    for word in words.split()
}
_SPACES = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


def _grammar(mark: str, group: str) -> str:
    # One number has one kind of separator, so the comma of '1 234,125' is a decimal mark.
    thousands = rf"(?:[{group}]\d{{3}}){{1,9}}|(?:[{_SPACES}]\d{{3}}){{1,9}}"
    whole = rf"\d{{1,30}}|[1-9]\d{{0,2}}(?:{thousands})"
    fraction = rf"[{mark}]\d{{1,30}}"
    return rf"[+-]?(?:(?:{whole})(?:{fraction}|[{mark}])?|{fraction})(?:[eE][+-]?\d{{1,3}})?"


_GRAMMARS = {"point": _grammar(".", ","), "comma": _grammar(",", ".")}
_FITS = {mark: re.compile(grammar).fullmatch for mark, grammar in _GRAMMARS.items()}
_TO_PLAIN = {
    "point": str.maketrans("", "", "," + _SPACES),
    "comma": str.maketrans(",", ".", "." + _SPACES),
}
_PLAIN = re.compile(r"\d{1,30}\.\d{1,30}").fullmatch
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}").fullmatch
_CLOCK = re.compile(
    r"(?:(\d{1,9})(?:-| ?d(?:ays?)?,? ?))?(\d{1,9}):([0-5]?\d)(?::([0-5]?\d))?(?:[.,](\d{1,9}))?"
).fullmatch
_TERM = r"(\d[\d.,]{0,30}) ?([^\W\d]{1,12}) ?"
_TERMS = re.compile(f"(?:{_TERM}){{1,5}}").fullmatch


class Numbers:
    """Reads one file's numbers. What `1,234` means is settled by its other numbers, if at all."""

    def __init__(self, mark: str | None, cells: Callable[[], list[str]], standard: bool) -> None:
        self._mark = mark
        self._cells = cells
        self._standard = standard  # the format has a decimal point, and never groups digits

    def number(self, text: str) -> int | Decimal | None:
        if text.isdecimal() and len(text) <= 30:
            return int(text)
        if self._mark:
            mark = self._mark
        elif _EITHER(text):
            mark = "point" if self._standard and "." in text else self._evident_mark
        elif _PLAIN(text):
            return Decimal(text)
        else:
            mark = "point" if _FITS["point"](text) else "comma"
        if _FITS[mark](text):
            return Decimal(text.translate(_TO_PLAIN[mark]))
        if self._mark and any(fits(text) for fits in _FITS.values()):
            raise ValueError(f"does not have a decimal {mark}; correct it, or 'decimal'")
        return None

    def plain(self, cells: list[str]) -> NDArray[np.float64] | None:
        """A whole column at once, if it has only digits and points that are surely decimal."""
        text = "".join(cells)
        if not text.replace(".", "").isdecimal():
            return None
        try:
            if "." in text:
                doubtful = next(filter(_EITHER, cells), "0")
                if self._mark == "comma" or self.number(doubtful) != Decimal(doubtful):
                    return None
            return np.array(cells, np.float64)
        except ValueError:
            return None

    @cached_property
    def _evident_mark(self) -> str:
        text = "\n".join(cell for cell in self._cells() if not cell.isdecimal())
        found = {
            mark: match[0]
            for mark, other in (("point", "comma"), ("comma", "point"))
            if (match := re.search(f"(?m)^(?!{_GRAMMARS[other]}$){_GRAMMARS[mark]}$", text))
        }
        if len(found) == 1:
            return next(iter(found))
        both = f", as the file has both {' and '.join(map(quote, found.values()))}" * bool(found)
        raise ValueError(
            f"could have decimals or thousands{both}; "
            'give the decimal mark, as "decimal": "point" or "comma"'
        )

    def span(self, text: str, unit: str | None) -> int | None:
        """Microseconds in `[D-]HH:MM:SS` or `1h 30min`. `unit` is that of the 1 in `1:30`."""
        text = text.casefold()
        if match := _CLOCK(text):
            days, first, second, third, fraction = match.groups()
            if third:
                seconds = int(first) * 3600 + int(second) * 60 + int(third)
            elif not fraction and (days or unit == "h"):
                seconds = int(first) * 3600 + int(second) * 60
            elif not days and (fraction or unit in ("min", "s")):
                seconds = int(first) * 60 + int(second)
            else:
                raise ValueError(
                    "could be hours:minutes or minutes:seconds; write HH:MM:SS, "
                    "or give this field a 'time_unit' of h or min"
                )
            part = round(Decimal(f"0.{fraction}") * SECOND) if fraction else 0
            return (int(days or 0) * 86400 + seconds) * SECOND + part
        if not _TERMS(text):
            return None
        total = 0
        for digits, word in re.findall(_TERM, text):
            if word not in UNIT_WORDS or (number := self.number(digits)) is None:
                return None
            total += round(number * MICROSECONDS[UNIT_WORDS[word]])
        return total

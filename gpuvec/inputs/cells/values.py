"""Numbers, lengths of time and dates, in the spellings of logs and spreadsheets."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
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
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
ZONED, LOCAL = "a date with a UTC offset", "a date with no time zone"
_ORDERS = {
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    "ymd": ("%y %m %d",),
}
_CERTAIN = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
_FILLERS = {"mon", "tue", "wed", "thu", "fri", "sat", "sun", "st", "nd", "rd", "th", "at", "t"}
_TIME = re.compile(
    r"(?<![\d:])(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,9}))?)?\s?(?:(?P<half>[ap])\.?m\b\.?)?\s?"
    r"(?P<zone>z|[a-z]{3,5})?\s?(?:(?P<sign>[+-])(?P<ahead>[01]?\d)(?::?(?P<extra>[0-5]\d))?)?"
    r"(?: utc)?(?P<year> \d{4})?$"
)
_ISO = re.compile(r"2\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d", re.ASCII)
COMPACT = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])(?:T?(\d{4}|\d{6})(Z?))?")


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


def iso_column(cells: list[str]) -> NDArray[np.int64] | None:
    """A whole column at once, if all of it is like 2024-03-01T14:30:00."""
    if cells and all(map(_ISO.fullmatch, cells)):
        with suppress(ValueError):
            return np.array(cells, "datetime64[us]").astype(np.int64)
    return None


def _midnight(words: str, formats: tuple[str, ...]) -> int | None:
    for pattern in formats:
        with suppress(ValueError):
            return (datetime.strptime(words, pattern) - _EPOCH) // _MICROSECOND
    return None


def _readings(words: str) -> dict[str, int]:
    days = {order: _midnight(words, formats) for order, formats in _ORDERS.items()}
    return {order: day for order, day in days.items() if day is not None}


class Dates:
    """Reads one file's dates. What 01/02/2024 means is settled by its other dates, if at all."""

    def __init__(self, order: str | None, cells: Callable[[], list[str]]) -> None:
        self._order = order
        self._cells = cells
        self._days: dict[str, int | None] = {}

    def moment(self, text: str) -> tuple[int, str] | None:
        """The time, and what clock it is on: times on different clocks cannot be compared."""
        if match := COMPACT.fullmatch(text):
            text = f"{match[1]}-{match[2]}-{match[3]}T{match[4] or '00'}{match[5] or ''}"
        if text[4:5] == "-" and text[10:11] in "T ":
            try:
                date = datetime.fromisoformat(text)
            except ValueError:
                pass
            else:
                epoch, clock = (_UTC_EPOCH, ZONED) if date.tzinfo else (_EPOCH, LOCAL)
                return (date - epoch) // _MICROSECOND, clock
        return self._spelled(text.lower()) if len(text) <= 80 else None

    def _spelled(self, text: str) -> tuple[int, str] | None:
        time = _TIME.search(text)
        date = text[: time.start()] + (time["year"] or "") if time else text
        if date not in self._days:
            self._days[date] = self._day(date)
        if (day := self._days[date]) is None:
            return None
        if time is None:
            return day, LOCAL
        hour, minute, second, fraction, half, zone, sign, ahead, extra, _ = time.groups("")
        hours = int(hour) % 12 + 12 * (half == "p") if half and int(hour) <= 12 else int(hour)
        minutes = hours * 60 + int(minute)
        clock = f"a date in {zone.upper()}" if zone else LOCAL
        if sign or zone in ("z", "utc", "gmt"):
            clock = ZONED
            minutes -= int(f"{sign}1") * (int(ahead or 0) * 60 + int(extra or 0))
        seconds = minutes * 60 + int(second or 0)
        return day + seconds * SECOND + int(fraction[:6].ljust(6, "0")), clock

    def _day(self, date: str) -> int | None:
        parts = (part[:3] if part.isalpha() else part for part in re.findall(r"\d+|[a-z]+", date))
        words = " ".join(part for part in parts if part not in _FILLERS)
        if (day := _midnight(words, _CERTAIN)) is not None:
            return day
        readings = _readings(words)
        if self._order and readings and self._order not in readings:
            raise ValueError(f"is not in the order {self._order}; correct it, or 'date_order'")
        if len(set(readings.values())) > 1:
            orders = [self._order] if self._order else self._evident_orders
            if len(days := {readings[order] for order in orders if order in readings}) == 1:
                return days.pop()
            choices = " or ".join(f'"{order}"' for order in readings)
            raise ValueError(
                f'is ambiguous; give the order of day, month and year, as "date_order": {choices}'
            )
        return next(iter(readings.values()), None)

    @cached_property
    def _evident_orders(self) -> list[str]:
        dates = re.findall(r"\b(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{2,4})", "\n".join(self._cells()))
        possible = [found for date in set(dates) if (found := _readings(" ".join(date)))]
        return [order for order in _ORDERS if all(order in found for found in possible)]

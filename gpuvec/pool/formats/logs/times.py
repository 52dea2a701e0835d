"""A table's columns of times, in microseconds."""

import re
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np

from gpuvec.inputs.cells.sheet import BLANKS, MISSING, Mask, Sheet
from gpuvec.inputs.cells.values import (
    COMPACT,
    LOCAL,
    MICROSECONDS,
    SECOND,
    ZONED,
    Dates,
    Numbers,
    iso_column,
)
from gpuvec.inputs.errors import InputError, quote
from gpuvec.pool.formats.logs.columns import split_unit
from gpuvec.pool.model.keys import LogKeys
from gpuvec.pool.model.units import MAX_TIME, Ints

NEGATIVE = -2  # stands for any length below 0 but the -1 of one that is unknown
_NO_LIMIT = BLANKS | {"unlimited", "partition_limit", "infinite", "infinity", "inf"}
_GAPS = {"", "Unknown", "None"}
_NUMBER = "a number"
_SAMPLE = 200
_EPOCH = datetime(1970, 1, 1)
_YEAR_2106 = 2**32 * SECOND
_SPREADSHEET_DAYS = (40_000 * SECOND, 50_000 * SECOND)  # 2009 to 2036, if read as seconds
_ROUNDED = re.compile(r"\d(?:[.,]\d{0,6})?e\+?\d+").fullmatch


def _unit_remedy(key: str, unit: str) -> str:
    return f'"time_unit": {{"{key}": "{unit}"}}'


def _spread(values: Ints, rows: Mask) -> Ints:
    spread = np.full(len(rows), MISSING, np.int64)
    spread[rows] = values
    return spread


class TimeReader:
    """Reads lengths and moments. Each result has an entry for every row, or MISSING."""

    def __init__(self, sheet: Sheet, spec: LogKeys, numbers: Numbers) -> None:
        self._sheet = sheet
        self._numbers = numbers
        self._dates = Dates(
            spec.date_order, lambda: [c for k in ("submit", "start", "end") for c in sheet.cells(k)]
        )
        self._year_first = spec.date_order == "ymd"
        self._sacct = spec.format == "sacct"
        self._units: dict[str, str | None] = {}
        self._clocks: dict[str, dict[str, str]] = {}  # by field: its clock, and a cell on it
        self._distrusted: set[str] = set()
        for_all = all(given for key, given in spec.time_unit if key != "eligible")
        for key, given in spec.time_unit:
            stated = split_unit(sheet.names[key])[1] if key in sheet else None
            if stated in MICROSECONDS and given not in (None, stated) and not for_all:
                raise InputError(
                    f"{sheet.path}: time_unit.{key} is {given}, but column "
                    f"{quote(sheet.names[key])} is in {stated}; correct one of them"
                )
            self._units[key] = stated if stated in MICROSECONDS else given or stated

    def lengths(self, key: str) -> Ints:
        blanks = _NO_LIMIT if key == "limit" else BLANKS

        def read(cell: str) -> int:
            if cell.lower() in blanks:
                return MISSING
            if (length := self._length(key, cell)) is None:
                raise ValueError("is not a length of time; write it like 5400, 1.5h or 01:30:00")
            return length

        sheet = self._sheet
        if (plain := self._plain(key, sheet.cells(key))) is None:
            return sheet.integers(key, read)
        return _spread(plain, sheet.kept)

    def check_unit(self, duration: Ints) -> None:
        """Refuse durations of no stated unit that start and end show not to be seconds."""
        sheet = self._sheet
        if self._units["duration"] or "start" not in sheet or "end" not in sheet:
            return
        rows = sheet.kept & (duration > 0)
        rows &= np.cumsum(rows) <= _SAMPLE
        try:
            start, end = self.moments("start", "end", rows=rows)
        except InputError:
            return  # the jobs do not need these columns
        rows &= (start != MISSING) & (end > start)
        for unit, scale in MICROSECONDS.items():
            ratio = (end - start)[rows] / duration[rows] * SECOND / float(scale)
            if unit != "s" and np.sum(abs(ratio - 1) < 0.1) > rows.sum() / 2:
                remedy = f'add {_unit_remedy("duration", unit)}, or "s" for seconds'
                sheet.refuse("duration", rows, f"seems from start and end to be {unit}; {remedy}")

    def moments(self, *keys: str, rows: Mask | None = None) -> list[Ints]:
        """Columns on one clock. Dates, like Unix times, come out above MAX_TIME."""
        first = dict(self._clocks.get(keys[0], {}))  # a clock, and the first cell on it
        columns = [self._moments(key, first, rows) for key in keys]
        self._clocks |= dict.fromkeys(keys, first)
        return columns

    def beside_submit(self, key: str) -> Ints:
        """A column of moments that must be on the clock of the submit times."""
        (times,) = self.moments(key)
        self.check_clock(key)
        return times

    def check_clock(self, key: str) -> None:
        own, usual = self._clocks.get(key, {}), self._clocks.get("submit", {})
        if not (own and usual):
            return
        where = f"{self._sheet.path}: column {quote(self._sheet.names[key])}"
        (clock, cell), (other, example) = next(iter(own.items())), next(iter(usual.items()))
        if clock != other:
            raise InputError(
                f"{where} has {quote(cell)}, which is {clock}, but the submit time "
                f"{quote(example)} is {other}; write them alike"
            )
        if clock == _NUMBER and not self._units[key] and self.scale("submit") != SECOND:
            unit = str(self._units["submit"])
            raise InputError(
                f"{where} has no unit, and submit times are in {unit}; "
                f"give it one, as in {_unit_remedy(key, unit)}"
            )

    def distrust(self, *keys: str) -> None:
        """Notes that these columns cannot be compared with the submit times."""
        self._distrusted.update(keys)

    def trusts(self, key: str) -> bool:
        return key not in self._distrusted

    def scale(self, key: str) -> int:
        """The microseconds in the unit of a field's plain numbers, and at least 1."""
        return max(int(MICROSECONDS.get(self._units[key] or "s", SECOND)), 1)

    def on_submit_clock(self, text: str, example: int) -> int:
        """A moment that the user typed. `example` is one of the submit times."""
        clock = next(iter(self._clocks["submit"]))
        if clock == _NUMBER and (length := self._length("submit", text)) is not None:
            return length
        time, own = self._dates.moment(text) or (0, None)
        if own == clock:
            return time + MAX_TIME
        unix = clock == _NUMBER and example > MAX_TIME
        if own == ZONED and unix:
            return time
        zone = ", or as a date with its UTC offset, like 2024-03-01T00:00+01:00" * unix
        raise ValueError(f"is not on the log's clock; write it like {self.show(example)}{zone}")

    def show(self, moment: int) -> str:
        """A moment on the clock of the submit times, as `on_submit_clock` reads it."""
        clock = next(iter(self._clocks["submit"]))
        if clock == _NUMBER:
            unit = MICROSECONDS.get(self._units["submit"] or "s", SECOND)
            return f"{round(Decimal(moment) / unit, 9 if moment < 10**18 else 0).normalize():f}"
        latest = (datetime.max - _EPOCH) // timedelta(microseconds=1)
        date = _EPOCH + timedelta(microseconds=min(moment - MAX_TIME, latest))
        zone = {LOCAL: "", ZONED: "Z"}.get(clock, f" {clock.split()[-1]}")
        return date.isoformat() + zone

    def _moments(self, key: str, first: dict[str, str], rows: Mask | None) -> Ints:
        sheet, unit = self._sheet, self._units[key]
        rows = sheet.kept if rows is None else rows
        cells = sheet.cells(key, rows)
        filled = (cell for cell in cells if cell.lower() not in BLANKS)
        compact = unit is None and all(map(COMPACT.fullmatch, filled))

        def read(cell: str) -> int:
            if cell.lower() in BLANKS:
                return MISSING
            if compact and cell.isdecimal() and not self._year_first:
                raise ValueError(
                    'could be a date or a number; add "date_order": "ymd" for dates, '
                    f"or {_unit_remedy(key, 's')} for seconds"
                )
            dated = compact or (bool(first) and _NUMBER not in first)
            moment = self._dates.moment(cell) if dated else None
            if moment is None and (length := self._length(key, cell)) is not None:
                moment = length, _NUMBER
            if (moment := moment or self._dates.moment(cell)) is None:
                raise ValueError("is not a time; write it like 5400 or 2024-03-01 14:30:00")
            time, clock = moment
            if time == MISSING or (clock != _NUMBER and time <= 86400 * SECOND):
                return MISSING  # 1970-01-01, in any zone, is how databases print no date
            first.setdefault(clock, cell)
            if len(first) > 1:
                other, example = next(iter(first.items()))
                raise ValueError(f"is {clock}, but {quote(example)} is {other}; write them alike")
            return time if clock == _NUMBER else time + MAX_TIME

        if gaps := _GAPS.intersection(cells):  # without which a column may be read at once
            rows = rows.copy()
            rows[rows] = [cell not in gaps for cell in cells]
            cells = sheet.cells(key, rows)
        if (
            not compact
            and first.keys() <= {_NUMBER}
            and (plain := self._plain(key, cells)) is not None
        ):
            first.setdefault(_NUMBER, cells[0])
            times = _spread(plain, rows)
        elif first.keys() <= {LOCAL} and (dates := iso_column(cells)) is not None:
            first.setdefault(LOCAL, cells[0])
            times = _spread(dates + MAX_TIME, rows)
        else:
            times = sheet.integers(key, read, rows)
            if _NUMBER in first and (times > MAX_TIME).any():
                lost = "has lost digits, as in a spreadsheet; export the column with all of them"
                sheet.refuse(key, sheet.where(key, _ROUNDED), lost)
        if _NUMBER in first:
            self._check_numbers(key, times)
        return times

    def _check_numbers(self, key: str, times: Ints) -> None:
        """Refuse numbers that seem to be something other than seconds."""
        sheet = self._sheet
        if (times > MAX_TIME).any() and times[times > 0].min() > MAX_TIME:
            times[times == 0] = MISSING  # among Unix times, 0 means never
        if self._units[key] is None:
            sheet.refuse(
                key,
                times > _YEAR_2106,
                f"is too large for seconds; give its unit, as in {_unit_remedy(key, 'ms')}",
            )
            known, (low, high) = times[times != MISSING], _SPREADSHEET_DAYS
            if (known % SECOND).any() and np.all((low < known) & (known < high)):
                sheet.refuse(
                    key,
                    times != MISSING,
                    "could be seconds or a spreadsheet's date in days; "
                    f"add {_unit_remedy(key, 's')} or {_unit_remedy(key, 'd')}",
                )

    def _plain(self, key: str, cells: list[str]) -> Ints | None:
        """The quick way, for plain numbers small enough that floats keep every microsecond."""
        scale, numbers = MICROSECONDS.get(self._units.get(key) or "s"), self._numbers.plain(cells)
        if scale is None or numbers is None or numbers.max() >= 2**51 / float(scale):
            return None
        return np.rint(numbers * float(scale)).astype(np.int64)

    def _length(self, key: str, cell: str) -> int | None:
        unit = self._units.get(key)
        number = self._numbers.number(cell)
        if number is None:
            return self._numbers.span(cell, "min" if self._sacct else unit)
        if number == -1:
            return MISSING
        if number < 0 and key in ("duration", "wait"):
            return NEGATIVE
        if number < 0:
            raise ValueError("is negative; correct it, or write -1 if it is unknown")
        if (scale := MICROSECONDS.get(unit or "s")) is None:
            raise ValueError(
                f"has the unknown unit {quote(unit)}; give one, as in {_unit_remedy(key, 's')}"
            )
        return round(number * scale)

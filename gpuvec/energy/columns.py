"""What each column of a plain table holds, by the user's word or else by its name."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction

from gpuvec.energy.counts import CLOCKS, LARGEST
from gpuvec.inputs.arguments import check_options
from gpuvec.inputs.cells.sheet import BLANKS, Sheet, squeeze
from gpuvec.inputs.cells.values import UNIT_WORDS
from gpuvec.inputs.errors import InputError, quote, suggest, warn
from gpuvec.inputs.units import NANOSECONDS

NUMERIC = re.compile(r"[+\-\N{MINUS SIGN}]?[.,]?\d[\d.,'\s]*([eE][+-]?\d+|[%kKMGT])?").fullmatch
_INDEX = re.compile(r"|unnamed\d+|level\d|index|idx|id|no|nr|row(id|no|number)?|column1").fullmatch
_HERTZ = {"hz": 1e-6, "khz": 1e-3, "mhz": 1.0, "ghz": 1e3}
_UNITS: dict[str, dict[str, float]] = {
    "seconds": {word: NANOSECONDS[unit] / 1e9 for word, unit in UNIT_WORDS.items()},
    "joules": {"pj": 1e-12, "nj": 1e-9, "uj": 1e-6, "\N{GREEK SMALL LETTER MU}j": 1e-6, "mj": 1e-3}
    | {"j": 1.0, "joules": 1.0, "kj": 1e3, "mwh": 3.6, "wh": 3600.0, "kwh": 3.6e6},
    "watts": {"uw": 1e-6, "mw": 1e-3, "w": 1.0, "watts": 1.0, "kw": 1e3},
    **dict.fromkeys(CLOCKS, _HERTZ),
}
_FIELDS = ("name", "gpu", "precision", *_UNITS)
_NAMES = {  # as squeeze leaves `Seconds (s)` and `time_s`
    **dict.fromkeys(["name", "kernel", "kernelname"], "name"),
    **dict.fromkeys(["seconds", "secondss", "times", "durations"], "seconds"),
    **dict.fromkeys(["joules", "joulesj", "energyj"], "joules"),
    **dict.fromkeys(["watts", "wattsw", "powerw"], "watts"),
}
# These stand for a field that no column above does. A time, energy or power must state its unit.
_MEAN, _CLOCK = "(?:avg|average|mean|gpu|total)?", "(?:clocks?|clk|freq|frequency|[kmg]?hz)+"
_LIKELY = {
    "seconds": f"{_MEAN}(?:time|duration|runtime|latency|elapsed|seconds)",
    "joules": f"{_MEAN}(?:energy|joules)",
    "watts": f"{_MEAN}(?:power|powerdraw|watts)",
    "sm_mhz": f"{_MEAN}(?:(?:sm|core|graphics)?{_CLOCK}|clocks(?:current)?(?:sm|gr|graphics))",
    "memory_mhz": f"{_MEAN}(?:(?:mem|memory|dram){_CLOCK}|clocks(?:current)?mem(?:ory)?)",
    "precision": "precision|dtype",
    "group": "family|group",
}
# Each is searched for in a name's words. The first to match says why the column is no count.
A_RATE, A_TIME = "a rate", "a time"
_NOT_COUNTS = {
    "an energy or a power": r"energy|joule|watt|power|\b(edp|tdp|[pnumk]j|[mk]?wh|[mk]w)\b"
    r"|. [jw]$|^w \d",
    "a clock": r"\b[kmg]?hz\b|[mg]hz|freq|\b(clocks?|clk)\b(?! cycles?)",
    "a temperature": r"temperature|celsius|\b(temp|deg ?c)\b|°",
    "a voltage": r"volt|\bmv\b",
    A_RATE: r"\b(per (s|sec|second)|util\w*|throughput|bandwidth|bw|[kmgt]bps)\b|(bytes?|b) s$",
    "a ratio": r"\b(rate|ratio|pct|percent\w*|occupancy|ipc|mfu|efficiency|intensity)\b|%"
    r"|\bper (cycle|byte)\b",
    A_TIME: r"\b(time|timestamp|runtime|duration|latency|elapsed|seconds?|secs?|[num]s)\b"
    r"(?!.*cycle)",
    "a spread": r"\b(std|stdev|stddev|st dev|variance|var)\b",
}


@dataclass(frozen=True)
class Layout:
    """What the user says of a table's columns."""

    columns: Mapping[str, str] = field(default_factory=dict)  # by field or term
    units: Mapping[str, str | float] = field(default_factory=dict)  # likewise
    counts: tuple[str, ...] | None = None  # the only columns that are counts
    group: str | None = None
    terms: tuple[str, ...] = ()  # a model's, which are counts whatever their names suggest

    def is_given(self) -> bool:
        return bool(self.columns or self.units or self.counts or self.group)

    def likeness(self, names: list[str]) -> int:
        """How much a row looks like the header. A name and seconds give 5."""
        keys = {squeeze(name) for name in names}
        sure = {_NAMES[key] for key in keys & _NAMES.keys()}
        sure |= keys & {squeeze(name) for name in self.columns.values()}
        return 2 * len(sure) + min(len({*map(_quantity, names[:100])} - {None}), 2)


def check_layout(
    columns: Mapping[str, str] | None,
    units: Mapping[str, str | float] | None,
    counts: Iterable[str] | None = None,
    group: str | None = None,
    terms: Iterable[str] = (),
) -> Layout:
    """The arguments of a public function, checked."""
    check_options(columns=columns, units=units, counts=counts, group=group)
    only = None if counts is None else tuple(map(str, counts))
    named = {_field(key): str(name) for key, name in (columns or {}).items()}
    scaled = {_field(key): unit for key, unit in (units or {}).items()}
    return Layout(named, scaled, only, group, tuple(terms))


@dataclass
class Columns:
    """Columns are known by their keys in the sheet."""

    fields: dict[str, str] = field(default_factory=dict)
    counts: dict[str, str] = field(default_factory=dict)  # by term, as the user or a model has it
    others: dict[str, str] = field(default_factory=dict)  # by name: counts, if they hold numbers
    not_counts: dict[str, str] = field(default_factory=dict)  # by name: what they are instead
    wide: dict[str, dict[str, float]] = field(default_factory=dict)  # watts, and at which clocks
    scales: dict[str, float] = field(default_factory=dict)


def sort_columns(where: str, sheet: Sheet, layout: Layout) -> Columns:
    found = _stated(where, sheet, layout)
    _sort_the_rest(where, sheet, layout, found)
    _guess_fields(sheet, found)
    for own, column in found.fields.items():
        found.scales.setdefault(column, _unit_among(own, _words(sheet.names[column]).split()) or 1)
    time = sheet.names.get(found.fields.get("seconds", ""), "")
    if _may_be_minutes(time) and not any(_is_called(key, "seconds", time) for key in layout.units):
        raise InputError(
            f"{where}: {quote(time)} may be minutes or a minimum; say which, with "
            "--unit seconds=min or --unit seconds=s"
        )
    _leave_out_other_quantities(where, sheet, found)
    if layout.counts is not None:
        found.others.clear()
        found.not_counts.clear()
    used = found.fields | found.others | found.counts
    for key, unit in layout.units.items():
        if key == "watts" and found.wide:
            found.scales |= dict.fromkeys(found.wide, _scale(key, unit))
            continue
        named = (own for own, at in used.items() if _is_called(key, own, sheet.names[at]))
        if (scaled := key if key in used else next(named, None)) is None:
            raise InputError(f"{where}: a unit for {quote(key)}, not read; {suggest(key, used)}")
        found.scales[used[scaled]] = _scale(scaled, unit)
    return found


def _stated(where: str, sheet: Sheet, layout: Layout) -> Columns:
    def find(name: str) -> str:
        exact = [at for at, own in sheet.names.items() if own == name]
        like = exact or [at for at, own in sheet.names.items() if _is_called(name, own)]
        if len(like) == 1:
            return like[0]
        if like:
            raise InputError(f"{where}: several columns are called {quote(name)}; rename one")
        known = list(sheet.names.values())[:40]
        raise InputError(f"{where}: no column {quote(name)}; {suggest(name, known)}")

    found = Columns()
    for key, name in layout.columns.items():
        if key == "watts" and "{" in name:
            found.wide = _at_clocks(where, sheet, name)
        elif key in _FIELDS:
            found.fields[key] = find(name)
        elif _quantity(key) and not _is_called(key, *layout.terms):
            raise InputError(f"{quote(key)} is not a field or a count; {suggest(key, _FIELDS)}")
        else:
            found.counts[key] = find(name)
    for column in map(find, layout.counts or ()):
        if column not in found.counts.values() and sheet.names[column] not in found.counts:
            found.counts[sheet.names[column]] = column
    if layout.group is not None:
        found.fields["group"] = find(layout.group)
    return found


def _at_clocks(where: str, sheet: Sheet, pattern: str) -> dict[str, dict[str, float]]:
    """The columns whose names fit a pattern like `w_{sm_mhz}_{memory_mhz}`, and their clocks."""
    parts = re.split(r"\{(.*?)\}", pattern)
    clocks = parts[1::2]
    between = (r"[\W_]+".join(re.split(r"[\W_]+", part)) for part in parts[::2])
    fits = re.compile(r"(\d{2,5})".join(between), re.IGNORECASE).fullmatch
    found = {
        column: dict(zip(clocks, map(float, match.groups()), strict=True))
        for column, name in sheet.names.items()
        if (match := fits(name)) and all(map(float, match.groups()))
    }
    if not found or sorted(clocks) != sorted({*clocks} & {*CLOCKS}):
        raise InputError(
            f"{where}: no column fits {quote(pattern)}; write a column's name with {{sm_mhz}} or "
            "{memory_mhz} in place of each clock"
        )
    return found


def _sort_the_rest(where: str, sheet: Sheet, layout: Layout, found: Columns) -> None:
    taken = {at for own, at in found.fields.items() if own != "group"}
    taken |= {*found.counts.values(), *found.wide}
    replaced = {*map(squeeze, layout.columns)}
    if replaced & {"joules", "watts"}:
        replaced |= {"joules", "watts"}
    terms, seen = {*map(squeeze, layout.terms)}, dict[str, str]()
    for at, (column, name) in enumerate(sheet.names.items()):
        key, cells = _NAMES.get(squeeze(name), squeeze(name)), sheet.cells(column)
        if column in taken or key in replaced:
            continue
        if key in _NAMES.values() or (key == "gpu" and not any(map(NUMERIC, cells))):
            found.fields[key] = column
        elif not name and "name" in seen and any(map(NUMERIC, cells)):
            raise InputError(f"{where}: column {at + 1} has numbers and no name; give it one")
        elif key in terms:
            found.counts[name] = column
        elif _INDEX(key):
            continue
        elif key == "gpu" or (at == 0 and _numbers_rows(cells)):
            warn(f"{where}: left out column {quote(name)}, which looks like an index")
            continue
        else:
            found.others[name] = column
        if key in seen:
            both = f"{quote(seen[key])} and {quote(name)}"
            raise InputError(f"{where}: columns {both} mean the same; rename or remove one")
        seen[key] = name


def _guess_fields(sheet: Sheet, found: Columns) -> None:
    for own, pattern in _LIKELY.items():
        measured = found.wide or found.fields.keys() & {"joules", "watts"}
        if own in found.fields or (own in ("joules", "watts") and measured):
            continue
        like = {}
        for name, column in found.others.items():
            units = _UNITS.get(own, {})
            match = re.fullmatch(f"(?:{pattern})({'|'.join(units)})?", squeeze(name)[:40])
            if match and any(map(NUMERIC, sheet.cells(column))) == bool(units):
                scale = _unit_among(own, [*_words(name).split(), match[1]])
                if scale or own in CLOCKS or not units:
                    like[column] = scale or 1.0
        if len(like) == 1:
            [found.fields[own]] = like
            found.scales |= like
    fields = {*found.fields.values()}
    found.others = {name: at for name, at in found.others.items() if at not in fields}
    if "name" not in found.fields:
        for name, column in found.others.items():
            cells = [cell for cell in sheet.cells(column) if cell.lower() not in BLANKS]
            if 2 * sum(cell[0].isalpha() for cell in cells) > len(cells):
                found.fields["name"] = found.others.pop(name)
                break


def _leave_out_other_quantities(where: str, sheet: Sheet, found: Columns) -> None:
    kinds = {
        name: kind
        for name, column in found.others.items()
        if (kind := _quantity(name)) and any(map(NUMERIC, sheet.cells(column)))
    }
    if "seconds" not in found.fields:
        times = [name for name in sheet.names.values() if _quantity(name) == A_TIME]
        if times or "joules" in found.fields or not (found.wide or "watts" in found.fields):
            remedy = f"--column seconds={times[0] if times else 'NAME'} --unit seconds=UNIT"
            if any(re.search(r"\d{3}$", name) for name in kinds):
                remedy = "--column 'watts=w_{sm_mhz}_{memory_mhz}' or the like, for watts by clock"
            names = quote(", ".join(sheet.names.values()))
            raise InputError(f"{where}: no column 'seconds' among {names}; add it, or use {remedy}")
        warn(f"{where}: no column of time, so each row's counts are taken as one second's")
    # Where every row lasts a second, a rate is a count.
    second = re.compile(r"1(?:[.,]0{1,2})?").fullmatch
    one_second = all(map(second, sheet.cells(found.fields.get("seconds", ""))))
    for name, kind in kinds.items():
        if kind != A_RATE or not one_second:
            found.not_counts[name] = kind
            del found.others[name]


def _field(key: str) -> str:
    """A field by any of its names, or else a term."""
    known = _NAMES | {squeeze(own): own for own in _FIELDS} | {"memmhz": "memory_mhz"}
    known |= {"time": "seconds", "energy": "joules", "power": "watts"}
    return known.get(squeeze(key), key)


def _scale(own: str, unit: str | float) -> float:
    """A unit's name, or the factor that it stands for."""
    units, text = _UNITS.get(own, {}), str(unit).strip()
    if text.casefold() in units and not re.fullmatch("M(J|Wh?)", text):
        return units[text.casefold()]
    with suppress(ValueError, ZeroDivisionError, OverflowError):
        factor = float(Fraction(text) if "/" in text else text)
        if 1 / LARGEST <= factor <= LARGEST:
            return factor
    usual = {"seconds": "ns, us, ms, s, min, h", "joules": "nJ, uJ, mJ, J, kJ, Wh, kWh"}
    usual |= {"watts": "mW, W, kW", **dict.fromkeys(CLOCKS, "Hz, kHz, MHz, GHz")}
    names = f"{usual[own]}, or " if own in usual else ""
    raise InputError(f"{quote(unit)} is no unit of {own}; use {names}a factor like 1e9 or 1/32")


def _unit_among(own: str, words: list[str]) -> float | None:
    """The factor of the last word that is a unit of the field. `min` may be a minimum."""
    units = _UNITS.get(own, {})
    named = (word for word in reversed(words) if word not in ("min", "m", "d"))
    return next((units[word] for word in named if word in units), None)


def _may_be_minutes(name: str) -> bool:
    words = _words(name).split()
    return "min" in words and not _unit_among("seconds", words)


def _is_called(name: str, *names: str) -> bool:
    return squeeze(name) in map(squeeze, names)


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return " ".join(re.findall(r"[^\W_]+|[%°]", spaced.replace("/", " per ").casefold()))


def _quantity(name: str) -> str | None:
    """What the name says that a column is, if that is not a count."""
    words = _words(name[:200])
    return next((kind for kind, hints in _NOT_COUNTS.items() if re.search(hints, words)), None)


def _numbers_rows(cells: list[str]) -> bool:
    runs = ([str(first + i) for i in range(len(cells))] for first in (0, 1))
    return len(cells) > 2 and cells in runs

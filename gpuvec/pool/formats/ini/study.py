"""From one config of an ini file to the scenarios that it stands for."""

from pathlib import Path
from typing import Any, NamedTuple

from gpuvec.pool.formats.ini.assign import assign, flow_count_entry
from gpuvec.pool.formats.ini.campus import TIMES, Campus, Reader, flow_count
from gpuvec.pool.formats.ini.check import check
from gpuvec.pool.formats.ini.configs import choose, entries_of
from gpuvec.pool.formats.ini.iterations import Iterations
from gpuvec.pool.formats.ini.lines import Entry, read_sections, warn
from gpuvec.pool.formats.ini.options import first_seed, network_name, repeat_count, sort_entries
from gpuvec.pool.formats.ini.values import unquote

DEFAULT = "default"  # as a value: the parameter keeps its default, whatever later lines say


class Point(NamedTuple):
    varied: dict[str, str | int | float]  # by ini key, as written
    content: dict[str, Any]  # a pool scenario


class Study(NamedTuple):
    config: str
    repeat: int
    points: list[Point]  # in OMNeT++'s run order


def read_ini(path: Path, config: str | None) -> Study:
    sections = read_sections(path)
    config = choose(path, sections, config)
    entries = entries_of(path, sections, config)
    options, parameters = sort_entries(entries)
    campus, iterations = Campus(network_name(options.get("network"))), Iterations(entries)

    flows = None
    if entry := flow_count_entry(campus, parameters):
        counts = {texts[entry] for texts in iterations.expand([entry])} - {DEFAULT}
        flows = max((_read(entry, text, flow_count) for text in sorted(counts)), default=0)
    winners = assign(campus, parameters, flows)
    winners |= {slot: options[name] for name, slot in TIMES.items() if name in options}
    used = set(winners.values())
    expanded = iterations.expand(entry for entry in entries if entry in used)
    varying = [e for e, text in expanded[0].items() if any(text != at[e] for at in expanded)]
    distinct = list({tuple(texts.values()): texts for texts in expanded}.values())
    if len(distinct) < len(expanded):
        warn(f"{path}: a list repeats a value; equal points share their seeds, so each is run once")

    repeat = repeat_count(options.get("repeat"))
    about = options.get("description")
    campus.base["description"] = unquote(about.value) if about else ""
    if "seed-set" in options:
        campus.base["seed"] = first_seed(options["seed-set"], repeat, len(distinct))

    points = []
    readings: dict[tuple[str, Reader], Any] = {}
    for texts in distinct:
        settings = {}
        for slot, entry in winners.items():
            if (text := texts[entry]) != DEFAULT:
                if (text, slot.read) not in readings:
                    readings[text, slot.read] = _read(entry, text, slot.read)
                settings[slot] = readings[text, slot.read]
        content = campus.scenario(settings)
        check(path, content, winners, texts)
        points.append(Point({e.key: _cell(texts[e]) for e in varying}, content))
    return Study(config, repeat, points)


def _read(entry: Entry, text: str, read: Reader) -> Any:
    if not text:
        raise entry.error("it has no value; give one, or remove the line")
    try:
        return read(text)
    except ValueError as error:
        raise entry.error(str(error)) from None


def _cell(text: str) -> str | int:
    """A value as a result column shows it."""
    return int(text) if text.removeprefix("-").isdecimal() else unquote(text)

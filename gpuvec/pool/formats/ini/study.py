"""From one config of an ini file, with its options, to the scenarios that it stands for."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from gpuvec.inputs.errors import InputError, quote
from gpuvec.inputs.schema import SEED_LIMIT
from gpuvec.pool.formats.ini.campus import (
    OPTIONS,
    PARAMETERS,
    TIMES,
    Campus,
    Reader,
    Slot,
    assign,
    flow_count,
    flow_count_entry,
)
from gpuvec.pool.formats.ini.lines import (
    IniEntry,
    choose,
    entries_of,
    listed,
    read_sections,
    unquote,
    warn,
)
from gpuvec.pool.formats.ini.values import Iterations, whole

DEFAULT = "default"  # as a value: the parameter keeps its default, whatever later lines say
MAX_REPEAT = 1_000_000

# These concern only OMNeT++'s user interface, its own files or its checks.
_IGNORED = """
    cmdenv-* qtenv-* tkenv-* user-interface display-string debug debug-* debugger-* print-*
    warnings check-signals ned-path image-path result-dir resultdir-subdivision *-recording
    *-recording-modes vector-record* vector-buffer record-eventlog eventlog-* output-*
    output*manager-class snapshot-file fname-append-host runnumber-width *-label
"""
_REFUSED = {
    "constraint": "remove it, and write a config for each part or pair the lists with '!'",
    "iteration-nesting-order": "remove it, and put the outermost list first",
    "*rng*-*": "remove it, and choose seeds with seed-set",
    "*-rngs": "remove it, and choose seeds with seed-set",
    "seed-[0-9]*": "remove it, and choose seeds with seed-set",
    "cpu-time-limit": "remove it, and use sim-time-limit",
    "real-time-limit": "remove it, and use sim-time-limit",
    "simtime-*": "remove it; the clock always counts microseconds",
    "typename": "remove it; the campus's modules are fixed",
}
_INI_NAMES = {
    key: name for own in PARAMETERS.values() for name, (key, _) in own.items() if "_" in key
} | {slot.place[0]: name for name, slot in TIMES.items()}
_TIMED = ("hosts", "clients", "background", "warmup")  # the time limit bears on their faults


class IniPoint(NamedTuple):
    varied: dict[str, str | int | float]  # by ini key, as written
    content: dict[str, Any]  # a pool scenario
    winners: Mapping[Slot, IniEntry]  # the entry that set each of its places
    texts: Mapping[IniEntry, str]  # each entry's value at this point

    def blame(self, path: Path, error: InputError) -> InputError:
        """A fault of the scenario, traced back to the lines of the ini file and in its words."""
        at, _, problem = str(error).removeprefix(f"{path}: ").partition(": ")
        blamed = {
            entry
            for slot, entry in self.winners.items()
            if f"{'.'.join(map(str, slot.place))}.".startswith(f"{at}.")
            or (at in _TIMED and slot == TIMES["sim-time-limit"])
        }
        lines = "; ".join(f"line {e.line}: {e.key} = {self.texts[e]}" for e in sorted(blamed))
        problem = re.sub(r"\w+", lambda word: _INI_NAMES.get(word[0], word[0]), problem)
        problem = problem.replace('set "network": null, ', "")  # an ini file cannot
        return InputError(f"{path}, {lines or at}: {problem}")


class IniConfig(NamedTuple):
    config: str
    repeat: int
    points: list[IniPoint]  # in OMNeT++'s run order


def read_ini(path: Path, config: str | None) -> IniConfig:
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
        varied = {entry.key: _cell(texts[entry]) for entry in varying}
        points.append(IniPoint(varied, campus.scenario(settings), winners, texts))
    return IniConfig(config, repeat, points)


def _read(entry: IniEntry, text: str, read: Reader) -> Any:
    if not text:
        raise entry.error("it has no value; give one, or remove the line")
    try:
        return read(text)
    except ValueError as error:
        raise entry.error(str(error)) from None


def _cell(text: str) -> str | int:
    """A value as a result column shows it."""
    return int(text) if text.removeprefix("-").isdecimal() else unquote(text)


def sort_entries(entries: list[IniEntry]) -> tuple[dict[str, IniEntry], list[IniEntry]]:
    """The options that apply, by name, and the entries that should be parameters."""
    options: dict[str, IniEntry] = {}
    parameters, ignored = [], []
    seen: dict[tuple[str, str], IniEntry] = {}
    for entry in entries:
        name = entry.key.rpartition(".")[2].lower()
        for pattern, remedy in _REFUSED.items():
            if fnmatchcase(name, pattern):
                raise entry.error(f"not supported, and it could change the results; {remedy}")
        if any(fnmatchcase(name, pattern) for pattern in _IGNORED.split()):
            ignored.append(entry)
        elif entry.key not in OPTIONS:
            parameters.append(entry)
        else:
            options.setdefault(entry.key, entry)
            if (first := seen.setdefault((entry.section, entry.key), entry)) != entry:
                warn(entry.say(f"it has no effect, since line {first.line} comes first; keep one"))
    if ignored:
        warn(f"{ignored[0].path}: these only concern OMNeT++, and are ignored: {listed(ignored)}")
    return options, parameters


def network_name(entry: IniEntry | None) -> str:
    if entry is None:
        return "Campus"
    name = unquote(entry.value)
    if not re.fullmatch(r"(?:[\w-]++\.)*+[^\W\d]\w{0,99}", name) or not name.isascii():
        raise entry.error(f"{quote(name)} is not a network's name; write one like Campus")
    return name.rpartition(".")[2]


def _whole(entry: IniEntry, low: int, high: int, remedy: str) -> int:
    if "${" in entry.value:
        raise entry.error(f"{quote(entry.value)} is not supported here; {remedy}")
    if not low <= (number := _read(entry, entry.value, whole)) <= high:
        raise entry.error(f"{number} is out of range; use {low} to {high:,}")
    return number


def repeat_count(entry: IniEntry | None) -> int:
    return 1 if entry is None else _whole(entry, 1, MAX_REPEAT, "write one number")


def first_seed(entry: IniEntry, repeat: int, points: int) -> int:
    counter = re.fullmatch(r"\$\{\s*(repetition|runnumber)\s*\}", entry.value)
    if counter:
        if counter[1] == "runnumber" and points > 1:
            warn(entry.say("all points run on the same seeds, as with ${repetition}; write that"))
        return 0
    remedy = "write ${repetition} or the first seed, and set the number of seeds with repeat"
    seed = _whole(entry, 0, SEED_LIMIT - repeat, remedy)
    if repeat > 1:
        warn(
            entry.say(
                f"the repetitions get the seeds {seed} to {seed + repeat - 1}, where OMNeT++ would "
                "repeat one run; write ${repetition} for seeds that differ in both"
            )
        )
    return seed

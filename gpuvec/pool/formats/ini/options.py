"""The keys that set no module's parameter: those that are read, ignored or refused."""

import re
from fnmatch import fnmatchcase

from gpuvec.inputs.errors import quote
from gpuvec.inputs.schema import SEED_LIMIT
from gpuvec.pool.formats.ini import values
from gpuvec.pool.formats.ini.campus import TIMES
from gpuvec.pool.formats.ini.lines import Entry, warn

OPTIONS = ("network", "description", "extends", "repeat", "seed-set", *TIMES)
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


def sort_entries(entries: list[Entry]) -> tuple[dict[str, Entry], list[Entry]]:
    """The options that apply, by name, and the entries that should be parameters."""
    options: dict[str, Entry] = {}
    parameters, ignored = [], []
    seen: dict[tuple[str, str], Entry] = {}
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


def listed(entries: list[Entry]) -> str:
    return ", ".join(f"{e.key} (line {e.line})" for e in sorted(entries))


def network_name(entry: Entry | None) -> str:
    if entry is None:
        return "Campus"
    name = values.unquote(entry.value)
    if not re.fullmatch(r"(?:[\w-]++\.)*+[^\W\d]\w{0,99}", name) or not name.isascii():
        raise entry.error(f"{quote(name)} is not a network's name; write one like Campus")
    return name.rpartition(".")[2]


def _whole(entry: Entry, low: int, high: int, remedy: str) -> int:
    if "${" in entry.value:
        raise entry.error(f"{quote(entry.value)} is not supported here; {remedy}")
    try:
        number = values.whole(entry.value)
    except ValueError as error:
        raise entry.error(str(error)) from None
    if not low <= number <= high:
        raise entry.error(f"{number} is out of range; use {low} to {high:,}")
    return number


def repeat_count(entry: Entry | None) -> int:
    return 1 if entry is None else _whole(entry, 1, MAX_REPEAT, "write one number")


def first_seed(entry: Entry, repeat: int, points: int) -> int:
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

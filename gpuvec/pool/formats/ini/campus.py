"""From one config of an ini file to the scenarios of the campus that it stands for."""

import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from gpuvec.inputs.document import bundled, read_document
from gpuvec.inputs.errors import InputError, blaming, quote, suggest, warn
from gpuvec.inputs.schema import SEED_LIMIT
from gpuvec.pool.formats.ini import values
from gpuvec.pool.formats.ini.lines import GENERAL, IniEntry, Paths, listed, read_config, unquote
from gpuvec.pool.policies import PLACEMENTS, QUEUES

MAX_FLOWS = 128  # on each VLAN
FLOW_COUNT = "numBackgroundFlowsPerVlan"
DEFAULT = "default"  # as a value: the parameter keeps its default, whatever later lines say
MAX_REPEAT = 1_000_000
_COUNTER = re.compile(r"\$\{\s*(repetition|runnumber)\s*\}")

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

Reader = Callable[[str], Any]
Place = tuple[str | int, ...]


class Slot(NamedTuple):
    """A place in a scenario, and how to read a value for it."""

    place: Place
    read: Reader


# For each kind of module, its parameters with their keys in a scenario.
PARAMETERS: dict[str, dict[str, tuple[str, Reader]]] = {
    "host": {
        "gpuSlots": ("gpus", values.whole),
        "beaconInterval": ("beacon_interval", values.time),
    },
    "client": {
        "jobIaMean": ("interarrival", values.time),
        "jobDurationMean": ("duration", values.time),
        "gpuRequirement": ("gpus", values.whole),
        "maxJobs": ("max_jobs", values.cap),
        "startTime": ("start", values.time),
    },
    "bus": {
        "datarate": ("bandwidth", values.rate),
        "delay": ("delay", values.time),
        "channel.datarate": ("bandwidth", values.rate),
        "channel.delay": ("delay", values.time),
    },
    "router": {"forwardingDelay": ("router_delay", values.time)},
    "scheduler": {
        "policy": ("placement", values.choice(PLACEMENTS)),
        "queue": ("queue", values.choice(QUEUES)),
    },
    "flow": {
        "packetSize": ("packet_size", values.size),
        "burstSize": ("burst_size", values.whole),
        "packetInterval": ("packet_interval", values.time),
        "burstInterval": ("burst_interval", values.time),
        "maxBursts": ("max_bursts", values.cap),
        "startTime": ("start", values.time),
    },
}
FLOWS = Slot(("background",), partial(values.whole, low=0, high=MAX_FLOWS))
TIMES = {
    "sim-time-limit": Slot(("time_limit",), values.time),
    "warmup-period": Slot(("warmup",), values.time),
}
OPTIONS = ("network", "description", "extends", "repeat", "seed-set", *TIMES)
_OWN = dict.fromkeys(name for own in PARAMETERS.values() for name in own if "." not in name)
_NAMES = [*_OWN, FLOW_COUNT, "debug"]
_INI_NAMES = {
    key: name for own in PARAMETERS.values() for name, (key, _) in own.items() if "_" in key
} | {slot.place[0]: name for name, slot in TIMES.items()}
_TIMED = ("hosts", "clients", "background", "warmup")  # the time limit bears on their faults


class IniPoint(NamedTuple):
    varied: dict[str, str | int]  # by ini key, as written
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


class Campus:
    def __init__(self, name: str) -> None:
        self.name = name
        self.base = base = read_document(bundled()["no-background"], {}).content
        for key in ("hosts", "clients"):
            base[key] = [group | {"count": 1} for group in base[key] for _ in range(group["count"])]
        self.vlans = sorted({host["vlan"] for host in base["hosts"]})
        base["network"]["buses"] = [{"vlan": vlan} for vlan in self.vlans]

    def modules(self, flows: int) -> Iterator[tuple[str, str, Place]]:
        """Each module's kind, name and place, with `flows` background flows on each VLAN."""
        for kind, count, place in (
            ("host", len(self.base["hosts"]), ("hosts",)),
            ("client", len(self.base["clients"]), ("clients",)),
            ("bus", len(self.vlans), ("network", "buses")),
            ("flow", flows * len(self.vlans), FLOWS.place),
        ):
            yield from ((kind, f"{kind}[{index}]", (*place, index)) for index in range(count))
        yield "router", "router", ("network",)
        yield "scheduler", "scheduler", ("scheduler",)

    def slots(self, flows: int) -> dict[str, Slot]:
        """Every parameter by its full path."""
        return {f"{self.name}.{FLOW_COUNT}": FLOWS} | {
            f"{self.name}.{module}.{parameter}": Slot((*place, key), read)
            for kind, module, place in self.modules(flows)
            for parameter, (key, read) in PARAMETERS[kind].items()
        }

    def scenario(self, settings: Mapping[Slot, Any]) -> dict[str, Any]:
        content = deepcopy(self.base)
        each = range(settings.get(FLOWS, 0))
        flows = content["background"] = [{"vlan": v, "count": 1} for v in self.vlans for _ in each]
        for (place, _), value in settings.items():
            # Another point of the study may have more flows than this one.
            if place[0] == "background" and (len(place) == 1 or int(place[1]) >= len(flows)):
                continue
            node: Any = content
            for part in place[:-1]:
                node = node[part]
            node[place[-1]] = value
        return content


def read_ini(path: Path, config: str | None) -> IniConfig:
    entries = read_config(path, config)
    options, parameters = _sort_entries(entries)
    campus, iterations = Campus(_network_name(options.get("network"))), values.Iterations(entries)

    flows, counting = None, Paths([f"{campus.name}.{FLOW_COUNT}"])
    if entry := next((entry for entry in parameters if counting.matching(entry.key)), None):
        counts = {texts[entry] for texts in iterations.expand([entry])} - {DEFAULT}
        flows = max((_read(entry, text, FLOWS.read) for text in sorted(counts)), default=0)
    winners = _assign(campus, parameters, flows)
    winners |= {slot: options[name] for name, slot in TIMES.items() if name in options}
    used = set(winners.values())
    expanded = iterations.expand(entry for entry in entries if entry in used)
    varying = [e for e, text in expanded[0].items() if any(text != at[e] for at in expanded)]
    distinct = list({tuple(texts.values()): texts for texts in expanded}.values())
    if len(distinct) < len(expanded):
        warn(f"{path}: a list repeats a value; equal points share their seeds, so each is run once")

    given, about = options.get("repeat"), options.get("description")
    repeat = _whole(given, 1, MAX_REPEAT, "write one number") if given else 1
    campus.base["description"] = unquote(about.value) if about else ""
    if (seeds := options.get("seed-set")) and "${" in _COUNTER.sub("", seeds.value):
        campus.base["seed"], repeat = _listed_seeds(seeds, iterations, used, repeat)
    elif seeds:
        campus.base["seed"] = _first_seed(seeds, repeat, len(distinct))

    points, read = [], cache(_read)  # many modules and points share a value
    for texts in distinct:
        chosen = {slot: entry for slot, entry in winners.items() if texts[entry] != DEFAULT}
        settings = {slot: read(entry, texts[entry], slot.read) for slot, entry in chosen.items()}
        varied = {entry.key: _cell(texts[entry]) for entry in varying}
        points.append(IniPoint(varied, campus.scenario(settings), winners, texts))
    return IniConfig(config or GENERAL, repeat, points)


def _read(entry: IniEntry, text: str, read: Reader) -> Any:
    if not text:
        raise entry.error("it has no value; give one, or remove the line")
    with blaming(entry.location):
        return read(text)


def _cell(text: str) -> str | int:
    """A value as a result column shows it."""
    return int(text) if text.removeprefix("-").isdecimal() else unquote(text)


def _assign(campus: Campus, entries: list[IniEntry], flows: int | None) -> dict[Slot, IniEntry]:
    """`flows` is the most on a VLAN at any point, or None if the file does not say."""
    # A config without flows commonly inherits their parameters, so those still count as known.
    slots = campus.slots(flows or MAX_FLOWS)
    paths, present = Paths(slots), set(campus.slots(flows or 0).values())
    winners: dict[Slot, IniEntry] = {}
    in_section: dict[str, dict[Slot, IniEntry]] = {}
    idle = []
    for entry in entries:
        matched = [slots[path] for path in paths.matching(entry.key)]
        if not matched:
            raise entry.error(_unmatched(entry.key, campus, paths, flows or 0))
        own = in_section.setdefault(entry.section, {})
        firsts = {own.setdefault(slot, entry).line for slot in matched}
        if entry.line not in firsts:
            entry.warn(
                f"it has no effect, since line {min(firsts)} comes first and the first match "
                "wins; put the more specific line above"
            )
        if flows is None and present.isdisjoint(matched):
            idle.append(entry)
        winners |= {slot: entry for slot in matched if slot in present and slot not in winners}
    if idle:
        warn(
            f"{idle[0].path}: there are no background flows for {listed(idle)}; set *.{FLOW_COUNT}"
        )
    return winners


def _unmatched(key: str, campus: Campus, paths: Paths, flows: int) -> str:
    owner, _, name = key.rpartition(".")
    words = [campus.name, "channel", *PARAMETERS, *_NAMES]
    cased = {word.lower(): word for word in words}
    recased = re.sub(r"\w+", lambda word: cased.get(word[0].lower(), word[0]), key)
    if paths.matching(recased):
        return f"letter case matters; did you mean '{recased}'?"
    if name.lower() in OPTIONS:
        return f"not a known key; did you mean '{name.lower()}'?"
    if not owner and name.lower() in cased and paths.matching(f"**.{recased}"):
        return f"a parameter needs its module's path; did you mean '**.{recased}'?"
    if "-" in name or not owner:
        return f"not a supported option; {suggest(name, OPTIONS)}"
    if name not in _NAMES and name.isidentifier():
        return f"not a supported parameter; {suggest(name, _NAMES)}"
    example = next(iter(paths.matching(f"**.{name}")), paths.paths[1])
    spans = {kind: module.replace("[", "[0..") for kind, module, _ in campus.modules(flows)}
    return (
        f"it matches no module's parameter; the modules of {campus.name} are "
        f"{', '.join(spans.values())}{'' if flows else ' and any flow[*]'}, so write a key like "
        f"'{example}' or '**.{example.rpartition('.')[2]}'"
    )


def _sort_entries(entries: list[IniEntry]) -> tuple[dict[str, IniEntry], list[IniEntry]]:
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
                entry.warn(f"it has no effect, since line {first.line} comes first; keep one")
    if ignored:
        warn(f"{ignored[0].path}: these only concern OMNeT++, and are ignored: {listed(ignored)}")
    return options, parameters


def _network_name(entry: IniEntry | None) -> str:
    if entry is None:
        return "Campus"
    name = unquote(entry.value)
    if not re.fullmatch(r"(?>(?:[\w-]++\.)*)[^\W\d]\w{0,99}", name) or not name.isascii():
        raise entry.error(f"{quote(name)} is not a network's name; write one like Campus")
    return name.rpartition(".")[2]


def _whole(entry: IniEntry, low: int, high: int, remedy: str) -> int:
    if "${" in entry.value:
        raise entry.error(f"{quote(entry.value)} is not supported here; {remedy}")
    return int(_read(entry, entry.value, partial(values.whole, low=low, high=high)))


def _listed_seeds(
    entry: IniEntry, iterations: values.Iterations, others: set[IniEntry], repeat: int
) -> tuple[int, int]:
    """The first of them, and their number."""
    if not iterations.alone(entry, others):
        raise entry.error("every point runs on the same seeds; give them a list of their own")
    read = partial(values.whole, low=0, high=SEED_LIMIT - 1)
    seeds = sorted({_read(entry, texts[entry], read) for texts in iterations.expand([entry])})
    if seeds[-1] - seeds[0] >= len(seeds):
        raise entry.error(
            f"{quote(entry.value)} has gaps, and seeds are consecutive; write a range like "
            f"${{1..{len(seeds)}}}, or the first seed with a repeat of {len(seeds)}"
        )
    if repeat > 1:
        entry.warn("each seed runs once, since a repetition of it would be the same; remove repeat")
    return seeds[0], len(seeds)


def _first_seed(entry: IniEntry, repeat: int, points: int) -> int:
    if counter := _COUNTER.fullmatch(entry.value):
        if counter[1] == "runnumber" and points > 1:
            entry.warn("all points run on the same seeds, as with ${repetition}; write that")
        return 0
    remedy = "write ${repetition} or the first seed, and set the number of seeds with repeat"
    seed = _whole(entry, 0, SEED_LIMIT - repeat, remedy)
    if repeat > 1:
        entry.warn(
            f"the repetitions get the seeds {seed} to {seed + repeat - 1}, where OMNeT++ would "
            "repeat one run; write ${repetition} for seeds that differ in both"
        )
    return seed

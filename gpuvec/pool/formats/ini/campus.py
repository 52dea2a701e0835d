"""The campus's modules and parameters: their places in a scenario, and which entry sets each."""

import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from gpuvec.inputs.document import bundled, read_document
from gpuvec.inputs.errors import suggest
from gpuvec.pool.formats.ini import values
from gpuvec.pool.formats.ini.lines import IniEntry, listed, warn
from gpuvec.pool.formats.ini.patterns import Paths
from gpuvec.pool.policies import PLACEMENTS, QUEUES

MAX_FLOWS = 128  # on each VLAN
FLOW_COUNT = "numBackgroundFlowsPerVlan"

Reader = Callable[[str], Any]
Place = tuple[str | int, ...]


class Slot(NamedTuple):
    """A place in a scenario, and how to read a value for it."""

    place: Place
    read: Reader


def flow_count(text: str) -> int:
    if not 0 <= (count := values.whole(text)) <= MAX_FLOWS:
        raise ValueError(f"{count} is out of range; use 0 to {MAX_FLOWS}")
    return count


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
FLOWS = Slot(("background",), flow_count)
TIMES = {
    "sim-time-limit": Slot(("time_limit",), values.time),
    "warmup-period": Slot(("warmup",), values.time),
}
OPTIONS = ("network", "description", "extends", "repeat", "seed-set", *TIMES)
_OWN = dict.fromkeys(name for own in PARAMETERS.values() for name in own if "." not in name)
_NAMES = [*_OWN, FLOW_COUNT, "debug"]


class Campus:
    def __init__(self, name: str) -> None:
        self.name = name
        self.base = base = read_document(bundled()["no-background"], {}).content
        for key in ("hosts", "clients"):
            base[key] = [group | {"count": 1} for group in base[key] for _ in range(group["count"])]
        self.vlans = sorted({host["vlan"] for host in base["hosts"]})
        base["network"]["buses"] = [{"vlan": vlan} for vlan in self.vlans]

    def _modules(self, flows: int) -> Iterator[tuple[str, int | None, Place]]:
        """Each kind of module, how many there are if it is a vector, and its place."""
        yield "host", len(self.base["hosts"]), ("hosts",)
        yield "client", len(self.base["clients"]), ("clients",)
        yield "bus", len(self.vlans), ("network", "buses")
        yield "router", None, ("network",)
        yield "scheduler", None, ("scheduler",)
        yield "flow", flows * len(self.vlans), FLOWS.place

    def modules(self, flows: int) -> str:
        return ", ".join(
            kind if count is None else f"{kind}[0..{count - 1}]"
            for kind, count, _ in self._modules(flows)
            if count != 0
        )

    def slots(self, flows: int) -> dict[str, Slot]:
        """Every parameter by its full path, with `flows` background flows on each VLAN."""
        slots = {f"{self.name}.{FLOW_COUNT}": FLOWS}
        for kind, count, place in self._modules(flows):
            members = {kind: place}
            if count is not None:
                members = {f"{kind}[{index}]": (*place, index) for index in range(count)}
            for module, at in members.items():
                for parameter, (key, read) in PARAMETERS[kind].items():
                    slots[f"{self.name}.{module}.{parameter}"] = Slot((*at, key), read)
        return slots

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


def flow_count_entry(campus: Campus, entries: list[IniEntry]) -> IniEntry | None:
    path = Paths([f"{campus.name}.{FLOW_COUNT}"])
    return next((entry for entry in entries if path.matching(entry.key)), None)


def assign(campus: Campus, entries: list[IniEntry], flows: int | None) -> dict[Slot, IniEntry]:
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
            warn(
                entry.say(
                    f"it has no effect, since line {min(firsts)} comes first and the first match "
                    "wins; put the more specific line above"
                )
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
    return (
        f"it matches no module's parameter; the modules of {campus.name} are "
        f"{campus.modules(flows)}{'' if flows else ' and any flow[*]'}, so write a key like "
        f"'{example}' or '**.{example.rpartition('.')[2]}'"
    )

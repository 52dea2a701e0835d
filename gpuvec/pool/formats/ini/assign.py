"""Which entry sets each parameter: the first that matches it."""

import re

from gpuvec.inputs.errors import suggest
from gpuvec.pool.formats.ini.campus import FLOW_COUNT, MAX_FLOWS, PARAMETERS, Campus, Slot
from gpuvec.pool.formats.ini.lines import Entry, warn
from gpuvec.pool.formats.ini.options import OPTIONS, listed
from gpuvec.pool.formats.ini.patterns import Paths

_OWN = dict.fromkeys(name for own in PARAMETERS.values() for name in own if "." not in name)
_NAMES = [*_OWN, FLOW_COUNT, "debug"]


def flow_count_entry(campus: Campus, entries: list[Entry]) -> Entry | None:
    path = Paths([f"{campus.name}.{FLOW_COUNT}"])
    return next((entry for entry in entries if path.matching(entry.key)), None)


def assign(campus: Campus, entries: list[Entry], flows: int | None) -> dict[Slot, Entry]:
    """`flows` is the most on a VLAN at any point, or None if the file does not say."""
    # A config without flows commonly inherits their parameters, so those still count as known.
    slots = campus.slots(flows or MAX_FLOWS)
    paths, present = Paths(slots), set(campus.slots(flows or 0).values())
    winners: dict[Slot, Entry] = {}
    in_section: dict[str, dict[Slot, Entry]] = {}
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

"""Choosing a config, and the order in which it and its bases are searched."""

from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from gpuvec.inputs.errors import InputError, quote, suggest
from gpuvec.pool.formats.ini.lines import GENERAL, MAX_KEY, Entry, warn
from gpuvec.pool.formats.ini.values import unquote

MAX_SECTIONS = 100  # in one config, with its bases
MAX_ENTRIES = 1000

Sections = dict[str, list[Entry]]


def choose(path: Path, sections: Sections, config: str | None) -> str:
    if config is None and len(sections) > 1:
        raise InputError(f"{path}: choose a config with -c: {', '.join(sections)}")
    if config is not None and config not in sections:
        raise InputError(f"{path}: {_missing(config, sections)}")
    return config or GENERAL


def entries_of(path: Path, sections: Sections, config: str) -> list[Entry]:
    """The entries of a config and of its bases, in the order in which they are tried."""
    entries = [entry for name in _chain(path, sections, config) for entry in sections[name]]
    if len(entries) > MAX_ENTRIES:
        raise InputError(
            f"{path}: [{config}] has {len(entries):,} settings with its bases, and the limit is "
            f"{MAX_ENTRIES:,}; use wildcards"
        )
    return entries


def _missing(name: str, sections: Sections) -> str:
    cased = [known for known in sections if known.lower() == name.lower()]
    remedy = f"did you mean '{cased[0]}'?" if cased else suggest(name[:MAX_KEY], sections)
    return f"there is no config {quote(name)}; {remedy}"


def _extends(section: list[Entry]) -> Entry | None:
    found = [entry for entry in section if entry.key == "extends"]
    if len(found) > 1:
        raise found[1].error("given twice; list all the bases on one line, with commas")
    if found and found[0].section == GENERAL:
        raise found[0].error("[General] is the base of every config, and has none; remove the line")
    return found[0] if found else None


def _chain(path: Path, sections: Sections, config: str) -> list[str]:
    bases: dict[str, list[str]] = {GENERAL: []}
    lines: dict[str, Entry] = {}
    waiting = [config]
    while waiting:
        name = waiting.pop()
        if name in bases:
            continue
        bases[name] = [GENERAL]
        if entry := _extends(sections[name]):
            lines[name] = entry
            bases[name] = unquote(entry.value).replace(",", " ").split() or [GENERAL]
            if not entry.value:
                warn(entry.say("it names no base, so only [General] is inherited; name one"))
            for base in bases[name]:
                if base not in sections:
                    raise entry.error(_missing(base, sections))
        if len(bases) > MAX_SECTIONS:
            raise InputError(f"{path}: [{config}] spans over {MAX_SECTIONS} sections; merge some")
        waiting += bases[name]
    _extends(sections[GENERAL])

    # OMNeT++ orders bases by C3 linearisation, which is what Python does for classes.
    classes: dict[str, type] = {}
    try:
        for name in TopologicalSorter(bases).static_order():
            classes[name] = type(name, tuple(classes[base] for base in bases[name]), {})
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise lines[cycle[0]].error(f"{' extends '.join(cycle)}; break the cycle") from None
    except TypeError:
        raise lines[name].error(
            "these bases have no consistent order; list each once, and before those that it extends"
        ) from None
    return [each.__name__ for each in classes[config].__mro__[:-1]]

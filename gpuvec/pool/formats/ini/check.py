"""Checking a point as a scenario, with any fault traced back to the ini file's lines."""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpuvec.inputs.document import Document
from gpuvec.inputs.errors import InputError, InputWarning
from gpuvec.pool.formats.ini.campus import PARAMETERS, TIMES, Slot
from gpuvec.pool.formats.ini.lines import Entry
from gpuvec.pool.parse import parse

_SOURCE = "ini"
_INI_NAMES = {
    key: name for own in PARAMETERS.values() for name, (key, _) in own.items() if "_" in key
} | {slot.place[0]: name for name, slot in TIMES.items()}
_TIMED = ("hosts", "clients", "background", "warmup")  # the time limit bears on their faults


def check(
    path: Path, content: dict[str, Any], winners: Mapping[Slot, Entry], texts: Mapping[Entry, str]
) -> None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InputWarning)  # whoever runs the point gets them
            parse(Document(path.stem, _SOURCE, path.parent, content))
    except InputError as error:
        at, _, problem = str(error).removeprefix(f"{_SOURCE}: ").partition(": ")
        blamed = {
            entry
            for slot, entry in winners.items()
            if f"{'.'.join(map(str, slot.place))}.".startswith(f"{at}.")
            or (at in _TIMED and slot == TIMES["sim-time-limit"])
        }
        lines = "; ".join(f"line {e.line}: {e.key} = {texts[e]}" for e in sorted(blamed))
        problem = re.sub(r"\w+", lambda word: _INI_NAMES.get(word[0], word[0]), problem)
        problem = problem.replace('set "network": null, ', "")  # an ini file cannot
        raise InputError(f"{path}, {lines or at}: {problem}") from None

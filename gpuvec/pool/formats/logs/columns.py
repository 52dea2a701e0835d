"""Which column of a header holds which field, and in what unit."""

import re
from functools import lru_cache
from typing import NamedTuple

from gpuvec.inputs.cells.sheet import squeeze
from gpuvec.inputs.cells.values import UNIT_WORDS
from gpuvec.inputs.errors import quote, suggest
from gpuvec.pool.model.keys import ColumnKeys, LogKeys, TimeUnits

GRES = ("alloctres", "allocgres", "reqtres", "reqgres")
SACCT_COMMAND = (
    "SLURM_TIME_FORMAT=%s sacct -P -X -D -a -S now-30days -o JobID,User,QOS,Priority,"
    "Submit,Eligible,Start,End,Elapsed,Timelimit,State,NNodes,AllocTRES"
)
_WHEN = "(time|date|datetime|timestamp|ts|at|on)?"
_COUNT = "(n|no|nb|num|number|count|total|req|requested|required|alloc|allocated)"
# Patterns of names without case, punctuation or unit. A field's first pattern that fits any
# column decides, and it must fit only one.
_COMMON = {
    "submit": [
        f"(job)?(submit|submitted|submission|arrival|arrive|arrived){_WHEN}|timesubmit(ted)?",
        f"(creation|created?){_WHEN}|(queued|enqueued)(at|on)",
        "timestamp",
    ],
    "duration": [
        "(job|run|actual)?(duration|runtime)|elapsed(time)?|(running|exec|execution|wall)time",
        "elapsedraw",
    ],
    "gpus": [f"{_COUNT}(of)?gpus?|gpus?{_COUNT}|gpus|plangpu|gpurequest", "gpu"],
    "limit": [
        "(req|requested)?(wall)?(time)?limit|(req|requested|max)(wall|run)?time"
        "|(wall)?time(req|requested)",
        "timelimitraw",
    ],
    "start": [f"(job)?(start|started|begin){_WHEN}|timestart", f"scheduled{_WHEN}"],
    "end": [
        f"(job)?(end|ended|finish|finished|completion|completed){_WHEN}|timeend",
        f"(stop|deletion){_WHEN}",
    ],
    "id": ["jobid", "id|idjob", "jobidraw", "job(number|no)?", "jobname", "name"],
    "state": ["(job)?state", "(job)?status"],
}
_SACCT = _COMMON | {"duration": ["elapsed", "elapsedraw"], "id": ["jobid", "jobidraw"]}
_SACCT |= {name: [name] for name in GRES}
# Jobs can do without these, so they do not help to find the header, and doubt is no error.
_OPTIONAL = {
    "limit": [
        "(req|requested|max)wall(clock)?(time|limit)?|timerequest"
        "|wall(clock)?(time)?(req|request|requested|limit|max)"
    ],
    "user": ["user", "username", "userid|iduser", "uid", "owner|submitter"],
    "priority": ["(job)?prio(rity)?"],
    "gpu_type": [
        "(req|requested)?(gpu|accelerator)(type|spec|typespec|model|product)s?",
        "gpuname",
    ],
    "nodes": [
        "nnodes",
        "(alloc|allocated)nodes|nodes(alloc|allocated|used)",
        f"{_COUNT}(of)?nodes?|nodes?(num|count|cnt|req|requested|required)",
        "nodes",
    ],
    "eligible": [f"eligible{_WHEN}|timeeligible"],
    "milli": ["gpumilli"],
}
_CLASSES = "qos(name|class)?|priorityclass(name)?"  # where the names in `priorities` may be
_RAW_UNITS = {"elapsedraw": "s", "timelimitraw": "min"}
# Alibaba's traces give GPUs for each instance of a job, and the instances in another column.
_INSTANCES = {"plangpu": "instnum", "gpurequest": "workernum"}
_NOTES = {"utc", "gmt", "local", "unix", "epoch", "in"}
_CLOCKS = {"hhmm": "h", "hmm": "h", "mmss": "min", "hhmmss": None, "hmmss": None}
_BRACKETS = re.compile(r"[(\[]([^()\[\]]*)[)\]]")


class Layout(NamedTuple):
    columns: dict[str, int]  # each field's index in a row
    guessed: set[str]  # the optional fields that were found by their names alone
    doubts: dict[str, str]  # for the user, by the field that is not used for them


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    return [word for word in re.findall(r"[^\W_]+", spaced) if word not in _NOTES]


@lru_cache(maxsize=4096)
def split_unit(name: str) -> tuple[str, str | None]:
    """A squeezed name and its unit. An unknown note in brackets is returned as the unit."""
    name = re.sub(r"(?i)gpu\(s\)", "gpus", name)
    words = _words(_BRACKETS.sub(" ", name))
    note = "".join(_words(" ".join(_BRACKETS.findall(name))))
    unit = None
    for word in reversed(words):
        # Before the end of a name, 'min' or 'd' is seldom a unit.
        if word in UNIT_WORDS and (word == words[-1] or len(word) > 3 or word == "ms"):
            unit = UNIT_WORDS[word]
            words.remove(word)
            break
    if note and note != "count":
        unit = UNIT_WORDS.get(note) or _CLOCKS.get(note, unit or note)
    stem = "".join(words)
    glued = re.fullmatch(r"(.*(?:time|duration|limit|submit|elapsed))(?:in)?(.+)", stem)
    if glued and unit is None and glued[2] in UNIT_WORDS:
        return glued[1], UNIT_WORDS[glued[2]]
    return stem, unit or _RAW_UNITS.get(stem)


def _candidates(key: str, patterns: list[str], header: list[str]) -> list[int]:
    names = list(enumerate(map(split_unit, header)))
    if key not in TimeUnits.model_fields:  # 'gpu_hours' and 'GPU (%)' do not count GPUs
        names = [(index, name) for index, name in names if name[1] is None]
    for pattern in patterns:
        if found := [index for index, (stem, _) in names if re.fullmatch(pattern, stem)]:
            return found
    return []


def likeness(header: list[str], mapping: ColumnKeys) -> int:
    """How much a row looks like a header: the fields that it names."""
    header = list(set(header))
    given = {squeeze(name) for name in mapping.model_dump().values() if name}
    named = len(given.union(GRES).intersection(map(squeeze, header)) - {""})
    return named + sum(bool(_candidates(key, each, header)) for key, each in _COMMON.items())


def is_sacct(header: list[str], delimiter: str) -> bool:
    names = set(map(squeeze, header))
    if names.intersection(GRES):
        return True
    if {"JobID", "Submit"} <= set(header) and names & {"elapsed", "elapsedraw"}:
        return True  # though someone has added a column of GPUs, it may still list steps
    has_gpus = _candidates("gpus", _COMMON["gpus"], header)
    return delimiter == "|" and bool(names & {"jobid", "jobidraw"}) and not has_gpus


def _mapped(key: str, name: str, header: list[str]) -> int:
    found = [index for index, cell in enumerate(header) if cell == name] or [
        index for index, cell in enumerate(header) if squeeze(cell) == squeeze(name) and cell
    ]
    if not found:
        hint = suggest(name, (cell.lower()[:40] for cell in header[:100] if cell))
        raise ValueError(f"columns.{key} is {quote(name)}, but no column has that name; {hint}")
    if len(found) > 1:
        raise ValueError(f"{len(found)} columns are named {quote(name)}; rename all but one")
    return found[0]


def _rivals(key: str, fits: list[int], header: list[str]) -> str:
    return (
        f"{' and '.join(quote(header[index]) for index in fits[:4])} could each be the "
        f'{key} column; choose one, as in "columns": {{"{key}": "{header[fits[0]]}"}}'
    )


def find_columns(header: list[str], spec: LogKeys, sacct: bool) -> Layout:
    """Its ValueError says what is lacking or ambiguous."""
    given = spec.columns.model_dump(exclude_unset=True)
    found = {key: _mapped(key, name, header) for key, name in given.items() if name is not None}
    layout = Layout(found, set(), {})
    if "duration" not in given and "end" in found:
        given["duration"] = None
    if "gpus" in given:
        given |= dict.fromkeys(GRES[1:])
    # A list of resources can give types as well as GPUs.
    taken = {
        at for key, at in found.items() if key != "gpu_type" or squeeze(header[at]) not in GRES
    }
    free = ["" if index in taken else name for index, name in enumerate(header)]
    for key, patterns in (_SACCT if sacct else _COMMON).items():
        # One column may be both a job's submission and its start.
        fits = _candidates(key, patterns, header if key in ("submit", "start") else free)
        if key in given or not fits:
            continue
        if len(fits) > 1:
            if not (key in ("start", "end") and "duration" in found):
                raise ValueError(_rivals(key, fits, header))
            if key == "start":
                layout.doubts[key] = f"{_rivals(key, fits, header)}. Recorded waits are left out"
        found[key] = fits[0]
    names = list(map(squeeze, header))
    if "gpus" in found and (partner := _INSTANCES.get(names[found["gpus"]])) in names:
        found["instances"] = names.index(partner)
    _check_complete(found, header, sacct)
    spare = "duration" not in given and {"duration", "start", "end"} <= found.keys()
    if spare and split_unit(name := header[found["duration"]])[0] == "walltime":
        raise ValueError(
            f"{quote(name)} could be the time used or the time requested; "
            "name it in columns.duration or in columns.limit"
        )
    _add_optional(layout, header, spec, sacct)
    return layout


def _add_optional(layout: Layout, header: list[str], spec: LogKeys, sacct: bool) -> None:
    found, wanted = layout.columns, dict(_OPTIONAL)
    free = ["" if index in found.values() else name for index, name in enumerate(header)]
    if spec.priorities:  # Slurm's own Priority is never a name
        wanted["priority"] = [_CLASSES] if sacct else [*wanted["priority"], _CLASSES]
    if "gpus" in found and _candidates("nodes", wanted["nodes"], [header[found["gpus"]]]):
        del wanted["nodes"]  # they stand for GPUs
    for key, patterns in wanted.items():
        if key in found or key in spec.columns.model_fields_set:
            continue
        if len(fits := _candidates(key, patterns, free)) == 1:
            found[key] = fits[0]
            if not (key == "priority" and spec.priorities):
                layout.guessed.add(key)
        elif fits and key in ColumnKeys.model_fields:
            layout.doubts[key] = f"{_rivals(key, fits, header)}. They are left out"


def _check_complete(columns: dict[str, int], header: list[str], sacct: bool) -> None:
    needs = {
        "submit": ("the submit time", "submit" in columns),
        "duration": (
            "the duration, or for start and end",
            "duration" in columns or {"start", "end"} <= columns.keys(),
        ),
        "gpus": ("the number of GPUs", any(key in columns for key in ("gpus", *GRES))),
        "id": ("JobID, which tells jobs from their steps,", "id" in columns or not sacct),
    }
    for key, (what, present) in needs.items():
        if not present:
            listed = ", ".join(quote(name) for name in header[:30] if name)
            export = f", or export the log with: {SACCT_COMMAND}" if sacct else ""
            raise ValueError(
                f"found no column for {what} among {listed}; name it in columns.{key}{export}"
            )

"""GPUs in Slurm's lists of resources, and the MIG slices that their types may name."""

import re
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from gpuvec.inputs.cells.sheet import BLANKS
from gpuvec.pool.model.units import SHARE_ONE

GPU, SHARD, MPS, NODE = "gpu", "shard", "mps", "node"
_KILO = 1024  # Slurm abbreviates counts as it does bytes
_OLD_GPU = "7696487"  # old versions print the plugin's number
_KNOWN = re.compile(
    rf"(?i)(?:per_(\w+):)?(?:gres[/:])?(gpu|{_OLD_GPU}|shard|mps|node)(?=$|[:=(])([^(]*)(?:\(.*)?"
)
_RESOURCE = re.compile(r"[\w/:.+-]+(=[\w.]+)?(\(.*)?|[\d-]+\)?")
_THOUSANDS = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)[kK]")
_PROFILE = re.compile(
    r"(?i)(?:^|[\W_])(?:mig[\W_])?(?:\dc\.)?([1-7])g[._](\d{1,3})gb(?:[+._-][a-z.]{1,9})?$"
)
_A30_PROFILES = {(1, 6), (2, 12), (4, 24)}  # it has four slices, where others have seven


class Resource(NamedTuple):
    kind: str  # GPU, SHARD, MPS or NODE
    type: str | None
    amount: int | None  # None where the list leaves it out, which Slurm takes for 1


def abbreviated(text: str) -> int | None:
    """A count like `2K` or `2.50K`."""
    return round(Decimal(match[1]) * _KILO) if (match := _THOUSANDS.fullmatch(text)) else None


@lru_cache(maxsize=4096)
def _resource(entry: str) -> Resource | None:
    if not _RESOURCE.fullmatch(entry):
        raise ValueError("is not a list of resources; write it like cpu=8,gres/gpu=4")
    if not (match := _KNOWN.fullmatch(entry)):
        return None
    kind = match[2].lower().replace(_OLD_GPU, GPU)
    words = [word for word in re.split("[:=]", match[3])[1:] if word != "no_consume"]
    last = words[-1] if words else ""
    amount = abbreviated(last) if "=" in entry else None
    amount = int(last) if last.isdecimal() and len(last) <= 30 else amount
    if (per := (match[1] or "job").lower()) != "job":
        problem = f"counts GPUs per {per}; export AllocTRES too"
    elif amount is None and "=" in entry:
        problem = "has no whole number of GPUs; write it like gres/gpu=4"
    else:
        named = words if amount is None else words[:-1]
        return Resource(kind, ":".join(named) if named else None, amount)
    if kind == GPU:
        raise ValueError(problem)
    return None


def read_resources(text: str) -> list[Resource]:
    """Of a TRES list (`cpu=8,gres/gpu=4,gres/gpu:a100=4`) or a GRES list (`gpu:a100:4(S:0)`)."""
    if text.lower() in BLANKS:
        return []
    if text.isdecimal():
        raise ValueError("is not a list of resources; write it like cpu=8,gres/gpu=4")
    return list(filter(None, map(_resource, filter(None, map(str.strip, text.split(","))))))


def by_type(resources: Iterable[Resource], kind: str) -> dict[str, int]:
    """How many there are of each type. Those whose type is not listed are under ''."""
    total, amounts = 0, dict[str, int]()
    for own in resources:
        amount = 1 if own.amount is None else own.amount
        if own.kind == kind and own.type is None:
            total += amount  # the entry with no type is the total of those with one
        elif own.kind == kind and own.type is not None and amount:
            amounts[own.type] = amounts.get(own.type, 0) + amount
    if (rest := total - sum(amounts.values())) > 0:
        amounts[""] = amounts.get("", 0) + rest
    return amounts


@lru_cache(maxsize=4096)
def split_profile(name: str) -> tuple[str, int]:
    """A type's model, and its parts of a GPU: `a100_3g.20gb` is three sevenths of an a100."""
    if not (match := _PROFILE.search(name)):
        return name, SHARE_ONE
    model, slices = name[: match.start()].strip(" _-").removesuffix("nvidia.com"), int(match[1])
    of_four = (slices, int(match[2])) in _A30_PROFILES or re.search(r"(?i)a30(?!\d)", model)
    return model, min(slices * SHARE_ONE // (4 if of_four else 7), SHARE_ONE)

"""From a list of nodes to groups of hosts."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from gpuvec.inputs.errors import InputError, check_limit, quote, warn
from gpuvec.inputs.files import read_text
from gpuvec.inputs.units import counted
from gpuvec.pool.formats import gres
from gpuvec.pool.formats.nodes import sinfo, table
from gpuvec.pool.formats.nodes.listing import Listing
from gpuvec.pool.model.keys import MAX_HOST_GPUS, MAX_NODES
from gpuvec.pool.model.units import SHARE_ONE

FILE_LIMIT = 2**24
MAX_LISTED = 1_000_000  # nodes with GPUs, each as often as it is listed


class Hosts(NamedTuple):
    """Some that are alike, and next to each other in the list."""

    number: int
    gpus: int
    type: str


def read_nodes(path: Path) -> list[Hosts]:
    text = read_text(path, FILE_LIMIT)
    from_sinfo = not table.has_header(path, text) and sinfo.looks_like_sinfo(text)
    listings = sinfo.read_sinfo(path, text) if from_sinfo else table.read_table(path, text)
    hosts, mixed, sliced = list[tuple[int, str]](), list[Listing](), list[Listing]()
    from_slurm = from_sinfo or "gpu:" in text  # also when it was saved as a table
    for listing in _each_once(path, listings, from_slurm):
        where = f"{path}, line {listing.line}"
        amount = sum(listing.gpus.values())
        check_limit(amount, MAX_HOST_GPUS, where, "GPUs on a node", "correct the number")
        own = _whole_gpus(listing.gpus)
        total = len(hosts) + listing.number * len(own)
        check_limit(total, MAX_NODES, where, "hosts so far", "list fewer")
        hosts += listing.number * own
        mixed += [listing] * (len(own) > 1)
        sliced += [listing] * any(gres.split_profile(name)[0] != name for name in listing.gpus)
    if not hosts:
        raise InputError(f"{path}: no node in it has a GPU; give a list with some that do")
    _note(path, mixed, "several types of GPU, and each type counts as a host of its own")
    _note(
        path,
        sliced,
        "MIG slices, which count as the whole GPUs that they fill; jobs share those if "
        "scheduler.sharing is true",
    )
    return [Hosts(len(list(alike)), *host) for host, alike in groupby(hosts)]


def _note(path: Path, listings: list[Listing], what: str) -> None:
    if count := sum(listing.number for listing in listings):
        verb = "has" if count == 1 else "have"
        warn(f"{path}, line {listings[0].line}: {counted(count, 'node')} {verb} {what}")


def _each_once(path: Path, listings: Iterable[Listing], from_slurm: bool) -> Iterator[Listing]:
    """Slurm lists a node for each of its partitions. Elsewhere a repeat may be a slip."""
    seen: dict[str, Listing] = {}
    listed, told = 0, from_slurm
    for listing in listings:
        where, repeats = f"{path}, line {listing.line}", 0
        listed += len(listing.names)
        check_limit(listed, MAX_LISTED, where, "names so far", "list each node once")
        for name in listing.names:
            if (first := seen.get(name)) is None:
                seen[name] = listing
                continue
            repeats += 1
            again = f"{where}: the node {quote(name)} is also on line {first.line}"
            if first.gpus != listing.gpus:
                raise InputError(f"{again}, with other GPUs; correct one, or rename it")
            if not told:
                warn(f"{again}, and such a node counts once; to count each, give it its own name")
                told = True
        if listing.number > repeats:
            yield listing._replace(number=listing.number - repeats)


def _whole_gpus(amounts: dict[str, int]) -> list[tuple[int, str]]:
    """A node's GPUs of each model. Slices that name no model are of the node's only one."""
    profiles = {name: gres.split_profile(name) for name in amounts}
    models = {model for model, _ in profiles.values() if model}
    only = next(iter(models)) if len(models) == 1 else ""
    slices: dict[str, dict[int, int]] = {}
    for name, (model, parts) in profiles.items():
        own = slices.setdefault(model or only, {})
        own[parts] = own.get(parts, 0) + amounts[name]
    return [(_gpus_filled(own), model) for model, own in slices.items()]


def _gpus_filled(slices: dict[int, int]) -> int:
    """By these numbers of slices of each size, with the largest placed first."""
    gpus = slices.pop(SHARE_ONE, 0)
    while any(slices.values()):
        gpus, room = gpus + 1, SHARE_ONE
        for parts in sorted(slices, reverse=True):
            placed = min(slices[parts], room // parts)
            slices[parts] -= placed
            room -= placed * parts
    return gpus

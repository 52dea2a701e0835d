"""The table of a trace that lists the flows of each link. docs/traces.md defines it."""

from collections.abc import Iterable, Iterator

import numpy as np

from gpuvec.fabric.model.network import Ints
from gpuvec.results.recording import Json, Size

MOST_ENTRIES = 1_000_000  # over all links

Crossed = tuple[int, int | None, Ints]  # a link, how many flows it had, and the listed among them


def link_flows(crossed: Iterable[Crossed], flows: list[Json]) -> tuple[list[Json], Size]:
    """Each link keeps equally many of its largest flows, halved whenever there are too many."""
    numbers, sizes = (np.array([row[key] for row in flows], np.int64) for key in ("flow", "bytes"))
    rows, entries, total, most = list[Crossed](), 0, 0, len(flows)
    for link, count, own in crossed:
        largest = own[np.argsort(-sizes[np.searchsorted(numbers, own)], kind="stable")[:most]]
        rows.append((link, count, largest))
        entries, total = entries + len(largest), total + (count or len(own))
        while entries > MOST_ENTRIES and most > 1:
            most //= 2
            rows = [(link, count, kept[:most].copy()) for link, count, kept in rows]
            entries = sum(len(kept) for *_, kept in rows)
    table = [
        {"link": link, "count": count, "flows": sorted(kept.tolist())}
        for link, count, kept in sorted(rows, key=lambda row: row[0])
    ]
    return table, Size(entries, total)


def listed(flows: list[Json], tasks: int) -> Ints:
    """[task] 1 for those that the table `flows` has kept."""
    return np.bincount(np.array([row["flow"] for row in flows], np.int64), minlength=tasks)


def grouped(keys: Ints, values: Ints) -> Iterator[tuple[int, Ints]]:
    """Each key, in rising order, with its values in their own."""
    order = np.argsort(keys, kind="stable")
    own, firsts = np.unique(keys[order], return_index=True)
    return zip(own.tolist(), np.split(values[order], firsts[1:]), strict=False)

"""Running a replay, and saying where it first differs from its engine."""

import csv
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import Any, TextIO, TypeVar

import numpy as np

Event = TypeVar("Event")


def run_through(
    events: Iterable[Event],
    log: TextIO | None,
    header: Sequence[str],
    in_words: Callable[[Event], Sequence[Any]],
) -> None:
    """Take all of a replay's events, and write them as CSV if there is a log."""
    if log is None:
        deque(events, maxlen=0)
    else:
        writer = csv.writer(log, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(map(in_words, events))


def differing_total(engine: Any, replay: Any) -> str | None:
    """Of two outcomes: named tuples of arrays, or of more such tuples."""
    for name, ours, theirs in zip(engine._fields, engine, replay, strict=True):
        if isinstance(ours, tuple):
            if difference := differing_total(ours, theirs):
                return f"{name}.{difference}"
        elif ours.shape != theirs.shape:
            return f"{name}\n  engine: {ours.size} entries\n  replay: {theirs.size} entries"
        else:
            for at in np.flatnonzero(ours != theirs):
                return f"{name}[{at}]\n  engine: {ours.flat[at]}\n  replay: {theirs.flat[at]}"
    return None


def differing_event(
    engine: Iterable[Event], replay: Iterable[Event], show: Callable[[Event], str]
) -> str | None:
    for number, pair in enumerate(zip_longest(engine, replay), start=1):
        if pair[0] != pair[1]:
            ours, theirs = ("no more events" if event is None else show(event) for event in pair)
            return f"event {number}\n  engine: {ours}\n  replay: {theirs}"
    return None

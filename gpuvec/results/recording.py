"""What a simulator hands over when it traces one seed. docs/traces.md defines the fields."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from gpuvec.runtime.deferred import pd

Json = dict[str, Any]
# Called at each pause with the share done, and a function that gives the frames so far. Making
# frames takes time, so the watcher chooses how often. It may raise, to end the recording.
Watch = Callable[[float, Callable[[], list[Json]]], None]


class Recording(NamedTuple):
    metrics: Json  # the seed's row
    frames: list[Json]
    tables: Mapping[str, list[Json]]
    totals: Mapping[str, int]  # the rows that each table had before it was thinned


class Span(NamedTuple):
    """Something that lasted or, with no end, happened. Those of a group may overlap."""

    group: str
    name: str
    start_us: float
    end_us: float | None
    details: Json


class Series(NamedTuple):
    """Each value holds from its time until the next."""

    group: str
    name: str
    points: Iterable[tuple[float, float]]  # (time_us, value)


def records(table: pd.DataFrame) -> list[Json]:
    """Rows as JSON can hold them, with every digit: `to_json` would round."""
    present = table.astype(object).where(table.notna(), None)
    rows: list[Json] = present.to_dict("records")
    return rows


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)

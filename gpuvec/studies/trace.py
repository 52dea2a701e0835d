"""The trace of one seed, in gpuvec's format and in Chrome's Trace Event Format for Perfetto."""

import heapq
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, groupby
from operator import itemgetter
from pathlib import Path
from typing import TextIO

from gpuvec.inputs.document import bundled
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.files import check_output_file, write_whole
from gpuvec.results.recording import Json, Series, Span, Watch, compact
from gpuvec.runtime.simulator import Scenario
from gpuvec.studies.simulators import SIMULATORS

FORMAT = "gpuvec-trace"
VERSION = 1  # raised when a field goes or changes its meaning, and not when one is added
_ABOUT = ("kind", "scenario", "variant", "seed", "thinned")


def record_trace(scenario: Scenario, seed: int, watch: Watch = lambda *_: None) -> Json:
    """Run one seed of one variant, and give its trace as docs/traces.md defines it."""
    simulator = SIMULATORS[scenario.kind]
    metrics, frames, tables, sizes = simulator.record(scenario, seed, watch)
    return {
        "format": FORMAT,
        "version": VERSION,
        "kind": scenario.kind,
        "model_version": simulator.VERSION,
        "scenario": scenario.name,
        "description": scenario.description,
        "variant": scenario.label,
        "seed": seed,
        "metrics": metrics,
        "thinned": {name: size._asdict() for name, size in sizes.items() if size.kept < size.of},
        "topology": simulator.topology(scenario),
        "frames": frames,
        **tables,
    }


@contextmanager
def trace_files(
    scenario: Scenario, own: Path | None, perfetto: Path | None, others: Iterable[Path | None] = ()
) -> Iterator[Callable[[Json], None]]:
    """Give a function that writes a trace to these files, in its own format and in Perfetto's.

    A path that would replace an input, or one of the `others` that are written, is refused first.
    """
    taken = {os.path.realpath(path) for path in others if path}
    for path in filter(None, (own, perfetto)):
        # A bundled scenario is an input under its name only, and not under its path.
        check_output_file(path, ".json", [*scenario.document.inputs, *bundled().values()])
        if os.path.realpath(path) in taken:
            raise InputError(f"{path}: another option writes there too; choose another path")
        taken.add(os.path.realpath(path))
    with ExitStack() as stack:
        own_file, perfetto_file = (
            path and stack.enter_context(write_whole(path)) for path in (own, perfetto)
        )

        def save(trace: Json) -> None:
            if own_file:
                print(compact(trace), file=own_file)
            if perfetto_file:
                write_perfetto(trace, perfetto_file)

        yield save


def write_perfetto(trace: Json, file: TextIO) -> None:
    about = compact({key: trace[key] for key in _ABOUT})
    file.write('{"traceEvents":[')
    for number, event in enumerate(_events(trace)):
        file.write(f"{',' if number else ''}\n{compact(event)}")
    file.write(f'\n],"otherData":{about}}}\n')


def _events(trace: Json) -> Iterator[Json]:
    """Each node is a process, and each of its rows a thread. Other groups come before them."""
    groups: dict[str, list[Span | Series]] = defaultdict(list)
    places = {node["id"]: place for place, node in enumerate(trace["topology"]["nodes"])}
    for item in SIMULATORS[trace["kind"]].timeline(trace):
        groups[item.group].append(item)
    # Perfetto takes a thread whose id is that of a process for its main one, so all ids differ.
    ids = count(1)
    for name, items in sorted(groups.items(), key=lambda group: places.get(group[0], -1)):
        pid = next(ids)
        events = list(_spans([item for item in items if isinstance(item, Span)], ids))
        events += [event for item in items if isinstance(item, Series) for event in _counter(item)]
        if events:
            yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
            yield {"ph": "M", "name": "process_sort_index", "pid": pid, "args": {"sort_index": pid}}
            yield from (event | {"pid": pid} for event in events)


def _spans(spans: list[Span], ids: Iterator[int]) -> Iterator[Json]:
    """The format has slices on one thread nest, so each span takes the first row that is free."""
    free: list[int] = []
    busy: list[tuple[float, int]] = []
    for span in sorted(spans, key=lambda span: span.start_us):
        while busy and busy[0][0] <= span.start_us:
            heapq.heappush(free, heapq.heappop(busy)[1])
        if not free:
            free, name = [next(ids)], f"row {len(busy) + 1}"
            yield {"ph": "M", "name": "thread_name", "tid": free[0], "args": {"name": name}}
        tid = heapq.heappop(free)
        heapq.heappush(busy, (span.end_us or span.start_us, tid))
        details = {key: value for key, value in span.details.items() if value is not None}
        event = {
            "name": span.name,
            "cat": "gpuvec",
            "tid": tid,
            "ts": span.start_us,
            "args": details,
        }
        if span.end_us is None:
            yield {"ph": "i", "s": "t", **event}
        else:
            yield {"ph": "X", "dur": round(span.end_us - span.start_us, 3), **event}


def _counter(series: Series) -> Iterator[Json]:
    """Yield an event wherever its value changes, and none if that is always 0."""
    changes = [next(same) for _, same in groupby(series.points, itemgetter(1))]
    if any(value for _, value in changes):
        for time_us, value in changes:
            yield {"ph": "C", "name": series.name, "ts": time_us, "args": {"value": value}}

"""How every command prints: users' text stays text, and a missing number is null."""

import json
import math
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Column, Table

from gpuvec.results.intervals import Estimate
from gpuvec.studies.report.words import Scale

_FIRST_LOG_SECONDS, _LOG_SECONDS = 10, 30


def _console(stderr: bool = False) -> Console:
    plain = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not plain.is_terminal:
        plain.width = 200
    return plain


def numeric(*headings: str) -> list[Column]:
    """The columns of a table that hold numbers."""
    return [Column(heading, justify="right", overflow="fold") for heading in headings]


def print_table(
    columns: Sequence[Column | str], rows: Iterable[Sequence[str]], stderr: bool = False
) -> None:
    """Print a table and a blank line. A bare heading is over text. An empty column is left out."""
    console, body = _console(stderr), list(rows)
    used = {
        at: Column(column, overflow="fold", max_width=60) if isinstance(column, str) else column
        for at, column in enumerate(columns)
        if any(row[at] for row in body)
    }
    table = Table(*used.values(), box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in body:
        table.add_row(*(_printable(row[at], console.encoding) for at in used))
    console.print(table, "")


def _printable(text: str, encoding: str) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text.encode(encoding, "backslashreplace").decode(encoding)


@contextmanager
def progress(what: str) -> Iterator[Callable[..., None]]:
    """Give a function of (done, total) that draws a bar or, in a batch job's log, prints lines.

    A third argument replaces `what`. The time left comes from the last half minute's advances, so
    the first compilation is not in it.
    """
    errors = _console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task, due = bar.add_task(what, total=None), time.monotonic() + _FIRST_LOG_SECONDS

        def show(done: float, total: int, what: str = what) -> None:
            nonlocal due
            if bar.tasks[0].total is None:  # what was done before says nothing of the speed
                bar.reset(task, total=total, completed=int(done))
            bar.update(task, description=what, completed=done, total=total)
            if errors.is_terminal or (late := time.monotonic() - due) < 0 or done >= total:
                return
            if (left := bar.tasks[0].time_remaining) or late > _LOG_SECONDS:
                count = f" ({int(done):,} of {total:,})" * (total > 1)
                tail = f", about {timedelta(seconds=left)} left" if left else ""
                print(f"{what}: {int(100 * done / total)}%{count}{tail}", file=sys.stderr)
                due = time.monotonic() + _LOG_SECONDS

        yield show


@contextmanager
def handling(number: signal.Signals, handler: Any) -> Iterator[None]:
    """Handle a signal in this way during the block."""
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


def print_json(value: Any) -> None:
    print(json.dumps(_or_null(value)))


def _or_null(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _or_null(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_or_null, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show_mean(scale: Scale, mean: Estimate, missing: str = "-") -> str:
    return missing if math.isnan(mean.mean) else scale.mean(mean)


def show_seeds(first: int, last: int) -> str:
    return f"seeds {first} to {last}" if last > first else f"seed {first}"

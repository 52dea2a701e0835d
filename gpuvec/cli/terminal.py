"""How every command prints: users' text stays text, and a missing number is null."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table

_FIRST_LOG_SECONDS, _LOG_SECONDS = 10, 30


def console(stderr: bool = False) -> Console:
    plain = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not plain.is_terminal:
        plain.width = 200
    return plain


def plain_table(*headings: str, labelled: bool = False) -> Table:
    """A table of numbers under these headings. A `labelled` one begins with a column of names."""
    table = Table(*[""] * labelled, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right", overflow="fold")
    return table


@contextmanager
def progress(what: str) -> Iterator[Callable[[float, int], None]]:
    """Gives a function of (done, total). It draws a bar or, in a batch job's log, prints lines.

    The time left comes from the last half minute's advances, so the first compilation is not in it.
    """
    errors = console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task, due = bar.add_task(what, total=None), time.monotonic() + _FIRST_LOG_SECONDS

        def show(done: float, total: int) -> None:
            nonlocal due
            if bar.tasks[0].total is None:  # what was done before says nothing of the speed
                bar.reset(task, total=total, completed=int(done))
            bar.update(task, completed=done, total=total)
            if errors.is_terminal or (late := time.monotonic() - due) < 0 or done >= total:
                return
            if (left := bar.tasks[0].time_remaining) or late > _LOG_SECONDS:
                count = f" ({int(done):,} of {total:,})" * (total > 1)
                tail = f", about {timedelta(seconds=left)} left" if left else ""
                print(f"{what}: {int(100 * done / total)}%{count}{tail}", file=sys.stderr)
                due = time.monotonic() + _LOG_SECONDS

        yield show


def or_null(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, dict):
        return {key: or_null(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(or_null, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value

"""Result rows as a table for people."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
from rich.table import Table

from gpuvec.cli.terminal import plain_table
from gpuvec.results.columns import Columns, unit_for
from gpuvec.results.intervals import Estimate, estimate, paired_change

Variant = tuple[str, pd.DataFrame]  # its label and its rows

_LONGEST_HEADING = 24
_ABREAST = 2  # variants beside the first, in one table


def summary_tables(
    columns: Columns, labels: Sequence[str], tables: Sequence[pd.DataFrame]
) -> Iterator[Table | str]:
    """Each variant's means, and each later variant's paired change from the first."""
    if max(map(len, labels)) > _LONGEST_HEADING:
        yield "\n".join(f"point {number}: {label}" for number, label in enumerate(labels))
        labels = [f"point {number}" for number in range(len(labels))]
    variants = list(zip(labels, tables, strict=True))
    for at in range(1, max(len(variants), 2), _ABREAST):
        yield _table(columns, [variants[0], *variants[at : at + _ABREAST]])


def _table(columns: Columns, variants: list[Variant]) -> Table:
    names, (baseline, *others) = zip(*variants, strict=True)
    rows = pd.concat([baseline, *others])
    changes = ["change" if len(others) == 1 else f"{name} change" for name in names[1:]]
    table = plain_table(*names, *changes, labelled=True)
    for column, (label, *_) in columns.headline(rows).items():
        # The first row stays, to say that work was left undone.
        undone = (rows["status"] != "ok").any() or np.any(rows.get("jobs_submitted", 0))
        if rows[column].isna().all() and (table.row_count or not undone):
            continue
        means = [estimate(variant[column]) for variant in (baseline, *others)]
        unit, scale = unit_for(column, max((m.mean for m in means if m.mean >= 0), default=0))
        table.add_row(
            f"{label} ({unit})" if unit else label,
            *(show_estimate(mean, scale, columns.no_mean) for mean in means),
            *(_show_change(paired_change(baseline[column], other[column])) for other in others),
        )
    return table


def _figures(value: float) -> Callable[[float], str]:
    """A format that gives `value` four significant figures."""
    decimals = min(max(3 - math.floor(math.log10(value)), 0), 4) if value > 0 else 0
    return lambda number: f"{number:,.{decimals}f}"


def show_estimate(value: Estimate, scale: float, missing: str) -> str:
    if math.isnan(value.mean):
        return missing
    if scale == 1 and value.mean % 1 == 0 and not value.margin > 0:
        return f"{value.mean:,.0f}"
    form = _figures(value.mean / scale)
    margin = f" ± {form(value.margin / scale)}" if value.margin > 0 else ""
    return form(value.mean / scale) + margin


def _show_change(relative: Estimate) -> str:
    if math.isnan(relative.mean):
        return "-"
    change, margin = (100 * part for part in relative)
    if not margin >= 0.005:
        return f"{change:+z.1f}%"
    unclear = " ~" if abs(change) <= margin else ""
    decimals = 1 if margin >= 0.1 else 2
    return f"{change:+z.{decimals}f}% ± {margin:.{decimals}f}{unclear}"

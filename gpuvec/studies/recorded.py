"""Columns that repeat what a log recorded. `recorded_X` is the real counterpart of the metric X."""

from collections.abc import Mapping

from gpuvec.inputs.errors import InputError
from gpuvec.results.columns import Metric, find_metric

RECORDED = "recorded_"


def find_simulated(name: str, metrics: Mapping[str, Metric], scenario: str) -> str:
    """A column as a user typed it, if it is one that parameters can change."""
    if (column := find_metric(name, metrics, scenario)).startswith(RECORDED):
        raise InputError(
            f"{scenario}: {column} is what the log recorded, which no parameter improves; "
            f"use {column.removeprefix(RECORDED)}"
        )
    return column

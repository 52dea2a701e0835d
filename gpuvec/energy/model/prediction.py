"""Predicts kernels' energy from their counts, and compares that with measurements."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuvec.energy.columns import check_layout
from gpuvec.energy.counts import TRAINING, WORKLOAD, Floats, KernelTable, listing
from gpuvec.energy.model.clocks import ClockTerms
from gpuvec.energy.model.doubts import doubts
from gpuvec.energy.model.model import IDLE, PICO, Model, load_model
from gpuvec.energy.ncu import ncu_command
from gpuvec.energy.tables import Source, read_table
from gpuvec.inputs.arguments import check_types
from gpuvec.inputs.cells.sheet import Mask, squeeze
from gpuvec.inputs.errors import InputError, quote, warn
from gpuvec.runtime.deferred import pd


class Prediction(NamedTuple):
    """Each field is by kernel."""

    joules: Floats  # NaN where a count is missing
    parts: dict[str, Floats]  # joules by term, idle first
    missing: list[list[str]]  # terms of the model that the kernel has no count of
    unpriced: list[list[str]]  # terms that it uses, and the model has no price for
    outside: list[list[str]]  # the respects in which it is unlike what the model was fitted on


def predict(
    model: Model | str | Path,
    table: Source,
    *,
    columns: Mapping[str, str] | None = None,
    units: Mapping[str, str | float] | None = None,
) -> pd.DataFrame:
    """A row for each kernel: its `joules`, and their breakdown as `TERM_joules`."""
    model = as_model(model)
    table = read_table(table, check_layout(columns, units, terms=model.picojoules))
    found = _predicted(model, table)
    return pd.DataFrame(
        {
            "name": table.names,
            "seconds": table.seconds,
            **table.clocks,
            "joules": found.joules,
            "watts": found.joules / table.seconds,
            **{f"{term}_joules": part for term, part in found.parts.items()},
            "missing": found.missing,
            "unpriced": found.unpriced,
            "outside": found.outside,
        }
    )


def kernel_watts(
    model_path: str | Path, counts_path: str | Path, kernel: str | None
) -> tuple[float, float]:
    """Idle watts, and mean watts over the launches of `kernel`, or else of all the kernels."""
    model = load_model(model_path)
    table = read_table(counts_path, check_layout(None, None, terms=model.picojoules))
    if kernel is not None:
        table = table.select(_launches_of(kernel, table))
    joules = _predicted(model, table, complete=True).joules
    return model.idle_watts, float(joules.sum() / table.seconds.sum())


def as_model(model: Model | str | Path) -> Model:
    if isinstance(model, Model):
        return model
    check_types(model=model)
    return load_model(model)


def _predicted(model: Model, table: KernelTable, complete: bool = False) -> Prediction:
    """Warns of all that makes it doubtful. Missing counts are refused if no kernel is whole."""
    given = {squeeze(term): counts for term, counts in table.counts.items()}
    absent = np.full(len(table.names), np.nan)
    counts = {term: given.get(squeeze(term), absent) for term in model.picojoules}
    seconds, *amounts = (model.clock_terms or ClockTerms()).scaled(table, counts)
    parts = {IDLE: model.idle_watts * seconds}
    for (term, price), amount in zip(model.picojoules.items(), amounts, strict=True):
        parts[term] = amount * price * PICO
    joules = np.sum(list(parts.values()), axis=0)

    missing = _any({term: np.isnan(own) for term, own in counts.items()})
    if (gaps := np.isnan(joules)).any():
        message = f"{table.source}: {_lack(model, list(missing), table, gaps)}"
        if complete or gaps.all():
            raise InputError(message)
        warn(message)
    priced = set(map(squeeze, counts))
    unpriced = _any({t: own > 0 for t, own in table.counts.items() if squeeze(t) not in priced})
    if unpriced:
        users = table.listed(np.any(list(unpriced.values()), axis=0))
        warn(
            f"{table.source}: the model has no price for {listing(unpriced, 20)}, which its "
            f"training never counted; the energy of {users} leaves that out, and may be too low"
        )
    if unseen := [term for term in model.unexercised if squeeze(term) not in given]:
        warn(
            f"{table.source}: no count of {listing(unseen, 20)}, which the model has no price "
            "for; the energy of a kernel that uses any of them will be too low"
        )
    outside: dict[str, Mask] = {}
    for about, rows, message in doubts(model, table, counts, parts):
        outside[about] = rows | outside.get(about, False)
        warn(message)
    by_kernel = [
        [[term for term, rows in terms.items() if rows[row]] for row in range(len(joules))]
        for terms in (missing, unpriced, outside)
    ]
    return Prediction(joules, parts, *by_kernel)


def _any(rows: dict[str, Mask]) -> dict[str, Mask]:
    return {term: own for term, own in rows.items() if own.any()}


def _lack(model: Model, terms: list[str], table: KernelTable, rows: Mask) -> str:
    """What is missing, and how to get it."""
    who = table.listed(rows)
    if not model.counters:
        other = "not a profiler's counts" if table.lines is None else "or use --column TERM=NAME"
        return (
            f"no energy for {who}, with no count of {listing(terms, 20)}; the model was fitted "
            f"to a table's own columns, so give a table with a number in each of those, {other}"
        )
    named = ", ".join(f"{term} ({', '.join(model.counters.get(term, ()))})" for term in terms)
    command = ncu_command([name for counters in model.counters.values() for name in counters])
    return f"no energy for {who}, with no count of {named}; collect the counts with:\n{command}"


def _launches_of(kernel: str, table: KernelTable) -> Mask:
    """By its whole name, or by a function's name without its namespace and signature."""
    if kernel not in table.names:
        call = re.compile(rf"(?:^|[ :]){re.escape(kernel)}(?:[<(]|$)", re.IGNORECASE)
        matches = list(dict.fromkeys(filter(call.search, table.names)))
        if len(matches) != 1:
            problem = "several kernels are" if matches else "no kernel is"
            raise InputError(
                f"{table.source}: {problem} called {quote(kernel)}; "
                f"use one of {listing(matches or table.names, 8)}"
            )
        [kernel] = matches
    return np.array([name == kernel for name in table.names])


@dataclass(frozen=True, eq=False)
class Validation:
    """Mean absolute errors of the model and of constant power, over the same kernels."""

    mape_percent: float
    baseline_mape_percent: float | None
    workload_mape_percent: float | None  # of a calibration's real workloads alone
    workload_baseline_mape_percent: float | None
    rows: pd.DataFrame = field(repr=False)


def validate(
    model: Model | str | Path,
    table: Source,
    *,
    training: bool = False,
    columns: Mapping[str, str] | None = None,
    units: Mapping[str, str | float] | None = None,
) -> Validation:
    """Check every row of a table, or a calibration's held-out kernels. `training` adds the rest."""
    model = as_model(model)
    table = read_table(table, check_layout(columns, units, terms=model.picojoules))
    if table.roles is not None and not training:
        table = table.select(np.array([role != TRAINING for role in table.roles], bool))
        if not table.names:
            raise InputError(
                f"{table.source}: it has only training kernels; "
                "finish the calibration, or check those with --training"
            )
    measured, found = table.measured_joules(), _predicted(model, table)
    errors = 100 * (found.joules / measured - 1)
    baseline = 100 * ((model.baseline_watts or np.nan) * table.seconds / measured - 1)
    checked = ~np.isnan(errors)
    if not checked.any():
        raise InputError(f"{table.source}: no kernel has both its counts and its measured energy")
    roles = table.roles or (None,) * len(errors)
    real = checked & np.array([role == WORKLOAD for role in roles])
    rows = {
        "name": table.names,
        "role": roles,
        "seconds": table.seconds,
        **table.clocks,
        "measured_joules": measured,
        "predicted_joules": found.joules,
        "error_percent": errors,
        "baseline_error_percent": baseline,
        "flags": [list(flags) for flags in table.flags or ((),) * len(errors)],
        "missing": found.missing,
        "unpriced": found.unpriced,
        "outside": found.outside,
        "breakdown_joules": pd.DataFrame(found.parts).to_dict("records"),
    }
    return Validation(
        float(abs(errors[checked]).mean()),
        _mean(baseline[checked]),
        _mean(errors[real]),
        _mean(baseline[real]),
        pd.DataFrame(rows),
    )


def _mean(errors: Floats) -> float | None:
    return float(abs(errors).mean()) if len(errors) and not np.isnan(errors).any() else None

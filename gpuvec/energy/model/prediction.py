"""Kernels' energy from their counts."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpuvec.energy.model.model import IDLE, PICO, Model, load_model
from gpuvec.energy.model.tables import Mask, Source, as_table, kernels, listing, select, warn
from gpuvec.energy.readers.ncu import ncu_command
from gpuvec.energy.table import Floats, Table
from gpuvec.inputs.arguments import check_types
from gpuvec.inputs.cells.text import squeeze
from gpuvec.inputs.errors import InputError, quote

if TYPE_CHECKING:
    import pandas as pd

FAR_BEYOND = 10  # times the highest rate of a term in training


class Estimate(NamedTuple):
    """Each field is by kernel."""

    joules: Floats  # NaN where a count is missing
    parts: dict[str, Floats]  # joules by term, idle first
    missing: list[list[str]]  # terms of the model that the kernel has no count of
    unpriced: list[list[str]]  # terms that it uses, and the model has no price for


def predict(model: Model | str | Path, table: Source) -> pd.DataFrame:
    """A row for each kernel: its `joules`, and their breakdown as `TERM_joules`."""
    import pandas as pd

    table = as_table(table)
    found = estimate(as_model(model), table)
    return pd.DataFrame(
        {
            "name": table.names,
            "seconds": table.seconds,
            "joules": found.joules,
            "watts": found.joules / table.seconds,
            **{f"{term}_joules": part for term, part in found.parts.items()},
            "missing": found.missing,
            "unpriced": found.unpriced,
        }
    )


def kernel_watts(
    model_path: str | Path, counts_path: str | Path, kernel: str | None
) -> tuple[float, float]:
    """Idle watts, and mean watts over the launches of `kernel`, or else of all the kernels."""
    model, table = load_model(model_path), as_table(counts_path)
    if kernel is not None:
        table = select(table, _launches_of(kernel, table))
    joules = estimate(model, table, complete=True).joules
    return model.idle_watts, float(joules.sum() / table.seconds.sum())


def as_model(model: Model | str | Path) -> Model:
    if isinstance(model, Model):
        return model
    check_types(model=model)
    return load_model(model)


def estimate(model: Model, table: Table, complete: bool = False) -> Estimate:
    """Warns of all that makes it doubtful. Missing counts are refused if no kernel is whole."""
    given = {squeeze(term): counts for term, counts in table.counts.items()}
    absent = np.full(len(table.names), np.nan)
    counts = {term: given.get(squeeze(term), absent) for term in model.picojoules}
    parts = {IDLE: model.idle_watts * table.seconds}
    parts |= {term: counts[term] * price * PICO for term, price in model.picojoules.items()}
    joules = np.sum(list(parts.values()), axis=0)

    if model.gpu and table.gpu and _card(model.gpu) != _card(table.gpu):
        warn(
            f"the model is of {quote(model.gpu)}, but {table.source} is from {quote(table.gpu)}; "
            "its energies do not hold for another GPU, so calibrate that one"
        )
    missing = _any({term: np.isnan(own) for term, own in counts.items()})
    if (gaps := np.isnan(joules)).any():
        message = f"{table.source}: {_lack(model, list(missing), kernels(table, gaps))}"
        if complete or gaps.all():
            raise InputError(message)
        warn(message)
    priced = set(map(squeeze, counts))
    unpriced = _any({t: own > 0 for t, own in table.counts.items() if squeeze(t) not in priced})
    if unpriced:
        users = kernels(table, np.any(list(unpriced.values()), axis=0))
        warn(
            f"{table.source}: the model has no price for {listing(unpriced, 20)}, which its "
            f"training never counted; the energy of {users} leaves that out, and may be too low"
        )
    if unseen := [term for term in model.unexercised if squeeze(term) not in given]:
        warn(
            f"{table.source}: no count of {listing(unseen, 20)}, which the model has no price "
            "for; the energy of a kernel that uses any of them will be too low"
        )
    for term, own in counts.items():
        rates, peak = own / table.seconds, model.peak_per_second.get(term, np.inf)
        if (beyond := rates > FAR_BEYOND * peak).any():
            warn(
                f"{table.source}: {quote(term)} in {kernels(table, beyond)} is over {FAR_BEYOND} "
                "times as frequent as in any training kernel, so its price may not hold; "
                "check that both count it in the same unit"
            )
    by_kernel = [
        [[term for term, rows in terms.items() if rows[row]] for row in range(len(joules))]
        for terms in (missing, unpriced)
    ]
    return Estimate(joules, parts, *by_kernel)


def _any(rows: dict[str, Mask]) -> dict[str, Mask]:
    return {term: own for term, own in rows.items() if own.any()}


def _card(name: str) -> str:
    """Older drivers leave the maker out of the name."""
    return squeeze(name).removeprefix("nvidia")


def _lack(model: Model, terms: list[str], who: str) -> str:
    """What is missing, and how to get it."""
    if not model.counters:
        return (
            f"no energy for {who}, with no count of {listing(terms, 20)}; the model was fitted "
            "to a table's own columns, so give a table with a number in each of those"
        )
    named = ", ".join(f"{term} ({', '.join(model.counters.get(term, ()))})" for term in terms)
    command = ncu_command([name for counters in model.counters.values() for name in counters])
    return f"no energy for {who}, with no count of {named}; collect the counts with:\n{command}"


def _launches_of(kernel: str, table: Table) -> Mask:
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

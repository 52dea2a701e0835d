"""Predictions beside measurements."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpuvec.energy.model.model import Model
from gpuvec.energy.model.prediction import as_model, estimate
from gpuvec.energy.model.tables import Source, as_table, measured_joules, select
from gpuvec.energy.table import TRAINING, WORKLOAD, Floats
from gpuvec.inputs.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Validation:
    """Mean absolute errors of the model and of constant power, over the same kernels."""

    mape_percent: float
    baseline_mape_percent: float | None
    workload_mape_percent: float | None  # of a calibration's real workloads alone
    workload_baseline_mape_percent: float | None
    rows: pd.DataFrame = field(repr=False)


def validate(model: Model | str | Path, table: Source, *, training: bool = False) -> Validation:
    """Check every row of a table, or a calibration's held-out kernels. `training` adds the rest."""
    import pandas as pd

    model, table = as_model(model), as_table(table)
    if table.roles is not None and not training:
        table = select(table, np.array([role != TRAINING for role in table.roles], bool))
        if not table.names:
            raise InputError(
                f"{table.source}: it has only training kernels; "
                "finish the calibration, or check those with --training"
            )
    measured, found = measured_joules(table), estimate(model, table)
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
        "measured_joules": measured,
        "predicted_joules": found.joules,
        "error_percent": errors,
        "baseline_error_percent": baseline,
        "flags": [list(flags) for flags in table.flags or ((),) * len(errors)],
        "missing": found.missing,
        "unpriced": found.unpriced,
        "breakdown_joules": [
            {term: float(part[row]) for term, part in found.parts.items()}
            for row in range(len(errors))
        ],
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

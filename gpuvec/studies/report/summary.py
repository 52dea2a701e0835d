"""summary.csv: every variant and metric, unrounded and in the metric's own unit."""

from typing import Any

import numpy as np
import pandas as pd

from gpuvec.results.intervals import Estimate
from gpuvec.studies.report.experiment import Experiment
from gpuvec.studies.report.findings import Findings
from gpuvec.studies.report.statistics import QUANTILES, Analysis
from gpuvec.studies.report.words import as_text


def _with_bounds(*names: str) -> list[str]:
    return [name + end for name in names for end in ("", "_low", "_high")]


_COLUMNS = [
    *("metric", "seeds", "unfinished", "missing", *_with_bounds("mean", *QUANTILES)),
    *("paired_seeds", *_with_bounds("difference", "change"), "won", "tied", "lost", "reading"),
    *("partial", "worst_seed", "worst_value", "replay"),
]
_WHOLE = ("paired_seeds", "won", "tied", "lost", "worst_seed")


def summary(findings: Findings) -> pd.DataFrame:
    experiment, analyses = findings.experiment, findings.analyses.values()
    points = range(len(experiment.points))
    rows = [_row(experiment, analysis, point) for point in points for analysis in analyses]
    table = pd.DataFrame(rows, columns=_COLUMNS).replace([np.inf, -np.inf], np.nan)
    keys = {"scenario": [experiment.name] * len(points)}
    for key in experiment.points[0]:
        name = f"key_{key}" if key in _COLUMNS else key
        keys[name] = [_cell(point[key]) for point in experiment.points]
    names = pd.DataFrame(keys, dtype=object).loc[np.repeat(points, len(analyses))]
    table = table.astype(dict.fromkeys(_WHOLE, "Int64"))
    return pd.concat([names.reset_index(drop=True), table], axis=1)


def _cell(value: Any) -> Any:
    return value if isinstance(value, int | float | None) else as_text(value)


def _row(experiment: Experiment, analysis: Analysis, point: int) -> dict[str, Any]:
    sample, own = analysis.samples[point], analysis.summaries[point]
    row: dict[str, Any] = {
        "metric": analysis.column,
        "seeds": len(sample.seeds),
        "unfinished": int(sample.unfinished.sum()),
        "missing": int(np.isnan(sample.values).sum()),
        "reading": "baseline",
        "partial": point in analysis.flattered,
        **_interval("mean", own.mean),
    }
    for name, quantile in own.quantiles.items():
        row.update(zip(_with_bounds(name), quantile, strict=True))
    if versus := analysis.comparisons.get(point):
        row |= _interval("difference", versus.difference) | _interval("change", versus.relative)
        row.update(zip(("won", "tied", "lost"), versus.record or (), strict=False))
        row.update(paired_seeds=versus.pairs, reading=versus.reading.value)
    if own.worst is not None:
        seed = int(sample.seeds[own.worst])
        row.update(worst_seed=seed, worst_value=sample.values[own.worst])
        row.update(replay=experiment.replay_command(point, own.worst))
    return row


def _interval(name: str, estimate: Estimate) -> dict[str, float]:
    mean, margin = estimate
    return dict(zip(_with_bounds(name), (mean, mean - margin, mean + margin), strict=True))

"""The table of summary.csv."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpuvec.runtime.simulator import Floats
from gpuvec.studies.report.decision import Contest
from gpuvec.studies.report.runs import Runs
from gpuvec.studies.report.statistics import QUANTILES, Analysis, SeedValues
from gpuvec.studies.report.words import as_text


def _with_bounds(*names: str) -> list[str]:
    return [name + end for name in names for end in ("", "_low", "_high")]


_COLUMNS = [
    *("metric", "seeds", "unfinished", "missing", *_with_bounds("mean", *QUANTILES)),
    *("paired_seeds", *_with_bounds("difference", "change"), "won", "tied", "lost", "reading"),
    *("partial", "worst_seed", "worst_value", "replay"),
]
_OF_THE_CHOICE = ["observations", "standing", *_with_bounds("from_best"), "outcome", "seeds_needed"]
_WHOLE = ("paired_seeds", "won", "tied", "lost", "worst_seed", "seeds_needed")


def summary(
    runs: Runs,
    analyses: Sequence[Analysis],
    contests: Sequence[Contest],
    recorded: Mapping[str, Floats],
) -> pd.DataFrame:
    """A row for every variant and metric, unrounded and in the metric's own unit.

    What a log `recorded`, by metric and point, stands beside that metric and is never compared.
    """
    keys, rows = [], list[dict[str, Any]]()
    columns = _COLUMNS + ["recorded"] * bool(recorded) + _OF_THE_CHOICE
    places = {own: cells for contest in contests for own, cells in _places(contest).items()}
    for point, values in enumerate(runs.points):
        own = {f"key_{k}" if k in columns else k: _cell(value) for k, value in values.items()}
        keys += [{"scenario": runs.name} | own] * len(analyses)
        for analysis in analyses:
            sample = analysis.samples[point]
            rows.append(_row(analysis, sample) | places.get(sample, {}))
            if analysis.column in recorded:
                rows[-1]["recorded"] = recorded[analysis.column][point]
    table = pd.DataFrame(rows, columns=columns).replace([np.inf, -np.inf], np.nan)
    return pd.DataFrame(keys, dtype=object).join(table.astype(dict.fromkeys(_WHOLE, "Int64")))


def _places(contest: Contest) -> dict[SeedValues, dict[str, Any]]:
    """Where each variant stands against the best."""
    if len(contest.analysis.present) < 2:
        return {}
    shared = {"outcome": contest.outcome.value, "seeds_needed": contest.seeds_needed}
    places: dict[SeedValues, dict[str, Any]] = {
        own: shared | {"standing": place.value} for own, place in contest.standings.items()
    }
    for gap in contest.gaps:
        bounded = gap.difference.mean, *gap.difference.interval
        places[gap.sample].update(zip(_with_bounds("from_best"), bounded, strict=True))
    return places


def _cell(value: Any) -> Any:
    return value if isinstance(value, int | float | None) else as_text(value)


def _row(analysis: Analysis, sample: SeedValues) -> dict[str, Any]:
    row: dict[str, Any] = {
        "metric": analysis.column,
        "seeds": len(sample.values),
        "observations": sample.observations,
        "unfinished": int(sample.variant.unfinished.sum()),
        "missing": int(sample.missing.sum()),
        "reading": "baseline",
        "partial": sample.flattered,
    }
    means = {"mean": sample.mean}
    if versus := analysis.comparisons.get(sample):
        means.update(difference=versus.difference, change=versus.relative)
        row.update(zip(("won", "tied", "lost"), versus.record or (), strict=False))
        row.update(paired_seeds=versus.pairs, reading=versus.reading.value)
    intervals = {name: (own.mean, *own.interval) for name, own in means.items()}
    for name, bounded in (intervals | sample.quantiles).items():
        row.update(zip(_with_bounds(name), bounded, strict=True))
    if len(sample.values):
        _, place = sample.worst
        row.update(worst_seed=sample.variant.seeds[place], worst_value=sample.values[place])
        row.update(replay=analysis.runs.replay_command(sample.variant, place))
    return row

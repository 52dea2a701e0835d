"""The tables for people."""

import math
from collections.abc import Sequence

import numpy as np

from gpuvec.results.columns import NEITHER
from gpuvec.studies.report.render import Cell, TextTable
from gpuvec.studies.report.runs import Runs
from gpuvec.studies.report.statistics import QUANTILES, Analysis, Reading
from gpuvec.studies.report.words import NOTHING, percent

_ABREAST, _OTHER_METRICS = 4, 6
_STYLES = {Reading.BETTER: "better", Reading.WORSE: "worse"}


def summary_table(runs: Runs, analysis: Analysis) -> TextTable:
    scale, rows = analysis.scale, []
    for point in analysis.shown():
        quantiles = [
            _number(NOTHING)
            if math.isnan(own.value)
            else _number(scale.number(own.value), scale.bounds(own))
            for own in analysis.summaries[point].quantiles.values()
        ]
        seeds = _number(f"{len(analysis.samples[point].seeds):,}")
        rows.append([*_name(runs, analysis, point), seeds, _mean(analysis, point), *quantiles])
    names = [scale.heading(name) for name in ("Mean", "Median", *list(QUANTILES)[1:])]
    return TextTable([*_keys(runs), "Seeds", *names], rows)


def comparison_table(runs: Runs, analysis: Analysis) -> TextTable:
    rows = []
    for point in analysis.shown():
        if (own := analysis.comparisons.get(point)) is None:
            continue
        shares = [_share(part, own.pairs) for part in own.record or ()] or [NOTHING] * 3
        numbers = [analysis.scale.mean(own.difference, "+"), percent(own.relative), *shares]
        reading = own.reading.value if len(analysis.samples[point].seeds) else "no rows"
        mark = " †" * bool({point, analysis.baseline} & analysis.flattered)
        words = Cell(reading + mark, style=_STYLES.get(own.reading, ""))
        cells = map(_number, [f"{own.pairs:,}", *numbers])
        rows.append([*_name(runs, analysis, point), *cells, words])
    won, lost = ("Lower", "Higher") if analysis.metric.better == NEITHER else ("Won", "Lost")
    difference = analysis.scale.heading("Difference")
    headings = ["Seeds", difference, "Change", won, "Tied", lost, "Reading"]
    return TextTable([*_keys(runs), *headings], rows)


def worst_table(runs: Runs, analysis: Analysis) -> TextTable:
    rows = []
    for point in analysis.shown():
        if (place := analysis.summaries[point].worst) is not None:
            seed = int(analysis.samples[point].seeds[place])
            numbers = _number(str(seed)), _number(run_value(analysis, point, place))
            command = Cell(runs.replay_command(point, place), style="code")
            rows.append([*_name(runs, analysis, point), *numbers, command])
    return TextTable([*_keys(runs), "Seed", analysis.metric.label, "Replay"], rows)


def run_value(analysis: Analysis, point: int, place: int) -> str:
    sample, scale = analysis.samples[point], analysis.scale
    if math.isnan(value := float(sample.values[place])):
        return "unfinished" if sample.unfinished[place] else "no value"
    return scale.amount(scale.number(value)) + ", unfinished" * bool(sample.unfinished[place])


def overview_table(runs: Runs, chief: Analysis, others: Sequence[Analysis]) -> TextTable:
    """Means, each with its change. A few variants stand side by side, and many go down the page."""
    points = chief.shown()
    if len(points) > _ABREAST:
        # A metric that never moves would only push out one that does.
        others = sorted(others, key=_constant)[:_OTHER_METRICS]
        rows = [
            [*_name(runs, chief, at), *(_mean(own, at, _change(own, at)) for own in others)]
            for at in points
        ]
        return TextTable([*_keys(runs), *(own.heading for own in others)], rows)
    changed = [point for point in points if point != chief.baseline]
    rows = [
        [
            Cell(own.heading),
            *(_mean(own, point) for point in points),
            *(_number(_change(own, point)) for point in changed),
        ]
        for own in others
    ]
    names = [runs.label(point) if changed else "Mean" for point in points]
    changes = ["Change" + f", {runs.label(at)}" * (len(changed) > 1) for at in changed]
    return TextTable(["Metric", *names, *changes], rows)


def _constant(analysis: Analysis) -> bool:
    return bool(np.ptp([own.mean.mean for own in analysis.summaries if own.worst is not None]) == 0)


def _keys(runs: Runs) -> list[str]:
    return list(runs.short_keys.values()) or ["scenario"]


def _name(runs: Runs, analysis: Analysis, point: int) -> list[Cell]:
    *first, last = runs.settings[point].values() or [runs.name]
    note = "baseline" if point == analysis.baseline and analysis.comparisons else ""
    return [*map(Cell, first), Cell(last, note)]


def _number(text: str, note: str = "") -> Cell:
    return Cell(text, note, "number")


def _share(part: int, whole: int) -> str:
    """Never rounded to none or to all."""
    share = part / whole
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _mean(analysis: Analysis, point: int, note: str = "") -> Cell:
    mean, sample = analysis.summaries[point].mean, analysis.samples[point]
    if not len(sample.seeds):
        return _number("no rows")
    if math.isnan(mean.mean):
        gaps = np.isnan(sample.values)
        why = "unfinished" if sample.unfinished[gaps].all() else "without a value"
        return _number("no mean", f"({gaps.sum():,} {why})")
    return _number(analysis.scale.mean(mean) + " †" * (point in analysis.flattered), note)


def _change(analysis: Analysis, point: int) -> str:
    if (own := analysis.comparisons.get(point)) is None:
        return ""
    if own.reading is Reading.IDENTICAL:
        return "identical"
    relative = not math.isnan(own.relative.mean)
    change = percent(own.relative) if relative else analysis.scale.mean(own.difference, "+")
    return change + " ~" * (own.reading is Reading.UNCLEAR)

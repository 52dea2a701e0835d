"""The tables for people."""

import math
from collections.abc import Sequence

import numpy as np

from gpuvec.results.columns import NEITHER
from gpuvec.studies.report.blocks import Cell, Table
from gpuvec.studies.report.experiment import Experiment
from gpuvec.studies.report.statistics import QUANTILES, Analysis, Reading
from gpuvec.studies.report.words import NOTHING, percent

MOST_ROWS, _FROM_THE_END = 40, 10
_ABREAST, _OTHER_METRICS = 4, 6
_STYLES = {Reading.BETTER: "better", Reading.WORSE: "worse"}


def shown(analysis: Analysis) -> list[int]:
    """All the variants in order or, of too many, the baseline, the best and the worst."""
    if len(analysis.samples) <= MOST_ROWS:
        return list(range(len(analysis.samples)))
    ranked = [point for point in analysis.ranked() if point != analysis.baseline]
    ends = ranked[: MOST_ROWS - _FROM_THE_END - 1] + ranked[-_FROM_THE_END:]
    return [analysis.baseline, *dict.fromkeys(ends)]


def summary_table(experiment: Experiment, analysis: Analysis) -> Table:
    scale, rows = analysis.scale, []
    for point in shown(analysis):
        quantiles = [
            _number(NOTHING)
            if math.isnan(own.value)
            else _number(scale.number(own.value), scale.bounds(own))
            for own in analysis.summaries[point].quantiles.values()
        ]
        seeds = _number(f"{len(analysis.samples[point].seeds):,}")
        rows.append(
            [*_name(experiment, analysis, point), seeds, _mean(analysis, point), *quantiles]
        )
    names = [scale.heading(name) for name in ("Mean", "Median", *list(QUANTILES)[1:])]
    return Table([*_keys(experiment), "Seeds", *names], rows)


def comparison_table(experiment: Experiment, analysis: Analysis) -> Table:
    rows = []
    for point in shown(analysis):
        if (own := analysis.comparisons.get(point)) is None:
            continue
        shares = [_share(part, own.pairs) for part in own.record or ()] or [NOTHING] * 3
        numbers = [analysis.scale.mean(own.difference, "+"), percent(own.relative), *shares]
        reading = own.reading.value if len(analysis.samples[point].seeds) else "no rows"
        mark = " †" * bool({point, analysis.baseline} & analysis.flattered)
        words = Cell(reading + mark, style=_STYLES.get(own.reading, ""))
        cells = map(_number, [f"{own.pairs:,}", *numbers])
        rows.append([*_name(experiment, analysis, point), *cells, words])
    won, lost = ("Lower", "Higher") if analysis.metric.better == NEITHER else ("Won", "Lost")
    difference = analysis.scale.heading("Difference")
    headings = ["Seeds", difference, "Change", won, "Tied", lost, "Reading"]
    return Table([*_keys(experiment), *headings], rows)


def worst_table(experiment: Experiment, analysis: Analysis) -> Table:
    rows = []
    for point in shown(analysis):
        if (place := analysis.summaries[point].worst) is not None:
            seed = int(analysis.samples[point].seeds[place])
            numbers = _number(str(seed)), _number(run_value(analysis, point, place))
            command = Cell(experiment.replay_command(point, place), style="code")
            rows.append([*_name(experiment, analysis, point), *numbers, command])
    return Table([*_keys(experiment), "Seed", analysis.metric.label, "Replay"], rows)


def run_value(analysis: Analysis, point: int, place: int) -> str:
    sample, scale = analysis.samples[point], analysis.scale
    if math.isnan(value := float(sample.values[place])):
        return "unfinished" if sample.unfinished[place] else "no value"
    return scale.amount(scale.number(value)) + ", unfinished" * bool(sample.unfinished[place])


def overview_table(experiment: Experiment, chief: Analysis, others: Sequence[Analysis]) -> Table:
    """Means, each with its change. A few variants stand side by side, and many go down the page."""
    points = shown(chief)
    if len(points) > _ABREAST:
        # A metric that never moves would only push out one that does.
        others = sorted(others, key=_constant)[:_OTHER_METRICS]
        rows = [
            [*_name(experiment, chief, at), *(_mean(own, at, _change(own, at)) for own in others)]
            for at in points
        ]
        return Table([*_keys(experiment), *(own.heading for own in others)], rows)
    changed = [point for point in points if point != chief.baseline]
    rows = [
        [
            Cell(own.heading),
            *(_mean(own, point) for point in points),
            *(_number(_change(own, point)) for point in changed),
        ]
        for own in others
    ]
    names = [experiment.label(point) if changed else "Mean" for point in points]
    changes = ["Change" + f", {experiment.label(at)}" * (len(changed) > 1) for at in changed]
    return Table(["Metric", *names, *changes], rows)


def _constant(analysis: Analysis) -> bool:
    return bool(np.ptp([own.mean.mean for own in analysis.summaries if own.worst is not None]) == 0)


def _keys(experiment: Experiment) -> list[str]:
    return list(experiment.short_keys.values()) or ["scenario"]


def _name(experiment: Experiment, analysis: Analysis, point: int) -> list[Cell]:
    *first, last = experiment.settings[point].values() or [experiment.name]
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

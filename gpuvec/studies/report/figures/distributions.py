"""How a metric is spread over the seeds, and how far each variant is from the baseline."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gpuvec.results.palette import BLUE, GREY, VERMILION
from gpuvec.studies.report.blocks import Picture
from gpuvec.studies.report.experiment import Experiment
from gpuvec.studies.report.figures import canvas
from gpuvec.studies.report.figures.canvas import number_axis, picture, plain
from gpuvec.studies.report.statistics import Analysis, Floats, Reading, paired
from gpuvec.studies.report.tables import MOST_ROWS, shown

_MOST_CURVES, _MOST_STEPS, _FEWEST_SEEDS, _LONGEST_LABEL = 5, 4000, 5, 36
_MARKS = {
    Reading.BETTER: (BLUE, "o"),
    Reading.LOWER: (BLUE, "v"),
    Reading.WORSE: (VERMILION, "s"),
    Reading.HIGHER: (VERMILION, "^"),
    Reading.UNCLEAR: (GREY, "D"),
    Reading.IDENTICAL: (GREY, "x"),
    Reading.ONE_SEED: (GREY, "D"),
}


def spread(experiment: Experiment, analysis: Analysis) -> Iterator[Picture]:
    points = [point for point in shown(analysis) if len(analysis.samples[point].seeds)]
    known = {point: _known(analysis, point) for point in points}
    if not any(map(len, known.values())):
        return
    if len(points) <= _MOST_CURVES and max(map(len, known.values())) >= _FEWEST_SEEDS:
        figure = canvas.new_figure(3.9 + 0.2 * len(points))
        axes = canvas.dress(figure.subplots())
        caption = _cumulative(axes, experiment, analysis, known)
    else:
        figure = canvas.new_figure(1.3 + 0.26 * len(points))
        axes = _rows(figure.subplots(), experiment, analysis, points)
        caption = _boxes(axes, analysis, known)
    ends = np.concatenate([values[[0, -1]] for values in known.values() if len(values)])
    number_axis(axes.xaxis, canvas.wide(ends))
    axes.set_xlabel(analysis.heading)
    yield picture(figure, analysis, "distribution", caption + _selection(experiment))


def differences(experiment: Experiment, analysis: Analysis) -> Iterator[Picture]:
    own = {at: analysis.comparisons[at] for at in shown(analysis) if at != analysis.baseline}
    points = [point for point in own if not math.isnan(own[point].difference.mean)]
    if all(own[point].reading is Reading.IDENTICAL for point in points):
        return
    if len(points) == 1 and own[points[0]].pairs >= _FEWEST_SEEDS:
        figure = canvas.new_figure(3.4)
        axes = canvas.dress(figure.subplots(), "y")
        _histogram(axes, analysis, points[0])
        caption = f"Each seed's value for {experiment.label(points[0])}, less the baseline's."
    else:
        figure = canvas.new_figure(1.5 + 0.26 * len(points))
        axes = _rows(figure.subplots(), experiment, analysis, points)
        _intervals(axes, analysis, points)
        caption = "The mean difference from the baseline, paired by seed, with its 95% interval."
    axes.axvline(0, color="0.2", linewidth=1)
    number_axis(axes.xaxis)
    axes.set_xlabel(analysis.scale.heading(f"{analysis.metric.label}: difference from baseline"))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    yield picture(figure, analysis, "difference", caption + _selection(experiment))


def _selection(experiment: Experiment) -> str:
    return " Only the best and the worst variants are drawn." * (len(experiment.points) > MOST_ROWS)


def _known(analysis: Analysis, point: int) -> Floats:
    values = analysis.samples[point].values
    return np.sort(values[~np.isnan(values)]) / analysis.scale.size


def _label(name: str, analysis: Analysis, point: int) -> str:
    gaps = int(np.isnan(analysis.samples[point].values).sum())
    mark = " †" * (point in analysis.flattered)
    return plain(name) + mark + f" ({gaps:,} with no value)" * bool(gaps)


def _rows(axes: Axes, experiment: Experiment, analysis: Analysis, points: list[int]) -> Axes:
    names = [experiment.label(point) for point in points]
    if max(map(len, names)) > _LONGEST_LABEL and experiment.varied:
        names = [", ".join(experiment.settings[point].values()) for point in points]
        keys = plain(", ".join(experiment.short_keys.values()))
        where = {"xycoords": "axes fraction", "textcoords": "offset points", "ha": "right"}
        axes.annotate(keys, (0, 1), (-4, 2), size=9, weight="bold", **where)  # type: ignore[arg-type]
    labels = [_label(name, analysis, point) for name, point in zip(names, points, strict=True)]
    axes.set_yticks(range(len(labels)), labels, size=9)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    return canvas.dress(axes)


def _cumulative(
    axes: Axes, experiment: Experiment, analysis: Analysis, known: dict[int, Floats]
) -> str:
    lines = []
    for order, (point, values) in enumerate(known.items()):
        kept = np.linspace(0, len(values) - 1, min(len(values), _MOST_STEPS)).round().astype(int)
        shares = (kept + 1) / len(analysis.samples[point].seeds)
        x, y = np.r_[values[:1], values[kept]], np.r_[np.zeros(min(len(values), 1)), shares]
        colour, dashes = canvas.COLOURS[order], canvas.DASHES[order]
        lines += axes.step(x, y, where="post", color=colour, linestyle=dashes, linewidth=1.8)
    axes.set(ylim=(0, 1.02), ylabel="Seeds at or below")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if len(experiment.points) > 1:
        labels = [_label(experiment.label(point), analysis, point) for point in known]
        columns = max(1, 80 // (max(map(len, labels)) + 8))
        axes.figure.legend(lines, labels, loc="outside upper center", ncols=columns, frameon=False)
    short = any(len(known[at]) < len(analysis.samples[at].seeds) for at in known)
    return "The share of seeds at or below each value." + short * (
        " A curve stops short of 100% by the runs that have no value."
    )


def _boxes(axes: Axes, analysis: Analysis, known: dict[int, Floats]) -> str:
    """A box of only the runs with values would flatter its variant, so those are dots instead."""
    boxed = dotted = False
    for row, (point, values) in enumerate(known.items()):
        colour = VERMILION if point == analysis.baseline and analysis.comparisons else BLUE
        if not _FEWEST_SEEDS <= len(values) == len(analysis.samples[point].seeds):
            kept = np.linspace(0, len(values) - 1, min(len(values), 200)).round().astype(int)
            axes.plot(values[kept], np.full(len(kept), row), "o", color=colour, ms=4.5, alpha=0.7)
            dotted = True
            continue
        low, first, median, third, high = np.quantile(values, [0.05, 0.25, 0.5, 0.75, 0.95])
        axes.plot([low, high], [row, row], color=colour, linewidth=1.2)
        axes.plot([first, third], [row, row], color=colour, linewidth=8, solid_capstyle="butt")
        axes.plot(values[[0, -1]], [row, row], "|", color=colour, ms=6)
        axes.plot(median, row, "o", color="white", markeredgecolor=colour, ms=5)
        boxed = True
    return (
        "The spread over the seeds."
        + " A ring is the median, a bar the middle half, a line p5 to p95, and ticks the extremes."
        * boxed
        + " Dots are single runs." * dotted
        + " The baseline is orange." * bool(analysis.comparisons)
    )


def _histogram(axes: Axes, analysis: Analysis, point: int) -> None:
    before, after = paired(analysis.samples[analysis.baseline], analysis.samples[point])
    values = (after.values - before.values) / analysis.scale.size
    mean, margin = np.array(analysis.comparisons[point].difference) / analysis.scale.size
    # With 0 as an edge, no bar mixes seeds that were won with seeds that were lost.
    bins = MaxNLocator(int(np.clip(2 * math.sqrt(len(values)), 10, 60)))
    edges = bins.tick_values(min(values.min(), 0), max(values.max(), 0))
    counts, _ = np.histogram(values.clip(edges[0], edges[-1]), edges)
    axes.bar(edges[:-1], counts, np.diff(edges), align="edge", color=BLUE, edgecolor="white")
    label = "mean, with its 95% interval"
    height = 1.12 * counts.max()
    axes.errorbar(mean, height, xerr=margin, fmt="D", color=VERMILION, capsize=4, label=label)
    axes.set(ylabel="Seeds", ylim=(0, 1.1 * height))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    number_axis(axes.yaxis)


def _intervals(axes: Axes, analysis: Analysis, points: list[int]) -> None:
    own = [analysis.comparisons[point] for point in points]
    for reading, (colour, marker) in _MARKS.items():
        if rows := [row for row, versus in enumerate(own) if versus.reading is reading]:
            mean, margin = np.array([own[row].difference for row in rows]).T / analysis.scale.size
            style = {"color": colour, "ms": 5, "capsize": 3, "label": reading.value}
            axes.errorbar(mean, rows, xerr=np.nan_to_num(margin), fmt=marker, **style)  # type: ignore[arg-type]

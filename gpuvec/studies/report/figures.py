"""Figures that compare variants: their spread over the seeds, and their differences."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gpuvec.results.intervals import Estimate
from gpuvec.results.palette import BLUE, GREY, SKY, VERMILION
from gpuvec.runtime.simulator import Floats
from gpuvec.studies.report.decision import Contest, Standing
from gpuvec.studies.report.drawing import (
    COLOURS,
    DASHES,
    MOST_STEPS,
    dress,
    is_wide,
    label_of,
    new_figure,
    number_axis,
    picture,
    selection,
    spaced,
    variant_rows,
)
from gpuvec.studies.report.render import Picture
from gpuvec.studies.report.statistics import MOST_SHOWN, Analysis, Reading, SeedValues

_MOST_CURVES, _FEWEST_SEEDS = 5, 5
_MARKS = {
    Reading.BETTER: (BLUE, "o"),
    Reading.LOWER: (BLUE, "v"),
    Reading.WORSE: (VERMILION, "s"),
    Reading.HIGHER: (VERMILION, "^"),
    Reading.UNCLEAR: (GREY, "D"),
    Reading.IDENTICAL: (GREY, "x"),
    Reading.NEGLIGIBLE: (GREY, "o"),
    Reading.ONE_SEED: (GREY, "D"),
    Reading.ONE_OBSERVATION: (GREY, "s"),
}
_STANDINGS = {
    Standing.AS_GOOD: (BLUE, "o"),
    Standing.OPEN: (GREY, "D"),
    Standing.BEHIND: (VERMILION, "s"),
}


def spread(analysis: Analysis) -> Iterator[Picture]:
    """Draw how a metric is spread over the seeds."""
    shown = [own for own in analysis.shown() if len(own.values)]
    known = {own: np.sort(own.values[~own.missing]) / analysis.scale.size for own in shown}
    if not any(map(len, known.values())) or analysis.runs.alike:
        return
    if len(shown) <= _MOST_CURVES and max(map(len, known.values())) >= _FEWEST_SEEDS:
        figure = new_figure(3.9 + 0.2 * len(shown))
        axes = dress(figure.subplots())
        caption = _cumulative(axes, analysis, known)
    else:
        figure = new_figure(1.3 + 0.26 * len(shown))
        axes = variant_rows(figure.subplots(), analysis.runs, shown)
        caption = _boxes(axes, analysis, known)
    number_axis(axes.xaxis, is_wide(np.concatenate(list(known.values()))))
    axes.set_xlabel(analysis.heading)
    yield picture(figure, analysis, "distribution", caption + selection(analysis))


def differences(analysis: Analysis) -> Iterator[Picture]:
    """Draw how far each variant is from the baseline."""
    versus = analysis.comparisons
    others = [own for own in analysis.shown() if own in versus]
    shown = [own for own in others if not math.isnan(versus[own].difference.mean)]
    if all(versus[own].reading is Reading.IDENTICAL for own in shown):
        return
    if len(shown) == 1 and versus[shown[0]].pairs >= _FEWEST_SEEDS:
        figure = new_figure(3.4)
        axes = dress(figure.subplots(), "y")
        _histogram(axes, analysis, shown[0])
        caption = f"Each seed's value for {shown[0].variant.label}, less the baseline's."
    else:
        figure = new_figure(1.5 + 0.26 * len(shown))
        axes = variant_rows(figure.subplots(), analysis.runs, shown)
        _intervals(axes, analysis, shown)
        caption = "The mean difference from the baseline, paired by seed"
        caption += ", with its 95% interval." if any(versus[o].pairs > 1 for o in shown) else "."
    axes.axvline(0, color="0.2", linewidth=1)
    number_axis(axes.xaxis)
    axes.set_xlabel(analysis.scale.heading(f"{analysis.metric.label}: difference from baseline"))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    yield picture(figure, analysis, "difference", caption + selection(analysis))


def gaps(contest: Contest) -> Iterator[Picture]:
    """Draw how far the nearest variants are from the best, and what is too little to matter."""
    analysis, best = contest.analysis, contest.best
    shown = [own for own in contest.gaps if own.versus.pairs][:MOST_SHOWN]
    if best is None or not shown:
        return
    figure, size = new_figure(1.5 + 0.26 * len(shown)), analysis.scale.size
    axes = variant_rows(figure.subplots(), analysis.runs, [own.sample for own in shown])
    if slack := analysis.tolerance * abs(best.mean.mean) / size:
        axes.axvspan(-slack, slack, color=SKY, alpha=0.25, lw=0, label="too little to matter")
    for standing, mark in _STANDINGS.items():
        own = {row: gap.difference for row, gap in enumerate(shown) if gap.standing is standing}
        _bars(axes, own, size, mark, standing)
    axes.axvline(0, color="0.2", linewidth=1)
    number_axis(axes.xaxis)
    axes.set_xlabel(analysis.scale.heading(f"{analysis.metric.label}: difference from the best"))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    caption = f"The mean difference from {best.variant.label}, paired by seed."
    caption += " Only the nearest variants are drawn." * (len(contest.gaps) > MOST_SHOWN)
    yield picture(figure, analysis, "best", caption)


def _cumulative(axes: Axes, analysis: Analysis, known: dict[SeedValues, Floats]) -> str:
    lines = []
    for order, (sample, values) in enumerate(known.items()):
        kept = spaced(len(values), MOST_STEPS)
        shares = (kept + 1) / len(sample.values)
        x, y = np.r_[values[:1], values[kept]], np.r_[np.zeros(min(len(values), 1)), shares]
        colour, dashes = COLOURS[order], DASHES[order]
        lines += axes.step(x, y, where="post", color=colour, linestyle=dashes, linewidth=1.8)
    axes.set(ylim=(0, 1.02), ylabel="Seeds at or below")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if analysis.comparisons:
        labels = [label_of(own.variant.label, own) for own in known]
        columns = max(1, 80 // (max(map(len, labels)) + 8))
        axes.figure.legend(lines, labels, loc="outside upper center", ncols=columns, frameon=False)
    short = any(own.missing.any() for own in known)
    return "The share of seeds at or below each value." + short * (
        " A curve stops short of 100% by the runs that have no value."
    )


def _boxes(axes: Axes, analysis: Analysis, known: dict[SeedValues, Floats]) -> str:
    """A box of only the runs with values would flatter its variant, so those are dots instead."""
    boxed = dotted = False
    for row, (sample, values) in enumerate(known.items()):
        colour = VERMILION if sample is analysis.baseline and analysis.comparisons else BLUE
        if sample.observations < _FEWEST_SEEDS or sample.missing.any():
            kept = spaced(len(values), 200)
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


def _histogram(axes: Axes, analysis: Analysis, sample: SeedValues) -> None:
    ours, theirs = sample.variant.paired_with(analysis.baseline.variant)
    values = (sample.values[ours] - analysis.baseline.values[theirs]) / analysis.scale.size
    mean, margin = np.array(analysis.comparisons[sample].difference) / analysis.scale.size
    # With 0 as an edge, no bar mixes seeds that were won with seeds that were lost.
    bins = MaxNLocator(int(np.clip(2 * math.sqrt(len(values)), 10, 60)))
    edges = bins.tick_values(min(values.min(), 0), max(values.max(), 0))
    counts, *_ = axes.hist(values.clip(edges[0], edges[-1]), edges, color=BLUE, edgecolor="white")
    label = "mean, with its 95% interval"
    height = 1.12 * np.max(counts)
    axes.errorbar(mean, height, xerr=margin, fmt="D", color=VERMILION, capsize=4, label=label)
    axes.set(ylabel="Seeds", ylim=(0, 1.1 * height))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    number_axis(axes.yaxis)


def _intervals(axes: Axes, analysis: Analysis, samples: list[SeedValues]) -> None:
    own = [analysis.comparisons[sample] for sample in samples]
    for reading, mark in _MARKS.items():
        rows = {row: each.difference for row, each in enumerate(own) if each.reading is reading}
        _bars(axes, rows, analysis.scale.size, mark, reading.value)


def _bars(
    axes: Axes, by_row: dict[int, Estimate], size: float, mark: tuple[str, str], label: str
) -> None:
    if by_row:
        (mean, margin), (colour, marker) = np.array([*by_row.values()]).T / size, mark
        style: dict[str, Any] = {"color": colour, "ms": 5, "capsize": 3, "label": label}
        axes.errorbar(mean, list(by_row), xerr=np.nan_to_num(margin), fmt=marker, **style)

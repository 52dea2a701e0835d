"""A report's figures, drawn through matplotlib's objects and with no global state.

Curves and heat maps show up to three of the varied parameters. They hold the rest at the baseline's
values: a mean over them would describe no system that anyone could build.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter
from numpy.typing import ArrayLike, NDArray

from gpuvec.inputs.units import read_quantity
from gpuvec.results.intervals import Estimate
from gpuvec.results.palette import BLACK, BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION
from gpuvec.runtime.simulator import Floats
from gpuvec.studies.report.decision import Contest, Standing
from gpuvec.studies.report.render import Picture
from gpuvec.studies.report.runs import Runs
from gpuvec.studies.report.statistics import MOST_SHOWN, Analysis, Reading, SeedValues
from gpuvec.studies.report.waits import Beside, JobWaits
from gpuvec.studies.report.words import shorten

_WIDTH = 9.0
_COLOURS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, BLACK)  # yellow is faint on white
_MARKERS = ("o", "s", "^", "D", "v", "P", "X")
_DASHES: tuple[Any, ...] = ("-", "--", "-.", ":", (0, (6, 1)), (0, (3, 1, 1, 1, 1, 1)), (0, (2, 2)))
_WIDE_RANGE = 30
_MOST_CURVES, _MOST_STEPS, _FEWEST_SEEDS, _LONGEST_LABEL = 5, 4000, 5, 36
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
_MOST_FIGURES, _MOST_PANELS, _MOST_TICKS, _MOST_WRITTEN = 4, 6, 12, 12
_WAIT_TICKS = {0: "0", 1: "1 s", 10: "10 s", 60: "1 min", 600: "10 min", 3600: "1 h"}
_WAIT_TICKS |= {6 * 3600: "6 h", 86400: "1 d", 7 * 86400: "7 d", 30 * 86400: "30 d"}
_UNDONE = " † leaves out unfinished work."


def spread(analysis: Analysis) -> Iterator[Picture]:
    """Draw how a metric is spread over the seeds."""
    shown = [own for own in analysis.shown() if len(own.values)]
    known = {own: np.sort(own.values[~own.missing]) / analysis.scale.size for own in shown}
    if not any(map(len, known.values())) or analysis.runs.alike:
        return
    if len(shown) <= _MOST_CURVES and max(map(len, known.values())) >= _FEWEST_SEEDS:
        figure = _new_figure(3.9 + 0.2 * len(shown))
        axes = _dress(figure.subplots())
        caption = _cumulative(axes, analysis, known)
    else:
        figure = _new_figure(1.3 + 0.26 * len(shown))
        axes = _rows(figure.subplots(), analysis.runs, shown)
        caption = _boxes(axes, analysis, known)
    _number_axis(axes.xaxis, _wide(np.concatenate(list(known.values()))))
    axes.set_xlabel(analysis.heading)
    yield _picture(figure, analysis, "distribution", caption + _selection(analysis))


def differences(analysis: Analysis) -> Iterator[Picture]:
    """Draw how far each variant is from the baseline."""
    versus = analysis.comparisons
    others = [own for own in analysis.shown() if own in versus]
    shown = [own for own in others if not math.isnan(versus[own].difference.mean)]
    if all(versus[own].reading is Reading.IDENTICAL for own in shown):
        return
    if len(shown) == 1 and versus[shown[0]].pairs >= _FEWEST_SEEDS:
        figure = _new_figure(3.4)
        axes = _dress(figure.subplots(), "y")
        _histogram(axes, analysis, shown[0])
        caption = f"Each seed's value for {shown[0].variant.label}, less the baseline's."
    else:
        figure = _new_figure(1.5 + 0.26 * len(shown))
        axes = _rows(figure.subplots(), analysis.runs, shown)
        _intervals(axes, analysis, shown)
        caption = "The mean difference from the baseline, paired by seed"
        caption += ", with its 95% interval." if any(versus[o].pairs > 1 for o in shown) else "."
    axes.axvline(0, color="0.2", linewidth=1)
    _number_axis(axes.xaxis)
    axes.set_xlabel(analysis.scale.heading(f"{analysis.metric.label}: difference from baseline"))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    yield _picture(figure, analysis, "difference", caption + _selection(analysis))


def gaps(contest: Contest) -> Iterator[Picture]:
    """Draw how far the nearest variants are from the best, and what is too little to matter."""
    analysis, best = contest.analysis, contest.best
    shown = [own for own in contest.gaps if own.versus.pairs][:MOST_SHOWN]
    if best is None or not shown:
        return
    figure, size = _new_figure(1.5 + 0.26 * len(shown)), analysis.scale.size
    axes = _rows(figure.subplots(), analysis.runs, [own.sample for own in shown])
    if slack := analysis.tolerance * abs(best.mean.mean) / size:
        axes.axvspan(-slack, slack, color=SKY, alpha=0.25, lw=0, label="too little to matter")
    for standing, mark in _STANDINGS.items():
        own = {row: gap.difference for row, gap in enumerate(shown) if gap.standing is standing}
        _bars(axes, own, size, mark, standing)
    axes.axvline(0, color="0.2", linewidth=1)
    _number_axis(axes.xaxis)
    axes.set_xlabel(analysis.scale.heading(f"{analysis.metric.label}: difference from the best"))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    caption = f"The mean difference from {best.variant.label}, paired by seed."
    caption += " Only the nearest variants are drawn." * (len(contest.gaps) > MOST_SHOWN)
    yield _picture(figure, analysis, "best", caption)


def _selection(analysis: Analysis) -> str:
    return " Only the best and the worst variants are drawn." * (len(analysis.samples) > MOST_SHOWN)


def _label(name: str, sample: SeedValues) -> str:
    gaps = sample.missing.sum()
    return _plain(name) + " †" * sample.flattered + f" ({gaps:,} with no value)" * bool(gaps)


def _rows(axes: Axes, runs: Runs, samples: list[SeedValues]) -> Axes:
    names = [own.variant.label for own in samples]
    if max(map(len, names)) > _LONGEST_LABEL and runs.varied:
        names = [", ".join(own.variant.settings.values()) for own in samples]
        keys = _plain(", ".join(runs.short_keys.values()))
        where = {"xycoords": "axes fraction", "textcoords": "offset points", "ha": "right"}
        axes.annotate(keys, (0, 1), (-4, 2), size=9, weight="bold", **where)  # type: ignore[arg-type]
    axes.set_yticks(range(len(names)), list(map(_label, names, samples)), size=9)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    return _dress(axes)


def _spaced(count: int, most: int) -> NDArray[np.intp]:
    """Up to `most` places out of `count`, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def _cumulative(axes: Axes, analysis: Analysis, known: dict[SeedValues, Floats]) -> str:
    lines = []
    for order, (sample, values) in enumerate(known.items()):
        kept = _spaced(len(values), _MOST_STEPS)
        shares = (kept + 1) / len(sample.values)
        x, y = np.r_[values[:1], values[kept]], np.r_[np.zeros(min(len(values), 1)), shares]
        colour, dashes = _COLOURS[order], _DASHES[order]
        lines += axes.step(x, y, where="post", color=colour, linestyle=dashes, linewidth=1.8)
    axes.set(ylim=(0, 1.02), ylabel="Seeds at or below")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if analysis.comparisons:
        labels = [_label(own.variant.label, own) for own in known]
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
            kept = _spaced(len(values), 200)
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
    _number_axis(axes.yaxis)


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


def recorded(waits: Sequence[Beside], chief: Analysis) -> Picture:
    """Draw each variant's simulated waits beside those that its log recorded."""
    shown = [own for own in chief.shown() if len(own.values)]
    points, rows = [own.variant.point for own in shown], np.arange(len(shown))
    figure = _new_figure(1.5 + 0.3 * len(shown))
    all_axes = figure.subplots(1, len(waits), sharey=True, squeeze=False)[0]
    _rows(all_axes[0], chief.runs, shown)
    for axes, own in zip(all_axes, waits, strict=True):
        samples = [own.simulated.samples[point] for point in points]
        mean, margin = np.array([sample.mean for sample in samples]).T / own.scale.size
        logged, margin = own.recorded[points] / own.scale.size, np.nan_to_num(margin)
        logarithmic = _wide([*mean, *logged])
        below = np.minimum(margin, 0.9 * mean if logarithmic else mean)  # no wait is below 0
        axes.vlines(logged, rows - 0.5, rows + 0.5, color=VERMILION, lw=2, label="recorded")
        label = "simulated, with its 95% interval" if margin.any() else "simulated"
        axes.errorbar(mean, rows, xerr=[below, margin], fmt="o", color=BLUE, capsize=3, label=label)
        for row in np.flatnonzero([sample.flattered for sample in samples] & np.isfinite(mean)):
            axes.annotate("†", (mean[row], row), (4, 3), textcoords="offset points")
        _number_axis(_dress(axes).xaxis, logarithmic)
        if logarithmic:
            axes.xaxis.set_major_locator(LogLocator(numticks=6))
        else:
            axes.set_xlim(left=-0.02 * axes.get_xlim()[1])
        axes.tick_params(axis="y", length=0)
        axes.set_xlabel(own.scale.heading(own.simulated.metric.label))
    handles = all_axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=2, frameon=False)
    caption = "The simulated waits, as means over the seeds, and those that the log recorded."
    caption += _UNDONE * any(own.simulated.flattered for own in waits) + _selection(chief)
    return _picture(figure, waits[0].simulated, "recorded", caption)


def waits_of_jobs(jobs: JobWaits, analysis: Analysis) -> Picture:
    """Draw how the recorded and the simulated waits are spread over the same jobs."""
    count, longest = len(jobs.recorded), max(jobs.recorded[-1], jobs.simulated[-1], 10)
    figure, kept = _new_figure(3.9), _spaced(count, _MOST_STEPS)
    axes = _dress(figure.subplots())
    curves = (jobs.recorded, "recorded", VERMILION, "--"), (jobs.simulated, "simulated", BLUE, "-")
    for values, label, colour, dashes in curves:
        x, y = np.r_[values[0], values[kept], longest], np.r_[0, kept + 1, count] / count
        axes.step(x, y, where="post", color=colour, linestyle=dashes, linewidth=1.8, label=label)
    # Many jobs do not wait at all, and a few wait for days.
    axes.set_xscale("symlog", linthresh=1, linscale=0.5)
    ticks = {seconds: name for seconds, name in _WAIT_TICKS.items() if seconds <= longest}
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xticks([], minor=True)
    axes.set(xlim=(-0.1, 1.2 * longest), ylim=(0, 1.02), xlabel="Wait", ylabel="Jobs at or below")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    whose = f" of the baseline ({analysis.baseline.variant.label})" * bool(analysis.comparisons)
    caption = (
        f"The share of jobs that waited at most so long, in seed {jobs.seed}{whose}. Both curves "
        f"are of the same {count:,} jobs: those after any warm-up that have both waits."
    )
    return _picture(figure, analysis, "jobs", caption)


class Parameter(NamedTuple):
    key: str
    values: list[str]  # as typed; by size, if they have one
    sizes: list[float] | None


def curves(analysis: Analysis) -> Iterator[Picture]:
    """Draw the mean against each numeric parameter."""
    runs, varied = analysis.runs, _parameters(analysis.runs)
    for number, across in enumerate([own for own in varied if own.sizes][:_MOST_FIGURES], start=1):
        rest = [own for own in varied if own is not across]
        lines = next(iter(rest), None)
        panels = next((own for own in rest[1:] if len(own.values) <= _MOST_PANELS), None)
        thinned = lines is not None and len(lines.values) > len(_COLOURS)
        if lines:
            kept = _spaced(len(lines.values), len(_COLOURS))
            lines = lines._replace(values=[lines.values[at] for at in kept])
        means, margins, flattered, held = _grid(analysis, panels, lines, across)
        if np.isnan(means).all():
            continue
        figure, all_axes = _panels(runs, panels, 4.3, 3.0)
        for axes, mean, margin, marked in zip(all_axes, means, margins, flattered, strict=True):
            handles = _lines(_dress(axes), across, mean, margin, _wide(means))
            for line, at in np.argwhere(marked):
                spot = np.array(across.sizes)[at], mean[line, at]
                axes.annotate("†", spot, (4, 3), textcoords="offset points")
            _ticks(axes, across, _MOST_TICKS // _columns(len(all_axes)))
        figure.supxlabel(_plain(across.key, 80), size="medium")
        figure.supylabel(analysis.heading, size="medium")
        if lines:
            title, *labels = (_plain(x, 24) for x in (runs.short_keys[lines.key], *lines.values))
            figure.legend(handles, labels, loc="outside right upper", title=title, frameon=False)
        band = ", with its 95% interval as a band" * bool(np.isfinite(margins).any())
        caption = f"The mean against {across.key}{band}.{held}"
        caption += " Only some values have a line." * thinned
        caption += " A gap is a variant with no mean." * bool(np.isnan(means).any())
        caption += _UNDONE * bool(flattered.any())
        yield _picture(figure, analysis, f"curve{number}", caption)


def heat_map(analysis: Analysis) -> Iterator[Picture]:
    """Draw the mean for each pair of values of the two parameters that have the most."""
    if len(varied := _parameters(analysis.runs)) < 2:
        return
    across, up, *rest = varied
    panels = next((own for own in rest if len(own.values) <= _MOST_PANELS), None)
    means, _, flattered, held = _grid(analysis, panels, up, across)
    if np.isnan(means).all():
        return
    low, high = float(np.nanmin(means)), float(np.nanmax(means))
    norm = (LogNorm if _wide(means) else Normalize)(low, high if high > low else low + 1)
    colours = colormaps["viridis"].with_extremes(bad="0.88")
    height = min(1.3 + 0.5 * len(up.values), 6)
    figure, all_axes = _panels(analysis.runs, panels, height, min(height, 3.5))
    room = _MOST_WRITTEN // _columns(len(all_axes))
    for axes, mean, marked in zip(all_axes, means, flattered, strict=True):
        image = axes.imshow(mean, colours, norm, aspect="auto", origin="lower")
        _names(axes.xaxis, across.values, room)
        _names(axes.yaxis, up.values, _MOST_WRITTEN)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        for (row, column), value in np.ndenumerate(mean):
            known = not math.isnan(value)
            ink = "white" if known and norm(value) < 0.55 else "black"
            if len(across.values) <= room and len(up.values) <= _MOST_WRITTEN:
                text = analysis.scale.number(value * analysis.scale.size) if known else "no mean"
                axes.text(column, row, text, color=ink, size=9, ha="center", va="center")
            if marked[row, column]:
                axes.text(column + 0.45, row + 0.45, "†", color=ink, size=9, ha="right", va="top")
    bar = figure.colorbar(image, ax=all_axes, label=analysis.heading, aspect=8 * height / 2)
    _number_axis(bar.ax.yaxis, _wide(means))
    figure.supxlabel(_plain(across.key, 80), size="medium")
    figure.supylabel(_plain(up.key, int(11 * height)), size="medium")
    caption = f"The mean for each {across.key} and {up.key}.{held}"
    caption += " Grey is a variant with no mean." * bool(np.isnan(means).any())
    yield _picture(figure, analysis, "heatmap", caption + _UNDONE * bool(flattered.any()))


def _parameters(runs: Runs) -> list[Parameter]:
    """List the varied keys: those with the most values first, and numbers before names."""
    found = []
    for key, values in runs.varied.items():
        read = [_size(value) for value in values]
        units = {unit for unit, size in read if size} - {""}
        sizes = [size for _, size in read]
        if len(units) <= 1 and all(map(math.isfinite, sizes)) and len(set(sizes)) > 1:
            ordered = sorted(zip(sizes, values, strict=True))
            found.append(Parameter(key, [value for _, value in ordered], sorted(sizes)))
        else:
            found.append(Parameter(key, values, None))
    return sorted(found, key=lambda own: (-len(own.values), own.sizes is None))


def _size(value: str) -> tuple[str, float]:
    if quantity := read_quantity(value):
        return quantity[0].name, quantity[1]
    try:
        return "", float(value)
    except ValueError:
        return "", math.nan


def _grid(
    analysis: Analysis, *axes: Parameter | None
) -> tuple[Floats, Floats, NDArray[np.bool_], str]:
    """Means, margins and † marks, with an axis for each parameter, and a sentence on the others."""
    drawn = {own.key: own.values for own in axes if own}
    held = {k: v for k, v in analysis.baseline.variant.settings.items() if k not in drawn}
    cells = {
        tuple(own.variant.settings[key] for key in drawn): (*own.mean, own.flattered)
        for own in analysis.samples
        if held.items() <= own.variant.settings.items()
    }
    grid = np.array([cells.get(values, (np.nan,) * 3) for values in product(*drawn.values())])
    shape = [len(own.values) if own else 1 for own in axes]
    means, margins, marks = grid.T.reshape(3, *shape) / analysis.scale.size
    note = f" Held at the baseline's: {analysis.runs.describe(held)}." if held else ""
    return means, margins, (marks > 0) & np.isfinite(means), note


def _columns(panels: int) -> int:
    return 2 if panels == 4 else min(panels, 3)


def _panels(
    runs: Runs, panels: Parameter | None, alone: float, stacked: float
) -> tuple[Figure, list[Axes]]:
    count = len(panels.values) if panels else 1
    rows = math.ceil(count / _columns(count))
    figure = _new_figure(alone if rows == 1 else rows * stacked)
    all_axes = list(figure.subplots(rows, _columns(count), sharey=True, squeeze=False).flat)
    for spare in all_axes[count:]:
        spare.remove()
    if panels:
        for axes, value in zip(all_axes, panels.values, strict=False):
            axes.set_title(_plain(runs.describe({panels.key: value}), 30), size="medium")
    return figure, all_axes[:count]


def _lines(
    axes: Axes, across: Parameter, means: Floats, margins: Floats, logarithmic: bool
) -> list[Any]:
    handles: list[Any] = []
    x = np.array(across.sizes)
    for order, (mean, margin) in enumerate(zip(means, margins, strict=True)):
        colour, dashes = _COLOURS[order], _DASHES[order]
        # Nothing measured is negative, and a logarithmic axis has no 0 for a band to reach.
        low = np.maximum(mean - margin, mean / 10 if logarithmic else np.minimum(mean, 0))
        axes.fill_between(x, low, mean + margin, color=colour, alpha=0.18, linewidth=0)
        marker = _MARKERS[order]
        size = 5 if len(x) <= 30 else 2
        handles += axes.plot(x, mean, color=colour, linestyle=dashes, marker=marker, ms=size)
        gaps = np.isnan(np.r_[np.nan, mean, np.nan])
        alone = gaps[:-2] & gaps[2:]  # with no neighbour, a point has no band
        axes.vlines(x[alone], low[alone], (mean + margin)[alone], color=colour, alpha=0.4, lw=4)
    _number_axis(axes.yaxis, logarithmic)
    return handles


def _ticks(axes: Axes, across: Parameter, most: int) -> None:
    """Put ticks at the values as typed, units and all, on the scale that spaces them best."""
    x = np.array(across.sizes)
    places = x
    if x[0] > 0 and _unevenness(np.log(x)) < _unevenness(x) and x[-1] >= 4 * x[0]:
        axes.set_xscale("log")
        places = np.log(x)
    labels = [_plain(value, 14) for value in across.values]
    gap = np.ptp(places) / most * (max(4, *map(len, labels)) + 2) / 7
    kept = [0]
    for at in range(1, len(x)):
        if places[at] - places[kept[-1]] >= gap:
            kept.append(at)
    axes.set_xticks(x[kept], [labels[at] for at in kept])
    axes.set_xticks([], minor=True)
    ends = places[[0, -1]] + np.ptp(places) * np.array([-0.05, 0.05])
    axes.set_xlim(*(ends if places is x else np.exp(ends)))


def _unevenness(places: Floats) -> float:
    return float(np.diff(places).max() / np.ptp(places))


def _names(axis: Any, values: list[str], most: int) -> None:
    kept = range(0, len(values), math.ceil(len(values) / most))
    labels = [_plain(values[at], 20) for at in kept]
    crowded = axis.axis_name == "x" and max(map(len, labels)) * len(labels) > 6.5 * most
    slant = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(kept, labels, **slant)


def _new_figure(height: float) -> Figure:
    return Figure((_WIDTH, height), layout="constrained")


def _plain(text: str, most: int = 48) -> str:
    """Escape a user's text, which matplotlib would read as mathematics between dollar signs."""
    return shorten(text, most).replace("$", r"\$")


def _dress(axes: Axes, grid: Any = "both") -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis=grid, color="0.91", linewidth=0.8)
    axes.set_axisbelow(True)
    return axes


def _wide(values: ArrayLike) -> bool:
    """Whether they need a logarithmic scale."""
    known = np.asarray(values, np.float64)
    known = known[np.isfinite(known)]
    return bool(len(known) and known.min() > 0 and known.max() > _WIDE_RANGE * known.min())


def _number_axis(axis: Axis, logarithmic: bool = False) -> None:
    """Write ticks that read as they stand, with no offset or power of ten in a corner."""
    if logarithmic:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
        axis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.set_minor_formatter(NullFormatter())
    axis.set_major_formatter(lambda value, _: f"{round(value, 12):z,.10g}")


def _picture(figure: Figure, analysis: Analysis, kind: str, caption: str) -> Picture:
    png = BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
    return Picture(f"report-{analysis.column}-{kind}.png", caption, png.getvalue())

"""Curves and heat maps of a metric against up to three of the varied parameters.

They hold the rest at the baseline's values: a mean over them would describe no system that anyone
could build.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gpuvec.inputs.units import read_quantity
from gpuvec.runtime.simulator import Floats
from gpuvec.studies.report.drawing import (
    COLOURS,
    DASHES,
    UNDONE,
    dress,
    escaped,
    is_wide,
    new_figure,
    number_axis,
    picture,
    spaced,
)
from gpuvec.studies.report.render import Picture
from gpuvec.studies.report.runs import Runs
from gpuvec.studies.report.statistics import Analysis

_MARKERS = ("o", "s", "^", "D", "v", "P", "X")
_MOST_FIGURES, _MOST_PANELS, _MOST_TICKS, _MOST_WRITTEN = 4, 6, 12, 12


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
        thinned = lines is not None and len(lines.values) > len(COLOURS)
        if lines:
            kept = spaced(len(lines.values), len(COLOURS))
            lines = lines._replace(values=[lines.values[at] for at in kept])
        means, margins, flattered, held = _grid(analysis, panels, lines, across)
        if np.isnan(means).all():
            continue
        figure, all_axes = _panels(runs, panels, 4.3, 3.0)
        for axes, mean, margin, marked in zip(all_axes, means, margins, flattered, strict=True):
            handles = _lines(dress(axes), across, mean, margin, is_wide(means))
            for line, at in np.argwhere(marked):
                spot = np.array(across.sizes)[at], mean[line, at]
                axes.annotate("†", spot, (4, 3), textcoords="offset points")
            _ticks(axes, across, _MOST_TICKS // _columns(len(all_axes)))
        figure.supxlabel(escaped(across.key, 80), size="medium")
        figure.supylabel(analysis.heading, size="medium")
        if lines:
            title, *labels = (escaped(x, 24) for x in (runs.short_keys[lines.key], *lines.values))
            figure.legend(handles, labels, loc="outside right upper", title=title, frameon=False)
        band = ", with its 95% interval as a band" * bool(np.isfinite(margins).any())
        caption = f"The mean against {across.key}{band}.{held}"
        caption += " Only some values have a line." * thinned
        caption += " A gap is a variant with no mean." * bool(np.isnan(means).any())
        caption += UNDONE * bool(flattered.any())
        yield picture(figure, analysis, f"curve{number}", caption)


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
    norm = (LogNorm if is_wide(means) else Normalize)(low, high if high > low else low + 1)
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
    number_axis(bar.ax.yaxis, is_wide(means))
    figure.supxlabel(escaped(across.key, 80), size="medium")
    figure.supylabel(escaped(up.key, int(11 * height)), size="medium")
    caption = f"The mean for each {across.key} and {up.key}.{held}"
    caption += " Grey is a variant with no mean." * bool(np.isnan(means).any())
    yield picture(figure, analysis, "heatmap", caption + UNDONE * bool(flattered.any()))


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
    figure = new_figure(alone if rows == 1 else rows * stacked)
    all_axes = list(figure.subplots(rows, _columns(count), sharey=True, squeeze=False).flat)
    for spare in all_axes[count:]:
        spare.remove()
    if panels:
        for axes, value in zip(all_axes, panels.values, strict=False):
            axes.set_title(escaped(runs.describe({panels.key: value}), 30), size="medium")
    return figure, all_axes[:count]


def _lines(
    axes: Axes, across: Parameter, means: Floats, margins: Floats, logarithmic: bool
) -> list[Any]:
    handles: list[Any] = []
    x = np.array(across.sizes)
    for order, (mean, margin) in enumerate(zip(means, margins, strict=True)):
        colour, dashes = COLOURS[order], DASHES[order]
        # Nothing measured is negative, and a logarithmic axis has no 0 for a band to reach.
        low = np.maximum(mean - margin, mean / 10 if logarithmic else np.minimum(mean, 0))
        axes.fill_between(x, low, mean + margin, color=colour, alpha=0.18, linewidth=0)
        marker = _MARKERS[order]
        size = 5 if len(x) <= 30 else 2
        handles += axes.plot(x, mean, color=colour, linestyle=dashes, marker=marker, ms=size)
        gaps = np.isnan(np.r_[np.nan, mean, np.nan])
        alone = gaps[:-2] & gaps[2:]  # with no neighbour, a point has no band
        axes.vlines(x[alone], low[alone], (mean + margin)[alone], color=colour, alpha=0.4, lw=4)
    number_axis(axes.yaxis, logarithmic)
    return handles


def _ticks(axes: Axes, across: Parameter, most: int) -> None:
    """Put ticks at the values as typed, units and all, on the scale that spaces them best."""
    x = np.array(across.sizes)
    places = x
    if x[0] > 0 and _unevenness(np.log(x)) < _unevenness(x) and x[-1] >= 4 * x[0]:
        axes.set_xscale("log")
        places = np.log(x)
    labels = [escaped(value, 14) for value in across.values]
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
    labels = [escaped(values[at], 20) for at in kept]
    crowded = axis.axis_name == "x" and max(map(len, labels)) * len(labels) > 6.5 * most
    slant = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(kept, labels, **slant)

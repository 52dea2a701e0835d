"""Figures that set a pool's simulated waits beside those that its log recorded."""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import LogLocator, PercentFormatter

from gpuvec.results.palette import BLUE, VERMILION
from gpuvec.studies.report.drawing import (
    MOST_STEPS,
    UNDONE,
    dress,
    is_wide,
    new_figure,
    number_axis,
    picture,
    selection,
    spaced,
    variant_rows,
)
from gpuvec.studies.report.render import Picture
from gpuvec.studies.report.statistics import Analysis
from gpuvec.studies.report.waits import Beside, JobWaits

_WAIT_TICKS = {0: "0", 1: "1 s", 10: "10 s", 60: "1 min", 600: "10 min", 3600: "1 h"}
_WAIT_TICKS |= {6 * 3600: "6 h", 86400: "1 d", 7 * 86400: "7 d", 30 * 86400: "30 d"}


def recorded(waits: Sequence[Beside], chief: Analysis) -> Picture:
    """Draw each variant's simulated waits beside those that its log recorded."""
    shown = [own for own in chief.shown() if len(own.values)]
    points, rows = [own.variant.point for own in shown], np.arange(len(shown))
    figure = new_figure(1.5 + 0.3 * len(shown))
    all_axes = figure.subplots(1, len(waits), sharey=True, squeeze=False)[0]
    variant_rows(all_axes[0], chief.runs, shown)
    for axes, own in zip(all_axes, waits, strict=True):
        samples = [own.simulated.samples[point] for point in points]
        mean, margin = np.array([sample.mean for sample in samples]).T / own.scale.size
        logged, margin = own.recorded[points] / own.scale.size, np.nan_to_num(margin)
        logarithmic = is_wide([*mean, *logged])
        below = np.minimum(margin, 0.9 * mean if logarithmic else mean)  # no wait is below 0
        axes.vlines(logged, rows - 0.5, rows + 0.5, color=VERMILION, lw=2, label="recorded")
        label = "simulated, with its 95% interval" if margin.any() else "simulated"
        axes.errorbar(mean, rows, xerr=[below, margin], fmt="o", color=BLUE, capsize=3, label=label)
        for row in np.flatnonzero([sample.flattered for sample in samples] & np.isfinite(mean)):
            axes.annotate("†", (mean[row], row), (4, 3), textcoords="offset points")
        number_axis(dress(axes).xaxis, logarithmic)
        if logarithmic:
            axes.xaxis.set_major_locator(LogLocator(numticks=6))
        else:
            axes.set_xlim(left=-0.02 * axes.get_xlim()[1])
        axes.tick_params(axis="y", length=0)
        axes.set_xlabel(own.scale.heading(own.simulated.metric.label))
    handles = all_axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=2, frameon=False)
    caption = "The simulated waits, as means over the seeds, and those that the log recorded."
    caption += UNDONE * any(own.simulated.flattered for own in waits) + selection(chief)
    return picture(figure, waits[0].simulated, "recorded", caption)


def waits_of_jobs(jobs: JobWaits, analysis: Analysis) -> Picture:
    """Draw how the recorded and the simulated waits are spread over the same jobs."""
    count, longest = len(jobs.recorded), max(jobs.recorded[-1], jobs.simulated[-1], 10)
    figure, kept = new_figure(3.9), spaced(count, MOST_STEPS)
    axes = dress(figure.subplots())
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
    return picture(figure, analysis, "jobs", caption)

"""What a report's figures are drawn with: matplotlib's objects, and no global state."""

import warnings
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from numpy.typing import ArrayLike, NDArray

from gpuvec.results.palette import BLACK, BLUE, GREEN, ORANGE, PURPLE, SKY, VERMILION
from gpuvec.studies.report.render import Picture
from gpuvec.studies.report.runs import Runs
from gpuvec.studies.report.statistics import MOST_SHOWN, Analysis, SeedValues
from gpuvec.studies.report.words import shorten

_WIDTH = 9.0
COLOURS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, BLACK)  # yellow is faint on white
DASHES: tuple[Any, ...] = ("-", "--", "-.", ":", (0, (6, 1)), (0, (3, 1, 1, 1, 1, 1)), (0, (2, 2)))
_WIDE_RANGE = 30
MOST_STEPS, _LONGEST_LABEL = 4000, 36
UNDONE = " † leaves out unfinished work."


def selection(analysis: Analysis) -> str:
    return " Only the best and the worst variants are drawn." * (len(analysis.samples) > MOST_SHOWN)


def label_of(name: str, sample: SeedValues) -> str:
    gaps = sample.missing.sum()
    return escaped(name) + " †" * sample.flattered + f" ({gaps:,} with no value)" * bool(gaps)


def variant_rows(axes: Axes, runs: Runs, samples: list[SeedValues]) -> Axes:
    names = [own.variant.label for own in samples]
    if max(map(len, names)) > _LONGEST_LABEL and runs.varied:
        names = [", ".join(own.variant.settings.values()) for own in samples]
        keys = escaped(", ".join(runs.short_keys.values()))
        where = {"xycoords": "axes fraction", "textcoords": "offset points", "ha": "right"}
        axes.annotate(keys, (0, 1), (-4, 2), size=9, weight="bold", **where)  # type: ignore[arg-type]
    axes.set_yticks(range(len(names)), list(map(label_of, names, samples)), size=9)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    return dress(axes)


def spaced(count: int, most: int) -> NDArray[np.intp]:
    """Up to `most` places out of `count`, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def new_figure(height: float) -> Figure:
    return Figure((_WIDTH, height), layout="constrained")


def escaped(text: str, most: int = 48) -> str:
    """Escape a user's text, which matplotlib would read as mathematics between dollar signs."""
    return shorten(text, most).replace("$", r"\$")


def dress(axes: Axes, grid: Any = "both") -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis=grid, color="0.91", linewidth=0.8)
    axes.set_axisbelow(True)
    return axes


def is_wide(values: ArrayLike) -> bool:
    """Whether they need a logarithmic scale."""
    known = np.asarray(values, np.float64)
    known = known[np.isfinite(known)]
    return bool(len(known) and known.min() > 0 and known.max() > _WIDE_RANGE * known.min())


def number_axis(axis: Axis, logarithmic: bool = False) -> None:
    """Write ticks that read as they stand, with no offset or power of ten in a corner."""
    if logarithmic:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
        axis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.set_minor_formatter(NullFormatter())
    axis.set_major_formatter(lambda value, _: f"{round(value, 12):z,.10g}")


def picture(figure: Figure, analysis: Analysis, kind: str, caption: str) -> Picture:
    png = BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
    return Picture(f"report-{analysis.column}-{kind}.png", caption, png.getvalue())

"""What the figures share."""

import warnings
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from numpy.typing import ArrayLike

from gpuvec.results.palette import BLACK, BLUE, GREEN, ORANGE, PURPLE, SKY, VERMILION
from gpuvec.studies.report.blocks import Picture
from gpuvec.studies.report.statistics import Analysis
from gpuvec.studies.report.words import shorten

WIDTH = 9.0
COLOURS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, BLACK)  # yellow is faint on white
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
DASHES: tuple[Any, ...] = ("-", "--", "-.", ":", (0, (6, 1)), (0, (3, 1, 1, 1, 1, 1)), (0, (2, 2)))
_WIDE_RANGE = 30


def new_figure(height: float) -> Figure:
    return Figure((WIDTH, height), layout="constrained")


def plain(text: str, most: int = 48) -> str:
    """A user's text, which matplotlib would otherwise read as mathematics between dollar signs."""
    return shorten(text, most).replace("$", r"\$")


def dress(axes: Axes, grid: Any = "both") -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis=grid, color="0.91", linewidth=0.8)
    axes.set_axisbelow(True)
    return axes


def wide(values: ArrayLike) -> bool:
    """Whether they need a logarithmic scale."""
    known = np.asarray(values, np.float64)
    known = known[np.isfinite(known)]
    return bool(len(known) and known.min() > 0 and known.max() > _WIDE_RANGE * known.min())


def number_axis(axis: Axis, logarithmic: bool = False) -> None:
    """Ticks that read as they stand, with no offset or power of ten in a corner."""
    if logarithmic:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
        axis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.set_minor_formatter(NullFormatter())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{round(value, 12):z,.10g}"))


def picture(figure: Figure, analysis: Analysis, kind: str, caption: str) -> Picture:
    png = BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
    return Picture(f"report-{analysis.column}-{kind}.png", caption, png.getvalue())

"""A validation's two figures. Both show power, so that short and long kernels compare."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from gpuvec.energy.counts import MIXED, TRAINING, WORKLOAD
from gpuvec.energy.model.model import IDLE
from gpuvec.energy.model.prediction import Validation
from gpuvec.inputs.files import write_whole
from gpuvec.results.palette import BLUE, GREEN, ORANGE, PURPLE, SKY, VERMILION, YELLOW

MOST_BARS = 100
_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION, YELLOW)
_ROLES = {
    None: ("kernels", "o", BLUE),
    TRAINING: ("training kernels", "s", GREEN),
    MIXED: ("mixed kernels", "^", ORANGE),
    WORKLOAD: ("real workloads", "o", BLUE),
}
_STYLE = {"text.parse_math": False, "text.usetex": False, "font.size": 10}


def save_plots(result: Validation, baseline_watts: float | None, paths: tuple[Path, Path]) -> None:
    """Predicted against measured, and each kernel's breakdown, as PNG."""
    rows = result.rows.dropna(subset="error_percent")
    rows = rows.assign(
        measured=rows["measured_joules"] / rows["seconds"],
        predicted=rows["predicted_joules"] / rows["seconds"],
        flagged=rows["flags"].map(bool),
    )
    with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        figures = _scatter(rows, result, baseline_watts), _breakdown(rows)
        for figure, path in zip(figures, paths, strict=True):
            with write_whole(path) as file:
                figure.savefig(file.buffer, format="png", dpi=130)


def _scatter(rows: pd.DataFrame, result: Validation, baseline_watts: float | None) -> Figure:
    figure = Figure((6.4, 6.8), layout="constrained")
    axes = figure.subplots()
    watts = rows[["measured", "predicted"]].to_numpy()
    ends = np.array([0.85 * watts.min(), 1.1 * watts.max()])
    axes.fill_between(ends, 0.9 * ends, 1.1 * ends, color="0.92", label="within 10%")
    axes.plot(ends, ends, color="0.4", linewidth=1)
    if baseline_watts:
        label = f"constant power ({result.baseline_mape_percent:.2f}% mean error)"
        axes.axhline(baseline_watts, color="0.4", linestyle="--", linewidth=1, label=label)
    for role, (label, marker, colour) in _ROLES.items():
        if len(own := rows[rows["role"].isna() if role is None else rows["role"] == role]):
            axes.plot(own["measured"], own["predicted"], marker, color=colour, label=label)
    if len(own := rows[rows["flagged"]]):
        axes.plot(own["measured"], own["predicted"], "ko", ms=12, mfc="none", label="flagged")
    worst = rows.iloc[rows["error_percent"].abs().argmax()]
    left = worst["measured"] > ends.mean()
    axes.annotate(
        f"{_short(worst['name'])} ({worst['error_percent']:+.0f}%)",
        (worst["measured"], worst["predicted"]),
        (0, 12 if worst["error_percent"] > 0 else -12),
        textcoords="offset points",
        ha="right" if left else "left",
        va="center",
        fontsize=9,
    )
    axes.set(xlim=ends, ylim=ends, xlabel="Measured power (W)", ylabel="Predicted power (W)")
    axes.set_title(f"Predicted against measured: {result.mape_percent:.2f}% mean error")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return figure


def _breakdown(rows: pd.DataFrame) -> Figure:
    title = "Each kernel's predicted power, by term"
    if len(rows) > MOST_BARS:
        title += f": the {MOST_BARS} largest errors of {len(rows):,}"
        rows = rows.loc[rows["error_percent"].abs().nlargest(MOST_BARS).index]
    rows = rows.sort_values("measured")
    watts = pd.DataFrame(list(rows["breakdown_joules"])).div(rows["seconds"].to_numpy(), axis=0)
    sizes = watts.drop(columns=IDLE).max()
    ranked = list(sizes[sizes > 0].sort_values(ascending=False).index)
    shown, rest = ranked[: 2 * len(_COLOURS)], ranked[2 * len(_COLOURS) :]
    bars = [(IDLE, watts[IDLE], "0.8", "")]
    for i, term in enumerate(shown):
        hatch = "////" * (i >= len(_COLOURS))
        bars.append((_short(term), watts[term], _COLOURS[i % len(_COLOURS)], hatch))
    if rest:
        bars.append((f"{len(rest)} others", watts[rest].sum(axis=1), "0.35", ""))

    figure = Figure((10, max(1.5 + 0.22 * len(rows), 4.2)), layout="constrained")
    axes = figure.subplots()
    places, left = np.arange(len(rows)), np.zeros(len(rows))
    handles: list[Any] = []
    for _, part, colour, hatch in bars:
        handles.append(axes.barh(places, part, left=left, color=colour, hatch=hatch, ec="w", lw=0))
        left = left + part.to_numpy()
    handles += axes.plot(rows["measured"], places, "kD", markersize=5, markeredgecolor="w")
    names = zip(rows["name"], rows["flagged"], strict=True)
    axes.set_yticks(places, [_short(name) + " (flagged)" * flag for name, flag in names], size=9)
    axes.set(xlabel="Power (W)", ylim=(-0.7, len(rows) - 0.3), title=title)
    axes.set_xlim(0, 1.03 * max(left.max(), rows["measured"].max()))
    labels = [*(bar[0] for bar in bars), "measured"]
    figure.legend(handles, labels, loc="outside right upper", frameon=False)
    return figure


def _short(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= 32 else name[:31] + "…"

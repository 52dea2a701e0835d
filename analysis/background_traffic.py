"""What background traffic does to a pool, and what three seeds can show of it.

Writes GPUShare's summary_statistics.csv and its three plots (docs/omnet.md).
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from markdown_tables import heading, row
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import gpuvec
from gpuvec.results.intervals import estimate
from gpuvec.results.palette import BLUE, ORANGE

LEVELS = {
    "None": "no-background",
    "Light": "light-background",
    "Medium": "medium-background",
    "Heavy": "heavy-background",
}
PLOTS = {  # column: its file, its label, and the unit and scale of its changes
    "jct_mean_s": ("jct_comparison", "Mean JCT (s)", "ms", 1e3),
    "gpu_utilization": ("gpu_utilization", "GPU utilisation", "millionths", 1e6),
    "queue_length_mean": ("queue_length", "Mean queue length (jobs)", "millionths of a job", 1e6),
}
ORIGINAL_GAP_S = 3.727 - 3.565  # GPUShare's heavy traffic against none, from three seeds

Runs = dict[str, pd.DataFrame]


def threes(values: pd.Series) -> np.ndarray:
    """The means of seeds taken three at a time."""
    return np.asarray(values.to_numpy()[: len(values) // 3 * 3].reshape(-1, 3).mean(axis=1))


def summary(runs: Runs) -> pd.DataFrame:
    """For each metric: its mean, its paired change from no traffic, and its three-seed range."""
    table = []
    for level, rows in runs.items():
        cells: dict[str, object] = {"traffic": level, "seeds": len(rows)}
        for column in (*PLOTS, "wait_mean_s"):
            mean, change = estimate(rows[column]), estimate(rows[column] - runs["None"][column])
            low, high = np.percentile(threes(rows[column]), [2.5, 97.5])
            names = "", "_margin", "_change", "_change_margin", "_three_low", "_three_high"
            values = *mean, *change, low, high
            cells |= dict(zip((column + n for n in names), values, strict=True))
        table.append(cells)
    return pd.DataFrame(table)


def plot(table: pd.DataFrame, column: str) -> Figure:
    _, label, unit, scale = PLOTS[column]
    figure, seeds = Figure(figsize=(9, 3.6), layout="constrained"), table["seeds"][0]
    left: Axes = figure.add_subplot(1, 2, 1, title="The means", ylabel=label)
    right: Axes = figure.add_subplot(1, 2, 2, title="Change from no traffic, paired by seed")
    levels, low, high = (
        table["traffic"],
        table[f"{column}_three_low"],
        table[f"{column}_three_high"],
    )
    left.bar(levels, high - low, 0.3, low, color=ORANGE, label="95% of three-seed means")
    many = f"{seeds:,} seeds, with 95% interval"
    left.errorbar(levels, table[column], table[f"{column}_margin"], fmt="o", color=BLUE, label=many)
    left.set_ylim(0, 1.1 * max(high.max(), (table[column] + table[f"{column}_margin"]).max()))
    change, margin = (table[f"{column}_change{end}"] * scale for end in ("", "_margin"))
    right.errorbar(levels, change, margin, fmt="o", color=BLUE, capsize=4)
    right.axhline(0, color="grey", linewidth=0.8)
    right.set_ylabel(f"Change ({unit})")
    for axes in (left, right):
        axes.set(xlabel="Background traffic", xlim=(-0.5, len(levels) - 0.5))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def report(runs: Runs, table: pd.DataFrame) -> None:
    headings = "Mean JCT, s", "Change, ms", "Mean wait, ms", "GPU utilisation", "Queue length"
    heading("Traffic", *headings)
    cells = [
        ("jct_mean_s", 1, 3),
        ("jct_mean_s_change", 1e3, 3),
        ("wait_mean_s", 1e3, 3),
        ("gpu_utilization", 1, 4),
        ("queue_length_mean", 1, 7),
    ]
    for own in table.to_dict("records"):
        shown = (f"{own[c] * k:.{d}f} ± {own[c + '_margin'] * k:.{d}f}" for c, k, d in cells)
        row(own["traffic"], *shown)

    none, heavy = (threes(runs[level]["jct_mean_s"]) for level in ("None", "Heavy"))
    low, high = np.percentile(none, [2.5, 97.5])
    print(f"\nWith no traffic, 95% of three-seed means of JCT are from {low:.2f} to {high:.2f} s.")
    for seeds, gaps in (("different", heavy[1:] - none[:-1]), ("the same", heavy - none)):
        share = (abs(gaps) >= ORIGINAL_GAP_S).mean()
        print(
            f"On {seeds} seeds, heavy and none are {ORIGINAL_GAP_S:.3f} s or more apart in "
            f"{share:.1%} of {len(gaps):,} three-seed comparisons."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("results"), metavar="DIR")
    parser.add_argument("--seeds", type=int, default=4096)
    args = parser.parse_args()
    if args.seeds < 6:
        parser.error("--seeds is at least 6, for two sets of three")
    (args.folder / "plots").mkdir(parents=True, exist_ok=True)
    runs = {level: gpuvec.run(name, args.seeds) for level, name in LEVELS.items()}
    table = summary(runs)
    table.to_csv(args.folder / "summary_statistics.csv", index=False)
    for column, (name, *_) in PLOTS.items():
        plot(table, column).savefig(args.folder / "plots" / f"{name}.png", dpi=110)
    report(runs, table)


if __name__ == "__main__":
    main()

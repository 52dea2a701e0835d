"""Draws the README's figure: where a training step's time goes, under each router.

Usage: python analysis/training_figure.py docs/figures/training-step.png
"""

import argparse
import math
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from training_network import SEEDS, steps

from gpuvec.results.intervals import estimate
from gpuvec.results.palette import BLUE, SKY, VERMILION
from gpuvec.runtime.devices import start_backend

JOBS = {"Pipeline, at random": "Pipelined", "Sharded, at random": "Fully sharded"}
ROUTERS = {"spray": "spraying", "ecmp": "ECMP"}
# Tensor parallelism stays within a server in both jobs, and the other kinds cross the network.
PARTS = {
    "Computation and pipeline bubble": (BLUE, ["compute", "bubble"]),
    "Waiting for NVLink": (SKY, ["exposed_tensor"]),
    "Waiting for the network": (VERMILION, ["exposed_pipeline", "exposed_data"]),
}


def seconds(rows: pd.DataFrame, columns: list[str]) -> pd.Series:
    return rows[[f"job_llama_{column}_us" for column in columns]].sum(axis=1) / 1e6


def label(mean: float, margin: float) -> str:
    decimals = max(1, -math.floor(math.log10(margin)))
    return f"network: {mean:.{decimals}f} ± {margin:.{decimals}f} s"


def draw(runs: dict[str, pd.DataFrame]) -> Figure:
    figure = Figure(figsize=(9, 2.9), layout="constrained")
    axes = figure.subplots()
    ends = pd.Series(0.0, index=list(runs))
    for part, (colour, columns) in PARTS.items():
        means, margins = zip(*(estimate(seconds(x, columns)) for x in runs.values()), strict=True)
        bars = axes.barh(list(runs), means, 0.65, ends, color=colour, label=part)
        ends += list(means)
    axes.bar_label(bars, list(map(label, means, margins)), padding=5)
    axes.invert_yaxis()
    axes.set_xlim(0, 1.3 * ends.max())
    axes.set_xlabel(f"Seconds for a step: mean of {SEEDS} seeds, ± its 95% interval")
    axes.set_title("A 70B Llama on 512 H100s, on servers drawn at random, oversubscribed 2:1")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper right", frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="FILE.png")
    out = parser.parse_args().out
    start_backend()
    runs = {
        f"{name}, {routing}": steps(job, router, oversubscription=2)
        for job, name in JOBS.items()
        for router, routing in ROUTERS.items()
    }
    draw(runs).savefig(out, dpi=110)


if __name__ == "__main__":
    main()

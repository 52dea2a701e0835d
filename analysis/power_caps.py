"""Fits the curve of gpuvec/energy/caps.py to Zeus's measurements (docs/energy-simulation.md).

The table has a row for each card, job, batch size and cap: gpu, dataset, network, optimizer,
batch_size, power_limit, time_per_epoch and average_power. The measurements are by You, Chung and
Chowdhury (NSDI 2023), in ml-energy/zeus 75a8b93, under Apache-2.0.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from gpuvec.energy.caps import Curve

RUN = ["gpu", "dataset", "network", "optimizer", "batch_size"]
HOT = 0.75  # of its card's limit: a job that draws as much as a large transformer does
_NOISE = 0.05  # errors beyond this count by their size, and not its square


def capped_runs(table: pd.DataFrame) -> pd.DataFrame:
    """Each run below its card's limit, beside its twin at the limit. Powers are shares of that."""
    limit = table.groupby("gpu")["power_limit"].transform("max")
    table = table.assign(cap=table["power_limit"] / limit, power=table["average_power"] / limit)
    runs = table[table["cap"] < 1].merge(table[table["cap"] == 1], on=RUN, suffixes=("", "_free"))
    slowdown = runs["time_per_epoch"] / runs["time_per_epoch_free"]
    return runs.assign(
        job=runs["network"] + " on " + runs["dataset"],
        slowdown=slowdown,
        energy=slowdown * runs["power"] / runs["power_free"],
    )


def ratios(curve: Curve, runs: pd.DataFrame) -> Any:
    """[time or energy, run] Predicted over measured."""
    slowdown, power = curve.at(runs["cap"].to_numpy(), runs["power_free"].to_numpy())
    energy = slowdown * power / runs["power_free"]
    return np.array([slowdown / runs["slowdown"], energy / runs["energy"]])


def fit(runs: pd.DataFrame) -> Curve:
    def residuals(constants: Any) -> Any:
        return np.log(ratios(Curve(*constants), runs)).ravel()

    found = least_squares(residuals, [1.1, 1, 2, 1], bounds=(0, 5), loss="soft_l1", f_scale=_NOISE)
    return Curve(*found.x.tolist())


def held_out(runs: pd.DataFrame, by: str) -> pd.DataFrame:
    """The runs with their errors in percent, each from a fit that never saw its job, or card."""
    parts = []
    for name, own in runs.groupby(by):
        time, energy = 100 * abs(ratios(fit(runs[runs[by] != name]), own) - 1)
        parts.append(own.assign(time_error=time, energy_error=energy))
    return pd.concat(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    runs = capped_runs(pd.read_csv(parser.parse_args().table))
    print(fit(runs), f"from {len(runs):,} runs, with caps from {runs['cap'].min():.3f}")
    for by in ("job", "gpu"):
        found = held_out(runs, by)
        hot = found[found["power_free"] > HOT]
        groups = {
            "all": found,
            **dict(list(found.groupby("job"))),
            **dict(list(found.groupby("gpu"))),
        }
        groups["hot, caps from a half"] = hot[hot["cap"] >= 0.5]
        groups["hot, caps below a half"] = hot[hot["cap"] < 0.5]
        print(f"\nMean errors in time and energy, with each {by} left out")
        for name, own in groups.items():
            errors = f"{own['time_error'].mean():5.1f}% {own['energy_error'].mean():5.1f}%"
            print(f"{name:36} {len(own):5,} runs {errors}")
    hot = runs[runs["power_free"] > HOT]
    best = hot.loc[hot.groupby(RUN)["energy"].idxmin()]
    print(f"\nThe measured caps with the fewest joules, for {len(best)} hot jobs")
    print(best[["cap", "energy", "slowdown"]].agg(["min", "median", "max"]).round(2))


if __name__ == "__main__":
    main()

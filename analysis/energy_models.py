"""Fits the shipped models of the H100 and the A100 to EnergAIzer's measurements."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from gpuvec import energy
from gpuvec.energy.tables import read_table

ROOT = Path(__file__).resolve().parents[1]
CREDIT = (
    "Measurements by Kyungmi Lee et al., EnergAIzer (ISPASS 2026), "
    "Copyright (c) 2026 Kyungmi Lee, MIT licence"
)
CARDS = {
    "h100": ("h100_1830mhz.csv", 700.0, "an H100 SXM, locked at 1,830 MHz"),
    "a100": ("a100_pcie_900mhz.csv", 250.0, "a 250 W A100 PCIe card, locked at 900 MHz"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    for name, (file, limit, card) in CARDS.items():
        path = parser.parse_args().data / file
        table, family = read_table(path), pd.read_csv(path)["family"].to_numpy()
        errors = [
            energy.validate(energy.fit(table.select(family != each)), table.select(family == each))
            for each in np.unique(family)
        ]
        described = {
            "held_out_mape_percent": float(
                pd.concat(each.rows for each in errors)["error_percent"].abs().mean()
            ),
            "held_out": "each family in turn",
            "power_limit_watts": limit,
            "fitted_on": f"BF16 forward passes on {card}",
            "credit": CREDIT,
        }
        energy.fit(table).model_copy(update=described).save(ROOT / f"energy/models/{name}.json")

"""Fits the shipped models of the H100 and the A100, and measures docs/energy-model.md's errors.

It takes the folder of public measurements, with `energaizer/`, `titanx/` and `titanx_clocks/`.
"""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpuvec import InputWarning, energy
from gpuvec.energy.columns import Layout
from gpuvec.energy.model.model import shipped_file
from gpuvec.energy.tables import read_table

CREDIT = (
    "Measurements by Kyungmi Lee et al., EnergAIzer (ISPASS 2026), copyright 2026 Kyungmi Lee, "
    "under the MIT licence; see LICENSE-EnergAIzer beside this model"
)
BY_CLOCKS = Layout(columns={"watts": "w_{sm_mhz}_{memory_mhz}"})


class Card(NamedTuple):
    table: str
    gpu: str
    power_limit_watts: float
    sm_mhz: float
    fitted_on: str


CARDS = {
    "h100": Card(
        "h100_1830mhz.csv",
        "H100 SXM 80GB HBM3",
        700,
        1830,
        "BF16 forward passes of language models, on an H100 SXM with clocks locked at 1,830 MHz",
    ),
    "a100": Card(
        "a100_pcie_900mhz.csv",
        "A100-PCIE-40GB",
        250,
        900,
        "BF16 forward passes of language and vision models, on a 250 W A100 PCIe card with clocks "
        "locked at 900 MHz (a DGX's is a 400 W card at up to 1,410 MHz, and draws more)",
    ),
}


def shipped_model(card: Card, data: Path) -> energy.Model:
    model = energy.fit(data / "energaizer" / card.table, group="family")
    described = {
        "gpu": card.gpu,
        "power_limit_watts": float(card.power_limit_watts),
        "sm_mhz": (float(card.sm_mhz),) * 2,
        "precision": "bf16",
        "fitted_on": card.fitted_on,
        "credit": CREDIT,
    }
    return model.model_copy(update=described)


def errors(data: Path) -> dict[str, float | None]:
    """Mean absolute percentages on kernels that each fit never saw."""
    one_pair = energy.validate(
        energy.fit(data / "titanx/microbenchmarks.csv"), data / "titanx/applications.csv"
    )
    training, applications = (
        read_table(data / f"titanx_clocks/{name}.csv", BY_CLOCKS)
        for name in ("microbenchmarks", "applications")
    )
    a100 = read_table(data / "energaizer/a100_pcie_clocks.csv")
    fast = energy.validate("a100", a100.select(a100.clocks["sm_mhz"] > 1300)).rows["error_percent"]
    return {
        "Titan X, one pair of clocks": one_pair.mape_percent,
        "  constant power": one_pair.baseline_mape_percent,
        "Titan X, 64 pairs": energy.validate(energy.fit(training), applications).mape_percent,
        "  without clocks": energy.validate(
            energy.fit(replace(training, clocks={})), applications
        ).mape_percent,
        "A100 across clocks": energy.fit(a100).held_out_mape_percent,
        "  with no clocks": energy.fit(replace(a100, clocks={})).held_out_mape_percent,
        f"The shipped a100 on {len(fast)} runs above 1,300 MHz, signed": fast.mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    for name, card in CARDS.items():
        model = shipped_model(card, data)
        model.save(shipped_file(name))
        print(f"{name}, a family left out: {model.held_out_mape_percent:.2f}%")
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        for case, error in errors(data).items():
            print(f"{case}: {error:.2f}%")


if __name__ == "__main__":
    main()

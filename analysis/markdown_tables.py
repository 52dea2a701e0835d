"""The tables that the studies print, in the form in which the docs hold them."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpuvec.results.intervals import estimate, paired_change


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def mean(values: ArrayLike, scale: float = 1, decimals: int = 1) -> str:
    value, margin = estimate(np.asarray(values, float) / scale)
    return f"{value:,.{decimals}f} ± {margin:.{decimals}f}"


def change(before: pd.DataFrame, after: pd.DataFrame, column: str) -> str:
    if not before[column].any():
        return "none" if not after[column].any() else f"from 0 to {after[column].mean():,.0f}"
    value, margin = paired_change(before[column], after[column])
    return f"{value:+z.1%} ± {100 * margin:.1f}"

"""How prices change with the clocks, and with the voltage that the SM clock brings.

Switching costs energy by the square of the voltage. The voltage is rarely known, so its curve is
fitted: level up to a knee, and straight above it.
"""

from typing import Annotated, Self

import numpy as np
from pydantic import Field

from gpuvec.energy.counts import MEMORY_MHZ, SM_MHZ, Floats, KernelTable
from gpuvec.inputs.schema import Number, Section

Share = Annotated[Number, Field(ge=0, le=1)]
Megahertz = Annotated[Number, Field(ge=1, le=1e6)]

_MOST_RISE = 1.0  # of the voltage over the fitted clocks. A GPU's does not double
_SEARCHED = 5000  # kernels, of which the curve is fitted to a sample


class ClockTerms(Section):
    """Factors on a model's prices, which hold at the highest clocks that it was fitted at."""

    sm_mhz: Megahertz | None = None  # those clocks. One that never varied is absent
    memory_mhz: Megahertz | None = None
    knee_mhz: Megahertz = 1.0
    rise_per_mhz: Annotated[Number, Field(ge=0, le=1)] = 0.0  # as a share of the lowest voltage
    utilisations: bool = False  # a count is a share of its unit's cycles, and not of events
    # Of idle power: what is constant, leaks by V, switches by V²f, and follows the memory clock.
    idle_shares: tuple[Share, Share, Share, Share] = (1.0, 0.0, 0.0, 0.0)
    core_shares: dict[str, Share] = Field(default_factory=dict)  # of each price; the rest is memory

    def parts(self, table: KernelTable) -> tuple[Floats, Floats]:
        """For each kernel, the factors on idle power's four shares, and on a price's two."""

        def relative(clock: str, top: float | None) -> Floats:
            if top is None or clock not in table.clocks:
                return np.ones(len(table.names))
            return np.nan_to_num(table.clocks[clock] / top, nan=1)

        def voltage(mhz: Floats | float) -> Floats:
            return np.asarray(1 + self.rise_per_mhz * np.maximum(mhz - self.knee_mhz, 0))

        sm, memory = relative(SM_MHZ, self.sm_mhz), relative(MEMORY_MHZ, self.memory_mhz)
        volts, one = voltage(sm * (self.sm_mhz or 0)) / voltage(self.sm_mhz or 0), np.ones(len(sm))
        price = [volts**2 * sm, memory] if self.utilisations else [volts**2, one]
        return np.column_stack([one, volts, volts**2 * sm, memory]), np.column_stack(price)

    def scaled(self, table: KernelTable, counts: dict[str, Floats]) -> list[Floats]:
        """The seconds, and then each count, that would take the same energy at the top clocks."""
        idle, price = self.parts(table)
        shares = (self.core_shares.get(term, 1.0) for term in counts)
        factors = (price @ [share, 1 - share] for share in shares)
        return [
            table.seconds * (idle @ self.idle_shares),
            *map(np.multiply, counts.values(), factors),
        ]

    def design(self, table: KernelTable, joules: Floats) -> Floats:
        """A column for each share of idle power and of each price, relative to the energy."""
        idle, price = self.parts(table)
        columns = [
            table.seconds[:, None] * idle,
            *(n[:, None] * price for n in table.counts.values()),
        ]
        return np.asarray(np.hstack(columns) / joules[:, None])

    def with_shares(self, terms: list[str], weights: Floats) -> Self:
        """From the weights of `design`'s columns."""
        idle, prices = weights[:4], weights[4:].reshape(-1, 2).tolist()
        shares = (core / (core + memory) if core + memory else 1.0 for core, memory in prices)
        update = {"core_shares": dict(zip(terms, shares, strict=True))}
        whole = {"idle_shares": tuple((idle / idle.sum()).tolist())} if idle.any() else {}
        return self.model_copy(update=update | whole)


def _with_curve(terms: ClockTerms, table: KernelTable, knee: float, rise: float) -> ClockTerms:
    """The knee is a share of the way up the table's SM clocks, and the rise is at their top."""
    if terms.sm_mhz is None:
        return terms
    lowest = float(table.clocks[SM_MHZ].min())
    mhz = lowest + float(knee) * (terms.sm_mhz - lowest)
    slope = min(float(rise) / (terms.sm_mhz - mhz), 1.0)
    return terms.model_copy(update={"knee_mhz": mhz, "rise_per_mhz": slope})


def fit_clock_terms(tops: ClockTerms, table: KernelTable, joules: Floats) -> ClockTerms:
    """Searches for the voltage's curve. For each curve the shares are a linear problem."""
    from scipy.optimize import minimize

    from gpuvec.energy.model.outliers import least_squares

    rows = np.sort(np.random.default_rng(0).permutation(len(joules))[:_SEARCHED])
    sample = table.select(rows)

    def misfit(curve: Floats, terms: ClockTerms) -> float:
        design = _with_curve(terms, table, *curve).design(sample, joules[rows])
        return float(np.square(design @ least_squares(design) - 1).mean())

    # A kernel's time changes with the clocks, so only rows of one length can be utilisations.
    readings = [False, True] if np.ptp(table.seconds) == 0 else [False]
    grid = [np.array([knee, rise]) for knee in (0, 0.3, 0.6, 0.8) for rise in (0.1, 0.4)]
    found = []
    for utilisations in readings:
        terms = tops.model_copy(update={"utilisations": utilisations})
        start = min(grid, key=lambda curve: misfit(curve, terms))
        bounds = [(0, 0.95), (0, _MOST_RISE)]
        options = {"initial_simplex": start + 0.1 * np.eye(3, 2), "xatol": 1e-3, "maxfev": 150}
        best = minimize(misfit, start, (terms,), "Nelder-Mead", bounds=bounds, options=options)
        found.append((best.fun, _with_curve(terms, table, *best.x)))
    terms = min(found, key=lambda pair: pair[0])[1]
    return terms.with_shares(list(table.counts), least_squares(terms.design(table, joules)))

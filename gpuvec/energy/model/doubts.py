"""Where a prediction goes beyond what its model was fitted on."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuvec.energy.counts import CLOCKS, Floats, KernelTable
from gpuvec.energy.model.model import Model
from gpuvec.inputs.cells.sheet import Mask, squeeze
from gpuvec.inputs.errors import quote

FAR_BEYOND = 10  # times the highest rate of a term in training, which suggests another unit
FAR_BELOW = 1e-5  # of that rate, which no row reaches if its counts are in millions or more
LEEWAY = 0.1  # the share of a kernel's energy that may lie beyond the training's, unremarked
SAME_CLOCK = 1.05  # clocks within this factor are one setting
_VARIANTS = {"ti", "super", "d", "laptop", "mobile", "ada", "nvl"}  # each makes another card


class Doubt(NamedTuple):
    about: str  # one word, for a row of results
    rows: Mask
    message: str


def doubts(
    model: Model, table: KernelTable, counts: dict[str, Floats], parts: dict[str, Floats]
) -> list[Doubt]:
    """`counts` and `parts`, their joules, are by the model's terms."""
    joules = np.sum(list(parts.values()), axis=0)
    found = [*_conditions(model, table), *_clocks(model, table)]
    explained = np.zeros(len(joules), bool)
    for term, own in counts.items():
        for doubt in _rates(model, table, term, own, parts[term] / np.maximum(joules, 1e-300)):
            found.append(doubt)
            explained |= doubt.rows
    found += _power(model, table, joules / table.seconds, explained)
    return [doubt for doubt in found if doubt.rows.any()]


def _conditions(model: Model, table: KernelTable) -> Iterator[Doubt]:
    if model.gpu and table.gpu and not _is_card(table.gpu, model.gpu):
        yield Doubt(
            "gpu",
            np.ones(len(table.names), bool),
            f"the model is of {quote(model.gpu)}, but {table.source} is from {quote(table.gpu)}; "
            "its energies do not hold for another GPU, so calibrate that one",
        )
    if model.precision and table.precisions:
        same = {"", precision(model.precision)}
        rows = np.array([precision(own) not in same for own in table.precisions])
        yield Doubt(
            "precision",
            rows,
            f"{table.source}: the model was fitted in {model.precision} alone, so its prices do "
            f"not hold for {table.listed(rows)}",
        )


def precision(name: str) -> str:
    """The short name, as `bf16` for `torch.bfloat16`."""
    return squeeze(name).removeprefix("torch").replace("bfloat", "bf").replace("float", "fp")


def _is_card(name: str, card: str) -> bool:
    """A shorter name will do, such as `H100` or one without its maker."""
    given, full = (set(re.findall(r"[a-z\d]+", own.lower())) - {"nvidia"} for own in (name, card))
    same = squeeze(name).removeprefix("nvidia") == squeeze(card).removeprefix("nvidia")
    return same or (given <= full and not (full - given) & _VARIANTS)


def _clocks(model: Model, table: KernelTable) -> Iterator[Doubt]:
    for clock in CLOCKS:
        if (fitted := getattr(model, clock)) is None:
            continue
        low, high = fitted
        mhz = table.clocks.get(clock, np.full(len(table.names), np.nan))
        if getattr(model.clock_terms, clock, None):
            yield Doubt(
                clock,
                np.isnan(mhz),
                f"{table.source}: no {clock} for {table.listed(np.isnan(mhz))}, so the highest "
                f"fitted is taken, {high:.0f}; the energy depends on it, so add that column",
            )
        rows = (mhz * SAME_CLOCK < low) | (mhz > high * SAME_CLOCK)
        span = " to ".join(dict.fromkeys([f"{low:.0f}", f"{high:.0f}"]))
        yield Doubt(
            clock,
            rows,
            f"{table.source}: the model was fitted where {clock} is {span}, and "
            f"{table.listed(rows)} ran at others, such as {mhz[rows.argmax()]:.0f}; prices "
            "change with the voltage, so fit to measurements at those clocks",
        )


def _rates(
    model: Model, table: KernelTable, term: str, counts: Floats, share: Floats
) -> Iterator[Doubt]:
    times = counts / table.seconds / (model.peak_per_second.get(term) or np.inf)
    excess = share * (1 - 1 / np.maximum(times, 1))
    rows = (times > FAR_BEYOND) | (excess > LEEWAY)
    if rows.any():
        most = float(times[rows].max())
        yield Doubt(
            term,
            rows,
            f"{table.source}: {quote(term)} in {table.listed(rows)} is up to {most:.3g} times as "
            "frequent as in any training kernel, which is beyond what the fit saw, so its price "
            "may not hold" + "; check that both count it in the same unit" * (most > FAR_BEYOND),
        )
    # A profiler's counts have no other unit, and a share or a utilisation may well be tiny.
    large = not model.counters and model.peak_per_second.get(term, 0) * FAR_BELOW > 1
    if large and not (times > FAR_BELOW).any():
        yield Doubt(
            term,
            times > 0,
            f"{table.source}: {quote(term)} is at most {np.fmax.reduce(times):.1g} of its highest "
            "rate in training, so it costs next to nothing; if it is counted in a larger unit, "
            f"say so as in --unit {term}=1e9",
        )


def _power(model: Model, table: KernelTable, watts: Floats, explained: Mask) -> Iterator[Doubt]:
    over = watts > (model.power_limit_watts or np.inf)
    beyond = ~over & ~explained & (watts > (1 + LEEWAY) * (model.peak_watts or np.inf))
    for about, rows, bound, text in (
        (
            "power_limit",
            over,
            model.power_limit_watts,
            "the card's limit of {} W, so it would slow down",
        ),
        ("watts", beyond, model.peak_watts, "the {} W that the fit saw; that may be too high"),
    ):
        if rows.any():
            yield Doubt(
                about,
                rows,
                f"{table.source}: {table.listed(rows)} would draw up to {watts[rows].max():,.0f} "
                f"W, above {text.format(f'{bound:.0f}')}",
            )

"""Fits a model to measured kernels, and checks it on groups of them that it did not see."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpuvec.energy.columns import check_layout
from gpuvec.energy.counts import TERMS, TRAINING, Floats, KernelTable, listing
from gpuvec.energy.model.clocks import ClockTerms, fit_clock_terms
from gpuvec.energy.model.doubts import SAME_CLOCK, precision
from gpuvec.energy.model.model import IDLE, PICO, Model
from gpuvec.energy.model.ties import EXACTLY, confounded, own_parts
from gpuvec.energy.tables import Source, read_table
from gpuvec.inputs.arguments import check_options
from gpuvec.inputs.cells.sheet import Mask, squeeze
from gpuvec.inputs.errors import InputError, quote, warn
from gpuvec.inputs.units import counted

MOST_TERMS, MOST_KERNELS = 64, 100_000
RESAMPLES = 1000
MOST_FOLDS, WORST = 20, 5
MOST_BAD = 0.15  # of the rows. Where more are at odds, the fault is the model's
_MOST_NAMED, _MOST_STORED = 5, 100  # outliers


def fit(
    table: Source,
    *,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    units: Mapping[str, str | float] | None = None,
    counts: Iterable[str] | None = None,
    group: str | None = None,
) -> Model:
    """Non-negative least squares on relative errors, without the rows that the others contradict.

    `columns` and `units` are by field or term, `counts` names the only columns to fit, and `group`
    the column to cross-validate by. `seed` is the bootstrap's.
    """
    check_options(seed=seed)
    table = _training(read_table(table, check_layout(columns, units, counts, group)))
    known = list(table.counts)
    table, tops = _with_clocks(table)
    rows = len(table.names)
    table, outliers = _without_outliers(_exercised(table), tops)
    table = _exercised(table)
    joules, names = table.measured_joules(), [IDLE, *table.counts]
    clock_terms = tops and fit_clock_terms(tops, table, joules)
    design = _design(table, clock_terms)
    if table.idle_watts:
        # One more measurement. Busy kernels alone can hardly tell idle power from stalls.
        design = np.vstack([design, np.eye(1, len(names)) / table.idle_watts])
    if len(design) <= len(names):
        warn(
            f"{table.source}: {len(joules)} kernels are too few for {len(names)} unknowns, "
            "so the model cannot be trusted; measure more kernels, or fit fewer counts"
        )
    lengths = np.linalg.norm(design, axis=0)
    if not (lengths > 1e-100).all():
        raise InputError(f"{table.source}: {names[lengths.argmin()]!r} is too small; scale it up")
    q, r = np.linalg.qr(design / lengths)  # r is the same problem, whatever the number of kernels
    best, bounds = _solve(q, r, seed)
    own = own_parts(r)
    scales = np.array([1.0] + [PICO] * len(table.counts)) * lengths
    intervals = {
        name: (float(bounds[0, i] / scales[i]), float(bounds[1, i] / scales[i]))
        for i, name in enumerate(names)
        # Every resample would split an exact tie in the same way, and so look certain.
        if bounds is not None and own[i] >= EXACTLY
    }
    idle_watts, *picojoules = (best / scales).tolist()
    errors = 100 * (design @ (best / lengths) - 1)[: len(joules)]
    per_watt, standard = table.seconds / joules, set(known) <= TERMS.keys()
    return Model(
        idle_watts=idle_watts,
        picojoules=dict(zip(table.counts, picojoules, strict=True)),
        idle_interval_watts=intervals.pop(IDLE, None),
        intervals_picojoules=intervals,
        baseline_watts=float(per_watt.sum() / (per_watt @ per_watt)),
        confounded=[[names[i] for i in tied] for tied in confounded(r, own)],
        unexercised=[term for term in known if term not in table.counts],
        counters={term: dict(TERMS[term].counters) for term in known if standard},
        training_mape_percent=float(abs(errors).mean()),
        worst_percent={
            table.label(row): float(errors[row]) for row in np.argsort(-abs(errors))[:WORST]
        },
        outliers=outliers,
        clock_terms=clock_terms,
        **_conditions(table),
        **_cross_validation(table, tops, rows - len(joules)),
    )


def _design(table: KernelTable, clock_terms: ClockTerms | None) -> Floats:
    """A row for each kernel, of its time and counts over its energy."""
    columns = (clock_terms or ClockTerms()).scaled(table, table.counts)
    return np.column_stack(columns) / table.measured_joules()[:, None]


def _exercised(table: KernelTable) -> KernelTable:
    return replace(table, counts={term: own for term, own in table.counts.items() if own.any()})


def _conditions(table: KernelTable) -> dict[str, Any]:
    """The keys of a model that say what it was fitted on."""
    precisions = set(map(precision, table.precisions or ()))
    return {
        "gpu": table.gpu,
        "training_kernels": len(table.names),
        "measured_idle_watts": table.idle_watts,
        "power_limit_watts": table.power_limit_watts,
        "precision": precisions.pop() or None if len(precisions) == 1 else None,
        "peak_watts": float((table.measured_joules() / table.seconds).max()),
        "peak_per_second": {t: float((n / table.seconds).max()) for t, n in table.counts.items()},
        **{
            clock: (float(np.nanmin(mhz)), float(np.nanmax(mhz)))
            for clock, mhz in table.clocks.items()
            if (mhz > 0).any()
        },
    }


def _with_clocks(table: KernelTable) -> tuple[KernelTable, ClockTerms | None]:
    """Terms for the clocks that vary, with no curve yet, and the kernels that have those clocks."""
    varied = {
        clock: mhz
        for clock, mhz in table.clocks.items()
        if (mhz > 0).any() and np.nanmax(mhz) > SAME_CLOCK * np.nanmin(mhz)
    }
    if not varied:
        return table, None
    known = np.all([mhz > 0 for mhz in varied.values()], axis=0)
    # Two shares of each price, four of idle power, and the voltage's knee and rise.
    if known.sum() < (needed := 2 * (2 * len(table.counts) + 6)):
        warn(
            f"{table.source}: {listing(varied)} varies, but {known.sum()} kernels are too few to "
            f"fit its effect, so the prices are a blend; measure {needed} or more, or at one clock"
        )
        return table, None
    if not known.all():
        warn(f"{table.source}: left out {table.listed(~known)}, with no {listing(varied)}")
    tops = {clock: float(mhz[known].max()) for clock, mhz in varied.items() if np.ptp(mhz[known])}
    return table.select(known), ClockTerms.model_validate(tops)


def _without_outliers(table: KernelTable, tops: ClockTerms | None) -> tuple[KernelTable, list[str]]:
    from gpuvec.energy.model.outliers import Outliers, find_outliers

    joules, designed = table.measured_joules(), table.roles is not None

    def search(clock_terms: ClockTerms | None) -> tuple[Outliers, Mask]:
        found = find_outliers(_design(table, clock_terms), designed)
        return found, np.isin(np.arange(len(joules)), list(found.dropped))

    found, odd = search(None)
    if tops:
        # First a fit of the clocks' effect that the worst rows cannot have bent.
        found, odd = search(fit_clock_terms(tops, table.select(~odd), joules[~odd]))

    if len(found.dropped) > max(MOST_BAD * len(joules), 2):
        warn(
            f"{table.source}: {odd.sum():,} of {len(odd):,} kernels are at odds with the rest, "
            f"namely {table.listed(odd)}. So many are kept, and the model cannot be trusted; look "
            "for a count that the table lacks, or for rows in other units or from another GPU"
        )
        return table, []

    def said(row: int, ratio: float) -> str:
        line = "" if table.lines is None else f", line {table.lines[row]}"
        watts = joules[row] / table.seconds[row]
        return (
            f"{table.source}{line}: {quote(table.names[row])} drew {watts:,.4g} W, where the other "
            f"kernels predict {watts * ratio:,.4g} W"
        )

    for row, ratio in list(found.dropped.items())[:_MOST_NAMED]:
        warn(f"{said(row, ratio)}, so it is left out; check it, or measure it again")
    if (more := len(found.dropped) - _MOST_NAMED) > 0:
        warn(f"{table.source}: left out {more:,} more such kernels; see the model's 'outliers'")
    for row, ratio in found.kept.items():
        warn(f"{said(row, ratio)}; it is kept as the main evidence for a term, so check it")
    names = [table.label(row) for row in list(found.dropped)[:_MOST_STORED]]
    return table.select(~odd), names


def _cross_validation(table: KernelTable, tops: ClockTerms | None, bad: int) -> dict[str, Any]:
    """The keys of a model that give each group's error, under a fit to the other groups."""
    from gpuvec.energy.model.outliers import least_squares

    if table.groups is None:
        return {}
    groups, places = np.unique(np.array(table.groups, object), return_inverse=True)
    if len(groups) < 2:
        warn(f"{table.source}: {quote(table.group_column)} has one value, so none can be held out")
        return {}
    joules, errors = table.measured_joules(), np.zeros(len(places))
    for fold in range(min(len(groups), MOST_FOLDS)):
        seen = places % MOST_FOLDS != fold
        design = _design(table, tops and fit_clock_terms(tops, table.select(seen), joules[seen]))
        errors[~seen] = 100 * abs(design[~seen] @ least_squares(design[seen]) - 1)
    means = np.bincount(places, errors) / np.bincount(places)
    turns = "each" if len(groups) <= MOST_FOLDS else f"one in {MOST_FOLDS}"
    which = f"{turns} of the {len(groups):,} values of {quote(table.group_column)} in turn"
    return {
        "held_out_mape_percent": float(errors.mean()),
        "held_out": f"{which}, and {counted(bad, 'bad row')} throughout" if bad else which,
        "held_out_groups_percent": {
            groups[at][:200]: float(means[at]) for at in np.argsort(-means)[:MOST_FOLDS]
        },
    }


def _solve(q: Floats, r: Floats, seed: int) -> tuple[Floats, Floats | None]:
    """The coefficients that bring each row of `q @ r` nearest to 1, and their 95% bounds.

    The bootstrap draws residuals, not kernels: a term may rest on a single microbenchmark,
    which over a third of the draws of kernels would lack.
    """
    from gpuvec.energy.model.nnls import nnls

    [best] = nnls(r, q.sum(axis=0)[None])
    rows, spare = len(q), len(q) - int(np.linalg.matrix_rank(r))
    if not spare:
        return best, None
    fitted = q @ r @ best
    # Fitting shrinks the residuals, by as much as the unknowns take of the rows.
    residuals = (fitted.mean() - fitted) * np.sqrt(rows / (rows - np.count_nonzero(best)))
    random = np.random.default_rng(seed)
    targets = np.array([(fitted + random.choice(residuals, rows)) @ q for _ in range(RESAMPLES)])
    return best, np.percentile(nnls(r, targets, best), [2.5, 97.5], axis=0)


def _training(table: KernelTable) -> KernelTable:
    """The kernels and terms that can be fitted. What is left out is said."""
    source = table.source
    if table.roles is not None:
        table = table.select(np.array([role == TRAINING for role in table.roles], bool))
    table = table.select(~np.isnan(table.measured_joules()))
    if " and " in (table.gpu or ""):
        warn(f"{source}: its rows are from {quote(table.gpu)}; fit each GPU's on their own")
    if table.not_counts:
        kinds = ", ".join(
            f"{quote(name)} ({kind})" for name, kind in [*table.not_counts.items()][:8]
        )
        more = len(table.not_counts) - 8
        warn(
            f"{source}: left out {kinds}{f' and {more} more' * (more > 0)}, since only counts "
            "have a price; --counts names the columns to fit"
        )
    # A count that most kernels lack costs its term, and any other gap costs its kernel.
    counts = {term: own for term, own in table.counts.items() if np.isnan(own).mean() <= 0.5}
    if dropped := [term for term in table.counts if term not in counts]:
        warn(f"{source}: left out {listing(dropped, MOST_TERMS)}, which most kernels do not count")
    if not any((own > 0).any() for own in counts.values()):
        raise InputError(f"{source}: no counts to fit; add a column of numbers for each term")
    if len(counts) > MOST_TERMS or len(table.names) > MOST_KERNELS:
        raise InputError(
            f"{source}: {len(counts)} counts of {len(table.names):,} kernels; "
            f"keep at most {MOST_TERMS} counts and {MOST_KERNELS:,} kernels"
        )
    if IDLE in map(squeeze, counts):
        raise InputError(f"{source}: '{IDLE}' is kept for idle power; rename that column")
    if all(term.lower() in TERMS for term in counts):
        counts = {term.lower(): own for term, own in counts.items()}
    gaps = np.isnan(np.sum(list(counts.values()), axis=0))
    lacking = listing(term for term, own in counts.items() if np.isnan(own).any())
    if gaps.all():
        raise InputError(f"{source}: each kernel lacks one of {lacking}; write 0 where it is 0")
    if gaps.any():
        warn(f"{source}: left out {table.listed(gaps)}, with no count of {lacking}")
    table = replace(table, counts=counts).select(~gaps)
    for name, flags in zip(table.names, table.flags or (), strict=False):
        if flags:
            warn(f"{source}: fitted to {name!r}, which is flagged: {'; '.join(flags)}")
    return table

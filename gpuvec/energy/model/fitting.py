"""Fits a model to measured kernels, and finds the terms that they cannot tell apart."""

from dataclasses import replace

import numpy as np

from gpuvec.energy.counts import TERMS, TRAINING, Floats, KernelTable, listing
from gpuvec.energy.model.model import IDLE, PICO, Model
from gpuvec.energy.tables import Source, read_table
from gpuvec.inputs.arguments import check_options
from gpuvec.inputs.cells.sheet import squeeze
from gpuvec.inputs.errors import InputError, warn

MOST_TERMS, MOST_KERNELS = 64, 100_000
RESAMPLES = 1000
NEARLY = 0.02  # a difference this small between kernels is lost in a power sensor's error
EXACTLY = 1e-6


def fit(table: Source, *, seed: int = 0) -> Model:
    """Non-negative least squares on relative errors. `seed` is the bootstrap's."""
    check_options(seed=seed)
    table, joules = _training(read_table(table))
    counts = {term: own for term, own in table.counts.items() if own.any()}
    names = [IDLE, *counts]
    design = np.column_stack([table.seconds, *counts.values()]) / joules[:, None]
    per_watt = design[:, 0]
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
    units = np.array([1.0] + [PICO] * len(counts)) * lengths
    intervals = {
        name: (float(bounds[0, i] / units[i]), float(bounds[1, i] / units[i]))
        for i, name in enumerate(names)
        # Every resample would split an exact tie in the same way, and so look certain.
        if bounds is not None and own[i] >= EXACTLY
    }
    idle_watts, *picojoules = (best / units).tolist()
    standard = table.counts.keys() <= TERMS.keys()
    return Model(
        gpu=table.gpu,
        idle_watts=idle_watts,
        picojoules=dict(zip(counts, picojoules, strict=True)),
        idle_interval_watts=intervals.pop(IDLE, None),
        intervals_picojoules=intervals,
        measured_idle_watts=table.idle_watts,
        baseline_watts=float(per_watt.sum() / (per_watt @ per_watt)),
        confounded=[[names[i] for i in group] for group in confounded(r, own)],
        unexercised=[term for term in table.counts if term not in counts],
        peak_per_second={term: float((n / table.seconds).max()) for term, n in counts.items()},
        counters={term: dict(TERMS[term].counters) for term in table.counts if standard},
        training_kernels=len(joules),
        training_mape_percent=float(100 * abs(q @ r @ best - 1)[: len(joules)].mean()),
    )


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


def _training(table: KernelTable) -> tuple[KernelTable, Floats]:
    """The kernels and terms that can be fitted, and their energy. What is left out is said."""
    source = table.source
    if table.roles is not None:
        table = table.select(np.array([role == TRAINING for role in table.roles], bool))
    table = table.select(~np.isnan(table.measured_joules()))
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
    return table, table.measured_joules()


def own_parts(matrix: Floats) -> Floats:
    """For each column, of length 1, the length of what the others cannot imitate."""
    columns = range(matrix.shape[1])
    return np.array([_left(matrix, i, [j for j in columns if j != i]) for i in columns])


def confounded(matrix: Floats, own: Floats) -> list[list[int]]:
    """Groups of columns that stand in for one another."""
    groups: list[set[int]] = []
    for column in map(int, np.flatnonzero(own < NEARLY)):
        # Drop, least useful first, every other column that the imitation can do without.
        others = [j for j in range(matrix.shape[1]) if j != column]
        weights = abs(np.linalg.lstsq(matrix[:, others], matrix[:, column])[0])
        for spare in [others[i] for i in np.argsort(weights)]:
            rest = [j for j in others if j != spare]
            if _left(matrix, column, rest) < (EXACTLY if own[column] < EXACTLY else NEARLY):
                others = rest
        group = {column, *others}
        joined = group.union(*(old for old in groups if old & group))
        groups = [old for old in groups if not old & group] + [joined]
    return sorted(map(sorted, groups))


def _left(matrix: Floats, column: int, others: list[int]) -> float:
    basis, target = matrix[:, others], matrix[:, column]
    return float(np.linalg.norm(target - basis @ np.linalg.lstsq(basis, target)[0]))

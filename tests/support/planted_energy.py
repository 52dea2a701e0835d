"""Tables of kernels whose energy follows known prices."""

from dataclasses import replace

import numpy as np

from gpuvec.energy.counts import MIXED, TERMS, TRAINING, WORKLOAD, KernelTable

# Most tests fit four terms, and so share what JAX compiles.
A, B, C, D = NAMES = [name for name, term in TERMS.items() if len(term.counters) == 1][:4]
PRICES, IDLE, ROWS = dict(zip(NAMES, [2.0, 15.0, 40.0, 600.0], strict=True)), 70.0, 40


def planted(noise=0.0, seed=0, prices=PRICES, **changed):
    """Kernels in which each term draws up to 100 W. `changed` makes counts from the others."""
    random = np.random.default_rng(seed)
    seconds = random.uniform(0.5, 3, ROWS)
    counts = {t: seconds * random.uniform(0, 1e14 / price, ROWS) for t, price in prices.items()}
    counts |= {term: change(counts) for term, change in changed.items()}
    joules = IDLE * seconds + sum(counts[t] * price * 1e-12 for t, price in prices.items())
    joules *= 1 + noise * random.standard_normal(ROWS)
    return KernelTable(
        "planted", tuple(f"k{i}" for i in range(ROWS)), seconds, joules, counts, "H100"
    )


def calibration():
    """Its mixed kernels take a quarter more than they should, and its workloads double."""
    table = planted()
    return replace(
        table,
        joules=table.joules * np.repeat([1, 1.25, 2], [30, 6, 4]),
        roles=(TRAINING,) * 30 + (MIXED,) * 6 + (WORKLOAD,) * 4,
        flags=((),) * 39 + (("throttled",),),
    )

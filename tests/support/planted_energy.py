"""Tables of kernels whose energy follows known prices."""

from dataclasses import replace

import numpy as np
import pandas as pd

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


def across_clocks(noise=0.0, seed=0, utilisations=False):
    """The voltage rises by 30% from 1,000 to 1,500 MHz. D is memory's, and ignores it."""
    table = planted(seed=seed).select(np.arange(3 * ROWS) % ROWS)
    random = np.random.default_rng(seed + 1)
    sm = random.choice(np.arange(600.0, 1501, 100), 3 * ROWS)
    memory = random.choice([800.0, 2000.0], 3 * ROWS)
    volts = (1 + 0.3 * np.maximum(sm - 1000, 0) / 500) / 1.3
    factors = dict.fromkeys(NAMES, volts**2) | {D: 1}
    if utilisations:
        rates = {term: own / table.seconds for term, own in table.counts.items()}
        table = replace(table, seconds=np.ones(3 * ROWS), counts=rates)
        factors = dict.fromkeys(NAMES, volts**2 * sm / 1500) | {D: memory / 2000}
    joules = IDLE * table.seconds * (0.5 * volts + 0.2 * volts**2 * sm / 1500 + 0.3 * memory / 2000)
    joules += sum(table.counts[t] * factors[t] * PRICES[t] * 1e-12 for t in NAMES)
    joules *= 1 + noise * random.standard_normal(3 * ROWS)
    return replace(table, joules=joules, clocks={"sm_mhz": sm, "memory_mhz": memory})


def as_csv(table, path, **more):
    columns = {"name": table.names, "seconds": table.seconds, "joules": table.joules}
    pd.DataFrame(columns | table.clocks | table.counts | more).to_csv(path, index=False)
    return path


def calibration():
    """Its mixed kernels take a quarter more than they should, and its workloads double."""
    table = planted()
    return replace(
        table,
        joules=table.joules * np.repeat([1, 1.25, 2], [30, 6, 4]),
        roles=(TRAINING,) * 30 + (MIXED,) * 6 + (WORKLOAD,) * 4,
        flags=((),) * 39 + (("throttled",),),
    )

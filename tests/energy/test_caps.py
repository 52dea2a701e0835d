"""The curve of a power cap: its shape, its fit, and its error on measurements."""

import numpy as np
import pandas as pd
import pytest
from places import SHARED
from power_caps import HOT, RUN, capped_runs, fit, held_out

from gpuvec.energy.caps import CURVE, LEAST_MEASURED, Curve

ZEUS = SHARED / "data" / "energy" / "zeus" / "power_limits.csv"
needs_data = pytest.mark.skipif(not ZEUS.is_file(), reason="../shared/data/energy is not here")
CAPS = np.linspace(0.15, 1, 171)


@pytest.mark.parametrize("free", [0.3, 0.6, 0.85, 1])
def test_a_lower_cap_is_slower_and_cooler_and_the_limit_changes_nothing(free):
    slowdown, power = CURVE.at(CAPS, free)
    assert (slowdown[-1], power[-1]) == (1, free) and slowdown[0] > 1
    assert (np.diff(slowdown) <= 0).all() and (np.diff(power) >= 0).all()
    assert (power <= CAPS).all()


@pytest.mark.parametrize("free", [0.6, 0.85, 1])
def test_the_fewest_joules_lie_inside_the_measured_range(free):
    slowdown, power = CURVE.at(CAPS, free)
    joules = slowdown * power
    assert LEAST_MEASURED + 0.05 < CAPS[joules.argmin()] < 0.9 and joules[0] > free


def test_the_fit_finds_a_planted_curve():
    planted, rows = Curve(1.15, 0.7, 2.2, 0.9), []
    for gpu, limit in (("small", 200), ("large", 400)):
        for job, free in enumerate((0.5, 0.7, 0.95)):
            for cap in (0.4, 0.5, 0.6, 0.8, 1):
                slowdown, power = planted.at(cap, free)
                rows += [
                    (gpu, "set", f"n{job}", "adam", 8, cap * limit, 9 * slowdown, power * limit)
                ]
    table = pd.DataFrame(rows, columns=[*RUN, "power_limit", "time_per_epoch", "average_power"])
    assert fit(capped_runs(table)) == pytest.approx(planted, rel=1e-3)


@needs_data
def test_the_curve_is_that_of_zeus_and_is_within_a_tenth_on_each_job_left_out():
    runs = capped_runs(pd.read_csv(ZEUS))
    assert fit(runs) == pytest.approx(CURVE, abs=1e-3)
    assert runs["cap"].min() == pytest.approx(LEAST_MEASURED)
    found = held_out(runs, "job")
    for by in ("job", "gpu"):
        assert (found.groupby(by)[["time_error", "energy_error"]].mean() < 10).all(axis=None)


@needs_data
def test_the_best_cap_is_among_those_that_were_measured_to_be_best():
    hot = capped_runs(pd.read_csv(ZEUS)).query(f"power_free > {HOT}")
    low, high = hot.loc[hot.groupby(RUN)["energy"].idxmin(), "cap"].quantile([0.25, 0.75])
    assert low < CAPS[np.prod(CURVE.at(CAPS, hot["power_free"].median()), axis=0).argmin()] < high

"""Bad rows are named and left out, and rare evidence is not taken for one."""

from dataclasses import replace

import numpy as np
import pytest
from places import SHARED
from planted_energy import PRICES, ROWS, A, D, planted

from gpuvec import InputWarning
from gpuvec.energy import fit
from gpuvec.energy.counts import TRAINING
from gpuvec.energy.model.outliers import find_outliers

pytestmark = pytest.mark.filterwarnings("error::gpuvec.InputWarning")

FAILED_RUN = SHARED / "cases/energy/one_failed_run.csv"


def design(table):
    return np.column_stack([table.seconds, *table.counts.values()]) / table.joules[:, None]


@pytest.mark.parametrize(
    ("cell", "factor"), [("joules", 1 / 30), ("joules", 2), ("seconds", 1000), (A, 1000)]
)
def test_a_bad_cell_gives_the_model_of_the_other_rows(cell, factor):
    table = planted(noise=0.03)
    (vars(table) | table.counts)[cell][7] *= factor
    with pytest.warns(InputWarning, match="'k7' drew .* left out"):
        model = fit(table)
    clean = fit(table.select(np.arange(ROWS) != 7))
    assert model == clean.model_copy(update={"outliers": ["k7"]})


def test_bad_rows_cannot_hide_each_other():
    table = planted(noise=0.03)
    table.joules[:4] /= 20
    assert list(find_outliers(design(table), False).dropped) == [0, 1, 2, 3]


def test_heavy_noise_alone_drops_under_one_row_in_200():
    found = [find_outliers(design(planted(0.15, seed)), False) for seed in range(20)]
    assert sum(len(each.dropped) for each in found) < 20 * ROWS / 200


def test_where_many_rows_disagree_none_is_dropped():
    table = planted(noise=0.02)
    table.joules[:8] *= 3
    with pytest.warns(InputWarning, match="8 of 40 kernels are at odds"):
        assert fit(table).training_kernels == ROWS


@pytest.mark.parametrize("elsewhere", [0, 1e-4])
def test_the_only_evidence_for_a_term_is_kept(elsewhere):
    weights = np.r_[20, np.full(ROWS - 1, elsewhere)]
    model = fit(planted(0.03, **{D: lambda counts: counts[D] * weights}))
    assert (model.outliers, model.picojoules[D]) == ([], pytest.approx(PRICES[D], rel=0.1))


def test_two_kernels_that_disagree_on_their_term_are_kept_and_named():
    table = planted(0.01, **{D: lambda _: np.r_[1e12, 1e12, np.zeros(ROWS - 2)]})
    table.joules[1] *= 3
    with pytest.warns(InputWarning, match="'k[01]' drew .* kept as the main evidence"):
        assert fit(table).training_kernels == ROWS


def test_a_microbenchmark_outweighs_kernels_that_only_brush_its_term():
    """In the other kernels D comes with energy that no term counts, and so looks far dearer."""
    table = planted(0.005, **{D: lambda counts: counts[D] * np.r_[5, np.full(ROWS - 1, 0.05)]})
    table.joules[1:] += table.counts[D][1:] * 10 * PRICES[D] * 1e-12
    assert list(find_outliers(design(table), False).dropped) == [0]
    with pytest.warns(InputWarning, match="'k0' drew .* kept as the main evidence"):
        assert fit(replace(table, roles=(TRAINING,) * ROWS)).training_kernels == ROWS


def test_a_calibration_loses_a_failed_run_that_others_can_replace():
    table = replace(planted(0.02), roles=(TRAINING,) * ROWS)
    table.joules[3] /= 4
    with pytest.warns(InputWarning, match="'k3' drew"):
        assert fit(table).outliers == ["k3"]


@pytest.mark.skipif(not FAILED_RUN.exists(), reason="needs the A100's runs in ../shared/cases")
def test_a_real_failed_run_is_found():
    with pytest.warns(InputWarning, match="line 62"):
        model = fit(FAILED_RUN)
    assert (model.training_kernels, round(model.training_mape_percent, 1)) == (68, 6.4)
    assert model.held_out.endswith("1 bad row throughout")

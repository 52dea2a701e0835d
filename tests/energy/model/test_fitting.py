"""Fitting a model."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.optimize
from places import SHARED
from planted_energy import IDLE, NAMES, PRICES, ROWS, A, B, C, D, as_csv, planted

from gpuvec import InputError, InputWarning
from gpuvec.energy.model import fit, predict, validate

pytestmark = pytest.mark.filterwarnings("error::gpuvec.InputWarning")

TITAN = SHARED / "data/energy/titanx"


def test_the_fit_weighs_relative_errors():
    table = planted(noise=0.3)
    design = np.column_stack([table.seconds, *(own * 1e-12 for own in table.counts.values())])
    expected, _ = scipy.optimize.nnls(design / table.joules[:, None], np.ones(ROWS))
    [constant], _ = scipy.optimize.nnls((table.seconds / table.joules)[:, None], np.ones(ROWS))
    model = fit(table)
    assert [model.idle_watts, *model.picojoules.values()] == pytest.approx(expected)
    assert model.baseline_watts == pytest.approx(constant)


def test_planted_coefficients_are_recovered_from_counts_of_1e3_to_1e13():
    random = np.random.default_rng(2)
    spans = dict(zip(NAMES, [(3, 13), (3, 13), (9, 13), (3, 6)], strict=True))
    changed = {
        t: lambda _, s=s: random.permutation(np.logspace(*s, ROWS)) for t, s in spans.items()
    }
    model = fit(planted(**changed))
    assert model.picojoules == pytest.approx(PRICES, rel=1e-6)
    assert model.idle_watts == pytest.approx(IDLE, rel=1e-9)
    assert (model.confounded, model.unexercised) == ([], [])


def test_intervals_are_seeded_and_cover_the_truth():
    table = planted(noise=0.02)
    assert fit(table) == fit(table) != fit(table, seed=1)
    covered = [
        low <= PRICES[term] <= high
        for seed in range(40)
        for term, (low, high) in fit(planted(0.02, seed)).intervals_picojoules.items()
    ]
    # 95% of 160 is 152, with a standard deviation of 2.8.
    assert len(covered) == 160
    assert 144 <= sum(covered) < 160


def test_terms_that_move_together_are_named():
    exact = fit(planted(0.01, **{D: lambda counts: counts[A] / 500 + counts[B] / 90}))
    assert exact.confounded == [[A, B, D]]
    assert list(exact.intervals_picojoules) == [C]
    wobble = np.linspace(0.99, 1.01, ROWS)
    assert fit(planted(0.01, **{D: lambda counts: counts[C] * wobble / 15})).confounded == [[C, D]]


def test_measured_idle_power_settles_a_term_that_follows_time():
    table = planted(**{D: lambda _: planted().seconds * 1e11})
    assert fit(table).confounded == [["idle", D]]
    model = fit(replace(table, idle_watts=IDLE))
    assert (model.confounded, model.picojoules) == ([], pytest.approx(PRICES))


def test_a_term_never_exercised_is_not_silently_free():
    table = planted()
    idle = replace(table, counts=table.counts | {"rays": np.zeros(ROWS)})
    model = fit(idle)
    assert (model.unexercised, list(model.picojoules)) == (["rays"], NAMES)
    assert not any(predict(model, idle)["unpriced"])
    with pytest.warns(InputWarning, match="no price for 'rays'.*'k0' leaves"):
        rows = predict(model, replace(table, counts=table.counts | {"rays": np.eye(ROWS)[0]}))
    assert rows["unpriced"][:2].tolist() == [["rays"], []]
    with pytest.warns(InputWarning, match="no count of 'rays'"):
        predict(model, table)


def test_gaps_in_training_are_left_out_and_said():
    table = planted()
    table.counts[A][3] = table.joules[5] = np.nan
    table.counts["rare"] = np.where(np.arange(ROWS) < 5, 1.0, np.nan)
    with pytest.warns(InputWarning) as said:
        model = fit(table)
    assert [str(each.message).split("'")[1] for each in said] == ["k5", "rare", "k3"]
    assert (model.training_kernels, model.picojoules) == (ROWS - 2, pytest.approx(PRICES))


def test_too_few_kernels_give_no_intervals(tmp_path):
    (tmp_path / "t.csv").write_text("name,seconds,watts,a,b\nx,1,90,1,5\ny,1,95,7,2\n")
    with pytest.warns(InputWarning, match="2 kernels are too few for 3 unknowns"):
        model = fit(tmp_path / "t.csv")
    assert (model.intervals_picojoules, model.confounded) == ({}, [["idle", "a", "b"]])


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"joules": None}, "no measured energy"),
        ({"counts": {}}, "no counts to fit"),
        ({"counts": {"Idle": np.ones(ROWS)}}, "rename that column"),
        ({"counts": {f"c{i}": np.ones(ROWS) for i in range(65)}}, "at most 64 counts"),
    ],
)
def test_a_table_that_cannot_be_fitted_is_refused(change, said):
    with pytest.raises(InputError, match=said):
        fit(replace(planted(), **change))


@pytest.mark.skipif(not TITAN.is_dir(), reason="needs the Titan X tables in ../shared/data")
def test_microbenchmarks_predict_applications_on_a_titan_x():
    result = validate(fit(TITAN / "microbenchmarks.csv"), TITAN / "applications.csv")
    assert len(result.rows) == 35
    assert result.mape_percent <= 8.0
    assert result.baseline_mape_percent == pytest.approx(20.55, abs=0.005)


def test_each_group_is_predicted_by_a_fit_to_the_others(tmp_path):
    table, family = planted(0.02), np.array(["x", "y", "z", "odd"] * 10)
    table.joules[family == "odd"] *= 1.2
    model = fit(as_csv(table, tmp_path / "t.csv", family=family))
    errors = {
        own: validate(fit(table.select(family != own)), table.select(family == own)).mape_percent
        for own in set(family)
    }
    assert model.held_out_groups_percent == pytest.approx(errors)
    assert model.held_out_mape_percent == pytest.approx(np.mean(list(errors.values())))
    assert next(iter(model.held_out_groups_percent)) == "odd"
    assert fit(table).held_out_mape_percent is None


def test_the_worst_residuals_come_first():
    table = planted(0.05)
    errors = validate(model := fit(table), table).rows.set_index("name")["error_percent"]
    worst = errors[errors.abs().nlargest(5).index]
    assert list(model.worst_percent) == list(worst.index)
    assert list(model.worst_percent.values()) == pytest.approx(list(worst))


def test_rows_of_several_gpus_are_not_pooled_silently(tmp_path):
    with pytest.warns(InputWarning, match="from 'V100 and A40'"):
        fit(as_csv(planted(), tmp_path / "t.csv", gpu=["V100", "A40"] * 20))

"""Predicting and validating."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from planted_energy import IDLE, NAMES, PRICES, A, B, calibration, planted

from gpuvec import InputError, InputWarning
from gpuvec.energy.counts import DURATION, TERMS
from gpuvec.energy.model import fit, kernel_watts, predict, validate

pytestmark = pytest.mark.filterwarnings("error::gpuvec.InputWarning")


@pytest.fixture(scope="module")
def model():
    return fit(planted())


def test_held_out_kernels_are_checked_and_never_trained_on():
    model = fit(calibration())
    assert model.picojoules == pytest.approx(PRICES)
    result = validate(model, calibration())
    assert result.rows["error_percent"].tolist() == pytest.approx([-20] * 6 + [-50] * 4)
    assert (result.mape_percent, result.workload_mape_percent) == pytest.approx((32, 50))
    assert validate(model, calibration(), training=True).mape_percent == pytest.approx(8)


def test_a_prediction_is_the_sum_of_its_parts(model):
    table = planted(seed=5)
    rows = predict(model, replace(table, joules=None, gpu="NVIDIA H100"))
    assert rows["joules"].tolist() == pytest.approx(table.joules)
    assert rows.filter(like="_joules").sum(axis=1).tolist() == pytest.approx(table.joules)
    assert rows["idle_joules"].tolist() == pytest.approx(IDLE * table.seconds)


def test_doubts_about_a_prediction_are_named(model):
    with pytest.warns(InputWarning, match="model is of 'H100'.* from 'A100'"):
        predict(model, replace(planted(), gpu="A100"))
    with pytest.warns(InputWarning, match=f"'{A}' in 'k0'.* times as frequent"):
        predict(model, planted(**{A: lambda counts: counts[A] * 1000}))


def test_a_missing_counter_is_named_and_is_not_zero(model):
    table, [counter] = planted(), TERMS[B].counters
    table.counts[B][0] = np.nan
    with pytest.warns(InputWarning, match=f"'k0', with no count of {B}"):
        result = validate(model, table)
    assert np.isnan(result.rows["predicted_joules"][0])
    assert result.mape_percent == pytest.approx(0, abs=1e-9)
    del table.counts[B]
    with pytest.raises(InputError, match=rf"{counter}.*\nncu .*--clock-control none.*{counter}"):
        predict(model, table)


def test_watts_of_a_kernel_in_an_export_need_no_jax(model, tmp_path):
    counters = ",".join(name for term in NAMES for name in TERMS[term].counters)
    (counts := tmp_path / "ncu.csv").write_text(
        f"ID,Kernel Name,{DURATION},{counters}\n,,ms,,,,\n"
        "0,void add<4>(int),1,1e10,0,0,0\n1,wait(),4,0,0,0,0\n2,void add<4>(int),3,5e10,0,0,0\n"
    )
    model.save(path := tmp_path / "m.json")
    assert kernel_watts(path, counts, "add") == pytest.approx((IDLE, IDLE + 30))
    assert kernel_watts(path, counts, None) == pytest.approx((IDLE, IDLE + 15))
    with pytest.raises(InputError, match=r"no kernel is called 'ad'.*'wait\(\)'"):
        kernel_watts(path, counts, "ad")
    script = f"""
import sys, gpuvec.cli.energy, gpuvec.energy.model as model
model.kernel_watts({str(path)!r}, {str(counts)!r}, None)
assert not {{"jax", "pandas", "matplotlib"}} & sys.modules.keys()
model.predict({str(path)!r}, {str(counts)!r})
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def one_kernel(watts_by_term):
    counts = {t: np.array([watts_by_term.get(t, 0) * 1e12 / PRICES[t]]) for t in NAMES}
    return replace(planted().select(np.arange(1)), seconds=np.ones(1), counts=counts)


@pytest.mark.parametrize(
    ("watts", "known", "about", "said"),
    [
        ({A: 200}, {}, A, r"up to 2\.0\d times as frequent"),
        (dict.fromkeys(NAMES, 95), {"peak_watts": 350}, "watts", "450 W, above the 350 W"),
        ({A: 90}, {"power_limit_watts": 150}, "power_limit", "160 W, above the card's limit"),
    ],
)
def test_a_kernel_beyond_what_the_fit_saw_is_marked(model, watts, known, about, said):
    with pytest.warns(InputWarning, match=said):
        rows = predict(model.model_copy(update=known), one_kernel(watts))
    assert rows["outside"][0] == [about]
    assert rows["watts"][0] == pytest.approx(IDLE + sum(watts.values()))


def test_a_card_is_known_by_a_shorter_name_but_not_by_its_siblings(model):
    with pytest.warns(InputWarning, match="model is of"):
        predict(model.model_copy(update={"gpu": "RTX 3090 Ti"}), replace(planted(), gpu="RTX 3090"))
    predict(model.model_copy(update={"gpu": "NVIDIA H100 80GB HBM3"}), planted())

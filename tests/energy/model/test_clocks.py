"""One model across clocks."""

from dataclasses import replace

import numpy as np
import pytest
from places import SHARED
from planted_energy import IDLE, PRICES, A, D, across_clocks, planted

from gpuvec import InputWarning
from gpuvec.energy import fit, predict, validate

pytestmark = pytest.mark.filterwarnings("error::gpuvec.InputWarning")

DATA = SHARED / "data/energy"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs measurements in ../shared/data")


@pytest.fixture(scope="module")
def model():
    return fit(across_clocks())


@pytest.mark.parametrize("utilisations", [False, True])
def test_the_planted_voltage_and_prices_are_recovered(utilisations):
    model = fit(across_clocks(utilisations=utilisations))
    terms = model.clock_terms
    assert (terms.knee_mhz, terms.utilisations) == (pytest.approx(1000, rel=0.01), utilisations)
    assert (terms.core_shares[A], terms.core_shares[D]) == pytest.approx((1, 0), abs=0.05)
    assert model.picojoules == pytest.approx(PRICES, rel=0.01)
    assert model.idle_watts == pytest.approx(IDLE, rel=0.01)
    unseen = across_clocks(seed=3, utilisations=utilisations)
    assert validate(model, unseen).mape_percent < 0.1


def test_without_a_clock_the_highest_is_taken_and_said(model):
    table = planted(seed=2)
    with pytest.warns(InputWarning) as said:
        rows = predict(model, table)
    assert "no sm_mhz for 'k0'" in str(said[0].message) and "1500" in str(said[0].message)
    assert rows["joules"].tolist() == pytest.approx(table.joules, rel=0.01)


def test_a_clock_beyond_those_fitted_is_said(model):
    table = across_clocks()
    table.clocks["sm_mhz"][0] = 400
    with pytest.warns(InputWarning, match="sm_mhz is 600 to 1500, and 'k0' .* 400"):
        assert predict(model, table)["outside"][:2].tolist() == [["sm_mhz"], []]


def test_one_clock_or_too_few_kernels_give_no_terms():
    table = planted()
    model = fit(replace(table, clocks={"sm_mhz": np.linspace(1400, 1410, len(table.names))}))
    assert (model.clock_terms, model.sm_mhz) == (None, (1400, 1410))
    with pytest.warns(InputWarning, match="12 kernels are too few to fit its effect"):
        assert fit(across_clocks().select(np.arange(12))).clock_terms is None


def test_a_kernel_with_no_clock_is_left_out():
    table = across_clocks()
    table.clocks["sm_mhz"][4] = np.nan
    with pytest.warns(InputWarning, match="left out 'k4', with no 'sm_mhz'"):
        assert fit(table).training_mape_percent < 0.1


@needs_data
def test_one_model_covers_a_titan_x_at_64_pairs_of_clocks():
    columns = {"watts": "w_{sm_mhz}_{memory_mhz}"}
    with pytest.warns(InputWarning, match="one second's"):
        model = fit(DATA / "titanx_clocks/microbenchmarks.csv", columns=columns)
        result = validate(model, DATA / "titanx_clocks/applications.csv", columns=columns)
    assert len(result.rows) == 35 * 64 and result.mape_percent <= 9


@needs_data
def test_an_a100s_knee_is_where_its_voltage_begins_to_rise():
    model = fit(DATA / "energaizer/a100_pcie_clocks.csv")
    mhz, millivolts, _ = np.loadtxt(
        DATA / "energaizer/a100_pcie_voltage.csv", delimiter=",", skiprows=1, unpack=True
    )
    knee = mhz[millivolts == millivolts.min()].max()
    assert model.clock_terms.knee_mhz == pytest.approx(knee, rel=0.05)
    assert model.held_out_mape_percent <= 9

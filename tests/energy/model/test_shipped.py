"""The models that come with gpuvec."""

import energy_models
import pytest
from places import SHARED

from gpuvec import InputError, InputWarning
from gpuvec.energy import Model, load_model, predict
from gpuvec.energy.model.model import shipped_models

pytestmark = pytest.mark.filterwarnings("error::gpuvec.InputWarning")

DATA = SHARED / "data/energy"
PASS = "name,seconds,tensor_flops,gemm_bytes,other_bytes,{}\npass,1,{},2e11,5e11,{}\n"


@pytest.mark.parametrize("name", shipped_models())
def test_each_says_where_it_comes_from(name):
    model = load_model(name)
    assert model.gpu and model.credit and model.fitted_on and model.held_out
    assert model.idle_watts < model.power_limit_watts and model.held_out_mape_percent > 0


@pytest.mark.parametrize(
    ("column", "inside", "outside"),
    [
        ("gpu", "NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe"),
        ("sm_mhz", 1845, 1410),
        ("precision", "torch.bfloat16", "fp8"),
    ],
)
def test_a_prediction_outside_what_was_measured_says_so(saved, column, inside, outside):
    assert predict("h100", saved(PASS.format(column, 2e14, inside)))["outside"][0] == []
    with pytest.warns(InputWarning):
        assert predict("h100", saved(PASS.format(column, 2e14, outside)))["outside"][0] == [column]


def test_a_prediction_above_the_cards_limit_says_so(saved):
    with pytest.warns(InputWarning) as said:
        rows = predict("a100", saved(PASS.format("gpu", 2.5e14, "A100")))
    assert rows["outside"][0] == ["tensor_flops", "power_limit"]
    assert "limit of 250 W" in str(said[-1].message)


def test_a_count_in_a_larger_unit_is_not_taken_as_next_to_no_work(saved):
    table = saved(PASS.format("gpu", 2e5, "H100"))
    with pytest.warns(InputWarning, match="--unit tensor_flops=1e9"):
        assert predict("h100", table)["outside"][0] == ["tensor_flops"]
    assert predict("h100", table, units={"tensor_flops": 1e9})["outside"][0] == []
    assert predict("h100", saved(PASS.format("gpu", 0, "H100")))["outside"][0] == []


def test_a_file_comes_before_a_name_and_an_unknown_name_lists_the_known(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Model(idle_watts=1, picojoules={}).save("h100")
    assert load_model("h100").idle_watts == 1
    with pytest.raises(InputError, match=r"h200: no such file or shipped model.*a100, h100"):
        load_model("h200")
    with pytest.raises(InputError, match="one of a100, h100"):
        load_model("a100.json")


@pytest.mark.skipif(not DATA.is_dir(), reason="needs EnergAIzer's measurements in ../shared/data")
@pytest.mark.parametrize(("name", "most"), [("h100", 6), ("a100", 9)])
def test_each_is_what_its_script_fits_and_holds_for_an_unseen_family(name, most):
    fitted, shipped = energy_models.shipped_model(energy_models.CARDS[name], DATA), load_model(name)
    for key in ("idle_watts", "picojoules", "held_out_mape_percent", "fitted_on", "credit"):
        assert getattr(shipped, key) == pytest.approx(getattr(fitted, key))
    assert fitted.held_out_mape_percent <= most

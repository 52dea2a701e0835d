"""A model's file."""

import json

import pytest
from planted_energy import A, planted

from gpuvec import InputError
from gpuvec.energy.model import fit, load_model


@pytest.fixture(scope="module")
def model():
    return fit(planted())


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"version": 3, "voltage": 1}, "version is 3.*upgrade"),
        ({"kind": "fabric"}, "not an energy model"),
        ({"idle_watts": -1}, "idle_watts"),
        ({"picojoules": {A: float("nan")}}, f"picojoules.{A}"),
        ({"counters": {A: {"other.sum": 1}}}, "fit it again"),
    ],
)
def test_a_model_file_is_checked(model, tmp_path, change, said):
    model.save(path := tmp_path / "m.json")
    assert load_model(path) == model
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=said):
        load_model(path)

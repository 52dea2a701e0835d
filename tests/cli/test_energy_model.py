"""`gpuvec energy fit`, `validate` and `predict`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted_energy import ROWS, A, calibration, planted
from typer.testing import CliRunner

from gpuvec import InputError, InputWarning
from gpuvec.cli.energy import app
from gpuvec.energy.counts import TERMS
from gpuvec.energy.model import fit

pytestmark = pytest.mark.filterwarnings("error::gpuvec.InputWarning")


def as_csv(table, path):
    columns = {"name": table.names, "seconds": table.seconds, "joules": table.joules}
    pd.DataFrame(columns | table.counts).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def model():
    return fit(planted())


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, line, catch_exceptions=False).stdout


def test_the_report_shows_flags_and_workloads(cli, model, monkeypatch):
    monkeypatch.setattr("gpuvec.cli.energy.read_table", lambda _: calibration())
    model.save("m.json")
    out = cli("validate m.json folder --no-plots")
    assert "flagged: throttled" in out
    assert "real workloads alone: 50.00%" in out
    assert not list(Path().glob("*.png"))


def test_the_commands_from_table_to_prediction(cli):
    table = planted()
    odd = r"[/bold] $\nope{$ :smile:"
    as_csv(replace(table, names=(odd, *table.names[1:])), "t.csv")
    lines = [line.split() for line in cli("fit t.csv --out m.json").splitlines()]
    assert [A, TERMS[A].kind, "2.000", "2.000", "to", "2.000", "pJ"] in [line[:7] for line in lines]
    assert ["idle", "70.00", "70.00", "to", "70.00", "W"] in lines

    [report] = map(json.loads, cli("validate m.json t.csv --json --plots figures").splitlines())
    assert report["mape_percent"] < 1e-6 < report["baseline_mape_percent"]
    assert (len(report["rows"]), report["workload_mape_percent"]) == (ROWS, None)
    assert report["plots"] == ["figures/m-t-predicted.png", "figures/m-t-breakdown.png"]
    assert all(Path(path).read_bytes().startswith(b"\x89PNG") for path in report["plots"])
    assert odd in cli("validate m.json t.csv --no-plots")
    assert odd in cli("predict m.json t.csv")

    table.counts[A][0] = np.nan
    as_csv(table, "t.csv")
    with pytest.warns(InputWarning):
        first, second, *_ = map(json.loads, cli("predict m.json t.csv --json").splitlines())
    assert (first["joules"], first["missing"]) == (None, [A])
    assert (second["name"], second["joules"]) == ("k1", pytest.approx(table.joules[1]))


def test_own_columns_are_printed_in_a_unit_that_suits_them(cli):
    as_csv(planted(prices={"a": 3, "b": 4e3, "c": 5e9, "d": 6e13}), "t.csv")
    rows = [line.split() for line in cli("fit t.csv --out m.json").splitlines() if "count" in line]
    assert [row[1] + row[5] for row in rows] == ["3.000pJ", "4.000nJ", "5.000mJ", "60.00J"]


@pytest.mark.parametrize("line", ["t.txt --out t.txt", "t.txt --out u.csv", "run --out run/a.json"])
def test_a_model_never_replaces_an_input(cli, line):
    as_csv(planted(), "t.txt")
    Path("run").mkdir()
    Path("run/a.json").write_text("{}")
    with pytest.raises(InputError, match=r"reads this file|could replace"):
        cli(f"fit {line}")

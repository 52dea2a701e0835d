"""`gpuvec energy models`, `fit`, `validate` and `predict`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted_energy import PRICES, ROWS, A, across_clocks, as_csv, calibration, planted
from typer.testing import CliRunner

from gpuvec import InputError, InputWarning
from gpuvec.cli.energy import app
from gpuvec.energy.counts import TERMS
from gpuvec.energy.model import fit, load_model
from gpuvec.energy.model.model import shipped_file, shipped_models

pytestmark = pytest.mark.filterwarnings("error::gpuvec.InputWarning")


@pytest.fixture(scope="module")
def model():
    return fit(planted())


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, line, catch_exceptions=False).stdout


def test_the_report_shows_flags_and_workloads(cli, model, monkeypatch):
    monkeypatch.setattr("gpuvec.energy.model.prediction.read_table", lambda *_: calibration())
    model.save("m.json")
    out = cli("validate m.json folder --no-plots")
    assert "flagged: throttled" in out
    assert "real workloads alone: 50.00%" in out
    assert not list(Path().glob("*.png"))


@pytest.mark.draws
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


def test_the_commands_take_a_tables_own_columns_and_units(cli):
    table = planted()
    own = {"job": table.names, "t": table.seconds * 1e3, "e": table.joules / 3600}
    own |= table.counts | {"suite": np.arange(ROWS) % 2, "blocks": np.arange(ROWS) % 7}
    pd.DataFrame(own).assign(giga=table.counts[A] / 1e9).drop(columns=A).to_csv("t.csv")
    mapping = "--column seconds=t --unit seconds=ms --column joules=e --unit joules=Wh "
    mapping += f"--column {A}=giga --unit {A}=1e9"
    others = ",".join(PRICES.keys() - {A})
    out = cli(f"fit t.csv --out m.json {mapping} --counts {others} --group suite")
    assert load_model("m.json").picojoules == pytest.approx(PRICES)
    assert "unseen kernels: 0.00%, leaving out each of the 2 values of 'suite'" in out
    with pytest.warns(InputWarning, match="no price for 'suite', 'blocks'"):
        report = json.loads(cli(f"validate m.json t.csv {mapping} --json --no-plots"))
        first = json.loads(cli(f"predict m.json t.csv {mapping} --json").splitlines()[0])
    assert report["mape_percent"] < 1e-6
    assert (first["name"], first["joules"]) == ("k0", pytest.approx(table.joules[0]))
    with pytest.raises(InputError, match="as in seconds=ms"):
        cli("predict m.json t.csv --unit ms")


def test_a_bad_row_the_worst_rows_and_the_clocks_are_printed(cli):
    table = across_clocks()
    table.joules[7] /= 10
    table.joules[9] *= 1.25
    as_csv(table, "t.csv")
    with pytest.warns(InputWarning, match="line 9: 'k7' drew"):
        out = cli("fit t.csv --out m.json")
    assert "contradict them: 'k7 (line 9, " in out and "at sm_mhz 1500 and memory_mhz 2000" in out
    assert out.partition("fitted worst")[2].splitlines()[2].startswith("k9 (line 11, ")
    out = cli("validate m.json t.csv --no-plots")
    assert out.partition("predicted worst")[2].splitlines()[2].startswith("k7 at ")


def test_shipped_models_are_listed_and_used_by_name(cli):
    listed = {row["name"]: row for row in map(json.loads, cli("models --json").splitlines())}
    assert list(listed) == shipped_models() and {"a100", "h100"} <= listed.keys()
    out = cli("models")
    assert all(row["fitted_on"] in out and row["credit"] in out for row in listed.values())

    Path("t.csv").write_text(
        "name,seconds,watts,tensor_flops,gemm_bytes,other_bytes\npass,1,400,1e14,3e11,8e11\n"
    )
    package = set(shipped_file("h100").parent.iterdir())
    assert "BF16 forward passes" in cli("predict H100 t.csv")
    report = json.loads(cli("validate h100 t.csv --json"))
    assert report["plots"] == ["h100-t-predicted.png", "h100-t-breakdown.png"]
    assert set(shipped_file("h100").parent.iterdir()) == package

"""Fitting, validating and predicting, in Python and on the command line."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import typer
from places import SHARED
from typer.testing import CliRunner

from gpuvec import InputError, InputWarning
from gpuvec.cli import energy_model
from gpuvec.energy.model import fit, kernel_watts, load_model, predict, validate
from gpuvec.energy.model.nnls import nnls
from gpuvec.energy.table import MIXED, TRAINING, WORKLOAD, Table
from gpuvec.energy.terms import DURATION, TERMS

pytestmark = pytest.mark.filterwarnings("error::gpuvec.InputWarning")

TITAN = SHARED / "data/energy/titanx"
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
    return Table("planted", tuple(f"k{i}" for i in range(ROWS)), seconds, joules, counts, "H100")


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
    app = typer.Typer()
    for command in (energy_model.fit, energy_model.validate, energy_model.predict):
        app.command()(command)
    return lambda line: CliRunner().invoke(app, line, catch_exceptions=False).stdout


@pytest.mark.parametrize("rows", [30, 5])
@pytest.mark.parametrize("twin", [None, 0, 1e-5])
def test_the_solver_matches_scipy(rows, twin):
    random = np.random.default_rng(1)
    matrix, targets = random.standard_normal((rows, 9)), random.standard_normal((50, rows))
    if twin is not None:
        matrix[:, 1] = matrix[:, 0] + twin * matrix[:, 1]
    for start in (None, random.uniform(0, 1, 9) * (np.arange(9) % 3 == 0)):
        for ours, target in zip(nnls(matrix, targets, start), targets, strict=True):
            theirs, distance = scipy.optimize.nnls(matrix, target)
            assert ours.min() >= 0
            assert np.linalg.norm(matrix @ ours - target) == pytest.approx(distance, abs=1e-8)
            if rows > 9 and twin is None:  # else the answer need not be unique
                assert ours == pytest.approx(theirs, abs=1e-10)
    assert not jax.config.jax_enable_x64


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


def calibration():
    """Its mixed kernels take a quarter more than they should, and its workloads double."""
    table = planted()
    return replace(
        table,
        joules=table.joules * np.repeat([1, 1.25, 2], [30, 6, 4]),
        roles=(TRAINING,) * 30 + (MIXED,) * 6 + (WORKLOAD,) * 4,
        flags=((),) * 39 + (("throttled",),),
    )


def test_held_out_kernels_are_checked_and_never_trained_on():
    model = fit(calibration())
    assert model.picojoules == pytest.approx(PRICES)
    result = validate(model, calibration())
    assert result.rows["error_percent"].tolist() == pytest.approx([-20] * 6 + [-50] * 4)
    assert (result.mape_percent, result.workload_mape_percent) == pytest.approx((32, 50))
    assert validate(model, calibration(), training=True).mape_percent == pytest.approx(8)


def test_the_report_shows_flags_and_workloads(cli, model, monkeypatch):
    monkeypatch.setattr("gpuvec.energy.model.tables.read_table", lambda _: calibration())
    model.save("m.json")
    out = cli("validate m.json folder --no-plots")
    assert "flagged: throttled" in out
    assert "real workloads alone: 50.00%" in out
    assert not list(Path().glob("*.png"))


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
import sys, gpuvec.cli.energy_model, gpuvec.energy.model as model
model.kernel_watts({str(path)!r}, {str(counts)!r}, None)
assert not {{"jax", "pandas", "matplotlib"}} & sys.modules.keys()
model.predict({str(path)!r}, {str(counts)!r})
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"version": 2, "voltage": 1}, "version is 2.*upgrade"),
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


@pytest.mark.skipif(not TITAN.is_dir(), reason="needs the Titan X tables in ../shared/data")
def test_microbenchmarks_predict_applications_on_a_titan_x():
    result = validate(fit(TITAN / "microbenchmarks.csv"), TITAN / "applications.csv")
    assert len(result.rows) == 35
    assert result.mape_percent <= 8.0
    assert result.baseline_mape_percent == pytest.approx(20.55, abs=0.005)

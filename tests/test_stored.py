"""Files that earlier releases wrote still open, and give the same values. See stored/README.md."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import hexdigest

import gpuvec
from gpuvec.energy.calibration.folder import load_calibration
from gpuvec.energy.counts import TERMS
from gpuvec.energy.power.logs import integrate_log
from gpuvec.fabric.levels import Replay as FabricReplay
from gpuvec.pool.replay.kernel import Replay as PoolReplay
from gpuvec.results import recording
from gpuvec.results.recording import compact
from gpuvec.studies.trace import record_trace, write_perfetto

STORED = Path(__file__).parent / "stored"
RELEASES = sorted(path.parent.name for path in STORED.glob("*/sweep"))
SWEEP = "sweep logged.json --grid hosts.0.count=2,3 --set seed=7 --out sweep"
MODEL, CALIBRATION = "synthetic-model.json", "synthetic-calibration"
CLOCKS = "synthetic-clocks-model.json"

pytestmark = pytest.mark.filterwarnings("error::gpuvec.InputWarning")


@pytest.fixture(autouse=True, params=RELEASES)
def release(request, tmp_path, monkeypatch):
    """Each test runs in a copy of each release's folder, unless it names the releases."""
    shutil.copytree(STORED / request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def having(name):
    return pytest.mark.parametrize(
        "release", [path.parent.name for path in sorted(STORED.glob(f"*/{name}"))], indirect=True
    )


def each(pattern):
    """Every release's files of that form, by the name in place of the *."""
    found = sorted(STORED.glob(f"*/{pattern}"))
    cases = [(path.parent.name, path.name.removesuffix(pattern[1:])) for path in found]
    return pytest.mark.parametrize(("release", "name"), cases, indirect=["release"])


def read(name):
    return json.loads(Path(name).read_text())


def read_rows(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def replayed_digest(scenario, seed):
    if scenario.kind == "fabric":
        replay = FabricReplay(scenario.for_seed(seed), seed)
    else:
        replay = PoolReplay(scenario, seed)
    assert list(replay.events())
    return hexdigest(*replay.outcome().digest.tolist())


def assert_kept(old, new, path=""):
    """Objects may have gained keys."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_kept(value, new[key], f"{path}.{key}")
    elif isinstance(old, list):
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_kept(*pair, f"{path}.{index}")
    else:
        assert new == (pytest.approx(old, rel=1e-12) if isinstance(old, float) else old), path


def assert_reported(command, source, rows, key="scenario"):
    """Every metric of the rows is in the report, with its mean."""
    status, _, err = command(f"report {source} --out report")
    assert status == 0, err
    summary = pd.read_csv("report/summary.csv").set_index([key, "metric"])["mean"]
    means = rows.drop(columns="seed").groupby(key).mean(numeric_only=True).stack().dropna()
    assert summary.to_dict() == pytest.approx(means.to_dict())


@each("*.jsonl")
def test_a_scenario_gives_the_events_that_it_gave(name):
    scenario, rows = gpuvec.load(f"{name}.json"), read_rows(f"{name}.jsonl")
    assert scenario.seed == rows[0]["seed"]
    assert [replayed_digest(scenario, row["seed"]) for row in rows] == [r["digest"] for r in rows]


@each("*-trace.json")
def test_rows_make_a_report(command, name):
    assert_reported(command, f"{name}.jsonl", pd.DataFrame(read_rows(f"{name}.jsonl")))


@each("*-trace.json")
def test_a_trace_and_a_row_keep_every_field_and_value(name, monkeypatch):
    monkeypatch.setattr(recording, "MOST_FRAMES", 8)
    old, row = read(f"{name}-trace.json"), read_rows(f"{name}.jsonl")[0]
    kind = read(f"{name}.json")["kind"]
    row = {key: value for key, value in row.items() if key not in ("origin", "remarks")}
    assert (old["format"], old["kind"], old["metrics"]) == ("gpuvec-trace", kind, row)
    new = json.loads(compact(record_trace(gpuvec.load(f"{name}.json"), old["seed"])))
    assert new["model_version"] >= old["model_version"]
    assert_kept(old | {"model_version": new["model_version"]}, new)

    write_perfetto(old, file := io.StringIO())
    slices = [event for event in json.loads(file.getvalue())["traceEvents"] if event["ph"] == "X"]
    assert len(slices) >= len(old["flows" if kind == "fabric" else "runs"]) > 0


def test_a_sweep_makes_a_report(command):
    assert_reported(command, "sweep", pd.read_parquet("sweep"), "hosts.0.count")


def test_a_sweep_can_be_extended(command):
    old = {path: path.read_bytes() for path in Path("sweep").glob("*.parquet")}
    status, out, err = command(f"{SWEEP} --seeds 3")
    assert status == 0 and "Added 2 rows" in out and "4 were there already" in out, err
    assert {path: path.read_bytes() for path in old} == old
    rows = pd.read_parquet("sweep").set_index(["hosts.0.count", "seed"])
    assert len(rows) == 6 and rows["digest"].to_dict() == {
        (count, seed): replayed_digest(gpuvec.load("logged.json", {"hosts.0.count": count}), seed)
        for count in (2, 3)
        for seed in (7, 8, 9)
    }
    assert_reported(command, "sweep", rows.reset_index(), "hosts.0.count")


def test_a_calibration_gives_what_was_planted_in_it():
    table = load_calibration(Path(CALIBRATION))
    assert "Synthetic" in table.gpu and list(table.counts) == list(TERMS)
    assert table.idle_watts == pytest.approx(70, rel=0.02)
    watts = dict(zip(table.names, table.joules / table.seconds, strict=True))
    planted = {"fp32_fma": 330, "int_add": 320, "l1_load16": 330, "dram_load16": 350}
    assert {name: watts[name] for name in planted} == pytest.approx(planted, rel=0.02)
    assert sorted(table.roles) == ["mixed", *["training"] * 4, "workload"]
    assert table.counts["stall"][table.names.index("fp32_fma")] == 13e6


def test_a_calibration_gives_the_model_that_it_gave():
    with pytest.warns(gpuvec.InputWarning, match="too few"):
        new, old = gpuvec.energy.fit(CALIBRATION), read(MODEL)
    # Its terms are tied, so only their sum is settled.
    for key in ("idle_watts", "measured_idle_watts", "baseline_watts", "training_mape_percent"):
        assert getattr(new, key) == pytest.approx(old[key], rel=1e-6)


def test_a_model_opens_whole_and_predicts():
    old, model = read(MODEL), gpuvec.energy.load_model(MODEL)
    model.save("again.json")
    assert read("again.json") == old
    Path("counts.csv").write_text(f"name,seconds,{','.join(TERMS)}\nk,2{',1e9' * len(TERMS)}\n")
    [joules] = gpuvec.energy.predict(model, "counts.csv")["joules"]
    assert joules == pytest.approx(2 * old["idle_watts"] + sum(old["picojoules"].values()) / 1000)


@having("synthetic-power.csv")
def test_a_trace_of_power_gives_the_power_that_was_measured():
    [old], [new] = read("synthetic-power.json")["gpus"], integrate_log("synthetic-power.csv").gpus
    times = pd.read_csv("synthetic-power.csv")["seconds"]
    assert (new.watts, new.seconds) == pytest.approx((old["watts"], np.ptp(times)), rel=1e-3)


@having(CLOCKS)
def test_a_model_with_clocks_opens_whole_and_predicts_by_its_formula():
    old = read(CLOCKS)
    (model := gpuvec.energy.load_model(CLOCKS)).save("again.json")
    assert_kept(old, read("again.json"))
    Path("counts.csv").write_text(
        f"name,seconds,sm_mhz,memory_mhz,{','.join(old['picojoules'])}\nk,2,1200,800{',1e11' * 4}\n"
    )
    terms = old["clock_terms"]
    low, top = (1 + terms["rise_per_mhz"] * (mhz - terms["knee_mhz"]) for mhz in (1200, 1500))
    v, (constant, leaking, switching, memory) = low / top, terms["idle_shares"]
    joules = (
        2 * old["idle_watts"] * (constant + leaking * v + switching * v * v * 0.8 + memory * 0.4)
    )
    for term, share in terms["core_shares"].items():
        joules += old["picojoules"][term] / 10 * (share * v * v + 1 - share)
    assert gpuvec.energy.predict(model, "counts.csv")["joules"][0] == pytest.approx(joules)


@pytest.mark.parametrize("release", RELEASES[-1:], indirect=True)
@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("fabric.json", "run fabric.json"),
        ("pool.json", "run pool.json"),
        ("tuned.json", "run tuned.json"),
        ("sweep/_manifest.json", "report sweep"),
        ("sweep/_manifest.json", f"{SWEEP} --seeds 3"),
        (f"{CALIBRATION}/calibration.json", f"energy fit {CALIBRATION} --out new.json"),
        (MODEL, f"energy validate {MODEL} {CALIBRATION}"),
    ],
)
def test_a_later_version_is_refused_whatever_else_it_holds(command, name, line):
    content = read(name)
    assert content["version"] < 99
    later = {key: content[key] for key in content.keys() & {"kind", "format"}}
    Path(name).write_text(json.dumps(later | {"version": 99, "new_key": {}}))
    status, _, err = command(line)
    assert status == 2 and name in err and "upgrade" in err, err


@pytest.mark.parametrize("release", RELEASES[-1:], indirect=True)
def test_a_sweep_of_another_model_is_reported_but_not_extended(command):
    manifest = read("sweep/_manifest.json")
    Path("sweep/_manifest.json").write_text(json.dumps(manifest | {"model_version": 99}))
    status, _, err = command(f"{SWEEP} --seeds 3")
    assert status == 2 and "the model version is 99" in err
    assert command("report sweep --out report").status == 0
    assert "version 99 of the pool model" in Path("report/report.md").read_text()

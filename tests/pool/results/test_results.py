"""A pool's results, from Python and from the command."""

import json
import re
import shlex
from collections import defaultdict
from functools import cache

import background_traffic
import numpy as np
import pandas as pd
import pytest
from pools import ROOT

import gpuvec
from gpuvec.pool.replay.kernel import Replay
from gpuvec.pool.results.metrics import METRICS, TABLES
from gpuvec.pool.results.outcome import FRAME_BYTES, Kind
from gpuvec.runtime.runner import Runner

pytestmark = pytest.mark.engine

INI = """\
[General]
sim-time-limit = 60s
repeat = 2
[Config Busy]
*.numBackgroundFlowsPerVlan = 2
**.forwardingDelay = ${50, 5000}us
"""
# What the first point of that stands for. Its shape is compiled once for this whole file.
SAME = "heavy-background", {"time_limit": "60s"}


@cache
def results():
    scenario = gpuvec.load(*SAME)
    return gpuvec.run(scenario, 2).set_index("seed"), gpuvec.metrics(scenario, 2)


def test_the_modules_add_up_to_the_row():
    rows, tables = results()
    total = {name: table.groupby("seed").sum(numeric_only=True) for name, table in tables.items()}
    for column in ("jobs_submitted", "jobs_completed", "jobs_unfinished"):
        assert total["clients"][column].equals(rows[column])
    assert total["buses"].bytes.equals(rows.bus_bytes.rename("bytes"))
    assert total["router"].frames.tolist() == rows.routed_frames.tolist()
    hosts, clients = tables["hosts"], tables["clients"]
    busy = (hosts.gpu_utilization * hosts.gpus).groupby(hosts.seed).sum()
    np.testing.assert_allclose(busy / 12, rows.gpu_utilization)
    jct = (clients.jct_mean_s * clients.jobs_completed).groupby(clients.seed).sum()
    np.testing.assert_allclose(jct / rows.jobs_completed, rows.jct_mean_s)
    assert set(hosts.beacons) == {61} and set(tables["scheduler"].hosts_known) == {4}
    flow = tables["background"].iloc[0]
    assert (flow.packets, flow.bytes, flow.bursts) == (150_001, 150_001 * 1500, 3001)
    np.testing.assert_allclose(tables["buses"].utilization, 0.6, atol=1e-4)


def test_the_tables_come_from_one_run_of_each_seed(monkeypatch):
    _, tables = results()
    monkeypatch.setattr(Runner, "run", lambda *_, **__: pytest.fail("a second run"))
    again = gpuvec.metrics(gpuvec.load(*SAME), 2)
    assert list(again) == list(TABLES) and again["hosts"].equals(tables["hosts"])


def test_series_and_histograms_hold_the_replays_events():
    _, tables = results()
    events = list(Replay(gpuvec.load(*SAME), 2).events())
    own = {name: table[table.seed == 2] for name, table in tables.items()}
    series = dict(iter(own["series"].groupby(["module", "name"])))

    submitted = {e.subject: e.time_us for e in events if e.kind == Kind.SUBMIT}
    done = [e for e in events if e.kind == Kind.COMPLETE and e.place == 3]
    jcts = [(e.time_us / 1e6, (e.time_us - submitted[e.subject]) / 1e6) for e in done]
    assert (
        list(zip(*series["client[3]", "jct_s"][["time_s", "value"]].T.values, strict=True)) == jcts
    )
    bins = own["histograms"].query("module == 'client[3]' and name == 'jct_s'")
    inside = [
        sum(low <= jct < high for _, jct in jcts)
        for low, high in zip(bins.low, bins.high, strict=True)
    ]
    assert bins["count"].tolist() == inside and sum(inside) == len(jcts) > 5

    level = series["host[1]", "gpu_utilization"]
    mean = (level.value[:-1] * np.diff(level.time_s)).sum() / 60
    assert mean == pytest.approx(own["hosts"].gpu_utilization.iloc[1])
    forwards = [e for e in events if e.kind == Kind.FORWARD]
    counter = series["router", "frames"]
    so_far = [sum(e.time_us <= round(time * 1e6) for e in forwards) for time in counter.time_s]
    assert counter.value.tolist() == so_far
    assert own["router"].frames.tolist() == [sum(e.subject == s for e in forwards) for s in (0, 1)]
    assert series["bus[1]", "bytes"].value.iloc[-1] == own["buses"].bytes.iloc[1]
    control = [sum(e.kind in FRAME_BYTES and e.place == bus for e in events) for bus in (0, 1)]
    packets = own["background"].groupby("vlan").packets.sum()
    assert own["buses"].frames.tolist() == (packets + control).tolist()


def read_omnet(path):
    """The lines by their first token, with each statistic's fields and bins under its name."""
    text, lines, owner = path.read_text(), defaultdict(list), None
    assert text.startswith("version 3\nrun ") and text.endswith("\n")
    for kind, *rest in filter(None, map(shlex.split, text.splitlines())):
        owner = tuple(rest) if kind == "statistic" else owner
        lines[(kind, owner) if kind in ("field", "bin") else kind].append(rest)
    return lines


def test_an_ini_runs_each_point_and_writes_every_kind_of_file(command, tmp_path):
    (tmp_path / "omnetpp.ini").write_text(INI)
    done = command("run omnetpp.ini -c Busy --json --omnet o --metrics m --detail d.csv")
    rows, (expected, tables) = pd.DataFrame(map(json.loads, done.out.splitlines())), results()
    assert done.status == 0 and rows["**.forwardingDelay"].tolist() == ["50us"] * 2 + ["5000us"] * 2
    assert rows.digest[:2].tolist() == expected.digest.tolist()
    assert (rows.jct_mean_s[2:].to_numpy() > rows.jct_mean_s[:2].to_numpy() + 0.004).all()

    written = {path.stem: pd.read_csv(path) for path in [*tmp_path.glob("m/*"), tmp_path / "d.csv"]}
    pd.testing.assert_frame_equal(written["hosts"].iloc[:8, :-1], tables["hosts"])
    assert list(written["d"])[:5] == ["seed", "job", "submit_s", "start_s", "end_s"]
    documented = set(
        re.findall(r"`(\w+)(?:\.csv)?`", (ROOT / "docs" / "pool-results.md").read_text())
    )
    columns = {*rows, *tables, *(column for table in written.values() for column in table)}
    assert columns - documented == {"**.forwardingDelay"}

    names = {f"Busy-{p}-#{r}.{end}" for p in (0, 1) for r in (0, 1) for end in ("sca", "vec")}
    assert {path.name for path in tmp_path.glob("o/*")} == names
    sca, vec = (read_omnet(tmp_path / "o" / f"Busy-0-#1.{end}") for end in ("sca", "vec"))
    assert sca["run"] == vec["run"] and sca["itervar"] == [["**.forwardingDelay", "50us"]]
    scalars = {(module, name): float(value) for module, name, value in sca["scalar"]}
    assert scalars["Campus", "jct_mean_s"] == expected.jct_mean_s[2]
    assert scalars["Campus.router", "frames_20_to_10"] == tables["router"].frames.iloc[-1]
    jct = "Campus.client[0]", "jct_s:histogram"
    [number] = [v[0] for v in vec["vector"] if v[1:] == [jct[0], "jct_s:vector", "TV"]]
    assert all(re.fullmatch(r"\d+\.\d{6}", time) for time, _ in vec[number])
    samples = np.array([float(value) for _, value in vec[number]])
    fields = {name: float(value) for name, value in sca["field", jct]}
    assert (fields["sum"], fields["sqrsum"]) == pytest.approx((samples.sum(), (samples**2).sum()))
    edges, counts = np.array(sca["bin", jct], float).T
    assert edges[0] == -np.inf and counts.tolist() == [0, *np.histogram(samples, edges[1:])[0], 0]

    table = command("run omnetpp.ini -c Busy").out
    assert "point 1: **.forwardingDelay=5000us" in table
    assert re.search("point 0 +point 1 +change", table)


def test_an_overloaded_pool_shows_its_unfinished_jobs_beside_its_jct(command):
    line = "run heavy-background --seeds 2 --set time_limit=60s --set clients.0.duration=100s"
    status, out, err = command(line)
    assert status == 0 and re.search(r"JCT, p95.*\nJobs unfinished +[1-9]\d", out)
    assert re.search(r"warning: \d+% of the jobs were unfinished", err)
    _, out, err = command(f"{line} --set clients.0.duration=99d --set clients.1.duration=99d")
    assert re.search("JCT, mean.* none in a seed", out) and "100% of the jobs were" in err


def test_a_log_from_the_command_keeps_its_text_and_its_file(command, tmp_path, replayed):
    log = "Job ID;Submitted;Run time (min);GPUs\n"
    log += "=1+1;2024-03-01 10:00;1,5;2\nb;2024-03-01 09:00;120;2\n"
    (tmp_path / "log.csv").write_text(log)
    scenario = {"kind": "pool", "hosts": [{"gpus": 2}], "jobs": {"file": "log.csv"}}
    (tmp_path / "s.json").write_text(json.dumps(scenario))
    status, out, _ = command("run s.json --detail d.csv")
    assert status == 0 and "Every seed gets the same jobs" in out
    detail = pd.read_csv("d.csv")[["job", "submit_s", "start_s", "end_s", "id"]]
    assert detail.values.tolist() == [[0, 3600, 7200, 7290, "'=1+1"], [1, 0, 0, 7200, "b"]]

    status, _, err = command("run s.json --set time_limit=2h")
    assert status == 3 and "1 of 1 runs reached the time limit with jobs unfinished" in err
    status, out, _ = command("replay s.json --events e.csv")
    assert status == 0 and f"equal: {len(pd.read_csv('e.csv'))} events" in out
    assert command("run s.json --metrics m").status == 0
    assert (
        pd.read_csv("m/hosts.csv").gpu_utilization.tolist() == [1]
        and pd.read_csv("m/buses.csv").empty
    )
    for line in ("run s.json --detail log.csv", "replay s.json --events ./log.csv"):
        status, _, err = command(line)
        assert status == 2 and "the scenario reads this file" in err
    assert (tmp_path / "log.csv").read_text() == log


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run two-vlan --router both", "a pool has no choice of router"),
        ("run two-vlan -c Busy", "only an .ini file has configs"),
        ("run incast --omnet out", "only a pool has"),
        ("run two-vlan --metrics /dev/null/m", "not a folder"),
        ("run two-vlan --seeds 9000000 --metrics m", "would need about"),
        ("run two-vlan --metrics m --detail m/hosts.csv", "--metrics writes this file too"),
        ("run jobs.csv", "not a scenario; name it in one"),
    ],
)
def test_bad_input_gets_status_2_and_writes_nothing(command, tmp_path, line, message):
    status, out, err = command(line)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err
    assert not list(tmp_path.iterdir())


def test_the_study_pairs_its_seeds():
    base = pd.DataFrame(dict.fromkeys([*background_traffic.PLOTS, "wait_mean_s"], np.arange(9.0)))
    table = background_traffic.summary({"None": base, "Heavy": base + 0.5})
    heavy = table.iloc[1]
    assert (heavy.jct_mean_s, heavy.jct_mean_s_change, heavy.jct_mean_s_change_margin) == (
        4.5,
        0.5,
        0,
    )
    assert 1.5 < heavy.jct_mean_s_three_low < heavy.jct_mean_s_three_high < 7.5
    assert background_traffic.plot(table, "jct_mean_s").axes[1].get_ylabel() == "Change (ms)"


def test_the_docs_describe_every_column_of_the_rows():
    page = (ROOT / "docs" / "pool-results.md").read_text().split("## Jobs")[0]
    described = {name for line in page.splitlines() for name in line.split(" | ")[0].split("`")}
    assert set(METRICS) <= described

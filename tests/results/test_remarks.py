"""Each rule of docs/remarks.md, and that its remark reaches every way of running."""

import json
import re
import warnings
from pathlib import Path

import pytest
from dashboards import serving, until
from helpers import SMALL, flows, replayed_rows, small
from sweeping import QUEUE, write_queue

import gpuvec
from gpuvec.cli import terminal
from gpuvec.fabric import simulator as fabric
from gpuvec.fabric.results.forecast import forecast
from gpuvec.inputs.document import bundled
from gpuvec.results.remarks import Concern, Remark, remarks_on, sentences
from gpuvec.studies.runs import plan_runs
from gpuvec.studies.simulators import SIMULATORS
from gpuvec.studies.sweeps.experiment import plan_experiment

FLOW = flows((0, 4, "1MiB"))
BUSY = {"clients": [{"interarrival": "1s", "duration": "2200ms"}]}
OVERLOAD = "2.2 GPUs of work are offered to 2"
ECN = {"control": "ecn"}


def foreseen(scenario):
    return " | ".join(remark.text for remark in SIMULATORS[scenario.kind].foresee(scenario))


def said_by(function, *arguments, **keys):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function(*arguments, **keys)
    return " | ".join(str(each.message) for each in caught if each.category is gpuvec.InputWarning)


def logged(folder, *jobs, **keys):
    (folder / "log.csv").write_text("\n".join(["submit,duration,gpus", *jobs]))
    return write_queue(folder, clients=[], jobs={"file": "log.csv"}, **{"time_limit": None} | keys)


@pytest.mark.parametrize("name", bundled())
def test_a_bundled_scenario_has_none_before_it_runs(name):
    assert not foreseen(gpuvec.load(name))


@pytest.mark.parametrize("scenario", [QUEUE, "two-vlan", "allreduce-small"])
def test_an_ordinary_run_has_none(scenario):
    assert not said_by(gpuvec.run, scenario, 8)


@pytest.mark.parametrize(
    "sections, text",
    [
        ({"transport": ECN | {"ecn": {"low": "800KB"}}}, "ECN can never act"),
        ({"transport": ECN | {"ecn": {"high": "1MB"}}}, "ecn.high threshold of 976.6KiB can never"),
        ({"transport": {"ecn": {"low": "8KB"}}}, "can never act under a fixed window"),
        ({"routing": {"policy": "spray", "queue_pairs": 4}}, "queue_pairs can never act"),
        ({"routing": {"flowlet": "4KiB"}}, "routing.flowlet can never act"),
        ({"faults": [{"spine": 0, "at": "20s"}]}, "begins at 20s, and the time_limit is 10s"),
        ({"faults": [{"spine": 0, "at": "100ns", "until": "900ns"}]}, "ends within the tick"),
        ({"faults": [{"leaf": 1}]}, "no flow crosses its links"),
        ({"faults": [{"spine": 0, "loss": 0}]}, "neither slows a link nor loses"),
        ({"faults": [{"share": 0}]}, "neither slows a link nor loses"),
        ({"transport": ECN | {"window": "16KiB", "ecn": {"low": "20KiB"}}}, "all windows together"),
        ({"faults": [{"host": 4, "speed": 0.001}], "time_limit": "10ms"}, "cannot finish"),
        ({"topology": {"uplink_bandwidth": "10Gbps"}, "time_limit": "600us"}, "cannot finish"),
        ({"time_limit": "50us"}, "cannot finish by the time_limit of 50us"),
    ],
)
def test_a_fabric_shows_it_at_once(sections, text):
    assert text in foreseen(small(FLOW, **sections))


@pytest.mark.parametrize(
    "workload, sections",
    [
        (FLOW, {}),
        (FLOW, {"transport": {"window": "8KiB"}}),
        (flows((0, 4, "1MiB"), (2, 4, "1MiB")), {"topology": {"buffer": "1MiB"}}),
        (flows((0, 4, "1MiB"), (1, 5, "1MiB")), {"topology": {"spines": 1}}),
    ],
)
def test_the_least_time_is_a_close_bound(workload, sections):
    scenario = small(workload, **sections)
    took_ns = 1000 * replayed_rows(scenario, [1]).completion_us[0]
    assert 0.8 * took_ns < forecast(scenario).least_ns <= took_ns


def test_a_fault_that_is_over_before_the_traffic():
    late = small(flows((0, 4, "1MiB", "1ms")), faults=[{"spine": 0, "until": "100us"}])
    assert "ends before the first flow starts" in foreseen(late)


def test_what_a_flow_waits_for_counts_towards_its_time():
    steps = [
        {"type": "compute", "time": "20us"},
        flows((0, 4, "100KB")),
        flows((2, 0, "100KB")),
    ]
    training = {"type": "sequence", "repeat": 10, "steps": steps}
    took_us = replayed_rows(small(training), [1]).completion_us[0]
    assert "cannot finish" in foreseen(small(training, time_limit=f"{0.7 * took_us:.0f}us"))
    assert not foreseen(small(training, time_limit=f"{took_us + 1:.0f}us"))


def test_a_long_run_is_announced():
    assert "a long run" in foreseen(small(flows((0, 4, "100GiB"))))
    assert "cannot finish" in foreseen(small(flows((0, 4, "200GiB"))))
    far = {"leaves": 32, "spines": 32, "hosts_per_leaf": 32, "uplink_delay": "100ms"}
    assert "a long run" not in foreseen(small(flows((0, 32, 4096)), topology=far))


@pytest.mark.parametrize(
    "workload, sections, text",
    [
        (FLOW, {"faults": [{"spine": 0, "at": "1s"}]}, "never acts on the completion time"),
        (flows((0, 4, "8KiB")), {"routing": {"policy": "adaptive"}}, "lower routing.flowlet"),
        (flows((0, 1, "1MiB")), {"routing": {"policy": "adaptive"}}, "no flow has a choice"),
        (
            FLOW,
            {"routing": {"policy": "adaptive", "telemetry_interval": "1ms"}},
            "shorten routing.telemetry_interval",
        ),
    ],
)
def test_a_fabrics_rows_show_it(workload, sections, text):
    scenario = small(workload, **sections)
    [remark] = remarks_on(fabric, scenario, replayed_rows(scenario, [1, 2]))
    assert text in remark.text


def test_a_setting_that_one_router_uses_is_not_idle():
    scenario = small(FLOW, routing={"flowlet": "4KiB"})
    assert not plan_runs(gpuvec.load(scenario, router="both"), 1).remarks.before()
    assert len(plan_runs(gpuvec.load(scenario, router="ecmp,spray"), 1).remarks.before()) == 1


def test_a_grid_over_an_unused_key_is_idle_at_its_default_too():
    grid = {"routing.flowlet": ["16KiB", "64KiB"]}
    [said] = plan_experiment(small(FLOW), 1, None, grid).remarks.before()
    assert said.startswith("routing.flowlet can never act")


def test_variants_are_named_and_only_a_few():
    remarks = [[Remark(Concern.CAPPED, f"fault {n // 2}")] for n in range(10)]
    assert sentences([f"v{n}" for n in range(10)], remarks) == [
        "v0 (and 1 more): fault 0",
        "v2 (and 1 more): fault 1",
        "v4 (and 1 more): fault 2. There are 2 more of this kind",
    ]


def test_hosts_that_are_down_do_no_work():
    hosts = [{"count": 2, "gpus": 1, "mtbf": "10s", "mttr": "30s"}]
    assert "offered to 0.5 that are up" in foreseen(gpuvec.load(QUEUE, {"hosts": hosts}))


@pytest.mark.parametrize(
    "client, keys, text",
    [
        (
            {"gpus": 5},
            {"hosts": [{"count": 2, "gpus": 8}]},
            "11 GPUs of work are offered to 10 that jobs of 5",
        ),
        ({"gpus": 4}, {"hosts": [{"count": 2, "gpus": 8}]}, None),
        ({"max_jobs": 100}, {}, OVERLOAD),
        ({"max_jobs": 10}, {}, None),
        ({"max_jobs": 0}, {}, None),
        (
            {},
            {"hosts.0.count": 3, "faults": [{"host": 1, "until": "1h"}]},
            f"{OVERLOAD} that are up",
        ),
        ({}, {"hosts.0.count": 3, "faults": [{"host": 1, "at": "195s"}]}, None),
    ],
)
def test_only_gpus_that_can_serve_the_jobs_count(client, keys, text):
    said = foreseen(gpuvec.load(QUEUE | {"clients": [BUSY["clients"][0] | client]}, keys))
    assert text in said if text else not said


def test_the_share_that_long_jobs_lose_is_the_simulated_one():
    roomy = gpuvec.load(QUEUE, {"hosts.0.count": 32, "clients.0.duration": "20s"})
    [lost] = re.findall(r"are (\d+)% shorter", foreseen(roomy))
    with pytest.warns(gpuvec.InputWarning, match="cuts off long jobs"):
        jct = gpuvec.run(roomy, 256).jct_mean_s.mean()
    assert 100 * (1 - jct / 20) == pytest.approx(int(lost), abs=1.5)


def test_waits_that_are_cut_off(tmp_path):
    path = logged(tmp_path, "0,7200,2", "10,5,1", "20,5,1", time_limit="1h")
    said = said_by(gpuvec.run, path)
    assert "67% of the jobs were still queued at the end, after 3585s" in said
    assert "1 of 1 runs reached the time limit" in said and "or add GPUs" in said


@pytest.mark.parametrize(
    "queue, step", [("fifo", "try scheduler.queue=backfill"), ("fifo_skip", "see in the dashboard")]
)
def test_more_gpus_are_not_advised_while_some_stand_idle(tmp_path, queue, step):
    jobs = "0,7200,1", "10,5,2", "20,5,1"
    path = logged(tmp_path, *jobs, time_limit="1h", scheduler={"queue": queue})
    said = said_by(gpuvec.run, path)
    assert f"only 50% in use, {step}" in said and "add GPUs" not in said


def test_a_log_that_keeps_offering_too_much_but_not_a_batch(tmp_path):
    steady = logged(tmp_path, *(f"{job},3,1" for job in range(100)))
    assert "is offered 1.5" in said_by(gpuvec.run, steady)
    assert not said_by(gpuvec.run, logged(tmp_path, *["0,3,1"] * 100))


def test_one_job_that_outlasts_its_log_is_no_overload(tmp_path):
    path = logged(tmp_path, "0,3000000,1", *(f"{100 * (job // 2)},30,1" for job in range(98)))
    assert gpuvec.run(path).offered_load[0] > 100 and not said_by(gpuvec.run, path)


def test_a_pools_fault_after_its_last_job(tmp_path):
    path = logged(tmp_path, "0,5,1", faults=[{"host": 0, "at": "10h"}])
    assert "a host's fault never acts" in said_by(gpuvec.run, path)


def test_rows_of_the_first_model_get_their_rejected_work_from_the_log(tmp_path):
    scenario = gpuvec.load(logged(tmp_path, *["0,36,1"] * 50, "9000,36000,16"))
    [rows, *_] = plan_runs(scenario, 1).run()[0]
    old = rows.drop(columns=[column for column in rows if column.endswith("_gpu_hours")])
    new, rebuilt = (SIMULATORS["pool"].review(own, scenario) for own in (rows, old))
    assert new == rebuilt and new[-1].kind is Concern.REJECTED


def test_rejected_work_counts_by_gpu_hours_and_no_size_hides_it(command, tmp_path):
    path = logged(tmp_path, *(f"{100 * job},36,1" for job in range(50)), "9000,36000,16")
    assert "2% of the jobs were rejected, with 99.7% of the GPU-hours" in said_by(gpuvec.run, path)
    done = command("size queue.json --vary hosts.0.count=1..8 --until wait_p95_s<1h")
    assert "No value of" in done.out and "At 8, 2% of the jobs were rejected" in done.out


def test_size_does_not_choose_an_overloaded_pool(command, tmp_path):
    write_queue(tmp_path, **BUSY)
    done = command(
        "size queue.json --seeds 8 --vary hosts.0.count=1..4 --until wait_p95_s<1h --json"
    )
    found = json.loads(done.out)
    assert found["value"] == 3 and OVERLOAD in found["below"]["flaw"]
    assert found["below"]["interval"][1] < 3600


def test_tune_stops_short_of_an_overloaded_pool():
    with warnings.catch_warnings(action="ignore"):
        ranges = {"clients.0.duration": "500ms..4s"}
        tuned = gpuvec.tune(QUEUE, ranges, maximize="gpu_utilization", steps=12, seeds=8)
    assert tuned.better and 0.7 < tuned.after < 1 and not said_by(gpuvec.run, tuned.scenario, 128)


def test_tune_leaves_an_overloaded_start_for_the_nearest_sound_value(optimized):
    scenario = QUEUE | BUSY | {"energy": {"idle": "60W", "busy": "400W"}}
    with pytest.warns(gpuvec.InputWarning, match=f"before: .*{OVERLOAD}"):
        tuned = gpuvec.tune(scenario, {"hosts.0.count": (1, 8)}, "energy_joules", steps=8, seeds=4)
    assert tuned.better and tuned.params == {"hosts.0.count": 3} and tuned.after > tuned.before


def test_tune_recommends_nothing_where_all_values_overload():
    with pytest.warns(gpuvec.InputWarning, match="overloaded"):
        ranges = {"clients.0.duration": "2100ms..4s"}
        tuned = gpuvec.tune(QUEUE | BUSY, ranges, "wait_mean_s", steps=6, seeds=8)
    assert tuned.change_interval[1] < 0 and not tuned.better


def test_one_remark_reaches_python_the_commands_and_reports(command, tmp_path):
    path = write_queue(tmp_path, **BUSY)
    text = foreseen(gpuvec.load(path))
    assert OVERLOAD in text
    for function in gpuvec.run, gpuvec.detail, gpuvec.metrics, gpuvec.replay:
        assert text in said_by(function, path)
    assert text in said_by(gpuvec.sweep, path, 2, out="api")
    Path("rows.jsonl").write_text(command("run queue.json --seeds 2 --json").out)
    for line in "run queue.json", "replay queue.json", "sweep queue.json --out cli":
        assert command(line).err.count(text) == 1, line
    for source in "cli", "rows.jsonl":
        assert command(f"report {source} --out report-{source}").status == 0
        assert OVERLOAD in Path(f"report-{source}/report.md").read_text()


def test_it_reaches_the_dashboard_at_once_and_stays():
    text = foreseen(scenario := gpuvec.load(QUEUE | BUSY))
    with serving(scenario) as client:
        for start, state in ("run", "state"), ("seeds", "seeds"):
            assert text in client.post(f"/api/{start}").json()["remarks"]
            until(lambda state=state: client.get(f"/api/{state}").json()["status"] == "done")
            assert text in client.get(f"/api/{state}").json()["remarks"]


def test_a_sweep_names_the_point_and_says_it_again_when_its_rows_are_stored(command, tmp_path):
    logged(tmp_path, "0,5,1", "10,5,2")
    for _ in range(2):
        done = command("sweep queue.json --grid hosts.0.count=1,2 --out sweep")
        assert "warning: hosts.0.count=1: 50% of the jobs were rejected" in done.err
        assert "count=2" not in done.err


def test_a_fabrics_remarks_reach_a_report(command):
    scenario = {"topology": SMALL, "workloads": [flows((0, 4, "8KiB"))]}
    said_by(gpuvec.sweep, scenario, 2, router="both", out="sweep")
    assert "adaptive: no route ever changed" in command("report sweep").err


def test_one_seed_shows_its_progress_and_the_time_left(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(terminal.time, "monotonic", lambda: now[0])
    monkeypatch.setattr("rich.console.monotonic", lambda: now[0])
    with terminal.progress("Simulating") as show:
        show(0, 1)
        for second in range(1, 6):  # after 8 s of compiling
            now[0] = 8.0 + second
            show(second / 128, 1)
    assert capsys.readouterr().err == "Simulating: 1%, about 0:02:06 left\n"


@pytest.mark.engine
def test_a_job_reports_the_share_of_one_seed(monkeypatch):
    monkeypatch.setattr("gpuvec.runtime.blocks._PROGRESS_SECONDS", 0)
    shares = []
    plan_runs(small(flows((0, 4, "64MiB"))), 1).run(lambda done, _: shares.append(done))
    assert shares == sorted(shares) and shares[-1] == 1 and any(0 < x < 1 for x in shares)

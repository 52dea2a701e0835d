"""`gpuvec size` against queueing theory, and where a small value only looks good."""

import json
from math import exp, factorial, log, nan

import pandas as pd
import pytest
from scipy.stats import binomtest
from sweeping import compilations, write_logged, write_queue

import gpuvec
from gpuvec.cli.terminal import show_mean
from gpuvec.pool.simulator import COLUMNS
from gpuvec.results.intervals import Estimate
from gpuvec.studies.report.words import Scale
from gpuvec.studies.sizing.find import find_size
from gpuvec.studies.sizing.search import Search, Trial
from gpuvec.studies.sizing.target import Target, read_target
from gpuvec.studies.sizing.verdict import Wording
from gpuvec.studies.variants import find_parameter

LOAD, DURATION = 6, 6.0
HOSTS = "size queue.json --seeds 32 --vary hosts.0.count=1..32 --until"
BRIEF = HOSTS.replace("--vary", "--set time_limit=200s --set warmup=20s --vary")  # for no theory


@pytest.fixture(autouse=True)
def queue(tmp_path):
    clients = [{"interarrival": "1s", "duration": "6s"}]
    return write_queue(tmp_path, time_limit="1500s", warmup="100s", clients=clients)


def erlang_c(servers):
    busy = LOAD**servers / factorial(servers) / (1 - LOAD / servers)
    return busy / (busy + sum(LOAD**k / factorial(k) for k in range(servers)))


def mean_wait(servers):
    return erlang_c(servers) * DURATION / (servers - LOAD)


def p95_wait(servers):
    return max(log(erlang_c(servers) / 0.05), 0) * DURATION / (servers - LOAD)


@pytest.mark.parametrize(
    "metric, theory, limit", [("wait_mean_s", mean_wait, 0.25), ("wait_p95_s", p95_wait, 4)]
)
@pytest.mark.own_programs
def test_the_fewest_gpus_are_those_of_erlang_c(command, metric, theory, limit, optimized):
    with compilations() as compiled:
        done = command(f"{HOSTS} {metric}<{limit * 1000:g}ms --json")
    assert done.status == 0 and sum("advance" in name for name in compiled) <= 1
    found = json.loads(done.out)
    fewest = next(servers for servers in range(LOAD + 1, 33) if theory(servers) < limit)
    assert found["value"] == fewest and found["interval"][1] < limit
    assert found["below"]["value"] == fewest - 1 and not found["below"]["meets"]
    assert found["above"]["value"] > fewest and found["above"]["meets"]
    for side in found, found["below"]:
        margin = side["interval"][1] - side[metric]
        assert abs(side[metric] - theory(side["value"])) < 2 * margin


def test_a_mean_below_the_target_is_not_enough_without_its_interval(command):
    there = json.loads(command(f"{BRIEF} wait_mean_s<0.25 --json").out)
    inside = (there["wait_mean_s"] + there["interval"][1]) / 2
    done = command(f"{BRIEF} wait_mean_s<{inside}")
    assert f"hosts.0.count={there['value'] + 1} is the smallest" in done.out
    assert f"More seeds might show that {there['value']} is enough" in done.out


def test_the_value_that_more_seeds_might_show_is_one_whose_mean_meets_the_target():
    found = (16, 50, 70, False), (32, 0.7, 2, False), (33, 0.3, 1, False), (34, 0, 0, True)
    trials = [
        Trial(n, n, mean, margin, meets=meets, could_meet=True) for n, mean, margin, meets in found
    ]
    words = Wording("count", "drops<1", Target("drops", "<", 1), 4).answer(trials, None)
    assert "More seeds might show that 32 is enough. That would take about 140." in words


def test_the_seeds_that_miss_are_counted_and_can_be_limited(command, tmp_path):
    path = write_queue(tmp_path, time_limit="40s")
    line = "size queue.json --seeds 32 --vary hosts.0.count=2..5 --until wait_mean_s<0.08 --json"
    said = command(line), command(f"{line} --miss 20%")
    usual, strict = (json.loads(done.out) for done in said)
    assert strict["value"] > usual["value"] and (usual["miss"], strict["miss"]) == (None, 0.2)
    for trial in usual, strict:
        waits = gpuvec.run(gpuvec.load(path, {"hosts.0.count": trial["value"]}), 32).wait_mean_s
        misses = int((waits >= 0.08).sum())
        bound = binomtest(misses, 32, alternative="less").proportion_ci().high
        assert (trial["missed"], trial["missed_bound"]) == pytest.approx((misses / 32, bound))
        assert (bound <= 0.2) == (trial is strict)
    assert usual["log"] is usual["log_needs"] is None
    assert "on average, with 95% confidence in the mean" in said[0].err
    assert f"{round(32 * usual['missed'])} of the 32 seeds" in said[0].err
    assert "in all but 20% of runs" in said[1].err


def test_a_seed_with_no_value_or_cut_short_misses():
    rows = pd.DataFrame({"drops": [0, 5, nan, 0], "status": ["ok", "ok", "ok", "time_limit"]})
    assert Target("drops", "<", 1).misses(rows) == Target("drops", ">", 1).misses(rows) == 3


@pytest.mark.parametrize("mean, margin, text", [(86, nan, "86"), (86, 2, "86.00 ± 2.00")])
def test_a_count_with_no_interval_has_no_decimals(mean, margin, text):
    assert show_mean(Scale("", 1), Estimate(mean, margin)) == text


def test_it_says_when_no_value_meets_the_target_or_the_lowest_does(command):
    found = json.loads(command(f"{BRIEF} jct_mean_s<1s --json").out)
    assert found["value"] is found["jct_mean_s"] is found["interval"] is None
    assert "No value of hosts.0.count from 1 to 32 meets" in command(f"{BRIEF} jct_mean_s<1s").out
    assert "low end of the range" in command(f"{BRIEF.replace('=1..', '=7..')} run_s>1").out


def test_an_overloaded_pool_does_not_pass_because_its_run_is_short(command):
    found = json.loads(command(f"{BRIEF} wait_p95_s<1h --json").out)
    assert found["value"] > LOAD and "is overloaded" in found["below"]["flaw"]
    assert found["below"]["wait_p95_s"] < 3600


def test_a_pool_does_not_pass_by_rejecting_its_large_jobs(command, tmp_path):
    small = [f"{100 * job},1,1" for job in range(50)]
    (tmp_path / "log.csv").write_text("\n".join(["submit,duration,gpus", *small, "9000,0.01,13"]))
    write_queue(tmp_path, clients=[], jobs={"file": "log.csv"}, time_limit=None)
    done = command("size queue.json --vary hosts.0.count=1..32 --until wait_p95_s<1s --json")
    found = json.loads(done.out)
    assert (found["value"], found["seeds"]) == (13, 1) and "rejects" in found["below"]["flaw"]
    assert "Every seed gets the same jobs" in done.err


@pytest.mark.usefixtures("forget_signed")
def test_a_parameter_of_a_users_policy_is_sized(command, tmp_path):
    write_logged(tmp_path)
    done = command(
        "size logged.json --queue signed:Signed --vary queue.sign=-3..4 --until wait_mean_s<6.5"
    )
    assert "queue.sign=1 is the smallest" in done.out, done.err


def test_the_smallest_buffer_with_no_drops_is_the_deepest_queue(command):
    shared = "incast --seeds 4 --set workloads.0.size=40KiB"
    done = command(f"size {shared} --vary topology.buffer=8KiB..4MiB --until drops=0 --json")
    found = json.loads(done.out)
    roomy = gpuvec.load("incast", {"workloads.0.size": "40KiB", "topology.buffer": "4MiB"})
    deepest = gpuvec.run(roomy, 4).queue_max_bytes.max()
    below, value = (float(x["value"].removesuffix("KiB")) * 1024 for x in (found["below"], found))
    assert below < deepest <= value <= 1.01 * below
    assert found["missed"] == 0 and found["below"]["missed"] > 0
    assert found["missed_bound"] == pytest.approx(1 - exp(log(0.05) / 4))
    assert "none of the 4 seeds misses there, which leaves room for 52.8% of runs" in done.err


def test_only_counts_that_the_scenario_can_have_are_tried(monkeypatch):
    def run(search, numbers):
        return [Trial(number, number, 1 / number, 0) for number in numbers]

    monkeypatch.setattr(Search, "_try", run)
    scenario = gpuvec.load("incast", {"topology.pods": 2, "topology.spines": 4})
    trials = find_size(scenario, "topology.cores", (4, 128), f"drops<{1 / 41}", 2).trials
    assert all(trial.number % 4 == 0 for trial in trials)
    assert [trial.meets for trial in trials if trial.number in (40, 44)] == [False, True]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("wait_p95_s < 1h", ("wait_p95_s", "<", 3600)),
        ("Wait_P95_s<=90", ("wait_p95_s", "<=", 90)),
        ("wait_p95_s<1.5 MIN", ("wait_p95_s", "<", 90)),
        ("gpu_utilization>=80%", ("gpu_utilization", ">=", 0.8)),
        ("bus_bytes<2MB", ("bus_bytes", "<", 2e6)),
        ("energy_joules<2kWh", ("energy_joules", "<", 7.2e6)),
        ("restarts==0", ("restarts", "<=", 0)),
    ],
)
def test_a_target_is_read_in_its_columns_unit(text, expected):
    assert read_target(text, COLUMNS.fixed, "queue") == Target(*expected)


@pytest.mark.parametrize(
    "vary, until, message",
    [
        ("hosts.0.count=8", "wait_p95_s<1", "write LOW..HIGH"),
        ("hosts.0.count=8..2", "wait_p95_s<1", "put the lower end first"),
        ("hosts.0.count=1..2.5", "wait_p95_s<1", "not a whole number"),
        ("hosts.0.gpus=0..4", "wait_p95_s<1", "use 1 to 8192"),
        ("hosts.3.count=1..4", "wait_p95_s<1", "hosts is a list of 1"),
        ("hosts.0.cuont=1..4", "wait_p95_s<1", "did you mean 'count'"),
        ("scheduler.queue=1..4", "wait_p95_s<1", "not a number"),
        ("network.delay=1us..4us", "wait_p95_s<1", "has no network"),
        ("warmup=1..4", "wait_p95_s<1", "has no unit"),
        ("warmup=1s..4h", "wait_p95_s<1", "not before the time_limit"),
        ("hosts.0.count=1..4", "wait_p95_s", "in quotes"),
        ("hosts.0.count=1..4", "wait_p95<1", "did you mean 'wait_p95_s'"),
        ("hosts.0.count=1..4", "energy_joules<1", "has no metric"),
        ("hosts.0.count=1..4", "wait_p95_s<1,5", "not a number"),
        ("hosts.0.count=1..4", "restarts<1h", "leave the unit out"),
        ("hosts.0.count=1..4", "restarts<0", "write <=0"),
        ("hosts.0.count=1..4", "restarts=3", "use < or >"),
        ("hosts.0.count=1..4", "restarts<1 --seeds 1", "an interval needs 2"),
        ("hosts.0.count=1..4", "restarts<1 --miss 5% --seeds 58", "use --seeds 59 or more"),
        ("hosts.0.count=1..4", "restarts<1 --miss 0.01", "use --seeds 299 or more"),
        ("hosts.0.count=1..4", "restarts<1 --miss 1e-320", "allow a larger share"),
        ("hosts.0.count=1..4", "restarts<1 --miss 0%", "no number of seeds"),
        ("hosts.0.count=1..4", "restarts<1 --miss 5", "like 5% or 0.05"),
        ("hosts.0.count=1..4", "restarts<1 --miss nan", "like 5% or 0.05"),
        ("hosts.0.count=1..4", "restarts<1 --miss few", "write a share"),
        ("hosts.0.count=1..4", "restarts<1 --until restarts<2", "one --until"),
    ],
)
def test_bad_input_is_refused(command, vary, until, message):
    done = command(f"size queue.json --vary {vary} --until {until}")
    assert done.status == 2 and message in done.err


def test_a_fault_with_no_share_hits_all_its_links():
    assert find_parameter(gpuvec.load("spine-failure"), "faults.0.share").value == 1

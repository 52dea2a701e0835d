"""`gpuvec tune`: known optima, honest verdicts, and its files."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import build, flows
from sweeping import write_queue

import gpuvec
from gpuvec.cli.search import _change
from gpuvec.inputs.units import RATE, SIZE, TIME
from gpuvec.studies.variants import changed

pytestmark = pytest.mark.engine

UNEVEN = {
    "leaves": 2,
    "spines": 4,
    "hosts_per_leaf": 4,
    "uplink_bandwidth": ["100Gbps", "100Gbps", "50Gbps", "25Gbps"],
}
QUICK = "--steps 12 --seeds 8 --fresh-seeds 16"


@pytest.mark.parametrize("gradient", ["paired", "smooth"])
@pytest.mark.slow
def test_both_gradients_find_weights_as_good_as_those_in_proportion_to_capacity(
    gradient, optimized
):
    crossing = flows(*[(host, (host + 4) % 8, "1MiB") for host in range(8)])
    scenario = build(crossing, topology=UNEVEN, routing={"policy": "spray"})
    tuned = gpuvec.tune(
        scenario,
        {"routing.weights": (0.1, 10)},
        "completion_us",
        gradient=gradient,
        seeds=8,
        fresh_seeds=16,
    )
    known = gpuvec.run(
        changed(scenario, {"routing.weights": [4, 4, 2, 1]}), 16
    ).completion_us.mean()
    assert tuned.better and tuned.after < 1.05 * known < tuned.before / 1.2
    assert tuned.before == pytest.approx(gpuvec.run(scenario, 16).completion_us.mean())


@pytest.mark.draws
def test_the_tuned_scenario_runs_from_another_folder_and_gives_what_was_reported(command, tmp_path):
    days = [f"{day * 86400 + job},{10 + day},1" for day in range(4) for job in range(6)]
    (tmp_path / "log.csv").write_text("\n".join(["submit,duration,gpus", *days]))
    write_queue(tmp_path, clients=[], jobs={"file": "log.csv", "resample": True}, time_limit=None)
    line = f"tune queue.json --param hosts.0.count=1..5 --minimize jct_mean_s {QUICK}"
    done = command(f"{line} --out a/b/tuned.json --json")
    found = json.loads(done.out)
    assert done.status == 0 and found["params"] == {"hosts.0.count": 5} and found["better"]
    assert (
        found["after_interval"][0] < found["after"] < found["after_interval"][1] < found["before"]
    )
    assert found["change_interval"][1] < 0 and len(found["history"]) == 12
    assert found["simulations"] == 12 * 2 * 8
    assert gpuvec.run("a/b/tuned.json", 16).jct_mean_s.mean() == pytest.approx(found["after"])
    assert Path("a/b/tuned-loss.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def queue(tmp_path):
    return write_queue(tmp_path)


def test_no_better_than_the_start_is_a_result(command, queue):
    done = command(
        f"tune queue.json --param clients.0.duration=1s..2s --minimize jct_mean_s {QUICK}"
    )
    assert done.status == 0 and "No better than the start" in done.out


def test_tuning_stops_where_values_clash_and_leaves_an_idle_path_alone(tmp_path):
    path = write_queue(tmp_path, time_limit="100s", warmup="10s")
    ranges = {"warmup": "1s..90s", "time_limit": "50s..120s", "scheduler.vlan": "1..99"}
    with pytest.warns(UserWarning) as warned:
        tuned = gpuvec.tune(path, ranges, "jobs_submitted", steps=8, seeds=4, fresh_seeds=4)
    assert tuned.better and tuned.after < tuned.before / 5
    assert "vlan has no effect" in str(warned[0].message) and tuned.params["scheduler.vlan"] == 10


@pytest.mark.parametrize(
    "span, value, words",
    [
        ("1..99", 10, "left as it was"),
        ("20..99", 20, "left at 20, the nearest in its range to the scenario's 10"),
    ],
)
def test_a_path_that_never_moves_is_said_to_be_where_it_is(tmp_path, span, value, words):
    path = write_queue(tmp_path, time_limit="100s", warmup="10s", scheduler={"vlan": 10})
    with pytest.warns(UserWarning):
        ranges = {"scheduler.vlan": span}
        tuned = gpuvec.tune(path, ranges, "jobs_submitted", steps=2, seeds=4, fresh_seeds=4)
    assert tuned.params["scheduler.vlan"] == value and tuned.caveats[-1].endswith(words)


def test_a_tail_is_tuned_and_reported_as_the_mean_of_the_worst_seeds(queue):
    ranges = {"clients.0.interarrival": "0.8s..2s"}
    keys = {"steps": 12, "seeds": 8, "fresh_seeds": 32, "tail": 0.25}
    tuned = gpuvec.tune(queue, ranges, maximize="jobs_completed", **keys)
    assert tuned.better and tuned.params == {"clients.0.interarrival": "800ms"}
    worst = gpuvec.run(tuned.scenario, 32).jobs_completed.nsmallest(8).mean()
    assert tuned.after == pytest.approx(worst)


def test_rejecting_the_jobs_is_not_called_better(tmp_path):
    clients = [
        {"interarrival": "2s", "duration": "1s"},
        {"interarrival": "9s", "duration": "9s", "gpus": 2},
    ]
    path = write_queue(tmp_path, clients=clients)
    with pytest.warns(UserWarning):
        tuned = gpuvec.tune(path, {"hosts.0.count": (1, 2)}, "jct_mean_s", steps=12, seeds=8)
    assert tuned.after < tuned.before / 2 and not tuned.better
    assert "reject more jobs" in tuned.caveats[-1]


def test_tuning_steers_away_from_runs_that_do_not_finish_but_cannot_begin_among_them(replayed):
    scenario = build(
        flows((0, 4, "200KB")), topology=UNEVEN, routing={"policy": "spray"}, time_limit="100us"
    )
    keys = {"steps": 15, "seeds": 4, "fresh_seeds": 4}
    tuned = gpuvec.tune(
        scenario, {"topology.bandwidth": "5Gbps..100Gbps"}, maximize="completion_us", **keys
    )
    assert tuned.better and not tuned.unfinished
    with pytest.raises(gpuvec.InputError, match=r"cannot begin.*raise time_limit"):
        slow = changed(scenario, {"topology.bandwidth": "5Gbps"})
        gpuvec.tune(slow, {"topology.bandwidth": "5Gbps..100Gbps"}, "completion_us", **keys)


@pytest.mark.parametrize(
    "unit, grains, text",
    [
        (SIZE, 131072, "128KiB"),
        (SIZE, 4160, "4160B"),
        (SIZE, round(1.42 * 2**20), "1.42MiB"),
        (TIME, 0, "0ns"),
        (TIME, 1_500_000, "1.5ms"),
        (TIME, 1_234_567, "1234.567us"),
        (RATE, 37_500_000_000, "37.5Gbps"),
    ],
)
def test_a_quantity_is_written_so_that_it_reads_back(unit, grains, text):
    assert unit.write(grains) == text and unit.parse(text) == grains


@pytest.mark.parametrize(
    "options, message",
    [
        ("--param routing.hysteresis=0..2", "use 0.0 to 1.0"),
        ("--param routing.hysteresis", "write PATH=LOW..HIGH"),
        ("--param routing.hysteresis=0..1:log", "a log scale cannot reach 0"),
        ("--param routing.hysteresis=0..1:cubic", "use log or linear"),
        ("--param routing.policy=0..1", "not a number"),
        ("--param seed=1..9", "not a number"),
        ("--param transport.window=1KiB..1MiB", "use 4KiB to"),
        ("--param transport.chunk=1KiB..1MiB", "smaller than a chunk"),
        ("--param workloads.0.sise=1KiB..1MiB", "did you mean 'size'"),
        ("--param routing.weights=1..2 --param routing.weights.0=1..2", "name it once"),
        ("--param routing.hysteresis=0..1 --gradient smooth", "routing.hysteresis"),
        ("--param routing.weights=1..2 --gradient smoth", "did you mean 'smooth'"),
        ("--param routing.weights=1..2 --maximize drops", "name one metric"),
        ("--param routing.weights=1..2 --router both", "takes one router"),
        ("--param routing.weights=1..2 --tail 95", "0.1 for the worst tenth"),
        ("--param routing.weights=1..2 --tail 1% --seeds 4", "use 200 seeds"),
        ("--param routing.weights=1..2 --tail 1%", "too few to judge"),
        ("--param routing.weights=1..2 --steps 0", "steps: 0 is out of range"),
        ("--param routing.weights=1..2 --out x.csv", "ends in .json"),
        ("--param routing.weights=1..2 --out mine.json", "the scenario reads this file"),
    ],
)
def test_bad_input_is_refused(command, options, message):
    Path("mine.json").write_text(command("scenarios congested").out)
    done = command(f"tune mine.json --minimize completion_us {options}")
    assert done.status == 2 and message in done.err


def test_a_pool_has_no_smooth_gradient(queue):
    with pytest.raises(gpuvec.InputError, match=r"only a fabric.*paired"):
        gpuvec.objective(queue, "clients.0.duration", "jct_mean_s", gradient="smooth")


def test_a_change_is_never_shown_below_minus_100_percent():
    gone = SimpleNamespace(
        observations=128, metric="drops", before=50.0, after=0.0, change_interval=(-72.05, -27.95)
    )
    said = "The change is -50.00 (-100.0%): -72.05 to -27.95, with 95% confidence."
    assert _change(gone) == said

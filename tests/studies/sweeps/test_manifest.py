"""A sweep's folder says which policies made it, and holds what replays it after it has moved."""

import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from places import ROOT
from sharing import share_programs
from sweeping import LOG, OWN_QUEUE, QUEUE, compilations, write_logged

import gpuvec
from gpuvec.fabric.policies import ROUTERS
from gpuvec.pool.policies.base import QueueOrder
from gpuvec.studies.sweeps.experiment import Shard, plan_experiment
from gpuvec.studies.sweeps.manifest import manifest_of, read_manifest
from gpuvec.studies.sweeps.run import open_folder
from gpuvec.studies.sweeps.stored import open_sweep

STORED = ROOT / "tests" / "stored"
SAMPLE = "sweep logged.json --queue fifo,signed:Signed --grid queue.sign=1,-1 --out out"

pytestmark = pytest.mark.usefixtures("command")


@pytest.fixture(autouse=True)
def logged(tmp_path, forget_signed):
    return write_logged(tmp_path)


def begun(scenario, grid=None, out="out"):
    """A folder as a sweep begins it, with no rows."""
    with open_folder(Path(out), plan_experiment(scenario, 1, None, grid or {}), Shard()):
        return open_sweep(Path(out))


def assert_replays(command, folder):
    stored = open_sweep(Path(folder))
    rows, problems = stored.read()
    assert not problems
    for row in rows.drop_duplicates("point").itertuples():
        words = shlex.split(stored.origin(row.point).replay(row.seed))[1:]
        done = command(" ".join([*words, "--digest", row.digest]))
        assert done.status == 0, done.err


def test_a_folder_replays_after_it_has_moved_and_its_inputs_are_gone(command, tmp_path):
    Path("study/logs").mkdir(parents=True)
    Path("logged.json").rename("study/logged.json")
    logs = ["log.csv", "logs/log.csv", "../log.csv", str(tmp_path / "other.csv")]
    for number, name in enumerate(logs):
        Path("study", name).write_text(LOG.replace("10", str(10 + number)))
    rows = gpuvec.sweep("study/logged.json", out="out", grid={"jobs.file": logs})
    assert rows.digest.nunique() == 4
    shutil.rmtree("study")
    for name in "log.csv", "other.csv":
        Path(name).unlink()
    Path("out").rename("moved")
    assert_replays(command, "moved")
    assert len(open_sweep(Path("moved")).scenarios) == len(pd.read_parquet("moved")) == 4


def test_a_sweep_goes_on_from_its_own_copy_and_restores_one_that_is_lost(command):
    assert command("sweep logged.json --out out --set warmup=1s").status == 0
    Path("out/_scenario/log.csv").unlink()
    assert "log.csv is not on this machine" in open_sweep(Path("out")).read()[1][0]
    assert "Added 0 rows" in command("sweep logged.json --out out --set warmup=1s").out
    Path("log.csv").unlink()
    assert "Added 1 rows" in command("sweep out/_scenario/logged.json --out out --seeds 2").out
    Path("out/_scenario/logged.json").write_text("{}")
    assert "logged.json has changed since" in open_sweep(Path("out")).read()[1][0]


def test_a_file_with_the_name_of_the_scenarios_copy_does_not_replace_it():
    Path("logged.json").rename("logged.txt")
    Path("log.csv").rename("logged.json")
    stored = begun(gpuvec.load("logged.txt", {"jobs.file": "logged.json"}))
    copy = gpuvec.load(stored.origin(0).replay(1).split()[2])
    assert [path.read_text() for path in copy.document.files.values()] == [LOG]


def test_each_point_of_an_ini_file_has_its_own_copy():
    Path("a.ini").write_text(
        "[General]\nnetwork = TwoVlan\nsim-time-limit = 5s\n"
        "**.client*.jobDurationMean = ${d=1s,2s}\n"
    )
    scenario = gpuvec.load("a.ini")
    stored = begun(scenario, {"warmup": [0, "1s"]})
    for point, variant in enumerate([0, 0, 1, 1]):
        copy = gpuvec.load(stored.origin(point).replay(1).split()[2])
        assert copy.spec == scenario.variants[variant].spec != scenario.variants[1 - variant].spec


def test_built_in_policies_are_replayed_as_they_were_chosen():
    routers = ["ecmp", *(ROUTERS["adaptive"](hysteresis=share) for share in (0.25, 0.5))]
    stored = begun(gpuvec.load("incast", router=routers, control="ecn"))
    assert stored.origin(0).replay(3) == (
        "gpuvec replay out/_scenario/incast.json --seed 3 --router ecmp --set transport.control=ecn"
    )
    assert "policy=adaptive --set routing.hysteresis=0.5" in stored.origin(2).replay(3)
    rebuilt = [(own.router.name, own.control.name) for own in stored.scenarios.values()]
    assert rebuilt == [("ecmp", "ecn"), ("adaptive", "ecn"), ("adaptive", "ecn")]
    assert stored.scenarios[1].router.hysteresis == 0.25


class Mine(QueueOrder):
    gain: float = 0.5


class Later(Mine):
    name, version = "Mine", 2


class Steeper(Mine):
    name = "Mine"
    gain: float = 2


@pytest.mark.parametrize(
    "first, second, difference",
    [
        (Mine(), Mine(gain=0.5), None),
        (Mine(), Mine(gain=1), "the queue's parameters.gain is 0.5 there, and 1.0 here"),
        (Mine(), Steeper(), "the queue's parameters.gain is 0.5 there, and 2.0 here"),
        (Mine(), Later(), "the queue's version is 1 there, and 2 here"),
        (["sjf", Mine()], ["sjf", Later()], "variant 1's queue's version is 1 there, and 2 here"),
        (Mine(), None, "point 0.queue is 'Mine' there, and absent here"),
        ("sjf", "backfill", "the choice of scheduler.queue is 'sjf' there, and 'backfill' here"),
        (None, "sjf", "the choice of scheduler.queue is absent there, and 'sjf' here"),
    ],
)
def test_another_policy_makes_another_experiment(logged, first, second, difference):
    old, new = (
        manifest_of(plan_experiment(gpuvec.load(logged, queue=queue), 1, None, {}), 1)
        for queue in (first, second)
    )
    assert old.difference(new) == difference
    assert (old.experiment == new.experiment) == (difference is None)


def test_a_grid_may_not_undo_what_tells_policies_apart(logged):
    scenario = gpuvec.load(logged, queue=[Mine(), Mine(gain=1)])
    with pytest.raises(gpuvec.InputError, match="the grid overrides queue"):
        plan_experiment(scenario, 1, None, {"queue.gain": [2]})


def test_the_remarks_before_a_run_under_a_users_policy_are_kept():
    busy = QUEUE | {"clients": [{"interarrival": "1s", "duration": "3s"}]}
    stored = begun(gpuvec.load(busy, queue=Mine()))
    assert not stored.scenarios and "is overloaded" in stored.manifest.foreseen[0][0].text


def test_a_folder_of_format_1_needs_its_files_until_its_sweep_is_run_again(command):
    shutil.copytree(STORED / "0.1" / "sweep", "out")
    old = open_sweep(Path("out"))
    assert old.origin(1).replay(8) == (
        "gpuvec replay logged.json --seed 8 --set seed=7 --set hosts.0.count=3"
    )
    rows, problems = old.read()
    assert "jobs.csv is not on this" in problems[-2] and "logged.json has changed" in problems[-1]

    for name in "logged.json", "jobs.csv":
        shutil.copy(STORED / "0.1" / name, name)
    assert open_sweep(Path("out")).read()[1] == []
    line = "sweep logged.json --grid hosts.0.count=2,3 --set seed=7 --seeds 2 --out out"
    assert "Added 0 rows" in command(line).out
    Path("jobs.csv").unlink()
    new = open_sweep(Path("out"))
    assert (new.manifest.version, new.manifest.experiment) == (2, old.manifest.experiment)
    assert new.read()[1] == [] and new.read()[0].equals(rows) and len(new.scenarios) == 2


def test_an_experiment_has_the_hash_that_format_1_gave_it(monkeypatch):
    monkeypatch.setattr("gpuvec.pool.simulator.VERSION", 1)
    scenario = gpuvec.load(STORED / "0.1" / "logged.json", {"seed": 7})
    new = manifest_of(plan_experiment(scenario, 2, None, {"hosts.0.count": [2, 3]}), 1)
    assert new.experiment == read_manifest(STORED / "0.1" / "sweep").experiment


@pytest.mark.own_programs
def test_a_users_queue_order_is_swept_in_one_compilation_and_replayed(command, monkeypatch):
    with compilations() as compiled:
        assert command(SAMPLE).status == 0
    assert sum("advance" in name for name in compiled) <= 2  # one for each queue order
    share_programs(monkeypatch)
    rows = open_sweep(Path("out")).read()[0]
    assert rows["queue"].tolist() == ["fifo", "fifo", "Signed", "Signed"]
    assert rows.wait_mean_s.tolist() == pytest.approx([7, 7, 6, 7], abs=1e-5)
    assert_replays(command, "out")

    Path("signed.py").write_text(OWN_QUEUE.replace("    sign:", "    version = 2\n    sign:"))
    del sys.modules["signed"]
    done = command(f"{SAMPLE} --seeds 2")
    assert done.status == 2 and "queue's version is 1 there, and 2 here" in done.err


def test_a_folder_of_format_2_opens_with_no_import_and_goes_on(command):
    """SAMPLE made it."""
    shutil.copytree(STORED / "0.2" / "own-queue-sweep", "out")
    done = command("report out --metric wait_mean_s")
    assert done.status == 0 and "signed" not in sys.modules
    assert "does not hold the code of Signed (version 1)" in done.out
    summary = pd.read_csv("out/_report/summary.csv").query("metric == 'wait_mean_s'")
    assert summary["mean"].tolist() == pytest.approx([7, 7, 6, 7], abs=1e-5)
    replay = summary["replay"].iloc[-1].removeprefix("gpuvec ")
    assert "--queue signed:Signed --set queue.sign=-1 --digest" in replay
    assert command(replay).status == 0
    assert "Added 4 rows" in command(f"{SAMPLE} --seeds 2").out


def test_a_users_router_is_recorded_and_replayed_by_its_reference():
    class Stay(gpuvec.policies.Router):
        share: float = 0.5

        def route(self, flow, routes, state, *_):
            return 0

    stored = begun(gpuvec.load("incast", router=["spray", Stay(share=1)]), {"router.share": [0.25]})
    [spray, stay] = stored.manifest.choices
    assert not spray.policies and stay.policies["router"].parameters == {"share": 1}
    assert stored.origin(0).replay(1).endswith("--seed 1 --router spray")
    assert stored.origin(1).replay(1).endswith("Stay' --set router.share=1 --set router.share=0.25")
    assert list(stored.scenarios) == [0]

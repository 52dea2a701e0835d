"""A sweep holds the rows of plain runs, however it was divided or interrupted."""

import errno
import json
import os
import re
import shlex
import shutil
import signal
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sharing import share_programs
from sweeping import (
    DURATION,
    GRID,
    assert_same_rows,
    by_run,
    compilations,
    started,
    wait_for,
    write_queue,
)

import gpuvec
from gpuvec.pool import simulator
from gpuvec.runtime import batch, runner
from gpuvec.studies.sweeps import experiment, run
from gpuvec.studies.sweeps.experiment import plan_experiment
from gpuvec.studies.sweeps.manifest import read_manifest
from gpuvec.studies.sweeps.stored import open_sweep

pytestmark = pytest.mark.engine

SWEEP = f"sweep queue.json --out out {GRID} --seeds"
# The command, storing every few rows. It waits after six parts, so that it cannot finish unstopped.
EAGER = """
import itertools, time
from compiling import compile_quickly
from gpuvec.cli.main import main
from gpuvec.runtime import batch, runner
from gpuvec.studies.sweeps import run

def adding(*given, add=run.SweepWriter.add, count=itertools.count(1)):
    add(*given)
    if next(count) == 6:
        open("waiting", "w").close()
        for _ in range(3000):
            time.sleep(0.1)  # a signal that another thread takes does not end a sleep

batch._COPIED_BYTES, runner._POOL_BYTES, run._SOONEST, run._LATEST = 0, 0, 0, 0
run.SweepWriter.add = adding
compile_quickly()
main()
"""


@pytest.fixture(autouse=True)
def queue(tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "_COPIED_BYTES", 0)  # any number of seeds shares one compilation
    return write_queue(tmp_path)


def snapshot(path="out"):
    return {file.name: file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


@pytest.mark.own_programs
def test_a_numeric_grid_compiles_once_and_has_the_rows_of_run_json(command, monkeypatch):
    shared = "incast --set workloads.0.size=40KiB --seeds 3"
    grid = "--grid topology.buffer=16KiB,1MiB --grid transport.window=8192,65536"
    with compilations() as compiled:
        assert command(f"sweep {shared} --out out {grid}").status == 0
    assert sum("advance" in name for name in compiled) == 1
    share_programs(monkeypatch)
    rows = pd.read_parquet("out")
    assert len(rows) == 12 and rows.digest.nunique() == 12
    one = command(f"run {shared} --set topology.buffer=16KiB --set transport.window=65536 --json")
    own = rows[(rows["topology.buffer"] == "16KiB") & (rows["transport.window"] == 65536)]
    own = own.drop(columns=["topology.buffer", "transport.window"]).sort_values("seed")
    stored = own.astype(object).where(own.notna(), None).to_dict("records")
    assert [json.dumps(row)[:-1] for row in stored] == re.findall('(.*), "origin": ', one.out)

    words = shlex.split(open_sweep(Path("out")).origin(1).replay(2))
    assert own.digest.iloc[1] in command(" ".join(words[1:])).out


def test_more_seeds_add_only_the_new_rows(command, queue):
    assert "Added 10 rows" in command(f"{SWEEP} 5").out
    before = snapshot()
    assert "Added 0 rows" in command(f"{SWEEP} 5").out and snapshot() == before
    assert "Added 0 rows" in command(f"{SWEEP} 3").out and snapshot() == before
    assert "Added 6 rows" in command(f"{SWEEP} 8").out
    assert all(snapshot()[name] == data for name, data in before.items() if "part" in name)
    assert_same_rows(pd.read_parquet("out"), by_run(queue, 8))
    manifest = json.loads(Path("out/_manifest.json").read_text())
    assert manifest["seeds"] == 8 and manifest["devices"] == ["CPU (2 devices)"]
    assert manifest["scenario"] == json.loads(queue.read_text())


def test_shards_in_one_folder_or_copied_together_give_all_rows_once(command, queue):
    assert "Added 5 rows" in command(f"{SWEEP} 7 --shard 0/3").out
    [missing] = open_sweep(Path("out")).read()[1]
    assert "9 of 14 rows are missing, from shards 1/3, 2/3" in missing
    command(f"sweep queue.json --out elsewhere {GRID} --seeds 7 --shard 2/3")
    shutil.copytree("elsewhere", "out", dirs_exist_ok=True)
    assert "from shard 1/3." in open_sweep(Path("out")).read()[1][0]
    for shard in range(2):  # divided in another way
        command(f"{SWEEP} 7 --shard {shard}/2")
    assert_same_rows(pd.read_parquet("out"), by_run(queue, 7))
    assert open_sweep(Path("out")).read()[1] == []

    shutil.copy(next(Path("elsewhere").glob("part*")), "out/copy.parquet")
    rows, [doubled] = open_sweep(Path("out")).read()
    assert len(rows) == 14 and "more than once" in doubled


@pytest.mark.parametrize("points, seeds, count", [(1, 10, 3), (2, 4, 8), (6, 50, 4), (7, 3, 40)])
def test_shards_are_even_and_do_not_overlap(points, seeds, count, monkeypatch):
    monkeypatch.setattr(experiment, "_WINDOW", 4)
    taken, sizes = [], []
    for number in range(count):
        pending = experiment.Pending(points, range(9, 9 + seeds), experiment.Shard(number, count))
        sizes.append(pending.left)
        while pending.left:
            taken += zip(*map(np.ndarray.tolist, pending.take(3)), strict=True)
    assert sorted(taken) == [(point, 9 + seed) for point in range(points) for seed in range(seeds)]
    assert max(sizes) - min(sizes) <= 1


def test_a_sweep_goes_on_after_ctrl_c_and_after_it_is_killed(command, queue, tmp_path):
    seeds, out = 60, tmp_path / "out"
    for how, status in (signal.SIGINT, 130), (signal.SIGKILL, -9):
        (waiting := tmp_path / "waiting").unlink(missing_ok=True)
        line = f"{SWEEP} {seeds}".split()
        with started("-c", EAGER, *line, folder=tmp_path) as process:
            wait_for(waiting.exists, process)
            process.send_signal(signal.SIGSTOP)
            for other in "", "--shard 1/2":
                second = command(f"{SWEEP} {seeds} {other}")
                assert second.status == 2 and "another process is computing" in second.err
            process.send_signal(how)
            process.send_signal(signal.SIGCONT)
            assert process.wait() == status
        log = Path(process.log).read_text()
        assert "Traceback" not in log and ("same command goes on" in log) == (status > 0)
        assert 0 < len(pd.read_parquet(out)) < 2 * seeds
    (out / ".part-0000-0000000009.parquet.77.tmp").write_text("half of a part")
    assert command(f"{SWEEP} {seeds}").status == 0
    assert_same_rows(pd.read_parquet(out), by_run(queue, seeds))
    assert not list(out.glob(".*"))


def test_an_interrupt_that_is_swallowed_still_stops_a_sweep(command, queue, monkeypatch):
    def swallow():
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("gpuvec.cli.sweep.start_backend", swallow)
    done = command(f"{SWEEP} 2")
    assert done.status == 130 and "same command goes on" in done.err


def test_only_shards_of_one_division_run_at_once(tmp_path):
    holder = (
        "from pathlib import Path; from gpuvec.studies.sweeps import run; import time\n"
        "held = run.Locks(Path()); assert held.claim(run.Shard(1, 3)); Path('held').touch()\n"
        "time.sleep(300)"
    )
    with started("-c", holder, folder=tmp_path) as process:
        wait_for((tmp_path / "held").exists, process)
        found = {}
        for shard in (0, 3), (1, 3), (2, 3), (0, 1), (1, 2), (1, 4):
            locks = run.Locks(tmp_path)
            assert not locks.alone()
            found[shard] = locks.claim(experiment.Shard(*shard))
            locks.close()
    assert [shard for shard, claimed in found.items() if claimed] == [(0, 3), (2, 3)]


def test_a_sweep_goes_on_after_the_disk_was_full(command, queue, monkeypatch):
    monkeypatch.setattr(run, "_MOST_ROWS", 4)
    monkeypatch.setattr(runner, "_POOL_BYTES", 0)
    for wait in "_SOONEST", "_LATEST":  # or a slow compilation ends the first part early
        monkeypatch.setattr(run, wait, 3600)

    def fill_up(_):
        if len(list(Path("out").glob("part*"))) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        done = command(f"{SWEEP} 20")
    assert done.status == 1 and "make room on the disk; the rows so far are kept" in done.err
    assert len(snapshot()) == 5 and 8 <= len(pd.read_parquet("out")) < 40
    assert command(f"{SWEEP} 20").status == 0
    assert_same_rows(pd.read_parquet("out"), by_run(queue, 20))


def test_a_different_experiment_is_refused_and_the_same_one_is_not(command, queue):
    command(f"{SWEEP} 2")
    before = snapshot()
    for line, difference in {
        f"{SWEEP} 2 --set hosts.0.count=3": "hosts.0.count is 2 there, and 3 here",
        f"{SWEEP} 2 --seed 7": "the first seed is 1 there, and 7 here",
        "sweep queue.json --out out --seeds 2": f"the grid is '{DURATION}=1s,1500ms' there",
        "sweep no-background --out out --seeds 2": "name is 'queue' there",
        "sweep incast --out out --seeds 2": "the kind is 'pool' there",
    }.items():
        done = command(line)
        assert done.status == 2 and difference in done.err
    assert snapshot() == before

    content = json.loads(queue.read_text()) | {"description": "The same, reworded"}
    queue.write_text(json.dumps(content, indent=2, sort_keys=True))
    assert "Added 2 rows" in command(f"{SWEEP} 3").out


def test_a_sweep_of_an_older_model_goes_on_only_where_its_rows_stand(command, queue, monkeypatch):
    version, columns = simulator.VERSION, simulator.COLUMNS
    column, kind = columns.chief[0], type(gpuvec.load(queue))
    with monkeypatch.context() as patch:  # the older one lacks a column
        fewer = {k: v for k, v in columns.of(gpuvec.load(queue)).items() if k != column}
        patch.setattr(simulator, "COLUMNS", replace(columns, of=lambda _: fewer))
        command(f"{SWEEP} 2")
    before, old = snapshot(), read_manifest(Path("out"))
    assert "an earlier gpuvec made these rows" in command(f"report out --metric {column}").err
    command(f"sweep queue.json --out empty {GRID} --seeds 1 --shard 8/9")
    monkeypatch.setattr(simulator, "VERSION", version + 1)

    with monkeypatch.context() as patch:
        since = property(lambda own: version + ("1500ms" in str(own.document.content)))
        patch.setattr(kind, "unchanged_since", since)
        done = command(f"{SWEEP} 3")
    assert done.status == 2 and snapshot() == before
    assert f"is {version} there, and {version + 1} here" in done.err
    assert f"results differ for {DURATION}=1500ms" in done.err

    assert "Added 2 rows" in command(f"{SWEEP} 3").out
    assert read_manifest(Path("out")) == old.model_copy(update={"seeds": 3})
    done = command(f"report out --metric {column}")
    assert done.status == 0 and f"no column {column}" in done.err and "4 of the rows" in done.err
    means = pd.read_csv("out/_report/summary.csv").query("metric == @column")["mean"]
    assert list(means) == pytest.approx(list(by_run(queue, 3).query("seed == 3")[column]))
    assert_same_rows(pd.read_parquet("out"), by_run(queue, 3).drop(columns=column))
    assert open_sweep(Path("out")).read()[1] == []
    with monkeypatch.context() as patch:
        patch.setattr(kind, "unchanged_since", version + 1)
        assert f"version {version} of the pool model" in open_sweep(Path("out")).read()[1][0]

    command(f"sweep queue.json --out empty {GRID} --seeds 1")
    assert read_manifest(Path("empty")).model_version == version + 1


def test_parts_with_different_columns_are_read_by_those_that_all_have(command):
    command(f"{SWEEP} 2")
    command(f"{SWEEP} 3")
    part, column = max(Path("out").glob("part*")), simulator.COLUMNS.chief[0]
    pq.write_table(pq.read_table(part).drop_columns(column), part)
    rows, problems = open_sweep(Path("out")).read()
    assert len(rows) == 6 and column not in rows and not problems
    assert command("report out --out report").status == 0


def test_a_folder_with_no_rows_yet_takes_a_corrected_command(command):
    assert "Added 0 rows" in command(f"{SWEEP} 1 --shard 8/9").out
    assert "Added 2 rows" in command(f"{SWEEP} 1 --set hosts.0.count=2 --set warmup=1s").out


def test_each_point_that_is_unfinished_gets_its_own_remedy():
    grid = {"faults": [[], [{"host": 0}]]}
    remarks = plan_experiment(gpuvec.load("incast"), 2, None, grid).remarks
    said = "\n".join(remarks.cut_short({0: 1, 1: 2}, 4))
    assert re.search("1 of 4 runs.*; raise time_limit.*\n2 of 4 runs.*whether a fault", said)


def test_an_input_file_is_read_once_and_a_change_to_it_is_noticed(command, tmp_path):
    (tmp_path / "log.csv").write_text("submit,duration,gpus\n0,5,1\n1,5,0\n2,5,1\n")
    write_queue(tmp_path, clients=[], jobs={"file": "log.csv"}, time_limit="6s")
    line = "sweep queue.json --out out --grid hosts.0.count=1,2 --grid warmup=0,1s"
    done = command(line)
    assert done.status == 3 and "4 of 4 runs reached the time limit" in done.err
    assert done.err.count("skipped 1 of 3 rows") == 1
    assert command(line).status == 3
    (tmp_path / "log.csv").write_text("submit,duration,gpus\n0,5,1\n")
    assert "the hash of log.csv is" in command(line).err
    assert open_sweep(Path("out")).read()[1] == []  # it has a copy
    shutil.copy("log.csv", "out/_scenario")
    assert "log.csv has changed since" in open_sweep(Path("out")).read()[1][0]


def test_files_that_are_not_its_own_are_named(command):
    command(f"{SWEEP} 2")
    command("sweep queue.json --out other --seeds 2 --grid clients.0.duration=1s,2s")
    [part, *_] = sorted(Path("out").glob("part*"))
    part.write_bytes(part.read_bytes()[:-20])
    assert f"{part}: cannot read it" in command(f"{SWEEP} 2").err
    shutil.copy(next(Path("other").glob("part*")), part)
    assert f"{part}: not a part of this sweep" in command(f"{SWEEP} 2").err
    part.unlink()
    Path("out/notes.txt").touch()
    done = command(f"{SWEEP} 2")
    assert done.status == 0 and "notes.txt will keep pandas.read_parquet" in done.err
    for text, message in ("{", "not valid JSON"), ('{"version": 3}', "upgrade"), ("[]", "restore"):
        Path("out/_manifest.json").write_text(text)
        assert message in command(f"{SWEEP} 2").err


@pytest.mark.filterwarnings("ignore::gpuvec.InputWarning")  # some points are overloaded
def test_points_with_other_columns_and_values_of_any_type_share_one_schema(
    queue, tmp_path, monkeypatch
):
    monkeypatch.setattr(run, "_MOST_ROWS", 1)
    energy = [None, {"idle": "70W", "busy": "500W"}]
    grid = {"energy": energy, "hosts.0.count": np.arange(1, 3), DURATION: "1s, 2s"}
    rows = gpuvec.sweep(queue, 2, out=tmp_path / "out", grid=grid)
    assert rows["energy"].tolist() == ["null"] * 8 + [json.dumps(energy[1])] * 8
    assert rows["hosts.0.count"].tolist() == ([1] * 4 + [2] * 4) * 2
    assert rows.energy_joules.isna().tolist() == [True] * 8 + [False] * 8
    assert_same_rows(pd.read_parquet(tmp_path / "out"), rows, list(grid))


def test_the_points_of_an_ini_file_are_crossed_with_the_grid(command, tmp_path):
    (tmp_path / "a.ini").write_text(
        "[General]\nnetwork = TwoVlan\nsim-time-limit = 5s\nrepeat = 2\n"
        "**.client*.jobDurationMean = ${d=1s,2s}\n"
    )
    assert command("sweep a.ini --out out --grid network=null --grid warmup=0,1s").status == 0
    rows = pd.read_parquet("out")
    assert rows.groupby(["**.client*.jobDurationMean", "warmup"]).size().tolist() == [2] * 4


@pytest.mark.parametrize(
    "options, message",
    [
        ("--grid warmup", "write PATH=A,B,C"),
        ("--grid warmup=1s,,2s", "a value is empty"),
        ("--grid warmup=1s,1s", "'1s' is listed twice"),
        ("--grid warmup=1s --grid warmup=2s", "names warmup twice"),
        ("--grid warmup=1s,2", "warmup: 2 has no unit"),
        ("--grid warmpu=1s", "did you mean 'warmup'"),
        ("--grid hosts=[{},{}", "a bracket is not matched"),
        ("--grid seed=1,2", "every point has the same seeds"),
        ("--shard 4/4", "I from 0 to N-1"),
        ("--shard 1", "write I/N"),
        ("--seeds 0", "number of seeds is out of range"),
        ("--router both", "a pool has no choice of router"),
        ("--cluster=", "address is empty"),
        ("--out queue.json", "not a folder"),
        ("--out .", "it has other files"),
        (" ".join(f"--grid {key}=1,2,3,4,5,6,7" for key in "abcde"), "16,807 points"),
        ("--seeds 9999999 --grid a=1,2,3,4 --grid b=1,2,3", "119,999,988 rows"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(command, options, message):
    done = command(f"sweep queue.json --out out {options}")
    assert done.status == 2 and message in done.err
    assert [path.name for path in Path().iterdir()] == ["queue.json"]


def test_a_grid_may_not_undo_the_routers():
    with pytest.raises(gpuvec.InputError, match="the grid overrides router"):
        gpuvec.sweep("incast", 2, out="out", router="both", grid={"routing.policy": ["spray"]})

"""A sweep on many machines, with stand-ins for Slurm's arrays and for Lustre's locks."""

import errno
import fcntl
import os
import subprocess
import time
from contextlib import ExitStack

import pandas as pd
import pytest
from places import ROOT
from sweeping import write_queue

import gpuvec
from gpuvec.inputs.files import write_whole
from gpuvec.studies.sweeps.experiment import Shard, plan_experiment
from gpuvec.studies.sweeps.manifest import read_manifest, write_manifest
from gpuvec.studies.sweeps.run import open_folder


@pytest.fixture
def experiment(tmp_path):
    return plan_experiment(gpuvec.load(write_queue(tmp_path)), 32, None, {})


def noflock(*_):
    raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))


def localflock(*_):
    """Each shard is alone on its node, so it gets every lock."""


@pytest.mark.filterwarnings("ignore:.*has no locks")
@pytest.mark.parametrize("locks", [noflock, localflock])
def test_a_starting_shard_leaves_its_siblings_drafts(tmp_path, monkeypatch, experiment, locks):
    monkeypatch.setattr(fcntl, "lockf", locks)
    (out := tmp_path / "out").mkdir()
    (old := out / ".part-0000-0000000009.parquet.77.tmp").touch()
    os.utime(old, (time.time() - 25 * 3600,) * 2)
    with ExitStack() as stack:
        for shard in range(4):  # with one process id, as on four nodes of one image
            stack.enter_context(open_folder(out, experiment, Shard(shard, 4)))
            stack.enter_context(write_whole(out / "_shared")).write(str(shard))
        assert len(list(out.glob(".*.tmp"))) == 4 and not old.exists()
    assert (out / "_shared").read_text() == "0" and not list(out.glob(".*"))


def test_a_device_that_a_sibling_wrote_over_is_recorded_again(tmp_path, experiment):
    out = tmp_path / "out"
    with open_folder(out, experiment, Shard(0, 2)) as folder:
        before = read_manifest(out)
        folder.add(
            pd.DataFrame({"point": [0], "seed": [1], "status": ["ok"]}).assign(
                scenario="queue", digest="0"
            ),
            "1 x H100",
        )
        write_manifest(out, before.model_copy(update={"devices": ["1 x V100"]}))
    assert read_manifest(out).devices == ["1 x H100", "1 x V100"]


@pytest.fixture
def submit(tmp_path, experiment):
    """Runs sweep.slurm for each task, after an earlier array. Gives each shard, or the error."""
    (gpuvec := tmp_path / "gpuvec").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    gpuvec.chmod(0o755)

    def run(tasks, earlier=None, out=("--out", "the out"), **settings):
        if earlier:
            with open_folder(tmp_path / "the out", experiment, Shard(0, earlier)):
                pass
        step, found = getattr(tasks, "step", 1), []
        for task in tasks:
            array = {
                "ID": task,
                "MIN": tasks[0],
                "MAX": tasks[-1],
                "STEP": step,
                "COUNT": len(tasks),
            }
            done = subprocess.run(
                ["bash", ROOT / "scripts" / "sweep.slurm", "a b.json", *out],
                cwd=tmp_path,
                env={"PATH": os.environ["PATH"], "GPUVEC": gpuvec, **settings}
                | {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in array.items()},
                capture_output=True,
                text=True,
            )
            if done.returncode:
                assert (done.returncode, done.stdout) == (2, "")
                return done.stderr
            *words, shard = done.stdout.splitlines()
            assert words == ["sweep", "a b.json", *out, "--shard"]
            found.append(shard)
        return found

    return run


@pytest.mark.parametrize("earlier", [None, 2, 4])
@pytest.mark.parametrize(
    "tasks", [range(4), range(1, 5), range(7, 11), range(10, 30, 5), range(0, 8, 2)]
)
def test_a_whole_array_runs_each_shard_once(submit, tasks, earlier):
    assert sorted(submit(tasks, earlier)) == ["0/4", "1/4", "2/4", "3/4"]


@pytest.mark.parametrize("first", [0, 1])
def test_tasks_that_are_submitted_again_run_the_shards_that_they_had(submit, first):
    had = dict(enumerate(submit(range(first, first + 16)), first))
    assert had[3] == "3/16"  # as the report names it
    for tasks in [3], [3, 7], range(3, 11, 4), [first], [first + 15], range(first, 4), [2, 3, 9]:
        assert submit(tasks, 16) == [had[task] for task in tasks]
    assert submit([3, 7], out=["--out=the out"]) == ["3/16", "7/16"]


def test_the_number_of_shards_can_be_given(submit):
    assert submit([3, 7], GPUVEC_SHARDS="16") == ["3/16", "7/16"]
    assert submit([0, 1], 16, GPUVEC_SHARDS="2") == ["0/2", "1/2"]


@pytest.mark.parametrize(
    "tasks, earlier, shards, message",
    [
        ([3], None, "", "set GPUVEC_SHARDS to its size"),
        ([3, 7], None, "", "set GPUVEC_SHARDS to its size"),
        ([3, 17], 16, "", "number them from 0 to 15"),
        ([0, 16], 16, "", "number them from 0 to 15"),
        (range(4), None, "2", "unset it, or submit fewer"),
        (range(4), None, "four", "set it to the number of shards"),
    ],
)
def test_a_task_whose_shard_is_in_doubt_runs_nothing(submit, tasks, earlier, shards, message):
    assert message in submit(tasks, earlier, GPUVEC_SHARDS=shards)

"""What a cluster's node differs in: limits on memory, a read-only home, and a GPU's settings."""

import math
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import jax
import pandas as pd
import pytest
from compiling import XLA_FLAGS
from helpers import ROOT
from jaxlib.xla_client import generate_pjrt_gpu_plugin_options
from packaging.requirements import Requirement
from sweeping import write_queue

import gpuvec
from gpuvec.runtime import batch, blocks, devices, process

UNLIMITED = 9223372036854771712  # as version 1 of cgroups writes it
V1, V2 = "sys/fs/cgroup/memory", "sys/fs/cgroup"
CGROUPS = {
    "none": ({}, math.inf),
    "slurm, version 2": (
        {
            "proc/self/cgroup": "0::/slurm/job/step",
            f"{V2}/slurm/memory.max": 9000,
            f"{V2}/slurm/job/memory.max": 5000,
            f"{V2}/slurm/job/step/memory.max": "max",
        },
        4900,
    ),
    "slurm, version 1 beside an empty version 2": (
        {
            "proc/self/cgroup": "5:cpu,cpuacct:/other\n4:memory:/slurm/uid_7/job_8/step_0\n0::/",
            f"{V1}/memory.limit_in_bytes": UNLIMITED,
            f"{V1}/other/memory.limit_in_bytes": 1,
            f"{V1}/slurm/uid_7/job_8/memory.limit_in_bytes": 5000,
            f"{V1}/slurm/uid_7/job_8/step_0/memory.limit_in_bytes": UNLIMITED,
        },
        4900,
    ),
    "a container that sees only its own group": (
        {"proc/self/cgroup": "4:memory:/docker/a:b", f"{V1}/memory.limit_in_bytes": 3000},
        2900,
    ),
    "other processes of the job, version 1": (
        {
            "proc/self/cgroup": "4:memory:/job/task",
            f"{V1}/job/memory.limit_in_bytes": 5000,
            f"{V1}/job/memory.stat": "rss 0\ntotal_cache 900\ntotal_rss 4000\ntotal_rss_huge 0",
            f"{V1}/job/task/memory.limit_in_bytes": 2000,
        },
        1000,
    ),
    "other processes of the job, version 2": (
        {
            "proc/self/cgroup": "0::/job",
            f"{V2}/job/memory.max": 5000,
            f"{V2}/job/memory.stat": "anon 4000\nfile 900\nanon_thp 0\ninactive_anon 7",
        },
        1000,
    ),
}


@pytest.mark.parametrize("files, room", CGROUPS.values(), ids=CGROUPS)
def test_a_job_has_the_least_room_of_the_cgroups_above_it(tmp_path, files, room):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert devices._job_room(100, tmp_path) == room


@pytest.mark.parametrize(
    "settings, share",
    [
        ({}, 0.2),
        ({"XLA_CLIENT_MEM_FRACTION": "0.5"}, 0.4),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": ".9"}, 0.08),
        ({"XLA_CLIENT_MEM_FRACTION": "0.95", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}, 0.2),
    ],
)
def test_the_engines_process_starts_in_the_gpu_memory_that_is_left(monkeypatch, settings, share):
    started = {}
    monkeypatch.setattr(os, "environ", settings)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(
        process,
        "subprocess",
        SimpleNamespace(DEVNULL=0, Popen=lambda _, **given: started.update(given)),
    )
    process._start(runs_jax=True)[1].close()
    monkeypatch.setattr(os, "environ", started["env"])
    options = generate_pjrt_gpu_plugin_options()
    assert (options["memory_fraction"], options["preallocate"]) == (share, False)


@pytest.mark.parametrize("named", [False, True])
def test_xla_is_given_no_cache_of_its_own_since_it_must_be_able_to_write_there(tmp_path, named):
    program = (
        "from gpuvec.runtime.devices import start_backend; from jax._src import compiler\n"
        "start_backend(); options = compiler.get_compile_options(1, 1).executable_build_options\n"
        "print(repr(options.debug_options.xla_gpu_per_fusion_autotune_cache_dir))"
    )
    settings = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    settings["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path)
    if not named:
        del settings["JAX_COMPILATION_CACHE_DIR"]
    assert subprocess.check_output([sys.executable, "-c", program], env=settings) == b"''\n"


def test_a_sweep_runs_from_a_bare_checkout_where_no_cache_can_be_made(tmp_path):
    for name in "gpuvec", "scenarios":
        shutil.copytree(ROOT / name, tmp_path / name)
    (packages := tmp_path / "packages").mkdir()  # all that are installed, but for gpuvec
    for entry in Path(pd.__file__).parents[1].iterdir():
        if "gpuvec" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    settings = {
        "PYTHONPATH": packages,
        "XDG_CACHE_HOME": write_queue(tmp_path),
        "JAX_PLATFORMS": "cpu",
        "XLA_FLAGS": XLA_FLAGS,
    }
    line = [sys.executable, "-S", "-m", "gpuvec", "sweep", "queue.json", "--out=out", "--seeds=2"]
    subprocess.run(line, cwd=tmp_path, env=settings, check=True)
    assert len(pd.read_parquet(tmp_path / "out")) == 2


def test_typer_is_one_that_finds_a_missing_argument_with_click_8_3():
    """Up to 0.17, it passes None to the command."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    [typer] = [own for own in map(Requirement, project["dependencies"]) if own.name == "typer"]
    assert "0.17.5" not in typer.specifier


def test_no_empty_array_enters_a_devices_program_since_that_crashes_jaxlib_0_11(
    tmp_path, monkeypatch
):
    entering, shard_map = [], jax.shard_map

    def watched(*given, **options):
        def call(*arguments):
            entering.extend(leaf.size for leaf in jax.tree.leaves(arguments))
            return shard_map(*given, **options)(*arguments)

        return call

    monkeypatch.setattr(jax, "shard_map", watched)
    monkeypatch.setattr(blocks, "programs", batch.programs.__wrapped__)  # so it traces anew
    assert len(gpuvec.run(write_queue(tmp_path), 2)) == 2  # which has no arrays for a network
    assert min(entering) > 0

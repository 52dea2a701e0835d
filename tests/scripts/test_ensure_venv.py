"""scripts/ensure-venv, in a copy of the checkout, with stand-ins for every tool that it asks."""

import shutil
import subprocess

import pytest
from helpers import ROOT

REAL = "bash", "cat", "cksum", "cp", "dirname", "echo", "mkdir", "sed", "sleep", "sort", "xargs"
# Its second copy is the environment's. It notes the extras of each installation.
PYTHON = """
case "$*" in
  "-m venv "*) mkdir -p "$3/bin"; cp "$0" "$3/bin/python" ;;
  "-m pip install"*)
    [[ -z $OFFLINE ]] || exit 1
    sleep "${SLOW:-0}"; all=$*; echo "[${all##*[}" >>"$LOG" ;;
esac
"""
H100, V100 = ["580.65.06, 9.0"], ["580.65.06, 7.0"]


class Checkout:
    def __init__(self, folder):
        self.root, self.tools, self.log = folder / "a checkout", folder / "bin", folder / "log"
        (self.root / "scripts").mkdir(parents=True)
        self.tools.mkdir()
        self.log.touch()
        for name in "pyproject.toml", "scripts/ensure-venv":
            shutil.copy(ROOT / name, self.root / name)
        for name in REAL:
            (self.tools / name).symlink_to(shutil.which(name))
        self.tool("python3", PYTHON)

    def tool(self, name, text=""):
        (self.tools / name).write_text(f"#!/usr/bin/env bash\n{text}\n")
        (self.tools / name).chmod(0o755)

    def gpus(self, cards):
        drivers, capabilities = (
            " ".join(x) for x in zip(*(c.split(", ") for c in cards), strict=True)
        )
        answer = f"[[ $1 == *compute_cap ]] && set -- {capabilities} || set -- {drivers}"
        self.tool("nvidia-smi", f'{answer}; printf "%s\\n" "$@"')

    def start(self, *extras, **settings):
        return subprocess.Popen(
            [self.root / "scripts" / "ensure-venv", *extras],
            env={"PATH": self.tools, "LOG": self.log, **settings},
            stderr=subprocess.PIPE,
            text=True,
        )

    def ensure(self, *extras, **settings):
        with self.start(*extras, **settings) as process:
            return process.communicate()[1], process.returncode

    @property
    def installed(self):
        return self.log.read_text().split()


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.mark.parametrize(
    "cards, extra",
    [
        (H100, "cuda13"),
        (["580.65.06, 7.5"], "cuda13"),
        (["590.1, 12.0", "590.1, 10.0"], "cuda13"),
        (["575.57.08, 9.0"], "cuda12"),
        (V100, "cuda12"),
        (["580.65.06, 10.0", *V100], "cuda12"),
        (["580.65.06, unknown"], "cuda12"),
    ],
)
def test_the_extra_suits_the_driver_and_the_oldest_card(checkout, cards, extra):
    checkout.gpus(cards)
    assert checkout.ensure()[1] == 0 and checkout.installed == [f"[dev,{extra}]"]


@pytest.mark.parametrize(
    "slurm, named, extras",
    [
        (False, [], "[dev]"),
        (True, [], "[dev,cuda12]"),
        (True, ["cpu"], "[dev]"),
        (True, ["cuda13"], "[dev,cuda13]"),
        (False, ["energy-cuda13"], "[dev,cuda13,energy-cuda13]"),
    ],
)
def test_an_environment_from_a_login_node_serves_offline_gpu_nodes(checkout, slurm, named, extras):
    if slurm:
        checkout.tool("sbatch")
    assert checkout.ensure(*named)[1] == 0
    checkout.gpus(H100)
    assert checkout.ensure(OFFLINE="1") == ("", 0)
    assert checkout.ensure(OFFLINE="1", SLURM_ARRAY_TASK_ID="0") == ("", 0)
    assert checkout.installed == [extras]


def test_extras_are_added_and_kept_but_a_task_of_an_array_installs_nothing(checkout):
    said, status = checkout.ensure(SLURM_ARRAY_TASK_ID="3")
    assert status == 2 and "run scripts/ensure-venv before you submit" in said
    checkout.ensure()
    checkout.ensure("cuda13")
    with (checkout.root / "pyproject.toml").open("a") as file:
        file.write("\n")
    said, status = checkout.ensure(SLURM_ARRAY_TASK_ID="3")
    assert status == 0 and "out of date" in said
    assert checkout.installed == ["[dev]", "[dev,cuda13]"]
    checkout.ensure()
    assert checkout.installed[2:] == ["[dev,cuda13]"]


def test_a_wrong_extra_is_refused_and_a_failed_installation_is_tried_again(checkout):
    said, status = checkout.ensure("cuda11")
    assert status == 2 and "choose from: cpu cluster cuda12 cuda13" in said
    assert checkout.ensure("cuda12", OFFLINE="1")[1] == 1
    assert checkout.ensure("cuda12")[1] == 0
    said, status = checkout.ensure("energy-cuda13")
    assert status == 2 and "cannot share an environment" in said
    assert checkout.installed == ["[dev,cuda12]"]


@pytest.mark.skipif(not shutil.which("flock"), reason="needs flock")
def test_commands_that_start_together_on_nfs_install_once(checkout):
    # NFS gives an exclusive lock only on a descriptor that can be written.
    checkout.tool("flock", f'echo >&"$1" || exit 65; exec {shutil.which("flock")} "$1"')
    together = [checkout.start(SLOW="0.5") for _ in range(3)]
    assert [(each.communicate(), each.returncode)[1] for each in together] == [0, 0, 0]
    assert checkout.installed == ["[dev]"]


def test_a_file_system_with_no_locks_is_no_obstacle(checkout):
    checkout.tool("flock", "exit 71")
    assert checkout.ensure()[1] == 0 and checkout.installed == ["[dev]"]

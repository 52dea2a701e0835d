"""scripts/gpu-check: its judgement, steps that end badly, and a node that lacks packages."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import distribution, packages_distributions
from pathlib import Path

import gpu_check
import gpu_check_steps
import gpu_check_wheels
import psutil
import pytest
from gpu_check import Step
from places import ROOT, SUPPORT
from sweeping import wait_for

import gpuvec
from gpuvec.inputs.document import bundled

LACKING = (
    *("pydantic", "pydantic_core", "annotated_types", "typing_inspection"),
    *("typing_extensions", "platformdirs"),
)
# What docs/gpu-nodes.md asks of a node, and what is packed for it.
ON_A_NODE = {
    *("jax", "numpy", "scipy", "pandas", "psutil", "rich", "typer", "nvidia-ml-py"),
    *("pydantic", "platformdirs"),
}
WITHOUT = """
import json, sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
import gpu_check_steps as steps
from compiling import compile_quickly
from gpu_check import golden_cases
compile_quickly()
print(json.dumps([*steps.replay("gpu-share-min", {}), *steps.check_digests(golden_cases()[:1])]))
import gpuvec.cli.main, gpuvec.energy.calibration.flow
"""
STAND_IN = """
import json, os, signal, subprocess, sys, time
step, report = sys.argv[1], lambda **part: print("report", json.dumps(part), flush=True)
if step == "find_device":
    report(device={"platform": "gpu", "kind": "a stand-in"})
    sys.exit()
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
report(children=[child.pid])
if step == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if step in ("hang", "stubborn"):
    time.sleep(600)
elif step.startswith("SIG"):
    os.kill(os.getpid(), getattr(signal, step))
elif step == "raise":
    raise RuntimeError("out of memory")
elif step == "wrong":
    report(wrong_digests=["a case"])
elif step == "look":
    report(seen=json.load(open(json.loads(sys.argv[2])[0])))
"""


def test_a_wrong_digest_is_told_from_a_right_one_and_from_an_error(replayed):
    right = gpu_check.golden_cases()[0]
    cases = [right, right | {"digests": right["digests"][::-1]}, right | {"scenario": "absent"}]
    found = {
        key: text for part in gpu_check_steps.check_digests(cases) for key, [text] in part.items()
    }
    assert found["right_digests"] == "allreduce-small, {'routing.policy': 'ecmp'}"
    assert found["wrong_digests"].startswith(found["right_digests"])
    assert "no such file" in found["errors"]


def test_a_difference_from_the_replay_is_an_error(monkeypatch):
    monkeypatch.setattr(gpuvec, "replay", lambda *_: gpuvec.Verdict({}, "flow 3 ends later"))
    [part] = gpu_check_steps.replay("incast", {})
    assert part == {"errors": ["incast: the engine and the replay differ: flow 3 ends later"]}


@pytest.mark.parametrize(
    ("kind", "rate", "fails"),
    [("NVIDIA H100 80GB HBM3", 0.9e9, 1), ("NVIDIA H100 80GB HBM3", 1e9, 0), ("Tesla T4", 1e8, 0)],
)
def test_the_speed_floor_holds_for_an_h100(kind, rate, fails):
    benchmark = [{"router": "spray", "chunk_hops_per_s": rate}]
    report = {"device": {"kind": kind}, "errors": [], "benchmark": benchmark}
    assert len(gpu_check.failures(report)) == fails


@pytest.mark.parametrize("digests, fails", [("aa", 0), ("ab", 1)])
def test_the_fat_trees_first_seed_is_the_same_in_both_timings(digests, fails):
    report = {"errors": [], "benchmark": [{"digest": digest} for digest in digests]}
    assert len(gpu_check.failures(report)) == fails


def test_the_most_valuable_steps_come_first_and_every_golden_case_is_planned():
    steps, golden = list(gpu_check.plan(rehearsal=False)), gpu_check.golden_cases()
    assert list(dict.fromkeys(step.function for step in steps)) == [
        *("replay_fat_tree", "replay", "time_fat_tree", "time_permutation", "time_golden"),
        *("energy", "check_digests"),
    ]
    planned = [step.arguments[0] for step in steps if step.function == "time_golden"]
    planned += [case for step in steps if not step.needed for case in step.arguments[0]]
    assert sorted(planned, key=str) == sorted(golden, key=str)
    assert {case["scenario"] for case in golden} == set(bundled())


def test_the_fat_tree_has_a_permutation_of_its_hosts():
    flows = gpu_check_steps.fat_tree_permutation(1000).tasks
    assert sorted(flows.src) == sorted(flows.dst) == list(range(1024))
    assert (flows.src != flows.dst).all()


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Checks a stand-in for a GPU with these steps. Gives the exit status and the saved report."""
    (steps := tmp_path / "steps.py").write_text(STAND_IN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gpu_check, "STEPS", steps)
    monkeypatch.setattr(gpu_check, "GRACE_S", 0.2)
    monkeypatch.setattr(gpu_check, "supply", lambda _: [])

    def run(planned):
        monkeypatch.setattr(gpu_check, "plan", lambda _: planned)
        status = gpu_check.check_node(tmp_path / "out", rehearsal=False)
        report = json.loads((tmp_path / "out" / "gpu-check.json").read_text())
        wait_for(lambda: not any(map(running, report.get("children", []))))
        return status, report

    return run


def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def outcomes(report):
    return [step["outcome"] for step in report["steps"][1:]]


def test_a_step_that_crashes_is_reported_at_once_and_the_rest_go_on(check, capsys):
    bad = [Step(name, name) for name in ("SIGSEGV", "SIGKILL", "raise", "wrong")]
    status, report = check([*bad, Step("last", "look", ("out/gpu-check.json",))])
    assert status == 1 and outcomes(report) == ["failed"] * 4 + ["passed"]
    assert report["failures"] == [
        f"SIGSEGV: crashed ({signal.strsignal(signal.SIGSEGV)})",
        f"SIGKILL: crashed ({signal.strsignal(signal.SIGKILL)})",
        "raise: RuntimeError: out of memory",
        "a case",
    ]
    assert report["finished"] and not report["seen"]["finished"]
    assert report["seen"]["failures"] == report["failures"]
    printed = capsys.readouterr().out
    assert printed.index("FAILED: SIGSEGV") < printed.index("] SIGKILL")


def test_a_step_that_hangs_is_ended_and_the_rest_go_on(check, monkeypatch):
    def plan():
        monkeypatch.setattr(gpu_check, "STEP_S", 2)
        yield Step("one", "stubborn", needed=False)
        monkeypatch.setattr(gpu_check, "STEP_S", 120)
        yield Step("two", "fine")

    status, report = check(plan())
    assert (status, report["failures"]) == (1, ["one: out of time"])
    assert outcomes(report) == ["failed", "passed"]


@pytest.mark.parametrize("needed", [False, True])
def test_only_the_golden_cases_may_be_left_when_time_is_up(check, monkeypatch, needed):
    monkeypatch.setattr(gpu_check, "BUDGET_S", 4)
    status, report = check([Step("one", "hang", needed=False), Step("two", "fine", needed=needed)])
    assert (status, report["failures"]) == ((1, ["two: out of time"]) if needed else (0, []))
    assert outcomes(report)[0] == "out of time"


def write_wheel(name, folder):
    """Of a package that is installed here."""
    package = distribution(name)
    [tag, *_] = [x[5:] for x in package.read_text("WHEEL").splitlines() if x.startswith("Tag: ")]
    with zipfile.ZipFile(folder / f"{name}-{package.version}-{tag}.whl", "w") as wheel:
        for file in package.files:
            if file.suffix != ".pyc":
                wheel.write(file.locate(), file)


@pytest.mark.skipif(sys.platform != "linux", reason="the wheels are for Linux")
@pytest.mark.slow
def test_it_starts_on_an_offline_node_with_the_wheels_that_it_packed(tmp_path):
    checkout, index, packages = (tmp_path / name for name in ("checkout", "index", "packages"))
    for name in "gpuvec", "scripts":
        shutil.copytree(ROOT / name, checkout / name)
    shutil.copy(ROOT / "pyproject.toml", checkout)
    index.mkdir()
    for name in LACKING:
        write_wheel(name, index)
    packages.mkdir()
    for entry in Path(psutil.__file__).parents[1].iterdir():
        if not entry.name.startswith(LACKING) and "gpuvec" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "node"], check=True)
    node = {"PATH": f"{tmp_path}/node/bin:{os.defpath}", "JAX_PLATFORMS": "cpu"}
    node |= {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull, "PYTHONPATH": packages}

    def gpu_check(*arguments, **settings):
        line = [checkout / "scripts" / "gpu-check", *arguments]
        done = subprocess.run(line, env=node | settings, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done.returncode, done.stdout + done.stderr

    pack = ["--pack", f"3.{sys.version_info.minor}", "--machine", os.uname().machine]
    status, said = gpu_check(tmp_path / "out")
    assert status == 2 and f"run `scripts/gpu-check {' '.join(pack)}`" in said
    status, said = gpu_check(*pack, PIP_FIND_LINKS=index)
    assert status == 0 and said.startswith("6 wheels")
    status, said = gpu_check(*pack)
    assert status == 2 and "pack where there is a network" in said

    status, said = gpu_check(tmp_path / "out")
    report = json.loads((tmp_path / "out" / "gpu-check.json").read_text())
    assert status == 1 and "JAX sees no GPU" in said and report["device"]["platform"] == "cpu"
    assert sorted(name.split("-")[0] for name in report["wheels"]) == sorted(LACKING)

    (checkout / ".wheels" / report["wheels"][0]).write_text("cut short")
    status, said = gpu_check(tmp_path / "out")
    assert status == 2 and "it is damaged" in said


def test_its_steps_need_none_of_gpuvecs_other_dependencies():
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    others = {re.split(r"[^\w-]", need)[0] for need in needs} - ON_A_NODE
    absent = [
        name for name, of in packages_distributions().items() if others & {*map(str.lower, of)}
    ]
    assert {"matplotlib", "pyarrow"} <= {*absent}
    paths = {"PYTHONPATH": f"{ROOT}:{ROOT / 'scripts' / 'lib'}:{SUPPORT}", "JAX_PLATFORMS": "cpu"}
    said = subprocess.check_output([sys.executable, "-c", WITHOUT, *absent], env=os.environ | paths)
    assert [list(part) for part in json.loads(said)] == [["equal_to_replay"], ["right_digests"]]


@pytest.mark.parametrize("version", ["3.9", "312", "3.12.3"])
def test_a_python_that_cannot_be_packed_for_is_refused(version):
    with pytest.raises(gpu_check_wheels.SetupError, match="give the node's Python"):
        gpu_check_wheels.pack(version, "x86_64")

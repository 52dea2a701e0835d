"""The command, as a user runs it."""

import json
import re
import subprocess
import sys

import pandas as pd
import pytest
from helpers import ROOT

import gpuvec
from gpuvec.fabric.packet.replay import links
from gpuvec.inputs.document import bundled
from gpuvec.runtime import devices


def test_the_table_has_means_intervals_and_the_paired_change(command):
    options = "--router ecmp,spray --seeds 4 --set workloads.0.size=256KiB"
    status, out, _ = command(f"run congested {options}")
    assert status == 0 and "congested: seeds 1 to 4 on CPU (2 devices)" in out
    scenario = gpuvec.load("congested", {"workloads.0.size": "256KiB"}, router="ecmp,spray")
    means = gpuvec.run(scenario, 4).groupby("router").completion_us.mean()
    line = re.search(r"Completion \(us\) +(\S+) ± \S+ +(\S+) ± \S+ +(\S+)% ± \S+", out)
    expected = means.ecmp, means.spray, 100 * (means.spray / means.ecmp - 1)
    assert tuple(map(float, line.groups())) == pytest.approx(expected, rel=0.005)


@pytest.mark.engine
def test_json_lines_are_the_rows_and_the_detail_is_in_input_order(command):
    status, out, err = command("run allreduce-small --seed 5 --seeds 2 --json --detail d/flows.csv")
    assert status == 0 and "CPU" in err
    assert json.loads(out.splitlines()[0])["ecn_marks"] is None
    rows = pd.DataFrame(map(json.loads, out.splitlines())).astype(
        {"ecn_marks": float, "utilization_cores": float}
    )
    assert list(rows.pop("origin")) == [{"scenario": "allreduce-small"}] * 2
    pd.testing.assert_frame_equal(rows, gpuvec.run("allreduce-small", [5, 6]), check_exact=True)
    documented = re.findall(r"`(\w+)`", (ROOT / "docs" / "results.md").read_text())
    detail = pd.read_csv("d/flows.csv")
    assert {*rows, *detail} <= set(documented)
    assert list(detail)[:7] == ["seed", "flow", "src", "dst", "bytes", "start_us", "end_us"]
    assert (
        detail.seed.tolist() == [5] * 112 + [6] * 112 and detail.flow.tolist() == [*range(112)] * 2
    )
    assert detail.groupby("seed").end_us.max().tolist() == rows.completion_us.tolist()
    pd.testing.assert_frame_equal(detail, gpuvec.detail("allreduce-small", 2, seed=5))


def test_unfinished_flows_give_status_3_and_no_mean(command):
    status, out, err = command("run allreduce-small --set time_limit=50us --json")
    row = json.loads(out)
    assert (status, row["status"], row["completion_us"]) == (3, "time_limit", None)
    assert "1 of 1 runs reached the time limit" in err
    assert re.search(
        "Completion.*unfinished", command("run allreduce-small --set time_limit=50us").out
    )
    assert command("replay allreduce-small --set time_limit=50us").status == 3


def test_a_column_that_one_variant_lacks_is_not_called_unfinished(command):
    out = command("run allreduce-small --control fixed,ecn").out
    assert re.search(r"ECN marks +- +\d", out) and "unfinished" not in out


def test_replay_exits_with_0_when_equal_and_1_when_not(command, monkeypatch):
    status, out, _ = command("replay allreduce-small --events e.csv")
    assert status == 0 and f"equal: {len(pd.read_csv('e.csv')):,} events" in out
    monkeypatch.setattr(links.Link, "wire_ps", lambda self, size: 300_000)
    status, out, _ = command("replay allreduce-small")
    assert status == 1 and "differ, first at event 9\n  engine: 0 ns, send, flow 0" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run congested --set topology.bufer=1MiB", "did you mean 'buffer'"),
        ("run congested --set topology.uplink_bandwidth=[1Gbps,2Gbps]", "2 rates for 4 spines"),
        ("run congested --set buffer", "write PATH=VALUE"),
        ("run congested --router ecmp,sprey", "did you mean 'spray'"),
        ("run congested --seeds 0", "number of seeds is out of range"),
        ("run congested --seeds 999999999999", "number of seeds is out of range"),
        ("run congested --seed 4294967295 --seeds 2", "a seed is out of range"),
        ("run congested --seeds 9000000 --detail d.csv", "would need about"),
        ("run congested --detail mine.json", "could replace an input"),
        ('run congested --set topology={"leaves":2,"leaves":4}', "'leaves' appears twice"),
        (
            "run incast --set topology.bandwidth=10Mbps --set topology.buffer=16MiB "
            "--set transport.window=1MiB",
            "the limit is 8s",
        ),
        ("run congested --detail .", "cannot write it"),
        ("replay congested --router both --events e.csv", "name just one router"),
        ("scenarios incats", "did you mean 'incast'"),
    ],
)
def test_bad_input_gets_status_2_and_one_line(command, tmp_path, line, message):
    status, out, err = command(line)
    err = re.sub(r"warning: .*(cannot finish|a long run).*\n", "", err)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("error: ") and message in err
    assert not list(tmp_path.iterdir())


def test_the_detail_never_replaces_redirected_output(tmp_path):
    run = [sys.executable, "-m", "gpuvec", "run", "incast", "--detail", tmp_path / "out"]
    with (tmp_path / "out").open("w") as out:
        done = subprocess.run(run, stdout=out, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "standard output goes there already" in done.stderr


def test_the_release_has_stored_samples(command):
    status, out, _ = command("--version")
    [release] = re.findall(r"^gpuvec (\d+\.\d+)\.\d+\n$", out)
    assert status == 0 and (ROOT / "tests" / "stored" / release / "sweep").is_dir()


def test_a_printed_scenario_can_be_copied_and_run_under_any_name(command, tmp_path):
    assert [line.split()[0] for line in command("scenarios").out.splitlines()] == list(bundled())
    (tmp_path / "[red]:x:.json").write_text(command("scenarios allreduce-small").out)
    status, out, _ = command("run [red]:x:.json")
    assert status == 0 and out.startswith("[red]:x:: seed 1")


@pytest.mark.parametrize(
    ("listing", "warns"), [("GPU 0: NVIDIA H100", True), ("No devices", False)]
)
def test_a_gpu_that_jax_cannot_use_is_warned_of(command, tmp_path, monkeypatch, listing, warns):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    assert devices._has_nvidia_gpu() == warns
    assert ("GPU that JAX cannot use" in command("run allreduce-small").err) == warns

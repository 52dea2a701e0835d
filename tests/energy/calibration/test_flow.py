"""The whole calibration, with stand-ins for CuPy, NVML and `ncu` in its own processes."""

import json
import os
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import fake_cupy
import gpu_check
import psutil
import pytest
from places import ROOT, SUPPORT

import gpuvec
from gpuvec.energy.calibration import flow, nsight
from gpuvec.energy.calibration.card import plan
from gpuvec.energy.calibration.folder import load_calibration
from gpuvec.energy.counts import TERMS
from gpuvec.energy.suite.catalogue import benchmarks
from gpuvec.energy.suite.microbenchmark import describe_card
from gpuvec.runtime.process import Worker

FMA, DRAM = "fp32_fma_x256", "dram_load16_x32"  # the kernels of two quick benchmarks
CALIBRATE = "energy calibrate --quick --out cal"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Sets what the stand-ins do."""
    folders = [str(SUPPORT / "stand_ins"), str(SUPPORT)]
    monkeypatch.setattr(sys, "path", [*folders, *sys.path])
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([*folders, str(ROOT)]))
    monkeypatch.setattr(flow, "QUICK", flow.Pace(0.05, 0.6, 0.6, 100, 200, 30))
    monkeypatch.setattr(flow, "_COUNTED_AT_ONCE", 4)
    path = os.environ["PATH"]

    def have(ncu=True, **settings):
        monkeypatch.setenv("PATH", os.pathsep.join([folders[0], path]) if ncu else str(tmp_path))
        monkeypatch.setenv("STAND_IN", json.dumps({"log": str(tmp_path / "launches"), **settings}))

    return have


def by_name(table, column):
    return dict(zip(table.names, column, strict=True))


def test_a_calibration_measures_the_right_card_and_ends_in_a_model(command, machine):
    machine(throttled=[DRAM])
    status, out, err = command(CALIBRATE)
    assert status == 0 and "9 runs, of which" in out and "0 failed" in out, err
    assert "dram_load16: throttled by the power cap" in out and "drifted by" in out
    table = load_calibration(Path("cal"))
    # NVML's first card draws 999 W, and CUDA's is its second.
    watts = by_name(table, table.joules / table.seconds)
    assert (watts["fp32_fma"], watts["dram_load16"]) == pytest.approx((330, 350), rel=0.1)
    assert table.idle_watts == pytest.approx(70, rel=0.1)
    assert 0.0019 < by_name(table, table.seconds)["fp32_fma"] < 0.0033
    assert (
        list(table.counts) == list(TERMS) and by_name(table, table.roles)["stencil"] == "workload"
    )
    stalls = by_name(table, table.counts["stall"])
    assert (stalls["fp32_fma"], stalls["dram_load16"]) == (len(FMA) * 1e6, len(DRAM) * 1e6)
    model = gpuvec.energy.load_model("cal/model.json")
    assert (model.gpu, model.training_kernels) == ("NVIDIA H100 80GB HBM3", 4)

    for change, message in [({"quick": False}, "without --quick"), ({"uuid": "x"}, "another GPU")]:
        manifest = json.loads(Path("cal/calibration.json").read_text())
        Path("cal/calibration.json").write_text(json.dumps(manifest | change))
        status, _, err = command(CALIBRATE)
        assert status == 2 and message in err
    Path("cal/runs/int_add.json").write_text("{")
    assert "int_add.json: damaged" in command("energy fit cal --out m.json").err
    Path("cal/calibration.json").write_text('{"version": 2}')
    assert "reads format 1; upgrade it" in command("energy fit cal --out m.json").err


def test_it_survives_failing_kernels_and_goes_on_where_it_stopped(command, machine):
    machine(fail=[DRAM], crash=["int_add_x256"])
    status, out, err = command(CALIBRATE)
    assert status == 0 and "7 runs" in out and "2 failed" in out, err
    assert "could not measure dram_load16: CUDARuntimeError: cudaErrorIllegalAddress" in err
    assert "could not measure int_add: its process ended with status 1" in err
    assert "could not count dram_load16" in err and "2 runs are missing" in err
    before = {path: path.stat().st_mtime_ns for path in Path("cal").glob("*/*.json")}
    assert len(before) == 7 + 4

    machine()
    status, out, err = command(CALIBRATE)
    assert status == 0 and "9 runs" in out and "are missing" not in err
    assert {path: path.stat().st_mtime_ns for path in before} == before
    assert len(load_calibration(Path("cal")).names) == 6


def test_without_nsight_compute_it_says_so_and_uses_the_known_counts(command, machine):
    machine(
        ncu_error="ERR_NVGPUCTRPERM - no permission",
        nvml={"unsupported": ["GetTotalEnergyConsumption", "GetClockInfo"]},
    )
    status, _, err = command(CALIBRATE)
    assert status == 0 and "not permitted to read the GPU's counters" in err
    assert not gpu_check.ENERGY_FAULT.search(err)
    assert "known by design" in err and "(stall)" in err and "left out (stencil)" in err
    with pytest.warns(gpuvec.InputWarning):
        table = load_calibration(Path("cal"))
    cupy = fake_cupy.make_cupy()
    card = describe_card(cupy)
    [fma] = (each.prepare(cupy, card) for each in benchmarks(card, True) if each.name == "fp32_fma")
    assert by_name(table, table.counts["fp32_fma"])["fp32_fma"] == fma.counts["fp32_fma"] > 0

    machine(ncu=False)
    assert "`ncu` is not on the PATH" in command(CALIBRATE).err
    machine(ncu_error="no such driver")
    err = command(CALIBRATE).err
    assert "Nsight Compute fails: no such driver" in err and gpu_check.ENERGY_FAULT.search(err)


def test_an_interruption_keeps_what_was_measured_and_leaves_no_process(machine, tmp_path):
    machine(ncu=False)
    before = set(psutil.Process().children())

    def interrupt(what, done, total):
        if done == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        flow.calibrate(tmp_path / "cal", True, interrupt)
    assert [path.name for path in (tmp_path / "cal").glob("*/*")] == ["idle-0.json"]
    assert set(psutil.Process().children()) <= before


@pytest.mark.slow
def test_many_kernels_that_always_fail_stop_neither_a_run_nor_the_next(machine, tmp_path):
    machine(ncu=False, fail=[DRAM, "int_add_x256", "l1_load16_x32", "library"])
    for _ in range(2):
        with pytest.warns(UserWarning, match="ncu"):
            assert len(flow.calibrate(tmp_path / "cal", True, lambda *_: None)) == 4


def test_a_kernel_that_hangs_under_nsight_compute_is_the_one_blamed(machine):
    machine(hang_profiled=[DRAM])
    names = ["fp32_fma", "dram_load16", "int_add"]
    assert nsight.count(nsight.find_ncu(), names, True, 12)[1:] == (
        "dram_load16",
        "it had not finished after 12 s",
    )
    programs = [" ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"])]
    assert not [program for program in programs if " ".join(names) in program]


def test_a_call_that_hangs_is_ended_and_the_next_one_works():
    with closing(Worker()) as worker:
        first = flow._on_card(worker, 60, os.getpid)
        with pytest.raises(gpuvec.energy.MeasurementError, match="had not finished"):
            flow._on_card(worker, 0.1, time.sleep, 1000)
        assert not psutil.pid_exists(first) and flow._on_card(worker, 60, abs, -2) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"nvml": {"mig": True}}, "MIG"), ({"uuid": "ee" * 16}, "NVML has no GPU GPU-eeee")],
)
def test_a_card_that_cannot_be_measured_is_refused_first(command, machine, settings, message):
    machine(**settings)
    status, _, err = command(CALIBRATE)
    assert status == 1 and message in err and not Path("cal").exists()


def test_a_missing_cupy_is_named_with_its_remedy(command, tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text("raise ModuleNotFoundError(name='cupy')")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(ROOT)]))
    status, _, err = command(CALIBRATE)
    assert status == 1 and "CuPy is not installed; install gpuvec's extra `energy-cuda13`" in err
    (check := gpu_check.Check(tmp_path)).take(gpu_check.Step("energy", "energy"))
    [failure] = check.report["errors"]
    assert failure.startswith("energy: error: ") and "CuPy is not installed" in failure


def test_a_folder_of_other_files_is_left_alone(command, machine, tmp_path):
    machine()
    (tmp_path / "cal").mkdir()
    (tmp_path / "cal" / "model.json").write_text("mine")
    status, _, err = command(CALIBRATE)
    assert status == 2 and "holds other files" in err
    assert [path.read_text() for path in (tmp_path / "cal").iterdir()] == ["mine"]


def test_the_full_plan_is_shuffled_repeats_the_reference_and_fits_its_time():
    roles = {
        each.name: each.role for each in benchmarks(describe_card(fake_cupy.make_cupy()), False)
    }
    steps = plan(roles)
    order = [step.name for step in steps if step.name in roles]
    assert order != list(roles) and sorted(order) == sorted(roles)
    assert [step.role for step in (*steps[:2], steps[-1])] == ["idle", "reference", "reference"]
    assert Counter(step.role for step in steps)["reference"] >= 4
    pace = flow.FULL
    assert len(steps) * (pace.warmup + pace.window) < pace.measuring
    assert pace.budget + pace.patience / 2 < 9 * 60  # a last pass of counting may run over
    assert [pace.next_window(left, 10, 1.5) for left in (100, 40, 5)] == [3, 2.5, 2]

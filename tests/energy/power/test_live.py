"""Measuring a block of code, and a command."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import fake_nvml
import pandas as pd
import pynvml
import pytest
import typer
from fake_nvml import POWER_CALLS, Card

from gpuvec.cli.energy import app
from gpuvec.energy.power import live, measure
from gpuvec.energy.power.live import PowerSampler
from gpuvec.energy.power.logs import integrate_log
from gpuvec.energy.power.nvml import open_gpu
from gpuvec.energy.power.samples import PowerSample
from gpuvec.inputs.errors import InputError, MeasurementError

COUNTER, AVERAGE, INSTANT = POWER_CALLS


def lose(card, sampler):
    card.errors[COUNTER] = pynvml.NVML_ERROR_GPU_IS_LOST
    while sampler.failure is None:
        time.sleep(0.001)


def test_a_failure_in_the_sampler_is_never_lost(machine):
    card = machine(Card())
    with open_gpu(card.uuid) as gpu:
        with (
            pytest.raises(MeasurementError, match="GPU is lost"),
            PowerSampler(gpu, 0.001) as sampler,
        ):
            lose(card, sampler)
        card.errors.clear()
        with pytest.raises(KeyError) as caught, PowerSampler(gpu, 0.001) as sampler:
            lose(card, sampler)
            raise KeyError
    assert "GPU is lost" in caught.value.__notes__[0]


def test_a_block_is_measured_on_each_card(machine):
    busy, idle = machine(Card(70, step=0.002), Card(50, unsupported=[COUNTER]))
    with measure(interval=0.005) as energy:
        busy.watts = 400
        time.sleep(1)
        with pytest.raises(MeasurementError, match="no result until"):
            _ = energy.joules
        busy.watts = 70
    assert [gpu.gpu for gpu in energy.gpus] == [busy.uuid, idle.uuid]
    assert [gpu.watts for gpu in energy.gpus] == pytest.approx([400, 50], rel=0.2)
    assert energy.joules == pytest.approx(sum(gpu.watts for gpu in energy.gpus) * energy.seconds)
    assert any(flag.startswith(f"{busy.uuid}: the sensor's steps") for flag in energy.flags)
    trace = energy.trace
    assert list(trace) == ["gpu", *PowerSample._fields]
    assert trace.groupby("gpu", sort=False).watts.median().tolist() == [400, 50]
    assert trace.seconds.between(0, energy.seconds + 0.001).all()


def test_both_ends_wait_for_the_counter(machine):
    machine(Card(300, step=0.3, unsupported=[AVERAGE, INSTANT], mig=True))
    with measure(0, interval=0.005) as energy:
        time.sleep(0.6)
    assert energy.watts == pytest.approx(300, rel=0.25)
    assert "all its slices" in energy.flags[-1]


def test_a_stuck_counter_is_not_zero_joules(machine, monkeypatch):
    machine(Card(300, counter_gain=0))
    monkeypatch.setattr(live, "STUCK_SECONDS", 0.05)
    with measure(interval=0.005) as energy:
        time.sleep(0.5)
    assert energy.watts == pytest.approx(300) and "counter stopped" in energy.flags[0]


def test_a_short_block_is_refused_and_an_exception_passes_through(machine, monkeypatch):
    machine(Card(step=0.002))
    monkeypatch.setattr(live, "SHORTEST", 60)
    with pytest.raises(MeasurementError, match="too short"), measure(interval=0.002):
        pass
    with pytest.raises(KeyboardInterrupt), measure(interval=0.002):
        raise KeyboardInterrupt


def test_a_card_lost_in_the_block_is_reported(machine):
    card = machine(Card(step=0.002))
    with pytest.raises(MeasurementError, match="stopped answering"), measure(interval=0.002):
        card.errors[COUNTER] = pynvml.NVML_ERROR_GPU_IS_LOST
        time.sleep(0.5)


def test_a_moment_of_not_ready_costs_nothing(machine):
    card, blank = machine(Card(300, step=0.002)), threading.Event()
    with live.recording(None, lambda _, row: row.answered or blank.set(), 0.005) as energy:
        card.errors = dict.fromkeys(POWER_CALLS, pynvml.NVML_ERROR_NOT_READY)
        assert blank.wait(60)
        card.errors = {}
        time.sleep(0.6)
    assert energy.watts == pytest.approx(300, rel=0.25)
    assert any("the driver gave no reading in" in flag for flag in energy.flags)


@pytest.mark.parametrize("code", ["GPU_IS_LOST", "NOT_READY"])
def test_the_other_cards_outlast_a_lost_one(machine, monkeypatch, code):
    monkeypatch.setattr(live, "STUCK_SECONDS", 0.05)
    cards = [Card(watts, unsupported=[COUNTER]) for watts in (300, 200, 100, 50)]
    sound, late, early, dead = machine(*cards)
    dead.errors["GetHandleByIndex"] = pynvml.NVML_ERROR_GPU_IS_LOST
    errors = dict.fromkeys(POWER_CALLS, getattr(pynvml, f"NVML_ERROR_{code}"))
    enough = threading.Event()

    def record(gpu, row):
        if gpu == early.uuid:
            early.errors = errors
        if gpu == late.uuid and row.seconds > 0.6:
            late.errors = errors
            enough.set()

    with live.recording(None, record, 0.005) as energy:
        assert enough.wait(60)
        time.sleep(0.2)
    first, second = energy.gpus
    assert (first.gpu, first.watts, second.watts) == (
        sound.uuid,
        pytest.approx(300),
        pytest.approx(200),
    )
    assert 0.6 < second.seconds < first.seconds == energy.seconds
    assert "its energy from then on is left out" in " ".join(second.flags)
    assert energy.flags[0].startswith(f"left out {early.uuid}")
    assert "GPU 3 cannot be opened" in energy.flags[1]


def test_a_counter_that_jumps_gives_integrated_power(machine):
    card = machine(Card(300, step=0.002))
    with measure(interval=0.005) as energy:
        card.jump(4e6)
        time.sleep(0.6)
    assert energy.watts == pytest.approx(300) and "counter jumped" in energy.flags[0]


def test_a_limit_that_the_work_raises_makes_no_reading_impossible(machine):
    card = machine(Card(100, unsupported=[COUNTER]))
    card.limit_watts = 200
    with measure(interval=0.005) as energy:
        card.limit_watts = 1000
        card.watts = 950
        time.sleep(0.6)
    assert energy.watts > 700 and not any("impossible" in flag for flag in energy.flags)


# The commands


@pytest.fixture
def energy_command(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        with warnings.catch_warnings(record=True):
            warnings.simplefilter("always")
            status = typer.main.get_command(app).main(list(words), standalone_mode=False)
        return status or 0, *capfd.readouterr()

    return run


def test_a_command_keeps_its_output_and_its_status(machine, energy_command):
    machine(Card(step=0.002))
    script = 'echo "$0"; sleep 0.5; exit 7'
    status, out, err = energy_command("measure", "--trace", "t.csv", "sh", "-c", script, "--json")
    assert (status, out) == (7, "--json\n") and "Joules" in err
    assert set(pd.read_csv("t.csv").watts) == {70}


def test_json_is_alone_on_standard_output(machine, energy_command):
    _, card = machine(Card(), Card(250, unsupported=[COUNTER], reasons=4))
    words = ["--json", "--gpu", "1", "--", "sh", "-c", "echo hello; sleep 0.6"]
    status, out, err = energy_command("measure", *words)
    row = json.loads(out)
    assert (status, row["exit_status"], row["watts"], err) == (0, 0, 250, "hello\n")
    assert [gpu["gpu"] for gpu in row["gpus"]] == [card.uuid] and "throttled" in row["flags"][0]


def test_the_command_is_not_started_in_vain(machine, energy_command):
    machine(init_error=pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
    with pytest.raises(MeasurementError, match="Driver Not Loaded"):
        energy_command("measure", "--trace", "t.csv", "--", "touch", "ran")
    machine(Card(step=0.002))
    with pytest.raises(InputError, match=r"end it in \.csv"):
        energy_command("measure", "--trace", "t.json", "--", "touch", "ran")
    with pytest.raises(InputError, match="cannot run 'touch ran'"):
        energy_command("measure", "--trace", "t.csv", "--", "touch ran")
    with pytest.raises(InputError, match="cannot write it"):
        energy_command("measure", "--trace", ".", "--", "touch", "ran")
    assert not list(Path().iterdir())


def test_an_old_trace_is_replaced_only_once_the_command_runs(machine, energy_command):
    machine(Card(step=0.002))
    (old := Path("t.csv")).write_text("old\n")
    with pytest.raises(InputError, match="cannot run"):
        energy_command("measure", "--trace", "t.csv", "--", "./absent")
    with pytest.raises(InputError, match="the command names this file"):
        energy_command("measure", "--trace", "t.csv", "--", "cat", "t.csv")
    assert old.read_text() == "old\n"
    energy_command("measure", "--trace", "t.csv", "--", "sleep", "0.6")
    assert list(pd.read_csv(old)) == ["gpu", *PowerSample._fields]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_costs_only_the_trace(machine, energy_command, capfd):
    machine(Card(step=0.002))
    with pytest.raises(MeasurementError, match="the trace ends early"):
        energy_command("measure", "--json", "--trace", "/dev/full", "--", "sleep", "0.6")
    assert json.loads(capfd.readouterr().out)["joules"] > 0


def test_a_killed_run_leaves_its_trace(tmp_path):
    program = (
        "import pytest, fake_nvml as fake, gpuvec.cli.energy_measure as cli, pathlib, sys\n"
        "card = fake.Card(250, unsupported=fake.POWER_CALLS[:1])\n"
        "fake.FakeNvml(card).install(pytest.MonkeyPatch())\n"
        "cli.measure(['cat'], trace=pathlib.Path(sys.argv[1]), gpus=['0'])"
    )
    trace, paths = tmp_path / "t.csv", [str(Path(fake_nvml.__file__).parent), *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    words = [sys.executable, "-c", program, trace]
    with subprocess.Popen(words, stdin=subprocess.PIPE, env=environment) as run:
        deadline = time.monotonic() + 120
        while not trace.exists() or trace.read_text().count("\n") < 15:
            assert run.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        run.kill()
    assert integrate_log(trace).watts == pytest.approx(250)


def test_a_quick_failure_keeps_its_status(machine, energy_command, monkeypatch):
    machine(Card(step=0.002))
    monkeypatch.setattr(live, "SHORTEST", 60)
    status, _, err = energy_command("measure", "--", "sh", "-c", "exit 5")
    assert status == 5 and "too short" in err
    with pytest.raises(MeasurementError, match="too short"):
        energy_command("measure", "--", "true")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_is_still_reported(machine, energy_command, number):
    machine(Card(step=0.002))
    before = signal.getsignal(number)
    # A terminal sends Ctrl-C to both processes; `kill` sends its signal to gpuvec alone.
    targets = [os.getpid(), 0][: 1 + (number == signal.SIGINT)]
    script = (
        f"import os, signal, time; signal.signal({number:d}, signal.SIG_DFL); time.sleep(0.6)\n"
        f"for pid in {targets}: os.kill(pid or os.getpid(), {number:d})\n"
        "time.sleep(20)"
    )
    status, _, err = energy_command("measure", "--", sys.executable, "-S", "-c", script)
    assert status == 128 + number and "Joules" in err
    assert signal.getsignal(number) == before

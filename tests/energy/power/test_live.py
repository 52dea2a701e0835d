"""Measuring a block of code, and a command."""

import json
import os
import signal
import sys
import time
import warnings
from pathlib import Path

import pandas as pd
import pynvml
import pytest
import typer
from fake_nvml import POWER_CALLS, Card

from gpuvec.cli.energy import app
from gpuvec.energy.power import live, measure
from gpuvec.energy.power.live import PowerSampler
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
        energy_command("measure", "--", "touch ran")
    assert not list(Path().iterdir())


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

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pynvml
import pytest
import typer
from fake_nvml import POWER_CALLS, Card, FakeNvml

from gpuvec.cli import energy_measure
from gpuvec.energy.errors import MeasurementError
from gpuvec.energy.power import (
    Sample,
    Sampler,
    choose,
    cuda_order,
    live,
    measure,
    nvml,
    open_gpu,
    steady_power,
)
from gpuvec.energy.power.samples import mean_power
from gpuvec.inputs.errors import InputError

COUNTER, AVERAGE, INSTANT = POWER_CALLS


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    fakes = []

    def install(*cards, **keys):
        fakes.append(FakeNvml(*cards, **keys).install(monkeypatch))
        return cards[0] if len(cards) == 1 else cards

    yield install
    assert not any(fake.users for fake in fakes), "NVML was left started"
    assert "gpuvec-power" not in [thread.name for thread in threading.enumerate()]


def test_importing_brings_nothing_heavy():
    code = "import sys, gpuvec.energy.power; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pynvml", "pandas", "jax", "cupy"} & set(modules)


# A card


def test_a_card_is_found_by_uuid_and_read_in_plain_units(machine):
    others, card = [Card(), Card(), Card()], Card(312.5, reasons=4)
    others[0].errors["GetHandleByIndex"] = pynvml.NVML_ERROR_NO_PERMISSION
    others[1].errors["GetName"] = pynvml.NVML_ERROR_GPU_IS_LOST
    machine(*others, card)
    with open_gpu(card.uuid.upper()) as gpu:
        sample = gpu.read()
    assert (gpu.name, gpu.uuid, gpu.driver) == (card.name, card.uuid, "570.86.15")
    assert gpu.power_limit_watts == 700
    assert sample.joules == pytest.approx(5e6, rel=0.01)
    assert sample[2:] == (312.5, 312.5, 1980, 2619, 45, 4)
    assert Sample(*json.loads(json.dumps(sample))) == sample


@pytest.mark.parametrize(
    ("calls", "missing"),
    [
        ([COUNTER], {"joules"}),
        ([INSTANT], {"watts"}),
        ([AVERAGE, "GetMigMode", "GetEnforcedPowerLimit"], {"average_watts"}),
        (["GetClockInfo"], {"sm_mhz", "memory_mhz"}),
        (["GetTemperature", "GetCurrentClocksEventReasons"], set()),
        (["GetTemperature", "GetTemperatureV"], {"celsius"}),
        (["GetCurrentClocksEventReasons", "GetCurrentClocksThrottleReasons"], {"reasons"}),
    ],
)
@pytest.mark.parametrize("code", ["NOT_SUPPORTED", "FUNCTION_NOT_FOUND", "NO_PERMISSION"])
def test_what_a_card_does_not_give_is_none(machine, calls, missing, code):
    card = machine(Card())
    card.errors = dict.fromkeys(calls, getattr(pynvml, f"NVML_ERROR_{code}"))
    with open_gpu(card.uuid) as gpu:
        assert {name for name, value in gpu.read()._asdict().items() if value is None} == missing


@pytest.mark.parametrize(
    ("card", "code", "name", "message"),
    [
        ({}, pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, "GPU-1", "needs an NVIDIA GPU and its driver"),
        ({}, pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "GPU-1", "reboot"),
        (None, None, "GPU-1", "finds no GPU"),
        ({}, None, "GPU-2", "has no GPU GPU-2"),
        ({"unsupported": POWER_CALLS}, None, "GPU-1", "neither power nor energy"),
        ({"watts": 0, "unsupported": [COUNTER]}, None, "GPU-1", "neither power nor energy"),
        ({"mig": True}, None, "GPU-1", "MIG turned off"),
        ({"mig": True}, None, "GPU-2", "MIG slice"),
        ({}, None, "MIG-2", "MIG slice"),
    ],
)
def test_what_is_missing_is_named(machine, card, code, name, message):
    machine(*[] if card is None else [Card(uuid="GPU-1", **card)], init_error=code)
    with pytest.raises(MeasurementError, match=message), open_gpu(name):
        pass


def lose(card, sampler):
    card.errors[COUNTER] = pynvml.NVML_ERROR_GPU_IS_LOST
    while sampler.failure is None:
        time.sleep(0.001)


def test_a_failure_in_the_sampler_is_never_lost(machine):
    card = machine(Card())
    with open_gpu(card.uuid) as gpu:
        with pytest.raises(MeasurementError, match="GPU is lost"), Sampler(gpu, 0.001) as sampler:
            lose(card, sampler)
        card.errors.clear()
        with pytest.raises(KeyError) as caught, Sampler(gpu, 0.001) as sampler:
            lose(card, sampler)
            raise KeyError
    assert "GPU is lost" in caught.value.__notes__[0]


# Stored samples


def stored(joules=lambda t: 400 * t, until=5.0, seed=0, **fields):
    """As the sampler would see a counter that moves every 0.1 s."""
    random = np.random.default_rng(seed)
    times, phase = np.cumsum(random.uniform(0.05, 0.07, int(until * 20))), random.uniform(0, 0.1)
    plain = Sample(0, None, 400, 400, 1980, 2619, 45, 0)._replace(**fields)
    return [
        plain._replace(seconds=t, joules=joules and 5e6 + joules(t - (t + phase) % 0.1))
        for t in times.tolist()
    ]


def test_steady_power_is_the_slope_inside_the_window():
    def joules(t):
        return 70 * t + 330 * np.clip(t - 0.8, 0, 3.4)

    found = [steady_power(stored(joules, seed=seed), 1, 4) for seed in range(200)]
    errors = np.array([steady.watts / 400 - 1 for steady in found])
    assert abs(errors.mean()) < 0.001 and errors.std() < 0.005 and abs(errors).max() < 0.015
    assert not any(steady.flags for steady in found)


def test_a_stalled_sampler_does_not_bend_the_slope():
    samples = [sample for sample in stored() if not 2.5 < sample.seconds < 3.8]
    assert steady_power(samples, 1, 4).watts == pytest.approx(400, rel=0.015)


@pytest.mark.parametrize(
    ("keys", "watts", "flags"),
    [
        ({"reasons": 0x113}, 400, []),
        ({"reasons": 0x44}, 400, ["throttled by the power cap", "hardware's temperature"]),
        ({"watts": 360}, 400, ["(360.0 W) disagree by more than 5%"]),
        ({"joules": None, "watts": 390}, 390, []),
        ({"joules": None, "watts": None, "average_watts": 380}, 380, ["1 s average"]),
        ({"watts": None, "average_watts": None, "reasons": None}, 400, []),
        ({"joules": lambda t: 0, "watts": 390}, 390, ["counter stopped"]),
        ({"joules": lambda t: 400 * (t % 2), "watts": 390}, 390, ["went backwards"]),
    ],
)
@pytest.mark.parametrize("power", [steady_power, mean_power])
def test_fallbacks_and_flags(power, keys, watts, flags):
    found = power(stored(**keys), 1, 4)
    assert found.watts == pytest.approx(watts, rel=0.02)
    assert all(part in flag for part, flag in zip(flags, found.flags, strict=True))


@pytest.mark.parametrize("window", [(1, 1.15), (1, 1), (2, 1), (50, 60)])
@pytest.mark.parametrize("keys", [{}, {"joules": None}])
def test_a_short_window_is_refused(window, keys):
    with pytest.raises(MeasurementError, match="too short"):
        steady_power([s for s in stored(**keys) if not 1.05 < s.seconds < 1.15], *window)


def test_a_burst_is_measured_to_within_a_step():
    def joules(t):
        return 70 * t + 330 * np.clip(t - 1, 0, 3)

    lost = [3 - 3 * mean_power(stored(joules, seed=s), 1, 4).watts / 400 for s in range(200)]
    assert max(map(abs, lost)) < 0.1


# Which cards

UUIDS = [f"GPU-{start}-1111-2222-3333-444444444444" for start in ("aa000000", "ab000000", "c" * 8)]


def chosen(pick, *names):
    with nvml.started() as library:
        return [UUIDS.index(gpu.uuid) for gpu in pick(nvml.cards(library), *names)]


@pytest.mark.parametrize(
    ("cards", "setting", "expected"),
    [
        (3, None, [0, 1, 2]),
        (3, f"{UUIDS[2]}, GPU-aa", [2, 0]),
        (3, "GPU-c,-1,GPU-aa", [2]),
        (1, "0,1", [0]),
        (1, "1", "no GPU visible"),
        (3, "", "no GPU visible"),
        (3, "-1", "no GPU visible"),
        (3, "GPU-a", "no GPU visible"),
        (3, "MIG-1234", "MIG slice"),
        (3, f"MIG-{UUIDS[0]}/1/0", "MIG slice"),
    ],
)
def test_visible_devices(machine, monkeypatch, cards, setting, expected):
    machine(*(Card(uuid=name) for name in UUIDS[:cards]))
    if setting is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    if isinstance(expected, list):
        assert chosen(choose.visible) == expected
    else:
        with pytest.raises(MeasurementError, match=expected):
            chosen(choose.visible)


def test_an_index_is_in_cudas_order_or_refused(machine, monkeypatch, tmp_path):
    machine(*(Card(uuid=name) for name in UUIDS))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(cuda_order, "__file__", str(script := tmp_path / "cuda.py"))
    script.write_text(
        f"import os; print({UUIDS[::-1]}[int(os.environ['CUDA_VISIBLE_DEVICES'])])",
    )
    assert chosen(choose.visible) == [2]
    script.write_text("raise SystemExit('CUDA error 803')")
    with pytest.raises(MeasurementError, match=r"CUDA error 803.*--gpu"):
        chosen(choose.visible)


def test_the_driver_is_asked_for_uuids(monkeypatch, capsys):
    def put(pointer, value):
        pointer._obj.value = value
        return 0

    def get_uuid(raw, device):
        raw.raw = uuid.UUID(UUIDS[device.value][4:]).bytes
        return 0

    driver = SimpleNamespace(
        cuInit=lambda flags: 0,
        cuDeviceGetCount=lambda count: put(count, 2),
        cuDeviceGet=lambda device, ordinal: put(device, 2 - ordinal),
        cuDeviceGetUuid=get_uuid,
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
    cuda_order.main()
    assert capsys.readouterr().out.split() == [UUIDS[2], UUIDS[1]]


def test_named_cards_are_in_nvidia_smis_order(machine, monkeypatch):
    machine(*(Card(uuid=name) for name in UUIDS))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert chosen(choose.named, [2, "gpu-ab,2"]) == [2, 1]
    assert chosen(choose.named, ["all"]) == [0, 1, 2]
    for names in ([3], ["GPU-a"], [""], []):
        with pytest.raises(InputError, match="give an index or a UUID"):
            chosen(choose.named, names)


# A block of code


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
    assert list(trace) == ["gpu", *Sample._fields]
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
    app = typer.Typer()
    app.command(context_settings=energy_measure.MEASURE_SETTINGS)(energy_measure.measure)
    app.command()(energy_measure.integrate)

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

"""Finding cards, choosing among them and reading them."""

import ctypes
import importlib
import json
import subprocess
import sys
import uuid
from types import SimpleNamespace

import pynvml
import pytest
from fake_nvml import POWER_CALLS, Card

from gpuvec.energy.power import nvml
from gpuvec.energy.power.nvml import open_gpu
from gpuvec.energy.power.samples import PowerSample
from gpuvec.inputs.errors import InputError, MeasurementError

COUNTER, AVERAGE, INSTANT = POWER_CALLS


def test_importing_brings_nothing_heavy():
    code = "import sys, gpuvec.energy.power; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pynvml", "pandas", "jax", "cupy"} & set(modules)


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
    assert PowerSample(*json.loads(json.dumps(sample))) == sample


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


@pytest.mark.parametrize("call", ["GetUUID", COUNTER])
def test_a_driver_that_is_not_ready_is_asked_again(machine, monkeypatch, call):
    card = machine(Card(uuid="GPU-1", unsupported=[AVERAGE, INSTANT]))
    card.errors[call] = pynvml.NVML_ERROR_NOT_READY
    monkeypatch.setattr(nvml, "_PATIENCE", 0)
    with pytest.raises(MeasurementError, match=r"(?i)ready|code 27"), open_gpu("GPU-1"):
        pass
    monkeypatch.setattr(nvml, "_PATIENCE", 60)
    monkeypatch.setattr(nvml.time, "sleep", lambda seconds: card.errors.pop(call))
    with open_gpu("GPU-1") as gpu:
        assert gpu.read().joules


UUIDS = [f"GPU-{start}-1111-2222-3333-444444444444" for start in ("aa000000", "ab000000", "c" * 8)]


def chosen(pick, *names):
    with nvml.cards() as found:
        return [UUIDS.index(gpu.uuid) for gpu in pick(found, *names)]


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
        assert chosen(nvml.visible) == expected
    else:
        with pytest.raises(MeasurementError, match=expected):
            chosen(nvml.visible)


def test_an_index_is_in_cudas_order_or_refused(machine, monkeypatch, tmp_path):
    machine(*(Card(uuid=name) for name in UUIDS))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    (tmp_path / "reversed_cuda.py").write_text(
        "import os\n"
        f"def uuids(): return [{UUIDS[::-1]}[int(os.environ['CUDA_VISIBLE_DEVICES'])]]\n"
        "def broken(): raise OSError('CUDA error 803')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    cuda = importlib.import_module("reversed_cuda")
    monkeypatch.setattr(nvml, "_cuda_uuids", cuda.uuids)
    assert chosen(nvml.visible) == [2]
    monkeypatch.setattr(nvml, "_cuda_uuids", cuda.broken)
    with pytest.raises(MeasurementError, match=r"CUDA error 803.*--gpu"):
        chosen(nvml.visible)


def test_the_driver_is_asked_for_uuids(monkeypatch):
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
    assert nvml._cuda_uuids() == [UUIDS[2], UUIDS[1]]
    driver.cuInit = lambda flags: 100  # no device
    assert nvml._cuda_uuids() == []
    driver.cuInit = lambda flags: 803
    with pytest.raises(OSError, match="CUDA error 803"):
        nvml._cuda_uuids()


def test_named_cards_are_in_nvidia_smis_order(machine, monkeypatch):
    machine(*(Card(uuid=name) for name in UUIDS))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert chosen(nvml.named, [2, "gpu-ab,2"]) == [2, 1]
    assert chosen(nvml.named, ["all"]) == [0, 1, 2]
    for names in ([3], ["GPU-a"], [""], []):
        with pytest.raises(InputError, match="give an index or a UUID"):
            chosen(nvml.named, names)

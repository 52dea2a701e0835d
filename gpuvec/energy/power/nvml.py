"""Finds the cards to measure, and reads them. No call to NVML changes a setting of a card."""

import ctypes
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any
from uuid import UUID

from gpuvec.energy.power.samples import PowerSample
from gpuvec.inputs.errors import InputError, MeasurementError, quote
from gpuvec.runtime.process import Worker

_POWER_INSTANT = 186  # NVML_FI_DEV_POWER_INSTANT
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_UNION = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by nvmlValueType_t
_NO_DRIVER = (
    "measuring needs an NVIDIA GPU and its driver. Check that `nvidia-smi` works; "
    "in Docker, add `--gpus all`"
)
_MIG_REMEDY = "use a GPU that has MIG turned off"
_PATIENCE = 1.0  # seconds for which a driver that is not ready is asked again


class Gpu:
    """A whole card. It can be read for as long as NVML is started."""

    def __init__(self, nvml: Any, handle: Any) -> None:
        self._nvml, self._handle = nvml, handle
        self.uuid: str = _when_ready(nvml, nvml.nvmlDeviceGetUUID, handle)
        self._trouble: Exception | None = None  # an error that may pass
        self.name: str = self._ask("GetName") or "GPU"
        self.driver: str = _when_ready(nvml, nvml.nvmlSystemGetDriverVersion)
        self.power_limit_watts = self.read_limit()
        current, _pending = self._ask("GetMigMode") or (None, None)
        self.mig: bool = current == nvml.NVML_DEVICE_MIG_ENABLE

    def read_limit(self) -> float | None:
        return _from_milli(self._ask("GetEnforcedPowerLimit"))

    def first_reading(self) -> PowerSample:
        """A sample with power or energy in it, or else the reason why the card gives none."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            self._trouble = None
            if (sample := self.read()).answered:
                return sample
            if self._trouble is None or sample.seconds > deadline:
                break
            time.sleep(0.02)
        if self._trouble is not None:
            why = f"gives no reading (NVML: {self._trouble}); check it with `nvidia-smi`"
        elif self.mig:
            why = f"is in MIG mode, which hides its power; {_MIG_REMEDY}"
        else:
            why = (
                "reports neither power nor energy, as on many virtual and laptop GPUs; "
                "use one for which `nvidia-smi --query-gpu=power.draw --format=csv` gives watts"
            )
        raise MeasurementError(f"{self.name} ({self.uuid}) {why}")

    def read(self) -> PowerSample:
        """Whatever the card reports now, which may be nothing. Raises only if it is gone."""
        nvml, ask = self._nvml, self._ask
        # Before the call, since after it this thread may wait long for the interpreter's lock.
        seconds = time.monotonic()
        joules = _from_milli(ask("GetTotalEnergyConsumption"))
        watts, average = _from_milli(self._instant()), _from_milli(ask("GetPowerUsage"))
        # Each pair is one call under two names, of which a driver may have only one.
        celsius = ask("GetTemperature GetTemperatureV", nvml.NVML_TEMPERATURE_GPU)
        reasons = ask("GetCurrentClocksEventReasons GetCurrentClocksThrottleReasons")
        sm_mhz = ask("GetClockInfo", nvml.NVML_CLOCK_SM)
        memory_mhz = ask("GetClockInfo", nvml.NVML_CLOCK_MEM)
        return PowerSample(seconds, joules, watts, average, sm_mhz, memory_mhz, celsius, reasons)

    def _instant(self) -> float | None:
        fields = self._ask("GetFieldValues", [_POWER_INSTANT])
        # The call succeeds for a field that the card lacks; the field has its own status.
        if fields is None or fields[0].nvmlReturn != self._nvml.NVML_SUCCESS:
            return None
        return float(getattr(fields[0].value, _UNION[fields[0].valueType]))

    def _ask(self, names: str, *arguments: Any) -> Any:
        """From the first of these calls that the card, the driver and pynvml have, or else None."""
        nvml = self._nvml
        calls = (getattr(nvml, f"nvmlDevice{name}", None) for name in names.split())
        for call in filter(None, calls):
            try:
                return call(self._handle, *arguments)
            except nvml.NVMLError as error:
                if error.value in (
                    nvml.NVML_ERROR_GPU_IS_LOST,
                    nvml.NVML_ERROR_RESET_REQUIRED,
                    nvml.NVML_ERROR_DRIVER_NOT_LOADED,
                    nvml.NVML_ERROR_UNINITIALIZED,
                ):
                    raise MeasurementError(
                        f"{self.uuid} stopped answering (NVML: {error}); check it with `nvidia-smi`"
                    ) from None
                if error.value not in (
                    nvml.NVML_ERROR_NOT_SUPPORTED,
                    nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
                    nvml.NVML_ERROR_NO_PERMISSION,
                ):
                    self._trouble = error
        return None


class Cards(dict[int, Gpu]):
    """By the index that nvidia-smi shows. `broken` says which others failed to open, and why."""

    broken: tuple[str, ...] = ()


def _when_ready(nvml: Any, call: Callable[..., Any], *arguments: Any) -> Any:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return call(*arguments)
        except nvml.NVMLError as error:
            if error.value != nvml.NVML_ERROR_NOT_READY or time.monotonic() > deadline:
                raise
        time.sleep(0.02)


def _from_milli(value: float | None) -> float | None:
    """No card that is on draws nothing, so a 0 is a reading that does not exist."""
    return value / 1000 if value else None


@contextmanager
def cards() -> Iterator[Cards]:
    """The cards that this process may use.

    NVML counts its users, so this can nest, and spares the program's own.
    """
    try:
        import pynvml
    except ImportError:
        raise MeasurementError("pynvml is missing; run `pip install nvidia-ml-py`") from None
    try:
        _when_ready(pynvml, pynvml.nvmlInit)
    except pynvml.NVMLError as error:
        remedy = {
            pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "reboot, to load the updated driver",
            pynvml.NVML_ERROR_NO_PERMISSION: "this user needs access to /dev/nvidia*",
        }.get(error.value, _NO_DRIVER)
        raise MeasurementError(f"cannot start NVML ({error}): {remedy}") from None
    try:
        yield _find_cards(pynvml)
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def _find_cards(nvml: Any) -> Cards:
    found, why = Cards(), ""
    try:
        count = _when_ready(nvml, nvml.nvmlDeviceGetCount)
    except nvml.NVMLError as error:
        count, why = 0, f" ({error})"
    for index in range(count):
        try:
            found[index] = Gpu(nvml, _when_ready(nvml, nvml.nvmlDeviceGetHandleByIndex, index))
        except (nvml.NVMLError, MeasurementError) as error:
            why = f" ({error})"
            if getattr(error, "value", None) != nvml.NVML_ERROR_NO_PERMISSION:  # another job's
                found.broken += (f"GPU {index} cannot be opened{why}",)
    if not found:
        raise MeasurementError(f"NVML finds no GPU that it can open{why}: {_NO_DRIVER}")
    return found


def _numbered(found: dict[int, Gpu]) -> str:
    return ", ".join(f"{index} is {gpu.uuid}" for index, gpu in found.items())


def _refuse_slice(name: str) -> MeasurementError:
    return MeasurementError(
        f"{name} is a MIG slice, or is split into them, and a slice has no power reading of its "
        f"own; {_MIG_REMEDY}. `gpuvec energy measure --gpu INDEX` can read all slices together"
    )


def _by_uuid(found: dict[int, Gpu], uuid: str) -> Gpu:
    """The card behind a CUDA device."""
    for gpu in found.values():
        if gpu.uuid.lower() == uuid.lower():
            if gpu.mig:  # CUDA then runs on a slice, while the reading is of all slices
                raise _refuse_slice(f"{gpu.name} ({gpu.uuid})")
            return gpu
    # CUDA gives a slice's UUID as bare bytes, so it may come here with a card's prefix.
    if uuid.upper().startswith("MIG-") or any(gpu.mig for gpu in found.values()):
        raise _refuse_slice(uuid)
    raise MeasurementError(
        f"NVML has no GPU {uuid} ({_numbered(found)}); check that `nvidia-smi -L` lists it"
    )


@contextmanager
def open_gpu(uuid: str) -> Iterator[Gpu]:
    """The card with this `GPU-...` UUID, once it has shown that it reports power."""
    with cards() as found:
        gpu = _by_uuid(found, uuid)
        gpu.first_reading()
        yield gpu


def named(found: dict[int, Gpu], names: Iterable[int | str]) -> list[Gpu]:
    """By nvidia-smi's index or the start of a UUID, or `all`."""
    chosen: list[Gpu] = []
    for name in (part.strip() for each in names for part in str(each).split(",")):
        if name.lower() == "all":
            chosen += found.values()
        elif name.isdecimal() and int(name) in found:
            chosen.append(found[int(name)])
        elif gpu := _by_prefix(found, name):
            chosen.append(gpu)
        else:
            raise InputError(
                f"{quote(name)} does not name one GPU; give an index or a UUID ({_numbered(found)})"
            )
    if not chosen:
        raise InputError(f"no GPU is named; give an index or a UUID ({_numbered(found)})")
    return list(dict.fromkeys(chosen))


def visible(found: dict[int, Gpu]) -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES leaves visible."""
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    uuids = [gpu.uuid for gpu in found.values()] if setting is None else _listed(found, setting)
    if not uuids:
        raise MeasurementError(
            f"CUDA_VISIBLE_DEVICES={quote(setting)} leaves no GPU visible; unset it, or name the "
            f"GPUs to measure with --gpu or gpus= ({_numbered(found)})"
        )
    return [_by_uuid(found, uuid) for uuid in dict.fromkeys(uuids)]


def _listed(found: dict[int, Gpu], setting: str) -> list[str]:
    uuids = []
    for entry in map(str.strip, setting.split(",")):
        if entry.isdecimal() and len(found) > 1:
            return _ask_cuda(found, setting)
        gpu = next(iter(found.values())) if entry == "0" else _by_prefix(found, entry)
        if gpu is None:
            break  # as CUDA does, at the first entry that names nothing
        uuids.append(gpu.uuid)
    return uuids


def _by_prefix(found: dict[int, Gpu], name: str) -> Gpu | None:
    if name.upper().startswith("MIG-"):
        raise _refuse_slice(name)
    matches = [gpu for gpu in found.values() if gpu.uuid.lower().startswith(name.lower())]
    return matches[0] if len(matches) == 1 and len(name) > len("GPU-") else None


def _ask_cuda(found: dict[int, Gpu], setting: str) -> list[str]:
    """CUDA puts the fastest card first, by a rule of its own, so only it can say."""
    try:
        with closing(Worker()) as worker:  # in the user's process, cuInit would break later forks
            return list(worker.call(_cuda_uuids, limit=120))
    except OSError as error:
        raise MeasurementError(
            f"cannot ask CUDA which GPUs CUDA_VISIBLE_DEVICES={quote(setting)} means ({error}); "
            f"put UUIDs in it, or name the GPUs to measure with --gpu or gpus= ({_numbered(found)})"
        ) from None


def _cuda_uuids() -> list[str]:
    """Those of the devices that CUDA leaves visible, in its order. This makes no context."""

    def check(status: int) -> None:
        if status not in (0, _NO_DEVICE):  # with no device, the count stays 0
            raise OSError(f"CUDA error {status}")

    cuda, uuids = ctypes.CDLL("libcuda.so.1"), []
    count, device, raw = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    check(cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)))
    get_uuid = getattr(cuda, "cuDeviceGetUuid_v2", None) or cuda.cuDeviceGetUuid
    for ordinal in range(count.value):
        check(cuda.cuDeviceGet(ctypes.byref(device), ordinal) or get_uuid(raw, device))
        uuids.append(f"GPU-{UUID(bytes=raw.raw)}")
    return uuids

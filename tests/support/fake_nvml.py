"""A stand-in for NVIDIA's driver, behind pynvml's own errors, constants and structures.

card = Card(step=0.002)
FakeNvml(card).install(monkeypatch)
card.watts = 400  # at any moment, from any thread
"""

import ctypes
import itertools
import threading
import time

import pynvml

_SERIALS = itertools.count(1)
_CALLS = [
    "GetUUID",
    "GetName",
    "GetEnforcedPowerLimit",
    "GetMigMode",
    "GetTotalEnergyConsumption",
    "GetPowerUsage",
    "GetFieldValues",
    "GetClockInfo",
    "GetTemperature",
    "GetTemperatureV",
    "GetCurrentClocksEventReasons",
    "GetCurrentClocksThrottleReasons",
]
POWER_CALLS = ("GetTotalEnergyConsumption", "GetPowerUsage", "GetFieldValues")


class Card:
    """Its methods are pynvml's `nvmlDevice...` functions, and every attribute can be set.

    `step` is the period of the energy counter. `errors` maps a call's name to the NVML code that
    it fails with, and `unsupported` is short for those that are not supported. `counter_gain`
    makes the counter disagree with the power readings.
    """

    def __init__(
        self,
        watts=70.0,
        *,
        uuid=None,
        name="NVIDIA H100 80GB HBM3",
        step=0.1,
        mig=False,
        unsupported=(),
        reasons=0,
        counter_gain=1.0,
    ):
        serial = next(_SERIALS)
        self.uuid = uuid or f"GPU-{serial * 0x9E3779B1 % 2**32:08x}-1111-2222-3333-{serial:012x}"
        self.name, self.step, self.mig, self.reasons = name, step, mig, reasons
        self.counter_gain = counter_gain
        self.sm_mhz, self.memory_mhz, self.celsius, self.limit_watts = 1980, 2619, 45, 700
        self.errors = dict.fromkeys(unsupported, pynvml.NVML_ERROR_NOT_SUPPORTED)
        self._lock = threading.Lock()
        self._watts, self._since = watts, time.monotonic()
        self._joules = self._shown = 5e6

    @property
    def watts(self):
        return self._watts

    @watts.setter
    def watts(self, watts):
        with self._lock:
            self._advance()
            self._watts = watts

    def jump(self, joules):
        """Add to the energy counter what the card did not use."""
        with self._lock:
            self._joules += joules

    def _advance(self):
        now, rate = time.monotonic(), self._watts * self.counter_gain
        if (last_step := now - now % self.step) > self._since:
            self._shown = self._joules + rate * (last_step - self._since)
        self._joules += rate * (now - self._since)
        self._since = now

    def GetTotalEnergyConsumption(self):
        with self._lock:
            self._advance()
            return round(self._shown * 1000)

    def GetPowerUsage(self):
        return round(self._watts * 1000)

    def GetFieldValues(self, ids):
        values = (pynvml.c_nvmlFieldValue_t * len(ids))()
        for value, field in zip(values, ids, strict=True):
            value.fieldId = field
            value.value.ullVal = 0xDEAD_BEEF_DEAD_BEEF  # what is not set is undefined
            if field != pynvml.NVML_FI_DEV_POWER_INSTANT or "GetFieldValues" in self.errors:
                value.nvmlReturn = pynvml.NVML_ERROR_NOT_SUPPORTED
            else:
                value.valueType = pynvml.NVML_VALUE_TYPE_UNSIGNED_INT
                value.value.uiVal = round(self._watts * 1000)
        return values

    def GetUUID(self):
        return self.uuid

    def GetName(self):
        return self.name

    def GetEnforcedPowerLimit(self):
        return self.limit_watts * 1000

    def GetMigMode(self):
        return [int(self.mig), int(self.mig)]

    def GetClockInfo(self, clock):
        return {pynvml.NVML_CLOCK_SM: self.sm_mhz, pynvml.NVML_CLOCK_MEM: self.memory_mhz}[clock]

    def GetTemperature(self, sensor):
        return {pynvml.NVML_TEMPERATURE_GPU: self.celsius}[sensor]

    def GetCurrentClocksEventReasons(self):
        return self.reasons

    GetTemperatureV = GetTemperature
    GetCurrentClocksThrottleReasons = GetCurrentClocksEventReasons


class FakeNvml:
    """Cards in NVML's order. `init_error` is the code that starting fails with, if any."""

    def __init__(self, *cards, driver="570.86.15", init_error=None):
        self.cards, self.driver, self.init_error = list(cards), driver, init_error
        self.users = 0

    def install(self, monkeypatch):
        """Any call that is not replaced here fails, as NVML itself was never loaded."""
        calls = {
            "nvmlInit": self._init,
            "nvmlShutdown": self._shutdown,
            "nvmlSystemGetDriverVersion": lambda: self._check() or self.driver,
            "nvmlDeviceGetCount": lambda: self._check() or len(self.cards),
            "nvmlDeviceGetHandleByIndex": self._handle,
        } | {f"nvmlDevice{name}": self._device_call(name) for name in _CALLS}
        for name, call in calls.items():
            # Of these, only GetTemperatureV is newer than the oldest pynvml allowed.
            monkeypatch.setattr(pynvml, name, call, raising=not name.endswith("V"))
        return self

    def _check(self, code=None):
        if code := code if self.users else pynvml.NVML_ERROR_UNINITIALIZED:
            raise pynvml.NVMLError(code)

    def _init(self):
        if self.init_error:
            raise pynvml.NVMLError(self.init_error)
        self.users += 1

    def _shutdown(self):
        self._check()
        self.users -= 1

    def _handle(self, index):
        self._check(self.cards[index].errors.get("GetHandleByIndex"))
        return ctypes.c_void_p(index + 1)

    def _device_call(self, name):
        def call(handle, *arguments):
            card = self.cards[handle.value - 1]
            code = card.errors.get(name)
            in_field = name == "GetFieldValues" and code == pynvml.NVML_ERROR_NOT_SUPPORTED
            self._check(None if in_field else code)
            return getattr(card, name)(*arguments)

        return call

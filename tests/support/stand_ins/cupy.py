"""What a calibration's processes import as `cupy`: a card with planted energies, behind NVML too.

STAND_IN holds JSON: `log`, a file for what is launched; the `uuid` that CUDA gives, in hex; kernels
that `fail`, `crash`, `hang_profiled` or are `throttled`; and
 `nvml`, keywords for the second of two cards.
"""

import json
import os
import re
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import fake_cupy
import fake_nvml

SETTINGS = json.loads(os.environ["STAND_IN"])
IDLE_WATTS, LAUNCH_SECONDS = 70, 0.002
UUID = "GPU-ab00cdef-1111-2222-3333-444455556666"

other, card = (
    fake_nvml.Card(999),
    fake_nvml.Card(IDLE_WATTS, uuid=UUID, step=0.002, **SETTINGS.get("nvml", {})),
)
# Not pytest's MonkeyPatch, whose import would slow each of the many processes.
patcher = SimpleNamespace(setattr=lambda module, name, call, raising: setattr(module, name, call))
fake_nvml.FakeNvml(other, card).install(patcher)
state = SimpleNamespace(busy_until=0.0, profiling=False, broken=False)


class CUDARuntimeError(RuntimeError):
    pass


def watts_of(kernel):
    return 200 + 10 * len(kernel)


def launched(kernel):
    if state.profiling:
        with Path(SETTINGS["log"]).open("a") as log:
            print(kernel, file=log)
        time.sleep(1000 * (kernel in SETTINGS.get("hang_profiled", [])))
    if kernel in SETTINGS.get("crash", []):
        os._exit(1)
    state.broken |= kernel in SETTINGS.get("fail", [])
    state.busy_until = max(state.busy_until, time.monotonic()) + LAUNCH_SECONDS
    card.watts, card.reasons = watts_of(kernel), 4 * (kernel in SETTINGS.get("throttled", []))


def wait(until):
    if state.broken:  # for the rest of the process, as in CUDA
        raise CUDARuntimeError("cudaErrorIllegalAddress")
    time.sleep(max(until - time.monotonic(), 0))


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        pass

    def record(self):
        self.time = state.busy_until

    def synchronize(self):
        wait(self.time)


class RawModule:
    def __init__(self, *, code):
        self.names = re.findall(r'extern "C" __global__ void (\w+)\(', code)

    def get_function(self, name):
        assert name in self.names
        return lambda grid, block, args: launched(name)


class Launches(list):
    def append(self, kernel):
        launched(kernel)


def library_call(function):
    def call(*arguments, **keywords):
        launched("library")
        return function(*arguments, **keywords)

    return call


# As CuPy does, this reads the sixteen bytes as a C string.
uuid = (bytes.fromhex(SETTINGS.get("uuid", UUID[4:].replace("-", ""))) + b"more").split(b"\0")[0]
cupy = fake_cupy.make_cupy(uuid=uuid)
cupy.RawKernel = lambda code, name, options=(): fake_cupy.RawKernel(Launches(), code, name, options)
cupy.RawModule = RawModule
fake_cupy.DeviceArray.__add__ = library_call(fake_cupy.DeviceArray.__add__)
cupy.get_default_memory_pool = lambda: SimpleNamespace(free_all_blocks=lambda: None)
cupy.cuda.Event = Event
vars(cupy.cuda.runtime).update(
    CUDARuntimeError=CUDARuntimeError,
    getDeviceCount=lambda: 1,
    deviceSynchronize=lambda: wait(state.busy_until),
    profilerStart=lambda: setattr(state, "profiling", True),
    profilerStop=lambda: setattr(state, "profiling", False),
)
cupy.__spec__ = __spec__
sys.modules[__name__] = cupy

"""A stand-in for CuPy on a small card. Arrays are NumPy's; raw kernels are checked, not run."""

import re
from types import SimpleNamespace

import numpy as np

SMALL_CARD = {
    "name": b"Stand-in GPU",
    "major": 9,
    "minor": 0,
    "multiProcessorCount": 2,
    "maxThreadsPerMultiProcessor": 2048,
    "l2CacheSize": 256 << 10,
}
C_TYPES = {"char": np.uint8, "u32": np.uint32}


class DeviceArray(np.ndarray):
    """What a kernel may be given: CuPy refuses a host array."""


class RawKernel:
    def __init__(self, launches, code, name, options=()):
        assert isinstance(code, str) and isinstance(options, tuple)
        self.launches, self.name = launches, name
        mix = re.search(rf"^KERNEL\({name}, (.*)\)$", code, re.MULTILINE)
        signature = re.search(rf"\b{'name' if mix else name}\((char.*?)\) {{", code)
        assert signature, f"the source has no kernel {name}"
        self.parameters = re.findall(r"(\w+)(\*?) \w+(?:,|$)", signature[1])
        accesses = re.findall(r"<(?:L1|BEYOND_L1), (\d+), (\d+)>", mix[1] if mix else "")
        self.chunk_bytes = [32 * int(width) * int(steps) for width, steps in accesses]

    def compile(self):
        pass

    def __call__(self, grid, block, args):
        (blocks,), (threads,) = grid, block
        assert type(blocks) is int and blocks > 0
        assert type(threads) is int and 0 < threads <= 1024 and threads % 32 == 0
        assert isinstance(args, tuple)
        for value, (kind, pointer) in zip(args, self.parameters, strict=True):
            # A Python int would be passed as 64 bits.
            assert isinstance(value, DeviceArray if pointer else np.generic)
            assert value.dtype == C_TYPES[kind] and value.flags.c_contiguous
        data, rings, out, passes, lanes = args
        assert passes > 0 and 0 < lanes <= 32 and out.size >= blocks * threads
        end = 0
        for ring, chunk_bytes in enumerate(self.chunk_bytes):
            start, chunks = int(rings[2 * ring]), int(rings[2 * ring + 1])
            assert start >= end and start % 128 == 0 and chunks > 0
            end = start + chunks * chunk_bytes
        assert end <= data.nbytes
        self.launches.append(self.name)


def dot(a, b, out):
    assert a.dtype == b.dtype == out.dtype
    out[...] = a.astype(np.float32) @ b.astype(np.float32)  # NumPy's float16 product is slow
    return out


def make_cupy(free_bytes=4 << 20, **properties):
    """`launches` lists the raw kernels launched, by name."""
    launches = []
    runtime = SimpleNamespace(
        getDevice=lambda: 0,
        getDeviceProperties=lambda device: SMALL_CARD | properties,
        memGetInfo=lambda: (free_bytes, 2 * free_bytes),
    )
    return SimpleNamespace(
        launches=launches,
        cuda=SimpleNamespace(runtime=runtime),
        RawKernel=lambda code, name, options=(): RawKernel(launches, code, name, options),
        asarray=lambda array: np.array(array).view(DeviceArray),
        empty=lambda shape, dtype: np.zeros(shape, dtype).view(DeviceArray),
        dot=dot,
        fft=SimpleNamespace(fft2=np.fft.fft2),
        **{name: getattr(np, name) for name in ("ascontiguousarray", "exp", "sort", "sum", "take")},
    )

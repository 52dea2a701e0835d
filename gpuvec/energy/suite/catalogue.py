"""Which kernels a calibration runs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from gpuvec.energy.counts import MIXED, TRAINING, WORKLOAD
from gpuvec.energy.suite.microbenchmark import (
    MOV,
    OPERATIONS,
    Card,
    Microbenchmark,
    Prepared,
    programs,
)
from gpuvec.energy.suite.workloads import WORKLOADS

REFERENCE_KERNEL = "fp32_fma"
QUICK = (REFERENCE_KERNEL, "int_add", "l1_load16", "dram_load16", "mixed_stream", "stencil")


def _loop(**steps: int) -> Microbenchmark:
    return Microbenchmark(tuple(steps.items()))


_COMPUTE = {name: _loop(**{name: 256}) for name, op in OPERATIONS.items() if op.level is None}
_COMPUTE["mov"] = Microbenchmark(MOV)
_MOVEMENT = {
    name: _loop(**{name: 32 if op.width == 16 else 128})
    for name, op in OPERATIONS.items()
    if op.width == 16 or (op.width == 4 and not op.stores)
}
_STALLS = {
    f"stall_{adds}_to_{loads}": _loop(fp64_add=adds, l1_load4=loads)
    for adds, loads in ((256, 16), (256, 64), (128, 128), (32, 128))
}
_BLEND = _loop(fp32_fma=128, int_add=64, shared_load4=32)
_STREAM = _loop(fp32_fma=256, dram_load16=8)
_MIXES = {
    # Occupancy: the fewer the warps, the more stalls for each instruction.
    "fp32_fma_warps4": replace(_COMPUTE["fp32_fma"], warps=4),
    "fp64_fma_warps2": replace(_COMPUTE["fp64_fma"], warps=2),
    "l2_load16_warps4": replace(_MOVEMENT["l2_load16"], warps=4),
    "dram_load4_warps8": replace(_MOVEMENT["dram_load4"], warps=8),
    "blend_warps8": replace(_BLEND, warps=8),
    "blend": _BLEND,
    "int_mad_warps64": replace(_COMPUTE["int_mad"], warps=64),
    # Fewer lanes: these tell a warp's instruction from its threads' work.
    "fp32_fma_lanes1": replace(_COMPUTE["fp32_fma"], lanes=1),
    "fp32_fma_lanes16": replace(_COMPUTE["fp32_fma"], lanes=16),
    "int_mad_lanes8": replace(_COMPUTE["int_mad"], lanes=8),
    "fp64_fma_lanes8": replace(_COMPUTE["fp64_fma"], lanes=8),
    # Fewer SMs. A busy SM either issues or stalls, so only these tell both from idle power.
    "fp32_fma_eighth": replace(_COMPUTE["fp32_fma"], sm_share=1 / 8),
    "blend_half": replace(_BLEND, sm_share=1 / 2),
    "stream_quarter": replace(_STREAM, sm_share=1 / 4),
    "stream": _STREAM,
    "dram_copy": _loop(dram_load16=16, dram_store16=16),
    "fp32_and_int": _loop(fp32_add=64, fp32_mul=64, int_mad=64, logic=64),
    "fp64_and_l2": _loop(fp64_fma=192, l2_load16=8),
    "mma_and_shared": _loop(mma_fp16=64, shared_load16=16),
    "sfu_and_stores": _loop(ex2=64, fp32_mul=128, dram_store4=16),
}
MICROBENCHMARKS = {
    TRAINING: _COMPUTE | _MOVEMENT | _STALLS | _MIXES,
    MIXED: {
        "mixed_stream": _loop(fp32_add=96, int_mad=32, dram_load16=16, dram_store16=8),
        "mixed_tiles": _loop(fp32_fma=256, shared_load16=16, shared_store4=8, l2_load4=8),
        "mixed_fp64": _loop(fp64_mul=64, fp64_add=128, dram_load4=32),
        "mixed_functions": _loop(sin=32, rsqrt=32, fp32_fma=128, to_int=16),
        "mixed_hash": _loop(int_mul=64, shift=64, logic=96, l1_load4=32),
        "mixed_tensor": _loop(mma_fp16=64, fp16_fma=64, l2_load16=8),
        "mixed_few_warps": replace(_loop(fp32_mul=128, l1_load16=16, l2_store4=16), warps=12),
        "mixed_few_lanes": replace(_loop(fp64_add=64, int_add=128, l2_load4=32), lanes=24),
    },
}


class Benchmark(NamedTuple):
    name: str  # lower-case letters, digits and _
    role: str  # TRAINING, MIXED or WORKLOAD
    prepare: Callable[[Any, Card], Prepared]  # given the module `cupy`; allocates and compiles


def benchmarks(card: Card, quick: bool) -> list[Benchmark]:
    """Those that `card` can run."""
    kernels = [
        (name, role, kernel)
        for role, named in MICROBENCHMARKS.items()
        for name, kernel in named.items()
        if kernel.runs_on(card)
    ]
    # A quick run compiles every kernel too, so that it proves the program of a full one.
    program = programs(kernel.loop for _, _, kernel in kernels)
    found = [
        *(Benchmark(name, role, partial(k.prepare, program[k.loop])) for name, role, k in kernels),
        *(Benchmark(name, WORKLOAD, each.prepare) for name, each in WORKLOADS.items()),
    ]
    return [benchmark for benchmark in found if not quick or benchmark.name in QUICK]

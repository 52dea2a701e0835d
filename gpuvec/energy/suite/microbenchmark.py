"""A loop of the operations in `energy/kernels/`: its source, size, known counts and launch."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from gpuvec.energy.counts import STALL, TERMS
from gpuvec.inputs.files import data_folder

WARP, SECTOR_BYTES, WAVEFRONT_BYTES = 32, 32, 128
Loop = tuple[tuple[str, int], ...]  # operations, each with its steps in one pass

MOV: Loop = (("mov", 384),)  # the 64 swaps of mov.cu
LAUNCH_CYCLES = 8_000_000  # a few milliseconds
BLOCK_WARPS = 32
L1_RING_BYTES, DRAM_RING_BYTES = 16 << 10, 512 << 20  # at most
# To count down and to test; and for each ring, to step, wrap and make an address.
LOOP_INTEGERS, RING_INTEGERS = 2, 5


class Operation(NamedTuple):
    template: str  # its C++ type, with {} for the number of steps
    instructions: Mapping[str, int]  # of a step, by term; loads and stores are "memory"
    cycles: float  # of an SM for one warp's step, roughly; it only sets the length of a launch
    level: str | None = None  # that serves its loads or stores: shared, l1, l2 or dram
    width: int = 0  # bytes that a thread moves
    stores: bool = False

    @property
    def has_ring(self) -> bool:
        return self.level not in (None, "shared")


def _words(rule: str, cycles: float, **instructions: int) -> Operation:
    return Operation(f"Words<{rule}, {{}}>", instructions, cycles)


def _access(level: str, width: int, stores: bool) -> Operation:
    bytes_per_cycle = {"shared": 128, "l1": 96, "l2": 24, "dram": 12}[level]
    space = level.upper() if level in ("shared", "l1") else "BEYOND_L1"
    template = f"{'Store' if stores else 'Load'}<{space}, {width}, {{}}>"
    instructions = {"memory": 1, "integer": 0 if stores else 1 if width == 4 else 2}
    return Operation(template, instructions, WARP * width / bytes_per_cycle, level, width, stores)


OPERATIONS = {
    **{
        f"fp{bits}_{name}": Operation(
            f"{name.title()}<{kind}, {{}}>", {f"fp{bits}_{name}": 1}, bits / 128
        )
        for bits, kind in ((32, "float"), (64, "double"))
        for name in ("add", "mul", "fma")
    },
    "fp16_fma": Operation("Fma<Half2, {}>", {"fp16": 1}, 0.5),
    "int_add": _words("IntAdd", 0.5, integer=1),
    "int_mul": _words("IntMul", 0.5, integer=1),
    "int_mad": _words("IntMad", 0.5, integer=1),
    "int_min": _words("IntMin", 1, integer=2),
    "int_max": _words("IntMax", 1, integer=2),
    "logic": _words("Logic", 0.5, integer=1),
    "shift": _words("Shift", 0.5, integer=1),
    "sin": _words("Sin", 2, sfu=1, integer=1, fp32_mul=1),  # the unit takes turns, not radians
    **{
        name: _words(name.title(), 2, sfu=1, integer=1)
        for name in ("ex2", "lg2", "rcp", "rsqrt", "sqrt")
    },
    "to_int": _words("ToInt", 2, convert=1, integer=1),
    "to_float": _words("ToFloat", 2, convert=1, integer=1),
    "mov": Operation("", {"misc": 1}, 0.5),  # in mov.cu
    "mma_fp16": Operation("Mma<FP16, {}>", {"tensor": 1}, 2),
    "mma_tf32": Operation("Mma<TF32, {}>", {"tensor": 1}, 2),
    **{
        f"{level}_{verb}{width}": _access(level, width, verb == "store")
        for level in ("shared", "l1", "l2", "dram")
        for verb in ("load", "store")
        for width in (4, 16)
        if (level, verb) != ("l1", "store")
    },
}


class Program(NamedTuple):
    code: str
    options: tuple[str, ...]


def kernel_name(loop: Loop) -> str:
    return "mov" if loop == MOV else "_".join(f"{name}_x{steps}" for name, steps in loop)


def programs(loops: Iterable[Loop]) -> dict[Loop, Program]:
    """All but `mov` share a program, which CuPy compiles once and keeps on disk."""
    mixes = [loop for loop in dict.fromkeys(loops) if loop != MOV]
    code = _read("mix.cu") + _read("arithmetic.cu") + _read("memory.cu")
    for loop in mixes:
        types = ", ".join(OPERATIONS[name].template.format(steps) for name, steps in loop)
        code += f"KERNEL({kernel_name(loop)}, {types})\n"
    return {
        **dict.fromkeys(mixes, Program(code, ("--std=c++17",))),
        MOV: Program(_read("mov.cu"), ("--std=c++17", "-Xptxas=-O0")),
    }


def _read(name: str) -> str:
    return (data_folder("energy") / "kernels" / name).read_text(encoding="utf-8")


@dataclass(frozen=True)
class Card:
    """What the kernels are sized from."""

    capability: tuple[int, int]
    sms: int
    threads_per_sm: int
    l2_bytes: int
    free_bytes: int


class Prepared(NamedTuple):
    launch: Callable[[], None]  # queues the same work each time, on the current stream
    counts: Mapping[str, float]  # of one launch, by term, for the terms that are known by design


def describe_card(cupy: Any) -> Card:
    """The current device."""
    runtime = cupy.cuda.runtime
    found = runtime.getDeviceProperties(runtime.getDevice())
    return Card(
        capability=(found["major"], found["minor"]),
        sms=found["multiProcessorCount"],
        threads_per_sm=found["maxThreadsPerMultiProcessor"],
        l2_bytes=found["l2CacheSize"],
        free_bytes=runtime.memGetInfo()[0],
    )


@dataclass(frozen=True)
class Microbenchmark:
    loop: Loop
    warps: int = BLOCK_WARPS  # on each busy SM
    lanes: int = WARP  # active in each warp
    sm_share: float = 1.0  # of the SMs that are busy

    @property
    def parts(self) -> list[tuple[Operation, int]]:
        return [(OPERATIONS[name], steps) for name, steps in self.loop]

    def runs_on(self, card: Card) -> bool:
        needs = {"tensor": (8, 0), "fp16": (6, 0)}
        used = (term for operation, _ in self.parts for term in operation.instructions)
        return all(card.capability >= needs.get(term, (0, 0)) for term in used)

    def shape(self, card: Card) -> tuple[int, int]:
        """Blocks, and warps in each. One block to an SM, where it can hold the warps."""
        warps = min(self.warps, card.threads_per_sm // WARP)
        blocks_per_sm = ceil(warps / BLOCK_WARPS)
        return ceil(card.sms * self.sm_share) * blocks_per_sm, warps // blocks_per_sm

    def passes(self, card: Card) -> int:
        fp64_slowdown = 1 if card.capability in ((6, 0), (7, 0), (8, 0), (9, 0), (10, 0)) else 32
        cycles = sum(
            OPERATIONS[name].cycles * steps * (fp64_slowdown if name.startswith("fp64") else 1)
            for name, steps in self.loop
        )
        # Fewer than eight warps wait on latency, and finish no sooner.
        return ceil(LAUNCH_CYCLES / (cycles * max(self.warps, 8)))

    def rings(self, card: Card) -> list[tuple[int, int]]:
        """For each operation on global memory, its number of chunks and the bytes in one."""
        blocks, block_warps = self.shape(card)
        warps, rings = blocks * block_warps, []
        for operation, steps in self.parts:
            chunk = steps * WARP * operation.width
            if operation.level == "l1":
                rings.append((max(L1_RING_BYTES // chunk, 1), chunk))
            elif operation.level == "l2":
                # A100 and H100 may hold a line in both halves of L2, and a loop may have two rings.
                rings.append((max(card.l2_bytes // 6 // chunk, 1), chunk))
            elif operation.level == "dram":
                size = min(8 * card.l2_bytes, DRAM_RING_BYTES, card.free_bytes // 4)
                rings.append((ceil(size / chunk / warps) * warps, chunk))
        return rings

    def counts(self, card: Card) -> dict[str, float]:
        """Of one launch, without the few instructions before and after the loop."""
        instructions = Counter(branch=1, integer=LOOP_INTEGERS)
        each_pass = {name: 0.0 for name, term in TERMS.items() if term.kind != STALL}
        for operation, steps in self.parts:
            instructions.update({term: n * steps for term, n in operation.instructions.items()})
            instructions["integer"] += RING_INTEGERS * operation.has_ring
            for term, transactions in _transactions(operation, self.lanes).items():
                each_pass[term] += transactions * steps
        for term in instructions.keys() & each_pass.keys():
            each_pass[term] = instructions[term] * self.lanes
        each_pass["sfu"] = instructions["sfu"] + instructions["convert"]  # they share a pipe
        each_pass["tensor"] = instructions["tensor"] * _mma_cycles(card)
        each_pass["warp_issue"] = instructions.total()
        blocks, block_warps = self.shape(card)
        warp_passes = blocks * block_warps * self.passes(card)
        return {term: float(count * warp_passes) for term, count in each_pass.items()}

    def prepare(self, program: Program, cupy: Any, card: Card) -> Prepared:
        kernel = cupy.RawKernel(program.code, kernel_name(self.loop), program.options)
        kernel.compile()
        layout, size = [], 0
        for chunks, chunk_bytes in self.rings(card):
            layout += [size, chunks]
            size += chunks * chunk_bytes
        blocks, block_warps = self.shape(card)
        grid, block = (blocks,), (block_warps * WARP,)
        arguments = (
            cupy.asarray(np.random.PCG64(0).random_raw(max(size // 8, 1)).view(np.uint8)),
            cupy.asarray(np.array(layout or [0], np.uint32)),
            cupy.empty(blocks * block_warps * WARP, np.uint32),
            np.uint32(self.passes(card)),
            np.uint32(self.lanes),
        )
        return Prepared(lambda: kernel(grid, block, arguments), self.counts(card))


def _transactions(operation: Operation, lanes: int) -> dict[str, int]:
    """Of one warp's step. An access counts at every level on its way."""
    if operation.level is None:
        return {}
    if operation.level == "shared":
        return {"shared": ceil(lanes * operation.width / WAVEFRONT_BYTES)}
    path = ("l1", "l2", "dram_write" if operation.stores else "dram_read")
    depth = ("l1", "l2", "dram").index(operation.level) + 1
    return dict.fromkeys(path[:depth], ceil(lanes * operation.width / SECTOR_BYTES))


def _mma_cycles(card: Card) -> int:
    """The 2,048 FP16 multiply-adds of an MMA, at one tensor core's nominal rate."""
    return 2048 // {(8, 0): 256, (9, 0): 512, (10, 0): 512}.get(card.capability, 128)

"""The operations in `energy/kernels/`: what a step counts as, and the CUDA source of a loop."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpuvec.inputs.files import data_folder

WARP, SECTOR_BYTES, WAVEFRONT_BYTES = 32, 32, 128
Loop = tuple[tuple[str, int], ...]  # operations, each with its steps in one pass

MOV: Loop = (("mov", 384),)  # the 64 swaps of mov.cu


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

"""The CUDA source of a set of loops."""

from collections.abc import Iterable
from typing import NamedTuple

from gpuvec.energy.suite.operations import OPERATIONS
from gpuvec.inputs.files import data_folder

Loop = tuple[tuple[str, int], ...]  # operations, each with its steps in one pass

MOV: Loop = (("mov", 384),)  # the 64 swaps of mov.cu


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

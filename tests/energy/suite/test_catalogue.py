"""The calibration suite, without a GPU: its machine code, its known counts and its launches."""

import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from importlib import metadata
from typing import NamedTuple

import numpy as np
import pytest
from fake_cupy import make_cupy
from places import SHARED

from gpuvec.energy.counts import COUNTERS, DURATION, MIXED, TERMS, TRAINING, WORKLOAD, count_terms
from gpuvec.energy.suite.catalogue import MICROBENCHMARKS, REFERENCE_KERNEL, benchmarks
from gpuvec.energy.suite.microbenchmark import (
    OPERATIONS,
    Card,
    describe_card,
    kernel_name,
    programs,
)

H100_METRICS = SHARED / "data/energy/ncu/gh100_metric_base_names.txt"
A100 = Card((8, 0), 108, 2048, 40 << 20, 39 << 30)
H100 = Card((9, 0), 132, 2048, 50 << 20, 78 << 30)
T4 = Card((7, 5), 40, 1024, 4 << 20, 14 << 30)
KERNELS = MICROBENCHMARKS[TRAINING] | MICROBENCHMARKS[MIXED]
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")  # see cupy/cuda/compiler.py

# The machine instructions of one step.
INTENDED = {
    **{
        f"fp{bits}_{name}": f"{letter}{name.upper()}"
        for bits, letter in ((32, "F"), (64, "D"))
        for name in ("add", "mul", "fma")
    },
    "fp16_fma": "HFMA2",
    "int_add": "IADD3",
    "int_mul": "IMAD",
    "int_mad": "IMAD",
    "int_min": "IMNMX LOP3",
    "int_max": "IMNMX LOP3",
    "logic": "LOP3",
    "shift": "SHF",
    "sin": "FMUL MUFU.SIN LOP3",
    **{name: f"MUFU.{name.upper()} LOP3" for name in ("ex2", "lg2", "rcp", "sqrt")},
    "rsqrt": "MUFU.RSQ LOP3",
    "to_int": "F2I LOP3",
    "to_float": "I2F LOP3",
    "mov": "MOV",
    "mma_fp16": "HMMA.16816.F32",
    "mma_tf32": "HMMA.1688.F32.TF32",
    **{
        f"{level}_{verb}{width}": opcode.format(size) + (uses if verb == "load" else "")
        for level, load, store in (
            ("shared", "LDS{}", "STS{}"),
            ("l1", "LDG.E{}.STRONG.SM", ""),  # cached in L1
            ("l2", "LDG.E{}.STRONG.GPU", "STG.E{}"),  # not cached in L1
            ("dram", "LDG.E{}.STRONG.GPU", "STG.E{}"),
        )
        for verb, opcode in (("load", load), ("store", store))
        for width, size, uses in ((4, "", " LOP3"), (16, ".128", " LOP3 LOP3"))
    },
}
INTEGER = {"IADD3", "VIADD", "IMAD", "IMNMX", "VIADDMNMX", "ISETP", "LEA", "LOP3", "SHF"}
OVERHEAD = INTEGER | {"MOV", "UIADD3", "ULEA", "BRA", "CALL", "NOP"}


class Code(NamedTuple):
    loop: list[tuple[str, str]]  # opcodes with their operands
    outside: int  # instructions
    registers: int

    @property
    def opcodes(self):
        return Counter(opcode for opcode, _ in self.loop)


def compile_cubin(program, card):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="needs cuda-bindings")
    arch = "-arch=sm_{}{}".format(*card.capability)
    options = [option.encode() for option in (*program.options, *CUPY_OPTIONS, arch)]
    _, handle = nvrtc.nvrtcCreateProgram(program.code.encode("ascii"), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(handle)[1])
    nvrtc.nvrtcGetProgramLog(handle, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(handle)[1])
    nvrtc.nvrtcGetCUBIN(handle, cubin)
    nvrtc.nvrtcDestroyProgram(handle)
    return cubin


def instructions(text):
    """Modifiers are kept where they choose a function, a width, a cache or a pipe."""
    found = re.findall(r"\*/\s+(?:@\S+ )?([A-Z][\w.]*)(.*);", text)
    whole = ("MUFU", "HMMA", "HFMA2", "LD", "ST")
    return [
        (op if op.startswith(whole) else op.split(".")[0].replace("VIMNMX", "IMNMX"), operands)
        for op, operands in found
    ]


def read_kernel(text):
    """The main loop is the longest stretch from a label to a branch back to it."""
    loop = max(
        (text[text.find(f"{m[1]}:") : m.end()] for m in re.finditer(r"BRA `\((\S+)\) ?;", text)),
        key=len,
    )
    assert len(re.findall(r"^\S+:$", loop, re.MULTILINE)) == 1, "a branch into the loop"
    assert not re.search(r"@!?P\d+ (?!BRA|CALL)", loop), "an instruction that may be skipped"
    registers = max(int(number) for number in re.findall(r"\bR(\d+)", text)) + 1
    return Code(instructions(loop), len(instructions(text)) - len(instructions(loop)), registers)


@pytest.fixture(scope="module", params=[A100, H100], ids=["sm_80", "sm_90"])
def compiled(request, tmp_path_factory):
    """A card, and each microbenchmark's machine code for it."""
    try:
        metadata.distribution("nvidia-cuda-nvrtc")
        files = metadata.files("nvidia-cuda-nvdisasm")
    except metadata.PackageNotFoundError as error:
        pytest.skip(f"needs {error.name}")
    nvdisasm = next(file.locate() for file in files if file.name == "nvdisasm")
    cubin, texts = tmp_path_factory.mktemp("kernels") / "kernels.cubin", {}
    for program in set(programs(kernel.loop for kernel in KERNELS.values()).values()):
        cubin.write_bytes(compile_cubin(program, request.param))
        listing = subprocess.check_output([nvdisasm, "--print-code", cubin], text=True)
        _, *parts = re.split(r"^\.text\.(\w+):$", listing, flags=re.MULTILINE)
        texts |= zip(parts[::2], parts[1::2], strict=True)
    code = {name: read_kernel(texts[kernel_name(k.loop)]) for name, k in KERNELS.items()}
    return request.param, code


def test_each_loop_holds_the_intended_instructions_and_little_else(compiled):
    card, code = compiled
    for name, kernel in KERNELS.items():
        intended = Counter(
            opcode for part, steps in kernel.loop for opcode in INTENDED[part].split() * steps
        )
        assert not intended - code[name].opcodes, name
        extra = code[name].opcodes - intended
        assert extra.keys() <= OVERHEAD, name
        assert extra.total() <= 7 + 6 * len(kernel.rings(card)), name


def counts_of_a_pass(opcodes, lanes, card):
    """Of one warp, from its machine code alone. L2 stands for L2 or DRAM."""
    counts = Counter(warp_issue=opcodes.total())
    floats = {opcode: name for name, opcode in INTENDED.items() if re.match("fp(32|64)", name)}
    threads = floats | dict.fromkeys(INTEGER, "integer")
    threads |= {"HFMA2": "fp16", "MOV": "misc", "F2I": "convert", "I2F": "convert"}
    for opcode, number in opcodes.items():
        moved = number * lanes * (16 if ".128" in opcode else 4)
        if opcode in threads:
            counts[threads[opcode]] += number * lanes
        if opcode.startswith(("MUFU", "F2I", "I2F")):
            counts["sfu"] += number
        if opcode.startswith("HMMA"):
            counts["tensor"] += number * {A100: 8, H100: 4}[card]
        if opcode.startswith(("LDS", "STS")):
            counts["shared"] += moved / 128
        if opcode.startswith(("LDG", "STG")):
            counts["l1"] += moved / 32
            counts["l2"] += 0 if opcode.endswith(".SM") else moved / 32
    return counts


def test_known_counts_follow_from_the_machine_code(compiled):
    card, code = compiled
    for name, kernel in KERNELS.items():
        blocks, warps = kernel.shape(card)
        passes = kernel.passes(card)
        known = {term: n / (blocks * warps * passes) for term, n in kernel.counts(card).items()}
        found = counts_of_a_pass(code[name].opcodes, kernel.lanes, card)
        # The loop's own instructions differ a little between compilers and cards.
        slack = {"warp_issue": 5, "integer": 3 * kernel.lanes, "misc": 4 * kernel.lanes}
        for term in known.keys() - {"dram_read", "dram_write"}:
            assert abs(known[term] - found[term]) <= slack.get(term, 0), (name, term)
        assert code[name].outside < 0.02 * passes * found["warp_issue"], name


def test_accesses_are_distinct_rows_of_one_chunk(compiled):
    _, code = compiled
    for name, kernel in KERNELS.items():
        rows = Counter(
            row * 32 * operation.width
            for operation, steps in kernel.parts
            if operation.has_ring
            for row in range(steps)
        )
        offsets = Counter(
            int(re.search(r"\[R\d+\.64(?:\+(\w+))?\]", operands)[1] or "0", 16)
            for opcode, operands in code[name].loop
            if opcode.startswith(("LDG", "STG"))
        )
        assert offsets == rows, name


def test_half_of_the_moves_change_a_register(compiled):
    _, code = compiled
    moves = [operands.strip().split(", ") for op, operands in code["mov"].loop if op == "MOV"]
    assert sum(target != source for target, source in moves) > 0.49 * len(moves)


def test_registers_allow_the_intended_occupancy(compiled):
    _, code = compiled
    for name, kernel in KERNELS.items():
        assert (code[name].registers + 2) * 32 * kernel.warps <= 65536, name  # two are reserved


def test_dram_counts_are_the_sectors_of_the_dram_operations():
    counts = KERNELS["mixed_stream"].counts(H100)
    assert counts["dram_read"] == 2 * counts["dram_write"]
    assert counts["dram_read"] + counts["dram_write"] == counts["l2"] == counts["l1"]
    counts = KERNELS["l2_store16"].counts(H100)
    assert counts["dram_read"] == counts["dram_write"] == 0 < counts["l2"]


@pytest.mark.parametrize("card", [A100, H100, T4], ids=["A100", "H100", "T4"])
def test_rings_fit_their_level_and_overflow_the_one_above(card):
    for name, kernel in KERNELS.items():
        blocks, warps = kernel.shape(card)
        levels = [operation.level for operation, _ in kernel.parts if operation.has_ring]
        rings = kernel.rings(card)
        assert sum(chunks * size for chunks, size in rings) <= 1 << 30, name
        for level, (chunks, size) in zip(levels, rings, strict=True):
            if level == "dram":
                reached = min(chunks, blocks * warps * kernel.passes(card)) * size
                assert reached >= 6 * card.l2_bytes and chunks % (blocks * warps) == 0, name
            else:
                assert chunks * size <= {"l1": 16 << 10, "l2": card.l2_bytes / 6}[level], name


def test_training_counts_tell_every_known_term_from_the_others():
    counts = np.array([list(k.counts(H100).values()) for k in MICROBENCHMARKS[TRAINING].values()])
    assert counts.shape[1] == len(TERMS) - 1
    assert np.linalg.cond(counts / np.linalg.norm(counts, axis=0)) < 100


def test_the_lists():
    full, quick = benchmarks(H100, quick=False), benchmarks(H100, quick=True)
    assert Counter(b.role for b in full) == {TRAINING: 60, MIXED: 8, WORKLOAD: 10}
    assert Counter(b.role for b in quick) == {TRAINING: 4, MIXED: 1, WORKLOAD: 1}
    assert len({b.name for b in full}) == len(full)
    assert all(re.fullmatch("[a-z0-9_]+", b.name) for b in full)
    assert (REFERENCE_KERNEL, TRAINING) in [(b.name, b.role) for b in quick]
    trained = {kernel.loop for kernel in MICROBENCHMARKS[TRAINING].values()}
    assert not trained & {kernel.loop for kernel in MICROBENCHMARKS[MIXED].values()}
    assert {name for loop in trained for name, _ in loop} >= {
        name for name, operation in OPERATIONS.items() if operation.width != 4
    }


def test_a_card_gets_only_the_kernels_that_it_can_run():
    lost = {b.name for b in benchmarks(H100, False)} - {b.name for b in benchmarks(T4, False)}
    assert lost == {"mma_fp16", "mma_tf32", "mma_and_shared", "mixed_tensor"}
    assert KERNELS["int_mad_warps64"].shape(H100) == (264, 32)
    assert KERNELS["int_mad_warps64"].shape(T4) == (40, 32)
    assert KERNELS["int_mad_warps64"].shape(replace(T4, threads_per_sm=1536)) == (80, 24)


def test_every_benchmark_prepares_and_launches():
    cupy = make_cupy()
    card = describe_card(cupy)
    assert card == Card((9, 0), 2, 2048, 256 << 10, 4 << 20)
    for name, role, prepare in benchmarks(card, quick=False):
        cupy.launches.clear()
        launch, counts = prepare(cupy, card)
        launch()
        assert cupy.launches == ([] if role == WORKLOAD else [kernel_name(KERNELS[name].loop)])
        assert counts.keys() == (set() if role == WORKLOAD else TERMS.keys() - {"stall"})


def test_workloads_leave_their_inputs_alone():
    cupy = make_cupy()
    upload = cupy.asarray

    def read_only(array):
        array = upload(array)
        array.flags.writeable = False
        return array

    cupy.asarray = read_only
    card = describe_card(cupy)
    for benchmark in benchmarks(card, quick=False):
        if benchmark.role == WORKLOAD:
            with np.errstate(over="raise", invalid="raise"):
                benchmark.prepare(cupy, card).launch()


def test_importing_the_suite_imports_neither_cupy_nor_jax():
    check = "import sys, gpuvec.energy.suite; assert not {'cupy', 'jax'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_every_counter_exists_on_an_h100():
    if not H100_METRICS.exists():
        pytest.skip("needs the H100's list of metrics in ../shared/data")
    wanted = {name.removesuffix(".sum") for name in (*COUNTERS, DURATION)}
    assert wanted <= set(H100_METRICS.read_text().split())


def test_a_term_needs_all_its_counters_and_is_never_negative():
    active, issuing = TERMS["stall"].counters
    assert count_terms({active: 5.0}) == {}
    assert count_terms({active: 5.0, issuing: 2.0}) == {"stall": 3.0}
    assert count_terms({active: 5.0, issuing: 6.0}) == {"stall": 0.0}

"""What is counted: a model's terms, Nsight Compute's counters for each, and tables of kernels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpuvec.inputs.cells.sheet import Mask
from gpuvec.inputs.errors import InputError, quote, warn

Floats = NDArray[np.float64]

TRAINING, MIXED, WORKLOAD = "training", "mixed", "workload"  # the last two are never trained on
INSTRUCTION, TRANSACTION, STALL = "EPI", "EPT", "EPStall"


class Term(NamedTuple):
    kind: str
    unit: str  # what one count is
    counters: Mapping[str, int]  # the count is the sum of these, each times its weight


def _threads(*operations: str) -> Term:
    counters = {f"smsp__sass_thread_inst_executed_op_{op}_pred_on.sum": 1 for op in operations}
    return Term(INSTRUCTION, "thread instruction", counters)


def _sectors(counter: str) -> Term:
    return Term(TRANSACTION, "32-byte sector", {f"{counter}.sum": 1})


TERMS = {
    "fp32_add": _threads("fadd"),
    "fp32_mul": _threads("fmul"),
    "fp32_fma": _threads("ffma"),
    "fp64_add": _threads("dadd"),
    "fp64_mul": _threads("dmul"),
    "fp64_fma": _threads("dfma"),
    "fp16": _threads("fp16"),
    # One term, so that the known counts hold whichever of the two takes logic and shifts.
    "integer": _threads("integer", "bit"),
    "convert": _threads("conversion"),
    "misc": _threads("misc"),
    "sfu": Term(INSTRUCTION, "warp instruction", {"smsp__inst_executed_pipe_xu.sum": 1}),
    # Not instructions: one of Hopper's warp-group MMAs does up to 32 times the work of ours.
    "tensor": Term(INSTRUCTION, "tensor core cycle", {"sm__pipe_tensor_cycles_active.sum": 1}),
    "warp_issue": Term(INSTRUCTION, "warp instruction", {"smsp__inst_executed.sum": 1}),
    "shared": Term(TRANSACTION, "wavefront", {"l1tex__data_pipe_lsu_wavefronts_mem_shared.sum": 1}),
    "l1": _sectors("l1tex__t_sectors"),
    # The SMs' requests only. The total adds traffic between L2's halves, which no design can count.
    "l2": _sectors("lts__t_sectors_srcunit_tex"),
    "dram_read": _sectors("dram__sectors_read"),
    "dram_write": _sectors("dram__sectors_write"),
    "stall": Term(STALL, "cycle", {"smsp__cycles_active.sum": 1, "smsp__issue_active.sum": -1}),
}
COUNTERS = tuple(dict.fromkeys(name for term in TERMS.values() for name in term.counters))
DURATION = "gpu__time_duration.sum"


def count_terms(counters: Mapping[str, float]) -> dict[str, float]:
    """The terms whose counters are all there. Counters of different passes can cross, hence max."""
    return {
        name: max(sum(weight * counters[c] for c, weight in term.counters.items()), 0.0)
        for name, term in TERMS.items()
        if term.counters.keys() <= counters.keys()
    }


@dataclass(frozen=True, eq=False)
class KernelTable:
    """What a model is fitted to, checked on, or asked about. Each array is by kernel."""

    source: str  # what messages call it
    names: tuple[str, ...]
    seconds: Floats
    joules: Floats | None  # measured
    counts: dict[str, Floats]  # by term; NaN where a kernel lacks that count
    gpu: str | None = None  # as NVML and Nsight Compute name it
    roles: tuple[str, ...] | None = None  # only a calibration has them
    flags: tuple[tuple[str, ...], ...] | None = None  # doubts about each measurement, in words
    idle_watts: float | None = None  # measured with nothing running

    def select(self, rows: Mask) -> Self:
        return replace(
            self,
            names=tuple(compress(self.names, rows)),
            seconds=self.seconds[rows],
            joules=None if self.joules is None else self.joules[rows],
            counts={term: counts[rows] for term, counts in self.counts.items()},
            roles=self.roles and tuple(compress(self.roles, rows)),
            flags=self.flags and tuple(compress(self.flags, rows)),
        )

    def listed(self, rows: Mask) -> str:
        """The names of these kernels, for a message."""
        return listing(compress(self.names, rows))

    def measured_joules(self) -> Floats:
        """NaN where a kernel has no measurement, with a warning."""
        if self.joules is None or not (self.joules > 0).any():
            raise InputError(
                f"{self.source}: no measured energy; "
                "use a calibration folder, or a table with a column 'joules' or 'watts'"
            )
        if not (known := self.joules > 0).all():
            warn(f"{self.source}: left out {self.listed(~known)}, with no measured energy")
        return np.where(known, self.joules, np.nan)


def listing(names: Iterable[str], most: int = 3) -> str:
    """Users' names, few and short enough for a message."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most} more" * (len(distinct) > most)
    return ", ".join(map(quote, distinct[:most])) + more

"""What is counted: a model's terms, Nsight Compute's counters for each, and tables of kernels.

Nsight Compute 2026.1 lists every counter for TU102, GA100, GA102, AD102 and GB100 as well as for an
H100 (`ncu --query-metrics --chip`).
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpuvec.inputs.cells.sheet import Mask
from gpuvec.inputs.errors import InputError, quote, warn

Floats = NDArray[np.float64]

TRAINING, MIXED, WORKLOAD = "training", "mixed", "workload"  # the last two are never trained on
INSTRUCTION, TRANSACTION, STALL = "EPI", "EPT", "EPStall"
CLOCKS = SM_MHZ, MEMORY_MHZ = "sm_mhz", "memory_mhz"
LARGEST = 1e30  # of any amount, so that no ratio or square of the fit overflows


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
DURATION, SM_CLOCK = "gpu__time_duration.sum", "sm__cycles_elapsed.avg.per_second"
# What GB202 and the other GB20x chips call a counter.
RENAMED = {f"dram__sectors_{way}.sum": f"dram__sectors_op_{way}.sum" for way in ("read", "write")}
# Counters of bytes, each with the counter of 32-byte sectors that it stands for.
IN_BYTES = {
    name.replace("sectors", "bytes"): counter
    for counter in (*RENAMED, "l1tex__t_sectors.sum")
    for name in (counter, RENAMED.get(counter, counter))
}


def count_terms(counters: Mapping[str, float]) -> dict[str, float]:
    """The terms whose counters are all there. Counters of different passes can cross, hence max."""
    counters = {
        **{usual: counters[name] / 32 for name, usual in IN_BYTES.items() if name in counters},
        **{usual: counters[name] for usual, name in RENAMED.items() if name in counters},
        **counters,
    }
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
    power_limit_watts: float | None = None
    clocks: dict[str, Floats] = field(default_factory=dict)  # by the names in CLOCKS; NaN: unknown
    groups: tuple[str, ...] | None = None  # which cross-validation leaves out together
    group_column: str | None = None
    precisions: tuple[str, ...] | None = None
    lines: NDArray[np.int64] | None = None  # in a plain table
    not_counts: dict[str, str] = field(default_factory=dict)  # columns, and what they are instead

    def select(self, rows: Mask | NDArray[np.int64]) -> Self:
        places = np.arange(len(self.names))[rows].tolist()
        return replace(
            self,
            names=tuple(self.names[at] for at in places),
            seconds=self.seconds[rows],
            joules=None if self.joules is None else self.joules[rows],
            counts={term: counts[rows] for term, counts in self.counts.items()},
            roles=self.roles and tuple(self.roles[at] for at in places),
            flags=self.flags and tuple(self.flags[at] for at in places),
            clocks={clock: mhz[rows] for clock, mhz in self.clocks.items()},
            groups=self.groups and tuple(self.groups[at] for at in places),
            precisions=self.precisions and tuple(self.precisions[at] for at in places),
            lines=None if self.lines is None else self.lines[rows],
        )

    def label(self, row: int) -> str:
        """A kernel's name, with what tells it from others of that name."""
        name, mhz = self.names[row][:200], "/".join(f"{c[row]:.0f}" for c in self.clocks.values())
        if self.names.count(self.names[row]) == 1:
            return name
        place = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return f"{name} ({place}{f', {mhz} MHz' * bool(mhz)})"

    def listed(self, rows: Mask) -> str:
        """The names of these kernels, for a message."""
        return listing(compress(self.names, rows))

    def measured_joules(self) -> Floats:
        """NaN where a kernel has no measurement, with a warning."""
        if self.joules is None or not (self.joules > 0).any():
            raise InputError(
                f"{self.source}: no measured energy; "
                "use a calibration folder, or a table with a column 'joules' or 'watts'; "
                "--column joules=NAME or --column watts=NAME names another"
            )
        if not (known := self.joules > 0).all():
            warn(f"{self.source}: left out {self.listed(~known)}, with no measured energy")
        return np.where(known, self.joules, np.nan)


def listing(names: Iterable[str], most: int = 3) -> str:
    """Users' names, few and short enough for a message."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most} more" * (len(distinct) > most)
    return ", ".join(map(quote, distinct[:most])) + more

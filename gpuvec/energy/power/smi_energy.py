"""The energy in a log of nvidia-smi."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpuvec.energy.power.result import SHORTEST, Energy, GpuEnergy
from gpuvec.energy.power.smi_log import COMMAND, POWERS, SmiLog, read_smi_log
from gpuvec.energy.table import Floats
from gpuvec.inputs.errors import InputError

_MOST_GPUS = 16  # in one machine
_GAP_STEPS, _GAP_SECONDS = 10, 2.0  # a gap is longer than both
_SPARSE = 0.9  # seconds between samples from which a 1 s average misses less than an instant


class _Unusable(Exception):
    """Why a GPU's rows give no energy."""


def integrate_log(path: Path | str) -> Energy:
    """Integrate each GPU's power in a file from `nvidia-smi --query-gpu=... --format=csv`."""
    log = read_smi_log(Path(path))
    seconds = log.seconds()
    powers = {name: log.watts(name) for name in POWERS if name in log.cells}
    known_by = log.identifiers or ["name"] * ("name" in log.cells)
    groups: dict[tuple[str, ...], list[int]] = {}
    for row in range(len(seconds)):
        groups.setdefault(tuple(log.cells[name][row] for name in known_by), []).append(row)
    gpus, left_out = [], []
    for key, rows in groups.items():
        label = f"GPU {key[0]}" if key and known_by[0] in ("index", "serial") else (*key, "GPU")[0]
        try:
            gpus.append(_integrate(log, label, _in_order(log, seconds, rows), seconds, powers))
        except _Unusable as why:
            left_out.append(f"{label if key else 'the log'} {why}")
    if not gpus:
        raise InputError(f"{log.path}: {left_out[0]}")
    flags = [f"left out, since {why}" for why in left_out] + [
        f"skipped {_count(len(lines), 'line')}: {reason} (from line {lines[0]})"
        for reason, lines in log.skipped.items()
    ]
    return Energy(tuple(gpus), tuple(flags))


def _in_order(log: SmiLog, seconds: Floats, members: list[int]) -> NDArray[np.intp]:
    """One GPU's rows, earliest first, once their times have shown that they are one GPU's."""
    rows = np.array(members, np.intp)
    steps = np.diff(seconds[rows])
    if (steps <= 0).all():
        rows, steps = rows[::-1], -steps[::-1]
    if (steps < 0).any():
        # Sorting would lay the hour that a clock repeats over the hour before it.
        raise log.fault(
            "timestamp",
            int(rows[np.argmax(steps < 0) + 1]),
            "is earlier than the sample before; sort the rows by time, or, if the clock was put "
            "back or logs were joined, split the file there",
        )
    if not log.identifiers and (size := _burst(steps)):
        raise InputError(
            f"{log.path}: the rows come {size} at a time, as from {size} GPUs, but no column tells "
            f"them apart; add one called 'index', or log with `{COMMAND}`"
        )
    if np.sum(steps == 0) > max(len(steps) / 4, 1):
        raise log.fault(
            "timestamp",
            int(rows[np.argmax(steps == 0) + 1]),
            "is the time of several samples, as are many; use the original log, with its "
            "milliseconds, and a column 'index' if it has several GPUs",
        )
    return rows


def _burst(steps: Floats) -> int | None:
    """How many rows come together, if they do: nvidia-smi writes all GPUs' and then sleeps."""
    for size in range(2, min(_MOST_GPUS, (len(steps) + 1) // 3) + 1):
        rounds = steps[: len(steps) // size * size].reshape(-1, size)
        *_, second, longest = np.sort(np.quantile(rounds, 0.5, axis=0, method="lower"))
        if longest > 3 * second:
            return size
    return None


def _integrate(
    log: SmiLog, label: str, rows: NDArray[np.intp], seconds: Floats, powers: dict[str, Floats]
) -> GpuEnergy:
    usual = float(np.median(np.diff(seconds[rows]))) if len(rows) > 1 else 0.0
    counts = {name: int(np.isfinite(watts[rows]).sum()) for name, watts in powers.items()}
    full = [name for name, count in counts.items() if count >= 0.9 * max(counts.values())]
    source = full[-1 if usual >= _SPARSE else 0]
    if not counts[source]:
        raise _Unusable(f"has no reading in '{source}'; MIG slices and some GPUs report none")
    read = rows[np.isfinite(powers[source][rows])]
    times, watts = seconds[read], powers[source][read]
    steps = np.diff(times)
    gaps = steps > max(_GAP_STEPS * usual, _GAP_SECONDS)
    covered = float(steps[~gaps].sum())
    if covered < SHORTEST:
        raise _Unusable(
            f"has {_count(len(read), 'reading')} over {covered:.3g} s, which is too short to "
            f"measure; log for at least {SHORTEST} s, with `{COMMAND}`"
        )
    joules = float((steps * (watts[1:] + watts[:-1]) / 2)[~gaps].sum())
    flags = []
    if missing := len(rows) - len(read):
        flags.append(f"{missing:,} of {len(rows):,} rows have no reading in '{source}'")
    if gaps.any():
        flags.append(
            f"left out {_count(int(gaps.sum()), 'gap')} of {steps[gaps].sum():,.1f} s in all "
            f"(the first after line {log.lines[read[np.argmax(gaps)]]})"
        )
    if usual > _GAP_SECONDS:
        flags.append(f"the samples are {usual:.3g} s apart, and miss what happens between them")
    name = log.cells["name"][rows[0]] if "name" in log.cells else None
    columns = {"seconds": times, "watts": watts}
    return GpuEnergy(label, name, covered, joules / covered, tuple(flags), columns)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"

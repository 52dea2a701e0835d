"""Measures the host's time a seed, in blocks of the size that an H100 would be given."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from benchmark_fabric import FLOW_BYTES, SMALL, Leaves, write_inputs
from timing import apart, show

import gpuvec
from gpuvec.studies.simulators import SIMULATORS

BLOCKS, MOST_SEEDS = 4, 2**20
LEAST_SEEDS = {False: 2**15, True: 2**13}  # by whether they are drawn; to outweigh a run's start
UET = Path(__file__).resolve().parents[3] / "shared" / "data" / "fabric" / "uet"
PERMUTATIONS = {"permutation-32": SMALL, "permutation-1024": Leaves(32, 32)}
CASES = [
    *PERMUTATIONS,
    *["uet-1024"] * UET.is_dir(),
    *("congested", "training-step", "moe-skewed", "fat-tree-1024"),
    *("no-background", "heavy-background", "two-vlan"),
]


def load(case: str, folder: Path) -> Any:
    if case not in (*PERMUTATIONS, "uet-1024"):
        return gpuvec.load(case)
    overrides = {"routing.policy": "spray"}
    if case not in PERMUTATIONS:
        overrides["topology.file"] = str(UET / "fat_tree_1024.topo")
        overrides["workloads.0.file"] = str(UET / "perm_1024n_1024c_0u_2000000b.cm")
    return gpuvec.load(write_inputs(folder, FLOW_BYTES, PERMUTATIONS.get(case, SMALL)), overrides)


def measure(case: str, repeats: int) -> dict[str, Any]:
    import jax
    from stand_in_gpu import as_for_an_h100

    from gpuvec.runtime.devices import describe
    from gpuvec.runtime.runner import Runner

    with (
        tempfile.TemporaryDirectory() as folder,
        as_for_an_h100(scenario := load(case, Path(folder))),
    ):
        point = SIMULATORS[scenario.kind].driver(scenario)
        block = Runner([point]).width(MOST_SEEDS)
        seeds = min(max(BLOCKS * block, LEAST_SEEDS[point.drawn]), MOST_SEEDS)

        def timed(run: Callable[[int], Any]) -> list[float]:
            """Microseconds a seed, of this thread and of all. The first run compiles."""
            times = []
            for number in range(1 + repeats):
                began = np.array([time.thread_time(), time.process_time()])
                rows = run(number)
                times.append([time.thread_time(), time.process_time()] - began)
                if len(rows) != seeds:
                    raise RuntimeError(f"{case} gave {len(rows)} rows for {seeds} seeds")
            return [statistics.median(x) * 1e6 / seeds for x in np.transpose(times[1:])]

        thread, process = timed(lambda _: gpuvec.run(scenario, seeds))
        swept, _ = timed(lambda number: gpuvec.sweep(scenario, seeds, out=f"{folder}/{number}"))
    return {
        "case": case,
        "device": describe(jax.local_devices()[:1]),
        "block": block,
        "seeds": seeds,
        "host_us": thread,
        "all_threads_us": process,
        "sweep_us": swept,
    }


def main(args: argparse.Namespace) -> None:
    rows = []
    for case in args.cases:
        print(f"measuring the host's time for {case}", file=sys.stderr)
        line = apart(measure, case, args.repeats)
        times = (f"{line[key]:.1f}" for key in ("host_us", "all_threads_us", "sweep_us"))
        rows.append([case, f"{line['block']:,}", f"{line['seeds']:,}", *times])
        if args.json:
            print(json.dumps(line), flush=True)
    if not args.json:
        headings = "case", "block", "seeds", "host, µs a seed", "all threads", "in a sweep"
        show(line["device"], headings, rows)

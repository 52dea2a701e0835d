"""Measures Ultra Ethernet and RoCE on permutations, beside htsim on the exported files."""

import argparse
import json
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from benchmark_fabric import Leaves, write_inputs
from timing import HEADINGS, Timing, apart, show, time_runs

import gpuvec
from gpuvec.fabric.formats.export import export_files

CASES = {
    "uec": {"transport.control": "nscc", "routing.policy": "reps"},
    "roce": {"transport.control": "dcqcn", "routing.policy": "ecmp"},
}


class Size(NamedTuple):
    leaves: Leaves
    mib: int  # of each flow
    seeds: int


SIZES = (
    Size(Leaves(4, 8), 32, 256),
    Size(Leaves(4, 8), 2, 256),
    Size(Leaves(8, 16), 2, 256),
    Size(Leaves(32, 32), 2, 16),
)


def _load(folder: str, case: str, size: Size) -> Any:
    path = write_inputs(Path(folder), size.mib * 2**20, size.leaves)
    return gpuvec.load(path, CASES[case] | {"time_limit": f"{2 * size.mib}ms"})


def measure(case: str, size: Size, repeats: int) -> tuple[Timing, float]:
    """Also gives the chunk-hops a second."""
    with tempfile.TemporaryDirectory() as folder:
        timing, rows = time_runs(_load(folder, case, size), size.seeds, repeats)
    if (rows["status"] != "ok").any():
        raise RuntimeError("a seed did not finish")
    return timing, float(rows["chunk_hops"].sum()) / timing.seconds


def peer_seconds(program: Path, case: str, size: Size, seed: int) -> float:
    """Of one process, for one seed."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        (out := Path(folder, "out")).mkdir()
        options = shlex.split(export_files(_load(folder, case, size), seed, out))[1:]
        began = time.perf_counter()
        log = subprocess.check_output([program.resolve(), *options], cwd=folder, text=True)
        seconds = time.perf_counter() - began
    if len(re.findall("finished at", log)) != size.leaves.hosts:
        raise RuntimeError(f"{program} did not finish {size.leaves.hosts} flows")
    return seconds


def main(args: argparse.Namespace) -> None:
    rows = []
    for case in CASES:
        for size in SIZES:
            hosts = size.leaves.hosts
            print(f"measuring {case} on {hosts} hosts", file=sys.stderr)
            timing, hops = apart(measure, case, size, args.repeats)
            peer = None
            if program := getattr(args, case):
                runs = range(1, 1 + args.repeats)
                peer = statistics.median(peer_seconds(program, case, size, seed) for seed in runs)
            ratio = f"{timing.seeds_per_s * peer:.3g} ({peer:.3g})" if peer else ""
            rows.append(
                [case, f"{hosts:,}", str(size.mib), *timing.cells, f"{hops / 1e6:.1f}", ratio]
            )
            if args.json:
                line = {"case": case, "hosts": hosts, "mib": size.mib, **asdict(timing)}
                print(json.dumps(line | {"chunk_hops_per_s": hops, "peer_s": peer}), flush=True)
    if not args.json:
        headings = ["case", "hosts", "MiB", *HEADINGS, "M chunk-hops/s", "x htsim (its s a seed)"]
        show(timing.device, headings, rows)

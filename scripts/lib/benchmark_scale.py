"""Measures how the fabric engine's cost grows with the hosts, and a large collective's memory."""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmark_fabric import Leaves, htsim_timer, measure, write_inputs
from timing import HEADINGS, Timing, apart, show, time_runs

import gpuvec

SIZES = (Leaves(4, 8), Leaves(8, 16), Leaves(32, 32))
FLOW_BYTES, FLOWS = 2**20, 16 * 1024  # in all of a row's seeds, so that the rows do equal work
RING = [{"type": "ring_all_reduce", "size": "8MiB"}]


def measure_ring(repeats: int) -> tuple[Timing, float]:
    with tempfile.TemporaryDirectory() as folder:
        scenario = gpuvec.load(write_inputs(Path(folder), 1, SIZES[-1]), {"workloads": RING})
    timing, rows = time_runs(scenario, 4, repeats)
    if (rows["status"] != "ok").any():
        raise RuntimeError("a seed did not finish")
    return timing, float(rows["chunk_hops"].sum()) / timing.seconds


def main(args: argparse.Namespace) -> None:
    cases = [(router, size) for router in ("spray", "ecmp") for size in SIZES]
    rows, smallest = [], dict[str, float]()
    for case, size in [*cases, ("ring", SIZES[-1])]:
        print(f"measuring {case} on {size.hosts} hosts", file=sys.stderr)
        peer = None
        if case == "ring":
            timing, hops = apart(measure_ring, 1)
        else:
            timing, hops = apart(measure, case, FLOWS // size.hosts, args.repeats, FLOW_BYTES, size)
            smallest.setdefault(case, hops)
        if args.htsim and case != "ring":
            with tempfile.TemporaryDirectory() as folder:
                timer = htsim_timer(args.htsim, Path(folder), size)
                peer = statistics.median(timer(case) for _ in range(args.repeats))
        growth = f"{smallest[case] / hops:.2f}" if case in smallest else ""
        ratio = f"{hops / peer:.3g} ({peer / 1e6:.3g})" if peer else ""
        rows.append([case, f"{size.hosts:,}", *timing.cells, f"{1e9 / hops:.1f}", growth, ratio])
        if args.json:
            line = {"case": case, "hosts": size.hosts, **asdict(timing), "chunk_hops_per_s": hops}
            print(json.dumps(line | {"htsim_hops_per_s": peer}), flush=True)
    if not args.json:
        costs = ["ns a chunk-hop", "x that of 32 hosts", "x htsim (its M/s)"]
        show(timing.device, ["case", "hosts", *HEADINGS, *costs], rows)

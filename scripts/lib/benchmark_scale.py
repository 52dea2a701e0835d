"""Measures how the cost of a chunk-hop grows with the hosts."""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import asdict
from itertools import product
from pathlib import Path

from benchmark_fabric import Leaves, htsim_timer, measure
from timing import HEADINGS, apart, show

SIZES = (Leaves(4, 8), Leaves(8, 16), Leaves(32, 32), Leaves(128, 64))
FLOW_BYTES, FLOWS = 2**20, 32 * 1024  # in all of a row's seeds, so that the rows do equal work
MOST_FOR_HTSIM = 1024  # hosts


def main(args: argparse.Namespace) -> None:
    rows, smallest = [], dict[str, float]()
    for router, size in product(("spray", "ecmp"), SIZES):
        print(f"measuring {router} on {size.hosts} hosts", file=sys.stderr)
        timing, hops = apart(measure, router, FLOWS // size.hosts, args.repeats, FLOW_BYTES, size)
        growth, peer = f"{smallest.setdefault(router, hops) / hops:.2f}", None
        if args.htsim and size.hosts <= MOST_FOR_HTSIM:
            with tempfile.TemporaryDirectory() as folder:
                timer = htsim_timer(args.htsim, Path(folder), size)
                peer = statistics.median(timer(router) for _ in range(args.repeats))
        ratio = f"{hops / peer:.3g} ({peer / 1e6:.3g})" if peer else ""
        rows.append([router, f"{size.hosts:,}", *timing.cells, f"{1e9 / hops:.1f}", growth, ratio])
        if args.json:
            line = {"case": router, "hosts": size.hosts, **asdict(timing), "chunk_hops_per_s": hops}
            print(json.dumps(line | {"htsim_hops_per_s": peer}), flush=True)
    if not args.json:
        costs = ["ns a chunk-hop", "x that of 32 hosts", "x htsim (its M/s)"]
        show(timing.device, ["case", "hosts", *HEADINGS, *costs], rows)

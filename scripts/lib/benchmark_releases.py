"""Measures this checkout beside another, case by case, since machines differ."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from benchmark_fabric import FLOW_BYTES, HTSIM_BYTES, SMALL, Leaves, htsim_timer, write_inputs
from timing import show

from gpuvec.runtime.devices import usable_cores

_HERE = Path(__file__).resolve().parent
_SPRAY = {"routing": {"policy": "spray"}}
_RING = {"workloads": [{"type": "ring_all_reduce", "size": "8MiB"}]}
_ALL_TO_ALL = _SPRAY | {"workloads": [{"type": "all_to_all", "size": "1MiB"}]}
_LONG_LINK = {
    "topology": {"leaves": 2, "spines": 1, "hosts_per_leaf": 1, "uplink_delay": "10ms"},
    "workloads": [{"type": "flows", "flows": [{"src": 0, "dst": 1, "size": 4096}]}],
}


class Case(NamedTuple):
    keys: dict[str, Any] | str  # in place of the permutation's, or a bundled scenario
    seeds: int
    leaves: Leaves = SMALL
    flow_bytes: int = FLOW_BYTES
    most_repeats: int = sys.maxsize  # with 0, its time includes compiling


CASES = {
    "spray": Case(_SPRAY, 1024),
    "ecmp": Case({"routing": {"policy": "ecmp"}}, 1024),
    "one-seed": Case(_SPRAY, 1, flow_bytes=HTSIM_BYTES // SMALL.hosts),
    "ring": Case(_RING, 4, Leaves(32, 32), most_repeats=1),
    "all-to-all": Case(_ALL_TO_ALL, 1, Leaves(64, 32), most_repeats=0),
    "long-link": Case(_LONG_LINK, 1),
    "no-background": Case("no-background", 4096),
}


def write_case(case: Case, folder: Path) -> str:
    if isinstance(case.keys, str):
        return case.keys
    path = write_inputs(folder, case.flow_bytes, case.leaves)
    path.write_text(json.dumps(json.loads(path.read_text()) | case.keys))
    return str(path)


def measure(checkout: Path, scenario: str, seeds: int, repeats: int) -> dict[str, Any]:
    """In a fresh process with a device for each core, and no compilation cache."""
    settings = {
        "PYTHONPATH": str(checkout.resolve()),
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "JAX_NUM_CPU_DEVICES": str(usable_cores()),
    }
    command = [sys.executable, str(_HERE / "timed_case.py"), scenario, str(seeds), str(repeats)]
    done = subprocess.run(command, env=os.environ | settings, check=True, stdout=subprocess.PIPE)
    measured: dict[str, Any] = json.loads(done.stdout)
    first, *later = measured["seconds"]
    seconds = statistics.median(later or [first])
    return measured | {"seconds": seconds, "compile_seconds": first - seconds if later else None}


def main(args: argparse.Namespace) -> None:
    checkouts = {"this": _HERE.parents[1]} | ({"other": args.against} if args.against else {})
    rows = []
    for name in args.compare:
        print(f"measuring {name}", file=sys.stderr)
        case, htsim = CASES[name], None
        with tempfile.TemporaryDirectory() as folder:
            run = write_case(case, Path(folder)), case.seeds, min(args.repeats, case.most_repeats)
            results = {which: measure(path, *run) for which, path in checkouts.items()}
            if args.htsim and name == "one-seed":
                timer = htsim_timer(args.htsim, Path(folder))
                htsim = statistics.median(timer("spray") for _ in range(args.repeats))
        digests = [own.pop("digests") for own in results.values()]
        if digests[0] != digests[-1]:
            raise RuntimeError(f"{name}: the checkouts' results differ, so their times mean little")
        for which, own in results.items():
            rate, compiling = own["chunk_hops"] / own["seconds"], own["compile_seconds"]
            rows.append(
                [
                    *(name, which, f"{case.seeds:,}", f"{own['seconds']:.3g}"),
                    f"{rate / 1e6:.3g}" if rate else "",
                    "included" if compiling is None else f"{compiling:.1f}",
                    f"{own['cpu_seconds']:.0f}",
                    f"{own['peak_bytes'] / 1e6:,.0f}",
                    f"{rate / htsim:.3g} ({htsim / 1e6:.3g})" if htsim else "",
                ]
            )
            if args.json:
                line = {"case": name, "checkout": which, **own, "htsim_hops_per_s": htsim}
                print(json.dumps(line), flush=True)
    if not args.json:
        costs = "compile, s", "CPU s in all", "peak MB", "x htsim (its M/s)"
        headings = "case", "checkout", "seeds", "seconds", "M chunk-hops/s", *costs
        show(f"{usable_cores()} cores", headings, rows)

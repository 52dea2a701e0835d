"""Measures each kind of run at a few and at many seeds, to set a GPU against CPUs."""

import argparse
import json
import sys
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmark_fabric import FLOW_BYTES, write_inputs
from benchmark_transports import CASES as TRANSPORTS
from gpu_check_steps import fat_tree_permutation
from timing import repeated_runs, show, timed_run

import gpuvec
from gpuvec.runtime.devices import start_backend, usable_cores


class Case(NamedTuple):
    label: str
    scenario: gpuvec.Scenario
    seeds: int


def cases(log: Path | None, on_gpu: bool) -> Iterator[Case]:
    def many(on_a_gpu: int, on_cpus: int) -> int:
        """Enough to fill the device."""
        return on_a_gpu if on_gpu else on_cpus * usable_cores()

    with tempfile.TemporaryDirectory() as folder:
        path = write_inputs(Path(folder), FLOW_BYTES)
        for router in "spray", "ecmp":
            scenario = gpuvec.load(path, {"routing.policy": router})
            yield Case(f"permutation, {router}", scenario, many(65_536, 256))
        for name, overrides in TRANSPORTS.items():
            yield Case(f"permutation, {name}", gpuvec.load(path, overrides), many(16_384, 64))
    yield Case("fat tree", fat_tree_permutation(2_000_000), many(1024, 4))
    yield Case("congested", gpuvec.load("congested", {"routing.policy": "adaptive"}), 64)
    yield Case("llama-70b", gpuvec.load("llama-70b", {"routing.policy": "ecmp"}), 256)
    for seeds in 1024, many(262_144, 2048):
        yield Case("no-background", gpuvec.load("no-background"), seeds)
    if log:
        cluster = {
            "kind": "pool",
            "scheduler": {"queue": "backfill"},
            "hosts": [{"count": 16, "gpus": 8}],
            "jobs": {"file": str(log.resolve()), "resample": {"days": 60}},
        }
        yield Case("job log, backfill", gpuvec.load(cluster), many(4096, 64))


def measure(case: Case, rows: Any, repeats: int) -> dict[str, Any]:
    seconds, joules = repeated_runs(case.scenario, case.seeds, repeats)
    hops = float(rows["chunk_hops"].sum()) if "chunk_hops" in rows else 0
    return {
        "case": case.label,
        "seeds": case.seeds,
        "seconds": seconds,
        "seeds_per_s": case.seeds / seconds,
        "chunk_hops_per_s": hops / seconds or None,
        "joules_per_seed": joules and joules / case.seeds,
        "digest": rows["digest"].iloc[0],  # of the first seed, which is the same on every device
    }


def main(args: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    device, table = start_backend(), []
    planned = list(cases(args.log, on_gpu=not device.startswith("CPU")))
    print(f"compiling {len(planned)} cases", file=sys.stderr)
    with ThreadPoolExecutor(usable_cores()) as pool:
        firsts = list(pool.map(lambda case: timed_run(case.scenario, case.seeds)[1], planned))
    for case, rows in zip(planned, firsts, strict=True):
        line = measure(case, rows, args.repeats)
        if args.json:
            print(json.dumps({"device": device} | line), flush=True)
        hops, joules = line["chunk_hops_per_s"], line["joules_per_seed"]
        table.append(
            [
                *(case.label, f"{case.seeds:,}", f"{line['seconds']:.3g}"),
                f"{line['seeds_per_s']:,.0f}",
                f"{hops / 1e6:,.0f}" if hops else "",
                f"{1000 * joules:,.1f}" if joules else "",
            ]
        )
    if not args.json:
        headings = "seeds", "seconds", "seeds/s", "M chunk-hops/s", "J for 1,000 seeds"
        show(device, ["case", *headings], table)

"""Measures what a grid costs beyond one point, what storage costs, and a long sweep's memory."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from benchmark_fabric import FLOW_BYTES, write_inputs
from timing import apart, show

import gpuvec
from gpuvec.studies.sweeps.experiment import Shard, plan_experiment
from gpuvec.studies.sweeps.run import run_sweep

SEEDS = 64
# Values that leave the simulated work about the same, which the column of events shows.
GRIDS = {
    "fabric": {
        "topology.buffer": ["128KiB", "192KiB", "256KiB", "512KiB"],
        "transport.window": ["128KiB", "136KiB", "144KiB", "152KiB"],
    },
    "pool": {
        "clients.0.duration": ["2.8s", "2.9s", "3s", "3.1s"],
        "network.router_delay": ["25us", "50us", "100us", "200us"],
    },
}
SHORT_RUN = {"time_limit": "10s", "network": None}
SHORT_GRID = {f"clients.{group}.duration": ["1s", "2s", "3s", "4s"] for group in (0, 1)}


def _start() -> str:
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    from gpuvec.runtime.devices import start_backend

    return start_backend()


def _timed(scenario: Any, seeds: int, grid: dict[str, Any], progress: Any) -> dict[str, float]:
    """Storage is all that is not planning the grid or computing rows."""
    from unittest.mock import patch

    import pandas as pd

    from gpuvec.studies.sweeps import compute

    compute_here, computing = compute.compute_here, 0.0

    def timed_rows(*arguments: Any) -> Any:
        nonlocal computing
        since = time.perf_counter()
        for rows in compute_here(*arguments):
            computing += time.perf_counter() - since
            yield rows
            since = time.perf_counter()

    with tempfile.TemporaryDirectory() as out, patch.object(compute, "compute_here", timed_rows):
        began = time.perf_counter()
        experiment = plan_experiment(scenario, seeds, None, grid)
        planned = time.perf_counter()
        run_sweep(experiment, Path(out), Shard(), progress=progress)
        ended = time.perf_counter()
        events = pd.read_parquet(out, columns=["events"])["events"].mean()
    storage = (ended - planned - computing) / (ended - began)
    return {"seconds": ended - began, "storage_share": storage, "events": float(events)}


def measure_grid(kind: str, repeats: int) -> list[dict[str, Any]]:
    """The two take turns, so that a machine whose speed drifts treats them alike."""
    device = _start()
    with tempfile.TemporaryDirectory() as folder:
        scenario = (
            gpuvec.load(write_inputs(Path(folder), FLOW_BYTES), {"routing.policy": "spray"})
            if kind == "fabric"
            else gpuvec.load("no-background")
        )
        cases = {"one point": (16 * SEEDS, {}), "4 x 4 grid": (SEEDS, GRIDS[kind])}
        rounds = [
            [_timed(scenario, *case, lambda *_: None) for case in cases.values()]
            for _ in range(1 + repeats)
        ]
    return [
        {"device": device, "case": f"{kind}, {name}", "rows": 16 * SEEDS}
        | {key: statistics.median(run[key] for run in later) for key in first}
        | {"first_seconds": first["seconds"]}
        for name, first, *later in zip(cases, *rounds, strict=True)
    ]


def measure_memory(rows: int) -> dict[str, Any]:
    device, process, tenths = _start(), psutil.Process(), [0] * 10

    def watch(done: int, total: int) -> None:
        tenth = min(10 * done // total, 9)
        tenths[tenth] = max(tenths[tenth], process.memory_info().rss)

    result = _timed(gpuvec.load("no-background", SHORT_RUN), rows // 16, SHORT_GRID, watch)
    line = {"device": device, "case": "pool, 10 s runs", "rows": rows, **result}
    return line | {"first_seconds": result["seconds"], "peak_bytes_by_tenth": tenths}


def main(args: argparse.Namespace) -> None:
    lines = []
    for kind in GRIDS:
        print(f"measuring a {kind} sweep", file=sys.stderr)
        one, grid = apart(measure_grid, kind, args.repeats)
        lines += [one, grid | {"ratio": grid["seconds"] / one["seconds"]}]
    print(f"measuring a sweep of {args.rows:,} rows", file=sys.stderr)
    lines.append(apart(measure_memory, args.rows))
    if args.json:
        print(*map(json.dumps, lines), sep="\n")
        return
    headings = ["case", "rows", "events a row", "seconds", "x one point", "first, s", "storage"]
    table = [
        [
            line["case"],
            f"{line['rows']:,}",
            f"{line['events']:,.0f}",
            f"{line['seconds']:.2f}",
            f"{line['ratio']:.2f}" if "ratio" in line else "",
            f"{line['first_seconds']:.1f}",
            f"{line['storage_share']:.1%}",
        ]
        for line in lines
    ]
    show(lines[0]["device"], headings, table)
    peaks = " ".join(f"{peak / 1e6:.0f}" for peak in lines[-1]["peak_bytes_by_tenth"])
    print(f"Peak MB in each tenth of the last: {peaks}")

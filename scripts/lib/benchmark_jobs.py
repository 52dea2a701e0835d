"""Measures how a pool's time grows with its jobs, up to a million of them in one seed."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from timing import apart, show

import gpuvec

JOBS, SEEDS = 2000, (1, 2, 64)
HOSTS, HOST_GPUS, GAP_S = 16, 8, 216  # 400 jobs a day
SHARES = {1: 0.5, 2: 0.2, 4: 0.15, 8: 0.1, 16: 0.05}  # of the jobs, by their GPUs
LOADS = {"clients": 0.7, "log": 0.9, "overloaded log": 1.5, "resampled, faults": 0.9}


def _write_log(path: Path, jobs: int, duration_s: float) -> None:
    random = np.random.default_rng(0)
    duration = np.ceil(random.exponential(duration_s, jobs)).astype(int)
    submit = pd.to_datetime(1.7e9 + random.exponential(GAP_S, jobs).cumsum().round(), unit="s")
    gpus = random.choice(list(SHARES), jobs, p=list(SHARES.values()))
    columns = {"submit_time": submit, "duration": duration, "limit": 2 * duration, "gpus": gpus}
    pd.DataFrame(columns).to_csv(path, index_label="job_id")


def write_pool(folder: Path, queue: str, source: str, jobs: int, network: bool = False) -> Path:
    mean_gpus = sum(gpus * share for gpus, share in SHARES.items())
    duration_s = round(LOADS[source] * HOSTS * HOST_GPUS * GAP_S / mean_gpus)
    hosts: dict[str, Any] = {"count": HOSTS, "gpus": HOST_GPUS, "beacon_interval": "1d"}
    pool: dict[str, Any] = {"kind": "pool", "hosts": [hosts], "scheduler": {"queue": queue}}
    pool["network"] = {} if network else None
    if source == "clients":
        pool["time_limit"] = f"{jobs * GAP_S}s"
        pool["clients"] = [
            {"gpus": gpus, "interarrival": f"{GAP_S / share:.0f}s", "duration": f"{duration_s}s"}
            for gpus, share in SHARES.items()
        ]
    elif source.endswith("log"):
        _write_log(folder / "log.csv", jobs, duration_s)
        pool["jobs"] = {"file": "log.csv"}
    else:
        _write_log(folder / "log.csv", JOBS, duration_s)
        pool["jobs"] = {"file": "log.csv", "resample": {"days": jobs * GAP_S // 86_400}}
        hosts |= {"mtbf": "10d", "mttr": "1h"}
    (path := folder / "pool.json").write_text(json.dumps(pool))
    return path


def growth(queue: str, source: str, repeats: int) -> list[dict[str, Any]]:
    """For each number of seeds, the seconds for `JOBS` and for ten times as many, once compiled."""
    from gpuvec.runtime.devices import start_backend

    warnings.simplefilter("ignore")  # some of the pools are overloaded on purpose
    device, scenarios, lines = start_backend(), [], []
    for jobs in (JOBS, 10 * JOBS):
        with tempfile.TemporaryDirectory() as folder:
            scenarios.append(gpuvec.load(write_pool(Path(folder), queue, source, jobs)))
    for seeds in SEEDS:
        # The two sizes take turns, so that a slow spell of the machine falls on both.
        times = [[_timed(scenario, seeds) for scenario in scenarios] for _ in range(1 + repeats)]
        seconds, cpu_seconds = np.median(times[1:], axis=0).T.tolist()
        case = {"queue": queue, "source": source, "seeds": seeds, "device": device}
        lines.append(case | {"seconds": seconds, "cpu_seconds": cpu_seconds})
    return lines


def _timed(scenario: Any, seeds: int) -> tuple[float, float]:
    began, cpu = time.perf_counter(), time.process_time()
    gpuvec.run(scenario, seeds)
    return time.perf_counter() - began, time.process_time() - cpu


def end_to_end(queue: str, network: bool, jobs: int) -> dict[str, Any]:
    """One `gpuvec run` of a log, with its start, its reading and its compilation."""
    with tempfile.TemporaryDirectory() as folder:
        # A pass of `priority` goes through the queue, so an endless overload would take hours.
        source = "log" if queue == "priority" else "overloaded log"
        path = write_pool(Path(folder), queue, source, jobs, network)
        command = [sys.executable, "-m", "gpuvec", "run", str(path), "--seeds", "1", "--json"]
        uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        began = time.perf_counter()
        done = subprocess.run(command, env=uncached, capture_output=True, text=True)
        seconds = time.perf_counter() - began
    if done.returncode or json.loads(done.stdout)["jobs_completed"] != jobs:
        raise RuntimeError(f"{queue} did not complete {jobs:,} jobs: {done.stderr}")
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "queue": queue,
        "network": network,
        "jobs": jobs,
        "seconds": seconds,
        "cpu_seconds": used.ru_utime + used.ru_stime,
        "peak_host_bytes": used.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
    }


def main(args: argparse.Namespace) -> None:
    def measured(lines: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if args.json:
            print(*map(json.dumps, lines), sep="\n", flush=True)
        return lines

    growths, runs = [], []
    for queue, source in product(args.queues, LOADS):
        print(f"measuring {queue} with {source}", file=sys.stderr)
        lines = measured(apart(growth, queue, source, args.repeats))
        cells = (f"{b:.2f} s, {b / a:.1f} x" for a, b in (line["seconds"] for line in lines))
        growths.append([queue, source, *cells])
    for queue, network in [*product(args.queues, [False]), ("backfill", True)]:
        print(f"measuring a log of {args.jobs:,} jobs under {queue}", file=sys.stderr)
        [line] = measured([apart(end_to_end, queue, network, args.jobs)])
        figures = f"{line['seconds']:.0f}", f"{line['peak_host_bytes'] / 1e6:,.0f}"
        runs.append([queue, "yes" if network else "no", *figures])
    if not args.json:
        device, against = lines[0]["device"], f"{10 * JOBS:,} jobs against {JOBS:,}"
        show(device, ["queue", against, *(f"seeds: {seeds}" for seeds in SEEDS)], growths)
        show(device, ["queue", "network", f"seconds for {args.jobs:,} jobs", "peak MB"], runs)

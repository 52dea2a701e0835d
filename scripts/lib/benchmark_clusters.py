"""Measures what a job costs on 2,000 hosts against 20, and the preemptive queues' speed."""

import argparse
import json
import statistics
import sys
import time
import warnings
from itertools import product
from pathlib import Path
from typing import Any

from benchmark_jobs import HOST_GPUS, SHARES
from benchmark_pool import peer_rates
from timing import HEADINGS, Timing, apart, show, time_runs

import gpuvec

JOBS, SEEDS, HOSTS, LOADS = 200_000, 2, (20, 2000), (0.8, 0.98)
PREEMPTIVE_SEEDS = 256


def busy_pool(queue: str, hosts: int, load: float) -> gpuvec.Scenario:
    """Jobs of an hour, of which one in twenty takes two hosts."""
    mean_gpus = sum(gpus * share for gpus, share in SHARES.items())
    gap_s = 3600 * mean_gpus / (load * hosts * HOST_GPUS)
    clients = [
        {"gpus": gpus, "interarrival": f"{gap_s / share:.6f}s", "duration": "1h"}
        for gpus, share in SHARES.items()
    ]
    return gpuvec.load(
        {
            "kind": "pool",
            "time_limit": f"{JOBS * gap_s:.0f}s",
            "scheduler": {"queue": queue, "placement": "best_fit"},
            "hosts": [{"count": hosts, "gpus": HOST_GPUS}],
            "clients": clients,
        }
    )


def job_costs(queue: str, load: float, repeats: int) -> dict[str, Any]:
    """For each number of hosts, the microseconds for a job that is completed, once compiled."""
    from gpuvec.runtime.devices import start_backend

    def cost(scenario: gpuvec.Scenario) -> float:
        began = time.perf_counter()
        jobs = int(gpuvec.run(scenario, SEEDS)["jobs_completed"].sum())
        return 1e6 * (time.perf_counter() - began) / jobs

    warnings.simplefilter("ignore")  # a small pool that blocks cannot keep up with the higher load
    device, pools = start_backend(), [busy_pool(queue, hosts, load) for hosts in HOSTS]
    # The two sizes take turns, so that a slow spell of the machine falls on both.
    costs = [[cost(pool) for pool in pools] for _ in range(1 + repeats)]
    medians = [statistics.median(own) for own in zip(*costs[1:], strict=True)]
    return {"queue": queue, "load": load, "device": device, "hosts": HOSTS, "job_us": medians}


def preemptive(queue: str, log: Path, repeats: int) -> tuple[Timing, float, float]:
    """Also gives a seed's preemptions, and the replay's seeds a second."""
    warnings.simplefilter("ignore")
    keys = {
        "network": None,
        "time_limit": None,
        "scheduler": {"queue": queue, "placement": "best_fit"},
        "hosts": [{"count": 16, "gpus": HOST_GPUS}],
        "clients": [],
        "jobs": {"file": str(log.resolve()), "resample": True},
    }
    timing, rows = time_runs(gpuvec.load("two-vlan", keys), PREEMPTIVE_SEEDS, repeats)
    return timing, float(rows["preemptions"].mean()), peer_rates("two-vlan", keys, False)["replay"]


def main(args: argparse.Namespace) -> None:
    sizes, queues = [], []
    for queue, load in product(args.queues, LOADS):
        print(f"measuring {queue} at a load of {load}", file=sys.stderr)
        line = apart(job_costs, queue, load, args.repeats)
        few, many = line["job_us"]
        sizes.append([queue, str(load), f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}"])
        if args.json:
            print(json.dumps(line), flush=True)
    for queue in ("srtf", "las") if args.log else ():
        print(f"measuring {queue} with {args.log.name}", file=sys.stderr)
        timing, preemptions, replay = apart(preemptive, queue, args.log, args.repeats)
        ratio = f"{timing.seeds_per_s / replay:,.0f} ({replay:.3g})"
        queues.append([queue, f"{preemptions:,.0f}", *timing.cells, ratio])
        if args.json:
            rates = {"seeds_per_s": timing.seeds_per_s, "replay_seeds_per_s": replay}
            print(json.dumps({"queue": queue, "preemptions": preemptions} | rates), flush=True)
    if not args.json:
        costs = [f"us a job, {hosts:,} hosts" for hosts in HOSTS]
        show(line["device"], ["queue", "load", *costs, "ratio"], sizes)
        show(line["device"], ["queue", "preemptions", *HEADINGS, "x replay (its seeds/s)"], queues)

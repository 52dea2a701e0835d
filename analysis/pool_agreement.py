"""The pool against Erlang C and against the Tiresias simulator (docs/validation.md)."""

import argparse
from math import factorial
from pathlib import Path

import pandas as pd

import gpuvec
from gpuvec.results.intervals import estimate

SERVERS, SEEDS = 4, 256
TIRESIAS = {  # its file: the log, the hosts, the GPUs of each, and the queue
    "itp06_16x8_fifo_count": ("cluster06", 1, 128, "fifo"),
    "itp06_16x8_fjf_count": ("cluster06", 1, 128, "fifo_skip"),
    "itp06_16x8_fifo_yarn": ("cluster06", 16, 8, "fifo"),
    "itp10_2x8_fifo_yarn": ("cluster10", 2, 8, "fifo"),
}


def erlang_c_wait(servers: int, load: float) -> float:
    """The mean wait of an M/M/c queue, in mean durations."""
    offered = servers * load
    all_busy = offered**servers / factorial(servers) / (1 - load)
    some_free = sum(offered**busy / factorial(busy) for busy in range(servers))
    return all_busy / (all_busy + some_free) / (servers - offered)


def queueing_pool(load: float) -> gpuvec.Scenario:
    """One job a second, on one host."""
    keys = {
        "network": None,
        "time_limit": "20000s",
        "warmup": "2000s",
        "hosts": [{"gpus": SERVERS}],
        "clients": [{"interarrival": "1s", "duration": f"{SERVERS * load}s"}],
    }
    return gpuvec.load("two-vlan", keys)


def tiresias_pool(folder: Path, name: str) -> gpuvec.Scenario:
    log, hosts, gpus, queue = TIRESIAS[name]
    keys = {
        "network": None,
        "time_limit": None,
        "warmup": 0,
        "scheduler.placement": "first_fit",
        "scheduler.queue": queue,
        "hosts": [{"count": hosts, "gpus": gpus}],
        "clients": [],
        "jobs": {"file": (folder / "itp" / f"{log}.csv").resolve()},
    }
    return gpuvec.load("two-vlan", keys)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with itp/*.csv and tiresias/*.csv")
    folder = parser.parse_args().folder

    print("| Load | Erlang C wait, s | gpuvec, s | Queue length | Arrival rate x wait |")
    print("| --- | --- | --- | --- | --- |")
    for load in (0.5, 0.9):
        rows = gpuvec.run(queueing_pool(load), SEEDS)
        wait, margin = estimate(rows["wait_mean_s"])
        theory = erlang_c_wait(SERVERS, load) * SERVERS * load
        little = (rows["jobs_submitted"] / 18_000 * rows["wait_mean_s"]).mean()
        queue = rows["queue_length_mean"].mean()
        print(f"| {load} | {theory:.4f} | {wait:.4f} ± {margin:.4f} | {queue:.4f} | {little:.4f} |")

    print("\n| Log | Hosts x GPUs | Queue | Jobs | Equal start and end | Mean JCT, s |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, (log, hosts, gpus, queue) in TIRESIAS.items():
        ours = gpuvec.detail(tiresias_pool(folder, name)).set_index("job")
        theirs = pd.read_csv(folder / "tiresias" / f"{name}.csv", index_col="job_id").sort_index()
        equal = (ours["start_s"] == theirs["start_time"]) & (ours["end_s"] == theirs["end_time"])
        counts = f"{len(theirs):,} | {equal.sum():,} | {ours['jct_s'].mean():,.4f}"
        print(f"| `{log}` | {hosts} x {gpus} | `{queue}` | {counts} |")


if __name__ == "__main__":
    main()

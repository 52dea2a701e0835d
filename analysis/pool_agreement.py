"""The pool against Erlang C, Daly's formula, Tiresias and Batsim (docs/validation.md)."""

import argparse
from math import exp, expm1, factorial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from markdown_tables import heading, mean, row

import gpuvec

SERVERS, SEEDS = 4, 256
TIRESIAS = {  # its file: the log, the hosts, the GPUs of each, and the queue
    "itp06_16x8_fifo_count": ("cluster06", 1, 128, "fifo"),
    "itp06_16x8_fjf_count": ("cluster06", 1, 128, "fifo_skip"),
    "itp06_16x8_fifo_yarn": ("cluster06", 16, 8, "fifo"),
    "itp10_2x8_fifo_yarn": ("cluster10", 2, 8, "fifo"),
    "itp06_16x8_shortest_count": ("cluster06", 1, 128, "srtf"),
    "itp10_1x16_dlas": ("cluster10", 1, 16, "las"),
}
WORK_S, MTBF_S, COST_S, RESTORE_S = 200 * 3600, 6 * 3600, 300, 600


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


def daly_lost_hours(interval_s: float) -> float:
    """Daly's expected time to solution (2006), less the work itself."""
    for_each = MTBF_S * exp(RESTORE_S / MTBF_S) * expm1((interval_s + COST_S) / MTBF_S)
    return (for_each * WORK_S / interval_s - WORK_S) / 3600


def failing_pool(folder: Path, interval_s: int) -> gpuvec.Scenario:
    """One job on one GPU."""
    (log := folder / "one_job.csv").write_text(f"submit,duration,gpus\n0,{WORK_S},1\n")
    times = {"interval": interval_s, "cost": COST_S, "restore": RESTORE_S}
    return gpuvec.load(
        {
            "kind": "pool",
            "scheduler": {"checkpoint": {key: f"{seconds}s" for key, seconds in times.items()}},
            "hosts": [{"mtbf": f"{MTBF_S}s", "mttr": "1min"}],
            "jobs": {"file": log},
        }
    )


def tuned_interval_s(folder: Path) -> float:
    path = "scheduler.checkpoint.interval"
    tuned = gpuvec.tune(failing_pool(folder, 600), {path: "5min..10h"}, "lost_gpu_hours")
    return float(tuned.scenario.setting(path).value or 0)


def batsim_pool(folder: Path) -> gpuvec.Scenario:
    """Batsim's own results as the log, so that its starts are the recorded ones."""
    columns = {"gpus": "requested_number_of_resources", "start": "starting_time"}
    return gpuvec.load(
        {
            "kind": "pool",
            "scheduler": {"queue": "backfill", "placement": "first_fit"},
            "hosts": [{"count": 32}],
            "jobs": {"file": folder / "batsim-easy" / "easy_out_jobs.csv", "columns": columns},
        }
    )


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
    parser.add_argument("folder", type=Path, help="with itp/, tiresias/ and batsim-easy/")
    folder = parser.parse_args().folder

    heading("Load", "Erlang C wait, s", "gpuvec, s", "Queue length", "Arrival rate x wait")
    for load in (0.5, 0.9):
        rows = gpuvec.run(queueing_pool(load), SEEDS)
        wait = mean(rows["wait_mean_s"], decimals=4)
        theory = erlang_c_wait(SERVERS, load) * SERVERS * load
        little = (rows["jobs_submitted"] / 18_000 * rows["wait_mean_s"]).mean()
        queue = rows["queue_length_mean"].mean()
        row(load, f"{theory:.4f}", wait, f"{queue:.4f}", f"{little:.4f}")

    heading("Log", "Hosts x GPUs", "Queue", "Jobs", "Equal ends", "Mean JCT, s")
    for name, (log, hosts, gpus, queue) in TIRESIAS.items():
        ours = gpuvec.detail(tiresias_pool(folder, name)).set_index("job")
        theirs = pd.read_csv(folder / "tiresias" / f"{name}.csv", index_col="job_id").sort_index()
        equal = ours["end_s"] == theirs["end_time"]
        counts = f"{len(theirs):,}", f"{equal.sum():,}", f"{ours['jct_s'].mean():,.4f}"
        row(f"`{log}`", f"{hosts} x {gpus}", f"`{queue}`", *counts)

    jobs = gpuvec.detail(batsim_pool(folder))
    apart = (jobs["wait_s"] - jobs["recorded_wait_s"]).abs().max(skipna=False)
    print(f"\nBatsim: {len(jobs)} jobs, whose starts differ by {apart:.2g} s at most")

    with TemporaryDirectory() as scratch:
        heading("Interval, min", "Daly, lost GPU-h", "gpuvec")
        for minutes in (10, 30, 60, 120, 240):
            rows = gpuvec.run(failing_pool(Path(scratch), 60 * minutes), 4 * SEEDS)
            row(minutes, f"{daly_lost_hours(60 * minutes):.1f}", mean(rows["lost_gpu_hours"]))
        best, found = min(range(300, 36_000), key=daly_lost_hours), tuned_interval_s(Path(scratch))
        for name, seconds in ("Daly's best interval", best), ("The tuned one", found):
            print(
                f"{name} is {seconds / 60:.1f} min, and loses {daly_lost_hours(seconds):.2f} GPU-h"
            )


if __name__ == "__main__":
    main()

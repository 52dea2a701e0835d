"""Measures the pool's engine, beside a SimPy model of the same protocol and our own replay."""

import argparse
import json
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from timing import HEADINGS, Timing, apart, show, time_runs

import gpuvec
from gpuvec.pool.replay.kernel import Replay

PEER_SECONDS = 3
Overrides = dict[str, Any]


def measure(name: str, overrides: Overrides, seeds: int, repeats: int) -> tuple[Timing, float]:
    """Also gives the mean number of jobs in a seed."""
    warnings.simplefilter("ignore")  # some of the pools are overloaded on purpose
    timing, rows = time_runs(gpuvec.load(name, overrides), seeds, repeats)
    return timing, float(rows["jobs_submitted"].mean())


def _seeds_per_s(run: Callable[[int], object]) -> float:
    began, seeds = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < PEER_SECONDS:
        run(seeds := seeds + 1)
    return seeds / seconds


def peer_rates(name: str, overrides: Overrides, simpy: bool) -> dict[str, float]:
    """Seeds a second of one process, on one core."""
    from simpy_pool import simulate

    scenario: Any = gpuvec.load(name, overrides)
    peers = {"replay": _seeds_per_s(lambda seed: deque(Replay(scenario, seed).events(), maxlen=0))}
    return peers | ({"SimPy": _seeds_per_s(lambda seed: simulate(scenario, seed))} if simpy else {})


class Case(NamedTuple):
    label: str
    scenario: str
    overrides: Overrides
    seeds: int
    paired: bool = False  # whether its time is set against the case before
    simpy: bool = False  # whether it is set against SimPy, whose model has no background


def cases(log: Path | None) -> list[Case]:
    overloaded: Overrides = {
        "network": None,
        "scheduler.queue": "sjf",
        "clients.0.interarrival": "400ms",
    }
    found = [
        Case("no-background", "no-background", {}, 4096, simpy=True),
        Case("heavy-background", "heavy-background", {}, 4096, True),
        Case("two-vlan-high-load", "two-vlan-high-load", {}, 4096, simpy=True),
        Case("no-background, 900 s", "no-background", {"time_limit": "900s"}, 512),
        Case("the same, 9,000 s", "no-background", {"time_limit": "9000s"}, 512, True),
        Case("overloaded sjf, 400 s", "two-vlan", overloaded | {"time_limit": "400s"}, 256),
        Case("the same, 4,000 s", "two-vlan", overloaded | {"time_limit": "4000s"}, 256, True),
    ]
    if log is None:
        print("no job log was found, so its cases are left out; see --log", file=sys.stderr)
        return found
    cluster: Overrides = {
        "network": None,
        "time_limit": None,
        "hosts": [{"count": 16, "gpus": 8}],
        "clients": [],
        "jobs": {"file": str(log.resolve()), "resample": {"days": 60}},
    }
    return [
        *found,
        Case(f"{log.name}, 60 days", "two-vlan", cluster, 256),
        Case("the same, 600 days", "two-vlan", cluster | {"jobs.resample.days": 600}, 256, True),
        Case(f"{log.name}, backfill", "two-vlan", cluster | {"scheduler.queue": "backfill"}, 256),
    ]


def main(args: argparse.Namespace) -> None:
    rows, before = [], 0.0
    for label, name, overrides, seeds, paired, simpy in cases(args.log):
        print(f"measuring {label} with {seeds} seeds", file=sys.stderr)
        timing, jobs = apart(measure, name, overrides, seeds, args.repeats)
        peers = apart(peer_rates, name, overrides, simpy)
        if args.json:
            line = {"case": label, **asdict(timing), "jobs": jobs, "peer_seeds_per_s": peers}
            print(json.dumps(line), flush=True)
        ratios = [
            f"{timing.seeds_per_s / peers[peer]:,.0f} ({peers[peer]:.3g})" if peer in peers else ""
            for peer in ("SimPy", "replay")
        ]
        growth = f"{timing.seconds / before:.2f}" if paired else ""
        rows.append([label, f"{jobs:,.0f}", *timing.cells, growth, *ratios])
        before = timing.seconds
    if not args.json:
        ends = "x row above", "x SimPy (its seeds/s)", "x replay (its seeds/s)"
        show(timing.device, ["case", "jobs a seed", *HEADINGS, *ends], rows)

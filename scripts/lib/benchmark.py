"""Measures the speed and memory of both engines, with their peers, of sweeps, and of the host."""

import argparse
from pathlib import Path

import benchmark_clusters
import benchmark_devices
import benchmark_fabric
import benchmark_flow
import benchmark_host
import benchmark_jobs
import benchmark_pool
import benchmark_releases
import benchmark_scale
import benchmark_sweep
import benchmark_traces
import benchmark_transports

from gpuvec.pool.policies import QUEUES

LOG = Path(__file__).resolve().parents[3] / "shared" / "data" / "pool" / "itp" / "cluster06.csv"
PARTS = {
    "fabric": benchmark_fabric,
    "scale": benchmark_scale,
    "releases": benchmark_releases,
    "transports": benchmark_transports,
    "flow": benchmark_flow,
    "traces": benchmark_traces,
    "pool": benchmark_pool,
    "jobs": benchmark_jobs,
    "clusters": benchmark_clusters,
    "sweep": benchmark_sweep,
    "host": benchmark_host,
    "devices": benchmark_devices,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--repeats", type=int, default=3, help="timed runs, after the first")
    parser.add_argument("--json", action="store_true", help="print a JSON line for each case")
    fabric = parser.add_argument_group("fabric")
    fabric.add_argument("--seeds", type=int, nargs="+", default=[256, 2560])
    fabric.add_argument("--routers", nargs="+", default=["spray", "ecmp", "adaptive"])
    fabric.add_argument("--htsim", type=Path, help="csg-htsim's htsim_ndp program")
    fabric.add_argument(
        "--yardstick", type=Path, help="yardstick.cpp, or the program built from it"
    )
    releases = parser.add_argument_group("releases")
    releases.add_argument("--against", type=Path, help="a checkout of another release")
    cases = benchmark_releases.CASES
    releases.add_argument("--compare", nargs="+", choices=cases, default=cases)
    transports = parser.add_argument_group("transports")
    transports.add_argument("--uec", type=Path, help="uet-htsim's htsim_uec program")
    transports.add_argument("--roce", type=Path, help="csg-htsim's htsim_roce program")
    parser.add_argument_group("pool").add_argument(
        "--log",
        type=Path,
        default=LOG if LOG.is_file() else None,
        help="a job log for 128 GPUs; by default ITP's cluster06.csv, if ../shared/data has it",
    )
    jobs = parser.add_argument_group("jobs and clusters")
    jobs.add_argument("--queues", nargs="+", choices=QUEUES, default=QUEUES)
    jobs.add_argument("--jobs", type=int, default=1_000_000, help="in the longest log")
    parser.add_argument_group("sweep").add_argument(
        "--rows", type=int, default=1_000_000, help="of the sweep whose memory is watched"
    )
    parser.add_argument_group("host").add_argument(
        "--cases", nargs="+", default=benchmark_host.CASES, help="of the table, or scenarios"
    )
    args = parser.parse_args()
    for path in (args.htsim, args.uec, args.roce, args.yardstick, args.log):
        if path and not path.is_file():
            parser.error(f"{path} is not a file")
    if args.against and not (args.against / "gpuvec").is_dir():
        parser.error(f"{args.against} is not a checkout of gpuvec")
    if args.repeats < 1:
        parser.error("--repeats is at least 1")
    for name in [args.only] if args.only else PARTS:
        PARTS[name].main(args)


if __name__ == "__main__":
    main()

"""Measures the fabric engine on a 32-host permutation, and its peers in the same run."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from timing import HEADINGS, Timing, apart, show, time_runs

import gpuvec

HOPS, CHUNK = 4, 4096
FLOW_BYTES = 2 * 2**20
HTSIM_BYTES = 2**30  # of all flows; enough that its start-up does not count against it
TOPOLOGY = """\
Nodes {hosts}
Tiers 2
Podsize {hosts}
Tier 0
Downlink_speed_Gbps 100
Radix_Down {width}
Radix_Up {width}
Downlink_Latency_ns 1000
Tier 1
Downlink_speed_Gbps 100
Radix_Down {number}
Downlink_Latency_ns 1000
"""


class Leaves(NamedTuple):
    number: int
    width: int  # the hosts of each, and the spines

    @property
    def hosts(self) -> int:
        return self.number * self.width


SMALL = Leaves(4, 8)


def write_inputs(folder: Path, flow_bytes: int, leaves: Leaves = SMALL) -> Path:
    """Each host sends to its twin on the next leaf. Returns the scenario."""
    hosts = leaves.hosts
    flows = [
        f"{h}->{(h + leaves.width) % hosts} id {h + 1} start 0 size {flow_bytes}"
        for h in range(hosts)
    ]
    header = [f"Nodes {hosts}", f"Connections {hosts}"]
    (folder / "perm.cm").write_text("\n".join([*header, *flows, ""]))
    (folder / "clos.topo").write_text(TOPOLOGY.format(hosts=hosts, **leaves._asdict()))
    scenario = {
        "topology": {"file": "clos.topo"},
        "workloads": [{"type": "flows", "file": "perm.cm"}],
    }
    (folder / "perm.json").write_text(json.dumps(scenario))
    return folder / "perm.json"


def measure(
    router: str, seeds: int, repeats: int, flow_bytes: int = FLOW_BYTES, leaves: Leaves = SMALL
) -> tuple[Timing, float]:
    """Also gives the chunk-hops a second."""
    with tempfile.TemporaryDirectory() as folder:
        path = write_inputs(Path(folder), flow_bytes, leaves)
        scenario = gpuvec.load(path, {"routing.policy": router})
    timing, rows = time_runs(scenario, seeds, repeats)
    if (rows["delivered_bytes"] != leaves.hosts * flow_bytes).any():
        raise RuntimeError("a seed did not deliver all its bytes")
    return timing, float(rows["chunk_hops"].sum()) / timing.seconds


def htsim_timer(binary: Path, folder: Path, leaves: Leaves = SMALL) -> Callable[[str], float]:
    """Packet-hops a second of one `htsim_ndp` process. It sprays, whatever our router is."""
    hosts = leaves.hosts
    write_inputs(folder, HTSIM_BYTES // hosts, leaves)
    options = (
        f"-nodes {hosts} -topo clos.topo -tm perm.cm -linkspeed 100000 -end 100000 "
        f"-mtu {CHUNK} -cwnd 32 -q 32 -strat perm"
    )

    def rate(_: str) -> float:
        began = time.perf_counter()
        output = _output([str(binary.resolve()), *options.split()], folder)
        seconds = time.perf_counter() - began
        if len(re.findall("finished at", output)) != hosts:
            raise RuntimeError(f"{binary} did not finish {hosts} flows; is it htsim_ndp?")
        return HTSIM_BYTES // CHUNK * HOPS / seconds

    return rate


def yardstick_timer(path: Path, folder: Path) -> Callable[[str], float]:
    binary = path.resolve()
    if path.suffix == ".cpp":
        _output([os.getenv("CXX", "g++"), "-O2", "-o", "yardstick", str(binary)], folder)
        binary = folder / "yardstick"

    def rate(router: str) -> float:
        mode = "spray" if router == "spray" else "ecmp"
        return float(json.loads(_output([str(binary), mode, "256"], folder))["chunk_hops_per_s"])

    return rate


def _output(command: list[str], folder: Path) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def main(args: argparse.Namespace) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        wanted: list[tuple[str, Callable[[Path, Path], Callable[[str], float]], Path]] = [
            ("htsim", htsim_timer, args.htsim),
            ("yardstick", yardstick_timer, args.yardstick),
        ]
        timers = {name: make(path, Path(folder)) for name, make, path in wanted if path}
        for router in args.routers:
            for seeds in args.seeds:
                print(f"measuring {router} with {seeds} seeds", file=sys.stderr)
                timing, hops = apart(measure, router, seeds, args.repeats)
                # Right after each case, so that a machine whose speed drifts treats all alike.
                rates = {
                    name: statistics.median(timer(router) for _ in range(args.repeats))
                    for name, timer in timers.items()
                }
                ratios = [f"{hops / rate:.3g} ({rate / 1e6:.3g})" for rate in rates.values()]
                rows.append([router, *timing.cells, f"{hops / 1e6:.1f}", *ratios])
                if args.json:
                    line = {"router": router, **asdict(timing), "chunk_hops_per_s": hops}
                    print(json.dumps(line | {"peer_hops_per_s": rates}), flush=True)
    if not args.json:
        peers = [f"x {peer} (its M/s)" for peer in timers]
        show(timing.device, ["router", *HEADINGS, "M chunk-hops/s", *peers], rows)
        if "htsim" in timers:
            print("htsim also simulates each acknowledgement as a packet, and gpuvec does not.")

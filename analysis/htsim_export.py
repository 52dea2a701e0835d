"""Exported scenarios in htsim, beside gpuvec (docs/htsim.md). Each built program adds its cases."""

import argparse
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from markdown_tables import heading, row

import gpuvec

GPUVEC = (sys.executable, "-m", "gpuvec")
HOSTS, SEEDS = 32, range(1, 5)
COLUMNS = ("Workload", "Flows", "gpuvec, µs", "htsim, µs", "Difference")
TOPOLOGIES = {
    "two tiers": {"leaves": 4, "spines": 8, "hosts_per_leaf": 8},
    "three tiers": {"pods": 4, "leaves": 2, "spines": 4, "hosts_per_leaf": 4},
    "three tiers, 2:1": {"pods": 4, "leaves": 2, "spines": 4, "hosts_per_leaf": 4, "cores": 4},
}
# Hosts 8 apart share neither a leaf nor a pod.
PERMUTATION = [{"src": h, "dst": (h + 8) % HOSTS, "size": "2MiB"} for h in range(HOSTS)]
STRIDED = sorted(range(HOSTS), key=lambda host: host % 8)
WORKLOADS = {
    "permutation": {"type": "flows", "flows": PERMUTATION},
    "ring all-reduce": {"type": "ring_all_reduce", "size": "8MiB", "hosts": STRIDED},
    "all-to-all": {"type": "all_to_all", "size": (HOSTS - 1) * 256 * 1024},
}
INCAST = {"type": "incast", "size": "512KiB"}
# With the default memory, no port would fill far enough to pause.
PFC = {
    "topology": TOPOLOGIES["two tiers"] | {"queue": "pfc", "shared_buffer": "2MiB"},
    "transport": {"window": "2MiB"},
}
NSCC = {"topology": TOPOLOGIES["two tiers"], "transport": {"control": "nscc"}}


def last_finish_us(htsim: Path, command: str, folder: str, flows: int) -> float:
    log = subprocess.check_output([htsim, *shlex.split(command)[1:]], cwd=folder, text=True)
    finishes = dict(re.findall(r"(Flow .*) finished at (\S+)", log))
    if len(finishes) != flows:
        sys.exit(f"htsim finished {len(finishes)} of {flows} flows with {command}")
    return max(map(float, finishes.values()))


def spread(us: list[float]) -> str:
    return f"{np.mean(us):.0f} ({min(us):.0f} to {max(us):.0f})"


def compare(htsim: Path, content: dict[str, Any], *changes: tuple[str, str]) -> list[str]:
    """A row's cells from its flows on. Each change to the printed command adds one."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "case.json")
        path.write_text(json.dumps(content | {"time_limit": "10ms"}))
        flows = len(gpuvec.detail(path))
        ours = gpuvec.run(path, SEEDS)["completion_us"].tolist()
        runs = []
        for seed in SEEDS:
            export = [*GPUVEC, "export", str(path), "--out", "out", "--seed", str(seed)]
            printed = subprocess.check_output(export, cwd=folder, text=True)
            commands = [printed, *(printed.replace(*change) for change in changes)]
            runs.append([last_finish_us(htsim, each, folder, flows) for each in commands])
    theirs, *changed = np.transpose(runs).tolist()
    difference = f"{np.mean(ours) / np.mean(theirs) - 1:+.1%}"
    return [f"{flows:,}", spread(ours), spread(theirs), difference, *map(spread, changed)]


def ndp_table(htsim: Path) -> None:
    heading("Network", *COLUMNS, "With `perm`, µs")
    for network, topology in TOPOLOGIES.items():
        for name, workload in WORKLOADS.items():
            content = {
                "topology": topology | {"buffer": "128KiB"},
                "transport": {"window": "128KiB"},
                "routing": {"policy": "spray"},
                "workloads": [workload],
            }
            row(network, name, *compare(htsim, content, ("-strat rand", "-strat perm")))


def transport_table(uec: Path | None, roce: Path | None) -> None:
    routers = ("spray", "reps", "ecmp", "least_queue")
    cases = [(uec, "NSCC", NSCC, router) for router in routers] + [(roce, "PFC", PFC, "ecmp")]
    heading("Transport", "Router", *COLUMNS)
    for htsim, transport, sections, router in cases:
        if htsim is None:
            continue
        for name, workload in {"permutation": WORKLOADS["permutation"], "incast": INCAST}.items():
            content = {**sections, "routing": {"policy": router}, "workloads": [workload]}
            row(transport, f"`{router}`", name, *compare(htsim, content))


def main() -> None:
    def program(path: str) -> Path:
        return Path(path).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ndp", nargs="?", type=program, help="the path of csg-htsim's htsim_ndp")
    parser.add_argument("--uec", type=program, help="the path of uet-htsim's htsim_uec")
    parser.add_argument("--roce", type=program, help="the path of csg-htsim's htsim_roce")
    given = parser.parse_args()
    if not (given.ndp or given.uec or given.roce):
        parser.error("give the path of at least one program")
    if given.ndp:
        ndp_table(given.ndp)
    if given.uec or given.roce:
        transport_table(given.uec, given.roce)


if __name__ == "__main__":
    main()

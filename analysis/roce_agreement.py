"""DCQCN over PFC beside HPCC's ns-3 simulator (docs/validation.md).

Usage: python analysis/roce_agreement.py THIRD, the path of its built program `third`.
"""

import os
import subprocess
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from markdown_tables import heading, row

import gpuvec

SEEDS = 8
START_S = 2  # ns-3 sets itself up before then
PAPER = {"alpha_interval": "50us", "decrease_interval": "50us", "increase_interval": "55us"}
NO_MARKS = {"low": "1GB", "high": "1GB"}


def case(
    flows: list[tuple[int, int, str]], topology: dict[str, Any], **transport: Any
) -> dict[str, Any]:
    """One spine, so that the two simulators' hashes cannot differ. A packet is ns-3's."""
    return {
        "topology": {"leaves": 3, "spines": 1, "hosts_per_leaf": 16} | topology,
        "transport": {"control": "dcqcn", "chunk": 1000, "header": 48} | transport,
        "workloads": [
            {"type": "flows", "flows": [{"src": a, "dst": b, "size": n} for a, b, n in flows]}
        ],
    }


def incast(senders: int, size: str) -> list[tuple[int, int, str]]:
    return [(1 + sender, 0, size) for sender in range(senders)]


ONE_LEAF = {"leaves": 1, "hosts_per_leaf": 65}
# The last flow shares only the link from leaf 1 with the two before it.
VICTIM = [*incast(6, "8MB"), (16, 0, "8MB"), (17, 0, "8MB"), (18, 15, "16MB")]
SMALL_SWITCH = {"shared_buffer": "8MiB"}
CASES = {
    "2 to 1, 20 MB each": case(incast(2, "20MB"), ONE_LEAF),
    "4 to 1, 20 MB": case(incast(4, "20MB"), ONE_LEAF),
    "16 to 1, 10 MB": case(incast(16, "10MB"), ONE_LEAF),
    "64 to 1, 2 MB": case(incast(64, "2MB"), ONE_LEAF),
    "8 to 1, 10 MB, the paper's timers": case(incast(8, "10MB"), ONE_LEAF, dcqcn=PAPER),
    "8 to 1, 4 MB, at 25 Gb/s": case(incast(8, "4MB"), ONE_LEAF | {"bandwidth": "25Gbps"}),
    "8 flows over one uplink, 10 MB": case([(h, 16 + h, "10MB") for h in range(8)], {}),
    "A victim, PFC alone": case(VICTIM, SMALL_SWITCH, ecn=NO_MARKS),
    "A victim, with DCQCN": case(VICTIM, SMALL_SWITCH),
}


def ns3_inputs(scenario: Any) -> dict[str, str]:
    """By name, the files that describe the same run."""
    network, flows, keys = scenario.network, scenario.tasks, scenario.transport.dcqcn
    graph, rate = network.graph, network.host_rate
    switches = range(graph.hosts, sum(graph.counts))
    cables = [f"{a} {b} {rate}bps 1000ns 0" for a, b in zip(graph.lower, graph.upper, strict=True)]
    starts = [
        f"{a} {b} 3 100 {size} {START_S}"
        for a, b, size in zip(flows.src, flows.dst, flows.size, strict=True)
    ]
    low, high = (int(by_link[-1]) // 1000 for by_link in scenario.ecn_thresholds())
    files = "TOPOLOGY", "FLOW", "TRACE", "TRACE_OUTPUT", "FCT_OUTPUT", "PFC_OUTPUT", "QLEN_MON"
    settings = {f"{name}_FILE": name.lower() for name in files} | {
        "SIMULATOR_STOP_TIME": START_S + 0.2,
        "QLEN_MON_START": 10**10,
        "CC_MODE": 1,
        **dict.fromkeys(["ENABLE_QCN", "L2_ACK_INTERVAL", "RATE_BOUND", "ACK_HIGH_PRIO"], 1),
        **dict.fromkeys(["HAS_WIN", "VAR_WIN", "CLAMP_TARGET_RATE", "ENABLE_TRACE"], 0),
        "L2_CHUNK_SIZE": 4000,
        "PACKET_PAYLOAD_SIZE": scenario.transport.chunk,
        "BUFFER_SIZE": scenario.spec.topology.shared_buffer // 2**20,
        "EWMA_GAIN": keys.gain,
        "ALPHA_RESUME_INTERVAL": keys.alpha_interval / 1000,
        "RATE_DECREASE_INTERVAL": keys.decrease_interval / 1000,
        "RP_TIMER": keys.increase_interval / 1000,
        "FAST_RECOVERY_TIMES": keys.recovery_steps,
        "RATE_AI": f"{keys.increase}bps",
        "RATE_HAI": f"{keys.hyper_increase}bps",
        "MIN_RATE": f"{keys.min_rate}bps",
        "KMIN_MAP": f"1 {rate} {low}",
        "KMAX_MAP": f"1 {rate} {high}",
        "PMAX_MAP": f"1 {rate} {scenario.transport.ecn.pmax}",
    }
    lines = {
        "topology": [
            f"{switches.stop} {len(switches)} {len(cables)}",
            *map(str, switches),
            *cables,
        ],
        "flow": [str(len(starts)), *starts],
        "trace": ["0"],
        "settings": [f"{key} {value}" for key, value in settings.items()],
    }
    return {name: "\n".join([*own, ""]) for name, own in lines.items()}


def ns3_times_us(third: Path, scenario: Any, seed: int) -> list[float]:
    """Each flow's, in order of their senders."""
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(third.parents[1]),
        "NS_GLOBAL_VALUE": f"RngRun={seed}",
    }
    with TemporaryDirectory() as folder:
        for name, text in ns3_inputs(scenario).items():
            Path(folder, name).write_text(text)
        subprocess.check_output([third, "settings"], cwd=folder, env=environment)
        rows = sorted(map(str.split, Path(folder, "fct_output").read_text().splitlines()))
    if len(rows) != len(scenario.tasks):
        sys.exit(f"ns-3 finished {len(rows)} of {len(scenario.tasks)} flows")
    return [int(row[6]) / 1000 for row in rows]


def main(third: Path) -> None:
    heading("Case", "Flow", "gpuvec, µs", "ns-3, µs", "Difference")
    for name, content in CASES.items():
        scenario = gpuvec.load(content)
        ours = gpuvec.detail(scenario, SEEDS)["fct_us"].to_numpy().reshape(SEEDS, -1)
        theirs = np.array([ns3_times_us(third, scenario, seed) for seed in (1, 2, 3)])
        picks: dict[str, Any] = {"Mean": np.mean, "Last": np.max}
        picks |= {"The victim": lambda times, axis: times[:, -1]} if "victim" in name else {}
        for place, (flow, pick) in enumerate(picks.items()):
            both = [pick(times, axis=1) for times in (ours, theirs)]
            shown = (f"{x.mean():,.0f} ({x.min():,.0f} to {x.max():,.0f})" for x in both)
            difference = f"{both[0].mean() / both[1].mean() - 1:+.1%}"
            row(name * (not place), flow, *shown, difference)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore", gpuvec.InputWarning)  # one case is meant never to mark
    main(Path(sys.argv[1]).resolve())

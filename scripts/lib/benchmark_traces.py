"""Measures how long other tools' traces take to load, at two sizes to show how that grows."""

import argparse
import json
import resource
import tempfile
import time
from pathlib import Path
from typing import Any

from timing import apart, show

import gpuvec
from gpuvec.fabric.formats.chakra_files import message_classes

RANKS, NODES = 8, (250_000, 1_000_000)


def write_chakra(folder: Path, nodes: int) -> Path:
    """As from PyTorch: a CPU node launches each kernel, and every tenth is an all-reduce."""
    from google.protobuf import proto

    classes = message_classes()
    labels = [{"name": name, "as_int64": 7} for name in ("rf_id", "fw_parent", "seq_id", "scope")]
    stamps = [{"name": name, "as_uint64": 1} for name in ("pid", "start_ts")]
    with (folder / "job.0.et").open("wb") as file:
        out: Any = file
        proto.serialize_length_prefixed(classes["Metadata"](attributes=stamps), out)
        for key in range(nodes // RANKS):
            on_cpu, reduces = key % 2 == 0, key % 20 == 19
            attributes = [*labels, {"name": "is_cpu_op", "as_bool": on_cpu}]
            attributes += [{"name": "comm_type", "as_int64": 0}] * reduces
            attributes += [{"name": "comm_size", "as_int64": 2**20 + key}] * reduces
            node = classes["Node"](
                id=key,
                name=b"aten::addmm",
                type=7 if reduces else 4,
                data=[key - 1 - on_cpu] * (key > 0),
                micros=5 if on_cpu else 40,
                attributes=attributes,
            )
            proto.serialize_length_prefixed(node, out)
    for rank in range(1, RANKS):
        (folder / f"job.{rank}.et").hardlink_to(folder / "job.0.et")
    return folder / "job"


def write_goal(folder: Path, nodes: int) -> Path:
    """A ring, whose every step is a send, a receive and a computation."""
    with (path := folder / "ring.goal").open("w") as file:
        for rank in range(RANKS):
            print(f"rank {rank} {{\nc0: calc 1000", file=file)
            for step in range(1, nodes // (3 * RANKS) + 1):
                print(
                    f"s{step}: send 65536b to {(rank + 1) % RANKS} tag {step}",
                    f"r{step}: recv 65536b from {(rank - 1) % RANKS} tag {step}",
                    f"c{step}: calc 2500",
                    f"s{step} requires c{step - 1}\nc{step} requires r{step}",
                    sep="\n",
                    file=file,
                )
            print("}", file=file)
    return path


def write_aicb(folder: Path, nodes: int) -> Path:
    """Each row is six operations: three computations, and an all-reduce after each."""
    rows, row = nodes // 6, "layer -1" + " 90000 ALLREDUCE 1048576" * 3 + " 100\n"
    header = "HYBRID_TRANSFORMER model_parallel_NPU_group: 8 all_gpus: 16"
    (path := folder / "model.txt").write_text(f"{header}\n{rows}\n{row * rows}")
    return path


WRITERS = {"Chakra": write_chakra, "GOAL": write_goal, "AICB": write_aicb}


def measure(case: str, nodes: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        trace = {"type": "trace", "file": WRITERS[case](Path(folder), nodes)}
        began = time.process_time()
        scenario: Any = gpuvec.load(
            {"topology": {"preset": "dgx-h100", "gpus": 16}, "workloads": [trace]}
        )
        seconds = time.process_time() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    figures = {"tasks": len(scenario.tasks), "cpu_seconds": seconds, "peak_bytes": peak}
    return {"case": case, "nodes": nodes, **figures}


def main(args: argparse.Namespace) -> None:
    results = [apart(measure, case, nodes) for case in WRITERS for nodes in NODES]
    if args.json:
        print("\n".join(map(json.dumps, results)))
        return
    rows = (
        (
            *(own["case"], f"{own['nodes']:,}", f"{own['tasks']:,}"),
            *(f"{own['cpu_seconds']:.1f}", f"{own['peak_bytes'] / 1e9:.2f}"),
        )
        for own in results
    )
    show("one core", ("Trace", "Nodes", "Tasks", "CPU seconds to load", "Peak GB"), rows)

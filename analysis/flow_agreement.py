"""The flow level against the packet level, SimGrid and nccl-tests (docs/validation.md)."""

import argparse
import sys
import warnings
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from markdown_tables import heading, row

import gpuvec
from gpuvec.runtime.devices import start_backend

sys.path.append(str(Path(__file__).resolve().parents[1] / "scripts" / "lib"))
from random_flows import has_simgrid, in_simgrid, random_flows

SEEDS = 4
LARGE = 4 * 2**30 - 2**10  # nccl-tests rounds a size down to whole elements for each rank
TYPES = {"all_reduce": "ring_all_reduce"}
CLOS = {"leaves": 4, "spines": 4, "hosts_per_leaf": 4}
RAILS: dict[str, Any] = {"leaves": 8, "spines": 2, "hosts_per_leaf": 2, "rails": True}
RAILS |= {"server": {"gpus": 4, "bandwidth": "800Gbps"}}
STRIDED = [4 * (rank % 4) + rank // 4 for rank in range(16)]
ALTERNATING = [4 * server + gpu for server in (0, 2, 1, 3) for gpu in range(4)]
MODEL = {"layers": 4, "hidden": 1024, "heads": 8, "vocabulary": 1024}


def job(**keys: Any) -> dict[str, Any]:
    return {"type": "training", "model": MODEL, "sequence": 1024, "bucket": "1MB"} | keys


SCALED_DOWN: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "Ring with barriers": (CLOS, {"type": "ring_all_reduce", "size": "16MiB", "hosts": STRIDED}),
    "Ring of neighbours": (
        CLOS,
        {"type": "ring_all_reduce", "size": "16MiB", "hosts": STRIDED, "sync": "neighbour"},
    ),
    "All-to-all": (CLOS, {"type": "all_to_all", "size": "16MiB"}),
    "Send and receive": (CLOS, {"type": "send_recv", "size": "16MiB", "hosts": STRIDED}),
    "Tree with barriers": (CLOS, {"type": "tree_all_reduce", "size": "16MiB"}),
    "Ring on rails": (RAILS, {"type": "ring_all_reduce", "size": "32MiB", "hosts": ALTERNATING}),
    "Tree on rails": (RAILS, {"type": "tree_all_reduce", "size": "32MiB"}),
    "Broadcast on rails": (RAILS, {"type": "broadcast", "size": "32MiB", "hosts": ALTERNATING}),
    "All-to-all on rails": (RAILS, {"type": "all_to_all", "size": "16MiB"}),
    "Step: tensor 2, pipeline 2, no servers": (CLOS, job(tensor=2, pipeline=2, batch=16, zero=1)),
    "Step: tensor 4, pipeline 2": (RAILS, job(tensor=4, pipeline=2, batch=16, zero=1)),
    "Step: ZeRO 3": (RAILS, job(zero=3, hosts=ALTERNATING)),
    "Step: context 2, tensor 4": (RAILS, job(tensor=4, context=2, hosts=ALTERNATING)),
    "Step: 16 experts": (RAILS, job(model=MODEL | {"experts": 16, "ffn": 1024}, expert=16)),
}


def scaled_down(name: str, fidelity: str, uplinks: str = "100Gbps") -> dict[str, Any]:
    """Packets get buffers so deep that nothing is lost."""
    topology, workload = SCALED_DOWN[name]
    topology = topology | {"uplink_bandwidth": uplinks}
    deep = {"buffer": "64MiB"} if fidelity == "packet" else {}
    return {"fidelity": fidelity, "topology": topology | deep, "workloads": [workload]}


def worst_seed(name: str, router: str, uplinks: str, overrides: Any = None) -> float:
    packets, flows = (
        gpuvec.run(gpuvec.load(scaled_down(name, level, uplinks), overrides), SEEDS, router=router)
        for level in ("packet", "flow")
    )
    assert not packets["drops"].any()
    return float(max(flows["completion_us"] / packets["completion_us"] - 1, key=abs))


def against_packets() -> None:
    heading("Case", "ECMP, 1:1", "ECMP, 2:1", "Spray, 1:1", "Spray, 2:1", "The same, 256 MiB")
    for name, (_, workload) in SCALED_DOWN.items():
        settings = product(["ecmp", "spray"], ["100Gbps", "50Gbps"])
        errors = [worst_seed(name, *setting) for setting in settings]
        if "size" in workload:
            errors.append(worst_seed(name, "spray", "50Gbps", {"workloads.0.size": "256MiB"}))
        row(name, *[*(f"{error:+z.1%}" for error in errors), ""][:5])


def simgrid_errors(hosts: int, flows: int, seed: int) -> Any:
    """[flow] SimGrid's links have no latency, so each flow's own is taken off its time here."""
    scenario = random_flows(hosts, flows, table=seed)
    detail = gpuvec.detail(scenario, 1, seed=seed)
    latency_us = detail["fct_us"] / detail["slowdown"] - detail["bytes"] * 8 / 100_000
    return (detail["fct_us"] - latency_us) / in_simgrid(scenario, seed).times_us - 1


def against_simgrid() -> None:
    heading("Hosts", "Flows in each of 4 tables", "Mean error", "Worst flow")
    for hosts, flows in (32, 64), (128, 512), (512, 1024):
        errors = np.abs([simgrid_errors(hosts, flows, seed) for seed in range(1, 5)])
        row(str(hosts), f"{flows:,}", f"{errors.mean():.3%}", f"{errors.max():.3%}")


def nccl_scenario(case: Any) -> dict[str, Any]:
    hosts = [f"{8 * n}-{8 * n + case.gpus_per_server - 1}" for n in range(case.servers)]
    kind = TYPES.get(case.collective, case.collective)
    return {
        "fidelity": "flow",
        "topology": {"preset": "dgx-h100", "gpus": 80},
        "workloads": [{"type": kind, "size": case.bytes, "hosts": hosts}],
    }


def against_nccl(path: Path) -> None:
    measured = pd.read_csv(path)
    measured["error"] = [
        gpuvec.run(nccl_scenario(case))["completion_us"].iloc[0] / case.time_us - 1
        for case in measured.itertuples()
    ]
    sizes = {"32 MiB": 32, "256 MiB": 256, "1 GiB": 1024}
    heading("Servers x GPUs", "Collective", *sizes, "Worst from 4 GiB")
    for (servers, gpus, kind), own in measured.groupby(list(measured)[:3], sort=False):
        small = own.set_index((own["bytes"] / 2**20).round())["error"]
        large = own["error"][own["bytes"] >= LARGE]
        errors = *(small[size] for size in sizes.values()), large[large.abs().idxmax()]
        row(f"{servers} x {gpus}", kind, *(f"{error:+z.1%}" for error in errors))


def distant_spines() -> None:
    """Where a barrier after each step costs the most."""
    heading("Uplinks", "`sync`", "Packets, µs", "Flow level, µs")
    for delay in "20us", "1us":
        for sync in "barrier", "neighbour":
            network = {"bandwidth": "400Gbps", "uplink_delay": delay}
            transport = {"window": "8MiB", "chunk": "16KiB"}
            given = {"workloads": [{"type": "ring_all_reduce", "size": "8MiB", "sync": sync}]}
            packets = {
                "topology": network | {"buffer": "2MiB"},
                "transport": transport | {"control": "ecn"},
            }
            flows = {"fidelity": "flow", "topology": network, "transport": transport}
            times = (gpuvec.run(given | own)["completion_us"].iloc[0] for own in (packets, flows))
            row(delay, sync, *(f"{us:,.0f}" for us in times))


def main() -> None:
    start_backend()
    warnings.simplefilter("ignore", gpuvec.InputWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nccl", type=Path, metavar="h100.csv", help="results of nccl-tests")
    against_nccl(parser.parse_args().nccl)
    if has_simgrid():
        against_simgrid()
    distant_spines()
    against_packets()


if __name__ == "__main__":
    main()

"""The pool and scripts/sweep.slurm against a real Slurm (docs/slurm-validation.md).

Slurm's backfill log showed four causes for the first choice that differs. Later ones were not
traced.

- It holds back a job that would delay the second or a later waiting job.
- It starts each job a second or so late, and so sees two ends, or an end and a submission, together
  or in the other order.
- It looks ahead in steps that begin at 30 s and double, so it plans the first job's start too late
  and lets a longer job pass. Once that was 44 minutes late. The `first-linear` cases, with
  `bf_window_linear=1`, were added to test this, and there the same plan was exact.
- It updates fair share once in a `PriorityCalcPeriod`, until when all users are equal.
"""

import argparse
import signal
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import slurm_experiments as real
from markdown_tables import heading, row
from slurm_cluster import GPUS, NODES

import gpuvec
from gpuvec.pool.model.keys import Pool
from gpuvec.pool.model.users import WEIGHT_BITS, make_users

QUEUES: dict[str, dict[str, Any]] = {
    "submission": {"queue": "backfill"},
    "qos": {"queue": "priority", "fair_share_weight": 0},
    "fair-share": {"queue": "priority", "priority_weight": 0},
}


def read_slurm(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep="|", skipinitialspace=True)


def recorded_runs(logs: Path) -> pd.DataFrame:
    """Slurm's side is read without gpuvec's reader, which is under test."""
    runs = read_slurm(logs / "jobs.txt").set_index("JobID")[["Submit", "Start", "End"]]
    return runs - runs["Submit"].min()


def simulate(logs: Path, scheduler: dict[str, Any], keys: dict[str, Any]) -> pd.DataFrame:
    scenario = {
        "kind": "pool",
        "hosts": [{"file": str(logs / "nodes.txt")}],
        "scheduler": {"placement": "first_fit", **scheduler},
    }
    detail = gpuvec.detail(gpuvec.load(scenario | keys))
    return detail.set_index(detail["id"].astype(int)).sort_index()


def places(starts: pd.Series) -> pd.Series:
    """Jobs that start in the same second go by their ids."""
    return starts.rank(method="first")


def same_pairs(ours: pd.Series, theirs: pd.Series) -> float:
    """The share of all pairs of jobs that start in the same order."""
    a, b = places(ours).to_numpy(), places(theirs).to_numpy()
    alike = np.less.outer(a, a) == np.less.outer(b, b)
    return float(alike[np.triu_indices(len(a), 1)].mean())


def compare_order(folder: Path, again: Path | None, case: real.Case, seed: int) -> None:
    logs = folder / case.folder(seed)
    log = {"file": str(logs / "jobs.txt"), "priorities": real.QOS}
    users = [{"name": name, "account": "lab", "shares": n} for name, n in real.SHARES.items()]
    keys = {"jobs": log, "users": users, "accounts": [{"name": "lab"}]}
    ours, fifo = (simulate(logs, queue, keys) for queue in (QUEUES[case.order], {"queue": "fifo"}))
    theirs = recorded_runs(logs)

    def pairs(starts: pd.Series) -> str:
        return f"{same_pairs(starts, theirs['Start']):.1%}"

    apart = (ours["start_s"] - theirs["Start"]).abs()
    waits = (theirs["Start"] - theirs["Submit"]), ours["wait_s"], fifo["wait_s"]
    row(
        *case,
        seed,
        (places(ours["start_s"]) == places(theirs["Start"])).sum(),
        pairs(ours["start_s"]),
        pairs(recorded_runs(again / logs.name)["Start"]) if again else "",
        pairs(fifo["start_s"]),
        f"{apart.median():.0f}, {apart.max():.0f}",
        ", ".join(f"{wait.mean():.0f}" for wait in waits),
    )


def compare_preemption(folder: Path, name: str) -> None:
    logs = folder / f"preemption-{name}"
    runs = recorded_runs(logs)
    # The log has a row for each run, so the simulator is given the jobs as they were submitted.
    jobs = pd.DataFrame(real.PREEMPTIONS[name], index=runs.index.unique().sort_values())
    columns = {
        "submit": runs["Submit"].groupby("JobID").min(),
        "duration": jobs["duration"],
        "limit": jobs["limit"] * 60,
        "gpus": jobs["nodes"] * jobs["gpus"],
        "nodes": jobs["nodes"],
        "priority": jobs["qos"].map(real.QOS),
    }
    with TemporaryDirectory() as scratch:
        pd.DataFrame(columns).to_csv(file := f"{scratch}/jobs.csv")
        scheduler = QUEUES["qos"] | {"preemption": {"mode": "requeue"}}
        ours = simulate(logs, scheduler, {"jobs": {"file": file}})
    for job, own in runs.groupby("JobID"):
        theirs = f"{len(own) - 1} | {own['Start'].max()}"
        mine = f"{ours['preemptions'][job]} | {ours['start_s'][job]:.0f}"
        row(name, job, jobs["qos"][job], jobs["nodes"][job], theirs, mine)


def compare_fair_share(logs: Path) -> None:
    """Our weights on the usages that sshare reports, against its factors."""
    accounts = [
        {"name": name, "shares": shares, "parent": None if parent == "root" else parent}
        for name, (parent, shares) in real.TREE_ACCOUNTS.items()
    ]
    listed = [{"name": user, "account": account} for user, account in real.TREE_USERS.items()]
    keys = {"kind": "pool", "hosts": [{}], "users": listed, "accounts": accounts}
    users = make_users(Pool.model_validate(keys), [], "the worked tree")
    shares = read_slurm(logs / "sshare.txt").query("User != 'root'")
    shares = shares.set_index(shares["User"].fillna(shares["Account"]))
    usage = shares["RawUsage"][["root", *users.names, *real.TREE_ACCOUNTS]].to_numpy()
    part = usage / usage[0]
    factors = 2 ** -((part[users.path] * users.weight).sum(axis=1) / 2**WEIGHT_BITS)
    for user, name in enumerate(users.names):
        theirs = shares["FairShare"][name]
        row(name, f"{part[user + 1]:.4f}", f"{theirs:.6f}", f"{factors[user]:.6f}")


def compare_sizes(logs: Path) -> None:
    factors = pd.read_csv(logs / "sprio.txt", sep=r"\s+").sort_values("JOBID")["JOBSIZE"]
    for (nodes, gpus), theirs in zip(real.SHAPES, factors, strict=True):
        row(f"{nodes} x {gpus}", f"{theirs:.3f}", f"{nodes * gpus / (NODES * GPUS):.3f}")


def compare(folder: Path, again: Path | None) -> None:
    print((folder / "factors" / "version.txt").read_text().strip())
    heading(
        *("Nodes", "Limits", "Order", "Plans for", "Seed", "Same place"),
        *("Pairs: gpuvec", "Slurm again", "`fifo`"),
        *("Starts apart: median, most, s", "Mean wait: Slurm, gpuvec, `fifo`, s"),
    )
    for case in real.CASES:
        for seed in real.SEEDS:
            compare_order(folder, again, case, seed)
    sides = [f"{side}: {what}" for side in ("Slurm", "gpuvec") for what in ("preempted", "start")]
    heading("Case", "Job", "QOS", "Nodes", *sides)
    for name in real.PREEMPTIONS:
        compare_preemption(folder, name)
    heading("User", "Part of all usage", "`sshare`", "gpuvec")
    compare_fair_share(folder / "factors")
    heading("Nodes x GPUs", "`sprio`: size factor", "gpuvec")
    compare_sizes(folder / "factors")


def record(folder: Path) -> None:
    """The jobs only sleep, so all the clusters run at once."""
    orders = [(case, seed) for case in real.CASES for seed in real.SEEDS]
    with ProcessPoolExecutor(len(orders) + len(real.PREEMPTIONS) + 1) as pool:
        running = [
            *(pool.submit(real.record_order, folder, *order) for order in orders),
            *(pool.submit(real.record_preemption, folder, name) for name in real.PREEMPTIONS),
            pool.submit(real.record_factors, folder),
        ]
        for experiment in running:
            experiment.result()


def sweep(folder: Path) -> None:
    real.record_sweep(folder)
    cut, array, direct = (
        pd.read_parquet(folder / name).sort_values("seed", ignore_index=True)
        for name in ("cut-short", "array", "direct")
    )
    print(read_slurm(folder / "jobs.txt")[["JobID", "State", "Elapsed"]].to_string(index=False))
    print(f"Rows: {len(cut)} after the cancelled task, and {len(array)} at the end")
    if len(cut) == len(direct):
        raise SystemExit("the task ended before it was cancelled, which shows nothing")
    pd.testing.assert_frame_equal(array, direct, check_exact=True)
    print(f"All {len(array.columns)} columns equal those of the direct sweep")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["record", "compare", "sweep"])
    parser.add_argument("folder", type=Path, help="for Slurm's output; new, except to compare")
    parser.add_argument(
        "--again", type=Path, help="another recording, to compare Slurm with itself"
    )
    arguments = parser.parse_args()
    mode, folder = arguments.mode, arguments.folder.resolve()
    if mode == "compare":
        compare(folder, arguments.again)
    elif folder.exists():
        parser.error(f"{folder} exists; name a new folder")
    else:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the daemons are stopped
        (record if mode == "record" else sweep)(folder)


if __name__ == "__main__":
    main()

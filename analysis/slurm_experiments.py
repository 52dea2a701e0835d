"""What is run on a real Slurm. Each experiment has a cluster of its own, and saves Slurm's text."""

import random
import shutil
import subprocess
import time
from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import NamedTuple

from slurm_cluster import GPUS, NODES, USERS, Cluster, slurm_cluster, wait_until

from gpuvec.pool.formats.logs.columns import SACCT_COMMAND

ROOT = Path(__file__).resolve().parent.parent
JOBS, SEEDS = 36, (1, 2)
SWEEP, TASKS, KILLED = ("congested", "--seeds", "1024"), 4, 1
OUTPUTS = {
    "jobs.txt": SACCT_COMMAND,
    "every-field.txt": "SLURM_TIME_FORMAT=%s sacct -P -D -a -o ALL",
    "nodes.txt": 'sinfo -N -o "%N %G"',
    "version.txt": "sinfo --version",
}
QOS = {"low": 0, "medium": 50, "high": 100}
SHARES = {"u1": 1, "u2": 2, "u3": 4}
# Nodes, and GPUs on each.
SHAPES = [(1, 1), (1, 2), (1, 3), (1, 4), (2, 2), (2, 4), (3, 4), (4, 4), (6, 4)]

PROMPT = "bf_interval=1,bf_resolution=1,batch_sched_delay=0"
# The waiting jobs for which Slurm plans a start. Its steps into the future double by default.
PLANS = {
    "all": PROMPT,
    "first": f"{PROMPT},bf_job_part_count_reserve=1",
    "first-linear": f"{PROMPT},bf_job_part_count_reserve=1,bf_window_linear=1",
}
MULTIFACTOR = {
    "PriorityType": "priority/multifactor",
    "PriorityFlags": "NO_FAIR_TREE",
    "PriorityCalcPeriod": 1,
    "PriorityWeightAge": 1000,
    "AccountingStorageEnforce": "associations,qos",
}
ORDERS: dict[str, dict[str, object]] = {
    "submission": {"PriorityType": "priority/basic"},
    "qos": MULTIFACTOR | {"PriorityWeightQOS": 100_000},
    "fair-share": MULTIFACTOR | {"PriorityWeightFairshare": 10_000},
}
ACCOUNTS = [
    *(f"add qos {name} priority={priority}" for name, priority in QOS.items()),
    "modify user root set fairshare=0",
    f"add account lab qos={','.join(QOS)}",
    *(f"add user {user} account=lab fairshare={shares}" for user, shares in SHARES.items()),
]

# The worked example of Slurm's page on classic fair share: each member's parent and shares.
TREE_ACCOUNTS = {
    "a": ("root", 40),
    "b": ("a", 30),
    "c": ("a", 10),
    "d": ("root", 60),
    "e": ("d", 25),
    "f": ("d", 35),
}
TREE_USERS = dict(zip(USERS, "bccef", strict=True))
TREE_GPUS = {"u1": 4, "u2": 5, "u4": 5, "root": 6}  # in the proportions of its usages


class Submission(NamedTuple):
    at: int  # s
    duration: int  # s
    limit: int  # min
    nodes: int
    gpus: int  # on each node
    qos: str = "low"
    user: str = "u1"


class Case(NamedTuple):
    nodes: str  # jobs take `whole` ones, or `shared` ones
    limits: str  # `long`, with a minute for each second asked, or `tight`
    order: str  # of ORDERS
    plan: str  # of PLANS

    def folder(self, seed: int) -> str:
        return f"{'-'.join(self)}-{seed}"


CASES = [
    Case("shared", "long", "qos", "first-linear"),
    Case("shared", "long", "qos", "first"),
    Case("whole", "long", "qos", "first"),
    Case("whole", "tight", "qos", "first"),
    Case("whole", "long", "qos", "all"),
    Case("shared", "long", "qos", "all"),
    Case("shared", "tight", "qos", "all"),
    Case("shared", "long", "submission", "all"),
    Case("shared", "long", "fair-share", "all"),
]
# The first three jobs fill the cluster. In `equals`, two of different sizes could be the victim.
PREEMPTIONS = {
    "distinct": [
        Submission(0, 60, 10, 2, GPUS, "low"),
        Submission(2, 60, 10, 2, GPUS, "medium"),
        Submission(4, 60, 10, 4, GPUS, "high"),
        Submission(15, 20, 10, 2, GPUS, "high"),
        Submission(25, 20, 10, 2, GPUS, "high"),
    ],
    "equals": [
        Submission(0, 60, 10, 2, GPUS, "low"),
        Submission(2, 60, 10, 4, GPUS, "low"),
        Submission(4, 60, 10, 2, GPUS, "medium"),
        Submission(15, 20, 10, 2, GPUS, "high"),
    ],
}


def draw_jobs(case: Case, seed: int) -> list[Submission]:
    """Every case has the same draws. They come faster than they can be served."""
    draw, jobs, at = random.Random(seed), [], 0
    for _ in range(JOBS):
        duration, (nodes, gpus) = draw.randint(10, 50), draw.choice(SHAPES)
        asked = duration * draw.uniform(1.2, 3)
        limit = ceil(asked if case.limits == "long" else asked / 60)
        gpus = GPUS if case.nodes == "whole" else gpus
        qos, user = draw.choice(list(QOS)), draw.choice(list(SHARES))
        jobs.append(Submission(at, duration, limit, nodes, gpus, qos, user))
        at += draw.randint(2, 4)
    return jobs


def sbatch(cluster: Cluster, *options: str) -> str:
    return cluster.run("sbatch", "--parsable", *options).strip()


def submit_all(cluster: Cluster, jobs: Sequence[Submission]) -> None:
    began = time.monotonic()
    for job in jobs:
        time.sleep(max(0, began + job.at - time.monotonic()))
        sbatch(
            cluster,
            *(f"--uid={job.user}", f"--qos={job.qos}", f"--time={job.limit}"),
            *(f"--nodes={job.nodes}", f"--gpus-per-node={job.gpus}"),
            *("--output=/dev/null", f"--wrap=exec sleep {job.duration}"),
        )


def save_log(cluster: Cluster) -> None:
    def unfinished() -> bool:  # the database lags a few seconds behind
        return "Unknown" in cluster.run("sacct", "-X", "-a", "-o", "End")

    cluster.wait_for_jobs()
    wait_until(lambda: not unfinished(), "the accounts")
    for name, command in OUTPUTS.items():
        (cluster.logs / name).write_text(cluster.run("sh", "-c", command))


def record_order(folder: Path, case: Case, seed: int) -> None:
    settings = {"SchedulerParameters": PLANS[case.plan], "DebugFlags": "Backfill"}
    with slurm_cluster(
        folder / case.folder(seed), settings | ORDERS[case.order], ACCOUNTS
    ) as slurm:
        submit_all(slurm, draw_jobs(case, seed))
        save_log(slurm)


def record_preemption(folder: Path, name: str) -> None:
    settings = {
        "SchedulerParameters": PROMPT,
        "PreemptType": "preempt/qos",
        "PreemptMode": "REQUEUE",
    }
    victims = ["modify qos medium set preempt=low", "modify qos high set preempt=low,medium"]
    logs = folder / f"preemption-{name}"
    with slurm_cluster(logs, settings | ORDERS["qos"], ACCOUNTS + victims) as slurm:
        submit_all(slurm, PREEMPTIONS[name])
        save_log(slurm)


def record_factors(folder: Path) -> None:
    """Saves the worked tree's fair shares, and the size factors of waiting jobs."""
    accounts = [
        "modify user root set fairshare=0",
        *(f"add account {a} parent={up} fairshare={n}" for a, (up, n) in TREE_ACCOUNTS.items()),
        *(f"add user {user} account={account}" for user, account in TREE_USERS.items()),
    ]
    settings = ORDERS["fair-share"] | {"PriorityWeightJobSize": 1000, "SchedulerParameters": PROMPT}
    with slurm_cluster(folder / "factors", settings, accounts) as slurm:
        for user, gpus in TREE_GPUS.items():
            sbatch(slurm, f"--uid={user}", f"--gpus={gpus}", "-o/dev/null", "--wrap=sleep 60")
        save_log(slurm)
        time.sleep(70)  # a PriorityCalcPeriod, after which the factors are those of the usage
        (slurm.logs / "sshare.txt").write_text(slurm.run("sshare", "-Pal"))
        sbatch(slurm, f"--nodes={NODES}", "--exclusive", "-o/dev/null", "--wrap=sleep 60")
        for nodes, gpus in SHAPES:
            size = f"--nodes={nodes}", f"--gpus-per-node={gpus}", f"--cpus-per-task={gpus}"
            sbatch(slurm, *size, f"--job-name={nodes}x{gpus}", "--wrap=true")
        (slurm.logs / "sprio.txt").write_text(slurm.run("sprio", "-o", "%i %j"))


def record_sweep(folder: Path) -> None:
    """Runs a sweep as an array, with one task cancelled and submitted again, and then directly."""
    out, gpuvec = folder / "array", ROOT / "scripts" / "gpuvec"
    with slurm_cluster(folder, {"SchedulerParameters": PROMPT}, [], nodes=1) as slurm:

        def submit(tasks: str) -> str:
            array = "--parsable", f"--array={tasks}", f"--output={folder}/task-%A_%a.log"
            script = "scripts/sweep.slurm", *SWEEP, "--out", out
            return slurm.run("env", "-C", ROOT, "sbatch", *array, *script).strip()

        def parts() -> set[Path]:
            return set(out.glob("part-*"))

        task = f"{submit(f'0-{TASKS - 1}')}_{KILLED}"
        wait_until(lambda: slurm.run("squeue", "-htR", "-j", task), f"task {task}", 900)
        before = parts()  # the one node runs one task at a time
        wait_until(lambda: parts() - before, f"the first rows of task {task}", 900)
        slurm.run("scancel", task)
        slurm.wait_for_jobs()
        shutil.copytree(out, folder / "cut-short")
        submit(str(KILLED))
        save_log(slurm)
    subprocess.run([gpuvec, "sweep", *SWEEP, "--out", folder / "direct"], check=True)

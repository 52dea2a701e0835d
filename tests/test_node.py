"""What a cluster's node differs in: limits on memory, a read-only home, and a GPU's settings."""

import math

import pytest

from gpuvec.core import devices

UNLIMITED = 9223372036854771712  # as version 1 of cgroups writes it
V1, V2 = "sys/fs/cgroup/memory", "sys/fs/cgroup"
CGROUPS = {
    "none": ({}, math.inf),
    "slurm, version 2": (
        {
            "proc/self/cgroup": "0::/slurm/job/step",
            f"{V2}/slurm/memory.max": 9000,
            f"{V2}/slurm/job/memory.max": 5000,
            f"{V2}/slurm/job/step/memory.max": "max",
        },
        4900,
    ),
    "slurm, version 1 beside an empty version 2": (
        {
            "proc/self/cgroup": "5:cpu,cpuacct:/other\n4:memory:/slurm/uid_7/job_8/step_0\n0::/",
            f"{V1}/memory.limit_in_bytes": UNLIMITED,
            f"{V1}/other/memory.limit_in_bytes": 1,
            f"{V1}/slurm/uid_7/job_8/memory.limit_in_bytes": 5000,
            f"{V1}/slurm/uid_7/job_8/step_0/memory.limit_in_bytes": UNLIMITED,
        },
        4900,
    ),
    "a container that sees only its own group": (
        {"proc/self/cgroup": "4:memory:/docker/a:b", f"{V1}/memory.limit_in_bytes": 3000},
        2900,
    ),
    "other processes of the job, version 1": (
        {
            "proc/self/cgroup": "4:memory:/job/task",
            f"{V1}/job/memory.limit_in_bytes": 5000,
            f"{V1}/job/memory.stat": "rss 0\ntotal_cache 900\ntotal_rss 4000\ntotal_rss_huge 0",
            f"{V1}/job/task/memory.limit_in_bytes": 2000,
        },
        1000,
    ),
    "other processes of the job, version 2": (
        {
            "proc/self/cgroup": "0::/job",
            f"{V2}/job/memory.max": 5000,
            f"{V2}/job/memory.stat": "anon 4000\nfile 900\nanon_thp 0\ninactive_anon 7",
        },
        1000,
    ),
}


@pytest.mark.parametrize("files, room", CGROUPS.values(), ids=CGROUPS)
def test_a_job_has_the_least_room_of_the_cgroups_above_it(tmp_path, files, room):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert devices._job_room(100, tmp_path) == room

"""The host with the most free GPUs, and of equals the one whose turn it is."""

from typing import Any

from gpuvec.pool.policies.base import Cluster, Job
from gpuvec.pool.policies.placements.round_robin import RoundRobin


class LeastLoaded(RoundRobin):
    name = "least_loaded"

    def choose(self, job: Job, cluster: Cluster, cursor: Any) -> Any:
        return cluster.by_free(job, -1, start=cursor)

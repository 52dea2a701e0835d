"""The fullest host with room, which keeps others free for large jobs."""

from typing import Any

from gpuvec.pool.policies.base import Cluster, Job, Placement


class BestFit(Placement):
    name = "best_fit"
    padded = True

    def choose(self, job: Job, cluster: Cluster, state: Any) -> Any:
        return cluster.by_free(job, 1)

"""The lowest-numbered host with room."""

from typing import Any

from gpuvec.pool.policies.base import Cluster, Job, Placement


class FirstFit(Placement):
    name = "first_fit"
    padded = True

    def choose(self, job: Job, cluster: Cluster, state: Any) -> Any:
        return cluster.by_free(job, 0)

"""The first host with room from a cursor, which each lease sets to one past its last host."""

from typing import Any

from gpuvec.pool.policies.base import Cluster, Job, Placement


class RoundRobin(Placement):
    name = "round_robin"
    padded = True

    def init(self, cluster: Cluster) -> Any:
        return 0

    def choose(self, job: Job, cluster: Cluster, cursor: Any) -> Any:
        return cluster.by_free(job, 0, start=cursor)

    def span_from(self, job: Job, cluster: Cluster, cursor: Any) -> Any:
        return cursor

    def update(self, job: Job, cluster: Cluster, cursor: Any, last_host: Any) -> Any:
        return last_host + 1

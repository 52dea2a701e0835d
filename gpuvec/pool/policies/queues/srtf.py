"""Shortest remaining time first, preempting jobs that have longer to go."""

from typing import Any

from gpuvec.pool.policies.base import NEVER, Cluster, Job, Queue, QueueOrder
from gpuvec.runtime.deferred import jnp


class Srtf(QueueOrder):
    name = "srtf"
    padded = by_size = True
    preempts = "always"

    def preemption_rank(self, job: Job, now_us: Any) -> Any:
        return job.left_us

    def choose(self, queue: Queue, cluster: Cluster, state: Any) -> Any:
        def best_that_can_start() -> Any:
            # The jobs of a group need the same, so if its best cannot start then none can.
            able = cluster.can_start(queue.needs, queue.least_keys)
            return queue.find(
                jnp.where(able, jnp.where(able, queue.least_keys, NEVER).min(), -NEVER)
            )

        best = queue.least()
        return cluster.branch(cluster.can_place(queue.job(best)), lambda: best, best_that_can_start)
